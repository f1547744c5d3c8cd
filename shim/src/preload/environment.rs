//! Keeps the shim in a child's environment, whatever the parent made of it.

use core::mem::MaybeUninit;

use libc::c_char;
use shmfault_engine::region::RUN_VARIABLE;

use super::pointers;
use super::run::Run;
use crate::sys;

const PRELOAD: &str = "LD_PRELOAD";
const WORD: usize = size_of::<usize>();

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// An `envp`, which may be null.
#[derive(Clone, Copy)]
pub struct Environment(pub usize);

fn value_of<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// The libraries in a value of LD_PRELOAD.
fn libraries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| matches!(byte, b':' | b' ')).filter(|library| !library.is_empty())
}

impl Environment {
    pub fn current() -> Environment {
        // SAFETY: a plain read of libc's pointer.
        Environment(unsafe { environ } as usize)
    }

    /// Makes this the process's environment.
    pub fn install(self) {
        // SAFETY: callers put the old one back before this one's memory goes.
        unsafe { environ = self.0 as _ };
    }

    pub fn exists(&self) -> bool {
        self.0 != 0
    }

    /// Whether it can be read to its end. The kernel answers one that cannot with EFAULT.
    pub fn is_readable(self) -> bool {
        let mut entries = (0..).map(|index| pointers::word(self.0.wrapping_add(index * WORD)));
        let last = entries.find(|entry| {
            // SAFETY: the string belongs to the call under way.
            entry.is_none_or(|entry| entry == 0 || unsafe { pointers::string(entry) }.is_none())
        });
        !self.exists() || last == Some(Some(0))
    }

    fn entries<'a>(self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: it is libc's own, or has been found readable.
        let entry = move |index| unsafe {
            let entry = *(self.0 as *const *const c_char).add(index);
            (!entry.is_null()).then(|| core::ffi::CStr::from_ptr(entry).to_bytes())
        };
        (0..if self.exists() { usize::MAX } else { 0 }).map_while(entry)
    }

    /// The value is followed by a NUL.
    pub fn get<'a>(self, name: &str) -> Option<&'a [u8]> {
        self.entries().find_map(|entry| value_of(entry, name))
    }

    /// Calls `with` on this environment or, if that would not do for a child, on a copy that does.
    pub fn adjusted<R>(self, run: Run, has_shim: bool, with: impl FnOnce(Environment) -> R) -> R {
        let shim = run.plan.text(run.plan.head.shim);
        // Of several, the loader takes the last.
        let preloads =
            self.entries().filter_map(|entry| value_of(entry, PRELOAD)).last().unwrap_or_default();
        if libraries(preloads).any(|library| library == shim) == has_shim
            && self.get(RUN_VARIABLE).is_some()
        {
            return with(self);
        }

        let variable = run.process().variable.bytes();
        let list_len = (self.entries().count() + 4) * WORD;
        let len = list_len + preloads.len() + shim.len() + variable.len() + 64;
        // The stack serves if it can, as memory mapped by a vfork child would stay in its parent.
        let mut stack = [const { MaybeUninit::<usize>::uninit() }; 512];
        let mapped = (len > size_of_val(&stack))
            .then(|| sys::map_new(0, len, libc::PROT_READ | libc::PROT_WRITE));
        let Ok(start) = mapped.unwrap_or(Ok(stack.as_mut_ptr() as usize)) else {
            return with(self);
        };

        let mut copy =
            Copy { next_entry: start as *mut usize, next_byte: (start + list_len) as *mut u8 };
        let is_ours =
            |entry| [PRELOAD, RUN_VARIABLE].iter().any(|name| value_of(entry, name).is_some());
        self.entries().filter(|entry| !is_ours(entry)).for_each(|entry| copy.keep(entry.as_ptr()));
        let others = libraries(preloads).filter(|library| *library != shim);
        copy.add(PRELOAD, has_shim.then_some(shim).into_iter().chain(others));
        copy.add(RUN_VARIABLE, Some(variable).into_iter());
        copy.keep(core::ptr::null());

        let result = with(Environment(start));
        if mapped.is_some() {
            // SAFETY: the copy is no longer in use.
            unsafe { sys::unmap(start, len) };
        }
        result
    }
}

/// An environment being written into memory that was measured for it.
struct Copy {
    next_entry: *mut usize,
    next_byte: *mut u8,
}

impl Copy {
    fn keep(&mut self, entry: *const u8) {
        // SAFETY: see the type.
        unsafe {
            self.next_entry.write(entry as usize);
            self.next_entry = self.next_entry.add(1);
        }
    }

    /// Adds `NAME=a:b:c`, if there are any parts.
    fn add<'a>(&mut self, name: &str, mut parts: impl Iterator<Item = &'a [u8]>) {
        let Some(first) = parts.next() else { return };
        self.keep(self.next_byte);
        let value =
            [name.as_bytes(), b"=", first].into_iter().chain(parts.flat_map(|part| [b":", part]));
        for byte in value.flatten().chain(&[0]) {
            // SAFETY: see the type.
            unsafe {
                self.next_byte.write(*byte);
                self.next_byte = self.next_byte.add(1);
            }
        }
    }
}
