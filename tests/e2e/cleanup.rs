//! The machine is left as it was found, however a run ends.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::cases::run_only;
use super::targets::{TARGETS, equipped, everywhere, in_each_mode};
use crate::support::{Machine, Ran, forbid, require, wait_until, with_enough_time};

const FAULTS: [&str; 3] =
    ["stale name=e2e.s", "nattch-leak on=attach", "collide with=stranger key=0xe2e3"];

/// Makes one of everything, and leaves a daemon.
const LITTER: &str = "shmget 0xe2e3 1; shmget 0xe2e1 77777 c; shmat; shmget 0 77777; shmat; rmid; \
    semget 0xe2e1 1 c; open e2e.s; open e2e.a c; rename e2e.a e2e.b; mkdir e2e.d; \
    openat /dev/shm/e2e.d/f c; sem-open e2e.c c; mkstemp; pid; fork; daemon; pid; say ready; hang; end";

/// Everything of a run that is still there. `log` holds its pids.
fn remains(machine: &Machine, log: &str) -> String {
    let is_alive = |pid: &&str| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
    };
    let pids = log.lines().filter(|line| line.parse::<u32>().is_ok()).filter(is_alive);
    let objects = "ls /dev/shm | grep e2e; ls -A tmp; grep -hE ' (77777|5808[13]) ' /proc/sysvipc/shm /proc/sysvipc/sem";
    pids.collect::<Vec<_>>().join(" ") + &machine.shell(objects).stdout
}

/// Starts `run` and `test` in turn on a target that litters and then does `last`. When the litter is
/// there, `end` gets shmfault's pid; with no `end`, a timeout ends the run. `statuses` are those of the
/// two commands; none if it is killed.
fn leaves_nothing(last: &str, end: Option<fn(Pid)>, statuses: [Option<i32>; 2]) {
    everywhere(|machine, isolation, target| {
        let script = format!(
            "{target} '{LITTER}' >log; until grep -q ready log; do sleep 0.01; done; {last}"
        );
        machine.write("script", script);
        let table = |fault: &str| {
            format!("[[fault]]\nkind = '{}'\n", fault.replace(' ', "'\n").replace('=', " = '"))
        };
        machine.write("faults.toml", FAULTS.map(table).concat());
        machine.write("a.toml", "[[step]]\nrun = 'sh script'");
        for ((command, subject), status) in
            [("run", "sh script"), ("test", "a.toml")].into_iter().zip(statuses)
        {
            with_enough_time(300, |timeout| {
                let timeout = if end.is_some() { "10min" } else { timeout };
                let _ = fs::remove_file(machine.path("log"));
                let options = format!("--isolation {isolation} --timeout {timeout}");
                let line =
                    format!("shmfault {command} {options} --profile ./faults.toml {subject}");
                let mut command = machine.line(&line);
                command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
                let mut child = command.spawn().unwrap();
                let log = || fs::read_to_string(machine.path("log")).unwrap_or_default();
                if let Some(end) = end {
                    wait_until("the target is ready", || log().contains("ready"));
                    if last == HANG {
                        assert_eq!(remains(machine, "").contains("e2e.b"), isolation == "none");
                    }
                    end(Pid::from_child(&child));
                }
                assert_eq!(child.wait().unwrap().code(), status, "{line}");
                if line.starts_with("shmfault run") && isolation == "none" {
                    wait_until("the run is over", || machine.shell("ls -A tmp").stdout.is_empty());
                    // The plain files are the user's. One is from `mkstemp`.
                    let take = "cd /dev/shm; rm e2e.d/f && rmdir e2e.d && rm e2e.??????";
                    assert!(machine.shell(take).status == 0 || !log().contains("ready"), "{line}");
                }
                if status.is_none() {
                    wait_until("all is cleaned up", || remains(machine, &log()).is_empty());
                }
                assert_eq!(remains(machine, &log()), "", "{line}, {target}");
                log().contains("ready").then(|| assert_eq!(log().lines().count(), 3, "{}", log()))
            });
        }
    });
}

const HANG: &str = "exec sleep 600";

#[test]
fn nothing_is_left_after_success() {
    leaves_nothing("true", Some(|_| {}), [Some(0), Some(0)]);
}

#[test]
fn nothing_is_left_after_a_timeout() {
    leaves_nothing(HANG, None, [Some(124), Some(1)]);
}

#[test]
fn nothing_is_left_after_ctrl_c() {
    leaves_nothing(
        HANG,
        Some(|pid| kill_process_group(pid, Signal::INT).unwrap()),
        [Some(130), Some(130)],
    );
}

#[test]
fn nothing_is_left_after_sigkill() {
    leaves_nothing(HANG, Some(|pid| kill_process(pid, Signal::KILL).unwrap()), [None, None]);
    leaves_nothing(HANG, Some(|pid| kill_process_group(pid, Signal::KILL).unwrap()), [None, None]);
}

#[test]
fn a_target_killed_as_it_creates_leaves_nothing() {
    everywhere(|machine, isolation, target| {
        for script in ["shmget 0 77777", "semget 0xe2e1 1 c", "open e2e.a c", "sem-open e2e.a cx"] {
            run_only(
                machine,
                isolation,
                "signal call=shmget,semget,open,mkdir signal=KILL at=after",
                target,
                script,
            )
            .exits(137)
            .says("removed 1 leftover");
            assert_eq!(remains(machine, ""), "", "{script}");
        }
        // Only a scenario's plain files are removed.
        for script in ["mkdir e2e.a", "mkstemp"] {
            let fault = "kind = 'signal'\ncall = 'open,mkdir'\nsignal = 'KILL'\nat = 'after'";
            let step = format!("run = ['{target}', '{script}']\nexpect.signal = 'KILL'");
            machine.write(
                "a.toml",
                format!("[[fault]]\n{fault}\n[[step]]\n{step}\n[expect]\nleaks = 1"),
            );
            machine.run(&format!("shmfault test --isolation {isolation} a.toml")).exits(0);
            assert_eq!(remains(machine, ""), "", "{script}");
        }
    });
}

#[test]
fn objects_that_were_there_before_are_untouched() {
    const MAKE: &str = "shmget 0xe2e1 1p cx; shmat; poke 0 7; semget 0xe2e1 1 cx; open e2e.a cx; ftruncate 9; mmap 9; poke 0 7";
    const USE: &str = "shmget 0xe2e1 1p c; shmat; peek 0; stat nattch; semget 0xe2e1 1 c; open e2e.a c; mmap 9; peek 0; fstat size";
    everywhere(|machine, isolation, target| {
        machine.run(&format!("dynamic '{MAKE}'")).exits(0).prints("");
        let with = |options: &str| {
            let ran = machine
                .run(&format!("shmfault run --isolation {isolation} {options} {target} '{USE}'"));
            machine.run(&format!("dynamic '{USE}'")).prints("07 1 07 9");
            ran
        };
        if isolation == "none" {
            with("").exits(0).prints("07 1 07 9");
            for fault in [
                "remove",
                "truncate",
                "corrupt",
                "signal signal=KILL",
                "stale name=e2e.a",
                "stale key=*",
                "collide key=* onto=0xe2e2",
            ] {
                for existing in ["", "--fault-existing"] {
                    with(&format!("{existing} --fault '{fault}'"))
                        .exits(123)
                        .prints("07 1 07 9")
                        .says("is not the run's");
                }
            }
            for (fault, shown) in [
                ("nattch value=5", "07 5 07 9"),
                ("error call=semget errno=EIO", "07 1 EIO 07 9"),
                ("stat call=fstat size=3", "07 1 07 3"),
            ] {
                with(&format!("--fault '{fault}'"))
                    .exits(123)
                    .prints("07 1 07 9")
                    .says("--fault-existing");
                with(&format!("--fault-existing --fault '{fault}'")).exits(0).prints(shown);
            }
        } else {
            with("--fault corrupt").says("corrupt fired");
        }
        machine
            .run("dynamic 'shmget 0xe2e1 0; rmid; semget 0xe2e1 0; semrm; unlink e2e.a'")
            .prints("");
    });
}

#[test]
fn what_another_program_makes_meanwhile_stays() {
    let Some(machine) = equipped(Machine::new()) else { return };
    let mut command = machine.line(
        "shmfault run --isolation none --fault 'remove sweep=1ms fires=any' sh -c '>started; cat'",
    );
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the run has started", || machine.path("started").exists());
    machine.run("dynamic 'shmget 0xe2e1 1 c; open e2e.a c'").prints("");
    assert!(child.wait().unwrap().success());
    machine.run("dynamic '?shmget 0xe2e1 0; rmid; ?unlink e2e.a'").prints("ok ok");
}

#[test]
fn work_under_dev_shm_stays_visible_and_stays() {
    in_each_mode(|machine, isolation| {
        let tool = format!("shmfault run --isolation {isolation} --fault remove");
        let work = "/dev/shm/e2e-work";
        for (start, folder) in [
            (format!("cd {work}; {tool} sh"), "."),
            (format!("TMPDIR={work} {tool} sh"), work),
            (format!("{tool} {work}/sh"), work),
        ] {
            let script = format!(
                "mkdir {work}; cp /bin/sh {work}; echo before >{work}/old
                ({start} -c 'cat {folder}/old; echo during >{folder}/new; dynamic \"open e2e.a c; access e2e.a\"')
                cat {work}/old {work}/new; rm -r {work}"
            );
            machine.shell(&script).exits(0).prints("before ENOENT before during");
        }
    });
}

#[test]
fn ordinary_files_stay_whatever_the_working_folder() {
    let script = "openat /dev/shm/e2e.file c; mkdir e2e.folder; openat /dev/shm/e2e.draft c; \
        rename e2e.draft e2e.final; open e2e.a c; rename e2e.a e2e.b; sem-open e2e.c c";
    for machine in Machine::for_each_user().filter_map(equipped) {
        for target in TARGETS {
            let from = |folder: &str| {
                machine.shell(&format!(
                    "cd {folder}; shmfault run --isolation none {target} '{script}' &&
                    cd /dev/shm && ls | grep e2e; rm -rf /dev/shm/e2e.*"
                ))
            };
            from("/dev/shm").prints("e2e.file e2e.final e2e.folder").says("removed 2 leftovers");
            from("/").prints("e2e.file e2e.final e2e.folder").says("removed 2 leftovers");
        }
    }
}

#[test]
fn auto_falls_back_when_namespaces_would_hide_tmpdir() {
    for machine in Machine::for_each_user().filter(Machine::has_namespaces) {
        machine.shell("echo before >/dev/shm/e2e.a").exits(0);
        let step = "run = 'true >/dev/shm/e2e.b; test -e /dev/shm/e2e.a'";
        machine.write(
            "a.toml",
            format!(
                "[[step]]
{step}"
            ),
        );
        machine.run("shmfault test a.toml").exits(1);
        machine.run("env TMPDIR=/dev/shm shmfault test a.toml").exits(0);
        machine.shell("ls /dev/shm | grep e2e; rm /dev/shm/e2e.a").prints("e2e.a");
    }
}

#[test]
fn auto_falls_back_when_namespaces_are_denied() {
    for machine in Machine::for_each_user().filter_map(equipped) {
        if !require(machine.isolations().len() == 2, "namespaces to deny") {
            return;
        }
        // A container refuses them at once. Ubuntu 24.04 grants them, and refuses to set them up.
        for call in [libc::SYS_unshare, libc::SYS_mount] {
            let denied = |line: &str| Ran::of(forbid(machine.line(line), call));
            denied("shmfault run --isolation namespaces true").exits(125).says("--isolation none");
            for target in TARGETS {
                let ran = denied(&format!(
                    "shmfault run --profile docker {target} 'shmget 0xe2e1 1 c; open e2e.a c; fallocate 65M'"
                ));
                ran.exits(0).prints("ENOSPC").says("removed 2 leftovers");
                assert_eq!(remains(&machine, ""), "");
            }
            machine.write(
                "a.toml",
                "[[step]]\nrun = \"static 'open e2e.a cx'\"\nexpect.stdout.equals = ''",
            );
            let ran = denied("shmfault test --repeat 3 -j 3 a.toml");
            assert_eq!(format!("{}", ran.exits(0)).matches("no namespaces").count(), 1, "{ran}");
        }
    }
}

#[test]
fn a_file_that_gets_its_name_late_is_removed() {
    let script = "import os, time
unnamed = os.open('/dev/shm', os.O_TMPFILE | os.O_RDWR)
os.mkdir('/dev/shm/e2e.folder')
open('/dev/shm/e2e.folder/a', 'w')
born = time.time()
while time.time() < born + 0.1:
    pass
os.link(f'/proc/self/fd/{unnamed}', '/dev/shm/e2e.a', src_dir_fd=0)
os.rename('/dev/shm/e2e.folder/a', '/dev/shm/e2e.b')
";
    let machine = Machine::new();
    machine.write("late.py", script);
    machine.write("a.toml", "[[step]]\nrun = 'python3 late.py'\n[expect]\nleaks = 3");
    for backend in
        ["preload", "seccomp"].into_iter().filter(|_| crate::support::installed("python3"))
    {
        machine.run(&format!("shmfault test --isolation none --backend {backend} a.toml")).exits(0);
        assert_eq!(remains(&machine, ""), "", "{backend}");
    }
}

#[test]
fn a_file_that_the_run_only_moves_or_links_is_not_its_own() {
    for (script, place) in [
        ("mv e2e.a e2e.b", "e2e.b"),
        ("mkdir e2e.b; touch e2e.b/own; mv e2e.a e2e.b", "e2e.b/e2e.a"),
        ("ln e2e.a e2e.b; cat e2e.b", "e2e.a"),
    ] {
        for backend in ["preload", "seccomp"] {
            let machine = Machine::new();
            let fault = "kind = 'truncate'
call = 'open'
fires = 'any'";
            machine.write(
                "a.toml",
                format!(
                    "[[fault]]
{fault}
[[step]]
run = 'cd /dev/shm; {script}'"
                ),
            );
            let line = format!(
                "echo precious >/dev/shm/e2e.a; shmfault test --isolation none --backend {backend} a.toml >log || cat log
                cd /dev/shm; cat {place}; find e2e.* -name own; rm -r e2e.*"
            );
            machine.shell(&line).exits(0).prints("precious");
        }
    }
}
