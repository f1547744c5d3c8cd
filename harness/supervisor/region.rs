//! Creates the run's shared region, and checks at the end that no target wrote over it.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, PROT_READ, PROT_WRITE};
use shmfault_engine::op::Op;
use shmfault_engine::plan::{Plan, Rule};
use shmfault_engine::region::{Live, Region, Tally};
use shmfault_engine::trigger::draw;
use shmfault_shim::sys;

use super::folder;
use super::job::Job;
use super::plan::Compiled;
use crate::faults::machine::Tallies;
use crate::os::process;
use crate::outcome::RunError;

pub struct SharedRegion {
    pub live: &'static Live,
    file: File,
    /// The parts of the plan that are in use.
    parts: [Range<usize>; 3],
}

static LIVE_ADDRESS: AtomicUsize = AtomicUsize::new(0);

fn bytes_of(plan: &Plan) -> &[u8] {
    // SAFETY: the plan's memory was zeroed before it was filled in, so even its padding can be read.
    unsafe { std::slice::from_raw_parts((plan as *const Plan).cast(), size_of::<Plan>()) }
}

fn seal(plan: &Plan, index: usize) -> u64 {
    draw(plan.head.started, index as u64, 0) | 1
}

pub fn is_mailbox_sealed(faults: &Tallies) -> bool {
    faults.live.mailbox.seal.load(Relaxed) == seal(faults.plan, usize::MAX)
}

/// A target that truncates the file takes the pages away. Zeroes in their place break the seals.
extern "C" fn on_bus_error(_: i32) {
    let address = LIVE_ADDRESS.load(Relaxed);
    // SAFETY: zeroes are a valid `Live`. If the fault lay elsewhere, it recurs and is fatal.
    unsafe {
        libc::mmap(
            address as _,
            size_of::<Live>(),
            PROT_READ | PROT_WRITE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
            -1,
            0,
        );
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
    }
}

/// Has the kernel mark `word` when this thread dies. This replaces libc's list of the thread's robust
/// mutexes, of which the supervisor has none.
fn mark_at_death(word: &'static AtomicU32) {
    word.store(process::own_pid() as u32, Relaxed);
    // A `robust_list_head`: an empty list, no offset, and the word as the operation in progress.
    let head = Box::leak(Box::new([0, 0, word.as_ptr() as usize]));
    head[0] = head.as_ptr() as usize;
    // SAFETY: the head and the word are never freed.
    unsafe { libc::syscall(libc::SYS_set_robust_list, head.as_ptr(), size_of_val(head)) };
}

impl Drop for SharedRegion {
    fn drop(&mut self) {
        self.live.mailbox.keeper.store(0, Relaxed);
    }
}

impl SharedRegion {
    pub fn create(job: &Job, compiled: &Compiled) -> io::Result<SharedRegion> {
        let (plan, file) = (compiled.plan, File::create_new(job.folder.region())?);
        file.set_permissions(folder::writable_mode())?;
        file.set_len(size_of::<Region>() as u64)?;
        // A page that first needs room when a target touches it would be a SIGBUS on a full disk.
        let live_start = offset_of!(Region, live) as u64;
        let in_use = offset_of!(Live, tallies) + job.scenario.faults.len() * size_of::<Tally>();
        if rustix::fs::fallocate(
            &file,
            rustix::fs::FallocateFlags::empty(),
            live_start,
            in_use as u64,
        )
        .is_err()
        {
            file.write_all_at(&vec![0; in_use], live_start)?;
        }
        let part = |start, len| start..start + len;
        let parts = [
            0..offset_of!(Plan, order)
                + plan.head.first_rule[Op::COUNT] as usize * size_of::<u16>(),
            part(offset_of!(Plan, rules), compiled.rule_count * size_of::<Rule>()),
            part(offset_of!(Plan, text), compiled.text_len),
        ];
        parts.iter().try_for_each(|part| {
            file.write_all_at(&bytes_of(plan)[part.clone()], part.start as u64)
        })?;

        let room = sys::map_new(0, size_of::<Live>() + align_of::<Live>(), libc::PROT_NONE)
            .map_err(io::Error::from_raw_os_error)?;
        let (address, fd) = (
            room.next_multiple_of(align_of::<Live>()),
            std::os::fd::AsRawFd::as_raw_fd(&file) as usize,
        );
        LIVE_ADDRESS.store(address, Relaxed);
        // SAFETY: the room is reserved for this and never unmapped, and any bytes are a valid `Live`.
        let live: &Live = unsafe {
            sys::map_over(
                address,
                size_of::<Live>(),
                PROT_READ | PROT_WRITE,
                fd,
                offset_of!(Region, live),
            )
            .map_err(io::Error::from_raw_os_error)?;
            // Or the first touch would read in all the holes around it.
            libc::madvise(address as _, size_of::<Live>(), libc::MADV_RANDOM);
            libc::signal(libc::SIGBUS, on_bus_error as *const () as usize);
            &*(address as *const Live)
        };
        mark_at_death(&live.mailbox.keeper);
        live.mailbox.seal.store(seal(plan, usize::MAX), Relaxed);
        for (index, (tally, fault)) in live.tallies.iter().zip(&job.scenario.faults).enumerate() {
            tally.seal.store(seal(plan, index), Relaxed);
            tally
                .disabled
                .store(if fault.enabled { 0 } else { Tally::OFF_FROM_THE_START }, Relaxed);
        }
        Ok(SharedRegion { live, file, parts })
    }

    /// Counts from a damaged region prove nothing, so such a run gets no verdict.
    pub fn verify(&self, faults: &Tallies) -> Result<(), RunError> {
        let is_as_written = |part: &Range<usize>| {
            let mut now = vec![0; part.len()];
            self.file.read_exact_at(&mut now, part.start as u64).is_ok()
                && now == bytes_of(faults.plan)[part.clone()]
        };
        let is_sound = |(index, tally): (usize, &Tally)| {
            tally.seal.load(Relaxed) == seal(faults.plan, index)
                && tally.disabled.load(Relaxed) <= Tally::SWITCHED_OFF
                && (faults.witnessed[index] || tally.witnessed.load(Relaxed) == 0)
        };
        let is_intact = self.parts.iter().all(is_as_written)
            && is_mailbox_sealed(faults)
            && self.live.tallies.iter().take(faults.all.len()).enumerate().all(is_sound);
        let message = "a target wrote over shmfault's shared region, so the run's counts cannot be trusted; it probably has a wild pointer";
        if is_intact { Ok(()) } else { Err(RunError::Tool(message.into())) }
    }
}
