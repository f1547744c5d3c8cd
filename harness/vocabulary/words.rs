//! Lines of `HEAD key=value ...`, as faults and call patterns are written.
//!
//! Quotes work as in a shell. A backslash that quotes no blank or quote is kept, which shlex would
//! not do, so that globs and `\n` need no second layer of escapes.

use std::borrow::Cow;

use super::excerpt;

/// The first word, and the pairs after it with their keys in lower case.
pub fn pairs(line: &str) -> Result<(String, Vec<(String, String)>), String> {
    let mut words = split(line)?.into_iter();
    let head = words.next().ok_or("there are no words")?;
    let mut seen = std::collections::HashSet::new();
    let pairs = words.map(|word| {
        let Some((key, value)) = word.split_once('=') else {
            return Err(format!("`{}` is not of the form key=value", excerpt(&word)));
        };
        let key = key.to_ascii_lowercase();
        if !seen.insert(key.clone()) {
            return Err(format!("`{}` is given twice", excerpt(&key)));
        }
        Ok((key, value.to_string()))
    });
    Ok((head, pairs.collect::<Result<_, _>>()?))
}

fn split(line: &str) -> Result<Vec<String>, String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut open_quote = None;
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        if open_quote.is_none() && c.is_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match (open_quote, c) {
            (None, '\'' | '"') => open_quote = Some(c),
            (Some(quote), _) if c == quote => open_quote = None,
            (None | Some('"'), '\\') => {
                let special = |next: &char| *next == '"' || open_quote.is_none() && parts(*next);
                match chars.next_if(special) {
                    Some(quoted) => word.push(quoted),
                    None => word.extend([c].into_iter().chain(chars.next_if_eq(&'\\'))),
                }
            }
            _ => word.push(c),
        }
    }
    if let Some(quote) = open_quote {
        return Err(format!("a {quote} quote is never closed"));
    }
    words.extend(word);
    Ok(words)
}

/// Whether `c` ends a word or starts a quotation.
fn parts(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\'' | '"')
}

/// `value` in the form that [`pairs`] reads back.
pub fn quote(value: &str) -> Cow<'_, str> {
    if value.is_empty() || value.ends_with('\\') || value.contains(parts) {
        format!("'{}'", value.replace('\'', r"'\''")).into()
    } else {
        value.into()
    }
}

/// Free text on one line.
pub fn escape_text(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n").replace('\t', r"\t")
}

/// Undoes [`escape_text`].
pub fn unescape_text(word: &str) -> String {
    let pieces = word.split(r"\\").map(|piece| piece.replace(r"\n", "\n").replace(r"\t", "\t"));
    pieces.collect::<Vec<_>>().join("\\")
}
