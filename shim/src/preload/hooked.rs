//! One hooked call, as the engine's back end.

use libc::{EACCES, ENOSPC, EPERM, SIG_IGN};
use shmfault_engine::call::{Call, CallResult, Caller, SHM_FOLDER};
use shmfault_engine::intercept::{Backend, InThread, Mapping};
use shmfault_engine::message::{Change, Envelope, FaultIndex, Message, Reply};
use shmfault_engine::op::Op;
use shmfault_engine::plan::Features;

use super::handle::semaphore_prefix;
use super::run::Run;
use super::symbol::{Convention, Real, set_errno};
use super::{locks, mail, mapping, paths, pointers, stack};
use crate::arch::Words;
use crate::request::{self, Indirect, PathForm, Request, Subject};
use crate::sys;
use crate::text::Text;

pub struct Hooked<'a> {
    run: Run,
    request: &'a Request,
    convention: Convention,
    real: Real,
    words: Words,
    /// What the arguments may come to point to.
    other_path: &'a mut Text,
    other_piece: [usize; 2],
}

impl Backend for Hooked<'_> {
    #[inline(always)]
    fn caller(&self) -> Caller<'_> {
        self.run.caller()
    }

    fn now(&self) -> u64 {
        sys::now()
    }

    fn would_feel(&self, signal: i32) -> bool {
        sys::pid() != 1 || sys::signal_action(signal).is_ok_and(|action| action.handler > SIG_IGN)
    }

    #[inline(never)]
    fn send(&mut self, message: Message) -> Reply<()> {
        let answer = self.request.answer;
        let address = self.words[answer.at % self.words.len()] as *mut u8;
        let has_succeeded = matches!(
            message,
            Message::After { result: Ok(_), .. } | Message::Record { result: Ok(_), .. }
        );
        let is_answered = has_succeeded && !address.is_null();
        let len = if is_answered { answer.len.min(answer.layout.size()) } else { 0 };
        let needs_stack =
            matches!(message, Message::Record { .. }) && self.run.has(Features::STACKS);
        let frames = needs_stack.then(|| stack::current(self.run));
        let fill = |envelope: &mut Envelope| {
            if let Some(frames) = frames {
                envelope.frames = frames;
            }
            if is_answered {
                envelope.layout = answer.layout as u8;
                // SAFETY: the real call has just filled in `len` bytes there, and an answer has room.
                unsafe { address.copy_to_nonoverlapping(envelope.answer.as_mut_ptr().cast(), len) };
            }
        };
        let read = |envelope: &Envelope| {
            if is_answered {
                // SAFETY: as above.
                unsafe { address.copy_from_nonoverlapping(envelope.answer.as_ptr().cast(), len) };
            }
            if envelope.reply().change == Change::Path(()) {
                self.other_path.truncate(0).push(envelope.text());
            }
            envelope.reply()
        };
        let reply = mail::exchange(self.run, &message, fill, read).unwrap_or(Reply::NOTHING);
        Reply { change: self.apply(reply.change), ..reply }
    }
}

impl InThread for Hooked<'_> {
    fn sleep(&mut self, nanoseconds: u64) {
        sys::sleep(nanoseconds);
    }

    fn pause(&mut self, fault: FaultIndex) {
        let Some(tally) = self.run.live.tallies.get(usize::from(fault)) else { return };
        tally.note_held(self.run.process().step);
        while !tally.is_resumed() {
            // `ctl resume` wakes nobody.
            let _ = sys::futex_wait(&tally.resumed, 0, &sys::to_timespec(10_000_000));
        }
    }

    fn signal(&mut self, signal: i32) {
        let _ = sys::signal_thread(sys::pid(), sys::tid(), signal);
    }

    #[inline(never)]
    fn perform(&mut self, call: &Call, effects: Mapping) -> CallResult {
        let Hooked { run, real, convention, .. } = *self;
        let mut make = |words| convention.read(real.call(words));
        let result = mapping::perform(run, call, effects, self.words, &mut make);
        if let (Ok(_), Subject::Path { at, form: PathForm::Template, .. }) =
            (result, self.request.subject)
        {
            // SAFETY: the string belongs to the call under way.
            paths::report_created(
                run,
                unsafe { pointers::string(self.words[at]) }.unwrap_or_default(),
            );
        }
        if let (Ok(address), Op::Open, Subject::Path { form: PathForm::Semaphore, .. }) =
            (result, call.op, self.request.subject)
        {
            locks::opened_semaphore(call, address as usize);
        }
        result
    }
}

impl<'a> Hooked<'a> {
    pub fn new(
        run: Run,
        request: &'a Request,
        convention: Convention,
        real: Real,
        words: Words,
        other_path: &'a mut Text,
    ) -> Hooked<'a> {
        Hooked { run, request, convention, real, words, other_path, other_piece: [0; 2] }
    }

    /// Changes the arguments as the supervisor asked, and returns what is left for the engine to do.
    fn apply(&mut self, change: Change<()>) -> Change<()> {
        match (change, self.request.subject) {
            (Change::Path(()), Subject::Path { at, form, .. }) => self.lead_to_other_path(at, form),
            // libc translates this error of `unlink`.
            (Change::Fail(EPERM), _) if self.request.args.is_posix_name != 0 => {
                return Change::Fail(EACCES);
            }
            (Change::Key(key), _) => self.words[0] = key as usize,
            (Change::Flags(flags), _) => {
                self.words[self.request.lookup_flags_at()] = flags as usize
            }
            (Change::Size(size), _) if self.request.indirect == Indirect::Pieces => {
                if let Some(piece) =
                    request::shorten_pieces(&mut self.words, size as usize, &pointers::word)
                {
                    self.other_piece = piece;
                    self.words[1] = self.other_piece.as_ptr() as usize;
                }
            }
            (Change::Size(size), _) => {
                let Some(at) = self.request.size_at else { return Change::Fail(ENOSPC) };
                self.words[at] = size as usize;
                // stdio reports a short write with the errno of the write that failed.
                if self.convention == Convention::Zero {
                    set_errno(ENOSPC);
                }
            }
            _ => {}
        }
        change
    }

    fn lead_to_other_path(&mut self, at: usize, form: PathForm) {
        let skipped = match form {
            PathForm::Memory => SHM_FOLDER.len(),
            PathForm::Semaphore => SHM_FOLDER.len() + 1 + semaphore_prefix().len(),
            _ => 0,
        };
        if form != PathForm::Template && skipped < self.other_path.bytes().len() {
            self.words[at] = self.other_path.c_str().as_ptr() as usize + skipped;
        }
    }
}
