//! How targets talk to the supervisor with no descriptor: a pool of slots in the region.
//!
//! A sender takes a sequence number, claims any free slot, fills it and marks it posted. A sender
//! that dies halfway holds up nobody, as slots have no order of their own. A note is done with then.
//! A question's sender waits until the slot is answered, and frees it.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::call::{Answer, Args, Call, CallResult, Object};
use crate::op::Op;

pub const SLOTS: usize = 128;
/// The longest name or path that a call may have and still be seen, with its NUL.
pub const MAX_TEXT: usize = 1024;
pub const NO_FAULT: u16 = u16::MAX;

/// A slot's state is its sender's thread id shifted left by two, and one of these.
pub const CLAIMED: u32 = 1;
pub const POSTED: u32 = 2;
pub const ANSWERED: u32 = 3;

#[repr(C)]
pub struct Mailbox {
    pub sequence: AtomicU64,
    /// A futex on which the supervisor sleeps.
    pub bell: AtomicU32,
    /// A futex on which senders wait for room. Set by them, cleared by the supervisor.
    pub starved: AtomicU32,
    /// The supervisor's thread id, and zero once the run is over. It is a robust futex, so the kernel
    /// writes `FUTEX_OWNER_DIED` here if the supervisor is killed.
    pub keeper: AtomicU32,
    /// Futexes on which senders wait for answers. Zero is a free slot.
    pub states: [AtomicU32; SLOTS],
    /// See [`crate::region::Tally::seal`].
    pub seal: AtomicU64,
    slots: [UnsafeCell<Message>; SLOTS],
}

// SAFETY: a slot is touched only by the party that its state names.
unsafe impl Sync for Mailbox {}

numbered! {
    /// What a message is about.
    Topic;
    /// A call was made.
    Record,
    /// `fault` fired. A tally counts only if this was seen, as a target may have written over it.
    Fired,
    /// The shim has loaded.
    Hello,
    /// The process `value` is about to become the program at the path; `cmd` holds its reach.
    Exec,
    /// The last `Exec` did not happen.
    ExecFailed,
    /// The process has more mappings than the shim can follow.
    TooManyMappings,
    /// Is the object someone else's? This and the rest are questions.
    IsForeign,
    Before,
    After,
    /// A call that picks its own name, such as `mkstemp`, has created the object.
    Created,
    /// May the object be entered or executed?
    Enter,
    /// The descriptor `fd`, which stands in for /proc text, is being read from the start.
    Rewind,
    /// May the page at `offset` of the file `inode` be used?
    Page,
    Fork,
    /// A seccomp listener is about to be sent.
    Listen,
    /// Records with these `frames` will follow.
    Stack,
}

impl Topic {
    pub fn is_question(self) -> bool {
        self >= Topic::IsForeign
    }
}

/// Return addresses, innermost first and the shim's own among them; then zeroes.
pub type Frames = [u64; 16];

/// Plain numbers throughout, so that any bytes are a valid message.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Message {
    pub sequence: u64,
    /// CLOCK_MONOTONIC, in nanoseconds.
    pub time: u64,
    pub pid: i32,
    pub tid: i32,
    pub step: u16,
    pub fault: u16,
    pub topic: u8,
    pub op: u8,
    pub layout: u8,
    /// Not zero if the shim saw `shm_open` or `shm_unlink`, and not a call that takes a path.
    pub is_by_posix_name: u8,
    object: u8,
    key: i32,
    id: i32,
    text_len: u32,
    pub errno: i32,
    pub value: i64,
    pub args: Args,
    pub reply: Reply,
    /// NUL-padded.
    pub exe: [[u8; 64]; 2],
    pub frames: Frames,
    pub answer: Answer,
    text: [u8; MAX_TEXT],
}

/// The supervisor's word on a call.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Reply {
    pub verdict: u32,
    /// A fault that fired, or [`NO_FAULT`].
    pub fault: u16,
    pub value: i64,
}

impl Reply {
    pub const PROCEED: u32 = 0;
    /// Fail with the errno in `value`.
    pub const FAIL: u32 = 1;
    /// Return `value` in place of the call's own result.
    pub const RETURN: u32 = 2;
    /// Use the path that is now the message's text.
    pub const OTHER_PATH: u32 = 3;
    pub const OTHER_KEY: u32 = 4;
    pub const OTHER_SIZE: u32 = 5;

    pub const NOTHING: Reply = Reply::new(Reply::PROCEED, 0);

    pub const fn new(verdict: u32, value: i64) -> Reply {
        Reply { verdict, fault: NO_FAULT, value }
    }

    pub const fn fail(errno: i32) -> Reply {
        Reply::new(Reply::FAIL, errno as i64)
    }
}

impl Message {
    pub fn empty() -> Message {
        // SAFETY: every field is plain numbers.
        unsafe { core::mem::zeroed() }
    }

    pub fn set_call(&mut self, call: &Call, result: CallResult) {
        (self.op, self.args) = (call.op as u8, *call.args);
        (self.value, self.errno) = (result.unwrap_or(-1), result.err().unwrap_or(0));
        let (object, key, id, text): (u8, i32, i32, &[u8]) = match call.object {
            Object::None => (0, 0, 0, &[]),
            Object::Anonymous => (1, 0, 0, &[]),
            Object::Name(name) => (2, 0, 0, name),
            Object::Path(path) => (3, 0, 0, path),
            Object::Segment { key, id } => (4, key, id, &[]),
            Object::Semaphores { key, id } => (5, key, id, &[]),
        };
        (self.object, self.key, self.id) = (object, key, id);
        self.set_text(text);
    }

    pub fn call(&self) -> Option<Call<'_>> {
        let (key, id) = (self.key, self.id);
        let object = match self.object {
            0 => Object::None,
            1 => Object::Anonymous,
            2 => Object::Name(self.text()),
            3 => Object::Path(self.text()),
            4 => Object::Segment { key, id },
            5 => Object::Semaphores { key, id },
            _ => return None,
        };
        Some(Call { op: Op::from_index(self.op)?, object, args: &self.args })
    }

    pub fn result(&self) -> CallResult {
        if self.errno == 0 { Ok(self.value) } else { Err(self.errno) }
    }

    pub fn set_text(&mut self, text: &[u8]) {
        self.text_len = copy(&mut self.text[..MAX_TEXT - 1], text) as u32;
    }

    pub fn text(&self) -> &[u8] {
        &self.text[..(self.text_len as usize).min(MAX_TEXT - 1)]
    }

    pub fn exe(&self) -> [&[u8]; 2] {
        [until_nul(&self.exe[0]), until_nul(&self.exe[1])]
    }
}

/// Copies as much as fits, and says how much that was.
pub fn copy(to: &mut [u8], from: &[u8]) -> usize {
    let len = to.len().min(from.len());
    to[..len].copy_from_slice(&from[..len]);
    len
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

impl Mailbox {
    /// Claims a free slot for the thread `tid`. The lowest are tried first, to touch few pages.
    pub fn claim(&self, tid: i32) -> Option<usize> {
        let claimed = (tid as u32) << 2 | CLAIMED;
        self.states.iter().position(|state| {
            state.load(Relaxed) == 0 && state.compare_exchange(0, claimed, Acquire, Relaxed).is_ok()
        })
    }

    /// Hands over a slot that the thread `tid` has filled, and returns its new state.
    ///
    /// If one message was posted before another was begun, it has the lower number. So a reader
    /// that notes `sequence` first, and then takes only lower numbers, sees causes before effects.
    pub fn post(&self, slot: usize, tid: i32) -> u32 {
        let posted = (tid as u32) << 2 | POSTED;
        // SAFETY: the caller has claimed the slot.
        unsafe { (*self.message(slot)).sequence = self.sequence.fetch_add(1, AcqRel) };
        self.state(slot).store(posted, Release);
        posted
    }

    pub fn state(&self, slot: usize) -> &AtomicU32 {
        &self.states[slot % SLOTS]
    }

    pub fn message(&self, slot: usize) -> *mut Message {
        self.slots[slot % SLOTS].get()
    }
}
