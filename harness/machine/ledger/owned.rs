//! A file, segment or semaphore set, as the ledger knows it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use shmfault_engine::call::Object;

use crate::kernel::{shm_folder, system_v};
use crate::outcome::{self, Leftover};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Owned {
    Name(Vec<u8>),
    Segment(i32),
    Semaphores(i32),
}

/// Tells an object from a later one of the same name or id.
pub type Identity = (u64, u64);

fn file_identity(status: &Metadata) -> Identity {
    let born =
        status.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    (status.ino(), born.unwrap_or_default().as_nanos() as u64)
}

impl Owned {
    /// What `object` stands for, if that exists.
    pub fn find(object: Object) -> Option<Owned> {
        let owned = match object {
            Object::Name(name) => Owned::Name(name.to_vec()),
            Object::Segment { key, id: ..0 } => Owned::Segment(system_v::segment_by_key(key)?),
            Object::Segment { id, .. } => Owned::Segment(id),
            Object::Semaphores { key, id: ..0 } => {
                Owned::Semaphores(system_v::semaphores_by_key(key)?)
            }
            Object::Semaphores { id, .. } => Owned::Semaphores(id),
            Object::None | Object::Anonymous | Object::Path(_) => return None,
        };
        owned.identity().map(|_| owned)
    }

    pub fn identity(&self) -> Option<Identity> {
        match self {
            Owned::Name(name) => shm_folder::status(name).as_ref().map(file_identity),
            Owned::Segment(id) => system_v::segment(*id)
                .map(|status| (status.shm_cpid as u64, status.shm_segsz as u64)),
            Owned::Semaphores(id) => system_v::semaphores(*id)
                .map(|status| (status.sem_perm.__key as u64, status.sem_nsems)),
        }
    }

    /// The object and its size, as they are now.
    pub fn describe(&self) -> Option<Leftover> {
        let (object, size) = match *self {
            Owned::Name(ref name) => {
                let status = shm_folder::status(name)?;
                (
                    outcome::Object::Name(name.clone()),
                    if status.is_dir() { 0 } else { status.len() },
                )
            }
            Owned::Segment(id) => {
                let status = system_v::segment(id)?;
                (
                    outcome::Object::Segment { key: status.shm_perm.__key, id },
                    status.shm_segsz as u64,
                )
            }
            Owned::Semaphores(id) => {
                let status = system_v::semaphores(id)?;
                (outcome::Object::Semaphores { key: status.sem_perm.__key, id }, status.sem_nsems)
            }
        };
        Some(Leftover { object, size, planted: false })
    }
}
