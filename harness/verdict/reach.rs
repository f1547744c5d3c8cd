//! Which processes the faults could reach. A program that the shim does not load into runs on
//! unfaulted, so every exec is announced and every loaded shim checks in.

use std::collections::{BTreeMap, HashMap};

use shmfault_engine::mail::{Message, Topic};
use shmfault_shim::program::Program;

use super::failure;
use crate::kernel::process;
use crate::outcome::{Cause, Ending, Outcome};
use crate::run::job::Job;
use crate::{Backend, seccomp, text};

/// How many different escapes are kept.
const KEPT: usize = 16;

pub struct Reach {
    job: &'static Job<'static>,
    steps: HashMap<i32, u16>,
    steps_after_pruning: usize,
    /// The steps that these processes are the programs of.
    roots: HashMap<i32, usize>,
    /// Programs that have been started and have not checked in.
    pending: HashMap<i32, Escape>,
    /// By path, cause and step, the escapes that are certain.
    escapes: BTreeMap<(Vec<u8>, Why, Option<usize>), Escape>,
    /// A program that ran under seccomp.
    trapped: Option<Vec<u8>>,
}

#[derive(Clone)]
struct Escape {
    pid: i32,
    path: Vec<u8>,
    why: Why,
    /// The step whose own program it is.
    root_of: Option<usize>,
    step: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    NoCheckIn,
    Static,
    Go,
    Privileged,
    Foreign,
    /// The seccomp filter was refused with this errno.
    NoFilter(i32),
    Closed,
    TooManyMappings,
}

impl Escape {
    fn describe(&self) -> String {
        let needs_seccomp =
            "so the shim cannot reach it. Leave out `--backend preload`, and seccomp will";
        let why = match self.why {
            Why::NoCheckIn => "did not load the shim. Its loader may have said why on standard error; `--backend seccomp` needs no shim in it".into(),
            Why::Static => format!("is statically linked, {needs_seccomp}"),
            Why::Go => format!("is a Go program, which bypasses libc, {needs_seccomp}"),
            Why::Privileged => "is setuid, setgid or has file capabilities, so the loader ignores the shim. Run a copy without them, or run shmfault as its owner".into(),
            Why::Foreign => "is a 32-bit program or one for another processor, which no back end reads. Use a native 64-bit build".into(),
            Why::NoFilter(errno) => format!(
                "needs the seccomp back end, whose filter the kernel refused ({}): it takes Linux 5.19 or later, and no other seccomp listener. \
                 A dynamically linked build needs only the shim",
                std::io::Error::from_raw_os_error(errno)
            ),
            Why::Closed => "has made itself non-dumpable, so the seccomp back end cannot read its calls. Run shmfault as root".into(),
            Why::TooManyMappings => "has more shared mappings than the shim follows, so calls on the later ones were not seen by address".into(),
        };
        format!("{} (pid {}) {why}", text::line(&self.path), self.pid)
    }
}

impl Reach {
    pub fn new(job: &'static Job) -> Reach {
        let (steps, roots, pending, escapes) = Default::default();
        Reach { job, steps, steps_after_pruning: 0, roots, pending, escapes, trapped: None }
    }

    /// Notes the step that a process belongs to.
    pub fn saw(&mut self, pid: i32, step: u16) {
        if self.steps.len() > 2 * self.steps_after_pruning + 4096 {
            self.steps.retain(|pid, _| process::exists(*pid));
            self.steps_after_pruning = self.steps.len();
            let dead: Vec<Escape> = self
                .pending
                .extract_if(|pid, _| !process::exists(*pid))
                .map(|(_, escape)| escape)
                .collect();
            dead.into_iter().for_each(|escape| self.keep(escape));
        }
        self.steps.insert(pid, step.min(self.job.scenario.steps.len().saturating_sub(1) as u16));
    }

    pub fn step_of(&self, pid: i32) -> Option<usize> {
        self.steps.get(&pid).map(|step| usize::from(*step))
    }

    /// The supervisor has started a step's program.
    pub fn started(&mut self, step: usize, pid: i32, path: Vec<u8>, kind: Program) {
        self.roots.insert(pid, step);
        self.saw(pid, step as u16);
        self.expect(pid, path, kind, 0, false);
    }

    fn expect(
        &mut self,
        pid: i32,
        path: Vec<u8>,
        kind: Program,
        trap_errno: i32,
        may_be_trapped: bool,
    ) {
        let backend = self.job.options.backend;
        let is_trapped = may_be_trapped
            && (backend == Backend::Seccomp || backend == Backend::Auto && kind.bypasses_libc());
        let why = match kind {
            Program::Foreign => Why::Foreign,
            _ if trap_errno != 0 => Why::NoFilter(trap_errno),
            _ if is_trapped => return self.trapped = Some(path),
            Program::Dynamic => Why::NoCheckIn,
            Program::Static => Why::Static,
            Program::Go => Why::Go,
            Program::Privileged => Why::Privileged,
        };
        if let Some(earlier) = self.pending.insert(pid, self.escape(pid, path, why)) {
            self.keep(earlier);
        }
    }

    pub fn receive(&mut self, topic: Topic, message: &Message) {
        let (pid, kind) = (message.pid, Program::from_index(message.args.cmd));
        self.saw(pid, message.step);
        match topic {
            // A dynamic Go program loads the shim, and then makes its calls past it.
            Topic::Hello => match self.pending.remove(&pid) {
                Some(escape) if matches!(escape.why, Why::Go | Why::NoFilter(_)) => {
                    self.keep(escape)
                }
                _ => {}
            },
            Topic::ExecFailed => _ = self.pending.remove(&pid),
            Topic::Exec if message.value == i64::from(pid) => {
                self.expect(pid, message.text().into(), kind, message.errno, true)
            }
            // A spawned child may check in before its parent has announced it.
            Topic::Exec
                if kind == Program::Go || !self.steps.contains_key(&(message.value as i32)) =>
            {
                self.saw(message.value as i32, message.step);
                self.expect(message.value as i32, message.text().into(), kind, 0, false);
            }
            Topic::TooManyMappings => self.escaped(pid, message.exe()[0], Why::TooManyMappings),
            _ => {}
        }
    }

    pub fn escaped(&mut self, pid: i32, path: &[u8], why: Why) {
        self.keep(self.escape(pid, path.into(), why));
    }

    fn escape(&self, pid: i32, path: Vec<u8>, why: Why) -> Escape {
        Escape { pid, path, why, root_of: self.roots.get(&pid).copied(), step: self.step_of(pid) }
    }

    fn keep(&mut self, escape: Escape) {
        if escape.root_of.is_some() {
            self.escapes.insert((escape.path.clone(), escape.why, escape.step), escape);
        } else if self.escapes.len() < KEPT {
            self.escapes.entry((escape.path.clone(), escape.why, escape.step)).or_insert(escape);
        }
    }

    /// Fails the steps whose own programs escaped, and notes the other escapes. Returns all that may
    /// explain why a fault never fired.
    pub fn judge(&mut self, outcome: &mut Outcome) -> Vec<String> {
        std::mem::take(&mut self.pending).into_values().for_each(|escape| self.keep(escape));
        let scenario = self.job.scenario;
        let forbids_calls = |subject: &usize| {
            super::steps_about(scenario, *subject).any(|(_, step)| !step.expect.never.is_empty())
        };
        let concerns = |index: usize| {
            scenario.faults.iter().any(|fault| {
                fault.selector.steps.is_empty() || fault.selector.steps.contains(&index)
            })
        };
        let mut explanations = Vec::new();
        for escape in self.escapes.values() {
            // A program that is killed at once has had no time to check in.
            let exited = |index: &usize| {
                outcome.steps.iter().any(|step| {
                    step.id == scenario.steps[*index].id && matches!(step.ending, Ending::Exited(_))
                })
            };
            let own = escape.root_of.filter(|index| escape.why != Why::NoCheckIn || exited(index));
            // `never` says nothing if any of the step's programs went unseen.
            let unseen =
                own.or(escape.step.filter(|_| escape.why != Why::NoCheckIn)).filter(forbids_calls);
            match (own.filter(|index| concerns(*index)).or(unseen), own, escape.why) {
                (Some(index), ..) => {
                    let expected = "the step's program to be within reach of the faults".into();
                    outcome.failures.push(failure(
                        scenario,
                        index,
                        Cause::Unreached,
                        None,
                        expected,
                        escape.describe(),
                    ));
                    explanations.push("a step's program was out of reach".into());
                    continue;
                }
                (_, None, Why::NoCheckIn) => {}
                _ => outcome.notes.push(escape.describe()),
            }
            explanations.push(escape.describe());
        }
        for fault in scenario
            .faults
            .iter()
            .filter(|fault| self.trapped.is_some() && seccomp::shortfall(fault).is_some())
            .take(KEPT)
        {
            let (path, what) = (
                text::line(self.trapped.as_deref().unwrap_or_default()),
                seccomp::shortfall(fault).unwrap_or_default(),
            );
            outcome.notes.push(format!(
                "fault `{}` did not apply to {path}, which ran under seccomp: that back end cannot \
                 deliver {what}. A dynamically linked program that uses libc gets it",
                text::line(&fault.id)
            ));
            explanations.extend(outcome.notes.last().cloned());
        }
        explanations
    }
}
