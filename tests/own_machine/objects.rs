//! `run` removes the IPC objects that the command made and that nobody outside still uses.

use crate::settings::{Setting, never_says, with_each_build};

fn with_objects(test: impl Fn(&Setting, &str) + Sync) {
    with_each_build("ipc_objects.c", |setting, build| {
        if setting.is_throw_away() {
            test(setting, build);
        }
    });
}

/// The object is on the user's machine while the command runs, and gone afterwards.
fn is_removed(call: &str) {
    with_objects(|setting, build| {
        let find = format!("dynamic find {call}");
        let script = format!("{build} make {call} && echo made && cat");
        let mut run = setting.start(&format!("shmfault run sh -c '{script}'"));
        run.wait_for("made");
        setting.run(&find).exits(0);
        run.finish().exits(0);
        setting.run(&find).exits(1);
    });
}

fn stays_while_used_outside(call: &str) {
    with_objects(|setting, build| {
        let script = format!("{build} make {call} && echo made && cat");
        let mut run = setting.start(&format!("shmfault run sh -c '{script}'"));
        run.wait_for("made");
        let mut outsider = setting.start(&format!("dynamic hold {call}"));
        outsider.wait_for("holding");
        run.finish().exits(0);
        setting.run(&format!("dynamic find {call}")).exits(0);
        outsider.finish().exits(0);
    });
}

fn is_shared_and_stays_if_it_was_there(call: &str) {
    with_objects(|setting, build| {
        setting.run(&format!("dynamic make {call}")).exits(0);
        setting.run(&format!("shmfault run {build} hold {call}")).exits(0);
        setting.run(&format!("dynamic find {call}")).exits(0);
    });
}

macro_rules! for_each_call {
    ($($call:ident),*) => {$(
        mod $call {
            #[test]
            fn what_the_command_made_is_removed() {
                super::is_removed(stringify!($call));
            }

            #[test]
            fn what_an_outsider_still_uses_stays() {
                super::stays_while_used_outside(stringify!($call));
            }

            #[test]
            fn what_was_there_is_shared_and_stays() {
                super::is_shared_and_stays_if_it_was_there(stringify!($call));
            }
        }
    )*};
}

for_each_call!(shm_open, sem_open, mq_open, shmget, semget, msgget);

/// `fault` stays silent on an object that was there before, and fires with `--fault-existing`.
fn names_fault_existing(call: &str, fault: &str) {
    with_objects(|setting, build| {
        setting.run(&format!("dynamic make {call}")).exits(0);
        let rest = format!("--fault '{fault}' {build} find {call}");
        let silent = setting.run(&format!("shmfault run {rest}"));
        silent.exits(123).complains("--fault-existing");
        for advice in ["remove", "Remove", "delete", "ipcrm", "rm "] {
            never_says(&silent, advice);
        }
        setting.run(&format!("shmfault run --fault-existing {rest}")).exits(1);
    });
}

#[test]
fn a_fault_that_spares_a_users_file_names_the_option() {
    names_fault_existing("shm_open", "error call=open name=object errno=EIO");
}

#[test]
fn a_fault_that_spares_a_users_segment_names_the_option() {
    names_fault_existing("shmget", "error call=shmget errno=EIO");
}

#[test]
fn a_leftover_that_cannot_be_planted_never_advises_removing_the_live_object() {
    with_objects(|setting, build| {
        for (call, fault) in [("shm_open", "stale name=object"), ("shmget", "stale key=0x5e11")] {
            setting.run(&format!("dynamic make {call}")).exits(0);
            let ran = setting.run(&format!("shmfault run --fault '{fault}' {build} find {call}"));
            ran.exits(123);
            for advice in ["remove it", "Remove it", "delete", "ipcrm", "rm "] {
                never_says(&ran, advice);
            }
            setting.run(&format!("dynamic find {call}")).exits(0);
        }
    });
}
