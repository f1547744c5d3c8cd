//! `truncate`: another program changes the size of a file that is in use.

use shmfault_engine::op::{Family, Op, Ops};
use shmfault_engine::plan::{Action, Ask};

use crate::faults::machine::{Answer, Machine};
use crate::faults::victim::{self, Victim};
use crate::faults::{Effect, Handler, Kind};
use crate::reading::{Optional, Word};
use crate::space::{Attempt, Change};
use crate::vocabulary::number;

pub const KIND: Kind = Kind {
    name: "truncate",
    summary: "the file's size is changed just after the call",
    keys: Keys::LIST,
    calls: Ops::of(&[Op::Mmap]),
    callable: victim::USES.intersection(Ops::family(Family::File)),
    selectors: &["call", "name", "flags", "min_size", "exe", "step"],
    read: |draft| {
        let size = draft.keys::<Keys>()?.size.read(number::size)?;
        draft.with(Truncate { size: size.unwrap_or(0) })
    },
    ..Kind::ANY_CALL
};

keys! {
    /// The file's new size. Default: 0.
    size: Word,
}

#[derive(Debug)]
struct Truncate {
    size: u64,
}

impl Effect for Truncate {
    fn action(&self) -> (Action, u64) {
        (Action::Ask, Ask::AFTER.bits())
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::new(Truncating)]
    }
}

struct Truncating;

impl Handler for Truncating {
    fn after(&mut self, machine: &mut Machine, attempt: &Attempt, _: &mut Answer) -> Change {
        for (fault, Truncate { size }) in machine.faults.selecting(attempt) {
            let Some(victim) = Victim::of(attempt) else { continue };
            if victim.is_file() && victim.size() != *size && victim.fire(machine, fault) {
                victim.report(machine, fault, victim.open().and_then(|file| file.set_len(*size)));
            }
        }
        Change::None
    }
}
