//! `guard`: the shim reserves inaccessible memory after the mapping.

use shmfault_engine::plan::{Action, Features, Objects};

use crate::faults::{Effect, Fault, Kind, Subscriptions};

pub const KIND: Kind = Kind {
    name: "guard",
    summary: "inaccessible pages follow each shared mapping",
    triggers: &["fires", "enabled"],
    read: |draft| draft.with(Guard),
    ..Kind::ON_MAPPINGS
};

#[derive(Debug)]
struct Guard;

impl Effect for Guard {
    fn action(&self) -> (Action, u64) {
        (Action::Guard, 0)
    }

    fn subscribe(&self, fault: &Fault, to: &mut Subscriptions) {
        if fault.selector.names_no_object() {
            to.own_rule().objects |= Objects::ANONYMOUS;
            to.features |= Features::ANONYMOUS;
        }
    }
}
