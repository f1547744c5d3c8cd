//! What the kernel says of an object, whatever its sort.

use std::fs::Metadata;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use shmfault_engine::call::{Class, Object as Borrowed};

use crate::os::{self, named_queue, process, shm_folder, system_v};
use crate::outcome::{Leftover, Object};

/// Tells an object from a later one of the same name or id.
pub type Identity = (u64, u64);

pub fn file_identity(status: &Metadata) -> Identity {
    let born = status.created().unwrap_or(SystemTime::UNIX_EPOCH);
    let born = born.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (status.ino(), born.as_nanos() as u64)
}

/// What `object` stands for, if that exists, in the form of [`Object::by_id`].
pub fn find(object: Borrowed) -> Option<Object> {
    let found = match object.system_v() {
        Some((class, key, ..0)) => class.object(0, system_v::by_key(class, key)?).into(),
        _ => Object::from(object).by_id(),
    };
    identity(&found).map(|_| found)
}

/// `None` if there is no such object.
pub fn identity(object: &Object) -> Option<Identity> {
    if let Some((class, _, id)) = object.borrowed().system_v() {
        let status = system_v::status(class, id)?;
        return Some((status.creator.unwrap_or(status.key) as u64, status.size));
    }
    match object {
        Object::Name(name) => shm_folder::status(name).as_ref().map(file_identity),
        Object::NamedQueue(name) => match named_queue::open(name) {
            Ok(queue) => Some((queue.metadata().ok()?.ino(), 0)),
            Err(error) => (error.kind() == io::ErrorKind::PermissionDenied).then_some((0, 0)),
        },
        _ => None,
    }
}

/// The object with its key and its size, as they are now.
pub fn describe(object: &Object) -> Option<Leftover> {
    let (object, size) = match (object, object.borrowed().system_v()) {
        (_, Some((class, _, id))) => {
            let status = system_v::status(class, id)?;
            (class.object(status.key, id).into(), status.size)
        }
        (Object::Name(name), _) => {
            let status = shm_folder::status(name)?;
            (object.clone(), if status.is_dir() { 0 } else { status.len() })
        }
        _ => (identity(object).map(|_| object.clone())?, 0),
    };
    Some(Leftover { object, size, planted: false })
}

pub fn size(object: &Object) -> Option<u64> {
    describe(object).map(|described| described.size)
}

/// Of a folder, only those files go that `goes` accepts.
pub fn remove(object: &Object, goes: &impl Fn(&Metadata) -> bool) -> io::Result<()> {
    match (object, object.borrowed().system_v()) {
        (_, Some((class, _, id))) => system_v::remove(class, id),
        (Object::Name(name), _) => shm_folder::remove(name, goes),
        (Object::NamedQueue(name), _) => named_queue::remove(name),
        _ => Ok(()),
    }
}

/// Whether a living process has the object open or attached, waits on it, or was the last to use it.
pub fn is_in_use(object: &Object) -> bool {
    let lives = |pid: &i32| *pid > 0 && !process::has_ended(*pid);
    match (object, object.borrowed().system_v()) {
        (_, Some((Class::Segment, _, id))) => {
            system_v::segment(id).is_some_and(|status| status.shm_nattch > 0)
        }
        (_, Some((Class::Semaphores, _, id))) => {
            let has_waiters =
                |command| system_v::ask_semaphores(id, command).iter().any(|n| *n > 0);
            has_waiters(libc::GETNCNT)
                || has_waiters(libc::GETZCNT)
                || system_v::ask_semaphores(id, libc::GETPID).iter().any(lives)
        }
        (_, Some((Class::Queue, _, id))) => {
            let users = system_v::queue(id).map(|status| [status.msg_lspid, status.msg_lrpid]);
            users.iter().flatten().any(lives)
        }
        (Object::Name(name), _) => shm_folder::open(name)
            .is_ok_and(|file| os::is_open_elsewhere(file.as_fd()) == Some(true)),
        (Object::NamedQueue(name), _) => named_queue::is_open_elsewhere(name),
        _ => false,
    }
}
