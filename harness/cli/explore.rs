//! `shmfault explore`.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum, ValueHint, value_parser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shmfault::Scenario;
use shmfault::explore::{Accepted, Exploration, Family, OutFolder, Subject, Survey, report};
use shmfault::report::progress_bar;
use shmfault::run::interrupt;
use shmfault::scenario::is_toml;
use shmfault::suite::Shard;
use shmfault::text;

use crate::args::{self, ProfileArgs, RunArgs};
use crate::console;
use crate::exit::{self, Exit, Stop};

#[derive(Args)]
#[command(after_help = "\
Here --timeout is the hang limit; by default it is derived from the unfaulted run.

Exit status: 0 if there is no new finding; 1 if there is; 2 for bad usage, or a
command that fails or varies without faults; 3 for shmfault's own errors; 128+N if
signal N stopped it.")]
pub struct Explore {
    /// Write findings.json and a regression scenario for each finding here
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    out: Option<PathBuf>,
    /// Do not fail on the findings in this findings.json; repeatable
    #[arg(long, value_name = "FILE", value_hint = ValueHint::AnyPath)]
    accept: Vec<PathBuf>,
    /// Try only these families of trials [default: all]
    #[arg(long, value_name = "A,B", value_enum, value_delimiter = ',', ignore_case = true)]
    only: Vec<Family>,
    /// Leave out these families
    #[arg(long, value_name = "A,B", value_enum, value_delimiter = ',', ignore_case = true)]
    skip: Vec<Family>,
    /// A shell command that must succeed after each trial that ends as usual
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// Start no trial after this time
    #[arg(long, value_name = "DURATION", value_parser = args::timeout)]
    budget: Option<Duration>,
    /// Only the Kth of N parts of the trials
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    /// How many trials run at once [default: the number of cores; 1 without namespaces]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    #[command(flatten)]
    profiles: ProfileArgs,
    #[command(flatten)]
    setup: RunArgs,

    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value_t, help_heading = "Reports")]
    format: Format,
    /// Also write one self-contained page, with the grid of places by faults
    #[arg(long, value_name = "FILE", help_heading = "Reports", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,

    /// A scenario to explore in place of a command, as for a server
    #[arg(value_name = "SCENARIO", required_unless_present = "command", value_hint = ValueHint::FilePath)]
    scenario: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, conflicts_with = "scenario")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Human,
    Json,
}

impl Explore {
    pub fn execute(mut self) -> Exit {
        self.profiles.add_to(&mut Scenario::default())?;
        let mut accepted = Accepted::default();
        (self.accept.iter().try_for_each(|path| accepted.add(path)))
            .map_err(|why| Stop::usage(format!("--accept: {why}")))?;
        let unusable = |path: &Path, why| format!("--out: cannot use {}: {why}", path.display());
        let prepare =
            |path| OutFolder::prepare(path).map_err(|why| Stop::usage(unusable(path, why)));
        let out = self.out.as_deref().map(prepare).transpose()?;
        let mut subject = self.subject(out.as_ref().map_or(Path::new("."), OutFolder::path))?;
        if let Some(command) = &self.check {
            subject = subject
                .with_check(command)
                .map_err(|why| Stop::usage(format!("--check: {why}")))?;
        }
        let page = self.html.as_deref().map(|path| args::create("--html", path)).transpose()?;
        let (jobs, notice) = self.setup.pace(args::jobs(self.jobs))?;
        console::say(&notice.unwrap_or_default());

        // Many trials are meant to crash, and must not fill the user's folder with cores.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) });
        interrupt::catch();
        let mut exploration = self.explore(subject, jobs)?;
        accepted.mark(&mut exploration.findings);
        // The findings are shown even if they cannot be saved.
        let saved = out.as_ref().map_or(Ok(()), |out| {
            out.save(&mut exploration.findings).map_err(|why| Stop::tool(unusable(out.path(), why)))
        });
        self.print(&exploration)?;
        console::say(&exploration.notices().join("\n"));
        saved?;
        if let Some(mut page) = page {
            let html = report::html(&exploration).map_err(std::io::Error::other);
            (html.and_then(|html| page.write_all(html.as_bytes())))
                .map_err(|why| Stop::tool(format!("--html: cannot write the page: {why}")))?;
        }
        if exploration.trial_count() == 0 && self.shard.is_none() {
            return Err(Stop::usage("the chosen families have no trial for this program"));
        }
        if exploration.reached_nothing() && interrupt::caught().is_none() {
            return Err(Stop::usage(
                "no fault reached the program. Without namespaces, objects that were there before a run are left alone: remove the program's leftovers",
            ));
        }
        Ok(match interrupt::caught() {
            Some(signal) => exit::signalled(signal),
            None if exploration.new_findings() > 0 => exit::FAILED,
            None if !exploration.errors.is_empty() => exit::TOOL,
            None => 0,
        })
    }

    fn families(&self) -> Vec<Family> {
        let wanted = if self.only.is_empty() { Family::value_variants() } else { &self.only };
        wanted.iter().copied().filter(|family| !self.skip.contains(family)).collect()
    }

    fn subject(&self, home: &Path) -> Result<Subject, Stop> {
        let lone_word = self.command.first().filter(|_| self.command.len() == 1).map(Path::new);
        let profiles = &self.profiles.profiles;
        match self.scenario.as_deref().or(lone_word.filter(|word| is_toml(word))) {
            Some(file) => Subject::scenario(file, profiles, home).map_err(|invalid| {
                let hint = if is_toml(file) { "" } else { "\nA command goes after `--`" };
                Stop::usage(format!("{invalid}{hint}"))
            }),
            None => Subject::command(&self.command, profiles, home).map_err(Stop::usage),
        }
    }

    fn explore(&self, subject: Subject, jobs: usize) -> Result<Exploration, Stop> {
        let bar = progress_bar("Exploring");
        bar.set_message("running it without faults");
        bar.enable_steady_tick(Duration::from_millis(250));
        let tool_folder = args::tool_folder();
        let mut options = self.setup.options();
        options.tool_folder = tool_folder;
        let survey = Survey::take(subject, options, self.families(), jobs);
        let exploration = survey.map(|survey| {
            let mut exploration = Exploration::plan(survey, self.shard);
            bar.set_length(exploration.trial_count() as u64);
            exploration.run(self.budget, |found| {
                bar.set_message(text::count(found as u64, "finding"));
                bar.inc(1);
            });
            exploration
        });
        bar.finish_and_clear();
        Ok(exploration?)
    }

    fn print(&self, exploration: &Exploration) -> Exit {
        if let Format::Json = self.format {
            return console::print(report::json(exploration));
        }
        console::print_styled(&text::defuse(report::human(exploration, self.out.as_deref())))
    }
}
