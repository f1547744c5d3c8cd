//! System calls made directly: they pass by every hook, and leave `errno` alone.

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU32;

use libc::*;

use crate::arch::{self, Words};

/// A system call's value, or its errno.
pub type Result<T = usize> = core::result::Result<T, i32>;

/// # Safety
/// That of the system call.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result {
    let words: Words = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: passed on to the caller.
    match unsafe { arch::syscall(number, words) } {
        error @ -4095..=-1 => Err(-error as i32),
        value => Ok(value as usize),
    }
}

/// Defines safe wrappers. Each passes only plain numbers, and pointers to live values of the type
/// and size that the call takes.
macro_rules! wrappers {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) = $number:ident($($word:expr),*);)*) => {$(
        $(#[$doc])*
        pub fn $name($($argument: $type),*) -> Result {
            let words = [$($word as usize),*];
            // SAFETY: see the macro's comment.
            unsafe { call($number, words) }
        }
    )*};
}

wrappers! {
    fn open(path: &CStr, flags: i32) = SYS_openat(AT_FDCWD, path.as_ptr(), flags | O_CLOEXEC);
    fn close(fd: usize) = SYS_close(fd);
    fn read_at(fd: usize, buffer: &mut [u8], offset: u64) = SYS_pread64(fd, buffer.as_mut_ptr(), buffer.len(), offset);
    /// The kernel checks `path`, which may be any number.
    fn access(path: usize, mode: i32) = SYS_faccessat(AT_FDCWD, path, mode);
    fn read_link(path: &CStr, buffer: &mut [MaybeUninit<u8>]) = SYS_readlinkat(AT_FDCWD, path.as_ptr(), buffer.as_mut_ptr(), buffer.len());
    fn current_folder(buffer: &mut [MaybeUninit<u8>]) = SYS_getcwd(buffer.as_mut_ptr(), buffer.len());
    fn attribute_size(path: &CStr, name: &CStr) = SYS_getxattr(path.as_ptr(), name.as_ptr(), 0, 0);
    fn descriptor_flags(fd: i32) = SYS_fcntl(fd, F_GETFL);
    fn empty_file() = SYS_memfd_create(c"".as_ptr(), MFD_CLOEXEC);
    fn kill(pid: i32, signal: i32) = SYS_kill(pid, signal);
    fn signal_thread(pid: i32, tid: i32, signal: i32) = SYS_tgkill(pid, tid, signal);
    fn swap_signal_mask(new: &u64, old: &mut u64) = SYS_rt_sigprocmask(SIG_SETMASK, new as *const u64, old as *mut u64, 8);
    fn futex_wake(futex: &AtomicU32) = SYS_futex(futex.as_ptr(), FUTEX_WAKE, i32::MAX);
    fn futex_wait(futex: &AtomicU32, expected: u32, limit: &timespec) = SYS_futex(futex.as_ptr(), FUTEX_WAIT, expected, limit as *const timespec);
    fn sleep_until(time: &timespec) = SYS_clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, time as *const timespec, 0);
    /// Maps memory at `address` or, if that is 0, anywhere. It replaces nothing.
    fn map_new(address: usize, len: usize, prot: i32) = SYS_mmap(
        address, len, prot,
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | if address == 0 { 0 } else { MAP_FIXED_NOREPLACE },
        usize::MAX, 0
    );
}

/// Defines the wrappers of calls that only read the process's identity, and cannot fail.
macro_rules! identity {
    ($($name:ident = $number:ident;)*) => {$(
        pub fn $name() -> i32 {
            // SAFETY: the call takes no argument and changes nothing.
            unsafe { call($number, []) }.unwrap_or(0) as i32
        }
    )*};
}

identity! {
    pid = SYS_getpid;
    tid = SYS_gettid;
    user = SYS_geteuid;
    group = SYS_getegid;
}

/// Makes a call that fills in a `T` through the argument at `index`.
///
/// # Safety
/// The call must fill in a whole `T` when it succeeds, and do nothing else.
#[inline(always)]
pub unsafe fn fetch<T, const N: usize>(
    number: c_long,
    mut arguments: [usize; N],
    index: usize,
) -> Result<(usize, T)> {
    // Valgrind does not know that SHM_STAT_ANY fills it in, and would blame the target.
    let mut value = MaybeUninit::<T>::zeroed();
    arguments[index] = value.as_mut_ptr() as usize;
    // SAFETY: passed on to the caller.
    unsafe { call(number, arguments).map(|result| (result, value.assume_init())) }
}

/// The kernel checks `path`, which may be any number.
pub fn status_at(folder: i32, path: usize, flags: i32) -> Result<stat> {
    // SAFETY: newfstatat fills in a `stat`.
    unsafe { fetch(SYS_newfstatat, [folder as usize, path, 0, flags as usize], 2) }
        .map(|(_, status)| status)
}

pub fn status(path: &CStr) -> Result<stat> {
    status_at(AT_FDCWD, path.as_ptr() as usize, 0)
}

pub fn descriptor_status(fd: i32) -> Result<stat> {
    // SAFETY: fstat fills in a `stat`.
    unsafe { fetch(SYS_fstat, [fd as usize, 0], 1) }.map(|(_, status)| status)
}

/// CLOCK_MONOTONIC, in nanoseconds.
pub fn now() -> u64 {
    // SAFETY: clock_gettime fills in a `timespec`.
    let time = unsafe { fetch::<timespec, 2>(SYS_clock_gettime, [CLOCK_MONOTONIC as usize, 0], 1) };
    time.map_or(0, |(_, time)| time.tv_sec as u64 * NANOSECONDS + time.tv_nsec as u64)
}

const NANOSECONDS: u64 = 1_000_000_000;

pub const fn to_timespec(nanoseconds: u64) -> timespec {
    timespec { tv_sec: (nanoseconds / NANOSECONDS) as _, tv_nsec: (nanoseconds % NANOSECONDS) as _ }
}

/// Waits the whole time, even if signal handlers run meanwhile.
pub fn sleep(nanoseconds: u64) {
    let end = to_timespec(now().saturating_add(nanoseconds));
    while sleep_until(&end) == Err(EINTR) {}
}

/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn unmap(address: usize, len: usize) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { call(SYS_munmap, [address, len]) };
}

/// Maps the file `fd`, from `offset` on, over what is at `address`.
///
/// # Safety
/// What was there is lost.
pub unsafe fn map_over(address: usize, len: usize, prot: i32, fd: usize, offset: usize) -> Result {
    // SAFETY: passed on to the caller.
    unsafe {
        call(SYS_mmap, [address, len, prot as usize, (MAP_SHARED | MAP_FIXED) as usize, fd, offset])
    }
}

/// A `struct sigaction` as the kernel has it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SignalAction {
    pub handler: usize,
    rest: [usize; 3],
}

pub fn signal_action(signal: i32) -> Result<SignalAction> {
    // SAFETY: with no new action, rt_sigaction only fills in the old one.
    unsafe { fetch(SYS_rt_sigaction, [signal as usize, 0, 0, 8], 2) }.map(|(_, action)| action)
}

pub fn address_space_limit() -> u64 {
    // SAFETY: with no new limit, prlimit64 only fills in the old one.
    let limit = unsafe { fetch::<rlimit64, 4>(SYS_prlimit64, [0, RLIMIT_AS as usize, 0, 0], 3) };
    limit.map_or(u64::MAX, |(_, limit)| limit.rlim_cur)
}

/// Of the file system that holds `path`.
pub fn free_blocks(path: &CStr) -> Result<u64> {
    // SAFETY: statfs fills in a `statfs`.
    let status = unsafe { fetch::<statfs, 2>(SYS_statfs, [path.as_ptr() as usize, 0], 1) };
    status.map(|(_, status)| status.f_bfree)
}
