//! The threads that a `pause` holds. Each stays at the stop that it has come to.

use std::time::Duration;

use shmfault_engine::message::FaultIndex;

use super::Tracer;
use super::trapped::Trapped;
use crate::os::ptrace::Thread;
use crate::os::{process, signals};

/// `ctl resume` only writes to the region, so that has to be looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(5);

pub struct Hold {
    fault: FaultIndex,
    /// The call, if it is still to be made.
    call: Option<Trapped>,
}

/// A stopped thread takes no signal, but one that kills it must not have to wait.
fn is_to_die(thread: Thread) -> bool {
    process::Status::of(thread.0).is_some_and(|status| {
        let pending = signals::Signals(status.signals("SigPnd").0 | status.signals("ShdPnd").0);
        (1..=libc::SIGRTMAX()).any(|it| pending.contains(it) && signals::would_end(thread.0, it))
    })
}

impl Tracer {
    /// The thread is not let go on when its stop has been dealt with.
    pub(super) fn hold(&mut self, thread: Thread, fault: FaultIndex, call: Option<Trapped>) {
        let step = self.program_of(thread).step;
        self.live.tallies[usize::from(fault)].note_held(step);
        self.held.insert(thread, Hold { fault, call });
    }

    /// Lets go of the threads whose pause is over, and says when to look again.
    pub(super) fn end_pauses(&mut self) -> Option<Duration> {
        let is_resumed = |hold: &Hold| self.live.tallies[usize::from(hold.fault)].is_resumed();
        let over = self.held.extract_if(|thread, hold| is_resumed(hold) || is_to_die(*thread));
        for (thread, hold) in over.collect::<Vec<_>>() {
            // An error means that the thread has been killed meanwhile.
            let _ = match hold.call {
                Some(call) => self.suspend(thread, call),
                None => Ok(()),
            };
            self.resume(thread, 0);
        }
        (!self.held.is_empty()).then_some(LOOK_INTERVAL)
    }
}
