//! Groups the trials that went badly by their cause.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use shmfault_engine::op::Traits;

use super::Tried;
use super::judge::{Judgement, Verdict};
use super::place::{self, Place, slug};
use super::survey::Survey;
use super::trials::{Method, Trial};
use crate::outcome::Frame;

/// Tens of thousands of findings fit.
const LARGEST_LIST: u64 = 64 << 20;

/// One mistake in the program. This is an entry of `findings.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Finding {
    /// The same after edits elsewhere in the program.
    pub id: String,
    pub outcome: Verdict,
    /// The name of its scenario file, once that is written.
    pub scenario: Option<String>,
    pub accepted: bool,
    pub detail: String,
    /// The program's last line on standard error.
    pub stderr: Option<String>,
    pub step: String,
    pub call: String,
    /// A glob on the names of the call's objects.
    pub object: Option<String>,
    /// The next four as one text.
    pub location: Option<String>,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    /// The callers, innermost first.
    pub stack: Vec<String>,
    /// The faults that show it. The scenario has the first.
    pub faults: Vec<String>,
    #[serde(skip)]
    pub(super) text: String,
}

/// A regression scenario that has been seen to fail.
pub(super) struct Proof {
    pub text: String,
    pub judgement: Judgement,
    /// Of the first faulted call, if the survey could not tell it.
    pub stack: Option<Vec<Frame>>,
}

/// Kills and races at many places show the same mistake. Other faults show the mistake of their own place.
pub(super) fn cause(survey: &Survey, trial: &Trial, judgement: &Judgement) -> String {
    let unchecked = unchecked_place(survey, trial, judgement);
    let place = unchecked.unwrap_or(&survey.places[trial.place]);
    let step = (survey.subject.scenario.steps.len() > 1).then(|| slug(survey.step_id(place.step)));
    let exe = survey.site(place).map_or("", |site| &site.first.exe);
    let what = match (judgement.verdict, trial.method) {
        (Verdict::Stuck, _) if judgement.timed_out && follows_lock(survey, place) => {
            slug(&format!("locked-{exe}"))
        }
        (Verdict::Stuck, _) => slug(&format!("{}-{exe}", judgement.symptom)),
        _ if unchecked.is_some() => place.id.clone(),
        (_, Method::Race) => slug(&format!("race-{exe}")),
        (_, Method::Death | Method::Restart) => slug(&format!("kill-{exe}")),
        _ => place.id.clone(),
    };
    [judgement.verdict.name()].into_iter().chain(step).chain([what]).collect::<Vec<_>>().join("-")
}

/// A lock that is left taken is another obstacle than an object that was never set up.
fn follows_lock(survey: &Survey, place: &Place) -> bool {
    let Some(site) = survey.site(place) else { return false };
    let calls = survey.usual.sites.iter().map(|other| &other.first);
    calls
        .filter(|call| call.step == place.step && call.time <= site.first.time)
        .any(|call| call.op.is(Traits::ACQUIRES))
}

/// A race may only make a call fail whose result the program does not check. The mistake is there.
fn unchecked_place<'a>(
    survey: &'a Survey,
    trial: &Trial,
    judgement: &Judgement,
) -> Option<&'a Place> {
    let op = judgement
        .failed_call
        .filter(|_| trial.method == Method::Race && judgement.verdict == Verdict::Crash)?;
    let is_alike = |place: &&Place| {
        place.step == judgement.step && survey.site(place).is_some_and(|site| site.first.op == op)
    };
    let mut alike = survey.places.iter().filter(is_alike);
    alike.next().filter(|first| alike.all(|other| other.id == first.id))
}

pub(super) fn gather(
    survey: &Survey,
    trials: &[Trial],
    results: &mut [Option<Tried>],
) -> Vec<Finding> {
    pass_on_lasting(survey, trials, results);
    let mut groups: BTreeMap<&str, Vec<(&Trial, &Tried)>> = BTreeMap::new();
    for (trial, tried) in trials.iter().zip(&*results) {
        if let Some(tried @ Tried { cause: Some(cause), .. }) = tried {
            groups.entry(cause).or_default().push((trial, tried));
        }
    }
    let finding = |(id, members): (&str, Vec<(&Trial, &Tried)>)| {
        let (trial, proof) =
            members.iter().find_map(|(trial, tried)| Some((trial, tried.proof.as_ref()?)))?;
        let place = &survey.places[trial.place];
        let stack = proof.stack.as_ref().unwrap_or(&place.stack);
        let frame = place::caller(stack);
        let mut seen = HashSet::new();
        let faults = [trial].into_iter().chain(members.iter().map(|(trial, _)| trial));
        let finding = Finding {
            id: id.into(),
            outcome: proof.judgement.verdict,
            scenario: None,
            accepted: false,
            detail: proof.judgement.detail.clone(),
            stderr: proof.judgement.last_words.clone(),
            step: survey.step_id(place.step).into(),
            call: place.call.clone(),
            object: place.name.clone(),
            location: frame.map(place::describe),
            function: frame.and_then(|frame| frame.function.clone()),
            file: frame.and_then(|frame| frame.file.clone()),
            line: frame.and_then(|frame| frame.line),
            module: frame.map(|frame| frame.module.clone()),
            stack: stack.iter().map(place::describe).collect(),
            faults: faults
                .map(|trial| trial.words())
                .filter(|words| seen.insert(words.clone()))
                .collect(),
            text: proof.text.clone(),
        };
        Some(((finding.outcome, trial.place), finding))
    };
    let mut findings: Vec<_> = groups.into_iter().filter_map(finding).collect();
    findings.sort_by_key(|(order, _)| *order);
    findings.into_iter().map(|(_, finding)| finding).collect()
}

/// A lasting fault also hits the same call further on. If it does the same harm when it starts
/// there, the mistake is there, unless a single fault shows that this place has one too.
fn pass_on_lasting(survey: &Survey, trials: &[Trial], results: &mut [Option<Tried>]) {
    let mut bad: Vec<_> = (trials.iter().zip(results))
        .filter_map(|(trial, tried)| {
            Some((trial, tried.as_mut().filter(|tried| tried.cause.is_some())?))
        })
        .collect();
    bad.sort_by_key(|(trial, _)| std::cmp::Reverse(trial.place));
    let single = bad.iter().filter(|(trial, _)| !trial.is_lasting);
    let own: HashSet<_> = single.map(|(_, tried)| tried.cause.clone()).collect();
    let mut last = HashMap::new();
    for (trial, tried) in bad.iter_mut().filter(|(trial, _)| trial.is_lasting) {
        // The same selector, whichever call it starts at.
        let words = trial.words();
        let fault = words.split(" when=").next().unwrap_or_default().to_owned();
        let key = (survey.places[trial.place].step, fault, tried.verdict.name());
        let later = last.entry(key).or_insert_with(|| tried.cause.clone());
        if *later != tried.cause && !own.contains(&tried.cause) {
            tried.cause.clone_from(later);
            tried.proof = None;
        }
    }
}

/// The ids of findings that are known already.
#[derive(Default)]
pub struct Accepted(HashSet<String>);

impl Accepted {
    /// Adds the findings of a `findings.json`, or of the one in a folder. Only their ids are read.
    pub fn add(&mut self, path: &Path) -> Result<(), String> {
        #[derive(Deserialize)]
        struct Known {
            id: String,
        }
        let file = if path.is_dir() { path.join(super::out::LIST) } else { path.into() };
        let known: Vec<Known> =
            read_list(&file).map_err(|why| format!("{}: {why}", file.display()))?;
        self.0.extend(known.into_iter().map(|known| known.id));
        Ok(())
    }

    pub fn mark(&self, findings: &mut [Finding]) {
        findings.iter_mut().for_each(|finding| finding.accepted = self.0.contains(&finding.id));
    }
}

pub(super) fn read_list<T: serde::de::DeserializeOwned>(file: &Path) -> std::io::Result<Vec<T>> {
    let bytes = crate::reading::read_at_most(file, LARGEST_LIST)?;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(json)
        .map_err(|why| std::io::Error::other(format!("not a list of findings: {why}")))
}
