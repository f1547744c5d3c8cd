//! A step's output, in bounded memory. Substrings are searched for as it streams past, so they are
//! judged exactly however much there is.

use std::collections::VecDeque;

use memchr::memmem;

use crate::scenario::Text;

/// How much of a stream's start is kept for `regex` and `equals`.
pub const HEAD: usize = 8 << 20;
const TAIL: usize = 64 << 10;
/// What each stream may keep at its start, even when the run has used up its allowance.
const LEAST: usize = 1 << 10;

#[derive(Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    pub total: u64,
    /// The substrings that have not been seen yet, and the last bytes, in which one may have begun.
    missing: Vec<Vec<u8>>,
    carry: Vec<u8>,
    is_closed: bool,
}

impl Capture {
    pub fn watch_for(&mut self, text: &Text) {
        match text {
            Text::Contains(needle) => {
                self.missing.extend((!needle.is_empty()).then(|| needle.clone()))
            }
            Text::Not(inner) => self.watch_for(inner),
            Text::Regex(_) | Text::Equals(_) => {}
        }
    }

    /// `allowance` is how many more bytes the run's streams may keep between them.
    pub fn push(&mut self, bytes: &[u8], allowance: &mut usize) {
        if self.is_closed {
            return;
        }
        if let Some(longest) = self.missing.iter().map(Vec::len).max() {
            self.carry.extend(bytes);
            self.missing.retain(|needle| memmem::find(&self.carry, needle).is_none());
            self.carry.drain(..self.carry.len().saturating_sub(longest - 1));
        }
        let room =
            (HEAD - self.head.len()).min((*allowance).max(LEAST.saturating_sub(self.head.len())));
        let (first, rest) =
            bytes.split_at(if self.tail.is_empty() { room.min(bytes.len()) } else { 0 });
        self.head.extend(first);
        *allowance = allowance.saturating_sub(first.len());
        self.tail.extend(rest);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        self.total += bytes.len() as u64;
    }

    fn is_whole(&self) -> bool {
        (self.head.len() + self.tail.len()) as u64 == self.total
    }

    /// Whether a substring that was being watched for has been seen.
    pub fn has_seen(&self, needle: &[u8]) -> bool {
        !self.missing.iter().any(|missing| missing == needle)
    }

    /// `None` if the answer lies in a part that was not kept.
    pub fn satisfies(&mut self, text: &Text) -> Option<bool> {
        match text {
            Text::Contains(needle) => Some(self.has_seen(needle)),
            Text::Not(inner) => self.satisfies(inner).map(|holds| !holds),
            Text::Equals(wanted) if wanted.len() as u64 != self.total => Some(false),
            Text::Equals(wanted) => {
                self.is_whole().then(|| wanted.iter().eq(self.head.iter().chain(&self.tail)))
            }
            Text::Regex(regex) if self.tail.is_empty() => Some(regex.is_match(&self.head)),
            Text::Regex(regex) if self.is_whole() => {
                Some(regex.is_match(&[&self.head, &*self.tail.make_contiguous()].concat()))
            }
            Text::Regex(regex) => {
                // Whole lines only, so that `^` and `$` match nowhere that they should not.
                let (head, tail) = (&self.head, &*self.tail.make_contiguous());
                let head = &head[..memchr::memrchr(b'\n', head).unwrap_or(0)];
                let tail = &tail[memchr::memchr(b'\n', tail).map_or(tail.len(), |at| at + 1)..];
                [head, tail]
                    .iter()
                    .any(|part| !part.is_empty() && regex.is_match(part))
                    .then_some(true)
            }
        }
    }

    /// Stops keeping output, and returns at most about `limit` bytes of it for the reports.
    pub fn close(&mut self, limit: usize, allowance: &mut usize) -> Vec<u8> {
        let Capture { head, tail, total, .. } =
            std::mem::replace(self, Capture { is_closed: true, ..Capture::default() });
        *allowance += head.len();
        let kept = || head.iter().chain(&tail).copied();
        let (half, len) = (limit.max(2 * LEAST) / 2, head.len() + tail.len());
        if total == len as u64 && len <= 2 * half {
            return kept().collect();
        }
        let (start, end) =
            (half.min(head.len()), half.min(if total == len as u64 { len } else { tail.len() }));
        let gap = format!("\n[{} bytes left out]\n", total - (start + end) as u64);
        kept().take(start).chain(gap.into_bytes()).chain(kept().skip(len - end)).collect()
    }
}
