//! The attach-count leak that Linux commit fc0c8f9089c2 fixed, for one attach of a segment.
//!
//! The kernel counts each piece (VMA) of an attach in `shm_nattch`. When a change of flags makes a
//! whole piece equal to its left neighbour, the buggy kernel merges the two and keeps both counts.

use std::collections::BTreeMap;
use std::ops::Range;

/// The pieces that one `shmat` has been cut into, in one process.
#[derive(Clone, Debug)]
pub struct Attach {
    /// By start address. They never overlap.
    pieces: BTreeMap<u64, Piece>,
    span: Range<u64>,
    read_only: bool,
}

/// A call that changes the flags of mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// `mprotect`, with `PROT_*`.
    Protect(i32),
    Lock,
    Unlock,
    /// `madvise`, with `MADV_*`.
    Advise(i32),
}

/// What a [`Change`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Applied {
    /// Counts that will never be given back.
    pub leaked: u64,
    /// The call fails within this attach, so it reaches no mapping further right.
    pub stopped: bool,
}

#[derive(Clone, Copy, Debug)]
struct Piece {
    end: u64,
    flags: i32,
}

const PROT: i32 = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
const LOCKED: i32 = 1 << 8;
const DONT_FORK: i32 = 1 << 9;
const DONT_DUMP: i32 = 1 << 10;
const RANDOM: i32 = 1 << 11;
const SEQUENTIAL: i32 = 1 << 12;

impl Change {
    /// The flags that it clears, and those that it then sets.
    fn masks(self) -> (i32, i32) {
        match self {
            Change::Protect(prot) => (PROT, prot & PROT),
            Change::Lock => (0, LOCKED),
            Change::Unlock => (LOCKED, 0),
            Change::Advise(libc::MADV_DONTFORK) => (0, DONT_FORK),
            Change::Advise(libc::MADV_DOFORK) => (DONT_FORK, 0),
            Change::Advise(libc::MADV_DONTDUMP) => (0, DONT_DUMP),
            Change::Advise(libc::MADV_DODUMP) => (DONT_DUMP, 0),
            Change::Advise(libc::MADV_RANDOM) => (SEQUENTIAL, RANDOM),
            Change::Advise(libc::MADV_SEQUENTIAL) => (RANDOM, SEQUENTIAL),
            Change::Advise(libc::MADV_NORMAL) => (RANDOM | SEQUENTIAL, 0),
            Change::Advise(_) => (0, 0),
        }
    }
}

impl Attach {
    /// An attach with no pieces yet. One made with `SHM_RDONLY` can never become writable.
    pub fn new(read_only: bool) -> Attach {
        Attach { pieces: BTreeMap::new(), span: 0..0, read_only }
    }

    /// Adds a piece, in byte addresses, in place of whatever was there.
    pub fn insert(&mut self, range: Range<u64>, prot: i32) {
        if range.is_empty() {
            return;
        }
        self.unmap(range.clone());
        self.pieces.insert(range.start, Piece { end: range.end, flags: prot & PROT });
        self.span = match self.span.is_empty() {
            true => range,
            false => self.span.start.min(range.start)..self.span.end.max(range.end),
        };
    }

    /// Does what the kernel is about to do to the part of `range` that lies in the span.
    pub fn apply(&mut self, range: Range<u64>, change: Change) -> Applied {
        let (clear, set) = change.masks();
        let mut applied = Applied::default();
        let (mut at, end) = (range.start.max(self.span.start), range.end.min(self.span.end));
        if (clear, set) == (0, 0) || at >= end {
            return applied;
        }
        if self.read_only && set & libc::PROT_WRITE != 0 {
            return Applied { leaked: 0, stopped: true };
        }
        while at < end {
            let Some((start, piece)) = self.piece_at(at) else {
                if !matches!(change, Change::Advise(_)) {
                    applied.stopped = true;
                    break;
                }
                at = self.pieces.range(at..).next().map_or(end, |(&start, _)| start);
                continue;
            };
            let part = at..piece.end.min(end);
            at = part.end;
            let flags = piece.flags & !clear | set;
            if flags != piece.flags {
                applied.leaked += u64::from(self.set_flags(start..piece.end, part, flags));
            }
        }
        applied
    }

    /// Cuts `range` out. This leaks nothing.
    pub fn unmap(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        self.split(range.start);
        self.split(range.end);
        while let Some((&start, _)) = self.pieces.range(range.clone()).next() {
            self.pieces.remove(&start);
        }
    }

    /// Unmaps all but `mapped`, which is sorted. Ranges that touch do not split a piece, because
    /// the real kernel's pieces need not be the model's.
    pub fn keep_only(&mut self, mapped: &[Range<u64>]) {
        let mut at = 0;
        for range in mapped {
            self.unmap(at..range.start);
            at = at.max(range.end);
        }
        self.unmap(at..u64::MAX);
    }

    /// The copy that `fork` gives the child.
    pub fn forked(&self) -> Attach {
        let mut child = self.clone();
        child.pieces.retain(|_, piece| {
            piece.flags &= !LOCKED;
            piece.flags & DONT_FORK == 0
        });
        child
    }

    /// How many counts the attach holds now.
    pub fn pieces(&self) -> u64 {
        self.pieces.len() as u64
    }

    /// From the lowest start to the highest end that was ever inserted.
    pub fn span(&self) -> Range<u64> {
        self.span.clone()
    }

    /// Gives new flags to `part` of the piece at `whole`. True if that leaks a count.
    fn set_flags(&mut self, whole: Range<u64>, part: Range<u64>, flags: i32) -> bool {
        self.split(part.start);
        self.split(part.end);
        match self.pieces.range_mut(..part.start).next_back() {
            Some((_, left)) if left.end == part.start && left.flags == flags => {
                left.end = part.end;
                self.pieces.remove(&part.start);
                part == whole
            }
            _ => {
                self.pieces.insert(part.start, Piece { end: part.end, flags });
                false
            }
        }
    }

    fn piece_at(&self, address: u64) -> Option<(u64, Piece)> {
        let (&start, &piece) = self.pieces.range(..=address).next_back()?;
        (address < piece.end).then_some((start, piece))
    }

    /// Makes `address` a boundary, if it lies inside a piece.
    fn split(&mut self, address: u64) {
        if let Some((start, piece)) = self.piece_at(address).filter(|&(start, _)| start < address) {
            self.pieces.insert(start, Piece { end: address, ..piece });
            self.pieces.insert(address, piece);
        }
    }
}

#[cfg(test)]
mod tests;
