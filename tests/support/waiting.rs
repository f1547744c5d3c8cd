//! Waits that hold however slow the machine is.

use std::time::{Duration, Instant};

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// For what nothing announces, such as the end of a process that is not a child.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// For a run that has to get somewhere and then time out. `attempt` is given the timeout, which starts
/// at `milliseconds`, and returns `None` to have it doubled if the run did not get that far.
#[track_caller]
pub fn with_enough_time<T>(milliseconds: u64, mut attempt: impl FnMut(&str) -> Option<T>) -> T {
    (0..8)
        .find_map(|doublings| attempt(&format!("{}ms", milliseconds << doublings)))
        .expect("no timeout was long enough")
}
