//! `stale`: a leftover of an earlier run. [`crate::faults::plants`] puts it there.

use crate::faults::Kind;
use crate::faults::plants::{self, Holder};

pub const KIND: Kind = Kind {
    name: "stale",
    summary: "a leftover file, segment or semaphore set is there first",
    keys: plants::Keys::LIST,
    calls: plants::PLANTED_BY_DEFAULT,
    callable: plants::LOOKUPS,
    selectors: plants::SELECTORS,
    read: |draft| plants::read(draft, Holder::Nobody),
    ..Kind::ANY_CALL
};
