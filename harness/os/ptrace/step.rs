//! Runs one instruction of a stopped thread, on x86-64.

use std::io;

use libc::*;

use super::{Registers, Stop, Thread};
use crate::os::signals::Signals;

/// The offset of `u_debugreg` in `struct user`.
const DEBUG_REGISTERS_AT: usize = 848;
const DEBUG_CONTROL: usize = 7;
/// The signals that an instruction can raise. Blocking one would cost the program its handler.
const FAULTS: [i32; 4] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL];

/// The length of the `movs` or `stos` with which `code` begins, if it does.
fn string_instruction_len(code: &[u8]) -> Option<usize> {
    let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
    let at = code.iter().position(|byte| !is_prefix(byte))?;
    matches!(code[at], 0xa4 | 0xa5 | 0xaa | 0xab).then_some(at + 1)
}

impl Thread {
    /// Runs the instruction at `address`, which is its next, with all its repetitions. Other signals
    /// wait meanwhile. Returns false if it has come to another stop, such as for a fault.
    pub fn run_instruction(self, address: usize) -> io::Result<bool> {
        let blocked = self.blocked()?;
        let others = Signals::ALL.without(&FAULTS);
        self.set_blocked(Signals(blocked.0 | others.0).without(&[SIGTRAP]))?;
        let is_done = self.run_repetitions(address);
        self.set_blocked(blocked)?;
        is_done
    }

    fn run_repetitions(self, address: usize) -> io::Result<bool> {
        while self.run_to_trap(PTRACE_SINGLESTEP as _)? {
            if Registers::of(self)?.instruction() != address {
                return Ok(true);
            }
            // A step is one repetition of a `rep`. A breakpoint in a debug register is the thread's own.
            let code = self.code_at(address).map(usize::to_ne_bytes);
            if let Some(len) = code.ok().and_then(|code| string_instruction_len(&code))
                && self.set_debug_register(0, address + len).is_ok()
                && self.set_debug_register(DEBUG_CONTROL, 1).is_ok()
            {
                let is_done = self.run_to_trap(PTRACE_CONT as _);
                self.set_debug_register(DEBUG_CONTROL, 0)?;
                return is_done;
            }
        }
        Ok(false)
    }

    /// A stop of its process has to wait, or the SIGTRAP could reach the program later.
    fn run_to_trap(self, request: c_uint) -> io::Result<bool> {
        let mut signal = 0;
        let mut was_stopped = false;
        let last = loop {
            self.order(request, std::mem::take(&mut signal));
            match self.next_stop()? {
                Stop::Signal(SIGSTOP) => signal = SIGSTOP,
                Stop::Group(_) => was_stopped = true,
                Stop::Other => {}
                last => break last,
            }
        };
        if was_stopped {
            // It then reports that stop again, if it still holds.
            self.interrupt();
        }
        Ok(last == Stop::Signal(SIGTRAP) && self.signal_details()?.is_from_kernel())
    }

    fn set_debug_register(self, number: usize, value: usize) -> io::Result<()> {
        let at = DEBUG_REGISTERS_AT + number * size_of::<usize>();
        // SAFETY: the request takes an offset and a word.
        unsafe { self.request(PTRACE_POKEUSER as _, at, value) }
    }
}
