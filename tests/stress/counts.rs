//! The tool's counts against the target's own, with 64 processes or threads racing.

use super::state::{scaled, with_program};
use crate::support::Machine;

/// A `when`, and one in how many calls it fires on.
const TRIGGERS: [(Option<&str>, u64); 2] = [(None, 1), (Some("1+2"), 2)];

/// Calls `check` for each way to run, with the command, the `when` and the number of firings.
fn for_each_race(calls: u64, check: impl Fn(&Machine, &str, &str, Option<&str>, u64)) {
    let Some(machine) = with_program(Machine::new(), "count") else { return };
    for isolation in machine.isolations() {
        for workers in ["processes", "threads"] {
            for (when, share) in TRIGGERS {
                check(
                    &machine,
                    isolation,
                    &format!("count {workers} {calls}"),
                    when,
                    calls / share,
                );
            }
        }
    }
}

fn under_run(backend: &str, calls: u64) {
    for_each_race(calls, |machine, isolation, command, when, fired| {
        let when = when.map(|when| format!("when={when}")).unwrap_or_default();
        let run = |fires| {
            let fault = format!("error call=shmget,open errno=ENOSPC fires={fires} {when}");
            let options = format!("--isolation {isolation} --backend {backend}");
            machine.run(&format!("shmfault run {options} --fault '{fault}' {command}"))
        };
        run(fired).exits(0).prints(&fired.to_string());
        if isolation == "none" && command.contains("threads") {
            run(fired - 1).exits(123);
        }
    });
}

fn under_test(backend: &str, calls: u64) {
    for_each_race(calls, |machine, isolation, command, when, fired| {
        let when = when.map(|when| format!("when = '{when}'")).unwrap_or_default();
        // `never` has every call sent to the supervisor.
        let scenario = format!(
            "timeout = '100s'
            [[fault]]
            kind = 'error'
            call = ['shmget', 'open']
            errno = 'ENOSPC'
            {when}
            [[step]]
            run = '{command}'
            expect.never = ['shmat']"
        );
        machine.write("count.toml", scenario);
        let options = format!("--isolation {isolation} --backend {backend} --format json");
        let record = &machine
            .run(&format!("shmfault test {options} count.toml"))
            .exits(0)
            .events("scenario")[0];
        assert_eq!(record["steps"][0]["stdout"].as_str().unwrap().trim(), fired.to_string());
        assert_eq!(record["faults"][0]["fired"], fired, "{command}");
        assert_eq!(record["faults"][0]["matched"], calls, "{command}");
        assert_eq!(record["call_count"], calls, "{command}");
    });
}

#[test]
fn run_counts_exactly_with_the_shim() {
    under_run("preload", 1_000_000);
}

#[test]
fn test_counts_exactly_with_the_shim() {
    under_test("preload", scaled(32_000, 1_000_000));
}

#[test]
fn run_counts_exactly_with_seccomp() {
    under_run("seccomp", scaled(640, 64_000));
}

#[test]
fn test_counts_exactly_with_seccomp() {
    under_test("seccomp", scaled(640, 64_000));
}
