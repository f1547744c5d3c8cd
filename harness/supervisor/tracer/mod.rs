//! The back end for programs that the shim cannot reach.
//!
//! The supervisor traces such a program, and gives it a seccomp filter that stops it only at the
//! calls that the run needs. Each of those goes through the same engine and the same machine as a
//! hooked one. The program then makes the call itself, so every answer is the kernel's own.
//!
//! A filter stays on all descendants, and fails their calls if nobody traces them. So whatever has
//! one is traced to its end.

mod attach;
mod calls;
mod filter;
mod hold;
mod inject;
mod locate;
mod program;
mod stores;
mod trapped;

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use shmfault_engine::message::Message;
use shmfault_engine::plan::{Features, Plan};
use shmfault_engine::region::Live;

pub use self::attach::Request;
use self::program::{Filter, Program};
use self::trapped::Trapped;
use super::desk::SharedDesk;
use crate::faults::Traps;
use crate::os::log::debug;
use crate::os::ptrace::{Registers, Stop, Thread};
use crate::os::{process, signals};

pub struct Tracer {
    desk: SharedDesk,
    /// Makes the plan without the faults that only the shim can deliver.
    make_plan: Box<dyn Fn() -> &'static Plan>,
    plan: Option<&'static Plan>,
    live: &'static Live,
    traps: Traps,
    threads: HashMap<Thread, Tracee>,
    /// By process id.
    programs: HashMap<i32, Program>,
    /// The threads that a `delay` holds, with its end.
    delayed: Vec<(Instant, Thread)>,
    held: HashMap<Thread, hold::Hold>,
    demand: stores::Demand,
}

#[derive(Default)]
struct Tracee {
    pid: i32,
    /// What to do when the call that it is in ends.
    awaited: Option<Awaited>,
    /// The calls that it will come back to, as it has been sent to make them again.
    suspended: Vec<Trapped>,
    /// A page of its memory that the tracer has mapped, for changed arguments.
    scratch: Option<usize>,
    /// Where the SIGBUS that the tracer has sent is to seem to have happened.
    bus_address: Option<u64>,
    watch: stores::Watch,
}

enum Awaited {
    Result(Trapped),
    /// The call has been replaced by one that only waits.
    EndOfWait(Trapped),
    /// Of `bind`, with the socket's name under /dev/shm.
    Socket(Vec<u8>),
    /// Of `mremap`, with the new length.
    Remapping(u64),
}

impl Tracer {
    pub fn new(
        desk: SharedDesk,
        make_plan: Box<dyn Fn() -> &'static Plan>,
        traps: Traps,
    ) -> Tracer {
        let live = desk.lock().simulation.machine.faults.live;
        let whole_plan = desk.lock().simulation.machine.faults.plan;
        Tracer {
            desk,
            make_plan,
            plan: None,
            live,
            traps,
            threads: HashMap::new(),
            programs: HashMap::new(),
            delayed: Vec::new(),
            held: HashMap::new(),
            demand: stores::Demand::new(whole_plan, traps.recorded_stores),
        }
    }

    fn plan(&mut self) -> &'static Plan {
        self.plan.get_or_insert_with(&self.make_plan)
    }

    /// `Some` if the process is traced: then with the signal that has stopped it, if one has.
    pub fn group_stop_of(&self, pid: i32) -> Option<Option<i32>> {
        self.programs.get(&pid).map(|program| program.stopped_by)
    }

    /// Wakes the threads whose delay or pause is over, and says when to do so again.
    pub fn end_delays(&mut self) -> Option<Duration> {
        let now = Instant::now();
        for (_, thread) in self.delayed.extract_if(.., |(end, _)| *end <= now) {
            let awaited = self.threads.get(&thread).and_then(|tracee| tracee.awaited.as_ref());
            if matches!(awaited, Some(Awaited::EndOfWait(_))) {
                thread.interrupt();
            }
        }
        let pause = self.end_pauses();
        self.delayed.iter().map(|(end, _)| *end - now).chain(pause).min()
    }

    /// Forgets a thread that has ended. Says whether it was a mere thread, and not a process.
    pub fn forget(&mut self, thread: Thread) -> bool {
        self.held.remove(&thread);
        let Some(tracee) = self.threads.remove(&thread) else {
            return process::Status::of(thread.0).and_then(|it| it.id("Tgid")) != Some(thread.0);
        };
        if tracee.pid == thread.0 {
            self.programs.remove(&tracee.pid);
        } else if let Some(program) = self.programs.get_mut(&tracee.pid) {
            program.spare_scratch.extend(tracee.scratch);
        }
        tracee.pid != thread.0
    }

    /// Deals with a stop, and lets the thread go on.
    pub fn on_stop(&mut self, thread: Thread, stop: Stop) {
        if !self.threads.contains_key(&thread) {
            self.adopt(thread, None);
        }
        let is_in_call = match stop {
            Stop::Trap | Stop::Child | Stop::Exec | Stop::Exit => true,
            Stop::CallEdge => self.traps.stores && thread.is_at_call_start(),
            Stop::Signal(_) | Stop::Group(_) | Stop::Other => false,
        };
        self.tracee(thread).watch.is_in_call = is_in_call;
        let handled = match stop {
            Stop::Trap => self.on_trap(thread),
            Stop::CallEdge if is_in_call => Ok(()),
            Stop::CallEdge if self.traps.stores => {
                self.follow_mappings(thread).and_then(|()| self.on_call_end(thread))
            }
            Stop::CallEdge => self.on_call_end(thread),
            Stop::Exit => {
                self.held.remove(&thread);
                Ok(())
            }
            Stop::Child => self.on_child(thread),
            Stop::Exec => self.on_exec(thread),
            Stop::Signal(signal) => return self.on_signal(thread, signal),
            Stop::Group(signal) => {
                self.program_of(thread).stopped_by = Some(signal);
                return thread.listen();
            }
            Stop::Other => {
                self.program_of(thread).stopped_by = None;
                self.hide_interruption(thread)
            }
        };
        // Nearly always the thread has been killed meanwhile.
        if let Err(error) = handled {
            debug!("thread {} at {stop:?}: {error}", thread.0);
        }
        self.resume(thread, 0);
    }

    fn resume(&mut self, thread: Thread, signal: i32) {
        if self.stays_held(thread, signal) {
            return;
        }
        let Some(tracee) = self.threads.get(&thread) else { return thread.release() };
        let is_awaited = tracee.awaited.is_some() || tracee.watch.is_mapping;
        let is_watched = match self.set_rights(thread, signal) {
            // It has been killed, and must not be sent past the stop at its exit.
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return,
            is_watched => is_watched.unwrap_or(false),
        };
        if is_awaited || is_watched {
            thread.resume_to_next_call_edge(signal)
        } else {
            thread.resume(signal)
        }
    }

    fn tracee(&mut self, thread: Thread) -> &mut Tracee {
        self.threads.entry(thread).or_default()
    }

    fn program_of(&mut self, thread: Thread) -> &mut Program {
        let pid = self.tracee(thread).pid;
        self.programs.entry(pid).or_insert_with(|| Program::new(pid, 0))
    }

    /// Takes on a new thread or process. It may stop before its parent has said that it exists.
    fn adopt(&mut self, thread: Thread, parent: Option<i32>) {
        let status = process::Status::of(thread.0);
        let id = |name| status.as_ref().and_then(|status| status.id(name));
        let pid = id("Tgid").unwrap_or(thread.0);
        self.tracee(thread).pid = pid;
        if pid == thread.0
            && let Some(parent) = parent.or(id("PPid")).and_then(|it| self.programs.get(&it))
        {
            let child = parent.forked(pid);
            self.desk.lock().processes.saw(&child.sender(thread));
            self.programs.insert(pid, child);
        }
    }

    fn on_child(&mut self, parent: Thread) -> io::Result<()> {
        let child = Thread(parent.other_id()?);
        let pid = self.tracee(parent).pid;
        if !self.threads.contains_key(&child) && !process::has_ended(child.0) {
            self.adopt(child, Some(pid));
        }
        let follows_forks = self.plan().head.features.has(Features::FORKS);
        let program = self.program_of(parent);
        if program.filter == Filter::None {
            // It was traced only for the sake of this child.
            self.threads.remove(&parent);
            if !self.threads.values().any(|tracee| tracee.pid == pid) {
                self.programs.remove(&pid);
            }
        } else if follows_forks && !program.has_shim && self.programs.contains_key(&child.0) {
            self.tell(parent, Message::Fork);
        }
        Ok(())
    }

    fn on_signal(&mut self, thread: Thread, signal: i32) {
        if signal == libc::SIGSEGV {
            match self.on_segfault(thread) {
                Ok(false) => {}
                Ok(true) => return,
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return,
                Err(error) => debug!("thread {} at a store: {error}", thread.0),
            }
        }
        if signal == libc::SIGBUS {
            if let Some(address) = self.tracee(thread).bus_address.take() {
                let _ = thread.set_fault_details(signal, libc::BUS_ADRERR, address);
            }
            if !self.program_of(thread).has_shim {
                self.tell(thread, Message::BusError);
            }
        }
        // The kernel drops an ignored signal at once, unless the thread is traced. Then it interrupts
        // calls such as `epoll_wait`, which the program has no reason to expect.
        if let Some(resumed) = Registers::of(thread).ok().and_then(Registers::with_call_resumed)
            && process::Status::of(thread.0)
                .is_some_and(|it| signals::ignored(&it).contains(signal))
        {
            let _ = resumed.store(thread);
        }
        self.resume(thread, signal);
    }

    /// Says what a shim in the thread would.
    fn tell(&mut self, thread: Thread, message: Message) -> crate::space::Change {
        let sender = self.program_of(thread).sender(thread);
        self.desk.deliver(&sender, message, &mut Default::default()).change
    }
}
