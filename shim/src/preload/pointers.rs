//! Reads the target's strings without faulting where libc would have returned EFAULT.
//!
//! The kernel vouches for a page once, and that is remembered until the target unmaps or protects
//! anything.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::SMALLEST_PAGE;
use crate::sys;

/// Pages known to be readable, each with the `ERA` at that time in its low bits.
static READABLE: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; 32];
/// Never zero, so that an empty entry vouches for nothing.
static ERA: AtomicUsize = AtomicUsize::new(1);

/// To be called when memory may stop being readable.
#[inline(always)]
pub fn forget() {
    let next = ERA.load(Relaxed) % (SMALLEST_PAGE - 1) + 1;
    if next == 1 {
        READABLE.iter().for_each(|entry| entry.store(0, Relaxed));
    }
    ERA.store(next, Relaxed);
}

/// Whether the page that holds `address` can be read.
#[inline(always)]
pub fn is_readable(address: usize) -> bool {
    let entry = &READABLE[address / SMALLEST_PAGE % READABLE.len()];
    let proof = address & !(SMALLEST_PAGE - 1) | ERA.load(Relaxed);
    entry.load(Relaxed) == proof || probe(address, entry, proof)
}

#[cold]
#[inline(never)]
fn probe(address: usize, entry: &AtomicUsize, proof: usize) -> bool {
    // Any call that reads a string would do. This one changes nothing, and no sandbox forbids it.
    let readable = sys::access(address, libc::F_OK) != Err(libc::EFAULT);
    if readable {
        entry.store(proof, Relaxed);
    }
    readable
}

/// The C string at `address`, without its NUL, if all of it can be read.
///
/// # Safety
/// The string stays mapped and unchanged for `'a`, as the argument of a call does until that returns.
#[inline(always)]
pub unsafe fn string<'a>(address: usize) -> Option<&'a [u8]> {
    let mut end = address;
    while is_readable(end) {
        let room = SMALLEST_PAGE - end % SMALLEST_PAGE;
        // SAFETY: the page is readable. libc's search is used as memory checkers know it to be sound.
        let len = unsafe { libc::strnlen(end as _, room) };
        end = end.wrapping_add(len);
        if len < room {
            // SAFETY: all of these bytes have been read.
            return Some(unsafe {
                core::slice::from_raw_parts(address as *const u8, end - address)
            });
        }
    }
    None
}

/// The word at `address`, if it can be read.
pub fn word(address: usize) -> Option<usize> {
    let readable =
        is_readable(address) && is_readable(address.checked_add(size_of::<usize>() - 1)?);
    // SAFETY: both ends are readable.
    readable.then(|| unsafe { (address as *const usize).read_unaligned() })
}
