//! Every hooked symbol. A hook holds no logic: its row names a shape and a way of failing, or a
//! handler.
#![allow(clippy::missing_safety_doc, reason = "each has the contract of its libc namesake")]

use libc::{AT_SYMLINK_NOFOLLOW, c_long};

use super::detour::{self, Detour};
use super::handle::{frequent_operation, operation};
use super::indirect::{FOPEN, FWRITE};
use super::symbol::Convention::{Code, Int, Long, Zero};
use super::symbol::{Convention, NEXT_SYSCALL, OldStat, Real, Symbol};
use super::{children, follow, fresh, loaded, locks, mapping, paths, quick, small_shm};
use crate::arch::{self, Words, gather_arguments, jump_to_choice};
use crate::shapes::{self, *};

/// Defines `DETOUR`, for the symbol `NEXT` beside it.
macro_rules! detour {
    ($name:ident, $direct:expr) => {
        pub(super) static DETOUR: Detour = Detour {
            next: &NEXT,
            original: Symbol::new(concat!(stringify!($name), "\0")),
            stub,
            direct: $direct,
        };

        #[unsafe(naked)]
        unsafe extern "C" fn stub() {
            jump_to_choice!(detour::choose, DETOUR)
        }
    };
}

/// Defines one hook of the row that begins with `$first`, and a module of the same name.
macro_rules! hook {
    ($name:ident if $feature:literal, like $first:ident, |$real:ident, $words:ident| $handler:expr, { $($more:item)* }) => {
        #[allow(non_snake_case, reason = "libc chose the name")]
        pub mod $name {
            use super::*;

            pub static NEXT: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
            detour!($name, Some(direct));

            extern "C" fn direct(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
                super::$first::handle(&DETOUR.original, &[a, b, c, d, e, f])
            }

            $($more)*
        }

        #[cfg_attr(feature = $feature, unsafe(no_mangle))]
        #[allow(non_snake_case, reason = "libc chose the name")]
        pub unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
            let ($real, $words) = (Real::Function(&$name::NEXT), [a, b, c, d, e, f]);
            $handler
        }
    };
}

/// Defines the hooks of one group, which are exported if `$feature` is on.
macro_rules! hooks {
    ($group:ident if $feature:literal, |$real:ident, $words:ident| { $($first:ident $($name:ident)* => $handler:expr;)* }) => {
        $(
            hook!($first if $feature, like $first, |$real, $words| $handler, {
                /// The row's handler once more, for all of its rarely used entries.
                #[inline(never)]
                pub(super) fn handle(real: &'static Symbol, words: &Words) -> usize {
                    let ($real, $words) = (Real::Function(real), *words);
                    $handler
                }
            });
            $(hook!($name if $feature, like $first, |$real, $words| $handler, {});)*
        )*

        static $group: &[&Detour] = &[$(&$first::DETOUR, $(&$name::DETOUR,)*)*];
    };
}

hooks!(USUAL if "export", |real, words| {
    shmget => frequent_operation(&SHMGET, Int, real, words);
    shmat => operation(&SHMAT, Long, real, words);
    shmdt => operation(&SHMDT, Int, real, words);
    shmctl => operation(&SHMCTL, Int, real, words);
    semget => operation(&SEMGET, Int, real, words);
    semop semtimedop => operation(&SEMOP, Int, real, words);
    semctl => operation(&SEMCTL, Int, real, words);
    msgget => operation(&MSGGET, Int, real, words);
    mq_open __mq_open_2 => operation(&MQ_OPEN, Int, real, words);

    open open64 => frequent_operation(&OPEN, Int, real, words);
    __open __open64 __open_2 __open64_2 => operation(&OPEN, Int, real, words);
    openat openat64 => frequent_operation(&OPENAT, Int, real, words);
    __openat_2 __openat64_2 => operation(&OPENAT, Int, real, words);
    creat creat64 => operation(&CREAT, Int, real, words);
    fopen fopen64 _IO_fopen freopen freopen64 => small_shm::opened_stream(operation(&FOPEN, Zero, real, words));
    opendir => operation(&OPENDIR, Zero, real, words);
    mkstemp mkstemp64 mkostemp mkostemp64 mkstemps mkstemps64 mkostemps mkostemps64 => operation(&MKSTEMP, Int, real, words);
    shm_open => frequent_operation(&SHM_OPEN, Int, real, words);
    sem_open => operation(&SEM_OPEN, Zero, real, words);
    unlink remove rmdir => operation(&UNLINK, Int, real, words);
    unlinkat => operation(&UNLINKAT, Int, real, words);
    shm_unlink => operation(&SHM_UNLINK, Int, real, words);
    sem_unlink => operation(&SEM_UNLINK, Int, real, words);
    rename link => operation(&RENAME, Int, real, words);
    renameat renameat2 linkat => operation(&RENAMEAT, Int, real, words);
    mkdir mkfifo mknod => operation(&MKDIR, Int, real, words);
    mkdirat mkfifoat mknodat => operation(&MKDIRAT, Int, real, words);
    mkdtemp => operation(&MKDTEMP, Zero, real, words);
    symlink => operation(&SYMLINK, Int, real, words);
    symlinkat => operation(&SYMLINKAT, Int, real, words);

    ftruncate ftruncate64 => operation(&FTRUNCATE, Int, real, words);
    truncate truncate64 => operation(&TRUNCATE, Int, real, words);
    fallocate fallocate64 => operation(&FALLOCATE, Int, real, words);
    posix_fallocate posix_fallocate64 => operation(&POSIX_FALLOCATE, Code, real, words);
    fsetxattr => operation(&FSETXATTR, Int, real, words);
    setxattr => operation(&SETXATTR, Int, real, words);
    lsetxattr => operation(&LSETXATTR, Int, real, words);
    fstat fstat64 => operation(&FSTAT, Int, real, words);
    stat stat64 => operation(&STAT, Int, real, words);
    lstat lstat64 => operation(&LSTAT, Int, real, words);
    fstatat fstatat64 => operation(&FSTATAT, Int, real, words);
    statx => operation(&STATX, Int, real, words);
    statfs statfs64 __statfs => operation(&STATFS, Int, real, words);
    fstatfs fstatfs64 => operation(&FSTATFS, Int, real, words);
    statvfs statvfs64 => operation(&STATVFS, Int, real, words);
    fstatvfs fstatvfs64 => operation(&FSTATVFS, Int, real, words);
    access eaccess euidaccess => operation(&ACCESS, Int, real, words);
    faccessat => operation(&FACCESSAT2, Int, real, words);

    mmap mmap64 => frequent_operation(&MMAP, Long, early(real, libc::SYS_mmap), words);
    mprotect => frequent_operation(&MPROTECT, Int, early(real, libc::SYS_mprotect), words);
    munmap => frequent_operation(&MUNMAP, Int, early(real, libc::SYS_munmap), words);
    madvise => frequent_operation(&MADVISE, Int, early(real, libc::SYS_madvise), words);
    mlock mlock2 => operation(&MLOCK, Int, real, words);
    munlock => operation(&MUNLOCK, Int, real, words);
    mremap => mapping::remap(early(real, libc::SYS_mremap), words);

    chdir => paths::change_folder(real, words);
    fchdir => quick::change_folder(real, words);
    bind => paths::bind(real, words);
    lseek lseek64 __lseek => fresh::seek(real, words);
    fseek fseeko fseeko64 => fresh::seek_stream(real, words);
    rewind => fresh::rewind(real, words);
    fsetpos fsetpos64 _IO_fsetpos _IO_fsetpos64 => fresh::set_position(real, words);
    pread pread64 __pread64 __pread_chk __pread64_chk preadv preadv64 preadv2 preadv64v2 => fresh::read_at(real, words);

    fork __fork => follow::fork(real, words);
    execve => follow::execve(real, words);
    execvpe => follow::execvpe(real, words);
    fexecve => follow::fexecve(real, words);
    execveat => follow::execveat(real, words);
    posix_spawn => follow::posix_spawn(real, words);
    posix_spawnp => follow::posix_spawnp(real, words);
    popen _IO_popen => follow::shell(real, words);
    system => children::shell_ended(follow::shell(real, words));
    pclose => children::shell_ended(real.call(words));
    wait __wait wait3 => children::wait(real, words, 0);
    waitpid __waitpid wait4 => children::wait(real, words, 1);
    waitid => children::wait_for_details(real, words);
});

hooks!(BEFORE_GLIBC_2_33 if "export", |real, words| {
    __fxstat __fxstat64 => old_stat(&FXSTAT, real, OldStat::Descriptor, words);
    __xstat __xstat64 => old_stat(&XSTAT, real, OldStat::Path(0), words);
    __lxstat __lxstat64 => old_stat(&LXSTAT, real, OldStat::Path(AT_SYMLINK_NOFOLLOW), words);
    __fxstatat __fxstatat64 => old_stat(&FXSTATAT, real, OldStat::At, words);
    __xmknod => old_mknod(&XMKNOD, real, words, [libc::AT_FDCWD as usize, words[1], words[2], words[3]]);
    __xmknodat => old_mknod(&XMKNODAT, real, words, [words[1], words[2], words[3], words[4]]);
});

hooks!(FREQUENT if "export-frequent", |real, words| {
    write __write => write_to(&WRITE, Long, real, words);
    pwrite pwrite64 __pwrite64 => write_to(&PWRITE, Long, real, words);
    writev => write_to(&WRITEV, Long, real, words);
    pwritev pwritev64 pwritev2 pwritev64v2 => write_to(&PWRITEV, Long, real, words);
    fwrite fwrite_unlocked _IO_fwrite => operation(&FWRITE, Zero, real, words);
    sendfile sendfile64 => operation(&SENDFILE, Long, real, words);
    splice copy_file_range => operation(&SPLICE, Long, real, words);

    fdopen _IO_fdopen => small_shm::opened_stream(real.call(words));
    dup2 __dup2 dup3 => small_shm::duplicate(real, words);
    aio_write aio_write64 => small_shm::write_later(real, words);
    fflush => small_shm::flush(real, words);
    _exit _Exit quick_exit => small_shm::exit(real, words);
    sigaction __sigaction signal bsd_signal ssignal sysv_signal __sysv_signal sigset => small_shm::set_handler(real, words);

    sysinfo => operation(&SYSINFO, Int, real, words);
    getloadavg => operation(&GETLOADAVG, Int, real, words);
    getrusage => operation(&GETRUSAGE, Int, real, words);
    times => operation(&TIMES, Long, real, words);
    clock => operation(&CLOCK, Long, real, words);
    clock_gettime => frequent_operation(&CLOCK_GETTIME, Int, real, words);
});

hooks!(LOCKS if "export-locks", |real, words| {
    flock => operation(&FLOCK, Int, real, words);
    lockf lockf64 => operation(&LOCKF, Int, real, words);
    fcntl fcntl64 __fcntl => frequent_operation(&FCNTL, Int, real, words);
    sem_wait sem_trywait sem_timedwait sem_clockwait => operation(&SEM_WAIT, Int, real, words);
    sem_post => operation(&SEM_POST, Int, real, words);
    sem_close => locks::close_semaphore(real, words);
    pthread_mutex_lock => frequent_operation(&MUTEX_LOCK, Code, real, words);
    pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock pthread_spin_lock pthread_spin_trylock => operation(&MUTEX_LOCK, Code, real, words);
    pthread_rwlock_rdlock pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock => operation(&MUTEX_LOCK, Code, real, words);
    pthread_rwlock_wrlock pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock => operation(&MUTEX_LOCK, Code, real, words);
    pthread_mutex_unlock => frequent_operation(&MUTEX_UNLOCK, Code, real, words);
    pthread_rwlock_unlock pthread_spin_unlock => operation(&MUTEX_UNLOCK, Code, real, words);
});

/// Defines the detours of hooks that are written out below.
macro_rules! other_detours {
    ($($name:ident)*) => {
        $(mod $name {
            use super::*;

            static NEXT: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
            detour!($name, None);
        })*

        static OTHERS: &[&Detour] = &[$(&$name::DETOUR),*];
    };
}

other_detours!(execv execvp execl execlp execle);

mod syscall {
    use super::*;
    use NEXT_SYSCALL as NEXT;

    detour!(syscall, None);
}

/// Defines hooks that have to jump to the real function, because that asks who called it or takes
/// any number of arguments. `$choose` is the handler, which returns where to jump.
macro_rules! jumping_hooks {
    ([$($name:ident)*] if $feature:literal => $choose:path) => {$(
        #[cfg_attr(feature = $feature, unsafe(no_mangle))]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            static NEXT: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
            jump_to_choice!($choose, NEXT)
        }
    )*};
}

jumping_hooks!([dlopen dlmopen dlvsym] if "export" => detour::before_lookup);
jumping_hooks!([dprintf vdprintf __dprintf_chk __vdprintf_chk] if "export-frequent" => small_shm::print_to);

fn current() -> impl Iterator<Item = &'static Detour> {
    let frequent = if cfg!(feature = "export-frequent") { FREQUENT } else { &[] };
    let locks = if cfg!(feature = "export-locks") { LOCKS } else { &[] };
    USUAL.iter().chain(frequent).chain(locks).copied().chain([&syscall::DETOUR])
}

/// One for each function of libc that this shim stands in for.
pub(super) fn detours() -> impl Iterator<Item = &'static Detour> {
    current().chain(BEFORE_GLIBC_2_33.iter().chain(OTHERS).copied())
}

pub(super) fn resolve_all() {
    loaded::is_musl();
    current().for_each(|detour| _ = detour.next.resolve());
    // A failed lookup allocates, so these are not tried on a libc that has their successors.
    if !stat::NEXT.is_resolved() {
        BEFORE_GLIBC_2_33.iter().for_each(|detour| _ = detour.next.resolve());
    }
}

/// Allocators map memory while they start, when `dlsym` could call back into them.
#[inline(always)]
fn early(real: Real, number: c_long) -> Real {
    if real.is_at_hand() { real } else { Real::SystemCall(number) }
}

#[inline(never)]
fn old_stat(shape: &'static Shape, real: Real, kind: OldStat, words: Words) -> usize {
    let Real::Function(symbol) = real else { return real.call(words) };
    operation(shape, Int, Real::Versioned(symbol, kind), words)
}

/// Where libc hides the function from `dlsym`, the system call serves. That takes the device itself,
/// and not a pointer to it.
#[inline(never)]
fn old_mknod(shape: &'static Shape, real: Real, words: Words, as_mknodat: [usize; 4]) -> usize {
    if real.is_at_hand() {
        return operation(shape, Int, real, words);
    }
    let [folder, path, mode, device] = as_mknodat;
    // SAFETY: libc reads it unchecked too.
    let device = unsafe { (device as *const usize).read_unaligned() };
    if device > u32::MAX as usize {
        return Int.fail(libc::EINVAL);
    }
    let real = Real::SystemCall(libc::SYS_mknodat);
    operation(&MKDIRAT, Int, real, [folder, path, mode, device, 0, 0])
}

/// What a program writes, anywhere, may tell of pages that it should not have had.
#[inline(always)]
fn write_to(shape: &'static Shape, convention: Convention, real: Real, words: Words) -> usize {
    small_shm::check_room_cheaply();
    operation(shape, convention, real, words)
}

#[cfg_attr(feature = "export", unsafe(no_mangle))]
pub unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    let (real, words) = (Real::SystemCall(number), [a, b, c, d, e, f]);
    match (number, shapes::of_system_call(number)) {
        (_, Some(shape)) => operation(shape, Long, real, words),
        (libc::SYS_execve, _) => follow::execve(real, words),
        (libc::SYS_execveat, _) => follow::execveat(real, words),
        (libc::SYS_chdir | libc::SYS_fchdir, _) => quick::change_folder(real, words),
        (libc::SYS_lseek, _) => fresh::seek(real, words),
        (libc::SYS_pread64 | libc::SYS_preadv | libc::SYS_preadv2, _) => {
            fresh::read_at(real, words)
        }
        (libc::SYS_wait4, _) => children::wait(real, words, 1),
        (libc::SYS_waitid, _) => children::wait_for_details(real, words),
        (libc::SYS_exit_group, _) => small_shm::exit(real, words),
        (libc::SYS_mremap, _) => mapping::remap(real, words),
        _ if Some(number) == arch::OLD_FORK => follow::fork(real, words),
        _ => real.call(words),
    }
}

#[cfg_attr(feature = "export", unsafe(no_mangle))]
pub unsafe extern "C" fn execv(path: usize, argv: usize) -> usize {
    follow::execv(path, argv)
}

#[cfg_attr(feature = "export", unsafe(no_mangle))]
pub unsafe extern "C" fn execvp(name: usize, argv: usize) -> usize {
    follow::execvp(name, argv)
}

/// Defines the hooks that take `argv` as separate arguments.
macro_rules! variadic_hooks {
    ($($name:ident => $handler:path;)*) => {$(
        #[cfg_attr(feature = "export", unsafe(no_mangle))]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() -> usize {
            gather_arguments!($handler)
        }
    )*};
}

variadic_hooks! {
    execl => follow::execv;
    execlp => follow::execvp;
    execle => follow::execle;
}

/// AddressSanitizer refuses to start unless it is the first library, which the shim now is.
#[cfg_attr(feature = "export", unsafe(no_mangle))]
pub extern "C" fn __asan_default_options() -> *const libc::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
