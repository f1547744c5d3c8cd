//! Takes a hooked call to the engine, unless it is plainly of no concern to the run.

use core::sync::atomic::Ordering::Relaxed;

use libc::*;
use shmfault_engine::bytes;
use shmfault_engine::call::{Args, Call, Object, SEMAPHORE_PREFIX, SHM_FOLDER};
use shmfault_engine::intercept::{intercept, is_idle, repeat_error};
use shmfault_engine::op::Op;
use shmfault_engine::plan::Features;

use super::hooked::Hooked;
use super::run::Run;
use super::symbol::{Convention, Real};
use super::{elsewhere, loaded, mapping, mappings, pointers, quick, small_shm};
use crate::arch::Words;
use crate::locate::{self, Locator};
use crate::request::{Indirect, PathForm, Request, Subject};
use crate::shapes::Shape;
use crate::sys;
use crate::text::Text;

/// The handler of a call that is an operation.
#[inline(always)]
pub fn operation(shape: &'static Shape, convention: Convention, real: Real, words: Words) -> usize {
    if matches!(shape.op, Op::Unlink | Op::Rename | Op::Mkdir) {
        elsewhere::forget();
    }
    if !Run::may_be_watching(shape.op) && real.is_at_hand() {
        return real.call(words);
    }
    let [a, b, c, d, e, f] = words;
    any_operation(shape, convention, real, &[a, b, c, d, e, f])
}

/// Like [`operation`], but with its own copy of the screening, which the compiler trims to the shape.
/// That is faster and larger, and every exec pays for the shim's size.
#[inline(always)]
pub fn frequent_operation(
    shape: &'static Shape,
    convention: Convention,
    real: Real,
    words: Words,
) -> usize {
    if matches!(shape.op, Op::Munmap | Op::Mprotect | Op::Shmdt) {
        pointers::forget();
    }
    if shape.op == Op::Mmap && words[3] as i32 & MAP_FIXED != 0 {
        mapping::before_replacing(words[0], words[1]);
    }
    match Run::may_be_watching(shape.op).then(Run::current).flatten() {
        Some(run) => screen(run, shape, convention, real, words),
        None => real.call(words),
    }
}

#[inline(never)]
fn any_operation(
    shape: &'static Shape,
    convention: Convention,
    real: Real,
    words: &Words,
) -> usize {
    frequent_operation(shape, convention, real, *words)
}

/// Deals with unrelated calls and repeated errors, mostly without a system call.
#[inline(always)]
fn screen(
    run: Run,
    shape: &'static Shape,
    convention: Convention,
    real: Real,
    words: Words,
) -> usize {
    let request = (shape.read)(&words);
    let any_descriptor_matters =
        || run.live.objects_opened.load(Relaxed) != 0 || run.has(Features::ANY_PATH);
    let matters = match request.subject {
        Subject::Unrelated => false,
        Subject::Anonymous => run.has(Features::ANONYMOUS),
        Subject::PrivateMemory => run.has(Features::PRIVATE_MEMORY),
        Subject::Descriptor(_) => any_descriptor_matters(),
        Subject::Address => {
            mappings::may_overlap(request.args.address as usize, request.args.size as usize)
        }
        // SAFETY: the string belongs to the call under way.
        Subject::Path { folder, at, form } => match unsafe { pointers::string(words[at]) } {
            None | Some([]) => form == PathForm::MayBeEmpty && any_descriptor_matters(),
            Some(path) => {
                let name = plain_name(path, form);
                if let Some(name) = name.filter(|_| request.indirect == Indirect::None)
                    && let Some(errno) = repeated(run, &request, Object::Name(name))
                {
                    return convention.fail(errno);
                }
                name.is_some()
                    || matches!(form, PathForm::Semaphore | PathForm::Queue)
                    || request.indirect != Indirect::None
                    || quick::may_matter(run, &request, folder, path)
            }
        },
        Subject::Key => match repeated(run, &request, locate::by_key(shape.op, words[0] as i32)) {
            Some(errno) => return convention.fail(errno),
            None => true,
        },
        // An attach goes into the table of mappings.
        Subject::Id(_) | Subject::Index(_) => {
            shape.op == Op::Shmat || !is_idle(&run.plan, &run.live, shape.op)
        }
        Subject::Machine => true,
    };
    // Copied here, so that the words stay in registers on the other paths.
    let [a, b, c, d, e, f] = words;
    if matters {
        related(run, shape, convention, real, &[a, b, c, d, e, f])
    } else {
        real.call(words)
    }
}

#[inline(always)]
fn repeated(run: Run, request: &Request, object: Object) -> Option<i32> {
    repeat_error(
        &run.plan,
        &run.live,
        &Call { op: request.op, object, args: &request.args },
        || run.caller(),
    )
}

#[inline(never)]
fn related(run: Run, shape: &Shape, convention: Convention, real: Real, words: &Words) -> usize {
    let mut request = (shape.read)(words);
    if request.follow_pointers(words, &pointers::word).is_none() {
        return real.call(*words);
    }
    let mut args = request.args;
    let mut found = Text::new();
    let Some(object) = find(run, &request, words, &mut args, &mut found) else {
        return real.call(*words);
    };
    if object.has_owner() {
        small_shm::check_room();
    }
    let mut other_path = Text::new();
    let mut hooked = Hooked::new(run, &request, convention, real, *words, &mut other_path);
    let call = Call { op: request.op, object, args: &args };
    match intercept(&run.plan, &run.live, &mut hooked, &call) {
        Ok(value) => value as usize,
        Err(errno) => convention.fail(errno),
    }
}

fn find<'a>(
    run: Run,
    request: &Request,
    words: &Words,
    args: &mut Args,
    found: &'a mut Text,
) -> Option<Object<'a>> {
    let locator = Locator { plan: &run.plan, thread: None };
    match request.subject {
        Subject::Unrelated => None,
        Subject::Machine => Some(Object::None),
        Subject::Anonymous => Some(Object::Anonymous),
        Subject::PrivateMemory => Some(Object::Private),
        Subject::Key => Some(locate::by_key(request.op, words[0] as i32)),
        Subject::Id(id) => Some(locate::by_id(request.op, id, false, args)),
        Subject::Index(index) => Some(locate::by_id(request.op, index, true, args)),
        Subject::Address => mappings::object_at(request.op, args, found),
        Subject::Descriptor(fd) => locator.descriptor(fd, args, found),
        Subject::Path { folder, at, form } => {
            // SAFETY: the string belongs to the call under way.
            let path = unsafe { pointers::string(words[at]) }.unwrap_or_default();
            if let Some((folder, at)) = request.source {
                args.inode = sys::status_at(folder, words[at], AT_SYMLINK_NOFOLLOW)
                    .map_or(0, |status| status.st_ino);
            }
            let follows_last = request.follows_last_link();
            match (plain_name(path, form), form) {
                (name, PathForm::Memory) => name.map(Object::Name),
                (_, PathForm::Queue) => posix_name(path).map(Object::NamedQueue),
                (Some(name), _) if !follows_last || !is_link(words[at]) => Some(Object::Name(name)),
                (_, PathForm::Semaphore) => Some(Object::Name(
                    found.push(semaphore_prefix())?.push(posix_name(path)?)?.bytes(),
                )),
                _ if path.is_empty() => locator.descriptor(folder, args, found),
                _ => locator.through_links(folder, path, follows_last, found),
            }
        }
    }
}

fn is_link(path: usize) -> bool {
    sys::status_at(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW)
        .is_ok_and(|status| status.st_mode & S_IFMT == S_IFLNK)
}

/// What this process's libc puts before the name of a semaphore's file.
pub fn semaphore_prefix() -> &'static [u8] {
    if loaded::is_musl() { b"" } else { SEMAPHORE_PREFIX }
}

/// The object's name, if the path simply holds it.
#[inline(always)]
fn plain_name(path: &[u8], form: PathForm) -> Option<&[u8]> {
    match form {
        PathForm::Plain | PathForm::MayBeEmpty => posix_name(locate::below(SHM_FOLDER, path)?),
        PathForm::Memory => posix_name(path),
        PathForm::Template | PathForm::Semaphore | PathForm::Queue => None,
    }
}

/// The name without its leading slashes, if it names a file directly in /dev/shm.
#[inline(always)]
fn posix_name(mut name: &[u8]) -> Option<&[u8]> {
    while let [b'/', rest @ ..] = name {
        name = rest;
    }
    let is_plain = !matches!(name, [] | [b'.'] | [b'.', b'.'])
        && name.len() <= 255
        && !bytes::contains(name, b'/');
    is_plain.then_some(name)
}
