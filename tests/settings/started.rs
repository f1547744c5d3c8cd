//! A command that runs beside the test.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use crate::support::{Ran, wait_until};

/// It has a process group of its own, which is killed if a test ends without finishing it.
pub struct Started {
    child: Child,
    words: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into()
}

impl Started {
    pub fn new(mut command: Command, words: String) -> Started {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command.process_group(0).stdin(Stdio::piped());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Started { child: command.spawn().unwrap(), words, stdout, stderr }
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until standard output has `wanted`, and returns it. Fails if the command ends first.
    #[track_caller]
    pub fn wait_for(&mut self, wanted: &str) -> String {
        wait_until(wanted, || text(&self.stdout).contains(wanted) || self.has_ended());
        let stdout = text(&self.stdout);
        assert!(stdout.contains(wanted), "expected `{wanted}`: {}", self.finish());
        stdout
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its standard input, and waits for its end.
    pub fn finish(&mut self) -> Ran {
        drop(self.child.stdin.take());
        self.wait()
    }

    /// Waits for its end, with its standard input still open.
    pub fn wait(&mut self) -> Ran {
        wait_until("the command has ended", || self.has_ended());
        let status = self.child.wait().unwrap();
        Ran {
            command: self.words.clone(),
            status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal_group(Signal::KILL);
            self.child.wait().unwrap();
        }
    }
}
