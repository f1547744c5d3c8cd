//! The Rust API, through real runs. `packaging/check.sh` also runs this file from a separate crate,
//! so it uses nothing but `shmfault` and `std`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use shmfault::outcome::{Cause, Object};
use shmfault::{Backend, Error, Isolation, Run};

const FULL: &str = "error call=shmget errno=ENOSPC";
const MODES: [Isolation; 2] = [Isolation::Auto, Isolation::None];

fn create_segment() -> Run {
    Run::command("ipcmk").args(["--shmem", "4096"]).env("LC_ALL", "C")
}

fn shell(script: &str) -> Run {
    Run::command("sh").arg("-c").arg(script)
}

#[test]
fn a_command_fails_only_under_its_fault() {
    for isolation in MODES {
        for backend in [Backend::Preload, Backend::Seccomp] {
            let run = create_segment().isolation(isolation).backend(backend);
            run.assert().passed().called("shmget result=ok");
            let faulted = run.fault(FULL).assert().exit(1).stderr_contains("No space left");
            faulted.fired("error", 1).called("shmget result=ENOSPC");
        }
    }
}

#[test]
fn a_fault_that_never_fired_fails_the_test() {
    let run = Run::command("true").fault(FULL);
    run.assert().failed_with(Cause::Fires);
    let panic = catch_unwind(AssertUnwindSafe(|| drop(run.assert().exit(0)))).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("never fired"));
}

#[test]
fn a_program_that_is_missing_is_no_pass() {
    Run::command("/absent/program").assert().failed_with(Cause::Start);
}

#[test]
fn a_command_gets_its_input_environment_and_folder() {
    let run = shell(r#"echo "$(cat) $WORD $(pwd)""#).stdin("in").env("WORD", "set");
    run.current_dir("/dev").assert().passed().stdout_contains("in set /dev\n");
}

#[test]
fn signals_and_hangs_are_endings() {
    create_segment().fault("signal call=shmget signal=KILL").assert().signal("KILL");
    Run::command("sleep").arg("60").timeout(Duration::from_millis(50)).assert().hangs();
}

#[test]
fn a_profile_applies() {
    let read = Run::command("cat").arg("/proc/stat");
    read.assert().passed().stdout_contains("cpu");
    read.profile("zos").assert().nonzero();
}

#[test]
fn a_seed_replays() {
    let pattern = |seed| {
        let run = shell("for n in $(seq 24); do true >/dev/shm/api-seed; printf $?; done");
        let run = run.fault("error call=open errno=EACCES probability=0.5").seed(seed);
        run.assert().passed().outcome().steps[0].stdout.clone()
    };
    assert_eq!(pattern(1), pattern(1));
    assert_ne!(pattern(1), pattern(2));
}

#[test]
fn leftovers_are_reported_and_removed() {
    let name = format!("api-leftover-{}", std::process::id());
    let path = Path::new("/dev/shm").join(&name);
    for isolation in MODES {
        let run = shell(&format!("echo >{}", path.display())).isolation(isolation);
        let leftovers = run.outcome().unwrap().leftovers;
        assert_eq!(leftovers[0].object, Object::Name(name.clone().into()));
        assert!(!path.exists());
    }
}

#[test]
fn a_scenario_is_judged_by_its_own_expectations() {
    let text = "[[step]]\nid = 'make'\nrun = 'ipcmk --shmem 4096'\nexpect.exit = 1\n";
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("api-scenario.toml");
    fs::write(&file, text).unwrap();
    for run in [Run::toml(text), Run::file(&file)] {
        run.assert().failed_with(Cause::Ending);
        run.fault(FULL).assert().passed().step("make").exit(1);
    }
}

#[test]
fn a_skip_is_no_pass() {
    let run = Run::toml("requires = ['absent-program']\n[[step]]\nrun = 'true'");
    assert_eq!(run.outcome().unwrap().skipped.unwrap(), "needs absent-program");
    assert!(catch_unwind(AssertUnwindSafe(|| drop(run.assert()))).is_err());
}

#[test]
fn mistakes_are_errors() {
    for (run, expected) in [
        (create_segment().fault("eror"), "did you mean `error`"),
        (create_segment().profile("zoss"), "did you mean `zos`"),
        (Run::file("absent.toml"), "absent.toml"),
        (Run::toml("[[step]]\nrun = 'true'").arg("x"), "only `Run::command`"),
    ] {
        let error = run.outcome().unwrap_err();
        assert!(
            matches!(error, Error::Invalid(_)) && error.to_string().contains(expected),
            "{error}"
        );
    }
}

#[test]
fn fifty_runs_at_once_each_have_their_own_faults() {
    let one = |number: usize| {
        // They all use one name, so any two that met would fail.
        let script =
            "set -C; true >/dev/shm/api-parallel && ipcmk --shmem 4096 >/dev/null && ipcs -m";
        let backend = if number.is_multiple_of(3) { Backend::Seccomp } else { Backend::Auto };
        let run = shell(script).fault(format!("nattch value={}", 7000 + number)).backend(backend);
        let ran = run.isolation(MODES[number % 2]).assert().passed();
        let ran = ran.stdout_contains(format!(" {} ", 7000 + number));
        assert_eq!(ran.outcome().leftovers.len(), 2);
    };
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        // A run forks, and must not need a lock that another thread held just then.
        scope.spawn(|| {
            while !done.load(Relaxed) {
                thread::spawn(|| std::env::vars_os().count()).join().unwrap();
            }
        });
        let runs: Vec<_> = (0..50).map(|number| scope.spawn(move || one(number))).collect();
        let failed = runs.into_iter().filter_map(|run| run.join().err()).count();
        done.store(true, Relaxed);
        assert_eq!(failed, 0);
    });
}
