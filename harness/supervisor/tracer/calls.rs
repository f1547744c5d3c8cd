//! What the tracer does at the start and at the end of a trapped call.
//!
//! Only a `pause` holds a thread at a stop, where it could take no signal. If something has to
//! happen before its call, the call is suspended: the thread is sent back to make it again, and
//! when it comes back the call goes on from the stage that it had reached.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use libc::*;
use shmfault_engine::bytes::until_nul;
use shmfault_engine::call::{CallResult, Object};
use shmfault_engine::intercept::{Passage, is_idle};
use shmfault_engine::message::Message;
use shmfault_engine::op::{Family, Op, Ops};
use shmfault_engine::plan::Features;
use shmfault_shim::locate::Locator;
use shmfault_shim::program::{Program as Sort, SHIM_MUST_REST, TRACER_PROBE};
use shmfault_shim::request::{Indirect, Subject};
use shmfault_shim::text::Text;
use shmfault_shim::{shapes, sys};

use super::hold::Next;
use super::trapped::{Arguments, Link, Stage, Trapped};
use super::{Awaited, Tracer, inject, locate};
use crate::faults::machine::TemporaryNames;
use crate::judge::Why;
use crate::os::ptrace::{RESTART_ERRNOS, Registers, Thread};
use crate::os::signals::{self, Signals};
use crate::os::{page_size, process};
use crate::space::Change;

/// Sends a thread back to make the call that it was trapped at.
fn repeat(thread: Thread, at: Registers) -> io::Result<()> {
    at.with_next_call(inject::call_instruction(&at), at.number(), at.arguments()).store(thread)
}

/// Whether only signals that an untraced thread would never have noticed are waiting for it.
fn has_only_ignored_signals(thread: Thread) -> bool {
    process::Status::of(thread.0).is_some_and(|status| {
        let pending = status.signals("SigPnd").0 | status.signals("ShdPnd").0;
        pending & !status.signals("SigBlk").0 & !signals::ignored(&status).0 == 0
    })
}

impl Tracer {
    pub(super) fn on_trap(&mut self, thread: Thread) -> io::Result<()> {
        let registers = Registers::of(thread)?;
        self.await_mapping(thread, &registers);
        let suspended = &mut self.tracee(thread).suspended;
        if let Some(index) = suspended.iter().rposition(|it| it.is_at(&registers)) {
            // The later ones were left by a handler that never returned to them.
            let trapped = suspended.drain(index..).next();
            return trapped.map_or(Ok(()), |trapped| self.advance(thread, trapped));
        }
        // libc frees a thread's stack with all signals blocked, where SIGBUS would find no handler.
        let frees_stack =
            registers.number() == SYS_madvise && registers.arguments()[2] as i32 == MADV_DONTNEED;
        if self.live.overcommitted.load(Relaxed) != 0
            && !frees_stack
            && !self.program_of(thread).has_shim
            && let Change::Bus(address) = self.tell(thread, Message::CheckRoom)
        {
            return self.raise_bus_error(thread, registers, address);
        }
        let Some(mut trapped) = self.begin(thread, registers) else {
            return self.on_other_call(thread, registers);
        };
        trapped.stage = Stage::Wait(Instant::now() + Duration::from_nanos(trapped.passage.delay));
        self.advance(thread, trapped)
    }

    /// `None` if the call is no operation, or of no concern to the run.
    fn begin(&mut self, thread: Thread, registers: Registers) -> Option<Trapped> {
        let shape = shapes::of_system_call(registers.number())?;
        let (plan, live, desk) = (self.plan(), self.live, self.desk);
        let words = registers.arguments();
        let mut request = (shape.read)(&words);
        let program = self.program_of(thread);
        let is_hidden_write =
            shape.op == Op::Write && plan.head.features.has(Features::HIDDEN_WRITES);
        let is_mapping = matches!(shape.op, Op::Mmap | Op::Shmat);
        if program.has_shim && !is_hidden_write || !is_mapping && is_idle(plan, live, shape.op) {
            return None;
        }
        let needs_memory = request.answer.len != 0
            || request.indirect != Indirect::None
            || matches!(request.subject, Subject::Path { .. });
        let memory = needs_memory.then(|| program.memory(thread)).flatten();
        let needs_proc = matches!(request.subject, Subject::Descriptor(_) | Subject::Address);
        if needs_memory && memory.is_none() || needs_proc && program.is_closed {
            let sender = program.sender(thread);
            desk.lock().processes.escaped(sender.pid, sender.caller().exe[0].to_vec(), Why::Closed);
            return None;
        }
        request.follow_pointers(&words, &|address| memory.as_ref()?.word(address))?;
        let found = locate::find(plan, program, thread, &mut request, &words)?;
        let answer = request.answer;
        let link = Link {
            desk,
            sender: program.sender(thread),
            memory,
            answer: (answer.layout, words[answer.at], answer.len.min(answer.layout.size())),
            instruction: registers.instruction() as u64,
            change: Change::None,
        };
        let passage = Passage::only_asking();
        let mut trapped = Trapped { registers, request, found, passage, stage: Stage::Enter, link };
        let (passage, link, call) = trapped.parts();
        if let Some(name) = TemporaryNames::used_by(&call) {
            desk.lock().simulation.machine.temporary_names.add(name);
        }
        if !program.has_shim {
            *passage = Passage::decide(plan, live, link, &call);
        }
        Some(trapped)
    }

    /// Takes a call, whose thread is at its trap, as far as it can go now.
    fn advance(&mut self, thread: Thread, mut trapped: Trapped) -> io::Result<()> {
        let (plan, live, at) = (self.plan(), self.live, trapped.registers);
        if let Stage::Wait(end) = trapped.stage {
            if trapped.passage.delay != 0 && Instant::now() < end {
                self.delayed.push((end, thread));
                self.tracee(thread).awaited = Some(Awaited::EndOfWait(trapped));
                // With no descriptor and no time limit, this waits until it is interrupted.
                return at.with_call(SYS_ppoll, [0; 6]).store(thread);
            }
            trapped.stage = Stage::Signal;
        }
        if let Some(fault) = trapped.passage.pause_before.take() {
            self.hold(thread, fault, Next::Call(trapped));
            return Ok(());
        }
        if trapped.stage == Stage::Signal {
            trapped.stage = Stage::Enter;
            if let Some(signal) = trapped.passage.signal_before {
                let (passage, link, call) = trapped.parts();
                passage.announce_signal_before(plan, live, link, &call);
                let _ = sys::signal_thread(link.sender.pid, thread.0, signal);
                return self.suspend(thread, trapped);
            }
        }
        if trapped.stage == Stage::Enter {
            trapped.stage = Stage::Make;
            let (passage, link, call) = trapped.parts();
            if let Some(given) = passage.enter(live, link, &call) {
                return self.finish(thread, trapped, given, true);
            }
        }
        self.make(thread, trapped)
    }

    pub(super) fn suspend(&mut self, thread: Thread, trapped: Trapped) -> io::Result<()> {
        let at = trapped.registers;
        self.tracee(thread).suspended.push(trapped);
        repeat(thread, at)
    }

    /// Lets the kernel have the call.
    fn make(&mut self, thread: Thread, mut trapped: Trapped) -> io::Result<()> {
        let at = trapped.registers;
        let Arguments { mut words, pointed_to } = trapped.arguments();
        if let Some((argument, bytes)) = pointed_to {
            // The stack will not do: beyond the end of a goroutine's lies another's.
            let own = self.tracee(thread).scratch;
            let Some(scratch) = own.or_else(|| self.program_of(thread).spare_scratch.pop()) else {
                let Ok(page) = inject::at_trap(thread, at, |lent| lent.map_page()) else {
                    return self.finish(thread, trapped, Err(ENOMEM), true);
                };
                self.tracee(thread).scratch = Some(page);
                return self.suspend(thread, trapped);
            };
            self.tracee(thread).scratch = Some(scratch);
            let memory = self.program_of(thread).memory(thread);
            memory.ok_or(io::ErrorKind::PermissionDenied)?.write(scratch, &bytes)?;
            words[argument] = scratch;
        }
        let is_changed = words != at.arguments();
        let (plan, live) = (self.plan(), self.live);
        let (passage, _, call) = trapped.parts();
        let follows_mappings = self.traps.ops.overlaps(Ops::family(Family::Mapping));
        let adds_mapping = matches!(call.op, Op::Mmap | Op::Shmat) && call.object.has_owner();
        if is_changed || follows_mappings && adds_mapping || passage.needs_result(plan, live, &call)
        {
            self.tracee(thread).awaited = Some(Awaited::Result(trapped));
        }
        if is_changed { at.with_call(at.number(), words).store(thread) } else { Ok(()) }
    }

    /// `is_given` if the result is not the kernel's.
    fn finish(
        &mut self,
        thread: Thread,
        mut trapped: Trapped,
        result: CallResult,
        is_given: bool,
    ) -> io::Result<()> {
        let shown = trapped.leave(self.plan(), self.live, result);
        if let Some(fault) = trapped.passage.pause_after {
            self.hold(thread, fault, Next::Nothing);
        }
        if let Some(signal) = trapped.passage.signal_after {
            let _ = sys::signal_thread(trapped.link.sender.pid, thread.0, signal);
        }
        if is_given || shown != result || !trapped.link.change.is_none() {
            // These also have the arguments as the program left them.
            let value = shown.unwrap_or_else(|errno| (-errno).into());
            trapped.registers.with_result(value).store(thread)?;
        }
        Ok(())
    }

    pub(super) fn on_call_end(&mut self, thread: Thread) -> io::Result<()> {
        let Some(awaited) = self.tracee(thread).awaited.take() else { return Ok(()) };
        let result = match Registers::of(thread)?.result() {
            error @ -4095..0 => Err(-error as i32),
            value => Ok(value),
        };
        let is_interrupted =
            result.is_err_and(|errno| errno == EINTR || RESTART_ERRNOS.contains(&errno));
        match (awaited, result) {
            (Awaited::EndOfWait(trapped), _) => return self.suspend(thread, trapped),
            (Awaited::Result(trapped), _) if is_interrupted && has_only_ignored_signals(thread) => {
                return self.suspend(thread, trapped);
            }
            (Awaited::Result(trapped), _) => {
                if let (Op::Mmap | Op::Shmat, Ok(start)) = (trapped.request.op, result) {
                    let len = trapped.request.args.size.next_multiple_of(page_size());
                    self.program_of(thread).note_shared(start as u64..start as u64 + len);
                }
                let result = if is_interrupted { Err(EINTR) } else { result };
                return self.finish(thread, trapped, result, false);
            }
            (Awaited::Socket(name), Ok(_)) => {
                _ = self.tell(thread, Message::Created { name: &name })
            }
            (Awaited::Remapping(len), Ok(start)) => {
                self.program_of(thread).note_shared(start as u64..start as u64 + len);
            }
            (_, Err(_)) => {}
        }
        Ok(())
    }

    /// The trapped calls that are no operations.
    fn on_other_call(&mut self, thread: Thread, at: Registers) -> io::Result<()> {
        let words = at.arguments();
        let plan = self.plan();
        let serves_texts = self.live.texts_served.load(Relaxed) != 0;
        let program = self.program_of(thread);
        #[allow(non_upper_case_globals, reason = "libc chose the names")]
        match (at.number(), words[0] as i32) {
            // A shim has loaded. Only one of the two may count the process's calls.
            (SYS_prctl, TRACER_PROBE) => {
                let path = std::ffi::CString::new(format!("/proc/{}/exe", thread.0))?;
                let must_rest =
                    Sort::at(&path) == Sort::Go || plan.head.features.has(Features::ALWAYS_TRACE);
                program.has_shim = !must_rest;
                return at
                    .with_result(if must_rest { SHIM_MUST_REST as i64 } else { 0 })
                    .store(thread);
            }
            (SYS_prctl, PR_SET_DUMPABLE) => {
                // Now or never.
                program.memory(thread);
                program.is_closed = words[1] == 0 && !rustix::process::geteuid().is_root();
            }
            _ if program.has_shim => {}
            (SYS_lseek, _) if words[2] as i32 != SEEK_SET => {}
            (SYS_lseek | SYS_pread64 | SYS_preadv | SYS_preadv2, fd) if serves_texts => {
                self.tell(thread, Message::Rewind { fd });
            }
            (SYS_mremap, _)
                if program.may_share(words[0] as u64..(words[0] as u64).saturating_add(1)) =>
            {
                self.tracee(thread).awaited = Some(Awaited::Remapping(words[2] as u64));
            }
            (SYS_bind, _) => {
                let mut address = [0; size_of::<sockaddr_un>()];
                let len = address.len().min(words[2] as u32 as usize);
                let memory = program.memory(thread).ok_or(io::ErrorKind::PermissionDenied)?;
                memory.read(words[1], &mut address[..len])?;
                let locator = Locator { plan, thread: Some(thread.0) };
                if let Some(path) = address.strip_prefix(&(AF_UNIX as sa_family_t).to_ne_bytes())
                    && let Some(Object::Name(name)) =
                        locator.through_links(AT_FDCWD, until_nul(path), false, &mut Text::new())
                {
                    self.tracee(thread).awaited = Some(Awaited::Socket(name.to_vec()));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives a thread at a trap the SIGBUS that it owes, in place of its call.
    fn raise_bus_error(&mut self, thread: Thread, at: Registers, address: u64) -> io::Result<()> {
        let status = process::Status::of(thread.0).ok_or(io::ErrorKind::NotFound)?;
        let blocked = status.signals("SigBlk");
        // As the kernel does for a fault that is blocked or ignored. Zeroes are the default action.
        if blocked.contains(SIGBUS) || signals::ignored(&status).contains(SIGBUS) {
            inject::at_trap(thread, at, |lent| {
                let zeroes = lent.map_page()?;
                lent.call(SYS_rt_sigaction, [SIGBUS as usize, zeroes, 0, size_of::<Signals>()])
            })?;
            thread.swap_blocked(blocked.without(&[SIGBUS]))?;
        }
        let tracee = self.tracee(thread);
        tracee.bus_address = Some(address);
        let _ = sys::signal_thread(tracee.pid, thread.0, SIGBUS);
        repeat(thread, at)
    }
}
