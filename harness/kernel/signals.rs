//! Signal masks and signal descriptors.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};

use super::check;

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

/// Whether `signal` would end the process or thread `id`, which neither handles, ignores nor blocks it.
pub fn would_end(id: i32, signal: i32) -> bool {
    use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
    let is_harmless = matches!(
        signal,
        SIGCHLD | SIGCONT | SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU | SIGURG | SIGWINCH
    );
    let is_spared = |status: super::process::Status| {
        ["SigCgt", "SigIgn", "SigBlk"]
            .iter()
            .any(|line| status.numbers(line, 16).any(|set| Signals(set).contains(signal)))
    };
    !is_harmless && !super::process::Status::of(id).is_some_and(is_spared)
}

/// Whether a process is inside a handler of SIGSEGV or, if it is a zombie, exited from one. The
/// kernel blocks the signal there. A program that blocks it by itself blocks others too.
pub fn is_handling_segfault(pid: i32) -> bool {
    let blocked =
        super::process::Status::of(pid).and_then(|status| status.numbers("SigBlk", 16).next());
    blocked
        .map(Signals)
        .is_some_and(|blocked| blocked.contains(libc::SIGSEGV) && !blocked.contains(libc::SIGTERM))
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
