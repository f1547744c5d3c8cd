//! Cleans up after a run whose supervisor died.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use shmfault_engine::region::RUN_VARIABLE;

use super::folder;
use crate::os::log::debug;
use crate::os::{maps, process};
use crate::space::Space;
use crate::space::shared::Ledger;

/// How long a process may take to die before the rest is cleaned up regardless.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn after_dead_runs() {
    folder::all().for_each(|path| after(&path, FlockOperation::NonBlockingLockExclusive));
}

/// Ends the processes and removes the objects and the folder of the run at `path`, if the folder's
/// lock can be had.
pub fn after(path: &Path, locking: FlockOperation) {
    let Some(_lock) = File::open(path).ok().filter(|lock| flock(lock, locking).is_ok()) else {
        return;
    };
    debug!("cleans up after the dead run in {}", path.display());
    end_targets(path, || {});
    if let Some(mut ledger) = Ledger::recover(&path.join(folder::LEDGER)) {
        let leftovers = ledger.close();
        ledger.clean_up(&leftovers);
    }
    let _ = folder::remove_all(path);
}

/// Ends the processes of the run at `path`, wherever they are. A caller that traces some must `reap`.
pub(super) fn end_targets(path: &Path, mut reap: impl FnMut()) {
    let deadline = Instant::now() + PATIENCE;
    while kill_targets(path) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
        reap();
    }
}

/// Whether there were any. A target has the run's region mapped, or was started with its name.
fn kill_targets(path: &Path) -> bool {
    let region = path.join(folder::REGION_PREFIX);
    let mentions =
        |text: Vec<u8>| memchr::memmem::find(&text, region.as_os_str().as_bytes()).is_some();
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let targets = pids.filter(|pid| *pid != process::own_pid()).filter(|pid| {
        process::variable(*pid, RUN_VARIABLE).is_some_and(mentions) || mentions(maps::text(*pid))
    });
    targets.filter(|pid| process::signal(*pid, libc::SIGKILL).is_ok()).count() > 0
}
