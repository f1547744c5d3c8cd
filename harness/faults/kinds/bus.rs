//! `bus`: the shim maps an empty file over the memory.

use shmfault_engine::plan::Action;

use crate::faults::{Effect, Kind};
use crate::reading::{Optional, Word};
use crate::vocabulary::number;

pub const KIND: Kind = Kind {
    name: "bus",
    summary: "the mapping succeeds, and touching it raises SIGBUS",
    keys: Keys::LIST,
    read: |draft| {
        let from = draft.keys::<Keys>()?.from.read(number::size)?;
        draft.with(Bus { from: from.unwrap_or(0) })
    },
    ..Kind::ON_MAPPINGS
};

keys! {
    /// The first offset that faults. Default: 0.
    from: Word,
}

#[derive(Debug)]
struct Bus {
    from: u64,
}

impl Effect for Bus {
    fn action(&self) -> (Action, u64) {
        (Action::Bus, self.from)
    }
}
