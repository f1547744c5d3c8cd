//! Options that several commands share.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueEnum, ValueHint};
use rustix::fs::{OFlags, fcntl_setfl};
use shmfault::scenario::is_toml;
use shmfault::vocabulary::number::MAX_DURATION;
use shmfault::{Backend, Isolation, Options, Scenario};

use crate::exit::Stop;

// How each run is set up.
#[derive(Args)]
pub struct RunArgs {
    /// Seed for everything left to chance [default: the file's, else random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Time limit for a step, such as 10s or 250ms [default: 30s; none for `run`]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// Whether a run gets its own IPC objects and /dev/shm
    #[arg(long, value_name = "MODE", value_enum, ignore_case = true, default_value_t)]
    pub isolation: Isolation,
    /// How calls are intercepted
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub backend: Backend,
    /// Without namespaces, let false answers and errors reach objects that are not the run's
    #[arg(long)]
    pub fault_existing: bool,
    /// Whether `auto` found no namespaces. A replay then says `none`, to run the same way.
    #[arg(skip)]
    fell_back: bool,
}

impl RunArgs {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.seed = self.seed;
        options.timeout = self.timeout;
        options.isolation = self.isolation;
        options.backend = self.backend;
        options.fault_existing = self.fault_existing;
        options.may_fork = true;
        options
    }

    /// The words that ask for the same again, but for the seed.
    pub fn replay(&self) -> Vec<OsString> {
        fn unless_default<T: ValueEnum + Default + PartialEq>(value: T) -> Option<String> {
            Some(value.to_possible_value().filter(|_| value != T::default())?.get_name().into())
        }
        let isolation = if self.fell_back { Isolation::None } else { self.isolation };
        let valued = [
            ("--timeout", self.timeout.map(|time| humantime::format_duration(time).to_string())),
            ("--isolation", unless_default(isolation)),
            ("--backend", unless_default(self.backend)),
        ];
        let pairs =
            valued.into_iter().filter_map(|(name, value)| Some([name.into(), value?.into()]));
        pairs.flatten().chain(self.fault_existing.then(|| "--fault-existing".into())).collect()
    }

    /// Settles how many runs go at once, and says why if that is less than the user would expect.
    pub fn pace(&mut self, jobs: usize) -> Result<(usize, Option<String>), Stop> {
        if self.isolation == Isolation::None {
            let why = "with --isolation none, runs share one System V space and go one at a time";
            return Ok((1, (jobs > 1).then(|| why.into())));
        }
        let Some(refusal) = shmfault::run::namespaces_refusal() else { return Ok((jobs, None)) };
        if self.isolation == Isolation::Namespaces {
            return Err(Stop::tool(format!("--isolation namespaces is not possible: {refusal}")));
        }
        self.fell_back = true;
        let pace = if jobs > 1 { ", one run at a time" } else { "" };
        Ok((1, Some(fallback_notice(&refusal) + pace)))
    }
}

/// What `--jobs` asks for, or else the number of cores.
pub fn jobs(given: Option<u16>) -> usize {
    given.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from)
}

/// For `Options::tool_folder`.
pub fn tool_folder() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.parent()?.into())
}

/// Says that `--isolation auto` found no namespaces.
fn fallback_notice(refusal: &str) -> String {
    format!("no namespaces ({refusal}); using the machine's own System V space and /dev/shm")
}

/// A bare number is seconds, as for timeout(1).
pub fn timeout(text: &str) -> Result<Duration, String> {
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "s" } else { "" };
    match humantime::parse_duration(&(text.to_owned() + unit)) {
        Ok(time) if time.is_zero() || time > MAX_DURATION => {
            Err("expected more than zero and at most 365d".into())
        }
        parsed => parsed.map_err(|why| format!("expected a duration such as 10s: {why}")),
    }
}

#[derive(Args)]
pub struct ProfileArgs {
    /// Add the faults of a built-in profile, or of a file; repeatable
    #[arg(long = "profile", value_name = "NAME")]
    pub profiles: Vec<String>,
}

impl ProfileArgs {
    pub fn add_to(&self, scenario: &mut Scenario) -> Result<(), Stop> {
        self.profiles.iter().try_for_each(|name| scenario.add_profile(name)).map_err(Stop::usage)
    }

    /// The words that ask for the same again.
    pub fn replay(&self) -> impl Iterator<Item = OsString> {
        self.profiles.iter().flat_map(|name| ["--profile".into(), name.into()])
    }
}

#[derive(Args)]
pub struct TraceArgs {
    /// Write each call as it is made, faulted ones marked [default: to standard error]
    #[arg(long, value_name = "FILE", require_equals = true, value_hint = ValueHint::FilePath)]
    trace: Option<Option<PathBuf>>,
}

impl TraceArgs {
    pub fn is_on_stderr(&self) -> bool {
        self.trace == Some(None)
    }

    /// The file for `Options::trace`.
    pub fn open(&self) -> Result<Option<Arc<File>>, Stop> {
        let opened = match &self.trace {
            None => return Ok(None),
            Some(None) => io::stderr().as_fd().try_clone_to_owned().map(File::from),
            Some(Some(path)) => {
                let file = create("--trace", path)?;
                // Parallel runs share it. The copy is never 0, 1 or 2, which `run` may find closed.
                let appending = fcntl_setfl(&file, OFlags::APPEND).map_err(io::Error::from);
                appending.and_then(|()| file.try_clone())
            }
        };
        let file = opened.map_err(|error| Stop::tool(format!("cannot trace: {error}")))?;
        Ok(Some(Arc::new(file)))
    }
}

/// Creates the file that `option` names. Doing so before anything runs finds a bad path at once.
pub fn create(option: &str, path: &Path) -> Result<File, Stop> {
    let refuse = |why: &dyn std::fmt::Display| {
        Stop::usage(format!("{option}: cannot write {}: {why}", path.display()))
    };
    // In `--junit a.toml b.toml` the user has left out the report's name.
    if is_toml(path) {
        return Err(refuse(&"that is the name of a scenario file"));
    }
    File::create(path).map_err(|error| refuse(&error))
}
