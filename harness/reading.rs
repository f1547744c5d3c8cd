//! TOML as a tree of words that know their place.
//!
//! Numbers and switches become the text that was typed. So files and `--fault` share one reader for
//! each value, `mode = 600` differs from `0o1130`, and `run = ["sleep", 1.10]` passes `1.10` on.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use crate::vocabulary;

const MAX_DEPTH: usize = 16;
/// The parser takes about 100 bytes for a token, and 1,000 for a table, which two bytes can open.
const MAX_TOKENS: usize = 500_000;
const MAX_OPENINGS: usize = 100_000;

/// An error at a byte offset of a file.
pub struct Flaw {
    pub offset: usize,
    pub message: String,
}

impl Flaw {
    pub fn at(offset: usize, message: impl Into<String>) -> Flaw {
        Flaw { offset, message: message.into() }
    }
}

/// Reads a regular file of at most `limit` bytes.
pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // Opening a FIFO would otherwise wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let status = file.metadata()?;
    if !status.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    if status.len() > limit {
        return Err(too_large(limit));
    }
    // Files under /proc hold more than their status says.
    let mut bytes = Vec::with_capacity(status.len() as usize + 1);
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(too_large(limit));
    }
    Ok(bytes)
}

pub fn too_large(limit: u64) -> io::Error {
    io::Error::other(format!("larger than the limit of {} MiB", limit >> 20))
}

/// Refuses text whose tree would take too much memory.
pub fn check_size(text: &str) -> Result<(), Flaw> {
    let mut openings = 0;
    for (count, token) in toml_parser::Source::new(text).lex().enumerate() {
        let opens = [TokenKind::Dot, TokenKind::LeftCurlyBracket, TokenKind::LeftSquareBracket];
        openings += usize::from(opens.contains(&token.kind()));
        if count > MAX_TOKENS || openings > MAX_OPENINGS {
            let message = format!(
                "a file may have at most {MAX_TOKENS} TOML tokens, and {MAX_OPENINGS} tables and lists"
            );
            return Err(Flaw::at(token.span().start(), message));
        }
    }
    Ok(())
}

pub fn parse(text: &str) -> Result<Spanned<DeTable<'_>>, Flaw> {
    check_size(text)?;
    let mut root = DeTable::parse(text).map_err(|error| syntax_flaw(error, text))?;
    root.get_mut().iter_mut().try_for_each(|(_, value)| to_words(value, text, 1))?;
    Ok(root)
}

/// TOML takes a bare `2..5`, `3+` or `0600` for a broken number, and says only that.
fn syntax_flaw(error: toml::de::Error, text: &str) -> Flaw {
    let mut flaw = flaw(error);
    let before = text.get(..flaw.offset).unwrap_or_default();
    let start = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || ".+".contains(c));
    let is_number = text[start.len()..].starts_with(|c: char| c.is_ascii_digit());
    if is_number && start.trim_end().ends_with('=') && !flaw.message.contains("quoted") {
        flaw.message += "; a range, a mode or a value with a unit needs quotes";
    }
    flaw
}

fn to_words<'a>(value: &mut Spanned<DeValue<'a>>, text: &'a str, depth: usize) -> Result<(), Flaw> {
    let span = value.span();
    if depth > MAX_DEPTH {
        return Err(Flaw::at(span.start, format!("values may nest at most {MAX_DEPTH} deep")));
    }
    let descend = |inner| to_words(inner, text, depth + 1);
    match value.get_mut() {
        DeValue::Table(table) => table.iter_mut().map(|(_, inner)| inner).try_for_each(descend)?,
        DeValue::Array(list) => list.iter_mut().try_for_each(descend)?,
        DeValue::String(_) => {}
        scalar => *scalar = DeValue::String(text[span].into()),
    }
    Ok(())
}

pub fn deserialize<T: DeserializeOwned>(table: Spanned<DeTable<'_>>) -> Result<T, Flaw> {
    T::deserialize(toml::de::Deserializer::from(table)).map_err(flaw)
}

/// Puts serde's messages in the terms of TOML, and adds the likely spelling of an unknown key.
fn flaw(error: toml::de::Error) -> Flaw {
    let message = error.message();
    let unknown_key = message.strip_prefix("unknown field `");
    let message = match unknown_key.and_then(|rest| rest.rsplit_once("`, expected ")) {
        Some((key, known)) => vocabulary::unknown("key", key, known.split('`').skip(1).step_by(2)),
        None => match message.strip_prefix("invalid ").and_then(|m| m.rsplit_once(", expected ")) {
            Some((_, "a string")) => "expected a single value".into(),
            Some((_, "a map")) => "expected a table".into(),
            Some((found, expected)) if found.starts_with("type") || found.starts_with("length") => {
                format!("expected {expected}")
            }
            _ => message.into(),
        },
    };
    Flaw::at(error.span().map_or(0, |span| span.start), message)
}

/// A value and the offset at which it starts.
#[derive(Clone)]
pub struct At<T> {
    pub value: T,
    pub offset: usize,
}

impl<T> At<T> {
    pub fn flaw(&self, message: impl Into<String>) -> Flaw {
        Flaw::at(self.offset, message)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<T>::deserialize(from)?;
        Ok(At { offset: spanned.span().start, value: spanned.into_inner() })
    }
}

/// A string, a number or a switch, as it was typed.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "", extend("type" = ["string", "number", "boolean"]))]
pub struct Scalar(pub String);

pub type Word = At<Scalar>;

impl Word {
    pub fn text(&self) -> &str {
        &self.value.0
    }

    pub fn read<T>(&self, reader: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Flaw> {
        reader(self.text()).map_err(|message| self.flaw(message))
    }

    /// The text, which is bound for the kernel.
    pub fn without_nul(&self) -> Result<&str, Flaw> {
        if self.text().contains('\0') {
            return Err(self.flaw("a NUL byte cannot be passed to a program"));
        }
        Ok(self.text())
    }
}

/// A key that may be absent.
pub trait Optional {
    fn read<T>(&self, reader: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, Flaw>;
}

impl Optional for Option<Word> {
    fn read<T>(&self, reader: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, Flaw> {
        self.as_ref().map(|word| word.read(reader)).transpose()
    }
}

/// One value, or a list of them.
pub struct Many<T = Scalar> {
    pub items: Vec<At<T>>,
    pub is_list: bool,
    pub offset: usize,
}

/// The items of a key that may be absent.
pub fn items<T>(many: &Option<Many<T>>) -> &[At<T>] {
    many.as_ref().map_or(&[], |many| &many.items)
}

impl Many {
    /// Reads a list that is not empty, and in which commas also part items.
    pub fn read_each<T>(
        &self,
        mut reader: impl FnMut(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, Flaw> {
        if self.items.is_empty() {
            return Err(Flaw::at(self.offset, "this list is empty"));
        }
        let mut values = Vec::new();
        for word in &self.items {
            for part in word.text().split(',') {
                values.push(reader(part.trim()).map_err(|message| word.flaw(message))?);
            }
        }
        Ok(values)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Many<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let At { value, offset } = At::<Shape<T, Vec<At<T>>, T>>::deserialize(from)?;
        Ok(match value {
            Shape::List(items) => Many { items, is_list: true, offset },
            Shape::Word(value) | Shape::Table(value) => {
                Many { items: vec![At { value, offset }], is_list: false, offset }
            }
        })
    }
}

/// A value that is read by its shape. serde's untagged enums would lose places and messages.
pub enum Shape<W, L, T> {
    Word(W),
    List(L),
    Table(T),
}

impl<'de, W: Deserialize<'de>, L: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de>
    for Shape<W, L, T>
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ByShape(PhantomData))
    }
}

struct ByShape<S>(PhantomData<S>);

impl<'de, W: Deserialize<'de>, L: Deserialize<'de>, T: Deserialize<'de>> Visitor<'de>
    for ByShape<Shape<W, L, T>>
{
    type Value = Shape<W, L, T>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a value")
    }

    fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<Self::Value, E> {
        W::deserialize(word.into_deserializer()).map(Shape::Word)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        L::deserialize(SeqAccessDeserializer::new(list)).map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(Shape::Table)
    }
}

/// Gives a wrapper a schema that is written in place, in terms of the schema of what it wraps.
macro_rules! wrapper_schema {
    ($wrapper:ident, |$inner:ident| $schema:expr) => {
        impl<T: JsonSchema> JsonSchema for $wrapper<T> {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                format!("{}{}", stringify!($wrapper), T::schema_name()).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let $inner = generator.subschema_for::<T>();
                $schema
            }
        }
    };
}

wrapper_schema!(At, |value| value);
wrapper_schema!(Many, |item| json_schema!({ "anyOf": [item, { "type": "array", "items": item }] }));
