//! Tells cheaply, mostly with no system call, that a path has nothing to do with the run.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use shmfault_engine::bytes::contains_three;
use shmfault_engine::plan::Features;

use super::elsewhere;
use super::run::Run;
use super::symbol::Real;
use crate::arch::Words;
use crate::locate::{below_shm, is_kernel_path, mentions_shm};
use crate::request::Request;
use crate::text::Text;

/// What is known of the current folder.
static FOLDER: AtomicU8 = AtomicU8::new(UNKNOWN);
const UNKNOWN: u8 = 0;
const UNRELATED: u8 = 1;
const RELATED: u8 = 2;

/// False only if no rule can concern the request's `path`, taken from the descriptor `folder`.
#[inline(always)]
pub fn may_matter(run: Run, request: &Request, folder: i32, path: &[u8]) -> bool {
    mentions_shm(path)
        || run.has(Features::ANY_PATH | Features::KERNEL_PATHS) && may_be_selected(run, path)
        || path.first() != Some(&b'/') && folder_matters(run, folder)
        || !elsewhere::leads(run, request, folder, path)
}

#[inline(never)]
fn may_be_selected(run: Run, path: &[u8]) -> bool {
    run.has(Features::ANY_PATH) || contains_three(path, *b"pro") || contains_three(path, *b"sys")
}

#[inline(always)]
fn folder_matters(run: Run, folder: i32) -> bool {
    match (folder, FOLDER.load(Relaxed)) {
        (libc::AT_FDCWD, UNKNOWN) => learn_current_folder(run),
        (libc::AT_FDCWD, known) => known == RELATED,
        _ => run.has(Features::KERNEL_PATHS),
    }
}

#[cold]
fn learn_current_folder(run: Run) -> bool {
    let mut path: Text = Text::new();
    let related = path.current_folder().is_some_and(|path| {
        below_shm(&run.plan, path.bytes()).is_some() || is_kernel_path(path.bytes())
    });
    FOLDER.store(if related { RELATED } else { UNRELATED }, Relaxed);
    related
}

/// Also called before an exec, as a vfork child's folder is not its parent's.
pub fn forget_current_folder() {
    FOLDER.store(UNKNOWN, Relaxed);
    elsewhere::forget();
}

/// The handler of `chdir` and `fchdir`.
pub fn change_folder(real: Real, words: Words) -> usize {
    let result = real.call(words);
    forget_current_folder();
    result
}
