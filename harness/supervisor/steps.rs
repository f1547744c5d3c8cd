//! Runs a scenario's steps in order, until one fails.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use libc::{SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use shmfault_engine::glob;
use shmfault_engine::region::RUN_VARIABLE;

use super::capture::Capture;
use super::desk::SharedDesk;
use super::spawn::{self, Inheritance, NotStarted};
use super::tree::Tree;
use crate::kernel::process::{self, Descendant};
use crate::kernel::{shm_folder, signals, system_v};
use crate::outcome::{Cause, Ending, Outcome, StepOutcome};
use crate::report::words;
use crate::run::RunError;
use crate::run::job::Job;
use crate::scenario::{Action, Program, Ready, Text};
use crate::verdict::{self, Observed};
use crate::vocabulary;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a file or an object is looked for. Nothing announces those in every case.
const READY_INTERVAL: Duration = Duration::from_millis(2);
/// The bytes of output that a run keeps for judging, for reports, and for one stream's report.
const CAPTURED: usize = 16 << 20;
const REPORTED: usize = 4 << 20;
const REPORTED_EACH: usize = 512 << 10;

pub struct Steps<'a> {
    job: &'static Job<'static>,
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
            if !self.outcome.failures.is_empty() || self.desk.lock().machine.trouble.is_some() {
                return Ok(false);
            }
            self.desk.lock().machine.plant_before(index);
            match step.action {
                Action::Run(ref program) => self.run_program(index, program)?,
                Action::Kill { step, signal } => self.kill(index, step, signal)?,
                Action::Wait { step } => {
                    self.await_end(index, step).and_then(|()| self.judge(index, step))?
                }
            }
        }
        Ok(true)
    }

    fn deadline(&self, index: usize) -> Option<Instant> {
        let (scenario, options) = (self.job.scenario, self.job.options);
        let timeout = scenario.steps[index].timeout.or(options.timeout).or(scenario.timeout);
        Instant::now().checked_add(timeout.or((!options.transparent).then_some(DEFAULT_TIMEOUT))?)
    }

    fn run_program(&mut self, index: usize, program: &Program) -> Result<(), RunError> {
        let (plan, started) = (self.desk.lock().machine.faults.plan, Instant::now());
        let mut running = Running {
            pid: 0,
            started,
            ending: None,
            streams: Default::default(),
            sent: Vec::new(),
            is_judged: false,
            reported: None,
        };
        for (stream, text) in verdict::texts_about(self.job.scenario, index) {
            running.streams[stream].watch_for(text);
        }
        for ready in &program.ready {
            if let Some((stream, needle)) = awaited_output(&ready.value) {
                running.streams[stream].watch_for(&Text::Contains(needle.into()));
            }
        }
        // Held, so that the program's check-in cannot be read before it is expected.
        let mut desk = self.desk.lock();
        match spawn::start(self.job, plan, index, program, self.inheritance) {
            Ok(child) => {
                running.pid = child.pid;
                desk.reach.started(index, child.pid, child.path, child.kind);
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
                self.outcome.failures.push(verdict::failure(
                    self.job.scenario,
                    index,
                    Cause::Start,
                    None,
                    "the step to start".into(),
                    actual,
                ));
            }
        }
        drop(desk);
        // Not before now, so that the thread starts while the program is being loaded.
        if self.running.is_empty() {
            self.running.insert(index, running);
            self.desk.open().map_err(RunError::cannot("start a thread"))?;
        } else {
            self.running.insert(index, running);
        }
        match (self.running[&index].is_judged, program.background) {
            (true, _) => Ok(()),
            (false, true) => self.await_readiness(index, program),
            (false, false) => self.await_end(index, index).and_then(|()| self.judge(index, index)),
        }
    }

    fn await_readiness(&mut self, index: usize, program: &Program) -> Result<(), RunError> {
        let (deadline, folder) = (self.deadline(index), spawn::folder_of(self.job, program));
        for ready in &program.ready {
            let is_ready = |steps: &Steps| match (&ready.value, awaited_output(&ready.value)) {
                (_, Some((stream, needle))) => {
                    steps.running[&index].streams[stream].has_seen(needle.as_bytes())
                }
                (Ready::File(path), _) => {
                    folder.join(spawn::expand(steps.job, path.as_os_str())).exists()
                }
                (Ready::Object(object), _) => steps.has_object(object),
                _ => false,
            };
            // A program that daemonises exits with 0, and its daemon may still become ready.
            let is_over = |steps: &Steps| match steps.running[&index].ending {
                Some((Ending::Exited(0), _)) => Tree::members(steps.belongs_to(index)).is_empty(),
                ending => ending.is_some(),
            };
            self.wait_until(deadline, Some(READY_INTERVAL), |steps| {
                is_ready(steps) || is_over(steps)
            })?;
            self.read_pending(index);
            if !is_ready(self) {
                let actual = self.running[&index]
                    .ending
                    .map_or("the timeout came first".into(), |(ending, _)| {
                        format!("it ended first, with {ending}")
                    });
                let expected = format!(
                    "the step to become ready: {}",
                    verdict::describe_readiness(&ready.value)
                );
                self.outcome.failures.push(verdict::failure(
                    self.job.scenario,
                    index,
                    Cause::Start,
                    ready.place.as_ref(),
                    expected,
                    actual,
                ));
                self.running.entry(index).and_modify(|running| running.is_judged = true);
                break;
            }
        }
        Ok(())
    }

    /// Whether the run has an object with this key, or with a name that matches.
    fn has_object(&self, object: &str) -> bool {
        use shmfault_engine::call::Object;
        let desk = self.desk.lock();
        let is_ours = |object| !desk.machine.ledger.is_foreign(object);
        let has_key = |key| {
            system_v::segment_by_key(key).is_some_and(|id| is_ours(Object::Segment { key, id }))
                || system_v::semaphores_by_key(key)
                    .is_some_and(|id| is_ours(Object::Semaphores { key, id }))
        };
        let (pattern, negated) =
            object.strip_prefix('!').map_or((object, false), |pattern| (pattern, true));
        let matches = |name: &[u8]| {
            [Some(name), name.strip_prefix(b"sem.")]
                .into_iter()
                .flatten()
                .any(|name| glob::matches(pattern.as_bytes(), name))
        };
        vocabulary::number::key(object).is_ok_and(has_key)
            || shm_folder::names().iter().any(|name| {
                matches(name) != negated && !desk.machine.ledger.is_foreign(Object::Name(name))
            })
    }

    /// Recognises a step's processes, also those that have left their parent.
    fn belongs_to(&self, step: usize) -> impl Fn(Descendant) -> bool + use<> {
        let (desk, root) = (self.desk, self.running[&step].pid);
        let has_ended = self.running[&step].ending.is_some();
        desk.lock().drain();
        move |child| {
            let by_group = || {
                rustix::process::getpgid(rustix::process::Pid::from_raw(child.pid))
                    .is_ok_and(|group| group.as_raw_nonzero().get() == root)
            };
            let by_variable = || {
                process::variable(child.pid, RUN_VARIABLE)
                    .is_some_and(|value| value.starts_with(format!("{step}:").as_bytes()))
            };
            child.parent == process::own_pid()
                && (child.pid == root && !has_ended
                    || desk
                        .lock()
                        .reach
                        .step_of(child.pid)
                        .map_or_else(|| by_group() || by_variable(), |seen| seen == step))
        }
    }

    fn kill(&mut self, index: usize, step: usize, signal: i32) -> Result<(), RunError> {
        self.wait_until(Some(Instant::now()), None, |_| false)?;
        let (pid, has_ended) = (self.running[&step].pid, self.running[&step].ending.is_some());
        self.running.entry(step).and_modify(|running| running.sent.push(signal));
        let (belongs, ends_it) = (
            self.belongs_to(step),
            matches!(signal, SIGTERM | SIGINT | SIGQUIT) || signals::would_end(pid, signal),
        );
        if signal == SIGKILL {
            self.tree.kill(belongs);
            self.take_endings();
        } else if has_ended {
            // What is left of it are daemons.
            process::descendants()
                .into_iter()
                .filter(|child| belongs(*child))
                .for_each(|child| _ = process::signal(child.pid, signal));
            if matches!(signal, SIGTERM | SIGINT | SIGQUIT) {
                self.wait_until(self.deadline(index), Some(READY_INTERVAL), |_| {
                    Tree::members(&belongs).is_empty()
                })?;
            }
        } else {
            let _ = process::signal(-pid, signal).or_else(|_| process::signal(pid, signal));
            if ends_it {
                self.await_end(index, step)?;
            }
        }
        self.judge(index, step)
    }

    /// Waits for `step`'s program to end, within the timeout of the step `index`.
    fn await_end(&mut self, index: usize, step: usize) -> Result<(), RunError> {
        let has_own = self.job.scenario.steps[index].timeout.is_some();
        if !self.wait_until(self.deadline(if has_own { index } else { step }), None, |steps| {
            steps.running[&step].ending.is_some()
        })? {
            let belongs = self.belongs_to(step);
            self.running
                .entry(step)
                .and_modify(|running| running.ending = Some((Ending::TimedOut, Instant::now())));
            self.tree.kill(belongs);
        }
        Ok(())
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
            if is_done(self) {
                return Ok(true);
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let pipes: Vec<_> = self.pipes.iter().map(|(.., pipe)| pipe.as_fd()).collect();
            let ready = self.tree.wait(&pipes, left.into_iter().chain(interval).min())?;
            for pipe in (0..ready.len()).rev().filter(|pipe| ready[*pipe]) {
                self.read(pipe);
            }
            for signal in std::mem::take(&mut self.tree.passed_signals) {
                self.take_endings();
                self.running
                    .values()
                    .filter(|running| running.ending.is_none())
                    .for_each(|running| _ = process::signal(running.pid, signal));
            }
            if left == Some(Duration::ZERO) {
                self.take_endings();
                return Ok(is_done(self));
            }
        }
    }

    fn take_endings(&mut self) {
        for (pid, ending) in self.tree.ended.drain(..) {
            if let Some(running) = self
                .running
                .values_mut()
                .rev()
                .find(|running| running.pid == pid && running.ending.is_none())
            {
                running.ending = Some((ending, Instant::now()));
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
        let mut observed = Observed {
            step,
            ending,
            sent: &running.sent,
            streams: &mut running.streams,
            journal: &desk.journal,
        };
        self.outcome.failures.extend(verdict::judge_step(
            self.job.scenario,
            (index != step).then_some(index),
            is_due,
            &mut observed,
        )?);
        let is_named_later = self.job.scenario.steps[index + 1..]
            .iter()
            .any(|later| verdict::named_by(later) == Some(step));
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
        if self.job.options.transparent && !killed.pids.is_empty() {
            let count = killed.pids.len();
            self.outcome.notes.push(format!(
                "ended {count} process{} that the command left running",
                if count == 1 { "" } else { "es" }
            ));
        }
        if !killed.immune.is_empty() {
            let pids = words::some_of(killed.immune.iter().map(i32::to_string), 10);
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
                started: running.started - began,
                duration: ended - running.started,
                stdout,
                stderr,
            })
        };
        Ok(Outcome { steps: self.running.into_iter().filter_map(report).collect(), ..self.outcome })
    }
}

/// The stream and the text that a readiness condition waits for, if it waits for output.
fn awaited_output(ready: &Ready) -> Option<(usize, &str)> {
    match ready {
        Ready::Stdout(text) => Some((0, text)),
        Ready::Stderr(text) => Some((1, text)),
        Ready::File(_) | Ready::Object(_) => None,
    }
}
