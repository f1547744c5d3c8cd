//! Forks the supervisor and waits for its report, passing signals on meanwhile.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use libc::*;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::FlockOperation;

use super::job::Job;
use super::{Report, RunError, recovery};
use crate::kernel::check;
use crate::kernel::signals::{SignalFd, Signals};
use crate::{supervisor, vocabulary};

/// Signals that concern this process itself. It stops and continues with its command, as they share
/// a process group.
const OWN: &[i32] =
    &[SIGCHLD, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGSEGV, SIGBUS, SIGILL, SIGFPE, 32, 33];

pub fn supervise(job: &Job) -> Result<Report, RunError> {
    let (mut ours, theirs) = UnixStream::pair().map_err(RunError::cannot("start a supervisor"))?;
    let mask = Signals::ALL.set_blocked();
    // SAFETY: the child takes no lock that another thread could hold but the allocator's, which libc
    // makes safe, and never returns.
    let forked = check(unsafe { fork() });
    if let Ok(0) = forked {
        drop(ours);
        supervisor::main(job, theirs, mask);
    }
    drop(theirs);
    let mut bytes = Vec::new();
    let received = forked.and_then(|pid| {
        if job.options.transparent {
            let passed = Signals::ALL.without(OWN);
            Signals(mask.0 | passed.0).set_blocked();
            pass_signals(&mut ours, SignalFd::new(passed)?);
        } else {
            mask.set_blocked();
        }
        // A reset means only that the supervisor left a signal unread.
        let _ = ours.read_to_end(&mut bytes);
        Ok(wait_for(pid))
    });
    let report = postcard::from_bytes(&bytes);
    if report.is_err() {
        recovery::after(&job.folder.path, FlockOperation::LockExclusive);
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
        RunError::Tool(format!("the run's supervisor {how}; the run has been cleaned up"))
    })
}

/// Returns when the supervisor has something to say.
fn pass_signals(supervisor: &mut UnixStream, mut signals: SignalFd) {
    loop {
        let mut watched =
            [PollFd::new(&*supervisor, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        if poll(&mut watched, None).is_ok() && !watched[0].revents().is_empty() {
            return;
        }
        while let Some(signal) = signals.next() {
            let number = signal.ssi_signo as i32;
            // What the terminal sends reaches the command by itself.
            if signal.ssi_code != SI_KERNEL || !matches!(number, SIGINT | SIGQUIT | SIGWINCH) {
                let _ = supervisor.write_all(&[number as u8]);
            }
        }
    }
}

fn wait_for(pid: i32) -> i32 {
    let mut status = 0;
    // SAFETY: the pointer is valid.
    while check(unsafe { waitpid(pid, &mut status, 0) })
        .is_err_and(|error| error.raw_os_error() == Some(EINTR))
    {}
    status
}
