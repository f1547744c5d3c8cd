//! What a `cpu` fault asks for.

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
