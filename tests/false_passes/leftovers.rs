//! Whatever a step leaves is counted, and then removed.

use crate::settings::with_each_build;

fn a_queue_is_a_leak(call: &str) {
    with_each_build("ipc_objects.c", |setting, build| {
        if !setting.is_throw_away() {
            return;
        }
        for isolation in setting.isolations() {
            let option = format!("--isolation {isolation}");
            setting.test(&option, "expect.leaks = 0\n[[step]]\nrun = 'true'").exits(0);
            for (leaks, status) in [(1, 0), (0, 1)] {
                let step = format!("[[step]]\nrun = '{build} make {call}'");
                setting.test(&option, &format!("expect.leaks = {leaks}\n{step}")).exits(status);
            }
        }
    });
}

fn a_queue_is_removed(call: &str) {
    with_each_build("ipc_objects.c", |setting, build| {
        if !setting.is_throw_away() {
            return;
        }
        let scenario = format!("[[step]]\nrun = '{build} make {call} && {build} find {call}'");
        for isolation in setting.isolations() {
            setting.test(&format!("--isolation {isolation}"), &scenario).exits(0);
            setting.run(&format!("dynamic find {call}")).exits(1);
        }
    });
}

#[test]
fn a_posix_queue_is_a_leak() {
    a_queue_is_a_leak("mq_open");
}

#[test]
fn a_system_v_queue_is_a_leak() {
    a_queue_is_a_leak("msgget");
}

#[test]
fn a_posix_queue_is_removed() {
    a_queue_is_removed("mq_open");
}

#[test]
fn a_system_v_queue_is_removed() {
    a_queue_is_removed("msgget");
}

fn all_are_removed(links: &str) {
    with_each_build("hard_to_follow.c", |setting, build| {
        if setting.is_throw_away() {
            setting
                .test("--isolation none", &format!("[[step]]\nrun = '{build} {links}'"))
                .exits(0);
            setting.shell("ls /dev/shm | wc -l").prints("0");
            setting.shell(&format!("{build} {links}; ls /dev/shm | wc -l")).prints("1101");
        }
    });
}

#[test]
fn all_of_many_hard_links_are_removed() {
    all_are_removed("links");
}

#[test]
fn all_of_many_symbolic_links_are_removed() {
    all_are_removed("symlinks");
}

#[test]
fn a_segment_made_in_a_pid_namespace_is_removed() {
    crate::settings::in_each_setting(|setting| {
        let make = "unshare --map-current-user --pid --fork";
        if setting.is_throw_away() && setting.run(&format!("{make} true")).status == 0 {
            setting.run(&format!("shmfault run {make} ipcmk -M 1")).says("removed 1 leftover");
        }
    });
}
