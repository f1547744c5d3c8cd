//! A wrapped command has the groups and gets the signals that it would unwrapped.

use rustix::process::Signal;

use crate::settings::{EXTRA_GROUP, Started, in_each_setting, with_each_build};

#[test]
fn run_keeps_the_users_ids_and_groups() {
    in_each_setting(|setting| {
        let ids = "sh -c 'id -u; id -G; stat -c %u:%g /etc/passwd'";
        let unwrapped = setting.run(ids);
        setting.run(&format!("shmfault run {ids}")).exits(0).prints(&unwrapped.exits(0).stdout);
    });
}

#[test]
fn a_copy_made_under_run_keeps_its_supplementary_group() {
    in_each_setting(|setting| {
        if !setting.administer(&format!("echo >original; chgrp {EXTRA_GROUP} original")) {
            return;
        }
        for wrapper in ["", "shmfault run"] {
            let copy = format!("rm -f copy; {wrapper} cp -p original copy; stat -c %g copy");
            setting.shell(&copy).exits(0).prints(&EXTRA_GROUP.to_string());
        }
    });
}

fn each_signal_arrives_once(send: fn(&Started, Signal)) {
    with_each_build("signal_log.c", |setting, build| {
        for wrapper in ["", "shmfault run"] {
            let mut run = setting.start(&format!("{wrapper} {build}"));
            let mut wanted = run.wait_for("ready\n");
            // The kernel merges a copy with a signal that is still pending, so try several.
            for signal in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::USR1, Signal::TERM] {
                let line = format!("[{}]\n", signal.as_raw());
                send(&run, signal);
                run.wait_for(&line);
                wanted += &line;
            }
            // This takes the way that copies take, so they have all arrived before it.
            run.signal(Signal::USR2);
            run.wait().prints(&wanted);
        }
    });
}

#[test]
fn a_signal_to_the_process_group_arrives_once() {
    each_signal_arrives_once(Started::signal_group);
}

#[test]
fn a_signal_to_shmfault_itself_arrives_once() {
    each_signal_arrives_once(Started::signal);
}
