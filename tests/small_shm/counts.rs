//! `limit` counts as fired only when it changed something, in either isolation mode.

use super::comparison::{BUS, FITS, NO_ROOM};
use crate::settings::{Setting, in_each_setting, never_says, with_each_build};
use crate::support::c_program;

const WITHIN: &str = "'open 0; put fallocate 0 0 128; map shared 0 128; touch up 0 0 128'";
const REFUSED: &str = "'open 0; put fallocate 0 0 512'";
const OVERFULL: &str = "'open 0; size 0 512; map shared 0 512; touch up 0 0 512'";

/// Calls `test` with the option for each isolation mode, and each build.
fn everywhere(test: impl Fn(&Setting, &str, &str) + Sync) {
    with_each_build("use_room.c", |setting, build| {
        for isolation in setting.isolations() {
            test(setting, &format!("--isolation {isolation}"), build);
        }
    });
}

/// How `run` exits on `script` with each set of further keys of a limit of 256 pages.
fn exits(script: &str, statuses: &[(&str, i32)]) {
    everywhere(|setting, isolation, build| {
        for (keys, status) in statuses {
            let fault = format!("--fault 'limit shm_size=1MiB {keys}'");
            setting
                .run(&format!("shmfault run {isolation} {fault} {build} {script}"))
                .exits(*status);
        }
    });
}

#[test]
fn a_limit_that_changed_nothing_has_not_fired() {
    exits(WITHIN, &[("", FITS), ("fires=0", FITS), ("fires=1+", 123)]);
}

#[test]
fn the_summary_does_not_say_that_an_idle_limit_fired() {
    everywhere(|setting, isolation, build| {
        let run = format!("shmfault run {isolation} --fault 'limit shm_size=1MiB' {build}");
        setting.run(&format!("{run} {REFUSED}")).complains("limit fired");
        never_says(setting.run(&format!("{run} {WITHIN}")).exits(FITS), "limit fired");
    });
}

#[test]
fn a_refused_call_fires_the_limit_once() {
    exits(REFUSED, &[("", NO_ROOM), ("fires=1", NO_ROOM), ("fires=0", 123), ("fires=2+", 123)]);
}

#[test]
fn a_refused_touch_fires_the_limit() {
    exits(OVERFULL, &[("", BUS), ("fires=1+", BUS), ("fires=0", 123)]);
}

#[test]
fn run_fails_if_nothing_used_the_limited_space() {
    exits("''", &[("", 123), ("fires=any", FITS)]);
}

#[test]
fn a_scenario_fails_if_nothing_used_the_space_that_it_limits() {
    everywhere(|setting, isolation, build| {
        let limit = "[[fault]]\nkind = 'limit'\nshm_size = '1MiB'";
        let scenario = |script| format!("{limit}\n[[step]]\nrun = \"{build} {script}\"");
        setting.test(isolation, &scenario(WITHIN)).exits(0);
        setting.test(isolation, &scenario("''")).exits(1).says("limit");
    });
}

#[test]
fn the_limit_of_a_profile_need_not_be_used() {
    everywhere(|setting, isolation, build| {
        setting.machine.write("small.toml", "[[fault]]\nkind = 'limit'\nshm_size = '1MiB'");
        let run = format!("shmfault run {isolation} --profile ./small.toml {build}");
        setting.run(&format!("{run} {REFUSED}")).exits(NO_ROOM);
        setting.run(&format!("{run} ''")).exits(0);
        let scenario = format!("profile = 'docker'\n[[step]]\nrun = ['{build}', '']");
        setting.test(isolation, &scenario).exits(0);
    });
}

#[test]
fn a_set_beyond_semmsl_is_invalid_even_when_no_set_is_left() {
    let Some(call) = c_program("cc", &["call.c"]) else { return };
    let script = "call 'semget 0 1 0600; int semget 0 1 0600; int semget 0 1000000 0600'";
    let wanted = format!("-1/{} -1/{}", libc::ENOSPC, libc::EINVAL);
    in_each_setting(|setting| {
        setting.machine.install("call", &call);
        for isolation in setting.isolations() {
            for backend in ["preload", "seccomp"] {
                let options = format!("--isolation {isolation} --backend {backend}");
                let line = format!("shmfault run {options} --fault 'limit semmni=1' {script}");
                setting.run(&line).exits(0).prints(&wanted);
            }
        }
        if setting.administer("echo 32000 1024000000 500 1 >/proc/sys/kernel/sem") {
            setting.run(script).prints(&wanted);
        }
    });
}
