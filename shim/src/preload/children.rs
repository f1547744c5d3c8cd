//! Tells the supervisor when a child has died of a signal. Only the parent learns that, and it may
//! well go on as if nothing had happened.

use libc::{CLD_DUMPED, CLD_KILLED, WIFSIGNALED, WTERMSIG, siginfo_t};
use shmfault_engine::message::Message;

use super::mail;
use super::run::Run;
use super::symbol::Real;
use crate::arch::Words;

fn report(pid: i32, signal: i32) {
    if let Some(run) = Run::current() {
        mail::send(run, Message::ChildDied { pid, signal });
    }
}

/// The handler of `wait` and its kin, whose argument `status_at` may point to room for the status.
pub fn wait(real: Real, mut words: Words, status_at: usize) -> usize {
    let mut own_status = 0;
    if words[status_at] == 0 {
        words[status_at] = &raw mut own_status as usize;
    }
    let result = real.call(words);
    if result as i32 > 0 {
        // SAFETY: the real call has stored the status there.
        let status = unsafe { (words[status_at] as *const i32).read_unaligned() };
        if WIFSIGNALED(status) {
            report(result as i32, WTERMSIG(status));
        }
    }
    result
}

/// The handler of `waitid`.
pub fn wait_for_details(real: Real, mut words: Words) -> usize {
    // SAFETY: it is plain numbers.
    let mut own_details: siginfo_t = unsafe { core::mem::zeroed() };
    if words[2] == 0 {
        words[2] = &raw mut own_details as usize;
    }
    let result = real.call(words);
    if result as i32 == 0 {
        // SAFETY: the real call has filled in these fields, with zeroes if no child had changed.
        let (code, pid, signal) = unsafe {
            let details = (words[2] as *const siginfo_t).read_unaligned();
            (details.si_code, details.si_pid(), details.si_status())
        };
        if matches!(code, CLD_KILLED | CLD_DUMPED) {
            report(pid, signal);
        }
    }
    result
}

/// For what `system` and `pclose` return. They wait inside libc, and do not say for whom.
pub fn shell_ended(status: usize) -> usize {
    if status as i32 > 1 && WIFSIGNALED(status as i32) {
        report(0, WTERMSIG(status as i32));
    }
    status
}
