//! What a kind of fault consists of.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use shmfault_engine::op::Op::{Mmap, Shmat, Store};
use shmfault_engine::op::{Family, Ops};
use shmfault_engine::plan::{Action, Ask};

use super::machine::{Answer, Event, KernelFile, Machine, Remains};
use super::reading::{Draft, KeyList};
use super::{Fault, Selector, Subscriptions};
use crate::outcome::{Call, Object};
use crate::reading::Flaw;
use crate::space::private::Setup;
use crate::space::{Attempt, Change};

/// A kind of fault: the keys that it takes, and the calls that it can concern.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub summary: &'static str,
    /// The calls that it selects among without `call`. Its own keys may change them.
    pub calls: Ops,
    /// The selectors that it takes.
    pub selectors: &'static [&'static str],
    /// The keys that it takes to say when it fires, and how often it must.
    pub triggers: &'static [&'static str],
    /// The calls that `call` may name.
    pub(super) callable: Ops,
    pub(super) keys: KeyList,
    pub(super) read: fn(&Draft) -> Read,
    /// See [`Fault::must_match`].
    pub(crate) must_match: bool,
    /// See [`Fault::needs_shim`].
    pub(super) needs_shim: bool,
    /// Whether `--fault-existing` lets it reach objects that are not the run's.
    pub(crate) is_harmless: bool,
}

pub(super) type Read = Result<(Arc<dyn Effect>, Selector), Flaw>;

impl Kind {
    /// What a kind is unless it says otherwise.
    pub(super) const ANY_CALL: Kind = Kind {
        name: "",
        summary: "",
        calls: Ops::USUAL,
        selectors: &["call", "name", "key", "path", "cmd", "flags", "min_size", "exe", "step"],
        triggers: &["when", "per", "probability", "after", "fires", "enabled"],
        callable: Ops::ALL.without(Ops::family(Family::Cpu)).without(Ops::of(&[Store])),
        keys: KeyList::NONE,
        read: |_| unreachable!("each kind has its own reader"),
        must_match: false,
        needs_shim: false,
        is_harmless: false,
    };

    /// For a kind that only picks a moment, and changes no result.
    pub(super) const ANY_MOMENT: Kind =
        Kind { callable: Ops::ALL.without(Ops::family(Family::Cpu)), ..Kind::ANY_CALL };

    /// For a kind that changes a target's own mappings.
    pub(super) const ON_MAPPINGS: Kind = Kind {
        calls: Ops::of(&[Mmap, Shmat]),
        callable: Ops::of(&[Mmap, Shmat]),
        selectors: &["call", "name", "key", "path", "flags", "min_size", "exe", "step"],
        needs_shim: true,
        ..Kind::ANY_CALL
    };

    /// For a kind that describes the machine as a whole, for all of the run.
    pub(super) const STANDING: Kind =
        Kind { selectors: &[], triggers: &["fires"], ..Kind::ANY_CALL };

    /// Its own keys, beside selectors and triggers.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> + Clone + use<> {
        self.keys.names.iter().map(|name| name.trim_start_matches("r#"))
    }

    /// Every key that a fault of this kind may have.
    pub(super) fn all_keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.keys().chain([self.selectors, self.triggers, &["id"]].into_iter().flatten().copied())
    }

    /// Whether `ctl` can switch it on and off.
    pub(super) fn is_switchable(&self) -> bool {
        self.triggers.contains(&"enabled")
    }
}

/// What one fault does.
pub trait Effect: Any + std::fmt::Debug + Send + Sync {
    /// What the engine is to do on the selected calls, with its value.
    fn action(&self) -> (Action, u64) {
        (Action::Ask, Ask::empty().bits())
    }

    /// Asks for the other calls in which the fault shows.
    fn subscribe(&self, _fault: &Fault, _to: &mut Subscriptions) {}

    /// Says what a private space is to enforce for it.
    fn set_up(&self, _setup: &mut Setup) {}

    /// Called once in a run for each type of effect. They serve all faults of that type.
    fn handlers(&self, _machine: &mut Machine) -> Vec<Box<dyn Handler>> {
        Vec::new()
    }

    /// Why no call came under it, if there is more to say than that.
    fn why_silent(&self, _run: &Silence) -> Option<String> {
        None
    }
}

/// What a run did in which a fault stayed silent.
pub struct Silence<'a> {
    pub call_count: u64,
    /// The calls that came closest to being selected.
    pub nearest: &'a [Call],
}

/// The supervisor's part of an effect, with its state. The methods stand in the order of a call's life.
pub trait Handler: Send {
    fn before_step(&mut self, _machine: &mut Machine, _step: usize) {}

    /// The object that a call is to reach in place of the one that it asks for.
    fn lead(
        &mut self,
        _machine: &mut Machine,
        _attempt: &Attempt,
        _is_made: bool,
    ) -> Option<Object> {
        None
    }

    /// The first handler that changes the call is the last to be asked.
    fn before(&mut self, _machine: &mut Machine, _attempt: &Attempt) -> Change {
        Change::None
    }

    /// The target opens, rewinds or looks for a file under /proc or /sys.
    fn kernel_file(&mut self, _machine: &mut Machine, _attempt: &Attempt, _file: &mut KernelFile) {}

    /// The kernel has refused the call.
    fn failed(&mut self, _machine: &mut Machine, _attempt: &Attempt, _errno: i32) {}

    /// Edits a status that the target is about to see, from a call or in /proc/sysvipc.
    fn show(&mut self, _machine: &mut Machine, _attempt: &Attempt, _answer: &mut Answer) {}

    /// The call has succeeded.
    fn after(
        &mut self,
        _machine: &mut Machine,
        _attempt: &Attempt,
        _answer: &mut Answer,
    ) -> Change {
        Change::None
    }

    fn on(&mut self, _machine: &mut Machine, _event: Event) -> Change {
        Change::None
    }

    /// Work that follows no call. Returns how long it can wait.
    fn tick(&mut self, _machine: &mut Machine) -> Duration {
        Duration::MAX
    }

    /// The run's processes are gone. Afterwards the handler is dropped, and so lets go of all it holds.
    fn finish(&mut self, _machine: &mut Machine, _remains: &mut Remains) {}
}
