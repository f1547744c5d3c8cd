//! Reading one fault. `--fault` words become the table that a file would have, and go the same way.

#[macro_use]
mod keys;

mod draft;
mod selector;

use std::cell::Cell;
use std::path::Path;

use shmfault_engine::trigger::When;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub use self::draft::Draft;
pub use self::keys::{KeyList, Schema};
use super::fault::Core;
use super::{Fault, KINDS, Kind, Trigger};
use crate::reading::{self, At, Flaw, Optional};
use crate::vocabulary::{self, number, words};

/// Finds the index of the step that a word names.
type FindStep<'a> = &'a dyn Fn(&str) -> Result<usize, String>;

/// Reads the faults of one file.
pub struct FaultReader<'a> {
    /// What `from` is relative to.
    folder: &'a Path,
    profile: Option<&'a str>,
    find_step: FindStep<'a>,
    from_bytes: Cell<u64>,
}

impl<'a> FaultReader<'a> {
    pub fn new(folder: &'a Path, profile: Option<&'a str>, find_step: FindStep<'a>) -> Self {
        FaultReader { folder, profile, find_step, from_bytes: Cell::new(0) }
    }

    /// Reads `KIND key=value ...`.
    pub fn read_words(&self, line: &str) -> Result<Fault, String> {
        let (kind, pairs) = words::pairs(line)?;
        if kind.contains('=') || pairs.iter().any(|(key, _)| key == "kind") {
            return Err(
                "the kind comes first and alone, as in `error call=shmget errno=ENOSPC`".into()
            );
        }
        let mut table = DeTable::new();
        // Spans only keep the words in order.
        for (index, (key, value)) in [("kind".into(), kind)].into_iter().chain(pairs).enumerate() {
            let value = if key == "text" { words::unescape_text(&value) } else { value };
            let value = Spanned::new(index..index, DeValue::String(value.into()));
            table.insert(Spanned::new(index..index, key.into()), value);
        }
        self.read(Spanned::new(0..0, table)).map_err(|flaw| flaw.message)
    }

    /// The fault has no place yet, and an empty id unless the user gave one.
    pub fn read(&self, table: Spanned<DeTable<'_>>) -> Result<Fault, Flaw> {
        let (draft, words) = draft(table, self)?;
        let Draft { kind, common, .. } = &draft;
        let (effect, selector) = (kind.read)(&draft)?;
        // A kind with no `when` describes the machine, as a profile does.
        let need_not_fire = !kind.triggers.contains(&"when") || self.profile.is_some();
        let fires = common.fires.read(number::range_or_any)?;
        Ok(Fault {
            id: common.id.read(fault_id)?.unwrap_or_default(),
            profile: self.profile.map(Into::into),
            place: None,
            enabled: common.enabled.read(number::switch)?.unwrap_or(true),
            selector: selector::with_processes(selector, common, |word| self.step(word))?,
            trigger: Trigger {
                when: common.when.read(number::when)?.unwrap_or(When::ALWAYS),
                is_per_process: common
                    .per
                    .read(|word| {
                        vocabulary::choose("count", word, [("run", false), ("process", true)])
                    })?
                    .unwrap_or(false),
                probability: common.probability.read(number::fraction)?.unwrap_or(1.0),
                after: common.after.read(number::duration)?.unwrap_or_default(),
            },
            must_match: kind.must_match && self.profile.is_none() && fires != Some(0..=u64::MAX),
            fires: fires.unwrap_or(u64::from(!need_not_fire)..=u64::MAX),
            core: Core { kind, effect, words, folder: self.folder.into() },
        })
    }

    fn step(&self, word: &str) -> Result<usize, String> {
        if self.profile.is_some() {
            return Err("a profile knows no steps; select by `exe`".into());
        }
        (self.find_step)(word)
    }
}

/// Checks the keys against the kind, and writes the fault as words.
fn draft<'a>(
    table: Spanned<DeTable<'a>>,
    reader: &'a FaultReader,
) -> Result<(Draft<'a>, String), Flaw> {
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
    let common = reading::deserialize(table.clone())?;
    Ok((Draft { kind, common, table, given: keys, offset, reader }, line))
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
    id(word)
}

/// The id of a step or a fault, which must be fit for lists, words and command lines.
pub fn id(word: &str) -> Result<String, String> {
    let unfit = |c: char| c == ',' || c.is_control();
    if word.is_empty() || word.len() > 255 || word.contains(unfit) || word.trim() != word {
        return Err(
            "an id is 1 to 255 bytes, with no comma, control character or outer blank".into()
        );
    }
    Ok(word.into())
}

/// The byte with these two hex digits.
pub fn hex_byte(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}
