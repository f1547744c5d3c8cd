//! What the real kernel has, with no fault applied.

pub mod identity;
pub mod maps;
pub mod process;
pub mod shm_folder;
pub mod signals;
pub mod system_v;
pub mod thread;
pub mod user;

use std::io;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The result of a libc function that returns -1 and sets `errno`.
pub fn check<T: PartialEq + From<i8>>(value: T) -> io::Result<T> {
    if value == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(value) }
}

pub fn clock(id: ClockId) -> Duration {
    clock_gettime(id).try_into().unwrap_or_default()
}

/// CLOCK_MONOTONIC in nanoseconds, as the region has it. Unlike the shim's, it needs no system call.
pub fn now() -> u64 {
    clock(ClockId::Monotonic).as_nanos() as u64
}

pub fn page_size() -> u64 {
    shmfault_shim::arch::page_size() as u64
}

/// Reads a C structure from the start of `words`.
///
/// # Safety
/// Any bytes must be a valid `T`.
pub unsafe fn view_as<T>(words: &mut shmfault_engine::call::Answer) -> &mut T {
    const {
        assert!(
            size_of::<T>() <= size_of::<shmfault_engine::call::Answer>() && align_of::<T>() <= 8
        )
    };
    // SAFETY: it fits and is aligned, and the caller answers for the rest.
    unsafe { &mut *words.as_mut_ptr().cast() }
}
