//! The word-at-a-time searches, at every length and offset around the ends of words.

use std::collections::HashSet;

use shmfault_engine::bytes::{contains, contains_three, hash, strip_prefix};

/// Four words and a byte.
const LONGEST: usize = 33;
/// Bytes at which arithmetic on a whole word could carry or borrow.
const AWKWARD: [u8; 6] = [0, 1, b'/', 0x7f, 0x80, 0xff];

#[test]
fn a_byte_is_found_wherever_it_is_and_only_then() {
    for wanted in AWKWARD {
        for filler in AWKWARD.into_iter().filter(|filler| *filler != wanted) {
            for len in 0..=LONGEST {
                assert!(!contains(&vec![filler; len], wanted), "{wanted} in {len} of {filler}");
                for at in 0..len {
                    let mut bytes = vec![filler; len];
                    bytes[at] = wanted;
                    assert!(contains(&bytes, wanted), "{wanted} in {bytes:?}");
                }
            }
        }
    }
}

#[test]
fn three_bytes_are_found_only_whole_and_in_a_row() {
    for len in 0..=LONGEST {
        for piece in [&b"shm"[..], b"sh", b"hm", b"s.m", b"mhs", b"sh\0m", b"sshm"] {
            for at in 0..(len + 1).saturating_sub(piece.len()) {
                let mut bytes = vec![b'.'; len];
                bytes[at..at + piece.len()].copy_from_slice(piece);
                let expected = piece.ends_with(b"shm");
                assert_eq!(contains_three(&bytes, *b"shm"), expected, "{}", bytes.escape_ascii());
            }
        }
    }
}

#[test]
fn a_prefix_is_stripped_only_if_every_byte_agrees() {
    let bytes: Vec<u8> = (1..=LONGEST as u8).collect();
    for len in 0..=LONGEST {
        let (prefix, rest) = bytes.split_at(len);
        assert_eq!(strip_prefix(&bytes, prefix), Some(rest));
        assert_eq!(strip_prefix(prefix, &bytes).is_some(), rest.is_empty());
        for at in 0..len {
            let mut other = prefix.to_vec();
            other[at] ^= 0x80;
            assert_eq!(strip_prefix(&bytes, &other), None, "byte {at} of {len}");
        }
    }
}

#[test]
fn the_hash_depends_on_the_length_and_on_every_byte() {
    let mut seen = HashSet::new();
    for len in 0..=LONGEST {
        assert!(seen.insert(hash(&vec![b'a'; len])), "{len} bytes");
        for at in 0..len {
            let mut bytes = vec![b'a'; len];
            bytes[at] = b'z';
            assert!(seen.insert(hash(&bytes)), "byte {at} of {len}");
        }
    }
}

#[test]
fn numbered_names_have_different_hashes() {
    for stem in ["", "job.", "a-rather-long-name."] {
        let names = (0..100_000).map(|number| format!("{stem}{number}"));
        let hashes: HashSet<_> = names.map(|name| hash(name.as_bytes())).collect();
        assert_eq!(hashes.len(), 100_000, "{stem}");
    }
}
