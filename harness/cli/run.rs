//! `shmfault run`. It starts no thread, changes no signal and prints nothing before the command has
//! started, so that the command inherits what it would have without the tool.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use clap::{Args, ValueHint};
use shmfault::outcome::{Cause, Ending};
use shmfault::report::{self, words};
use shmfault::{Options, Outcome, Scenario, run, text};

use crate::args::{ProfileArgs, RunArgs, TraceArgs};
use crate::console;
use crate::exit::{self, Exit, Stop};

const LEFTOVERS_NAMED: usize = 10;

#[derive(Args)]
#[command(after_help = "\
Exit status: the command's own (128+N after signal N); 123 if a fault did not
fire as it must, whatever the command's own; 124 on timeout; 125 for shmfault's
own errors; 126 if the command cannot be executed; 127 if it is not found.")]
pub struct Run {
    /// Add a fault, such as 'error call=shmget errno=ENOSPC when=2'; repeatable
    #[arg(long = "fault", value_name = "'KIND KEY=VALUE ...'")]
    faults: Vec<String>,
    #[command(flatten)]
    profiles: ProfileArgs,
    /// Share faults, counts and objects with your other runs that give this name
    #[arg(long, value_name = "NAME", conflicts_with = "trace")]
    machine: Option<String>,
    #[command(flatten)]
    setup: RunArgs,
    #[command(flatten)]
    trace: TraceArgs,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Run {
    pub fn execute(self) -> Exit {
        let program = text::line(self.command[0].as_bytes());
        let mut scenario = Scenario::wrapping(self.command);
        self.profiles.add_to(&mut scenario)?;
        self.faults.iter().try_for_each(|words| scenario.add_fault(words)).map_err(Stop::usage)?;
        let mut options = self.setup.options();
        options.transparent = true;
        if let Some(name) = &self.machine {
            scenario.name = format!("machine {name}");
        }
        options.machine = self.machine;
        options.trace = self.trace.open()?;
        let mut outcome = run::execute(&scenario, &options)?;

        let step = outcome.steps.first();
        let ending = step.ok_or_else(|| Stop::tool(report::describe(&outcome)))?.ending;
        if let Ending::NotStarted(errno) = ending {
            // That no fault fired goes without saying.
            console::say(&format!("cannot run {program}: {}", io::Error::from_raw_os_error(errno)));
            return Ok(status(ending, &outcome));
        }
        // Nothing is expected of how the command ends: its status is passed on.
        outcome.failures.retain(|failure| failure.cause != Cause::Ending);
        let remarks = remarks(&program, &outcome, &options, ending);
        if !remarks.is_empty() {
            console::say(&remarks.join("\n"));
        }
        Ok(status(ending, &outcome))
    }
}

fn remarks(program: &str, outcome: &Outcome, options: &Options, ending: Ending) -> Vec<String> {
    let mut remarks = Vec::new();
    if let (Ending::TimedOut, Some(timeout)) = (ending, options.timeout) {
        remarks.push(format!("timed out after {}", humantime::format_duration(timeout)));
    }
    remarks.extend(outcome.faults.iter().filter(|fault| fault.fired > 0).map(words::fired));
    if outcome.steps.iter().any(|step| step.crashed) {
        remarks.push(format!("{program} crashed: {ending}"));
    }
    remarks.extend(outcome.notes.iter().cloned());
    let leftovers = outcome.leftovers.iter().filter(|leftover| !leftover.planted);
    if let count @ 1.. = leftovers.clone().count() {
        let names = text::some_of(leftovers.map(ToString::to_string), LEFTOVERS_NAMED);
        remarks.push(format!("removed {}: {names}", text::count(count as u64, "leftover")));
    }
    remarks.extend(outcome.seed.map(|seed| format!("replay with --seed {seed}")));
    if !outcome.failures.is_empty() {
        let mut bare = Outcome::default();
        bare.failures.clone_from(&outcome.failures);
        remarks.push(report::describe(&bare));
    }
    remarks
}

fn status(ending: Ending, outcome: &Outcome) -> i32 {
    // A command that was told to stop had no chance to meet its faults.
    let was_told_to_stop = outcome.signals_from_outside.iter().any(|&signal| {
        ending == Ending::Signalled(signal) || ending == Ending::Exited(exit::signalled(signal))
    });
    let has_failed = !outcome.failures.is_empty() && !was_told_to_stop;
    match ending {
        Ending::Exited(_) | Ending::Signalled(_) if has_failed => exit::RUN_FAILED,
        Ending::Exited(status) => status,
        Ending::Signalled(signal) => exit::signalled(signal),
        Ending::TimedOut => exit::RUN_TIMED_OUT,
        Ending::NotStarted(libc::ENOENT) => exit::RUN_NOT_FOUND,
        Ending::NotStarted(_) => exit::RUN_NOT_EXECUTABLE,
        Ending::Stopped => exit::RUN_TOOL,
    }
}
