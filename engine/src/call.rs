//! One call, in terms that do not depend on the symbol or system call that made it.

use crate::bytes;
use crate::op::{Family, Op, Traits};

/// Where POSIX shared memory lives.
pub const SHM_FOLDER: &str = "/dev/shm";
/// The name of [`SHM_FOLDER`] itself, as an object.
pub const FOLDER_NAME: &[u8] = b".";
/// What libc puts before the name of a named semaphore's file.
pub const SEMAPHORE_PREFIX: &[u8] = b"sem.";

pub const SHM_STAT: i32 = 13;
pub const SHM_INFO: i32 = 14;
pub const SHM_STAT_ANY: i32 = 15;

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub op: Op,
    pub object: Object<'a>,
    pub args: &'a Args,
}

/// What a call acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object<'a> {
    /// CPU accounting, or a question about System V as a whole.
    None,
    /// Shared memory with no name.
    Anonymous,
    /// Memory that is not shared. Only a limit on the number of mappings concerns it.
    Private,
    /// A path relative to /dev/shm.
    Name(&'a [u8]),
    /// Any other file, by its absolute path.
    Path(&'a [u8]),
    /// `id` is -1 until a call has found one.
    Segment {
        key: i32,
        id: i32,
    },
    Semaphores {
        key: i32,
        id: i32,
    },
    Queue {
        key: i32,
        id: i32,
    },
    /// A POSIX message queue, without its leading `/`.
    NamedQueue(&'a [u8]),
}

numbered! {
    /// The three sorts of System V object. Each has keys and ids of its own.
    Class;
    Segment,
    Semaphores,
    Queue,
}

impl Class {
    pub fn of(op: Op) -> Class {
        match op.family() {
            Family::Semaphores => Class::Semaphores,
            Family::Queue => Class::Queue,
            _ => Class::Segment,
        }
    }

    #[inline(always)]
    pub fn object(self, key: i32, id: i32) -> Object<'static> {
        match self {
            Class::Segment => Object::Segment { key, id },
            Class::Semaphores => Object::Semaphores { key, id },
            Class::Queue => Object::Queue { key, id },
        }
    }
}

/// The numbers of a call. Those that it does not have are zero.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Args {
    /// See [`crate::op::PROT_SHIFT`].
    pub flags: u64,
    /// The size asked for; else, on a segment, the segment's.
    pub size: u64,
    pub offset: u64,
    pub address: u64,
    /// Of the descriptor's or the mapping's file, or of the file that gets a new name.
    pub inode: u64,
    /// The command of `shmctl` and `semctl`, or whose CPU time is asked for.
    pub cmd: i32,
    /// The descriptor, if the call takes one.
    pub fd: i32,
    /// Not zero if the name was given to `shm_open`, `sem_open` or their kin, and not as a path.
    pub is_posix_name: u32,
    /// Not zero if `size` is only the most that the call may write, as with `sendfile`.
    pub is_upper_bound: u32,
}

numbered! {
    /// The C type of the structure that a call fills in. The supervisor edits it where it lies.
    Layout;
    None,
    Segment,
    Semaphores,
    SegmentLimits,
    SemaphoreLimits,
    Stat,
    Statx,
    Statfs,
    Statvfs,
    Sysinfo,
    /// Up to three doubles.
    Loadavg,
    Rusage,
    Tms,
    Timespec,
}

impl Layout {
    pub const fn size(self) -> usize {
        match self {
            Layout::None => 0,
            Layout::Segment => size_of::<libc::shmid_ds>(),
            Layout::Semaphores => size_of::<libc::semid_ds>(),
            Layout::SegmentLimits => size_of::<SegmentLimits>(),
            Layout::SemaphoreLimits => size_of::<libc::seminfo>(),
            Layout::Stat => size_of::<libc::stat>(),
            Layout::Statx => size_of::<libc::statx>(),
            Layout::Statfs => size_of::<libc::statfs>(),
            Layout::Statvfs => size_of::<libc::statvfs>(),
            Layout::Sysinfo => size_of::<libc::sysinfo>(),
            Layout::Loadavg => size_of::<[f64; 3]>(),
            Layout::Rusage => size_of::<libc::rusage>(),
            Layout::Tms => size_of::<libc::tms>(),
            Layout::Timespec => size_of::<libc::timespec>(),
        }
    }
}

/// Room for a structure of any [`Layout`].
pub type Answer = [u64; 32];

const _: () = {
    let mut index = 0;
    while index < Layout::ALL.len() {
        assert!(Layout::ALL[index].size() <= size_of::<Answer>());
        index += 1;
    }
};

/// `struct shminfo`, which the libc crate lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct SegmentLimits {
    pub shmmax: u64,
    pub shmmin: u64,
    pub shmmni: u64,
    pub shmseg: u64,
    pub shmall: u64,
    reserved: [u64; 4],
}

/// Who makes a call.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub step: u16,
    /// The file name that the program was started by, and that of the file that really runs:
    /// `python3` and `python3.11`. An `exe` selector may give either.
    pub exe: [&'a [u8]; 2],
}

/// A call's value, or its errno.
pub type CallResult = Result<i64, i32>;

impl Call<'_> {
    #[inline(always)]
    pub fn has_any_flag(&self, flags: i32) -> bool {
        self.args.flags & u64::from(flags as u32) != 0
    }

    /// Whether it is a lookup that makes its object if there is none.
    pub fn may_create(&self) -> bool {
        match self.op {
            Op::Open | Op::MqOpen => self.has_any_flag(libc::O_CREAT),
            op if op.is(Traits::LOOKUP) => {
                self.object.is_private() || self.has_any_flag(libc::IPC_CREAT)
            }
            _ => false,
        }
    }

    /// Whether it names its file by a descriptor or an address, and not by a path.
    pub fn is_by_handle(&self) -> bool {
        self.args.inode != 0 && self.op != Op::Rename || self.op.family() == Family::Mapping
    }
}

impl Object<'_> {
    /// The class, key and id of a System V object.
    #[inline(always)]
    pub fn system_v(&self) -> Option<(Class, i32, i32)> {
        match *self {
            Object::Segment { key, id } => Some((Class::Segment, key, id)),
            Object::Semaphores { key, id } => Some((Class::Semaphores, key, id)),
            Object::Queue { key, id } => Some((Class::Queue, key, id)),
            _ => None,
        }
    }

    /// Identifies the object in [`crate::region::Live::own`]. Never zero.
    #[inline(always)]
    pub fn fingerprint(&self) -> u64 {
        let hash = match (*self, self.system_v()) {
            (_, Some((class, key, id))) => {
                bytes::mix(!(class as u64), u64::from(key as u32) << 32 | u64::from(id as u32))
            }
            (Object::Name(name), _) => bytes::hash(name),
            (Object::NamedQueue(name), _) => !bytes::hash(name),
            _ => 0,
        };
        hash | 1
    }

    /// Whether its key is `IPC_PRIVATE`, which no lookup finds.
    pub fn is_private(&self) -> bool {
        matches!(self.system_v(), Some((_, libc::IPC_PRIVATE, _)))
    }

    /// Whether it is a thing that some program created, and so may belong to someone else.
    #[inline]
    pub fn has_owner(&self) -> bool {
        match *self {
            Object::Name(name) => !matches!(name, [b'.']),
            Object::None | Object::Anonymous | Object::Private | Object::Path(_) => false,
            _ => true,
        }
    }
}
