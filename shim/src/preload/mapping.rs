//! Makes the calls that map and unmap, with the faults that only the target's own process can
//! apply: `guard`, `bus` and `occupy`.

use libc::*;
use shmfault_engine::call::{Call, CallResult, Object};
use shmfault_engine::intercept::Mapping;
use shmfault_engine::message::Message;
use shmfault_engine::op::{Op, Ops, Traits};

use super::mappings::{self, Entry, Facts};
use super::run::Run;
use super::symbol::Real;
use super::{mail, pointers};
use crate::arch::{Words, page_size, whole_pages};
use crate::sys;

type Make<'a> = &'a mut dyn FnMut(Words) -> CallResult;

/// Makes any call, and keeps the table of mappings up to date.
pub fn perform(run: Run, call: &Call, effects: Mapping, words: Words, make: Make) -> CallResult {
    let (address, len) = (call.args.address as usize, call.args.size as usize);
    match call.op {
        Op::Mmap | Op::Shmat => map(run, call, effects, words, make),
        Op::Shmdt => detach(address, words, make),
        Op::Munmap => make(words).inspect(|_| cut(address, len, true)),
        _ => make(words),
    }
}

fn map(run: Run, call: &Call, effects: Mapping, mut words: Words, make: Make) -> CallResult {
    let (asked, len) = (call.args.address as usize, whole_pages(call.args.size as usize));
    let is_attach = call.op == Op::Shmat;
    let (address_at, flags_at) = if is_attach { (1, 2) } else { (0, 3) };
    let prot = if is_attach { attach_prot(words[2] as i32) } else { words[2] as i32 };
    if effects.occupy {
        let _ = sys::map_new(asked & !(page_size() - 1), page_size(), PROT_NONE);
    }
    if effects.bus_from.is_some() && !is_attach {
        // The fault is that huge pages are promised and then missing, so none need exist.
        words[flags_at] &= !((MAP_HUGETLB | MAP_HUGE_MASK << MAP_HUGE_SHIFT) as u32 as usize);
    }

    // Overruns go in strides as large as the structures that are mapped.
    let guard_len = if effects.guard { len.clamp(1 << 20, 256 << 20) } else { 0 };
    let reserved = (effects.guard && asked == 0 && len != 0)
        .then(|| sys::map_new(0, len.saturating_add(guard_len), PROT_NONE).ok())
        .flatten();
    let mut result = Err(0);
    if let Some(reserved) = reserved {
        let mut placed = words;
        placed[address_at] = reserved;
        placed[flags_at] |= if is_attach { SHM_REMAP } else { MAP_FIXED } as usize;
        result = make(placed);
        if result.is_err() {
            // SAFETY: the reservation is the shim's own.
            unsafe { sys::unmap(reserved, len + guard_len) };
        }
    }
    let is_guarded = result.is_ok();
    // Huge pages need an alignment that the reservation may lack, so the call gets its own choice.
    let real_base = result.or_else(|_| make(words))? as usize;
    let is_guarded =
        is_guarded || effects.guard && sys::map_new(real_base + len, guard_len, PROT_NONE).is_ok();

    let mut base = real_base;
    let mut added = (base + len, base + len + if is_guarded { guard_len } else { 0 });
    if let Some(from) = effects.bus_from {
        let from = from as usize & !(page_size() - 1);
        // Covering all of an attach would detach it, so the target gets other memory.
        if is_attach && from == 0 {
            base = sys::map_new(0, len, PROT_NONE)?;
            added.1 = base + len;
        }
        raise_bus_from(base + from, len.saturating_sub(from), prot);
        added.0 = if is_attach { base + from } else { added.0 };
    }

    let (segment, name): (_, &[u8]) = match call.object {
        Object::Segment { key, id } => (Some((key, id)), &[]),
        Object::Name(name) => (None, name),
        Object::Anonymous if run.plan.head.watched.overlaps(Ops::with(Traits::IN_LIBC)) => {
            (None, &[])
        }
        _ if is_guarded => (None, &[]),
        _ => return Ok(base as i64),
    };
    let facts = Facts { base, real_base, added, segment, inode: call.args.inode };
    if mappings::add(base..base + len, facts, name).is_none() {
        mail::send(run, Message::TooManyMappings);
    }
    Ok(base as i64)
}

fn attach_prot(flags: i32) -> i32 {
    if flags & SHM_RDONLY == 0 { PROT_READ | PROT_WRITE } else { PROT_READ }
}

/// Memory past the end of a file raises the true SIGBUS, so an empty file is mapped there.
fn raise_bus_from(address: usize, len: usize, prot: i32) {
    if let Ok(empty) = sys::empty_file() {
        // SAFETY: the memory was mapped by the call in progress, and the target has not seen it.
        let _ = unsafe { sys::map_over(address, len, prot, empty, 0) };
        let _ = sys::close(empty);
    }
}

fn detach(address: usize, mut words: Words, make: Make) -> CallResult {
    let Some(entry) = mappings::attach_at(address) else { return make(words) };
    let facts = entry.facts();
    words[0] = facts.real_base;
    // Freed first, as another thread may be given the address as soon as it is detached.
    entry.free();
    make(words).inspect(|_| release_added(facts))
}

fn release_added(facts: Facts) {
    let (start, end) = facts.added;
    if start < end {
        // SAFETY: the shim mapped this, and the mapping that it went with is gone.
        unsafe { sys::unmap(start, end - start) };
    }
}

/// Takes a range out of the table. A hole in the middle of a mapping is not recorded.
fn cut(address: usize, len: usize, release: bool) {
    let end = address.saturating_add(whole_pages(len));
    for entry in mappings::overlapping(address, len) {
        let range = entry.range();
        match (address <= range.start, range.end <= end) {
            (true, true) => {
                let facts = entry.facts();
                entry.free();
                if release && facts.real_base == facts.base && facts.added.0 >= range.end {
                    release_added(facts);
                }
            }
            (true, false) => entry.set_range(end..range.end),
            (false, true) => entry.set_range(range.start..address),
            (false, false) => {}
        }
    }
}

/// To be called before a `MAP_FIXED` mapping.
#[inline(always)]
pub fn before_replacing(address: usize, len: usize) {
    pointers::forget();
    if mappings::may_overlap(address, len) {
        cut(address, len, false);
    }
}

/// The handler of `mremap`, which moves a mapping's entry along with it.
pub fn remap(real: Real, words: Words) -> usize {
    pointers::forget();
    let is_whole = |entry: &&Entry| {
        entry.range() == (words[0]..words[0].saturating_add(whole_pages(words[1])))
    };
    let known = mappings::may_overlap(words[0], words[1])
        .then(|| mappings::overlapping(words[0], words[1]).find(is_whole));
    let Some(entry) = known.flatten() else { return real.call(words) };
    super::small_shm::check_room();
    let moved = real.call(words);
    if moved != usize::MAX {
        let facts = entry.facts();
        let name = if facts.segment.is_some() { &[] } else { entry.name() };
        let moved_facts = Facts { base: moved, real_base: moved, added: (0, 0), ..facts };
        mappings::add(moved..moved + whole_pages(words[2]), moved_facts, name);
        entry.free();
        release_added(facts);
    }
    moved
}
