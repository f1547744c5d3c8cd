//! The unfaulted runs: what the program does, how long it takes, and whether that can be relied on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shmfault_engine::op::Ops;

use super::place::{self, Place, is_timing_place};
use super::subject::Subject;
use super::tables::Table;
use super::trials::Family;
use super::{lock, race, script};
use crate::outcome::{Call, Cause, Ending, Object, Site};
use crate::report::{self};
use crate::run::{self, RunError};
use crate::scenario::Action;
use crate::suite::pool;
use crate::text;
use crate::{Backend, Options, Outcome};

/// The first two are all that seccomp can falsify.
const CPU_SCOPES: [&str; 4] = ["system", "loadavg", "process", "thread"];
/// The first is all that seccomp can see.
const LOCKS: [&str; 2] = ["flock", "sem_wait,mutex_lock"];
/// So that the probes stay within a scenario's limit on faults.
const PROBED_STEPS: usize = 128;
const AT_ONCE: usize = 4;
const LONGEST_COMPARED: usize = 16 << 10;
const CALLS_COMPARED: usize = 1000;
const TRACED_AT_LEAST: Duration = Duration::from_secs(30);
const TRACED_SLOWDOWN: u32 = 20;

/// What the subject does when nothing goes wrong.
pub struct Survey {
    pub(super) subject: Subject,
    /// For the trials, whose texts hold their own seed and timeout.
    pub(super) options: Options,
    pub(super) jobs: usize,
    pub(super) seed: u64,
    pub(super) usual: Outcome,
    pub(super) places: Vec<Place>,
    pub(super) families: Vec<Family>,
    /// The steps that change shared memory, and can run a second time.
    pub(super) restartable: BTreeSet<usize>,
    /// By step: the sorted lines that two copies print, one after the other. Only where those are
    /// always the same, and show that the second copy has met the first one's work.
    pub(super) output_in_turn: BTreeMap<usize, String>,
    /// After this a step is suspected of hanging.
    pub(super) limit: Duration,
    /// After this it does hang.
    pub(super) long_limit: Duration,
    pub(super) notes: Vec<String>,
    pub(super) began: Instant,
    pub(super) runs: AtomicU64,
}

impl Survey {
    /// Runs `subject` unfaulted a few times. If it fails or varies, that is a usage error.
    pub fn take(
        subject: Subject,
        options: Options,
        families: Vec<Family>,
        jobs: usize,
    ) -> Result<Survey, RunError> {
        let seed = crate::supervisor::job::seed(&subject.scenario, &options)?;
        let mut survey = Survey {
            subject,
            options: Options { seed: Some(seed), ..options },
            jobs,
            seed,
            usual: Outcome::default(),
            places: Vec::new(),
            families,
            restartable: BTreeSet::new(),
            output_in_turn: BTreeMap::new(),
            limit: Duration::ZERO,
            long_limit: Duration::ZERO,
            notes: Vec::new(),
            began: Instant::now(),
            runs: AtomicU64::new(0),
        };
        survey.run_first()?;
        // Watching stores takes ptrace and much time, which some programs do not bear.
        match survey.find_places(survey.tries_timing()) {
            Err(RunError::Usage(_)) if survey.tries_timing() => {
                survey.find_places(false)?;
                survey.notes.push(
                    "it fails or varies while its stores are watched, so those get no trials"
                        .into(),
                );
            }
            found => found?,
        }
        let longest = survey.time_it()?;
        let rounded =
            |time: Duration| Duration::from_millis(time.as_millis().div_ceil(100) as u64 * 100);
        let given = survey.options.timeout.take();
        survey.limit = given.unwrap_or(rounded(Duration::from_millis(900) + 4 * longest));
        // Careful programs often wait up to five seconds for a peer.
        survey.long_limit = given.unwrap_or(survey.limit * 2 + Duration::from_secs(4));
        if survey.tries_timing() {
            survey.find_restartable()?;
        }
        Ok(survey)
    }

    pub(super) fn execute(&self, text: &str, options: &Options) -> Result<Outcome, RunError> {
        let scenario = self.subject.parse(text).map_err(RunError::cannot("make a scenario"))?;
        self.runs.fetch_add(1, Relaxed);
        run::execute(&scenario, options)
    }

    pub(super) fn site(&self, place: &Place) -> Option<&Site> {
        self.usual.sites.get(place.site?)
    }

    pub(super) fn step_id(&self, step: usize) -> &str {
        &self.subject.scenario.steps[step].id
    }

    /// Whether locks and stores matter.
    fn tries_timing(&self) -> bool {
        self.families.iter().any(|family| matches!(family, Family::Kills | Family::Races))
    }

    fn run_first(&mut self) -> Result<(), RunError> {
        let options = Options { keep_calls: CALLS_COMPARED, ..self.options.clone() };
        self.usual = self.execute(&self.subject.script.to_string(), &options)?;
        if let Some(why) = &self.usual.skipped {
            return Err(RunError::Usage(format!("the scenario cannot run here: {why}")));
        }
        if !self.usual.passed() {
            return Err(self.refusal("fails without any fault", &account(&self.usual)));
        }
        Ok(())
    }

    fn find_places(&mut self, find_stores: bool) -> Result<(), RunError> {
        // Reads of CPU accounting are seen only by a fault, so these count them and never fire.
        let scopes = &CPU_SCOPES[..if self.options.backend == Backend::Seccomp { 2 } else { 4 }];
        let steps = self.subject.scenario.steps.iter().enumerate();
        let programs = steps.filter(|(index, step)| {
            matches!(step.action, Action::Run(_)) && !self.subject.is_check(*index)
        });
        let probes: Vec<_> = (programs.take(PROBED_STEPS))
            .flat_map(|(step, _)| scopes.iter().map(move |scope| (step, *scope)))
            .collect();
        let mut probed = self.subject.script.clone();
        probed.faults.extend(probes.iter().map(|(step, scope)| {
            let mut fault = Table::default();
            let keys = [("kind", "cpu"), ("mode", "frozen"), ("scope", scope), ("fires", "any")];
            keys.into_iter().for_each(|(key, value)| fault.set(key, value));
            fault.set("step", self.step_id(*step));
            fault.set("when", i64::MAX);
            fault
        }));
        // Locks, too, are seen only by a fault.
        let locks = &LOCKS[..if self.options.backend == Backend::Seccomp { 1 } else { 2 }];
        probed.faults.extend(locks.iter().filter(|_| self.tries_timing()).map(|calls| {
            let mut fault = Table::default();
            let keys = [("kind", "delay"), ("for", "1ms"), ("call", calls), ("fires", "any")];
            keys.into_iter().for_each(|(key, value)| fault.set(key, value));
            fault.set("when", i64::MAX);
            fault
        }));
        // Finding callers slows every call, so the usual time limit does not apply.
        let timeout = Some(TRACED_AT_LEAST + TRACED_SLOWDOWN * self.usual.duration);
        let options = Options { find_places: true, find_stores, timeout, ..self.options.clone() };
        let trace = || {
            let outcome = self.execute(&probed.to_string(), &options)?;
            self.demand_the_same(&outcome).map(|()| outcome)
        };
        let (first, second) = (trace()?, trace()?);
        let seen = |outcome: &Outcome| kinds_of(outcome.sites.iter().map(|site| &site.first));
        let is_whole = self.usual.call_count == self.usual.calls.len() as u64;
        let plain = is_whole.then(|| kinds_of(self.usual.calls.iter()));
        let ours = seen(&first);
        if let Some(theirs) =
            plain.into_iter().chain([seen(&second)]).find(|theirs| *theirs != ours)
        {
            let calls = ours.symmetric_difference(&theirs).map(|(_, call)| call.to_string());
            let why = format!("only one of two runs called {}", text::some_of(calls, 5));
            return Err(self.refusal("varies from run to run", &why));
        }
        self.places = place::common(&first.sites, &second.sites);
        self.places.retain(|place| !self.subject.is_check(place.step));
        let tallies = &first.faults[self.subject.script.faults.len()..];
        let read = probes.iter().zip(tallies).filter(|(_, tally)| tally.matched > 0);
        self.places.extend(read.map(|((step, scope), _)| Place::of_cpu(*step, scope)));
        if first.sites.len() == Site::MOST {
            self.notes.push(format!("only the first {} places are explored", Site::MOST));
        }
        if self.places.is_empty() {
            let hint = "if it makes system calls without libc, try `--backend seccomp`";
            return Err(self.refusal("uses neither shared memory nor CPU accounting", hint));
        }
        self.usual = first;
        Ok(())
    }

    fn refusal(&self, what: &str, details: &str) -> RunError {
        let title = text::cut(&self.subject.title, 200);
        RunError::Usage(format!("`{title}` {what}, so it cannot be explored:\n{details}"))
    }

    /// How `other` differs from the first run, in what verdicts rest on.
    fn difference(&self, other: &Outcome) -> Option<String> {
        let (usual, left) = (self.usual.leftovers.len(), other.leftovers.len());
        if !other.passed() {
            return Some(format!(
                "the first run passed, and a later one did not\n{}",
                account(other)
            ));
        }
        (usual != left).then(|| {
            format!("one run left {}, and another {left}", text::count(usual as u64, "object"))
        })
    }

    fn demand_the_same(&self, other: &Outcome) -> Result<(), RunError> {
        self.difference(other)
            .map_or(Ok(()), |why| Err(self.refusal("varies from run to run", &why)))
    }

    /// The longest that a step takes beside other runs. Runs that disturb each other will take turns.
    fn time_it(&mut self) -> Result<Duration, RunError> {
        let (outcomes, jobs) = (Mutex::new(Vec::new()), self.jobs.min(AT_ONCE));
        pool::run(0..jobs, jobs, |_| {
            let outcome = self.execute(&self.subject.script.to_string(), &self.options);
            lock(&outcomes).push(outcome);
            ControlFlow::Continue(())
        });
        let outcomes = lock(&outcomes).drain(..).collect::<Result<Vec<_>, _>>()?;
        if jobs > 1 && outcomes.iter().any(|outcome| self.difference(outcome).is_some()) {
            self.notes.push(
                "runs disturb each other, so they go one at a time; keep files and sockets in $SHMFAULT_TMP".into(),
            );
            self.jobs = 1;
            return self.time_it();
        }
        outcomes.iter().try_for_each(|outcome| self.demand_the_same(outcome))?;
        let steps = outcomes.iter().flat_map(|outcome| &outcome.steps);
        steps.map(|step| step.duration).max().ok_or(RunError::Interrupted)
    }

    /// A step that cannot run twice even after a clean end is not stuck because of a crash.
    fn find_restartable(&mut self) -> Result<(), RunError> {
        let changes = |site: &&Site| site.first.may_create() || is_timing_place(site.first.op);
        let changers = self.usual.sites.iter().filter(changes).map(|site| site.first.step);
        for step in changers.filter(|step| !self.subject.is_check(*step)).collect::<BTreeSet<_>>() {
            if self.subject.is_background(step)
                || self.execute(&script::twice(self, step), &self.options)?.passed()
            {
                self.restartable.insert(step);
                self.find_output_in_turn(step)?;
            } else {
                let id = self.step_id(step);
                self.notes.push(format!(
                    "step {id} cannot run twice even without a crash, so it is not restarted"
                ));
            }
        }
        Ok(())
    }

    fn find_output_in_turn(&mut self, step: usize) -> Result<(), RunError> {
        if self.subject.is_background(step) || !self.families.contains(&Family::Races) {
            return Ok(());
        }
        let printed = || {
            let outcome = self.execute(&script::in_turn(self, step), &self.options)?;
            let lines = outcome.steps.into_iter().find(|step| step.id == race::COMPARE);
            Ok::<_, RunError>(lines.and_then(|step| String::from_utf8(step.stdout).ok()))
        };
        let Some(lines) = printed()?.filter(|lines| lines.len() <= LONGEST_COMPARED) else {
            return Ok(());
        };
        // Copies that print the same may rightly print something else when they overlap.
        let sorted: Vec<_> = lines.lines().collect();
        let are_alike = sorted.chunks(2).all(|pair| matches!(pair, [one, other] if one == other));
        if !are_alike && printed()?.as_ref() == Some(&lines) && printed()?.as_ref() == Some(&lines)
        {
            self.output_in_turn.insert(step, lines);
        }
        Ok(())
    }

    /// A trial may have damaged the program's files, and so spoilt those that followed.
    pub(super) fn check_again(&mut self) {
        let options = Options { timeout: Some(self.long_limit), ..self.options.clone() };
        if self.execute(&self.subject.script.to_string(), &options).is_ok_and(|last| !last.passed())
        {
            self.notes.push(
                "it now fails without any fault, so some trials prove nothing; keep its files in $SHMFAULT_TMP".into(),
            );
        }
    }
}

fn kinds_of<'a>(calls: impl Iterator<Item = &'a Call>) -> BTreeSet<(usize, &'static str)> {
    // What is recorded beyond these depends on the faults.
    let calls = calls
        .filter(|call| Ops::USUAL.contains(call.op) && !matches!(call.object, Object::Path(_)));
    calls.map(|call| (call.step, call.op.name())).collect()
}

/// The failures, without the lines of a text that the user has never seen.
fn account(outcome: &Outcome) -> String {
    let mut outcome = outcome.clone();
    outcome.failures.iter_mut().for_each(|failure| failure.place = None);
    let never_ends = outcome.failures.iter().any(|failure| failure.cause == Cause::Ending)
        && outcome.steps.iter().any(|step| step.ending == Ending::TimedOut);
    let hint =
        "\nGive a slow program --timeout, and a server a scenario file that starts and stops it";
    report::describe(&outcome).trim_end().to_owned() + if never_ends { hint } else { "" }
}
