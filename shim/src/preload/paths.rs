//! Calls that are no operation, but whose path may lie under /dev/shm.

use libc::{AF_UNIX, AT_FDCWD, X_OK, sa_family_t};
use shmfault_engine::bytes::until_nul;
use shmfault_engine::call::{Args, Call, Object};
use shmfault_engine::message::{Change, Message};
use shmfault_engine::op::Op;
use shmfault_engine::plan::Features;

use super::run::Run;
use super::symbol::{Convention, Real};
use super::{mail, pointers, quick};
use crate::arch::Words;
use crate::locate::Locator;
use crate::text::Text;

/// The name under /dev/shm to which `path` leads.
#[inline(never)]
fn name_at<'t>(run: Run, path: &[u8], found: &'t mut Text) -> Option<&'t [u8]> {
    let locator = Locator { plan: &run.plan, thread: None };
    match locator.through_links(AT_FDCWD, path, true, found)? {
        Object::Name(name) => Some(name),
        _ => None,
    }
}

/// The errno with which a simulated mount refuses to let `path` be entered or executed.
pub fn refusal_to_enter(run: Run, path: &[u8]) -> Option<i32> {
    if !run.has(Features::SIMULATED_MOUNT) {
        return None;
    }
    let mut found = Text::new();
    let object = Object::Name(name_at(run, path, &mut found)?);
    let args = Args { flags: X_OK as u64, ..Args::default() };
    match mail::send(run, Message::Enter(Call { op: Op::Access, object, args: &args })) {
        Change::Fail(errno) => Some(errno),
        _ => None,
    }
}

/// For a call that has just created `path` under a name of its own choosing, or by the way.
pub fn report_created(run: Run, path: &[u8]) {
    if let Some(name) = name_at(run, path, &mut Text::new()) {
        mail::send(run, Message::Created { name });
    }
}

/// The handler of `chdir`.
pub fn change_folder(real: Real, words: Words) -> usize {
    // SAFETY: the string belongs to the call under way.
    let refusal = Run::current()
        .and_then(|run| refusal_to_enter(run, unsafe { pointers::string(words[0]) }?));
    refusal.map_or_else(|| quick::change_folder(real, words), |errno| Convention::Int.fail(errno))
}

/// The handler of `bind`, which makes a file for a Unix socket.
pub fn bind(real: Real, words: Words) -> usize {
    let result = real.call(words);
    let run = Run::current().filter(|run| run.has(Features::FOREIGN_OBJECTS));
    if let (0, Some(run), len @ 1..) = (result as i32, run, words[2] as u32 as usize) {
        // SAFETY: the kernel has just read these bytes.
        let address = unsafe { core::slice::from_raw_parts(words[1] as *const u8, len) };
        if let Some(path) = address.strip_prefix(&(AF_UNIX as sa_family_t).to_ne_bytes()) {
            report_created(run, until_nul(path));
        }
    }
    result
}
