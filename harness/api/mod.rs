//! Scenarios from a `#[test]`.

mod assert;

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

pub use assert::Assert;

use crate::outcome::Cause;
use crate::run::{self, RunError};
use crate::scenario::{Action, Exit, Invalid, Located, Program};
use crate::{Backend, Isolation, Options, Outcome, Scenario};

const KEPT_CALLS: usize = 10_000;

/// Why a [`Run`] has no outcome.
#[derive(Clone, Debug)]
pub enum Error {
    /// The scenario, a fault or a profile was refused.
    Invalid(Invalid),
    /// The run could not be carried out.
    Run(RunError),
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Error::Invalid(error) => error.fmt(f),
            Error::Run(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

/// A command or a scenario to run under faults.
///
/// A mistake made while building it is reported by [`assert`](Run::assert) or
/// [`outcome`](Run::outcome). Tests may run in parallel: without namespaces, runs take turns.
#[derive(Clone, Debug)]
#[must_use = "nothing runs before `assert` or `outcome`"]
pub struct Run {
    scenario: Result<Scenario, Invalid>,
    options: Options,
    is_command: bool,
}

impl Run {
    /// Runs one program, which may end in any way until an assertion says otherwise.
    pub fn command(program: impl AsRef<OsStr>) -> Run {
        let mut scenario = Scenario::wrapping(vec![program.as_ref().into()]);
        let expect = &mut scenario.steps[0].expect;
        expect.exit = Some(Located { value: Exit::Any, place: None });
        expect.signal = Some(Located { value: (1..=libc::SIGRTMAX()).collect(), place: None });
        Run { is_command: true, ..Run::of(Ok(scenario)) }
    }

    /// Runs a scenario file.
    pub fn file(path: impl AsRef<Path>) -> Run {
        Run::of(Scenario::load(path))
    }

    /// Runs a scenario given as text. Its steps start in the current folder.
    pub fn toml(text: &str) -> Run {
        Run::of(Scenario::parse(text, Path::new("<scenario>")))
    }

    fn of(scenario: Result<Scenario, Invalid>) -> Run {
        let options = Options { keep_calls: KEPT_CALLS, ..Options::default() };
        Run { scenario, options, is_command: false }
    }

    /// Adds an argument to a [`command`](Run::command).
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Run {
        self.args([arg])
    }

    /// Adds arguments to a [`command`](Run::command).
    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
        let args = args.into_iter().map(|arg| arg.as_ref().to_owned());
        self.edit_program("arguments", |program| program.argv.extend(args))
    }

    /// Sets what a [`command`](Run::command) reads on standard input.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Run {
        self.edit_program("input", |program| program.stdin = Some(input.into()))
    }

    /// Sets an environment variable for every step that does not set it itself.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Run {
        self.edit(|scenario| {
            scenario.env.retain(|(old, _)| old != name.as_ref());
            scenario.env.push((name.as_ref().into(), value.as_ref().into()));
            Ok(())
        })
    }

    /// Sets the folder in which steps start.
    pub fn current_dir(self, folder: impl AsRef<Path>) -> Run {
        self.edit(|scenario| {
            scenario.folder = folder.as_ref().into();
            Ok(())
        })
    }

    /// Adds a fault in the words of `--fault`, such as `error call=shmget errno=ENOSPC`.
    pub fn fault(self, words: impl AsRef<str>) -> Run {
        self.edit(|scenario| scenario.add_fault(words.as_ref()))
    }

    /// Adds a built-in profile, or a profile file.
    pub fn profile(self, name_or_path: impl AsRef<str>) -> Run {
        self.edit(|scenario| scenario.add_profile(name_or_path.as_ref()))
    }

    /// Fixes all chance, overriding the scenario's seed.
    pub fn seed(mut self, seed: u64) -> Run {
        self.options.seed = Some(seed);
        self
    }

    /// Sets the time for each step that has no timeout of its own. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Run {
        self.options.timeout = Some(timeout);
        self
    }

    /// Chooses whether the run gets its own System V space and /dev/shm.
    pub fn isolation(mut self, isolation: Isolation) -> Run {
        self.options.isolation = isolation;
        self
    }

    /// Chooses how calls are intercepted.
    pub fn backend(mut self, backend: Backend) -> Run {
        self.options.backend = backend;
        self
    }

    /// Without namespaces, lets false answers and errors reach objects that are not the run's.
    pub fn fault_existing(mut self, allowed: bool) -> Run {
        self.options.fault_existing = allowed;
        self
    }

    /// Runs it. A failed or skipped scenario is an [`Outcome`] too. It holds the first 10,000 calls.
    pub fn outcome(&self) -> Result<Outcome, Error> {
        let scenario = self.scenario.as_ref().map_err(|error| Error::Invalid(error.clone()))?;
        let mut outcome = run::execute(scenario, &self.options).map_err(Error::Run)?;
        if self.is_command {
            // A timeout is an ending like any other.
            outcome.failures.retain(|failure| failure.cause != Cause::Ending);
        }
        Ok(outcome)
    }

    /// Runs it, for assertions on the outcome.
    ///
    /// # Panics
    ///
    /// If there is no outcome, or the scenario was skipped for something that it `requires`.
    #[track_caller]
    pub fn assert(&self) -> Assert {
        match self.outcome() {
            Ok(outcome) => Assert::new(outcome, self.is_command),
            Err(error) => panic!("{error}"),
        }
    }

    fn edit(mut self, change: impl FnOnce(&mut Scenario) -> Result<(), Invalid>) -> Run {
        self.scenario = self.scenario.and_then(|mut kept| change(&mut kept).map(|()| kept));
        self
    }

    fn edit_program(self, what: &str, change: impl FnOnce(&mut Program)) -> Run {
        let is_command = self.is_command;
        self.edit(|scenario| match scenario.steps.first_mut().map(|step| &mut step.action) {
            Some(Action::Run(program)) if is_command => {
                change(program);
                Ok(())
            }
            _ => {
                Err(Invalid::new(format!("only `Run::command` takes {what}; steps have their own")))
            }
        })
    }
}

impl From<Scenario> for Run {
    fn from(scenario: Scenario) -> Run {
        Run::of(Ok(scenario))
    }
}
