//! The threads that a `pause` holds, or a `delay` of a store. Each stays at the stop that it has come to.

use std::time::{Duration, Instant};

use shmfault_engine::message::FaultIndex;

use super::Tracer;
use super::trapped::Trapped;
use crate::os::ptrace::Thread;
use crate::os::{process, signals};

/// `ctl resume` only writes to the region, so that has to be looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(5);

pub struct Hold {
    end: End,
    /// The call, if it is still to be made.
    call: Option<Trapped>,
}

enum End {
    Resumed(FaultIndex),
    At(Instant),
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
        self.held.insert(thread, Hold { end: End::Resumed(fault), call });
    }

    pub(super) fn hold_until(&mut self, thread: Thread, end: Instant) {
        self.held.insert(thread, Hold { end: End::At(end), call: None });
    }

    /// Lets go of the threads whose pause is over, and says when to look again.
    pub(super) fn end_pauses(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let is_over = |hold: &Hold| match hold.end {
            End::Resumed(fault) => self.live.tallies[usize::from(fault)].is_resumed(),
            End::At(end) => end <= now,
        };
        let over = self.held.extract_if(|thread, hold| is_over(hold) || is_to_die(*thread));
        for (thread, hold) in over.collect::<Vec<_>>() {
            // An error means that the thread has been killed meanwhile.
            let _ = match hold.call {
                Some(call) => self.suspend(thread, call),
                None => Ok(()),
            };
            self.resume(thread, 0);
        }
        let next_look = |hold: &Hold| match hold.end {
            End::Resumed(_) => LOOK_INTERVAL,
            End::At(end) => LOOK_INTERVAL.min(end - now),
        };
        self.held.values().map(next_look).min()
    }
}
