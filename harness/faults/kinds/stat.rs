//! `stat`: false fields in the status of an object, or of /dev/shm.

use std::sync::Arc;

use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::{Action, Ask};

use crate::faults::kind::Read;
use crate::faults::machine::{Answer, Field, Machine};
use crate::faults::reading::Draft;
use crate::faults::{Effect, Fault, Handler, Kind, Subscriptions};
use crate::reading::{Optional, Word};
use crate::space::Attempt;
use crate::vocabulary::{flags, number};

const STATUSES: Ops = Ops::of(&[Op::Shmctl, Op::Semctl, Op::Fstat]);

pub const KIND: Kind = Kind {
    name: "stat",
    summary: "fields of an object's status are false",
    keys: Keys::LIST,
    calls: STATUSES,
    callable: STATUSES.union(Ops::of(&[Op::Statfs])),
    selectors: &["call", "name", "key", "path", "cmd", "min_size", "exe", "step"],
    is_harmless: true,
    read,
    ..Kind::ANY_CALL
};

keys! {
    /// The size of the object, or for statfs of the file system.
    size: Word,
    /// The free space that statfs reports.
    free: Word,
    /// The owner.
    uid: Word,
    /// The group.
    gid: Word,
    /// The creator.
    cuid: Word,
    /// The creator's group.
    cgid: Word,
    /// Permissions in octal.
    mode: Word,
    /// The process that created the segment.
    cpid: Word,
    /// The process that last attached or detached.
    lpid: Word,
    /// The number of links.
    nlink: Word,
    /// The time of the last access or attach, in seconds since 1970.
    atime: Word,
    /// The time of the last detach.
    dtime: Word,
    /// The time of the last write.
    mtime: Word,
    /// The time of the last change of status.
    ctime: Word,
}

#[derive(Debug)]
struct Stat(Vec<(Field, u64)>);

fn read(draft: &Draft) -> Read {
    type Number = fn(&str) -> Result<u64, String>;
    let (size, time): (Number, Number) = (number::size, number::bits);
    let id: Number = |word| number::within(word, 0..=u32::MAX.into());
    let mode: Number = |word| number::mode(word).map(u64::from);
    let [segment, set, file, mount] =
        [Op::Shmctl, Op::Semctl, Op::Fstat, Op::Statfs].map(|op| Ops::of(&[op]));
    let keys: Keys = draft.keys()?;
    let rows = [
        ("size", &keys.size, Field::Size, size, segment.union(file).union(mount)),
        ("free", &keys.free, Field::Free, size, mount),
        ("uid", &keys.uid, Field::Uid, id, STATUSES),
        ("gid", &keys.gid, Field::Gid, id, STATUSES),
        ("cuid", &keys.cuid, Field::Cuid, id, segment.union(set)),
        ("cgid", &keys.cgid, Field::Cgid, id, segment.union(set)),
        ("mode", &keys.mode, Field::Mode, mode, STATUSES),
        ("cpid", &keys.cpid, Field::Cpid, id, segment),
        ("lpid", &keys.lpid, Field::Lpid, id, segment),
        ("nlink", &keys.nlink, Field::Nlink, id, file),
        ("atime", &keys.atime, Field::Atime, time, STATUSES),
        ("dtime", &keys.dtime, Field::Dtime, time, segment),
        ("mtime", &keys.mtime, Field::Mtime, time, file),
        ("ctime", &keys.ctime, Field::Ctime, time, STATUSES),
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
    if let Some(list) = &draft.common.cmd {
        list.read_each(|word| {
            let (cmd, calls) = flags::command(word)?;
            let gives_status = calls.iter().any(|op| flags::command_name(op, cmd).contains("STAT"));
            gives_status.then_some(()).ok_or_else(|| format!("{word} reports no status"))
        })?;
    }
    let default = if keys.free.is_some() { mount } else { draft.kind.calls };
    Ok((Arc::new(Stat(fields)), draft.selector(default, &narrowings)?))
}

impl Effect for Stat {
    fn action(&self) -> (Action, u64) {
        (Action::Ask, Ask::AFTER.bits())
    }

    fn subscribe(&self, fault: &Fault, to: &mut Subscriptions) {
        to.show_statuses(fault.selector.ops);
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::new(Falsifying)]
    }
}

struct Falsifying;

impl Handler for Falsifying {
    fn show(&mut self, machine: &mut Machine, attempt: &Attempt, answer: &mut Answer) {
        if !answer.is_status() {
            return;
        }
        let object = attempt.call.object;
        for (fault, Stat(fields)) in machine.faults.selecting(attempt) {
            // /dev/shm itself is no file of the run's, unless the fault names it.
            let is_meant = object.has_owner()
                || attempt.call.op == Op::Statfs
                || !machine.faults.all[fault].selector.names_no_object();
            if is_meant && machine.may_misreport(object) && machine.faults.fire(fault) {
                fields.iter().for_each(|(field, value)| answer.set(*field, *value));
            }
        }
    }
}
