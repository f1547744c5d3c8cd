//! The shared mappings of this process, so that a call on an address can be matched by its object.
//! It is plain memory, so fork copies it and exec clears it, as they do the mappings.

use core::cell::UnsafeCell;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use shmfault_engine::bytes::{copy, until_nul};
use shmfault_engine::call::{Args, Object};
use shmfault_engine::op::Op;

use crate::text::Text;

const CAPACITY: usize = 16384;
/// `Entry::end` while the entry is being filled in.
const RESERVED: usize = 1;

pub struct Entry {
    start: AtomicUsize,
    /// Zero if the entry is free.
    end: AtomicUsize,
    facts: UnsafeCell<Facts>,
}

#[derive(Clone, Copy)]
pub struct Facts {
    /// The address that the target was given.
    pub base: usize,
    /// Where the kernel put it, if the target was given a stand-in.
    pub real_base: usize,
    /// What the shim itself mapped at or after it, and unmaps with it.
    pub added: (usize, usize),
    /// The key and id, for a segment.
    pub segment: Option<(i32, i32)>,
    pub inode: u64,
}

/// Names are kept apart, so that the pages that hold them are touched only for files.
struct Table {
    entries: [Entry; CAPACITY],
    names: [UnsafeCell<[u8; 256]>; CAPACITY],
}
// SAFETY: an entry's facts and name are written only by the thread that reserved it. A thread that
// reads them meanwhile is racing with an unmapping of its own memory, and reads plain numbers.
unsafe impl Sync for Table {}

// SAFETY: all zeroes is a table of free entries.
static TABLE: Table = unsafe { core::mem::zeroed() };
/// No entry from this index on has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);
/// Bounds on every address that has been in the table.
static LOWEST: AtomicUsize = AtomicUsize::new(usize::MAX);
static HIGHEST: AtomicUsize = AtomicUsize::new(0);

impl Entry {
    pub fn range(&self) -> Range<usize> {
        let end = self.end.load(Acquire);
        self.start.load(Relaxed)..end
    }

    pub fn facts(&self) -> Facts {
        // SAFETY: see `Table`.
        unsafe { *self.facts.get() }
    }

    pub fn set_range(&self, range: Range<usize>) {
        self.start.store(range.start, Relaxed);
        self.end.store(range.end, Release);
    }

    pub fn free(&self) {
        self.end.store(0, Release);
    }

    pub fn name(&self) -> &[u8] {
        let index =
            (self as *const Entry as usize - TABLE.entries.as_ptr() as usize) / size_of::<Entry>();
        // SAFETY: see `Table`.
        until_nul(unsafe { &*TABLE.names[index % CAPACITY].get() })
    }
}

/// `None` if the table is full.
pub fn add(range: Range<usize>, facts: Facts, name: &[u8]) -> Option<()> {
    let reserve = |entry: &Entry| {
        entry.end.load(Relaxed) == 0
            && entry.end.compare_exchange(0, RESERVED, Acquire, Relaxed).is_ok()
    };
    let (index, entry) = TABLE.entries.iter().enumerate().find(|(_, entry)| reserve(entry))?;
    // SAFETY: this thread has reserved the entry.
    unsafe { *entry.facts.get() = facts };
    if facts.segment.is_none() {
        // SAFETY: as above.
        let stored = unsafe { &mut *TABLE.names[index].get() };
        let len = copy(&mut stored[..255], name);
        stored[len] = 0;
    }
    USED.fetch_max(index + 1, Relaxed);
    LOWEST.fetch_min(range.start, Relaxed);
    HIGHEST.fetch_max(range.end, Relaxed);
    entry.set_range(range);
    Some(())
}

#[inline(always)]
pub fn may_overlap(address: usize, len: usize) -> bool {
    address < HIGHEST.load(Relaxed) && address.saturating_add(len) >= LOWEST.load(Relaxed)
}

/// Whether this process or a parent of it has ever mapped shared memory.
#[inline(always)]
pub fn were_ever_any() -> bool {
    USED.load(Relaxed) != 0
}

pub fn overlapping(address: usize, len: usize) -> impl Iterator<Item = &'static Entry> {
    let end = address.saturating_add(len);
    let used = TABLE.entries.iter().take(USED.load(Relaxed));
    used.filter(move |entry| {
        let range = entry.range();
        range.end > RESERVED && range.start < end && address < range.end
    })
}

pub fn all() -> impl Iterator<Item = &'static Entry> {
    overlapping(0, usize::MAX)
}

/// The attach that `shmdt(address)` would detach.
pub fn attach_at(address: usize) -> Option<&'static Entry> {
    all().find(|entry| entry.facts().base == address && entry.facts().segment.is_some())
}

/// The object behind the memory that a call names.
pub fn object_at<'t>(op: Op, args: &mut Args, found: &'t mut Text) -> Option<Object<'t>> {
    let entry = match op {
        Op::Shmdt => attach_at(args.address as usize)?,
        _ => overlapping(args.address as usize, args.size as usize).next()?,
    };
    args.inode = entry.facts().inode;
    if op == Op::Shmdt {
        args.size = entry.range().len() as u64;
    }
    Some(match entry.facts().segment {
        Some((key, id)) => Object::Segment { key, id },
        None if entry.name().is_empty() => Object::Anonymous,
        None => Object::Name(found.push(entry.name())?.bytes()),
    })
}
