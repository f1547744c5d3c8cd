//! `collide`: different names or keys lead to one real object, or a name is a live stranger's.

use std::collections::HashMap;
use std::sync::Arc;

use shmfault_engine::call::{Object as Borrowed, SEMAPHORE_PREFIX};
use shmfault_engine::glob;
use shmfault_engine::op::{Op, Ops};
use shmfault_engine::plan::Ask;

use crate::faults::kind::Read;
use crate::faults::machine::Machine;
use crate::faults::plants::{self, Holder, LOOKUPS};
use crate::faults::reading::Draft;
use crate::faults::{Effect, Fault, Glob, Handler, Kind, Silence, Subscriptions};
use crate::outcome::Object;
use crate::reading::{Many, Optional, Word};
use crate::space::Attempt;
use crate::vocabulary::{choose, number};

pub const KIND: Kind = Kind {
    name: "collide",
    summary: "names or keys collide, with a peer's or with a stranger's live object",
    keys: Keys::LIST,
    calls: LOOKUPS,
    callable: LOOKUPS,
    selectors: plants::SELECTORS,
    read,
    ..Kind::ANY_CALL
};

keys! {
    /// "peer" (default) or "stranger".
    with: Word,
    /// The name or key that all matching ones become.
    onto: Word,
    /// The size of the stranger's object.
    size: Word,
    /// "garbage", "zero" or a byte.
    fill: Word,
    /// Patches as OFFSET:HEX, such as "64:01".
    bytes: Many,
    /// A file with the contents.
    from: Word,
    /// Permissions in octal.
    mode: Word,
    /// "self" (default) or "other".
    owner: Word,
}

/// A collision with a peer. `onto` is a name or a key, as the selector is.
#[derive(Debug, Default)]
struct Collide {
    onto_name: Option<String>,
    onto_key: Option<i32>,
}

fn read(draft: &Draft) -> Read {
    let keys: Keys = draft.keys()?;
    let party = |word: &str| choose("party", word, [("peer", false), ("stranger", true)]);
    if keys.with.read(party)? == Some(true) {
        draft.refuse(&["onto"], "with=stranger")?;
        return plants::read(draft, Holder::Stranger);
    }
    draft.refuse(plants::Keys::LIST.names, "a peer, who makes the object; add with=stranger")?;
    let selector = plants::lookups(draft, LOOKUPS)?;
    let mut effect = Collide::default();
    match &keys.onto {
        None => {}
        Some(onto) if selector.ops == Ops::of(&[Op::Open]) => {
            effect.onto_name = Some(onto.read(plain_name)?);
        }
        Some(onto) if !selector.ops.contains(Op::Open) => {
            effect.onto_key = Some(onto.read(shared_key)?);
        }
        Some(onto) => return Err(onto.flaw("`onto` needs `name` or `key`, to say which it is")),
    }
    Ok((Arc::new(effect), selector))
}

fn shared_key(word: &str) -> Result<i32, String> {
    match number::key(word)? {
        libc::IPC_PRIVATE => Err(plants::KEY_IS_PRIVATE.into()),
        key => Ok(key),
    }
}

fn plain_name(word: &str) -> Result<String, String> {
    let Glob { pattern, negated } = Glob::name(word)?;
    let is_one_name = glob::is_literal(pattern.as_bytes()) && !negated;
    if !is_one_name || pattern.contains('/') || pattern == "." || pattern == ".." {
        return Err("`onto` must be one plain name directly under /dev/shm".into());
    }
    Ok(pattern)
}

impl Effect for Collide {
    fn subscribe(&self, fault: &Fault, to: &mut Subscriptions) {
        let by_name = if fault.selects_op(Op::Open) { plants::BY_NAME } else { Ops::NONE };
        to.ask_about(fault.selector.same_objects(fault.selector.ops.union(by_name)), Ask::BOTH);
        to.show_statuses(fault.selector.ops);
    }

    fn handlers(&self, _: &mut Machine) -> Vec<Box<dyn Handler>> {
        vec![Box::<Collisions>::default()]
    }

    fn why_silent(&self, run: &Silence) -> Option<String> {
        (run.call_count > 0).then(|| "no second name or key matched, so nothing collided".into())
    }
}

/// Only objects of one sort can stand in for each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sort {
    File,
    NamedSemaphore,
    Segment,
    Semaphores,
}

impl Sort {
    /// That of the object that a call asks for, if it could be led elsewhere.
    fn of(attempt: &Attempt) -> Option<Sort> {
        let call = attempt.call;
        match (call.op, call.object) {
            _ if call.is_by_handle() || !call.object.has_owner() || call.object.is_private() => {
                None
            }
            (Op::Shmget, _) => Some(Sort::Segment),
            (Op::Semget, _) => Some(Sort::Semaphores),
            (_, Borrowed::Name(name)) if name.starts_with(SEMAPHORE_PREFIX) => {
                Some(Sort::NamedSemaphore)
            }
            (_, Borrowed::Name(_)) => Some(Sort::File),
            _ => None,
        }
    }
}

impl Collide {
    fn onto(&self, sort: Sort) -> Option<Object> {
        let name = self.onto_name.as_ref().map(String::as_bytes);
        Some(match sort {
            Sort::File => Object::Name(name?.to_vec()),
            Sort::NamedSemaphore => {
                let bare = name?.strip_prefix(SEMAPHORE_PREFIX).or(name)?;
                Object::Name([SEMAPHORE_PREFIX, bare].concat())
            }
            Sort::Segment => Object::Segment { key: self.onto_key?, id: -1 },
            Sort::Semaphores => Object::Semaphores { key: self.onto_key?, id: -1 },
        })
    }
}

#[derive(Default)]
struct Collisions {
    /// For each fault and sort of object, the one that all become.
    first: HashMap<(usize, Sort), Object>,
    /// For each fault and each name or key that it has seen, whether that is moved.
    is_moved: HashMap<(usize, Object), bool>,
}

impl Collisions {
    /// Decides, at the first use of a name or key, whether it is to be moved.
    fn decide(&mut self, machine: &mut Machine, attempt: &Attempt, own: &Object, sort: Sort) {
        let call = attempt.call;
        // The tracer sees `sem_open` give a semaphore its name by a link.
        let op =
            if (call.op, sort) == (Op::Rename, Sort::NamedSemaphore) { Op::Open } else { call.op };
        for (fault, effect) in machine.faults.enabled::<Collide>() {
            let rule = machine.faults.rule(fault);
            let is_selected =
                rule.ops.contains(op) && machine.faults.plan.selects(rule, &call, &attempt.caller);
            // A program that tidies up before it opens reaches its peer's object, too.
            let tidies = call.op == Op::Unlink
                && rule.ops.contains(Op::Open)
                && machine.faults.concerns(fault, attempt);
            if !(is_selected || tidies)
                || self.is_moved.contains_key(&(fault, own.clone()))
                || !machine.may_change(call.object)
            {
                continue;
            }
            let known = self.first.get(&(fault, sort)).cloned().or_else(|| effect.onto(sort));
            let Some(first) = known.or_else(|| is_selected.then(|| own.clone())) else { continue };
            let is_moved =
                first != *own && machine.may_change(first.borrowed()) && machine.faults.fire(fault);
            self.first.insert((fault, sort), first);
            self.is_moved.insert((fault, own.clone()), is_moved);
        }
    }
}

impl Handler for Collisions {
    fn lead(&mut self, machine: &mut Machine, attempt: &Attempt, is_made: bool) -> Option<Object> {
        let sort = Sort::of(attempt)?;
        let own = Object::from(attempt.call.object).by_key();
        if !is_made && !machine.temporary_names.contains(attempt.call.object) {
            self.decide(machine, attempt, &own, sort);
        }
        let (fault, _) = machine.faults.enabled::<Collide>().find(|(fault, _)| {
            self.is_moved.get(&(*fault, own.clone())) == Some(&true)
                && machine.faults.concerns(*fault, attempt)
        })?;
        machine.faults.mark(fault);
        let first = self.first.get(&(fault, sort))?;
        let (Some((class, first_key, _)), Some((_, own_key, id))) =
            (first.borrowed().system_v(), attempt.call.object.system_v())
        else {
            return Some(first.clone());
        };
        machine.disguises.set_key(attempt.pid, class.object(0, id).into(), own_key);
        machine.faults.set_altered();
        Some(class.object(first_key, id).into())
    }
}
