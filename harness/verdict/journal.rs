//! The calls of a run, as they stream in. Patterns are matched on the way, so that no verdict
//! depends on how many calls are kept.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::Write;
use std::time::Duration;

use shmfault_engine::call::Layout;
use shmfault_engine::mail::Message;
use shmfault_engine::op::Ops;

use super::{failure, subject_of};
use crate::kernel::view_as;
use crate::machine::Asked;
use crate::outcome::{Call, Cause, Failure, Object};
use crate::report::words;
use crate::run::job::Job;
use crate::scenario::{Fault, Scenario};
use crate::text;

/// How many calls a failure shows.
const SHOWN: usize = 8;
/// How many of the last calls are kept, and how many different ones for each operation.
const RECENT: usize = 256;
const VARIETY: usize = 8;

pub struct Journal {
    job: &'static Job<'static>,
    started: u64,
    count: u64,
    kept: Vec<Call>,
    recent: VecDeque<Call>,
    /// For each step, the last call that a fault fired on.
    last_faulted: HashMap<usize, Call>,
    /// For each operation, its first calls on different objects.
    variety: BTreeMap<shmfault_engine::op::Op, Vec<Call>>,
    /// By the step whose calls they watch.
    watches: HashMap<usize, Vec<Watch>>,
    trace: Vec<u8>,
    pub places: super::places::Places,
}

/// How far one step's `calls` and `never` have come.
struct Watch {
    step: usize,
    matched: Vec<Call>,
    /// For each `never`, the first call that matched it.
    forbidden: Vec<Option<Call>>,
}

impl Journal {
    pub fn new(job: &'static Job, started: u64) -> Journal {
        let mut watches: HashMap<_, Vec<_>> = HashMap::new();
        for (index, step) in job
            .scenario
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
            watches.entry(subject_of(job.scenario, index)).or_default().push(watch);
        }
        let (recent, last_faulted, variety) = Default::default();
        Journal {
            job,
            started,
            count: 0,
            kept: Vec::new(),
            recent,
            last_faulted,
            variety,
            watches,
            trace: Vec::new(),
            places: Default::default(),
        }
    }

    pub fn record(
        &mut self,
        message: &Message,
        asked: Asked,
        fault: Option<&Fault>,
        count_after: Option<u64>,
    ) {
        let (args, mut answer) = (asked.call.args, message.answer);
        // SAFETY: the structure is plain numbers.
        let told = (Layout::from_index(message.layout) == Some(Layout::Segment))
            .then(|| unsafe { view_as::<libc::shmid_ds>(&mut answer) }.shm_nattch);
        let call = Call {
            time: Duration::from_nanos(message.time.saturating_sub(self.started)),
            pid: message.pid,
            exe: String::from_utf8_lossy(asked.caller.exe[0]).into_owned(),
            step: usize::from(message.step).min(self.job.scenario.steps.len().saturating_sub(1)),
            op: asked.call.op,
            object: asked.call.object.into(),
            cmd: args.cmd,
            flags: args.flags,
            size: args.size,
            errno: message.errno,
            nattch: told.or(count_after),
            fault: fault.map(|fault| fault.id.clone()),
        };
        self.count += 1;
        self.watch(&call);
        if self.job.options.find_places {
            self.places.record(message, &call);
        }
        if self.job.options.trace.is_some() {
            self.write_trace(&call);
        }
        if self.kept.len() < self.job.options.keep_calls {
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
            let expect = &self.job.scenario.steps[watch.step].expect;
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

    fn write_trace(&mut self, call: &Call) {
        let scenario = self.job.scenario;
        let origin = if self.job.options.transparent {
            String::new()
        } else {
            format!("{}/{} ", scenario.name, scenario.steps[call.step].id)
        };
        let line = format!("{:10.6} {origin}{}", call.time.as_secs_f64(), words::call(call));
        let _ = writeln!(self.trace, "{}", crate::report::github::defuse(text::line(line)));
    }

    /// Writes out the trace in whole lines, as parallel runs share the file.
    pub fn flush(&mut self) {
        if let Some(mut file) = self.job.options.trace.as_deref().filter(|_| !self.trace.is_empty())
        {
            let _ = file.write_all(&std::mem::take(&mut self.trace));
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
        self.last(|call| match (&call.object, object) {
            (Object::Segment { id, .. }, Object::Segment { id: wanted, .. })
            | (Object::Semaphores { id, .. }, Object::Semaphores { id: wanted, .. }) => {
                id == wanted
            }
            (other, _) => other == object,
        })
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
