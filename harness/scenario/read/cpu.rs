//! Reading the `cpu` fault.

use shmfault_engine::op::{Op, Ops};

use super::effect::{Read, on_calls};
use super::fault::Draft;
use super::tree::Optional;
use crate::scenario::source::Flaw;
use crate::scenario::{Cpu, CpuMode, CpuScope, Effect};
use crate::vocabulary::{self, choose, number};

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
type Mode = (&'static [&'static str], fn(&Draft) -> Result<CpuMode, Flaw>);

const LOAD: Mode = (&["load", "field", "cpu"], |draft| {
    Ok(CpuMode::Load(draft.need("load", draft.table.load.read(number::fraction)?)?))
});

const MODES: [(&str, Mode); 8] = [
    (
        "unavailable",
        (&["errno"], |draft| {
            Ok(CpuMode::Unavailable { errno: draft.table.errno.read(vocabulary::errno)? })
        }),
    ),
    ("frozen", (&["field", "cpu"], |_| Ok(CpuMode::Frozen))),
    ("zero", (&["field", "cpu"], |_| Ok(CpuMode::Zero))),
    ("backwards", (&["field", "cpu"], |_| Ok(CpuMode::Backwards))),
    ("load", LOAD),
    (
        "pin",
        (&["value", "field", "cpu"], |draft| {
            Ok(CpuMode::Pin(draft.need("value", draft.table.value.read(number::unsigned)?)?))
        }),
    ),
    ("offline", (&["cpu"], |_| Ok(CpuMode::Offline))),
    (
        "wide",
        (&["value"], |draft| {
            let counters = draft.table.value.read(|word| number::within(word, 1..=MAX_COUNTERS))?;
            Ok(CpuMode::Wide(counters.unwrap_or(DEFAULT_COUNTERS)))
        }),
    ),
];

pub fn read(draft: &Draft) -> Read {
    let table = &draft.table;
    let named = table.mode.read(|word| choose("mode", word, MODES.map(|row| (row.0, row))))?;
    let implied = table.load.as_ref().map(|_| ("load", LOAD));
    let (mode_name, (own_keys, read_mode)) = draft.need("mode", named.or(implied))?;
    let mut foreign = vec!["field", "load", "value", "cpu", "errno"];
    foreign.retain(|key| !own_keys.contains(key));
    draft.refuse(&foreign, &format!("mode={mode_name}"))?;
    let mode = read_mode(draft)?;

    let field = table.field.read(|word| choose("field", word, FIELDS.into_iter().zip(0..)))?;
    let cpu = table.cpu.read(|word| Ok(number::within(word, 0..=MAX_CPUS - 1)? as usize))?;
    let chosen = match &table.scope {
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
    on_calls(draft, calls, Effect::Cpu(Cpu { mode, scopes, field, cpu }))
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
