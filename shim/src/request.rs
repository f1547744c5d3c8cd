//! A call as its arguments give it, before anything is looked up.

use shmfault_engine::call::{Args, Layout};
use shmfault_engine::op::Op;

use crate::arch::Words;

/// `Args::offset` of a write at the descriptor's position.
pub const AT_POSITION: u64 = u64::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub op: Op,
    pub subject: Subject,
    pub args: Args,
    pub answer: Answer,
    /// The argument that holds the size, if the call may be given a smaller one.
    pub size_at: Option<usize>,
    /// For a call that gives a file a new name: the folder's descriptor, and the argument that holds
    /// the path that it has now.
    pub source: Option<(i32, usize)>,
    /// The arguments that hold only a pointer to what the call is about.
    pub indirect: Indirect,
    /// Whether the call asks, as `lstat` does, for a symbolic link itself.
    pub wants_link: bool,
}

/// What a call's arguments only point to. Each back end reads memory in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Indirect {
    None,
    /// This argument points to the flags.
    Flags(usize),
    /// This argument points to the offset, unless it is null.
    Offset(usize),
    /// The second and third arguments are an array of `iovec` and its length.
    Pieces,
}

/// Reads a word of the target's memory.
pub type ReadWord<'a> = &'a dyn Fn(usize) -> Option<usize>;

/// The address and length of each piece of a vectored write.
fn pieces<'a>(words: &Words, read: ReadWord<'a>) -> impl Iterator<Item = [usize; 2]> + use<'a> {
    const WORD: usize = size_of::<usize>();
    let [_, array, count, ..] = *words;
    // The kernel refuses more.
    let count = if count as u32 <= libc::UIO_MAXIOV as u32 { count as u32 as usize } else { 0 };
    let starts = (0..count).map(move |index| array.wrapping_add(index * 2 * WORD));
    starts.map_while(move |start| Some([read(start)?, read(start.wrapping_add(WORD))?]))
}

/// Makes a vectored write take at most `size` bytes. If not even its first piece fits, this returns
/// a shorter one, to which the caller has to point the second argument.
pub fn shorten_pieces(words: &mut Words, size: usize, read: ReadWord) -> Option<[usize; 2]> {
    let mut taken = 0;
    for (index, [address, len]) in pieces(words, read).enumerate() {
        if len > size - taken {
            words[2] = if taken == 0 { 1 } else { index };
            return (taken == 0).then_some([address, size]);
        }
        taken += len;
    }
    None
}

/// How a call names what it acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Nothing that a fault could concern.
    Unrelated,
    /// See `Object::None`.
    Machine,
    Anonymous,
    PrivateMemory,
    /// The argument `at` is a path, relative to the descriptor `folder`.
    Path {
        folder: i32,
        at: usize,
        form: PathForm,
    },
    Descriptor(i32),
    /// The first argument.
    Key,
    Id(i32),
    /// A place in the kernel's table of System V objects.
    Index(i32),
    /// `Args::address`, and `Args::size` bytes from there.
    Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathForm {
    Plain,
    /// If it is empty, the descriptor itself is meant.
    MayBeEmpty,
    /// The call replaces part of it, as `mkstemp` does.
    Template,
    /// A name for `shm_open`.
    Memory,
    /// A name for `sem_open`.
    Semaphore,
    /// A name for `mq_open`.
    Queue,
}

/// The structure that a call fills in.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub layout: Layout,
    /// The argument that points to it.
    pub at: usize,
    pub len: usize,
}

impl Request {
    #[inline(always)]
    pub fn new(op: Op, subject: Subject) -> Request {
        let answer = Answer { layout: Layout::None, at: 0, len: 0 };
        let is_posix_name = matches!(
            subject,
            Subject::Path { form: PathForm::Memory | PathForm::Semaphore | PathForm::Queue, .. }
        );
        Request {
            op,
            subject,
            args: Args { is_posix_name: is_posix_name.into(), ..Args::default() },
            answer,
            size_at: None,
            source: None,
            indirect: Indirect::None,
            wants_link: false,
        }
    }

    /// Takes a C `int`, whose upper half is undefined.
    #[inline(always)]
    pub fn flags(mut self, flags: usize) -> Request {
        self.args.flags |= u64::from(flags as u32);
        self
    }

    #[inline(always)]
    pub fn prot(mut self, prot: usize) -> Request {
        self.args.flags |= u64::from(prot as u32) << shmfault_engine::op::PROT_SHIFT;
        self
    }

    #[inline(always)]
    pub fn cmd(mut self, cmd: i32) -> Request {
        self.args.cmd = cmd;
        self
    }

    #[inline(always)]
    pub fn size(mut self, size: usize) -> Request {
        self.args.size = size as u64;
        self
    }

    #[inline(always)]
    pub fn offset(mut self, offset: usize) -> Request {
        self.args.offset = offset as u64;
        self
    }

    #[inline(always)]
    pub fn address(mut self, address: usize) -> Request {
        self.args.address = address as u64;
        self
    }

    #[inline(always)]
    pub fn fills(mut self, layout: Layout, at: usize) -> Request {
        self.answer = Answer { layout, at, len: layout.size() };
        self
    }

    /// Takes the flags of a call that knows `AT_SYMLINK_NOFOLLOW`.
    #[inline(always)]
    pub fn link_flags(mut self, flags: usize) -> Request {
        self.wants_link = flags as i32 & libc::AT_SYMLINK_NOFOLLOW != 0;
        self
    }

    /// Whether the call goes on through a symbolic link that is the last part of its path.
    #[inline(always)]
    pub fn follows_last_link(&self) -> bool {
        const ONLY_NEW: i32 = libc::O_CREAT | libc::O_EXCL;
        let flags = self.args.flags as i32;
        match self.op {
            Op::Open => flags & libc::O_NOFOLLOW == 0 && flags & ONLY_NEW != ONLY_NEW,
            Op::Unlink | Op::Rename | Op::Mkdir => false,
            _ => !self.wants_link,
        }
    }

    /// Whether a call on a path can change nothing, by itself or by the descriptor that it gives.
    #[inline(always)]
    pub fn only_reads(&self) -> bool {
        const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
        match self.op {
            Op::Open => self.args.flags as i32 & WRITING == 0,
            op => matches!(op, Op::Fstat | Op::Statfs | Op::Access),
        }
    }

    /// Reads what the arguments only point to. `None` if the kernel will refuse them.
    pub fn follow_pointers(&mut self, words: &Words, read: ReadWord) -> Option<()> {
        match self.indirect {
            Indirect::None => {}
            Indirect::Flags(at) => self.args.flags = u64::from(read(words[at])? as u32),
            Indirect::Offset(at) if words[at] == 0 => {}
            Indirect::Offset(at) => self.args.offset = read(words[at])? as u64,
            Indirect::Pieces => {
                let lengths = pieces(words, read).map(|[_, len]| len as u64);
                self.args.size = lengths.fold(0, u64::saturating_add);
            }
        }
        Some(())
    }

    /// The argument that holds the flags of a System V lookup.
    pub fn lookup_flags_at(&self) -> usize {
        if self.op == Op::Msgget { 1 } else { 2 }
    }
}
