//! Fault words, `when` among them, and call patterns.
#![no_main]

use shmfault::Scenario;
use shmfault::scenario::CallPattern;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = text.parse::<CallPattern>().map(|pattern| pattern.to_string());
    for words in [text.to_owned(), format!("guard when={text}")] {
        if let Err(invalid) = Scenario::wrapping(vec!["true".into()]).add_fault(&words) {
            assert!(!invalid.to_string().is_empty());
        }
    }
});
