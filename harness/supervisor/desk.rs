//! Where the messages of both back ends arrive, one at a time.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use shmfault_engine::call::{self, Args, Call, CallResult, Layout, Object};
use shmfault_engine::mail::{ANSWERED, Mailbox, POSTED};
use shmfault_engine::message::{Frames, Message, Reply, Sender};
use shmfault_engine::op::Op;
use shmfault_shim::sys;

use super::processes::Processes;
use super::recorder::Recorder;
use super::{region, tracer};
use crate::faults::machine::{Answer, Event, Simulation};
use crate::os::log::debug;
use crate::os::{self, process, thread};
use crate::space::{Attempt, Change};

/// How often the desk tidies up, and looks whether `ctl` has switched a fault on.
const IDLE: Duration = Duration::from_millis(50);

pub struct Desk {
    pub simulation: Simulation,
    pub recorder: Recorder,
    pub processes: Processes,
    /// For the main thread, which is the tracer.
    pub tracer_requests: Vec<(Ticket, Sender, tracer::Request)>,
    /// The slots whose questions are to be answered later.
    deferred: BTreeSet<usize>,
}

/// Stands for a question whose reply has been deferred.
pub struct Ticket {
    slot: usize,
    state: u32,
}

/// What travels with a message.
pub struct Enclosures {
    /// CLOCK_MONOTONIC, in nanoseconds.
    pub time: u64,
    pub layout: Layout,
    pub answer: call::Answer,
    pub frames: Frames,
}

impl Default for Enclosures {
    fn default() -> Enclosures {
        Enclosures { time: os::now(), layout: Layout::None, answer: [0; _], frames: [0; _] }
    }
}

enum Response {
    Now(Change),
    /// Once the tracer has done this.
    After(tracer::Request),
}

#[derive(Clone, Copy)]
pub struct SharedDesk(&'static Mutex<Desk>);

impl SharedDesk {
    pub fn new(simulation: Simulation, recorder: Recorder, processes: Processes) -> SharedDesk {
        let desk = Desk {
            simulation,
            recorder,
            processes,
            tracer_requests: Vec::new(),
            deferred: BTreeSet::new(),
        };
        SharedDesk(Box::leak(Box::new(Mutex::new(desk))))
    }

    pub fn lock(self) -> MutexGuard<'static, Desk> {
        thread::lock(self.0)
    }

    /// Starts the thread that answers the shim.
    pub fn open(self) -> std::io::Result<()> {
        let mailbox = self.lock().mailbox();
        thread::spawn(move || {
            let mut tidy_at = Instant::now();
            let mut tick_at = Instant::now();
            loop {
                let bell = mailbox.bell.load(Acquire);
                let mut desk = self.lock();
                desk.drain();
                if Instant::now() >= tidy_at {
                    desk.tidy_up();
                    tidy_at = Instant::now() + IDLE;
                }
                if Instant::now() >= tick_at || desk.simulation.machine.wants_tick {
                    let wait = desk.simulation.tick().min(IDLE);
                    tick_at = Instant::now() + wait;
                }
                drop(desk);
                let wait = tick_at.saturating_duration_since(Instant::now());
                let wait = wait.max(Duration::from_micros(100)).as_nanos() as u64;
                let _ = sys::futex_wait(&mailbox.bell, bell, &sys::to_timespec(wait));
            }
        })
    }

    /// For the tracer's messages, which come after all that the shims have posted.
    pub fn deliver(
        self,
        sender: &Sender,
        message: Message,
        with: &mut Enclosures,
    ) -> Reply<Vec<u8>> {
        let mut desk = self.lock();
        desk.drain();
        let change = match desk.receive(sender, message, with) {
            Response::Now(change) => change,
            Response::After(_) => Change::None,
        };
        desk.recorder.flush();
        if desk.simulation.machine.wants_tick {
            desk.mailbox().bell.fetch_add(1, Release);
            let _ = sys::futex_wake(&desk.mailbox().bell);
        }
        Reply { change, fault: desk.simulation.machine.faults.take_mark() }
    }
}

impl Desk {
    fn mailbox(&self) -> &'static Mailbox {
        &self.simulation.machine.faults.live.mailbox
    }

    /// Takes in everything that was posted before now, causes before effects.
    pub fn drain(&mut self) {
        let mailbox = self.mailbox();
        let limit = mailbox.sequence.load(Acquire);
        let mut posted = Vec::new();
        for (slot, state) in mailbox.states.iter().map(|state| state.load(Acquire)).enumerate() {
            if state & 3 == POSTED && !self.deferred.contains(&slot) {
                // SAFETY: a posted slot is the supervisor's. Whatever a target does to it, it is plain numbers.
                let sequence =
                    unsafe { (&raw const (*mailbox.envelope(slot)).sequence).read_volatile() };
                posted.push((sequence, slot, state));
            }
        }
        // Only what was drawn during the search waits. A target may have written any other number.
        let drawn = mailbox.sequence.load(Acquire).wrapping_sub(limit);
        posted.retain(|(sequence, ..)| sequence.wrapping_sub(limit) >= drawn);
        posted.sort_unstable();
        for (_, slot, state) in posted {
            self.open_envelope(Ticket { slot, state });
        }
        if mailbox.starved.load(Relaxed) != 0 {
            mailbox.starved.store(0, Release);
            let _ = sys::futex_wake(&mailbox.starved);
        }
        self.recorder.flush();
    }

    fn open_envelope(&mut self, ticket: Ticket) {
        let mailbox = self.mailbox();
        // SAFETY: see `drain`. The work is done on a copy, which no target can change.
        let envelope = unsafe { mailbox.envelope(ticket.slot).read() };
        let layout = Layout::from_index(envelope.layout).unwrap_or(Layout::None);
        let mut with = Enclosures {
            time: envelope.time,
            layout,
            answer: envelope.answer,
            frames: envelope.frames,
        };
        let message = envelope.message();
        let response = message.map(|message| self.receive(&envelope.sender, message, &mut with));
        let fault = self.simulation.machine.faults.take_mark();
        match response.filter(|_| message.is_some_and(|message| message.is_question())) {
            None => mailbox.state(ticket.slot).store(0, Release),
            Some(Response::Now(change)) => {
                self.answer(ticket, &Reply { change, fault }, with.answer)
            }
            Some(Response::After(request)) => {
                self.deferred.insert(ticket.slot);
                self.tracer_requests.push((ticket, envelope.sender, request));
                // The main thread waits for this signal.
                let _ = process::signal(process::own_pid(), libc::SIGCHLD);
            }
        }
    }

    fn answer(&self, Ticket { slot, state }: Ticket, reply: &Reply<Vec<u8>>, answer: call::Answer) {
        let mailbox = self.mailbox();
        // SAFETY: the slot is the supervisor's until its state changes, and is only written.
        let envelope = unsafe { &mut *mailbox.envelope(slot) };
        envelope.put_reply(reply);
        envelope.answer = answer;
        mailbox.state(slot).store(state | ANSWERED, Release);
        let _ = sys::futex_wake(mailbox.state(slot));
    }

    pub fn answer_deferred(&mut self, ticket: Ticket) {
        self.deferred.remove(&ticket.slot);
        self.answer(ticket, &Reply::NOTHING, [0; _]);
    }

    fn tidy_up(&mut self) {
        self.simulation.forget_vouched_objects();
        // Threads may have been killed while they held a slot.
        for state in &self.mailbox().states {
            let held = state.load(Acquire);
            if held != 0 && held & 3 != POSTED && !process::exists((held >> 2) as i32) {
                let _ = state.compare_exchange(held, 0, Relaxed, Relaxed);
            }
        }
        // Targets could wait for ever on a damaged mailbox, or fill the machine with files. Such a run
        // gets no verdict anyway.
        let is_sealed = region::is_mailbox_sealed(&self.simulation.machine.faults);
        if !is_sealed || self.simulation.check_file_count(false) {
            for child in process::descendants() {
                let _ = process::signal(child.pid, libc::SIGKILL);
            }
        }
    }

    fn receive(&mut self, sender: &Sender, message: Message, with: &mut Enclosures) -> Response {
        let Sender { pid, tid, .. } = *sender;
        let simulation = &mut self.simulation;
        simulation.machine.faults.sender = pid;
        let mut answer = Answer::of(with.layout, &mut with.answer);
        let mut change = Change::None;
        match message {
            Message::Record { call, result, fault } => {
                self.processes.saw(sender);
                let attempt = attempt(sender, call, result);
                self.recorder.record(
                    &simulation.machine,
                    &attempt,
                    fault,
                    &answer,
                    (sender, with.time, &with.frames),
                );
            }
            Message::Stack => self.recorder.sites.learn_stack(sender, &with.frames),
            Message::Fired { fault } => {
                let witnessed = simulation.machine.faults.witnessed.get_mut(usize::from(fault));
                witnessed.into_iter().for_each(|witnessed| *witnessed = true);
            }
            Message::Ordinal { fault } => {
                change =
                    Change::Return(simulation.machine.faults.next_ordinal(fault.into()) as i64);
            }
            Message::Signalled { signal } => self.processes.signalled_by_fault(sender, signal),
            Message::Hello => {
                self.processes.checked_in(sender);
                simulation.on(Event::Exec { pid });
            }
            Message::Exec { pid, path, program } => {
                self.processes.announced(sender, pid, path, program)
            }
            Message::ExecFailed => self.processes.exec_failed(sender),
            Message::TooManyMappings => self.processes.has_too_many_mappings(sender),
            Message::ChildDied { pid, signal } => {
                self.died(pid, signal, sender.step, sender.caller().exe[0]);
            }
            Message::IsForeign(call) => change = simulation.vouch_for(call.object),
            Message::Before(call) | Message::Enter(call) => {
                change = simulation.before(&attempt(sender, call, Ok(0)));
            }
            Message::After { call, result } => {
                let attempt = attempt(sender, call, result);
                change = simulation.after(&attempt, &mut answer);
                self.recorder.note_count(simulation, &attempt);
            }
            Message::Created { name } => simulation.machine.space.adopt(name),
            Message::Rewind { fd } => {
                let args = Args { fd, ..Args::default() };
                let call = Call { op: Op::Open, object: Object::None, args: &args };
                simulation.rewind(&attempt(sender, call, Ok(0)));
            }
            Message::CheckRoom => change = simulation.on(Event::CheckRoom { pid }),
            Message::BusError => {
                self.processes.got_bus_error(sender);
                simulation.on(Event::BusError { pid });
            }
            Message::Fork => _ = simulation.on(Event::Fork { pid, tid }),
            Message::TraceNextProgram { path } => {
                self.processes.saw(sender);
                return Response::After(tracer::Request::NextProgram(path.to_vec()));
            }
            Message::TraceWrites { inode } if simulation.machine.space.has_inode(inode) => {
                return Response::After(tracer::Request::Writes);
            }
            Message::TraceWrites { .. } => {}
        }
        debug!("from thread {tid}: {message:?}; answer: {change:?}");
        Response::Now(change)
    }

    /// A process has died of a signal. `step` and `exe` are a guess, for one that was never seen.
    pub fn died(&mut self, pid: i32, signal: i32, step: u16, exe: &[u8]) {
        let is_news = self.processes.died(pid, signal, step, exe);
        if is_news && signal == libc::SIGBUS {
            self.simulation.on(Event::BusError { pid });
            self.simulation.machine.faults.take_mark();
        }
    }
}

fn attempt<'a>(sender: &'a Sender, call: Call<'a>, result: CallResult) -> Attempt<'a> {
    let Sender { pid, tid, .. } = *sender;
    Attempt { call, asked_for: call.object, caller: sender.caller(), pid, tid, result }
}
