//! Finds the object of a trapped call.

use std::collections::BTreeMap;

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, O_ACCMODE, O_CLOEXEC, O_NOFOLLOW, O_WRONLY};
use shmfault_engine::call::{Args, Object as Borrowed, SEMAPHORE_PREFIX, SHM_FOLDER};
use shmfault_engine::op::Op;
use shmfault_engine::plan::{Features, Plan};
use shmfault_shim::arch::Words;
use shmfault_shim::locate::{self, Locator};
use shmfault_shim::request::{PathForm, Request, Subject};
use shmfault_shim::sys;
use shmfault_shim::text::Text;

use super::program::Program;
use crate::os::ptrace::Thread;
use crate::os::{maps, system_v};
use crate::outcome::Object;

/// An object that outlasts the text that it was found in.
pub enum Found {
    Plain(Borrowed<'static>),
    Named(Object),
}

impl Found {
    pub fn object(&self) -> Borrowed<'_> {
        match self {
            Found::Plain(object) => *object,
            Found::Named(object) => object.borrowed(),
        }
    }
}

/// `None` if the call is of no concern to the run. It completes the request's `args`.
pub fn find(
    plan: &Plan,
    program: &mut Program,
    thread: Thread,
    request: &mut Request,
    words: &Words,
) -> Option<Found> {
    let Request { op, subject, .. } = *request;
    let locator = Locator { plan, thread: Some(thread.0) };
    let mut text = Text::new();
    let plain = |object| Some(Found::Plain(object));
    let named = match subject {
        Subject::Unrelated => return None,
        Subject::Machine => return plain(Borrowed::None),
        Subject::Anonymous => return plain(Borrowed::Anonymous),
        Subject::PrivateMemory if !plan.head.features.has(Features::PRIVATE_MEMORY) => return None,
        Subject::PrivateMemory => return plain(Borrowed::Private),
        Subject::Key => return plain(locate::by_key(op, words[0] as i32)),
        Subject::Id(id) => return plain(locate::by_id(op, id, false, &mut request.args)),
        Subject::Index(index) => return plain(locate::by_id(op, index, true, &mut request.args)),
        Subject::Address => {
            return mapped_at(program, thread, op, &mut request.args).map(Found::Named);
        }
        Subject::Descriptor(fd) => locator.descriptor(fd, &mut request.args, &mut text)?,
        Subject::Path { folder, at, form } => {
            let memory = program.memory(thread)?;
            let path = if words[at] == 0 { Vec::new() } else { memory.string(words[at])? };
            match form {
                PathForm::Queue => return Some(Found::Named(Object::NamedQueue(path))),
                PathForm::MayBeEmpty if path.is_empty() => {
                    locator.descriptor(folder, &mut request.args, &mut text)?
                }
                _ => {
                    let object = locator.through_links(
                        folder,
                        &path,
                        request.follows_last_link(),
                        &mut text,
                    )?;
                    request.args.is_posix_name = is_made_by_libc(request, &path).into();
                    if let Some((folder, at)) = request.source {
                        request.args.inode = inode_at(locator, folder, &memory.string(words[at])?);
                    }
                    object
                }
            }
        }
    };
    Some(Found::Named(named.into()))
}

/// Whether an `open` looks as those do that `shm_open` and `sem_open` make, in glibc and in musl.
fn is_made_by_libc(request: &Request, path: &[u8]) -> bool {
    let Some([b'/', name @ ..]) = locate::below(SHM_FOLDER, path) else { return false };
    let flags = request.args.flags as i32;
    let has_libcs_flags = flags & (O_NOFOLLOW | O_CLOEXEC) == O_NOFOLLOW | O_CLOEXEC;
    request.op == Op::Open
        && !name.contains(&b'/')
        && flags & O_ACCMODE != O_WRONLY
        && (has_libcs_flags || name.starts_with(SEMAPHORE_PREFIX))
}

fn inode_at(locator: Locator, folder: i32, path: &[u8]) -> u64 {
    let mut whole = Text::new();
    let status = locator.absolute(folder, path, &mut whole).and_then(|()| {
        sys::status_at(AT_FDCWD, whole.c_str().as_ptr() as usize, AT_SYMLINK_NOFOLLOW).ok()
    });
    status.map_or(0, |status| status.st_ino)
}

fn mapped_at(program: &mut Program, thread: Thread, op: Op, args: &mut Args) -> Option<Object> {
    let named = args.address..args.address.saturating_add(args.size.max(1));
    if op != Op::Shmdt && !program.may_share(named.clone()) {
        return None;
    }
    let text = maps::text(thread.0);
    let found = maps::shared(&text).find(|mapping| match op {
        Op::Shmdt => {
            matches!(mapping.object, Object::Segment { .. }) && mapping.base() == args.address
        }
        _ => mapping.range.start < named.end && named.start < mapping.range.end,
    });
    if found.is_none() || program.shared.is_none() {
        let ranges = maps::shared(&text).map(|mapping| (mapping.range.start, mapping.range.end));
        program.shared = Some(BTreeMap::from_iter(ranges));
    }
    let found = found?;
    match found.object {
        Object::Segment { id, .. } if op == Op::Shmdt => {
            args.size = system_v::segment(id).map_or(0, |status| status.shm_segsz as u64);
        }
        Object::Name(_) => args.inode = found.inode,
        _ => {}
    }
    Some(found.object)
}
