//! How to read each kind of argument list. A libc function and a system call with the same
//! arguments share a shape.

use libc::*;
use shmfault_engine::call::{Layout, SHM_INFO, SHM_STAT, SHM_STAT_ANY};
use shmfault_engine::op::Op;

use crate::arch::{self, Words};
use crate::request::{AT_POSITION, Indirect, PathForm, Request, Subject};

#[derive(Clone, Copy)]
pub struct Shape {
    pub op: Op,
    pub read: fn(&Words) -> Request,
}

/// Each row is `NAME = Op(subject).more()`, in terms of the arguments `w`.
macro_rules! shapes {
    ($w:ident; $($name:ident = $op:ident($subject:expr) $(.$more:ident($($argument:expr),*))*;)*) => {$(
        pub const $name: Shape = {
            #[inline(always)]
            #[allow(unused_variables)]
            fn read($w: &Words) -> Request {
                Request::new(Op::$op, $subject)$(.$more($($argument),*))*
            }
            Shape { op: Op::$op, read }
        };
    )*};
}

const CREAT_FLAGS: usize = (O_CREAT | O_WRONLY | O_TRUNC) as usize;
const NOFOLLOW: usize = AT_SYMLINK_NOFOLLOW as usize;
const TEMPORARY_FLAGS: usize = (O_CREAT | O_EXCL | O_RDWR) as usize;

shapes! { w;
    SHMGET = Shmget(Subject::Key).size(w[1]).flags(w[2]);
    SHMAT = Shmat(Subject::Id(w[0] as i32)).address(w[1]).flags(w[2]);
    SHMDT = Shmdt(Subject::Address).address(w[0]);
    SHMCTL = Shmctl(Subject::Id(w[0] as i32)).control(w[1], 2);
    SEMGET = Semget(Subject::Key).size(w[1] as u32 as usize).flags(w[2]);
    SEMOP = Semop(Subject::Id(w[0] as i32));
    SEMCTL = Semctl(Subject::Id(w[0] as i32)).control(w[2], 3);
    MSGGET = Msgget(Subject::Key).flags(w[1]);
    MQ_OPEN = MqOpen(named(PathForm::Queue)).flags(w[1]);

    OPEN = Open(path(0)).flags(w[1]);
    OPENAT = Open(path_at(w, 0)).flags(w[2]);
    OPENAT2 = Open(path_at(w, 0)).indirect(Indirect::Flags(2));
    CREAT = Open(path(0)).flags(CREAT_FLAGS);
    OPENDIR = Open(path(0)).flags(O_DIRECTORY as usize);
    MKSTEMP = Open(named(PathForm::Template)).flags(TEMPORARY_FLAGS);
    SHM_OPEN = Open(named(PathForm::Memory)).flags(w[1]);
    SEM_OPEN = Open(named(PathForm::Semaphore)).flags(w[1] & (O_CREAT | O_EXCL) as usize | O_RDWR as usize);
    UNLINK = Unlink(path(0));
    UNLINKAT = Unlink(path_at(w, 0));
    SHM_UNLINK = Unlink(named(PathForm::Memory));
    SEM_UNLINK = Unlink(named(PathForm::Semaphore));
    RENAME = Rename(path(1)).from(AT_FDCWD as usize, 0);
    RENAMEAT = Rename(path_at(w, 2)).from(w[0], 1);
    MKDIR = Mkdir(path(0));
    MKDIRAT = Mkdir(path_at(w, 0));
    XMKNOD = Mkdir(path(1));
    XMKNODAT = Mkdir(path_at(w, 1));
    MKDTEMP = Mkdir(named(PathForm::Template));
    SYMLINK = Mkdir(path(1));
    SYMLINKAT = Mkdir(path_at(w, 1));

    FTRUNCATE = Ftruncate(descriptor(w[0])).size(w[1]);
    TRUNCATE = Ftruncate(path(0)).size(w[1]);
    FALLOCATE = Fallocate(descriptor(w[0])).cmd(w[1] as i32).offset(w[2]).size(w[3]);
    POSIX_FALLOCATE = Fallocate(descriptor(w[0])).offset(w[1]).size(w[2]);
    WRITE = Write(descriptor(w[0])).offset(AT_POSITION as usize).size(w[2]).may_be_short(2);
    PWRITE = Write(descriptor(w[0])).offset(w[3]).size(w[2]).may_be_short(2);
    WRITEV = Write(descriptor(w[0])).offset(AT_POSITION as usize).indirect(Indirect::Pieces);
    PWRITEV = Write(descriptor(w[0])).offset(w[3]).indirect(Indirect::Pieces);
    SENDFILE = Write(descriptor(w[0])).copies(w, 3);
    SPLICE = Write(descriptor(w[2])).copies(w, 4).indirect(Indirect::Offset(3));
    FLOCK = Flock(descriptor(w[0]));
    FCNTL = Flock(if is_locking(w[1] as i32) { descriptor(w[0]) } else { Subject::Unrelated });
    LOCKF = Flock(if w[1] as i32 != F_TEST { descriptor(w[0]) } else { Subject::Unrelated });
    FSETXATTR = Setxattr(descriptor(w[0]));
    SETXATTR = Setxattr(path(0));
    LSETXATTR = Setxattr(path(0)).link_flags(NOFOLLOW);

    FSTAT = Fstat(descriptor(w[0])).fills(Layout::Stat, 1);
    STAT = Fstat(path(0)).fills(Layout::Stat, 1);
    LSTAT = Fstat(path(0)).link_flags(NOFOLLOW).fills(Layout::Stat, 1);
    FSTATAT = Fstat(path_or_descriptor(w, 0, w[3])).link_flags(w[3]).fills(Layout::Stat, 2);
    STATX = Fstat(path_or_descriptor(w, 0, w[2])).link_flags(w[2]).fills(Layout::Statx, 4);
    // Before glibc 2.33 these took a version number first.
    FXSTAT = Fstat(descriptor(w[1])).fills(Layout::Stat, 2);
    XSTAT = Fstat(path(1)).fills(Layout::Stat, 2);
    LXSTAT = Fstat(path(1)).link_flags(NOFOLLOW).fills(Layout::Stat, 2);
    FXSTATAT = Fstat(path_or_descriptor(w, 1, w[4])).link_flags(w[4]).fills(Layout::Stat, 3);
    STATFS = Statfs(path(0)).fills(Layout::Statfs, 1);
    FSTATFS = Statfs(descriptor(w[0])).fills(Layout::Statfs, 1);
    STATVFS = Statfs(path(0)).fills(Layout::Statvfs, 1);
    FSTATVFS = Statfs(descriptor(w[0])).fills(Layout::Statvfs, 1);
    ACCESS = Access(path(0)).flags(w[1]);
    FACCESSAT = Access(path_at(w, 0)).flags(w[2]);
    FACCESSAT2 = Access(path_at(w, 0)).flags(w[2]).link_flags(w[3]);

    MMAP = Mmap(mapped(w)).address(w[0]).size(w[1]).prot(w[2]).flags(w[3]).offset(w[5]);
    MPROTECT = Mprotect(Subject::Address).address(w[0]).size(w[1]).prot(w[2]);
    MUNMAP = Munmap(Subject::Address).address(w[0]).size(w[1]);
    MLOCK = Mlock(Subject::Address).address(w[0]).size(w[1]);
    MUNLOCK = Munlock(Subject::Address).address(w[0]).size(w[1]);
    MADVISE = Madvise(Subject::Address).address(w[0]).size(w[1]).flags(w[2]);
    SEM_WAIT = SemWait(Subject::Address).address(w[0]).size(1);
    SEM_POST = SemPost(Subject::Address).address(w[0]).size(1);
    MUTEX_LOCK = MutexLock(Subject::Address).address(w[0]).size(1);
    MUTEX_UNLOCK = MutexUnlock(Subject::Address).address(w[0]).size(1);

    SYSINFO = Sysinfo(Subject::Machine).fills(Layout::Sysinfo, 0);
    GETLOADAVG = Sysinfo(Subject::Machine).fills(Layout::Loadavg, 0).fills_only((w[1] as i32).max(0) as usize * 8);
    GETRUSAGE = Getrusage(Subject::Machine).cmd(w[0] as i32).fills(Layout::Rusage, 1);
    TIMES = Times(Subject::Machine).fills(Layout::Tms, 0);
    CLOCK = Clock(Subject::Machine).cmd(CLOCK_PROCESS_CPUTIME_ID);
    CLOCK_GETTIME = Clock(cpu_clock(w[0] as i32)).cmd(w[0] as i32).fills(Layout::Timespec, 1);
}

fn is_locking(command: i32) -> bool {
    matches!(command, F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW)
}

/// The system calls that every architecture has.
const CALLS: &[(c_long, Shape)] = &[
    (SYS_shmget, SHMGET),
    (SYS_shmat, SHMAT),
    (SYS_shmdt, SHMDT),
    (SYS_shmctl, SHMCTL),
    (SYS_semget, SEMGET),
    (SYS_semop, SEMOP),
    (SYS_semtimedop, SEMOP),
    (SYS_semctl, SEMCTL),
    (SYS_msgget, MSGGET),
    (SYS_mq_open, MQ_OPEN),
    (SYS_openat, OPENAT),
    (SYS_openat2, OPENAT2),
    (SYS_unlinkat, UNLINKAT),
    (SYS_renameat2, RENAMEAT),
    (SYS_linkat, RENAMEAT),
    (SYS_mkdirat, MKDIRAT),
    (SYS_mknodat, MKDIRAT),
    (SYS_symlinkat, SYMLINKAT),
    (SYS_ftruncate, FTRUNCATE),
    (SYS_truncate, TRUNCATE),
    (SYS_fallocate, FALLOCATE),
    (SYS_write, WRITE),
    (SYS_pwrite64, PWRITE),
    (SYS_writev, WRITEV),
    (SYS_pwritev, PWRITEV),
    (SYS_pwritev2, PWRITEV),
    (SYS_sendfile, SENDFILE),
    (SYS_splice, SPLICE),
    (SYS_copy_file_range, SPLICE),
    (SYS_flock, FLOCK),
    (SYS_fcntl, FCNTL),
    (SYS_fsetxattr, FSETXATTR),
    (SYS_setxattr, SETXATTR),
    (SYS_fstat, FSTAT),
    (SYS_newfstatat, FSTATAT),
    (SYS_statx, STATX),
    (SYS_statfs, STATFS),
    (SYS_fstatfs, FSTATFS),
    (SYS_faccessat, FACCESSAT),
    (SYS_faccessat2, FACCESSAT2),
    (SYS_mmap, MMAP),
    (SYS_mprotect, MPROTECT),
    (SYS_pkey_mprotect, MPROTECT),
    (SYS_munmap, MUNMAP),
    (SYS_mlock, MLOCK),
    (SYS_mlock2, MLOCK),
    (SYS_munlock, MUNLOCK),
    (SYS_madvise, MADVISE),
    (SYS_sysinfo, SYSINFO),
    (SYS_getrusage, GETRUSAGE),
    (SYS_times, TIMES),
    (SYS_clock_gettime, CLOCK_GETTIME),
];

pub fn system_calls() -> impl Iterator<Item = &'static (c_long, Shape)> {
    CALLS.iter().chain(arch::OLD_CALLS)
}

/// For each system call number, one more than its place in [`system_calls`]; or zero.
static PLACES: [u8; 512] = {
    let mut places = [0; 512];
    let mut place = 0;
    while place < CALLS.len() + arch::OLD_CALLS.len() {
        let (number, _) =
            if place < CALLS.len() { CALLS[place] } else { arch::OLD_CALLS[place - CALLS.len()] };
        place += 1;
        places[number as usize] = place as u8;
    }
    places
};

#[inline]
pub fn of_system_call(number: c_long) -> Option<&'static Shape> {
    let place = PLACES.get(number as usize)?.checked_sub(1)?;
    system_calls().nth(place.into()).map(|(_, shape)| shape)
}

#[inline(always)]
fn named(form: PathForm) -> Subject {
    Subject::Path { folder: AT_FDCWD, at: 0, form }
}

#[inline(always)]
fn path(at: usize) -> Subject {
    Subject::Path { folder: AT_FDCWD, at, form: PathForm::Plain }
}

#[inline(always)]
fn path_at(words: &Words, folder_at: usize) -> Subject {
    path_or_descriptor(words, folder_at, 0)
}

#[inline(always)]
fn path_or_descriptor(words: &Words, folder_at: usize, flags: usize) -> Subject {
    let form =
        if flags as i32 & AT_EMPTY_PATH == 0 { PathForm::Plain } else { PathForm::MayBeEmpty };
    Subject::Path { folder: words[folder_at] as i32, at: folder_at + 1, form }
}

#[inline(always)]
fn descriptor(word: usize) -> Subject {
    Subject::Descriptor(word as i32)
}

#[inline(always)]
fn mapped(words: &Words) -> Subject {
    match words[3] as i32 {
        flags if flags & MAP_ANONYMOUS == 0 => descriptor(words[4]),
        flags if flags & (MAP_SHARED | MAP_HUGETLB) != 0 => Subject::Anonymous,
        _ => Subject::PrivateMemory,
    }
}

/// The clocks of other processes and threads have negative numbers.
#[inline(always)]
fn cpu_clock(clock: clockid_t) -> Subject {
    match clock {
        ..0 | CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID => Subject::Machine,
        _ => Subject::Unrelated,
    }
}

impl Request {
    /// Reads the command of `shmctl` or `semctl`, which decides what the other arguments mean.
    #[inline(always)]
    fn control(mut self, cmd: usize, buffer_at: usize) -> Request {
        let Subject::Id(id) = self.subject else { return self };
        let (subject, layout) = match (self.op, cmd as i32) {
            (Op::Shmctl, IPC_STAT) => (self.subject, Layout::Segment),
            (Op::Shmctl, SHM_STAT | SHM_STAT_ANY) => (Subject::Index(id), Layout::Segment),
            (Op::Shmctl, IPC_INFO) => (Subject::Machine, Layout::SegmentLimits),
            (Op::Shmctl, SHM_INFO) => (Subject::Machine, Layout::None),
            (Op::Semctl, IPC_STAT) => (self.subject, Layout::Semaphores),
            (Op::Semctl, SEM_STAT | SEM_STAT_ANY) => (Subject::Index(id), Layout::Semaphores),
            (Op::Semctl, IPC_INFO | SEM_INFO) => (Subject::Machine, Layout::SemaphoreLimits),
            _ => (self.subject, Layout::None),
        };
        self.subject = subject;
        self.cmd(cmd as i32).fills(layout, buffer_at)
    }

    #[inline(always)]
    fn from(mut self, folder: usize, at: usize) -> Request {
        self.source = Some((folder as i32, at));
        self
    }

    #[inline(always)]
    fn indirect(mut self, indirect: Indirect) -> Request {
        self.indirect = indirect;
        self
    }

    /// For a copy from another descriptor. Programs ask for far more than there is, and the kernel
    /// moves at most 2 GiB at once. A negative length stays as it is, for the kernel to refuse.
    #[inline(always)]
    fn copies(mut self, words: &Words, size_at: usize) -> Request {
        self.args.is_upper_bound = 1;
        let size = (words[size_at] as isize).min(i32::MAX as isize) as usize;
        self.offset(AT_POSITION as usize).size(size).may_be_short(size_at)
    }

    #[inline(always)]
    fn may_be_short(mut self, size_at: usize) -> Request {
        self.size_at = Some(size_at);
        self
    }

    #[inline(always)]
    fn fills_only(mut self, len: usize) -> Request {
        self.answer.len = self.answer.len.min(len);
        self
    }
}
