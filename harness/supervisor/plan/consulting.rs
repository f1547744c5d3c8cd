//! The rules that are no fault's own. They only bring calls to the supervisor that it has to see.

use shmfault_engine::call::{SHM_STAT, SHM_STAT_ANY};
use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Family, Op, Ops};
use shmfault_engine::plan::action::*;
use shmfault_engine::plan::{Features, Rule, subject};

use super::{BOTH, Builder};
use crate::machine::cpu;
use crate::run::job::Job;
use crate::scenario::{CpuScope, Effect, Fault, Glob, Leak, MountState, Selector};
use crate::supervisor::sandbox::Sandbox;

const SYSTEM_V: Ops = Ops::family(Family::Segment).union(Ops::family(Family::Semaphores));
const STATUS_COMMANDS: u32 = 1 << libc::IPC_STAT
    | 1 << SHM_STAT
    | 1 << SHM_STAT_ANY
    | 1 << libc::SEM_STAT
    | 1 << libc::SEM_STAT_ANY;

impl Builder {
    /// Has both back ends consult the supervisor on `ops`, whatever their object.
    fn ask(&mut self, ops: Ops, times: u64) -> &mut Rule {
        self.traps.ops = self.traps.ops.union(ops);
        self.rule(&Selector { ops, ..Selector::default() }, times)
    }

    /// Has the supervisor stand in for the files that match `pattern`.
    fn ask_about_text(&mut self, pattern: &str, ops: &[Op]) {
        let (ops, path) = (Ops::of(ops), Some(Glob { pattern: pattern.into(), negated: false }));
        (self.traps.ops, self.traps.rewinds) = (self.traps.ops.union(ops), true);
        self.rule(&Selector { ops, path, ..Selector::default() }, BOTH);
    }

    /// An object that is planted, shared or made up shows in more calls than the one that is selected.
    pub(super) fn add_related_calls(&mut self, fault: &Fault) {
        let Selector { ops, name, key, path, .. } = fault.selector.clone();
        let related = |op, others: Ops| if ops.contains(op) { others } else { Ops::NONE };
        let by_name = related(Open, Ops::of(&[Open, Unlink, Fstat, Access, Rename, Ftruncate]));
        let by_key = related(Shmget, Ops::family(Family::Segment))
            .union(related(Semget, Ops::family(Family::Semaphores)));
        let (ops, times) = match fault.effect {
            Effect::Stale(_) | Effect::Stranger(_) => {
                (by_name.union(by_key).without(Ops::of(&[Shmdt])), ASK_BEFORE)
            }
            Effect::Collide { .. } => (by_name.union(ops), BOTH),
            Effect::Content(_) => (Ops::of(&[Fstat, Access]), BOTH),
            _ => return,
        };
        self.traps.ops = self.traps.ops.union(ops);
        self.traps.rewinds |= path.is_some();
        self.rule(&Selector { ops, name, key, path, ..Selector::default() }, times);
    }

    /// The other places in which a target could see the truth.
    pub(super) fn add_views(&mut self, faults: &[Fault]) {
        let any = |is: fn(&Effect) -> bool, op| {
            faults.iter().any(|fault| is(&fault.effect) && fault.selector.ops.contains(op))
        };
        let is_planted = |effect: &Effect| matches!(effect, Effect::Stale(_) | Effect::Stranger(_));
        self.ask(Ops::of(&[Shmctl, Semctl]), ASK_AFTER | ASK_IF_ALTERED).cmds = STATUS_COMMANDS;
        if any(is_planted, Open) {
            self.ask(Ops::of(&[Fstat]), ASK_AFTER | ASK_IF_ALTERED);
            let folder = self.pattern(Some(&Glob { pattern: ".".into(), negated: false }));
            self.ask(Ops::of(&[Open]), ASK_BEFORE).object = folder;
        }
        if any(|effect| *effect == Effect::NattchLeak(Leak::Mprotect), Mprotect) {
            self.ask(Ops::family(Family::Mapping).union(Ops::of(&[Shmat, Shmdt])), ASK_BEFORE)
                .subjects = subject::ANY_KEY;
            self.feature(Features::FORKS, true);
            self.traps.forks = true;
        }

        // Seccomp would have to trap every `open` for this, so it does only if a fault needs it.
        let is_local = |effect: &Effect| {
            matches!(
                effect,
                Effect::Error { .. } | Effect::Delay { .. } | Effect::Signal { .. } | Effect::Guard
            )
        };
        let alters = |ops: Ops| {
            faults.iter().any(|fault| {
                !is_local(&fault.effect) && !fault.selector.ops.intersection(ops).is_empty()
            })
        };
        let traps = self.traps;
        self.ask_about_text("/proc/sysvipc/shm", &[Open]);
        if !alters(Ops::family(Family::Segment)) && !self.traps.forks {
            self.traps = traps;
        }
        if alters(Ops::family(Family::Semaphores)) {
            self.ask_about_text("/proc/sysvipc/sem", &[Open]);
        }
        for scope in [CpuScope::System, CpuScope::Loadavg, CpuScope::Process, CpuScope::Thread] {
            if faults.iter().any(|fault| fault.effect.has_cpu_scope(scope)) {
                cpu::files(scope)
                    .iter()
                    .for_each(|file| self.ask_about_text(file, &[Open, Fstat, Access]));
            }
        }
    }

    /// `limit` and `mount`, as far as the kernel does not enforce them.
    pub(super) fn add_simulation(&mut self, faults: &[Fault], sandbox: &Sandbox) {
        let limits = crate::machine::faults::limits_of(faults);
        let is_simulated = |state| !sandbox.is_enforcing || state == MountState::Absent;
        let has_mount = faults
            .iter()
            .any(|fault| matches!(fault.effect, Effect::Mount(state) if is_simulated(state)));
        let has_size = !sandbox.is_enforcing && limits.shm_size.is_some();
        if has_mount {
            self.feature(Features::SIMULATED_MOUNT, true);
            self.ask(Ops::USUAL.without(SYSTEM_V), ASK_BEFORE).subjects = subject::NAME;
        }
        if has_size {
            self.ask(Ops::of(&[Ftruncate, Fallocate, Mmap, Write]), BOTH);
            self.ask(Ops::of(&[Fstat]), ASK_AFTER | ASK_IF_ALTERED);
            self.feature(Features::PAGING, true);
            self.rule(&Selector { ops: Ops::of(&[Mprotect]), ..Selector::default() }, 0);
        }
        if has_mount || has_size {
            self.ask(Ops::of(&[Statfs]), ASK_AFTER);
            self.ask_about_text("/proc/*mounts", &[Open]);
            self.ask_about_text("/proc/*/mountinfo", &[Open]);
        }
        if !sandbox.is_enforcing
            && [limits.shmmax, limits.shmall, limits.shmmni, limits.semmni]
                .iter()
                .any(Option::is_some)
        {
            self.ask(Ops::of(&[Shmget, Semget]), ASK_BEFORE);
            self.ask(Ops::of(&[Shmctl, Semctl]), ASK_AFTER).subjects = subject::NONE;
            self.ask_about_text("/proc/sys/kernel/s[he]m*", &[Open]);
        }
    }

    /// Returns the operations to record.
    pub(super) fn add_recording(&mut self, job: &Job) -> Ops {
        let (scenario, options) = (job.scenario, job.options);
        let mut wanted = if options.trace.is_some() || options.keep_calls > 0 || options.find_places
        {
            Ops::USUAL
        } else {
            Ops::NONE
        };
        let patterns = scenario
            .steps
            .iter()
            .flat_map(|step| step.expect.calls.iter().chain(&step.expect.never));
        let mut by_path = Ops::NONE;
        for pattern in patterns {
            let op = Ops::of(&[pattern.value.op()]);
            wanted = wanted.union(op);
            by_path = by_path.union(if pattern.value.has_path() { op } else { Ops::NONE });
        }
        if !by_path.is_empty() {
            self.rule(
                &Selector {
                    ops: by_path,
                    path: Some(Glob { pattern: "*".into(), negated: false }),
                    ..Selector::default()
                },
                0,
            );
        }
        if options.keep_calls > 0 {
            self.ask(Ops::of(&[Shmat, Shmdt, Mprotect]), ASK_AFTER).subjects = subject::ANY_KEY;
        }
        self.traps.ops = self.traps.ops.union(wanted);
        // These faults are counted from the records.
        let is_governed = scenario
            .faults
            .iter()
            .any(|fault| matches!(fault.effect, Effect::Limit(_) | Effect::Mount(_)));
        self.feature(
            Features::RECORD_ALL,
            !options.transparent || !wanted.is_empty() || is_governed,
        );
        self.feature(Features::STACKS, options.find_places);
        self.feature(Features::RECORD_AT_ONCE, options.trace.is_some());
        let context =
            if options.transparent { SYSTEM_V.union(Ops::of(&[Open, Unlink])) } else { Ops::USUAL };
        let selected =
            scenario.faults.iter().fold(Ops::NONE, |ops, fault| ops.union(fault.selector.ops));
        wanted.union(context).union(selected.without(Ops::family(Family::Cpu)))
    }

    pub(super) fn add_ledger(&mut self) {
        self.ask(Ops::of(&[Shmget, Semget, Rename, Mkdir]), BOTH);
        let rule = self.rule(&Selector { ops: Ops::of(&[Open]), ..Selector::default() }, BOTH);
        (rule.flags, rule.flags_mask) = (libc::O_CREAT as u64, libc::O_CREAT as u64);
        self.traps.creations = true;
    }
}
