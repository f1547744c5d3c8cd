//! What a target and the supervisor say to each other.
//!
//! Each direction has an enum: [`Message`] and [`Reply`]. They travel in an [`Envelope`], which is
//! plain numbers throughout, because a target may write anything into the shared region.

use crate::bytes::{copy, until_nul};
use crate::call::{Answer, Args, Call, CallResult, Class, Object};
use crate::op::Op;

/// The longest name or path that a call may have and still be seen, with its NUL.
pub const MAX_TEXT: usize = 1024;

/// The index of a fault in its scenario, which is also that of its rule.
pub type FaultIndex = u16;

/// From a target. The sender of a question waits for a [`Reply`]; that of a note does not.
#[derive(Clone, Copy, Debug)]
pub enum Message<'a> {
    /// A note: the call was made.
    Record {
        call: Call<'a>,
        result: CallResult,
        fault: Option<FaultIndex>,
    },
    /// A note. A tally counts only if this was seen, as a target may have written over it.
    Fired {
        fault: FaultIndex,
    },
    /// A note: the sender is about to get this signal from a fault, so its death is no crash.
    Signalled {
        signal: i32,
    },
    /// A note: the shim has loaded.
    Hello,
    /// A note: the process `pid` is about to become the program at `path`, of the sort `program`.
    Exec {
        pid: i32,
        path: &'a [u8],
        program: u8,
    },
    /// A note: the last `Exec` did not happen.
    ExecFailed,
    /// A note: the process has more mappings than the shim can follow.
    TooManyMappings,
    /// A note: a child of the sender has died of a signal. `pid` is 0 if it is not known.
    ChildDied {
        pid: i32,
        signal: i32,
    },
    /// Is the call's object someone else's?
    IsForeign(Call<'a>),
    Before(Call<'a>),
    After {
        call: Call<'a>,
        result: CallResult,
    },
    /// A call that picks its own name, such as `mkstemp`, has created this file in /dev/shm.
    Created {
        name: &'a [u8],
    },
    /// May the call's object be entered or executed?
    Enter(Call<'a>),
    /// This descriptor, which stands in for /proc text, is being read from the start.
    Rewind {
        fd: i32,
    },
    /// Has the sender touched more of /dev/shm than there is?
    CheckRoom,
    /// The sender's handler of SIGBUS is about to run.
    BusError,
    Fork,
    /// The sender or its child is about to become the program at `path`, which needs the tracer.
    TraceNextProgram {
        path: &'a [u8],
    },
    /// libc is going to write to this file in /dev/shm from inside itself, which only the tracer sees.
    TraceWrites {
        inode: u64,
    },
    /// Records with the envelope's `frames` will follow.
    Stack,
    /// Which of its process's calls under this fault is the sender about to make?
    Ordinal {
        fault: FaultIndex,
    },
}

/// From the supervisor. `Path` is how a path is held.
#[derive(Clone, Copy, Debug)]
pub struct Reply<Path> {
    pub change: Change<Path>,
    /// A fault that fired.
    pub fault: Option<FaultIndex>,
}

/// How a call is to differ from what the target asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<Path> {
    None,
    Fail(i32),
    /// Return this in place of the call's own result.
    Return(i64),
    Path(Path),
    Key(i32),
    /// Of a System V lookup.
    Flags(i32),
    /// Write only this many bytes.
    Size(u64),
    /// The thread has used memory that was not there. It is to get SIGBUS at this address.
    Bus(u64),
}

impl<Path> Reply<Path> {
    pub const NOTHING: Self = Reply { change: Change::None, fault: None };
}

impl<Path> Change<Path> {
    pub fn is_none(&self) -> bool {
        matches!(self, Change::None)
    }

    /// The result that the target is to see in place of the kernel's.
    pub fn result(&self) -> Option<CallResult> {
        match *self {
            Change::Fail(errno) => Some(Err(errno)),
            Change::Return(value) => Some(Ok(value)),
            _ => None,
        }
    }
}

impl Message<'_> {
    #[inline(always)]
    pub fn is_question(&self) -> bool {
        use Message::*;
        !matches!(
            self,
            Record { .. }
                | Fired { .. }
                | Signalled { .. }
                | Hello
                | Exec { .. }
                | ExecFailed
                | TooManyMappings
                | ChildDied { .. }
        )
    }
}

/// Return addresses, innermost first and the shim's own among them; then zeroes.
pub type Frames = [u64; 16];

/// Who sends a message.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sender {
    pub pid: i32,
    pub tid: i32,
    pub step: u16,
    /// As [`crate::call::Caller::exe`], padded with NULs.
    pub exe: [[u8; 64]; 2],
}

impl Sender {
    pub fn caller(&self) -> crate::call::Caller<'_> {
        crate::call::Caller {
            step: self.step,
            exe: self.exe.each_ref().map(|name| until_nul(name)),
        }
    }
}

/// One slot of the mailbox: first a message, and then the reply to it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Envelope {
    pub sequence: u64,
    /// CLOCK_MONOTONIC, in nanoseconds.
    pub time: u64,
    pub sender: Sender,
    /// The number of the [`crate::call::Layout`] of `answer`.
    pub layout: u8,
    /// The structure that the call filled in, which the supervisor may edit.
    pub answer: Answer,
    pub frames: Frames,
    variant: u8,
    op: u8,
    object: u8,
    /// One more than the index, or zero.
    fault: u16,
    key: i32,
    id: i32,
    errno: i32,
    value: i64,
    args: Args,
    text_len: u32,
    text: [u8; MAX_TEXT],
}

impl Envelope {
    #[inline(never)]
    pub fn put(&mut self, message: &Message) {
        use Message::*;
        let variant = match *message {
            Record { call, result, fault } => self.put_fault(fault).put_call(&call, result).tag(0),
            Fired { fault } => self.put_fault(Some(fault)).tag(1),
            Signalled { signal } => self.put_value(signal.into()).tag(2),
            Hello => 3,
            Exec { pid, path, program } => {
                self.id = pid;
                self.put_value(program.into()).put_text(path).tag(4)
            }
            ExecFailed => 5,
            TooManyMappings => 6,
            ChildDied { pid, signal } => {
                self.id = pid;
                self.put_value(signal.into()).tag(7)
            }
            IsForeign(call) => self.put_call(&call, Ok(0)).tag(8),
            Before(call) => self.put_call(&call, Ok(0)).tag(9),
            After { call, result } => self.put_call(&call, result).tag(10),
            Created { name } => self.put_text(name).tag(11),
            Enter(call) => self.put_call(&call, Ok(0)).tag(12),
            Rewind { fd } => self.put_value(fd.into()).tag(13),
            CheckRoom => 14,
            BusError => 15,
            Fork => 16,
            TraceNextProgram { path } => self.put_text(path).tag(17),
            TraceWrites { inode } => self.put_value(inode as i64).tag(18),
            Stack => 19,
            Ordinal { fault } => self.put_fault(Some(fault)).tag(20),
        };
        self.variant = variant;
    }

    /// `None` if a target has written nonsense.
    pub fn message(&self) -> Option<Message<'_>> {
        use Message::*;
        let result = if self.errno == 0 { Ok(self.value) } else { Err(self.errno) };
        Some(match self.variant {
            0 => Record { call: self.call()?, result, fault: self.fault() },
            1 => Fired { fault: self.fault()? },
            2 => Signalled { signal: self.value as i32 },
            3 => Hello,
            4 => Exec { pid: self.id, path: self.text(), program: self.value as u8 },
            5 => ExecFailed,
            6 => TooManyMappings,
            7 => ChildDied { pid: self.id, signal: self.value as i32 },
            8 => IsForeign(self.call()?),
            9 => Before(self.call()?),
            10 => After { call: self.call()?, result },
            11 => Created { name: self.text() },
            12 => Enter(self.call()?),
            13 => Rewind { fd: self.value as i32 },
            14 => CheckRoom,
            15 => BusError,
            16 => Fork,
            17 => TraceNextProgram { path: self.text() },
            18 => TraceWrites { inode: self.value as u64 },
            19 => Stack,
            20 => Ordinal { fault: self.fault()? },
            _ => return None,
        })
    }

    pub fn put_reply(&mut self, reply: &Reply<impl AsRef<[u8]>>) {
        self.variant = match reply.change {
            Change::None => 0,
            Change::Fail(errno) => self.put_value(errno.into()).tag(1),
            Change::Return(value) => self.put_value(value).tag(2),
            Change::Path(ref path) => self.put_text(path.as_ref()).tag(3),
            Change::Key(key) => self.put_value(key.into()).tag(4),
            Change::Flags(flags) => self.put_value(flags.into()).tag(5),
            Change::Size(size) => self.put_value(size as i64).tag(6),
            Change::Bus(address) => self.put_value(address as i64).tag(7),
        };
        self.put_fault(reply.fault);
    }

    /// A new path is [`Envelope::text`].
    pub fn reply(&self) -> Reply<()> {
        let change = match self.variant {
            1 => Change::Fail(self.value as i32),
            2 => Change::Return(self.value),
            3 => Change::Path(()),
            4 => Change::Key(self.value as i32),
            5 => Change::Flags(self.value as i32),
            6 => Change::Size(self.value as u64),
            7 => Change::Bus(self.value as u64),
            _ => Change::None,
        };
        Reply { change, fault: self.fault() }
    }

    pub fn text(&self) -> &[u8] {
        &self.text[..(self.text_len as usize).min(MAX_TEXT - 1)]
    }

    /// Ends a chain of `put_` calls with the number of the variant that they spell.
    fn tag(&mut self, variant: u8) -> u8 {
        variant
    }

    fn put_value(&mut self, value: i64) -> &mut Self {
        self.value = value;
        self
    }

    fn put_text(&mut self, text: &[u8]) -> &mut Self {
        self.text_len = copy(&mut self.text[..MAX_TEXT - 1], text) as u32;
        self
    }

    fn put_fault(&mut self, fault: Option<FaultIndex>) -> &mut Self {
        self.fault = fault.map_or(0, |index| index.wrapping_add(1));
        self
    }

    fn fault(&self) -> Option<FaultIndex> {
        self.fault.checked_sub(1)
    }

    fn put_call(&mut self, call: &Call, result: CallResult) -> &mut Self {
        self.op = call.op as u8;
        self.args = *call.args;
        self.value = result.unwrap_or(-1);
        self.errno = result.err().unwrap_or(0);
        self.object = match call.object {
            Object::None => 0,
            Object::Anonymous => 1,
            Object::Private => 2,
            Object::Name(name) => self.put_text(name).tag(3),
            Object::Path(path) => self.put_text(path).tag(4),
            Object::NamedQueue(name) => self.put_text(name).tag(5),
            Object::Segment { .. } => 6,
            Object::Semaphores { .. } => 7,
            Object::Queue { .. } => 8,
        };
        if let Some((_, key, id)) = call.object.system_v() {
            self.key = key;
            self.id = id;
        }
        self
    }

    fn call(&self) -> Option<Call<'_>> {
        let object = match self.object {
            0 => Object::None,
            1 => Object::Anonymous,
            2 => Object::Private,
            3 => Object::Name(self.text()),
            4 => Object::Path(self.text()),
            5 => Object::NamedQueue(self.text()),
            class => Class::from_index(class - 6)?.object(self.key, self.id),
        };
        Some(Call { op: Op::from_index(self.op)?, object, args: &self.args })
    }
}
