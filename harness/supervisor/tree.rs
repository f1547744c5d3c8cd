//! The run's processes. The supervisor is their subreaper, so none can leave, however it daemonises.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::tracer::Tracer;
use crate::os::interrupt;
use crate::os::process::{self, Descendant};
use crate::os::ptrace::{self, Change, Thread};
use crate::os::signals::{self, SignalFd, Signals};
use crate::outcome::{Ending, RunError};

/// Added to a signal that the harness passes on, if its whole process group has got it.
pub const SENT_TO_GROUP: u8 = 0x80;
/// A traced thread's next stop is often this near, and sleeping until then would double its cost.
const SPIN: Duration = Duration::from_micros(50);
/// How long traced threads are served before pipes and timeouts have their turn.
const TURN: Duration = Duration::from_millis(2);

pub struct Tree<'a> {
    /// The supervisor of a shared machine has none.
    harness: Option<&'a UnixStream>,
    harness_pid: i32,
    has_stopped_harness: bool,
    child_signals: SignalFd,
    /// Whether [`Tree::reap`] has left work undone.
    is_behind: bool,
    /// Only this thread can wait for what it traces, so the tracer works from here.
    pub tracer: Option<Tracer>,
    /// The processes that have been reaped, for the caller to take.
    pub ended: Vec<Ended>,
    /// The signals that the harness has passed on, for the caller to take.
    pub passed_signals: Vec<u8>,
}

pub struct Ended {
    pub pid: i32,
    pub ending: Ending,
    /// See `StepOutcome::segfaulted`.
    pub segfaulted: bool,
    /// Of one that died of a signal: its process group and its name.
    pub group: i32,
    pub name: Vec<u8>,
}

/// What [`Tree::kill`] did.
#[derive(Default)]
pub struct Killed {
    pub pids: HashSet<i32>,
    /// Those that had gained rights that we lack.
    pub immune: HashSet<i32>,
}

impl<'a> Tree<'a> {
    pub fn new(harness: Option<&'a UnixStream>) -> io::Result<Tree<'a>> {
        let child_signals = SignalFd::new(Signals::of(&[libc::SIGCHLD]))?;
        Ok(Tree {
            harness,
            harness_pid: std::os::unix::process::parent_id() as i32,
            has_stopped_harness: false,
            child_signals,
            is_behind: false,
            tracer: None,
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
        let delay = self.tracer.as_mut().and_then(Tracer::end_delays);
        let limit =
            limit.into_iter().chain(delay).chain(self.is_behind.then_some(Duration::ZERO)).min();
        let own =
            [Some(self.child_signals.as_fd()), self.harness.map(AsFd::as_fd), interrupt::alarm()];
        let mut watched: Vec<_> = pipes
            .iter()
            .copied()
            .chain(own.into_iter().flatten())
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let _ = poll(&mut watched, limit.and_then(|limit| limit.try_into().ok()).as_ref());
        let mut ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut rest = ready.split_off(pipes.len()).into_iter();
        let [has_child_news, has_harness_news, is_alarmed] =
            own.map(|fd| fd.is_some() && rest.next() == Some(true));
        if is_alarmed {
            return Err(RunError::Interrupted);
        }
        if let Some(mut harness) = self.harness.filter(|_| has_harness_news) {
            let mut signals = [0; 64];
            // The end of the stream is the harness's death.
            let count = harness
                .read(&mut signals)
                .ok()
                .filter(|count| *count > 0)
                .ok_or(RunError::Interrupted)?;
            self.passed_signals.extend(&signals[..count]);
        }
        if has_child_news || self.is_behind {
            self.reap();
        }
        Ok(ready)
    }

    /// Takes in ends, and serves the traced threads. Says whether any child is left.
    pub fn reap(&mut self) -> bool {
        while self.child_signals.next().is_some() {}
        self.tracer.iter_mut().for_each(Tracer::serve_requests);
        let began = Instant::now();
        let mut last_stop = None;
        loop {
            self.is_behind = began.elapsed() > TURN;
            if self.is_behind {
                return true;
            }
            match ptrace::peek(None, false) {
                Err(_) => return false,
                Ok(None) if last_stop.is_some_and(|at: Instant| at.elapsed() < SPIN) => {
                    std::thread::yield_now();
                }
                Ok(None) => return true,
                Ok(Some((thread, Change::Stopped(stop)))) => {
                    self.tracer.iter_mut().for_each(|tracer| tracer.on_stop(thread, stop));
                    last_stop = Some(Instant::now());
                }
                Ok(Some((thread, Change::Exited(status)))) => {
                    self.bury(thread, Ending::Exited(status))
                }
                Ok(Some((thread, Change::Killed(signal)))) => {
                    self.bury(thread, Ending::Signalled(signal))
                }
            }
        }
    }

    fn bury(&mut self, thread: Thread, ending: Ending) {
        let pid = thread.0;
        if !self.tracer.as_mut().is_some_and(|tracer| tracer.forget(thread)) {
            let mut ended = Ended { pid, ending, segfaulted: false, group: 0, name: Vec::new() };
            if let Ending::Signalled(signal) = ending {
                ended.segfaulted = signal == libc::SIGSEGV;
                ended.group = process::group(pid);
                ended.name = process::name(pid);
            } else {
                ended.segfaulted =
                    ending != Ending::Exited(0) && signals::is_handling_segfault(pid);
            }
            self.ended.push(ended);
        }
        thread.reap();
    }

    /// Stops the harness when its command stops itself in a terminal's foreground, so that the shell
    /// sees the job stop; and wakes it if someone else wakes or ends the command.
    pub fn mirror_stop(&mut self, pid: i32, group: i32) {
        use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
        let options = WaitIdOptions::STOPPED | WaitIdOptions::CONTINUED | WaitIdOptions::NOHANG;
        let traced = self.tracer.as_ref().and_then(|tracer| tracer.group_stop_of(pid));
        let stop = match traced {
            Some(stop) if stop.is_some() == self.has_stopped_harness => return,
            Some(stop) => stop,
            None => match Pid::from_raw(pid).map(|pid| waitid(WaitId::Pid(pid), options)) {
                None | Some(Ok(None)) => return,
                Some(Ok(Some(status))) => status.stopping_signal(),
                Some(Err(_)) => None,
            },
        };
        // SAFETY: it takes a plain number.
        let foreground = |terminal: File| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) };
        let has_terminal =
            || File::open("/dev/tty").is_ok_and(|terminal| foreground(terminal) == group);
        let stop = stop.filter(|_| has_terminal());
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
            if self.is_behind {
                continue;
            }
            let _ = poll(
                &mut [PollFd::new(&self.child_signals, PollFlags::IN)],
                Duration::from_millis(5).try_into().ok().as_ref(),
            );
        }
        killed
    }
}
