//! Reading which calls a fault concerns.

use shmfault_engine::op::Ops;

use super::Draft;
use super::keys::Keys;
use crate::faults::{Glob, Key, Selector};
use crate::reading::{Flaw, Optional};
use crate::vocabulary::call::{self, WITH_KEY, WITH_NAME, WITH_PATH, WITH_SIZE};
use crate::vocabulary::flags::{self, Flags};
use crate::vocabulary::{self, number};

/// A key, and the calls that it can apply to.
pub type Narrowing = (&'static str, Ops);

/// The selectors of calls and objects. Without `call`, the fault selects among `default`. `own`
/// tells how the kind's own keys narrow that.
pub fn read(draft: &Draft, default: Ops, own: &[Narrowing]) -> Result<Selector, Flaw> {
    let table = &draft.common;
    let mut selector = Selector {
        name: table.name.read(Glob::name)?,
        key: table.key.read(Key::parse)?,
        path: table.path.read(Glob::path)?,
        min_size: table.min_size.read(number::size)?.unwrap_or(0),
        ..Selector::default()
    };
    let mut narrowings = own.to_vec();
    if selector.name.is_some() {
        draft.refuse(&["key", "path"], "`name`: an object has only one of them")?;
        narrowings.push(("name", WITH_NAME));
    }
    if selector.key.is_some() {
        draft.refuse(&["path"], "`key`: an object has only one of them")?;
        narrowings.push(("key", WITH_KEY));
    }
    narrowings.extend(selector.path.as_ref().map(|_| ("path", WITH_PATH)));
    narrowings.extend(table.min_size.as_ref().map(|_| ("min_size", WITH_SIZE)));
    if let Some(list) = &table.cmd {
        for (cmd, calls) in list.read_each(flags::command)? {
            selector.cmds |= 1 << cmd;
            narrowings.push(("cmd", calls));
        }
    }
    if let Some(list) = &table.flags {
        let mut all = Flags::ANY;
        list.read_each(|word| all.and(word).map(|more| all = more))?;
        (selector.flags, selector.flags_mask) = (all.bits, all.mask);
        narrowings.push(("flags", all.calls));
    }
    selector.ops = calls(draft, default, &narrowings)?;
    Ok(selector)
}

fn calls(draft: &Draft, default: Ops, narrowings: &[Narrowing]) -> Result<Ops, Flaw> {
    let kind = draft.kind;
    if let Some(list) = &draft.common.call {
        let named = list.read_each(|word| {
            let op = vocabulary::op(word)?;
            if !kind.callable.contains(op) {
                let (kind, calls) = (kind.name, call::list(kind.callable));
                return Err(format!("`{kind}` does not apply to {word}, only to {calls}"));
            }
            match narrowings.iter().find(|(_, calls)| !calls.contains(op)) {
                Some((key, calls)) => Err(format!(
                    "{word} can never match: this `{key}` applies only to {}",
                    call::list(*calls)
                )),
                None => Ok(op),
            }
        })?;
        return Ok(named.iter().fold(Ops::NONE, |calls, op| calls.union(Ops::of(&[*op]))));
    }
    let narrow = |start| narrowings.iter().fold(start, |ops: Ops, (_, to)| ops.intersection(*to));
    let mut left = default;
    for (key, calls) in narrowings {
        if left.intersection(*calls).is_empty() {
            let hint = match narrow(kind.callable) {
                Ops::NONE => String::new(),
                others => format!("; `call` may name {}", call::list(others)),
            };
            let left = call::list(left);
            let message =
                format!("nothing can match: this `{key}` applies to none of {left}{hint}");
            return Err(draft.flaw_at(key, message));
        }
        left = left.intersection(*calls);
    }
    Ok(left)
}

/// Adds the selectors of processes.
pub fn with_processes(
    selector: Selector,
    table: &Keys,
    find_step: impl Fn(&str) -> Result<usize, String>,
) -> Result<Selector, Flaw> {
    let steps = table.step.as_ref().map(|list| list.read_each(find_step));
    let mut steps = steps.transpose()?.unwrap_or_default();
    steps.sort_unstable();
    steps.dedup();
    Ok(Selector { exe: table.exe.read(Glob::exe)?, steps, ..selector })
}
