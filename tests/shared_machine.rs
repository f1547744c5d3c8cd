//! `run --machine NAME`: separately started commands share faults, counts and objects.

mod settings;
mod support;

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use settings::{Setting, Started, Who, in_each_setting, never_says, with_each_build};
use support::{build, c_program, installed, is_root, require, wait_until};

const MEMBER: &str = "shmfault run --machine job";
/// Shared memory and loopback alone.
const MPIRUN: &str = "env UCX_TLS=self,sm mpirun.mpich -iface lo -hosts 127.0.0.1 -np 4";

fn refusing(when: u32) -> String {
    format!("--fault 'error call=shmget errno=ENOSPC when={when}'")
}

/// Starts a member that runs `script`, and then stays until its standard input is closed.
fn resident(setting: &Setting, options: &str, script: &str) -> Started {
    let line = format!("{MEMBER} {options} -- sh -c '{script}\necho ready; exec cat'");
    let mut member = setting.start(&line);
    member.wait_for("ready");
    member
}

/// The living processes that were started on the setting's machine, with their names.
fn processes(setting: &Setting) -> Vec<(Pid, String)> {
    let folder = setting.machine.path("");
    let describe = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let name = fs::read_to_string(entry.path().join("comm")).ok()?;
        (fs::read_link(entry.path().join("cwd")).ok()? == folder).then(|| (pid, name.trim().into()))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
}

fn named(setting: &Setting, name: &str) -> Vec<Pid> {
    processes(setting).into_iter().filter(|(_, it)| it == name).map(|(pid, _)| pid).collect()
}

/// Runs `test` in each setting, and checks that it leaves no process, object or run folder.
fn leaving_nothing(test: impl Fn(&Setting) + Sync) {
    in_each_setting(|setting| {
        let before = setting.machine.objects();
        test(setting);
        wait_until("all processes have ended", || processes(setting).is_empty());
        assert_eq!(setting.machine.objects(), before, "{:?}", setting.who);
    });
}

#[test]
fn members_share_counts_and_objects() {
    leaving_nothing(|setting| {
        let mut first = resident(setting, &refusing(3), "ipcmk -M 4096");
        setting.run(&format!("{MEMBER} -- ipcmk -M 8192")).exits(0).complains("goes on");
        setting.run("ipcs -m").shows("8192");
        // Another name is another machine.
        setting.run("shmfault run --machine other -- ipcmk -M 4096").exits(0);
        let third = setting.run(&format!("{MEMBER} {} -- ipcmk -M 4096", refusing(3)));
        third.exits(1).complains("No space left");
        first.finish().exits(0).complains("fired 1 time").complains("removed 2 leftovers");
    });
}

#[test]
fn the_last_to_leave_fails_if_a_fault_never_fired() {
    leaving_nothing(|setting| {
        let mut first = resident(setting, &refusing(2), "ipcmk -M 4096");
        let mut second = resident(setting, "", "");
        first.finish().exits(0);
        second.finish().exits(123).complains("never fired");
        // The name is free again at once, for other faults and new counts.
        setting.run(&format!("{MEMBER} {} -- ipcmk -M 4096", refusing(1))).exits(1);
    });
}

#[test]
fn a_member_that_asks_for_another_machine_is_refused() {
    leaving_nothing(|setting| {
        let mut first = resident(setting, &format!("--seed 7 {}", refusing(1)), "");
        let refusals = [
            (&*refusing(2), "different faults"),
            ("--seed 8", "its seed is 7"),
            ("--backend seccomp", "another `--backend`"),
            ("--fault-existing", "without `--fault-existing`"),
        ];
        for (options, why) in refusals {
            let ran = setting.run(&format!("{MEMBER} {options} -- echo ran"));
            ran.exits(125).prints("").complains("cannot join machine job").complains(why);
        }
        setting.run(&format!("env -C /dev/shm {MEMBER} true")).exits(125).complains("works under");
        setting.run(&format!("{MEMBER} --seed 7 -- ipcmk -M 4096")).exits(1);
        first.finish().exits(0);
    });
}

#[test]
fn bad_names_and_options_are_refused() {
    let setting = Setting::new(Who::User);
    let run = |options: &str| setting.run(&format!("shmfault run {options} -- true"));
    for name in ["", "../a", "a b", "é", "a\x1b[2J", &"a".repeat(65)] {
        let ran = run(&format!("--machine '{name}'"));
        never_says(ran.exits(125).complains("cannot name a machine"), "\x1b");
    }
    run(&format!("--machine {}", "a".repeat(64))).exits(0);
    run("--machine job --isolation namespaces").exits(125).complains("does not go with");
    run("--machine job --trace").exits(125).complains("cannot be used with");
    run("--machine job --isolation none").exits(0);
}

#[test]
fn another_user_gets_a_machine_of_their_own() {
    if !require(is_root(), "root") {
        return;
    }
    let setting = Setting::new(Who::User);
    let mut first = resident(&setting, &refusing(1), "");
    let line = format!("{MEMBER} -- ipcmk -M 4096");
    setting.machine.run(&line).exits(0);
    setting.run(&line).exits(1);
    first.finish().exits(0);
}

#[test]
fn members_that_start_at_once_meet_on_one_machine() {
    leaving_nothing(|setting| {
        let line = format!("{MEMBER} {} -- sh -c 'ipcmk -M 4096; echo ready; cat'", refusing(8));
        let mut members: Vec<_> = (0..8).map(|_| setting.start(&line)).collect();
        members.iter_mut().for_each(|member| _ = member.wait_for("ready"));
        assert_eq!(named(setting, "shm-machine").len(), 1);
        let refused = members.iter_mut().map(Started::finish);
        assert_eq!(refused.filter(|ran| ran.exits(0).stderr.contains("No space")).count(), 1);
    });
}

#[test]
fn the_machine_outlives_its_first_member() {
    leaving_nothing(|setting| {
        let mut first = resident(setting, &refusing(2), "ipcmk -M 4096; setsid sleep 999 &");
        let mut second = resident(setting, "", "");
        wait_until("the daemon runs", || !named(setting, "sleep").is_empty());
        first.signal(Signal::KILL);
        first.wait().exits(137);
        wait_until("the daemon has ended", || named(setting, "sleep").is_empty());
        setting.run(&format!("{MEMBER} -- ipcmk -M 4096")).exits(1);
        second.finish().exits(0).complains("removed 1 leftover");
    });
}

#[test]
fn a_killed_member_does_not_take_the_verdict_with_it() {
    leaving_nothing(|setting| {
        let mut first = resident(setting, &refusing(1), "");
        let mut second = resident(setting, "", "");
        first.signal_group(Signal::KILL);
        first.wait();
        second.finish().exits(123);
    });
}

#[test]
fn a_machine_whose_members_were_killed_is_not_joined() {
    leaving_nothing(|setting| {
        let daemons = "for i in $(seq 50); do sleep 999 & done";
        let mut first = resident(setting, &refusing(1), &format!("ipcmk -M 4096; {daemons}"));
        first.signal(Signal::KILL);
        first.wait();
        setting.run(&format!("{MEMBER} {} -- true", refusing(1))).exits(123);
    });
}

#[test]
fn nothing_is_left_whatever_is_killed() {
    let victims: [&[&str]; 5] = [
        &["shmfault"],
        &["shm-supervisor"],
        &["shm-machine"],
        &["shm-supervisor", "shmfault"],
        &["shm-machine", "shm-supervisor"],
    ];
    for names in victims {
        leaving_nothing(|setting| {
            let script = "ipcmk -M 4096 -S 1; setsid sleep 999 &";
            let mut members = [(); 2].map(|()| resident(setting, "", script));
            for pid in names.iter().flat_map(|name| named(setting, name)).collect::<Vec<_>>() {
                let _ = kill_process(pid, Signal::KILL);
            }
            for ran in members.iter_mut().map(Started::wait) {
                assert!([125, 137].contains(&ran.status), "{names:?}: {ran}");
            }
        });
    }
}

#[test]
fn each_member_has_its_own_ending() {
    leaving_nothing(|setting| {
        let mut first = resident(setting, "", "");
        let run = |rest: &str| setting.run(&format!("{MEMBER} {rest}"));
        run("sh -c 'exit 7'").exits(7);
        run("sh -c 'kill -SEGV $$'").exits(139).complains("crashed");
        run("--timeout 50ms sleep 999").exits(124);
        run("no-such-program").exits(127);
        run("./tmp").exits(126);
        run("sh -c 'sleep 999 &'").exits(0).complains("ended 1 process");
        let mut stopped = resident(setting, "", "");
        stopped.signal(Signal::TERM);
        stopped.wait().exits(143);
        assert_eq!(first.finish().exits(0).stderr, "");
    });
}

#[test]
fn a_command_inherits_from_its_own_wrapper() {
    leaving_nothing(|setting| {
        let mut first = resident(setting, "", "");
        let look = "umask; pwd; echo $A; cat <&7; grep -e Cpus_allowed: -e ^Sig[BI] /proc/self/status; ls /proc/self/fd";
        let seen = |wrapper: &str| {
            let script = format!(
                "umask 27; echo seven >note; exec 7<note; cd tmp; cpu=$(taskset -pc $$ | grep -o '[0-9]*$')
                 A=1 taskset -c $cpu {wrapper} sh -c '{look}'"
            );
            setting.shell(&script).exits(0).shows("seven").stdout.clone()
        };
        assert_eq!(seen(MEMBER), seen(""));
        first.finish().exits(0);
    });
}

#[test]
fn static_and_dynamic_members_are_counted_together() {
    with_each_build("count.c", |setting, build| {
        let fault = "--fault 'error call=shmget errno=ENOSPC when=130'";
        let mut first = resident(setting, fault, "");
        // Each makes 64 such calls.
        setting.run(&format!("{MEMBER} {build} threads 128")).exits(0).prints("0");
        setting.run(&format!("{MEMBER} {build} processes 128")).exits(0).prints("0");
        let child = setting.run(&format!("{MEMBER} sh -c '{build} threads 128; true'"));
        if child.exits(0).stdout.trim() == "1" {
            first.finish().exits(0);
        } else {
            first.finish().exits(123).complains("Yama");
        }
    });
}

#[test]
fn a_member_that_is_out_of_reach_fails_at_once() {
    let setting = Setting::new(Who::User);
    let Some(program) = c_program("cc -static", &["empty.c"]) else { return };
    setting.machine.install("static", &program);
    let mut first = resident(&setting, &format!("--backend preload {}", refusing(1)), "");
    setting.run(&format!("{MEMBER} true")).exits(0);
    setting.run(&format!("{MEMBER} static")).exits(123).complains("statically linked");
    first.finish().exits(123);
}

#[test]
fn mpi_ranks_are_counted_together() {
    if !installed("mpicc.mpich") {
        return;
    }
    let job = build("mpicc.mpich -Wall", &["mpi_sum.c"]).unwrap_or_else(|ran| panic!("{ran}"));
    leaving_nothing(|setting| {
        setting.machine.install("job", &job);
        let ranks = |when: u32, then: &str| {
            let fault = format!("--fault 'error call=msgget errno=ENOSPC when={when}'");
            setting.run(&format!("{MPIRUN} {MEMBER} {fault} -- sh -c 'ipcmk -Q >&2; {then}'"))
        };
        // Ranks that never wait for each other are one machine too.
        for (then, output) in [("exec ./job", "sum 6"), ("true", "")] {
            let ran = ranks(4, then);
            assert_eq!(ran.exits(0).prints(output).stderr.matches("No space").count(), 1, "{ran}");
            ranks(5, then).exits(123).complains("4 calls matched");
        }
    });
}
