//! A call that a target made, and its words.

use std::fmt::{self, Write as _};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shmfault_engine::call::Args;
use shmfault_engine::op::{Op, Traits};

use super::Object;
use crate::vocabulary::call::{MODE_BITS, WITH_MODE};
use crate::vocabulary::flags::{command_name, flag_names};
use crate::vocabulary::{errno_name, words};

/// One call that a target made.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// Since the run began.
    pub time: Duration,
    pub pid: i32,
    /// The file name of the executable.
    pub exe: String,
    /// An index into the scenario's steps.
    pub step: usize,
    #[serde(with = "op_by_name")]
    pub op: Op,
    pub object: Object,
    /// Of `shmctl` and `semctl`.
    pub cmd: i32,
    /// See `shmfault_engine::op::PROT_SHIFT`.
    pub flags: u64,
    /// Bytes, or for `semget` semaphores.
    pub size: u64,
    /// Zero on success.
    pub errno: i32,
    /// The attach count that the caller was told, or, when calls are kept for a timeline, the one
    /// that it would have been told just after the call.
    pub nattch: Option<u64>,
    /// The id of a fault that fired on this call.
    pub fault: Option<String>,
}

mod op_by_name {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use shmfault_engine::op::Op;

    pub fn serialize<S: Serializer>(op: &Op, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(op.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Op, D::Error> {
        Op::from_name(&String::deserialize(from)?).ok_or_else(|| D::Error::custom("unknown call"))
    }
}

impl Call {
    /// The call with its caller, and the fault that fired on it. It is not yet escaped.
    pub(crate) fn in_full(&self) -> String {
        let fault = self.fault.as_ref().map(|id| format!("  <- fault {id}")).unwrap_or_default();
        format!("{}[{}] {self}{fault}", self.exe, self.pid)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn has_flag(&self, flag: i32) -> bool {
        self.flags & flag as u64 == flag as u64
    }

    /// Whether it makes its object if there is none.
    pub(crate) fn may_create(&self) -> bool {
        let args = Args { flags: self.flags, ..Args::default() };
        shmfault_engine::call::Call { op: self.op, object: self.object.borrowed(), args: &args }
            .may_create()
    }

    pub(crate) fn removes(&self) -> bool {
        self.op == Op::Unlink || self.op.is(Traits::COMMAND) && self.cmd == libc::IPC_RMID
    }
}

/// The call in the words of a call pattern, such as `open name=job flags=O_RDWR result=ENOENT`.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.op.name())?;
        match &self.object {
            Object::None => {}
            Object::Name(name) | Object::NamedQueue(name) => {
                write!(f, " name={}", words::quote(&literal_glob(name)?))?
            }
            Object::Path(path) => write!(f, " path={}", words::quote(&literal_glob(path)?))?,
            Object::Segment { key, id }
            | Object::Semaphores { key, id }
            | Object::Queue { key, id } => {
                write!(f, " key={key:#x}")?;
                if *id >= 0 {
                    write!(f, " id={id}")?;
                }
            }
        }
        if self.op.is(Traits::COMMAND) {
            write!(f, " cmd={}", command_name(self.op, self.cmd))?;
        }
        if self.op.is(Traits::SIZED) || self.op == Op::Shmat && self.size != 0 {
            write!(f, " size={}", self.size)?;
        }
        if self.op.is(Traits::FLAGS) {
            let mode = if WITH_MODE.contains(self.op) { self.flags & MODE_BITS } else { 0 };
            let names = flag_names(self.op, self.flags & !mode);
            if !names.is_empty() {
                write!(f, " flags={}", names.join(","))?;
            }
            if mode != 0 {
                write!(f, " mode={mode:04o}")?;
            }
        }
        if let (Op::Shmctl, Some(nattch)) = (self.op, self.nattch) {
            write!(f, " nattch={nattch}")?;
        }
        match self.errno {
            0 => f.write_str(" result=ok"),
            errno => write!(f, " result={}", errno_name(errno)),
        }
    }
}

/// A printable glob that matches only `name`.
fn literal_glob(name: &[u8]) -> Result<String, fmt::Error> {
    let in_hex = |glob: &mut String, bytes: &[u8]| {
        bytes.iter().try_for_each(|byte| write!(glob, "\\x{byte:02x}"))
    };
    let mut glob = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        for c in chunk.valid().chars() {
            if "*?[\\".contains(c) || c == '!' && glob.is_empty() {
                glob.extend(['\\', c]);
            } else if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') {
                in_hex(&mut glob, c.encode_utf8(&mut [0; 4]).as_bytes())?;
            } else {
                glob.push(c);
            }
        }
        in_hex(&mut glob, chunk.invalid())?;
    }
    Ok(glob)
}
