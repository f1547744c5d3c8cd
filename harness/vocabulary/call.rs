//! Which fields each call has, and a call in words.

use std::fmt::{self, Write as _};

use shmfault_engine::op::Op::*;
use shmfault_engine::op::{Family, Ops};

use super::flags::{WITH_CMD, WITH_FLAGS, command_name, flag_names};
use super::{errno_name, words};
use crate::outcome::{Call, Object};

const MAPPING: Ops = Ops::family(Family::Mapping);
pub const WITH_NAME: Ops = Ops::family(Family::File).union(MAPPING);
pub const WITH_KEY: Ops =
    Ops::family(Family::Segment).union(Ops::family(Family::Semaphores)).union(MAPPING);
/// The calls that are watched outside /dev/shm.
pub const WITH_PATH: Ops = Ops::family(Family::File).without(Ops::of(&[Setxattr]));
/// The calls that are given a size.
const SIZED: Ops = Ops::of(&[Shmget, Semget, Ftruncate, Fallocate, Mmap, Write]).union(MAPPING);
/// Those, and the calls that go by their segment's size.
pub const WITH_SIZE: Ops = SIZED.union(Ops::of(&[Shmat, Shmctl]));
/// The calls whose flags end in permission bits.
pub const WITH_MODE: Ops = Ops::of(&[Shmget, Semget]);
pub const MODE_BITS: u64 = 0o777;

/// The calls by name, for a message.
pub fn list(calls: Ops) -> String {
    calls.iter().map(|op| op.name()).collect::<Vec<_>>().join(", ")
}

/// The call in the words of a call pattern, such as `open name=job flags=O_RDWR result=ENOENT`.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.op.name())?;
        match &self.object {
            Object::None => {}
            Object::Name(name) => write!(f, " name={}", words::quote(&literal_glob(name)?))?,
            Object::Path(path) => write!(f, " path={}", words::quote(&literal_glob(path)?))?,
            Object::Segment { key, id } | Object::Semaphores { key, id } => {
                write!(f, " key={key:#x}")?;
                if *id >= 0 {
                    write!(f, " id={id}")?;
                }
            }
        }
        if WITH_CMD.contains(self.op) {
            write!(f, " cmd={}", command_name(self.op, self.cmd))?;
        }
        if SIZED.contains(self.op) || self.op == Shmat && self.size != 0 {
            write!(f, " size={}", self.size)?;
        }
        if WITH_FLAGS.contains(self.op) {
            let mode = if WITH_MODE.contains(self.op) { self.flags & MODE_BITS } else { 0 };
            let names = flag_names(self.op, self.flags & !mode);
            if !names.is_empty() {
                write!(f, " flags={}", names.join(","))?;
            }
            if mode != 0 {
                write!(f, " mode={mode:04o}")?;
            }
        }
        if let (Shmctl, Some(nattch)) = (self.op, self.nattch) {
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
