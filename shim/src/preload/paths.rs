//! Calls that are no operation, but whose path may lie under /dev/shm.

use libc::{AF_UNIX, AT_FDCWD, X_OK, sa_family_t};
use shmfault_engine::call::{Args, Call, Object};
use shmfault_engine::mail::{Reply, Topic, until_nul};
use shmfault_engine::op::Op;
use shmfault_engine::plan::Features;

use super::run::Run;
use super::symbol::{Convention, Real};
use super::{mail, pointers, quick};
use crate::arch::Words;
use crate::locate::Locator;
use crate::text::Text;

/// Asks the supervisor about `path`, if it lies under /dev/shm.
#[inline(never)]
fn ask(run: Run, topic: Topic, path: &[u8]) -> Option<Reply> {
    let (mut found, args) = (Text::new(), Args { flags: X_OK as u64, ..Args::default() });
    let locator = Locator { plan: &run.plan, thread: None };
    let object = locator.through_links(AT_FDCWD, path, topic == Topic::Enter, &mut found);
    let object = object.filter(|object| matches!(object, Object::Name(_)))?;
    let call = Call { op: Op::Access, object, args: &args };
    Some(mail::send(run, topic, |message| message.set_call(&call, Ok(0))))
}

/// The errno with which a simulated mount refuses to let `path` be entered or executed.
pub fn refusal_to_enter(run: Run, path: &[u8]) -> Option<i32> {
    let reply = run.has(Features::SIMULATED_MOUNT).then(|| ask(run, Topic::Enter, path))??;
    (reply.verdict == Reply::FAIL).then_some(reply.value as i32)
}

/// For a call that has just created `path` under a name of its own choosing, or by the way.
pub fn report_created(run: Run, path: &[u8]) {
    ask(run, Topic::Created, path);
}

/// The handler of `chdir`.
pub fn change_folder(real: Real, words: Words) -> usize {
    let refusal = Run::current().and_then(|run| refusal_to_enter(run, pointers::string(words[0])?));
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
