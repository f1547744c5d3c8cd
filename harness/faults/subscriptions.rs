//! Which calls the back ends have to look at, and what they do with each.
//!
//! Fault N is rule N. The rules after those only bring calls to the supervisor.

use std::collections::HashSet;

use shmfault_engine::call::{SHM_STAT, SHM_STAT_ANY};
use shmfault_engine::glob;
use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Family, Op, Ops, Traits};
use shmfault_engine::plan::{Action, Ask, Features, Objects, Pattern, Rule, Span};
use shmfault_engine::trigger::When;
use shmfault_shim::locate::is_kernel_path;

use super::{Fault, Glob, Key, Selector};
use crate::text;

/// The system calls at which the tracer has to stop a program.
#[derive(Clone, Copy, Default)]
pub struct Traps {
    pub ops: Ops,
    /// Also those calls of `open` that may create a file.
    pub creations: bool,
    /// Also mappings of no file.
    pub anonymous: bool,
    pub rewinds: bool,
    pub exits: bool,
    /// Also the calls that map shared memory, so that the stores into it can be watched.
    pub stores: bool,
    /// How many of each step's stores have to be recorded, whatever the faults do.
    pub recorded_stores: u64,
}

#[derive(Default)]
pub struct Subscriptions {
    pub rules: Vec<Rule>,
    /// What the rules' spans point into.
    pub text: Vec<u8>,
    pub features: Features,
    pub traps: Traps,
    /// Whether the kernel enforces what the faults have put into the `Setup`.
    pub is_enforced: bool,
    asked: HashSet<(Selector, u64, u32)>,
    /// The rule of the fault that is subscribing.
    current: usize,
}

fn objects_of(selector: &Selector) -> Objects {
    match (&selector.name, &selector.path, selector.key) {
        (Some(_), ..) => Objects::NAME,
        (_, Some(_), _) => Objects::PATH,
        (.., Some(Key::Is(_))) => Objects::ONE_KEY,
        (.., Some(Key::Any)) => Objects::ANY_KEY,
        _ => Objects::NAME | Objects::ANY_KEY | Objects::NONE,
    }
}

impl Subscriptions {
    pub fn of(faults: &[Fault], is_enforced: bool) -> Subscriptions {
        let mut all = Subscriptions { is_enforced, ..Subscriptions::default() };
        faults.iter().for_each(|fault| all.add_fault(fault));
        for (index, fault) in faults.iter().enumerate() {
            all.current = index;
            fault.effect().subscribe(fault, &mut all);
        }
        all
    }

    /// The rule of the fault that is subscribing.
    pub(super) fn own_rule(&mut self) -> &mut Rule {
        &mut self.rules[self.current]
    }

    /// Has the back ends consult the supervisor on these operations, whatever their object.
    pub fn ask(&mut self, ops: Ops, times: Ask) {
        self.ask_about(Selector::of(ops), times);
    }

    pub fn ask_about(&mut self, selector: Selector, times: Ask) {
        let objects = objects_of(&selector);
        self.ask_on(objects, selector, times);
    }

    /// Like [`Self::ask_about`], for these sorts of object.
    pub fn ask_on(&mut self, objects: Objects, selector: Selector, times: Ask) {
        let only_creations = selector.ops == Ops::of(&[Open])
            && selector.flags as i32 & (libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY) != 0;
        if only_creations {
            self.traps.creations = true;
        } else {
            self.traps.ops = self.traps.ops.union(selector.ops);
        }
        if self.asked.insert((selector.clone(), times.bits(), objects.bits())) {
            let rule = Rule { objects, ..self.rule(&selector, Action::Ask, times.bits()) };
            self.rules.push(rule);
        }
    }

    /// Has the supervisor stand in for the files under /proc or /sys that match `pattern`.
    pub(super) fn ask_about_text(&mut self, pattern: &str, ops: &[Op]) {
        self.traps.rewinds = true;
        let selector = Selector { path: Some(Glob::plain(pattern)), ..Selector::of(Ops::of(ops)) };
        self.ask_about(selector, Ask::BOTH);
    }

    /// For a fault that changes the status of the System V objects that `ops` act on. Every view of
    /// that status has to agree.
    pub(super) fn show_statuses(&mut self, ops: Ops) {
        const STATUS_COMMANDS: u32 = 1 << libc::IPC_STAT
            | 1 << SHM_STAT
            | 1 << SHM_STAT_ANY
            | 1 << libc::SEM_STAT
            | 1 << libc::SEM_STAT_ANY;
        let views = [
            (Family::Segment, Shmctl, "/proc/sysvipc/shm"),
            (Family::Semaphores, Semctl, "/proc/sysvipc/sem"),
        ];
        for (family, op, table) in views {
            if ops.overlaps(Ops::family(family)) {
                let selector = Selector { cmds: STATUS_COMMANDS, ..Selector::of(Ops::of(&[op])) };
                self.ask_about(selector, Ask::AFTER | Ask::IF_ALTERED);
                self.ask_about_text(table, &[Open]);
            }
        }
    }

    /// For a fault that changes how /dev/shm is mounted.
    pub(super) fn show_mount(&mut self) {
        self.ask(Ops::of(&[Statfs]), Ask::AFTER);
        self.ask_about_text("/proc/*mounts", &[Open]);
        self.ask_about_text("/proc/*/mountinfo", &[Open]);
    }

    /// Adds `bytes` and a NUL to the text.
    pub fn span(&mut self, bytes: &[u8]) -> Span {
        let span = Span { start: self.text.len() as u32, len: bytes.len() as u32 };
        self.text.extend(bytes.iter().chain(&[0]));
        span
    }

    fn pattern(&mut self, glob: Option<&Glob>) -> Pattern {
        let Some(glob) = glob else { return Pattern::default() };
        Pattern {
            text: self.span(glob.pattern.as_bytes()),
            negated: glob.negated.into(),
            literal_len: glob::literal_len(glob.pattern.as_bytes()) as u16,
        }
    }

    fn rule(&mut self, selector: &Selector, action: Action, value: u64) -> Rule {
        match &selector.path {
            Some(path) if path.negated || !is_kernel_path(path.pattern.as_bytes()) => {
                self.features |= Features::ANY_PATH;
            }
            // Any path that spells "shm" is looked at in any case.
            Some(path) if !path.pattern.ends_with("/shm") => {
                self.features |= Features::KERNEL_PATHS
            }
            _ => {}
        }
        if selector.exe.is_some() {
            self.features |= Features::SELECTS_EXE;
        }
        let steps: Vec<u8> =
            selector.steps.iter().flat_map(|step| (*step as u16).to_le_bytes()).collect();
        Rule {
            action: action as u8,
            value,
            objects: objects_of(selector),
            object: self.pattern(selector.name.as_ref().or(selector.path.as_ref())),
            key: if let Some(Key::Is(key)) = selector.key { key } else { 0 },
            flags: selector.flags,
            flags_mask: selector.flags_mask,
            min_size: selector.min_size,
            cmds: selector.cmds,
            exe: self.pattern(selector.exe.as_ref()),
            steps: self.span(&steps),
            ops: selector.ops,
            conditional: 0,
            when: When::ALWAYS,
            is_per_process: 0,
            chance: u64::MAX,
            after: 0,
            is_switchable: 0,
            id: Span::default(),
            words: Span::default(),
        }
    }

    fn add_fault(&mut self, fault: &Fault) {
        let Fault { selector, trigger, .. } = fault;
        let (action, value) = fault.effect().action();
        let mut rule = self.rule(selector, action, value);
        rule.id = self.span(fault.id.as_bytes());
        rule.words = self.span(text::cut(fault.words(), 100).as_bytes());
        rule.is_switchable = fault.kind().is_switchable().into();
        rule.when = trigger.when;
        rule.is_per_process = (trigger.is_per_process && trigger.when != When::ALWAYS).into();
        rule.after = trigger.after.as_nanos() as u64;
        if trigger.probability < 1.0 {
            rule.chance = (trigger.probability * u64::MAX as f64) as u64;
        }
        rule.conditional =
            (rule.when != When::ALWAYS || rule.chance != u64::MAX || rule.after != 0).into();
        let is_on_anonymous_memory = selector.names_no_object()
            && selector.ops == Ops::of(&[Mmap])
            && selector.flags & (libc::MAP_ANONYMOUS | libc::MAP_HUGETLB) as u64 != 0;
        // Related processes often keep their locks in shared memory that has no name.
        let is_on_locks = selector.names_no_object()
            && selector.ops != Ops::of(&[Store])
            && selector.ops.without(Ops::with(Traits::IN_LIBC).union(Ops::of(&[Store]))).is_empty();
        if selector.names_no_object() {
            rule.objects |= Objects::ANY_STORED;
        }
        if is_on_anonymous_memory || is_on_locks {
            rule.objects |= Objects::ANONYMOUS;
            self.features |= Features::ANONYMOUS;
        }
        if fault.needs_shim().is_none() {
            self.traps.ops = self.traps.ops.union(selector.ops);
            self.traps.anonymous |= is_on_anonymous_memory;
        }
        self.rules.push(rule);
    }
}
