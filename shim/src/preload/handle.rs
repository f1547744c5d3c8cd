//! Takes a hooked call to the engine, and carries out what it decides.

use core::sync::atomic::Ordering::Relaxed;

use libc::*;
use shmfault_engine::bytes;
use shmfault_engine::call::{Args, Call, CallResult, Caller, Object, SEMAPHORE_PREFIX, SHM_FOLDER};
use shmfault_engine::intercept::{Backend, Mapping, intercept, is_idle, repeat_error};
use shmfault_engine::mail::{Message, Reply, Topic};
use shmfault_engine::op::Op;
use shmfault_engine::plan::Features;

use super::run::Run;
use super::symbol::{Convention, Real, set_errno};
use super::{elsewhere, loaded, mail, mapping, mappings, paging, paths, pointers, quick};
use crate::arch::Words;
use crate::locate::{self, Locator};
use crate::request::{PathForm, Request, Subject};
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
        Subject::Descriptor(_) => any_descriptor_matters(),
        Subject::Address => {
            mappings::may_overlap(request.args.address as usize, request.args.size as usize)
        }
        Subject::Path { folder, at, form } => match pointers::string(words[at]) {
            None | Some([]) => form == PathForm::MayBeEmpty && any_descriptor_matters(),
            Some(path) => {
                let name = plain_name(path, form);
                if let Some(name) = name
                    && let Some(errno) = repeated(run, &request, Object::Name(name))
                {
                    return convention.fail(errno);
                }
                name.is_some()
                    || form == PathForm::Semaphore
                    || quick::may_matter(run, &request, folder, path)
            }
        },
        Subject::Key => match repeated(run, &request, locate::by_key(shape.op, words[0] as i32)) {
            Some(errno) => return convention.fail(errno),
            None => true,
        },
        // An attach goes into the table of mappings, and paging catches up after a `semop`.
        Subject::Id(_) | Subject::Index(_) => {
            shape.op == Op::Shmat
                || run.has(Features::PAGING)
                || !is_idle(&run.plan, &run.live, shape.op)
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
    let (request, words) = (&(shape.read)(words), *words);
    let (mut args, mut found, mut other_path) = (request.args, Text::new(), Text::new());
    let Some(object) = find(run, request, &words, &mut args, &mut found) else {
        return real.call(words);
    };
    let mut hooked = Hooked { run, request, convention, real, words, other_path: &mut other_path };
    let result =
        intercept(&run.plan, &run.live, &mut hooked, &Call { op: request.op, object, args: &args });
    paging::catch_up();
    match result {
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
        Subject::Key => Some(locate::by_key(request.op, words[0] as i32)),
        Subject::Id(id) => Some(locate::by_id(request.op, id, false, args)),
        Subject::Index(index) => Some(locate::by_id(request.op, index, true, args)),
        Subject::Address => mappings::object_at(request.op, args, found),
        Subject::Descriptor(fd) => locator.descriptor(fd, args, found),
        Subject::Path { folder, at, form } => {
            let path = pointers::string(words[at]).unwrap_or_default();
            if let Some((folder, at)) = request.source {
                args.inode = sys::status_at(folder, words[at], AT_SYMLINK_NOFOLLOW)
                    .map_or(0, |status| status.st_ino);
            }
            let follows_last = request.follows_last_link();
            match (plain_name(path, form), form) {
                (name, PathForm::Memory) => name.map(Object::Name),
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
fn semaphore_prefix() -> &'static [u8] {
    if loaded::is_musl() { b"" } else { SEMAPHORE_PREFIX }
}

/// The object's name, if the path simply holds it.
#[inline(always)]
fn plain_name(path: &[u8], form: PathForm) -> Option<&[u8]> {
    match form {
        PathForm::Plain | PathForm::MayBeEmpty => posix_name(locate::below(SHM_FOLDER, path)?),
        PathForm::Memory => posix_name(path),
        PathForm::Template | PathForm::Semaphore => None,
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

/// One hooked call, as the engine's back end.
struct Hooked<'a> {
    run: Run,
    request: &'a Request,
    convention: Convention,
    real: Real,
    words: Words,
    other_path: &'a mut Text,
}

impl Backend for Hooked<'_> {
    #[inline(always)]
    fn caller(&self) -> Caller<'_> {
        self.run.caller()
    }

    fn now(&self) -> u64 {
        sys::now()
    }

    fn sleep(&mut self, nanoseconds: u64) {
        sys::sleep(nanoseconds);
    }

    fn signal(&mut self, signal: i32) {
        let _ = sys::signal_thread(sys::ask(SYS_getpid), sys::ask(SYS_gettid), signal);
    }

    #[inline(never)]
    fn send(&mut self, topic: Topic, call: &Call, result: CallResult, fault: u16) -> Reply {
        let answer = self.request.answer;
        let address = self.words[answer.at % self.words.len()] as *mut u8;
        let answered =
            matches!(topic, Topic::After | Topic::Record) && result.is_ok() && !address.is_null();
        let len = if answered { answer.len.min(answer.layout.size()) } else { 0 };
        let is_traced = topic == Topic::Record && self.run.has(Features::STACKS);
        let frames = is_traced.then(|| super::stack::current(self.run));
        let is_by_posix_name = matches!(
            self.request.subject,
            Subject::Path { form: PathForm::Memory | PathForm::Semaphore, .. }
        );
        let fill = |message: &mut Message| {
            if let Some(frames) = frames {
                message.frames = frames;
            }
            message.set_call(call, result);
            message.is_by_posix_name = is_by_posix_name.into();
            (message.fault, message.layout) =
                (fault, if answered { answer.layout as u8 } else { 0 });
            // SAFETY: the real call has just filled in `len` bytes there, and an answer has room.
            unsafe { address.copy_to_nonoverlapping(message.answer.as_mut_ptr().cast(), len) };
        };
        let read = |message: &Message| {
            // SAFETY: as above.
            unsafe { address.copy_from_nonoverlapping(message.answer.as_ptr().cast(), len) };
            if message.reply.verdict == Reply::OTHER_PATH {
                self.other_path.truncate(0).push(message.text());
            }
            message.reply
        };
        let reply = mail::exchange(self.run, topic, fill, read).unwrap_or(Reply::NOTHING);
        self.redirect(reply)
    }

    #[inline(never)]
    fn perform(&mut self, call: &Call, effects: Mapping) -> CallResult {
        let (run, real, convention) = (self.run, self.real, self.convention);
        let mut make = |words| convention.read(real.call(words));
        let result = mapping::perform(run, call, effects, self.words, &mut make);
        if let (Ok(_), Subject::Path { at, form: PathForm::Template, .. }) =
            (result, self.request.subject)
        {
            paths::report_created(run, pointers::string(self.words[at]).unwrap_or_default());
        }
        result
    }
}

impl Hooked<'_> {
    /// Changes the arguments as the supervisor asked.
    fn redirect(&mut self, reply: Reply) -> Reply {
        match (reply.verdict, self.request.subject, self.request.size_at) {
            (Reply::OTHER_PATH, Subject::Path { at, form, .. }, _) => {
                let skipped = match form {
                    PathForm::Memory => SHM_FOLDER.len(),
                    PathForm::Semaphore => SHM_FOLDER.len() + 1 + semaphore_prefix().len(),
                    _ => 0,
                };
                if form != PathForm::Template && skipped < self.other_path.bytes().len() {
                    self.words[at] = self.other_path.c_str().as_ptr() as usize + skipped;
                }
            }
            // libc translates this error of `unlink`.
            (
                Reply::FAIL,
                Subject::Path { form: PathForm::Memory | PathForm::Semaphore, .. },
                _,
            ) if reply.value == EPERM.into() => {
                return Reply { value: EACCES.into(), ..reply };
            }
            (Reply::OTHER_KEY, ..) => self.words[0] = reply.value as usize,
            (Reply::OTHER_SIZE, _, Some(at)) => {
                self.words[at] = reply.value as usize;
                // stdio reports a short write with the errno of the write that failed.
                set_errno(ENOSPC);
            }
            (Reply::OTHER_SIZE, _, None) => {
                return Reply { fault: reply.fault, ..Reply::fail(ENOSPC) };
            }
            _ => {}
        }
        reply
    }
}
