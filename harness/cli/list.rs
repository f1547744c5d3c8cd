//! `shmfault list`: the vocabulary, from the tables that the parser and the engine use.

use clap::{Args, ValueEnum};
use shmfault::scenario::{KINDS, PROFILES};
use shmfault::vocabulary::errno_name;
use shmfault_engine::op::Op;

use crate::console;
use crate::exit::Exit;

#[derive(Args)]
pub struct List {
    #[arg(value_enum, ignore_case = true)]
    what: Table,
}

#[derive(Clone, Copy, ValueEnum)]
enum Table {
    /// The kinds of fault, and their own keys
    Faults,
    /// The calls that faults select, their other names, and the errors that their manuals allow
    Calls,
    /// The built-in profiles
    Profiles,
}

/// A name, and the lines that describe it.
type Row = (&'static str, Vec<String>);

impl List {
    pub fn execute(self) -> Exit {
        let rows: Vec<Row> = match self.what {
            Table::Faults => KINDS
                .iter()
                .map(|kind| {
                    (
                        kind.name,
                        vec![kind.summary.into(), listed("keys", &Vec::from_iter(kind.keys()))],
                    )
                })
                .collect(),
            Table::Calls => Op::ALL.iter().map(|&op| call(op)).collect(),
            Table::Profiles => {
                PROFILES.iter().map(|profile| (profile.name, vec![profile.description()])).collect()
            }
        };
        let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        let indent = format!("\n{:width$}  ", "");
        let show = |(name, details): &Row| {
            let lines: Vec<_> = details.iter().flat_map(|detail| detail.lines()).collect();
            format!("{name:width$}  {}", lines.join(&indent)).trim_end().to_owned() + "\n"
        };
        console::print(rows.iter().map(show).collect::<String>())
    }
}

fn call(op: Op) -> Row {
    let errnos: Vec<_> = op.row().errnos.iter().map(|&errno| errno_name(errno)).collect();
    (op.name(), vec![listed("errors", &errnos), listed("also", op.row().aliases)])
}

/// Empty if there are no items.
fn listed(label: &str, items: &[impl std::borrow::Borrow<str>]) -> String {
    if items.is_empty() { String::new() } else { format!("{label}: {}", items.join(" ")) }
}
