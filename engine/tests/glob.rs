//! Patterns on names, by example and against libc's `fnmatch`.

use std::ffi::CString;

use shmfault_engine::glob::{is_literal, literal_len, matches, matches_after, selects_name};

/// Every sequence of at most `most` of `parts`.
fn sequences(parts: &[&str], most: usize) -> Vec<String> {
    let mut all = vec![String::new()];
    if most > 0 {
        for rest in sequences(parts, most - 1) {
            all.extend(parts.iter().map(|part| format!("{part}{rest}")));
        }
    }
    all
}

fn fnmatch(pattern: &str, text: &str) -> bool {
    let [pattern, text] = [pattern, text].map(|word| CString::new(word).unwrap());
    // SAFETY: both strings end in NUL.
    unsafe { libc::fnmatch(pattern.as_ptr(), text.as_ptr(), 0) == 0 }
}

#[test]
fn every_short_pattern_agrees_with_fnmatch() {
    let texts = sequences(&["a", "b", "/", "*"], 3);
    for pattern in sequences(&["a", "/", "*", "?", "[a-b]", "[!a]", "\\*"], 4) {
        for text in &texts {
            let (glob, name) = (pattern.as_bytes(), text.as_bytes());
            let expected = fnmatch(&pattern, text);
            assert_eq!(matches(glob, name), expected, "{pattern} on {text}");
            let quickly = matches_after(glob, literal_len(glob), name);
            assert_eq!(quickly, expected, "{pattern} on {text}, after its literal start");
        }
    }
}

#[test]
fn odd_classes_and_quotes_are_read_as_a_shell_does() {
    for (pattern, taken, refused) in [
        ("[]]", "]", "["),
        ("[!]]", "a", "]"),
        ("[^a]", "b", "a"),
        ("[a-]", "-", "b"),
        ("[a-cx]", "x", "d"),
        ("[a", "[a", "a"),
        ("a\\", "a\\", "a"),
        ("\\[a]", "[a]", "a"),
    ] {
        assert!(matches(pattern.as_bytes(), taken.as_bytes()), "{pattern} on {taken}");
        assert!(!matches(pattern.as_bytes(), refused.as_bytes()), "{pattern} on {refused}");
    }
}

#[test]
fn a_name_is_bytes_and_not_characters() {
    assert!(matches(b"?", b"\xff"));
    assert!(matches(b"??", "é".as_bytes()));
    assert!(!matches(b"?", "é".as_bytes()));
}

#[test]
fn many_stars_do_not_take_exponential_time() {
    let (pattern, text) = ("*a".repeat(100) + "b", "a".repeat(1000));
    assert!(!matches(pattern.as_bytes(), text.as_bytes()));
    assert!(matches(pattern.as_bytes(), (text + "b").as_bytes()));
}

#[test]
fn the_literal_start_ends_at_any_special_byte() {
    assert!(is_literal(b"job.1-]!"));
    for pattern in [b"ab*c", b"ab?c", b"ab[c", b"ab\\c"] {
        assert_eq!(literal_len(pattern), 2);
        assert!(!is_literal(pattern));
    }
}

#[test]
fn a_semaphore_answers_to_both_its_names() {
    for pattern in [&b"lock"[..], b"sem.lock"] {
        assert!(selects_name(pattern, false, b"sem.lock"));
        assert!(!selects_name(pattern, true, b"sem.lock"));
        assert!(selects_name(pattern, true, b"sem.other"));
    }
    assert!(!selects_name(b"sem.lock", false, b"lock"));
}

#[test]
fn only_a_dot_selects_the_folder_itself() {
    assert!(selects_name(b".", false, b"."));
    assert!(!selects_name(b"*", false, b"."));
    assert!(!selects_name(b"job", true, b"."));
    assert!(!selects_name(b".", true, b"."));
}
