//! `delay`: the engine makes the calling thread wait.

use std::time::Duration;

use shmfault_engine::plan::Action;

use crate::faults::{Effect, Kind};
use crate::reading::{Optional, Word};
use crate::vocabulary::number;

pub const KIND: Kind = Kind {
    name: "delay",
    summary: "the call waits first",
    keys: Keys::LIST,
    is_harmless: true,
    read: |draft| {
        let wait = draft.keys::<Keys>()?.r#for.read(number::duration)?;
        draft.with(Delay(draft.need("for", wait)?))
    },
    ..Kind::ANY_MOMENT
};

keys! {
    /// How long the call waits.
    r#for: Word,
}

#[derive(Debug)]
struct Delay(Duration);

impl Effect for Delay {
    fn action(&self) -> (Action, u64) {
        (Action::Delay, self.0.as_nanos() as u64)
    }
}
