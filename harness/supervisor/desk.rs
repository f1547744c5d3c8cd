//! Where the messages of both back ends arrive, one at a time.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use shmfault_engine::mail::{ANSWERED, Mailbox, Message, POSTED, Reply, Topic};
use shmfault_engine::plan::Plan;
use shmfault_shim::sys;

use super::region;
use crate::kernel::{process, thread};
use crate::machine::{Asked, Machine};
use crate::run::job::Job;
use crate::seccomp;
use crate::verdict::journal::Journal;
use crate::verdict::reach::Reach;

pub struct Desk {
    pub job: &'static Job<'static>,
    pub machine: Machine,
    pub journal: Journal,
    pub reach: Reach,
    /// Until seccomp is first needed, what makes its plan.
    seccomp_plan: Option<Box<dyn Fn() -> &'static Plan + Send>>,
    /// By thread, the attach count just after the call that is about to be recorded.
    counts: HashMap<i32, u64>,
}

#[derive(Clone, Copy)]
pub struct SharedDesk(&'static Mutex<Desk>);

/// The process has one desk, which hands itself to the threads that it starts.
static DESK: OnceLock<SharedDesk> = OnceLock::new();

impl SharedDesk {
    pub fn new(desk: Desk) -> SharedDesk {
        *DESK.get_or_init(|| SharedDesk(Box::leak(Box::new(Mutex::new(desk)))))
    }

    pub fn lock(self) -> MutexGuard<'static, Desk> {
        thread::lock(self.0)
    }

    /// Starts the thread that answers the shim.
    pub fn open(self) -> std::io::Result<()> {
        let mailbox = self.lock().mailbox();
        thread::spawn(move || {
            let mut due = Instant::now();
            loop {
                let bell = mailbox.bell.load(Acquire);
                let mut desk = self.lock();
                desk.drain();
                if Instant::now() >= due {
                    desk.free_abandoned_slots();
                    desk.end_if_lost();
                    due = Instant::now() + desk.machine.tick();
                }
                drop(desk);
                let wait =
                    due.saturating_duration_since(Instant::now()).max(Duration::from_micros(100));
                let _ =
                    sys::futex_wait(&mailbox.bell, bell, &sys::to_timespec(wait.as_nanos() as u64));
            }
        })
    }
}

impl Desk {
    pub fn new(
        job: &'static Job,
        machine: Machine,
        seccomp_plan: Box<dyn Fn() -> &'static Plan + Send>,
    ) -> Desk {
        let journal = Journal::new(job, machine.faults.plan.head.started);
        Desk {
            job,
            machine,
            journal,
            reach: Reach::new(job),
            seccomp_plan: Some(seccomp_plan),
            counts: HashMap::new(),
        }
    }

    fn mailbox(&self) -> &'static Mailbox {
        &self.machine.faults.live.mailbox
    }

    /// Takes in everything that was posted before now, causes before effects.
    pub fn drain(&mut self) {
        let mailbox = self.mailbox();
        let limit = mailbox.sequence.load(Acquire);
        let mut posted = Vec::new();
        for (slot, state) in mailbox
            .states
            .iter()
            .map(|state| state.load(Acquire))
            .enumerate()
            .filter(|(_, state)| state & 3 == POSTED)
        {
            // SAFETY: a posted slot is the supervisor's. Whatever a target does to it, it is plain numbers.
            let sequence =
                unsafe { (&raw const (*mailbox.message(slot)).sequence).read_volatile() };
            posted.push((sequence, slot, state));
        }
        // Only what was drawn during the search waits. A target may have written any other number.
        let drawn = mailbox.sequence.load(Acquire).wrapping_sub(limit);
        posted.retain(|(sequence, ..)| sequence.wrapping_sub(limit) >= drawn);
        posted.sort_unstable();
        for (_, slot, state) in posted {
            // SAFETY: as above. The work is done on a copy, which no target can change.
            let mut message = unsafe { mailbox.message(slot).read() };
            if self.receive(&mut message) {
                // SAFETY: as above.
                unsafe { mailbox.message(slot).write(message) };
                mailbox.state(slot).store(state | ANSWERED, Release);
                let _ = sys::futex_wake(mailbox.state(slot));
            } else {
                mailbox.state(slot).store(0, Release);
            }
        }
        if mailbox.starved.load(Relaxed) != 0 {
            mailbox.starved.store(0, Release);
            let _ = sys::futex_wake(&mailbox.starved);
        }
        self.journal.flush();
    }

    /// Targets could wait for ever on a damaged mailbox, or fill the machine with files. Such a run
    /// gets no verdict anyway.
    fn end_if_lost(&mut self) {
        if !region::is_mailbox_sealed(&self.machine.faults) || self.machine.check_file_count(false)
        {
            process::descendants()
                .iter()
                .for_each(|child| _ = process::signal(child.pid, libc::SIGKILL));
        }
    }

    /// Takes back the slots of threads that were killed while they held one.
    fn free_abandoned_slots(&self) {
        for state in &self.mailbox().states {
            let held = state.load(Acquire);
            if held != 0 && held & 3 != POSTED && !process::exists((held >> 2) as i32) {
                let _ = state.compare_exchange(held, 0, Relaxed, Relaxed);
            }
        }
    }

    /// Acts on a message. If it is a question, it is answered in place and the result is true.
    pub fn receive(&mut self, message: &mut Message) -> bool {
        let Some(topic) = Topic::from_index(message.topic) else { return false };
        match topic {
            Topic::Record => self.record(message),
            Topic::Stack => self.journal.places.learn_stack(message),
            Topic::Fired => self
                .machine
                .faults
                .witnessed
                .get_mut(usize::from(message.fault))
                .into_iter()
                .for_each(|seen| *seen = true),
            Topic::Hello | Topic::Exec | Topic::ExecFailed | Topic::TooManyMappings => {
                self.reach.receive(topic, message);
                if topic == Topic::Hello {
                    self.machine.on_exec(message.pid);
                }
            }
            Topic::Listen => {
                message.reply = self.listen().map_or_else(
                    |error| Reply::fail(error.raw_os_error().unwrap_or(libc::EIO)),
                    |()| Reply::NOTHING,
                )
            }
            _ => {
                self.machine.answer(topic, message);
                if topic == Topic::After && self.job.options.keep_calls > 0 {
                    let count =
                        Asked::from(message).and_then(|asked| self.machine.peek_count(asked));
                    self.counts.extend(count.map(|count| (message.tid, count)));
                }
            }
        }
        topic.is_question()
    }

    fn record(&mut self, message: &Message) {
        let Some(asked) = Asked::from(message) else { return };
        let faults = self.machine.faults.all;
        let refusing = self.machine.govern(asked);
        let fault = faults.get(usize::from(message.fault)).or(refusing.map(|index| &faults[index]));
        self.reach.saw(message.pid, message.step);
        self.journal.record(message, asked, fault, self.counts.remove(&message.tid));
    }

    fn listen(&mut self) -> std::io::Result<()> {
        if let (Some(make_plan), Some(desk)) = (&self.seccomp_plan, DESK.get()) {
            seccomp::start(*desk, self.job, make_plan(), self.machine.faults.live)?;
            self.seccomp_plan = None;
        }
        Ok(())
    }
}
