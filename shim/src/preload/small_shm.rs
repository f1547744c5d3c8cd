//! The shim's part in a small /dev/shm. The supervisor keeps the account, and needs help with three
//! things: to look before a process can hide an overflow, to know that a SIGBUS has been felt, and
//! to see the writes that libc makes inside itself.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use libc::{
    BUS_ADRERR, O_ACCMODE, O_RDONLY, S_IFMT, S_IFREG, SIG_DFL, SIG_IGN, SIG_UNBLOCK, SIGBUS,
    STDERR_FILENO,
};
use shmfault_engine::message::{Change, Message};
use shmfault_engine::plan::Features;

use super::run::Run;
use super::symbol::{Real, Symbol};
use super::{fresh, mail, mappings, pointers};
use crate::arch::Words;
use crate::sys;

/// The run, if this process may have touched more than there is.
#[inline(always)]
fn run_at_risk() -> Option<Run> {
    Run::current()
        .filter(|run| run.live.overcommitted.load(Relaxed) != 0 && mappings::were_ever_any())
}

/// Raises the SIGBUS that this process would have got on a real small /dev/shm, if there is one.
#[inline]
pub extern "C" fn check_room() {
    let Some(run) = run_at_risk() else { return };
    let Change::Bus(address) = mail::send(run, Message::CheckRoom) else { return };
    raise_bus_error(address);
}

#[cold]
fn raise_bus_error(address: u64) {
    // The kernel's own SIGBUS kills a thread that blocks or ignores it.
    let bus = 1_u64 << (SIGBUS - 1);
    let mut blocked = 0_u64;
    let (unblock, old) = (&raw const bus as usize, &raw mut blocked as usize);
    // SAFETY: both sets are valid for the call, which only reads the mask.
    let _ = unsafe { sys::call(libc::SYS_rt_sigprocmask, [0, 0, old, 8]) };
    replace_handler(|handler| (handler == SIG_IGN || blocked & bus != 0).then_some(SIG_DFL));
    // A `siginfo_t` begins with the signal, an errno, the code, padding and the address.
    let mut details = [0_u64; 16];
    (details[0], details[1], details[2]) = (SIGBUS as u64, BUS_ADRERR as u64, address);
    let to_self =
        [sys::pid() as usize, sys::tid() as usize, SIGBUS as usize, &raw const details as usize];
    // SAFETY: the set and the details are valid for the calls.
    unsafe {
        let _ = sys::call(libc::SYS_rt_sigprocmask, [SIG_UNBLOCK as usize, unblock, 0, 8]);
        let _ = sys::call(libc::SYS_rt_tgsigqueueinfo, to_self);
    }
}

/// Like [`check_room`], for calls that are too frequent to ask the supervisor each time.
#[inline(always)]
pub fn check_room_cheaply() {
    let is_low =
        |run: Run| sys::free_blocks(c"/dev/shm") < Ok(run.live.least_free_blocks.load(Relaxed));
    if run_at_risk().is_some_and(is_low) {
        check_room();
    }
}

/// The handler of `fflush`.
pub fn flush(real: Real, words: Words) -> usize {
    check_room_cheaply();
    real.pass_on(words)
}

/// The handler of `_exit`.
pub fn exit(real: Real, words: Words) -> usize {
    check_room();
    real.pass_on(words)
}

/// The program's own handler of SIGBUS, while [`on_bus_error`] stands in for it.
static HANDLER: AtomicUsize = AtomicUsize::new(0);

extern "C" fn on_bus_error(signal: i32, details: usize, context: usize) {
    if let Some(run) = Run::current() {
        mail::send(run, Message::BusError);
    }
    type Handler = extern "C" fn(i32, usize, usize);
    // SAFETY: it is the program's handler, and gets what the kernel gave to this one.
    unsafe {
        core::mem::transmute::<usize, Handler>(HANDLER.load(Relaxed))(signal, details, context)
    };
}

/// The handler of `sigaction` and `signal`. The program sees only its own handler of SIGBUS.
pub fn set_handler(real: Real, words: Words) -> usize {
    if words[0] as i32 != SIGBUS || !Run::current().is_some_and(|run| run.has(Features::SMALL_SHM))
    {
        return real.pass_on(words);
    }
    // A SIGBUS that is owed goes to the handler that was there at the touch.
    check_room();
    let stand_in = on_bus_error as *const () as usize;
    replace_handler(|handler| (handler == stand_in).then(|| HANDLER.load(Relaxed)));
    let result = real.call(words);
    replace_handler(|handler| {
        let is_the_programs = handler > SIG_IGN && handler != stand_in;
        is_the_programs.then(|| {
            HANDLER.store(handler, Relaxed);
            stand_in
        })
    });
    result
}

fn replace_handler(choose: impl FnOnce(usize) -> Option<usize>) {
    let Ok(mut action) = sys::signal_action(SIGBUS) else { return };
    let Some(handler) = choose(action.handler) else { return };
    action.handler = handler;
    // SAFETY: only the handler changes, to one that can be called in the same way.
    let _ = unsafe {
        sys::call(libc::SYS_rt_sigaction, [SIGBUS as usize, &raw const action as usize, 0, 8])
    };
}

/// Has the tracer watch this process's writes, if libc could write to /dev/shm through `fd`.
pub fn before_hidden_writes(fd: i32) {
    let Some(run) = Run::current().filter(|run| run.has(Features::HIDDEN_WRITES)) else { return };
    if let Ok(status) = sys::descriptor_status(fd)
        && status.st_dev == run.plan.head.shm_device
        && status.st_mode & S_IFMT == S_IFREG
        && sys::descriptor_flags(fd).is_ok_and(|flags| flags as i32 & O_ACCMODE != O_RDONLY)
    {
        mail::send(run, Message::TraceWrites { inode: status.st_ino });
    }
}

/// For what `fopen` and `fdopen` return.
#[inline(always)]
pub fn opened_stream(stream: usize) -> usize {
    if stream != 0 && Run::current().is_some_and(|run| run.has(Features::HIDDEN_WRITES)) {
        before_hidden_writes(fresh::descriptor_of(stream));
    }
    stream
}

/// The handler of `dup2`, which can put a file behind the standard streams.
pub fn duplicate(real: Real, words: Words) -> usize {
    let result = real.call(words);
    if (1..=STDERR_FILENO).contains(&(result as i32)) {
        before_hidden_writes(result as i32);
    }
    result
}

/// The handler of `aio_write`, whose request begins with the descriptor.
pub fn write_later(real: Real, words: Words) -> usize {
    pointers::word(words[0]).inspect(|start| before_hidden_writes(*start as i32));
    real.pass_on(words)
}

/// The handler of `dprintf`. It returns the function to jump to.
pub extern "C" fn print_to(next: &Symbol, _caller: usize, fd: i32) -> usize {
    before_hidden_writes(fd);
    next.resolve();
    next.address()
}
