//! `run` and `test`, end to end.

use std::io::{BufRead, BufReader};

use rustix::process::{Pid, Signal, kill_process};

use super::*;

const FAILING: &str = "[[step]]\nrun = 'exit 3'\n";

#[test]
fn run_passes_on_how_its_command_ended() {
    let folder = Folder::with(&[("data", "")]);
    let quiet = folder.expect("run --isolation none echo -n hello", 0);
    assert_eq!((quiet.stdout.as_str(), quiet.stderr.as_str()), ("hello", ""));
    folder.expect("run sh -c 'exit 7'", 7);
    folder.expect("run sh -c 'kill -TERM $$'", 143);
    folder.expect("run --timeout 50ms sleep 60", 124).complains("timed out");
    folder.expect("run ./data", 126).complains("cannot run ./data");
    folder.expect("run ./absent", 127).complains("cannot run ./absent");
}

#[test]
fn run_says_what_fired_and_fails_when_nothing_did() {
    let folder = Folder::with(&[]);
    let name = format!("shmfault-cli-{}", std::process::id());
    let fault = format!("--fault 'error call=open name={name} errno=ENOSPC'");
    let create = format!("sh -c 'echo >/dev/shm/{name} || exit 9'");
    folder.expect(&format!("run {fault} true"), 123);
    folder.expect(&format!("run {fault} false"), 123);
    folder.expect(&format!("run {fault} {create}"), 9).complains("fault error fired 1 time");
    folder.expect(&format!("run --trace=calls {create}"), 0);
    fs::remove_file(format!("/dev/shm/{name}")).expect("a plain file stays");
    assert!(fs::read_to_string(folder.path().join("calls")).unwrap().contains(&name));
}

#[test]
fn run_leaves_sigpipe_and_closed_streams_as_they_were() {
    let probe = "sh -c 'grep SigIgn /proc/$$/status; test -e /proc/$$/fd/0; echo $?' <&-";
    for trap in ["", "trap '' PIPE;"] {
        let seen = |wrapper: &str| {
            let mut shell = Command::new("sh");
            shell.args([
                "-c",
                &format!("{trap} {wrapper} {probe}"),
                env!("CARGO_BIN_EXE_shmfault"),
            ]);
            Ran::as_given(&mut shell).shows("SigIgn").stdout.clone()
        };
        assert_eq!(seen("\"$0\" run"), seen(""));
    }
}

#[test]
fn the_scenario_that_init_writes_passes() {
    let folder = Folder::with(&[]);
    folder.expect("init", 0);
    folder.expect("test", 0).shows("1 passed");
    folder.expect("test --isolation none", 0).shows("1 passed");
}

#[test]
fn a_failure_is_status_1_and_can_stop_the_suite() {
    let folder = Folder::with(&[("a b.toml", FAILING), ("c.toml", VALID)]);
    let ran = folder.expect("test --timeout 9s --isolation none --junit j.xml --html p.html", 1);
    ran.shows("shmfault test --timeout 9s --isolation none 'a b.toml'\n");
    ran.shows("1 passed, 1 failed");
    for report in ["j.xml", "p.html"] {
        assert!(fs::read_to_string(folder.path().join(report)).unwrap().contains("exit 3"));
    }
    folder.expect("test -j1 --fail-fast", 1).shows("0 passed, 1 failed, 1 not run");
    folder.expect("test c.toml --junit /dev/full", 3).complains("/dev/full");
}

#[test]
fn a_skip_fails_only_on_request() {
    let folder = Folder::with(&[("a.toml", &format!("requires = ['./absent']\n{VALID}"))]);
    folder.expect("test", 0).shows("SKIP").shows("absent");
    folder.expect("test --no-skip", 1).shows("absent");
}

#[test]
fn a_target_issues_no_workflow_command() {
    let forger = "[[step]]\nrun = 'echo ::error::forged; echo \"##[error]forged\"; exit 1'\n";
    let folder = Folder::with(&[("a.toml", forger)]);
    for format in ["human", "json", "tap"] {
        let mut command = folder.command(&format!("test --format {format}"));
        let ran = Ran::as_given(command.env("GITHUB_ACTIONS", "true"));
        let commands = |log: &str| {
            let obeyed = |line: &&str| line.trim_start().starts_with("::") || line.contains("##[");
            log.lines().filter(obeyed).map(|line| line.starts_with("::error file=a.toml")).collect()
        };
        let found: [Vec<bool>; 2] = [commands(&ran.stdout), commands(&ran.stderr)];
        let expected = if format == "human" { [vec![true], vec![]] } else { [vec![], vec![true]] };
        assert_eq!(found, expected, "{}{}", ran.stdout, ran.stderr);
    }
}

#[test]
fn a_closed_pipe_stops_the_suite_without_a_pass() {
    let folder = Folder::with(&[("a.toml", VALID), ("b.toml", VALID)]);
    let mut command = folder.command("test -j1 --isolation none --junit j.xml");
    let ran = Ran::as_given(command.stdout(closed_pipe()));
    assert_eq!((ran.status, ran.stderr.as_str()), (141, ""));
    assert!(fs::read_to_string(folder.path().join("j.xml")).unwrap().contains("not run"));
}

#[test]
fn ctrl_c_sums_up_what_ran() {
    let folder = Folder::with(&[("a.toml", VALID), ("b.toml", "[[step]]\nrun = 'sleep 600'\n")]);
    let mut command = support::interruptible(folder.command("test -j1"));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("PASS")));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(lines.any(|line| line.contains("1 passed, 1 not run (interrupted by SIGINT)")));
    assert_eq!(child.wait().unwrap().code(), Some(130));
}
