//! Runs a scenario's steps in order, until one fails.

mod child;
mod ending;
mod ready;
pub(super) mod spawn;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

pub use self::child::Inheritance;
use self::spawn::NotStarted;
use super::desk::SharedDesk;
use super::job::Job;
use super::tree::{Ended, SENT_TO_GROUP, Tree};
use crate::judge::{self, Capture, StepSoFar};
use crate::os::log::debug;
use crate::os::{process, signals};
use crate::outcome::{Cause, Ending, Outcome, RunError, StepOutcome};
use crate::scenario::{Action, Program, Text};
use crate::text;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// How often to look for what nothing announces, such as a file or the end of a daemon.
const LOOK_INTERVAL: Duration = Duration::from_millis(2);
/// The bytes of output that a run keeps for judging, for reports, and for one stream's report.
const CAPTURED: usize = 16 << 20;
const REPORTED: usize = 4 << 20;
const REPORTED_EACH: usize = 512 << 10;

pub struct Steps<'a> {
    job: &'static Job,
    desk: SharedDesk,
    tree: Tree<'a>,
    inheritance: Inheritance,
    began: Instant,
    /// By step index.
    running: BTreeMap<usize, Running>,
    /// The pipes that are still open: the step, which of its streams, and the pipe.
    pipes: Vec<(usize, usize, File)>,
    allowance: usize,
    reportable: usize,
    outcome: Outcome,
}

/// A step that started a program.
struct Running {
    pid: i32,
    started: Instant,
    ending: Option<(Ending, Instant)>,
    segfaulted: bool,
    streams: [Capture; 2],
    /// The signals that `kill` steps have sent it.
    sent: Vec<i32>,
    is_judged: bool,
    reported: Option<[Vec<u8>; 2]>,
}

impl<'a> Steps<'a> {
    pub fn new(
        job: &'static Job,
        desk: SharedDesk,
        tree: Tree<'a>,
        inheritance: Inheritance,
    ) -> Steps<'a> {
        let (began, outcome) = (Instant::now(), Outcome::default());
        Steps {
            job,
            desk,
            tree,
            inheritance,
            began,
            running: BTreeMap::new(),
            pipes: Vec::new(),
            allowance: CAPTURED,
            reportable: REPORTED,
            outcome,
        }
    }

    /// Returns whether the last step was reached.
    pub fn run(&mut self) -> Result<bool, RunError> {
        let steps = &self.job.scenario.steps;
        for (index, step) in steps.iter().enumerate() {
            if !self.outcome.failures.is_empty()
                || self.desk.lock().simulation.machine.trouble.is_some()
            {
                return Ok(false);
            }
            self.desk.lock().simulation.before_step(index);
            debug!("step {}", step.id);
            match step.action {
                Action::Run(ref program) => self.run_program(index, program)?,
                Action::Kill { step, signal } => self.kill(index, step, signal)?,
                Action::Resume { ref fault } => {
                    let faults = &self.desk.lock().simulation.machine.faults;
                    self.fault_index(fault).into_iter().for_each(|fault| faults.resume(fault));
                }
                Action::Wait { step } => {
                    self.await_end(index, step).and_then(|()| self.judge(index, step))?
                }
            }
        }
        self.await_expected_hangs()?;
        self.let_helpers_finish().map(|()| true)
    }

    fn fault_index(&self, id: &str) -> Option<usize> {
        self.job.scenario.faults.iter().position(|fault| fault.id == id)
    }

    fn deadline(&self, index: usize) -> Option<Instant> {
        let Job { scenario, options, .. } = self.job;
        let timeout = scenario.steps[index].timeout.or(options.timeout).or(scenario.timeout);
        Instant::now().checked_add(timeout.or((!options.transparent).then_some(DEFAULT_TIMEOUT))?)
    }

    fn run_program(&mut self, index: usize, program: &Program) -> Result<(), RunError> {
        let (plan, started) = (self.desk.lock().simulation.machine.faults.plan, Instant::now());
        let mut running = Running {
            pid: 0,
            started,
            ending: None,
            segfaulted: false,
            streams: Default::default(),
            sent: Vec::new(),
            is_judged: false,
            reported: None,
        };
        for (stream, text) in judge::texts_about(&self.job.scenario, index) {
            running.streams[stream].watch_for(text);
        }
        for ready in &program.ready {
            if let Some((stream, needle)) = ready::awaited_output(&ready.value) {
                running.streams[stream].watch_for(&Text::Contains(needle.into()));
            }
        }
        if self.job.options.transparent {
            // A signal that the group has had so far came too early for the command.
            self.tree.wait(&[], Some(Duration::ZERO))?;
            self.tree.passed_signals.iter_mut().for_each(|signal| *signal &= !SENT_TO_GROUP);
        }
        // Held, so that the program's check-in cannot be read before it is expected.
        let mut desk = self.desk.lock();
        match spawn::start(
            self.job,
            plan,
            index,
            program,
            self.inheritance,
            self.tree.tracer.as_mut(),
        ) {
            Ok(child) => {
                running.pid = child.pid;
                desk.processes.started(index, child.pid, child.path, child.why_it_may_escape);
                self.pipes.extend(
                    child
                        .pipes
                        .into_iter()
                        .flatten()
                        .enumerate()
                        .map(|(stream, pipe)| (index, stream, pipe)),
                );
            }
            Err(NotStarted(errno, what)) => {
                (running.ending, running.is_judged) =
                    (Some((Ending::NotStarted(errno), started)), true);
                let actual = format!("cannot {what}: {}", std::io::Error::from_raw_os_error(errno));
                self.outcome.failures.push(judge::failure(
                    &self.job.scenario,
                    index,
                    Cause::Start,
                    None,
                    "the step to start".into(),
                    actual,
                ));
            }
        }
        drop(desk);
        self.running.insert(index, running);
        // Not before now, so that the thread starts while the program is being loaded.
        if self.running.len() == 1 {
            self.desk.open().map_err(RunError::cannot("start a thread"))?;
        }
        match (self.running[&index].is_judged, program.background) {
            (true, _) => Ok(()),
            (false, true) => self.await_readiness(index, program),
            (false, false) => self.await_end(index, index).and_then(|()| self.judge(index, index)),
        }
    }

    /// Serves the run until `is_done`, looking at least once. False if the deadline came first.
    fn wait_until(
        &mut self,
        deadline: Option<Instant>,
        interval: Option<Duration>,
        is_done: impl Fn(&Steps) -> bool,
    ) -> Result<bool, RunError> {
        loop {
            self.take_endings();
            self.pass_signals_on();
            if is_done(self) {
                return Ok(true);
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let pipes: Vec<_> = self.pipes.iter().map(|(.., pipe)| pipe.as_fd()).collect();
            let ready = self.tree.wait(&pipes, left.into_iter().chain(interval).min())?;
            for pipe in (0..ready.len()).rev().filter(|pipe| ready[*pipe]) {
                self.read(pipe);
            }
            if self.job.options.transparent {
                for running in self.running.values() {
                    self.tree.mirror_stop(running.pid, self.inheritance.group);
                }
            }
            if left == Some(Duration::ZERO) {
                self.take_endings();
                return Ok(is_done(self));
            }
        }
    }

    /// Gives a wrapped command the signals that were meant for it and have not reached it.
    fn pass_signals_on(&mut self) {
        for passed in std::mem::take(&mut self.tree.passed_signals) {
            let signal = i32::from(passed & !SENT_TO_GROUP);
            // `pkill -f shmfault` reaches all that a signal to the group does, and this process too.
            let reached_group = passed & SENT_TO_GROUP != 0 && !signals::take_pending(signal);
            for (step, running) in self.running.iter().filter(|(_, it)| it.ending.is_none()) {
                self.desk.lock().processes.signalled_step(*step, signal);
                if !reached_group || process::group(running.pid) != self.inheritance.group {
                    let _ = process::signal(running.pid, signal);
                }
            }
        }
    }

    fn take_endings(&mut self) {
        for Ended { pid, ending, segfaulted, group, name } in self.tree.ended.drain(..) {
            debug!("process {pid}: {ending}");
            if let Ending::Signalled(signal) = ending {
                let leader = self.running.iter().find(|(_, running)| running.pid == group);
                let step = leader.or(self.running.last_key_value()).map_or(0, |(step, _)| *step);
                let mut desk = self.desk.lock();
                desk.drain();
                desk.died(pid, signal, step as u16, &name);
            }
            if let Some(running) = self
                .running
                .values_mut()
                .rev()
                .find(|running| running.pid == pid && running.ending.is_none())
            {
                (running.ending, running.segfaulted) = (Some((ending, Instant::now())), segfaulted);
            }
        }
    }

    /// Reads once from a pipe, and closes it at its end. Returns how much there was.
    fn read(&mut self, pipe: usize) -> usize {
        let (mut buffer, (step, stream, file)) = ([0; 32 << 10], &mut self.pipes[pipe]);
        match (file.read(&mut buffer), self.running.get_mut(step)) {
            (Ok(len @ 1..), Some(running)) => {
                running.streams[*stream].push(&buffer[..len], &mut self.allowance);
                return len;
            }
            (Ok(_), _) => _ = self.pipes.remove(pipe),
            (Err(_), _) => {}
        }
        0
    }

    /// Reads what a step has written so far. Its daemons may keep its pipes open, and write on.
    fn read_pending(&mut self, step: usize) {
        for pipe in (0..self.pipes.len()).rev() {
            let mut left = if self.pipes[pipe].0 == step {
                rustix::io::ioctl_fionread(&self.pipes[pipe].2).unwrap_or(0) as usize
            } else {
                0
            };
            while left > 0 {
                left = Some(self.read(pipe))
                    .filter(|len| *len > 0)
                    .map_or(0, |len| left.saturating_sub(len));
            }
        }
    }

    /// Judges what the step `index` expects of `step`, and once that has ended what it expects itself.
    fn judge(&mut self, index: usize, step: usize) -> Result<(), RunError> {
        self.read_pending(step);
        let mut desk = self.desk.lock();
        desk.drain();
        let Some(running) = self.running.get_mut(&step).filter(|_| !self.job.options.transparent)
        else {
            return Ok(());
        };
        let ending = running.ending.map(|(ending, _)| ending);
        let is_due = ending.is_some() && !std::mem::replace(&mut running.is_judged, true);
        let mut observed = StepSoFar {
            step,
            ending,
            segfaulted: running.segfaulted,
            sent: &running.sent,
            streams: &mut running.streams,
            journal: &desk.recorder.journal,
        };
        self.outcome.failures.extend(judge::judge_step(
            &self.job.scenario,
            (index != step).then_some(index),
            is_due,
            &mut observed,
        )?);
        let is_named_later =
            judge::steps_about(&self.job.scenario, step).any(|(later, _)| later > index);
        if running.is_judged && !is_named_later {
            self.close_streams(step);
        }
        Ok(())
    }

    fn close_streams(&mut self, step: usize) {
        if let Some(running) =
            self.running.get_mut(&step).filter(|running| running.reported.is_none())
        {
            let reported = running.streams.each_mut().map(|stream| {
                stream.close(self.reportable.min(REPORTED_EACH), &mut self.allowance)
            });
            self.reportable = self.reportable.saturating_sub(reported.iter().map(Vec::len).sum());
            running.reported = Some(reported);
        }
    }

    /// Ends every process, and judges the background steps that nothing has waited for.
    pub fn finish(mut self) -> Result<Outcome, RunError> {
        let _ = self.wait_until(Some(Instant::now()), None, |steps| {
            steps.running.values().all(|running| running.ending.is_some())
        });
        for running in self.running.values_mut() {
            running.ending.get_or_insert((Ending::Stopped, Instant::now()));
        }
        let killed = self.tree.kill(|_| true);
        // These have no say in how a step ended, but they may have crashed before.
        self.take_endings();
        killed.pids.iter().for_each(|pid| self.desk.lock().processes.excuse(*pid));
        if self.job.options.transparent && !killed.pids.is_empty() {
            let count = killed.pids.len();
            self.outcome.notes.push(format!(
                "ended {count} process{} that the command left running",
                if count == 1 { "" } else { "es" }
            ));
        }
        if !killed.immune.is_empty() {
            let pids = text::some_of(killed.immune.iter().map(i32::to_string), 10);
            return Err(RunError::Tool(format!(
                "cannot end the run's processes that gained privileges: {pids}"
            )));
        }
        // After a failure the other steps were cut short, so nothing can be expected of them.
        let is_cut_short = !self.outcome.failures.is_empty();
        for step in self.running.keys().copied().collect::<Vec<_>>() {
            self.read_pending(step);
            if !self.running[&step].is_judged && !is_cut_short {
                self.judge(step, step)?;
            }
            self.close_streams(step);
        }
        let began = self.began;
        let report = |(index, running): (usize, Running)| {
            let ((ending, ended), [stdout, stderr]) = (running.ending?, running.reported?);
            let id = self.job.scenario.steps[index].id.clone();
            Some(StepOutcome {
                id,
                ending,
                segfaulted: running.segfaulted,
                crashed: self.desk.lock().processes.has_crashed(running.pid),
                started: running.started - began,
                duration: ended - running.started,
                stdout,
                stderr,
            })
        };
        Ok(Outcome { steps: self.running.into_iter().filter_map(report).collect(), ..self.outcome })
    }
}
