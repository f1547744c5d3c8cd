//! `shmfault explore`, on programs with known mistakes.

#[path = "explore/options.rs"]
mod options;
#[path = "explore/real.rs"]
mod real;
mod support;

use std::fs;

use serde_json::Value;
use support::{Machine, c_program, in_parallel};

const CAREFUL: &str = include_str!("explore/careful.c");

/// Each mistake of careful.c: the role that makes it, and the outcome, call and function to report.
const MISTAKES: &[(&str, &str, &str)] = &[
    ("unchecked-mmap", "posix", "crash mmap use_file"),
    ("unchecked-shmat", "sysv", "crash shmat use_segment"),
    ("trusts-leftover", "by-pid", "crash open use_file"),
    ("sparse", "posix", "crash ftruncate use_file"),
    ("divides-by-ticks", "cpu", "crash cpu system show_load"),
    ("waits-for-space", "posix", "hang open use_file"),
    ("waits-for-peers", "sysv", "hang shmctl IPC_STAT use_segment"),
    ("keeps-file", "by-pid", "leak fallocate use_file"),
    ("keeps-segment", "sysv", "leak shmat use_segment"),
    ("keeps-first", "pair", "leak shmget use_pair"),
    ("ignores-lock", "posix", "clobber open use_file"),
    ("ignores-count", "sysv", "clobber shmget create_segment"),
    ("exclusive", "posix", "stuck open use_file"),
    ("never-recovers", "sysv", "stuck shmget create_segment"),
];

fn with_careful(machine: Machine, compiler: &str) -> Option<Machine> {
    machine.install("careful", &c_program(compiler, &["../explore/careful.c"])?);
    Some(machine)
}

fn machine() -> Option<Machine> {
    with_careful(Machine::new(), "cc -g")
}

fn findings(machine: &Machine, out: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(machine.path(out).join("findings.json")).unwrap()).unwrap()
}

fn texts(finding: &Value, keys: &[&str]) -> String {
    let texts: Vec<_> = keys.iter().map(|key| finding[key].as_str().unwrap_or("?")).collect();
    texts.join(" ")
}

/// The mistake is the one finding, and its scenario fails with the mistake and passes without.
#[track_caller]
fn finds(machine: &Machine, mistake: &str, options: &str, subject: &str, expected: &str) -> Value {
    let shmfault = format!("env MISTAKE={mistake} shmfault");
    let out = format!("out/{mistake}");
    // The limit is short only where it is meant to be reached, as by a server that fails to refuse.
    let hangs =
        expected.starts_with("hang") || (subject, mistake) == ("server.toml", "ignores-lock");
    let limit = if hangs { "1s" } else { "60s" };
    let ran = machine
        .run(&format!("{shmfault} explore --timeout {limit} --out {out} {options} {subject}"));
    let [finding] = &findings(machine, &out)[..] else { panic!("{mistake}: {ran}") };
    assert_eq!(texts(finding, &["outcome", "call", "function"]), expected, "{ran}");
    let file = format!("{out}/{}", texts(finding, &["scenario"]));
    ran.exits(1).says(&file);
    machine.run(&format!("{shmfault} test {options} {file}")).exits(1);
    machine.run(&format!("shmfault test {options} {file}")).exits(0);
    finding.clone()
}

fn finds_every_mistake(new: fn() -> Machine, options: &str) {
    let on_a_machine = |test: &dyn Fn(&Machine)| {
        let Some(machine) = with_careful(new(), "cc -g") else { return };
        test(&machine);
        let left = "ls /dev/shm | grep ^explore-; grep ' 1165520945 ' /proc/sysvipc/shm";
        machine.shell(left).prints("");
    };
    in_parallel(MISTAKES, |(mistake, role, expected)| {
        let subject = format!("-- ./careful {role}");
        on_a_machine(&|machine| drop(finds(machine, mistake, options, &subject, expected)));
    });
    in_parallel(["posix", "by-pid", "sysv", "pair", "cpu"], |role| {
        on_a_machine(&|machine| finds_nothing(machine, &format!("{options} -- ./careful {role}")));
    });
}

#[track_caller]
fn finds_nothing(machine: &Machine, arguments: &str) {
    let ran = machine.run(&format!("shmfault explore --out fine {arguments}"));
    assert!(!ran.exits(0).says("no findings").stdout.contains("unreached"), "{ran}");
    assert!(findings(machine, "fine").is_empty());
}

#[test]
fn each_mistake_is_found_and_its_fix_is_accepted() {
    finds_every_mistake(Machine::new, "");
}

#[test]
fn an_ordinary_user_without_namespaces_finds_the_same() {
    finds_every_mistake(Machine::ordinary, "--isolation none");
}

#[test]
fn a_finding_has_its_line_also_in_optimised_and_static_programs() {
    let line = CAREFUL.lines().position(|line| line.contains("/* the mmap */")).unwrap() + 1;
    for compiler in ["cc -g -O2", "cc -g -no-pie", "cc -g -static"] {
        let Some(machine) = with_careful(Machine::new(), compiler) else { continue };
        let finding =
            finds(&machine, "unchecked-mmap", "", "-- ./careful posix", "crash mmap use_file");
        assert_eq!(finding["line"], line, "{compiler}");
        assert!(texts(&finding, &["file"]).ends_with("careful.c"));
    }
}

#[test]
fn the_calls_inside_a_static_sem_open_are_not_held_against_the_program() {
    let Some(machine) = with_careful(Machine::new(), "cc -g -static") else { return };
    let explore = "shmfault explore -- ./careful semaphore";
    machine.run(explore).exits(0).says("no findings");
    let careless = machine.run(&format!("env MISTAKE=unchecked-sem-open {explore}"));
    careless.exits(1).says("death by SIGSEGV");
}

#[test]
fn a_stripped_program_gives_an_offset() {
    let Some(machine) = with_careful(Machine::new(), "cc -s") else { return };
    let finding = finds(&machine, "unchecked-mmap", "", "-- ./careful posix", "crash mmap ?");
    assert!(texts(&finding, &["location"]).contains("+0x"), "{finding}");
}

#[test]
fn a_crash_is_seen_through_a_shell() {
    let Some(machine) = machine() else { return };
    let subject = "-- sh -c './careful sysv; exit $?'";
    finds(&machine, "unchecked-shmat", "", subject, "crash shmat use_segment");
}

#[test]
fn a_leak_is_counted_beyond_what_is_always_left() {
    let Some(machine) = machine() else { return };
    let subject = "-- sh -c 'MISTAKE= ./careful keep && exec ./careful sysv'";
    finds(&machine, "keeps-segment", "", subject, "leak shmat use_segment");
}

#[test]
fn a_server_is_explored_through_its_scenario() {
    let Some(machine) = machine() else { return };
    machine.write("server.toml", include_str!("explore/server.toml"));
    machine.run("shmfault explore server.toml").exits(0).says("no findings");
    for (mistake, expected) in [
        ("unchecked-mmap", "crash mmap use_file"),
        ("careless-client", "crash mmap visit"),
        ("keeps-file", "leak fallocate use_file"),
        ("ignores-lock", "clobber open use_file"),
        ("exclusive", "stuck open use_file"),
    ] {
        finds(&machine, mistake, "", "server.toml", expected);
    }
}

#[test]
fn a_loop_needs_no_more_runs() {
    let Some(machine) = machine() else { return };
    let runs = |rounds: u32| {
        // A run that is slow enough to be suspected of hanging would be repeated.
        let options = "--timeout 60s --format json";
        let ran = machine.run(&format!("shmfault explore {options} -- ./careful sysv {rounds}"));
        ran.exits(0).events("summary")[0]["runs"].as_u64().unwrap()
    };
    assert_eq!(runs(300), runs(1));
}

#[test]
fn a_wait_that_ends_is_no_hang() {
    let Some(machine) = machine() else { return };
    // Only the run that cannot have its first segment waits, and for longer than the first limit.
    let script = "./careful keep 2>&1 | grep -q 'many open' && sleep 2; true";
    let ran = machine.run(&format!("shmfault explore --format json -- sh -c \"{script}\""));
    let trials = ran.exits(0).events("trial");
    let mut slow = trials.iter().filter(|trial| texts(trial, &["fault"]).contains("ENFILE"));
    assert_eq!(slow.next().unwrap()["outcome"], "ok");
}
