//! The call `store`: each one is seen, and watching them changes nothing that a program computes.

#![cfg(target_arch = "x86_64")]

mod settings;
mod support;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use settings::{Setting, Who, with_each_build};
use shmfault::outcome::Site;
use shmfault::{Backend, Options, Scenario};
use shmfault_engine::op::Op;
use support::{Ran, build, c_program, forbid, installed, require, source};

/// Fires on every store, and does next to nothing.
const COUNT: &str = "delay call=store for=1ns";
const KILL: &str = "signal signal=KILL call=store";

fn has_keys() -> bool {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    require(processors.contains(" ospke"), "protection keys")
}

fn with_each_program(test: impl Fn(&Setting, &str) + Sync) {
    if has_keys() {
        with_each_build("stores.c", test);
    }
}

fn one_setting() -> Option<Setting> {
    let setting = Setting::new(Who::User);
    (has_keys() && setting.install_builds("stores.c")).then_some(setting)
}

fn run(setting: &Setting, fault: &str, command: &str) -> Ran {
    setting.run(&format!("shmfault run --fault '{fault}' -- ./{command}"))
}

/// The program prints the same with and without the watch, which sees exactly `count` stores.
fn is_undisturbed(mode: &str, output: &str, count: u32) {
    with_each_program(|setting, program| {
        let command = format!("{program} {mode}");
        setting.run(&format!("./{command}")).exits(0).prints(output);
        run(setting, &format!("{COUNT} fires={count}"), &command).exits(0).prints(output);
    });
}

#[test]
fn a_forked_child_dies_just_before_or_after_a_store() {
    is_undisturbed("child", "filled 10 signal 0", 10);
    with_each_program(|setting, program| {
        for isolation in setting.isolations() {
            for (at, filled) in [("before", 6), ("after", 7)] {
                let options = format!("--isolation {isolation} --fault '{KILL} when=7 at={at}'");
                let ran = setting.run(&format!("shmfault run {options} -- ./{program} child"));
                ran.exits(0).prints(&format!("filled {filled} signal 9"));
            }
        }
    });
}

#[test]
fn each_process_can_have_its_own_count() {
    with_each_program(|setting, program| {
        for (per, second) in [("run", "filled 10 signal 0"), ("process", "filled 2 signal 9")] {
            let fault = format!("{KILL} when=3 per={per}");
            let ran = run(setting, &fault, &format!("{program} children"));
            ran.exits(0).prints(&format!("filled 2 signal 9 {second}"));
        }
    });
}

#[test]
fn selectors_choose_the_object() {
    with_each_program(|setting, program| {
        for (selector, count) in
            [("name=stores", 1), ("key=0x5707", 2), ("path=/tmp/*", 4), ("", 15)]
        {
            let fault = format!("{COUNT} {selector} fires={count}");
            run(setting, &fault, &format!("{program} objects")).exits(0);
        }
        run(setting, &format!("{COUNT} name=other"), &format!("{program} objects")).exits(123);
    });
}

#[test]
fn threads_that_block_every_signal_keep_their_masks_and_handlers() {
    is_undisturbed("threads", "sum 2000", 2000);
}

#[test]
fn real_faults_still_reach_the_program() {
    is_undisturbed("faults", "signal 11", 4);
}

#[test]
fn stores_in_signal_handlers_count() {
    is_undisturbed("handlers", "handled 3", 3);
}

#[test]
fn the_kernel_still_writes_into_the_mapping() {
    is_undisturbed("kernel", "hello 7", 10);
}

#[test]
fn a_string_instruction_is_one_store() {
    let Some(setting) = one_setting() else { return };
    setting.run("./dynamic strings").exits(0).prints("last 7");
    run(&setting, &format!("{COUNT} fires=2"), "dynamic strings").exits(0).prints("last 7");
}

#[test]
fn a_handled_signal_does_not_make_its_store_count_twice() {
    with_each_program(|setting, program| {
        for (at, seen) in [("before", 3), ("after", 4)] {
            let fault = format!("signal signal=USR1 call=store when=4 at={at}");
            let options = format!("--fault '{fault}' --fault '{COUNT} fires=10'");
            let ran = setting.run(&format!("shmfault run {options} -- ./{program} handled"));
            ran.exits(0).prints(&format!("handler saw {seen} filled 10"));
        }
    });
}

#[test]
fn a_robust_mutex_tells_of_its_killed_owner() {
    with_each_program(|setting, program| {
        for fault in ["when=5", "when=5 at=after", "when=5+"] {
            let fault = format!("{KILL} name=stores {fault}");
            run(setting, &fault, &format!("{program} robust")).exits(0).prints("owner died");
        }
        let never_due = format!("{COUNT} when=1000000000 fires=0");
        run(setting, &never_due, &format!("{program} killed")).exits(0).prints("owner died");
    });
}

#[test]
fn a_delay_holds_the_store_up() {
    let Some(setting) = one_setting() else { return };
    let began = Instant::now();
    let ran = run(&setting, "delay call=store when=2 for=300ms", "dynamic child");
    ran.exits(0).prints("filled 10 signal 0");
    assert!(began.elapsed() >= Duration::from_millis(300));
}

#[test]
fn stores_run_at_full_speed_once_no_fault_can_fire() {
    let Some(setting) = one_setting() else { return };
    for trigger in ["when=100", "when=100 per=process"] {
        run(&setting, &format!("{COUNT} {trigger}"), "static many").exits(0).prints("done");
    }
}

#[test]
fn a_pause_shows_a_torn_update() {
    with_each_program(|setting, program| {
        for (at, filled) in [("before", 3), ("after", 4)] {
            let scenario = format!(
                r#"
                [[fault]]
                id = "torn"
                kind = "pause"
                call = "store"
                when = 4
                at = "{at}"

                [[step]]
                id = "writer"
                run = "./{program} writer"
                background = true
                ready.fault = "torn"

                [[step]]
                run = "./{program} reader | grep -x 'filled {filled}'"

                [[step]]
                resume = "torn"

                [[step]]
                wait = "writer"

                [[step]]
                run = "./{program} reader | grep -x 'filled 10'"
                "#
            );
            setting.test("", &scenario).exits(0);
        }
    });
}

#[test]
fn the_shim_serves_lock_calls_meanwhile() {
    let Some(setting) = one_setting() else { return };
    let lock = "delay call=mutex_lock for=1ns fires=2";
    let options = format!("--fault '{lock}' --fault '{KILL} name=stores when=5'");
    setting.run(&format!("shmfault run {options} -- ./dynamic robust")).exits(0);
    run(&setting, "delay call=mutex_lock,store for=1ns fires=10", "dynamic child").exits(0);
}

#[test]
fn a_go_program_is_watched() {
    let Some(setting) = one_setting().filter(|_| installed("go")) else { return };
    let program = build("CGO_ENABLED=0 go build", &["stores.go"]);
    setting.machine.install("go", &program.unwrap_or_else(|ran| panic!("{ran}")));
    setting.run("./go").exits(0).prints("sum 2000");
    run(&setting, &format!("{COUNT} fires=2000"), "go").exits(0).prints("sum 2000");
}

fn forbidding_stores(command: &str) -> String {
    format!("[[step]]\nrun = './{command}'\nexpect.never = ['store']\n")
}

#[test]
fn never_holds_only_where_nothing_is_stored() {
    with_each_program(|setting, program| {
        setting.test("", &forbidding_stores(&format!("{program} reader"))).exits(0);
        for mode in ["writer", "child"] {
            setting.test("", &forbidding_stores(&format!("{program} {mode}"))).exits(1);
        }
    });
}

#[test]
fn what_cannot_see_stores_says_so() {
    let Some(setting) = one_setting() else { return };
    let refusal = "the preload back end cannot see `store`";
    setting.test("--backend preload", &forbidding_stores("dynamic reader")).says(refusal);
    let line = format!("shmfault run --backend preload --fault '{COUNT}' -- ./dynamic child");
    setting.run(&line).complains(refusal).prints("");
    run(&setting, "error call=store errno=EIO", "dynamic child").complains("does not apply");

    for call in [libc::SYS_ptrace, libc::SYS_pkey_alloc] {
        setting.machine.write("a.toml", forbidding_stores("dynamic child"));
        let ran = setting.finish(forbid(setting.line("shmfault test a.toml"), call));
        ran.exits(1).says("has to be watched for `store`");
    }
}

/// The sites of the stores that a mode of the program makes.
fn survey(mode: &str, backend: Backend, find_stores: bool) -> Option<Vec<Site>> {
    let program = c_program("cc -g", &["stores.c"]).filter(|_| has_keys())?;
    let text = format!("[[step]]\nrun = ['{}', '{mode}']", program.display());
    let scenario = Scenario::parse(&text, Path::new("survey.toml")).unwrap();
    let mut options = Options::default();
    options.find_places = true;
    options.find_stores = find_stores;
    options.backend = backend;
    let outcome = shmfault::run::execute(&scenario, &options).unwrap();
    assert!(outcome.failures.is_empty(), "{:?}", outcome.failures);
    Some(outcome.sites.into_iter().filter(|site| site.first.op == Op::Store).collect())
}

#[test]
fn a_survey_names_the_places_of_the_first_stores() {
    let Some(sites) = survey("many", Backend::Auto, true) else { return };
    assert_eq!(sites.iter().map(|site| site.count).sum::<u64>(), 10_000);

    let text = std::fs::read_to_string(source("stores.c")).unwrap();
    let line = text.lines().position(|line| line.contains("the store of fill")).unwrap() + 1;
    let own = &sites[0].stack[0];
    assert_eq!((own.function.as_deref(), own.line), (Some("fill"), Some(line as u32)));
    assert_eq!(sites[0].count, 3);

    let copy = &sites[1];
    assert!(copy.stack[0].module.starts_with("libc"), "{copy:?}");
    assert_eq!(copy.stack[1].function.as_deref(), Some("many"));
    assert_eq!(copy.earlier.iter().map(|(_, count)| count).sum::<u64>(), 3);
}

#[test]
fn a_survey_goes_on_without_stores() {
    for (backend, find_stores) in [(Backend::Auto, false), (Backend::Preload, true)] {
        assert!(survey("child", backend, find_stores).is_none_or(|sites| sites.is_empty()));
    }
}

#[test]
fn a_survey_that_may_not_trace_goes_on_without_stores() {
    const IS_REFUSED: &str = "PTRACE_IS_REFUSED";
    if std::env::var_os(IS_REFUSED).is_some() {
        return assert!(survey("child", Backend::Auto, true).is_none_or(|sites| sites.is_empty()));
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.arg("a_survey_that_may_not_trace").env(IS_REFUSED, "1");
    Ran::of(forbid(again, libc::SYS_ptrace)).exits(0).shows("1 passed");
}

#[test]
fn stopping_and_continuing_loses_no_store() {
    is_undisturbed("stopped", "sum 2000 signal 0", 2000);
}
