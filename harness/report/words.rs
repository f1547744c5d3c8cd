//! Small pieces of wording that the reports and commands share.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::outcome::FaultOutcome;
use crate::text;

/// Such as `fault nattch fired 2 times`.
pub fn fired(fault: &FaultOutcome) -> String {
    let origin = fault.profile.as_ref().map(|name| format!(" of profile {name}"));
    let times = text::count(fault.fired, "time");
    text::line(format!("fault {}{} fired {times}", fault.id, origin.unwrap_or_default()))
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
