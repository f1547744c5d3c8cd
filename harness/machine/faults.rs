//! The scenario's faults as the supervisor selects and counts them, by the engine's own rules.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use shmfault_engine::call::{Caller, Object};
use shmfault_engine::mail::NO_FAULT;
use shmfault_engine::plan::{Plan, Rule};
use shmfault_engine::region::Live;
use shmfault_engine::trigger;

use super::Asked;
use crate::kernel;
use crate::scenario::{Effect, Fault, Limits, MountState};

pub struct Faults {
    pub all: &'static [Fault],
    /// The supervisor's own copy, which no target can change.
    pub plan: &'static Plan,
    pub live: &'static Live,
    /// Whether the supervisor has seen each fault fire, and not only read so in the region.
    pub witnessed: Vec<bool>,
    /// Whether any value was drawn from the seed.
    pub drew: bool,
    /// The faults of each kind, so that a call costs only what concerns it.
    by_kind: HashMap<&'static str, &'static [usize]>,
    mark: u16,
}

impl Faults {
    pub fn new(all: &'static [Fault], plan: &'static Plan, live: &'static Live) -> Faults {
        let mut by_kind: HashMap<_, Vec<_>> = HashMap::new();
        for (index, fault) in all.iter().enumerate() {
            by_kind.entry(fault.effect.kind()).or_default().push(index);
        }
        let by_kind = by_kind.into_iter().map(|(kind, indexes)| (kind, &*indexes.leak())).collect();
        Faults {
            all,
            plan,
            live,
            witnessed: vec![false; all.len()],
            drew: false,
            by_kind,
            mark: NO_FAULT,
        }
    }

    pub fn rule(&self, fault: usize) -> &'static Rule {
        &self.plan.rules[fault]
    }

    /// The enabled faults of a kind.
    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = (usize, &'static Effect)> + use<> {
        let (all, live) = (self.all, self.live);
        let indexes = self.by_kind.get(kind).copied().unwrap_or_default().iter();
        indexes
            .filter(move |index| live.tallies[**index].is_enabled())
            .map(move |index| (*index, &all[*index].effect))
    }

    /// The enabled faults of a kind that select a call.
    pub fn selecting<'a>(
        &self,
        kind: &str,
        asked: Asked<'a>,
    ) -> impl Iterator<Item = (usize, &'static Effect)> + use<'a> {
        let plan = self.plan;
        self.of_kind(kind).filter(move |(index, _)| {
            let rule = &plan.rules[*index];
            rule.ops.contains(asked.call.op) && plan.selects(rule, &asked.call, &asked.caller)
        })
    }

    /// Whether a fault concerns this object and this caller, whatever the call.
    pub fn concerns(&self, fault: usize, object: Object, caller: &Caller) -> bool {
        self.plan.selects_object(self.rule(fault), object)
            && self.plan.selects_caller(self.rule(fault), caller)
    }

    /// Counts a match, and says whether the fault's triggers fire on it.
    pub fn fire(&mut self, fault: usize) -> bool {
        let fired = self.live.tallies[fault].fire(self.plan, fault, self.rule(fault), kernel::now);
        if fired {
            self.witness(fault);
        }
        fired
    }

    /// Counts a firing that is not for the triggers to decide: a call has met what is already there.
    pub fn met(&mut self, fault: usize) {
        self.live.tallies[fault].fired.fetch_add(1, Relaxed);
        self.witness(fault);
    }

    fn witness(&mut self, fault: usize) {
        self.witnessed[fault] = true;
        self.mark(fault);
    }

    /// Has the call in hand shown as faulted.
    pub fn mark(&mut self, fault: usize) {
        self.mark = self.mark.min(fault as u16);
    }

    pub fn take_mark(&mut self) -> u16 {
        std::mem::replace(&mut self.mark, NO_FAULT)
    }

    /// A number that depends only on the seed, the fault and `salt`.
    pub fn draw(&mut self, fault: usize, salt: u64) -> u64 {
        self.drew = true;
        // Inverted, to be independent of the draws for `probability`.
        trigger::draw(self.plan.head.seed, !(fault as u64), salt)
    }

    pub fn limits(&self) -> Limits {
        limits_of(self.all)
    }

    /// Tells the back ends that statuses have to pass through the supervisor from now on.
    pub fn set_altered(&self) {
        self.live.altered.store(1, Relaxed);
    }
}

/// The tightest of the limits that `faults` set.
pub fn limits_of(faults: &[Fault]) -> Limits {
    let least = |field: fn(&Limits) -> Option<u64>| {
        faults
            .iter()
            .filter_map(|fault| {
                if let Effect::Limit(limits) = &fault.effect { field(limits) } else { None }
            })
            .min()
    };
    Limits {
        shm_size: least(|limits| limits.shm_size),
        shmmax: least(|limits| limits.shmmax),
        shmall: least(|limits| limits.shmall),
        shmmni: least(|limits| limits.shmmni),
        semmni: least(|limits| limits.semmni),
    }
}

/// The fault that puts /dev/shm in `state`.
pub fn mounted(faults: &[Fault], state: MountState) -> Option<usize> {
    faults.iter().position(|fault| fault.effect == Effect::Mount(state))
}
