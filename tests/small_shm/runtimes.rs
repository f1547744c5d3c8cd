//! Runtimes with threads and signal handlers of their own meet the same limit.

use super::comparison::{Comparison, LIMIT};
use crate::support::{Ran, build, installed, source};

fn with_go() -> Option<(Comparison, String)> {
    if !installed("go") {
        return None;
    }
    let comparison = Comparison::new()?;
    let program = build("CGO_ENABLED=0 go build", &["use_room.go"]);
    let program = program.unwrap_or_else(|ran| panic!("{ran}"));
    for setting in &comparison.settings {
        setting.machine.install("program", &program);
    }
    Some((comparison, "program".into()))
}

fn with_java() -> Option<(Comparison, String)> {
    if !installed("javac") {
        return None;
    }
    let comparison = Comparison::new()?;
    let first = &comparison.settings[0].machine;
    let mut compile = first.line("javac -J-XX:TieredStopAtLevel=1 -J-XX:-UsePerfData -d .");
    compile.arg(source("UseRoom.java"));
    Ran::of(compile).exits(0);
    for setting in &comparison.settings[1..] {
        setting.machine.install("UseRoom.class", &first.path("UseRoom.class"));
    }
    Some((comparison, "java -XX:-UsePerfData -cp . UseRoom".into()))
}

fn stays_within(runtime: Option<(Comparison, String)>) {
    let Some((comparison, program)) = runtime else { return };
    let line = format!("{program} {}", LIMIT / 2);
    comparison.really(&line).exits(0);
    for simulated in comparison.simulated(&line) {
        simulated.exits(0);
    }
}

/// `complaint` is how the runtime reports SIGBUS.
fn goes_beyond(runtime: Option<(Comparison, String)>, complaint: &str) {
    let Some((comparison, program)) = runtime else { return };
    let line = format!("{program} {}", LIMIT * 2);
    let real = comparison.really(&line);
    real.complains(complaint);
    for simulated in comparison.simulated(&line) {
        // A SIGBUS that comes after the touch finds Java in native code, where it aborts.
        if program.starts_with("java") && simulated.status == 128 + libc::SIGABRT {
            simulated.says("SIGBUS (0x7)").says("limit fired");
        } else {
            simulated.exits(real.status).complains(complaint);
        }
    }
}

#[test]
fn a_go_program_within_the_limit_cannot_tell() {
    stays_within(with_go());
}

#[test]
fn a_go_program_beyond_the_limit_faults() {
    goes_beyond(with_go(), "SIGBUS");
}

#[test]
fn a_java_program_within_the_limit_cannot_tell() {
    stays_within(with_java());
}

#[test]
fn a_java_program_beyond_the_limit_faults() {
    goes_beyond(with_java(), "InternalError");
}
