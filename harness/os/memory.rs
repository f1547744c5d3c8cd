//! Another process's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use shmfault_engine::message::MAX_TEXT;

/// It stays usable if the process later makes itself non-dumpable, and ends with its next exec.
pub struct Memory(File);

impl Memory {
    pub fn of(tid: i32) -> io::Result<Memory> {
        File::options().read(true).write(true).open(format!("/proc/{tid}/mem")).map(Memory)
    }

    pub fn read(&self, address: usize, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(buffer, address as u64)
    }

    pub fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address as u64)
    }

    pub fn word(&self, address: usize) -> Option<usize> {
        let mut bytes = [0; size_of::<usize>()];
        self.read(address, &mut bytes).ok().map(|()| usize::from_ne_bytes(bytes))
    }

    /// A C string, without its NUL.
    pub fn string(&self, address: usize) -> Option<Vec<u8>> {
        let mut bytes = [0; MAX_TEXT];
        // The read stops short at a page that is not mapped.
        let len = self.0.read_at(&mut bytes, address as u64).ok()?;
        Some(bytes[..memchr::memchr(0, &bytes[..len])?].to_vec())
    }
}
