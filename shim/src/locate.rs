//! Finds the object that a path, a descriptor or an id stands for, by asking the kernel.

use libc::*;
use shmfault_engine::call::{Args, FOLDER_NAME, Object, SHM_FOLDER, SHM_STAT_ANY};
use shmfault_engine::op::{Family, Op};
use shmfault_engine::plan::{Features, Plan};

use crate::sys;
use crate::text::{Text, file_name, parent_len};

/// Looks things up on behalf of a thread.
#[derive(Clone, Copy)]
pub struct Locator<'a> {
    pub plan: &'a Plan,
    /// `None` for the thread that is running.
    pub thread: Option<i32>,
}

/// What follows `folder` in `path`, which is empty or begins with `/`.
#[inline(always)]
pub fn below<'a>(folder: &str, path: &'a [u8]) -> Option<&'a [u8]> {
    path.strip_prefix(folder.as_bytes()).filter(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Every way into /dev/shm from outside it spells that folder's name, links aside.
#[inline(always)]
pub fn mentions_shm(path: &[u8]) -> bool {
    shmfault_engine::bytes::contains_three(path, *b"shm")
}

/// Whether an absolute path lies where the kernel describes the machine.
pub fn is_kernel_path(path: &[u8]) -> bool {
    below("/proc", path).or(below("/sys", path)).is_some()
}

/// The object at a path that is absolute, and has no `.`, `..` or doubled `/`.
pub fn object_at<'a>(plan: &Plan, path: &'a [u8]) -> Option<Object<'a>> {
    match below(SHM_FOLDER, path) {
        Some([]) => Some(Object::Name(FOLDER_NAME)),
        Some([_, name @ ..]) => Some(Object::Name(name)),
        None => (plan.head.features.has(Features::ANY_PATH) || is_kernel_path(path))
            .then_some(Object::Path(path)),
    }
}

/// The kernel marks the path of a file that has lost its name.
pub fn without_deleted_mark(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

impl Locator<'_> {
    /// The link in /proc for a descriptor of the thread, or for its current folder.
    pub fn link(&self, fd: i32) -> Option<Text<48>> {
        let mut link = Text::new();
        link.push(b"/proc/")?;
        match self.thread {
            Some(tid) => link.push_number(tid as u32)?,
            None => link.push(b"thread-self")?,
        };
        match fd {
            AT_FDCWD => link.push(b"/cwd")?,
            _ => link.push(b"/fd/")?.push_number(u32::try_from(fd).ok()?)?,
        };
        Some(link)
    }

    /// Makes `found` the absolute form of `path`.
    pub fn absolute(&self, folder: i32, path: &[u8], found: &mut Text) -> Option<()> {
        match (path.first()?, folder, self.thread) {
            (b'/', ..) => found.truncate(0),
            (_, AT_FDCWD, None) => found.current_folder()?,
            _ => found.read_link(self.link(folder)?.c_str())?,
        }
        .walk(path)
        .map(drop)
    }

    /// Symbolic links to folders are followed only if `thorough`, as that costs a system call.
    pub fn path<'t>(
        &self,
        folder: i32,
        path: &[u8],
        thorough: bool,
        found: &'t mut Text,
    ) -> Option<Object<'t>> {
        self.absolute(folder, path, found)?;
        if thorough && below(SHM_FOLDER, found.bytes()).is_none() {
            self.follow_links_into_shm(found);
        }
        object_at(self.plan, found.bytes())
    }

    #[inline(never)]
    fn follow_links_into_shm(&self, path: &mut Text) -> Option<()> {
        let mut real = Text::new();
        real.push(path.bytes().get(..parent_len(path.bytes()))?)?;
        let status = sys::status(real.c_str()).ok()?;
        if status.st_dev != self.plan.head.shm_device {
            return None;
        }
        let folder = sys::open(real.c_str(), O_PATH).ok()?;
        let link = Locator { thread: None, ..*self }.link(folder as i32);
        let read = link.and_then(|mut link| real.read_link(link.c_str()).map(drop));
        let _ = sys::close(folder);
        read?;
        real.walk(file_name(path.bytes()))?;
        *path = real;
        Some(())
    }

    pub fn descriptor<'t>(
        &self,
        fd: i32,
        args: &mut Args,
        found: &'t mut Text,
    ) -> Option<Object<'t>> {
        let status = match self.thread {
            None => sys::descriptor_status(fd),
            Some(_) => sys::status(self.link(fd)?.c_str()),
        };
        let (status, head) = (status.ok()?, &self.plan.head);
        if status.st_dev != head.shm_device && !head.features.has(Features::ANY_PATH) {
            return None;
        }
        (args.fd, args.inode) = (fd, status.st_ino);
        let path = found.read_link(self.link(fd)?.c_str())?.bytes();
        object_at(self.plan, if status.st_nlink == 0 { without_deleted_mark(path) } else { path })
    }
}

pub fn by_key(op: Op, key: i32) -> Object<'static> {
    ipc_object(op, key, -1)
}

/// The System V object with this id, or at this index. Its key is 0 if it cannot be found.
/// Unless the call has a size of its own, `args` gets the segment's.
pub fn by_id(op: Op, id: i32, is_index: bool, args: &mut Args) -> Object<'static> {
    let found = match op.family() {
        Family::Semaphores => semaphores_at(id).map(|(id, set)| (id, set.sem_perm.__key, 0)),
        _ => segment_at(id).map(|(id, segment)| (id, segment.shm_perm.__key, segment.shm_segsz)),
    };
    match found {
        Some((found_id, key, size)) if is_index || found_id == id => {
            if op.family() == Family::Segment {
                args.size = size as u64;
            }
            ipc_object(op, key, found_id)
        }
        _ => ipc_object(op, 0, if is_index { -1 } else { id }),
    }
}

fn ipc_object(op: Op, key: i32, id: i32) -> Object<'static> {
    match op.family() {
        Family::Semaphores => Object::Semaphores { key, id },
        _ => Object::Segment { key, id },
    }
}

/// The id and status of the segment at an index, whoever owns it. An id serves as its own index.
pub fn segment_at(index: i32) -> Option<(i32, shmid_ds)> {
    // SAFETY: SHM_STAT_ANY fills in a `shmid_ds`.
    let found = unsafe { sys::fetch(SYS_shmctl, [index as usize, SHM_STAT_ANY as usize, 0], 2) };
    found.ok().map(|(id, status)| (id as i32, status))
}

/// Like [`segment_at`], for a semaphore set.
pub fn semaphores_at(index: i32) -> Option<(i32, semid_ds)> {
    // SAFETY: SEM_STAT_ANY fills in a `semid_ds`.
    let found = unsafe { sys::fetch(SYS_semctl, [index as usize, 0, SEM_STAT_ANY as usize, 0], 3) };
    found.ok().map(|(id, status)| (id as i32, status))
}
