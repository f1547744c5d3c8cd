//! The calls in which the kernel allocates: how much of each fits, and what those under way will take.

use std::ops::Range;

use super::{Budget, Held, extents, whole_pages};
use crate::os::page_size;

pub(super) struct Pending {
    inode: u64,
    /// What the file will have allocated when the call is done.
    goal: u64,
    /// Whether the call fills a mapping, and so cannot be checked beforehand.
    fills_mapping: bool,
    was_cut_short: bool,
}

impl Budget {
    /// What the calls under way are still to take.
    pub(super) fn spoken_for(&self) -> u64 {
        let lacking = |pending: &Pending| {
            let held = self.files.get(&pending.inode);
            held.map_or(0, |held| pending.goal.saturating_sub(held.allocated))
        };
        self.pending.values().map(lacking).sum()
    }

    /// How many bytes at the start of a file's `range` there is room for. If the call `is_certain`
    /// to use that room, it is the thread's until [`Budget::end_call`].
    pub fn admit(&mut self, tid: i32, inode: u64, range: Range<u64>, is_certain: bool) -> u64 {
        self.pending.remove(&tid);
        self.mend(inode);
        let len = range.end - range.start;
        let room = self.room(whole_pages(len).saturating_add(page_size()));
        let Some(held) = self.files.get(&inode) else { return len };
        // Looking for holes costs more than a small write, which is too small to matter to others.
        if len <= 16 * page_size() && room > whole_pages(len) {
            return len;
        }
        let Some(file) = held.open() else { return len };
        let holes = extents::holes(&file, range.clone());
        let reserved = held.reserved_among(&holes).min(extents::reserved(&file));
        let mut left = room.saturating_add(reserved);
        let mut fitting = len;
        for hole in holes {
            if hole.end - hole.start > left {
                fitting = (hole.start + left).saturating_sub(range.start).min(len);
                left = 0;
                break;
            }
            left -= hole.end - hole.start;
        }
        if is_certain {
            let goal = held.allocated + room.saturating_sub(left);
            let pending = Pending { inode, goal, fills_mapping: false, was_cut_short: false };
            self.pending.insert(tid, pending);
        }
        fitting
    }

    /// Like [`Budget::admit`], for `fallocate`, which takes all or nothing.
    pub fn admit_reservation(&mut self, tid: i32, inode: u64, range: Range<u64>) -> bool {
        if self.admit(tid, inode, range.clone(), true) < range.end - range.start {
            self.pending.remove(&tid);
            return false;
        }
        let Some(held) = self.files.get_mut(&inode) else { return true };
        match held.reservations.last_mut() {
            Some(last) if (last.start..=last.end).contains(&range.start) => {
                last.end = last.end.max(whole_pages(range.end));
            }
            _ => held.reservations.push(range.start..whole_pages(range.end)),
        }
        true
    }

    /// The kernel is about to touch a file's mapped pages for the thread.
    pub fn begin_filling(&mut self, tid: i32, inode: u64) {
        self.pending
            .insert(tid, Pending { inode, goal: 0, fills_mapping: true, was_cut_short: false });
    }

    /// Says whether any call was filling the file.
    pub(super) fn cut_short_calls_on(&mut self, inode: u64) -> bool {
        let filling = self.pending.values_mut().filter(|it| it.fills_mapping && it.inode == inode);
        filling.map(|pending| pending.was_cut_short = true).count() > 0
    }

    /// Takes in what a call has done to a file. Says whether it would have run out of room.
    pub fn end_call(&mut self, tid: i32, inode: u64) -> bool {
        self.measure(inode);
        if !self.grown.is_empty() || self.has_cuts() {
            self.watch();
        }
        self.pending.remove(&tid).is_some_and(|pending| pending.was_cut_short)
    }
}

impl Held {
    fn reserved_among(&self, holes: &[Range<u64>]) -> u64 {
        let overlaps = holes.iter().flat_map(|hole| {
            let overlap =
                |it: &Range<u64>| it.end.min(hole.end).saturating_sub(it.start.max(hole.start));
            self.reservations.iter().map(overlap)
        });
        overlaps.sum()
    }
}
