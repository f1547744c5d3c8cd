//! Takes a trapped call to the engine, and carries out what it decides.

use std::os::fd::OwnedFd;
use std::time::Duration;

use libc::*;
use shmfault_engine::call::{
    Answer, Args, Call, CallResult, Caller, FOLDER_NAME, Object, SHM_FOLDER,
};
use shmfault_engine::intercept::{Backend, Mapping, intercept};
use shmfault_engine::mail::{Reply, Topic, until_nul};
use shmfault_engine::op::Op;
use shmfault_shim::arch::Words;
use shmfault_shim::locate::{self, Locator};
use shmfault_shim::request::{PathForm, Request, Subject};
use shmfault_shim::shapes::Shape;
use shmfault_shim::sys;
use shmfault_shim::text::Text;

use super::listener::{Listener, Response};
use super::target::{self, Target};
use crate::kernel::maps::{self, Backing};
use crate::kernel::{self, signals};
use crate::machine::temporary::TemporaryNames;
use crate::verdict::reach::Why;

/// One trapped call, as the engine's back end.
pub struct Trapped<'a> {
    pub listener: &'a Listener,
    pub target: &'a Target,
    pub number: c_long,
    instruction: u64,
    pub request: Request,
    pub words: Words,
    /// The absolute paths of the file, if the call gives one, and of the file that it renames.
    pub path: Option<Vec<u8>>,
    pub source: Option<Vec<u8>>,
    pub is_redirected: bool,
    pub answer: Answer,
    pub opened: Option<OwnedFd>,
    /// Whether the target is to make the call itself.
    pub is_left_to_target: bool,
    /// Whether a signal is about to end the target, which then never makes the call.
    is_doomed: bool,
}

pub fn handle(
    listener: &Listener,
    notice: &seccomp_notif,
    target: &Target,
    mut number: c_long,
    shape: &Shape,
    mut words: Words,
) -> Response {
    if number == SYS_openat2 {
        // Its flags and its mode. Its rules for resolving paths are not kept.
        let mut how = [0; 16];
        let is_sized_right = (size_of::<open_how>()..=4096).contains(&words[3]);
        if !is_sized_right || target::read(target.tid, words[2], &mut how).is_err() {
            return Response::Continue;
        }
        let word = |index: usize| usize::from_ne_bytes(how.as_chunks().0[index]);
        (number, words[2], words[3]) = (SYS_openat, word(0), word(1));
    }
    let request = (shape.read)(&words);
    let mut trapped = Trapped {
        listener,
        target,
        number,
        instruction: notice.data.instruction_pointer,
        request,
        words,
        path: None,
        source: None,
        is_redirected: false,
        answer: Answer::default(),
        opened: None,
        is_left_to_target: false,
        is_doomed: false,
    };
    let (mut args, mut found) = (request.args, Text::new());
    let Some(object) = trapped.find(&mut args, &mut found) else { return Response::Continue };
    if trapped.path.is_some() && !listener.is_waiting(notice.id) {
        return Response::Continue;
    }
    let call = Call { op: request.op, object, args: &args };
    if let Some(name) = TemporaryNames::used_by(&call) {
        listener.shared.desk.lock().machine.temporary_names.add(name);
    }
    let result = intercept(listener.shared.plan, listener.shared.live, &mut trapped, &call);
    trapped.respond(result)
}

impl Trapped<'_> {
    fn string(&self, at: usize) -> Option<Vec<u8>> {
        let is_closed = |error: &std::io::Error| error.raw_os_error() == Some(EPERM);
        let read = target::read_string(self.target.tid, self.words[at]);
        read.inspect_err(|error| {
            _ = is_closed(error).then(|| self.listener.escaped(self.target, Why::Closed))
        })
        .ok()
    }

    fn find<'t>(&mut self, args: &mut Args, found: &'t mut Text) -> Option<Object<'t>> {
        let (op, shared) = (self.request.op, self.listener.shared);
        let locator = Locator { plan: shared.plan, thread: Some(self.target.tid) };
        match self.request.subject {
            Subject::Unrelated => None,
            Subject::Machine => Some(Object::None),
            Subject::Anonymous => Some(Object::Anonymous),
            Subject::Key => Some(locate::by_key(op, self.words[0] as i32)),
            Subject::Id(id) => Some(locate::by_id(op, id, false, args)),
            Subject::Index(index) => Some(locate::by_id(op, index, true, args)),
            Subject::Address => shared
                .targets
                .may_have_mappings(self.target)
                .then(|| self.mapped_at(args, found))?,
            Subject::Descriptor(fd) => locator.descriptor(fd, args, found),
            Subject::Path { folder, at, form } => {
                let path = if self.words[at] == 0 { Vec::new() } else { self.string(at)? };
                if path.is_empty() {
                    return (form == PathForm::MayBeEmpty)
                        .then(|| locator.descriptor(folder, args, found))?;
                }
                let is_thorough = self.request.changes_folder() || locate::mentions_shm(&path);
                let object = locator.path(folder, &path, is_thorough, found)?;
                let has_dots =
                    path.split(|byte| *byte == b'/').any(|part| matches!(part, b"." | b".."));
                let whole = if has_dots {
                    // The kernel checks the parts that dots cancel, so it gets them too.
                    let mut start = Text::new();
                    locator.absolute(
                        folder,
                        if path[0] == b'/' { b"/" } else { b"." },
                        &mut start,
                    )?;
                    [start.bytes(), if path[0] == b'/' { b"" } else { b"/" }, &path].concat()
                } else if let Object::Path(whole) = object {
                    whole.to_vec()
                } else {
                    object_path(object)?
                };
                self.path =
                    Some([&whole[..], if path.ends_with(b"/") { &b"/"[..] } else { b"" }].concat());
                if let Some((folder, at)) = self.request.source {
                    let mut source = Text::new();
                    locator.absolute(folder, &self.string(at)?, &mut source)?;
                    args.inode = sys::status_at(
                        AT_FDCWD,
                        source.c_str().as_ptr() as usize,
                        AT_SYMLINK_NOFOLLOW,
                    )
                    .map_or(0, |status| status.st_ino);
                    self.source = Some(source.bytes().to_vec());
                }
                Some(object)
            }
        }
    }

    fn mapped_at<'t>(&self, args: &mut Args, found: &'t mut Text) -> Option<Object<'t>> {
        let is_named = |mapping: &maps::Mapping| match (self.request.op, &mapping.backing) {
            (Op::Shmdt, backing) => {
                matches!(backing, Backing::Segment { .. }) && mapping.base() == args.address
            }
            _ => {
                mapping.range.start < args.address.saturating_add(args.size)
                    && args.address < mapping.range.end
            }
        };
        match maps::shared(&maps::text(self.target.tid)).find(is_named)?.backing {
            Backing::Segment { key, id } => {
                if self.request.op == Op::Shmdt {
                    args.size =
                        kernel::system_v::segment(id).map_or(0, |status| status.shm_segsz as u64);
                }
                Some(Object::Segment { key, id })
            }
            Backing::Name(name) => Some(Object::Name(found.push(&name)?.bytes())),
        }
    }

    fn respond(self, result: CallResult) -> Response {
        let answer = self.request.answer;
        match (result, self.opened) {
            _ if self.is_left_to_target => Response::Continue,
            (Err(errno), _) => Response::Fail(errno),
            (Ok(_), Some(opened)) => {
                Response::Descriptor(opened, self.request.args.flags & O_CLOEXEC as u64 != 0)
            }
            (Ok(value), None) if answer.len == 0 => Response::Return(value),
            (Ok(value), None) => {
                let bytes: Vec<u8> = self
                    .answer
                    .iter()
                    .flat_map(|word| word.to_ne_bytes())
                    .take(answer.len)
                    .collect();
                match self.target.write(self.words[answer.at], &bytes) {
                    Ok(()) => Response::Return(value),
                    Err(error) if error.raw_os_error() == Some(EPERM) => {
                        self.listener.escaped(self.target, Why::Closed);
                        Response::Continue
                    }
                    Err(_) => Response::Fail(EFAULT),
                }
            }
        }
    }
}

fn object_path(object: Object) -> Option<Vec<u8>> {
    match object {
        Object::Name(FOLDER_NAME) => Some(SHM_FOLDER.into()),
        Object::Name(name) => Some(kernel::shm_folder::path_of(name)),
        _ => None,
    }
}

impl Backend for Trapped<'_> {
    fn caller(&self) -> Caller<'_> {
        Caller {
            step: self.listener.step,
            exe: self.target.exe.each_ref().map(|name| until_nul(name)),
        }
    }

    fn now(&self) -> u64 {
        kernel::now()
    }

    fn sleep(&mut self, nanoseconds: u64) {
        std::thread::sleep(Duration::from_nanos(nanoseconds));
    }

    /// A handler runs only when the call returns, as the target cannot leave it before then.
    fn signal(&mut self, signal: i32) {
        self.is_doomed = signals::would_end(self.target.tid, signal);
        let _ = sys::signal_thread(self.target.pid, self.target.tid, signal);
    }

    fn send(&mut self, topic: Topic, call: &Call, result: CallResult, fault: u16) -> Reply {
        if self.is_doomed {
            return Reply::fail(EINTR);
        }
        let mut message = self.listener.message(self.target, topic);
        message.set_call(call, result);
        (message.fault, message.answer, message.frames[0]) = (fault, self.answer, self.instruction);
        if matches!(topic, Topic::After | Topic::Record)
            && result.is_ok()
            && !self.is_left_to_target
        {
            message.layout = self.request.answer.layout as u8;
        }
        self.listener.deliver(&mut message);
        self.answer = message.answer;
        match message.reply.verdict {
            Reply::OTHER_PATH => {
                (self.path, self.is_redirected) = (Some(message.text().to_vec()), true)
            }
            Reply::OTHER_KEY => self.words[0] = message.reply.value as usize,
            // A target's arguments cannot be changed, so a write that does not fit fails whole.
            Reply::OTHER_SIZE => {
                return Reply { fault: message.reply.fault, ..Reply::fail(ENOSPC) };
            }
            _ => {}
        }
        message.reply
    }

    fn perform(&mut self, call: &Call, _: Mapping) -> CallResult {
        if self.is_doomed {
            return Err(EINTR);
        }
        let shared = self.listener.shared;
        if matches!(call.op, Op::Mmap | Op::Shmat) {
            shared.targets.note_mapping();
        }
        if call.op == Op::Mmap
            && shared.plan.head.features.has(shmfault_engine::plan::Features::PAGING)
        {
            shared.desk.lock().machine.fit_mapping(call.args.inode);
        }
        let result = self.emulate(call).unwrap_or_else(|| {
            self.is_left_to_target = true;
            self.predict(call)
        });
        if let (Op::Shmget, Ok(id)) = (call.op, result) {
            shared.desk.lock().machine.set_creator(id as i32, self.target.pid);
        }
        result
    }
}
