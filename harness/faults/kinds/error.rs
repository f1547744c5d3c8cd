//! `error`: the engine fails the call.

use shmfault_engine::plan::Action;

use crate::faults::{Effect, Kind};
use crate::reading::{Optional, Word};
use crate::vocabulary;

pub const KIND: Kind = Kind {
    name: "error",
    summary: "the call fails and has no effect",
    keys: Keys::LIST,
    is_harmless: true,
    read: |draft| {
        let errno = draft.keys::<Keys>()?.errno.read(vocabulary::errno)?;
        draft.with(Error { errno: draft.need("errno", errno)? })
    },
    ..Kind::ANY_CALL
};

keys! {
    /// The error, such as "ENOSPC".
    errno: Word,
}

#[derive(Debug)]
struct Error {
    errno: i32,
}

impl Effect for Error {
    fn action(&self) -> (Action, u64) {
        (Action::Error, self.errno as u64)
    }
}
