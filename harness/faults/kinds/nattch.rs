//! `nattch`: a false attach count.

use std::collections::HashMap;
use std::ops::Range;

use shmfault_engine::call::Object;
use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::{Action, Ask};

use crate::faults::kind::Read;
use crate::faults::machine::{Answer, Machine};
use crate::faults::reading::Draft;
use crate::faults::{Effect, Fault, Handler, Kind, Subscriptions};
use crate::reading::{Optional, Word};
use crate::space::Attempt;
use crate::vocabulary::{choose, number};

pub const KIND: Kind = Kind {
    name: "nattch",
    summary: "a segment's attach count is reported falsely",
    keys: Keys::LIST,
    calls: Ops::of(&[Op::Shmctl]),
    selectors: &["key", "min_size", "exe", "step"],
    is_harmless: true,
    read,
    ..Kind::ANY_CALL
};

keys! {
    /// The count, or "garbage" (default).
    value: Word,
    /// What to add to the true count.
    add: Word,
}

/// Thousands, as reported, and not zero in any integer type.
const GARBAGE: Range<u64> = 1000..32768;

#[derive(Debug)]
enum Nattch {
    Garbage,
    Value(u64),
    Add(i64),
}

fn read(draft: &Draft) -> Read {
    let keys: Keys = draft.keys()?;
    if let Some(amount) = keys.add.read(number::signed)? {
        draft.refuse(&["value"], "`add`")?;
        return draft.with(Nattch::Add(amount));
    }
    let value = keys.value.read(|word| match word.starts_with(char::is_alphabetic) {
        true => choose("count", word, [("garbage", ())]).map(|()| Nattch::Garbage),
        false => number::bits(word).map(Nattch::Value),
    })?;
    draft.with(value.unwrap_or(Nattch::Garbage))
}

impl Effect for Nattch {
    fn action(&self) -> (Action, u64) {
        (Action::Ask, Ask::AFTER.bits())
    }

    fn subscribe(&self, fault: &Fault, to: &mut Subscriptions) {
        to.show_statuses(fault.selector.ops);
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::<Counts>::default()]
    }
}

#[derive(Default)]
struct Counts {
    /// Numbers the segments in the order in which they are seen, which does not depend on their ids.
    ordinals: HashMap<i32, u64>,
}

impl Handler for Counts {
    fn show(&mut self, machine: &mut Machine, attempt: &Attempt, answer: &mut Answer) {
        let (Answer::Segment(status), Object::Segment { id, .. }) = (answer, attempt.call.object)
        else {
            return;
        };
        for (fault, effect) in machine.faults.selecting::<Nattch>(attempt) {
            if !machine.may_misreport(attempt.call.object) || !machine.faults.fire(fault) {
                continue;
            }
            status.shm_nattch = match *effect {
                Nattch::Value(value) => value,
                Nattch::Add(amount) => status.shm_nattch.wrapping_add_signed(amount),
                // One value for each segment, or its views would disagree.
                Nattch::Garbage => {
                    let next = self.ordinals.len() as u64;
                    let drawn =
                        machine.faults.draw(fault, *self.ordinals.entry(id).or_insert(next));
                    GARBAGE.start + drawn % (GARBAGE.end - GARBAGE.start)
                }
            };
        }
    }
}
