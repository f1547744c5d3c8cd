//! Numbers, sizes, durations and ranges, as users write them.

use std::ops::RangeInclusive;
use std::time::Duration;

use shmfault_engine::trigger::When;

use super::excerpt;

/// Keeps every deadline far from overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Whether `word` is meant as a number rather than a name.
pub(crate) fn is_numeric(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_digit() || first == '-')
}

fn not(word: &str, expected: &str) -> String {
    format!("`{}` is not {expected}", excerpt(word))
}

/// A whole number in any of TOML's notations.
fn integer(word: &str) -> Option<i128> {
    let plain = word.trim().replace('_', "").to_ascii_lowercase();
    let (sign, digits) = plain.strip_prefix('-').map_or((1, &*plain), |digits| (-1, digits));
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (10, digits),
    };
    Some(sign * i128::from(u64::from_str_radix(digits, radix).ok()?))
}

fn between(word: &str, low: i128, high: i128) -> Result<i128, String> {
    integer(word)
        .filter(|number| (low..=high).contains(number))
        .ok_or_else(|| not(word, &format!("a whole number from {low} to {high}")))
}

pub(crate) fn within(word: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    Ok(between(word, (*range.start()).into(), (*range.end()).into())? as u64)
}

/// Any unsigned 64-bit number, decimal or hex.
pub fn unsigned(word: &str) -> Result<u64, String> {
    within(word, 0..=u64::MAX)
}

pub(crate) fn signed(word: &str) -> Result<i64, String> {
    Ok(between(word, i64::MIN.into(), i64::MAX.into())? as i64)
}

/// 64 bits, written with or without a sign.
pub(crate) fn bits(word: &str) -> Result<u64, String> {
    Ok(between(word, i64::MIN.into(), u64::MAX.into())? as u64)
}

/// A System V key. `ipcs` shows keys unsigned, and /proc/sysvipc signed.
pub fn key(word: &str) -> Result<i32, String> {
    if word.eq_ignore_ascii_case("IPC_PRIVATE") {
        return Ok(libc::IPC_PRIVATE);
    }
    let key = between(word, i32::MIN.into(), u32::MAX.into());
    Ok(key.map_err(|_| not(word, "a System V key: 32 bits, such as 4660 or 0x1234"))? as i32)
}

/// Permission bits, always in octal.
pub(crate) fn mode(word: &str) -> Result<u32, String> {
    u32::from_str_radix(word.strip_prefix("0o").unwrap_or(word), 8)
        .ok()
        .filter(|mode| *mode <= 0o7777)
        .ok_or_else(|| not(word, "an octal mode, such as 0600"))
}

/// A bare `K`, `M` or `G` is binary to tmpfs, `ipcmk` and Docker, but decimal to bytesize.
fn with_full_unit(word: &str) -> String {
    let unit = word.trim_start_matches(|letter: char| !letter.is_alphabetic());
    let is_bare = matches!(&*unit.to_ascii_uppercase(), "K" | "M" | "G" | "T" | "P" | "E");
    if is_bare { format!("{word}iB") } else { word.into() }
}

/// Bytes, with or without a unit. `64M` and `64MiB` are binary, and `64MB` is decimal.
pub fn size(word: &str) -> Result<u64, String> {
    let size = match integer(word) {
        Some(bytes) => u64::try_from(bytes).ok(),
        // bytesize saturates, and rounds a fraction of a byte away.
        None if word.ends_with(char::is_alphabetic) => {
            let size = with_full_unit(word).parse().ok();
            size.map(|bytesize::ByteSize(size)| size).filter(|size| *size < u64::MAX)
        }
        None => None,
    };
    size.ok_or_else(|| not(word, "a size, such as 4096 or 64MiB"))
}

/// A time with its unit, of at most a year.
pub fn duration(word: &str) -> Result<Duration, String> {
    match humantime::parse_duration(word) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(not(word, "within the limit of 365 days")),
        Err(_) => Err(not(word, "a duration with a unit, such as 250ms or 10s")),
    }
}

/// A duration that is not zero.
pub(crate) fn interval(word: &str) -> Result<Duration, String> {
    Some(duration(word)?).filter(|time| !time.is_zero()).ok_or_else(|| not(word, "above zero"))
}

pub(crate) fn fraction(word: &str) -> Result<f64, String> {
    let number = word.parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or_else(|| not(word, "a number from 0 to 1"))
}

pub(crate) fn switch(word: &str) -> Result<bool, String> {
    word.to_ascii_lowercase().parse().map_err(|_| not(word, "true or false"))
}

/// `2`, `2..5` with both ends, or `3+`.
pub(crate) fn range(word: &str) -> Result<RangeInclusive<u64>, String> {
    let (low, high) = match (word.split_once(".."), word.strip_suffix('+')) {
        (Some((low, "")), _) | (None, Some(low)) => (low, None),
        (Some((low, high)), _) => (low, Some(high.strip_prefix('=').unwrap_or(high))),
        (None, None) => (word, Some(word)),
    };
    match (unsigned(low), high.map_or(Ok(u64::MAX), unsigned)) {
        (Ok(low), Ok(high)) if low <= high => Ok(low..=high),
        _ => Err(not(word, "a number or a rising range, such as 2, 2..5 or 3+")),
    }
}

/// A range of ordinals, which may end in `+N` for every Nth.
pub(crate) fn when(word: &str) -> Result<When, String> {
    let (span, every) = match word.split_once('+') {
        Some((span, every)) if !every.is_empty() && span.contains("..") => (span, unsigned(every)),
        Some((first, every)) if !every.is_empty() => (&word[..=first.len()], unsigned(every)),
        _ => (word, Ok(1)),
    };
    match (range(span).map(RangeInclusive::into_inner), every) {
        (Ok((0, _)), _) => Err("calls are counted from 1".into()),
        (Ok((first, last)), Ok(every @ 1..)) => Ok(When { first, last, every }),
        _ => Err(not(word, "a choice of calls, such as 2, 2..5, 3+ or 1+2")),
    }
}

/// How often something may happen.
pub(crate) fn range_or_any(word: &str) -> Result<RangeInclusive<u64>, String> {
    if word.eq_ignore_ascii_case("any") {
        return Ok(0..=u64::MAX);
    }
    range(word).map_err(|why| format!("{why}, or \"any\""))
}
