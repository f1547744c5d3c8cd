//! Shell-style patterns over bytes: `*`, `?`, `[a-z]`, `[!a-z]`, and `\` to quote the next byte.
//! Glob crates allocate, which a hook may not.

use crate::call::{FOLDER_NAME, SEMAPHORE_PREFIX};

/// Whether all of `text` matches. `*` also matches `/`. Time is at most the product of the lengths.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the latest star needs another try: it can absorb whatever an earlier one could.
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        match (pattern, text) {
            ([b'*'], _) | ([], []) => return true,
            ([b'*', rest @ ..], _) => {
                pattern = rest;
                retry = Some((rest, text));
                continue;
            }
            (_, [byte, rest @ ..]) => {
                if let Some(after) = match_one(pattern, *byte) {
                    (pattern, text) = (after, rest);
                    continue;
                }
            }
            _ => {}
        }
        let Some((after_star, [_, shorter @ ..])) = retry else { return false };
        (pattern, text) = (after_star, shorter);
        retry = Some((after_star, shorter));
    }
}

/// Whether a selector's glob takes the object `name`. Only `.` takes /dev/shm itself, and a named
/// semaphore answers to the name that its program gave it, too.
pub fn selects_name(pattern: &[u8], negated: bool, name: &[u8]) -> bool {
    selects_name_after(pattern, 0, negated, name)
}

/// Like [`selects_name`], given the [`literal_len`].
#[inline(always)]
pub fn selects_name_after(pattern: &[u8], literal_len: usize, negated: bool, name: &[u8]) -> bool {
    if let [b'.'] = name {
        return !negated && pattern == FOLDER_NAME;
    }
    let is_match = matches_after(pattern, literal_len, name)
        || name.strip_prefix(SEMAPHORE_PREFIX).is_some_and(|own| matches(pattern, own));
    is_match != negated
}

/// Whether `pattern` has no special byte, so that it matches only itself.
pub fn is_literal(pattern: &[u8]) -> bool {
    literal_len(pattern) == pattern.len()
}

/// How many bytes at the start of `pattern` match only themselves.
pub fn literal_len(pattern: &[u8]) -> usize {
    pattern.iter().take_while(|byte| !b"*?[\\".contains(byte)).count()
}

/// Like [`matches()`], and much faster for a name or a prefix, given the [`literal_len`].
#[inline(always)]
pub fn matches_after(pattern: &[u8], literal_len: usize, text: &[u8]) -> bool {
    let Some((literal, pattern)) = pattern.split_at_checked(literal_len) else { return false };
    let Some(text) = crate::bytes::strip_prefix(text, literal) else { return false };
    match pattern {
        [] => text.is_empty(),
        [b'*'] => true,
        _ => matches(pattern, text),
    }
}

/// The rest of `pattern`, if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [b'?', rest @ ..] => Some(rest),
        [b'[', rest @ ..] => match match_class(rest, byte) {
            Some((found, after)) => found.then_some(after),
            None => (byte == b'[').then_some(rest),
        },
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
        [] => None,
    }
}

/// Whether the class holds `byte`, and what follows the class. `None` if it is never closed.
fn match_class(class: &[u8], byte: u8) -> Option<(bool, &[u8])> {
    let (negated, mut class) = match class {
        [b'!' | b'^', rest @ ..] => (true, rest),
        _ => (false, class),
    };
    let mut found = false;
    loop {
        class = match class {
            [low, b'-', high, rest @ ..] if *high != b']' => {
                found |= (*low..=*high).contains(&byte);
                rest
            }
            [single, rest @ ..] => {
                found |= *single == byte;
                rest
            }
            [] => return None,
        };
        if let [b']', after @ ..] = class {
            return Some((found != negated, after));
        }
    }
}
