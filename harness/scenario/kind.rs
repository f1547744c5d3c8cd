//! The kinds of fault: the keys that each takes, and the calls that it can concern.

use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Family, Op, Ops};

/// A kind of fault.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub summary: &'static str,
    /// Its own keys, beside selectors and triggers.
    pub keys: &'static [&'static str],
    /// The calls that it selects among without `call`. Its own keys may change them.
    pub calls: Ops,
    /// The calls that `call` may name.
    pub(super) callable: Ops,
    /// The selectors that it takes.
    pub selectors: &'static [&'static str],
    /// The keys that it takes to say when it fires, and how often it must.
    pub triggers: &'static [&'static str],
}

impl Kind {
    /// Every key that a fault of this kind may have.
    pub(super) fn all_keys(&self) -> impl Iterator<Item = &'static str> {
        [self.keys, self.selectors, self.triggers, &["id"]].into_iter().flatten().copied()
    }

    /// Whether it describes the machine, so that it need not fire.
    pub(super) fn is_standing(&self) -> bool {
        !self.triggers.contains(&"when")
    }
}

const FILES: Ops = Ops::family(Family::File);
pub(super) const USUAL_FILE_CALLS: Ops = Ops::USUAL.intersection(FILES);
const MAPS: Ops = Ops::of(&[Mmap, Shmat]);
pub(super) const LOOKUPS: Ops = Ops::of(&[Open, Shmget, Semget]);
/// A semaphore set is planted only when `call` asks for one.
pub(super) const PLANTS: Ops = Ops::of(&[Open, Shmget]);
/// The calls after which an object with contents is at hand.
const USES: Ops = Ops::of(&[Open, Ftruncate, Fallocate, Mmap, Fstat, Shmget, Shmat, Shmctl]);
pub(super) const STATUSES: Ops = Ops::of(&[Shmctl, Semctl, Fstat]);

const OF_LOOKUPS: &[&str] = &["call", "name", "key", "flags", "min_size", "exe", "step"];
const OF_OBJECTS: &[&str] = &["call", "name", "key", "cmd", "flags", "min_size", "exe", "step"];
const OF_SEGMENTS: &[&str] = &["key", "min_size", "exe", "step"];
const OF_PROCESSES: &[&str] = &["exe", "step"];

const ANY_CALL: Kind = Kind {
    name: "",
    summary: "",
    keys: &[],
    calls: Ops::USUAL,
    callable: Ops::of(Op::ALL).without(Ops::family(Family::Cpu)),
    selectors: &["call", "name", "key", "path", "cmd", "flags", "min_size", "exe", "step"],
    triggers: &["when", "probability", "after", "fires", "enabled"],
};

const ON_MAPS: Kind = Kind {
    calls: MAPS,
    callable: MAPS,
    selectors: &["call", "name", "key", "path", "flags", "min_size", "exe", "step"],
    ..ANY_CALL
};

const MACHINE: Kind = Kind { selectors: &[], triggers: &[], ..ANY_CALL };

/// Every kind of fault.
pub const KINDS: &[Kind] = &[
    Kind {
        name: "nattch",
        summary: "a segment's attach count is reported falsely",
        keys: &["value", "add"],
        calls: Ops::of(&[Shmctl]),
        selectors: OF_SEGMENTS,
        ..ANY_CALL
    },
    Kind {
        name: "nattch-leak",
        summary: "attach counts leak, so that a removed segment never goes",
        keys: &["on", "amount"],
        calls: Ops::of(&[Mprotect, Mlock, Munlock, Madvise]),
        selectors: OF_SEGMENTS,
        ..ANY_CALL
    },
    Kind {
        name: "stale",
        summary: "a leftover file, segment or semaphore set is there first",
        keys: &["size", "fill", "bytes", "from", "mode", "owner"],
        calls: PLANTS,
        callable: LOOKUPS,
        selectors: OF_LOOKUPS,
        ..ANY_CALL
    },
    Kind {
        name: "collide",
        summary: "names or keys collide, with a peer's or with a stranger's live object",
        keys: &["with", "onto", "size", "fill", "bytes", "from", "mode", "owner"],
        calls: LOOKUPS,
        callable: LOOKUPS,
        selectors: OF_LOOKUPS,
        ..ANY_CALL
    },
    Kind {
        name: "error",
        summary: "the call fails and has no effect",
        keys: &["errno"],
        ..ANY_CALL
    },
    Kind { name: "delay", summary: "the call waits first", keys: &["for"], ..ANY_CALL },
    Kind {
        name: "signal",
        summary: "the caller gets a signal",
        keys: &["signal", "at"],
        ..ANY_CALL
    },
    Kind {
        name: "remove",
        summary: "the object is removed just after the call, or at an interval",
        keys: &["sweep"],
        calls: LOOKUPS,
        callable: USES.union(Ops::family(Family::Semaphores)),
        selectors: OF_OBJECTS,
        ..ANY_CALL
    },
    Kind {
        name: "truncate",
        summary: "the file's size is changed just after the call",
        keys: &["size"],
        calls: Ops::of(&[Mmap]),
        callable: USES.intersection(FILES),
        selectors: &["call", "name", "flags", "min_size", "exe", "step"],
        ..ANY_CALL
    },
    Kind {
        name: "corrupt",
        summary: "the object is overwritten just after the call",
        keys: &["bytes", "fill"],
        calls: MAPS,
        callable: USES,
        selectors: OF_OBJECTS,
        ..ANY_CALL
    },
    Kind {
        name: "bus",
        summary: "the mapping succeeds, and touching it raises SIGBUS",
        keys: &["from"],
        ..ON_MAPS
    },
    Kind {
        name: "guard",
        summary: "inaccessible pages follow each shared mapping",
        triggers: &["fires", "enabled"],
        ..ON_MAPS
    },
    Kind { name: "occupy", summary: "the address that a mapping asks for is taken", ..ON_MAPS },
    Kind {
        name: "stat",
        summary: "fields of an object's status are false",
        keys: &[
            "size", "free", "uid", "gid", "cuid", "cgid", "mode", "cpid", "lpid", "nlink", "atime",
            "dtime", "mtime", "ctime",
        ],
        calls: STATUSES,
        callable: STATUSES.union(Ops::of(&[Statfs])),
        selectors: &["call", "name", "key", "path", "cmd", "min_size", "exe", "step"],
        ..ANY_CALL
    },
    Kind {
        name: "limit",
        summary: "/dev/shm or the System V space is small",
        keys: &["shm_size", "shmmax", "shmall", "shmmni", "semmni"],
        calls: USUAL_FILE_CALLS.union(LOOKUPS),
        ..MACHINE
    },
    Kind {
        name: "mount",
        summary: "/dev/shm is read-only, noexec or absent",
        keys: &["state"],
        calls: USUAL_FILE_CALLS.union(Ops::of(&[Mprotect])),
        ..MACHINE
    },
    Kind {
        name: "cpu",
        summary: "CPU accounting is missing or false",
        keys: &["mode", "scope", "field", "load", "value", "cpu", "errno"],
        calls: Ops::of(&[Open]),
        selectors: OF_PROCESSES,
        ..ANY_CALL
    },
    Kind {
        name: "content",
        summary: "a file under /proc or /sys reads as given",
        keys: &["path", "text", "from"],
        calls: Ops::of(&[Open]),
        selectors: OF_PROCESSES,
        ..ANY_CALL
    },
];
