//! The engine's fast searches beside plain ones, for the property test and the fuzzer.

use shmfault_engine::{bytes, glob};

pub fn assert_alike(pattern: &[u8], name: &[u8]) {
    let matches = glob::matches(pattern, name);
    assert_eq!(glob::matches_after(pattern, glob::literal_len(pattern), name), matches);
    assert!(!glob::is_literal(pattern) || matches == (pattern == name));
    let quoted: Vec<u8> = name.iter().flat_map(|byte| [b'\\', *byte]).collect();
    assert!(glob::matches(&quoted, name));

    assert_eq!(bytes::strip_prefix(name, pattern), name.strip_prefix(pattern));
    assert_eq!(bytes::strip_prefix(&[pattern, name].concat(), pattern), Some(name));
    if let Some(byte) = pattern.first() {
        assert_eq!(bytes::contains(name, *byte), name.contains(byte));
    }
    if let Some(three) = pattern.first_chunk().filter(|three| !three.contains(&0)) {
        assert_eq!(bytes::contains_three(name, *three), name.windows(3).any(|part| part == three));
    }
}
