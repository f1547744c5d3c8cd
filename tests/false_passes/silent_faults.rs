//! A fault that was not felt has not fired, and `run` then exits with 123.

use rustix::process::Signal;

use crate::settings::{in_each_setting, with_each_build};
use crate::support::installed;

const RUN: &str = "shmfault run --fault 'error call=shmget errno=ENOSPC' --";

#[test]
fn a_false_count_reaches_a_non_dumpable_child_or_has_not_fired() {
    with_each_build("hard_to_follow.c", |setting, build| {
        for isolation in setting.isolations() {
            let run = format!("shmfault run --isolation {isolation} --fault 'nattch value=9'");
            setting.run(&format!("{run} sh -c '{build} count; true'")).exits(0).prints("count 9");
            let ran = setting.run(&format!("{run} sh -c '{build} hidden-count; true'"));
            let was_felt = ran.stdout.contains("count 9");
            ran.shows("count").exits(if was_felt { 0 } else { 123 });
        }
    });
}

#[test]
fn a_kill_reaches_the_init_of_a_pid_namespace_or_has_not_fired() {
    with_each_build("hard_to_follow.c", |setting, build| {
        if !installed("bwrap") {
            return;
        }
        let as_init = format!("bwrap --dev-bind / / --unshare-pid --as-pid-1 {build} count");
        setting.run(&as_init).exits(0).prints("count 1");
        for isolation in setting.isolations() {
            let fault = "--fault 'signal call=shmget signal=KILL'";
            let run = format!("shmfault run --isolation {isolation} {fault}");
            setting.run(&format!("{run} {build} count")).exits(137).prints("");
            let ran = setting.run(&format!("{run} {as_init}"));
            let has_survived = ran.stdout.contains("count");
            ran.exits(if has_survived { 123 } else { 137 });
        }
    });
}

#[test]
fn a_silent_fault_gives_123_although_the_command_failed() {
    in_each_setting(|setting| {
        setting.run(&format!("{RUN} ipcmk -M 4096")).exits(1);
        setting.run(&format!("{RUN} ipcmk --typo")).exits(123);
        setting.run(&format!("{RUN} sh -c 'exit 7'")).exits(123);
    });
}

#[test]
fn a_silent_fault_gives_123_although_the_command_died_by_itself() {
    in_each_setting(|setting| {
        for (signal, status) in [("SEGV", 139), ("TERM", 143)] {
            setting.run(&format!("{RUN} sh -c 'ipcmk -M 1; kill -{signal} $$'")).exits(status);
            setting.run(&format!("{RUN} sh -c 'kill -{signal} $$'")).exits(123);
        }
    });
}

#[test]
fn a_signal_from_outside_gives_its_own_status_although_a_fault_was_silent() {
    in_each_setting(|setting| {
        for signal in [Signal::INT, Signal::TERM] {
            for is_for_the_group in [false, true] {
                let mut run = setting.start(&format!("{RUN} sh -c 'echo ready; exec cat'"));
                run.wait_for("ready");
                if is_for_the_group {
                    run.signal_group(signal);
                } else {
                    run.signal(signal);
                }
                run.wait().exits(128 + signal.as_raw());
            }
        }
    });
}
