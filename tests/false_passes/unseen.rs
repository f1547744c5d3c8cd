//! When the shim cannot work, neither is the step passed nor the target blamed.

use crate::settings::{in_each_setting, with_each_build};
use crate::support::installed;

/// `run` creates /dev/shm/forbidden in a child that is hard to reach.
fn cannot_pass_never(run: &str) {
    in_each_setting(|setting| {
        setting.shell(&format!("{run}; rm /dev/shm/forbidden")).exits(0);
        let step = format!("[[step]]\nrun = '{run} && rm /dev/shm/forbidden'");
        let never = "expect.never = ['open name=forbidden flags=O_CREAT']";
        for isolation in setting.isolations() {
            let option = format!("--isolation {isolation}");
            setting.test(&option, &step).exits(0);
            setting.test(&option, &format!("{step}\n{never}")).exits(1);
        }
    });
}

#[test]
fn an_ordinary_child_cannot_pass_never() {
    cannot_pass_never("(touch /dev/shm/forbidden)");
}

#[test]
fn a_child_with_a_tmp_of_its_own_cannot_pass_never() {
    if installed("bwrap") {
        cannot_pass_never("bwrap --dev-bind / / --tmpfs /tmp touch /dev/shm/forbidden");
    }
}

#[test]
fn a_child_with_little_address_space_cannot_pass_never() {
    cannot_pass_never("(ulimit -v 6000; touch /dev/shm/forbidden)");
}

#[test]
fn a_tmpdir_that_fills_does_not_kill_the_target() {
    with_each_build("hard_to_follow.c", |setting, build| {
        if !setting.administer("mount -t tmpfs -o size=32M tmpfs tmp") {
            return;
        }
        // With a pattern to match, every call is recorded.
        let busy = format!(
            "[[step]]\nrun = '{build} busy'\nexpect.stdout = 'done'\nexpect.never = ['open result=error']"
        );
        setting.test("", &busy).exits(0);
        let fill = "[[step]]\nrun = 'cat /dev/zero >tmp/filler'\nexpect.exit = 1";
        setting.test("", &format!("{fill}\n{busy}")).exits(0);
    });
}
