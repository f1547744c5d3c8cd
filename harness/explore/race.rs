//! Trials in which a program is held at one place while a rival runs as far as it can.

use std::time::Duration;

use toml_edit::{Array, Item};

use super::judge::{Ran, Verdict};
use super::survey::Survey;
use super::tables::{Script, Table};
use crate::outcome::{Call, Outcome};
use crate::scenario::Action;

/// The id of the `pause`.
pub const FAULT: &str = "race";
/// The id of the copy that is held.
pub const HELD: &str = "held";
/// The id of a lone command's second copy.
pub const RIVAL: &str = "rival";
/// The id of the step that compares what two copies have printed.
pub const COMPARE: &str = "compare";
/// A rival that spins on the held program's lock never comes to rest.
const LONGEST_SPIN: Duration = Duration::from_millis(500);

/// The step that races with `step`: a copy of it, or for a server the program that comes next.
pub fn rival_of(survey: &Survey, step: usize) -> Option<usize> {
    if !survey.subject.is_background(step) {
        return survey.restartable.contains(&step).then_some(step);
    }
    let next = survey.subject.scenario.steps.get(step + 1)?;
    (matches!(next.action, Action::Run(_)) && !survey.subject.is_check(step + 1))
        .then_some(step + 1)
}

fn naming(key: &str, id: &str) -> Table {
    let mut step = Table::default();
    step.set(key, id);
    step
}

/// Turns the steps of `script` into a race at `step`.
pub fn arrange(survey: &Survey, script: &mut Script, step: usize) {
    let is_copied = !survey.subject.is_background(step);
    if is_copied {
        add_copy(script, step);
    } else {
        // What comes later would need the server to be ready, which nothing waits for now.
        script.steps.truncate(step + 2);
        let has_step = |fault: &Table| {
            fault.get("step").is_some() && fault.get("id").and_then(Item::as_str) != Some(FAULT)
        };
        script.faults.retain(|fault| !has_step(fault));
    }
    let [held, rival] = &mut script.steps[step..step + 2] else { return };
    let id_of = |step: &Table| step.get("id").and_then(Item::as_str).unwrap_or_default().to_owned();
    let (held_id, rival_id) = (id_of(held), id_of(rival));
    let rival_ends = is_copied || !survey.subject.is_background(step + 1);
    for step in [&mut *held, &mut *rival] {
        step.remove(&["ready"]);
        step.set("background", true);
    }
    held.set("ready.fault", FAULT);
    rival.set("ready.settled", humantime::format_duration(LONGEST_SPIN).to_string());
    script.faults.last_mut().into_iter().for_each(|pause| pause.set("step", &held_id));

    let mut after = vec![naming("resume", FAULT)];
    after.extend(is_copied.then(|| naming("wait", &held_id)));
    after.extend(rival_ends.then(|| naming("wait", &rival_id)));
    if let Some(lines) = survey.output_in_turn.get(&step) {
        let mut comparison = compare(script, step);
        comparison.set("expect.stdout.equals", lines);
        after.push(comparison);
    }
    script.steps.splice(step + 2..step + 2, after);
}

/// Puts a copy of `step` before it.
pub fn add_copy(script: &mut Script, step: usize) {
    let mut copy = script.steps[step].clone();
    copy.put_first("id", HELD);
    if script.steps[step].get("id").is_none() {
        script.steps[step].put_first("id", RIVAL);
    }
    script.steps.insert(step, copy);
}

/// Has both copies print to files, and returns a step that prints their lines. Those are sorted, as
/// either copy may win.
pub fn compare(script: &mut Script, step: usize) -> Table {
    for (copy, file) in script.steps[step..].iter_mut().zip([HELD, RIVAL]) {
        let redirection = format!("exec >\"$SHMFAULT_TMP/{file}.out\"");
        let Some(run) = copy.get("run").cloned() else { continue };
        if let Some(words) = run.as_array() {
            let shell = ["sh", "-c", &format!("{redirection}; exec \"$@\""), "sh"];
            let mut wrapped = Array::from_iter(shell);
            wrapped.extend(words.iter().cloned());
            wrapped.fmt();
            copy.set("run", wrapped);
        } else if let Some(line) = run.as_str() {
            copy.set("run", format!("{redirection}; {line}"));
        }
    }
    let mut comparison = naming("id", COMPARE);
    comparison.set("run", format!("cd \"$SHMFAULT_TMP\"; LC_ALL=C sort {HELD}.out {RIVAL}.out"));
    comparison
}

/// What went wrong in a race that neither crashed nor hung, if anything.
pub(super) fn damage<'a>(
    survey: &Survey,
    outcome: &Outcome,
    programs: &'a [Ran<'a>],
) -> Option<(Verdict, Option<&'a Ran<'a>>, String)> {
    let failure = outcome.failures.first()?;
    if failure.step.as_deref() == Some(COMPARE) {
        let printed = outcome.steps.iter().find(|step| step.id == COMPARE)?;
        let lines = crate::text::cut(&crate::text::line(printed.stdout.trim_ascii()), 200);
        let detail = format!("the copies printed \"{lines}\", unlike copies that take turns");
        return Some((Verdict::Wrong, None, detail));
    }
    // Where the object outlasts a run, a later copy is meant to share it. To give up because a rival
    // has just made it is then no refusal, but a lost race.
    let is_shared = survey.usual.leftovers.iter().any(|leftover| !leftover.planted);
    let missed = |call: &Call| call.errno == libc::ENOENT;
    let has_lost = matches!(&failure.calls[..], [.., look, make] if missed(look) && make.errno == libc::EEXIST);
    let loser =
        programs.iter().find(|ran| ran.has_refused(survey)).filter(|_| is_shared && has_lost)?;
    let detail = format!(
        "{}, as its rival made the object after it had looked for it",
        loser.outcome.ending
    );
    Some((Verdict::Wrong, Some(loser), detail))
}
