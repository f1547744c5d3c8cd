//! Reading one fault. `--fault` words become the table that a file would have, and go the same way.

use std::ops::RangeInclusive;
use std::path::Path;

use shmfault_engine::trigger::When;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::format::FaultTable;
use super::step::StepNames;
use super::tree::{self, At, Optional, Word};
use super::{Origin, effect, selector};
use crate::scenario::source::{Flaw, read_at_most};
use crate::scenario::{Fault, KINDS, Kind, Step, Trigger};
use crate::vocabulary::{self, number, words};

const MAX_FROM: u64 = 64 << 20;

pub fn fault_in_words(line: &str, steps: &[Step]) -> Result<Fault, String> {
    let (kind, pairs) = words::pairs(line)?;
    if kind.contains('=') || pairs.iter().any(|(key, _)| key == "kind") {
        return Err("the kind comes first and alone, as in `error call=shmget errno=ENOSPC`".into());
    }
    let mut table = DeTable::new();
    // Spans only keep the words in order.
    for (index, (key, value)) in [("kind".into(), kind)].into_iter().chain(pairs).enumerate() {
        let value = if key == "text" { words::unescape_text(&value) } else { value };
        let value = Spanned::new(index..index, DeValue::String(value.into()));
        table.insert(Spanned::new(index..index, key.into()), value);
    }
    let mut reader = FaultReader::new(Origin { folder: Path::new(""), profile: None }, steps);
    reader.read(Spanned::new(0..0, table)).map_err(|flaw| flaw.message)
}

/// A fault whose keys suit its kind, and whose values are yet to be read.
pub struct Draft {
    pub kind: &'static Kind,
    pub table: FaultTable,
    /// The keys that were given, in order.
    keys: Vec<At<String>>,
    offset: usize,
}

impl Draft {
    /// An error about the fault as a whole.
    pub fn flaw(&self, message: impl Into<String>) -> Flaw {
        Flaw::at(self.offset, message)
    }

    /// An error about one key.
    pub fn flaw_at(&self, key: &str, message: impl Into<String>) -> Flaw {
        let given = self.keys.iter().find(|given| given.value == key);
        Flaw::at(given.map_or(self.offset, |given| given.offset), message)
    }

    /// The value of a key that must be there.
    pub fn need<T>(&self, key: &str, value: Option<T>) -> Result<T, Flaw> {
        value.ok_or_else(|| self.flaw(format!("this `{}` fault needs `{key}`", self.kind.name)))
    }

    /// For a kind that does nothing without one of its own keys.
    pub fn needs_a_key(&self) -> Flaw {
        let Kind { name, keys, .. } = self.kind;
        self.flaw(format!("`{name}` needs at least one of {}", keys.join(", ")))
    }

    /// Refuses keys that the kind has, but that mean nothing beside `setting`.
    pub fn refuse(&self, keys: &[&str], setting: &str) -> Result<(), Flaw> {
        match self.keys.iter().find(|key| keys.contains(&key.value.as_str())) {
            Some(key) => Err(key.flaw(format!("`{}` makes no sense with {setting}", key.value))),
            None => Ok(()),
        }
    }
}

/// Reads the faults of one file.
pub struct FaultReader<'a> {
    origin: Origin<'a>,
    steps: &'a [Step],
    step_names: StepNames,
    from_bytes: u64,
}

impl<'a> FaultReader<'a> {
    pub fn new(origin: Origin<'a>, steps: &'a [Step]) -> Self {
        FaultReader { origin, steps, step_names: StepNames::of(steps), from_bytes: 0 }
    }

    /// The fault has no place yet, and an empty id unless the user gave one.
    pub fn read(&mut self, table: Spanned<DeTable<'_>>) -> Result<Fault, Flaw> {
        let (draft, words) = draft(table)?;
        let (effect, selector) = effect::read(&draft, self)?;
        let Draft { kind, table, .. } = &draft;
        let optional = kind.is_standing() || self.origin.profile.is_some();
        Ok(Fault {
            id: table.id.read(fault_id)?.unwrap_or_default(),
            words,
            profile: self.origin.profile.map(Into::into),
            place: None,
            enabled: table.enabled.read(number::switch)?.unwrap_or(true),
            selector: selector::with_processes(selector, table, |word| self.step(word))?,
            trigger: Trigger {
                when: table.when.read(number::when)?.unwrap_or(When::ALWAYS),
                probability: table.probability.read(number::fraction)?.unwrap_or(1.0),
                after: table.after.read(number::duration)?.unwrap_or_default(),
            },
            fires: table.fires.read(fires)?.unwrap_or(u64::from(!optional)..=u64::MAX),
            effect,
        })
    }

    fn step(&self, word: &str) -> Result<usize, String> {
        if self.origin.profile.is_some() {
            return Err("a profile knows no steps; select by `exe`".into());
        }
        self.step_names.find(word, self.steps)
    }

    /// The contents of the file that `from` names.
    pub fn contents(&mut self, from: &Word) -> Result<Vec<u8>, Flaw> {
        let path = self.origin.folder.join(from.text());
        let bytes = read_at_most(&path, MAX_FROM).map_err(|error| {
            from.flaw(format!("{}: {error}", vocabulary::excerpt(&path.to_string_lossy())))
        })?;
        self.from_bytes += bytes.len() as u64;
        if self.from_bytes > MAX_FROM {
            return Err(from.flaw(format!("`from` files may hold {} MiB in all", MAX_FROM >> 20)));
        }
        Ok(bytes)
    }
}

/// Checks the keys against the kind, and writes the fault as words.
fn draft(table: Spanned<DeTable<'_>>) -> Result<(Draft, String), Flaw> {
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut keys: Vec<At<String>> = (entries.iter())
        .map(|(key, _)| At { value: key.get_ref().to_string(), offset: key.span().start })
        .collect();
    let is_a_key = |key: &str| KINDS.iter().flat_map(Kind::all_keys).any(|known| known == key);
    let Some(kind) = table.get_ref().get("kind") else {
        return Err(match keys.iter().find(|key| !is_a_key(&key.value)) {
            Some(key) => key.flaw(vocabulary::unknown("key", &key.value, ["kind"])),
            None => Flaw::at(table.span().start, "a fault needs a `kind`"),
        });
    };
    let offset = kind.span().start;
    let kinds = KINDS.iter().map(|kind| (kind.name, kind));
    let kind = vocabulary::choose("kind", &joined(kind.get_ref()).replace('_', "-"), kinds)
        .map_err(|message| Flaw::at(offset, message))?;
    keys.retain(|key| key.value != "kind");
    if let Some(key) = keys.iter().find(|key| !kind.all_keys().any(|known| known == key.value)) {
        return Err(key.flaw(if is_a_key(&key.value) {
            let known = kind.all_keys().collect::<Vec<_>>().join(", ");
            format!("`{}` makes no sense for `{}`, which takes {known}", key.value, kind.name)
        } else {
            vocabulary::unknown("key", &key.value, kind.all_keys())
        }));
    }
    let mut line = kind.name.to_string();
    for (key, value) in entries.iter().filter(|(key, _)| key.get_ref() != "kind") {
        let value = joined(value.get_ref());
        let value = if key.get_ref() == "text" { words::escape_text(&value) } else { value };
        line.extend([" ", key.get_ref(), "=", &words::quote(&value)]);
    }
    Ok((Draft { kind, keys, offset, table: tree::deserialize(table)? }, line))
}

/// A value as one word, with commas between the items of a list.
fn joined(value: &DeValue<'_>) -> String {
    match value.as_array() {
        Some(list) => list.iter().map(|item| joined(item.get_ref())).collect::<Vec<_>>().join(","),
        None => value.as_str().unwrap_or_default().into(),
    }
}

fn fault_id(word: &str) -> Result<String, String> {
    if ["any", "none"].iter().any(|reserved| reserved.eq_ignore_ascii_case(word)) {
        return Err(format!("`{word}` cannot be an id: call patterns give it a meaning"));
    }
    super::id(word)
}

fn fires(word: &str) -> Result<RangeInclusive<u64>, String> {
    if word.eq_ignore_ascii_case("any") {
        return Ok(0..=u64::MAX);
    }
    number::range(word).map_err(|why| format!("{why}, or \"any\""))
}
