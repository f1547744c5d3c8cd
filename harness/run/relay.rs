//! Starts the supervisor and waits for its report, passing signals on meanwhile.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use libc::*;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::FlockOperation;

use super::fresh;
use super::witness::Witness;
use crate::os::check;
use crate::os::signals::{SignalFd, Signals};
use crate::outcome::RunError;
use crate::supervisor::job::Job;
use crate::supervisor::{self, Report, SENT_TO_GROUP, recovery};
use crate::vocabulary;

/// Signals that concern this process itself. It stops and continues with its command, as they share
/// a process group.
const OWN: &[i32] =
    &[SIGCHLD, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, 32, 33];

pub fn supervise(job: &Job) -> Result<Report, RunError> {
    let (mut ours, theirs) = UnixStream::pair().map_err(RunError::cannot("start a supervisor"))?;
    let mask = Signals::ALL.set_blocked();
    let options = &job.options;
    // It has to stand in the group before the command does.
    let witness = options.transparent.then(Witness::start);
    let may_fork = options.may_fork || options.transparent || options.trace.is_some();
    let started = if may_fork || !fresh::is_possible() {
        // SAFETY: the child takes no lock that another thread could hold but the allocator's, which libc
        // makes safe, and never returns.
        let forked = check(unsafe { fork() });
        if let Ok(0) = forked {
            drop(ours);
            supervisor::main(job, theirs, mask);
        }
        drop(theirs);
        forked
    } else {
        fresh::start(job, &mut ours, theirs)
    };
    let mut bytes = Vec::new();
    let mut from_outside = Vec::new();
    let received = started.and_then(|pid| {
        if let Some(witness) = witness {
            let passed = Signals::ALL.without(OWN);
            Signals(mask.0 | passed.0).set_blocked();
            from_outside = pass_signals(&mut ours, SignalFd::new(passed)?, witness);
        } else {
            mask.set_blocked();
        }
        // A reset means only that the supervisor left a signal unread.
        let _ = ours.read_to_end(&mut bytes);
        Ok(wait_for(pid))
    });
    let mut report = postcard::from_bytes(&bytes);
    if let Ok(Report { result: Some(Ok(outcome)), .. }) = &mut report {
        outcome.signals_from_outside = from_outside;
    }
    if report.is_err() {
        match options.machine {
            // Its folder is in use for as long as the machine's host lives.
            Some(_) => recovery::after_dead_runs(),
            None => recovery::after(&job.folder.path, FlockOperation::LockExclusive),
        }
    }
    // Signals that came too late for the command stay blocked, so that its status is still reported.
    if !job.options.transparent || !matches!(report, Ok(Report { result: Some(_), .. })) {
        mask.set_blocked();
    }
    let status = received.map_err(RunError::cannot("start a supervisor"))?;
    report.map_err(|_| {
        let how = if WIFSIGNALED(status) {
            format!("died of {}", vocabulary::signal_name(WTERMSIG(status)))
        } else {
            "failed".into()
        };
        let then = match options.machine {
            Some(_) => "what it left goes when the machine ends",
            None => "the run has been cleaned up",
        };
        RunError::Tool(format!("the run's supervisor {how}; {then}"))
    })
}

/// Returns when the supervisor has something to say, with the signals that came.
fn pass_signals(
    supervisor: &mut UnixStream,
    mut signals: SignalFd,
    mut witness: Witness,
) -> Vec<i32> {
    let mut received = Vec::new();
    let mut sent_to_group = Signals::default();
    loop {
        let mut watched =
            [PollFd::new(&*supervisor, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        if poll(&mut watched, None).is_ok() && !watched[0].revents().is_empty() {
            break;
        }
        while let Some(signal) = signals.next() {
            let number = signal.ssi_signo as i32;
            sent_to_group.0 |= witness.take().0;
            let mark = if sent_to_group.contains(number) { SENT_TO_GROUP } else { 0 };
            sent_to_group = sent_to_group.without(&[number]);
            let _ = supervisor.write_all(&[number as u8 | mark]);
            received.push(number);
        }
    }
    received.extend(std::iter::from_fn(|| Some(signals.next()?.ssi_signo as i32)));
    received
}

fn wait_for(pid: i32) -> i32 {
    let mut status = 0;
    // SAFETY: the pointer is valid.
    while check(unsafe { waitpid(pid, &mut status, 0) })
        .is_err_and(|error| error.raw_os_error() == Some(EINTR))
    {}
    status
}
