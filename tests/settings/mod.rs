//! The three settings in which a promise has to hold: as root, as an ordinary user, and as an
//! ordinary user who is denied namespaces. Each is on a throw-away machine of its own.

#![allow(dead_code, reason = "each test binary uses its own part")]

mod started;

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub use started::Started;

use crate::support::{Machine, Ran, c_program, forbid, in_parallel, is_root, require};

const NOBODY: u32 = 65534;

/// The ordinary user's supplementary group, when the tests run as root.
pub const EXTRA_GROUP: u32 = 4242;

/// The names under which [`Setting::install_builds`] installs a program.
pub const BUILDS: [&str; 2] = ["dynamic", "static"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Who {
    Root,
    User,
    UserWithoutNamespaces,
}

impl Who {
    pub fn all() -> Vec<Who> {
        let mut all = vec![Who::User, Who::UserWithoutNamespaces];
        if is_root() {
            all.push(Who::Root);
        }
        all
    }
}

pub struct Setting {
    pub machine: Machine,
    pub who: Who,
}

/// Calls `test` in each setting, side by side.
pub fn in_each_setting(test: impl Fn(&Setting) + Sync) {
    in_parallel(Who::all(), |who| test(&Setting::new(who)));
}

/// Calls `test` in each setting with the name of each build of a C program.
pub fn with_each_build(source: &str, test: impl Fn(&Setting, &str) + Sync) {
    let pairs = Who::all().into_iter().flat_map(|who| BUILDS.map(|build| (who, build)));
    in_parallel(pairs, |(who, build)| {
        let setting = Setting::new(who);
        if setting.install_builds(source) {
            test(&setting, build);
        }
    });
}

impl Setting {
    pub fn new(who: Who) -> Setting {
        Setting { machine: Machine::new(), who }
    }

    /// Installs a C program as each of [`BUILDS`]. Skips if it cannot be built.
    pub fn install_builds(&self, source: &str) -> bool {
        for (name, compiler) in BUILDS.into_iter().zip(["cc -Wall", "cc -Wall -static"]) {
            let Some(program) = c_program(compiler, &[source]) else { return false };
            self.machine.install(name, &program);
        }
        true
    }

    /// Whether a run can have a throw-away machine here.
    pub fn has_namespaces(&self) -> bool {
        if self.who == Who::UserWithoutNamespaces {
            return false;
        }
        require(self.run("shmfault run --isolation namespaces true").status == 0, "namespaces")
    }

    /// The values of `--isolation` that work here.
    pub fn isolations(&self) -> &'static [&'static str] {
        if self.has_namespaces() { &["namespaces", "none"] } else { &["none"] }
    }

    /// Whether the test has namespaces of its own, and so may litter. Skips if it has not.
    pub fn is_throw_away(&self) -> bool {
        let real = fs::read_link("/proc/self/ns/ipc").unwrap();
        let seen = self.machine.run("readlink /proc/self/ns/ipc");
        require(real.to_str() != Some(seen.exits(0).stdout.trim()), "a throw-away machine")
    }

    /// Changes the machine's mounts or sysctls. Skips where that would change the real machine.
    #[must_use]
    pub fn administer(&self, script: &str) -> bool {
        if !require(is_root(), "root") || !self.is_throw_away() {
            return false;
        }
        self.machine.shell(&format!("set -e; {script}")).exits(0);
        true
    }

    /// The command for a line that is split into words as a shell would.
    pub fn line(&self, line: &str) -> Command {
        let mut command = self.machine.line(line);
        if self.who != Who::Root && is_root() {
            // SAFETY: the closure only makes system calls.
            unsafe { command.pre_exec(become_ordinary) };
        }
        if self.who == Who::UserWithoutNamespaces {
            return forbid(command, libc::SYS_unshare);
        }
        command
    }

    /// Runs `command`. Failed assertions on the result name this setting.
    pub fn finish(&self, command: Command) -> Ran {
        let mut ran = Ran::of(command);
        ran.command = format!("as {:?}: {}", self.who, ran.command);
        ran
    }

    pub fn run(&self, line: &str) -> Ran {
        self.finish(self.line(line))
    }

    pub fn shell(&self, script: &str) -> Ran {
        let mut command = self.line("sh -ec");
        command.arg(script);
        self.finish(command)
    }

    pub fn start(&self, line: &str) -> Started {
        Started::new(self.line(line), format!("as {:?}: {line}", self.who))
    }

    /// Runs `shmfault test` on a scenario with this text.
    pub fn test(&self, options: &str, scenario: &str) -> Ran {
        self.machine.write("a.toml", scenario);
        let mut ran = self.run(&format!("shmfault test {options} a.toml"));
        ran.command = format!("{}\n{scenario}", ran.command);
        ran
    }

    /// The contents of a file in the working folder.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.machine.path(name)).unwrap()
    }
}

fn become_ordinary() -> io::Result<()> {
    // SAFETY: the list of groups has the length given.
    let has_failed = unsafe {
        libc::setgroups(1, &EXTRA_GROUP) != 0
            || libc::setgid(NOBODY) != 0
            || libc::setuid(NOBODY) != 0
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Neither of the two streams contains `text`.
#[track_caller]
pub fn never_says(ran: &Ran, text: &str) {
    let is_said = ran.stdout.contains(text) || ran.stderr.contains(text);
    assert!(!is_said, "did not expect `{text}`: {ran}");
}
