//! A finished command.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use serde_json::Value;

use super::waiting::PATIENCE;

pub struct Ran {
    pub command: String,
    /// As a shell gives it: 128+N after signal N.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

fn words(command: &Command) -> String {
    format!("{:?}", Vec::from_iter([command.get_program()].into_iter().chain(command.get_args())))
}

impl Ran {
    pub fn of(command: Command) -> Ran {
        let shown = words(&command);
        Ran::new(shown, assert_cmd::Command::from_std(command).timeout(PATIENCE).output())
    }

    /// Keeps the streams that `command` has been given, and has no time limit.
    pub fn as_given(command: &mut Command) -> Ran {
        Ran::new(words(command), command.output())
    }

    fn new(command: String, output: io::Result<Output>) -> Ran {
        let output = output.unwrap_or_else(|error| panic!("cannot run {command}: {error}"));
        Ran {
            command,
            status: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// The events of one kind in the output of `--format json`.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["event"] == kind).collect()
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Ran {
        assert!(self.status == status, "expected status {status}: {self}");
        self
    }

    /// Standard output is exactly these words, however they are spaced.
    #[track_caller]
    pub fn prints(&self, words: &str) -> &Ran {
        let is_equal = self.stdout.split_whitespace().eq(words.split_whitespace());
        assert!(is_equal, "expected the output `{words}`: {self}");
        self
    }

    /// Standard output contains `text`.
    #[track_caller]
    pub fn shows(&self, text: &str) -> &Ran {
        assert!(self.stdout.contains(text), "expected `{text}` on standard output: {self}");
        self
    }

    /// Standard error contains `text`.
    #[track_caller]
    pub fn complains(&self, text: &str) -> &Ran {
        assert!(self.stderr.contains(text), "expected `{text}` on standard error: {self}");
        self
    }

    /// One of the two streams contains `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Ran {
        let is_said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(is_said, "expected `{text}`: {self}");
        self
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Ran { command, status, stdout, stderr } = self;
        write!(f, "{command}\nstatus {status}\nstdout: {stdout}\nstderr: {stderr}")
    }
}
