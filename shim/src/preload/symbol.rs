//! The real functions behind the hooks.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use libc::{c_int, c_long};
use shmfault_engine::call::CallResult;

use crate::arch::Words;
use crate::sys;

/// The next definition of a hooked symbol: libc's, or another preload's. It is an atomic pointer
/// and not a `Once`, on which a signal handler could deadlock.
pub struct Symbol {
    /// Ends in a NUL.
    name: &'static str,
    address: AtomicUsize,
}

impl Symbol {
    pub const fn new(name: &'static str) -> Symbol {
        Symbol { name, address: AtomicUsize::new(0) }
    }

    pub fn name(&self) -> &'static str {
        self.name.trim_end_matches('\0')
    }

    #[inline(always)]
    pub fn is_resolved(&self) -> bool {
        self.address.load(Relaxed) != 0
    }

    /// Zero until it is resolved.
    pub fn address(&self) -> usize {
        self.address.load(Relaxed)
    }

    /// Gives it an address, unless it has one. A later lookup may find a detour to the hook itself.
    pub fn settle(&self, address: usize) {
        let _ = self.address.compare_exchange(0, address, Relaxed, Relaxed);
    }

    /// Looks the symbol up. That erases a pending `dlerror`, so it is done when the shim loads,
    /// unless another library's constructor calls the hook before then.
    #[cold]
    #[inline(never)]
    pub fn resolve(&self) -> bool {
        if self.is_resolved() {
            return true;
        }
        let errno = errno();
        // SAFETY: the name ends in a NUL.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()) } as usize;
        if address == 0 {
            // SAFETY: no precondition. It clears the error, which is not the target's.
            unsafe { libc::dlerror() };
        }
        set_errno(errno);
        self.settle(address);
        self.is_resolved()
    }

    /// Calls the real function.
    ///
    /// # Safety
    /// `words` are arguments that it may be called with.
    #[inline(always)]
    pub unsafe fn call(&self, words: Words) -> usize {
        let [a, b, c, d, e, f] = words;
        match self.address.load(Relaxed) {
            // SAFETY: the caller's promise.
            0 => unsafe { call_unresolved(self, &[a, b, c, d, e, f]) },
            address => {
                type Function =
                    unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
                // SAFETY: the caller's promise; see `Words`.
                unsafe { core::mem::transmute::<usize, Function>(address)(a, b, c, d, e, f) }
            }
        }
    }
}

/// # Safety
/// As for [`Symbol::call`].
#[cold]
#[inline(never)]
unsafe fn call_unresolved(symbol: &Symbol, words: &Words) -> usize {
    if !symbol.resolve() {
        return Convention::Long.fail(libc::ENOSYS);
    }
    // SAFETY: the caller's promise.
    unsafe { symbol.call(*words) }
}

/// What a handler passes a call on to. Only a hook makes one, and hands it over together with the
/// target's arguments. A handler passes those on, or replaces some by live values of the same type.
#[derive(Clone, Copy)]
pub enum Real {
    Function(&'static Symbol),
    /// As `syscall()` makes it.
    SystemCall(c_long),
    /// One of the old `stat` functions, whose first argument is a version. A new glibc has them for
    /// old programs but hides them from `dlsym`; then the system call serves, with these flags.
    Versioned(&'static Symbol, OldStat),
}

#[derive(Clone, Copy)]
pub enum OldStat {
    Descriptor,
    Path(c_int),
    At,
}

impl Real {
    /// Whether calling it takes no lookup.
    #[inline(always)]
    pub fn is_at_hand(self) -> bool {
        !matches!(self, Real::Function(symbol) if !symbol.is_resolved())
    }

    /// For a handler that ends with the real call. It calls and does not jump, so that a detour
    /// further on sees that the shim has been here.
    #[inline(always)]
    pub fn pass_on(self, words: Words) -> usize {
        core::hint::black_box(self.call(words))
    }

    #[inline(always)]
    pub fn call(self, words: Words) -> usize {
        let [_, a, b, c, d, _] = words;
        // SAFETY: see the type's comment.
        let call = |symbol: &Symbol| unsafe { symbol.call(words) };
        match self {
            Real::Function(symbol) => call(symbol),
            Real::SystemCall(number) => system_call(number, words),
            Real::Versioned(symbol, _) if symbol.is_resolved() => call(symbol),
            Real::Versioned(_, OldStat::Descriptor) => {
                system_call(libc::SYS_fstat, [a, b, 0, 0, 0, 0])
            }
            Real::Versioned(_, OldStat::Path(flags)) => system_call(
                libc::SYS_newfstatat,
                [libc::AT_FDCWD as usize, a, b, flags as usize, 0, 0],
            ),
            Real::Versioned(_, OldStat::At) => {
                system_call(libc::SYS_newfstatat, [a, b, c, d, 0, 0])
            }
        }
    }
}

pub static NEXT_SYSCALL: Symbol = Symbol::new("syscall\0");

#[inline(never)]
fn system_call(number: c_long, words: Words) -> usize {
    type Function = unsafe extern "C" fn(c_long, ...) -> usize;
    let [a, b, c, d, e, f] = words;
    // SAFETY: the target asked for this very call, and the address is that of `syscall`.
    unsafe {
        match NEXT_SYSCALL.address.load(Relaxed) {
            0 => sys::call(number, words).unwrap_or_else(|errno| Convention::Long.fail(errno)),
            address => core::mem::transmute::<usize, Function>(address)(number, a, b, c, d, e, f),
        }
    }
}

/// How a function reports failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Convention {
    /// An `int` of -1, and `errno`.
    Int,
    /// A whole word of -1, and `errno`: `ssize_t`, `MAP_FAILED`.
    Long,
    /// A null pointer or a count of 0, and `errno`.
    Zero,
    /// The error is the value, and `errno` stays.
    Code,
}

impl Convention {
    #[inline(always)]
    pub fn read(self, value: usize) -> CallResult {
        match (self, value as i32) {
            (Convention::Int, -1) => Err(errno()),
            (Convention::Int, value) | (Convention::Code, value @ 0) => Ok(value.into()),
            (Convention::Code, code) => Err(code),
            (Convention::Long, _) if value == usize::MAX => Err(errno()),
            (Convention::Zero, _) if value == 0 => Err(errno()),
            _ => Ok(value as i64),
        }
    }

    #[inline(always)]
    pub fn fail(self, errno: i32) -> usize {
        if self == Convention::Code {
            return errno as usize;
        }
        set_errno(errno);
        if self == Convention::Zero { 0 } else { usize::MAX }
    }
}

#[inline(always)]
pub fn errno() -> i32 {
    // SAFETY: libc gives each thread a valid location.
    unsafe { *libc::__errno_location() }
}

#[inline(always)]
pub fn set_errno(errno: i32) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}
