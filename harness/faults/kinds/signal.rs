//! `signal`: the engine signals the calling thread.

use shmfault_engine::plan::Action;

use crate::faults::{Effect, Kind};
use crate::reading::{Optional, Word};
use crate::vocabulary::{self, choose};

pub const KIND: Kind = Kind {
    name: "signal",
    summary: "the caller gets a signal",
    keys: Keys::LIST,
    read: |draft| {
        let keys: Keys = draft.keys()?;
        let signal = draft.need("signal", keys.signal.read(vocabulary::signal)?)?;
        let moments = [("before", Action::SignalBefore), ("after", Action::SignalAfter)];
        let action = keys.at.read(|word| choose("moment", word, moments))?;
        draft.with(Signal { signal, action: action.unwrap_or(Action::SignalBefore) })
    },
    ..Kind::ANY_MOMENT
};

keys! {
    /// The signal, such as "KILL".
    signal: Word,
    /// "before" the call (default) or "after".
    at: Word,
}

#[derive(Debug)]
struct Signal {
    signal: i32,
    action: Action,
}

impl Effect for Signal {
    fn action(&self) -> (Action, u64) {
        (self.action, self.signal as u64)
    }
}
