//! `ctl`, `demo` and `doctor`, through real runs.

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
