//! `collide` with a peer: different names or keys lead to one real object.

use std::collections::HashMap;

use shmfault_engine::call::{Object, SEMAPHORE_PREFIX};
use shmfault_engine::op::Op;

use super::{Asked, Machine};
use crate::scenario::Effect;

#[derive(Default)]
pub struct Collisions {
    /// For each fault and class of object, the one that all become.
    first: HashMap<(usize, Class), Moved>,
    /// For each fault and each name or key that it has seen, whether that is moved.
    decided: HashMap<(usize, Moved), bool>,
}

/// Only objects of one class can stand in for each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Class {
    File,
    NamedSemaphore,
    Segment,
    Semaphores,
}

/// The object that a call is led to: a name, or a key and an id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Moved {
    Name(Vec<u8>),
    Segment(i32, i32),
    Semaphores(i32, i32),
}

impl Moved {
    pub fn object(&self) -> Object<'_> {
        match *self {
            Moved::Name(ref name) => Object::Name(name),
            Moved::Segment(key, id) => Object::Segment { key, id },
            Moved::Semaphores(key, id) => Object::Semaphores { key, id },
        }
    }

    /// The name or key that a call asks for, if it could be led elsewhere.
    fn asked_for(asked: Asked) -> Option<(Moved, Class)> {
        match (asked.call.op, asked.call.object) {
            _ if asked.is_by_handle() || !asked.call.object.has_owner() => None,
            _ if asked.call.object.is_private() => None,
            (Op::Shmget, Object::Segment { key, .. }) => {
                Some((Moved::Segment(key, -1), Class::Segment))
            }
            (Op::Semget, Object::Semaphores { key, .. }) => {
                Some((Moved::Semaphores(key, -1), Class::Semaphores))
            }
            (_, Object::Name(name)) => Some((
                Moved::Name(name.to_vec()),
                if name.starts_with(SEMAPHORE_PREFIX) {
                    Class::NamedSemaphore
                } else {
                    Class::File
                },
            )),
            _ => None,
        }
    }

    fn given(name: &Option<String>, key: Option<i32>, class: Class) -> Option<Moved> {
        let name = name.as_ref().map(String::as_bytes);
        Some(match class {
            Class::File => Moved::Name(name?.to_vec()),
            Class::NamedSemaphore => Moved::Name(
                [SEMAPHORE_PREFIX, name?.strip_prefix(SEMAPHORE_PREFIX).or(name)?].concat(),
            ),
            Class::Segment => Moved::Segment(key?, -1),
            Class::Semaphores => Moved::Semaphores(key?, -1),
        })
    }
}

impl Machine {
    /// Where a call that is about to be made has to go instead.
    pub(super) fn collide(&mut self, asked: Asked) -> Option<Moved> {
        self.faults.of_kind("collide").next()?;
        let (own, class) = Moved::asked_for(asked)
            .filter(|_| !self.temporary_names.contains(asked.call.object))?;
        // Seccomp sees `sem_open` give a semaphore its name by a link.
        let op = if (asked.call.op, class) == (Op::Rename, Class::NamedSemaphore) {
            Op::Open
        } else {
            asked.call.op
        };
        for (fault, effect) in self.faults.of_kind("collide") {
            let Effect::Collide { onto_name, onto_key } = effect else { continue };
            let rule = self.faults.rule(fault);
            let is_selected =
                rule.ops.contains(op) && self.faults.plan.selects(rule, &asked.call, &asked.caller);
            // A program that tidies up before it opens reaches its peer's object, too.
            let tidies = asked.call.op == Op::Unlink
                && rule.ops.contains(Op::Open)
                && self.faults.concerns(fault, asked.call.object, &asked.caller);
            if !(is_selected || tidies)
                || self.collisions.decided.contains_key(&(fault, own.clone()))
                || !self.may_change(asked.call.object)
            {
                continue;
            }
            let known = self
                .collisions
                .first
                .get(&(fault, class))
                .cloned()
                .or_else(|| Moved::given(onto_name, *onto_key, class));
            let Some(first) = known.or_else(|| is_selected.then(|| own.clone())) else { continue };
            let is_moved =
                first != own && self.may_change(first.object()) && self.faults.fire(fault);
            self.collisions.first.insert((fault, class), first);
            self.collisions.decided.insert((fault, own.clone()), is_moved);
        }
        self.collided(asked)
    }

    /// Where a call went instead.
    pub(super) fn collided(&mut self, asked: Asked) -> Option<Moved> {
        let (own, class) =
            (!self.collisions.decided.is_empty()).then(|| Moved::asked_for(asked))??;
        let is_moving = |fault: &usize| {
            self.collisions.decided.get(&(*fault, own.clone())) == Some(&true)
                && self.faults.concerns(*fault, asked.call.object, &asked.caller)
        };
        let fault = self.faults.of_kind("collide").map(|(fault, _)| fault).find(is_moving)?;
        self.faults.mark(fault);
        Some(match (self.collisions.first.get(&(fault, class))?.clone(), asked.call.object) {
            (Moved::Segment(first, _), Object::Segment { key, id }) => {
                self.show_own_key(asked.pid, super::ledger::Owned::Segment(id), key);
                Moved::Segment(first, id)
            }
            (Moved::Semaphores(first, _), Object::Semaphores { key, id }) => {
                self.show_own_key(asked.pid, super::ledger::Owned::Semaphores(id), key);
                Moved::Semaphores(first, id)
            }
            (name, _) => name,
        })
    }
}
