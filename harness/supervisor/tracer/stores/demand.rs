//! Whose stores still matter. The others run at full speed.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use shmfault_engine::call::{Args, Caller};
use shmfault_engine::op::Op;
use shmfault_engine::plan::{Action, Plan, Rule};

use super::{Target, call_on};
use crate::os::ptrace::Thread;
use crate::supervisor::tracer::Tracer;

pub struct Demand {
    /// With all faults, as one that also selects a lock call is not in the tracer's own plan.
    pub plan: &'static Plan,
    /// How many of each step's stores have to be recorded, whatever the faults do.
    recorded: u64,
    /// By step.
    counts: HashMap<u16, u64>,
}

impl Demand {
    pub fn new(plan: &'static Plan, recorded: u64) -> Demand {
        Demand { plan, recorded, counts: HashMap::new() }
    }

    /// Says whether the store is within the limit on records, if there is one.
    pub(super) fn count_store(&mut self, step: u16) -> bool {
        let is_within_limit = self.recorded == 0 || self.records(step);
        *self.counts.entry(step).or_default() += 1;
        is_within_limit
    }

    fn records(&self, step: u16) -> bool {
        self.counts.get(&step).copied().unwrap_or(0) < self.recorded
    }
}

impl Tracer {
    /// The faults on this caller's stores that can still fire in some process. One that is switched
    /// off is among them, as `ctl` may switch it on at any moment.
    fn unspent_faults(&self, caller: Caller) -> impl Iterator<Item = (usize, &'static Rule)> {
        let plan = self.demand.plan;
        plan.rules_on(Op::Store).filter(move |(index, rule)| {
            let Some(tally) = self.live.tallies.get(*index) else { return false };
            let is_past = rule.is_per_process == 0 && tally.matched.load(Relaxed) >= rule.when.last;
            rule.action() != Action::Ask
                && !is_past
                && !tally.is_resumed()
                && plan.selects_caller(rule, &caller)
        })
    }

    /// Whether the stores into a new mapping matter, in this process or in a child of it.
    pub(super) fn wants_marked(&mut self, thread: Thread, target: &Target) -> bool {
        let sender = self.program_of(thread).sender(thread);
        let args = Args::default();
        let selects = |(_, rule)| self.demand.plan.selects_call(rule, &call_on(target, &args));
        self.demand.records(sender.step) || self.unspent_faults(sender.caller()).any(selects)
    }

    /// Whether the thread's next store matters.
    pub(super) fn watches(&mut self, thread: Thread) -> bool {
        let sender = self.program_of(thread).sender(thread);
        if self.demand.records(sender.step) || !self.tracee(thread).watch.suspended.is_empty() {
            return true;
        }
        self.unspent_faults(sender.caller()).any(|(fault, rule)| {
            rule.is_per_process == 0
                || self.desk.lock().simulation.machine.faults.count_in(sender.pid, fault)
                    < rule.when.last
        })
    }
}
