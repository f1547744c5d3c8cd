//! The shapes of stdio's calls, which only libc can read.

use libc::{O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use shmfault_engine::op::Op;

use super::{fresh, pointers};
use crate::arch::Words;
use crate::request::{Request, Subject};
use crate::shapes::{OPEN, Shape, WRITE};

pub const FOPEN: Shape = Shape { op: Op::Open, read: read_fopen };
pub const FWRITE: Shape = Shape { op: Op::Write, read: read_fwrite };

fn read_fopen(words: &Words) -> Request {
    // SAFETY: the string belongs to the call under way.
    let mode = unsafe { pointers::string(words[1]) }.unwrap_or_default();
    let has = |letter| mode.iter().take_while(|byte| **byte != b',').any(|byte| *byte == letter);
    let (access, creation) = match mode.first() {
        Some(b'r') => (O_RDONLY, 0),
        Some(b'w') => (O_WRONLY, O_CREAT | O_TRUNC),
        Some(b'a') => (O_WRONLY, O_CREAT | O_APPEND),
        _ => return Request::new(Op::Open, Subject::Unrelated),
    };
    let flags =
        if has(b'+') { O_RDWR } else { access } | creation | if has(b'x') { O_EXCL } else { 0 };
    (OPEN.read)(&[words[0], flags as usize, 0, 0, 0, 0])
}

fn read_fwrite(words: &Words) -> Request {
    let len = words[1].saturating_mul(words[2]);
    if len == 0 {
        return Request::new(Op::Write, Subject::Unrelated);
    }
    let request = (WRITE.read)(&[fresh::descriptor_of(words[3]) as usize, 0, len, 0, 0, 0]);
    // The count of items is the size only if they are bytes.
    Request { size_at: request.size_at.filter(|_| words[1] == 1), ..request }
}
