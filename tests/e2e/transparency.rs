//! A target notices nothing but its faults.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::cases::run;
use super::targets::{TARGETS, equipped, install_both};
use crate::support::{Machine, Ran, c_program, installed, is_root, require, source};

/// Faults that never fire, and so between them bring every kind of hook into play.
const IDLE: [&str; 3] = [
    "",
    "@ubuntu-24.04 & error path=/absent/e2e errno=EIO fires=0 & stale name=e2e.z* fires=0 & stat uid=1 key=0xe2ef fires=0",
    "limit shm_size=1GiB & cpu mode=zero scope=process,system after=1h fires=0",
];

fn goes_unnoticed(hazard: &str) {
    Machine::in_each_mode(&TARGETS, |machine, isolation, target| {
        if hazard == "uid" && !machine.is_root()
            || install_both(&machine, |compiler| c_program(compiler, &["hazards.c"])).is_none()
        {
            return;
        }
        let alone = machine.run(&format!("{target} {hazard}"));
        assert!(alone.exits(0).stdout.lines().any(|line| line == "0 surprises"), "{alone}");
        machine.run("rm -f /dev/shm/e2e.root /dev/shm/e2e.work");
        for faults in IDLE {
            let ran = run(&machine, isolation, faults, target, hazard);
            assert_eq!(ran.exits(0).stdout, alone.stdout, "{ran}");
        }
        let reached = run(&machine, isolation, "error key=0xe2ee errno=EIO", target, hazard);
        assert!(reached.exits(0).stdout.ends_with(&format!("errno {}\n", libc::EIO)), "{reached}");
    });
}

#[test]
fn under_fork() {
    goes_unnoticed("fork");
}

#[test]
fn under_vfork() {
    goes_unnoticed("vfork");
}

#[test]
fn in_threads_with_small_stacks() {
    goes_unnoticed("threads");
}

#[test]
fn in_signal_handlers() {
    goes_unnoticed("signals");
}

#[test]
fn under_cancellation() {
    goes_unnoticed("cancellation");
}

#[test]
fn with_descriptors_closed_or_used_up() {
    goes_unnoticed("descriptors");
}

#[test]
fn after_a_change_of_uid() {
    if require(is_root(), "root") {
        goes_unnoticed("uid");
    }
}

#[test]
fn with_a_pending_dlerror() {
    goes_unnoticed("dlerror");
}

#[test]
fn with_null_and_unmapped_pointers() {
    goes_unnoticed("pointers");
}

#[test]
fn with_calls_that_the_kernel_refuses() {
    goes_unnoticed("misuse");
}

#[test]
fn a_shell_in_a_terminal_sees_a_command_stop_itself_and_can_resume_it() {
    if !installed("script") {
        return;
    }
    let machine = Machine::new();
    let job = r#"set -m
        "$@" sh -c 'kill -TSTP $$; echo resumed; exit 7'
        echo $?; fg >/dev/null; echo $?"#;
    machine.write("job", job);
    let wrappers = machine.isolations().iter().map(|way| format!("shmfault run --isolation {way}"));
    for wrapper in [String::new()].into_iter().chain(wrappers) {
        let ran = machine.run(&format!("script -qec 'sh job {wrapper}' /dev/null"));
        ran.exits(0).says(&format!("{}\r\nresumed\r\n7\r\n", 128 + libc::SIGTSTP));
    }
}

/// Builds tests/programs/interposer.rs, which as a cdylib needs a package of its own.
fn interposer() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("interposer");
    let manifest = format!(
        "[workspace]\n[package]\nname = 'interposer'\nedition = '2021'\n\
         [lib]\npath = {:?}\ncrate-type = ['cdylib']\n[dependencies]\nredhook = '2'\n",
        source("interposer.rs")
    );
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--target-dir", "."]).current_dir(&folder);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "").env_remove("CARGO_BUILD_TARGET");
    Ran::of(cargo).exits(0);
    folder.join("debug/libinterposer.so")
}

#[test]
fn the_shim_chains_with_the_users_own_preload() {
    let Some(machine) = equipped(Machine::new()) else { return };
    machine.install("other.so", &interposer());
    let (preload, target) = ("LD_PRELOAD=$PWD/other.so", "dynamic '3* ?shmget 0 1p'");
    let tool = "shmfault run --fault 'error call=shmget errno=ENOSPC when=2'";
    machine.shell(&format!("{preload} shmfault run {target}")).prints(&"interposed ok ".repeat(3));
    for line in [
        format!("{preload} {tool} {target}"),
        format!("{preload} {tool} sh -c \"{target}\""),
        format!("{tool} env {preload} {target}"),
        format!("{tool} env -i {preload} ./{target}"),
    ] {
        machine.shell(&line).exits(0).prints("interposed ok ENOSPC interposed ok");
    }
}
