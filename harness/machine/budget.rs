//! The size of /dev/shm, where no namespace gives the run a small one. What is used is what the
//! kernel has really allocated to the run's files, so all its processes share one budget.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::atomic::Ordering::Relaxed;

use libc::ENOSPC;
use rustix::fs::{FallocateFlags, SeekFrom};
use shmfault_engine::call::{Object, SEMAPHORE_PREFIX};
use shmfault_engine::op::Op;
use shmfault_shim::request::AT_POSITION;

use super::{Asked, Change, Machine};
use crate::kernel::{page_size, shm_folder};

pub struct Budget {
    size: u64,
    /// By inode. They are held as paths only, which does not count as having them open.
    files: HashMap<u64, File>,
    files_after_pruning: usize,
    /// The sizes that files had before [`Machine::fit_mapping`], and what they were cut to.
    fitted: HashMap<u64, (u64, u64)>,
}

fn reopen(file: &File) -> Option<File> {
    OpenOptions::new()
        .read(true)
        .write(true)
        .open(format!("/proc/self/fd/{}", file.as_raw_fd()))
        .ok()
}

/// Whether a file has lost its name and its last user. Only then can a lease be had on it.
fn is_abandoned(held: &File) -> bool {
    // SAFETY: it takes plain numbers.
    let lease =
        |file: File| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) } == 0;
    held.metadata().is_ok_and(|status| status.nlink() == 0) && reopen(held).is_none_or(lease)
}

/// The pages from `start` to `end` that have no memory yet, as ranges.
fn holes(file: &File, start: u64, end: u64) -> Vec<(u64, u64)> {
    let (mut at, end) =
        (start / page_size() * page_size(), end.div_ceil(page_size()).saturating_mul(page_size()));
    let mut holes = Vec::new();
    while at < end {
        let data = rustix::fs::seek(file, SeekFrom::Data(at)).map_or(end, |data| data.min(end));
        holes.extend((data > at).then_some((at, data)));
        at = rustix::fs::seek(file, SeekFrom::Hole(data))
            .map_or(end, |hole| hole.next_multiple_of(page_size()).max(data + 1));
    }
    holes
}

fn allocated(file: &File) -> u64 {
    file.metadata().map_or(0, |status| status.blocks() * 512)
}

impl Budget {
    pub fn new(size: u64) -> Budget {
        let size = size.div_ceil(page_size()).saturating_mul(page_size());
        Budget { size, files: HashMap::new(), files_after_pruning: 0, fitted: HashMap::new() }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn size_before_fitting(&self, inode: u64) -> Option<u64> {
        let (before, after) = self.fitted.get(&inode)?;
        (self.files.get(&inode)?.metadata().ok()?.len() == *after).then_some(*before)
    }

    /// Counts a file that the supervisor has written, and says whether there was room for it.
    pub fn include(&mut self, file: &File) -> bool {
        let fits = self.room(allocated(file)) >= allocated(file);
        self.include_at(&format!("/proc/self/fd/{}", file.as_raw_fd()));
        fits
    }

    fn include_at(&mut self, link: &str) -> Option<u64> {
        if self.files.len() > 2 * self.files_after_pruning + 16 {
            self.prune();
        }
        let file = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(link).ok()?;
        let inode = file.metadata().ok().filter(fs::Metadata::is_file)?.ino();
        self.files.insert(inode, file);
        Some(inode)
    }

    fn prune(&mut self) {
        self.files.retain(|_, file| !is_abandoned(file));
        self.files_after_pruning = self.files.len();
    }

    /// The bytes that are free. It is exact unless it is at least `wanted`.
    pub fn room(&mut self, wanted: u64) -> u64 {
        let room = |budget: &Budget| {
            budget.size.saturating_sub(budget.files.values().map(allocated).sum())
        };
        Some(room(self)).filter(|room| *room >= wanted).unwrap_or_else(|| {
            self.prune();
            room(self)
        })
    }

    /// Allocates a range, or as with the kernel none of it.
    fn allocate(&mut self, inode: u64, offset: u64, len: u64) -> Option<bool> {
        let file = reopen(self.files.get(&inode)?)?;
        // Pages that were reserved but never written look like holes, so the demand may be less.
        let at_most: u64 = holes(&file, offset, offset.saturating_add(len))
            .iter()
            .map(|(start, end)| end - start)
            .sum();
        let (room, before) = (self.room(at_most), allocated(&file));
        if at_most.saturating_sub(before) > room {
            return Some(false);
        }
        let holes_before = if at_most > room {
            holes(&file, offset, offset.saturating_add(len))
        } else {
            Vec::new()
        };
        rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, offset, len).ok()?;
        let fits = allocated(&file).saturating_sub(before) <= room;
        for (start, end) in holes_before.into_iter().filter(|_| !fits) {
            let _ = rustix::fs::fallocate(
                &file,
                FallocateFlags::KEEP_SIZE | FallocateFlags::PUNCH_HOLE,
                start,
                end - start,
            );
        }
        Some(fits)
    }

    /// Where using a range of a file would first need a page that there is no room for.
    fn end_of_room(&mut self, file: &File, offset: u64, len: u64) -> Option<u64> {
        let holes = holes(file, offset, offset.saturating_add(len));
        let reserved =
            allocated(file) >= file.metadata().ok()?.len().max(offset.saturating_add(len));
        let mut room = self.room(holes.iter().map(|(start, end)| end - start).sum());
        holes.into_iter().filter(|_| !reserved).find_map(|(start, end)| {
            let reach = start.saturating_add(room);
            room = room.saturating_sub(end - start);
            (reach < end).then_some(reach)
        })
    }

    fn is_overcommitted(&mut self) -> bool {
        let demand = |file: &File| {
            file.metadata().map_or(0, |status| {
                status.len().next_multiple_of(page_size()).max(status.blocks() * 512)
            })
        };
        let exceeds = |budget: &Budget| {
            budget.files.values().map(demand).fold(0, u64::saturating_add) > budget.size
        };
        exceeds(self) && {
            self.prune();
            exceeds(self)
        }
    }
}

/// Where the next `write` on a target's descriptor goes.
fn position(tid: i32, fd: i32, file: &File) -> Option<u64> {
    let info = fs::read_to_string(format!("/proc/{tid}/fdinfo/{fd}")).ok()?;
    let field = |name, radix| {
        u64::from_str_radix(info.lines().find_map(|line| line.strip_prefix(name))?.trim(), radix)
            .ok()
    };
    if field("flags:", 8)? & libc::O_APPEND as u64 == 0 {
        field("pos:", 10)
    } else {
        Some(file.metadata().ok()?.len())
    }
}

/// `sem_open` writes its file inside libc, where the shim does not see it.
fn semaphore_created_by(asked: Asked<'_>) -> Option<&[u8]> {
    let Object::Name(name) = asked.call.object else { return None };
    let creates = asked.call.op == Op::Open && asked.has_flag(libc::O_CREAT);
    (creates && name.starts_with(SEMAPHORE_PREFIX)).then_some(name)
}

impl Machine {
    /// Refuses or shortens a call that needs more than there is.
    pub(super) fn make_room(&mut self, asked: Asked) -> Change {
        self.try_make_room(asked).unwrap_or(Change::None)
    }

    fn try_make_room(&mut self, asked: Asked) -> Option<Change> {
        let (args, budget) = (asked.call.args, self.budget.as_mut()?);
        if let Some(name) = semaphore_created_by(asked) {
            let is_new = shm_folder::status(name).is_none();
            return (is_new && budget.room(page_size()) == 0).then_some(Change::Fail(ENOSPC));
        }
        if !matches!(asked.call.object, Object::Name(_))
            || args.inode == 0
            || asked.call.op == Op::Rename
        {
            return None;
        }
        if !budget.files.contains_key(&args.inode) {
            (!self.ledger.is_foreign(asked.call.object)).then_some(())?;
            budget
                .include_at(&format!("/proc/{}/fd/{}", asked.tid, args.fd))
                .filter(|inode| *inode == args.inode)?;
        }
        match asked.call.op {
            // The kernel refuses a negative or overflowing range before it looks for room.
            Op::Fallocate
                if args.offset.saturating_add(args.size) > i64::MAX as u64 - page_size() =>
            {
                None
            }
            // Nor does it look for room for a buffer that is larger than the address space.
            Op::Write if args.size >> 47 != 0 => None,
            Op::Fallocate if args.cmd & !libc::FALLOC_FL_KEEP_SIZE == 0 => {
                (!budget.allocate(args.inode, args.offset, args.size)?)
                    .then_some(Change::Fail(ENOSPC))
            }
            Op::Write if args.size > 0 => {
                let file = reopen(budget.files.get(&args.inode)?)?;
                let offset = if args.offset == AT_POSITION {
                    position(asked.tid, args.fd, &file)?
                } else {
                    args.offset
                };
                let fitting = budget.end_of_room(&file, offset, args.size)?.saturating_sub(offset);
                Some(if fitting == 0 { Change::Fail(ENOSPC) } else { Change::Size(fitting) })
            }
            _ => None,
        }
    }

    /// Counts the page of a named semaphore that the call may have created.
    pub(super) fn charge_semaphore(&mut self, asked: Asked) {
        if let Some(budget) = &mut self.budget
            && let Some(name) = semaphore_created_by(asked)
            && !self.ledger.is_foreign(asked.call.object)
            && let Ok(file) = shm_folder::open(name)
        {
            budget.include(&file);
        }
    }

    pub(super) fn check_overcommit(&mut self) {
        let flag = &self.faults.live.overcommitted;
        if flag.load(Relaxed) == 0 && self.budget.as_mut().is_some_and(Budget::is_overcommitted) {
            flag.store(1, Relaxed);
        }
    }

    pub(super) fn grant_page(&mut self, inode: u64, offset: u64) -> Change {
        let Some(budget) = &mut self.budget else { return Change::None };
        // Past the end of the file, the kernel raises SIGBUS by itself.
        let is_within = budget
            .files
            .get(&inode)
            .and_then(|file| file.metadata().ok())
            .is_some_and(|status| offset < status.len());
        if is_within && budget.allocate(inode, offset, page_size()) == Some(false) {
            Change::Fail(ENOSPC)
        } else {
            Change::None
        }
    }

    /// Seccomp cannot watch a mapping's pages. So the empty end of a file that is being mapped is cut
    /// off where the room ends, and its size is still shown as it was.
    pub fn fit_mapping(&mut self, inode: u64) -> Option<()> {
        let budget = self.budget.as_mut()?;
        let file = reopen(budget.files.get(&inode)?)?;
        let len = file.metadata().ok()?.len();
        let promised = |(_, other): (_, &File)| {
            other.metadata().map_or(0, |status| status.len().saturating_sub(status.blocks() * 512))
        };
        let promised: u64 = budget
            .files
            .iter()
            .filter(|(other, _)| **other != inode && budget.fitted.contains_key(other))
            .map(promised)
            .sum();
        let end = budget.end_of_room(&file, 0, len)?.saturating_sub(promised);
        if rustix::fs::seek(&file, SeekFrom::Data(end)).is_err() {
            file.set_len(end).ok()?;
            let before = budget.size_before_fitting(inode).unwrap_or(len);
            budget.fitted.insert(inode, (before.max(len), end));
            self.faults.set_altered();
        }
        Some(())
    }
}
