//! From the addresses in a process to positions in files, which are the same in every run.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use shmfault_engine::message::{Frames, Sender};

use crate::os::maps;
use crate::os::memory::Memory;
use crate::outcome::Site;

/// The most entries in each table.
const MOST: usize = 1 << 14;
/// How much of a waiting thread's stack is searched for callers.
const SEARCHED: u64 = 8 << 10;
/// No function that leads to a system call is taken to be longer.
const LONGEST_FUNCTION: u64 = 4 << 10;

/// A position in a program or library.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub module: Arc<Path>,
    pub offset: u64,
}

/// Gives each different stack a number.
#[derive(Default)]
pub struct Stacks {
    all: Vec<Vec<Address>>,
    by_callers: HashMap<Vec<Address>, usize>,
    /// Not by process, since the child of a fork does not show its parent's stacks again.
    by_frames: HashMap<Frames, usize>,
    /// Of the last process that the tracer stopped.
    trapped: (i32, Code),
}

impl Stacks {
    pub fn learn(&mut self, sender: &Sender, frames: &Frames) -> usize {
        let code = Code::of(sender.pid);
        let addresses: Vec<_> = frames.iter().map_while(|at| code.find(*at)).collect();
        let shim = addresses.first().map(|address| address.module.clone());
        let callers = addresses.into_iter().filter(|at| Some(&at.module) != shim.as_ref());
        let number = self.number(callers.collect());
        if self.by_frames.len() == MOST {
            self.by_frames.clear();
        }
        self.by_frames.insert(*frames, number);
        number
    }

    pub fn of(&mut self, sender: &Sender, frames: &Frames) -> usize {
        let [instruction @ (1..), 0, ..] = *frames else {
            return self
                .by_frames
                .get(frames)
                .copied()
                .unwrap_or_else(|| self.learn(sender, frames));
        };
        if self.trapped.0 != sender.pid || self.trapped.1.find(instruction).is_none() {
            self.trapped = (sender.pid, Code::of(sender.pid));
        }
        let code = &self.trapped.1;
        let callers = code.callers(sender.tid, instruction).unwrap_or_default();
        let stack = [instruction].into_iter().chain(callers).filter_map(|at| code.find(at));
        self.number(stack.collect())
    }

    pub fn addresses(&self, number: usize) -> &[Address] {
        self.all.get(number).map_or(&[], Vec::as_slice)
    }

    fn number(&mut self, stack: Vec<Address>) -> usize {
        let callers = &stack[..stack.len().min(Site::DEPTH)];
        if let Some(number) = self.by_callers.get(callers) {
            return *number;
        }
        let number = self.all.len();
        if number < MOST {
            self.by_callers.insert(callers.to_vec(), number);
            self.all.push(stack);
        }
        number
    }
}

/// A process's executable mappings of files.
#[derive(Default)]
struct Code(Vec<(Range<u64>, Address)>);

impl Code {
    fn of(pid: i32) -> Code {
        let text = maps::text(pid);
        let code = maps::files(&text).filter(|file| file.prot & libc::PROT_EXEC != 0).map(|file| {
            let module = Path::new(OsStr::from_bytes(file.path)).into();
            (file.range, Address { module, offset: file.offset })
        });
        Code(code.collect())
    }

    fn find(&self, address: u64) -> Option<Address> {
        let (range, start) = self.0.iter().find(|(range, _)| range.contains(&address))?;
        Some(Address { module: start.module.clone(), offset: start.offset + address - range.start })
    }

    /// Searches the stack of a thread that waits in a system call. Old return addresses lie there
    /// too, so each must follow a call that can have led to the one before it.
    fn callers(&self, tid: i32, instruction: u64) -> Option<Vec<u64>> {
        let state = std::fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
        let top = state.split_whitespace().nth_back(1)?.strip_prefix("0x")?;
        let top = u64::from_str_radix(top, 16).ok()?;
        let memory = Memory::of(tid).ok()?;
        let (mut callers, mut inner, mut chunk) = (Vec::new(), instruction, [0; 512]);
        for at in (top..top.saturating_add(SEARCHED)).step_by(chunk.len()) {
            if callers.len() >= Site::DEPTH || memory.read(at as usize, &mut chunk).is_err() {
                break;
            }
            for word in chunk.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)) {
                if self.returns_from(&memory, word, inner) == Some(true) {
                    callers.push(word);
                    inner = word;
                }
            }
        }
        Some(callers)
    }

    /// Whether `address` follows a direct call of the function that holds `inner`.
    fn returns_from(&self, memory: &Memory, address: u64, inner: u64) -> Option<bool> {
        let (caller, mut code) = (self.find(address)?, [0; 5]);
        memory.read(address as usize - code.len(), &mut code).ok()?;
        let distance = match code {
            [0xe8, distance @ ..] if cfg!(target_arch = "x86_64") => i32::from_le_bytes(distance),
            [_, bl @ ..] if cfg!(target_arch = "aarch64") && bl[3] >> 2 == 0b10_0101 => {
                (i32::from_le_bytes(bl) << 6 >> 4) - 4
            }
            _ => return None,
        };
        let function = address.wrapping_add_signed(distance.into());
        // A call into a library goes through a stub, so its target says nothing.
        let callee = self.find(inner)?.module;
        let enters_libc = caller.module != callee
            && callee.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libc.so"));
        Some(enters_libc || inner.wrapping_sub(function) < LONGEST_FUNCTION)
    }
}
