//! The text of a file, the way from a byte offset in it to a line, and errors at such places.

use std::path::Path;

use super::Located;
use crate::outcome::Place;
use crate::reading::{Flaw, read_at_most, too_large};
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

    /// An error about a whole line.
    pub(super) fn at(place: Option<Place>, message: String) -> Invalid {
        Invalid { place, ..Invalid::new(message) }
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

const MAX_FILE: u64 = 4 << 20;

/// A scenario or profile file.
pub(super) struct Source {
    name: String,
    /// Without a byte order mark, and with Unix line ends.
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn read(file: &Path) -> Result<Source, Invalid> {
        let refuse = |why| Invalid::new(format!("{}: {why}", file.display()));
        let bytes = read_at_most(file, MAX_FILE).map_err(|error| refuse(error.to_string()))?;
        match str::from_utf8(&bytes) {
            Ok(text) => Source::new(text, file),
            Err(error) => {
                let line = 1 + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count();
                Err(refuse(format!("line {line} is not UTF-8, which TOML requires")))
            }
        }
    }

    pub fn new(text: &str, file: &Path) -> Result<Source, Invalid> {
        let name = text::line(file.as_os_str().as_encoded_bytes());
        if text.len() as u64 > MAX_FILE {
            return Err(Invalid::new(format!("{name}: {}", too_large(MAX_FILE))));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let later_lines = memchr::memchr_iter(b'\n', text.as_bytes()).map(|end| end + 1);
        let line_starts = [0].into_iter().chain(later_lines).collect();
        Ok(Source { name, text, line_starts })
    }

    pub fn place(&self, offset: usize) -> Place {
        self.excerpt(offset).0
    }

    pub fn locate<T>(&self, offset: usize, value: T) -> Located<T> {
        Located { value, place: Some(self.place(offset)) }
    }

    pub fn invalid(&self, flaw: Flaw) -> Invalid {
        let (place, indent) = self.excerpt(flaw.offset);
        let line = self.line_starts[place.line as usize - 1]..self.boundary(flaw.offset);
        let column = 1 + self.text[line].chars().count();
        Invalid { place: Some(place), column, indent, ..Invalid::new(flaw.message) }
    }

    /// The line at `offset`, cut around it, and how many characters of that come before it.
    fn excerpt(&self, offset: usize) -> (Place, usize) {
        const REACH: usize = 120;
        let offset = self.boundary(offset);
        let line = self.line_starts.partition_point(|start| *start <= offset);
        let start = self.line_starts[line - 1];
        let end = self.line_starts.get(line).map_or(self.text.len(), |next| next - 1);
        let from = self.boundary(start.max(offset.saturating_sub(REACH)));
        let to = self.boundary(end.min(offset + REACH));
        let show = |part: &str| text::line(part.replace('\t', " "));
        let dots = |cut| if cut { "..." } else { "" };
        let before = format!("{}{}", dots(from > start), show(&self.text[from..offset]));
        let text = format!("{before}{}{}", show(&self.text[offset..to]), dots(to < end));
        (Place { file: self.name.clone(), line: line as u32, text }, before.chars().count())
    }

    /// The start of the character at `offset`.
    fn boundary(&self, offset: usize) -> usize {
        (0..=offset.min(self.text.len())).rfind(|at| self.text.is_char_boundary(*at)).unwrap_or(0)
    }
}

/// Whether `path` is named as scenario and profile files are.
pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
}

/// A scenario file's text, as the parser sees it.
pub(crate) fn text_of(file: &Path) -> Result<String, Invalid> {
    Ok(Source::read(file)?.text)
}
