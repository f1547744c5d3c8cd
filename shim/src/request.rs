//! A call as its arguments give it, before anything is looked up.

use shmfault_engine::call::{Args, Layout};
use shmfault_engine::op::Op;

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
    /// Whether the first argument is the text of a symbolic link.
    pub has_link_text: bool,
    /// Whether the call asks, as `lstat` does, for a symbolic link itself.
    pub wants_link: bool,
}

/// How a call names what it acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Nothing that a fault could concern.
    Unrelated,
    /// See `Object::None`.
    Machine,
    Anonymous,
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
        Request {
            op,
            subject,
            args: Args::default(),
            answer,
            size_at: None,
            source: None,
            has_link_text: false,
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

    /// Whether the call can add or remove a name.
    #[inline(always)]
    pub fn changes_folder(&self) -> bool {
        match self.op {
            Op::Open => self.args.flags & libc::O_CREAT as u64 != 0,
            op => matches!(op, Op::Unlink | Op::Rename | Op::Mkdir),
        }
    }
}
