//! The machine that `test` makes is like the user's, and cannot be mistaken for it.

use std::collections::HashSet;

use crate::settings::{Setting, in_each_setting, never_says};

fn with_objects(test: impl Fn(&Setting) + Sync) {
    in_each_setting(|setting| {
        if setting.is_throw_away() && setting.install_builds("ipc_objects.c") {
            test(setting);
        }
    });
}

fn step(run: &str) -> String {
    format!("[[step]]\nrun = '{run}'\n")
}

/// A server outside would take such an id for the machine's object, and write into that.
fn no_id_names_a_live_object(call: &str) {
    with_objects(|setting| {
        let outside = setting.run(&format!("dynamic ids {call}"));
        let live: HashSet<&str> = outside.exits(0).stdout.lines().collect();
        setting
            .test("", &step(&format!("dynamic ids {call} >ids; static ids {call} >>ids")))
            .exits(0);
        let ids = setting.read("ids");
        assert_eq!(ids.lines().count(), 600);
        let clashes = ids.lines().filter(|id| live.contains(id)).count();
        assert_eq!(clashes, 0, "as {:?}, ids of the run name live objects", setting.who);
    });
}

#[test]
fn no_id_of_a_scenario_names_a_live_segment() {
    no_id_names_a_live_object("shmget");
}

#[test]
fn no_id_of_a_scenario_names_a_live_semaphore_set() {
    no_id_names_a_live_object("semget");
}

#[test]
fn no_id_of_a_scenario_names_a_live_queue() {
    no_id_names_a_live_object("msgget");
}

/// None has its default value.
const SYSCTLS: [(&str, &str); 13] = [
    ("kernel/shmmax", "123456789"),
    ("kernel/shmall", "234567"),
    ("kernel/shmmni", "345"),
    ("kernel/shm_rmid_forced", "1"),
    ("kernel/msgmax", "4567"),
    ("kernel/msgmnb", "56789"),
    ("kernel/msgmni", "678"),
    ("kernel/sem", "250 31000 32 128"),
    ("fs/mqueue/queues_max", "77"),
    ("fs/mqueue/msg_max", "33"),
    ("fs/mqueue/msg_default", "7"),
    ("fs/mqueue/msgsize_max", "9000"),
    ("fs/mqueue/msgsize_default", "4000"),
];

#[test]
fn every_ipc_sysctl_is_the_machines() {
    let set = SYSCTLS.map(|(name, value)| format!("echo {value} >/proc/sys/{name}")).join("; ");
    let show = format!("cd /proc/sys; grep . {}", SYSCTLS.map(|(name, _)| name).join(" "));
    let wanted = SYSCTLS.map(|(name, value)| format!("{name}:{value}")).join(" ");
    in_each_setting(|setting| {
        if !setting.administer(&set) {
            return;
        }
        setting.shell(&show).prints(&wanted);
        setting.test("", &step(&format!("({show}) >seen"))).exits(0);
        setting.run("cat seen").prints(&wanted);
        setting.run(&format!("shmfault run sh -c '{show}'")).prints(&wanted);
    });
}

fn a_miss_is_explained(call: &str) {
    with_objects(|setting| {
        let has_namespaces = setting.has_namespaces();
        let scenarios = ["dynamic", "static"].map(|build| step(&format!("{build} find {call}")));
        if has_namespaces {
            // The advice would not help while the object exists nowhere.
            never_says(setting.test("", &scenarios[0]).exits(1), "--isolation none");
        }
        setting.run(&format!("dynamic make {call}")).exits(0);
        for scenario in &scenarios {
            setting.test("--isolation none", scenario).exits(0);
            if has_namespaces {
                setting.test("", scenario).exits(1).says("--isolation none");
            }
        }
    });
}

#[test]
fn a_miss_on_a_name_that_exists_outside_is_explained() {
    a_miss_is_explained("shm_open");
}

#[test]
fn a_miss_on_a_semaphore_that_exists_outside_is_explained() {
    a_miss_is_explained("sem_open");
}

#[test]
fn a_miss_on_a_segments_key_that_exists_outside_is_explained() {
    a_miss_is_explained("shmget");
}

#[test]
fn a_miss_on_a_sets_key_that_exists_outside_is_explained() {
    a_miss_is_explained("semget");
}

#[test]
fn a_scenario_can_set_its_isolation() {
    with_objects(|setting| {
        setting.run("dynamic make shmget").exits(0);
        let find = step("dynamic find shmget");
        setting.test("", &format!("isolation = 'none'\n{find}")).exits(0);
        let hidden = setting.test("", &format!("isolation = 'namespaces'\n{find}expect.exit = 1"));
        if setting.has_namespaces() {
            hidden.exits(0);
        } else {
            assert_ne!(hidden.status, 0, "{hidden}");
            hidden.says("namespaces");
        }
        setting.test("", &format!("isolation = 'some'\n{find}")).exits(2).says("namespaces");
    });
}

#[test]
fn a_scenario_can_set_its_backend() {
    with_objects(|setting| {
        // Only seccomp reaches a static program.
        let fault = "[[fault]]\nkind = 'error'\ncall = 'shmget'\nerrno = 'EIO'";
        let rest = format!("{fault}\n{}expect.exit = 1", step("static make shmget"));
        setting.test("", &rest).exits(0);
        setting.test("", &format!("backend = 'seccomp'\n{rest}")).exits(0);
        setting.test("", &format!("backend = 'preload'\n{rest}")).exits(1).says("static");
        setting.test("", &format!("backend = 'other'\n{rest}")).exits(2).says("seccomp");
    });
}

#[test]
fn run_has_a_throw_away_machine_only_on_request() {
    with_objects(|setting| {
        setting.run("dynamic make shmget").exits(0);
        if setting.has_namespaces() {
            setting.run("shmfault run --isolation namespaces dynamic find shmget").exits(1);
        }
        let ran = setting.run("shmfault run dynamic find shmget");
        never_says(ran.exits(0), "namespaces");
    });
}
