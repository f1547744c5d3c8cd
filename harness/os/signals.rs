//! Signal masks and signal descriptors.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};

use super::check;
use super::process::Status;

/// A set of signals as the kernel has it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signals(pub u64);

impl Signals {
    pub const ALL: Signals = Signals(u64::MAX);

    pub fn of(signals: &[i32]) -> Signals {
        Signals(signals.iter().fold(0, |set, signal| set | 1 << (signal - 1)))
    }

    pub fn without(self, signals: &[i32]) -> Signals {
        Signals(self.0 & !Signals::of(signals).0)
    }

    pub fn contains(self, signal: i32) -> bool {
        self.0 >> (signal - 1) & 1 != 0
    }

    /// Makes these the blocked signals of this thread, and returns those that were.
    pub fn set_blocked(self) -> Signals {
        let mut before = 0;
        let _ = shmfault_shim::sys::swap_signal_mask(&self.0, &mut before);
        Signals(before)
    }
}

/// The signals that do nothing unless they are handled.
const IGNORED_BY_DEFAULT: [i32; 4] = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];

/// The signals that a thread would drop, if it were not traced.
pub fn ignored(status: &Status) -> Signals {
    let by_default = Signals::of(&IGNORED_BY_DEFAULT).0 & !status.signals("SigCgt").0;
    Signals(by_default | status.signals("SigIgn").0)
}

/// Takes `signal` if it is waiting for this process, which has it blocked.
pub fn take_pending(signal: i32) -> bool {
    let set = Signals::of(&[signal]);
    let now = shmfault_shim::sys::to_timespec(0);
    // SAFETY: the set and the time are valid for the call, and no details are asked for.
    unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, &set.0, 0, &now, 8) == i64::from(signal) }
}

/// Whether `signal` would end the process or thread `id`, which neither handles, ignores nor blocks it.
pub fn would_end(id: i32, signal: i32) -> bool {
    let stops = [libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
    let is_spared = |status: Status| {
        ["SigCgt", "SigIgn", "SigBlk"].iter().any(|line| status.signals(line).contains(signal))
    };
    !IGNORED_BY_DEFAULT.contains(&signal)
        && !stops.contains(&signal)
        && !Status::of(id).is_some_and(is_spared)
}

/// Whether a process is inside a handler of SIGSEGV or, if it is a zombie, exited from one. The
/// kernel blocks the signal there. A program that blocks it by itself blocks others too.
pub fn is_handling_segfault(pid: i32) -> bool {
    let blocked = Status::of(pid).map(|status| status.signals("SigBlk")).unwrap_or_default();
    blocked.contains(libc::SIGSEGV) && !blocked.contains(libc::SIGTERM)
}

/// Receives signals that are blocked.
pub struct SignalFd(File);

impl SignalFd {
    pub fn new(signals: Signals) -> io::Result<SignalFd> {
        // SAFETY: the set is valid for the call, and the descriptor is new.
        unsafe {
            let fd = check(libc::syscall(
                libc::SYS_signalfd4,
                -1,
                &signals.0,
                8,
                libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
            ))?;
            Ok(SignalFd(File::from_raw_fd(fd as i32)))
        }
    }

    pub fn next(&mut self) -> Option<libc::signalfd_siginfo> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        self.0.read_exact(&mut bytes).ok()?;
        // SAFETY: the structure is plain numbers.
        Some(unsafe { std::mem::transmute::<[u8; _], libc::signalfd_siginfo>(bytes) })
    }
}

impl AsFd for SignalFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
