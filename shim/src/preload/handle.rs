//! Takes a hooked call to the engine, and carries out what it decides.

use core::sync::atomic::Ordering::Relaxed;

use libc::*;
use shmfault_engine::call::{Args, Call, CallResult, Caller, Object, SEMAPHORE_PREFIX, SHM_FOLDER};
use shmfault_engine::intercept::{Backend, Mapping, intercept};
use shmfault_engine::mail::{Message, NO_FAULT, Reply, Topic};
use shmfault_engine::op::Op;
use shmfault_engine::plan::Features;

use super::quick::Path;
use super::run::Run;
use super::symbol::{Convention, Real, set_errno};
use super::{mail, mapping, mappings, paging, pointers};
use crate::arch::Words;
use crate::locate::{self, Locator};
use crate::request::{PathForm, Request, Subject};
use crate::shapes::Shape;
use crate::sys;
use crate::text::Text;

/// The handler of every call that is an operation. What is inlined here is what an unrelated call
/// pays, and the compiler trims it to the shape.
#[inline(always)]
pub fn operation(shape: Shape, convention: Convention, real: Real, words: Words) -> usize {
    if matches!(shape.op, Op::Munmap | Op::Mprotect | Op::Shmdt) {
        pointers::forget();
    }
    if shape.op == Op::Mmap && words[3] as i32 & MAP_FIXED != 0 {
        mapping::before_replacing(words[0], words[1]);
    }
    match Run::watching(shape.op) {
        Some(run) => request(run, &(shape.read)(&words), convention, real, words),
        None => real.call(words),
    }
}

#[inline(always)]
pub fn request(
    run: Run,
    request: &Request,
    convention: Convention,
    real: Real,
    words: Words,
) -> usize {
    let mut path = Path { bytes: &[], mentions_shm: false };
    let any_descriptor_matters =
        || run.live.objects_opened.load(Relaxed) != 0 || run.has(Features::ANY_PATH);
    let matters = match request.subject {
        Subject::Unrelated => false,
        Subject::Anonymous => run.has(Features::ANONYMOUS),
        Subject::Descriptor(_) => any_descriptor_matters(),
        Subject::Address => {
            mappings::may_overlap(request.args.address as usize, request.args.size as usize)
        }
        Subject::Path { folder, at, form } => match (Path::read(words[at]), form) {
            (None | Some(Path { bytes: [], .. }), _) => {
                form == PathForm::MayBeEmpty && any_descriptor_matters()
            }
            (Some(read), _) => {
                path = read;
                matches!(form, PathForm::Memory | PathForm::Semaphore)
                    || request.changes_folder()
                    || path.may_matter(run, folder)
            }
        },
        Subject::Machine | Subject::Key | Subject::Id(_) | Subject::Index(_) => true,
    };
    if matters { related(run, request, path, convention, real, words) } else { real.call(words) }
}

#[inline(never)]
fn related(
    run: Run,
    request: &Request,
    path: Path,
    convention: Convention,
    real: Real,
    words: Words,
) -> usize {
    let (mut args, mut found, mut other_path) = (request.args, Text::new(), Text::new());
    let Some(object) = find(run, request, &words, path, &mut args, &mut found) else {
        return real.call(words);
    };
    let mut hooked = Hooked { run, request, convention, real, words, other_path: &mut other_path };
    let result =
        intercept(&run.plan, &run.live, &mut hooked, &Call { op: request.op, object, args: &args });
    if run.live.overcommitted.load(Relaxed) != 0 {
        paging::arm_all();
    }
    match result {
        Ok(value) => value as usize,
        Err(errno) => convention.fail(errno),
    }
}

#[inline(always)]
fn find<'a>(
    run: Run,
    request: &Request,
    words: &Words,
    path: Path<'a>,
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
        Subject::Path { folder, .. } if path.bytes.is_empty() => {
            locator.descriptor(folder, args, found)
        }
        Subject::Path { form: PathForm::Memory, .. } => posix_name(path.bytes).map(Object::Name),
        Subject::Path { form: PathForm::Semaphore, .. } => {
            Some(Object::Name(found.push(SEMAPHORE_PREFIX)?.push(posix_name(path.bytes)?)?.bytes()))
        }
        Subject::Path { folder, form, .. } => {
            if let (Some(name), None, PathForm::Plain) =
                (locate::below(SHM_FOLDER, path.bytes).and_then(posix_name), request.source, form)
            {
                return Some(Object::Name(name));
            }
            let object = locator.path(
                folder,
                path.bytes,
                path.mentions_shm || request.changes_folder(),
                found,
            )?;
            if let Some((folder, at)) = request.source {
                args.inode = sys::status_at(folder, words[at], AT_SYMLINK_NOFOLLOW)
                    .map_or(0, |status| status.st_ino);
            }
            Some(object)
        }
    }
}

/// The name without its leading slashes, if it names a file directly in /dev/shm.
#[inline(always)]
fn posix_name(mut name: &[u8]) -> Option<&[u8]> {
    while let [b'/', rest @ ..] = name {
        name = rest;
    }
    let is_plain =
        !matches!(name, [] | [b'.'] | [b'.', b'.']) && name.len() <= 255 && !name.contains(&b'/');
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
        let fill = |message: &mut Message| {
            if let Some(frames) = frames {
                message.frames = frames;
            }
            message.set_call(call, result);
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

    fn perform(&mut self, call: &Call, effects: Mapping) -> CallResult {
        let (run, real, convention) = (self.run, self.real, self.convention);
        let mut make = |words| convention.read(real.call(words));
        let result = mapping::perform(run, call, effects, self.words, &mut make);
        if let (Ok(_), Subject::Path { folder, at, form: PathForm::Template }) =
            (result, self.request.subject)
        {
            self.report_chosen_name(call, folder, self.words[at]);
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
                    PathForm::Semaphore => SHM_FOLDER.len() + 1 + SEMAPHORE_PREFIX.len(),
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

    #[inline(never)]
    fn report_chosen_name(&mut self, call: &Call, folder: i32, template: usize) -> Option<Reply> {
        let mut found = Text::new();
        let run = self.run;
        let locator = Locator { plan: &run.plan, thread: None };
        let object = locator.path(folder, pointers::string(template)?, true, &mut found)?;
        Some(self.send(Topic::Created, &Call { object, ..*call }, Ok(0), NO_FAULT))
    }
}
