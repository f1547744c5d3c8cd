//! `shmfault doctor`. Each finding comes from a real run, as settings alone can mislead.

use std::ffi::OsStr;

use shmfault::outcome::Cause;
use shmfault::report::style::{BAD, GOOD, NOTABLE};

use shmfault::{Backend, Run, Scenario, run, text};

use crate::exit::{self, Exit};
use crate::{console, stand_in};

/// Whether something works, and what to say of it.
struct Finding {
    subject: &'static str,
    /// What is so, or why it does not work.
    result: Result<String, String>,
    /// What a lack of it means, and how to get it.
    effect: &'static str,
    remedy: fn() -> String,
}

pub fn execute() -> Exit {
    let program = stand_in::program()?;
    let place = Finding {
        subject: "shim folder",
        result: place(),
        effect: "nothing can run",
        remedy: || {
            "set TMPDIR to a short, plain path with 4 MiB free, not mounted noexec.\n\
             A read-only Docker container takes `--tmpfs /tmp:exec`"
                .into()
        },
    };
    if place.result.is_err() {
        console::print_styled(&format!("{}\n{BAD}Scenarios cannot run.{BAD:#}\n", place.show()))?;
        return Ok(exit::FAILED);
    }
    let namespaces = Finding {
        subject: "namespaces",
        result: run::namespaces_refusal()
            .map_or(Ok("each run gets its own System V space and /dev/shm".into()), Err),
        effect: "runs use the machine's own System V space and /dev/shm, and remove\n\
                 exactly what they created. Scenarios go one at a time",
        remedy: namespaces_remedy,
    };
    let preload = Finding {
        subject: "preload",
        result: inject(&program, Backend::Preload, "faults reach dynamically linked programs"),
        effect: "faults reach programs only through seccomp, which cannot deliver them all",
        remedy: || "set TMPDIR to a folder from which libraries may be loaded".into(),
    };
    let seccomp = Finding {
        subject: "seccomp",
        result: inject(&program, Backend::Seccomp, "faults reach static and Go programs"),
        effect: "a scenario that has to fault a static or Go program fails, and says why",
        remedy: || {
            "run shmfault outside any debugger or sandbox that forbids ptrace, with
\
             kernel.yama.ptrace_scope below 2. In Docker, try `--cap-add SYS_PTRACE`"
                .into()
        },
    };
    let can_run = preload.result.is_ok() || seccomp.result.is_ok();
    let findings = [place, namespaces, preload, seccomp].map(|finding| finding.show()).concat();
    let (style, can) = if can_run { (GOOD, "can") } else { (BAD, "cannot") };
    console::print_styled(&format!("{findings}\n{style}Scenarios {can} run.{style:#}\n"))?;
    Ok(if can_run { 0 } else { exit::FAILED })
}

impl Finding {
    fn show(&self) -> String {
        let (style, word, details) = match &self.result {
            Ok(fact) => (GOOD, "ok", fact.clone()),
            Err(why) => (
                NOTABLE,
                "no",
                format!("{why}\nSo {}.\nTo change that, {}.", self.effect, (self.remedy)()),
            ),
        };
        let details = text::block(details).replace('\n', &format!("\n{:17}", ""));
        format!("{style}{word}{style:#}  {:<13}{details}\n", self.subject)
    }
}

/// The folder in which runs keep the shim, and why any better one was passed over.
fn place() -> Result<String, String> {
    let mut passed_over = String::new();
    for place in run::shim_places() {
        let Some(why) = run::shim_unfitness(&place) else {
            // With no steps, this only sets the folder up.
            let empty = Run::from(Scenario::default());
            empty.outcome().map_err(|error| error.to_string())?;
            return Ok(format!("{}{passed_over}", place.display()));
        };
        passed_over += &format!("\nnot {}: {why}", place.display());
    }
    Err(format!("there is none{passed_over}"))
}

/// Makes a call fail that creates nothing if the fault is lost.
fn inject(program: &OsStr, backend: Backend, success: &str) -> Result<String, String> {
    let probe = Run::command(program).args([stand_in::COMMAND, "find-cache"]).current_dir("/");
    let probe = probe.fault("error call=shmget errno=ENOSPC").fault_existing(true);
    let outcome = probe.backend(backend).outcome().map_err(|error| error.to_string())?;
    let unreached = outcome.failures.iter().find(|failure| failure.cause == Cause::Unreached);
    if let Some(failure) = unreached.or(outcome.failures.first()) {
        return Err(failure.actual.replace(&*program.to_string_lossy(), "the probe"));
    }
    let told = std::io::Error::from_raw_os_error(libc::ENOSPC).to_string();
    match outcome.steps.first() {
        Some(step) if step.stderr.starts_with(told.as_bytes()) => Ok(success.into()),
        _ => Err("the fault fired, but the program did not see it".into()),
    }
}

fn namespaces_remedy() -> String {
    // Each setting, the value that forbids namespaces, and one that allows them.
    const SETTINGS: [(&str, &str, &str); 5] = [
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("user.max_user_namespaces", "0", "10000"),
        ("user.max_ipc_namespaces", "0", "10000"),
        ("user.max_mnt_namespaces", "0", "10000"),
    ];
    let value =
        |name: &str| std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
    let forbidding =
        SETTINGS.iter().filter(|(name, no, _)| value(name).is_ok_and(|now| now.trim() == *no));
    let changes: Vec<_> = forbidding.map(|(name, _, yes)| format!("{name}={yes}")).collect();
    if !changes.is_empty() {
        return format!("run `sudo sysctl {}`", changes.join(" "));
    }
    "lift the sandbox that shmfault is in. A Docker container takes\n\
     `--cap-add SYS_ADMIN --security-opt apparmor=unconfined`"
        .into()
}
