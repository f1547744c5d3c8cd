//! Which errors a careful program must expect of one particular call.

use libc::*;
use shmfault_engine::call::{SEMAPHORE_PREFIX, SHM_STAT_ANY};
use shmfault_engine::op::{Op, PROT_SHIFT};

use crate::outcome::{Call, Object};

/// The operation's errnos that the manual allows with this call's flags and command.
pub fn allowed(call: &Call) -> impl Iterator<Item = i32> {
    let errnos = call.op.row().errnos.iter().copied();
    errnos.filter(|errno| *errno != call.errno && is_possible(call, *errno))
}

fn is_possible(call: &Call, errno: i32) -> bool {
    let is_private = call.object.borrowed().is_private();
    let is_exclusive =
        call.has_flag(if call.op == Op::Open { O_CREAT | O_EXCL } else { IPC_CREAT | IPC_EXCL });
    let protects = |bits: i32| call.flags >> PROT_SHIFT & bits as u64 != 0;
    let needs_owner = matches!(call.cmd, IPC_RMID | IPC_SET)
        || call.op == Op::Shmctl && matches!(call.cmd, SHM_LOCK | SHM_UNLOCK);
    match (call.op, errno) {
        (Op::Open, EEXIST) => is_exclusive,
        (Op::Shmget | Op::Semget, EEXIST) => is_exclusive && !is_private,
        (Op::Open | Op::Shmget | Op::Semget, ENOENT) => !call.may_create(),
        (Op::Open, ENOSPC) | (Op::Shmget | Op::Semget, ENOSPC | ENOMEM | ENFILE) => {
            call.may_create()
        }
        (Op::Open, EROFS) => call.may_create() || call.flags & O_ACCMODE as u64 != 0,
        (Op::Shmget | Op::Semget, EACCES) => !is_exclusive && !is_private,
        (Op::Shmget | Op::Semget, EINVAL) => call.size > 0,
        (Op::Shmget, EPERM) => call.has_flag(SHM_HUGETLB),
        // Under seccomp this is inside `sem_open`, where no program can deal with it.
        (Op::Fstat, _) if matches!(&call.object, Object::Name(name) if name.starts_with(SEMAPHORE_PREFIX)) => {
            false
        }
        // It fails only for an address that is not attached.
        (Op::Shmdt, _) => false,
        (Op::Shmctl | Op::Semctl, _) if call.object == Object::None => false,
        (Op::Shmctl | Op::Semctl, EPERM) => needs_owner,
        (Op::Shmctl, EACCES) => !needs_owner && call.cmd != SHM_STAT_ANY,
        (Op::Semctl, EACCES) => !needs_owner && call.cmd != SEM_STAT_ANY,
        (Op::Mmap, EPERM) | (Op::Mprotect, EACCES) => protects(PROT_EXEC),
        (Op::Ftruncate, EFBIG) => call.size > 0,
        _ => true,
    }
}

/// Whether the error says that the object has gone or is another's, so that nobody would remove it.
pub fn disowns(op: Op, errno: i32) -> bool {
    matches!(errno, ENOENT | EIDRM | EEXIST)
        || errno == EINVAL && matches!(op, Op::Shmat | Op::Shmctl | Op::Semop | Op::Semctl)
}

/// Whether a real machine can give the error for good. To the others the right answer may be to
/// try again, with another name or a new object, for as long as it takes.
pub fn can_last(op: Op, errno: i32) -> bool {
    let is_taken = errno == EACCES && matches!(op, Op::Shmget | Op::Semget);
    errno != EINTR && !is_taken && !disowns(op, errno)
}
