//! Gives new shared mappings the process's protection key. The kernel keeps it on them through
//! `mprotect`, `mremap` and `fork`.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::OnceLock;

use libc::*;
use shmfault_engine::call::Object as Borrowed;
use shmfault_engine::region::Live;
use shmfault_shim::locate::without_deleted_mark;

use crate::judge::Why;
use crate::os::maps::{self, MappedFile};
use crate::os::process;
use crate::os::ptrace::{Key, Registers, Thread};
use crate::outcome::Object;
use crate::supervisor::tracer::locate::Found;
use crate::supervisor::tracer::{Tracer, inject};

/// How the kernel names shared memory that has no file.
const ANONYMOUS_PATHS: [&[u8]; 2] = [b"/dev/zero", b"/anon_hugepage"];
const CHANGE_MAPPINGS: [c_long; 7] =
    [SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_pkey_mprotect, SYS_shmat, SYS_shmdt];

/// A process's marked memory.
#[derive(Clone, Default)]
pub struct Marks {
    /// `None` until it has mapped something of interest.
    pub key: Option<Key>,
    /// The mappings that have been stored into since the last call that could change them.
    targets: Vec<Target>,
}

/// A shared mapping.
#[derive(Clone)]
pub(super) struct Target {
    range: Range<u64>,
    pub prot: i32,
    pub object: Rc<Found>,
}

impl Target {
    fn of(file: &MappedFile) -> Target {
        let path = without_deleted_mark(file.path);
        let object = match file.object() {
            Some(object) => Found::Named(object),
            None if ANONYMOUS_PATHS.contains(&path) => Found::Plain(Borrowed::Anonymous),
            None => Found::Named(Object::Path(path.to_vec())),
        };
        Target { range: file.range.clone(), prot: file.prot, object: Rc::new(object) }
    }
}

impl Marks {
    pub(super) fn target_at(&mut self, thread: Thread, address: u64) -> Target {
        if let Some(known) = self.targets.iter().find(|it| it.range.contains(&address)) {
            return known.clone();
        }
        let text = maps::text(thread.0);
        let Some(file) = maps::files(&text).find(|file| file.range.contains(&address)) else {
            // Anonymous memory that the program has given a name is listed without a path.
            let object = Rc::new(Found::Plain(Borrowed::Anonymous));
            return Target { range: 0..0, prot: PROT_WRITE, object };
        };
        let target = Target::of(&file);
        self.targets.push(target.clone());
        target
    }
}

/// Whether it is the file that the shim shares with this process.
fn is_region(file: &MappedFile, live: &Live) -> bool {
    static REGION: OnceLock<Option<(u64, Vec<u8>)>> = OnceLock::new();
    let region = REGION.get_or_init(|| {
        let text = maps::text(process::own_pid());
        let own = maps::files(&text).find(|it| it.range.contains(&(&raw const *live as u64)))?;
        Some((own.inode, own.path.rsplit(|byte| *byte == b'/').next()?.to_vec()))
    });
    // A target may see its folder under another path.
    region.as_ref().is_some_and(|(inode, name)| file.inode == *inode && file.path.ends_with(name))
}

fn maps_shared_memory(at: &Registers) -> bool {
    at.number() == SYS_shmat
        || at.number() == SYS_mmap && at.arguments()[3] as i32 & MAP_SHARED != 0
}

impl Tracer {
    /// To be called at each trap.
    pub(in crate::supervisor::tracer) fn await_mapping(&mut self, thread: Thread, at: &Registers) {
        self.tracee(thread).watch.is_mapping = self.traps.stores && maps_shared_memory(at);
    }

    /// To be called at the end of each call that the thread stops at.
    pub(in crate::supervisor::tracer) fn follow_mappings(
        &mut self,
        thread: Thread,
    ) -> io::Result<()> {
        let at = Registers::of(thread)?;
        if CHANGE_MAPPINGS.contains(&at.number()) {
            self.program_of(thread).marks.targets.clear();
        }
        let is_mapping = std::mem::take(&mut self.tracee(thread).watch.is_mapping);
        if is_mapping
            && maps_shared_memory(&at)
            && at.result() >= 0
            && let Err(error) = self.mark(thread, at)
            && error.raw_os_error() != Some(ESRCH)
            && self.needs_stores()
        {
            let sender = self.program_of(thread).sender(thread);
            let why = Why::StoresUnseen(format!("its memory cannot be watched ({error})"));
            self.desk.lock().processes.escaped(sender.pid, sender.caller().exe[0].to_vec(), why);
        }
        Ok(())
    }

    fn mark(&mut self, thread: Thread, at: Registers) -> io::Result<()> {
        let text = maps::text(thread.0);
        if text.is_empty() && self.program_of(thread).is_closed {
            return Err(io::Error::other("it has made itself non-dumpable"));
        }
        let file = maps::files(&text).find(|file| file.range.contains(&(at.result() as u64)));
        let target = file.filter(|file| !is_region(file, self.live)).map(|file| Target::of(&file));
        let Some(Target { range, prot, .. }) = target.filter(|it| self.wants_marked(thread, it))
        else {
            return Ok(());
        };
        let key = match self.program_of(thread).marks.key {
            Some(key) => key,
            None => self.allocate_key(thread, at)?,
        };
        let words = [range.start, range.end - range.start, prot as u64, key.0.into()];
        inject::after_call(thread, at, |lent| {
            lent.call(SYS_pkey_mprotect, words.map(|word| word as usize)).map(drop)
        })
    }

    fn allocate_key(&mut self, thread: Thread, at: Registers) -> io::Result<Key> {
        let key = inject::after_call(thread, at, |lent| lent.call(SYS_pkey_alloc, [0, 0]))?;
        let key = Key(key as u32);
        // Some kernels from 5.14 to 6.1 drop the change, which then seems new a second time.
        thread.set_may_write(key, false)?;
        if !thread.set_may_write(key, true)? {
            return Err(io::Error::other("this kernel does not let a tracer set PKRU"));
        }
        self.program_of(thread).marks.key = Some(key);
        // The other threads may not even read with a new key, until they have been given their rights.
        let pid = self.tracee(thread).pid;
        let others = self.threads.iter().filter(|(other, it)| it.pid == pid && **other != thread);
        for (other, _) in others {
            if !self.held.contains_key(other) && other.current_stop().is_none() {
                other.interrupt();
            }
        }
        Ok(key)
    }
}
