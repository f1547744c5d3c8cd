//! `ctl`, `demo` and `doctor`, through real runs.

mod support;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use tempfile::TempDir;

const SHMFAULT: &str = env!("CARGO_BIN_EXE_shmfault");
const FULL: &str = "error id=full call=shmget errno=ENOSPC";

/// A working folder that is also the TMPDIR.
struct Place(TempDir);

impl Place {
    fn new() -> Place {
        let open = fs::Permissions::from_mode(0o755);
        Place(tempfile::Builder::new().permissions(open).tempdir_in("/tmp").unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn command(&self, words: &[&str]) -> std::process::Command {
        let mut command = std::process::Command::new(SHMFAULT);
        command.args(words).current_dir(self.path()).env("TMPDIR", self.path());
        command.env("LC_ALL", "C").env("SHMFAULT", SHMFAULT).env_remove("CLICOLOR_FORCE");
        command
    }

    fn run(&self, words: &[&str]) -> Assert {
        Command::from_std(self.command(words)).assert()
    }
}

#[track_caller]
fn has(output: &[u8], pattern: &str) {
    let text = shmfault::text::block(output);
    assert!(regex::Regex::new(pattern).unwrap().is_match(&text), "no {pattern:?} in:\n{text}");
}

#[track_caller]
fn prints(ran: Assert, pattern: &str) {
    has(&ran.success().get_output().stdout, pattern);
}

#[track_caller]
fn refuses(ran: Assert, status: i32, pattern: &str) {
    has(&ran.code(status).get_output().stderr, pattern);
}

/// A run that creates a segment each time that it is asked to.
struct Waiting {
    child: Child,
    answers: BufReader<ChildStdout>,
    pid: String,
}

impl Waiting {
    fn start(place: &Place, faults: &[&str]) -> Waiting {
        let mut command = place.command(&["run"]);
        command.args(faults.iter().flat_map(|fault| ["--fault", fault]));
        command.args(["sh", "-c", "echo ready; while read -r _; do ipcmk -M 4096 2>&1; done"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut run = Waiting { pid: child.id().to_string(), child, answers };
        assert_eq!(run.answer(), "ready\n");
        run
    }

    fn answer(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line
    }

    fn can_create(&mut self) -> bool {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        !self.answer().contains("No space left")
    }

    fn ctl(&self, place: &Place, words: &[&str]) -> Assert {
        place.run(&[&["ctl"], words, &["--run", &self.pid]].concat())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        self.child.wait().unwrap();
    }
}

#[test]
fn a_step_switches_a_fault_on_and_off() {
    let place = Place::new();
    let scenario = r#"
        fault = [{ kind = "error", id = "full", call = "shmget", errno = "ENOSPC", enabled = false, fires = 1 }]
        step = [
          { run = "ipcmk -M 4096" },
          { run = '"$SHMFAULT" ctl', expect.stdout.regex = 'full +off +0 +0 +error ' },
          { run = '"$SHMFAULT" ctl enable full' },
          { run = "ipcmk -M 4096", expect.exit = 1 },
          { run = '"$SHMFAULT" ctl list', expect.stdout.regex = 'full +on +1 +1 +error ' },
          { run = '"$SHMFAULT" ctl disable full' },
          { run = "ipcmk -M 4096" },
        ]"#;
    fs::write(place.path().join("switch.toml"), scenario).unwrap();
    for isolation in ["auto", "none"] {
        for backend in ["preload", "seccomp"] {
            prints(
                place.run(&["test", "--isolation", isolation, "--backend", backend]),
                "1 passed",
            );
        }
    }
}

#[test]
fn another_terminal_switches_only_the_run_that_it_names() {
    let place = Place::new();
    let mut first = Waiting::start(&place, &[&format!("{FULL} when=2+")]);
    let mut second = Waiting::start(&place, &[FULL]);
    let listed = r"runs are live(?s:.*)--run \d+ +sh\n(?s:.*)--run \d+ +sh\n";
    refuses(place.run(&["ctl", "disable", "full"]), 2, listed);
    refuses(place.run(&["ctl", "--run", "1"]), 2, "process 1 is not a run");

    assert!(first.can_create() && !first.can_create());
    first.ctl(&place, &["disable", "full"]).success().stdout("");
    assert!(first.can_create() && !second.can_create());
    prints(first.ctl(&place, &[]), "full +off +2 +1 +error ");
    prints(second.ctl(&place, &["list"]), "full +on +1 +1 +error ");
}

#[test]
fn a_wrong_id_switches_nothing() {
    let place = Place::new();
    let mut run =
        Waiting::start(&place, &[FULL, "LIMIT id=small shmmni=100", "mount state=noexec"]);
    refuses(run.ctl(&place, &["disable", "full", "ful"]), 2, "did you mean `full`");
    refuses(run.ctl(&place, &["disable", "full", "small"]), 2, "`small` cannot be switched");
    refuses(run.ctl(&place, &["enable", "mount"]), 2, "`mount` cannot be switched");
    assert!(!run.can_create());
}

#[test]
fn a_damaged_region_is_an_error() {
    let place = Place::new();
    for damage in [": >copy", "truncate -s 70000 copy", "echo garbage 1<>copy"] {
        let script = format!(r#"cp "${{SHMFAULT_RUN#*:}}" copy && {damage}"#);
        let fault = format!("{FULL} fires=any");
        place.run(&["run", "--fault", &fault, "sh", "-c", &script]).success();
        let mut ctl = place.command(&["ctl"]);
        ctl.env("SHMFAULT_RUN", "0:copy");
        refuses(Command::from_std(ctl).assert(), 3, "cannot reach the run");
    }
}

/// Makes namespaces impossible for the command that follows, and for no other process.
const DENYING_NAMESPACES: &str =
    r#"unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_ipc_namespaces && exec "$@"' -"#;

impl Place {
    /// Runs a copy of shmfault, under another name, through `wrapper`. `None` if that cannot work here.
    fn run_through(&self, wrapper: &str, words: &str) -> Option<Assert> {
        let shell = |line: String| {
            let mut command = Command::new("sh");
            command.args(["-c", &line]).current_dir(self.path()).env_remove("TMPDIR");
            command.env_remove("CLICOLOR_FORCE").assert()
        };
        if shell(format!("{wrapper} true")).try_success().is_err() {
            support::skip(&format!("`{wrapper}` does not work here"));
            return None;
        }
        Some(shell(format!("install -m 755 '{SHMFAULT}' copy && {wrapper} ./copy {words}")))
    }
}

#[test]
fn the_demo_shows_each_incident_healthy_and_faulted() {
    let story = [
        "healthy",
        "cache removed",
        "--profile ubuntu-24.04",
        "refused: 500 processes",
        "healthy",
        "--fault 'collide",
        "delete stale files",
        "healthy",
        "--profile zos",
        "CPU sampling is off",
        "All 9 runs went as expected",
    ];
    for isolation in ["auto", "none"] {
        for backend in ["auto", "seccomp"] {
            let ran = Place::new().run(&["demo", "--isolation", isolation, "--backend", backend]);
            assert!(!ran.get_output().stdout.contains(&0x1b), "colour in a pipe");
            prints(ran, &story.join("(?s:.*)"));
        }
    }
}

#[test]
fn the_demo_fails_when_a_program_does_not_behave_as_shown() {
    // The JIT's sample takes longer than this.
    refuses(Place::new().run(&["demo", "--timeout", "20ms"]), 1, "did not go as expected");
}

#[test]
fn the_demo_is_made_of_ordinary_scenarios() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/demo");
    let place = Place::new();
    let mut command = place.command(&["test", folder]);
    // Another shmfault on the PATH would come first.
    command.env("PATH", Path::new(SHMFAULT).parent().unwrap());
    prints(Command::from_std(command).assert(), "9 passed");
}

#[test]
fn the_demo_needs_no_rights_no_namespaces_and_no_other_program() {
    let as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups env -i";
    let ordinary = if rustix::process::geteuid().is_root() { as_nobody } else { "env -i" };
    for wrapper in [ordinary, DENYING_NAMESPACES] {
        if let Some(ran) = Place::new().run_through(wrapper, "demo") {
            prints(ran, "All 9 runs");
        }
    }
}

#[test]
fn doctor_agrees_with_what_runs_can_do() {
    let place = Place::new();
    let namespaces = place.run(&["run", "--isolation", "namespaces", "true"]).try_success();
    let namespaces = if namespaces.is_ok() { "ok" } else { "no" };
    let expected = format!("{namespaces}  namespaces(?s:.*)ok  preload .*\nok  seccomp");
    prints(place.run(&["doctor"]), &expected);
}

#[test]
fn doctor_says_how_to_get_what_is_denied() {
    let no_seccomp = "strace -f -qq -o /dev/null -e trace=seccomp -e inject=seccomp:error=EPERM";
    for (wrapper, expected) in [
        (DENYING_NAMESPACES, "no  namespaces(?s:.*)sysctl user.max_ipc_namespaces="),
        (no_seccomp, "ok  preload .*\nno  seccomp .*not permitted"),
        ("env TMPDIR=/with:colon", "not /with:colon: LD_PRELOAD cannot"),
    ] {
        if let Some(ran) = Place::new().run_through(wrapper, "doctor") {
            prints(ran, &format!("{expected}(?s:.*)Scenarios can run"));
        }
    }
}

#[test]
fn doctor_fails_when_nothing_can_run() {
    let place = Place::new();
    let mut doctor = place.command(&["doctor"]);
    doctor.env("TMPDIR", place.path().join("absent"));
    let ran = Command::from_std(doctor).assert().code(1);
    has(&ran.get_output().stdout, "no  shim folder(?s:.*)set TMPDIR(?s:.*)Scenarios cannot run");
}
