//! What happens when touches of mapped memory have taken more than there is.
//!
//! The file is cut so that the rest fits. A program that is still filling it then gets the kernel's
//! own SIGBUS. One that had finished has a debt, which is collected at its next call, at its exit,
//! or else by a signal. The cut stays for as long as /dev/shm is full.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use shmfault_engine::call::SHM_FOLDER;

use super::{Budget, Held, extents};
use crate::os::{maps, page_size, process, signals};

/// How long a process may take to meet its SIGBUS by itself.
const GRACE: Duration = Duration::from_millis(50);
/// Up to this many sparse files are measured at each call of a target.
const FEW: usize = 64;

pub(super) struct Debt {
    /// An address that it should not have been able to touch.
    address: u64,
    /// When it is to be collected by a signal. `None` once it has been collected.
    due: Option<Instant>,
    is_counted: bool,
}

/// How many bytes the machine's /dev/shm has free.
fn machines_free() -> u64 {
    rustix::fs::statvfs(SHM_FOLDER).map_or(0, |status| status.f_bfree * status.f_frsize)
}

/// The process that has touched most of the `new` pages of a file, if that is at least `least`,
/// and the address of one of them.
fn culprit(inode: u64, new: &[Range<u64>], least: usize) -> Option<(i32, u64)> {
    let sample = new.iter().rev().step_by(new.len().div_ceil(FEW).max(1));
    let evidence = |process::Descendant { pid, .. }| {
        let (mut pages, mut address) = (0, None);
        for mapping in maps::shared(&maps::text(pid)).filter(|it| it.is_of_file(inode)) {
            for part in sample.clone() {
                let first = mapping.base().wrapping_add(part.start).max(mapping.range.start);
                let end = mapping.base().wrapping_add(part.end).min(mapping.range.end);
                if first < end {
                    pages += process::touched_pages(pid, first..end);
                    address = address.max(Some(end - page_size()));
                }
            }
        }
        Some((pages, pid, address?))
    };
    let (pages, pid, address) = process::descendants().into_iter().filter_map(evidence).max()?;
    (pages >= least).then_some((pid, address))
}

impl Budget {
    /// Whether [`Budget::watch`] has anything to do.
    pub fn needs_watching(&self) -> bool {
        self.is_overcommitted()
            || !self.grown.is_empty()
            || !self.cuts.is_empty()
            || self.debts.values().any(|debt| debt.due.is_some())
    }

    /// Measures the files that can grow with no call, and deals with an overflow.
    pub fn watch(&mut self) {
        self.machines_free = machines_free();
        self.measure_each(self.sparse.iter().copied().collect());
        if self.used > self.size || !self.cuts.is_empty() {
            self.recount();
        }
        if self.used <= self.size {
            self.learn_data();
        }
        let mut grown: Vec<_> = self.grown.drain().collect();
        grown.sort_by_key(|(_, growth)| std::cmp::Reverse(*growth));
        for (inode, growth) in grown {
            self.cut_excess(inode, growth);
        }
        if self.used < self.size && self.debts.values().all(|debt| debt.due.is_none()) {
            self.mend_all();
        }
        if !self.early_cuts.is_empty() && self.may_free_unseen() {
            std::mem::take(&mut self.early_cuts).into_iter().for_each(|inode| self.mend(inode));
        }
    }

    /// Notes which pages are there, to tell later which ones were too many.
    fn learn_data(&mut self) {
        for inode in &self.sparse {
            let Some(held) = self.files.get_mut(inode) else { continue };
            if held.known_allocated != held.allocated
                && let Some(file) = held.open()
            {
                held.known_data = extents::data(&file);
                held.known_allocated = held.allocated;
            }
        }
    }

    /// A file with no name gives its room back at a `close` or an exit, which nothing reports.
    fn may_free_unseen(&self) -> bool {
        self.files.values().any(|held| held.allocated > 0 && held.has_no_name())
    }

    /// Like [`Budget::watch`], but cheap enough for every call. If very many files are sparse, they
    /// are measured only once the machine as a whole has lost enough for an overflow.
    pub fn glance(&mut self) {
        let may_overflow = || self.sparse.len() <= FEW || machines_free() < self.least_free();
        if self.needs_watching() && may_overflow() {
            self.watch();
        }
    }

    /// The run is within its limit while the machine's /dev/shm has this many bytes free, unless
    /// somebody else has freed some.
    pub fn least_free(&self) -> u64 {
        if self.debts.values().any(|debt| debt.due.is_some()) {
            return u64::MAX;
        }
        self.machines_free.saturating_sub(self.size.saturating_sub(self.used))
    }

    /// Takes from a mapped file what the run has too much, up to `most`.
    fn cut_excess(&mut self, inode: u64, most: u64) {
        let excess = self.used.saturating_sub(self.size).min(most);
        let held = self.files.get(&inode).filter(|held| excess > 0 && held.is_mapped);
        let Some((held, file)) = held.zip(held.and_then(Held::open)) else { return };
        let data = extents::data(&file);
        let new = extents::without(&data, &held.known_data);
        let cut = extents::cut_point(&file, excess);
        // Somebody has to pay for an overflow, but only once if the toucher has died of it already.
        let least =
            usize::from(self.cuts.contains_key(&inode) && !self.early_cuts.contains(&inode));
        // Where the kernel is filling the file for a call such as `mlock`, that only stops short.
        if !self.cut_short_calls_on(inode)
            && let Some((pid, address)) =
                culprit(inode, if new.is_empty() { &data } else { &new }, least)
        {
            let debt = Debt { address, due: Some(Instant::now() + GRACE), is_counted: false };
            let known = self.debts.entry(pid).or_insert(debt);
            known.due.get_or_insert(Instant::now() + GRACE);
            known.address = address;
        }
        self.cut(inode, cut);
        self.early_cuts.remove(&inode);
        self.files.entry(inode).and_modify(|held| held.known_data = data);
    }

    /// If nothing is free when a file is mapped, the first touch past its data can fail exactly.
    pub fn cut_if_full(&mut self, inode: u64) {
        if !self.sparse.contains(&inode) || self.room(page_size()) > 0 || self.may_free_unseen() {
            return;
        }
        if let Some(file) = self.files.get(&inode).and_then(Held::open)
            && extents::reserved(&file) == 0
        {
            self.cut(inode, extents::cut_point(&file, 0));
            self.early_cuts.insert(inode);
        }
    }

    fn cut(&mut self, inode: u64, size: u64) {
        let Some(file) = self.files.get(&inode).and_then(Held::open) else { return };
        let true_size = file.metadata().map_or(0, |status| status.size());
        if size < true_size && file.set_len(size).is_ok() {
            self.cuts.entry(inode).or_insert(true_size);
        }
        self.measure(inode);
    }

    /// The size that a file would have if it had not been cut.
    pub fn true_size(&self, inode: u64) -> Option<u64> {
        self.cuts.get(&inode).copied()
    }

    pub fn has_cuts(&self) -> bool {
        !self.cuts.is_empty()
    }

    /// Gives a file its true size again.
    pub fn mend(&mut self, inode: u64) {
        self.early_cuts.remove(&inode);
        let Some(size) = self.cuts.remove(&inode) else { return };
        if let Some(file) = self.files.get(&inode).and_then(Held::open) {
            let _ = file.set_len(size);
        }
        self.measure(inode);
    }

    pub(super) fn mend_all(&mut self) {
        self.cuts.keys().copied().collect::<Vec<_>>().into_iter().for_each(|it| self.mend(it));
    }

    /// The address at which a process is now to get the SIGBUS that it owes.
    pub fn collect(&mut self, pid: i32) -> Option<u64> {
        let debt = self.debts.get_mut(&pid)?;
        debt.due.take().map(|_| debt.address)
    }

    /// Signals the processes that have neither touched the cut nor made a call.
    pub fn collect_overdue(&mut self) {
        self.pending.retain(|tid, _| process::exists(*tid));
        self.debts.retain(|pid, debt| debt.due.is_none() || !process::has_ended(*pid));
        for (pid, debt) in &mut self.debts {
            if debt.due.take_if(|due| *due <= Instant::now()).is_some() {
                // The kernel's own SIGBUS kills a process that blocks or ignores it.
                let status = process::Status::of(*pid);
                let is_deaf = status.is_some_and(|status| {
                    signals::ignored(&status).contains(libc::SIGBUS)
                        || status.signals("SigBlk").contains(libc::SIGBUS)
                });
                let _ = process::signal(*pid, if is_deaf { libc::SIGKILL } else { libc::SIGBUS });
            }
        }
    }

    /// How many debts have arisen since the last time that this was asked.
    pub fn count_new_debts(&mut self) -> usize {
        let debts = self.debts.values_mut();
        debts.filter(|debt| !debt.is_counted).map(|debt| debt.is_counted = true).count()
    }

    /// A process has got SIGBUS. Says whether it had a debt, which is now paid.
    pub fn note_bus_error(&mut self, pid: i32) -> bool {
        self.debts.remove(&pid).is_some()
    }
}
