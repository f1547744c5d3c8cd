//! `cpu`: false CPU accounting. [`views`] leads every reading, in text or from a call, through one
//! [`model`].

mod model;
mod views;

use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::{Action, Ask, Objects};

use self::model::{Cpu, CpuMode, CpuScope};
use crate::faults::kind::Read;
use crate::faults::machine::Machine;
use crate::faults::reading::Draft;
use crate::faults::{Effect, Fault, Handler, Kind, Silence, Subscriptions};
use crate::reading::{Flaw, Many, Optional, Word};
use crate::vocabulary::{self, choose, number};

pub const KIND: Kind = Kind {
    name: "cpu",
    summary: "CPU accounting is missing or false",
    keys: Keys::LIST,
    calls: Ops::of(&[Op::Open]),
    selectors: &["exe", "step"],
    read,
    ..Kind::ANY_CALL
};

keys! {
    /// "unavailable", "frozen", "zero", "backwards", "load", "pin", "offline" or "wide".
    mode: Word,
    /// "system" (default), "loadavg", "process" or "thread".
    scope: Many,
    /// One column, such as "steal".
    field: Word,
    /// The busy share, from 0 to 1.
    load: Word,
    /// The number for "pin" or "wide".
    value: Word,
    /// One CPU, by number.
    cpu: Word,
    /// The error for "unavailable", such as "EACCES".
    errno: Word,
}

impl Effect for Cpu {
    fn action(&self) -> (Action, u64) {
        (Action::Ask, Ask::AFTER.bits())
    }

    fn subscribe(&self, _: &Fault, to: &mut Subscriptions) {
        to.own_rule().objects = Objects::NONE;
        for file in self.scopes.iter().flat_map(|scope| views::files(*scope)) {
            to.ask_about_text(file, &[Op::Open, Op::Fstat, Op::Access]);
        }
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::<views::Views>::default()]
    }

    fn why_silent(&self, _: &Silence) -> Option<String> {
        Some("nothing read the CPU accounting that it changes".into())
    }
}

/// The columns of a `cpu` line of /proc/stat.
const FIELDS: [&str; 10] =
    ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal", "guest", "guest_nice"];

const SCOPES: [(&str, CpuScope); 4] = [
    ("system", CpuScope::System),
    ("loadavg", CpuScope::Loadavg),
    ("process", CpuScope::Process),
    ("thread", CpuScope::Thread),
];

/// The most CPUs that Linux can be built for.
const MAX_CPUS: u64 = 8192;
const DEFAULT_COUNTERS: u64 = 40_000;
const MAX_COUNTERS: u64 = 1_000_000;

/// A mode's own keys, and its reader.
type Mode = (&'static [&'static str], fn(&Draft, &Keys) -> Result<CpuMode, Flaw>);

const LOAD: Mode = (&["load", "field", "cpu"], |draft, keys| {
    Ok(CpuMode::Load(draft.need("load", keys.load.read(number::fraction)?)?))
});

const MODES: [(&str, Mode); 8] = [
    (
        "unavailable",
        (&["errno"], |_, keys| {
            Ok(CpuMode::Unavailable { errno: keys.errno.read(vocabulary::errno)? })
        }),
    ),
    ("frozen", (&["field", "cpu"], |_, _| Ok(CpuMode::Frozen))),
    ("zero", (&["field", "cpu"], |_, _| Ok(CpuMode::Zero))),
    ("backwards", (&["field", "cpu"], |_, _| Ok(CpuMode::Backwards))),
    ("load", LOAD),
    (
        "pin",
        (&["value", "field", "cpu"], |draft, keys| {
            Ok(CpuMode::Pin(draft.need("value", keys.value.read(number::unsigned)?)?))
        }),
    ),
    ("offline", (&["cpu"], |_, _| Ok(CpuMode::Offline))),
    (
        "wide",
        (&["value"], |_, keys| {
            let counters = keys.value.read(|word| number::within(word, 1..=MAX_COUNTERS))?;
            Ok(CpuMode::Wide(counters.unwrap_or(DEFAULT_COUNTERS)))
        }),
    ),
];

fn read(draft: &Draft) -> Read {
    let keys: Keys = draft.keys()?;
    let named = keys.mode.read(|word| choose("mode", word, MODES.map(|row| (row.0, row))))?;
    let implied = keys.load.as_ref().map(|_| ("load", LOAD));
    let (mode_name, (own_keys, read_mode)) = draft.need("mode", named.or(implied))?;
    let mut foreign = vec!["field", "load", "value", "cpu", "errno"];
    foreign.retain(|key| !own_keys.contains(key));
    draft.refuse(&foreign, &format!("mode={mode_name}"))?;
    let mode = read_mode(draft, &keys)?;

    let field = keys.field.read(|word| choose("field", word, FIELDS.into_iter().zip(0..)))?;
    let cpu = keys.cpu.read(|word| Ok(number::within(word, 0..=MAX_CPUS - 1)? as usize))?;
    let chosen = match &keys.scope {
        Some(list) => list.read_each(|word| choose("scope", word, SCOPES))?,
        None => vec![CpuScope::System],
    };
    let (mut scopes, mut calls) = (Vec::new(), draft.kind.calls);
    for (name, scope) in SCOPES.into_iter().filter(|(_, scope)| chosen.contains(scope)) {
        if let Some(misfit) = misfit(scope, mode, field, cpu) {
            return Err(draft.flaw_at("scope", format!("scope={name} has no {misfit}")));
        }
        scopes.push(scope);
        calls = calls.union(Ops::of(match scope {
            CpuScope::System => &[],
            CpuScope::Loadavg => &[Op::Sysinfo],
            CpuScope::Process => &[Op::Getrusage, Op::Times, Op::Clock],
            CpuScope::Thread => &[Op::Getrusage, Op::Clock],
        }));
    }
    draft.on_calls(calls, Cpu { mode, scopes, field, cpu })
}

/// What the fault asks for that `scope` lacks.
fn misfit(
    scope: CpuScope,
    mode: CpuMode,
    field: Option<usize>,
    cpu: Option<usize>,
) -> Option<&'static str> {
    match (scope, mode, field.map(|column| FIELDS[column])) {
        (CpuScope::System, ..) => None,
        (_, CpuMode::Offline, _) => Some("mode=offline"),
        (_, CpuMode::Wide(_), _) => Some("mode=wide"),
        _ if cpu.is_some() => Some("`cpu`"),
        (CpuScope::Loadavg, CpuMode::Backwards, _) => Some("mode=backwards"),
        (CpuScope::Loadavg, _, Some(_)) => Some("`field`"),
        (_, _, None | Some("user" | "system")) => None,
        _ => Some("`field` but user and system"),
    }
}
