//! Writes the bytes that `stale`, `collide` and `corrupt` put into objects.

use std::io;

use shmfault_engine::trigger::draw;

use crate::scenario::{Bytes, Fill};

const CHUNK: usize = 64 << 10;

impl Bytes {
    /// The smallest object that holds them.
    pub(super) fn extent(&self) -> u64 {
        self.patches
            .iter()
            .map(|(offset, bytes)| offset.saturating_add(bytes.len() as u64))
            .fold(self.from.len() as u64, u64::max)
    }

    /// Writes them into an object of `size` bytes, leaving out what does not fit. `seed` gives the
    /// garbage. A fresh object is all zeroes already.
    pub(super) fn write(
        &self,
        size: u64,
        is_fresh: bool,
        seed: impl FnOnce() -> u64,
        mut write_at: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut write = |bytes: &[u8], offset: u64| {
            write_at(&bytes[..size.saturating_sub(offset).min(bytes.len() as u64) as usize], offset)
        };
        match self.fill {
            Some(Fill::Byte(0)) if is_fresh => {}
            Some(Fill::Byte(byte)) => {
                (0..size).step_by(CHUNK).try_for_each(|offset| write(&[byte; CHUNK], offset))?
            }
            Some(Fill::Garbage) => {
                let seed = seed();
                for offset in (0..size).step_by(CHUNK) {
                    let words = (offset..size.min(offset + CHUNK as u64)).step_by(8);
                    write(
                        &words.flat_map(|at| draw(seed, 0, at).to_le_bytes()).collect::<Vec<_>>(),
                        offset,
                    )?;
                }
            }
            None => {}
        }
        write(&self.from, 0)?;
        self.patches.iter().try_for_each(|(offset, bytes)| write(bytes, *offset))
    }
}
