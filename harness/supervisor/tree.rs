//! The run's processes. The supervisor is their subreaper, so none can leave, however it daemonises.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use crate::kernel::process::{self, Descendant};
use crate::kernel::signals::{self, SignalFd, Signals};
use crate::outcome::Ending;
use crate::run::{RunError, interrupt};

pub struct Tree<'a> {
    harness: &'a UnixStream,
    harness_pid: i32,
    has_stopped_harness: bool,
    child_signals: SignalFd,
    /// The children that have been reaped, for the caller to take.
    pub ended: Vec<Ended>,
    /// The signals that the harness has passed on, for the caller to take.
    pub passed_signals: Vec<i32>,
}

pub struct Ended {
    pub pid: i32,
    pub ending: Ending,
    /// See `StepOutcome::segfaulted`.
    pub segfaulted: bool,
}

/// What [`Tree::kill`] did.
#[derive(Default)]
pub struct Killed {
    pub pids: HashSet<i32>,
    /// Those that had gained rights that we lack.
    pub immune: HashSet<i32>,
}

impl<'a> Tree<'a> {
    pub fn new(harness: &'a UnixStream) -> io::Result<Tree<'a>> {
        let child_signals = SignalFd::new(Signals::of(&[libc::SIGCHLD]))?;
        Ok(Tree {
            harness,
            harness_pid: std::os::unix::process::parent_id() as i32,
            has_stopped_harness: false,
            child_signals,
            ended: Vec::new(),
            passed_signals: Vec::new(),
        })
    }

    /// Waits until a child ends, the harness speaks, one of `pipes` can be read, or the time is up.
    /// Returns which of the pipes can be read.
    pub fn wait(
        &mut self,
        pipes: &[BorrowedFd],
        limit: Option<Duration>,
    ) -> Result<Vec<bool>, RunError> {
        let own = [self.harness.as_fd(), self.child_signals.as_fd()]
            .into_iter()
            .chain(interrupt::alarm());
        let mut watched: Vec<_> = pipes
            .iter()
            .copied()
            .chain(own)
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let _ = poll(&mut watched, limit.and_then(|limit| limit.try_into().ok()).as_ref());
        let mut ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        let own = ready.split_off(pipes.len());
        if own.get(2) == Some(&true) {
            return Err(RunError::Interrupted);
        }
        if own[0] {
            let mut signals = [0; 64];
            // The end of the stream is the harness's death.
            let count = self
                .harness
                .read(&mut signals)
                .ok()
                .filter(|count| *count > 0)
                .ok_or(RunError::Interrupted)?;
            self.passed_signals.extend(signals[..count].iter().map(|signal| i32::from(*signal)));
        }
        if own[1] {
            self.reap();
        }
        Ok(ready)
    }

    /// Whether any child is left.
    pub fn reap(&mut self) -> bool {
        while self.child_signals.next().is_some() {}
        loop {
            // SAFETY: the pointer is valid, and the kernel fills in these fields or leaves them zero.
            let (waited, code, pid, status) = unsafe {
                let mut child: libc::siginfo_t = std::mem::zeroed();
                let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
                let waited = libc::waitid(libc::P_ALL, 0, &mut child, flags);
                (waited, child.si_code, child.si_pid(), child.si_status())
            };
            if pid == 0 {
                return waited == 0;
            }
            let (ending, segfaulted) = match code {
                libc::CLD_EXITED => (
                    Some(Ending::Exited(status)),
                    status != 0 && signals::is_handling_segfault(pid),
                ),
                libc::CLD_KILLED | libc::CLD_DUMPED => {
                    (Some(Ending::Signalled(status)), status == libc::SIGSEGV)
                }
                _ => (None, false),
            };
            self.ended.extend(ending.map(|ending| Ended { pid, ending, segfaulted }));
            // SAFETY: it takes plain numbers, and no status is asked for.
            unsafe { libc::waitpid(pid, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
        }
    }

    /// Stops the harness when its command stops itself in a terminal's foreground, so that the shell
    /// sees the job stop; and wakes it if someone else wakes or ends the command.
    pub fn mirror_stop(&mut self, pid: i32, group: i32) {
        use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
        let options = WaitIdOptions::STOPPED | WaitIdOptions::CONTINUED | WaitIdOptions::NOHANG;
        let Some(change) = Pid::from_raw(pid)
            .map(|pid| waitid(WaitId::Pid(pid), options))
            .filter(|change| !matches!(change, Ok(None)))
        else {
            return;
        };
        // SAFETY: it takes a plain number.
        let foreground = |terminal: File| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) };
        let has_terminal =
            || File::open("/dev/tty").is_ok_and(|terminal| foreground(terminal) == group);
        let stop = change
            .ok()
            .flatten()
            .and_then(|status| status.stopping_signal())
            .filter(|_| has_terminal());
        if stop.is_some() || self.has_stopped_harness {
            let _ = process::signal(self.harness_pid, stop.unwrap_or(libc::SIGCONT));
        }
        self.has_stopped_harness = stop.is_some();
    }

    /// The processes that `is_root` accepts, and all below them.
    pub fn members(is_root: impl Fn(Descendant) -> bool) -> Vec<i32> {
        let look = || {
            let mut found = HashSet::new();
            let is_member = |child: &Descendant| {
                (found.contains(&child.parent) || is_root(*child)) && found.insert(child.pid)
            };
            let members = process::descendants().into_iter().filter(is_member);
            members.map(|child| child.pid).collect::<Vec<_>>()
        };
        // One that forks and exits while it is being looked at shows neither itself nor its child.
        Some(look()).filter(|members| !members.is_empty()).unwrap_or_else(look)
    }

    /// Kills those [`Tree::members`], and returns when they are gone, their attaches with them.
    pub fn kill(&mut self, is_root: impl Fn(Descendant) -> bool) -> Killed {
        let mut killed = Killed::default();
        while self.reap() {
            let mut members =
                Tree::members(|child| killed.pids.contains(&child.pid) || is_root(child));
            members.retain(|pid| !killed.immune.contains(pid));
            // Zombies below a process that cannot be killed would never go.
            let is_stuck =
                !killed.immune.is_empty() && members.iter().all(|pid| killed.pids.contains(pid));
            if members.is_empty() || is_stuck {
                break;
            }
            // All are stopped first, so that none sees another die and tidies up.
            members.iter().for_each(|pid| _ = process::signal(*pid, libc::SIGSTOP));
            for pid in members {
                let is_immune = process::signal(pid, libc::SIGKILL) == Err(libc::EPERM);
                if is_immune {
                    killed.immune.insert(pid)
                } else {
                    killed.pids.insert(pid)
                };
            }
            let _ = poll(
                &mut [PollFd::new(&self.child_signals, PollFlags::IN)],
                Duration::from_millis(5).try_into().ok().as_ref(),
            );
        }
        killed
    }
}
