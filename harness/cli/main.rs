//! The `shmfault` command.
//!
//! The entry point is C's `main`. Rust's would first ignore SIGPIPE and reopen closed standard
//! descriptors, and the command under `shmfault run` would inherit both.
#![no_main]

mod args;
mod check;
mod completions;
mod console;
mod ctl;
mod demo;
mod doctor;
mod exit;
mod explore;
mod init;
mod list;
mod man;
mod run;
mod schema;
mod stand_in;
mod test;

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use clap::Parser;

use crate::exit::{Exit, Stop};

/// Reproduce shared-memory and CPU-accounting faults on demand, and judge how programs respond
// Deferring builds only the options of the command in use, which `run` starts faster for. It also
// lets a doc comment on an options struct replace the text below, so those have plain comments.
#[derive(Parser)]
#[command(name = "shmfault", version, defer = true)]
enum Cli {
    /// Run one command under faults
    Run(run::Run),
    /// Run scenario files and judge them
    Test(test::Test),
    /// Show three real incidents on built-in programs, each healthy and then faulted
    Demo(demo::Demo),
    /// Try every fault at every call, and report what breaks
    Explore(explore::Explore),
    /// Validate scenario and profile files, and run nothing
    Check(check::Check),
    /// List the kinds of fault, the calls or the built-in profiles
    List(list::List),
    /// List the faults of a live run, or switch them on and off
    Ctl(ctl::Ctl),
    /// Say what this machine allows, what follows, and how to change it
    Doctor,
    /// Write a commented scenario to start from
    Init(init::Init),
    /// Print the JSON Schema of scenario files, for editors
    Schema,
    /// Print a completion script for a shell
    Completions(completions::Completions),
    /// Print the manual page
    Man,
}

impl Cli {
    fn execute(self) -> Exit {
        match self {
            Cli::Run(run) => run.execute(),
            Cli::Test(test) => test.execute(),
            Cli::Demo(demo) => demo.execute(),
            Cli::Explore(explore) => explore.execute(),
            Cli::Check(check) => check.execute(),
            Cli::List(list) => list.execute(),
            Cli::Ctl(ctl) => ctl.execute(),
            Cli::Doctor => doctor::execute(),
            Cli::Init(init) => init.execute(),
            Cli::Schema => schema::execute(),
            Cli::Completions(completions) => completions.execute(),
            Cli::Man => man::execute(),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn main(argc: c_int, argv: *const *const c_char) -> c_int {
    // SAFETY: the C runtime passes `argc` strings, which last as long as the process.
    let word = |index| unsafe { CStr::from_ptr(*argv.add(index)) };
    let words: Vec<_> = (0..argc as usize).map(|i| OsStr::from_bytes(word(i).to_bytes())).collect();
    if words.get(1).is_some_and(|command| *command == stand_in::COMMAND) {
        return stand_in::execute(&words[2..]);
    }
    let transparent = words.get(1).is_some_and(|command| *command == "run");
    if !transparent {
        console::settle();
    }
    let result = std::panic::catch_unwind(|| match Cli::try_parse_from(words) {
        Ok(cli) => cli.execute(),
        Err(refusal) => {
            // The status says enough if the message cannot be written.
            let _ = refusal.print();
            if refusal.use_stderr() { Err(Stop::said(exit::USAGE)) } else { Ok(0) }
        }
    });
    match result.unwrap_or(Err(Stop::said(exit::TOOL))) {
        Ok(status) => status,
        Err(stop) => {
            stop.message.inspect(|message| console::say(message));
            if transparent { exit::RUN_TOOL } else { stop.status }
        }
    }
}
