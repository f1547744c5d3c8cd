//! Finds what a program does not survive, with no scenario written.
//!
//! A [`Survey`] runs the [`Subject`] unfaulted and finds the places where it makes its calls. Each
//! place gets trials. A trial that goes badly is written as a regression scenario, and is a
//! [`Finding`] only if that very text fails in the same way.

mod errnos;
mod findings;
mod judge;
mod names;
mod out;
mod place;
mod race;
pub mod report;
mod script;
mod subject;
mod survey;
mod tables;
mod trials;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::time::Duration;

use self::findings::Proof;
pub use self::findings::{Accepted, Finding};
use self::judge::Judgement;
pub use self::judge::Verdict;
pub use self::out::OutFolder;
pub use self::subject::Subject;
pub use self::survey::Survey;
pub use self::trials::Family;
use self::trials::Trial;
use crate::Options;
use crate::os::thread::lock;
use crate::run::{RunError, interrupt};
use crate::suite::{Shard, pool};

/// The trials that a survey suggests, and what has come of them.
pub struct Exploration {
    survey: Survey,
    trials: Vec<Trial>,
    /// By trial. `None` if it has not run.
    results: Vec<Option<Tried>>,
    pub findings: Vec<Finding>,
    /// What kept trials from a verdict.
    pub errors: Vec<String>,
    duration: Duration,
}

/// What came of a trial.
struct Tried {
    verdict: Verdict,
    /// Of a bad verdict: what the trials with the same cause share, which is the finding's id.
    cause: Option<String>,
    proof: Option<Proof>,
}

impl Exploration {
    pub fn plan(survey: Survey, shard: Option<Shard>) -> Exploration {
        let mut trials = trials::plan(&survey);
        // The trials that may share a cause stay together, so that one shard reports it.
        let mut groups = HashMap::new();
        trials.retain(|trial| {
            let next = groups.len();
            let place = &survey.places[trial.place];
            let group = (place.step, (!trial.is_about_timing()).then_some(&place.id));
            shard.is_none_or(|shard| shard.holds(*groups.entry(group).or_insert(next)))
        });
        let (results, findings, errors, duration) = Default::default();
        Exploration { survey, trials, results, findings, errors, duration }
    }

    pub fn trial_count(&self) -> usize {
        self.trials.len()
    }

    /// Whether trials ran and not one fault reached the program, so that finding nothing means nothing.
    pub fn reached_nothing(&self) -> bool {
        let mut tried = self.results.iter().flatten().peekable();
        tried.peek().is_some() && tried.all(|tried| tried.verdict == Verdict::Unreached)
    }

    /// Runs the trials. None starts after an interrupt, or once the survey and they have taken
    /// `budget`. After each, `progress` is told how many causes are confirmed.
    pub fn run(&mut self, budget: Option<Duration>, progress: impl Fn(usize) + Sync) {
        let began = self.survey.began;
        let results = Mutex::new(Vec::new());
        let confirmed = Mutex::new(HashMap::new());
        pool::run(0..self.trials.len(), self.survey.jobs, |index| {
            if budget.is_some_and(|budget| began.elapsed() >= budget) {
                return ControlFlow::Break(());
            }
            let result = self.attempt(index, &confirmed);
            lock(&results).push((index, result));
            progress(lock(&confirmed).len());
            ControlFlow::Continue(())
        });
        self.results.resize_with(self.trials.len(), || None);
        for (index, result) in lock(&results).drain(..) {
            match result {
                Ok(tried) => self.results[index] = Some(tried),
                Err(RunError::Interrupted) => {}
                Err(error) => self.errors.push(format!("{}: {error}", self.trials[index].words())),
            }
        }
        self.findings = findings::gather(&self.survey, &self.trials, &mut self.results);
        if interrupt::caught().is_none() && self.results.iter().any(Option::is_some) {
            self.survey.check_again();
        }
        self.duration = began.elapsed();
    }

    /// `confirmed` has, for each cause, the first trial that proves it.
    fn attempt(
        &self,
        index: usize,
        confirmed: &Mutex<HashMap<String, usize>>,
    ) -> Result<Tried, RunError> {
        let (survey, trial) = (&self.survey, &self.trials[index]);
        let outcome = survey.execute(&script::probe(survey, trial), &survey.options)?;
        let judgement = judge::judge(survey, trial, &outcome);
        let mut tried = Tried { verdict: judgement.verdict, cause: None, proof: None };
        if !judgement.verdict.is_finding() {
            return Ok(tried);
        }
        let cause = findings::cause(survey, trial, &judgement);
        if lock(confirmed).get(&cause).is_none_or(|first| *first > index) {
            match self.confirm(trial, &judgement)? {
                Ok(proof) => tried.proof = Some(proof),
                Err(verdict) => return Ok(Tried { verdict, ..tried }),
            }
            let mut confirmed = lock(confirmed);
            let first = confirmed.entry(cause.clone()).or_insert(index);
            *first = index.min(*first);
        }
        Ok(Tried { cause: Some(cause), ..tried })
    }

    /// The smallest regression scenario that fails as the trial did, or else the trial's verdict.
    fn confirm(
        &self,
        trial: &Trial,
        suspicion: &Judgement,
    ) -> Result<Result<Proof, Verdict>, RunError> {
        let survey = &self.survey;
        // Reads of CPU accounting show their callers only when a fault fires on them.
        let find_places = survey.places[trial.place].site.is_none();
        let options = Options { find_places, ..survey.options.clone() };
        let mut verdict = Verdict::Unconfirmed;
        for text in script::regressions(survey, trial, suspicion) {
            let outcome = survey.execute(&text, &options)?;
            let again = judge::judge(survey, trial, &outcome);
            if again.verdict == suspicion.verdict && !outcome.passed() {
                let faulted = outcome.sites.into_iter().find(|site| site.is_faulted);
                let stack = faulted.map(|site| site.stack);
                return Ok(Ok(Proof { text, judgement: again, stack }));
            }
            // Given more time, what looked like a hang may prove to be a wait with an end.
            if suspicion.timed_out && matches!(again.verdict, Verdict::Ok | Verdict::Refused) {
                verdict = again.verdict;
            }
        }
        Ok(Err(verdict))
    }
}
