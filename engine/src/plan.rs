//! A run's rules, compiled by the supervisor. Targets map the plan read-only.

use crate::call::{Call, Caller, Object};
use crate::glob;
use crate::op::{Op, Ops};
use crate::trigger::When;

pub const MAX_FAULTS: usize = 1024;
/// Each fault has the rule with its own index. The supervisor's bookkeeping takes the rest.
pub const MAX_RULES: usize = 2 * MAX_FAULTS + 128;
pub const MAX_FILTER: usize = 256;
const TEXT_SIZE: usize = 448 << 10;

/// Changes with the layout of the region, so that `ctl` leaves another version's runs alone.
pub const MAGIC: u64 = u64::from_le_bytes(*b"shmflt\0\x02");

#[repr(C, align(65536))]
pub struct Plan {
    pub head: Head,
    /// The seccomp filter for programs that the shim cannot reach.
    pub filter: [libc::sock_filter; MAX_FILTER],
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
    pub filter_len: u32,
    /// The operations that hooks look at.
    pub watched: Ops,
    /// The operations that are recorded, when they act on shared memory.
    pub recorded: Ops,
    pub features: Features,
    /// The paths of the shim, of a dynamic program that can carry it, and of the socket that takes
    /// seccomp listeners. Each is followed by a NUL.
    pub shim: Span,
    pub launcher: Span,
    pub socket: Span,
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

/// What a run needs of the back ends, beyond its rules.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Features(pub u32);

impl Features {
    /// Record every call, not just the first few.
    pub const RECORD_ALL: u32 = 1;
    /// Wake the supervisor for each record.
    pub const RECORD_AT_ONCE: u32 = 1 << 1;
    /// Some objects may not be the run's own.
    pub const FOREIGN_OBJECTS: u32 = 1 << 2;
    pub const FAULT_EXISTING: u32 = 1 << 3;
    /// Some rule selects a path under /proc or /sys.
    pub const KERNEL_PATHS: u32 = 1 << 4;
    /// Some rule selects a path that may be anywhere.
    pub const ANY_PATH: u32 = 1 << 5;
    /// Some rule selects anonymous shared mappings.
    pub const ANONYMOUS: u32 = 1 << 6;
    /// The size of /dev/shm is simulated.
    pub const PAGING: u32 = 1 << 7;
    /// The supervisor wants to hear of a fork by a process with segments attached.
    pub const FORKS: u32 = 1 << 8;
    pub const NEVER_TRAP: u32 = 1 << 9;
    pub const ALWAYS_TRAP: u32 = 1 << 10;
    /// Records say where each call was made.
    pub const STACKS: u32 = 1 << 11;
    /// Some rule selects by `exe`, so that each process has to look up what it really runs.
    pub const SELECTS_EXE: u32 = 1 << 12;
    /// The state of /dev/shm is simulated.
    pub const SIMULATED_MOUNT: u32 = 1 << 13;

    #[inline]
    pub const fn has(self, any_of: u32) -> bool {
        self.0 & any_of != 0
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

/// What a rule does to the calls that it selects. These are plain numbers, not an enum, because
/// a target may overwrite them.
pub mod action {
    /// Fail with the errno in `value`.
    pub const ERROR: u32 = 1;
    /// Wait for `value` nanoseconds.
    pub const DELAY: u32 = 2;
    pub const SIGNAL_BEFORE: u32 = 3;
    pub const SIGNAL_AFTER: u32 = 4;
    /// Raise SIGBUS from the offset in `value` on.
    pub const BUS: u32 = 5;
    pub const GUARD: u32 = 6;
    pub const OCCUPY: u32 = 7;
    /// Consult the supervisor at the times in `value`. It counts the fault itself.
    pub const ASK: u32 = 8;

    pub const ASK_BEFORE: u64 = 1;
    pub const ASK_AFTER: u64 = 2;
    /// Only once `Live::altered` is set.
    pub const ASK_IF_ALTERED: u64 = 4;
}

/// Which kinds of object a rule selects.
pub mod subject {
    pub const NONE: u32 = 1;
    pub const ANONYMOUS: u32 = 1 << 1;
    pub const NAME: u32 = 1 << 2;
    pub const PATH: u32 = 1 << 3;
    pub const ANY_KEY: u32 = 1 << 4;
    pub const ONE_KEY: u32 = 1 << 5;
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Rule {
    pub action: u32,
    pub subjects: u32,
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
    /// Fires if the draw is at most this.
    pub chance: u64,
    /// Nanoseconds.
    pub after: u64,
    /// The fault's id and its words, for `ctl`.
    pub id: Span,
    pub words: Span,
}

impl Rule {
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
            && self.selects_object(rule, call.object)
    }

    #[inline(always)]
    pub fn selects_object(&self, rule: &Rule, object: Object) -> bool {
        let takes = |subject| rule.subjects & subject != 0;
        let any = rule.object.text.len == 0;
        match object {
            Object::None => takes(subject::NONE),
            Object::Anonymous => takes(subject::ANONYMOUS),
            Object::Name(name) => {
                takes(subject::NAME) && (any || self.selects_name(&rule.object, name))
            }
            Object::Path(path) => takes(subject::PATH) && self.holds(&rule.object, &[path]),
            Object::Segment { key, .. } | Object::Semaphores { key, .. } => {
                takes(subject::ANY_KEY) || takes(subject::ONE_KEY) && key == rule.key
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
