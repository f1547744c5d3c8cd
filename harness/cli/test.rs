//! `shmfault test`.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum, ValueHint, value_parser};
use shmfault::report::{Annotations, Html, Human, Json, Junit, Progress, Reporter, Tap};
use shmfault::run::interrupt;
use shmfault::scenario::Invalid;
use shmfault::suite::{Conclusion, Plan, Selection, Shard, Suite};
use shmfault::{Scenario, text};

use crate::args::{self, ProfileArgs, RunArgs, TraceArgs};
use crate::exit::{self, Exit, Stop};
use crate::{check, console};

#[derive(Args)]
#[command(after_help = "\
Exit status: 0 if all is well; 1 if a scenario failed; 2 for bad usage, an invalid
file or no scenario; 3 for shmfault's own errors; 128+N if signal N stopped it.")]
pub struct Test {
    /// Scenario files, or folders to search for *.toml [default: scenarios, else .]
    #[arg(value_name = "PATH", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,

    /// Only scenarios whose name or path holds TEXT; repeatable
    #[arg(long = "filter", value_name = "TEXT", help_heading = "Selection")]
    filters: Vec<String>,
    /// Only scenarios with this tag; repeatable
    #[arg(long = "tag", value_name = "TAG", help_heading = "Selection")]
    tags: Vec<String>,
    /// Only the Kth of N equal parts of the suite
    #[arg(long, value_name = "K/N", help_heading = "Selection")]
    shard: Option<Shard>,

    /// How many scenarios run at once [default: the number of cores; 1 without namespaces]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Run each scenario N times
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    repeat: u32,
    /// Start no more scenarios after a failure
    #[arg(long)]
    fail_fast: bool,
    /// Count a skipped scenario as a failure
    #[arg(long)]
    no_skip: bool,
    #[command(flatten)]
    profiles: ProfileArgs,
    #[command(flatten)]
    setup: RunArgs,
    #[command(flatten)]
    trace: TraceArgs,

    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value_t, help_heading = "Reports")]
    format: Format,
    /// Also write JUnit XML
    #[arg(long, value_name = "FILE", help_heading = "Reports", value_hint = ValueHint::FilePath)]
    junit: Option<PathBuf>,
    /// Also write one self-contained page, with a timeline for each scenario
    #[arg(long, value_name = "FILE", help_heading = "Reports", value_hint = ValueHint::FilePath)]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    #[default]
    Human,
    Json,
    Tap,
}

impl Test {
    pub fn execute(mut self) -> Exit {
        let suite = self.suite()?;
        let runs = suite.len().saturating_mul(self.repeat as usize);
        let (jobs, notice) = self.setup.pace(args::jobs(self.jobs).min(runs))?;
        let reporters = self.reporters()?;
        let mut options = self.setup.options();
        options.trace = self.trace.open()?;
        options.keep_calls = if self.html.is_some() { Html::<File>::CALLS_WANTED } else { 0 };
        options.tool_folder = args::tool_folder();
        let plan = Plan {
            options,
            jobs,
            repeat: self.repeat.into(),
            fail_fast: self.fail_fast,
            no_skip: self.no_skip,
            replay: (["shmfault".into(), "test".into()].into_iter())
                .chain(self.profiles.replay())
                .chain(self.setup.replay())
                .collect(),
            notices: Vec::from_iter(notice),
        };
        console::say(&plan.notices.join("\n"));
        interrupt::catch();
        Ok(status(&suite.run(&plan, reporters)))
    }

    fn suite(&self) -> Result<Suite, Stop> {
        // A wrong profile is one error, not one for each file.
        self.profiles.add_to(&mut Scenario::default())?;
        let mut suite = Suite::load(&self.paths, &self.profiles.profiles);
        let named = suite.profile_files.iter().filter(|file| file.named);
        suite.problems.extend(named.map(|file| {
            let path = file.path.display();
            Invalid::new(format!("{path} has no [[step]]; to use it as a profile, give --profile"))
        }));
        check::accept(&suite, self.annotation_stream())?;
        let found = suite.len() as u64;
        if found == 0 {
            return Err(check::nothing_found(&self.paths));
        }
        suite.select(&Selection { filters: self.filters.clone(), tags: self.tags.clone() });
        if suite.is_empty() {
            let found = text::count(found, "scenario");
            return Err(Stop::usage(format!(
                "no scenario matches --filter and --tag ({found} found)"
            )));
        }
        self.shard.inspect(|&shard| suite.shard(shard));
        Ok(suite)
    }

    /// GitHub reads both streams, and programs that read standard output must get only their format.
    fn annotation_stream(&self) -> Box<dyn Write + Send> {
        if self.format == Format::Human { Box::new(io::stdout()) } else { Box::new(io::stderr()) }
    }

    fn reporters(&self) -> Result<Vec<Box<dyn Reporter>>, Stop> {
        let human = || Box::new(Human::new(anstream::stdout()));
        let mut reporters: Vec<Box<dyn Reporter>> = vec![match self.format {
            // A trace would tear the progress line.
            Format::Human if self.trace.is_on_stderr() => human(),
            Format::Human => Box::new(Progress::below(human())),
            Format::Json => Box::new(Json(io::stdout())),
            Format::Tap => Box::new(Tap::new(io::stdout())),
        }];
        if text::in_github_job() {
            reporters.push(Box::new(Annotations(self.annotation_stream())));
        }
        if self.junit.is_some() && self.junit == self.html {
            return Err(Stop::usage("--junit and --html name the same file"));
        }
        if let Some(path) = &self.junit {
            reporters.push(Box::new(Junit::new(ReportFile::create("--junit", path)?)));
        }
        if let Some(path) = &self.html {
            reporters.push(Box::new(Html::new(ReportFile::create("--html", path)?)));
        }
        Ok(reporters)
    }
}

/// A file whose write errors name it.
struct ReportFile(File, PathBuf);

impl ReportFile {
    fn create(option: &str, path: &Path) -> Result<Self, Stop> {
        Ok(ReportFile(args::create(option, path)?, path.to_owned()))
    }
}

impl Write for ReportFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let name =
            |why: io::Error| io::Error::new(why.kind(), format!("{}: {why}", self.1.display()));
        self.0.write(bytes).map_err(name)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn status(conclusion: &Conclusion) -> i32 {
    let Conclusion { summary, report_errors, .. } = conclusion;
    let mut tool_error = conclusion.tool_error;
    for error in report_errors.iter().filter(|error| error.kind() != ErrorKind::BrokenPipe) {
        console::say(&format!("cannot write a report: {error}"));
        tool_error = true;
    }
    match summary.interrupted {
        Some(signal) => exit::signalled(signal),
        None if tool_error => exit::TOOL,
        None if summary.errors > 0 => exit::USAGE,
        None if summary.failed > 0 => exit::FAILED,
        // The reader left before all had run, which is no pass.
        None if summary.not_run > 0 => exit::signalled(libc::SIGPIPE),
        None => 0,
    }
}
