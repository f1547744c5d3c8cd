//! Reading what a fault does, and with it which calls it concerns.

use shmfault_engine::op::{Op, Ops};

use super::fault::{Draft, FaultReader};
use super::tree::Optional;
use super::{cpu, object, selector};
use crate::scenario::kind::{STATUSES, USUAL_FILE_CALLS};
use crate::scenario::source::Flaw;
use crate::scenario::{Effect, Leak, Limits, MountState, Nattch, Selector, StatField};
use crate::vocabulary::{self, choose, flags, number};

pub type Read = Result<(Effect, Selector), Flaw>;

/// Keeps a run's sum of leaks far from overflow.
const MAX_LEAK: u64 = u32::MAX as u64;

pub fn read(draft: &Draft, reader: &mut FaultReader<'_>) -> Read {
    let table = &draft.table;
    let effect = match draft.kind.name {
        "error" => {
            Effect::Error { errno: draft.need("errno", table.errno.read(vocabulary::errno)?)? }
        }
        "delay" => Effect::Delay { wait: draft.need("for", table.r#for.read(number::duration)?)? },
        "signal" => {
            let at = |word: &str| choose("moment", word, [("before", false), ("after", true)]);
            let signal = draft.need("signal", table.signal.read(vocabulary::signal)?)?;
            Effect::Signal { signal, after: table.at.read(at)?.unwrap_or(false) }
        }
        "bus" => Effect::Bus { from: table.from.read(number::size)?.unwrap_or(0) },
        "guard" => Effect::Guard,
        "occupy" => Effect::Occupy,
        "nattch" => Effect::Nattch(nattch(draft)?),
        "remove" => remove(draft)?,
        "truncate" => Effect::Truncate { size: table.size.read(number::size)?.unwrap_or(0) },
        "corrupt" => Effect::Corrupt(object::damage(draft)?),
        "mount" => Effect::Mount(draft.need("state", table.state.read(mount_state)?)?),
        "content" => content(draft, reader)?,
        "nattch-leak" => return leak(draft),
        "stale" => return object::planted(draft, reader, Effect::Stale),
        "collide" => return object::collide(draft, reader),
        "stat" => return stat(draft),
        "limit" => return limit(draft),
        "cpu" => return cpu::read(draft),
        other => unreachable!("the kind `{other}` has no reader"),
    };
    on_calls(draft, draft.kind.calls, effect)
}

pub fn on_calls(draft: &Draft, default: Ops, effect: Effect) -> Read {
    Ok((effect, selector::read(draft, default, &[])?))
}

fn nattch(draft: &Draft) -> Result<Nattch, Flaw> {
    if let Some(amount) = draft.table.add.read(number::signed)? {
        draft.refuse(&["value"], "`add`")?;
        return Ok(Nattch::Add(amount));
    }
    let value = |word: &str| match word.starts_with(char::is_alphabetic) {
        true => choose("count", word, [("garbage", Nattch::Garbage)]),
        false => number::bits(word).map(Nattch::Value),
    };
    Ok(draft.table.value.read(value)?.unwrap_or(Nattch::Garbage))
}

fn leak(draft: &Draft) -> Read {
    let on = |word: &str| choose("cause", word, [("mprotect", false), ("attach", true)]);
    if draft.table.on.read(on)? != Some(true) {
        draft.refuse(&["amount"], "on=mprotect; add on=attach")?;
        return on_calls(draft, draft.kind.calls, Effect::NattchLeak(Leak::Mprotect));
    }
    let amount = draft.table.amount.read(number::range)?.unwrap_or(1..=1);
    if !(1..=MAX_LEAK).contains(amount.end()) {
        return Err(draft.flaw_at("amount", format!("`amount` must end from 1 to {MAX_LEAK}")));
    }
    on_calls(draft, Ops::of(&[Op::Shmat]), Effect::NattchLeak(Leak::Attach { amount }))
}

fn remove(draft: &Draft) -> Result<Effect, Flaw> {
    let sweep = draft.table.sweep.read(number::interval)?;
    if sweep.is_some() {
        draft.refuse(
            &["exe", "step", "flags", "cmd", "min_size"],
            "`sweep`, which follows no call",
        )?;
    }
    Ok(Effect::Remove { sweep })
}

fn mount_state(word: &str) -> Result<MountState, String> {
    use MountState::*;
    choose("state", word, [("readonly", Readonly), ("noexec", Noexec), ("absent", Absent)])
}

fn content(draft: &Draft, reader: &mut FaultReader<'_>) -> Result<Effect, Flaw> {
    let path = draft.need("path", draft.table.path.as_ref())?;
    let is_inside = ["/proc/", "/sys/"].iter().any(|folder| path.text().starts_with(folder));
    if !is_inside || path.text().split('/').any(|part| part == "..") {
        return Err(path.flaw("`content` applies only to files under /proc and /sys"));
    }
    Ok(Effect::Content(match (&draft.table.text, &draft.table.from) {
        (Some(text), None) => text.text().into(),
        (None, Some(from)) => reader.contents(from)?,
        _ => return Err(draft.flaw("`content` needs exactly one of `text` and `from`")),
    }))
}

fn stat(draft: &Draft) -> Read {
    type Number = fn(&str) -> Result<u64, String>;
    let (size, time): (Number, Number) = (number::size, number::bits);
    let id: Number = |word| number::within(word, 0..=u32::MAX.into());
    let mode: Number = |word| number::mode(word).map(u64::from);
    let [segment, set, file, mount] =
        [Op::Shmctl, Op::Semctl, Op::Fstat, Op::Statfs].map(|op| Ops::of(&[op]));
    let table = &draft.table;
    let rows = [
        ("size", &table.size, StatField::Size, size, segment.union(file).union(mount)),
        ("free", &table.free, StatField::Free, size, mount),
        ("uid", &table.uid, StatField::Uid, id, STATUSES),
        ("gid", &table.gid, StatField::Gid, id, STATUSES),
        ("cuid", &table.cuid, StatField::Cuid, id, segment.union(set)),
        ("cgid", &table.cgid, StatField::Cgid, id, segment.union(set)),
        ("mode", &table.mode, StatField::Mode, mode, STATUSES),
        ("cpid", &table.cpid, StatField::Cpid, id, segment),
        ("lpid", &table.lpid, StatField::Lpid, id, segment),
        ("nlink", &table.nlink, StatField::Nlink, id, file),
        ("atime", &table.atime, StatField::Atime, time, STATUSES),
        ("dtime", &table.dtime, StatField::Dtime, time, segment),
        ("mtime", &table.mtime, StatField::Mtime, time, file),
        ("ctime", &table.ctime, StatField::Ctime, time, STATUSES),
    ];
    let (mut fields, mut narrowings) = (Vec::new(), Vec::new());
    for (key, word, field, number, calls) in rows {
        if let Some(value) = word.read(number)? {
            fields.push((field, value));
            narrowings.push((key, calls));
        }
    }
    if fields.is_empty() {
        return Err(draft.needs_a_key());
    }
    if let Some(list) = &table.cmd {
        list.read_each(|word| {
            let (cmd, calls) = flags::command(word)?;
            let gives_status = calls.iter().any(|op| flags::command_name(op, cmd).contains("STAT"));
            gives_status.then_some(()).ok_or_else(|| format!("{word} reports no status"))
        })?;
    }
    let default = if table.free.is_some() { mount } else { draft.kind.calls };
    Ok((Effect::Stat(fields), selector::read(draft, default, &narrowings)?))
}

fn limit(draft: &Draft) -> Read {
    let table = &draft.table;
    let limits = Limits {
        shm_size: table.shm_size.read(number::size)?,
        shmmax: table.shmmax.read(number::size)?,
        shmall: table.shmall.read(number::unsigned)?,
        shmmni: table.shmmni.read(number::unsigned)?,
        semmni: table.semmni.read(number::unsigned)?,
    };
    let limited = [
        (limits.shm_size, USUAL_FILE_CALLS),
        (limits.shmmax.or(limits.shmall).or(limits.shmmni), Ops::of(&[Op::Shmget])),
        (limits.semmni, Ops::of(&[Op::Semget])),
    ];
    let calls = limited.into_iter().filter_map(|(limit, calls)| limit.and(Some(calls)));
    let calls = calls.reduce(Ops::union).ok_or_else(|| draft.needs_a_key())?;
    on_calls(draft, calls, Effect::Limit(limits))
}
