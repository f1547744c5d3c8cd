//! How a process comes under the tracer, and gets its filter.

use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::io;

use shmfault_engine::message::Sender;
use shmfault_engine::plan::Features;
use shmfault_shim::program::Program as Sort;

use super::program::{Filter, Program};
use super::{Tracee, Tracer, filter, inject};
use crate::faults::machine::Event;
use crate::judge::Why;
use crate::os::log::debug;
use crate::os::process;
use crate::os::ptrace::{self, Stop, Thread};

/// What a shim asks of the tracer. It waits meanwhile.
pub enum Request {
    /// Trace the thread into this program.
    NextProgram(Vec<u8>),
    Writes,
}

/// The thread that calls itself `sender`. In a pid namespace of its own, it has another id here.
fn real_thread(sender: &Sender) -> io::Result<(i32, Thread)> {
    if process::Status::of(sender.tid)
        .is_some_and(|it| it.is_descendant() && it.id("Tgid") == Some(sender.pid))
    {
        return Ok((sender.pid, Thread(sender.tid)));
    }
    let has_that_id = |tid: &i32| {
        let own_id = process::Status::of(*tid).and_then(|it| it.numbers("NSpid", 10).last());
        own_id == Some(sender.tid as u64)
    };
    let mut found = process::descendants().into_iter().flat_map(|it| {
        process::threads(it.pid)
            .into_iter()
            .filter(has_that_id)
            .map(move |tid| (it.pid, Thread(tid)))
    });
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only),
        _ => Err(io::Error::from_raw_os_error(libc::ESRCH)),
    }
}

impl Tracer {
    /// Traces a thread until it, or its next child, becomes another program.
    pub fn seize(&mut self, pid: i32, thread: Thread, step: u16) -> io::Result<()> {
        if let Entry::Vacant(entry) = self.threads.entry(thread) {
            thread.seize()?;
            debug!("traces thread {}", thread.0);
            entry.insert(Tracee { pid, ..Tracee::default() });
            self.programs.entry(pid).or_insert_with(|| Program::new(pid, step));
        }
        Ok(())
    }

    /// What it means that a step's program could not be seized.
    pub fn why_untraced(&self, sort: Sort, pid: i32, error: &io::Error) -> Why {
        let obstacle = ptrace::explain_refusal(pid, error);
        if sort.is_served_by_tracer(self.demand.plan) {
            Why::NotTraced(obstacle)
        } else if self.needs_stores() {
            Why::StoresUnseen(obstacle)
        } else {
            Why::of(sort)
        }
    }

    /// Whether the verdict depends on every store being seen.
    pub(super) fn needs_stores(&self) -> bool {
        self.traps.stores && !self.demand.plan.head.features.has(Features::STORES_ARE_OPTIONAL)
    }

    /// Carries out what shims have asked for, and lets them go on.
    pub fn serve_requests(&mut self) {
        let requests = std::mem::take(&mut self.desk.lock().tracer_requests);
        for (ticket, sender, request) in requests {
            let done = real_thread(&sender).and_then(|(pid, thread)| match request {
                Request::NextProgram(_) => self.seize(pid, thread, sender.step),
                Request::Writes => self.trace_writes(pid, thread, &sender),
            });
            let mut desk = self.desk.lock();
            if let Err(error) = done.as_ref().map_err(|it| ptrace::explain_refusal(sender.tid, it))
            {
                let (path, why) = match request {
                    Request::NextProgram(path) => (path, Why::NotTraced(error)),
                    Request::Writes => (sender.caller().exe[0].to_vec(), Why::WritesUnseen(error)),
                };
                desk.processes.escaped(sender.pid, path, why);
            }
            desk.answer_deferred(ticket);
        }
    }

    fn trace_writes(&mut self, pid: i32, asking: Thread, sender: &Sender) -> io::Result<()> {
        if self.programs.get(&pid).is_some_and(|program| program.filter != Filter::None) {
            return Ok(());
        }
        self.seize(pid, asking, sender.step)?;
        // A thread that is not traced yet can start another meanwhile.
        loop {
            let others = process::threads(pid).into_iter().map(Thread);
            let seized = others.filter(|it| !self.threads.contains_key(it) && it.seize().is_ok());
            let seized: Vec<_> = seized.collect();
            if seized.is_empty() {
                break;
            }
            self.threads
                .extend(seized.into_iter().map(|it| (it, Tracee { pid, ..Tracee::default() })));
        }
        let program = self.program_of(asking);
        program.has_shim = true;
        program.filter = Filter::Writes;
        // It is waiting in the mailbox with its signals blocked, and so is at a call instruction.
        asking.interrupt();
        asking.next_stop()?;
        let memory = program.memory(asking).ok_or(io::ErrorKind::PermissionDenied);
        let added = memory.map_err(io::Error::from).and_then(|memory| {
            inject::add_filter_while_waiting(asking, &memory, &filter::of_writes())
        });
        asking.resume(0);
        added
    }

    pub(super) fn on_exec(&mut self, thread: Thread) -> io::Result<()> {
        // A thread that executes a program takes over its process's id.
        let pid = thread.0;
        self.threads.remove(&Thread(thread.other_id()?));
        self.threads.insert(thread, Tracee { pid, ..Tracee::default() });
        let (program, path) = self.program_of(thread).replaced();
        let sender = program.sender(thread);
        let filter = program.filter;
        self.programs.insert(pid, program);

        let plan = self.plan();
        let sort = Sort::at(&CString::new(format!("/proc/{pid}/exe"))?);
        let preloads = process::variable(pid, "LD_PRELOAD").unwrap_or_default();
        let has_shim = memchr::memmem::find(&preloads, plan.text(plan.head.shim)).is_some();
        let is_served = sort.is_served_by_tracer(plan)
            || !has_shim && !plan.head.features.has(Features::NEVER_TRACE);
        let added = match sort {
            Sort::Foreign => Err(Why::Foreign),
            _ if filter == Filter::Full || !is_served && !self.traps.stores => Ok(filter),
            _ if !is_served => match self.add_full_filter(thread) {
                Ok(()) => Ok(Filter::Full),
                Err(_) if !self.needs_stores() => Ok(filter),
                Err(error) => {
                    Err(Why::StoresUnseen(format!("its seccomp filter was refused ({error})")))
                }
            },
            _ => self.add_full_filter(thread).map(|()| Filter::Full).map_err(|error| {
                Why::NotTraced(format!("its seccomp filter was refused ({error})"))
            }),
        };
        debug!("process {pid} runs {}, of the sort {sort:?}", crate::text::line(&path));

        let mut desk = self.desk.lock();
        desk.drain();
        desk.simulation.on(Event::Exec { pid });
        desk.processes.saw(&sender);
        match added.clone() {
            Ok(Filter::Full) => desk.processes.traced(pid, is_served.then_some(path)),
            Ok(_) => {}
            Err(why) => desk.processes.escaped(pid, path, why),
        }
        drop(desk);
        self.program_of(thread).filter = added.unwrap_or(filter);
        if self.program_of(thread).filter == Filter::None {
            self.threads.remove(&thread);
            self.programs.remove(&pid);
        }
        Ok(())
    }

    fn add_full_filter(&mut self, thread: Thread) -> io::Result<()> {
        let memory =
            self.program_of(thread).memory(thread).ok_or(io::ErrorKind::PermissionDenied)?;
        thread.resume_to_next_call_edge(0);
        if thread.next_stop()? != Stop::CallEdge {
            return Err(io::ErrorKind::Interrupted.into());
        }
        inject::add_filter_at_start(thread, &memory, &filter::of(&self.traps))
    }
}
