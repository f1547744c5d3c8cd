//! Globs, and the searches that go a word at a time, against plain ones. A line break parts the
//! pattern from the name.
#![no_main]

#[path = "../../tests/stress/plain.rs"]
mod plain;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    plain::assert_alike(parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
});
