//! Real objects that are there before the target looks: the leftovers of `stale`, and the live
//! strangers of `collide`.

mod owner;
mod planting;
mod stranger;

use std::sync::Arc;

use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Family, Op, Ops};
use shmfault_engine::plan::Ask;

use super::bytes::{Bytes, Fill};
use super::kind::Read;
use super::machine::Machine;
use super::reading::Draft;
use super::{Effect, Fault, Glob, Handler, Key, Selector, Subscriptions};
use crate::reading::{Flaw, Many, Optional, Word};
use crate::vocabulary::{choose, number};

pub const LOOKUPS: Ops = Ops::of(&[Open, Shmget, Semget]);
/// A semaphore set is planted only when `call` asks for one.
pub const PLANTED_BY_DEFAULT: Ops = Ops::of(&[Open, Shmget]);
/// The calls by which a program can come upon a name.
pub const BY_NAME: Ops = Ops::of(&[Open, Unlink, Fstat, Access, Rename, Ftruncate]);
pub const SELECTORS: &[&str] = &["call", "name", "key", "flags", "min_size", "exe", "step"];
pub const KEY_IS_PRIVATE: &str = "key 0 is IPC_PRIVATE, which always makes a new object";

keys! {
    /// The object's size.
    size: Word,
    /// "garbage", "zero" or a byte.
    fill: Word,
    /// Patches as OFFSET:HEX, such as "64:01".
    bytes: Many,
    /// A file with the contents.
    from: Word,
    /// Permissions in octal.
    mode: Word,
    /// "self" (default) or "other".
    owner: Word,
}

/// Who is using a planted object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Nobody,
    Stranger,
}

/// An object that the run finds already there.
#[derive(Debug)]
struct Planted {
    holder: Holder,
    /// Bytes, or semaphores in a set. When absent: the length of `from`, else what the first call
    /// asks for, else one page; and always enough for the patches.
    size: Option<u64>,
    bytes: Bytes,
    mode: Option<u32>,
    other_owner: bool,
}

pub fn read(draft: &Draft, holder: Holder) -> Read {
    let keys: Keys = draft.keys()?;
    let selector = lookups(draft, PLANTED_BY_DEFAULT)?;
    if selector.ops == Ops::of(&[Op::Semget]) {
        draft.refuse(&["bytes", "from"], "a semaphore set")?;
    }
    let mut bytes = Bytes::read(&keys.fill, &keys.bytes)?;
    if keys.fill.is_none() && (keys.bytes.is_some() || keys.from.is_some()) {
        bytes.fill = Some(Fill::Byte(0));
    }
    if let Some(from) = &keys.from {
        bytes.from = draft.contents(from)?;
    }
    let size = keys.size.read(number::size)?;
    let patched = bytes.patches.iter().map(|(offset, patch)| offset + patch.len() as u64).max();
    for (key, end) in [("bytes", patched.unwrap_or(0)), ("from", bytes.from.len() as u64)] {
        if let Some(size) = size.filter(|size| *size < end) {
            return Err(
                draft.flaw_at(key, format!("`{key}` needs {end} bytes, but `size` is {size}"))
            );
        }
    }
    if size == Some(0) && !selector.ops.contains(Op::Open) {
        return Err(draft.flaw_at("size", "a System V object cannot be empty"));
    }
    let owner = |word: &str| choose("owner", word, [("self", false), ("other", true)]);
    let other_owner = keys.owner.read(owner)?.unwrap_or(false);
    let mode = keys.mode.read(number::mode)?;
    Ok((Arc::new(Planted { holder, size, bytes, mode, other_owner }), selector))
}

/// Selects calls that look up an object which could be there already.
pub fn lookups(draft: &Draft, default: Ops) -> Result<Selector, Flaw> {
    let selector = draft.selector(default, &[])?;
    if selector.key == Some(Key::Is(libc::IPC_PRIVATE)) {
        return Err(draft.flaw_at("key", KEY_IS_PRIVATE));
    }
    if selector.name.as_ref().is_some_and(|name| name.pattern == "." && !name.negated) {
        return Err(draft.flaw_at("name", "this is /dev/shm itself; `*` selects every name in it"));
    }
    Ok(selector)
}

impl Effect for Planted {
    fn subscribe(&self, fault: &Fault, to: &mut Subscriptions) {
        let related = |op, others: Ops| if fault.selects_op(op) { others } else { Ops::NONE };
        let calls = related(Open, BY_NAME)
            .union(related(Shmget, Ops::family(Family::Segment).without(Ops::of(&[Shmdt]))))
            .union(related(Semget, Ops::family(Family::Semaphores)));
        to.ask_about(fault.selector.same_objects(calls), Ask::BEFORE);
        to.show_statuses(fault.selector.ops);
        if fault.selects_op(Open) {
            to.ask(Ops::of(&[Fstat]), Ask::AFTER | Ask::IF_ALTERED);
            let listings =
                Selector { name: Some(Glob::plain(".")), ..Selector::of(Ops::of(&[Open])) };
            to.ask_about(listings, Ask::BEFORE);
        }
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::<planting::Plants>::default()]
    }
}
