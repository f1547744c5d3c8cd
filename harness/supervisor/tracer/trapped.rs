//! One trapped call on its way through the engine.

use std::rc::Rc;
use std::time::Instant;

use shmfault_engine::call::{Call, CallResult, Caller, Layout};
use shmfault_engine::intercept::{Backend, Passage};
use shmfault_engine::message::{Change as Changed, Message, Reply, Sender};
use shmfault_engine::plan::Plan;
use shmfault_engine::region::Live;
use shmfault_shim::arch::Words;
use shmfault_shim::request::{self, Indirect, Request, Subject};

use super::locate::Found;
use crate::os::memory::Memory;
use crate::os::ptrace::Registers;
use crate::os::{self, process};
use crate::space::Change;
use crate::supervisor::desk::{Enclosures, SharedDesk};

pub struct Trapped {
    /// As they were at the trap.
    pub registers: Registers,
    pub request: Request,
    pub found: Found,
    pub passage: Passage,
    pub stage: Stage,
    pub link: Link,
}

/// What is to be done next.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Wait(Instant),
    Signal,
    Enter,
    Make,
}

/// The call's way to the supervisor, as the engine's back end.
pub struct Link {
    pub desk: SharedDesk,
    pub sender: Sender,
    /// `None` if the call has no answer, and the process's memory has not been needed.
    pub memory: Option<Rc<Memory>>,
    /// The layout, address and length of the structure that the call fills in.
    pub answer: (Layout, usize, usize),
    pub instruction: u64,
    /// What the supervisor wants done to the arguments.
    pub change: Change,
}

impl Backend for Link {
    fn caller(&self) -> Caller<'_> {
        self.sender.caller()
    }

    fn now(&self) -> u64 {
        os::now()
    }

    /// From outside its namespace, an init can be killed and stopped.
    fn would_feel(&self, signal: i32) -> bool {
        let Some(status) = process::Status::of(self.sender.pid) else { return false };
        status.numbers("NSpid", 10).last() != Some(1)
            || matches!(signal, libc::SIGKILL | libc::SIGSTOP)
            || status.signals("SigCgt").contains(signal)
    }

    fn send(&mut self, message: Message) -> Reply<()> {
        let (layout, address, len) = self.answer;
        let mut enclosures = Enclosures::default();
        enclosures.frames[0] = self.instruction;
        let has_succeeded = matches!(
            message,
            Message::After { result: Ok(_), .. } | Message::Record { result: Ok(_), .. }
        );
        let memory = self.memory.as_ref().filter(|_| has_succeeded && address != 0 && len != 0);
        if let Some(memory) = memory
            && memory
                .read(address, &mut bytemuck::bytes_of_mut(&mut enclosures.answer)[..len])
                .is_ok()
        {
            enclosures.layout = layout;
        }
        let real = enclosures.answer;
        let reply = self.desk.deliver(&self.sender, message, &mut enclosures);
        if let Some(memory) = memory.filter(|_| enclosures.answer != real) {
            let _ = memory.write(address, &bytemuck::bytes_of(&enclosures.answer)[..len]);
        }
        let change = match reply.change {
            Change::Fail(errno) => Changed::Fail(errno),
            Change::Return(value) => Changed::Return(value),
            Change::None => Changed::None,
            of_arguments => {
                self.change = of_arguments;
                Changed::None
            }
        };
        Reply { change, fault: reply.fault }
    }
}

/// The arguments with which a call is to be made.
pub struct Arguments {
    pub words: Words,
    /// One of them is to point to these bytes.
    pub pointed_to: Option<(usize, Vec<u8>)>,
}

impl Trapped {
    /// The engine's view of the call, with what it needs to take it a stage further.
    pub fn parts(&mut self) -> (&mut Passage, &mut Link, Call<'_>) {
        let call =
            Call { op: self.request.op, object: self.found.object(), args: &self.request.args };
        (&mut self.passage, &mut self.link, call)
    }

    /// Whether a thread with these registers has come back to this call.
    pub fn is_at(&self, registers: &Registers) -> bool {
        let place = |it: &Registers| (it.instruction(), it.stack(), it.number(), it.arguments());
        place(&self.registers) == place(registers)
    }

    pub fn leave(&mut self, plan: &Plan, live: &Live, result: CallResult) -> CallResult {
        let (passage, link, call) = self.parts();
        passage.leave(plan, live, link, &call, result)
    }

    pub fn arguments(&self) -> Arguments {
        let mut words = self.registers.arguments();
        let mut pointed_to = None;
        match (&self.link.change, self.request.subject) {
            (Change::Path(path), Subject::Path { at, .. }) => {
                pointed_to = Some((at, [&path[..], &[0]].concat()));
            }
            (Change::Key(key), _) => words[0] = *key as usize,
            (Change::Flags(flags), _) => words[self.request.lookup_flags_at()] = *flags as usize,
            (Change::Size(size), _) if self.request.indirect == Indirect::Pieces => {
                let read = |address| self.link.memory.as_ref()?.word(address);
                let piece = request::shorten_pieces(&mut words, *size as usize, &read);
                pointed_to = piece.map(|piece| (1, bytemuck::bytes_of(&piece).to_vec()));
            }
            (Change::Size(size), _) => {
                self.request.size_at.into_iter().for_each(|at| words[at] = *size as usize)
            }
            _ => {}
        }
        Arguments { words, pointed_to }
    }
}
