//! The calls of a run, as they stream in. Patterns are matched on the way, so that no verdict
//! depends on how many calls are kept.

use std::collections::{BTreeMap, HashMap, VecDeque};

use shmfault_engine::op::Ops;

use super::{failure, subject_of};
use crate::outcome::{Call, Cause, Failure, Object};
use crate::scenario::Scenario;
use crate::text;

/// How many calls a failure shows.
const SHOWN: usize = 8;
/// How many of the last calls are kept, and how many different ones for each operation.
const RECENT: usize = 256;
const VARIETY: usize = 8;

pub struct Journal<'a> {
    scenario: &'a Scenario,
    most_kept: usize,
    count: u64,
    kept: Vec<Call>,
    recent: VecDeque<Call>,
    /// For each step, the last call that a fault fired on.
    last_faulted: HashMap<usize, Call>,
    /// For each operation, its first calls on different objects.
    variety: BTreeMap<shmfault_engine::op::Op, Vec<Call>>,
    /// By the step whose calls they watch.
    watches: HashMap<usize, Vec<Watch>>,
}

/// How far one step's `calls` and `never` have come.
struct Watch {
    step: usize,
    matched: Vec<Call>,
    /// For each `never`, the first call that matched it.
    forbidden: Vec<Option<Call>>,
}

impl<'a> Journal<'a> {
    pub fn new(scenario: &'a Scenario, most_kept: usize) -> Journal<'a> {
        let mut watches: HashMap<_, Vec<_>> = HashMap::new();
        for (index, step) in scenario
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| step.expect.calls.len() + step.expect.never.len() > 0)
        {
            let watch = Watch {
                step: index,
                matched: Vec::new(),
                forbidden: vec![None; step.expect.never.len()],
            };
            watches.entry(subject_of(scenario, index)).or_default().push(watch);
        }
        Journal {
            scenario,
            most_kept,
            count: 0,
            kept: Vec::new(),
            recent: VecDeque::new(),
            last_faulted: HashMap::new(),
            variety: BTreeMap::new(),
            watches,
        }
    }

    pub fn record(&mut self, call: Call) {
        self.count += 1;
        self.watch(&call);
        if self.kept.len() < self.most_kept {
            self.kept.push(call.clone());
        }
        let alike = self.variety.entry(call.op).or_default();
        if alike.len() < VARIETY
            && !alike.iter().any(|other| {
                (&other.object, other.cmd, other.step) == (&call.object, call.cmd, call.step)
            })
        {
            alike.push(call.clone());
        }
        if self.recent.len() == RECENT {
            let old = self.recent.pop_front().filter(|old| old.fault.is_some());
            self.last_faulted.extend(old.map(|old| (old.step, old)));
        }
        self.recent.push_back(call);
    }

    fn watch(&mut self, call: &Call) {
        for watch in self.watches.get_mut(&call.step).into_iter().flatten() {
            let expect = &self.scenario.steps[watch.step].expect;
            if expect.calls.get(watch.matched.len()).is_some_and(|next| next.value.matches(call)) {
                watch.matched.push(call.clone());
            }
            for (pattern, first) in expect.never.iter().zip(&mut watch.forbidden) {
                if first.is_none() && pattern.value.matches(call) {
                    *first = Some(call.clone());
                }
            }
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn take_kept(&mut self) -> (Vec<Call>, u64) {
        (std::mem::take(&mut self.kept), self.count)
    }

    fn last(&self, is_relevant: impl Fn(&Call) -> bool) -> Vec<Call> {
        let mut calls: Vec<Call> = self
            .recent
            .iter()
            .rev()
            .filter(|call| is_relevant(call))
            .take(SHOWN)
            .cloned()
            .collect();
        calls.reverse();
        calls
    }

    /// A step's last calls, with the last faulted one among them.
    pub fn last_of(&self, step: usize) -> Vec<Call> {
        let mut calls = self.last(|call| call.step == step);
        if calls.iter().all(|call| call.fault.is_none()) {
            let faulted = self.last(|call| call.step == step && call.fault.is_some()).pop();
            calls.splice(0..0, faulted.or_else(|| self.last_faulted.get(&step).cloned()));
        }
        calls
    }

    pub fn last_on(&self, object: &Object) -> Vec<Call> {
        self.last(|call| call.object.by_id() == object.by_id())
    }

    /// Different calls with one of `ops`, or else with any operation.
    pub fn nearest(&self, ops: Ops) -> Vec<Call> {
        let mut calls: Vec<Call> =
            ops.iter().filter_map(|op| self.variety.get(&op)).flatten().cloned().collect();
        if calls.is_empty() {
            calls = self.variety.values().filter_map(|alike| alike.first()).cloned().collect();
        }
        calls.sort_by_key(|call| call.time);
        calls.truncate(SHOWN);
        calls
    }

    /// Judges the `calls` and `never` of the step `index`.
    pub fn judge_calls(&self, scenario: &Scenario, index: usize) -> Vec<Failure> {
        let (expect, subject) = (&scenario.steps[index].expect, subject_of(scenario, index));
        let Some(watch) =
            self.watches.get(&subject).into_iter().flatten().find(|watch| watch.step == index)
        else {
            return Vec::new();
        };
        let mut failures = Vec::new();
        if let Some(missing) = expect.calls.get(watch.matched.len()) {
            let after =
                watch.matched.last().map(|before| format!(" after `{before}`")).unwrap_or_default();
            let expected = format!("a call `{}`{after}", text::line(missing.value.to_string()));
            let failure = failure(
                scenario,
                index,
                Cause::Calls,
                missing.place.as_ref(),
                expected,
                "there was none".into(),
            );
            failures.push(Failure { calls: self.last_of(subject), ..failure });
        }
        for (pattern, call) in expect
            .never
            .iter()
            .zip(&watch.forbidden)
            .filter_map(|(pattern, first)| Some((pattern, first.clone()?)))
        {
            let expected = format!("no call `{}`", text::line(pattern.value.to_string()));
            let failure = failure(
                scenario,
                index,
                Cause::Calls,
                pattern.place.as_ref(),
                expected,
                call.to_string(),
            );
            let mut calls =
                self.last(|earlier| earlier.step == subject && earlier.time < call.time);
            calls.push(call);
            failures.push(Failure { calls, ..failure });
        }
        failures
    }
}
