//! Paths built on the stack.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use shmfault_engine::message::MAX_TEXT;

use crate::sys;

/// Bytes with room for a NUL after them. Methods that would overflow it return `None`.
pub struct Text<const N: usize = MAX_TEXT> {
    len: usize,
    bytes: [MaybeUninit<u8>; N],
}

impl<const N: usize> Default for Text<N> {
    #[inline(always)]
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> Text<N> {
    #[inline(always)]
    pub const fn new() -> Self {
        Text { len: 0, bytes: [const { MaybeUninit::uninit() }; N] }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the first `len` bytes have been written.
        unsafe { core::slice::from_raw_parts(self.bytes.as_ptr().cast(), self.len) }
    }

    pub fn c_str(&mut self) -> &CStr {
        self.bytes[self.len.min(N - 1)].write(0);
        // SAFETY: the bytes up to the NUL have been written.
        unsafe { CStr::from_ptr(self.bytes.as_ptr().cast()) }
    }

    pub fn truncate(&mut self, len: usize) -> &mut Self {
        self.len = self.len.min(len);
        self
    }

    pub fn push(&mut self, more: &[u8]) -> Option<&mut Self> {
        let room = self.bytes[..N - 1].get_mut(self.len..self.len + more.len())?;
        for (to, from) in room.iter_mut().zip(more) {
            to.write(*from);
        }
        self.len += more.len();
        Some(self)
    }

    pub fn push_number(&mut self, number: u32) -> Option<&mut Self> {
        if number >= 10 {
            self.push_number(number / 10)?;
        }
        self.push(&[b'0' + (number % 10) as u8])
    }

    /// Becomes the target of a symbolic link.
    pub fn read_link(&mut self, link: &CStr) -> Option<&mut Self> {
        self.len = sys::read_link(link, &mut self.bytes).ok().filter(|len| *len < N)?;
        Some(self)
    }

    /// Becomes the path of the current folder.
    pub fn current_folder(&mut self) -> Option<&mut Self> {
        self.len = sys::current_folder(&mut self.bytes).ok()?.checked_sub(1)?;
        Some(self)
    }

    /// Follows `path` from this absolute path, by its letters alone. The root is the empty text.
    pub fn walk(&mut self, path: &[u8]) -> Option<&mut Self> {
        if self.bytes() == b"/" {
            self.len = 0;
        }
        for part in path.split(|byte| *byte == b'/') {
            match part {
                b"" | b"." => {}
                b".." => self.len = parent_len(self.bytes()),
                _ => _ = self.push(b"/")?.push(part)?,
            }
        }
        Some(self)
    }
}

/// The length of `path` without its last `/` and what follows.
pub fn parent_len(path: &[u8]) -> usize {
    path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)
}

pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
}
