//! The size of /dev/shm, where no namespace gives the run a small one.
//!
//! What is used is what the kernel has really allocated to the run's files. Calls that would need
//! more are refused beforehand. A touch of mapped memory is no call, so a program is left alone
//! until it has gone beyond the limit, and then its file is cut: see [`overflow`].

mod calls;
mod extents;
mod overflow;

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use self::calls::Pending;
use self::overflow::Debt;
use crate::os::{self, link_to, page_size};

pub struct Budget {
    size: u64,
    /// By inode.
    files: HashMap<u64, Held>,
    /// The sum of `Held::allocated`.
    used: u64,
    /// The mapped files that have holes, and so can grow with no call.
    sparse: HashSet<u64>,
    /// The sum of those holes.
    promised: u64,
    /// By inode, how much files have grown since the run was last found within its limit.
    grown: HashMap<u64, u64>,
    /// By thread, the calls under way in which the kernel allocates.
    pending: HashMap<i32, Pending>,
    /// The true sizes of the files that have been cut.
    cuts: HashMap<u64, u64>,
    /// Those of them that were cut ahead of any overflow, as nothing was free.
    early_cuts: HashSet<u64>,
    /// By process, the SIGBUS that it has coming.
    debts: HashMap<i32, Debt>,
    /// How much the machine's /dev/shm had free when the sparse files were last measured.
    machines_free: u64,
    files_after_pruning: usize,
}

/// One of the run's files, as it was last measured.
struct Held {
    /// Only a path, which does not count as having the file open.
    handle: File,
    allocated: u64,
    promised: u64,
    is_mapped: bool,
    /// What `fallocate` has been asked for. Such pages look like holes until they are touched.
    reservations: Vec<Range<u64>>,
    /// Its data when the run was last found within its limit, and what it had allocated then.
    known_data: Vec<Range<u64>>,
    known_allocated: u64,
}

impl Held {
    fn open(&self) -> Option<File> {
        OpenOptions::new().read(true).write(true).open(link_to(&self.handle)).ok()
    }

    fn has_no_name(&self) -> bool {
        self.handle.metadata().is_ok_and(|status| status.nlink() == 0)
    }

    /// Whether the file has lost its name and its last user, so that only this handle keeps it.
    fn is_abandoned(&self) -> bool {
        let is_unused = |file: File| os::is_open_elsewhere(file.as_fd()) != Some(true);
        self.has_no_name() && self.open().is_none_or(is_unused)
    }
}

fn whole_pages(bytes: u64) -> u64 {
    bytes.div_ceil(page_size()).saturating_mul(page_size())
}

impl Budget {
    pub fn new(size: u64) -> Budget {
        Budget {
            size: whole_pages(size),
            files: HashMap::new(),
            used: 0,
            sparse: HashSet::new(),
            promised: 0,
            grown: HashMap::new(),
            pending: HashMap::new(),
            cuts: HashMap::new(),
            early_cuts: HashSet::new(),
            debts: HashMap::new(),
            machines_free: 0,
            files_after_pruning: 0,
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn holds(&self, inode: u64) -> bool {
        self.files.contains_key(&inode)
    }

    /// Counts the regular file at `path` from now on, and returns its inode.
    pub fn include(&mut self, path: impl AsRef<std::path::Path>) -> Option<u64> {
        if self.files.len() > 2 * self.files_after_pruning + 16 {
            self.prune();
        }
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
        let inode = handle.metadata().ok().filter(|status| status.is_file())?.ino();
        let held = Held {
            handle,
            allocated: 0,
            promised: 0,
            is_mapped: false,
            reservations: Vec::new(),
            known_data: Vec::new(),
            known_allocated: 0,
        };
        self.files.entry(inode).or_insert(held);
        self.measure(inode);
        Some(inode)
    }

    pub fn note_mapping(&mut self, inode: u64) {
        self.files.entry(inode).and_modify(|held| held.is_mapped = true);
    }

    /// Brings one file's share up to date.
    pub fn measure(&mut self, inode: u64) {
        let Some(held) = self.files.get_mut(&inode) else { return };
        let Ok(status) = held.handle.metadata() else { return };
        let allocated = status.blocks() * 512;
        let holes = whole_pages(status.len()).saturating_sub(allocated);
        // No file can take more than all there is, and the sum must not overflow.
        let promised = if held.is_mapped { holes.min(self.size.saturating_add(1)) } else { 0 };
        let growth = allocated.saturating_sub(held.allocated);
        self.used = self.used - held.allocated + allocated;
        self.promised = self.promised.wrapping_sub(held.promised).wrapping_add(promised);
        held.allocated = allocated;
        held.promised = promised;
        if promised > 0 {
            self.sparse.insert(inode);
        } else {
            self.sparse.remove(&inode);
        }
        if self.used <= self.size {
            self.grown.clear();
        } else if growth > 0 {
            *self.grown.entry(inode).or_default() += growth;
        }
    }

    /// Lets go of the files that nobody else has.
    fn prune(&mut self) {
        for (inode, held) in self.files.extract_if(|_, held| held.is_abandoned()) {
            self.used -= held.allocated;
            self.promised = self.promised.wrapping_sub(held.promised);
            self.sparse.remove(&inode);
            self.cuts.remove(&inode);
        }
        self.files_after_pruning = self.files.len();
    }

    fn recount(&mut self) {
        self.prune();
        self.measure_each(self.files.keys().copied().collect());
    }

    fn measure_each(&mut self, inodes: Vec<u64>) {
        inodes.into_iter().for_each(|inode| self.measure(inode));
    }

    /// Whether touching all that is mapped would need more than there is.
    pub fn is_overcommitted(&self) -> bool {
        self.promised > 0 && self.used.saturating_add(self.promised) > self.size
    }

    /// The bytes that are free. It is exact unless it is at least `wanted`.
    pub fn room(&mut self, wanted: u64) -> u64 {
        let surely_free =
            |budget: &Budget| budget.size.saturating_sub(budget.used + budget.spoken_for());
        if surely_free(self).saturating_sub(self.promised) < wanted {
            self.glance();
        }
        if surely_free(self) < wanted {
            self.recount();
        }
        surely_free(self)
    }

    /// Whether files that were never mapped have more than there is, though no call took it.
    pub fn is_exceeded_unseen(&mut self) -> bool {
        self.recount();
        let unmapped = self.files.values().filter(|held| !held.is_mapped);
        unmapped.map(|held| held.allocated).sum::<u64>() > self.size
    }

    pub fn is_exceeded(&mut self) -> bool {
        self.used > self.size && {
            self.recount();
            self.used > self.size
        }
    }
}

/// A file that stays on the machine must have its true size.
impl Drop for Budget {
    fn drop(&mut self) {
        self.mend_all();
    }
}
