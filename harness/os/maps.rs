//! A process's mappings, from /proc/PID/maps.

use std::ops::Range;
use std::sync::OnceLock;

use shmfault_engine::call::SHM_FOLDER;
use shmfault_shim::locate::{below, without_deleted_mark};

use crate::outcome::Object;

pub struct MappedFile<'a> {
    pub range: Range<u64>,
    pub prot: i32,
    pub offset: u64,
    pub inode: u64,
    pub path: &'a [u8],
}

impl MappedFile<'_> {
    /// The segment, or the file under /dev/shm, that it is.
    pub fn object(&self) -> Option<Object> {
        let path = without_deleted_mark(self.path);
        Some(match path.strip_prefix(b"/SYSV") {
            // The inode of a segment's file is the segment's id.
            Some(key) => Object::Segment {
                key: hex(str::from_utf8(key).ok()?)? as i32,
                id: self.inode as i32,
            },
            None => Object::Name(below(real_shm_folder(), path)?.get(1..)?.to_vec()),
        })
    }
}

/// Of shared memory.
pub struct Mapping {
    pub range: Range<u64>,
    pub prot: i32,
    pub offset: u64,
    pub inode: u64,
    pub object: Object,
}

impl Mapping {
    pub fn is_of_file(&self, inode: u64) -> bool {
        self.inode == inode && matches!(self.object, Object::Name(_))
    }

    /// Where the object's first byte is, or would be.
    pub fn base(&self) -> u64 {
        self.range.start.wrapping_sub(self.offset)
    }
}

/// How the kernel spells /dev/shm, which on some machines is a link to /run/shm.
pub fn real_shm_folder() -> &'static str {
    static REAL: OnceLock<Option<String>> = OnceLock::new();
    let find = || std::fs::canonicalize(SHM_FOLDER).ok()?.into_os_string().into_string().ok();
    REAL.get_or_init(find).as_deref().unwrap_or(SHM_FOLDER)
}

/// The text of the file. It is empty for a process that is gone or closed to us.
pub fn text(pid: i32) -> Vec<u8> {
    std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default()
}

/// The mappings of files, in order of address.
pub fn files(text: &[u8]) -> impl Iterator<Item = MappedFile<'_>> {
    text.split(|byte| *byte == b'\n').filter_map(parse)
}

/// Those of segments and of files under /dev/shm.
pub fn shared(text: &[u8]) -> impl Iterator<Item = Mapping> {
    files(text).filter_map(|file| {
        let object = file.object()?;
        let MappedFile { range, prot, offset, inode, .. } = file;
        Some(Mapping { range, prot, offset, inode, object })
    })
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

fn parse(line: &[u8]) -> Option<MappedFile<'_>> {
    let (numbers, path) = line.split_at(memchr::memchr(b'/', line)?);
    let mut fields = str::from_utf8(numbers).ok()?.split_ascii_whitespace();
    let ((start, end), rights, offset) =
        (fields.next()?.split_once('-')?, fields.next()?, fields.next()?);
    let right = |letter, prot| if rights.contains(letter) { prot } else { 0 };
    let prot =
        right('r', libc::PROT_READ) | right('w', libc::PROT_WRITE) | right('x', libc::PROT_EXEC);
    let (range, inode) = (hex(start)?..hex(end)?, fields.nth(1)?.parse().ok()?);
    Some(MappedFile { range, prot, offset: hex(offset)?, inode, path })
}
