//! What the tracer knows of a process, until its next exec.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use shmfault_engine::bytes::copy;
use shmfault_engine::message::Sender;
use shmfault_shim::text::file_name;

use super::stores::Marks;
use crate::os::memory::Memory;
use crate::os::process;
use crate::os::ptrace::Thread;

/// Filters add up, and are never taken away.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Filter {
    None,
    Writes,
    Full,
}

pub struct Program {
    pid: i32,
    pub step: u16,
    exe: [[u8; 64]; 2],
    pub filter: Filter,
    /// Whether the shim serves it, so that its calls have been counted already.
    pub has_shim: bool,
    /// Whether it has made itself non-dumpable, which closes its part of /proc to all but root.
    pub is_closed: bool,
    pub stopped_by: Option<i32>,
    memory: Option<Rc<Memory>>,
    /// The ends of the ranges that may hold shared memory, by their starts. They spare a look at the
    /// process's mappings for each `munmap` and `mprotect` elsewhere. `None` if they are not known.
    pub shared: Option<BTreeMap<u64, u64>>,
    /// The scratch pages of threads that have ended.
    pub spare_scratch: Vec<usize>,
    pub marks: Marks,
}

impl Program {
    pub fn new(pid: i32, step: u16) -> Program {
        Program {
            pid,
            step,
            exe: [[0; 64]; 2],
            filter: Filter::None,
            has_shim: false,
            is_closed: false,
            stopped_by: None,
            memory: None,
            shared: None,
            spare_scratch: Vec::new(),
            marks: Marks::default(),
        }
    }

    pub fn forked(&self, pid: i32) -> Program {
        let Program { exe, filter, has_shim, is_closed, .. } = *self;
        let marks = self.marks.clone();
        Program { exe, filter, has_shim, is_closed, marks, ..Program::new(pid, self.step) }
    }

    /// What the process is after an exec. Also returns the path that it was started by.
    pub fn replaced(&self) -> (Program, Vec<u8>) {
        let shared = Some(BTreeMap::new());
        let mut new = Program { filter: self.filter, shared, ..Program::new(self.pid, self.step) };
        let real = process::executable(self.pid);
        let started_as = new.started_as().unwrap_or_else(|| real.clone());
        copy(&mut new.exe[0][..63], file_name(&started_as));
        copy(&mut new.exe[1][..63], file_name(&real));
        (new, started_as)
    }

    /// The path that was given to `execve`, as the shim would read it.
    fn started_as(&mut self) -> Option<Vec<u8>> {
        let vector = std::fs::read(format!("/proc/{}/auxv", self.pid)).ok()?;
        let words: Vec<_> = vector.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)).collect();
        let [_, address] = words.as_chunks().0.iter().find(|[name, _]| *name == libc::AT_EXECFN)?;
        self.memory(Thread(self.pid))?.string(*address as usize)
    }

    pub fn sender(&self, thread: Thread) -> Sender {
        Sender { pid: self.pid, tid: thread.0, step: self.step, exe: self.exe }
    }

    /// `None` if the process is closed to us.
    pub fn memory(&mut self, thread: Thread) -> Option<Rc<Memory>> {
        if self.memory.is_none() {
            self.memory = Memory::of(thread.0).ok().map(Rc::new);
        }
        self.memory.clone()
    }

    pub fn note_shared(&mut self, mut range: Range<u64>) {
        let Some(shared) = &mut self.shared else { return };
        // The ranges are kept apart, so that one look finds an overlap.
        while let Some((&start, &end)) =
            shared.range(..range.end).next_back().filter(|it| *it.1 > range.start)
        {
            shared.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        shared.insert(range.start, range.end);
    }

    pub fn may_share(&self, range: Range<u64>) -> bool {
        let last_before_end =
            |shared: &BTreeMap<u64, u64>| shared.range(..range.end).next_back().map(|it| *it.1);
        self.shared
            .as_ref()
            .is_none_or(|it| last_before_end(it).is_some_and(|end| end > range.start))
    }
}
