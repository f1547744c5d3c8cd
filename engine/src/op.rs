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
    /// A System V message queue, selected by `key`.
    Queue,
    /// A POSIX message queue, selected by `name`.
    NamedQueue,
    /// A file, selected by `name` or `path`.
    File,
    /// Mapped memory, selected by the file or segment behind it.
    Mapping,
    /// CPU accounting, which has no object.
    Cpu,
}

bitflags::bitflags! {
    /// What holds for some operations and not for others.
    #[derive(Clone, Copy, Debug)]
    pub struct Traits: u16 {
        /// It is part of a program's ordinary use of shared memory. Faults without `call` select
        /// among these, and traces show them. The others are watched only on request.
        const USUAL = 1;
        /// It finds an object by name or key, and with the right flag creates it.
        const LOOKUP = 1 << 1;
        /// It can add a name or a key.
        const CREATES = 1 << 2;
        /// It is given a size.
        const SIZED = 1 << 3;
        const FLAGS = 1 << 4;
        const COMMAND = 1 << 5;
        /// It is so frequent that only the larger shims hook it.
        const FREQUENT = 1 << 6;
        /// It takes or releases a lock. Only the largest shim hooks it.
        const LOCK = 1 << 7;
        /// It needs no system call, so that only the shim can see it.
        const IN_LIBC = 1 << 8;
        /// There is an "after" only if it has taken the lock.
        const ACQUIRES = 1 << 9;
    }
}

/// One row of the table of operations.
#[derive(Debug)]
pub struct Row {
    pub name: &'static str,
    pub family: Family,
    pub traits: Traits,
    /// libc names that users may type instead of `name`.
    pub aliases: &'static [&'static str],
    /// Errors that the manual allows for a correct call, so that a careful program must expect.
    pub errnos: &'static [i32],
}

macro_rules! operations {
    ($($op:ident $name:literal $family:ident [$($trait:ident)*] [$($alias:literal)*] [$($errno:ident)*];)*) => {
        numbered! { Op; $($op,)* }

        const TABLE: &[Row] = &[$(Row {
            name: $name,
            family: Family::$family,
            traits: Traits::empty()$(.union(Traits::$trait))*,
            aliases: &[$($alias),*],
            errnos: &[$($errno),*],
        }),*];
    };
}

operations! {
    Shmget "shmget" Segment [USUAL LOOKUP CREATES SIZED FLAGS] []
        [EACCES EEXIST EINVAL ENFILE ENOENT ENOMEM ENOSPC EPERM];
    Shmat "shmat" Segment [USUAL FLAGS] [] [EACCES EIDRM EINVAL ENOMEM];
    Shmdt "shmdt" Segment [USUAL] [] [EINVAL];
    Shmctl "shmctl" Segment [USUAL COMMAND] [] [EACCES EIDRM EINVAL EPERM];
    Semget "semget" Semaphores [USUAL LOOKUP CREATES SIZED FLAGS] []
        [EACCES EEXIST EINVAL ENOENT ENOMEM ENOSPC];
    Semop "semop" Semaphores [USUAL] ["semtimedop"] [EACCES EIDRM EINTR EINVAL ENOMEM];
    Semctl "semctl" Semaphores [USUAL COMMAND] [] [EACCES EIDRM EINVAL EPERM];
    Msgget "msgget" Queue [USUAL LOOKUP CREATES FLAGS] [] [EACCES EEXIST ENOENT ENOMEM ENOSPC];
    MqOpen "mq_open" NamedQueue [USUAL LOOKUP CREATES FLAGS] []
        [EACCES EEXIST EMFILE ENFILE ENOENT ENOMEM ENOSPC];
    Open "open" File [USUAL LOOKUP CREATES FLAGS] ["shm_open" "sem_open" "fopen" "openat" "creat"]
        [EACCES EEXIST EMFILE ENFILE ENOENT ENOMEM ENOSPC EROFS];
    Unlink "unlink" File [USUAL] ["shm_unlink" "sem_unlink" "unlinkat" "remove" "rmdir"]
        [EACCES ENOENT];
    Ftruncate "ftruncate" File [USUAL SIZED] ["truncate"] [EFBIG EINTR EIO EPERM];
    Fallocate "fallocate" File [USUAL SIZED] ["posix_fallocate"] [EFBIG EINTR ENOSPC];
    Mmap "mmap" File [USUAL SIZED FLAGS] [] [EAGAIN ENFILE ENOMEM EPERM];
    Fstat "fstat" File [USUAL] ["stat" "lstat" "fstatat" "statx"] [ENOMEM];
    Statfs "statfs" File [USUAL] ["fstatfs" "statvfs" "fstatvfs"] [EIO ENOMEM ENOSYS];
    Access "access" File [USUAL FLAGS] ["faccessat"] [EACCES ENOENT ENOMEM];
    Write "write" File [SIZED FREQUENT] ["pwrite"] [EINTR EIO ENOSPC];
    Rename "rename" File [USUAL CREATES] ["renameat" "link" "linkat"] [EACCES ENOMEM ENOSPC];
    Mkdir "mkdir" File [USUAL CREATES] ["mkdirat" "mkfifo" "symlink"] [EACCES EEXIST ENOSPC EROFS];
    Setxattr "setxattr" File [USUAL] ["fsetxattr"] [ENOSPC EOPNOTSUPP];
    Flock "flock" File [LOCK] ["lockf" "fcntl"] [];
    Mprotect "mprotect" Mapping [USUAL SIZED FLAGS] [] [EACCES ENOMEM];
    Munmap "munmap" Mapping [SIZED] [] [];
    Mlock "mlock" Mapping [SIZED] [] [EAGAIN ENOMEM EPERM];
    Munlock "munlock" Mapping [SIZED] [] [];
    Madvise "madvise" Mapping [SIZED FLAGS] [] [EAGAIN];
    SemWait "sem_wait" Mapping [LOCK IN_LIBC ACQUIRES] ["sem_trywait" "sem_timedwait"] [];
    SemPost "sem_post" Mapping [LOCK IN_LIBC] [] [];
    MutexLock "mutex_lock" Mapping [LOCK IN_LIBC ACQUIRES] ["pthread_mutex_lock"] [];
    MutexUnlock "mutex_unlock" Mapping [LOCK IN_LIBC] ["pthread_mutex_unlock"] [];
    Store "store" Mapping [] [] [];
    Sysinfo "sysinfo" Cpu [FREQUENT] ["getloadavg"] [];
    Getrusage "getrusage" Cpu [FREQUENT] [] [];
    Times "times" Cpu [FREQUENT] [] [];
    Clock "clock" Cpu [FREQUENT] ["clock_gettime"] [];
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

    #[inline(always)]
    pub const fn is(self, traits: Traits) -> bool {
        self.row().traits.contains(traits)
    }

    /// The operation that a user means by `word`, in any letter case.
    pub fn from_name(word: &str) -> Option<Op> {
        let is = |name: &&str| name.eq_ignore_ascii_case(word);
        Op::ALL.iter().copied().find(|op| is(&op.name()) || op.row().aliases.iter().any(is))
    }
}

/// A set of operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Ops(pub u64);

impl Ops {
    pub const NONE: Ops = Ops(0);
    pub const ALL: Ops = Ops::of(Op::ALL);
    pub const USUAL: Ops = Ops::with(Traits::USUAL);
    pub const SYSTEM_V: Ops = Ops::family(Family::Segment)
        .union(Ops::family(Family::Semaphores))
        .union(Ops::family(Family::Queue));

    pub const fn of(ops: &[Op]) -> Ops {
        match ops {
            [] => Ops::NONE,
            [first, rest @ ..] => Ops(1 << *first as u32 | Ops::of(rest).0),
        }
    }

    pub const fn family(family: Family) -> Ops {
        let (mut bits, mut index) = (0, 0);
        while index < Op::COUNT {
            bits |= ((TABLE[index].family as u8 == family as u8) as u64) << index;
            index += 1;
        }
        Ops(bits)
    }

    pub const fn with(traits: Traits) -> Ops {
        let (mut bits, mut index) = (0, 0);
        while index < Op::COUNT {
            bits |= (TABLE[index].traits.contains(traits) as u64) << index;
            index += 1;
        }
        Ops(bits)
    }

    pub const fn overlaps(self, other: Ops) -> bool {
        self.0 & other.0 != 0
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

const _: () = assert!(Op::COUNT <= u64::BITS as usize);

/// A call's flags are one word: the call's own flags (`O_*`, `IPC_*`, `SHM_*`, `MAP_*`, the mode of
/// `access`, the advice of `madvise`) in the low half, and `PROT_*` shifted up by this much.
pub const PROT_SHIFT: u32 = 32;
