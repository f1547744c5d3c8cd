//! Makes a planted object another user's: really for root, and for anyone else by refusing what
//! the kernel would.

use std::io;

use libc::{IPC_CREAT, IPC_EXCL};
use shmfault_engine::call::Call;
use shmfault_engine::op::Op;

use crate::os::{shm_folder, system_v};
use crate::outcome::Object;

/// Really changes the owner. Only root can give away a file, and only for root does it take from a
/// System V object's creator the rights that go with that.
pub fn give(object: &Object, (uid, gid): (u32, u32)) -> io::Result<()> {
    match (object, object.borrowed().system_v()) {
        _ if !rustix::process::geteuid().is_root() => Err(io::ErrorKind::PermissionDenied.into()),
        (Object::Name(name), _) => shm_folder::change_owner(name, uid, gid),
        (_, Some((class, _, id))) => system_v::set_permissions(class, id, |rights| {
            rights.uid = uid;
            rights.gid = gid;
        }),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// What the kernel says to a caller who is neither the owner nor in the group of an object.
pub fn refusal_to_others(call: &Call, mode: u32) -> Option<i32> {
    const READ: u32 = 4;
    const WRITE: u32 = 2;
    let (flags, cmd) = (call.args.flags as u32, call.args.cmd);
    let has_all = |wanted: i32| flags & wanted as u32 == wanted as u32;
    let needs = match call.op {
        _ if call.is_by_handle() => 0,
        Op::Open if has_all(libc::O_CREAT | libc::O_EXCL) || has_all(libc::O_PATH) => 0,
        Op::Open => {
            [READ, WRITE, READ | WRITE, READ | WRITE][flags as usize & 3]
                | if has_all(libc::O_TRUNC) { WRITE } else { 0 }
        }
        Op::Access => flags & 7,
        Op::Ftruncate | Op::Semop => WRITE,
        // /dev/shm is sticky.
        Op::Unlink | Op::Rename => return Some(libc::EPERM),
        Op::Shmget | Op::Semget if has_all(IPC_CREAT | IPC_EXCL) => 0,
        Op::Shmget | Op::Semget => (flags >> 6 | flags >> 3 | flags) & 7,
        Op::Shmat => READ | if has_all(libc::SHM_RDONLY) { 0 } else { WRITE },
        Op::Shmctl | Op::Semctl if matches!(cmd, libc::IPC_RMID | libc::IPC_SET) => {
            return Some(libc::EPERM);
        }
        Op::Shmctl if cmd == shmfault_engine::call::SHM_STAT_ANY => 0,
        Op::Semctl if cmd == libc::SEM_STAT_ANY => 0,
        Op::Semctl if matches!(cmd, libc::SETVAL | libc::SETALL) => WRITE,
        Op::Shmctl | Op::Semctl => READ,
        _ => 0,
    };
    (needs & !mode != 0).then_some(libc::EACCES)
}
