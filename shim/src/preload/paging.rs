//! Makes a simulated /dev/shm run out at the touch of a page, as a real one does.
//!
//! While the files fit, nothing is done. Once they are larger than the file system, the pages that
//! do not exist yet are made inaccessible. The first touch of each comes here as a SIGSEGV; the
//! supervisor grants the page while there is room, and after that the thread gets SIGBUS.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use libc::*;
use shmfault_engine::mail::{Reply, Topic};

use super::mappings::{self, Entry};
use super::run::Run;
use super::symbol::{Convention, Real};
use super::{hooks, mail};
use crate::arch::{Words, page_size};
use crate::sys;

/// The states of a mapping.
pub const EXEMPT: u32 = 0;
pub const UNARMED: u32 = 1;
const ARMED: u32 = 2;

static HANDLING: AtomicBool = AtomicBool::new(false);

/// What the target believes is done on SIGSEGV.
struct Shadow(UnsafeCell<sigaction>);
// SAFETY: it is plain numbers. A race here is one in the target's own use of `sigaction`.
unsafe impl Sync for Shadow {}
// SAFETY: all zeroes is the default action.
static SHADOW: Shadow = unsafe { core::mem::zeroed() };

/// Arms this process's mappings if the files have outgrown /dev/shm.
#[inline(always)]
pub fn catch_up() {
    if Run::current().is_some_and(|run| run.live.overcommitted.load(Relaxed) != 0) {
        arm_all();
    }
}

/// For a call in which a process waits, as another may have filled /dev/shm meanwhile.
#[inline(always)]
pub fn after_waiting(result: usize) -> usize {
    catch_up();
    result
}

#[inline(never)]
fn arm_all() {
    for entry in mappings::all() {
        if entry.paging.compare_exchange(UNARMED, ARMED, AcqRel, Relaxed).is_ok() {
            if !HANDLING.swap(true, AcqRel) {
                install_handler(SHADOW.0.get());
            }
            protect_absent_pages(entry);
        }
    }
}

/// Stops paging a mapping whose protection the target manages itself. Returns the state in which
/// paging can start again.
pub fn exempt(entry: &Entry) -> u32 {
    let state = entry.paging.swap(EXEMPT, AcqRel);
    if state == ARMED {
        protect(entry.range().start, entry.range().len(), entry.facts().prot);
    }
    state.min(UNARMED)
}

fn protect(address: usize, len: usize, prot: i32) {
    // SAFETY: the memory is a paged mapping, whose faults `on_fault` repairs.
    let _ = unsafe { sys::call(SYS_mprotect, [address, len, prot as usize]) };
}

fn protect_absent_pages(entry: &Entry) {
    let (page, range) = (page_size(), entry.range());
    let mut present = [0u8; 1024];
    for start in range.clone().step_by(present.len() * page) {
        let pages = ((range.end - start) / page).min(present.len());
        // SAFETY: mincore writes one byte a page.
        let _ =
            unsafe { sys::call(SYS_mincore, [start, pages * page, present.as_mut_ptr() as usize]) };
        let mut address = start;
        for alike in present[..pages].chunk_by(|left, right| left & 1 == right & 1) {
            if alike[0] & 1 == 0 {
                protect(address, alike.len() * page, PROT_NONE);
            }
            address += alike.len() * page;
        }
    }
}

fn install_handler(previous: *mut sigaction) {
    // SAFETY: all zeroes is a valid action.
    let mut action: sigaction = unsafe { core::mem::zeroed() };
    action.sa_sigaction = on_fault as *const () as usize;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER;
    set_real_action(SIGSEGV, &action, previous);
}

fn set_real_action(signal: i32, new: *const sigaction, old: *mut sigaction) {
    hooks::sigaction::NEXT.call([signal as usize, new as usize, old as usize, 0, 0, 0]);
}

fn armed_at(address: usize) -> Option<&'static Entry> {
    mappings::overlapping(address, 1).find(|entry| entry.paging.load(Acquire) == ARMED)
}

/// Asks for the page that holds `address`, and opens it if it is granted.
fn grant(run: Run, entry: &Entry, address: usize) -> bool {
    let (facts, address) = (entry.facts(), address & !(page_size() - 1));
    let reply = mail::send(run, Topic::Page, |message| {
        (message.args.inode, message.args.offset) =
            (facts.inode, facts.offset + (address - facts.base) as u64);
    });
    let granted = reply.verdict == Reply::PROCEED;
    if granted {
        protect(address, page_size(), facts.prot);
    }
    granted
}

extern "C" fn on_fault(signal: i32, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr() as usize) };
    const ACCESS_ERROR: i32 = 2;
    match (Run::current(), armed_at(address)) {
        (Some(run), Some(entry)) if code == ACCESS_ERROR && !is_stuck(address) => {
            if !grant(run, entry, address) {
                raise_bus(info, context.cast());
            }
        }
        (None, Some(entry)) => _ = exempt(entry),
        _ => pass_on(signal, info, context),
    }
}

/// A fault that outlasts its page's grant is the target's own, such as a write to read-only memory.
/// Several threads may fault on one page at once, so it takes many repeats to be sure.
fn is_stuck(address: usize) -> bool {
    static LAST: AtomicUsize = AtomicUsize::new(0);
    static REPEATS: AtomicUsize = AtomicUsize::new(0);
    if LAST.swap(address, Relaxed) != address {
        REPEATS.store(0, Relaxed);
    }
    REPEATS.fetch_add(1, Relaxed) > 1024
}

/// Queues SIGBUS so that it arrives when this handler returns, at the instruction that faulted.
fn raise_bus(info: *mut siginfo_t, context: *mut ucontext_t) {
    let bit = 1u64 << (SIGBUS - 1);
    // SAFETY: `info` and `context` are the kernel's, and the other pointers are to live values.
    unsafe {
        let (default, mut action): (sigaction, sigaction) = core::mem::zeroed();
        set_real_action(SIGBUS, core::ptr::null(), &mut action);
        // As the kernel does for a fault that is blocked or ignored.
        let mask = (&raw mut (*context).uc_sigmask).cast::<u64>();
        if *mask & bit != 0 || action.sa_sigaction == SIG_IGN {
            *mask &= !bit;
            set_real_action(SIGBUS, &default, core::ptr::null_mut());
        }
        let _ = sys::swap_signal_mask(&bit, &mut 0);
        ((*info).si_signo, (*info).si_code) = (SIGBUS, BUS_ADRERR);
        let (pid, tid) = (sys::ask(SYS_getpid) as usize, sys::ask(SYS_gettid) as usize);
        let _ = sys::call(SYS_rt_tgsigqueueinfo, [pid, tid, SIGBUS as usize, info as usize]);
    }
}

/// Does what the target's own action would have done.
fn pass_on(signal: i32, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: see `Shadow`. A handler is called as the kernel would call it.
    unsafe {
        let action = *SHADOW.0.get();
        if matches!(action.sa_sigaction, SIG_DFL | SIG_IGN) {
            set_real_action(SIGSEGV, &action, core::ptr::null_mut());
            // A fault recurs by itself. A signal that was sent must be sent again.
            if (*info).si_code <= 0 {
                let _ = sys::signal_thread(sys::ask(SYS_getpid), sys::ask(SYS_gettid), signal);
            }
            return;
        }
        if action.sa_flags & SA_RESETHAND != 0 {
            (*SHADOW.0.get()).sa_sigaction = SIG_DFL;
        }
        let itself = if action.sa_flags & SA_NODEFER == 0 { 1 << (SIGSEGV - 1) } else { 0 };
        let blocked = *(&raw const action.sa_mask).cast::<u64>() | itself;
        let _ =
            sys::call(SYS_rt_sigprocmask, [SIG_BLOCK as usize, &raw const blocked as usize, 0, 8]);
        core::mem::transmute::<usize, extern "C" fn(i32, *mut siginfo_t, *mut c_void)>(
            action.sa_sigaction,
        )(signal, info, context);
    }
}

/// The handler of `sigaction`, which keeps the shim's handler in place once there is one.
pub fn set_action(real: Real, words: Words) -> usize {
    if words[0] as i32 != SIGSEGV || !HANDLING.load(Acquire) {
        return real.call(words);
    }
    // SAFETY: see `Shadow`. libc, too, reads and writes through these pointers unless they are null.
    unsafe {
        let new = (words[1] as *const sigaction).as_ref().copied();
        if let Some(old) = (words[2] as *mut sigaction).as_mut() {
            *old = *SHADOW.0.get();
        }
        if let Some(new) = new {
            *SHADOW.0.get() = new;
        }
    }
    0
}

/// The handler of `signal`.
pub fn set_handler(real: Real, words: Words) -> usize {
    if words[0] as i32 != SIGSEGV || !HANDLING.load(Acquire) {
        return real.call(words);
    }
    if words[1] == SIG_ERR {
        return Convention::Long.fail(EINVAL);
    }
    // SAFETY: see `Shadow`.
    unsafe {
        let new = sigaction { sa_sigaction: words[1], sa_flags: SA_RESTART, ..core::mem::zeroed() };
        SHADOW.0.get().replace(new).sa_sigaction
    }
}

/// The kernel fails a call on an inaccessible buffer and raises nothing, so a buffer's pages are
/// granted before it is passed.
#[inline(always)]
pub fn prepare_buffer(address: usize, len: usize) {
    if HANDLING.load(Relaxed) && mappings::may_overlap(address, len) {
        grant_range(address, len);
    }
}

#[inline(never)]
fn grant_range(address: usize, len: usize) -> Option<()> {
    let (run, page) = (Run::current()?, page_size());
    for entry in
        mappings::overlapping(address, len).filter(|entry| entry.paging.load(Acquire) == ARMED)
    {
        let range = entry.range();
        let pages =
            (address & !(page - 1)).max(range.start)..address.saturating_add(len).min(range.end);
        pages.step_by(page).all(|address| grant(run, entry, address)).then_some(())?;
    }
    Some(())
}
