//! Makes a planted object another user's: really for root, and for anyone else by refusing what
//! the kernel would.

use std::io;

use libc::{IPC_CREAT, IPC_EXCL};
use shmfault_engine::op::Op;

use crate::kernel::{process, shm_folder, system_v};
use crate::machine::ledger::Owned;
use crate::machine::{Asked, Machine};

impl Machine {
    /// The error that another user's object would give, where the kernel sees our own.
    pub(in crate::machine) fn refusal_by_owner(&mut self, asked: Asked) -> Option<i32> {
        let owned = self
            .plants
            .standing
            .values()
            .any(|plant| plant.pretended_owner.is_some())
            .then(|| Owned::find(asked.call.object))??;
        let plant = self.plants.standing.get(&owned).filter(|plant| {
            plant.pretended_owner.is_some() && plant.identity == owned.identity()
        })?;
        let is_root = process::Status::of(asked.tid)?.owner()?.0 == 0;
        (!is_root).then(|| refusal_to_others(asked, plant.spec.mode.unwrap_or(0o600)))?
    }
}

/// Really changes the owner. Only root can give away a file, and only for root does it take from a
/// System V object's creator the rights that go with that.
pub fn give(owned: &Owned, (uid, gid): (u32, u32)) -> io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    match *owned {
        Owned::Name(ref name) => shm_folder::change_owner(name, uid, gid),
        Owned::Segment(id) => {
            let mut status = system_v::segment(id).ok_or(io::ErrorKind::NotFound)?;
            (status.shm_perm.uid, status.shm_perm.gid) = (uid, gid);
            system_v::set_segment(id, status)
        }
        Owned::Semaphores(id) => {
            let mut status = system_v::semaphores(id).ok_or(io::ErrorKind::NotFound)?;
            (status.sem_perm.uid, status.sem_perm.gid) = (uid, gid);
            system_v::set_semaphores(id, status)
        }
    }
}

/// What the kernel says to a caller who is neither the owner nor in the group of an object.
fn refusal_to_others(asked: Asked, mode: u32) -> Option<i32> {
    const READ: u32 = 4;
    const WRITE: u32 = 2;
    let (flags, cmd) = (asked.call.args.flags as u32, asked.call.args.cmd);
    let has_all = |wanted: i32| flags & wanted as u32 == wanted as u32;
    let needs = match asked.call.op {
        _ if asked.is_by_handle() => 0,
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
