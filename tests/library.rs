//! The scenarios that ship with the project: each passes, and none would without its faults.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{StatVfsMountFlags, statvfs};
use serial_test::serial;
use shmfault::outcome::Cause;
use shmfault::run::{execute, namespaces_refusal};
use shmfault::scenario::{Effect, Fault, MountState};
use shmfault::{Options, Scenario};

fn files() -> Vec<PathBuf> {
    let scenarios = Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios");
    let entries = ["founding", "incidents"].map(|name| scenarios.join(name).read_dir().unwrap());
    let mut files: Vec<_> =
        entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn in_ci() -> bool {
    std::env::var_os("CI").is_some()
}

/// Goes round the test harness, which shows nothing that a passing test prints.
fn tell(text: &str) {
    std::io::stderr().write_all(format!("{text}\n").as_bytes()).unwrap();
}

fn skip(why: &str) {
    assert!(!in_ci(), "CI may not skip: {why}");
    tell(&format!("skipped: {why}"));
}

fn all_pass(isolation: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shmfault"));
    command.args(["test", "--format", "tap", "--isolation", isolation]);
    let output = command.args(in_ci().then_some("--no-skip")).args(files()).output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(shmfault::text::block);
    assert!(output.status.success(), "{report}{errors}");
    assert_eq!(report.lines().filter(|line| line.starts_with("ok ")).count(), files().len());
    report.lines().filter(|line| line.contains("# SKIP")).for_each(tell);
}

#[test]
#[serial]
fn every_scenario_passes_in_namespaces() {
    match namespaces_refusal() {
        Some(why) => skip(&why),
        None => all_pass("namespaces"),
    }
}

#[test]
#[serial]
fn every_scenario_passes_without_namespaces() {
    all_pass("none");
}

/// Whether the machine's own /dev/shm is as `fault` would make it, as it is in Docker.
fn is_true_of_this_machine(fault: &Fault) -> bool {
    let real = statvfs("/dev/shm").unwrap();
    match &fault.effect {
        Effect::Mount(MountState::Noexec) => real.f_flag.contains(StatVfsMountFlags::NOEXEC),
        Effect::Limit(limits) => limits.shm_size >= Some(real.f_blocks * real.f_frsize),
        _ => false,
    }
}

/// What is wrong with the control of the scenario in `file`, if anything.
fn control(file: &Path) -> Option<String> {
    let mut scenario = Scenario::load(file).unwrap();
    let faults = std::mem::take(&mut scenario.faults);
    let outcome = execute(&scenario, &Options::default()).unwrap();
    if let Some(why) = &outcome.skipped {
        skip(&format!("the control of {}: {why}", file.display()));
        return None;
    }
    if !outcome.isolated && faults.iter().any(is_true_of_this_machine) {
        tell(&format!("no control for {}: /dev/shm really is so", file.display()));
        return None;
    }
    // A build that breaks or a server that never starts would fail too, and prove nothing.
    let expectation_failed = outcome.failures.iter().any(|failure| {
        matches!(failure.cause, Cause::Ending | Cause::Output | Cause::Calls | Cause::Leaks)
            && failure.place.as_ref().is_some_and(|place| place.text.starts_with("expect."))
    });
    (!expectation_failed).then(|| format!("{}: {:#?}", file.display(), outcome.failures))
}

#[test]
#[serial]
fn every_scenario_fails_without_its_faults() {
    let wrong: Vec<String> = files().iter().filter_map(|file| control(file)).collect();
    assert!(wrong.is_empty(), "no expectation failed in:\n{}", wrong.join("\n"));
}

#[test]
fn every_scenario_is_in_the_manual() {
    let manual = include_str!("../docs/incidents.md");
    for file in files() {
        let name = file.file_stem().unwrap().to_str().unwrap();
        assert!(manual.contains(&format!("`{name}`")), "docs/incidents.md lacks {name}");
    }
}
