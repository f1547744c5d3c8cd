//! A stopped thread's registers. The methods are explained in the x86-64 version.

use std::io;

use libc::{NT_PRSTATUS, PTRACE_GETREGSET, PTRACE_SETREGSET, c_int, c_long, user_regs_struct};
use shmfault_shim::arch::Words;

use super::Thread;

pub const CALL_INSTRUCTION: &[u8] = &0xd400_0001_u32.to_le_bytes();
/// The number of the call in progress is a register set of its own.
const NT_ARM_SYSTEM_CALL: c_int = 0x404;

#[derive(Clone, Copy)]
pub struct Registers {
    general: user_regs_struct,
    number: c_int,
}

impl Registers {
    pub fn of(thread: Thread) -> io::Result<Registers> {
        // SAFETY: they are plain numbers, and these are their sets.
        unsafe {
            let mut registers: Registers = std::mem::zeroed();
            thread.transfer(PTRACE_GETREGSET as _, NT_PRSTATUS, &mut registers.general)?;
            thread.transfer(PTRACE_GETREGSET as _, NT_ARM_SYSTEM_CALL, &mut registers.number)?;
            Ok(registers)
        }
    }

    pub fn store(mut self, thread: Thread) -> io::Result<()> {
        // SAFETY: these are their sets.
        unsafe {
            thread.transfer(PTRACE_SETREGSET as _, NT_PRSTATUS, &mut self.general)?;
            thread.transfer(PTRACE_SETREGSET as _, NT_ARM_SYSTEM_CALL, &mut self.number)
        }
    }

    pub fn instruction(&self) -> usize {
        self.general.pc as usize
    }

    pub fn stack(&self) -> usize {
        self.general.sp as usize
    }

    pub fn number(&self) -> c_long {
        self.number.into()
    }

    pub fn arguments(&self) -> Words {
        std::array::from_fn(|index| self.general.regs[index] as usize)
    }

    pub fn result(&self) -> i64 {
        self.general.regs[0] as i64
    }

    pub fn with_call(mut self, number: c_long, arguments: Words) -> Registers {
        self.general.regs[..6].copy_from_slice(&arguments.map(|word| word as u64));
        self.number = number as c_int;
        self
    }

    pub fn with_result(mut self, result: i64) -> Registers {
        self.general.regs[0] = result as u64;
        self.number = -1;
        self
    }

    pub fn with_next_call(self, address: usize, number: c_long, arguments: Words) -> Registers {
        let mut registers = self.with_call(-1, arguments);
        registers.general.regs[8] = number as u64;
        registers.general.pc = address as u64;
        registers
    }

    /// The result has replaced the first argument by now, so the call cannot be made again.
    pub fn with_call_resumed(self) -> Option<Registers> {
        None
    }
}
