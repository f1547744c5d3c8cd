//! Which objects are the run's.
//!
//! With namespaces, all are. Without, the ledger holds what the run created: an intent is written
//! before each creating call, and becomes a claim on the very object that appeared. So a target that
//! is killed in between leaves nothing, and an object of someone else's is never taken for ours.

mod creation;
mod file;
mod intent;
mod owned;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use shmfault_engine::call::Object;

use self::file::{LedgerFile, Line};
pub use self::intent::Wanted;
use self::intent::{Intent, stamp_time};
pub use self::owned::{Identity, Owned};
use crate::kernel::{shm_folder, system_v};
use crate::outcome::{self, Leftover};
use crate::run::work::Work;

/// How many files a run may have directly in /dev/shm. The kernel limits its other objects.
pub const MOST_FILES: usize = 16_384;
const SPARED_KEPT: usize = 8;

#[derive(Default)]
pub struct Ledger {
    isolated: bool,
    work: Work,
    claims: HashMap<Owned, Identity>,
    inodes: HashSet<u64>,
    /// The inodes of other people's files that the run has moved or linked.
    guests: HashSet<u64>,
    /// By the thread that is making the call.
    intents: HashMap<i32, Vec<Intent>>,
    began: Option<SystemTime>,
    file: LedgerFile,
    files_after_compacting: usize,
    /// Some of the objects that a fault passed over because they are not the run's.
    pub spared: BTreeSet<outcome::Object>,
    pub write_error: Option<io::Error>,
}

impl Ledger {
    pub fn new(isolated: bool, work: Work, path: PathBuf) -> Ledger {
        let (began, file) = (Some(stamp_time()), LedgerFile::at(path));
        Ledger { isolated, work, began, file, ..Ledger::default() }
    }

    fn open_intents(&self) -> impl Iterator<Item = (i32, &Intent)> {
        self.intents.iter().flat_map(|(tid, open)| open.iter().map(|intent| (*tid, intent)))
    }

    pub fn is_isolated(&self) -> bool {
        self.isolated
    }

    /// Whether the run has more than [`MOST_FILES`]. It is cheap enough to ask often, and unless
    /// `is_final` may notice late.
    pub fn is_overfull(&self, is_final: bool) -> bool {
        if self.isolated {
            return shm_folder::count().saturating_sub(self.work.kept.len()) > MOST_FILES;
        }
        let files = || self.claims.keys().filter(|owned| matches!(owned, Owned::Name(_)));
        self.files_after_compacting > MOST_FILES
            || is_final && files().filter(|owned| self.is_claimed(owned)).count() > MOST_FILES
    }

    fn is_claimed(&self, owned: &Owned) -> bool {
        self.claims.get(owned).is_some_and(|identity| owned.identity() == Some(*identity))
    }

    fn is_kept(&self, name: &[u8]) -> bool {
        self.work.kept.iter().any(|kept| kept == shm_folder::top_of(name))
    }

    /// Whether `name` lies in a folder that the run made.
    fn is_in_own_folder(&self, name: &[u8]) -> bool {
        memchr::memchr_iter(b'/', name)
            .any(|slash| self.is_claimed(&Owned::Name(name[..slash].to_vec())))
    }

    /// Whether a file is someone else's, wherever the run has put it.
    fn is_guest(&self, status: &Metadata) -> bool {
        let is_older = status.created().is_ok_and(|born| Some(born) < self.began);
        is_older || self.guests.contains(&status.ino())
    }

    /// Whether `object` exists and is not the run's, or is part of the user's work.
    pub fn is_foreign(&self, object: Object) -> bool {
        if let Object::Name(name) = object {
            if self.is_kept(name) {
                return true;
            }
            if self.is_in_own_folder(name) {
                return shm_folder::status(name).is_some_and(|status| self.is_guest(&status));
            }
        }
        let is_ours = |owned| {
            self.is_claimed(&owned) || self.open_intents().any(|(_, intent)| intent.made(&owned))
        };
        !self.isolated && object.has_owner() && !Owned::find(object).is_none_or(is_ours)
    }

    /// Whether the file in the run's /dev/shm with this inode is the run's.
    pub fn has_inode(&self, inode: u64) -> bool {
        self.isolated || self.inodes.contains(&inode)
    }

    pub fn spare(&mut self, object: Object) {
        if self.spared.len() < SPARED_KEPT {
            self.spared.insert(object.into());
        }
    }

    pub fn claim(&mut self, owned: Owned) {
        if let Some(identity) = owned
            .identity()
            .filter(|identity| !self.isolated && self.claims.get(&owned) != Some(identity))
        {
            self.write(Line::Claim(owned, identity));
        }
    }

    /// Claims what the calls made that never reported back. The run's processes must be gone.
    pub fn close(&mut self) {
        for intent in std::mem::take(&mut self.intents).into_values().flatten() {
            if let Some(owned) = intent.search(|owned| self.is_claimed(owned)) {
                self.claim(owned);
            }
        }
    }

    /// The run's objects that exist now.
    pub fn objects(&self) -> Vec<Owned> {
        if !self.isolated {
            return self.claims.keys().filter(|owned| self.is_claimed(owned)).cloned().collect();
        }
        let names =
            shm_folder::names().into_iter().filter(|name| !self.is_kept(name)).map(Owned::Name);
        let segments = system_v::all_segments().map(|(id, _)| Owned::Segment(id));
        names
            .chain(segments)
            .chain(system_v::all_semaphores().map(|(id, _)| Owned::Semaphores(id)))
            .collect()
    }

    /// Removes them. Namespaces take theirs with them.
    pub fn remove_all(&self) -> Vec<(Leftover, io::Error)> {
        let objects = if self.isolated { Vec::new() } else { self.objects() };
        objects
            .iter()
            .filter_map(|owned| Some((owned.describe()?, self.remove(owned).err()?)))
            .collect()
    }

    /// Removes one. Other people's files that lie in a folder stay, and the folder with them.
    pub fn remove(&self, owned: &Owned) -> io::Result<()> {
        match owned {
            Owned::Name(name) => {
                shm_folder::remove(name, &|status| !self.isolated && self.is_guest(status))
            }
            Owned::Segment(id) => system_v::remove_segment(*id),
            Owned::Semaphores(id) => system_v::remove_semaphores(*id),
        }
    }
}
