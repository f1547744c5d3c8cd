//! Reaches the lookups that skip LD_PRELOAD: those of libraries loaded with `RTLD_DEEPBIND`, `dlsym`
//! on a library's handle, and `dlvsym`.
//!
//! They all end in libc's table of dynamic symbols, so its entries for hooked functions are led to
//! the shim. The loader then does all its work unaided: for dependencies, constructors and lazy
//! binding, and relative to the real caller. Only a process that calls `dlopen` or `dlvsym` pays.
//!
//! Another preload finds its real functions in that table too. A call that it passes on has been
//! through the shim already, so where there is such a wrapper, entries lead to a stub that looks at
//! who is calling.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicUsize};

use libc::{PF_X, PROT_EXEC, PROT_READ, PROT_WRITE};

use super::hooks;
use super::loaded::{self, Library};
use super::run::Run;
use super::symbol::Symbol;
use crate::text::file_name;
use crate::{arch, sys};

pub type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// What is needed to lead one of libc's functions to its hook.
pub struct Detour {
    pub next: &'static Symbol,
    /// libc's own definition.
    pub original: Symbol,
    /// Jumps to where [`choose`] says.
    pub stub: unsafe extern "C" fn(),
    /// The hook, but passing calls on to `original`, as their maker meant to skip other preloads.
    /// If there is none, the exported hook serves.
    pub direct: Option<Function>,
}

/// Zero, the id of the process that is laying the detours, or `LAID`.
static STATE: AtomicI32 = AtomicI32::new(0);
const LAID: i32 = -1;

/// Where the code of the shim and of each other wrapper of a hooked function starts and ends.
static WRAPPERS: [[AtomicUsize; 2]; 32] = [const { [const { AtomicUsize::new(0) }; 2] }; 32];

/// The handler of `dlopen` and its kin. It returns the function to jump to.
pub extern "C" fn before_lookup(next: &Symbol, _caller: usize) -> usize {
    extern "C" fn find_nothing() -> usize {
        0
    }
    if STATE.load(Acquire) != LAID && Run::current().is_some() {
        lay_once();
    }
    if next.resolve() { next.address() } else { find_nothing as *const () as usize }
}

/// Where a call that has come through libc's table goes.
pub extern "C" fn choose(detour: &Detour, caller: usize) -> usize {
    let mut wrappers = WRAPPERS.iter().map(|[start, end]| start.load(Relaxed)..end.load(Relaxed));
    if wrappers.any(|code| code.contains(&caller)) {
        return detour.original.address();
    }
    let direct = detour.direct.map(|direct| direct as usize);
    direct.or_else(|| exported_hook(detour)).unwrap_or(detour.original.address())
}

fn exported_hook(detour: &Detour) -> Option<usize> {
    loaded::from_shim().next()?.symbols().function(detour.next.name())
}

/// Other threads wait, as they would in the loader. A child forked meanwhile starts again.
#[cold]
fn lay_once() {
    // This may need the loader's lock, which a waiting thread may hold, so it comes first.
    let libraries = loaded::from_shim().skip(1);
    let process = sys::pid();
    loop {
        match STATE.load(Acquire) {
            LAID => return,
            layer if layer == process => sys::sleep(10_000),
            other if STATE.compare_exchange(other, process, Acquire, Relaxed).is_ok() => break,
            _ => {}
        }
    }
    let has_other_wrappers = list_wrappers();
    for library in libraries.filter(|library| is_of_libc(library)) {
        while_writable(library, || lay_in(library, has_other_wrappers));
    }
    STATE.store(LAID, Release);
}

/// Before 2.34, glibc kept some of the hooked functions in libraries of their own.
fn is_of_libc(library: &Library) -> bool {
    is_libc(library) || matches!(file_name(library.path()), b"libpthread.so.0" | b"librt.so.1")
}

/// Its name varies, so it is known by a function that nobody has a reason to wrap.
fn is_libc(library: &Library) -> bool {
    library.symbols().function("__ctype_get_mb_cur_max").is_some()
}

/// Fills in `WRAPPERS`, and returns whether there is any but the shim.
fn list_wrappers() -> bool {
    let wraps = |library: &&Library| {
        let symbols = library.symbols();
        !is_of_libc(library)
            && hooks::detours().any(|detour| symbols.function(detour.next.name()).is_some())
    };
    let wrappers = loaded::from_shim().take_while(|library| !is_libc(library)).filter(wraps);
    let mut count = 0;
    for ([start, end], library) in WRAPPERS.iter().zip(wrappers) {
        start.store(library.code().start, Relaxed);
        end.store(library.code().end, Relaxed);
        count += 1;
    }
    count > 1
}

/// Whether the next definition after the shim's is not libc's.
fn is_wrapped(name: &str) -> bool {
    let mut libraries = loaded::from_shim().skip(1);
    let next = libraries.find(|library| library.symbols().function(name).is_some());
    next.is_some_and(|library| !is_of_libc(library))
}

fn lay_in(library: &Library, has_other_wrappers: bool) {
    let symbols = library.symbols();
    for detour in hooks::detours() {
        let name = detour.next.name();
        let Some(original) = symbols.function(name) else { continue };
        detour.original.settle(original);
        if !has_other_wrappers || !is_wrapped(name) {
            // From now on a lookup would find the detour.
            detour.next.settle(original);
        } else if detour.direct.is_none() {
            // Its hook and the other wrapper could pass a call to and fro for ever.
            continue;
        }
        let entry = if has_other_wrappers {
            detour.stub as usize
        } else {
            // This keeps a function's address the same, however it is looked up.
            exported_hook(detour).unwrap_or(original)
        };
        // SAFETY: the caller has made the table writable, and the hook stands for the function.
        symbols.each_definition(name, &mut |definition| unsafe { definition.lead_to(entry) });
    }
}

/// The whole segment changes, so that it stays one line of /proc/PID/maps.
fn while_writable(library: &Library, write: impl FnOnce()) {
    let Some((memory, flags)) = library.symbol_segment() else { return };
    let start = memory.start & !(arch::page_size() - 1);
    let protect = |prot: i32| {
        // SAFETY: the segment keeps every right that it had.
        unsafe { sys::call(libc::SYS_mprotect, [start, memory.end - start, prot as usize]) }
    };
    let mut usual = PROT_READ;
    if flags & PF_X != 0 {
        usual |= PROT_EXEC;
    }
    if flags & libc::PF_W != 0 {
        usual |= PROT_WRITE;
    }
    if protect(usual | PROT_WRITE).is_ok() {
        write();
        let _ = protect(usual);
    }
}
