//! `occupy`: the shim maps a page at the address first.

use shmfault_engine::plan::Action;

use crate::faults::{Effect, Kind};

pub const KIND: Kind = Kind {
    name: "occupy",
    summary: "the address that a mapping asks for is taken",
    read: |draft| draft.with(Occupy),
    ..Kind::ON_MAPPINGS
};

#[derive(Debug)]
struct Occupy;

impl Effect for Occupy {
    fn action(&self) -> (Action, u64) {
        (Action::Occupy, 0)
    }
}
