//! A fault, checked and with its defaults filled in.

use std::any::Any;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use shmfault_engine::op::{Op, Ops, Traits};
use shmfault_engine::plan::Action;
use shmfault_engine::trigger::When;

use super::{Effect, FaultReader, Kind, Selector};
use crate::outcome::Place;

/// One way in which the machine misbehaves.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fault {
    /// The user's `id`, or else the kind's name, numbered if the scenario has several of the kind.
    pub id: String,
    /// The profile that it came from.
    pub profile: Option<String>,
    pub place: Option<Place>,
    pub enabled: bool,
    pub selector: Selector,
    pub trigger: Trigger,
    /// How often it must fire.
    pub fires: RangeInclusive<u64>,
    /// Whether some call must come under it, even if it need not fire.
    pub must_match: bool,
    pub(super) core: Core,
}

/// Which of the selected calls a fault fires on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    #[serde(with = "WhenFields")]
    pub when: When,
    pub is_per_process: bool,
    pub probability: f64,
    pub after: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "When")]
struct WhenFields {
    first: u64,
    last: u64,
    every: u64,
}

/// The part of a fault that only its kind understands.
#[derive(Clone, Debug)]
pub(super) struct Core {
    pub kind: &'static Kind,
    pub effect: Arc<dyn Effect>,
    pub words: String,
    /// What a `from` among the words is relative to.
    pub folder: PathBuf,
}

impl Fault {
    pub fn kind(&self) -> &'static Kind {
        self.core.kind
    }

    /// The fault as `--fault` words.
    pub fn words(&self) -> &str {
        &self.core.words
    }

    /// What it does, in a form that only tells one effect from another.
    #[doc(hidden)]
    pub fn effect_in_full(&self) -> String {
        format!("{:?}", self.core.effect)
    }

    pub(crate) fn effect(&self) -> &dyn Effect {
        &*self.core.effect
    }

    pub(super) fn effect_as<E: Effect>(&self) -> Option<&E> {
        (self.effect() as &dyn Any).downcast_ref()
    }

    /// The name of what the tracer cannot deliver of it, as that runs nothing inside a target.
    pub(crate) fn needs_shim(&self) -> Option<&'static str> {
        let unseen = self.selector.ops.intersection(Ops::with(Traits::IN_LIBC)).iter().next();
        self.core.kind.needs_shim.then_some(self.core.kind.name).or(unseen.map(Op::name))
    }

    pub(crate) fn is_pause(&self) -> bool {
        matches!(self.effect().action().0, Action::PauseBefore | Action::PauseAfter)
    }

    pub(crate) fn selects_op(&self, op: Op) -> bool {
        self.selector.ops.contains(op)
    }
}

/// On its way to a supervisor that is a fresh program, an effect is its words.
impl Serialize for Core {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        (&self.words, self.folder.as_os_str()).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Core {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Core, D::Error> {
        let (words, folder): (String, std::ffi::OsString) = Deserialize::deserialize(from)?;
        let fault = FaultReader::new(folder.as_ref(), None, &|_| Ok(0)).read_words(&words);
        fault.map(|fault| fault.core).map_err(serde::de::Error::custom)
    }
}
