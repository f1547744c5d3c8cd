//! What `explore` refuses, and what its options do.

use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::Ran;
use crate::{findings, machine, texts};

const CRASHING: &str = "env MISTAKE=unchecked-mmap shmfault explore";

#[test]
fn a_command_that_fails_or_varies_or_does_nothing_is_refused() {
    let Some(machine) = machine() else { return };
    for (subject, message) in [
        ("-- sh -c 'echo no licence >&2; exit 7'", "no licence"),
        ("-- ./absent", "No such file"),
        ("--timeout 100ms -- sleep 5", "scenario file that starts and stops it"),
        ("-- sh -c './careful posix && mkdir once'", "varies from run to run"),
        (
            "-- sh -c 'mkdir first && ./careful sysv; ./careful posix'",
            "only one of two runs called shmat",
        ),
        ("-- true", "uses neither shared memory nor CPU accounting"),
        ("./careful", "A command goes after `--`"),
        ("--accept careful -- ./careful posix", "not a list of findings"),
        ("--out careful -- ./careful posix", "--out: cannot use careful"),
    ] {
        machine.run(&format!("shmfault explore {subject}")).exits(2).says(message);
    }
}

#[test]
fn only_its_own_files_are_overwritten() {
    let Some(machine) = machine() else { return };
    let explore = || machine.run(&format!("{CRASHING} --out out -- ./careful posix"));
    let name = || texts(&findings(&machine, "out")[0], &["scenario"]);
    explore().exits(1);
    explore().exits(1);
    assert_eq!(fs::read_dir(machine.path("out")).unwrap().count(), 2);

    let file = machine.path("out").join(name());
    let edited = fs::read_to_string(&file).unwrap() + "# mine\n";
    fs::write(&file, &edited).unwrap();
    explore().exits(1);
    assert_eq!(fs::read_to_string(&file).unwrap(), edited);
    assert_eq!(name(), "crash-mmap-use_file.2.toml");

    machine.write("out/findings.json", "[{\"outcome\": \"mine\"}]");
    explore().exits(2).says("did not write");
    assert_eq!(findings(&machine, "out")[0]["outcome"], "mine");
}

#[test]
fn only_new_findings_fail() {
    let Some(machine) = machine() else { return };
    machine.run(&format!("{CRASHING} --out known -- ./careful posix")).exits(1);
    let options = "--accept known/findings.json --out known -- ./careful posix";
    machine.run(&format!("{CRASHING} {options}")).exits(0).says("1 finding, 1 accepted");
    machine.run(&format!("env MISTAKE=keeps-file shmfault explore {options}")).exits(1);
}

#[test]
fn shards_cover_the_trials_once() {
    let Some(machine) = machine() else { return };
    let trials = |options: &[&str]| {
        let explore =
            |option| machine.run(&format!("{CRASHING} --format json {option} -- ./careful posix"));
        let trials = options.iter().flat_map(|option| explore(option).events("trial"));
        let mut trials: Vec<_> = trials.map(|trial| texts(&trial, &["fault", "outcome"])).collect();
        trials.sort();
        trials
    };
    let whole = trials(&[""]);
    assert_eq!(trials(&["--shard 1/3", "--shard 2/3", "--shard 3/3"]), whole);
    assert!(trials(&["--shard 2/3"]).len() < whole.len());
}

#[test]
fn a_spent_budget_says_what_was_left() {
    let Some(machine) = machine() else { return };
    machine
        .run(&format!("{CRASHING} --budget 1ms -- ./careful posix"))
        .exits(0)
        .says("budget ran out");
}

#[test]
fn an_interrupt_keeps_what_was_found() {
    let Some(machine) = machine() else { return };
    // Kills come last. The first tells the test, and waits.
    let script = "./careful posix; s=$?; [ $s != 137 ] || { echo >killed; sleep 60; }; exit $s";
    machine.shell("mkfifo killed").exits(0);
    let mut command = machine.line(&format!("{CRASHING} -j1 --timeout 60s --out out -- sh -c"));
    let mut child =
        command.arg(script).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    machine.shell("cat killed").exits(0);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(findings(&machine, "out")[0]["outcome"], "crash");
}

#[test]
fn odd_text_stays_text_in_the_page_and_the_scenario() {
    let Some(machine) = machine() else { return };
    let mut command =
        machine.line(&format!("{CRASHING} --html page.html --out out -- ./careful posix 1"));
    command.arg("<script>'''\"\u{1b}[31m\n\\");
    assert!(!Ran::of(command).exits(1).stdout.contains('\u{1b}'));
    let page = fs::read_to_string(machine.path("page.html")).unwrap();
    assert!(page.contains("class=\"cell crash\"") && page.contains("class=\"cell refused\""));
    assert!(!page.contains("<script") && !page.contains('\u{1b}'));
    machine.run("shmfault test out").exits(0);
}
