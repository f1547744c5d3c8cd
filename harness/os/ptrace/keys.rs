//! Protection keys of x86-64. A mapping carries a key, and each thread has its own rights to each
//! key, in its register PKRU. The kernel heeds them too, when it writes on the thread's behalf.

use std::io;
use std::sync::OnceLock;

use libc::{PTRACE_GETREGSET, PTRACE_SETREGSET, iovec};

use super::Thread;

const NT_X86_XSTATE: usize = 0x202;
/// The number of PKRU among the parts of the extended state.
const PKRU_PART: u32 = 9;
/// Where the extended state has a bit for each part that it holds.
const PARTS_AT: usize = 512;
/// A key's two bits in PKRU.
const NO_ACCESS: u32 = 1;
const NO_WRITE: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key(pub u32);

/// The size of the extended state, and where PKRU lies in it.
#[derive(Clone, Copy)]
struct Layout {
    len: usize,
    pkru_at: usize,
}

#[cfg(target_arch = "x86_64")]
fn ask_processor() -> Option<Layout> {
    use std::arch::x86_64::__cpuid_count as cpuid;
    const STATE_LEAF: u32 = 0xd;
    const OSPKE: u32 = 1 << 4;
    if cpuid(0, 0).eax < STATE_LEAF || cpuid(7, 0).ecx & OSPKE == 0 {
        return None;
    }
    let len = cpuid(STATE_LEAF, 0).ecx as usize;
    Some(Layout {
        len: len.next_multiple_of(8),
        pkru_at: cpuid(STATE_LEAF, PKRU_PART).ebx as usize,
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn ask_processor() -> Option<Layout> {
    None
}

fn layout() -> Option<Layout> {
    // In a virtual machine, each question is a trip to the host.
    static LAYOUT: OnceLock<Option<Layout>> = OnceLock::new();
    *LAYOUT.get_or_init(ask_processor)
}

/// Whether the processor has them, and the kernel has switched them on.
pub fn has_keys() -> bool {
    layout().is_some()
}

impl Thread {
    /// Lets it read the mappings that carry `key`, and write to them or not. Says whether that
    /// has changed its rights.
    pub fn set_may_write(self, key: Key, may_write: bool) -> io::Result<bool> {
        let layout = layout().ok_or(io::ErrorKind::Unsupported)?;
        let mut state = vec![0u8; layout.len];
        let mut buffer = iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
        // SAFETY: the kernel fills in at most the buffer, and shortens it to what it has filled in.
        unsafe { self.request(PTRACE_GETREGSET as _, NT_X86_XSTATE, &raw mut buffer as usize) }?;

        let pkru = state[layout.pkru_at..].first_chunk_mut().ok_or(io::ErrorKind::Unsupported)?;
        let before = u32::from_ne_bytes(*pkru);
        let denied = if may_write { 0 } else { NO_WRITE };
        let after = before & !((NO_ACCESS | NO_WRITE) << (2 * key.0)) | denied << (2 * key.0);
        if after == before {
            return Ok(false);
        }
        *pkru = after.to_ne_bytes();
        state[PARTS_AT + PKRU_PART as usize / 8] |= 1 << (PKRU_PART % 8);
        buffer.iov_base = state.as_mut_ptr().cast();
        // SAFETY: the kernel reads at most the buffer.
        unsafe { self.request(PTRACE_SETREGSET as _, NT_X86_XSTATE, &raw mut buffer as usize) }?;
        Ok(true)
    }
}
