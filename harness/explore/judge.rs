//! What a trial's outcome says about the program.

use serde::{Deserialize, Serialize};
use shmfault_engine::op::Op;

use super::race;
use super::script::{FIRST_RUN, RESTART};
use super::subject::CHECK;
use super::survey::Survey;
use super::trials::{Method, Trial};
use crate::outcome::{Cause, Crash, Ending, StepOutcome};
use crate::scenario::shell::CRASH_SIGNALS;
use crate::vocabulary::{errno_name, signal_name};
use crate::{Outcome, text};

/// How a trial went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Crash,
    Hang,
    /// It ended as usual, but did damage.
    Wrong,
    Clobber,
    Stuck,
    Leak,
    Ok,
    /// It gave up cleanly.
    Refused,
    /// The fault did not fire.
    Unreached,
    /// It went badly once, and not the second time.
    Unconfirmed,
}

impl Verdict {
    pub fn is_finding(self) -> bool {
        self < Verdict::Ok
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

pub struct Judgement {
    pub verdict: Verdict,
    pub detail: String,
    /// The subject's step that showed it, how that ended, and its last line on standard error.
    pub step: usize,
    pub ending: Option<Ending>,
    pub segfaulted: bool,
    pub last_words: Option<String>,
    pub timed_out: bool,
    /// Whether some of the subject's programs never started or were never stopped.
    pub was_cut_short: bool,
    /// How many objects could have been left with no blame.
    pub allowed_leftovers: usize,
    /// What tells one way of being stuck from another.
    pub symptom: String,
    /// The last call of the program that showed it, if that failed.
    pub failed_call: Option<Op>,
}

/// One of the subject's programs, in a trial.
#[derive(Clone, Copy)]
pub(super) struct Ran<'a> {
    step: usize,
    pub outcome: &'a StepOutcome,
    usual: Ending,
    /// Whether it failed an expectation.
    has_failed: bool,
    /// Whether the trial's fault may have killed it.
    is_victim: bool,
}

impl Ran<'_> {
    fn crash(&self, survey: &Survey) -> Option<String> {
        let ending = Some(self.outcome.ending).filter(|ending| *ending != self.usual)?;
        match ending {
            Ending::Signalled(libc::SIGKILL) if self.is_victim => None,
            Ending::Signalled(signal) => survey
                .subject
                .signals_to(self.step)
                .all(|sent| sent != signal)
                .then(|| ending.to_string()),
            Ending::Exited(_) if self.outcome.segfaulted => {
                Some(format!("{ending} from a handler of SIGSEGV"))
            }
            Ending::Exited(status) if CRASH_SIGNALS.contains(&(status - 128)) => {
                Some(format!("{ending}, a shell's report of {}", signal_name(status - 128)))
            }
            _ => None,
        }
    }

    fn hang(&self) -> Option<String> {
        match self.outcome.ending {
            Ending::TimedOut if self.has_failed => Some("still running at the time limit".into()),
            Ending::Stopped if self.has_failed => Some("not ready at the time limit".into()),
            _ => None,
        }
    }

    pub fn has_refused(&self, survey: &Survey) -> bool {
        let Ending::Exited(status) = self.outcome.ending else { return false };
        let was_told_to = survey.subject.signals_to(self.step).any(|sent| sent + 128 == status);
        (self.has_failed || status != 0 && self.outcome.ending != self.usual && !was_told_to)
            && self.crash(survey).is_none()
    }
}

fn programs<'a>(survey: &Survey, trial: &Trial, outcome: &'a Outcome) -> Vec<Ran<'a>> {
    let (steps, tried) = (&survey.subject.scenario.steps, survey.places[trial.place].step);
    let ran = |ran: &'a StepOutcome| {
        let is_copy = [RESTART, race::HELD, race::RIVAL].contains(&&*ran.id).then_some(tried);
        let step = steps.iter().position(|step| step.id == ran.id).or(is_copy)?;
        let usual = survey.usual.steps.iter().find(|usual| usual.id == steps[step].id)?.ending;
        let has_failed = outcome.failures.iter().any(|failure| {
            matches!(failure.cause, Cause::Ending | Cause::Start)
                && failure.step.as_ref() == Some(&ran.id)
        });
        let is_victim = trial.method == Method::Death && step == tried;
        Some(Ran { step, outcome: ran, usual, has_failed, is_victim })
    };
    outcome
        .steps
        .iter()
        .filter(|step| step.id != FIRST_RUN && step.id != CHECK)
        .filter_map(ran)
        .collect()
}

pub fn judge(survey: &Survey, trial: &Trial, outcome: &Outcome) -> Judgement {
    let step = survey.places[trial.place].step;
    let programs = programs(survey, trial, outcome);
    let planted = outcome.leftovers.iter().filter(|leftover| leftover.planted).count();
    let made = survey.usual.leftovers.iter().filter(|leftover| !leftover.planted).count();
    let was_cut_short = programs.len()
        < survey.usual.steps.iter().filter(|step| step.id != CHECK).count()
        || programs
            .iter()
            .any(|ran| ran.outcome.ending == Ending::Stopped && ran.usual != Ending::Stopped);
    let conclude = |verdict, ran: Option<&Ran>, detail: String| {
        let stderr = text::block(ran.map_or(&[][..], |ran| &ran.outcome.stderr));
        let last_words = stderr.lines().rfind(|line| !line.trim().is_empty());
        let is_named = survey.subject.scenario.steps.len() > 1;
        let name = ran.filter(|_| is_named).map(|ran| format!("{}: ", text::line(&ran.outcome.id)));
        let calls = outcome.failures.first().map_or(&[][..], |failure| &failure.calls);
        let obstacle = calls.iter().find(|call| call.errno != 0 && call.errno != libc::ENOENT);
        Judgement {
            verdict,
            detail: name.unwrap_or_default() + &detail,
            step: ran.map_or(step, |ran| ran.step),
            ending: ran.map(|ran| ran.outcome.ending),
            segfaulted: ran.is_some_and(|ran| ran.outcome.segfaulted),
            last_words: last_words.map(|line| text::cut(&text::line(line.trim()), 200)),
            timed_out: ran.is_some_and(|ran| ran.hang().is_some()),
            was_cut_short,
            allowed_leftovers: made + planted,
            failed_call: calls.last().filter(|call| call.errno != 0).map(|call| call.op),
            symptom: match ran {
                Some(ran) if ran.hang().is_some() => "hang".into(),
                Some(ran) if ran.crash(survey).is_some() => "crash".into(),
                _ => obstacle.map_or("refused".into(), |call| errno_name(call.errno)),
            },
        }
    };

    let own = survey.subject.script.faults.len();
    // A limit is felt when memory is touched, which no call shows.
    let tally = outcome
        .faults
        .get(own)
        .filter(|_| trial.faults.first().is_some_and(|fault| !fault.starts_with("limit")));
    let target = programs.iter().find(|ran| ran.step == step);
    if tally.is_some_and(|tally| tally.fired == 0) || target.is_none() && trial.restarts() {
        return conclude(Verdict::Unreached, None, String::new());
    }
    if let Some(clobber) = outcome.clobbered.first() {
        let (object, harm) = (&clobber.object, clobber.harm());
        return conclude(Verdict::Clobber, target, format!("a live stranger's {object} {harm}"));
    }

    let has_refused = target.is_some_and(|ran| ran.has_refused(survey));
    let crash = programs.iter().find_map(|ran| Some((Verdict::Crash, ran, ran.crash(survey)?)));
    // Others may wait for a program that has refused, and anyone for a stranger's lock.
    let is_among_peers = matches!(trial.method, Method::Race | Method::Death);
    let may_wait = has_refused && !is_among_peers || trial.method == Method::Stranger;
    let hang = programs
        .iter()
        .filter(|_| !may_wait)
        .find_map(|ran| Some((Verdict::Hang, ran, ran.hang()?)));
    let refusal = target
        .filter(|_| has_refused)
        .map(|ran| (Verdict::Refused, ran, ran.outcome.ending.to_string()));
    match (crash.or(hang).or(refusal), trial.method) {
        (Some((_, ran, detail)), Method::Restart) => {
            return conclude(
                Verdict::Stuck,
                Some(ran),
                format!("after a kill, the next run: {detail}"),
            );
        }
        (Some((verdict, ran, detail)), method) if verdict.is_finding() => {
            let story = match method {
                Method::Race => "held here while a rival ran: ",
                Method::Death => "after one process was killed here: ",
                _ => "",
            };
            return conclude(verdict, Some(ran), format!("{story}{detail}"));
        }
        _ => {}
    }
    let is_unusual = |crash: &&Crash| crash.step != CHECK && survey.usual.crashes.is_empty();
    if let Some(crash) = outcome.crashes.iter().find(is_unusual) {
        let ran = programs.iter().find(|ran| ran.outcome.id == crash.step);
        let detail = format!("{} died of {}", text::line(&crash.exe), signal_name(crash.signal));
        return conclude(Verdict::Crash, ran, detail);
    }
    if trial.method == Method::Race
        && let Some((verdict, ran, detail)) = race::damage(survey, outcome, &programs)
    {
        return conclude(verdict, ran, format!("held here while a rival ran: {detail}"));
    }
    // A second fault of an aftermath would reach the check too.
    let failed_check = outcome.failures.first().filter(|it| it.step.as_deref() == Some(CHECK));
    if let Some(failure) = failed_check.filter(|_| trial.method != Method::Aftermath) {
        return conclude(Verdict::Wrong, None, format!("the check failed: {}", failure.actual));
    }

    // Where steps were left out, only a program that was alone with its objects can be blamed.
    let is_alone = programs.iter().all(|ran| {
        ran.step == step
            || survey.places.iter().all(|place| place.step != ran.step || place.site.is_none())
    });
    let has_ended = |ran: &Ran| matches!(ran.outcome.ending, Ending::Exited(_));
    if trial.judges_leaks
        && !trial.restarts()
        && trial.method != Method::Race
        && outcome.leftovers.len() > made + planted
        && target.is_some_and(has_ended)
        && programs.iter().all(|ran| has_ended(ran) || ran.outcome.ending == ran.usual)
        && (!was_cut_short || is_alone)
    {
        let left =
            outcome.leftovers.iter().filter(|leftover| !leftover.planted).map(ToString::to_string);
        return conclude(Verdict::Leak, target, format!("it left {}", text::some_of(left, 3)));
    }
    let any_refused = programs.iter().any(|ran| ran.has_refused(survey));
    conclude(if any_refused { Verdict::Refused } else { Verdict::Ok }, target, String::new())
}
