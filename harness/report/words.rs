//! Small pieces of wording that the reports and commands share.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::outcome::{Call, FaultOutcome, Leftover};
use crate::text;

/// `1 call`, `2 calls`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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

/// Such as `fault nattch fired 2 times`.
pub fn fired(fault: &FaultOutcome) -> String {
    let origin = fault.profile.as_ref().map(|name| format!(" of profile {name}"));
    let times = count(fault.fired, "time");
    text::line(format!("fault {}{} fired {times}", fault.id, origin.unwrap_or_default()))
}

/// A call with its caller, and the fault that fired on it. It is not yet escaped.
pub(crate) fn call(call: &Call) -> String {
    let fault = call.fault.as_ref().map(|id| format!("  <- fault {id}")).unwrap_or_default();
    format!("{}[{}] {call}{fault}", call.exe, call.pid)
}

/// Such as `/dev/shm/job (4.0 KiB)`.
pub fn leftover(leftover: &Leftover) -> String {
    match (leftover.size, &leftover.object) {
        (0, _) | (_, crate::outcome::Object::Semaphores { .. }) => leftover.object.to_string(),
        (size, _) => format!("{} ({})", leftover.object, bytesize::ByteSize(size)),
    }
}

/// One printable line that a shell splits into exactly `words`.
pub fn shell_command(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let quoted: Vec<_> = words.into_iter().map(|word| shell_word(word.as_ref())).collect();
    quoted.join(" ")
}

fn shell_word(word: &OsStr) -> String {
    let printable = word.to_str().filter(|word| text::line(word) == *word);
    if let Some(Ok(quoted)) = printable.map(shlex::try_quote) {
        return quoted.into_owned();
    }
    // Only dollar quotes can spell any byte without printing it.
    let spell = |&byte: &u8| match byte {
        b' '..=b'~' if !b"'\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("$'{}'", word.as_bytes().iter().map(spell).collect::<String>())
}
