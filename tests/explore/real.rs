//! Real libraries, explored unaided.

use std::fs;
use std::path::Path;

use crate::support::{AT_ONCE, Machine, build, installed, require, with_enough_time};
use crate::{findings, texts};

const MANUAL: &str = include_str!("../../docs/explore.md");

/// The first block of the manual in this language.
fn block(language: &str) -> &'static str {
    MANUAL.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap()
}

/// Explores a program that needs `header`, and returns each finding's outcome with its faults.
fn explore(header: &str, compiler: &str, source: &str) -> Option<Vec<String>> {
    let is_there =
        installed(compiler.split(' ').next()?) && require(Path::new(header).exists(), header);
    let program =
        is_there.then(|| build(compiler, &[source]).unwrap_or_else(|ran| panic!("{ran}")))?;
    let machine = Machine::new();
    machine.install("program", &program);
    let ran = with_enough_time(1000, |limit| {
        let ran = machine.run(&format!(
            "shmfault explore -j {AT_ONCE} --timeout {limit} --out out -- ./program"
        ));
        (!ran.stderr.contains("Give a slow program --timeout")).then_some(ran)
    });
    ran.exits(1);
    let found = findings(&machine, "out").into_iter();
    Some(
        found
            .map(|finding| format!("{} {}", texts(&finding, &["outcome"]), finding["faults"]))
            .collect(),
    )
}

#[track_caller]
fn assert_has(found: &[String], outcome: &str, fault: &str) {
    let is_it = |finding: &String| finding.starts_with(outcome) && finding.contains(fault);
    assert!(found.iter().any(is_it), "no {outcome} under {fault}: {found:#?}");
}

#[test]
fn libpsm_hangs_on_some_leftovers_and_overruns_others() {
    let (compiler, source) =
        ("cc -Wl,--no-as-needed -lpsm_infinipath", "../../scenarios/programs/psm_job.c");
    let Some(found) = explore("/usr/include/psm.h", compiler, source) else { return };
    assert_has(&found, "hang", "size=0");
    assert_has(&found, "hang", "size=6352896 fill=zero");
    assert_has(&found, "crash", "collide");
}

#[test]
fn boost_hangs_on_leftovers_and_crashes_on_a_short_one() {
    let header = "/usr/include/boost/interprocess";
    let Some(found) = explore(header, "c++ -pthread", "../explore/ledger.cpp") else { return };
    assert_has(&found, "hang", "size=0");
    assert_has(&found, "hang", "size=1048576 fill=zero");
    assert_has(&found, "crash", "truncate");
}

#[test]
fn the_manual_finds_the_sigbus_in_python() {
    if !installed("python3") {
        return;
    }
    let machine = Machine::new();
    machine.write("fill.py", block("python"));
    machine.shell(block("sh")).exits(1).says("death by SIGBUS");
    let [finding] = &findings(&machine, "findings")[..] else { panic!("not one finding") };
    let written =
        fs::read_to_string(machine.path("findings").join(texts(finding, &["scenario"]))).unwrap();
    for line in block("toml").lines().filter(|line| !line.starts_with("timeout")) {
        assert!(written.contains(line), "no `{line}` in:\n{written}");
    }
    machine.run("shmfault test findings").exits(1);
    let fix = MANUAL.split("```diff\n+").nth(1).unwrap().split("```").next().unwrap();
    machine.write("fill.py", block("python").replace("try:\n", &format!("try:\n{fix}")));
    machine.run("shmfault test findings").exits(0);
}
