//! Threads under ptrace. Only the thread that has seized one can act on it.

mod keys;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod registers;
mod step;

use std::io;

use libc::*;

pub use self::keys::{Key, has_keys};
pub use self::registers::{CALL_INSTRUCTION, Registers};
use super::process;
use super::signals::Signals;

/// What a call returns to a tracer when a signal has interrupted it, and it may be made again.
pub const RESTART_ERRNOS: std::ops::RangeInclusive<i32> = 512..=516;

const OPTIONS: c_int = PTRACE_O_TRACESECCOMP
    | PTRACE_O_TRACESYSGOOD
    | PTRACE_O_TRACEEXEC
    | PTRACE_O_TRACECLONE
    | PTRACE_O_TRACEFORK
    | PTRACE_O_TRACEVFORK
    | PTRACE_O_EXITKILL;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Thread(pub i32);

/// Why a thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// The seccomp filter has trapped a call.
    Trap,
    /// A call begins or ends, after [`Thread::resume_to_next_call_edge`].
    CallEdge,
    /// It has started a thread or a process.
    Child,
    Exec,
    /// It is ending, also by SIGKILL, and still has its memory.
    Exit,
    /// It is about to get this signal.
    Signal(i32),
    /// Its process has been stopped by this signal.
    Group(i32),
    /// It is new, has been interrupted, or its process has been continued.
    Other,
}

/// What `waitid` says of a child or a traced thread. It stays there until it is acted on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Stopped(Stop),
    Exited(i32),
    Killed(i32),
}

/// The `siginfo_t` of the signal that a thread is about to get.
pub struct SignalDetails([u64; size_of::<siginfo_t>() / 8]);

impl SignalDetails {
    fn code(&self) -> i32 {
        self.0[1] as i32
    }

    /// Whether no process has sent it.
    pub fn is_from_kernel(&self) -> bool {
        self.code() > 0
    }

    /// Of a fault.
    pub fn address(&self) -> u64 {
        self.0[2]
    }

    /// Of a SIGSEGV: the protection key that has caused it, if one has.
    pub fn key(&self) -> Option<Key> {
        const SEGV_PKUERR: i32 = 4;
        (self.code() == SEGV_PKUERR).then_some(Key(self.0[4] as u32))
    }
}

/// The next change of the thread `only`, or else of any. Fails if there is nothing left to wait for.
pub fn peek(only: Option<Thread>, blocks: bool) -> io::Result<Option<(Thread, Change)>> {
    wait(only, WEXITED | WNOWAIT | __WALL | if blocks { 0 } else { WNOHANG })
}

fn wait(only: Option<Thread>, flags: c_int) -> io::Result<Option<(Thread, Change)>> {
    let (kind, id) = only.map_or((P_ALL, 0), |thread| (P_PID, thread.0 as id_t));
    // SAFETY: the pointer is valid, and the kernel fills in these fields or leaves them zero. The
    // call is raw, as libc's would write to an `errno` that a starting child may share.
    let (code, tid, status) = unsafe {
        let mut details: siginfo_t = std::mem::zeroed();
        let arguments = [kind as usize, id as usize, &raw mut details as usize, flags as usize, 0];
        shmfault_shim::sys::call(SYS_waitid, arguments).map_err(io::Error::from_raw_os_error)?;
        (details.si_code, details.si_pid(), details.si_status())
    };
    let signal = status & 0xff;
    let change = match (code, status >> 8) {
        _ if tid == 0 => return Ok(None),
        (CLD_EXITED, _) => Change::Exited(status),
        (CLD_KILLED | CLD_DUMPED, _) => Change::Killed(status),
        (_, PTRACE_EVENT_SECCOMP) => Change::Stopped(Stop::Trap),
        (_, PTRACE_EVENT_EXEC) => Change::Stopped(Stop::Exec),
        (_, PTRACE_EVENT_EXIT) => Change::Stopped(Stop::Exit),
        (_, PTRACE_EVENT_STOP) if signal == SIGTRAP => Change::Stopped(Stop::Other),
        (_, PTRACE_EVENT_STOP) => Change::Stopped(Stop::Group(signal)),
        (_, 0) if signal == SIGTRAP | 0x80 => Change::Stopped(Stop::CallEdge),
        (_, 0) => Change::Stopped(Stop::Signal(signal)),
        _ => Change::Stopped(Stop::Child),
    };
    Ok(Some((Thread(tid), change)))
}

impl Thread {
    /// # Safety
    /// `address` and `data` must suit the request.
    unsafe fn request(self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: passed on to the caller.
        let done = unsafe {
            shmfault_shim::sys::call(SYS_ptrace, [request as usize, self.0 as usize, address, data])
        };
        done.map(drop).map_err(io::Error::from_raw_os_error)
    }

    /// For the requests that take only a number. They fail only if the thread has been killed.
    fn order(self, request: c_uint, number: i32) {
        // SAFETY: see above.
        let _ = unsafe { self.request(request, 0, number as usize) };
    }

    /// Traces it and all that it starts, without stopping it. They die if this process does.
    pub fn seize(self) -> io::Result<()> {
        // SAFETY: it takes a number.
        unsafe { self.request(PTRACE_SEIZE as _, 0, OPTIONS as usize) }
    }

    /// Has it, and all that it starts, come to [`Stop::Exit`].
    pub fn stop_at_exit(self) -> io::Result<()> {
        // SAFETY: it takes a number.
        unsafe { self.request(PTRACE_SETOPTIONS as _, 0, (OPTIONS | PTRACE_O_TRACEEXIT) as usize) }
    }

    /// The stop that it has come to, if that is still to be dealt with.
    pub fn current_stop(self) -> Option<Stop> {
        self.stop_by(WNOWAIT)
    }

    /// Leaves it at its stop, which [`peek`] then no longer reports.
    pub fn take_stop(self) -> Option<Stop> {
        self.stop_by(0)
    }

    fn stop_by(self, flags: c_int) -> Option<Stop> {
        match wait(Some(self), WSTOPPED | WNOHANG | __WALL | flags) {
            Ok(Some((_, Change::Stopped(stop)))) => Some(stop),
            _ => None,
        }
    }

    /// At [`Stop::CallEdge`]: whether the call begins. Linux says so from 5.3 on.
    pub fn is_at_call_start(self) -> bool {
        const PTRACE_EVENTMSG_SYSCALL_ENTRY: i32 = 1;
        self.other_id().is_ok_and(|message| message == PTRACE_EVENTMSG_SYSCALL_ENTRY)
    }

    pub fn resume(self, signal: i32) {
        self.order(PTRACE_CONT as _, signal);
    }

    pub fn resume_to_next_call_edge(self, signal: i32) {
        self.order(PTRACE_SYSCALL as _, signal);
    }

    /// Leaves it stopped with its process, until that is continued.
    pub fn listen(self) {
        self.order(PTRACE_LISTEN as _, 0);
    }

    pub fn interrupt(self) {
        self.order(PTRACE_INTERRUPT as _, 0);
    }

    pub fn release(self) {
        self.order(PTRACE_DETACH as _, 0);
    }

    /// Takes note of its end, which a traced process's parent then hears of.
    pub fn reap(self) {
        // SAFETY: it takes plain numbers, and no status is asked for.
        unsafe { waitpid(self.0, std::ptr::null_mut(), WNOHANG | __WALL) };
    }

    /// Waits for its next stop, which must be near. Fails if it ends instead.
    pub fn next_stop(self) -> io::Result<Stop> {
        // A blocking wait would never return for a dead first thread while others are left to reap.
        for attempt in 1u32.. {
            match peek(Some(self), false)? {
                Some((_, Change::Stopped(stop))) => return Ok(stop),
                Some(_) => break,
                None if attempt % 256 == 0 && process::has_ended(self.0) => break,
                None => std::thread::yield_now(),
            }
        }
        Err(io::Error::from_raw_os_error(ESRCH))
    }

    /// At [`Stop::Child`] the child, and at [`Stop::Exec`] the id that the thread had before.
    pub fn other_id(self) -> io::Result<i32> {
        let mut id: c_ulong = 0;
        // SAFETY: the request fills in a long.
        unsafe { self.request(PTRACE_GETEVENTMSG as _, 0, &raw mut id as usize) }?;
        Ok(id as i32)
    }

    /// # Safety
    /// `set` must be the register set `number`, in the kernel's layout.
    unsafe fn transfer<T>(self, request: c_uint, number: c_int, set: &mut T) -> io::Result<()> {
        let mut buffer = iovec { iov_base: (set as *mut T).cast(), iov_len: size_of::<T>() };
        // SAFETY: the kernel reads or fills in at most the buffer.
        unsafe { self.request(request, number as usize, &raw mut buffer as usize) }
    }

    /// Makes these the thread's blocked signals, and returns those that were.
    pub fn swap_blocked(self, signals: Signals) -> io::Result<Signals> {
        let before = self.blocked()?;
        self.set_blocked(signals).map(|()| before)
    }

    pub fn blocked(self) -> io::Result<Signals> {
        let mut signals = Signals::default();
        // SAFETY: the request fills in a set of eight bytes.
        unsafe { self.request(PTRACE_GETSIGMASK as _, 8, &raw mut signals.0 as usize) }?;
        Ok(signals)
    }

    pub fn set_blocked(self, signals: Signals) -> io::Result<()> {
        // SAFETY: the request reads a set of eight bytes.
        unsafe { self.request(PTRACE_SETSIGMASK as _, 8, &raw const signals.0 as usize) }
    }

    pub fn signal_details(self) -> io::Result<SignalDetails> {
        let mut details = SignalDetails([0; _]);
        // SAFETY: the request fills in a `siginfo_t`.
        unsafe { self.request(PTRACE_GETSIGINFO as _, 0, &raw mut details.0 as usize) }?;
        Ok(details)
    }

    /// Has the signal that it is stopped for look like the kernel's own for a fault at `address`.
    pub fn set_fault_details(self, signal: i32, code: i32, address: u64) -> io::Result<()> {
        // The number and errno, the code, and the address.
        let mut details = [0u64; size_of::<siginfo_t>() / 8];
        details[..3].copy_from_slice(&[signal as u64, code as u64, address]);
        // SAFETY: the request reads a `siginfo_t`.
        unsafe { self.request(PTRACE_SETSIGINFO as _, 0, details.as_ptr() as usize) }
    }

    /// Replaces a word of its code, and returns the one that was there.
    pub fn swap_code(self, address: usize, word: usize) -> io::Result<usize> {
        let before = self.code_at(address)?;
        // SAFETY: the request takes a word.
        unsafe { self.request(PTRACE_POKETEXT as _, address, word) }?;
        Ok(before)
    }

    fn code_at(self, address: usize) -> io::Result<usize> {
        let mut word = 0usize;
        // SAFETY: the request fills in a word.
        unsafe { self.request(PTRACE_PEEKTEXT as _, address, &raw mut word as usize) }?;
        Ok(word)
    }
}

/// Says why `ptrace` was refused for a thread, and the way out.
pub fn explain_refusal(tid: i32, error: &io::Error) -> String {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let is_traced =
        process::Status::of(tid).and_then(|it| it.id("TracerPid")).is_some_and(|it| it != 0);
    let cause = match scope.trim() {
        _ if is_traced => {
            "a debugger or strace has it already, and a process can have only one tracer"
        }
        "3" => "Yama forbids it until the next boot (kernel.yama.ptrace_scope=3)",
        "2" => "Yama keeps it for root; `sudo sysctl kernel.yama.ptrace_scope=1` allows it",
        _ => "a sandbox may forbid it. Docker takes `--cap-add SYS_PTRACE`",
    };
    format!("ptrace was refused ({error}): {cause}")
}
