//! The threads that a `pause` holds, or a `delay` of a store. Each stays at the stop that it has come to.

use std::time::{Duration, Instant};

use shmfault_engine::message::FaultIndex;

use super::Tracer;
use super::stores::Store;
use super::trapped::Trapped;
use crate::os::ptrace::{Stop, Thread};
use crate::os::{process, signals};

/// `ctl resume` only writes to the region, so that has to be looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(5);

pub struct Hold {
    end: End,
    next: Next,
    /// The signal that it was about to get, or zero.
    signal: i32,
}

/// What a held thread is still to make.
#[allow(clippy::large_enum_variant, reason = "few threads are held at a time")]
pub enum Next {
    Nothing,
    Call(Trapped),
    Store(Store),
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
    pub(super) fn hold(&mut self, thread: Thread, fault: FaultIndex, next: Next) {
        let step = self.program_of(thread).step;
        self.live.tallies[usize::from(fault)].note_held(step);
        self.held.insert(thread, Hold { end: End::Resumed(fault), next, signal: 0 });
    }

    pub(super) fn hold_until(&mut self, thread: Thread, end: Instant, next: Next) {
        self.held.insert(thread, Hold { end: End::At(end), next, signal: 0 });
    }

    /// Says whether the thread is held, and so is to stay at the stop that has been dealt with.
    pub(super) fn stays_held(&mut self, thread: Thread, signal: i32) -> bool {
        let Some(hold) = self.held.get_mut(&thread) else { return false };
        hold.signal = signal;
        // Otherwise the stop would be reported again and again.
        if thread.take_stop() != Some(Stop::Exit) {
            return true;
        }
        // It has been killed meanwhile.
        self.held.remove(&thread);
        self.tracee(thread).watch.is_in_call = true;
        false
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
            let _ = match hold.next {
                Next::Call(call) => self.suspend(thread, call),
                // At once, as a handler that ran first might move the store to another thread, as Go's does.
                Next::Store(store) if !is_to_die(thread) => {
                    let _ = self.advance_store(thread, store);
                    continue;
                }
                _ => Ok(()),
            };
            self.resume(thread, hold.signal);
        }
        let next_look = |hold: &Hold| match hold.end {
            End::Resumed(_) => LOOK_INTERVAL,
            End::At(end) => LOOK_INTERVAL.min(end.saturating_duration_since(now)),
        };
        self.held.values().map(next_look).min()
    }
}
