//! The supervisor: one process per run, inside the run's namespaces. It starts and reaps the steps,
//! answers the back ends, judges, and cleans up, also when the harness has been killed.

pub mod desk;
mod plan;
mod region;
mod sandbox;
pub mod steps;
mod tree;

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::process::{Resource, Rlimit};
use shmfault_engine::call::SHM_FOLDER;
use shmfault_engine::op::{Family, Op, Ops};

use self::desk::{Desk, SharedDesk};
use self::region::SharedRegion;
use self::sandbox::Sandbox;
use self::steps::{Inheritance, Steps};
use self::tree::Tree;
use crate::kernel::signals::Signals;
use crate::kernel::thread;
use crate::machine::Machine;
use crate::machine::faults::Faults;
use crate::machine::ledger::Ledger;
use crate::run::job::Job;
use crate::run::{Report, RunError, folder, interrupt};
use crate::{Isolation, Outcome, verdict};

const USUAL_SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/usual.so"));
/// Also hooks the clocks, `read` and `write`, which other runs should not pay for.
const FREQUENT_SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/frequent.so"));

/// Runs in the child of a fork, with all signals blocked. `mask` is what the harness had blocked.
pub fn main(job: &Job, mut harness: UnixStream, mask: Signals) -> ! {
    // SAFETY: this function never returns, so what it was lent is never dropped.
    let job: &'static Job<'static> = unsafe { &*(job as *const Job).cast() };
    thread::exit_on_panic(|| {
        let inheritance = detach(job, &harness, mask);
        let report = attempt(job, &harness, inheritance);
        let _ = harness.write_all(&postcard::to_stdvec(&report).unwrap_or_default());
    });
    // SAFETY: it only ends the process, without running the harness's exit handlers.
    unsafe { libc::_exit(0) }
}

/// Leaves the harness's process group and name, so that whatever kills the harness spares this.
fn detach(job: &Job, harness: &UnixStream, mask: Signals) -> Inheritance {
    let open_files = rustix::process::getrlimit(Resource::Nofile);
    let inheritance = Inheritance {
        mask,
        // SAFETY: no precondition.
        group: unsafe { libc::getpgrp() },
        // SAFETY: children cannot be waited for while the signal is ignored.
        ignores_children: unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) } == libc::SIG_IGN,
        open_files,
        umask: rustix::process::umask(0o077.into()).bits(),
    };
    // A group that began outside this pid namespace has no number here, so a transparent command
    // could not rejoin it.
    if inheritance.group != 0 || !job.options.transparent {
        let _ = rustix::process::setpgid(None, None);
    }
    // A heap of the desk thread's own would be set up while a target waits for its first answer.
    #[cfg(target_env = "gnu")]
    // SAFETY: the process has one thread.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    let _ = rustix::thread::set_name(c"shm-supervisor");
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit { current: open_files.maximum, ..open_files },
    );
    if !job.options.transparent {
        // Other runs' sockets among them, which must close when the harness dies.
        let trace = job.options.trace.as_ref().map(|trace| trace.as_raw_fd());
        close_all_but(
            [Some(harness.as_raw_fd()), interrupt::alarm().map(|alarm| alarm.as_raw_fd()), trace]
                .into_iter()
                .flatten()
                .collect(),
        );
    }
    Signals::ALL.without(&[libc::SIGBUS, libc::SIGSEGV]).set_blocked();
    inheritance
}

fn close_all_but(mut kept: Vec<i32>) {
    kept.extend([0, 1, 2, i32::MAX]);
    kept.sort_unstable();
    let close_between = |pair: &[i32]| {
        let (first, last) = (pair[0] + 1, pair[1] - 1);
        // SAFETY: their owners belong to the harness, and are never used in this process.
        first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0
    };
    if kept.windows(2).all(close_between) {
        return;
    }
    // Before Linux 5.9 they have to be listed, which is a twentieth of a short run.
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| !kept.contains(fd)) {
        // SAFETY: its owner belongs to the harness, and is never used in this process.
        unsafe { libc::close(fd) };
    }
}

fn attempt(job: &'static Job, harness: &UnixStream, inheritance: Inheritance) -> Report {
    let (sandbox, refusal) = match (job.isolation != Isolation::None).then(|| Sandbox::enter(job)) {
        None => (Sandbox::NONE, None),
        Some(Ok(sandbox)) => (sandbox, None),
        Some(Err(refusal)) if refusal.changed_nothing && job.isolation == Isolation::Auto => {
            (Sandbox::NONE, Some(refusal.reason))
        }
        Some(Err(refusal)) => return Report { refusal: Some(refusal.reason), result: None },
    };
    let in_folder = || {
        let mut tree = Tree::new(harness).map_err(RunError::cannot("watch the run's processes"))?;
        let _turn = (!sandbox.is_isolated && !job.options.transparent)
            .then(|| take_turn(&mut tree))
            .transpose()?;
        let _lock = job.folder.create()?;
        let result = supervise(job, &sandbox, tree, inheritance);
        let removed = folder::remove_all(&job.folder.path)
            .map_err(RunError::cannot(format!("remove {}", job.folder.path.display())));
        result.and_then(|outcome| removed.map(|()| outcome))
    };
    Report { refusal, result: Some(in_folder()) }
}

/// Without namespaces, scenarios would meet each other's objects, so they run one at a time, also
/// across test processes. A lock on /dev/shm itself leaves nothing behind.
fn take_turn(tree: &mut Tree) -> Result<Option<File>, RunError> {
    let Ok(lock) = File::open(SHM_FOLDER) else { return Ok(None) };
    while flock(&lock, FlockOperation::NonBlockingLockExclusive)
        == Err(rustix::io::Errno::WOULDBLOCK)
    {
        tree.wait(&[], Some(Duration::from_millis(2)))?;
    }
    Ok(Some(lock))
}

fn supervise(
    job: &'static Job,
    sandbox: &Sandbox,
    tree: Tree,
    inheritance: Inheritance,
) -> Result<Outcome, RunError> {
    let compiled = plan::compile(job, sandbox)?;
    let plan = compiled.plan;
    let region =
        SharedRegion::create(job, &compiled).map_err(|error| job.folder.unusable(error))?;
    let is_frequent = !plan
        .head
        .watched
        .intersection(Ops::family(Family::Cpu).union(Ops::of(&[Op::Write])))
        .is_empty();
    write_shim(job, if is_frequent { FREQUENT_SHIM } else { USUAL_SHIM })
        .map_err(|error| job.folder.unusable(error))?;
    if !job.options.transparent {
        create_scratch(job).map_err(|error| job.folder.unusable(error))?;
    }

    let faults = Faults::new(&job.scenario.faults, plan, region.live);
    let ledger = Ledger::new(sandbox.is_isolated, job.work.clone(), job.folder.ledger());
    let machine = Machine::new(
        faults,
        ledger,
        sandbox.is_enforcing,
        job.options.fault_existing,
        job.folder.text_prefix(),
    );
    let desk = SharedDesk::new(Desk::new(job, machine, compiled.for_seccomp));

    let mut steps = Steps::new(job, desk, tree, inheritance);
    desk.lock().machine.plant_before(0);
    let ran = sandbox.finish(job).and_then(|()| steps.run());
    let mut outcome = steps.finish();

    let mut desk = desk.lock();
    desk.drain();
    desk.machine.ledger.close();
    let judged = ran.and_then(|completed| {
        let outcome = outcome.as_mut().map_err(|error| error.clone())?;
        region.verify(&desk.machine.faults)?;
        verdict::conclude(job, &mut desk, completed, outcome)
    });
    desk.machine.release();
    let stuck = desk.machine.ledger.remove_all();
    // Left locked, so that no late message can touch the folder while it is being removed.
    std::mem::forget(desk);
    if let Some((leftover, error)) = stuck.first() {
        return Err(RunError::cannot(format!("remove {}", leftover.object))(error));
    }
    judged?;
    Ok(Outcome { name: job.scenario.name.clone(), isolated: sandbox.is_isolated, ..outcome? })
}

fn write_shim(job: &Job, shim: &[u8]) -> std::io::Result<()> {
    let mut file = File::create_new(job.folder.shim())?;
    file.set_permissions(fs::Permissions::from_mode(0o555))?;
    file.write_all(shim)
}

fn create_scratch(job: &Job) -> std::io::Result<()> {
    fs::create_dir(job.folder.scratch())?;
    fs::set_permissions(
        job.folder.scratch(),
        fs::Permissions::from_mode(if folder::is_shared() { 0o1777 } else { 0o700 }),
    )
}
