//! The scenario text of a trial: first to see what happens, then as a regression test.

use std::time::Duration;

use toml_edit::{Array, Item};

use super::judge::{Judgement, Verdict};
use super::race;
use super::subject::CHECK;
use super::survey::Survey;
use super::tables::{Script, Table, number};
use super::trials::{Method, Trial};
use crate::outcome::Ending;
use crate::text;
use crate::vocabulary::words::pairs;

/// The id of the extra run that comes before a restart.
pub const FIRST_RUN: &str = "before-restart";
/// The id of a lone command's second run.
pub const RESTART: &str = "restart";
const ENDINGS: [&str; 3] = ["expect.exit", "expect.signal", "expect.hangs"];

/// Stops at the first step that ends otherwise than usual.
pub fn probe(survey: &Survey, trial: &Trial) -> String {
    faulted(survey, trial, Table::default(), survey.limit).to_string()
}

/// Runs `step` twice, with no fault.
pub fn twice(survey: &Survey, step: usize) -> String {
    let mut script = endings_only(survey, Table::default(), survey.long_limit);
    script.steps.truncate(step + 1);
    let mut first = script.steps[step].clone();
    first.set("id", FIRST_RUN);
    script.steps.insert(step, first);
    script.to_string()
}

/// Runs `step` twice, with no fault, and prints the lines of both runs.
pub fn in_turn(survey: &Survey, step: usize) -> String {
    let mut script = endings_only(survey, Table::default(), survey.long_limit);
    script.steps.truncate(step + 1);
    race::add_copy(&mut script, step);
    let comparison = race::compare(&mut script, step);
    script.steps.push(comparison);
    script.to_string()
}

/// Scenarios that should fail as the trial did and pass once that is fixed, the smallest first.
/// A fixed program may refuse, which would let down the steps after it.
pub fn regressions(survey: &Survey, trial: &Trial, judgement: &Judgement) -> Vec<String> {
    let (subject, place) = (&survey.subject, &survey.places[trial.place]);
    let mut top = Table::default();
    let name = format!("{} at {}: {}", judgement.verdict.name(), place.title(), trial.label);
    top.set("name", &name);
    let title = text::cut(&subject.title, 80);
    top.set("description", format!("Found by exploring {title}: {}", judgement.detail));
    let mut whole = faulted(survey, trial, top, survey.long_limit);
    if trial.restarts() && judgement.verdict == Verdict::Stuck {
        return vec![whole.to_string()];
    }

    let is_check = |step: &Table| step.get("id").and_then(Item::as_str) == Some(CHECK);
    if judgement.verdict != Verdict::Wrong {
        whole.steps.retain(|step| !is_check(step));
    }
    if matches!(trial.method, Method::Race | Method::Death) || judgement.verdict == Verdict::Wrong {
        // Where the mistake is a needless refusal, that must not pass.
        let is_refusal = judgement.verdict == Verdict::Wrong && judgement.ending.is_some();
        if judgement.verdict != Verdict::Wrong {
            whole.steps.retain(|step| step.get("id").and_then(Item::as_str) != Some(race::COMPARE));
        }
        for step in whole.steps.iter_mut().filter(|step| step.get("run").is_some()) {
            if !is_refusal && !is_check(step) && step.get("expect.stdout").is_none() {
                allow_refusal(step, trial, judgement);
            }
        }
        return vec![whole.to_string()];
    }

    let subject_steps = subject.script.steps.iter().filter(|step| !is_check(step)).count();
    let added = whole.steps.len() - subject_steps;
    for (index, step) in whole.steps.iter_mut().enumerate() {
        let is_after = index >= place.step + added;
        let is_server = index < place.step && subject.is_background(index);
        let says_ending = ENDINGS.iter().any(|key| step.get(key).is_some());
        if (is_after || is_server) && (step.get("run").is_some() || says_ending) {
            step.set("expect.exit", "any");
        }
    }
    let guilty = judgement.step + if judgement.step >= place.step { added } else { 0 };
    match judgement.verdict {
        Verdict::Leak => {
            whole.leaks = Some(match judgement.allowed_leftovers {
                0 => 0.into(),
                most => format!("0..{most}").into(),
            })
        }
        // The program may have a handler that turns the crash into an exit, which "any" would accept.
        Verdict::Crash if judgement.segfaulted => whole.steps[guilty].set("expect.segfault", false),
        Verdict::Crash if matches!(judgement.ending, Some(Ending::Exited(_))) => {
            // A shell has turned the signal into a status, which "any" would accept.
            whole.steps[guilty].set("expect.exit", "0..127");
            let sent: Array = subject.signals_to(judgement.step).map(i64::from).collect();
            if !sent.is_empty() {
                whole.steps[guilty].set("expect.signal", sent);
            }
        }
        _ => {}
    }
    let is_background = subject.is_background(judgement.step);
    if trial.method == Method::Stranger && !is_background {
        // It may rightly wait for the stranger's lock.
        allow_waiting(&mut whole.steps[guilty], survey.limit);
    }

    let mut short = whole.clone();
    short.steps.truncate(guilty.max(place.step + added) + 1);
    if is_background && judgement.verdict != Verdict::Hang && guilty + 1 == short.steps.len() {
        // Alone and in the foreground, a server may either refuse or serve.
        short.steps[guilty].remove(&["background", "ready"]);
        allow_waiting(&mut short.steps[guilty], survey.limit);
    }
    // The subject's own faults may name a step that has gone.
    let is_valid = |text: &String| subject.parse(text).is_ok();
    let is_wanted = judgement.verdict != Verdict::Leak || judgement.was_cut_short;
    let short = Some(short.to_string()).filter(|text| is_wanted && is_valid(text));
    let mut texts: Vec<_> = short.into_iter().chain([whole.to_string()]).collect();
    texts.dedup();
    texts
}

/// Any end will do but a crash or a hang.
fn allow_refusal(step: &mut Table, trial: &Trial, judgement: &Judgement) {
    if judgement.segfaulted {
        step.set("expect.segfault", false);
    }
    // A shell turns a signal into a status, which "any" would accept.
    let is_hidden =
        judgement.verdict == Verdict::Crash && matches!(judgement.ending, Some(Ending::Exited(_)));
    let is_plain = step.get("background").is_none() || trial.method == Method::Race;
    step.set("expect.exit", if is_hidden && is_plain { "0..127" } else { "any" });
}

fn allow_waiting(step: &mut Table, limit: Duration) {
    step.set("expect.hangs", true);
    step.set("timeout", humantime::format_duration(limit).to_string());
}

/// The subject, with nothing expected but how its steps end.
fn endings_only(survey: &Survey, top: Table, limit: Duration) -> Script {
    let mut script = Script { leaks: None, ..survey.subject.script.clone() };
    script.top.prepend(top);
    script.top.set("timeout", humantime::format_duration(limit).to_string());
    for step in &mut script.steps {
        step.remove(&["expect.stdout", "expect.stderr", "expect.calls", "expect.never"]);
        if step.get("expect.hangs").is_none() {
            step.remove(&["timeout"]);
        }
    }
    script.faults.iter_mut().for_each(need_not_fire);
    script
}

/// A fix may well do without the call, or the name.
fn need_not_fire(fault: &mut Table) {
    let kind = fault.get("kind").and_then(Item::as_str).unwrap_or_default().to_ascii_lowercase();
    if !kind.contains("limit") && !kind.contains("mount") {
        fault.set("fires", "any");
    }
}

fn faulted(survey: &Survey, trial: &Trial, top: Table, limit: Duration) -> Script {
    let mut script = endings_only(survey, top, limit);
    let step = survey.places[trial.place].step;
    let is_random = |words: &String| words.contains("garbage") || words.contains("stranger");
    if survey.usual.seed.is_some() || trial.faults.iter().any(is_random) {
        script.top.set("seed", number(survey.seed));
    }
    for (kind, keys) in trial.faults.iter().filter_map(|words| pairs(words).ok()) {
        let mut fault = Table::default();
        fault.set("kind", &kind);
        for (key, value) in keys {
            match value.parse::<u32>() {
                Ok(number) if key != "name" => fault.set(&key, i64::from(number)),
                _ => fault.set(&key, &value),
            }
        }
        if kind == "pause" {
            fault.put_first("id", race::FAULT);
        } else if kind == "signal" && trial.restarts() {
            fault.set("step", FIRST_RUN);
        } else if kind == "truncate" && script.steps[step].get("id").is_none() {
            fault.set("step", RESTART);
        } else if kind == "truncate"
            || kind != "limit" && !trial.restarts() && script.steps.len() > 1
        {
            fault.set("step", survey.step_id(step));
        }
        need_not_fire(&mut fault);
        script.faults.push(fault);
    }
    if trial.method == Method::Race {
        race::arrange(survey, &mut script, step);
    }
    if trial.method == Method::Death {
        // The victim may be the step's own program.
        script.steps[step].set("expect.exit", "any");
        script.steps[step].set("expect.signal", "KILL");
    }
    if trial.restarts() {
        let mut first = script.steps[step].clone();
        first.put_first("id", FIRST_RUN);
        first.remove(&["expect"]);
        if !trial.faults.is_empty() {
            // Only the caller is killed. What the program's other processes make of that is not judged.
            first.remove(&["background", "ready"]);
            first.set("expect.exit", "any");
            first.set("expect.signal", "KILL");
            allow_waiting(&mut first, survey.limit);
        }
        let mut kill = Table::default();
        kill.set("kill", FIRST_RUN);
        if script.steps[step].get("id").is_none() {
            script.steps[step].put_first("id", RESTART);
        }
        script.steps.splice(step..step, [first, kill]);
    }
    script
}
