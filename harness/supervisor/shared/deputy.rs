//! A member's own part of the supervisor. It is the subreaper of that member's processes, and ends
//! them when the command or the wrapper has ended.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::fs::FlockOperation;
use rustix::process::{PTracer, Pid, set_ptracer};

use super::joining;
use super::wire::{self, News, Verdict, Welcome};
use crate::os::{process, signals};
use crate::outcome::{Ending, RunError, StepOutcome};
use crate::scenario::{Action, Program};
use crate::supervisor::job::Job;
use crate::supervisor::recovery;
use crate::supervisor::steps::Inheritance;
use crate::supervisor::steps::spawn::{self, NotStarted};
use crate::supervisor::tree::{Ended, SENT_TO_GROUP, Tree};
use crate::text;

/// As after any step: how long helpers may stay busy, and how many looks must find them asleep.
const GRACE: Duration = Duration::from_secs(1);
const IDLE_LOOKS: u32 = 3;
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

/// Why a member ends without a verdict.
enum Cut {
    HostLost,
    Error(RunError),
}

impl From<RunError> for Cut {
    fn from(error: RunError) -> Cut {
        Cut::Error(error)
    }
}

struct Deputy<'a> {
    job: &'static Job,
    host: &'a UnixStream,
    tree: Tree<'a>,
    inheritance: Inheritance,
    command: i32,
    ending: Option<Ending>,
    segfaulted: bool,
}

/// Runs the job's command as a member of the machine `name`.
pub fn take_part(
    job: &'static Job,
    name: &str,
    harness: &UnixStream,
    inheritance: Inheritance,
) -> Verdict {
    let Some((step, Action::Run(program))) = job.scenario.steps.first().map(|it| (it, &it.action))
    else {
        return Err(RunError::Usage("a member of a machine needs a command".into()));
    };
    let tree = Tree::new(Some(harness)).map_err(RunError::cannot("watch the run's processes"))?;
    let (host, welcome) = joining::join(job, name)?;
    let mut deputy =
        Deputy { job, host: &host, tree, inheritance, command: 0, ending: None, segfaulted: false };
    let began = Instant::now();
    let ran = deputy.start(program, &welcome).and_then(|()| deputy.await_end());
    let duration = began.elapsed();
    let ran = ran.and_then(|()| deputy.let_helpers_finish());
    let ending = *deputy.ending.get_or_insert(Ending::Stopped);
    let killed = deputy.tree.kill(|_| true);
    deputy.take_endings();

    let step = ran.is_ok().then(|| StepOutcome {
        id: step.id.clone(),
        ending,
        segfaulted: deputy.segfaulted,
        crashed: false,
        started: Duration::ZERO,
        duration,
        stdout: Vec::new(),
        stderr: Vec::new(),
    });
    wire::send(&host, &News::Leaving { step, killed: killed.pids.iter().copied().collect() });
    let mut outcome = match ran.and_then(|()| wire::receive(&host).map_err(|_| Cut::HostLost)) {
        Ok(Verdict::Ok(outcome)) => outcome,
        Ok(Err(error)) | Err(Cut::Error(error)) => return Err(error),
        Err(Cut::HostLost) => return Err(after_losing_host(&welcome)),
    };
    // The last member returns only when the host has gone.
    let _ = io::copy(&mut &host, &mut io::sink());
    if !killed.immune.is_empty() {
        let pids = text::some_of(killed.immune.iter().map(i32::to_string), 10);
        return Err(RunError::cannot("end the run's processes that gained privileges")(pids));
    }
    if !killed.pids.is_empty() {
        let count = text::count(killed.pids.len() as u64, "process");
        outcome.notes.push(format!("ended {count} that the command left running"));
    }
    Ok(outcome)
}

fn after_losing_host(welcome: &Welcome) -> RunError {
    // A dying host closes its socket a moment before it frees its folder. One that has only hung up
    // on this member keeps the folder for the others.
    let deadline = Instant::now() + GRACE;
    while !process::has_ended(welcome.host) {
        if Instant::now() >= deadline {
            return RunError::Tool("the machine's supervisor has hung up on this member".into());
        }
        std::thread::sleep(LOOK_INTERVAL);
    }
    recovery::after(&welcome.folder.path, FlockOperation::LockExclusive);
    RunError::Tool("the machine's supervisor died; the run has been cleaned up".into())
}

impl Deputy<'_> {
    fn start(&mut self, program: &Program, welcome: &Welcome) -> Result<(), Cut> {
        let Welcome { host: host_pid, folder, always_traces } = welcome;
        if !folder.region().exists() {
            let folder = folder.path.display();
            return Err(RunError::Usage(format!(
                "cannot see the machine's folder {folder} from here"
            ))
            .into());
        }
        // A signal that the group has had so far came too early for the command.
        self.tree.wait(&[], Some(Duration::ZERO))?;
        self.tree.passed_signals.iter_mut().for_each(|signal| *signal &= !SENT_TO_GROUP);
        let host = self.host;
        let introduction = |path: &[u8], sort| {
            let news = wire::frame(&News::Starting { path: path.to_vec(), sort: sort as u8 });
            move || {
                // Yama may let only ancestors trace a process, and the host is none.
                let _ =
                    set_ptracer(Pid::from_raw(*host_pid).map_or(PTracer::None, PTracer::ProcessID));
                let mut host = host;
                host.write_all(&news)
                    .and_then(|()| host.read_exact(&mut [0]))
                    .map_err(|_| libc::EIO)
            }
        };
        match spawn::start_member(
            self.job,
            folder,
            *always_traces,
            program,
            self.inheritance,
            introduction,
        ) {
            Ok(started) => self.command = started.pid,
            Err(NotStarted(errno, _)) => self.ending = Some(Ending::NotStarted(errno)),
        }
        Ok(())
    }

    fn await_end(&mut self) -> Result<(), Cut> {
        let deadline = self.job.options.timeout.and_then(|time| Instant::now().checked_add(time));
        while self.ending.is_none() {
            self.pass_signals_on();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            self.wait(left)?;
            self.tree.mirror_stop(self.command, self.inheritance.group);
            if left == Some(Duration::ZERO) && self.ending.is_none() {
                self.ending = Some(Ending::TimedOut);
            }
        }
        Ok(())
    }

    /// A program may leave a helper that tidies up once it has gone.
    fn let_helpers_finish(&mut self) -> Result<(), Cut> {
        let (deadline, mut idle_looks) = (Instant::now() + GRACE, 0);
        let is_over = matches!(self.ending, Some(Ending::Exited(_) | Ending::Signalled(_)));
        while self.tree.reap() && is_over && idle_looks < IDLE_LOOKS && Instant::now() < deadline {
            let is_busy = Tree::members(|_| true).into_iter().any(process::is_busy);
            idle_looks = if is_busy { 0 } else { idle_looks + 1 };
            self.wait(Some(LOOK_INTERVAL))?;
        }
        Ok(())
    }

    fn wait(&mut self, limit: Option<Duration>) -> Result<(), Cut> {
        // The host never speaks unasked, so this is the end of its stream.
        if self.tree.wait(&[self.host.as_fd()], limit)?[0] {
            return Err(Cut::HostLost);
        }
        self.take_endings();
        Ok(())
    }

    /// Gives the command the signals that were meant for it and have not reached it.
    fn pass_signals_on(&mut self) {
        for passed in std::mem::take(&mut self.tree.passed_signals) {
            let signal = i32::from(passed & !SENT_TO_GROUP);
            let reached_group = passed & SENT_TO_GROUP != 0 && !signals::take_pending(signal);
            wire::send(self.host, &News::Signalled(signal));
            if !reached_group || process::group(self.command) != self.inheritance.group {
                let _ = process::signal(self.command, signal);
            }
        }
    }

    fn take_endings(&mut self) {
        for Ended { pid, ending, segfaulted, name, .. } in self.tree.ended.drain(..) {
            if let Ending::Signalled(signal) = ending {
                wire::send(self.host, &News::Died { pid, signal, name });
            }
            if pid == self.command && self.ending.is_none() {
                (self.ending, self.segfaulted) = (Some(ending), segfaulted);
            }
        }
    }
}
