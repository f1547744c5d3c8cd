//! Finds the object that a path, a descriptor or an id stands for, by asking the kernel.

pub mod links;
mod system_v;

use libc::*;
use shmfault_engine::call::{Args, Class, FOLDER_NAME, Object, SHM_FOLDER};
use shmfault_engine::op::{Family, Op};
use shmfault_engine::plan::{Features, Plan};

pub use self::system_v::{queue_at, segment_at, semaphores_at};
use crate::sys;
use crate::text::Text;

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

/// What follows /dev/shm in `path`, or else what follows the folder to which /dev/shm is a link.
pub fn below_shm<'a>(plan: &Plan, path: &'a [u8]) -> Option<&'a [u8]> {
    below(SHM_FOLDER, path).or_else(|| {
        let real = Some(plan.text(plan.head.real_shm_folder)).filter(|real| !real.is_empty())?;
        path.strip_prefix(real).filter(|rest| matches!(rest, [] | [b'/', ..]))
    })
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
    match below_shm(plan, path) {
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
        self.start(folder, path, found)?.walk(path).map(drop)
    }

    /// Makes `found` the folder in which `path` starts.
    fn start<'t>(&self, folder: i32, path: &[u8], found: &'t mut Text) -> Option<&'t mut Text> {
        match (path.first()?, folder, self.thread) {
            (b'/', ..) => Some(found.truncate(0)),
            (_, AT_FDCWD, None) => found.current_folder(),
            _ => found.read_link(self.link(folder)?.c_str()),
        }
    }

    /// The object under /dev/shm to which `path` leads by whatever links, or else the one that it
    /// spells. `follows_last` is [`crate::request::Request::follows_last_link`].
    pub fn through_links<'t>(
        &self,
        folder: i32,
        path: &[u8],
        follows_last: bool,
        found: &'t mut Text,
    ) -> Option<Object<'t>> {
        if self.walk_into_shm(folder, path, follows_last, found).is_none() {
            self.absolute(folder, path, found)?;
        }
        object_at(self.plan, found.bytes())
    }

    fn walk_into_shm(
        &self,
        folder: i32,
        path: &[u8],
        follows_last: bool,
        found: &mut Text,
    ) -> Option<()> {
        // The usual case: a name directly in /dev/shm that is no link.
        if let Some([b'/', name @ ..]) = below(SHM_FOLDER, path)
            && !matches!(name, [] | [b'.'] | [b'.', b'.'])
            && !shmfault_engine::bytes::contains(name, b'/')
        {
            let whole = found.truncate(0).push(path)?.c_str();
            if !follows_last
                || sys::read_link(whole, &mut [core::mem::MaybeUninit::uninit()]).is_err()
            {
                return Some(());
            }
        }
        if !self.may_lead_into_shm(folder, path, follows_last, found) {
            return None;
        }
        links::walk(self.start(folder, path, found)?, path, follows_last, self.thread)?;
        below_shm(self.plan, found.bytes()).map(drop)
    }

    /// Spares most paths a system call for each of their parts.
    fn may_lead_into_shm(
        &self,
        folder: i32,
        path: &[u8],
        follows_last: bool,
        scratch: &mut Text,
    ) -> bool {
        let ask = |folder, path| {
            let device = self.plan.head.shm_device;
            links::upwards(path, follows_last)
                .find_map(|(path, follows)| links::may_lead_to(device, folder, path, follows))
                .unwrap_or(true)
        };
        if self.thread.is_none() {
            return ask(folder, path);
        }
        // The kernel would take /proc/self, to which links in /dev lead, to mean the asker.
        if below("/proc", path).or(below("/dev", path)).is_some() {
            return true;
        }
        if path.starts_with(b"/") {
            return ask(AT_FDCWD, path);
        }
        let Some(link) = self.link(folder) else { return false };
        let whole =
            scratch.truncate(0).push(link.bytes()).and_then(|text| text.push(b"/")?.push(path));
        whole.is_none_or(|whole| ask(AT_FDCWD, whole.bytes()))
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
    Class::of(op).object(key, -1)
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
            Class::of(op).object(key, found_id)
        }
        _ => Class::of(op).object(0, if is_index { -1 } else { id }),
    }
}
