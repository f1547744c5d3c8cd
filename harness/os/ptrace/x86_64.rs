//! A stopped thread's registers.

use std::io;

use libc::{NT_PRSTATUS, PTRACE_GETREGSET, PTRACE_SETREGSET, c_long, user_regs_struct};
use shmfault_shim::arch::Words;

use super::Thread;

pub const CALL_INSTRUCTION: &[u8] = &[0x0f, 0x05];

#[derive(Clone, Copy)]
pub struct Registers(user_regs_struct);

impl Registers {
    pub fn of(thread: Thread) -> io::Result<Registers> {
        // SAFETY: they are plain numbers, and this is their set.
        unsafe {
            let mut registers = std::mem::zeroed();
            thread.transfer(PTRACE_GETREGSET as _, NT_PRSTATUS, &mut registers)?;
            Ok(Registers(registers))
        }
    }

    pub fn store(mut self, thread: Thread) -> io::Result<()> {
        // SAFETY: this is their set.
        unsafe { thread.transfer(PTRACE_SETREGSET as _, NT_PRSTATUS, &mut self.0) }
    }

    pub fn instruction(&self) -> usize {
        self.0.rip as usize
    }

    pub fn stack(&self) -> usize {
        self.0.rsp as usize
    }

    /// Of the call that the thread is in.
    pub fn number(&self) -> c_long {
        self.0.orig_rax as c_long
    }

    pub fn arguments(&self) -> Words {
        let r = &self.0;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9].map(|word| word as usize)
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// At a trap: has the kernel make this call instead.
    pub fn with_call(mut self, number: c_long, arguments: Words) -> Registers {
        let r = &mut self.0;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9] = arguments.map(|word| word as u64);
        r.orig_rax = number as u64;
        self
    }

    /// Has the call return `result`. At a trap, it is then not made.
    pub fn with_result(mut self, result: i64) -> Registers {
        self.0.rax = result as u64;
        self.0.orig_rax = u64::MAX;
        self
    }

    /// Drops the call that the thread is in, and has it run the call instruction at `address` next.
    pub fn with_next_call(self, address: usize, number: c_long, arguments: Words) -> Registers {
        let mut registers = self.with_call(number, arguments).with_result(number);
        registers.0.rip = address as u64;
        registers
    }

    /// At a signal: if that has made a call fail with EINTR, has the call go on unless a handler runs.
    pub fn with_call_resumed(mut self) -> Option<Registers> {
        const ERESTARTNOHAND: i64 = 514;
        let is_interrupted = self.number() >= 0 && self.result() == -i64::from(libc::EINTR);
        self.0.rax = -ERESTARTNOHAND as u64;
        is_interrupted.then_some(self)
    }
}
