//! `nattch-leak`: attach counts that never come back.

mod counts;
mod pieces;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use shmfault_engine::call::Object;
use shmfault_engine::op::{Family, Op, Ops, PROT_SHIFT};
use shmfault_engine::plan::{Action, Ask, Features, Objects};

use self::counts::Counts;
use crate::faults::kind::Read;
use crate::faults::machine::{Answer, Event, Machine};
use crate::faults::reading::Draft;
use crate::faults::{Effect, Fault, Handler, Kind, Selector, Silence, Subscriptions};
use crate::os::page_size;
use crate::outcome;
use crate::reading::{Optional, Word};
use crate::space::{Attempt, Change};
use crate::vocabulary::{choose, number};

pub const KIND: Kind = Kind {
    name: "nattch-leak",
    summary: "attach counts leak, so that a removed segment never goes",
    keys: Keys::LIST,
    calls: Ops::of(&[Op::Mprotect, Op::Mlock, Op::Munlock, Op::Madvise]),
    selectors: &["key", "min_size", "exe", "step"],
    is_harmless: true,
    read,
    ..Kind::ANY_CALL
};

keys! {
    /// "mprotect" (default) or "attach".
    on: Word,
    /// The counts that each attach leaks, a number or a range. Default: 1.
    amount: Word,
}

/// Keeps a run's sum of leaks far from overflow.
const MAX_LEAK: u64 = u32::MAX as u64;

#[derive(Debug)]
enum Leak {
    Mprotect,
    Attach { amount: RangeInclusive<u64> },
}

fn read(draft: &Draft) -> Read {
    let keys: Keys = draft.keys()?;
    let cause = |word: &str| choose("cause", word, [("mprotect", false), ("attach", true)]);
    if keys.on.read(cause)? != Some(true) {
        draft.refuse(&["amount"], "on=mprotect; add on=attach")?;
        return draft.with(Leak::Mprotect);
    }
    let amount = keys.amount.read(number::range)?.unwrap_or(1..=1);
    if !(1..=MAX_LEAK).contains(amount.end()) {
        return Err(draft.flaw_at("amount", format!("`amount` must end from 1 to {MAX_LEAK}")));
    }
    draft.on_calls(Ops::of(&[Op::Shmat]), Leak::Attach { amount })
}

impl Effect for Leak {
    fn action(&self) -> (Action, u64) {
        (Action::Ask, if matches!(self, Leak::Mprotect) { 0 } else { Ask::AFTER.bits() })
    }

    fn subscribe(&self, _: &Fault, to: &mut Subscriptions) {
        to.show_statuses(Ops::family(Family::Segment));
        if matches!(self, Leak::Mprotect) {
            let calls = Ops::of(&[
                Op::Shmat,
                Op::Shmdt,
                Op::Mprotect,
                Op::Munmap,
                Op::Mlock,
                Op::Munlock,
                Op::Madvise,
            ]);
            to.ask_on(Objects::ANY_KEY, Selector::of(calls), Ask::BEFORE);
            to.features |= Features::FORKS;
        }
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::<Leaks>::default()]
    }

    fn why_silent(&self, run: &Silence) -> Option<String> {
        let Leak::Mprotect = self else { return None };
        let is_protection = |call: &outcome::Call| {
            call.op == Op::Mprotect && matches!(call.object, outcome::Object::Segment { .. })
        };
        let why = match run.nearest.iter().any(is_protection) {
            true => "no mprotect on a segment merged its pieces in the way that leaks",
            false => "the program never called mprotect on a segment, which is what leaks",
        };
        Some(format!(
            "{why}. The profile `nattch-leak` gives the same symptoms in any program that attaches a segment"
        ))
    }
}

#[derive(Default)]
struct Leaks {
    counts: Counts,
    attaches_leaked: u64,
    /// With the `Machine::question` that they were worked out for, as one table has many segments.
    corrections: Option<(u64, HashMap<i32, i64>)>,
}

impl Handler for Leaks {
    /// Applies the call to the caller's pieces.
    fn before(&mut self, machine: &mut Machine, attempt: &Attempt) -> Change {
        let Attempt { call, pid, tid, .. } = *attempt;
        let follows_pieces = machine.faults.plan.head.features.has(Features::FORKS);
        if !follows_pieces || !matches!(call.object, Object::Segment { .. }) {
            return Change::None;
        }
        let page = page_size();
        let end = call.args.address.saturating_add(call.args.size).saturating_add(page - 1);
        let range = call.args.address / page * page..end / page * page;
        // Only mlock takes an address that is not a page's.
        let is_aligned = call.args.address.is_multiple_of(page);
        let change = match call.op {
            Op::Mprotect if is_aligned => {
                pieces::Change::Protect((call.args.flags >> PROT_SHIFT) as i32)
            }
            Op::Madvise if is_aligned => pieces::Change::Advise(call.args.flags as i32),
            Op::Mlock => pieces::Change::Lock,
            Op::Munlock => pieces::Change::Unlock,
            op => {
                match op {
                    Op::Shmat => self.counts.before_attach(pid, tid),
                    Op::Shmdt => self.counts.before_detach(pid, tid, call.args.address),
                    Op::Munmap if is_aligned => self.counts.before_unmap(pid, tid, range),
                    _ => {}
                }
                return Change::None;
            }
        };
        let leaks = self.counts.before_change(pid, tid, range, change);
        machine.faults.set_altered();
        if let Some((fault, _)) = machine.faults.selecting::<Leak>(attempt).next()
            && !leaks.is_empty()
            && machine.may_misreport(call.object)
            && machine.faults.fire(fault)
        {
            leaks.into_iter().for_each(|(id, amount)| self.leak(machine, fault, id, amount));
        }
        Change::None
    }

    fn show(&mut self, machine: &mut Machine, attempt: &Attempt, answer: &mut Answer) {
        let (Answer::Segment(status), Object::Segment { id, .. }) = (answer, attempt.call.object)
        else {
            return;
        };
        self.corrections.take_if(|(question, _)| *question != machine.question);
        let (_, corrections) =
            self.corrections.get_or_insert_with(|| (machine.question, self.counts.corrections()));
        status.shm_nattch = self.counts.count(id, status.shm_nattch, corrections);
    }

    fn after(&mut self, machine: &mut Machine, attempt: &Attempt, _: &mut Answer) -> Change {
        let Object::Segment { id, .. } = attempt.call.object else { return Change::None };
        for (fault, effect) in machine.faults.selecting(attempt) {
            let Leak::Attach { amount } = effect else { continue };
            if !machine.may_misreport(attempt.call.object) || !machine.faults.fire(fault) {
                continue;
            }
            self.attaches_leaked += 1;
            let extra = match amount.end() - amount.start() {
                0 => 0,
                spread => machine.faults.draw(fault, self.attaches_leaked) % (spread + 1),
            };
            self.leak(machine, fault, id, amount.start() + extra);
        }
        Change::None
    }

    fn on(&mut self, _: &mut Machine, event: Event) -> Change {
        match event {
            Event::Fork { pid, tid } => self.counts.before_fork(pid, tid),
            Event::Exec { pid } => self.counts.forget(pid),
            _ => {}
        }
        Change::None
    }
}

impl Leaks {
    /// The supervisor attaches a segment that has leaked, so that it really survives its removal.
    fn leak(&mut self, machine: &mut Machine, fault: usize, id: i32, amount: u64) {
        let leaked = self.counts.leaked.entry(id).or_default();
        *leaked = leaked.wrapping_add(amount);
        machine.faults.set_altered();
        if amount == 0
            || self.counts.held.contains_key(&id)
            || machine.space.is_foreign(Object::Segment { key: 0, id })
        {
            return;
        }
        match machine.attach_unseen(id, libc::SHM_RDONLY) {
            Ok(attached) => _ = self.counts.held.insert(id, attached),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => {
                machine.report_trouble(fault, format!("cannot hold segment {id}: {error}"))
            }
        }
    }
}
