//! `nattch-leak`: attach counts that never come back.
//!
//! A count is what the real kernel says, corrected: for each process that has changed an attach,
//! the faulty kernel's pieces stand in for the real ones; the leaked counts are added; and the
//! supervisor's own attach, which keeps a leaked segment alive, is taken off. Exit, exec and SIGKILL
//! need no hook, as each process's real mappings are read whenever a count is asked for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use shmfault_engine::call::Object;
use shmfault_engine::op::{Op, PROT_SHIFT};

use super::{Asked, Machine};
use crate::kernel::maps::{self, Backing};
use crate::kernel::system_v::Attached;
use crate::kernel::{page_size, process};
use crate::model::pieces::{Attach, Change};
use crate::scenario::{Effect, Leak};

#[derive(Default)]
pub struct Leaks {
    leaked: HashMap<i32, u64>,
    held: HashMap<i32, Attached>,
    processes: HashMap<i32, Process>,
    /// Threads that have announced a fork whose child has not been seen, with their process.
    forking: HashMap<i32, i32>,
    attaches_leaked: u64,
}

#[derive(Default)]
struct Process {
    /// By base address, with the segment's id.
    attaches: BTreeMap<u64, (i32, Attach)>,
    /// Whether `attaches` has all that the process has.
    is_complete: bool,
}

impl Process {
    fn forked(&self) -> Process {
        let attaches =
            self.attaches.iter().map(|(base, (id, attach))| (*base, (*id, attach.forked())));
        Process { attaches: attaches.collect(), is_complete: false }
    }

    /// Brings the attaches in line with the real mappings, and returns each segment's number of those.
    fn read(&mut self, pid: i32) -> HashMap<i32, i64> {
        let mut real: BTreeMap<u64, (i32, Vec<Range<u64>>, i32)> = BTreeMap::new();
        let mut counts = HashMap::new();
        for mapping in maps::shared(&maps::text(pid)) {
            if let Backing::Segment { id, .. } = mapping.backing {
                *counts.entry(id).or_default() += 1;
                real.entry(mapping.base())
                    .or_insert((id, Vec::new(), mapping.prot))
                    .1
                    .push(mapping.range);
            }
        }
        self.attaches
            .retain(|base, (id, _)| real.get(base).is_some_and(|(real_id, ..)| real_id == id));
        for (base, (id, ranges, prot)) in real {
            // An attach that is new here has not been changed, so it has the rights it was made with.
            let fresh = || {
                let mut attach = Attach::new(prot & libc::PROT_WRITE == 0);
                ranges.iter().for_each(|range| attach.insert(range.clone(), prot));
                (id, attach)
            };
            self.attaches.entry(base).or_insert_with(fresh).1.keep_only(&ranges);
        }
        self.is_complete = true;
        counts
    }

    /// From left to right.
    fn overlapping(&mut self, range: &Range<u64>) -> Vec<&mut (i32, Attach)> {
        let below_end = self.attaches.range_mut(..range.end).rev().map(|(_, attach)| attach);
        let mut found: Vec<_> =
            below_end.take_while(|(_, attach)| attach.span().end > range.start).collect();
        found.reverse();
        found
    }
}

impl Leaks {
    pub fn forget(&mut self, pid: i32) {
        self.processes.remove(&pid);
    }

    pub fn before_fork(&mut self, pid: i32, tid: i32) {
        let process = self.process(pid, tid);
        if !process.is_complete {
            process.read(pid);
        }
        if !process.attaches.is_empty() {
            self.forking.insert(tid, pid);
        }
    }

    /// The model of a process that is about to do something, from its thread `tid`.
    fn process(&mut self, pid: i32, tid: i32) -> &mut Process {
        let is_new = !self.processes.contains_key(&pid);
        if !self.forking.is_empty() || is_new && !self.processes.is_empty() {
            self.adopt_children(is_new.then_some(pid));
        }
        self.forking.remove(&tid);
        self.processes.entry(pid).or_default()
    }

    /// Gives each new child a copy of its parent's pieces, before the parent's change again.
    fn adopt_children(&mut self, newcomer: Option<i32>) {
        let everyone = process::descendants();
        let living: HashSet<i32> = everyone.iter().map(|child| child.pid).collect();
        for child in everyone {
            let is_orphan = child.parent == process::own_pid();
            let is_expected = newcomer == Some(child.pid)
                || is_orphan
                || self.forking.values().any(|pid| *pid == child.parent);
            if !is_expected || self.processes.contains_key(&child.pid) {
                continue;
            }
            let parent = if is_orphan {
                self.dead_parent_of(child.pid, &living)
            } else {
                Some(child.parent)
            };
            if let Some(copy) =
                parent.and_then(|parent| self.processes.get(&parent)).map(Process::forked)
            {
                self.processes.insert(child.pid, copy);
            }
        }
        self.processes.retain(|pid, _| living.contains(pid));
        self.forking.retain(|_, pid| living.contains(pid));
    }

    /// A daemon's parent is known only by the attaches that they share.
    fn dead_parent_of(&self, orphan: i32, living: &HashSet<i32>) -> Option<i32> {
        let mut dead = self.processes.iter().filter(|(pid, _)| !living.contains(pid)).peekable();
        dead.peek()?;
        let bases: Vec<u64> =
            maps::shared(&maps::text(orphan)).map(|mapping| mapping.base()).collect();
        dead.filter(|(_, process)| bases.iter().any(|base| process.attaches.contains_key(base)))
            .map(|(pid, _)| *pid)
            .max()
    }

    /// What to add to each segment's real count.
    pub fn corrections(&mut self) -> HashMap<i32, i64> {
        let mut corrections: HashMap<i32, i64> = HashMap::new();
        if !self.processes.is_empty() {
            self.adopt_children(None);
        }
        for (pid, process) in &mut self.processes {
            for (id, real) in process.read(*pid) {
                *corrections.entry(id).or_default() -= real;
            }
            for (id, attach) in process.attaches.values() {
                *corrections.entry(*id).or_default() += attach.pieces() as i64;
            }
        }
        corrections
    }

    /// The count of a segment whose real count is `real`.
    pub fn count(&self, id: i32, real: u64, corrections: &HashMap<i32, i64>) -> u64 {
        let correction =
            corrections.get(&id).unwrap_or(&0) - i64::from(self.held.contains_key(&id));
        real.saturating_add_signed(correction).wrapping_add(*self.leaked.get(&id).unwrap_or(&0))
    }
}

impl Machine {
    /// Applies a call that is about to be made to the caller's pieces.
    pub(super) fn follow_pieces(&mut self, asked: Asked) {
        let (Object::Segment { .. }, args) = (asked.call.object, asked.call.args) else { return };
        if !self.faults.plan.head.features.has(shmfault_engine::plan::Features::FORKS) {
            return;
        }
        let range = args.address
            ..args.address.saturating_add(args.size).saturating_add(page_size() - 1) / page_size()
                * page_size();
        // Only mlock takes an address that is not a page's.
        let is_aligned = args.address.is_multiple_of(page_size());
        let change = match asked.call.op {
            Op::Mprotect if is_aligned => Change::Protect((args.flags >> PROT_SHIFT) as i32),
            Op::Madvise if is_aligned => Change::Advise(args.flags as i32),
            Op::Mlock => Change::Lock,
            Op::Munlock => Change::Unlock,
            op => {
                let process = self.leaks.process(asked.pid, asked.tid);
                match op {
                    Op::Shmat => process.is_complete = false,
                    Op::Shmdt => drop(process.attaches.remove(&args.address)),
                    Op::Munmap if is_aligned => process
                        .overlapping(&range)
                        .into_iter()
                        .for_each(|(_, attach)| attach.unmap(range.clone())),
                    _ => {}
                }
                return;
            }
        };
        self.change_pieces(asked, range.start / page_size() * page_size()..range.end, change);
    }

    fn change_pieces(&mut self, asked: Asked, range: Range<u64>, change: Change) {
        let process = self.leaks.process(asked.pid, asked.tid);
        if !process.is_complete || process.overlapping(&range).is_empty() {
            process.read(asked.pid);
        }
        let mut leaks = Vec::new();
        for (id, attach) in process.overlapping(&range) {
            let applied = attach.apply(range.clone(), change);
            leaks.extend((applied.leaked > 0).then_some((*id, applied.leaked)));
            if applied.stopped {
                break;
            }
        }
        self.faults.set_altered();
        let Some((fault, _)) = self.faults.selecting("nattch-leak", asked).next() else { return };
        if !leaks.is_empty() && self.may_misreport(asked.call.object) && self.faults.fire(fault) {
            leaks.into_iter().for_each(|(id, amount)| self.leak(fault, id, amount));
        }
    }

    pub(super) fn leak_on_attach(&mut self, asked: Asked) {
        let Object::Segment { id, .. } = asked.call.object else { return };
        for (fault, effect) in self.faults.selecting("nattch-leak", asked) {
            let Effect::NattchLeak(Leak::Attach { amount }) = effect else { continue };
            if self.may_misreport(asked.call.object) && self.faults.fire(fault) {
                self.leaks.attaches_leaked += 1;
                let spread = (amount.end() - amount.start()).saturating_add(1);
                let extra = if spread > 1 {
                    self.faults.draw(fault, self.leaks.attaches_leaked) % spread
                } else {
                    0
                };
                self.leak(fault, id, amount.start() + extra);
            }
        }
    }

    fn leak(&mut self, fault: usize, id: i32, amount: u64) {
        let leaked = self.leaks.leaked.entry(id).or_default();
        *leaked = leaked.wrapping_add(amount);
        self.faults.set_altered();
        if amount == 0
            || self.leaks.held.contains_key(&id)
            || self.ledger.is_foreign(Object::Segment { key: 0, id })
        {
            return;
        }
        self.disguises.hide_visit(id);
        match Attached::new(id, libc::SHM_RDONLY) {
            Ok(attached) => _ = self.leaks.held.insert(id, attached),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => self.report_trouble(fault, format!("cannot hold segment {id}: {error}")),
        }
    }
}
