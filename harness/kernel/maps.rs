//! A process's shared-memory mappings, from /proc/PID/maps.

use std::ops::Range;

use shmfault_engine::call::SHM_FOLDER;
use shmfault_shim::locate::{below, without_deleted_mark};

pub struct Mapping {
    pub range: Range<u64>,
    pub prot: i32,
    pub offset: u64,
    pub backing: Backing,
}

pub enum Backing {
    Segment {
        key: i32,
        id: i32,
    },
    /// Relative to /dev/shm.
    Name(Vec<u8>),
}

impl Mapping {
    /// Where the object's first byte is, or would be.
    pub fn base(&self) -> u64 {
        self.range.start.wrapping_sub(self.offset)
    }
}

/// The text of the file. It is empty for a process that is gone or closed to us.
pub fn text(pid: i32) -> Vec<u8> {
    std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default()
}

/// The mappings of segments and of files under /dev/shm, in order of address.
pub fn shared(text: &[u8]) -> impl Iterator<Item = Mapping> {
    text.split(|byte| *byte == b'\n').filter_map(parse)
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let (numbers, path) = line.split_at(memchr::memchr(b'/', line)?);
    let path = without_deleted_mark(path);
    let (key, name) = (path.strip_prefix(b"/SYSV"), below(SHM_FOLDER, path));
    key.or(name)?;
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let mut fields = str::from_utf8(numbers).ok()?.split_ascii_whitespace();
    let ((start, end), rights, offset) =
        (fields.next()?.split_once('-')?, fields.next()?, fields.next()?);
    let backing = match key {
        // The inode of a segment's file is the segment's id.
        Some(key) => Backing::Segment {
            key: hex(str::from_utf8(key).ok()?)? as i32,
            id: fields.nth(1)?.parse().ok()?,
        },
        None => Backing::Name(name?.get(1..)?.to_vec()),
    };
    let right = |letter, prot| if rights.contains(letter) { prot } else { 0 };
    let prot =
        right('r', libc::PROT_READ) | right('w', libc::PROT_WRITE) | right('x', libc::PROT_EXEC);
    Some(Mapping { range: hex(start)?..hex(end)?, prot, offset: hex(offset)?, backing })
}
