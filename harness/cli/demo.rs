//! `shmfault demo`. The scenarios are ordinary ones, which `shmfault test scenarios/demo` runs too.

use std::path::Path;

use clap::Args;
use shmfault::outcome::Ending;
use shmfault::report::style::{BAD, BOLD, DIM, GOOD, NOTABLE};
use shmfault::report::{self, words};
use shmfault::run::{self, interrupt};
use shmfault::scenario::Action;
use shmfault::{Outcome, Scenario, text};

use crate::args::RunArgs;
use crate::exit::{self, Exit, Stop};
use crate::{console, stand_in};

struct Incident {
    title: &'static str,
    origin: &'static str,
    /// Paths and texts, the healthy one first.
    scenarios: [(&'static str, &'static str); 3],
}

macro_rules! embedded {
    ($($name:literal),*) => {
        [$((
            concat!("scenarios/demo/", $name, ".toml"),
            include_str!(concat!("../../scenarios/demo/", $name, ".toml")),
        )),*]
    };
}

const INCIDENTS: [Incident; 3] = [
    Incident {
        title: "A cache that nobody uses cannot be removed",
        origin: "OpenJ9, on an Ubuntu beta",
        scenarios: embedded!("cache-healthy", "cache-leak", "cache-garbage"),
    },
    Incident {
        title: "A job finds its shared memory taken",
        origin: "Open MPI with libpsm",
        scenarios: embedded!("jobs-healthy", "jobs-stale", "jobs-collide"),
    },
    Incident {
        title: "A JIT cannot tell how busy the machine is",
        origin: "OpenJ9, on z/OS",
        scenarios: embedded!("cpu-healthy", "cpu-zos", "cpu-frozen"),
    },
];

const NEXT: &str =
    "  shmfault run --trace -- PROGRAM           see the shared-memory calls it makes
  shmfault run --fault nattch -- PROGRAM    give it any fault or profile above
  shmfault init && shmfault test            write a scenario and run it
";

#[derive(Args)]
#[command(after_help = "\
Exit status: 0 if every program behaved as its scenario expects; 1 if not; 2 for bad
usage; 3 for shmfault's own errors.")]
pub struct Demo {
    #[command(flatten)]
    setup: RunArgs,
}

impl Demo {
    pub fn execute(mut self) -> Exit {
        self.setup.pace(1)?.1.inspect(|notice| console::say(notice));
        interrupt::catch();
        console::print("Three real incidents, replayed now on small stand-in programs.\n")?;
        let (mut runs, mut failures) = (0, 0);
        for (number, Incident { title, origin, scenarios }) in (1..).zip(INCIDENTS) {
            console::print_styled(&format!(
                "\n{BOLD}{number}. {title}{BOLD:#} {DIM}({origin}){DIM:#}\n"
            ))?;
            for (path, text) in scenarios {
                let scenario = load(path, text)?;
                let outcome = run::execute(&scenario, &self.setup.options())?;
                console::print_styled(&show(&scenario, &outcome))?;
                (runs, failures) = (runs + 1, failures + u64::from(!outcome.passed()));
            }
        }
        if failures > 0 {
            let advice = "`shmfault doctor` says what this machine allows";
            console::say(&format!("{failures} of {runs} runs did not go as expected; {advice}"));
            return Ok(exit::FAILED);
        }
        console::print_styled(&format!(
            "\n{GOOD}All {runs} runs went as expected{GOOD:#}, and left nothing behind. Now try your own program:\n{NEXT}"
        ))
    }
}

fn load(path: &str, text: &str) -> Result<Scenario, Stop> {
    let mut scenario = Scenario::parse(text, Path::new(path)).map_err(Stop::tool)?;
    scenario.folder = "/".into();
    for step in &mut scenario.steps {
        if let Action::Run(program) = &mut step.action {
            program.argv[0] = stand_in::program()?;
        }
    }
    Ok(scenario)
}

/// The option that gives the scenario's fault, and below it what each program really said.
fn show(scenario: &Scenario, outcome: &Outcome) -> String {
    let (style, condition) = match scenario.faults.first() {
        None => (GOOD, "healthy".into()),
        Some(fault) => match &fault.profile {
            Some(profile) => (NOTABLE, format!("--profile {profile}")),
            None => (NOTABLE, format!("--fault {}", words::shell_command([&fault.words()]))),
        },
    };
    let mut lines = format!("   {style}{condition}{style:#}\n");
    for step in &outcome.steps {
        let said = text::line([&*step.stdout, &step.stderr].concat().trim_ascii());
        let ending = match step.ending {
            Ending::Exited(0) | Ending::Stopped => String::new(),
            ending => format!(" {BAD}({ending}){BAD:#}"),
        };
        lines += &format!("      {DIM}{:<8}|{DIM:#} {said}{ending}\n", step.id);
    }
    if !outcome.passed() {
        lines += &format!("   {BAD}not as expected{BAD:#}\n{}\n", report::describe(outcome));
    }
    lines
}
