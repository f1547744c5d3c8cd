//! `shmfault check`, and the same validation for `test`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, ValueHint};
use shmfault::report::github;
use shmfault::suite::Suite;
use shmfault::text;

use crate::console;
use crate::exit::{self, Exit, Stop};

const PROBLEMS_SHOWN: usize = 50;

#[derive(Args)]
pub struct Check {
    /// Scenario or profile files, or folders to search for *.toml [default: scenarios, else .]
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
}

impl Check {
    pub fn execute(self) -> Exit {
        let suite = Suite::load(&self.paths, &[]);
        accept(&suite, io::stdout())?;
        let counts = [(suite.len(), "scenario"), (suite.profile_files.len(), "profile")];
        let found = counts.iter().filter(|(count, _)| *count > 0);
        let found: Vec<_> = found.map(|&(count, noun)| text::count(count as u64, noun)).collect();
        if found.is_empty() {
            return Err(nothing_found(&self.paths));
        }
        console::print(format!("valid: {}\n", found.join(" and ")))
    }
}

/// Says which files were passed over and which are wrong, and stops if any is wrong.
pub fn accept(suite: &Suite, mut annotations: impl Write) -> Result<(), Stop> {
    if !suite.foreign_files.is_empty() {
        let paths = suite.foreign_files.iter().map(|path| path.display().to_string());
        console::say(&format!("not scenarios, so passed over: {}", text::some_of(paths, 5)));
    }
    for problem in suite.problems.iter().take(PROBLEMS_SHOWN) {
        console::say(&problem.to_string());
        if let Some(place) = problem.place.as_ref().filter(|_| text::in_github_job()) {
            let command =
                github::annotation(&place.file, Some(place.line), "invalid file", &problem.message);
            // The problem has been reported, and the status will be bad in any case.
            let _ = annotations.write_all(command.as_bytes());
        }
    }
    match suite.problems.len() {
        0 => Ok(()),
        1 => Err(Stop::said(exit::USAGE)),
        count => Err(Stop::usage(format!("{count} files are invalid"))),
    }
}

pub fn nothing_found(paths: &[PathBuf]) -> Stop {
    let place = match paths {
        [] => "here".into(),
        _ => format!("in {}", text::some_of(paths.iter().map(|p| p.display().to_string()), 5)),
    };
    Stop::usage(format!("no scenario found {place}; `shmfault init` writes one"))
}
