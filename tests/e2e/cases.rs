//! Runs one list of cases for each user, in both isolation modes and on both back ends.

use std::sync::Mutex;

use regex::Regex;

use super::targets::everywhere;
use crate::support::{Machine, Ran};

/// A script for the scripted target, and what it shows with and without the faults. Both are regular
/// expressions for its words of output, followed by its signal or `exit-N` if it did not exit with 0.
#[derive(Clone, Copy)]
pub struct Case {
    /// Parted by ` & `. `@NAME` is a profile.
    pub faults: &'static str,
    pub script: &'static str,
    pub healthy: &'static str,
    pub faulted: &'static str,
    pub is_for_shim_only: bool,
    pub is_for_ordinary_users: bool,
}

pub const fn case(
    faults: &'static str,
    script: &'static str,
    healthy: &'static str,
    faulted: &'static str,
) -> Case {
    let (is_for_shim_only, is_for_ordinary_users) = (false, false);
    Case { faults, script, healthy, faulted, is_for_shim_only, is_for_ordinary_users }
}

impl Case {
    /// Seccomp cannot deliver it, and must say so.
    pub const fn shim_only(self) -> Case {
        Case { is_for_shim_only: true, ..self }
    }

    /// Root has the right to do what the fault forbids.
    pub const fn not_as_root(self) -> Case {
        Case { is_for_ordinary_users: true, ..self }
    }
}

/// Like [`run_only`], and then removes the plain files, which `run` leaves to the user.
pub fn run(machine: &Machine, isolation: &str, faults: &str, target: &str, script: &str) -> Ran {
    let ran = run_only(machine, isolation, faults, target, script);
    if isolation == "none" {
        remove_plain_files(machine);
    }
    ran
}

pub fn remove_plain_files(machine: &Machine) {
    machine.shell("rm -rf /dev/shm/e2e.* /dev/shm/snap.e2e.*").exits(0);
}

pub fn run_only(
    machine: &Machine,
    isolation: &str,
    faults: &str,
    target: &str,
    script: &str,
) -> Ran {
    let mut command = machine.line(&format!("shmfault run --timeout 60s --isolation {isolation}"));
    for fault in faults.split(" & ").filter(|fault| !fault.is_empty()) {
        command
            .args(fault.strip_prefix('@').map_or(["--fault", fault], |name| ["--profile", name]));
    }
    // SAFETY: sysconf takes no pointer.
    let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    command.args([target, script]).env("E2E_CPUS", cpus.to_string());
    command.envs((!faults.is_empty()).then_some(("E2E_FAULTED", "1")));
    Ran::of(command)
}

/// The words of output, and how it ended.
pub fn shown(ran: &Ran) -> String {
    let ending = match ran.status {
        0 => None,
        129.. => Some(shmfault::vocabulary::signal_name(ran.status - 128).to_string()),
        status => Some(format!("exit-{status}")),
    };
    ran.stdout.split_whitespace().chain(ending.as_deref()).collect::<Vec<_>>().join(" ")
}

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^(?:{pattern})$")).unwrap()
}

pub fn check(cases: &[Case]) {
    let patterns = cases.iter().map(|case| (case, whole(case.healthy), whole(case.faulted)));
    let (patterns, wrong) = (patterns.collect::<Vec<_>>(), Mutex::new(Vec::new()));
    everywhere(|machine, isolation, target| {
        for (case, healthy, faulted) in &patterns {
            let judge = |faults, holds: &dyn Fn(&str, &Ran) -> bool| {
                let ran = run(machine, isolation, faults, target, case.script);
                let (shown, user) = (shown(&ran), if machine.is_root() { "root" } else { "user" });
                if !holds(&shown, &ran) {
                    let (script, stderr) = (case.script, ran.stderr.trim());
                    let line = format!(
                        "[{faults}] {script}: {user} {isolation} {target}: `{shown}`\n    {stderr}"
                    );
                    wrong.lock().unwrap().push(line);
                }
            };
            if case.is_for_ordinary_users && machine.is_root() {
                continue;
            }
            // Unless some fault is on segments, seccomp leaves /proc/sysvipc/shm as the kernel has it.
            let is_viewed = target == "static" && case.script.contains("views");
            let idle = if is_viewed { "nattch key=0xe2ef fires=0" } else { "" };
            judge(idle, &|shown, _| healthy.is_match(shown) && !faulted.is_match(shown));
            judge(case.faults, &|shown, ran| match target {
                "static" if case.is_for_shim_only => {
                    ran.stderr.contains("cannot deliver")
                        && ran.stderr.contains("dynamically linked")
                        && (shown.ends_with("exit-123") || case.faults.starts_with("guard"))
                }
                _ => faulted.is_match(shown),
            });
        }
    });
    let wrong = wrong.into_inner().unwrap();
    assert!(wrong.is_empty(), "{} runs went wrong:\n{}", wrong.len(), wrong.join("\n"));
}
