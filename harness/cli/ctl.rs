//! `shmfault ctl`.

use clap::{Args, Subcommand};
use shmfault::run::live::{LiveFault, LiveRun};
use shmfault::vocabulary;

use crate::console;
use crate::exit::{self, Exit, Stop};

#[derive(Args)]
#[command(after_help = "\
Examples: `shmfault ctl`, `shmfault ctl enable ID...`, `shmfault ctl disable ID...`.

Exit status: 0 if all is well; 1 if the run ended before the awaited fault
fired; 2 for bad usage, an unknown fault, or no run or several to choose from;
3 for shmfault's own errors.")]
pub struct Ctl {
    #[command(subcommand)]
    action: Option<Action>,
    /// The pid of the shmfault command, or one from the list of runs [default: the enclosing run,
    /// else this user's only one]
    #[arg(long, value_name = "PID", global = true)]
    run: Option<i32>,
}

#[derive(Subcommand)]
enum Action {
    /// Show each fault's state and counts (the default)
    List,
    /// Switch faults on
    Enable {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
    /// Switch faults off. What they have already done stays
    Disable {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
    /// Wait until a fault has fired
    Wait { id: String },
    /// Let the threads go on that a `pause` holds. It holds no more afterwards
    Resume { id: String },
}

impl Ctl {
    pub fn execute(self) -> Exit {
        let run = choose(self.run)?;
        let faults = run.faults().map_err(unreachable)?;
        let (ids, on) = match self.action.unwrap_or(Action::List) {
            Action::List => return console::print(table(&run, &faults)),
            Action::Wait { id } if run.wait_for(by_id(&faults, &id)?).map_err(unreachable)? => {
                return Ok(0);
            }
            Action::Wait { id } => {
                console::say(&format!("the run has ended, and fault `{id}` never fired"));
                return Ok(exit::FAILED);
            }
            Action::Resume { id } => match by_id(&faults, &id)? {
                pause if pause.is_pause => {
                    return run.resume(pause).map(|()| 0).map_err(unreachable);
                }
                _ => return Err(Stop::usage(format!("fault `{id}` is no `pause`"))),
            },
            Action::Enable { ids } => (ids, true),
            Action::Disable { ids } => (ids, false),
        };
        // One wrong id leaves all as it was.
        let chosen: Vec<_> =
            ids.iter().map(|id| switchable(&faults, id)).collect::<Result<_, _>>()?;
        chosen.into_iter().try_for_each(|fault| run.switch(fault, on)).map_err(unreachable)?;
        Ok(0)
    }
}

fn unreachable(error: std::io::Error) -> Stop {
    Stop::tool(format!("cannot reach the run: {error}"))
}

fn choose(pid: Option<i32>) -> Result<LiveRun, Stop> {
    if let (None, Some(run)) = (pid, LiveRun::enclosing()) {
        return run.map_err(unreachable);
    }
    let (mut chosen, others): (Vec<_>, Vec<_>) =
        LiveRun::all().into_iter().partition(|run| pid.is_none_or(|pid| run.answers_to(pid)));
    let listed = |runs: &[LiveRun]| -> String {
        runs.iter().map(|run| format!("\n  --run {:<7}  {}", run.supervisor, run.title)).collect()
    };
    Err(Stop::usage(match (chosen.len(), pid) {
        (1, _) => return Ok(chosen.remove(0)),
        (0, Some(pid)) if !others.is_empty() => {
            format!("process {pid} is not a run of this user's. These are:{}", listed(&others))
        }
        (0, _) => "this user has no live run. One that was started with another TMPDIR is found \
                   only with that TMPDIR"
            .into(),
        (count, _) => format!("{count} runs are live; choose one:{}", listed(&chosen)),
    }))
}

fn switchable<'a>(faults: &'a [LiveFault], id: &str) -> Result<&'a LiveFault, Stop> {
    Some(by_id(faults, id)?).filter(|fault| fault.is_switchable).ok_or_else(|| {
        Stop::usage(format!(
            "fault `{id}` cannot be switched: `limit` and `mount` hold for the whole run"
        ))
    })
}

fn by_id<'a>(faults: &'a [LiveFault], id: &str) -> Result<&'a LiveFault, Stop> {
    match faults.iter().find(|fault| fault.id == id) {
        Some(fault) => Ok(fault),
        None if faults.is_empty() => Err(Stop::usage("the run has no faults")),
        None => {
            let ids = faults.iter().map(|fault| &*fault.id);
            Err(Stop::usage(vocabulary::unknown("fault", id, ids)))
        }
    }
}

fn table(run: &LiveRun, faults: &[LiveFault]) -> String {
    let width = faults.iter().map(|fault| fault.id.chars().count()).fold(2, usize::max);
    let row = |[id, state, matched, fired, words]: [&str; 5]| {
        format!("{id:width$}  {state:5}  {matched:>9}  {fired:>9}  {words}\n")
    };
    let mut table = format!("run {}: {}\n", run.supervisor, run.title);
    table += &row(["ID", "STATE", "MATCHED", "FIRED", "FAULT"]);
    for fault in faults {
        let [state, matched, fired] = match fault.is_switchable {
            true => [
                if fault.enabled { "on" } else { "off" }.into(),
                fault.matched.to_string(),
                fault.fired.to_string(),
            ],
            // What these refused is only worked out when the run ends.
            false => ["fixed", "-", "-"].map(String::from),
        };
        table += &row([&fault.id, &state, &matched, &fired, &fault.words]);
    }
    table
}
