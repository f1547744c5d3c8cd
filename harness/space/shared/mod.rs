//! The machine's own System V space and /dev/shm, with a ledger of what the run has created there.
//!
//! An intent is written before each creating call, and becomes a claim on the very object that
//! appeared. So a target that is killed in between leaves nothing, and an object of someone else's
//! is never taken for ours. A file is claimed by its inode, whatever names it gets later, and
//! wherever it lies: a stranger's file in a folder of the run's is still the stranger's.

mod creation;
mod file;
mod intent;

use std::collections::{BTreeSet, HashMap};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use shmfault_engine::call::Object as Borrowed;

use self::file::{LedgerFile, Line};
use self::intent::Intent;
use super::object::{self, Identity, file_identity};
use super::work::Work;
use super::{Attempt, Change, CleanUp, MOST_FILES, Space};
use crate::os::shm_folder;
use crate::outcome::Object;

/// What goes at the end of a run.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Sweep {
    /// A wrapped command is on the user's machine. Its plain files stay, and so does whatever a
    /// process outside still uses.
    #[default]
    UnusedIpcObjects,
    Everything,
}

/// How an object came to be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Origin {
    /// By `open`, `mkdir` and the like.
    PlainFile,
    /// By `shm_open`, `sem_open`, `mq_open` or System V.
    Ipc,
    Planted,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Claim {
    identity: Identity,
    origin: Origin,
}

#[derive(Default)]
pub struct Ledger {
    sweep: Sweep,
    work: Work,
    began: Option<SystemTime>,
    /// By inode.
    files: HashMap<u64, Claim>,
    /// Every name that one of `files` has been given.
    names: BTreeSet<Vec<u8>>,
    /// The objects that are no files.
    others: HashMap<Object, Claim>,
    /// By the thread that is making the call.
    intents: HashMap<i32, Vec<Intent>>,
    file: LedgerFile,
}

impl Ledger {
    pub fn new(sweep: Sweep, work: Work, path: PathBuf) -> Ledger {
        let began = Some(intent::stamp_time());
        Ledger { sweep, work, began, file: LedgerFile::at(path), ..Ledger::default() }
    }

    fn open_intents(&self) -> impl Iterator<Item = &Intent> {
        self.intents.values().flatten()
    }

    fn claim_on_file(&self, status: &Metadata) -> Option<&Claim> {
        self.files.get(&status.ino()).filter(|claim| claim.identity == file_identity(status))
    }

    fn claim_on(&self, object: &Object) -> Option<&Claim> {
        match object {
            Object::Name(name) => self.claim_on_file(&shm_folder::status(name)?),
            _ => self.others.get(object).filter(|it| Some(it.identity) == object::identity(object)),
        }
    }

    fn is_swept(&self, claim: &Claim) -> bool {
        self.sweep == Sweep::Everything || claim.origin != Origin::PlainFile
    }

    /// The existing objects whose claims `accepts` accepts, but for those in a folder that is listed.
    fn claimed(&self, accepts: impl Fn(&Claim) -> bool) -> Vec<Object> {
        let is_accepted = |object: &Object| self.claim_on(object).is_some_and(&accepts);
        let mut names = BTreeSet::new();
        // A folder sorts before what is in it.
        for name in &self.names {
            let is_covered =
                memchr::memchr_iter(b'/', name).any(|end| names.contains(&name[..end]));
            if !is_covered && is_accepted(&Object::Name(name.clone())) {
                names.insert(name.clone());
            }
        }
        let others = self.others.keys().filter(|object| is_accepted(object)).cloned();
        names.into_iter().map(Object::Name).chain(others).collect()
    }
}

impl Space for Ledger {
    fn is_foreign(&self, object: Borrowed) -> bool {
        if matches!(object, Borrowed::Name(name) if self.work.holds(name)) {
            return true;
        }
        let Some(found) = object::find(object) else { return false };
        self.claim_on(&found).is_none() && !self.open_intents().any(|intent| intent.made(&found))
    }

    fn has_inode(&self, inode: u64) -> bool {
        self.files.contains_key(&inode)
    }

    fn hides(&self, _: Borrowed) -> bool {
        false
    }

    fn before(&mut self, attempt: &Attempt) -> Change {
        self.expect(attempt)
    }

    fn after(&mut self, attempt: &Attempt) {
        self.settle(attempt);
    }

    fn adopt(&mut self, name: &[u8]) {
        let is_new = |status: Metadata| status.created().map_or(true, |at| Some(at) >= self.began);
        let is_work = self.work.is_at_top || self.work.holds(name);
        if !is_work && shm_folder::status(name).is_some_and(is_new) {
            self.claim(Object::Name(name.to_vec()), Origin::PlainFile);
        }
    }

    fn plant(
        &mut self,
        wanted: &Object,
        size: u64,
        create: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let intent = Intent::new(wanted.clone(), size, Some(Origin::Planted), 0);
        self.write(Line::Intent(0, intent.clone()));
        let created = create();
        if created.is_ok() {
            self.claim_what_was_made(&intent);
        }
        self.write(Line::Settled(0, intent));
        created
    }

    fn objects(&self) -> Vec<Object> {
        self.claimed(|_| true)
    }

    fn remove(&self, object: &Object) -> io::Result<()> {
        object::remove(object, &|status| self.claim_on_file(status).is_some())
    }

    fn is_overfull(&self, is_final: bool) -> bool {
        let is_at_top = |object: &Object| matches!(object, Object::Name(it) if !it.contains(&b'/'));
        (is_final || self.file.names_after_compacting > MOST_FILES)
            && self.names.len() > MOST_FILES
            && self.claimed(|it| self.is_swept(it)).iter().filter(|it| is_at_top(it)).count()
                > MOST_FILES
    }

    fn close(&mut self) -> Vec<Object> {
        // These calls never reported back.
        for intent in std::mem::take(&mut self.intents).into_values().flatten() {
            self.claim_what_was_made(&intent);
        }
        self.claimed(|claim| self.is_swept(claim))
    }

    fn clean_up(&self, leftovers: &[Object]) -> CleanUp {
        let mut left = CleanUp::default();
        for leftover in leftovers {
            let Some(claim) = self.claim_on(leftover) else { continue };
            let may_stay = self.sweep == Sweep::UnusedIpcObjects && claim.origin == Origin::Ipc;
            if may_stay && object::is_in_use(leftover) {
                left.in_use.push(leftover.clone());
            } else if let Err(error) = self.remove(leftover)
                && object::identity(leftover).is_some()
            {
                left.stuck.get_or_insert((leftover.clone(), error));
            }
        }
        left
    }
}
