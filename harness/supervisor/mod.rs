//! The supervisor: one process per run, inside the run's namespaces. It starts and reaps the steps,
//! answers the back ends, judges, and cleans up, also when the harness has been killed.

mod desk;
pub mod folder;
pub mod job;
mod plan;
mod processes;
mod recorder;
pub mod recovery;
mod region;
mod shared;
mod sites;
mod steps;
mod tracer;
mod tree;

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::process::{Resource, Rlimit};
use shmfault_engine::call::SHM_FOLDER;
use shmfault_engine::op::{Ops, Traits};
use shmfault_engine::region::Tally;

use self::desk::{Desk, SharedDesk};
use self::job::Job;
use self::processes::Processes;
use self::recorder::Recorder;
use self::region::SharedRegion;
use self::steps::{Inheritance, Steps};
use self::tracer::Tracer;
pub use self::tree::SENT_TO_GROUP;
use self::tree::Tree;
use crate::faults::machine::{Machine, Simulation, Tallies};
use crate::judge::{self, Counted, Escape, Observed};
use crate::options::Isolation;
use crate::os::log::debug;
use crate::os::signals::Signals;
use crate::os::{interrupt, thread};
use crate::outcome::{Outcome, RunError};
use crate::space::Space;
use crate::space::private::{Namespaces, Private, Setup};
use crate::space::shared::{Ledger, Sweep};

/// What a supervisor sends back.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Report {
    /// Why it got no namespaces, if it tried.
    pub refusal: Option<String>,
    /// `None` if the refusal ended the attempt.
    pub result: Option<Result<Outcome, RunError>>,
}

const USUAL_SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/usual.so"));
/// Also hooks the clocks and `write`, which other runs should not pay for.
const FREQUENT_SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/frequent.so"));
const LOCKS_SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/locks.so"));

/// Runs in a process of its own, with all signals blocked. `mask` is what the harness had blocked.
pub fn main(job: &Job, mut harness: UnixStream, mask: Signals) -> ! {
    // SAFETY: this function never returns, so what it was lent is never dropped.
    let job: &'static Job = unsafe { &*(job as *const Job) };
    thread::exit_on_panic(|| {
        let inheritance = detach(job, &harness, mask);
        let report = match &job.options.machine {
            Some(name) => {
                let result = shared::take_part(job, name, &harness, inheritance);
                Report { refusal: None, result: Some(result) }
            }
            None => attempt(job, &harness, inheritance),
        };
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
    let mut private = None;
    let mut refusal = None;
    if job.isolation != Isolation::None {
        let mut setup = Setup::default();
        job.scenario.faults.iter().for_each(|fault| fault.effect().set_up(&mut setup));
        let space = Private::beside_the_machine(job.work.clone());
        match Namespaces::enter(&setup, &job.work, job.namespaces_are_proven) {
            Ok(namespaces) => private = Some((space, namespaces)),
            Err(why) if why.changed_nothing && job.isolation == Isolation::Auto => {
                refusal = Some(why.reason)
            }
            Err(why) => return Report { refusal: Some(why.reason), result: None },
        }
    }
    debug!(
        "namespaces: {}, refusal: {refusal:?}, folder: {}",
        private.is_some(),
        job.folder.path.display()
    );
    let run = || {
        let mut tree =
            Tree::new(Some(harness)).map_err(RunError::cannot("watch the run's processes"))?;
        let _turn = (private.is_none() && !job.options.transparent)
            .then(|| take_turn(&mut tree))
            .transpose()?;
        supervise_in_folder(job, private, tree, |desk, tree| {
            let mut steps = Steps::new(job, desk, tree, inheritance);
            (steps.run(), steps.finish())
        })
    };
    Report { refusal, result: Some(run()) }
}

/// What a run's programs came to, once they are all gone: whether the last step was reached, and
/// the beginnings of the outcome.
type Driven = (Result<bool, RunError>, Result<Outcome, RunError>);

/// Sets the run up, has `drive` see its programs through, judges, and leaves nothing.
fn supervise_in_folder<'a>(
    job: &'static Job,
    private: Option<(Private, Namespaces)>,
    tree: Tree<'a>,
    drive: impl FnOnce(SharedDesk, Tree<'a>) -> Driven,
) -> Result<Outcome, RunError> {
    let _lock = job.folder.create()?;
    let result = supervise(job, private, tree, drive);
    let removed = folder::remove_all(&job.folder.path)
        .map_err(RunError::cannot(format!("remove {}", job.folder.path.display())));
    result.and_then(|outcome| removed.map(|()| outcome))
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

fn supervise<'a>(
    job: &'static Job,
    private: Option<(Private, Namespaces)>,
    mut tree: Tree<'a>,
    drive: impl FnOnce(SharedDesk, Tree<'a>) -> Driven,
) -> Result<Outcome, RunError> {
    let sweep = if job.options.transparent { Sweep::UnusedIpcObjects } else { Sweep::Everything };
    let (space, namespaces): (Box<dyn Space>, _) = match private {
        Some((space, namespaces)) => (Box::new(space), Some(namespaces)),
        None => (Box::new(Ledger::new(sweep, job.work.clone(), job.folder.ledger())), None),
    };
    let is_enforced = namespaces.as_ref().is_some_and(|it| it.is_enforcing);
    let compiled = plan::compile(job, namespaces.is_some(), is_enforced)?;
    let plan = compiled.plan;
    debug!("{} rules, {:?}", compiled.rule_count, plan.head.features);
    let unusable = |error| job.folder.unusable(error);
    let region = SharedRegion::create(job, &compiled).map_err(unusable)?;
    let watches = |traits| plan.head.watched.overlaps(Ops::with(traits));
    let shim = if watches(Traits::LOCK) {
        LOCKS_SHIM
    } else if watches(Traits::FREQUENT) {
        FREQUENT_SHIM
    } else {
        USUAL_SHIM
    };
    write_shim(job, shim).map_err(unusable)?;
    if !job.options.transparent {
        create_scratch(job).map_err(unusable)?;
    }

    let faults = Tallies::new(&job.scenario.faults, plan, region.live);
    let machine = Machine::new(faults, space, is_enforced, job.options.fault_existing);
    let mut simulation = Simulation::new(machine, job.folder.text_prefix());
    simulation.before_step(0);
    let desk = SharedDesk::new(simulation, Recorder::new(job), Processes::new(&job.scenario));
    let traps = compiled.traps;
    tree.tracer = Some(Tracer::new(desk, Box::new(move || compiled.for_tracer(job)), traps));

    let (ran, outcome) = match namespaces.as_ref().map_or(Ok(()), Namespaces::finish) {
        Ok(()) => drive(desk, tree),
        Err(error) => {
            (Err(RunError::cannot("make /dev/shm read-only")(error)), Ok(Outcome::default()))
        }
    };

    // It stays locked, so that no late message can touch the folder while it is being removed.
    let desk = &mut **Box::leak(Box::new(desk.lock()));
    desk.drain();
    let (remains, clean_up) = desk.simulation.finish();
    debug!("{} leftovers, {} in use", remains.leftovers.len(), clean_up.in_use.len());
    if let Some((object, error)) = clean_up.stuck {
        return Err(RunError::cannot(format!("remove {object}"))(error));
    }
    let completed = ran?;
    let mut outcome = Outcome {
        name: job.scenario.name.clone(),
        isolated: namespaces.is_some(),
        leftovers: remains.leftovers,
        clobbered: remains.clobbered,
        crashes: std::mem::take(&mut desk.processes.crashes),
        sites: desk.recorder.sites.take(),
        ..outcome?
    };
    region.verify(&desk.simulation.machine.faults)?;
    if let Some(trouble) = desk.simulation.machine.trouble.take() {
        return Err(RunError::Tool(trouble));
    }
    let in_use = clean_up.in_use.iter().filter_map(crate::space::object::describe).collect();
    let escapes = desk.processes.take_escapes();
    judge::conclude(&job.scenario, &observe(job, desk, completed, escapes, in_use), &mut outcome);
    (outcome.calls, outcome.call_count) = desk.recorder.journal.take_kept();
    Ok(outcome)
}

fn observe<'a>(
    job: &Job,
    desk: &'a Desk,
    completed: bool,
    escapes: Vec<Escape>,
    in_use: Vec<crate::outcome::Leftover>,
) -> Observed<'a> {
    let Machine { faults, spared, .. } = &desk.simulation.machine;
    let count = |index: usize| {
        let tally = &faults.live.tallies[index];
        let rule = faults.rule(index);
        // A firing that nobody witnessed is that of a process that died before the fault took effect.
        let fired = if faults.witnessed[index] { tally.fired.load(Relaxed) } else { 0 };
        Counted {
            fired,
            matched: tally.selected(rule, fired),
            is_enabled: tally.is_enabled(),
            holds: (0..job.scenario.steps.len())
                .filter(|step| tally.has_held(*step) && !tally.is_resumed())
                .collect(),
            was_never_enabled: tally.disabled.load(Relaxed) == Tally::OFF_FROM_THE_START,
            spared: spared
                .iter()
                .find(|it| faults.plan.selects_object(rule, it.borrowed()))
                .cloned(),
        }
    };
    Observed {
        completed,
        is_wrapped_command: job.options.transparent,
        backend: job.options.backend,
        seed: job.seed,
        drew_from_seed: faults.drew,
        faults: (0..faults.all.len()).map(count).collect(),
        escapes,
        traced_program: desk.processes.traced_program.clone(),
        spared: spared.iter().cloned().collect(),
        hidden: desk.recorder.hidden.iter().cloned().collect(),
        in_use,
        journal: &desk.recorder.journal,
    }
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
