//! A count is what the real kernel says, corrected: for each process that has changed an attach,
//! the faulty kernel's pieces stand in for the real ones; the leaked counts are added; and the
//! supervisor's own attach, which keeps a leaked segment alive, is taken off. Exit, exec and SIGKILL
//! need no hook, as each process's real mappings are read whenever a count is asked for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use super::pieces::{Attach, Change};
use crate::os::system_v::Attached;
use crate::os::{maps, process};
use crate::outcome::Object;

#[derive(Default)]
pub struct Counts {
    /// By segment.
    pub leaked: HashMap<i32, u64>,
    pub held: HashMap<i32, Attached>,
    processes: HashMap<i32, Process>,
    /// Threads that have announced a fork whose child has not been seen, with their process.
    forking: HashMap<i32, i32>,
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
            if let Object::Segment { id, .. } = mapping.object {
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

impl Counts {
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

    pub fn before_attach(&mut self, pid: i32, tid: i32) {
        self.process(pid, tid).is_complete = false;
    }

    pub fn before_detach(&mut self, pid: i32, tid: i32, address: u64) {
        self.process(pid, tid).attaches.remove(&address);
    }

    pub fn before_unmap(&mut self, pid: i32, tid: i32, range: Range<u64>) {
        for (_, attach) in self.process(pid, tid).overlapping(&range) {
            attach.unmap(range.clone());
        }
    }

    /// Applies a change to the pieces, and returns the segments that it leaks counts of, with how many.
    pub fn before_change(
        &mut self,
        pid: i32,
        tid: i32,
        range: Range<u64>,
        change: Change,
    ) -> Vec<(i32, u64)> {
        let process = self.process(pid, tid);
        if !process.is_complete || process.overlapping(&range).is_empty() {
            process.read(pid);
        }
        let mut leaks = Vec::new();
        for (id, attach) in process.overlapping(&range) {
            let applied = attach.apply(range.clone(), change);
            if applied.leaked > 0 {
                leaks.push((*id, applied.leaked));
            }
            if applied.stopped {
                break;
            }
        }
        leaks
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
