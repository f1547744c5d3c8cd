//! A scenario file as tables, which can be varied and written out again.

use std::fmt::{self, Display};
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, TableLike, TomlError, Value};

/// The keys under one heading. A key such as `expect.exit` is a path.
#[derive(Clone, Default)]
pub(super) struct Table(toml_edit::Table);

impl Table {
    /// A copy in dotted keys, without comments. Numbers and strings keep their spelling.
    pub fn copy_of(original: &dyn TableLike) -> Table {
        let mut copy = toml_edit::Table::new();
        for (key, item) in original.iter() {
            if let Some(inner) = item.as_table_like() {
                copy.insert(key, dotted(Table::copy_of(inner).0));
            } else if let Ok(value) = item.clone().into_value() {
                copy.insert(key, on_one_line(value).into());
            }
        }
        Table(copy)
    }

    pub fn get(&self, path: &str) -> Option<&Item> {
        let mut keys = path.split('.');
        let outermost = self.0.get(keys.next()?)?;
        keys.try_fold(outermost, |item, key| item.get(key))
    }

    pub fn set(&mut self, path: &str, value: impl Into<Value>) {
        let (table, key) = self.holder_of(path);
        table.insert(key, toml_edit::value(value));
    }

    /// Removes each of `paths`, and all below it.
    pub fn remove(&mut self, paths: &[&str]) {
        for path in paths {
            if self.get(path).is_some() {
                let (table, key) = self.holder_of(path);
                table.remove(key);
            }
        }
    }

    pub fn prepend(&mut self, mut first: Table) {
        first.0.extend(std::mem::take(&mut self.0));
        *self = first;
    }

    pub fn put_first(&mut self, key: &str, text: &str) {
        self.remove(&[key]);
        self.prepend(Table(toml_edit::Table::from_iter([(key, text)])));
    }

    /// The table that holds the last key of `path`, made if need be, and that key.
    fn holder_of<'a>(&mut self, path: &'a str) -> (&mut toml_edit::Table, &'a str) {
        let (mut table, mut rest) = (&mut self.0, path);
        while let Some((key, below)) = rest.split_once('.') {
            if !table.contains_table(key) {
                table.insert(key, dotted(toml_edit::Table::new()));
            }
            table = table[key].as_table_mut().expect("it has just been made a table");
            rest = below;
        }
        (table, rest)
    }
}

fn dotted(mut table: toml_edit::Table) -> Item {
    table.set_dotted(true);
    Item::Table(table)
}

/// Drops the comments and line breaks around and within `value`.
fn on_one_line(mut value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(on_one_line).collect(),
        Value::InlineTable(table) => {
            table.into_iter().map(|(key, value)| (key, on_one_line(value))).collect()
        }
        _ => {
            value.decor_mut().clear();
            value
        }
    }
}

pub(super) fn list<S: AsRef<str>>(texts: impl IntoIterator<Item = S>) -> Array {
    texts.into_iter().map(|text| Value::from(text.as_ref())).collect()
}

/// TOML's integers end at 63 bits. A scenario reads a larger one from a string just as well.
pub(super) fn number(number: u64) -> Value {
    i64::try_from(number).map_or_else(|_| number.to_string().into(), Value::from)
}

/// A scenario file in the making.
#[derive(Clone, Default)]
pub(super) struct Script {
    pub top: Table,
    pub faults: Vec<Table>,
    pub steps: Vec<Table>,
    pub leaks: Option<Value>,
}

impl Script {
    /// Reads a valid scenario.
    pub fn parse(source: &str) -> Result<Script, TomlError> {
        let document: DocumentMut = quote_large_integers(source).parse()?;
        let mut top = Table::copy_of(document.as_table());
        let tables = |key| {
            let items = top.get(key).and_then(Item::as_array).into_iter().flatten();
            items.filter_map(Value::as_inline_table).map(|table| Table::copy_of(table)).collect()
        };
        let (faults, steps) = (tables("fault"), tables("step"));
        let leaks = top.get("expect.leaks").and_then(Item::as_value).cloned();
        top.remove(&["fault", "step", "expect"]);
        Ok(Script { top, faults, steps, leaks })
    }
}

impl Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut document = DocumentMut::from(self.top.0.clone());
        for (heading, tables) in [("fault", &self.faults), ("step", &self.steps)] {
            let tables: ArrayOfTables = tables.iter().map(|table| table.0.clone()).collect();
            document.insert(heading, tables.into());
        }
        if let Some(leaks) = &self.leaks {
            let expect = toml_edit::Table::from_iter([("leaks", leaks.clone())]);
            document.insert("expect", expect.into());
        }
        document.fmt(f)
    }
}

/// A scenario may have a seed or a count of 64 bits, which `toml_edit` refuses as a number.
fn quote_large_integers(source: &str) -> String {
    let mut spans = Vec::new();
    if let Ok(root) = DeTable::parse(source) {
        root.get_ref().values().for_each(|value| find_large_integers(value, &mut spans));
    }
    spans.sort_by_key(|span| span.start);
    let mut text = source.to_owned();
    for span in spans.into_iter().rev() {
        text.replace_range(span.clone(), &Value::from(&source[span]).to_string());
    }
    text
}

fn find_large_integers(value: &Spanned<DeValue>, spans: &mut Vec<Range<usize>>) {
    match value.get_ref() {
        DeValue::Array(items) => items.iter().for_each(|item| find_large_integers(item, spans)),
        DeValue::Table(table) => table.values().for_each(|item| find_large_integers(item, spans)),
        DeValue::Integer(digits)
            if i64::from_str_radix(digits.as_str(), digits.radix()).is_err() =>
        {
            spans.push(value.span());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scenario_is_written_again_with_its_order_and_spelling() {
        let source = r#"
            seed = 18446744073709551615 # beyond TOML
            fault = [{ kind = 'stale', mode = 0o600, key = 0x12 }]
            expect.leaks = 1
            [env]
            "A.B" = 1.10
            [[step]]
            run = [
              'a', # why
              1_000,
            ]
            [step.expect]
            exit = 1
            [[step.expect.stderr]]
            not.regex = '\d'
        "#;
        let written = r#"seed = "18446744073709551615"
env."A.B" = 1.10

[[fault]]
kind = 'stale'
mode = 0o600
key = 0x12

[[step]]
run = ['a', 1_000]
expect.exit = 1
expect.stderr = [{ not = { regex = '\d' } }]

[expect]
leaks = 1
"#;
        assert_eq!(Script::parse(source).unwrap().to_string(), written);
    }

    #[test]
    fn paths_are_set_and_removed() {
        let mut script =
            Script::parse("[[step]]\nrun = 'a'\nid = 'b'\nready.delay = '1s'").unwrap();
        let step = &mut script.steps[0];
        step.set("expect.hangs", true);
        step.set("expect.exit", "any");
        step.remove(&["ready", "expect.hangs", "absent.key"]);
        step.put_first("id", "c");
        assert_eq!(script.to_string(), "[[step]]\nid = \"c\"\nrun = 'a'\nexpect.exit = \"any\"\n");
    }
}
