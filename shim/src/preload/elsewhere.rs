//! Tells that no symbolic link leads a path into /dev/shm.
//!
//! Only the kernel knows, and asking it costs about as much as the call in hand. A call that can
//! change something always asks. One that only reads trusts an earlier answer about a file that
//! existed, until this process changes its current folder, or makes, removes or renames something.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use libc::AT_FDCWD;
use shmfault_engine::bytes;

use super::run::Run;
use crate::locate::links;
use crate::request::Request;

/// The fingerprints of paths that were found to lead elsewhere.
static KNOWN: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
/// Part of each fingerprint, so that changing it voids them all.
static ERA: AtomicU64 = AtomicU64::new(0);

/// To be called when a path may come to mean another file.
#[inline(always)]
pub fn forget() {
    ERA.fetch_add(2, Relaxed);
}

#[inline(always)]
fn entry_for(path: &[u8], follows_last: bool) -> (&'static AtomicU64, u64) {
    let hash = bytes::hash(path);
    let fingerprint = hash ^ (ERA.load(Relaxed) | u64::from(follows_last));
    (&KNOWN[hash as usize % KNOWN.len()], fingerprint)
}

/// Whether the request's `path`, taken from the descriptor `folder`, leads elsewhere.
#[inline(always)]
pub fn leads(run: Run, request: &Request, folder: i32, path: &[u8]) -> bool {
    // A descriptor's number may stand for another folder next time.
    let may_remember = request.only_reads() && (folder == AT_FDCWD || path.starts_with(b"/"));
    let (entry, fingerprint) = entry_for(path, request.follows_last_link());
    may_remember && entry.load(Relaxed) == fingerprint
        || ask(run, folder, path, request.follows_last_link(), may_remember)
}

/// Where a missing file would be is told by the nearest folder that exists.
#[inline(never)]
fn ask(run: Run, folder: i32, path: &[u8], follows_last: bool, may_remember: bool) -> bool {
    // These lead through descriptors, which change without a word.
    let is_fleeting =
        [&b"/proc/"[..], b"/dev/fd/", b"/dev/std"].iter().any(|start| path.starts_with(start));
    let may_remember = may_remember && !is_fleeting;
    for (path, follows_last) in links::upwards(path, follows_last) {
        let (entry, fingerprint) = entry_for(path, follows_last);
        if may_remember && entry.load(Relaxed) == fingerprint {
            return true;
        }
        let device = run.plan.head.shm_device;
        let Some(may_be_shm) = links::may_lead_to(device, folder, path, follows_last) else {
            continue;
        };
        if may_remember && !may_be_shm {
            entry.store(fingerprint, Relaxed);
        }
        return !may_be_shm;
    }
    false
}
