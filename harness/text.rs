//! Users' bytes as text that is safe to show anywhere, and small pieces of wording.

/// `bytes` on one line: control characters and invalid UTF-8 are written as escapes.
pub fn line(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &[])
}

/// Like [`line()`], but line breaks and tabs stay.
pub fn block(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), &['\n', '\t'])
}

fn escape(bytes: &[u8], keep: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            // XML forbids the last two.
            if c.is_control() && !keep.contains(&c) || matches!(c, '\u{fffe}' | '\u{ffff}') {
                text.extend(c.escape_debug());
            } else {
                text.push(c);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Whether this process runs in a GitHub Actions job.
pub fn in_github_job() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| !value.is_empty() && value != "false")
}

/// In such a job, breaks up the two forms that the runner obeys: `::` first on a line, `##[` anywhere.
pub fn defuse(lines: String) -> String {
    if !in_github_job() {
        return lines;
    }
    let defuse_line = |line: &str| {
        let guard = if line.trim_start().starts_with("::") { "\\" } else { "" };
        format!("{guard}{}", line.replace("##[", "##\\["))
    };
    lines.split_inclusive('\n').map(defuse_line).collect()
}

/// `1 call`, `2 calls`.
pub fn count(number: u64, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// At most `limit` characters of `text`, and `...` if there were more.
pub fn cut(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The first `limit` items, and how many more there are.
pub fn some_of(mut items: impl Iterator<Item = String>, limit: usize) -> String {
    let shown = items.by_ref().take(limit).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// For `#[serde(with)]`. serde's own form of a path has to be UTF-8.
pub(crate) mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(from).map(PathBuf::from)
    }
}
