//! The flags of calls, and the commands of `shmctl` and `semctl`.

use libc::*;
use shmfault_engine::call::{SHM_INFO, SHM_STAT, SHM_STAT_ANY};
use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Op, Ops, PROT_SHIFT, Traits};

use super::{choose, number};

/// A condition on a call's flags word: `flags & mask == bits`, in one of `calls`.
#[derive(Clone, Copy, Debug)]
pub struct Flags {
    pub bits: u64,
    pub mask: u64,
    pub calls: Ops,
}

/// Each row gives calls, a shift, and flags. A flag that is one value of a field has its mask.
macro_rules! flags {
    (@mask $name:ident) => { $name };
    (@mask $name:ident $mask:tt) => { $mask };
    ($([$($op:ident)*] $shift:tt: $($name:ident $(/ $mask:tt)?)*;)*) => {
        &[$({
            const CALLS: Ops = Ops::of(&[$($op),*]);
            &[$((stringify!($name), Flags {
                bits: ($name as u64) << $shift,
                mask: (flags!(@mask $name $($mask)?) as u64) << $shift,
                calls: CALLS,
            })),*]
        }),*]
    };
}

const PROTECTION: c_int = PROT_READ | PROT_WRITE | PROT_EXEC;
const SHARING: c_int = MAP_SHARED | MAP_PRIVATE;
const PERMISSION: c_int = R_OK | W_OK | X_OK;
const ADVICE: u32 = u32::MAX;

/// In the order shown. A flag that includes another comes before it.
const FLAGS: &[&[(&str, Flags)]] = flags! {
    [Open MqOpen] 0: O_RDONLY/O_ACCMODE O_WRONLY/O_ACCMODE O_RDWR/O_ACCMODE O_CREAT O_EXCL O_TRUNC O_APPEND
        O_NONBLOCK O_NOCTTY O_SYNC O_DSYNC O_DIRECT O_TMPFILE O_DIRECTORY O_NOFOLLOW O_NOATIME
        O_PATH O_CLOEXEC;
    [Shmget Semget Msgget] 0: IPC_CREAT IPC_EXCL;
    [Shmget] 0: SHM_HUGETLB SHM_NORESERVE;
    [Shmat] 0: SHM_RDONLY SHM_RND SHM_REMAP SHM_EXEC;
    [Mmap Mprotect] PROT_SHIFT: PROT_NONE/PROTECTION PROT_READ PROT_WRITE PROT_EXEC;
    [Mmap] 0: MAP_SHARED_VALIDATE MAP_SHARED MAP_PRIVATE/SHARING MAP_FIXED MAP_FIXED_NOREPLACE
        MAP_ANONYMOUS MAP_ANON MAP_HUGETLB MAP_LOCKED MAP_NORESERVE MAP_POPULATE MAP_NONBLOCK
        MAP_GROWSDOWN MAP_STACK MAP_SYNC;
    [Access] 0: F_OK/PERMISSION R_OK W_OK X_OK;
    [Madvise] 0: MADV_NORMAL/ADVICE MADV_RANDOM/ADVICE MADV_SEQUENTIAL/ADVICE MADV_WILLNEED/ADVICE
        MADV_DONTNEED/ADVICE MADV_FREE/ADVICE MADV_REMOVE/ADVICE MADV_DONTFORK/ADVICE
        MADV_DOFORK/ADVICE MADV_HUGEPAGE/ADVICE MADV_NOHUGEPAGE/ADVICE MADV_DONTDUMP/ADVICE
        MADV_DODUMP/ADVICE MADV_POPULATE_READ/ADVICE MADV_POPULATE_WRITE/ADVICE;
};

/// The calls that have flags.
const WITH_FLAGS: Ops = Ops::with(Traits::FLAGS);

const SHMCTL: Ops = Ops::of(&[Shmctl]);
const SEMCTL: Ops = Ops::of(&[Semctl]);
/// The calls that have a command.
pub const WITH_CMD: Ops = Ops::with(Traits::COMMAND);

/// The libc crate lacks those given by number.
const COMMANDS: &[(&str, c_int, Ops)] = &[
    ("IPC_RMID", IPC_RMID, WITH_CMD),
    ("IPC_SET", IPC_SET, WITH_CMD),
    ("IPC_STAT", IPC_STAT, WITH_CMD),
    ("IPC_INFO", IPC_INFO, WITH_CMD),
    ("SHM_LOCK", SHM_LOCK, SHMCTL),
    ("SHM_UNLOCK", SHM_UNLOCK, SHMCTL),
    ("SHM_STAT", SHM_STAT, SHMCTL),
    ("SHM_INFO", SHM_INFO, SHMCTL),
    ("SHM_STAT_ANY", SHM_STAT_ANY, SHMCTL),
    ("GETPID", GETPID, SEMCTL),
    ("GETVAL", GETVAL, SEMCTL),
    ("GETALL", GETALL, SEMCTL),
    ("GETNCNT", GETNCNT, SEMCTL),
    ("GETZCNT", GETZCNT, SEMCTL),
    ("SETVAL", SETVAL, SEMCTL),
    ("SETALL", SETALL, SEMCTL),
    ("SEM_STAT", SEM_STAT, SEMCTL),
    ("SEM_INFO", SEM_INFO, SEMCTL),
    ("SEM_STAT_ANY", SEM_STAT_ANY, SEMCTL),
];

fn named_flags() -> impl Iterator<Item = (&'static str, Flags)> + Clone {
    FLAGS.iter().copied().flatten().copied()
}

impl Flags {
    /// The condition that always holds.
    pub const ANY: Flags = Flags { bits: 0, mask: 0, calls: WITH_FLAGS };

    /// This condition, and also the flag with this name or number.
    pub fn and(self, word: &str) -> Result<Flags, String> {
        let flag = if number::is_numeric(word) {
            let bits = number::unsigned(word)?;
            Flags { bits, mask: bits, calls: WITH_FLAGS }
        } else {
            choose("flag", word, named_flags())?
        };
        let calls = self.calls.intersection(flag.calls);
        if calls.is_empty() || (self.bits ^ flag.bits) & self.mask & flag.mask != 0 {
            return Err(format!("no call has `{word}` together with the flags before it"));
        }
        Ok(Flags { bits: self.bits | flag.bits, mask: self.mask | flag.mask, calls })
    }
}

/// The names of the flags in `word`, and last any nameless bits in hex.
pub fn flag_names(op: Op, word: u64) -> Vec<String> {
    let mut names = Vec::new();
    let mut named = 0;
    for (name, flag) in named_flags().filter(|(_, flag)| flag.calls.contains(op)) {
        if word & flag.mask == flag.bits && named & flag.mask == 0 {
            names.push(name.to_string());
            named |= flag.mask;
        }
    }
    if word & !named != 0 {
        names.push(format!("{:#x}", word & !named));
    }
    names
}

/// The command with this name or number, and the calls that have it.
pub fn command(word: &str) -> Result<(i32, Ops), String> {
    if number::is_numeric(word) {
        return Ok((number::within(word, 0..=31)? as i32, WITH_CMD));
    }
    choose("cmd", word, COMMANDS.iter().map(|&(name, cmd, calls)| (name, (cmd, calls))))
}

/// `IPC_RMID`, or the number if `op` has no name for it.
pub fn command_name(op: Op, cmd: i32) -> String {
    let row = COMMANDS.iter().find(|(_, value, calls)| *value == cmd && calls.contains(op));
    row.map_or_else(|| cmd.to_string(), |(name, ..)| name.to_string())
}
