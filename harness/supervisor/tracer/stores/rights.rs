//! When a thread may write to marked memory: whenever it is not running the program's own code.
//!
//! The kernel writes there for it in system calls, and marks its robust mutexes when it dies. So a
//! watched thread stops at both edges of every call, at the start of every handler, and at its exit.

use std::io;

use libc::{EINTR, ESRCH, SIGSEGV};

use crate::os::ptrace::{Key, RESTART_ERRNOS, Registers, Stop, Thread};
use crate::os::signals::Signals;
use crate::supervisor::tracer::Tracer;

/// Such a call may have a signal mask of its own in force, as `sigsuspend` has, which a new mask would end.
fn is_in_interrupted_call(at: &Registers) -> bool {
    let errno = i32::try_from(at.result().wrapping_neg());
    at.number() >= 0 && errno.is_ok_and(|errno| errno == EINTR || RESTART_ERRNOS.contains(&errno))
}

impl Tracer {
    /// Makes the thread what it would be if nobody watched it.
    pub(super) fn allow_stores(&mut self, thread: Thread, key: Key) -> io::Result<()> {
        let watch = &mut self.tracee(thread).watch;
        if watch.may_write != Some(true) {
            thread.set_may_write(key, true)?;
            watch.may_write = Some(true);
        }
        if std::mem::take(&mut watch.is_unblocked) {
            thread.set_blocked(Signals(thread.blocked()?.0 | Signals::of(&[SIGSEGV]).0))?;
        }
        Ok(())
    }

    fn deny_stores(&mut self, thread: Thread, key: Key) -> io::Result<()> {
        let watch = &mut self.tracee(thread).watch;
        if !std::mem::replace(&mut watch.stops_at_exit, true) {
            thread.stop_at_exit()?;
        }
        watch.may_write = Some(false);
        thread.set_may_write(key, false)?;
        // A fault that is blocked resets the program's handler, before any tracer hears of it.
        let blocked = thread.blocked()?;
        if blocked.contains(SIGSEGV) && !is_in_interrupted_call(&Registers::of(thread)?) {
            thread.set_blocked(blocked.without(&[SIGSEGV]))?;
            watch.is_unblocked = true;
        }
        // If it has been killed meanwhile, it has left the stop that was being dealt with.
        match thread.current_stop() {
            Some(Stop::Exit) => Err(io::Error::from_raw_os_error(ESRCH)),
            _ => Ok(()),
        }
    }

    /// Sets the rights with which the thread goes on, and says whether it has to stop at its calls.
    pub(in crate::supervisor::tracer) fn set_rights(
        &mut self,
        thread: Thread,
        signal: i32,
    ) -> io::Result<bool> {
        let Some(key) = self.program_of(thread).marks.key else { return Ok(false) };
        let is_watched = self.watches(thread);
        if is_watched && signal == 0 && !self.tracee(thread).watch.is_in_call {
            self.deny_stores(thread, key)?;
        } else {
            self.allow_stores(thread, key)?;
        }
        if signal != 0 {
            // A handler starts with no right to any key. This stops it before its first instruction.
            self.tracee(thread).watch.may_write = None;
            thread.interrupt();
        }
        Ok(is_watched)
    }

    /// The tracer's own interruption must not make a call such as `epoll_wait` fail.
    pub(in crate::supervisor::tracer) fn hide_interruption(
        &mut self,
        thread: Thread,
    ) -> io::Result<()> {
        if self.program_of(thread).marks.key.is_none() {
            return Ok(());
        }
        Registers::of(thread)?.with_call_resumed().map_or(Ok(()), |resumed| resumed.store(thread))
    }
}
