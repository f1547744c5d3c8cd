//! The live objects of another program, which the run must leave as they are.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::FlockOperation;

use crate::os::shm_folder;
use crate::os::system_v::{self, Attached, SHM_DEST};
use crate::outcome::{Clobber, Object};
use crate::space::object::{self, Identity};

/// How the supervisor has a planted object in hand.
pub enum Hold {
    File(File),
    Segment(Attached),
    Semaphores,
}

pub struct Stranger {
    fault: usize,
    pub object: Object,
    /// With the key that it had at first.
    shown: Object,
    identity: Option<Identity>,
    hold: Hold,
    digest: u64,
}

impl Stranger {
    pub fn new(fault: usize, object: Object, hold: Hold) -> Stranger {
        // As a program that guards its object would have it.
        if let Hold::File(file) = &hold {
            let _ = rustix::fs::flock(file, FlockOperation::NonBlockingLockShared);
            let _ = rustix::fs::fcntl_lock(file, FlockOperation::NonBlockingLockShared);
        }
        Stranger {
            fault,
            shown: object::describe(&object).map_or(object.clone(), |it| it.object),
            identity: object::identity(&object),
            digest: digest(&object, &hold),
            object,
            hold,
        }
    }

    /// What the run has done to it, if anything.
    pub fn harm(&self) -> Option<Clobber> {
        let was_removed = object::identity(&self.object) != self.identity
            || matches!(self.hold, Hold::Segment(_)) && mode(&self.object) & SHM_DEST != 0;
        let is_harmed = was_removed || digest(&self.object, &self.hold) != self.digest;
        is_harmed.then(|| Clobber { fault: self.fault, object: self.shown.clone(), was_removed })
    }
}

fn mode(object: &Object) -> u32 {
    match (object, object.borrowed().system_v()) {
        (Object::Name(name), _) => shm_folder::status(name).map_or(0, |status| status.mode()),
        (_, Some((class, _, id))) => system_v::status(class, id).map_or(0, |status| status.mode),
        _ => 0,
    }
}

/// Of the object's permissions and contents.
fn digest(object: &Object, hold: &Hold) -> u64 {
    let mut hasher = DefaultHasher::new();
    mode(object).hash(&mut hasher);
    if let Object::Semaphores { id, .. } = object {
        system_v::ask_semaphores(*id, libc::GETVAL).hash(&mut hasher);
    }
    let mut chunk = vec![0; 64 << 10];
    let mut offset = 0;
    loop {
        let len = match hold {
            Hold::File(file) => file.read_at(&mut chunk, offset).unwrap_or(0),
            Hold::Segment(attached) => attached.read_at(&mut chunk, offset),
            Hold::Semaphores => 0,
        };
        if len == 0 {
            return hasher.finish();
        }
        hasher.write(&chunk[..len]);
        offset += len as u64;
    }
}
