//! Other projects' own tests give the same results wrapped, with no fault, as unwrapped.

use super::state::{assert_clean, scaled};
use crate::support::{Machine, Ran, in_parallel, installed, require};

/// Returns the `results` of `command`, which must be the same in each way to wrap it.
fn compare(command: &str, results: impl Fn(&Ran) -> Vec<String>) -> Vec<String> {
    let mut wrappers = vec![String::new()];
    for isolation in Machine::new().isolations() {
        let wrapper = |backend| format!("shmfault run --isolation {isolation} --backend {backend}");
        wrappers.extend(["preload", "seccomp"].map(wrapper));
    }
    let runs = in_parallel(&wrappers, |wrapper| {
        let machine = Machine::new();
        let before = machine.objects();
        let ran = machine.run(&format!("{wrapper} {command}"));
        if !wrapper.is_empty() {
            assert_clean(&machine, &before, &ran.to_string());
        }
        ran
    });
    let plain = results(&runs[0]);
    runs.iter().for_each(|ran| assert_eq!(results(ran.exits(0)), plain, "{ran}"));
    plain
}

#[test]
fn stress_ng_succeeds_alike() {
    if !installed("stress-ng") {
        return;
    }
    let stressors = "--shm 2 --shm-bytes 1M --shm-sysv 2 --shm-sysv-bytes 1M --sem 2 --sem-sysv 2";
    let results = compare(&format!("stress-ng --verify -t {} {stressors}", scaled(1, 10)), |ran| {
        // Without process ids and times.
        let lines = ran.stdout.lines().chain(ran.stderr.lines());
        let said = lines.filter_map(|line| line.split_once("] ")?.1.split(" in ").next());
        said.map(str::to_owned).collect()
    });
    assert!(results.iter().any(|line| line == "successful run completed"), "{results:?}");
}

#[test]
fn the_shared_memory_tests_of_cpython_pass_alike() {
    let suite = "/usr/bin/python3 -c 'import test._test_multiprocessing'";
    if !require(Machine::new().run(&format!("env {suite}")).status == 0, "CPython's test suite") {
        return;
    }
    let command = "/usr/bin/python3 -m unittest -v test.test_multiprocessing_fork -k SharedMemory";
    let results = compare(command, |ran| {
        // The summary, which counts any failures and skips. The lines before it mix with what the
        // tests' own children print.
        let ran_count =
            ran.stderr.lines().find_map(|line| line.strip_prefix("Ran ")?.split(' ').next());
        let verdict = ran.stderr.lines().rfind(|line| line.starts_with("OK"));
        ran_count.into_iter().chain(verdict).map(str::to_owned).collect()
    });
    assert!(results[0].parse::<u32>().unwrap() > 10 && results[1] == "OK", "{results:?}");
}
