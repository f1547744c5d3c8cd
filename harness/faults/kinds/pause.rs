//! `pause`: the engine holds the calling thread until the fault is resumed.

use shmfault_engine::plan::Action;

use crate::faults::{Effect, Kind};
use crate::reading::{Optional, Word};
use crate::vocabulary::choose;

pub const KIND: Kind = Kind {
    name: "pause",
    summary: "the caller stops there until it is resumed",
    keys: Keys::LIST,
    is_harmless: true,
    read: |draft| {
        let moments = [("before", Action::PauseBefore), ("after", Action::PauseAfter)];
        let action = draft.keys::<Keys>()?.at.read(|word| choose("moment", word, moments))?;
        draft.with(Pause(action.unwrap_or(Action::PauseBefore)))
    },
    ..Kind::ANY_MOMENT
};

keys! {
    /// "before" the call (default) or "after".
    at: Word,
}

#[derive(Debug)]
struct Pause(Action);

impl Effect for Pause {
    fn action(&self) -> (Action, u64) {
        (self.0, 0)
    }
}
