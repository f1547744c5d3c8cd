//! The live objects of another program, which the run must leave as they are.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;

use crate::kernel::shm_folder;
use crate::kernel::system_v::{self, Attached, SHM_DEST};
use crate::machine::Machine;
use crate::machine::ledger::Owned;
use crate::outcome;

/// Another program's live object.
pub struct Stranger {
    pub fault: usize,
    pub owned: Owned,
    pub shown: outcome::Object,
    pub hold: Hold,
    pub digest: u64,
}

pub enum Hold {
    /// Locked, as a program that guards its object would have it.
    File(File),
    Segment(Attached),
    Semaphores,
}

impl Hold {
    /// Of the object's permissions and contents.
    pub fn digest(&self, owned: &Owned) -> u64 {
        let mut hasher = DefaultHasher::new();
        match *owned {
            Owned::Name(ref name) => {
                shm_folder::status(name).map(|status| status.mode()).hash(&mut hasher)
            }
            Owned::Segment(id) => {
                system_v::segment(id).map(|status| status.shm_perm.mode).hash(&mut hasher)
            }
            Owned::Semaphores(id) => {
                let state = |status: libc::semid_ds| {
                    (status.sem_perm.mode, system_v::semaphore_values(id, status.sem_nsems))
                };
                system_v::semaphores(id).map(state).hash(&mut hasher)
            }
        }
        match self {
            Hold::File(file) => {
                let (mut file, mut chunk) = (file, vec![0; 64 << 10]);
                let _ = file.rewind();
                while let Ok(len @ 1..) = file.read(&mut chunk) {
                    hasher.write(&chunk[..len]);
                }
            }
            Hold::Segment(attached) => hasher.write(attached.bytes()),
            Hold::Semaphores => {}
        }
        hasher.finish()
    }
}

impl Machine {
    /// The strangers' objects that the run harmed: the fault, the object and what was done.
    pub fn clobbered(&self) -> Vec<(usize, outcome::Object, &'static str)> {
        let harm = |stranger: &Stranger| {
            let is_gone = match (&stranger.owned, &stranger.hold) {
                (Owned::Name(name), Hold::File(file)) => {
                    shm_folder::status(name).map(|status| status.ino())
                        != file.metadata().ok().map(|status| status.ino())
                }
                (Owned::Segment(id), _) => {
                    system_v::segment(*id).is_none_or(|status| status.shm_perm.mode & SHM_DEST != 0)
                }
                (owned, _) => owned.identity().is_none(),
            };
            if is_gone {
                Some("removed")
            } else {
                (stranger.hold.digest(&stranger.owned) != stranger.digest).then_some("changed")
            }
        };
        self.plants
            .strangers
            .iter()
            .filter_map(|stranger| Some((stranger.fault, stranger.shown.clone(), harm(stranger)?)))
            .collect()
    }
}
