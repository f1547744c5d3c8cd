//! The object that `remove`, `truncate` and `corrupt` do real harm to.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;

use shmfault_engine::op::Op::*;
use shmfault_engine::op::Ops;

use super::machine::Machine;
use crate::os::shm_folder;
use crate::outcome::Object;
use crate::space::{Attempt, object};

/// The calls after which an object with contents is at hand.
pub const USES: Ops = Ops::of(&[Open, Ftruncate, Fallocate, Mmap, Fstat, Shmget, Shmat, Shmctl]);
pub const SELECTORS: &[&str] = &["call", "name", "key", "cmd", "flags", "min_size", "exe", "step"];

pub struct Victim {
    pub object: Object,
    /// The way to a file that has been unlinked, with its status. Its old name leads elsewhere.
    nameless: Option<(String, fs::Metadata)>,
}

impl Victim {
    /// The object that a call has just used.
    pub fn of(attempt: &Attempt) -> Option<Victim> {
        let link = attempt.descriptor_link();
        if attempt.call.is_by_handle()
            && let Ok(status) = fs::metadata(&link)
            && status.is_file()
            && status.ino() == attempt.call.args.inode
            && status.nlink() == 0
        {
            return Some(Victim {
                object: attempt.call.object.into(),
                nameless: Some((link, status)),
            });
        }
        Some(Victim { object: object::find(attempt.call.object)?, nameless: None })
    }

    pub fn is_nameless(&self) -> bool {
        self.nameless.is_some()
    }

    pub fn is_file(&self) -> bool {
        let is_regular = |name| shm_folder::status(name).is_some_and(|status| status.is_file());
        self.is_nameless() || matches!(&self.object, Object::Name(name) if is_regular(name))
    }

    pub fn size(&self) -> u64 {
        match &self.nameless {
            Some((_, status)) => status.len(),
            None => object::size(&self.object).unwrap_or(0),
        }
    }

    pub fn open(&self) -> io::Result<File> {
        match (&self.nameless, &self.object) {
            (Some((link, _)), _) => File::options().write(true).open(link),
            (None, Object::Name(name)) => shm_folder::open(name),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    /// Whether it is the run's, and `fault` fires on it.
    pub fn fire(&self, machine: &mut Machine, fault: usize) -> bool {
        let is_ours = match &self.nameless {
            Some((_, status)) => machine.space.has_inode(status.ino()),
            None => machine.may_change(self.with_key().borrowed()),
        };
        is_ours && machine.faults.fire(fault)
    }

    /// Costs the run its verdict if the harm could not be done, unless the target removed the
    /// object meanwhile.
    pub fn report(&self, machine: &mut Machine, fault: usize, done: io::Result<()>) {
        if let Err(error) = done
            && (self.is_nameless() || object::identity(&self.object).is_some())
        {
            let verb = machine.faults.all[fault].kind().name;
            machine.report_trouble(fault, format!("cannot {verb} {}: {error}", self.with_key()));
        }
    }

    fn with_key(&self) -> Object {
        object::describe(&self.object).map_or(self.object.clone(), |described| described.object)
    }
}
