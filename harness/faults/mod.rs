//! The ways in which the machine misbehaves.
//!
//! A kind of fault is one file or folder in `kinds`, and nothing else names it but [`KINDS`]. It has
//! a [`Kind`], which reads its keys into an [`Effect`]. If the engine cannot carry out the effect by
//! itself, the effect has a [`Handler`] in the supervisor.
//!
//! Real state is preferred to a false answer. A planted file is a real file, and a segment that
//! cannot be removed is really attached.

#[macro_use]
mod reading;

mod bytes;
mod fault;
mod kind;
mod kinds;
pub(crate) mod machine;
mod plants;
mod selector;
mod subscriptions;
mod victim;

pub use self::fault::{Fault, Trigger};
pub use self::kind::Kind;
pub(crate) use self::kind::{Effect, Handler, Silence};
pub use self::kinds::KINDS;
pub(crate) use self::reading::{FaultReader, Schema, hex_byte, id};
pub use self::selector::{Glob, Key, Selector};
pub(crate) use self::subscriptions::{Subscriptions, Traps};
