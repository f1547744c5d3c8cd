//! Whether each fault fired as often as it must, and if not, why.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{Counted, Observed, amount};
use crate::faults::{Fault, Silence};
use crate::options::Backend;
use crate::outcome::{Cause, Failure, FaultOutcome, Outcome};
use crate::scenario::Scenario;
use crate::text;

/// `escapes` describe the processes that were out of reach.
pub fn judge(scenario: &Scenario, observed: &Observed, escapes: &[String], outcome: &mut Outcome) {
    let faults = || scenario.faults.iter().zip(&observed.faults);
    for (fault, counted) in faults() {
        outcome.faults.push(FaultOutcome {
            id: fault.id.clone(),
            words: fault.words().into(),
            profile: fault.profile.clone(),
            enabled: counted.is_enabled,
            matched: counted.matched,
            fired: counted.fired,
        });
        if counted.was_never_enabled && !fault.enabled {
            outcome.notes.push(format!("fault `{}` was never enabled", text::line(&fault.id)));
            continue;
        }
        // After a failure, a fault may be waiting for a step that never ran.
        let has_run =
            |step: &usize| outcome.steps.iter().any(|it| it.id == scenario.steps[*step].id);
        let steps = &fault.selector.steps;
        let had_its_turn = observed.completed || !steps.is_empty() && steps.iter().all(has_run);
        let is_short =
            counted.fired < *fault.fires.start() || fault.must_match && counted.matched == 0;
        if counted.fired > *fault.fires.end() || is_short && had_its_turn {
            outcome.failures.push(miscount(observed, fault, counted, escapes));
        }
    }
    let took_chances =
        faults().any(|(it, counted)| it.trigger.probability < 1.0 && counted.matched > 0);
    outcome.seed = (observed.drew_from_seed || took_chances).then_some(observed.seed);

    let profiles: BTreeSet<_> =
        scenario.faults.iter().filter_map(|it| it.profile.as_ref()).collect();
    for profile in profiles.into_iter().filter(|_| observed.completed) {
        let own: Vec<_> = faults().filter(|(it, _)| it.profile.as_ref() == Some(profile)).collect();
        // A limit that a program has stayed within has still been in force.
        let was_felt = |(it, counted): &(&Fault, &Counted)| {
            counted.fired > 0 || it.kind().must_match && counted.matched > 0
        };
        if let Some((fault, counted)) = own.first().filter(|_| !own.iter().any(was_felt)) {
            let why = silence(observed, fault, counted, escapes);
            outcome.notes.push(format!("profile {} had no effect: {why}", text::line(profile)));
        }
    }
}

fn miscount(observed: &Observed, fault: &Fault, counted: &Counted, escapes: &[String]) -> Failure {
    let matched = text::count(counted.matched, "call");
    let mut calls = Vec::new();
    let actual = match counted.fired {
        0 if counted.matched == 0 => {
            calls = observed.journal.nearest(fault.selector.ops);
            format!("it never fired: {}", silence(observed, fault, counted, escapes))
        }
        0 if fault.kind().must_match => format!("it never fired: {matched} stayed within it"),
        0 => format!("it never fired: {matched} matched, and its triggers spared them"),
        fired => format!("it fired {}, of {matched} that matched", text::count(fired, "time")),
    };
    let demand = match fault.fires.contains(&counted.fired) {
        true => "bear on some call".into(),
        false => format!("fire {}", how_often(&fault.fires)),
    };
    let words = text::cut(&text::line(fault.words()), 200);
    let expected = format!("fault `{}` ({words}) to {demand}", text::line(&fault.id));
    Failure { cause: Cause::Fires, place: fault.place.clone(), step: None, expected, actual, calls }
}

fn how_often(fires: &RangeInclusive<u64>) -> String {
    match (*fires.start(), *fires.end()) {
        (1, u64::MAX) => "at least once".into(),
        (least, most) if least == most => format!("exactly {}", text::count(least, "time")),
        _ => amount(fires, "time"),
    }
}

/// Why nothing matched a fault.
fn silence(observed: &Observed, fault: &Fault, counted: &Counted, escapes: &[String]) -> String {
    if let Some(object) = &counted.spared {
        let advice = match fault.kind().is_harmless {
            true => "`--fault-existing` lets the fault reach it",
            false => {
                "Even `--fault-existing` allows only errors, delays and false answers; \
                      `--isolation namespaces` gives the program objects of its own"
            }
        };
        let object = object.without_id();
        return format!(
            "{object} is not the run's, and objects of the machine are left alone. {advice}"
        );
    }
    if !escapes.is_empty() {
        return escapes.join("\n");
    }
    let call_count = observed.journal.count();
    let nearest = observed.journal.nearest(fault.selector.ops);
    if let Some(why) = fault.effect().why_silent(&Silence { call_count, nearest: &nearest }) {
        return why;
    }
    if call_count == 0 && observed.backend != Backend::Seccomp && fault.profile.is_none() {
        return "no call matched, and no use of shared memory was seen at all. If the program makes \
                system calls without libc, try `--backend seccomp`"
            .into();
    }
    "no call matched".into()
}
