//! `remove`: another program removes an object that is in use, after a call or at an interval.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use shmfault_engine::call::Class;
use shmfault_engine::op::{Family, Op, Ops};
use shmfault_engine::plan::{Action, Ask};

use crate::faults::kind::Read;
use crate::faults::machine::{Answer, Machine};
use crate::faults::reading::Draft;
use crate::faults::victim::{self, Victim};
use crate::faults::{Effect, Handler, Kind};
use crate::os::system_v::{self, SHM_DEST};
use crate::outcome::Object;
use crate::reading::{Optional, Word};
use crate::space::{Attempt, Change, object};
use crate::vocabulary::number;

pub const KIND: Kind = Kind {
    name: "remove",
    summary: "the object is removed just after the call, or at an interval",
    keys: Keys::LIST,
    calls: Ops::of(&[Op::Open, Op::Shmget, Op::Semget]),
    callable: victim::USES
        .union(Ops::family(Family::Semaphores))
        .union(Ops::of(&[Op::Msgget, Op::MqOpen])),
    selectors: victim::SELECTORS,
    read,
    ..Kind::ANY_CALL
};

keys! {
    /// An interval at which the matching objects vanish, following no call.
    sweep: Word,
}

#[derive(Debug)]
struct Remove {
    sweep: Option<Duration>,
}

fn read(draft: &Draft) -> Read {
    let sweep = draft.keys::<Keys>()?.sweep.read(number::interval)?;
    if sweep.is_some() {
        let of_calls = ["exe", "step", "flags", "cmd", "min_size"];
        draft.refuse(&of_calls, "`sweep`, which follows no call")?;
    }
    draft.with(Remove { sweep })
}

impl Effect for Remove {
    fn action(&self) -> (Action, u64) {
        (Action::Ask, if self.sweep.is_some() { 0 } else { Ask::AFTER.bits() })
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::new(Removing { began: Instant::now(), last_sweeps: HashMap::new() })]
    }
}

struct Removing {
    began: Instant,
    /// By fault.
    last_sweeps: HashMap<usize, Instant>,
}

impl Handler for Removing {
    fn after(&mut self, machine: &mut Machine, attempt: &Attempt, _: &mut Answer) -> Change {
        for (fault, Remove { sweep }) in machine.faults.selecting(attempt) {
            let Some(victim) = Victim::of(attempt).filter(|_| sweep.is_none()) else { continue };
            let is_marked = matches!(victim.object, Object::Segment { id, .. }
                if system_v::status(Class::Segment, id).is_none_or(|it| it.mode & SHM_DEST != 0));
            if !victim.is_nameless() && !is_marked && victim.fire(machine, fault) {
                let removed = machine.space.remove(&victim.object);
                victim.report(machine, fault, removed);
            }
        }
        Change::None
    }

    fn tick(&mut self, machine: &mut Machine) -> Duration {
        let mut wait = Duration::MAX;
        for (fault, Remove { sweep }) in machine.faults.enabled() {
            let Some(interval) = *sweep else { continue };
            let last = self.last_sweeps.entry(fault).or_insert(self.began);
            if last.elapsed() >= interval {
                *last = Instant::now();
                sweep_once(machine, fault);
            }
            wait = wait.min(interval.saturating_sub(last.elapsed()));
        }
        wait
    }
}

/// Like systemd's RemoveIPC, it spares the segments that are attached.
fn sweep_once(machine: &mut Machine, fault: usize) {
    let rule = machine.faults.rule(fault);
    for found in machine.space.objects() {
        let Some(described) = object::describe(&found) else { continue };
        let family = match found {
            Object::Segment { .. } if object::is_in_use(&found) => continue,
            Object::Segment { .. } => Family::Segment,
            Object::Semaphores { .. } => Family::Semaphores,
            Object::Queue { .. } => Family::Queue,
            Object::NamedQueue(_) => Family::NamedQueue,
            Object::Name(_) | Object::Path(_) | Object::None => Family::File,
        };
        let is_selected = rule.ops.overlaps(Ops::family(family))
            && machine.faults.plan.selects_object(rule, described.object.borrowed());
        if is_selected && machine.faults.fire(fault) {
            let _ = machine.space.remove(&found);
        }
    }
}
