//! The operations that faults select. One operation stands for every libc symbol and system call
//! that does the same thing.

use libc::*;

/// What kind of thing an operation acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// A System V segment, selected by `key`.
    Segment,
    /// A System V semaphore set, selected by `key`.
    Semaphores,
    /// A file, selected by `name` or `path`.
    File,
    /// Mapped memory, selected by the file or segment behind it.
    Mapping,
    /// CPU accounting, which has no object.
    Cpu,
}

/// One row of the table of operations.
#[derive(Debug)]
pub struct Row {
    pub name: &'static str,
    pub family: Family,
    /// libc names that users may type instead of `name`.
    pub aliases: &'static [&'static str],
    /// Errors that the manual allows for a correct call, so that a careful program must expect.
    pub errnos: &'static [i32],
}

macro_rules! operations {
    ($($op:ident $name:literal $family:ident [$($alias:literal)*] [$($errno:ident)*];)*) => {
        numbered! { Op; $($op,)* }

        const TABLE: &[Row] = &[$(Row {
            name: $name,
            family: Family::$family,
            aliases: &[$($alias),*],
            errnos: &[$($errno),*],
        }),*];
    };
}

operations! {
    Shmget "shmget" Segment [] [EACCES EEXIST EINVAL ENFILE ENOENT ENOMEM ENOSPC EPERM];
    Shmat "shmat" Segment [] [EACCES EIDRM EINVAL ENOMEM];
    Shmdt "shmdt" Segment [] [EINVAL];
    Shmctl "shmctl" Segment [] [EACCES EIDRM EINVAL EPERM];
    Semget "semget" Semaphores [] [EACCES EEXIST EINVAL ENOENT ENOMEM ENOSPC];
    Semop "semop" Semaphores ["semtimedop"] [EACCES EIDRM EINTR EINVAL ENOMEM];
    Semctl "semctl" Semaphores [] [EACCES EIDRM EINVAL EPERM];
    Open "open" File ["shm_open" "sem_open" "fopen" "openat" "creat"]
        [EACCES EEXIST EMFILE ENFILE ENOENT ENOMEM ENOSPC EROFS];
    Unlink "unlink" File ["shm_unlink" "sem_unlink" "unlinkat" "remove" "rmdir"] [EACCES ENOENT];
    Ftruncate "ftruncate" File ["truncate"] [EFBIG EINTR EIO EPERM];
    Fallocate "fallocate" File ["posix_fallocate"] [EFBIG EINTR ENOSPC];
    Mmap "mmap" File [] [EAGAIN ENFILE ENOMEM EPERM];
    Fstat "fstat" File ["stat" "lstat" "fstatat" "statx"] [ENOMEM];
    Statfs "statfs" File ["fstatfs" "statvfs" "fstatvfs"] [EIO ENOMEM ENOSYS];
    Access "access" File ["faccessat"] [EACCES ENOENT ENOMEM];
    Write "write" File ["pwrite"] [EINTR EIO ENOSPC];
    Rename "rename" File ["renameat" "link" "linkat"] [EACCES ENOMEM ENOSPC];
    Mkdir "mkdir" File ["mkdirat" "mkfifo" "symlink"] [EACCES EEXIST ENOSPC EROFS];
    Setxattr "setxattr" File ["fsetxattr"] [ENOSPC EOPNOTSUPP];
    Mprotect "mprotect" Mapping [] [EACCES ENOMEM];
    Munmap "munmap" Mapping [] [];
    Mlock "mlock" Mapping [] [EAGAIN ENOMEM EPERM];
    Munlock "munlock" Mapping [] [];
    Madvise "madvise" Mapping [] [EAGAIN];
    Sysinfo "sysinfo" Cpu ["getloadavg"] [];
    Getrusage "getrusage" Cpu [] [];
    Times "times" Cpu [] [];
    Clock "clock" Cpu ["clock_gettime"] [];
}

impl Op {
    pub const COUNT: usize = Op::ALL.len();

    pub const fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    pub const fn name(self) -> &'static str {
        self.row().name
    }

    pub const fn family(self) -> Family {
        self.row().family
    }

    /// The operation that a user means by `word`, in any letter case.
    pub fn from_name(word: &str) -> Option<Op> {
        let is = |name: &&str| name.eq_ignore_ascii_case(word);
        Op::ALL.iter().copied().find(|op| is(&op.name()) || op.row().aliases.iter().any(is))
    }
}

/// A set of operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Ops(pub u32);

impl Ops {
    pub const NONE: Ops = Ops(0);
    /// The calls that make up a program's use of shared memory. Faults without `call` select among
    /// these, and traces show them. The others are frequent, so they are watched only on request.
    pub const USUAL: Ops = Ops::family(Family::Segment)
        .union(Ops::family(Family::Semaphores))
        .union(Ops::family(Family::File))
        .union(Ops::of(&[Op::Mprotect]))
        .without(Ops::of(&[Op::Write]));

    pub const fn of(ops: &[Op]) -> Ops {
        match ops {
            [] => Ops::NONE,
            [first, rest @ ..] => Ops(1 << *first as u32 | Ops::of(rest).0),
        }
    }

    pub const fn family(family: Family) -> Ops {
        let (mut bits, mut index) = (0, 0);
        while index < Op::COUNT {
            bits |= ((TABLE[index].family as u8 == family as u8) as u32) << index;
            index += 1;
        }
        Ops(bits)
    }

    pub const fn contains(self, op: Op) -> bool {
        self.0 >> op as u32 & 1 != 0
    }

    pub const fn union(self, other: Ops) -> Ops {
        Ops(self.0 | other.0)
    }

    pub const fn intersection(self, other: Ops) -> Ops {
        Ops(self.0 & other.0)
    }

    pub const fn without(self, other: Ops) -> Ops {
        Ops(self.0 & !other.0)
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Op> {
        Op::ALL.iter().copied().filter(move |op| self.contains(*op))
    }
}

const _: () = assert!(Op::COUNT <= u32::BITS as usize);

/// A call's flags are one word: the call's own flags (`O_*`, `IPC_*`, `SHM_*`, `MAP_*`, the mode of
/// `access`, the advice of `madvise`) in the low half, and `PROT_*` shifted up by this much.
pub const PROT_SHIFT: u32 = 32;
