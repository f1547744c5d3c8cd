//! The one table of the run's processes: whose each is, whether the faults could reach it, and how
//! it died.
//!
//! A program that the shim does not load into runs on unfaulted. So every exec is announced, and
//! every shim that has loaded checks in.

use std::collections::{BTreeMap, HashMap};

use shmfault_engine::message::Sender;
use shmfault_shim::program::Program;

use crate::judge::{Escape, Why};
use crate::os::process;
use crate::os::signals::Signals;
use crate::outcome::Crash;
use crate::scenario::Scenario;

/// How many different escapes are kept, and how many crashes.
const ESCAPES_KEPT: usize = 16;
const CRASHES_KEPT: usize = 4096;
const CRASH_SIGNALS: [i32; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE];

pub struct Processes {
    scenario: &'static Scenario,
    known: HashMap<i32, Process>,
    known_after_pruning: usize,
    /// By path, cause and step.
    escapes: BTreeMap<(Vec<u8>, Why, usize), Escape>,
    /// By step, the signals that have been sent to it on purpose.
    sent: HashMap<usize, Signals>,
    pub crashes: Vec<Crash>,
    /// A program that only the tracer served.
    pub traced_program: Option<Vec<u8>>,
}

#[derive(Default)]
struct Process {
    step: usize,
    exe: Vec<u8>,
    /// Whether it is its step's own program.
    is_root: bool,
    /// The program that it has become, with why that will have escaped if it does not check in.
    awaited: Option<(Vec<u8>, Why)>,
    /// The last program in which it was out of reach.
    escaped: Option<(Vec<u8>, Why)>,
    signalled_by_fault: Signals,
    got_bus_error: bool,
    /// The signal that it died of.
    death: Option<i32>,
}

impl Processes {
    pub fn new(scenario: &'static Scenario) -> Processes {
        Processes {
            scenario,
            known: HashMap::new(),
            known_after_pruning: 0,
            escapes: BTreeMap::new(),
            sent: HashMap::new(),
            crashes: Vec::new(),
            traced_program: None,
        }
    }

    /// The entry of a process that lives, or has only just died.
    fn entry(&mut self, pid: i32, step: u16) -> &mut Process {
        if self.known.len() > 2 * self.known_after_pruning + 4096 {
            let gone: Vec<_> =
                self.known.keys().copied().filter(|it| !process::exists(*it)).collect();
            for pid in gone {
                self.give_up_on(pid);
                self.known.remove(&pid);
            }
            self.known_after_pruning = self.known.len();
        }
        let step = usize::from(step).min(self.scenario.steps.len().saturating_sub(1));
        self.known.entry(pid).or_insert_with(|| Process { step, ..Process::default() })
    }

    pub fn saw(&mut self, sender: &Sender) {
        let process = self.entry(sender.pid, sender.step);
        if process.death.is_some() || process.step != usize::from(sender.step) {
            // The id has gone to another process.
            self.known.remove(&sender.pid);
        }
        let exe = sender.caller().exe[0];
        let process = self.entry(sender.pid, sender.step);
        if process.exe != exe {
            process.exe = exe.to_vec();
        }
    }

    pub fn step_of(&self, pid: i32) -> Option<usize> {
        self.known.get(&pid).map(|process| process.step)
    }

    /// The supervisor has started a step's program. `why` says why it would escape if it did not check in.
    pub fn started(&mut self, step: usize, pid: i32, path: Vec<u8>, why: Option<Why>) {
        let awaited = why.map(|why| (path, why));
        self.known.insert(pid, Process { step, is_root: true, awaited, ..Process::default() });
    }

    /// The process `pid`, which is the sender or its child, is about to become another program.
    pub fn announced(&mut self, sender: &Sender, pid: i32, path: &[u8], program: u8) {
        self.saw(sender);
        let program = Program::from_index(program);
        // A spawned child may check in before its parent has announced it.
        if pid != sender.pid
            && program != Program::Go
            && self.known.get(&pid).is_some_and(|it| it.step == usize::from(sender.step))
        {
            return;
        }
        self.give_up_on(pid);
        self.entry(pid, sender.step).awaited = Some((path.to_vec(), Why::of(program)));
    }

    pub fn checked_in(&mut self, sender: &Sender) {
        self.saw(sender);
        let awaited = &mut self.entry(sender.pid, sender.step).awaited;
        // A dynamic Go program loads the shim, and then makes its calls past it.
        awaited
            .take_if(|(_, why)| !matches!(why, Why::Go | Why::NotTraced(_) | Why::StoresUnseen(_)));
        self.give_up_on(sender.pid);
    }

    pub fn exec_failed(&mut self, sender: &Sender) {
        self.entry(sender.pid, sender.step).awaited = None;
    }

    /// The program that was [started](Processes::started) could not be executed.
    pub fn never_started(&mut self, pid: i32) {
        self.known.remove(&pid);
    }

    /// The tracer serves the process's new program, unless a shim loads. None can into `only_traced`.
    pub fn traced(&mut self, pid: i32, only_traced: Option<Vec<u8>>) {
        self.known.entry(pid).and_modify(|process| process.awaited = None);
        self.traced_program = only_traced.or(self.traced_program.take());
    }

    pub fn has_too_many_mappings(&mut self, sender: &Sender) {
        self.saw(sender);
        self.escaped(sender.pid, sender.caller().exe[0].to_vec(), Why::TooManyMappings);
    }

    fn give_up_on(&mut self, pid: i32) {
        if let Some((path, why)) = self.known.get_mut(&pid).and_then(|it| it.awaited.take()) {
            self.escaped(pid, path, why);
        }
    }

    pub fn escaped(&mut self, pid: i32, path: Vec<u8>, why: Why) {
        let Some(process) = self.known.get_mut(&pid) else { return };
        process.escaped = Some((path.clone(), why.clone()));
        let Process { step, is_root, .. } = *process;
        let key = (path.clone(), why.clone(), step);
        let escape = Escape { pid, path, why, step, is_root };
        // Each step keeps one, as its verdict may depend on it.
        let is_first = || !self.escapes.keys().any(|(.., other)| *other == step);
        if is_root {
            self.escapes.insert(key, escape);
        } else if self.escapes.len() < ESCAPES_KEPT || is_first() {
            self.escapes.entry(key).or_insert(escape);
        }
    }

    /// How one process was out of reach, if it was. To be called once it is gone.
    pub fn escape_of(&mut self, pid: i32) -> Option<Escape> {
        self.give_up_on(pid);
        let process = self.known.get(&pid)?;
        let (path, why) = process.escaped.clone()?;
        Some(Escape { pid, path, why, step: process.step, is_root: process.is_root })
    }

    /// To be called once all processes are gone.
    pub fn take_escapes(&mut self) -> Vec<Escape> {
        self.known
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.give_up_on(it));
        std::mem::take(&mut self.escapes).into_values().collect()
    }

    pub fn signalled_by_fault(&mut self, sender: &Sender, signal: i32) {
        self.saw(sender);
        if (1..=64).contains(&signal) {
            self.entry(sender.pid, sender.step).signalled_by_fault.0 |= Signals::of(&[signal]).0;
        }
    }

    /// A `kill` step, or someone outside, is signalling a step's processes.
    pub fn signalled_step(&mut self, step: usize, signal: i32) {
        self.sent.entry(step).or_default().0 |= Signals::of(&[signal]).0;
    }

    pub fn got_bus_error(&mut self, sender: &Sender) {
        self.saw(sender);
        self.entry(sender.pid, sender.step).got_bus_error = true;
    }

    /// Whether the process died of a crash.
    pub fn has_crashed(&self, pid: i32) -> bool {
        let Some(process) = self.known.get(&pid) else { return false };
        let sent = self.sent.get(&process.step).copied().unwrap_or_default();
        process.death.is_some_and(|signal| {
            CRASH_SIGNALS.contains(&signal)
                && !sent.contains(signal)
                && !process.signalled_by_fault.contains(signal)
        })
    }

    /// See `Desk::died`. Says whether it is the first that is heard of this signal.
    pub fn died(&mut self, pid: i32, signal: i32, step: u16, exe: &[u8]) -> bool {
        // `system` does not say who has died. It may be one that a fault has just signalled.
        let is_doomed =
            |it: &Process| it.signalled_by_fault.contains(signal) || it.death == Some(signal);
        if !(1..=64).contains(&signal)
            || pid == 0
                && self
                    .known
                    .iter()
                    .any(|(pid, it)| *pid != 0 && it.step == usize::from(step) && is_doomed(it))
        {
            return false;
        }
        self.known.remove(&0);
        let process = self.entry(pid, step);
        // Both the tracer and the parent hear of a death.
        if process.death.replace(signal).is_some() {
            return false;
        }
        // A program that is killed at once has had no time to check in.
        process
            .awaited
            .take_if(|(_, why)| *why == Why::NoCheckIn && !CRASH_SIGNALS.contains(&signal));
        let exe = if process.exe.is_empty() { exe } else { &process.exe };
        let exe = String::from_utf8_lossy(exe).into_owned();
        let Process { step, is_root, got_bus_error, .. } = *process;
        if !is_root && self.has_crashed(pid) && self.crashes.len() < CRASHES_KEPT {
            self.crashes.push(Crash {
                step: self.scenario.steps[step].id.clone(),
                exe,
                pid,
                signal,
            });
        }
        !got_bus_error
    }

    /// The supervisor is about to kill a process, which may have had no time to check in.
    pub fn excuse(&mut self, pid: i32) {
        if let Some(process) = self.known.get_mut(&pid) {
            process.awaited.take_if(|(_, why)| *why == Why::NoCheckIn);
        }
    }
}
