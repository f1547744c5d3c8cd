//! Whether each fault fired as often as it must, and if not, why.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

use shmfault_engine::op::Op;
use shmfault_engine::region::Tally;

use crate::outcome::{Cause, Failure, FaultOutcome, Outcome};
use crate::report::words;
use crate::run::job::Job;
use crate::scenario::{Effect, Fault, Leak};
use crate::supervisor::desk::Desk;
use crate::{Backend, text};

const USE_SYMPTOMS: &str =
    "The profile `nattch-leak` gives the same symptoms in any program that attaches a segment";

/// `escapes` describe the processes that were out of reach.
pub fn judge(job: &Job, desk: &Desk, completed: bool, escapes: &[String], outcome: &mut Outcome) {
    let faults = &desk.machine.faults;
    let mut by_chance = faults.drew;
    // After a failure, a fault may be waiting for a step that never ran.
    let ran: Vec<_> = outcome.steps.iter().map(|step| step.id.clone()).collect();
    let has_run = |step: &usize| ran.contains(&job.scenario.steps[*step].id);
    let had_its_turn = |fault: &Fault| {
        completed || !fault.selector.steps.is_empty() && fault.selector.steps.iter().all(has_run)
    };
    for (index, fault) in faults.all.iter().enumerate() {
        let (tally, rule) = (&faults.live.tallies[index], faults.rule(index));
        // A firing that nobody witnessed is that of a process that died before the fault took effect.
        let fired = if faults.witnessed[index] { tally.fired.load(Relaxed) } else { 0 };
        let matched = tally.selected(rule, fired);
        by_chance |= rule.chance != u64::MAX && matched > 0;
        let (id, name) = (fault.id.clone(), format!("fault `{}`", text::line(&fault.id)));
        outcome.faults.push(FaultOutcome {
            id,
            words: fault.words.clone(),
            profile: fault.profile.clone(),
            enabled: tally.is_enabled(),
            matched,
            fired,
        });

        if tally.disabled.load(Relaxed) == Tally::OFF_FROM_THE_START && !fault.enabled {
            outcome.notes.push(format!("{name} was never enabled"));
        } else if fired > *fault.fires.end() || fired < *fault.fires.start() && had_its_turn(fault)
        {
            let (actual, calls) = match fired {
                0 if matched == 0 => (
                    format!("it never fired: {}", silence(job, desk, fault, escapes)),
                    desk.journal.nearest(fault.selector.ops),
                ),
                0 => (
                    format!(
                        "it never fired: {} matched, and its triggers spared them",
                        words::count(matched, "call")
                    ),
                    Vec::new(),
                ),
                _ => (
                    format!(
                        "it fired {}, of {} that matched",
                        words::count(fired, "time"),
                        words::count(matched, "call")
                    ),
                    Vec::new(),
                ),
            };
            let expected = format!(
                "{name} ({}) to fire {}",
                words::cut(&text::line(&fault.words), 200),
                how_often(&fault.fires)
            );
            outcome.failures.push(Failure {
                cause: Cause::Fires,
                place: fault.place.clone(),
                step: None,
                expected,
                actual,
                calls,
            });
        }
    }
    outcome.seed = by_chance.then_some(job.seed);

    let profiles: BTreeSet<&String> =
        faults.all.iter().filter_map(|fault| fault.profile.as_ref()).collect();
    for profile in profiles.into_iter().filter(|_| completed) {
        let mut own = faults
            .all
            .iter()
            .zip(&outcome.faults)
            .filter(|(fault, _)| fault.profile.as_ref() == Some(profile));
        if let Some((fault, _)) =
            own.clone().next().filter(|_| own.all(|(_, counted)| counted.fired == 0))
        {
            outcome.notes.push(format!(
                "profile {} had no effect: {}",
                text::line(profile),
                silence(job, desk, fault, escapes)
            ));
        }
    }
}

fn how_often(fires: &RangeInclusive<u64>) -> String {
    match (*fires.start(), *fires.end()) {
        (1, u64::MAX) => "at least once".into(),
        (least, u64::MAX) => format!("at least {}", words::count(least, "time")),
        (least, most) if least == most => format!("exactly {}", words::count(least, "time")),
        (least, most) => format!("{least} to {most} times"),
    }
}

/// Why nothing matched a fault.
fn silence(job: &Job, desk: &Desk, fault: &Fault, escapes: &[String]) -> String {
    let faults = &desk.machine.faults;
    let rule = faults
        .all
        .iter()
        .position(|other| std::ptr::eq(other, fault))
        .map(|index| faults.rule(index));
    let is_selected = |object: &&crate::outcome::Object| {
        rule.is_some_and(|rule| faults.plan.selects_object(rule, object.as_engine()))
    };
    if let Some(object) = desk.machine.ledger.spared.iter().find(is_selected) {
        let is_harmless = matches!(
            fault.effect,
            Effect::Error { .. }
                | Effect::Delay { .. }
                | Effect::Nattch(_)
                | Effect::NattchLeak(_)
                | Effect::Stat(_)
        );
        let advice =
            if is_harmless { ", or let the fault reach it with `--fault-existing`" } else { "" };
        return format!(
            "{} is not the run's, and objects of the machine are left alone. Remove it{advice}",
            object.by_name()
        );
    }
    if !escapes.is_empty() {
        return escapes.join("\n");
    }
    let protected_segment = || {
        desk.journal.nearest(fault.selector.ops).iter().any(|call| {
            call.op == Op::Mprotect && matches!(call.object, crate::outcome::Object::Segment { .. })
        })
    };
    match fault.effect {
        Effect::NattchLeak(Leak::Mprotect) if protected_segment() => format!("no mprotect on a segment merged its pieces in the way that leaks. {USE_SYMPTOMS}"),
        Effect::NattchLeak(Leak::Mprotect) => format!("the program never called mprotect on a segment, which is what leaks. {USE_SYMPTOMS}"),
        Effect::Cpu(_) => "nothing read the CPU accounting that it changes".into(),
        Effect::Collide { .. } if desk.journal.count() > 0 => "no second name or key matched, so nothing collided".into(),
        _ if desk.journal.count() == 0 && job.options.backend != Backend::Seccomp && fault.profile.is_none() => {
            "no call matched, and no use of shared memory was seen at all. If the program makes system calls without libc, try `--backend seccomp`".into()
        }
        _ => "no call matched".into(),
    }
}
