//! A scenario file as flat tables, which can be varied and written out again.

use std::fmt::{self, Display};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Dotted keys and their values, both in TOML.
#[derive(Clone, Default)]
pub(super) struct Table(Vec<(String, String)>);

impl Table {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, key: &str, toml: impl Display) {
        match self.0.iter_mut().find(|(own, _)| own == key) {
            Some((_, value)) => *value = toml.to_string(),
            None => self.0.push((key.into(), toml.to_string())),
        }
    }

    pub fn set_text(&mut self, key: &str, text: &str) {
        self.set(key, quote(text));
    }

    /// Removes each of `keys`, and all below it.
    pub fn remove(&mut self, keys: &[&str]) {
        let is_below = |own: &str, key: &&str| {
            own.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.0.retain(|(own, _)| !keys.iter().any(|key| is_below(own, key)));
    }

    pub fn prepend(&mut self, other: Table) {
        self.0.splice(0..0, other.0);
    }

    pub fn put_first(&mut self, key: &str, text: &str) {
        self.remove(&[key]);
        self.0.insert(0, (key.into(), quote(text)));
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))
    }
}

fn quote(text: &str) -> String {
    toml::Value::from(text).to_string()
}

pub(super) fn list<S: AsRef<str>>(texts: impl IntoIterator<Item = S>) -> String {
    let quoted: Vec<_> = texts.into_iter().map(|text| quote(text.as_ref())).collect();
    format!("[{}]", quoted.join(", "))
}

/// A scenario file in the making.
#[derive(Clone, Default)]
pub(super) struct Script {
    pub top: Table,
    pub faults: Vec<Table>,
    pub steps: Vec<Table>,
    pub leaks: Option<String>,
}

impl Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.top.fmt(f)?;
        self.faults.iter().try_for_each(|fault| write!(f, "\n[[fault]]\n{fault}"))?;
        self.steps.iter().try_for_each(|step| write!(f, "\n[[step]]\n{step}"))?;
        self.leaks.iter().try_for_each(|leaks| write!(f, "\n[expect]\nleaks = {leaks}\n"))
    }
}

pub(super) fn items(value: Option<Spanned<DeValue<'_>>>) -> Vec<DeValue<'_>> {
    match value.map(Spanned::into_inner) {
        Some(DeValue::Array(items)) => items.into_iter().map(Spanned::into_inner).collect(),
        other => Vec::from_iter(other),
    }
}

/// Keys keep their order, and numbers and strings their spelling.
pub(super) fn flatten(source: &str, table: &DeTable) -> Table {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut flat = Vec::new();
    for (key, value) in entries {
        let key = key.get_ref();
        let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let key = if is_bare { key.to_string() } else { quote(key) };
        match value.get_ref().as_table().map(|inner| flatten(source, inner).0) {
            Some(inner) => {
                flat.extend(inner.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)))
            }
            None => flat.push((key, inline(source, value))),
        }
    }
    Table(flat)
}

pub(super) fn inline(source: &str, value: &Spanned<DeValue>) -> String {
    match value.get_ref() {
        DeValue::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| inline(source, item)).collect();
            format!("[{}]", items.join(", "))
        }
        DeValue::Table(table) => {
            let pairs = flatten(source, table).0.into_iter();
            let pairs: Vec<_> = pairs.map(|(key, value)| format!("{key} = {value}")).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        _ => source[value.span()].into(),
    }
}
