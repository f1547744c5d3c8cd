//! The time that a tool adds to a program that does next to nothing.

use crate::measure::{Result, interleave, minus, seconds};
use crate::table;
use crate::wrap::{FIU_PROBE, PROBE_FAULT, STRACE, STRACE_PROBE, shmfault};

const ROUNDS: usize = 201;

pub fn section() -> Result<()> {
    table::contest_heading("added time");
    let plain = |isolation| format!("./shmfault run --isolation {isolation} -- /bin/true");
    let peers = ["fiu-run -x /bin/true".into(), format!("{STRACE} {STRACE_PROBE} /bin/true")];
    compare("true", plain, peers);
    let faulted =
        |isolation| shmfault(&format!("--isolation {isolation}"), PROBE_FAULT) + " ./probe";
    let peers = [format!("{FIU_PROBE} ./probe"), format!("{STRACE} {STRACE_PROBE} ./probe")];
    compare("a program that meets one fault", faulted, peers);
    Ok(())
}

fn compare(program: &str, ours: impl Fn(&'static str) -> String, [fiu, strace]: [String; 2]) {
    let floor = format!("./floor '{}/usual.so' /bin/true", env!("OUT_DIR"));
    let lines = ["/bin/true".into(), ours("namespaces"), ours("none"), floor, fiu, strace];
    let [bare, wrapped @ ..] = interleave(ROUNDS, lines, |line| seconds(line));
    let [isolated, shared, floor, fiu, strace] = wrapped.map(|time| minus(&time, &bare));
    for (isolation, ours) in [("namespaces", isolated), ("none", shared)] {
        table::contest(
            &format!("{program}, isolation {isolation}"),
            &ours,
            &fiu,
            "fiu-run -x, 0.5",
        );
        table::contest("", &ours, &strace, "strace");
    }
    table::contest(
        "the floor: an isolated run's system calls alone, in C",
        &floor,
        &fiu,
        "fiu-run -x",
    );
}
