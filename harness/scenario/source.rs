//! Errors in scenarios, and the way from a byte offset to a line.

use super::Place;
use crate::text;

/// Why a scenario, a profile or a fault was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    pub message: String,
    pub place: Option<Place>,
    /// In characters, from 1.
    column: usize,
    /// How many characters of `place.text` come before the caret.
    indent: usize,
}

impl Invalid {
    /// An error that belongs to no line.
    pub fn new(message: impl AsRef<str>) -> Invalid {
        Invalid { message: text::line(message.as_ref()), place: None, column: 1, indent: 0 }
    }
}

impl std::fmt::Display for Invalid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Invalid { message, column, indent, .. } = self;
        let Some(Place { file, line, text }) = &self.place else { return f.write_str(message) };
        let gutter = line.to_string().len();
        writeln!(f, "{file}:{line}:{column}: {message}")?;
        writeln!(f, "  {line} | {text}")?;
        write!(f, "  {:gutter$} | {:indent$}^", "", "")
    }
}

impl std::error::Error for Invalid {}
