//! No data is lost: only what is the run's own is removed.

use crate::settings::{Setting, in_each_setting};
use crate::support::installed;

/// After `prepare` and `command`, `look` prints `wanted`, with shmfault as without.
fn keeps(prepare: &str, command: &str, look: &str, wanted: &str) {
    for wrapper in ["", "shmfault run --"] {
        in_each_setting(|setting| {
            if setting.is_throw_away() {
                setting.shell(prepare).exits(0);
                setting.run(&format!("{wrapper} {command}")).exits(0);
                setting.shell(look).exits(0).prints(wanted);
            }
        });
    }
}

#[test]
fn run_keeps_a_file_that_is_moved_to_dev_shm() {
    keeps("echo precious >p", "mv p /dev/shm/x", "cat /dev/shm/x", "precious");
}

#[test]
fn run_keeps_the_output_of_sort() {
    keeps("printf 'b\\na\\n' >in", "sort -o /dev/shm/out in", "cat /dev/shm/out", "a b");
}

#[test]
fn run_keeps_a_new_log() {
    keeps("true", "sh -c 'echo new >>/dev/shm/log'", "cat /dev/shm/log", "new");
}

#[test]
fn run_keeps_what_is_appended_to_an_old_log() {
    let append = "sh -c 'echo new >>/dev/shm/log'";
    keeps("echo old >/dev/shm/log", append, "cat /dev/shm/log", "old new");
}

#[test]
fn run_keeps_what_gzip_makes() {
    keeps("echo precious >/dev/shm/in", "gzip /dev/shm/in", "zcat /dev/shm/in.gz", "precious");
}

#[test]
fn run_keeps_the_files_of_a_static_tool() {
    if installed("busybox") {
        keeps("echo precious >p", "busybox mv p /dev/shm/x", "cat /dev/shm/x", "precious");
    }
}

#[test]
fn run_keeps_a_folder_with_its_files() {
    let prepare = "mkdir -p tree/below; echo precious >tree/below/file";
    keeps(prepare, "cp -r tree /dev/shm", "cat /dev/shm/tree/below/file", "precious");
}

/// Calls `test` with each way of running `script` on the user's own machine.
fn on_the_users_machine(script: &str, test: impl Fn(&Setting, &str) + Sync) {
    for line in ["sh script", "shmfault test --isolation none a.toml", "shmfault run sh script"] {
        in_each_setting(|setting| {
            if setting.is_throw_away() {
                setting.machine.write("script", format!("set -e; {script}"));
                setting.machine.write("a.toml", "[[step]]\nrun = 'sh script'");
                setting.shell("mkfifo started resume").exits(0);
                test(setting, line);
            }
        });
    }
}

/// Runs `line`, and does `other_job` between its writing to `started` and its reading of `resume`.
fn run_around(setting: &Setting, line: &str, other_job: &str) {
    let mut run = setting.start(line);
    setting.shell(&format!("cat started; {other_job}; echo >resume")).exits(0);
    run.finish().exits(0);
}

#[test]
fn another_jobs_file_stays_in_a_folder_that_the_run_made() {
    let script = "mkdir /dev/shm/spool; echo >/dev/shm/spool/own; echo >started; cat resume";
    on_the_users_machine(script, |setting, line| {
        run_around(setting, line, "echo precious >/dev/shm/spool/theirs");
        setting.run("cat /dev/shm/spool/theirs").exits(0).prints("precious");
        let left = if line.contains("test") { "theirs" } else { "own theirs" };
        setting.run("ls /dev/shm/spool").prints(left);
    });
}

#[test]
fn another_jobs_new_file_stays_when_the_run_only_renames_it() {
    let script = "echo >started; cat resume; mv /dev/shm/theirs /dev/shm/taken";
    on_the_users_machine(script, |setting, line| {
        run_around(setting, line, "echo precious >/dev/shm/theirs");
        setting.run("cat /dev/shm/taken").exits(0).prints("precious");
    });
}

#[test]
fn another_jobs_new_file_stays_when_the_run_moves_it_out_of_its_folder() {
    let script = "echo >started; cat resume; mv /dev/shm/inbox/theirs /dev/shm/taken";
    on_the_users_machine(script, |setting, line| {
        run_around(setting, line, "mkdir /dev/shm/inbox; echo precious >/dev/shm/inbox/theirs");
        setting.run("cat /dev/shm/taken").exits(0).prints("precious");
    });
}

#[test]
fn another_jobs_file_stays_when_the_run_renames_it_over_its_own() {
    let script = "echo >/dev/shm/own; echo >started; cat resume; mv /dev/shm/theirs /dev/shm/own";
    on_the_users_machine(script, |setting, line| {
        run_around(setting, line, "echo precious >/dev/shm/theirs");
        setting.run("cat /dev/shm/own").exits(0).prints("precious");
    });
}

#[test]
fn an_old_file_stays_when_the_run_moves_it_into_its_own_folder() {
    let script = "mkdir /dev/shm/done; mv /dev/shm/theirs /dev/shm/done";
    on_the_users_machine(script, |setting, line| {
        setting.shell("echo precious >/dev/shm/theirs").exits(0);
        setting.run(line).exits(0);
        setting.run("cat /dev/shm/done/theirs").exits(0).prints("precious");
    });
}

#[test]
fn test_removes_all_that_its_steps_created() {
    let scenario = "[[step]]
        run = 'cd /dev/shm; mkdir -p a/b; echo >a/b/c; echo >d; mv d e; ln e f; ln -s e g'
        [[step]]
        run = 'ls /dev/shm/a/b/c /dev/shm/e /dev/shm/f /dev/shm/g'";
    in_each_setting(|setting| {
        let before = setting.machine.objects();
        for isolation in setting.isolations() {
            setting.test(&format!("--isolation {isolation}"), scenario).exits(0);
            assert_eq!(setting.machine.objects(), before, "{:?}, {isolation}", setting.who);
        }
    });
}
