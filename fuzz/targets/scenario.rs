//! Scenario files, and the display of their errors.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(invalid) = shmfault::Scenario::parse(text, "fuzzed.toml".as_ref()) {
        assert!(!invalid.to_string().is_empty());
    }
});
