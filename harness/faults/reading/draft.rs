//! A fault whose keys suit its kind, and whose values are yet to be read.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use shmfault_engine::op::Ops;
use toml::Spanned;
use toml::de::DeTable;

use super::keys::Keys;
use super::{FaultReader, selector};
use crate::faults::kind::Read;
use crate::faults::{Effect, Kind, Selector};
use crate::reading::{self, At, Flaw, Word, read_at_most};
use crate::vocabulary;

const MAX_FROM: u64 = 64 << 20;

pub struct Draft<'a> {
    pub kind: &'static Kind,
    /// The selectors and triggers.
    pub common: Keys,
    pub(super) table: Spanned<DeTable<'a>>,
    /// The keys that were given, in order.
    pub(super) given: Vec<At<String>>,
    pub(super) offset: usize,
    pub(super) reader: &'a FaultReader<'a>,
}

impl Draft<'_> {
    /// The kind's own keys.
    pub fn keys<K: DeserializeOwned>(&self) -> Result<K, Flaw> {
        reading::deserialize(self.table.clone())
    }

    /// Completes a fault that selects among its kind's usual calls.
    pub fn with(&self, effect: impl Effect) -> Read {
        self.on_calls(self.kind.calls, effect)
    }

    /// Completes a fault that, without `call`, selects among `calls`.
    pub fn on_calls(&self, calls: Ops, effect: impl Effect) -> Read {
        Ok((Arc::new(effect), self.selector(calls, &[])?))
    }

    /// `narrowings` gives, for some of the kind's own keys, the only calls that they can apply to.
    pub fn selector(
        &self,
        calls: Ops,
        narrowings: &[selector::Narrowing],
    ) -> Result<Selector, Flaw> {
        selector::read(self, calls, narrowings)
    }

    /// An error about the fault as a whole.
    pub fn flaw(&self, message: impl Into<String>) -> Flaw {
        Flaw::at(self.offset, message)
    }

    /// An error about one key.
    pub fn flaw_at(&self, key: &str, message: impl Into<String>) -> Flaw {
        let given = self.given.iter().find(|given| given.value == key);
        Flaw::at(given.map_or(self.offset, |given| given.offset), message)
    }

    /// The value of a key that must be there.
    pub fn need<T>(&self, key: &str, value: Option<T>) -> Result<T, Flaw> {
        value.ok_or_else(|| self.flaw(format!("this `{}` fault needs `{key}`", self.kind.name)))
    }

    /// For a kind that does nothing without one of its own keys.
    pub fn needs_a_key(&self) -> Flaw {
        let keys = self.kind.keys().collect::<Vec<_>>().join(", ");
        self.flaw(format!("`{}` needs at least one of {keys}", self.kind.name))
    }

    /// Refuses keys that the kind has, but that mean nothing beside `setting`.
    pub fn refuse(&self, keys: &[&str], setting: &str) -> Result<(), Flaw> {
        match self.given.iter().find(|key| keys.contains(&key.value.as_str())) {
            Some(key) => Err(key.flaw(format!("`{}` makes no sense with {setting}", key.value))),
            None => Ok(()),
        }
    }

    /// The contents of the file that `from` names.
    pub fn contents(&self, from: &Word) -> Result<Vec<u8>, Flaw> {
        let path = self.reader.folder.join(from.text());
        let bytes = read_at_most(&path, MAX_FROM).map_err(|error| {
            from.flaw(format!("{}: {error}", vocabulary::excerpt(&path.to_string_lossy())))
        })?;
        self.reader.from_bytes.update(|read| read + bytes.len() as u64);
        if self.reader.from_bytes.get() > MAX_FROM {
            return Err(from.flaw(format!("`from` files may hold {} MiB in all", MAX_FROM >> 20)));
        }
        Ok(bytes)
    }
}
