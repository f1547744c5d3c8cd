//! The size of /dev/shm. Where it is simulated, a [`Budget`] keeps the account.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use libc::ENOSPC;
use shmfault_engine::call::{Call, Object, SEMAPHORE_PREFIX, SHM_FOLDER};
use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Family, Ops};
use shmfault_engine::plan::{Ask, Features, Objects};
use shmfault_shim::request::AT_POSITION;

use super::{Which, count_use, tightest};
use crate::faults::machine::{Answer, Event, Field, KernelFile, Machine, Remains};
use crate::faults::{Fault, Handler, Selector, Subscriptions};
use crate::os::{page_size, shm_folder};
use crate::space::budget::Budget;
use crate::space::{Attempt, Change};

pub const CALLS: Ops = Ops::of(&[Open, Ftruncate, Fallocate, Mmap, Statfs]);
const SHM_SIZE: Which = |limits| limits.shm_size;
/// How often the files that can grow are measured. A program writes about 1 MiB in that time.
const WATCH_INTERVAL: Duration = Duration::from_micros(500);

pub fn subscribe(fault: &Fault, to: &mut Subscriptions) {
    let mut ask = |ops, times| to.ask_on(Objects::NAME, Selector::of(Ops::of(ops)), times);
    ask(&[Open, Ftruncate, Fallocate, Mmap, Write, Mlock, Madvise], Ask::BOTH);
    ask(&[Fstat, Unlink], Ask::AFTER | Ask::IF_ALTERED);
    // Each of these can hide an overflow, so a back end checks for one first.
    ask(&[Unlink, Munmap, Mprotect], Ask::empty());
    to.show_mount();
    to.features |= Features::SMALL_SHM;
    to.traps.exits |= !to.is_enforced;
    if !to.is_enforced || fault.fires != (0..=u64::MAX) {
        to.features |= Features::HIDDEN_WRITES;
    }
}

pub struct ShmSize {
    fault: usize,
    size: u64,
    /// By thread, the size to which the write under way was cut.
    shortened: HashMap<i32, u64>,
    /// Where the kernel enforces the limit: by inode, how far files have been mapped.
    mapped: HashMap<u64, u64>,
}

impl ShmSize {
    pub fn start(machine: &mut Machine) -> Option<ShmSize> {
        let (fault, size) = tightest(machine, SHM_SIZE)?;
        if !machine.is_enforced {
            machine.budget = Some(Budget::new(size));
        }
        Some(ShmSize { fault, size, shortened: HashMap::new(), mapped: HashMap::new() })
    }

    fn refuse(&self, machine: &mut Machine, errno: i32) -> Change {
        machine.faults.met(self.fault);
        Change::Fail(errno)
    }

    /// Counts the overflows that the budget has found, and tells the back ends how it stands.
    fn publish(&self, machine: &mut Machine) {
        let Some(budget) = &mut machine.budget else { return };
        let live = machine.faults.live;
        live.least_free_blocks.store(budget.least_free() / page_size(), Relaxed);
        let was_watching = live.overcommitted.swap(budget.needs_watching().into(), Relaxed) != 0;
        machine.wants_tick |= budget.needs_watching() && !was_watching;
        if budget.has_cuts() {
            machine.faults.set_altered();
        }
        (0..budget.count_new_debts()).for_each(|_| machine.faults.met(self.fault));
    }

    fn admit(&mut self, machine: &mut Machine, attempt: &Attempt, name: &[u8]) -> Change {
        let Attempt { call, tid, .. } = *attempt;
        let inode = file_of(machine, attempt, name);
        let Some(budget) = &mut machine.budget else { return Change::None };
        if creates_semaphore(&call, name) && inode.is_none() && budget.room(page_size()) == 0 {
            return self.refuse(machine, ENOSPC);
        }
        let Some(inode) = inode else { return Change::None };
        let range = |start: u64| start..start.saturating_add(call.args.size);
        match call.op {
            // The kernel refuses a negative or overflowing range before it looks for room.
            Fallocate if range(call.args.offset).end > i64::MAX as u64 - page_size() => {}
            Fallocate if call.args.cmd & !libc::FALLOC_FL_KEEP_SIZE == 0 => {
                let fits = budget.admit_reservation(tid, inode, range(call.args.offset));
                if !fits {
                    return self.refuse(machine, ENOSPC);
                }
            }
            // Nor does it look for room for a buffer that is larger than the address space.
            Write if (1..1 << 47).contains(&call.args.size) => {
                budget.mend(inode);
                let Some(start) = write_position(attempt) else { return Change::None };
                let is_certain = call.args.is_upper_bound == 0;
                match budget.admit(tid, inode, range(start), is_certain) {
                    0 => return self.refuse(machine, ENOSPC),
                    all if all == call.args.size => {}
                    some => {
                        self.shortened.insert(tid, some);
                        return Change::Size(some);
                    }
                }
            }
            Mmap | Mlock | Madvise if fills_pages(&call) => {
                budget.note_mapping(inode);
                budget.begin_filling(tid, inode);
            }
            Ftruncate | Fallocate => budget.mend(inode),
            Open if call.has_any_flag(libc::O_TRUNC) => budget.mend(inode),
            _ => {}
        }
        Change::None
    }

    fn account(&mut self, machine: &mut Machine, attempt: &Attempt, name: &[u8]) -> Change {
        let Attempt { call, tid, result, .. } = *attempt;
        let inode = file_of(machine, attempt, name);
        let Some(budget) = &mut machine.budget else { return Change::None };
        if matches!(call.op, Unlink | Rename) && budget.has_cuts() {
            budget.watch();
        }
        let Some(inode) = inode else { return Change::None };
        if call.op == Mmap && result.is_ok() {
            budget.note_mapping(inode);
        }
        let ran_out = budget.end_call(tid, inode);
        if call.op == Mmap {
            budget.cut_if_full(inode);
        }
        // A copy whose source has ended first was not changed.
        let is_felt = |size| call.args.is_upper_bound == 0 || result == Ok(size as i64);
        let was_shortened = self.shortened.remove(&tid).is_some_and(is_felt);
        match call.op {
            Mlock if ran_out => return self.refuse(machine, libc::ENOMEM),
            Madvise if ran_out => return self.refuse(machine, libc::EFAULT),
            // Copies that ran side by side have each taken the same room.
            Write if call.args.is_upper_bound != 0 && budget.is_exceeded() => {
                return self.refuse(machine, ENOSPC);
            }
            _ if ran_out || was_shortened => machine.faults.met(self.fault),
            _ => {}
        }
        Change::None
    }

    /// Where the kernel enforces the limit, whether a SIGBUS can be its doing. The file that took the
    /// last page may be gone by now.
    fn explains_bus_error(&self) -> bool {
        let mapped = self.mapped.values().fold(0, |sum: u64, len| sum.saturating_add(*len));
        mapped > really_free()
    }
}

impl Handler for ShmSize {
    fn before(&mut self, machine: &mut Machine, attempt: &Attempt) -> Change {
        let Object::Name(name) = attempt.call.object else { return Change::None };
        if !attempt.call.object.has_owner() && !attempt.call.has_any_flag(libc::O_ACCMODE) {
            return Change::None;
        }
        if CALLS.contains(attempt.call.op) && machine.may_change(attempt.call.object) {
            count_use(machine, SHM_SIZE);
        }
        let change = self.admit(machine, attempt, name);
        self.publish(machine);
        change
    }

    fn kernel_file(&mut self, machine: &mut Machine, _: &Attempt, file: &mut KernelFile) {
        file.edit_shm_mount(|mount| {
            count_use(machine, SHM_SIZE);
            mount.set_size(self.size.next_multiple_of(page_size()));
        });
    }

    fn failed(&mut self, machine: &mut Machine, attempt: &Attempt, errno: i32) {
        let Object::Name(name) = attempt.call.object else { return };
        let has_run_out = errno == ENOSPC || fills_pages(&attempt.call) && really_free() == 0;
        if machine.is_enforced && has_run_out {
            machine.faults.met(self.fault);
        }
        self.account(machine, attempt, name);
    }

    fn show(&mut self, machine: &mut Machine, attempt: &Attempt, answer: &mut Answer) {
        let Object::Name(_) = attempt.call.object else { return };
        if attempt.call.op == Statfs {
            count_use(machine, SHM_SIZE);
        }
        let Some(budget) = &mut machine.budget else { return };
        if attempt.call.op == Statfs {
            answer.set(Field::Size, budget.size());
            answer.set(Field::Free, budget.room(u64::MAX));
        } else if let Some(size) = answer.inode().and_then(|inode| budget.true_size(inode)) {
            answer.set(Field::Size, size);
        }
    }

    fn after(&mut self, machine: &mut Machine, attempt: &Attempt, _: &mut Answer) -> Change {
        let call = attempt.call;
        let Object::Name(name) = call.object else { return Change::None };
        if !machine.is_enforced {
            let change = self.account(machine, attempt, name);
            self.publish(machine);
            return change;
        }
        if call.op == Mmap || call.op == Ftruncate {
            let mapped = self.mapped.entry(call.args.inode).or_default();
            *mapped = call.args.offset.saturating_add(call.args.size).max(*mapped);
        }
        let is_short =
            attempt.result.is_ok_and(|written| (1..call.args.size).contains(&(written as u64)));
        if call.op == Write && is_short && call.args.is_upper_bound == 0 && really_free() == 0 {
            machine.faults.met(self.fault);
        }
        Change::None
    }

    fn on(&mut self, machine: &mut Machine, event: Event) -> Change {
        // This SIGBUS also pays for what the process touched just before it.
        if let (Event::BusError { .. }, Some(budget)) = (event, &mut machine.budget) {
            budget.glance();
            self.publish(machine);
        }
        match (event, &mut machine.budget) {
            (Event::CheckRoom { pid }, Some(budget)) => {
                budget.glance();
                let owed = budget.collect(pid);
                self.publish(machine);
                return owed.map_or(Change::None, Change::Bus);
            }
            // A debt was counted when it arose.
            (Event::BusError { pid }, Some(budget)) => {
                let was_owed = budget.note_bus_error(pid);
                if !was_owed && budget.has_cuts() {
                    machine.faults.met(self.fault);
                }
            }
            (Event::BusError { .. }, None) if self.explains_bus_error() => {
                machine.faults.met(self.fault);
            }
            _ => {}
        }
        Change::None
    }

    fn tick(&mut self, machine: &mut Machine) -> Duration {
        let Some(budget) = machine.budget.as_mut().filter(|it| it.needs_watching()) else {
            return Duration::MAX;
        };
        let began = Instant::now();
        budget.watch();
        budget.collect_overdue();
        self.publish(machine);
        // Very many sparse files must not keep the supervisor from answering calls.
        WATCH_INTERVAL.max(4 * began.elapsed())
    }

    fn finish(&mut self, machine: &mut Machine, _: &mut Remains) {
        let Some(mut budget) = machine.budget.take() else { return };
        if budget.is_exceeded_unseen() && !machine.faults.witnessed[self.fault] {
            let what =
                "a program wrote more than that in a way that cannot be stopped, such as io_uring";
            machine.report_trouble(self.fault, what);
        }
    }
}

fn really_free() -> u64 {
    rustix::fs::statvfs(SHM_FOLDER).map_or(0, |status| status.f_bfree * status.f_frsize)
}

/// `sem_open` writes its file inside libc, where the shim does not see it.
fn creates_semaphore(call: &Call, name: &[u8]) -> bool {
    call.op == Open && call.may_create() && name.starts_with(SEMAPHORE_PREFIX)
}

/// Whether the kernel touches the mapped pages in this call.
fn fills_pages(call: &Call) -> bool {
    match call.op {
        Mmap => call.has_any_flag(libc::MAP_POPULATE | libc::MAP_LOCKED),
        Madvise => {
            matches!(call.args.flags as i32, libc::MADV_POPULATE_READ | libc::MADV_POPULATE_WRITE)
        }
        op => op == Mlock,
    }
}

/// The inode of the call's file, if that is the run's. It is in the budget from then on.
fn file_of(machine: &mut Machine, attempt: &Attempt, name: &[u8]) -> Option<u64> {
    let call = attempt.call;
    let budget = machine.budget.as_mut()?;
    let inode = if call.is_by_handle() { call.args.inode } else { shm_folder::status(name)?.ino() };
    if budget.holds(inode) {
        return Some(inode);
    }
    if call.op.family() == Family::Mapping || !machine.space.has_inode(inode) {
        return None;
    }
    let included = match call.is_by_handle() {
        true => budget.include(attempt.descriptor_link()),
        false => budget.include(OsStr::from_bytes(&shm_folder::path_of(name))),
    };
    included.filter(|found| *found == inode)
}

/// Where in its file a write begins.
fn write_position(attempt: &Attempt) -> Option<u64> {
    let args = attempt.call.args;
    let info = fs::read_to_string(format!("/proc/{}/fdinfo/{}", attempt.tid, args.fd)).ok()?;
    let field = |name, radix| {
        let value = info.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(value.trim(), radix).ok()
    };
    let flags = field("flags:", 8)? as i32;
    match args.offset {
        _ if flags & libc::O_ACCMODE == libc::O_RDONLY => None,
        _ if flags & libc::O_APPEND != 0 => {
            Some(fs::metadata(attempt.descriptor_link()).ok()?.len())
        }
        AT_POSITION => field("pos:", 10),
        offset => Some(offset),
    }
}
