//! Static programs get the kernel's own answers: nothing is predicted, emulated or interrupted.

mod settings;
mod support;

use settings::{Setting, in_each_setting, with_each_build};
use support::forbid;

const PROBES: &str = "kernel_answers.c";

/// It has every call intercepted, and changes none.
const IDLE: &str = "--fault 'error errno=EIO when=1000000 fires=0'";

const NO_SEGMENTS: &str = "--fault 'error call=shmget errno=ENOSPC'";

/// Calls `test` with the option for each isolation mode, and each build.
fn everywhere(test: impl Fn(&Setting, &str, &str) + Sync) {
    with_each_build(PROBES, |setting, build| {
        for isolation in setting.isolations() {
            test(setting, &format!("--isolation {isolation}"), build);
        }
    });
}

/// Both builds of `probe` print `wanted`, unwrapped and wrapped.
fn answers_with(faults: &str, probe: &str, wanted: &str) {
    with_each_build(PROBES, |setting, build| {
        setting.run(&format!("{build} {probe}")).exits(0).prints(wanted);
        for isolation in setting.isolations() {
            let line = format!("shmfault run --isolation {isolation} {faults} {build} {probe}");
            setting.run(&line).exits(0).prints(wanted);
        }
    });
}

fn answers(probe: &str, wanted: &str) {
    answers_with(IDLE, probe, wanted);
}

#[test]
fn a_timer_does_not_interrupt_open() {
    answers("open_under_timer", "0 interrupted");
}

#[test]
fn a_handler_for_sigchld_does_not_interrupt_open() {
    answers("open_as_children_end", "0 interrupted");
}

#[test]
fn a_childs_end_does_not_interrupt_semop() {
    answers("semop_as_a_child_ends", "ok");
}

#[test]
fn a_childs_end_does_not_interrupt_epoll_wait() {
    answers("epoll_as_a_child_ends", "ok");
}

#[test]
fn a_bad_mmap_fails() {
    answers("failed_mmap", "EACCES");
}

#[test]
fn a_semop_that_would_wait_fails() {
    answers("failed_semop", "EAGAIN");
}

#[test]
fn the_limit_on_file_sizes_holds() {
    answers("file_size_limit", "EFBIG");
}

#[test]
fn an_open_without_a_free_descriptor_creates_nothing() {
    answers("descriptor_limit", "EMFILE ENOENT");
}

#[test]
fn dropped_capabilities_are_gone() {
    answers("dropped_capabilities", "EACCES");
}

#[test]
fn a_new_file_without_permissions_can_be_resized() {
    answers("no_permissions", "ok");
}

#[test]
fn a_program_that_is_not_dumpable_works() {
    // With a fault the run may rightly fail, as the program's memory cannot be read.
    answers_with("", "not_dumpable", "ok");
}

#[test]
fn a_segment_names_the_program_as_its_creator() {
    answers("segment_status", "attaches 1 creator self last self");
}

#[test]
fn a_record_lock_outlasts_ftruncate() {
    answers("record_lock", "EAGAIN");
}

#[test]
fn files_elsewhere_open_as_usual() {
    answers("ordinary_file", "ok ENOTDIR");
}

#[test]
fn leaks_are_counted_and_removed() {
    everywhere(|setting, isolation, build| {
        let before = setting.machine.objects();
        let scenario = format!("expect.leaks = 5\n[[step]]\nrun = '{build} leak'");
        setting.test(isolation, &scenario).exits(0);
        setting.run(&format!("shmfault run {isolation} {build} leak")).exits(0).prints("ok ok");
        assert_eq!(setting.machine.objects(), before);
    });
}

#[test]
fn never_sees_a_failed_mmap() {
    everywhere(|setting, isolation, build| {
        let scenario = |probe| {
            format!("[[step]]\nrun = '{build} {probe}'\nexpect.never = ['mmap result=error']")
        };
        setting.test(isolation, &scenario("good_mmap")).exits(0);
        setting.test(isolation, &scenario("failed_mmap")).exits(1).says("EACCES");
    });
}

#[test]
fn calls_sees_the_errno_of_a_failed_semop() {
    everywhere(|setting, isolation, build| {
        let scenario = |result| {
            format!(
                "[[step]]\nrun = '{build} failed_semop'\nexpect.calls = 'semop result={result}'"
            )
        };
        setting.test(isolation, &scenario("EAGAIN")).exits(0);
        setting.test(isolation, &scenario("ok")).exits(1);
    });
}

fn stops(at: &str) {
    everywhere(|setting, isolation, build| {
        setting.run(&format!("{build} watch_stops")).prints("ended after");
        let fault = format!("signal signal=STOP call=shmget flags=IPC_CREAT at={at} fires=1");
        let line = format!("shmfault run {isolation} --fault '{fault}' {build} watch_stops");
        setting.run(&line).exits(0).prints(&format!("stopped {at} ended after"));
    });
}

#[test]
fn a_stop_before_a_call_comes_before_it() {
    stops("before");
}

#[test]
fn a_stop_after_a_call_comes_after_it() {
    stops("after");
}

#[test]
fn posix_spawn_starts_a_static_program_without_bin_false() {
    with_each_build(PROBES, |setting, parent| {
        let faulted = format!("shmfault run {NO_SEGMENTS} {parent} spawn_static");
        setting.run(&faulted).exits(0).prints("ENOSPC");
        // Like an image that has no small dynamic program to stand in for the static one.
        let hide = "for tool in /bin/false /usr/bin/false /usr/bin/getconf; do
            if [ -f $tool ]; then mount --bind /dev/null $tool; fi
        done";
        if setting.administer(hide) {
            setting.run(&format!("{parent} spawn_static")).exits(0).prints("ok");
            setting.run(&faulted).exits(0).prints("ENOSPC");
        }
    });
}

#[test]
fn two_thousand_threads_finish_and_are_all_counted() {
    in_each_setting(|setting| {
        if setting.install_builds(PROBES) {
            setting.run("static many_threads").exits(0).prints("2000");
            let fault = "--fault 'error call=shmget errno=EIO when=2000+ fires=1'";
            setting
                .run(&format!("shmfault run {fault} static many_threads"))
                .exits(0)
                .prints("1999");
        }
    });
}

#[test]
fn where_ptrace_is_refused_the_run_fails_and_says_so() {
    with_each_build(PROBES, |setting, build| {
        let line = format!("shmfault run {NO_SEGMENTS} {build} make_segment");
        setting.run(&line).exits(0).prints("ENOSPC");
        let refused = setting.finish(forbid(setting.line(&line), libc::SYS_ptrace));
        if build == "dynamic" {
            refused.exits(0).prints("ENOSPC");
        } else {
            assert!([123, 125].contains(&refused.status), "expected a failed run: {refused}");
            refused.complains("ptrace");
        }
    });
}
