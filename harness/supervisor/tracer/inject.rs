//! Has a stopped thread make system calls for the tracer.

use std::io;

use libc::*;
use shmfault_shim::arch::Words;

use crate::os::memory::Memory;
use crate::os::page_size;
use crate::os::ptrace::{CALL_INSTRUCTION, Registers, Stop, Thread};
use crate::os::signals::Signals;

/// How much of the stack beyond the pointer a function may use.
const RED_ZONE: usize = 128;

/// A thread that is lent to the tracer, with its signals blocked.
pub struct Lent {
    thread: Thread,
    /// As they were when it was lent.
    registers: Registers,
    /// The address of a call instruction.
    instruction: usize,
    /// Whether the thread is still at a trap, whose call has to end first.
    is_at_trap: bool,
}

impl Lent {
    pub fn call<const N: usize>(
        &mut self,
        number: c_long,
        arguments: [usize; N],
    ) -> io::Result<usize> {
        let words: Words = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        self.registers.with_next_call(self.instruction, number, words).store(self.thread)?;
        let mut edges = 2 + u32::from(std::mem::take(&mut self.is_at_trap));
        let mut was_stopped = false;
        while edges > 0 {
            self.thread.resume_to_next_call_edge(0);
            match self.thread.next_stop()? {
                Stop::CallEdge => edges -= 1,
                // It cannot be blocked, so it is sent again afterwards.
                Stop::Signal(SIGSTOP) | Stop::Group(_) => was_stopped = true,
                Stop::Signal(_) => return Err(io::ErrorKind::Interrupted.into()),
                Stop::Exit => return Err(io::Error::from_raw_os_error(ESRCH)),
                _ => {}
            }
        }
        if was_stopped {
            let _ = crate::os::process::signal(self.thread.0, SIGSTOP);
        }
        match Registers::of(self.thread)?.result() {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            value => Ok(value as usize),
        }
    }

    pub fn map_page(&mut self) -> io::Result<usize> {
        let [rights, flags] =
            [PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS].map(|it| it as usize);
        self.call(SYS_mmap, [0, page_size() as usize, rights, flags, usize::MAX, 0])
    }

    fn add_filter(&mut self, memory: &Memory, filter: &[sock_filter]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for sock_filter { code, jt, jf, k } in filter {
            bytes.extend(code.to_ne_bytes().into_iter().chain([*jt, *jf]).chain(k.to_ne_bytes()));
        }
        // The instructions, and then a `sock_fprog`: their number and their address.
        let start =
            (self.registers.stack() - RED_ZONE - bytes.len() - size_of::<sock_fprog>()) & !15;
        let program = start + bytes.len();
        bytes.extend([filter.len(), start].into_iter().flat_map(usize::to_ne_bytes));
        memory.write(start, &bytes)?;
        // Without SPEC_ALLOW, some kernels would slow the program down. Old ones do not know it.
        let add = |lent: &mut Lent, flags: c_ulong| {
            let flags = (flags | SECCOMP_FILTER_FLAG_TSYNC) as usize;
            lent.call(SYS_seccomp, [SECCOMP_SET_MODE_FILTER as usize, flags, program])
        };
        let add =
            |lent: &mut Lent| add(lent, SECCOMP_FILTER_FLAG_SPEC_ALLOW).or_else(|_| add(lent, 0));
        let result = add(self).or_else(|_| {
            self.call(SYS_prctl, [PR_SET_NO_NEW_PRIVS as usize, 1])?;
            add(self)
        });
        // A positive result names a thread that has a filter of its own.
        if result? == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(EBUSY)) }
    }
}

/// Leaves the thread at the end of a call, with the registers that `work` last gave it.
fn lend<T>(mut lent: Lent, work: impl FnOnce(&mut Lent) -> io::Result<T>) -> io::Result<T> {
    let blocked = lent.thread.swap_blocked(Signals::ALL)?;
    let result = work(&mut lent);
    lent.thread.swap_blocked(blocked)?;
    result
}

/// The address of the call instruction that a thread in a call has just passed.
pub fn call_instruction(registers: &Registers) -> usize {
    registers.instruction() - CALL_INSTRUCTION.len()
}

/// For a thread at a trap, whose own call is dropped. The caller has to send it back to that.
pub fn at_trap<T>(
    thread: Thread,
    registers: Registers,
    work: impl FnOnce(&mut Lent) -> io::Result<T>,
) -> io::Result<T> {
    let instruction = call_instruction(&registers);
    lend(Lent { thread, registers, instruction, is_at_trap: true }, work)
}

/// For a thread at the end of a call, which it leaves as it was.
pub fn after_call<T>(
    thread: Thread,
    registers: Registers,
    work: impl FnOnce(&mut Lent) -> io::Result<T>,
) -> io::Result<T> {
    let instruction = call_instruction(&registers);
    let result = lend(Lent { thread, registers, instruction, is_at_trap: false }, work);
    registers.store(thread).and(result)
}

/// For a thread at the end of its `execve`, where no call instruction is known.
pub fn add_filter_at_start(
    thread: Thread,
    memory: &Memory,
    filter: &[sock_filter],
) -> io::Result<()> {
    let registers = Registers::of(thread)?;
    let instruction = registers.instruction();
    let mut word = [0; size_of::<usize>()];
    word[..CALL_INSTRUCTION.len()].copy_from_slice(CALL_INSTRUCTION);
    let code = thread.swap_code(instruction, usize::from_ne_bytes(word))?;
    let lent = Lent { thread, registers, instruction, is_at_trap: false };
    let added = lend(lent, |lent| lent.add_filter(memory, filter));
    thread.swap_code(instruction, code)?;
    registers.store(thread).and(added)
}

/// For a thread that has been interrupted in the shim, which takes a wait that ends early in its stride.
pub fn add_filter_while_waiting(
    thread: Thread,
    memory: &Memory,
    filter: &[sock_filter],
) -> io::Result<()> {
    // It may not have begun to wait yet. Its next call is that or the bell, which can be rung twice.
    let mut registers = Registers::of(thread)?;
    while registers.number() != SYS_futex {
        thread.resume_to_next_call_edge(0);
        thread.next_stop()?;
        registers = Registers::of(thread)?;
    }
    let is_at_trap = registers.result() == -i64::from(ENOSYS);
    let instruction = call_instruction(&registers);
    let lent = Lent { thread, registers, instruction, is_at_trap };
    let added = lend(lent, |lent| lent.add_filter(memory, filter));
    registers.with_next_call(instruction, SYS_futex, registers.arguments()).store(thread).and(added)
}
