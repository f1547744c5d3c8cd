//! The bytes that `stale`, `collide` and `corrupt` put into objects.

use std::io;

use shmfault_engine::trigger::draw;

use super::hex_byte;
use crate::os::system_v::Attached;
use crate::reading::{Flaw, Many, Optional, Word};
use crate::vocabulary::{choose, excerpt, number};

const CHUNK: usize = 64 << 10;

/// What to write into an object: the fill over all of it, then `from`, then the patches.
#[derive(Clone, Debug, Default)]
pub struct Bytes {
    pub fill: Option<Fill>,
    pub from: Vec<u8>,
    pub patches: Vec<(u64, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Fill {
    Garbage,
    Byte(u8),
}

impl Bytes {
    /// Reads the keys `fill` and `bytes`. With neither, it is garbage.
    pub fn read(fill_key: &Option<Word>, bytes_key: &Option<Many>) -> Result<Bytes, Flaw> {
        let patches = bytes_key.as_ref().map(|list| list.read_each(patch)).transpose()?;
        let fill = fill_key.read(fill)?.or(patches.is_none().then_some(Fill::Garbage));
        Ok(Bytes { fill, from: Vec::new(), patches: patches.unwrap_or_default() })
    }

    /// The smallest object that holds them.
    pub fn extent(&self) -> u64 {
        self.patches
            .iter()
            .map(|(offset, bytes)| offset.saturating_add(bytes.len() as u64))
            .fold(self.from.len() as u64, u64::max)
    }

    /// Like [`Bytes::write`].
    pub fn write_to_segment(
        &self,
        segment: &Attached,
        size: u64,
        is_fresh: bool,
        seed: impl FnOnce() -> u64,
    ) -> io::Result<()> {
        self.write(size, is_fresh, seed, |bytes, offset| {
            segment.write_at(bytes, offset);
            Ok(())
        })
    }

    /// Writes them into an object of `size` bytes, leaving out what does not fit. `seed` gives the
    /// garbage. A fresh object is all zeroes already.
    pub fn write(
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

fn fill(word: &str) -> Result<Fill, String> {
    if number::is_numeric(word) {
        return Ok(Fill::Byte(number::within(word, 0..=255)? as u8));
    }
    choose("fill", word, [("garbage", Fill::Garbage), ("zero", Fill::Byte(0))])
}

/// `OFFSET:HEX`. Blanks may part the bytes.
fn patch(word: &str) -> Result<(u64, Vec<u8>), String> {
    let malformed = || format!("`{}` is not OFFSET:HEX, such as 64:01ff", excerpt(word));
    let (offset, hex) = word.split_once(':').ok_or_else(malformed)?;
    let offset = number::size(offset)?;
    let digits: String = hex.trim().trim_start_matches("0x").split_whitespace().collect();
    let bytes = digits.as_bytes().chunks(2).map(|pair| hex_byte(pair[0], *pair.get(1)?));
    let bytes: Vec<u8> = bytes.collect::<Option<_>>().ok_or_else(malformed)?;
    if bytes.is_empty() {
        return Err(malformed());
    }
    if offset > i64::MAX as u64 - bytes.len() as u64 {
        return Err(format!("no object reaches the offset {offset}"));
    }
    Ok((offset, bytes))
}
