//! A fault, checked and with its defaults filled in.

use std::ops::RangeInclusive;
use std::time::Duration;

use shmfault_engine::op::Ops;
use shmfault_engine::trigger::When;

use super::Place;

/// One way in which the machine misbehaves.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// The user's `id`, or else the kind's name, numbered if the scenario has several of the kind.
    pub id: String,
    /// The fault as `--fault` words, for reports.
    pub words: String,
    /// The profile that it came from.
    pub profile: Option<String>,
    pub place: Option<Place>,
    pub enabled: bool,
    pub selector: Selector,
    pub trigger: Trigger,
    /// How often it must fire.
    pub fires: RangeInclusive<u64>,
    pub effect: Effect,
}

/// Which calls a fault concerns. All parts must hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector {
    /// Never empty, and narrowed to the operations that the other parts can apply to.
    pub ops: Ops,
    /// Without the leading `/`.
    pub name: Option<Glob>,
    pub key: Option<Key>,
    pub path: Option<Glob>,
    /// Bit N is set if `cmd` N is selected. Zero selects all.
    pub cmds: u32,
    /// Holds when a call's `flags & flags_mask == flags`.
    pub flags: u64,
    pub flags_mask: u64,
    pub min_size: u64,
    pub exe: Option<Glob>,
    /// Indexes into the scenario's steps. Empty selects all.
    pub steps: Vec<usize>,
}

/// A pattern of `shmfault_engine::glob`, without the `!` that negates it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob {
    pub pattern: String,
    pub negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Any,
    Is(i32),
}

/// Which of the selected calls a fault fires on.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub when: When,
    pub probability: f64,
    pub after: Duration,
}

/// What a fault does.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Error {
        errno: i32,
    },
    Delay {
        wait: Duration,
    },
    Signal {
        signal: i32,
        after: bool,
    },
    Bus {
        from: u64,
    },
    Guard,
    /// The address that a mapping asks for is already taken.
    Occupy,
    Nattch(Nattch),
    NattchLeak(Leak),
    Stale(Planted),
    /// `collide` with a peer. `onto` is a name or a key, as the selector is.
    Collide {
        onto_name: Option<String>,
        onto_key: Option<i32>,
    },
    /// `collide` with a stranger.
    Stranger(Planted),
    /// With `sweep`, it follows no call: it removes the matching objects at that interval, but for
    /// segments that are attached.
    Remove {
        sweep: Option<Duration>,
    },
    Truncate {
        size: u64,
    },
    Corrupt(Bytes),
    Stat(Vec<(StatField, u64)>),
    Limit(Limits),
    Mount(MountState),
    Cpu(Cpu),
    Content(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nattch {
    Garbage,
    Value(u64),
    Add(i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Leak {
    Mprotect,
    Attach { amount: RangeInclusive<u64> },
}

/// An object that the run finds already there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Planted {
    /// Bytes, or semaphores in a set. When absent: the length of `from`, else what the first call
    /// asks for, else one page; and always enough for the patches.
    pub size: Option<u64>,
    pub bytes: Bytes,
    pub mode: Option<u32>,
    pub other_owner: bool,
}

/// What to write into an object: the fill over all of it, then `from`, then the patches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes {
    pub fill: Option<Fill>,
    pub from: Vec<u8>,
    pub patches: Vec<(u64, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Garbage,
    Byte(u8),
}

/// A field of a status that `stat` can falsify. `Size` and `Free` also apply to `statfs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatField {
    Size,
    Free,
    Uid,
    Gid,
    Cuid,
    Cgid,
    Mode,
    Cpid,
    Lpid,
    Nlink,
    Atime,
    Dtime,
    Mtime,
    Ctime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub shm_size: Option<u64>,
    pub shmmax: Option<u64>,
    /// In pages, as the sysctl is.
    pub shmall: Option<u64>,
    pub shmmni: Option<u64>,
    pub semmni: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MountState {
    Readonly,
    Noexec,
    Absent,
}

/// False CPU accounting.
#[derive(Clone, Debug, PartialEq)]
pub struct Cpu {
    pub mode: CpuMode,
    pub scopes: Vec<CpuScope>,
    /// One column of a `cpu` line of /proc/stat: 0 is `user`, 9 is `guest_nice`. A process or a
    /// thread has only `user` and `system`.
    pub field: Option<usize>,
    /// One CPU, by number.
    pub cpu: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CpuMode {
    Unavailable {
        errno: Option<i32>,
    },
    Frozen,
    Zero,
    Backwards,
    Load(f64),
    /// Clock ticks, or for the load average the number shown.
    Pin(u64),
    /// The CPU that `cpu` names leaves, or else the last one.
    Offline,
    /// The `intr` line of /proc/stat has this many counters, as on a very large machine.
    Wide(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuScope {
    System,
    Loadavg,
    Process,
    Thread,
}

impl Effect {
    /// Whether it is a `cpu` fault that covers `scope`.
    pub(crate) fn has_cpu_scope(&self, scope: CpuScope) -> bool {
        matches!(self, Effect::Cpu(cpu) if cpu.scopes.contains(&scope))
    }

    /// The `kind` that users type.
    pub fn kind(&self) -> &'static str {
        match self {
            Effect::Error { .. } => "error",
            Effect::Delay { .. } => "delay",
            Effect::Signal { .. } => "signal",
            Effect::Bus { .. } => "bus",
            Effect::Guard => "guard",
            Effect::Occupy => "occupy",
            Effect::Nattch(_) => "nattch",
            Effect::NattchLeak(_) => "nattch-leak",
            Effect::Stale(_) => "stale",
            Effect::Collide { .. } | Effect::Stranger(_) => "collide",
            Effect::Remove { .. } => "remove",
            Effect::Truncate { .. } => "truncate",
            Effect::Corrupt(_) => "corrupt",
            Effect::Stat(_) => "stat",
            Effect::Limit(_) => "limit",
            Effect::Mount(_) => "mount",
            Effect::Cpu(_) => "cpu",
            Effect::Content(_) => "content",
        }
    }
}
