//! A run's rules, compiled by the supervisor. Targets map the plan read-only.

use crate::call::{Call, Caller, Object};
use crate::glob;
use crate::op::{Op, Ops};
use crate::trigger::When;

pub const MAX_FAULTS: usize = 1024;
/// Each fault has the rule with its own index. The supervisor's bookkeeping takes the rest.
pub const MAX_RULES: usize = 3 * MAX_FAULTS + 128;
const TEXT_SIZE: usize = 448 << 10;

/// Changes with the layout of the region, so that `ctl` leaves another version's runs alone.
pub const MAGIC: u64 = u64::from_le_bytes(*b"shmflt\0\x04");

#[repr(C, align(65536))]
pub struct Plan {
    pub head: Head,
    /// Rule indexes, grouped by operation.
    pub order: [u16; MAX_RULES * Op::COUNT],
    pub rules: [Rule; MAX_RULES],
    pub text: [u8; TEXT_SIZE],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head {
    pub magic: u64,
    pub seed: u64,
    /// CLOCK_MONOTONIC, in nanoseconds.
    pub started: u64,
    pub shm_device: u64,
    /// The device of the files that stand in for /proc text.
    pub text_device: u64,
    pub supervisor: i32,
    pub fault_count: u32,
    /// The operations that hooks look at.
    pub watched: Ops,
    /// The operations that are recorded, when they act on shared memory.
    pub recorded: Ops,
    pub features: Features,
    /// The path of the shim, which is followed by a NUL.
    pub shim: Span,
    /// The path of /dev/shm with no symbolic link in it, as the kernel reports it.
    pub real_shm_folder: Span,
    /// What runs, for `ctl`.
    pub title: Span,
    /// For each operation whose only rule with an effect in the target is an unconditional error,
    /// one more than that rule's index; else zero.
    pub sole_errors: [u16; Op::COUNT],
    /// Where each operation's rules begin in `order`.
    pub first_rule: [u32; Op::COUNT + 1],
}

bitflags::bitflags! {
    /// What a run needs of the back ends, beyond its rules.
    #[derive(Clone, Copy, Debug, Default)]
    #[repr(transparent)]
    pub struct Features: u32 {
        /// Record every call, not just the first few.
        const RECORD_ALL = 1;
        /// Wake the supervisor for each record.
        const RECORD_AT_ONCE = 1 << 1;
        /// Some objects may not be the run's own.
        const FOREIGN_OBJECTS = 1 << 2;
        const FAULT_EXISTING = 1 << 3;
        /// Some rule selects a path under /proc or /sys.
        const KERNEL_PATHS = 1 << 4;
        /// Some rule selects a path that may be anywhere.
        const ANY_PATH = 1 << 5;
        /// Some rule selects anonymous shared mappings.
        const ANONYMOUS = 1 << 6;
        /// Some rule selects mappings that are not shared.
        const PRIVATE_MEMORY = 1 << 7;
        /// /dev/shm is small, so the supervisor wants to hear of each SIGBUS.
        const SMALL_SHM = 1 << 8;
        /// The supervisor has to see the writes that libc makes inside itself.
        const HIDDEN_WRITES = 1 << 9;
        /// The supervisor wants to hear of a fork by a process with segments attached.
        const FORKS = 1 << 10;
        const NEVER_TRACE = 1 << 11;
        const ALWAYS_TRACE = 1 << 12;
        /// Records say where each call was made.
        const STACKS = 1 << 13;
        /// Some rule selects by `exe`, so that each process has to look up what it really runs.
        const SELECTS_EXE = 1 << 14;
        /// The state of /dev/shm is simulated.
        const SIMULATED_MOUNT = 1 << 15;
        /// The tracer watches the stores of every program, also of those that the shim serves.
        const STORES = 1 << 16;
        /// Only a report wants them, so a program that cannot be watched is no failure.
        const STORES_ARE_OPTIONAL = 1 << 17;
    }

    /// When a rule with [`Action::Ask`] consults the supervisor.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Ask: u64 {
        const BEFORE = 1;
        const AFTER = 1 << 1;
        const BOTH = Self::BEFORE.bits() | Self::AFTER.bits();
        /// Only once `Live::altered` is set.
        const IF_ALTERED = 1 << 2;
    }

    /// Which sorts of object a rule selects.
    #[derive(Clone, Copy, Debug)]
    #[repr(transparent)]
    pub struct Objects: u32 {
        const NONE = 1;
        const ANONYMOUS = 1 << 1;
        const PRIVATE = 1 << 2;
        const NAME = 1 << 3;
        const PATH = 1 << 4;
        const ANY_KEY = 1 << 5;
        const ONE_KEY = 1 << 6;
        /// For `store` alone: whatever is mapped shared.
        const ANY_STORED = 1 << 7;
    }
}

impl Features {
    #[inline(always)]
    pub const fn has(self, any_of: Features) -> bool {
        self.intersects(any_of)
    }
}

/// A piece of [`Plan::text`].
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

/// A glob, or no demand if it is empty.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Pattern {
    pub text: Span,
    pub negated: u16,
    /// See [`glob::literal_len`].
    pub literal_len: u16,
}

numbered! {
    /// What a rule does to the calls that it selects.
    Action;
    /// Consult the supervisor as the [`Ask`] in `value` says. It counts the fault itself.
    Ask,
    /// Fail with the errno in `value`.
    Error,
    /// Wait for `value` nanoseconds.
    Delay,
    PauseBefore,
    PauseAfter,
    SignalBefore,
    SignalAfter,
    /// Raise SIGBUS from the offset in `value` on.
    Bus,
    Guard,
    Occupy,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rule {
    /// The number of an [`Action`], and not the enum, because a target may overwrite it.
    pub action: u8,
    pub objects: Objects,
    pub value: u64,
    /// On the name or the path.
    pub object: Pattern,
    pub key: i32,
    pub flags: u64,
    pub flags_mask: u64,
    pub min_size: u64,
    pub cmds: u32,
    pub exe: Pattern,
    /// Little-endian 16-bit step indexes.
    pub steps: Span,
    pub ops: Ops,
    /// Whether `when`, `chance` or `after` can spare a call.
    pub conditional: u32,
    pub when: When,
    /// Whether `when` counts in each process by itself.
    pub is_per_process: u32,
    /// Fires if the draw is at most this.
    pub chance: u64,
    /// Nanoseconds.
    pub after: u64,
    /// The fault's id and its words, and whether it can be switched, for `ctl`.
    pub is_switchable: u32,
    pub id: Span,
    pub words: Span,
}

impl Action {
    /// Whether it happens once the call has been made.
    pub fn is_after(self) -> bool {
        matches!(self, Action::PauseAfter | Action::SignalAfter)
    }

    /// Whether it changes when the call is made, and nothing else.
    pub fn only_waits(self) -> bool {
        matches!(self, Action::Delay | Action::PauseBefore | Action::PauseAfter)
    }
}

impl Rule {
    #[inline(always)]
    pub fn action(&self) -> Action {
        Action::from_index(self.action).unwrap_or(Action::Ask)
    }

    #[inline(always)]
    pub fn takes_any_caller(&self) -> bool {
        self.steps.len | self.exe.text.len == 0
    }
}

impl Plan {
    #[inline(always)]
    pub fn text(&self, span: Span) -> &[u8] {
        let start = span.start as usize;
        self.text.get(start..start + span.len as usize).unwrap_or_default()
    }

    /// The rules on `op`, with their indexes.
    #[inline]
    pub fn rules_on(&self, op: Op) -> impl Iterator<Item = (usize, &Rule)> {
        let first = &self.head.first_rule;
        let range = first[op as usize] as usize..first[op as usize + 1] as usize;
        let indexes = self.order.get(range).unwrap_or_default().iter().map(|index| *index as usize);
        indexes.filter_map(|index| Some((index, self.rules.get(index)?)))
    }

    /// Whether `rule`, which is on the call's operation, concerns the call.
    pub fn selects(&self, rule: &Rule, call: &Call, caller: &Caller) -> bool {
        self.selects_call(rule, call)
            && (rule.takes_any_caller() || self.selects_caller(rule, caller))
    }

    #[inline(always)]
    pub fn selects_call(&self, rule: &Rule, call: &Call) -> bool {
        let args = call.args;
        args.flags & rule.flags_mask == rule.flags
            && args.size >= rule.min_size
            && (rule.cmds == 0
                || rule.cmds.checked_shr(args.cmd as u32).is_some_and(|bit| bit & 1 != 0))
            && (self.selects_object(rule, call.object)
                || call.op == Op::Store && rule.objects.contains(Objects::ANY_STORED))
    }

    #[inline(always)]
    pub fn selects_object(&self, rule: &Rule, object: Object) -> bool {
        let takes = |sort| rule.objects.contains(sort);
        let any = rule.object.text.len == 0;
        match object {
            Object::None => takes(Objects::NONE),
            Object::Anonymous => takes(Objects::ANONYMOUS),
            Object::Private => takes(Objects::PRIVATE),
            Object::Name(name) | Object::NamedQueue(name) => {
                takes(Objects::NAME) && (any || self.selects_name(&rule.object, name))
            }
            Object::Path(path) => takes(Objects::PATH) && self.holds(&rule.object, &[path]),
            Object::Segment { key, .. }
            | Object::Semaphores { key, .. }
            | Object::Queue { key, .. } => {
                takes(Objects::ANY_KEY) || takes(Objects::ONE_KEY) && key == rule.key
            }
        }
    }

    #[inline(never)]
    pub fn selects_caller(&self, rule: &Rule, caller: &Caller) -> bool {
        let steps = self.text(rule.steps).as_chunks().0;
        (steps.is_empty() || steps.iter().any(|step| u16::from_le_bytes(*step) == caller.step))
            && (rule.exe.text.len == 0 || self.holds(&rule.exe, &caller.exe))
    }

    #[inline(always)]
    fn selects_name(&self, pattern: &Pattern, name: &[u8]) -> bool {
        let (text, literal_len) = (self.text(pattern.text), pattern.literal_len.into());
        glob::selects_name_after(text, literal_len, pattern.negated != 0, name)
    }

    #[inline(never)]
    fn holds(&self, pattern: &Pattern, spellings: &[&[u8]]) -> bool {
        let (text, literal_len) = (self.text(pattern.text), pattern.literal_len.into());
        spellings.iter().any(|spelling| glob::matches_after(text, literal_len, spelling))
            != (pattern.negated != 0)
    }
}
