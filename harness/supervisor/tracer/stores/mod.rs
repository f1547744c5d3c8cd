//! The call `store`: an instruction that writes into a shared mapping.
//!
//! The mappings of interest get a protection key (`marking`), to which a thread may not write while
//! it runs the program's own code (`rights`). So each store raises a SIGSEGV, which ends here. The
//! store goes through the engine, and the thread runs that one instruction with its right restored.
//!
//! Rights are each thread's own. With `mprotect`, the stores of other threads would slip by during
//! each step and each `read`, and the kernel could not release a killed thread's robust mutexes.

mod demand;
mod marking;
mod rights;

use std::io;
use std::time::{Duration, Instant};

use libc::{EFAULT, PROT_WRITE, SIGSEGV};
use shmfault_engine::call::{Args, Call, Layout};
use shmfault_engine::intercept::Passage;
use shmfault_engine::op::Op;
use shmfault_shim::sys;

pub use self::demand::Demand;
pub use self::marking::Marks;
use self::marking::Target;
use super::Tracer;
use super::hold::Next;
use super::trapped::Link;
use crate::os::ptrace::{Key, Registers, Thread};
use crate::space::Change;

/// What the tracer knows of one thread's stores.
#[derive(Default)]
pub struct Watch {
    /// `None` if that is not known.
    may_write: Option<bool>,
    /// Whether the program blocks SIGSEGV, and the tracer has unblocked it.
    is_unblocked: bool,
    stops_at_exit: bool,
    /// Whether it is stopped inside a system call.
    pub is_in_call: bool,
    /// Whether the call that it is in may map shared memory.
    pub is_mapping: bool,
    /// The stores that have been counted, and that it will come back to after a signal's handler.
    suspended: Vec<Store>,
}

/// One store on its way through the engine.
pub struct Store {
    instruction: usize,
    stack: usize,
    target: Target,
    passage: Passage,
    link: Link,
}

/// A store has no numbers of its own.
fn call_on<'a>(target: &'a Target, args: &'a Args) -> Call<'a> {
    Call { op: Op::Store, object: target.object.object(), args }
}

impl Tracer {
    /// Deals with a SIGSEGV that the watch has caused or has let in, and says whether it was one.
    pub(super) fn on_segfault(&mut self, thread: Thread) -> io::Result<bool> {
        let Some(key) = self.program_of(thread).marks.key else { return Ok(false) };
        let details = thread.signal_details()?;
        if details.key() == Some(key) {
            self.tracee(thread).watch.may_write = None;
            self.on_store(thread, key, details.address())?;
        } else if self.tracee(thread).watch.is_unblocked {
            // The kernel is to meet it again, blocked. A fault comes back by itself.
            self.allow_stores(thread, key)?;
            thread.resume_to_next_call_edge(if details.is_from_kernel() { 0 } else { SIGSEGV });
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn on_store(&mut self, thread: Thread, key: Key, address: u64) -> io::Result<()> {
        self.allow_stores(thread, key)?;
        if !self.watches(thread) {
            self.resume(thread, 0);
            return Ok(());
        }
        let target = self.program_of(thread).marks.target_at(thread, address);
        if target.prot & PROT_WRITE == 0 {
            // It faults again, as it would have without the key.
            thread.resume_to_next_call_edge(0);
            return Ok(());
        }
        let at = Registers::of(thread)?;
        let suspended = &mut self.tracee(thread).watch.suspended;
        let is_here = |it: &Store| (it.instruction, it.stack) == (at.instruction(), at.stack());
        // The later ones were left by a handler that never returned to them.
        let known = suspended.iter().rposition(is_here).and_then(|it| suspended.drain(it..).next());
        let store = known.unwrap_or_else(|| self.begin_store(thread, at, target));
        self.advance_store(thread, store)
    }

    fn begin_store(&mut self, thread: Thread, at: Registers, target: Target) -> Store {
        let mut link = Link {
            desk: self.desk,
            sender: self.program_of(thread).sender(thread),
            memory: None,
            answer: (Layout::None, 0, 0),
            // A frame is an address past the start of its instruction, as a return address is.
            instruction: at.instruction() as u64 + 1,
            change: Change::None,
        };
        let args = Args::default();
        let call = call_on(&target, &args);
        let mut passage = Passage::decide(self.demand.plan, self.live, &mut link, &call);
        if !self.demand.count_store(link.sender.step) {
            passage.record_only_if_faulted();
        }
        Store { instruction: at.instruction(), stack: at.stack(), target, passage, link }
    }

    /// Takes a store, whose thread is at its fault, as far as it can go now.
    pub(super) fn advance_store(&mut self, thread: Thread, mut store: Store) -> io::Result<()> {
        let Store { target, passage, link, .. } = &mut store;
        if passage.delay != 0 {
            let delay = Duration::from_nanos(std::mem::take(&mut passage.delay));
            self.hold_until(thread, Instant::now() + delay, Next::Store(store));
        } else if let Some(fault) = passage.pause_before.take() {
            self.hold(thread, fault, Next::Store(store));
        } else if let Some(signal) = passage.signal_before {
            let args = Args::default();
            let call = call_on(target, &args);
            passage.announce_signal_before(self.demand.plan, self.live, link, &call);
            passage.signal_before = None;
            let _ = sys::signal_thread(link.sender.pid, thread.0, signal);
            self.tracee(thread).watch.suspended.push(store);
        } else {
            return self.make_store(thread, store);
        }
        self.resume(thread, 0);
        Ok(())
    }

    fn make_store(&mut self, thread: Thread, store: Store) -> io::Result<()> {
        let Store { instruction, target, mut passage, mut link, .. } = store;
        let is_made = thread.run_instruction(instruction)?;
        let result = if is_made { Ok(0) } else { Err(EFAULT) };
        let args = Args::default();
        let call = call_on(&target, &args);
        let _ = passage.leave(self.demand.plan, self.live, &mut link, &call, result);
        if let Some(signal) = passage.signal_after {
            let _ = sys::signal_thread(link.sender.pid, thread.0, signal);
        }
        if let Some(fault) = passage.pause_after {
            self.hold(thread, fault, Next::Nothing);
        }
        // Otherwise it is at a stop that is still to be dealt with.
        if is_made {
            self.resume(thread, 0);
        }
        Ok(())
    }
}
