//! Which fields each call has.

use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Family, Ops, Traits};

const MAPPING: Ops = Ops::family(Family::Mapping);
pub const WITH_NAME: Ops =
    Ops::family(Family::File).union(Ops::family(Family::NamedQueue)).union(MAPPING);
pub const WITH_KEY: Ops = Ops::SYSTEM_V.union(MAPPING);
/// The calls that are watched outside /dev/shm.
pub const WITH_PATH: Ops =
    Ops::family(Family::File).without(Ops::of(&[Setxattr])).union(Ops::of(&[Store]));
/// The calls that are given a size, and those that go by their segment's.
pub const WITH_SIZE: Ops = Ops::with(Traits::SIZED).union(Ops::of(&[Shmat, Shmctl]));
/// The calls whose flags end in permission bits.
pub const WITH_MODE: Ops = Ops::with(Traits::LOOKUP).intersection(Ops::SYSTEM_V);
pub const MODE_BITS: u64 = 0o777;

/// The calls by name, for a message.
pub fn list(calls: Ops) -> String {
    calls.iter().map(|op| op.name()).collect::<Vec<_>>().join(", ")
}
