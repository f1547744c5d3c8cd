//! Running a suite, and turning what happens into events.

use std::ffi::OsString;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use super::{Entry, Suite, pool};
use crate::Options;
use crate::outcome::{Cause, Failure};
use crate::report::{Case, Event, Record, Reporter, Summary, words};
use crate::run::{self, RunError, interrupt};

/// How to run a suite.
#[derive(Clone, Debug)]
pub struct Plan {
    pub options: Options,
    pub jobs: usize,
    /// How often each scenario runs.
    pub repeat: u64,
    /// Start nothing more after a failure.
    pub fail_fast: bool,
    /// A skip is a failure.
    pub no_skip: bool,
    /// The command that runs one scenario again, but for its seed and its file.
    pub replay: Vec<OsString>,
    /// Remarks for the reports.
    pub notices: Vec<String>,
}

/// How a suite ended.
#[derive(Debug, Default)]
pub struct Conclusion {
    pub summary: Summary,
    /// Whether the machine or the tool caused an error. Other errors are the user's.
    pub tool_error: bool,
    /// Why reporters gave up. The first to do so stops the suite.
    pub report_errors: Vec<io::Error>,
}

/// Hands each event to every reporter that still works.
struct Stream {
    reporters: Vec<Box<dyn Reporter>>,
    conclusion: Conclusion,
}

impl Stream {
    fn send(&mut self, event: Event<'_>) {
        let errors = &mut self.conclusion.report_errors;
        self.reporters.retain_mut(|to| to.report(event).map_err(|why| errors.push(why)).is_ok());
    }
}

impl Suite {
    /// Runs every scenario. Each outcome is dropped as soon as it is reported.
    pub fn run(&self, plan: &Plan, reporters: Vec<Box<dyn Reporter>>) -> Conclusion {
        let began = Instant::now();
        let runs = plan.repeat.saturating_mul(self.len() as u64);
        let jobs = runs.min(plan.jobs as u64).max(1) as usize;
        let mut stream = Stream { reporters, conclusion: Conclusion::default() };
        stream.send(Event::Started { runs, jobs });
        plan.notices.iter().for_each(|notice| stream.send(Event::Notice(notice)));

        let stream = Mutex::new(stream);
        let lock = || crate::os::thread::lock(&stream);
        let round = |repeat| self.entries.iter().map(move |entry| (entry, repeat));
        pool::run((1..=plan.repeat).flat_map(round), jobs, |(entry, repeat)| {
            let case = Case {
                name: entry.name.clone(),
                file: entry.path.to_string_lossy().into_owned(),
                repeat: (plan.repeat > 1).then_some(repeat),
            };
            lock().send(Event::Running(&case));
            let mut record = Record { case, ..Record::default() };
            match self.execute(entry, plan, &mut record) {
                Ok(()) => {}
                Err(RunError::Interrupted) => return ControlFlow::Break(()),
                Err(error) => {
                    lock().conclusion.tool_error |= matches!(error, RunError::Tool(_));
                    record.error = Some(error.to_string());
                }
            }
            record.replay = replay(plan, &entry.path, record.outcome.seed.or(plan.options.seed));

            let mut stream = lock();
            stream.conclusion.summary.count(record.status());
            stream.send(Event::Finished(&record));
            let is_unheard = !stream.conclusion.report_errors.is_empty();
            if is_unheard || plan.fail_fast && record.status().is_bad() {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });

        let mut stream = stream.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut summary = stream.conclusion.summary.clone();
        summary.not_run = runs - summary.finished();
        summary.duration = began.elapsed();
        summary.interrupted = interrupt::caught();
        stream.send(Event::Ended(&summary));
        Conclusion { summary, ..stream.conclusion }
    }

    fn execute(&self, entry: &Entry, plan: &Plan, record: &mut Record) -> Result<(), RunError> {
        let scenario = match &entry.kept {
            Some(scenario) => (**scenario).clone(),
            None => self.read(&entry.path).map_err(|why| RunError::Usage(why.to_string()))?,
        };
        record.description.clone_from(&scenario.description);
        record.outcome = run::execute(&scenario, &plan.options)?;
        if let Some(reason) = record.outcome.skipped.take_if(|_| plan.no_skip) {
            record.outcome.failures.push(Failure {
                cause: Cause::Start,
                place: None,
                step: None,
                expected: "the scenario to run (--no-skip)".into(),
                actual: format!("skipped: {reason}"),
                calls: Vec::new(),
            });
        }
        Ok(())
    }
}

fn replay(plan: &Plan, file: &Path, seed: Option<u64>) -> String {
    let mut command = plan.replay.clone();
    if plan.no_skip {
        command.push("--no-skip".into());
    }
    if let Some(seed) = seed {
        command.extend(["--seed".into(), seed.to_string().into()]);
    }
    if file.as_os_str().as_bytes().starts_with(b"-") {
        command.push("--".into());
    }
    command.push(file.into());
    words::shell_command(command)
}
