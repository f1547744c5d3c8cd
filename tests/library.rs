//! The scenarios that ship with the project: each passes, and none would without its faults.

#[macro_use]
#[path = "support/build.rs"]
mod build;

mod support;

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{StatVfsMountFlags, statvfs};
use shmfault::outcome::Cause;
use shmfault::run::execute;
use shmfault::scenario::{Action, Fault, Ready};
use shmfault::{Options, Scenario};
use support::{AT_ONCE, Machine, Ran, in_ci, in_parallel, skip, tell};

/// For the steps that have no timeout of their own. Compilers and servers are slow on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(120);

fn files() -> Vec<PathBuf> {
    let scenarios = Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios");
    let entries = ["founding", "incidents"].map(|name| scenarios.join(name).read_dir().unwrap());
    let mut files: Vec<_> =
        entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn all_pass(machine: &Machine, options: &str, files: &[PathBuf]) {
    let timeout = TIMEOUT.as_secs();
    let mut command =
        machine.line(&format!("shmfault test --format tap --timeout {timeout}s {options}"));
    command.args(in_ci().then_some("--no-skip")).args(files);
    let ran = Ran::of(command);
    let passes = ran.exits(0).stdout.lines().filter(|line| line.starts_with("ok "));
    assert_eq!(passes.clone().count(), files.len(), "{ran}");
    passes.filter(|line| line.contains("# SKIP")).for_each(skip);
}

#[test]
fn every_scenario_passes_in_namespaces() {
    let machine = Machine::new();
    if machine.has_namespaces() {
        all_pass(&machine, &format!("--isolation namespaces -j {AT_ONCE}"), &files());
    }
}

#[test]
fn every_scenario_passes_without_namespaces() {
    // On one machine they would take turns.
    in_parallel(files(), |file| {
        let machine = Machine::new();
        let before = machine.objects();
        all_pass(&machine, "--isolation none", std::slice::from_ref(&file));
        assert_eq!(machine.objects(), before, "after {}", file.display());
    });
}

/// Whether the machine's own /dev/shm is as `fault` would make it, as it is in Docker.
fn is_true_of_this_machine(fault: &Fault) -> bool {
    let real = statvfs("/dev/shm").unwrap();
    let size = fault.words().split(' ').find_map(|word| word.strip_prefix("shm_size="));
    match fault.kind().name {
        // The scenarios of the profile `docker` depend on its size alone.
        "mount" if fault.profile.as_deref() == Some("docker") => false,
        "mount" => {
            fault.words().contains("state=noexec")
                && real.f_flag.contains(StatVfsMountFlags::NOEXEC)
        }
        "limit" => size.is_some_and(|size| {
            shmfault::vocabulary::number::size(size).unwrap() >= real.f_blocks * real.f_frsize
        }),
        _ => false,
    }
}

/// What is wrong with the control of the scenario in `file`, if anything.
fn control(file: &Path) -> Option<String> {
    let mut scenario = Scenario::load(file).unwrap();
    let faults = std::mem::take(&mut scenario.faults);
    // With no pause to wait for, a step simply runs to its end.
    for step in &mut scenario.steps {
        if let Action::Run(program) = &mut step.action {
            for ready in program.ready.iter_mut().filter(|it| matches!(it.value, Ready::Fault(_))) {
                ready.value = Ready::Settled(TIMEOUT);
            }
        }
    }
    let outcome =
        execute(&scenario, &changed!(Options::default(), timeout: Some(TIMEOUT))).unwrap();
    if let Some(why) = &outcome.skipped {
        skip(&format!("the control of {}: {why}", file.display()));
        return None;
    }
    if !outcome.isolated && faults.iter().any(is_true_of_this_machine) {
        tell("no control", &format!("/dev/shm really is as in {}", file.display()));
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
fn every_scenario_fails_without_its_faults() {
    // Without namespaces these runs use the real machine, which other tests must then stay off.
    let _turn = Machine::new();
    let wrong: Vec<String> =
        in_parallel(files(), |file| control(&file)).into_iter().flatten().collect();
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
