//! `corrupt`: another program writes over an object that is in use.

use std::io;
use std::os::unix::fs::FileExt;

use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::{Action, Ask};

use crate::faults::bytes::Bytes;
use crate::faults::machine::{Answer, Machine};
use crate::faults::victim::{self, Victim};
use crate::faults::{Effect, Fault, Handler, Kind, Subscriptions};
use crate::outcome::Object;
use crate::reading::{Many, Word};
use crate::space::{Attempt, Change};

pub const KIND: Kind = Kind {
    name: "corrupt",
    summary: "the object is overwritten just after the call",
    keys: Keys::LIST,
    calls: Ops::of(&[Op::Mmap, Op::Shmat]),
    callable: victim::USES,
    selectors: victim::SELECTORS,
    read: |draft| {
        let keys: Keys = draft.keys()?;
        draft.with(Corrupt(Bytes::read(&keys.fill, &keys.bytes)?))
    },
    ..Kind::ANY_CALL
};

keys! {
    /// Patches as OFFSET:HEX, such as "64:01".
    bytes: Many,
    /// "garbage", "zero" or a byte.
    fill: Word,
}

#[derive(Debug)]
struct Corrupt(Bytes);

impl Effect for Corrupt {
    fn action(&self) -> (Action, u64) {
        (Action::Ask, Ask::AFTER.bits())
    }

    fn subscribe(&self, fault: &Fault, to: &mut Subscriptions) {
        // The supervisor's own attach must not show.
        to.show_statuses(fault.selector.ops);
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::new(Corrupting)]
    }
}

struct Corrupting;

impl Handler for Corrupting {
    fn after(&mut self, machine: &mut Machine, attempt: &Attempt, _: &mut Answer) -> Change {
        for (fault, Corrupt(bytes)) in machine.faults.selecting(attempt) {
            let Some(victim) = Victim::of(attempt) else { continue };
            let size = victim.size();
            let has_contents = victim.is_file() || matches!(victim.object, Object::Segment { .. });
            let would_change = size > 0
                && (bytes.fill.is_some() || bytes.patches.iter().any(|(offset, _)| *offset < size));
            if has_contents && would_change && victim.fire(machine, fault) {
                let written = overwrite(machine, fault, &victim, bytes);
                victim.report(machine, fault, written);
            }
        }
        Change::None
    }
}

fn overwrite(
    machine: &mut Machine,
    fault: usize,
    victim: &Victim,
    bytes: &Bytes,
) -> io::Result<()> {
    let size = victim.size();
    let Object::Segment { id, .. } = victim.object else {
        let file = victim.open()?;
        let seed = || machine.faults.draw(fault, size);
        return bytes.write(size, false, seed, |bytes, offset| file.write_all_at(bytes, offset));
    };
    let attached = machine.attach_unseen(id, 0)?;
    bytes.write_to_segment(&attached, size, false, || machine.faults.draw(fault, size))
}
