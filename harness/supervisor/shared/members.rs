//! The host's side of the members: who has joined, what they report, and who is the last.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use shmfault_engine::plan::Features;
use shmfault_shim::program::Program as Sort;

use super::address;
use super::terms::Terms;
use super::wire::{self, Admission, News, Verdict, Welcome};
use crate::judge::{self, Why};
use crate::os::process;
use crate::outcome::{Ending, Outcome, RunError, StepOutcome};
use crate::supervisor::desk::SharedDesk;
use crate::supervisor::job::Job;
use crate::supervisor::steps::spawn;
use crate::supervisor::tree::Tree;
use crate::supervisor::{observe, recovery};

/// A short command may be over before those that were started with it have joined. So a machine
/// lives at least this long, and up to the second time while a launcher's ranks are missing.
const SHORTEST_LIFE: Duration = Duration::from_millis(250);
const WAIT_FOR_RANKS: Duration = Duration::from_secs(5);
/// How long one member may hold up the others in the middle of a message.
const PATIENCE: Duration = Duration::from_secs(10);
/// Every member's command is the run's one step.
const STEP: usize = 0;

pub struct Members<'a> {
    job: &'static Job,
    desk: SharedDesk,
    tree: Tree<'a>,
    listener: &'a UnixListener,
    began: Instant,
    present: Vec<Member>,
    /// The member that is the last, unless another comes.
    leaving: Option<(Member, StepOutcome)>,
    ever_joined: usize,
    expected: usize,
    /// Whether a deputy has died, so that its processes may still run.
    has_strays: bool,
}

struct Member {
    stream: UnixStream,
    wrapper: i32,
    deputy: i32,
    /// Zero until it starts.
    command: i32,
}

impl Member {
    /// One whose wrapper has been killed is on its way out, and could pass no verdict on.
    fn is_alive(&self) -> bool {
        !process::has_ended(self.wrapper)
    }
}

impl<'a> Members<'a> {
    pub fn new(
        job: &'static Job,
        desk: SharedDesk,
        tree: Tree<'a>,
        listener: &'a UnixListener,
    ) -> Members<'a> {
        Members {
            job,
            desk,
            tree,
            listener,
            began: Instant::now(),
            present: Vec::new(),
            leaving: None,
            ever_joined: 0,
            expected: 0,
            has_strays: false,
        }
    }

    /// Returns when no member is left.
    pub fn serve(&mut self) -> Result<(), RunError> {
        self.desk.open().map_err(RunError::cannot("start a thread"))?;
        loop {
            while let Ok((stream, _)) = self.listener.accept() {
                self.admit(stream);
            }
            if self.leaving.is_some() && self.present.iter().any(Member::is_alive) {
                self.dismiss_early();
            }
            let limit = self.present.is_empty().then(|| self.time_for_latecomers());
            if limit == Some(Duration::ZERO) {
                return Ok(());
            }
            let streams = self.present.iter().map(|member| member.stream.as_fd());
            let watched: Vec<_> = streams.chain([self.listener.as_fd()]).collect();
            let ready = self.tree.wait(&watched, limit)?;
            for ended in std::mem::take(&mut self.tree.ended) {
                if let Ending::Signalled(signal) = ended.ending {
                    self.died(ended.pid, signal, &ended.name);
                }
            }
            for index in (0..self.present.len()).rev().filter(|index| ready[*index]) {
                self.hear(index);
            }
        }
    }

    /// Ends what dead deputies have left. Returns the member that is to hear the verdict.
    pub fn finish(mut self) -> Option<(UnixStream, StepOutcome)> {
        if self.has_strays {
            recovery::end_targets(&self.job.folder.path, || _ = self.tree.reap());
        }
        self.leaving.map(|(member, step)| (member.stream, step))
    }

    /// Whether it has had members, and none is alive.
    fn is_deserted(&self) -> bool {
        let mut members = self.present.iter().chain(self.leaving.iter().map(|(member, _)| member));
        self.ever_joined > 0 && !members.any(Member::is_alive)
    }

    fn time_for_latecomers(&self) -> Duration {
        let life = match self.leaving {
            None => Duration::ZERO,
            Some(_) if self.is_deserted() => Duration::ZERO,
            Some(_) if self.ever_joined < self.expected => WAIT_FOR_RANKS,
            Some(_) => SHORTEST_LIFE,
        };
        life.saturating_sub(self.began.elapsed())
    }

    fn admit(&mut self, stream: UnixStream) {
        let Some(deputy) = address::own_peer(&stream) else { return };
        if self.is_deserted() {
            // It must not inherit the dead members' counts. It knocks until the name is free.
            return;
        }
        let _ = stream.set_read_timeout(Some(PATIENCE));
        let _ = stream.set_write_timeout(Some(PATIENCE));
        let refuse = |why: &str| {
            let refusal = format!("cannot join {}: {why}", self.job.scenario.name);
            wire::send(&stream, &Admission::Err(RunError::Usage(refusal)));
        };
        let terms: Terms = match wire::receive(&stream) {
            Ok(terms) => terms,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return refuse("it is run by another version of shmfault");
            }
            Err(_) => return,
        };
        if let Some(obstacle) = terms.obstacle(self.job) {
            return refuse(&obstacle);
        }
        let features = self.desk.lock().simulation.machine.faults.plan.head.features;
        let welcome = Welcome {
            host: process::own_pid(),
            folder: self.job.folder.clone(),
            always_traces: features.has(Features::ALWAYS_TRACE),
        };
        wire::send(&stream, &Admission::Ok(welcome));
        process::add_deputy(deputy);
        self.present.push(Member { stream, wrapper: terms.wrapper, deputy, command: 0 });
        self.ever_joined += 1;
        self.expected = self.expected.max(terms.party);
    }

    fn hear(&mut self, index: usize) {
        match wire::receive(&self.present[index].stream) {
            Ok(News::Starting { path, sort }) => self.expect(index, path, Sort::from_index(sort)),
            Ok(News::Signalled(signal)) => self.desk.lock().processes.signalled_step(STEP, signal),
            Ok(News::Died { pid, signal, name }) => self.died(pid, signal, &name),
            Ok(News::Leaving { step, killed }) => self.leave(index, step, &killed),
            Err(_) => {
                self.has_strays = true;
                self.leave(index, None, &[self.present[index].command]);
            }
        }
    }

    /// Gets ready for a member's command, and lets it start.
    fn expect(&mut self, index: usize, path: Vec<u8>, sort: Sort) {
        let member = &mut self.present[index];
        let Some(child) = process::children(member.deputy).pop() else {
            // It has been killed, or cannot be seen. In neither case may it go on.
            let _ = member.stream.shutdown(std::net::Shutdown::Both);
            return;
        };
        member.command = child.pid;
        let plan = self.desk.lock().simulation.machine.faults.plan;
        let why_it_may_escape = match self.tree.tracer.as_mut().filter(|_| sort.needs_tracer(plan))
        {
            Some(tracer) => spawn::seize(tracer, child.pid, STEP, sort),
            None => Some(Why::of(sort)),
        };
        self.desk.lock().processes.started(STEP, child.pid, path, why_it_may_escape);
        let _ = member.stream.write_all(&[0]);
    }

    fn died(&self, pid: i32, signal: i32, name: &[u8]) {
        let mut desk = self.desk.lock();
        desk.drain();
        desk.died(pid, signal, STEP as u16, name);
    }

    fn leave(&mut self, index: usize, mut step: Option<StepOutcome>, killed: &[i32]) {
        let member = self.present.remove(index);
        process::remove_deputy(member.deputy);
        let mut desk = self.desk.lock();
        desk.drain();
        killed.iter().for_each(|pid| desk.processes.excuse(*pid));
        if let Some(step) = &mut step {
            step.crashed = desk.processes.has_crashed(member.command);
            if let Ending::NotStarted(_) = step.ending {
                desk.processes.never_started(member.command);
            }
        }
        drop(desk);
        if let Some(step) = step {
            self.dismiss_early();
            self.leaving = Some((member, step));
        }
    }

    /// Lets the leaving member go, as it is not the last. It is judged on what is certain already.
    fn dismiss_early(&mut self) {
        let Some((member, step)) = self.leaving.take() else { return };
        let scenario = &self.job.scenario;
        let mut outcome = Outcome { name: scenario.name.clone(), ..Outcome::default() };
        let mut desk = self.desk.lock();
        let escapes = Vec::from_iter(desk.processes.escape_of(member.command));
        judge::conclude(
            scenario,
            &observe(self.job, &desk, false, escapes, Vec::new()),
            &mut outcome,
        );
        let trouble = desk.simulation.machine.trouble.clone();
        drop(desk);
        let mut counts = scenario.faults.iter().zip(&outcome.faults);
        if counts.any(|(fault, counted)| counted.enabled && counted.fired < *fault.fires.start()) {
            let note = "goes on, and its last member judges the faults that have yet to fire";
            outcome.notes.push(format!("{} {note}", scenario.name));
        }
        outcome.steps.push(step);
        let verdict: Verdict = trouble.map(RunError::Tool).map_or(Ok(outcome), Err);
        wire::send(&member.stream, &verdict);
    }
}
