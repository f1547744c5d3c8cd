//! Passes that would mean nothing, and must not be given.

use crate::support::{Machine, installed};

/// Runs a scenario with one step, and returns the exit status and the report.
fn judged(options: &str, step: &str) -> (i32, String) {
    let machine = Machine::new();
    machine.write("crash.sh", "kill -SEGV $$");
    machine.write("a.toml", format!("[[step]]\n{step}"));
    let ran = machine.run(&format!("shmfault test {options} a.toml"));
    (ran.status, ran.stdout)
}

#[test]
fn a_crash_behind_a_shell_is_no_exit() {
    for run in ["sh crash.sh", "true; sh crash.sh"] {
        for (expect, status) in
            [("exit = 'nonzero'", 1), ("exit = 'any'", 1), ("signal = 'SEGV'", 0)]
        {
            let (found, report) = judged("", &format!("run = '{run}'\nexpect.{expect}"));
            assert_eq!(found, status, "{run}, {expect}: {report}");
            assert!(status == 0 || report.contains("death by SIGSEGV"), "{report}");
        }
    }
    assert_eq!(judged("", "run = 'true; sh crash.sh'\nexpect.exit = 139").0, 0);
    assert_eq!(judged("", "run = './absent'\nexpect.exit = 'nonzero'").0, 1);
    assert_eq!(judged("", "run = 'ls absent'\nexpect.exit = 'nonzero'").0, 0);
}

#[test]
fn a_background_step_hangs_only_if_it_outlasts_its_timeout() {
    let step = |run, timeout| {
        format!("run = '{run}'\nbackground = true\ntimeout = '{timeout}'\nexpect.hangs = true")
    };
    assert_eq!(judged("", &step("sleep 0.2", "20s")).0, 1);
    assert_eq!(judged("", &step("sleep 60", "100ms")).0, 0);
}

#[test]
fn never_fails_if_any_program_of_the_step_went_unseen() {
    let step = "run = 'busybox true; true'\nexpect.never = ['unlink']";
    if installed("busybox") {
        let (status, report) = judged("--backend preload", step);
        assert!(status == 1 && report.contains("statically linked"), "{report}");
        assert_eq!(judged("", step).0, 0);
    }
}

#[test]
fn explore_does_not_pass_when_no_fault_reached_the_program() {
    let machine = Machine::new();
    let line = "shmfault explore --isolation none -- cat /dev/shm/e2e.a";
    machine
        .shell(&format!(
            "echo x >/dev/shm/e2e.a; {line}; status=$?; rm /dev/shm/e2e.a; exit $status"
        ))
        .exits(2)
        .says("no fault reached");
    machine.run("shmfault explore --isolation none -- sh -c 'true >/dev/shm/e2e.a && rm /dev/shm/e2e.a'").says("trials");
}
