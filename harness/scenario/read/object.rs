//! Reading the faults that plant, share or overwrite objects.

use shmfault_engine::op::{Op, Ops};

use super::effect::Read;
use super::fault::{Draft, FaultReader};
use super::selector;
use super::tree::Optional;
use crate::scenario::kind::{LOOKUPS, PLANTS};
use crate::scenario::pattern::hex_byte;
use crate::scenario::source::Flaw;
use crate::scenario::{Bytes, Effect, Fill, Glob, Key, Planted, Selector};
use crate::vocabulary::{choose, excerpt, number};

pub fn collide(draft: &Draft, reader: &mut FaultReader<'_>) -> Read {
    let with = |word: &str| choose("party", word, [("peer", false), ("stranger", true)]);
    if draft.table.with.read(with)? == Some(true) {
        draft.refuse(&["onto"], "with=stranger")?;
        return planted(draft, reader, Effect::Stranger);
    }
    let planting = ["size", "fill", "bytes", "from", "mode", "owner"];
    draft.refuse(&planting, "a peer, who makes the object; add with=stranger")?;
    let selector = lookups(draft, LOOKUPS)?;
    let (mut onto_name, mut onto_key) = (None, None);
    match &draft.table.onto {
        None => {}
        Some(onto) if selector.ops == Ops::of(&[Op::Open]) => onto_name = Some(onto.read(name)?),
        Some(onto) if !selector.ops.contains(Op::Open) => onto_key = Some(onto.read(shared_key)?),
        Some(onto) => return Err(onto.flaw("`onto` needs `name` or `key`, to say which it is")),
    }
    Ok((Effect::Collide { onto_name, onto_key }, selector))
}

pub fn planted(draft: &Draft, reader: &mut FaultReader<'_>, effect: fn(Planted) -> Effect) -> Read {
    let table = &draft.table;
    let selector = lookups(draft, PLANTS)?;
    if selector.ops == Ops::of(&[Op::Semget]) {
        draft.refuse(&["bytes", "from"], "a semaphore set")?;
    }
    let mut bytes = damage(draft)?;
    if table.fill.is_none() && (table.bytes.is_some() || table.from.is_some()) {
        bytes.fill = Some(Fill::Byte(0));
    }
    if let Some(from) = &table.from {
        bytes.from = reader.contents(from)?;
    }
    let size = table.size.read(number::size)?;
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
    let other_owner = table.owner.read(owner)?.unwrap_or(false);
    let mode = table.mode.read(number::mode)?;
    Ok((effect(Planted { size, bytes, mode, other_owner }), selector))
}

/// `fill` and `bytes`. With neither, garbage.
pub fn damage(draft: &Draft) -> Result<Bytes, Flaw> {
    let patches = draft.table.bytes.as_ref().map(|list| list.read_each(patch)).transpose()?;
    let fill = draft.table.fill.read(fill)?.or(patches.is_none().then_some(Fill::Garbage));
    Ok(Bytes { fill, from: Vec::new(), patches: patches.unwrap_or_default() })
}

/// Selects calls that look up an object which could be there already.
fn lookups(draft: &Draft, default: Ops) -> Result<Selector, Flaw> {
    let selector = selector::read(draft, default, &[])?;
    if selector.key == Some(Key::Is(libc::IPC_PRIVATE)) {
        return Err(draft.flaw_at("key", PRIVATE));
    }
    if selector.name.as_ref().is_some_and(|name| name.pattern == "." && !name.negated) {
        return Err(draft.flaw_at("name", "this is /dev/shm itself; `*` selects every name in it"));
    }
    Ok(selector)
}

const PRIVATE: &str = "key 0 is IPC_PRIVATE, which always makes a new object";

fn shared_key(word: &str) -> Result<i32, String> {
    Some(number::key(word)?).filter(|key| *key != libc::IPC_PRIVATE).ok_or_else(|| PRIVATE.into())
}

fn name(word: &str) -> Result<String, String> {
    let Glob { pattern, negated } = Glob::name(word)?;
    let is_one_name = shmfault_engine::glob::is_literal(pattern.as_bytes()) && !negated;
    if !is_one_name || pattern.contains('/') || pattern == "." || pattern == ".." {
        return Err("`onto` must be one plain name directly under /dev/shm".into());
    }
    Ok(pattern)
}

fn fill(word: &str) -> Result<Fill, String> {
    if number::is_numeric(word) {
        return Ok(Fill::Byte(number::within(word, 0..=255)? as u8));
    }
    choose("fill", word, [("garbage", Fill::Garbage), ("zero", Fill::Byte(0))])
}

/// `OFFSET:HEX`. Blanks may part the bytes.
fn patch(word: &str) -> Result<(u64, Vec<u8>), String> {
    let malformed = || format!("`{}` is not OFFSET:HEX, such as 64:01ff", excerpt(word));
    let (offset, hex) = word.split_once(':').ok_or_else(malformed)?;
    let offset = number::size(offset)?;
    let digits: String = hex.trim().trim_start_matches("0x").split_whitespace().collect();
    let bytes = digits.as_bytes().chunks(2).map(|pair| hex_byte(pair[0], *pair.get(1)?));
    let bytes: Vec<u8> = bytes.collect::<Option<_>>().ok_or_else(malformed)?;
    if bytes.is_empty() {
        return Err(malformed());
    }
    if offset > i64::MAX as u64 - bytes.len() as u64 {
        return Err(format!("no object reaches the offset {offset}"));
    }
    Ok((offset, bytes))
}
