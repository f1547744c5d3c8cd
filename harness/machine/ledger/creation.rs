//! Follows the calls that create objects, from the intent before each to the claim after it.

use std::os::unix::fs::DirEntryExt;
use std::{fs, io};

use shmfault_engine::call::{Object, SEMAPHORE_PREFIX, SHM_FOLDER};
use shmfault_engine::op::Op;

use super::file::Line;
use super::intent::{Intent, stamp_time};
use super::{Ledger, Owned, Wanted};
use crate::machine::Asked;

impl Ledger {
    /// Whether a call can only make a file of the user's. Where they work in /dev/shm itself, the
    /// run's are those that `shm_open` and `sem_open` make, whatever they are later renamed to.
    fn makes_work(&self, asked: Asked) -> bool {
        // How libc's `shm_open` looks to seccomp.
        const OF_SHM_OPEN: u64 = (libc::O_RDWR | libc::O_NOFOLLOW | libc::O_CLOEXEC) as u64;
        let (Object::Name(name), args) = (asked.call.object, asked.call.args) else { return false };
        let is_object = match asked.call.op {
            Op::Open => {
                asked.is_by_posix_name
                    || args.flags & OF_SHM_OPEN == OF_SHM_OPEN
                    || name.starts_with(SEMAPHORE_PREFIX)
            }
            Op::Rename => self.inodes.contains(&args.inode) || name.starts_with(SEMAPHORE_PREFIX),
            _ => false,
        };
        self.work.is_at_top && !is_object
    }

    fn wanted_by(&self, asked: Asked) -> Option<Wanted> {
        let args = asked.call.args;
        let creates_key = |key| key == libc::IPC_PRIVATE || asked.has_flag(libc::IPC_CREAT);
        match (asked.call.op, asked.call.object) {
            _ if self.isolated || self.makes_work(asked) => None,
            (Op::Open, Object::Name(name)) if asked.has_flag(libc::O_CREAT) => {
                Some(Wanted::Name { name: name.to_vec(), inode: 0 })
            }
            (Op::Mkdir, Object::Name(name)) => Some(Wanted::Name { name: name.to_vec(), inode: 0 }),
            // A file of someone else's stays theirs under a new name.
            (Op::Rename, Object::Name(name)) => {
                let inode = if self.inodes.contains(&args.inode) { args.inode } else { 0 };
                Some(Wanted::Name { name: name.to_vec(), inode })
            }
            (Op::Shmget, Object::Segment { key, .. }) if creates_key(key) => {
                Some(Wanted::Segment { key, size: args.size })
            }
            (Op::Semget, Object::Semaphores { key, .. }) if creates_key(key) => {
                Some(Wanted::Semaphores { key, count: args.size })
            }
            _ => None,
        }
    }

    /// To be called before any call that may create an object.
    pub fn expect(&mut self, asked: Asked) {
        if asked.call.op == Op::Rename {
            // A link that was made unseen has to be claimed while it still has its first name.
            let names = self
                .open_intents()
                .filter(|(_, intent)| matches!(intent.wanted, Wanted::Name { .. }));
            let made: Vec<_> = names.filter_map(|(_, intent)| intent.search(|_| false)).collect();
            made.into_iter().for_each(|owned| self.claim(owned));
        }
        let Some(wanted) = self.wanted_by(asked) else { return };
        let inode = asked.call.args.inode;
        let is_unknown = asked.call.op == Op::Rename && !self.inodes.contains(&inode);
        let has_name = || {
            fs::read_dir(SHM_FOLDER)
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| entry.ino() == inode)
        };
        if is_unknown && !self.guests.contains(&inode) && has_name() {
            self.write(Line::Guest(inode));
        }
        let is_covered =
            matches!(asked.call.object, Object::Name(name) if self.is_in_own_folder(name));
        if is_covered
            || is_unknown && self.guests.contains(&inode)
            || self.is_foreign(asked.call.object)
        {
            return;
        }
        // A file that had no name in /dev/shm itself, as one from O_TMPFILE or from a folder of the
        // run's, gets its first long after its birth.
        let intent = Intent::new(wanted, asked.pid);
        self.write(Line::Intent(
            asked.tid,
            if is_unknown { self.since_the_run_began(intent) } else { intent },
        ));
    }

    fn since_the_run_began(&self, intent: Intent) -> Intent {
        intent.born_since(self.began.unwrap_or_else(stamp_time))
    }

    /// To be called after it.
    pub fn settle(&mut self, asked: Asked) {
        let Some(wanted) = self.wanted_by(asked) else { return };
        let open = self.intents.get(&asked.tid).into_iter().flatten();
        let Some(intent) = open.rev().find(|intent| intent.wanted == wanted).cloned() else {
            return;
        };
        if asked.result.is_ok() {
            match Owned::find(asked.call.object) {
                Some(owned) if intent.made(&owned) => self.claim(owned),
                // Seccomp lets some calls go on unseen, so this one may be yet to happen.
                None if matches!(asked.call.op, Op::Mkdir | Op::Rename)
                    && self.open_intents().count() < 1024 =>
                {
                    return;
                }
                _ => {}
            }
        }
        self.write(Line::Settled(asked.tid, intent));
    }

    /// Has the supervisor itself create an object, which is not lost if it is killed meanwhile.
    pub fn create<T>(
        &mut self,
        wanted: Wanted,
        create: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if self.isolated {
            return create();
        }
        let intent = Intent::new(wanted, 0);
        self.write(Line::Intent(0, intent.clone()));
        let created = create();
        if let Some(owned) = created.is_ok().then(|| intent.search(|_| false)).flatten() {
            self.claim(owned);
        }
        self.write(Line::Settled(0, intent));
        created
    }

    /// Takes on a file that a call such as `mkstemp` says it has just created.
    pub fn adopt_just_created(&mut self, object: Object) {
        let Object::Name(name) = object else { return };
        let wanted = Wanted::Name { name: name.to_vec(), inode: 0 };
        let (intent, owned) =
            (self.since_the_run_began(Intent::new(wanted, 0)), Owned::Name(name.to_vec()));
        let is_work = self.work.is_at_top || self.is_kept(name);
        if !is_work && !self.is_in_own_folder(name) && intent.made(&owned) {
            self.claim(owned);
        }
    }
}
