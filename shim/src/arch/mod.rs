//! Everything that depends on the processor. A port adds one file beside these.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(all(target_os = "linux", any(target_arch = "aarch64", target_arch = "x86_64"))))]
compile_error!("shmfault runs on Linux, on x86-64 and AArch64");

/// The arguments of a call. Every hooked function passes all of its own in integer registers, so
/// one signature serves them all; the surplus words are passed on unread.
pub type Words = [usize; 6];

/// No page is smaller than this. It serves where a smaller step only costs time.
pub const SMALLEST_PAGE: usize = 4096;

pub fn page_size() -> usize {
    // SAFETY: getauxval has no precondition, and AT_PAGESZ is always present.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }.max(SMALLEST_PAGE)
}

/// `len`, rounded up to whole pages, or as near as a word can hold.
pub fn whole_pages(len: usize) -> usize {
    let page = page_size();
    len.saturating_add(page - 1) & !(page - 1)
}
