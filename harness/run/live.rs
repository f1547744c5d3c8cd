//! A run in progress, seen from outside through its region's file.
//!
//! Targets can write over that file and cut it short, so it is read and not mapped, and no number in
//! it is trusted.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use shmfault_engine::plan::{Action, Head, MAGIC, MAX_FAULTS, Plan, Rule, Span};
use shmfault_engine::region::{Live, RUN_VARIABLE, Region, Tally};

use crate::os::process::{self, Status};
use crate::supervisor::folder;
use crate::text;

/// No id, title or words are longer.
const LONGEST_TEXT: u32 = 1024;

/// A run whose faults can be listed and switched.
pub struct LiveRun {
    file: File,
    fault_count: usize,
    /// The scenario's name, or the command's.
    pub title: String,
    /// The pid of the run's supervisor.
    pub supervisor: i32,
}

/// A fault of a [`LiveRun`], as it was when it was read. Its text is safe to print.
pub struct LiveFault {
    index: usize,
    pub id: String,
    pub words: String,
    pub enabled: bool,
    /// False for what is built into the run's machine before it starts.
    pub is_switchable: bool,
    pub matched: u64,
    pub fired: u64,
    pub is_pause: bool,
    /// See [`Tally::has_struck`].
    pub has_struck: bool,
}

impl LiveRun {
    /// The run that this process is part of.
    pub fn enclosing() -> Option<io::Result<LiveRun>> {
        let value = std::env::var_os(RUN_VARIABLE)?;
        let path = value.as_bytes().splitn(2, |byte| *byte == b':').nth(1).unwrap_or_default();
        Some(LiveRun::open(Path::new(OsStr::from_bytes(path))))
    }

    /// This user's runs, but for those that are only starting or are another version's.
    pub fn all() -> Vec<LiveRun> {
        let regions = folder::all().filter(|path| is_locked(path)).filter_map(region_in);
        let mut runs: Vec<_> = regions.filter_map(|path| LiveRun::open(&path).ok()).collect();
        runs.sort_by_key(|run| run.supervisor);
        // Two places may be one folder.
        runs.dedup_by_key(|run| run.supervisor);
        runs
    }

    fn open(path: &Path) -> io::Result<LiveRun> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).write(true).custom_flags(flags).open(path)?;
        // SAFETY: a head is made of integers.
        let head: Head = unsafe { read(&file, offset_of!(Region, plan.head))? };
        if head.magic != MAGIC || head.fault_count as usize > MAX_FAULTS {
            return Err(io::Error::other("its region is damaged, or another version's"));
        }
        let (title, fault_count) = (read_text(&file, head.title)?, head.fault_count as usize);
        Ok(LiveRun { file, fault_count, title, supervisor: head.supervisor })
    }

    /// Whether `pid` is the run's supervisor, or the process that started the run.
    pub fn answers_to(&self, pid: i32) -> bool {
        let parent = || Status::of(self.supervisor)?.id("PPid");
        pid == self.supervisor || parent() == Some(pid)
    }

    pub fn faults(&self) -> io::Result<Vec<LiveFault>> {
        (0..self.fault_count).map(|index| self.fault(index)).collect()
    }

    fn fault(&self, index: usize) -> io::Result<LiveFault> {
        let rule_offset = offset_of!(Region, plan.rules) + index * size_of::<Rule>();
        // SAFETY: rules and tallies are made of integers.
        let (rule, tally): (Rule, Tally) =
            unsafe { (read(&self.file, rule_offset)?, read(&self.file, tally_offset(index))?) };
        let (enabled, fired) = (tally.is_enabled(), tally.fired.load(Relaxed));
        Ok(LiveFault {
            index,
            id: read_text(&self.file, rule.id)?,
            words: read_text(&self.file, rule.words)?,
            enabled,
            is_switchable: rule.is_switchable != 0,
            matched: tally.selected(&rule, fired),
            fired,
            is_pause: matches!(rule.action(), Action::PauseBefore | Action::PauseAfter),
            has_struck: tally.has_struck(&rule),
        })
    }

    /// Returns once `fault` has fired, or with false once the run has ended without that.
    pub fn wait_for(&self, fault: &LiveFault) -> io::Result<bool> {
        loop {
            let is_over = self.file.metadata()?.nlink() == 0 || process::has_ended(self.supervisor);
            if self.fault(fault.index)?.has_struck {
                return Ok(true);
            }
            if is_over {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn resume(&self, pause: &LiveFault) -> io::Result<()> {
        let offset = tally_offset(pause.index) + offset_of!(Tally, resumed);
        self.file.write_all_at(&1_u32.to_ne_bytes(), offset as u64)
    }

    /// Takes effect from the next call on.
    pub fn switch(&self, fault: &LiveFault, on: bool) -> io::Result<()> {
        // This also keeps a fault that was never enabled known as such.
        if fault.enabled == on {
            return Ok(());
        }
        // Only one byte differs between the states, so no reader sees a torn one.
        let state = if on { 0 } else { Tally::SWITCHED_OFF };
        let offset = tally_offset(fault.index) + offset_of!(Tally, disabled);
        self.file.write_all_at(&state.to_ne_bytes(), offset as u64)
    }
}

fn is_locked(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| {
        flock(&folder, FlockOperation::NonBlockingLockShared) == Err(rustix::io::Errno::WOULDBLOCK)
    })
}

fn region_in(folder: PathBuf) -> Option<PathBuf> {
    let is_region = |name: &OsStr| name.as_bytes().starts_with(folder::REGION_PREFIX.as_bytes());
    let mut entries = fs::read_dir(folder).ok()?.flatten();
    Some(entries.find(|entry| is_region(&entry.file_name()))?.path())
}

fn tally_offset(index: usize) -> usize {
    offset_of!(Region, live) + offset_of!(Live, tallies) + index * size_of::<Tally>()
}

/// # Safety
///
/// Any bytes must be a valid `T`.
unsafe fn read<T>(file: &File, offset: usize) -> io::Result<T> {
    let mut bytes = vec![0; size_of::<T>()];
    file.read_exact_at(&mut bytes, offset as u64)?;
    // SAFETY: there are enough bytes, and the caller vouches for their values.
    Ok(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

fn read_text(file: &File, span: Span) -> io::Result<String> {
    let mut bytes = vec![0; span.len.min(LONGEST_TEXT) as usize];
    let start = offset_of!(Region, plan) + offset_of!(Plan, text) + span.start as usize;
    file.read_exact_at(&mut bytes, start as u64)?;
    Ok(text::line(bytes))
}
