//! The scenario's faults as the supervisor selects and counts them, by the engine's own rules.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use shmfault_engine::message::FaultIndex;
use shmfault_engine::plan::{Plan, Rule};
use shmfault_engine::region::Live;
use shmfault_engine::trigger;

use crate::faults::{Effect, Fault};
use crate::os;
use crate::space::Attempt;

pub struct Tallies {
    pub all: &'static [Fault],
    /// The supervisor's own copy, which no target can change.
    pub plan: &'static Plan,
    pub live: &'static Live,
    /// Whether the supervisor has seen each fault fire, and not only read so in the region.
    pub witnessed: Vec<bool>,
    /// Whether any value was drawn from the seed.
    pub drew: bool,
    /// While set, nothing is counted, and only faults with no trigger fire.
    pub(in crate::faults) is_peeking: bool,
    /// The faults with each type of effect, so that a call costs only what concerns it.
    by_effect: HashMap<TypeId, &'static [usize]>,
    /// The process whose message is in hand.
    pub sender: i32,
    /// By fault, process id and start time: how many calls the fault has selected in that process.
    ordinals: HashMap<(usize, i32, Option<Duration>), u64>,
    /// The first fault that fired on the call in hand.
    mark: Option<FaultIndex>,
}

pub(super) fn effect_type(fault: &Fault) -> TypeId {
    (fault.effect() as &dyn Any).type_id()
}

impl Tallies {
    pub fn new(all: &'static [Fault], plan: &'static Plan, live: &'static Live) -> Tallies {
        let mut by_effect: HashMap<_, Vec<_>> = HashMap::new();
        for (index, fault) in all.iter().enumerate() {
            by_effect.entry(effect_type(fault)).or_default().push(index);
        }
        Tallies {
            all,
            plan,
            live,
            witnessed: vec![false; all.len()],
            drew: false,
            is_peeking: false,
            by_effect: by_effect.into_iter().map(|(of, indexes)| (of, &*indexes.leak())).collect(),
            sender: 0,
            ordinals: HashMap::new(),
            mark: None,
        }
    }

    pub fn rule(&self, fault: usize) -> &'static Rule {
        &self.plan.rules[fault]
    }

    /// The faults whose effect is an `E`.
    pub fn all_of<E: Effect>(&self) -> impl Iterator<Item = (usize, &'static E)> + use<E> {
        let all = self.all;
        let indexes = self.by_effect.get(&TypeId::of::<E>()).copied().unwrap_or_default();
        indexes.iter().filter_map(move |index| Some((*index, all[*index].effect_as()?)))
    }

    pub fn enabled<E: Effect>(&self) -> impl Iterator<Item = (usize, &'static E)> + use<E> {
        let live = self.live;
        self.all_of().filter(move |(index, _)| live.tallies[*index].is_enabled())
    }

    /// The enabled ones that select a call.
    pub fn selecting<'a, E: Effect>(
        &self,
        attempt: &Attempt<'a>,
    ) -> impl Iterator<Item = (usize, &'static E)> + use<'a, E> {
        let plan = self.plan;
        let call = attempt.as_made();
        let caller = attempt.caller;
        self.enabled().filter(move |(index, _)| {
            let rule = &plan.rules[*index];
            rule.ops.contains(call.op) && plan.selects(rule, &call, &caller)
        })
    }

    /// Whether a fault concerns a call's object and caller, whatever the operation.
    pub fn concerns(&self, fault: usize, attempt: &Attempt) -> bool {
        self.plan.selects_object(self.rule(fault), attempt.asked_for)
            && self.plan.selects_caller(self.rule(fault), &attempt.caller)
    }

    /// Counts a match, and says whether the fault's triggers fire on it.
    pub fn fire(&mut self, fault: usize) -> bool {
        if self.is_peeking {
            return self.rule(fault).conditional == 0;
        }
        let (tally, rule) = (&self.live.tallies[fault], self.rule(fault));
        let in_process =
            (rule.is_per_process != 0 && tally.is_enabled()).then(|| self.next_ordinal(fault));
        let fired = tally.fire(self.plan, fault, rule, in_process, os::now);
        if fired {
            self.witness(fault);
        }
        fired
    }

    /// Counts a call in the sender's own process.
    pub fn next_ordinal(&mut self, fault: usize) -> u64 {
        let process = (fault, self.sender, os::process::start_time(self.sender));
        *self.ordinals.entry(process).and_modify(|count| *count += 1).or_insert(1)
    }

    /// How many calls [`Self::next_ordinal`] has counted in a process.
    pub fn count_in(&self, pid: i32, fault: usize) -> u64 {
        self.ordinals.get(&(fault, pid, os::process::start_time(pid))).copied().unwrap_or(0)
    }

    /// Ends a `pause`.
    pub fn resume(&self, fault: usize) {
        let resumed = &self.live.tallies[fault].resumed;
        resumed.store(1, Release);
        let _ = shmfault_shim::sys::futex_wake(resumed);
    }

    /// Counts a call that came under a fault which has no triggers, and was not changed by it.
    pub fn count_match(&self, fault: usize) {
        self.live.tallies[fault].matched.fetch_add(1, Relaxed);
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
        self.mark = self.mark.into_iter().chain([fault as FaultIndex]).min();
    }

    pub fn take_mark(&mut self) -> Option<FaultIndex> {
        self.mark.take()
    }

    /// A number that depends only on the seed, the fault and `salt`.
    pub fn draw(&mut self, fault: usize, salt: u64) -> u64 {
        self.drew = true;
        // Inverted, to be independent of the draws for `probability`.
        trigger::draw(self.plan.head.seed, !(fault as u64), salt)
    }

    /// Tells the back ends that statuses have to pass through the supervisor from now on.
    pub fn set_altered(&self) {
        self.live.altered.store(1, Relaxed);
    }
}
