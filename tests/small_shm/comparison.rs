//! Runs programs on a real small tmpfs and on the simulated one.

use crate::settings::{BUILDS, Setting, Who};
use crate::support::{Ran, in_parallel, installed, require};

/// The size of /dev/shm, in pages of 4 KiB.
pub const LIMIT: usize = 1024;

// How tests/programs/use_room.c ends.
pub const FITS: i32 = 0;
pub const NO_ROOM: i32 = libc::ENOSPC;
pub const BUS: i32 = 128 + libc::SIGBUS;
pub const CAUGHT: i32 = 77;
pub const CHILD_BUS: i32 = 64 + libc::SIGBUS;

pub struct Comparison {
    pub settings: Vec<Setting>,
}

impl Comparison {
    /// Skips if no real tmpfs can be mounted.
    pub fn new() -> Option<Comparison> {
        // On the real machine the settings would meet each other's files.
        if !Setting::new(Who::User).is_throw_away() {
            return None;
        }
        let comparison =
            Comparison { settings: Who::all().into_iter().map(Setting::new).collect() };
        for setting in &comparison.settings {
            if !setting.install_builds("use_room.c") {
                return None;
            }
        }
        let can_mount = installed("unshare")
            && require(comparison.really("true").status == 0, "a tmpfs of its own");
        can_mount.then_some(comparison)
    }

    pub fn really(&self, line: &str) -> Ran {
        let mut command = self.settings[0].machine.line("unshare --map-root-user --mount sh -ec");
        let size = LIMIT * 4096;
        command
            .arg(format!("mount -t tmpfs -o size={size},huge=never tmpfs /dev/shm; exec {line}"));
        Ran::of(command)
    }

    /// The result in each setting.
    pub fn simulated(&self, line: &str) -> Vec<Ran> {
        let fault = format!("limit shm_size={}", LIMIT * 4096);
        let line = format!("shmfault run --isolation none --fault '{fault}' -- {line}");
        in_parallel(&self.settings, |setting| setting.run(&line))
    }

    /// Both builds of use_room.c end with `status`, first really and then in simulation.
    #[track_caller]
    pub fn script_ends(&self, script: &str, status: i32) {
        let lines = BUILDS.map(|build| format!("{build} '{script}'"));
        for line in &lines {
            let real = self.really(line);
            assert_eq!(real.status, status, "the real tmpfs disagrees with the test: {real}");
        }
        for simulated in lines.iter().flat_map(|line| self.simulated(line)) {
            simulated.exits(status);
        }
    }
}
