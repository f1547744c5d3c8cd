//! Takes each call through the handlers of the run's faults, in the order of their kinds.

use std::collections::HashSet;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shmfault_engine::call::{Args, Call, Object as Borrowed};
use shmfault_engine::op::{Op, Traits};
use shmfault_shim::locate::is_kernel_path;

use super::stand_ins::{self, StandIns};
use super::tallies::effect_type;
use super::{Answer, Event, KernelFile, Machine, Remains, tables};
use crate::faults::{Handler, KINDS};
use crate::os::{shm_folder, system_v};
use crate::outcome::Object;
use crate::space::{Attempt, Change, CleanUp, MOST_FILES, object};
use crate::text;

pub struct Simulation {
    pub machine: Machine,
    handlers: Vec<Box<dyn Handler>>,
    stand_ins: StandIns,
}

impl Simulation {
    /// Files that stand in for /proc text get names that begin with `text_prefix`.
    pub fn new(mut machine: Machine, text_prefix: PathBuf) -> Simulation {
        let mut handlers = Vec::new();
        let mut served = HashSet::new();
        for kind in KINDS {
            for fault in machine.faults.all.iter().filter(|fault| fault.kind().name == kind.name) {
                if served.insert(effect_type(fault)) {
                    handlers.extend(fault.effect().handlers(&mut machine));
                }
            }
        }
        Simulation { machine, handlers, stand_ins: StandIns::new(text_prefix) }
    }

    /// Asks the handlers in turn, until one changes something.
    fn first_change(
        &mut self,
        mut ask: impl FnMut(&mut dyn Handler, &mut Machine) -> Change,
    ) -> Change {
        let changes = self.handlers.iter_mut().map(|it| ask(&mut **it, &mut self.machine));
        changes.into_iter().find(|change| !change.is_none()).unwrap_or(Change::None)
    }

    fn lead(&mut self, attempt: &Attempt, is_made: bool) -> Option<Object> {
        self.handlers.iter_mut().find_map(|it| it.lead(&mut self.machine, attempt, is_made))
    }

    pub fn before_step(&mut self, step: usize) {
        self.handlers.iter_mut().for_each(|it| it.before_step(&mut self.machine, step));
    }

    /// Fails if `object` is someone else's. If not, the back ends need not ask again for a while.
    pub fn vouch_for(&mut self, object: Borrowed) -> Change {
        if !self.machine.may_change(object) {
            return Change::Fail(libc::EPERM);
        }
        let (entry, fingerprint) = self.machine.faults.live.own_entry(&object);
        entry.store(fingerprint, Relaxed);
        Change::None
    }

    pub fn before(&mut self, asked: &Attempt) -> Change {
        self.machine.question += 1;
        if let Borrowed::Path(path) = asked.call.object
            && is_kernel_path(path)
        {
            return self.before_kernel_file(asked, path);
        }
        let led = self.lead(asked, false);
        let object = led.as_ref().map_or(asked.call.object, Object::borrowed);
        let attempt = Attempt { call: Call { object, ..asked.call }, ..*asked };
        let change = self.first_change(|handler, machine| handler.before(machine, &attempt));
        if !change.is_none() || !attempt.call.op.is(Traits::CREATES) && led.is_none() {
            return change;
        }
        let marked = self.machine.space.before(&attempt);
        match (&led, object.system_v()) {
            (Some(Object::Name(name)), _) => Change::Path(shm_folder::path_of(name)),
            (Some(_), Some((_, key, _))) => Change::Key(key),
            _ => marked,
        }
    }

    pub fn after(&mut self, asked: &Attempt, answer: &mut Answer) -> Change {
        self.machine.question += 1;
        self.stand_ins.withdraw(asked.tid);
        let led = self.lead(asked, true);
        let object = led.as_ref().map_or(asked.call.object, Object::borrowed);
        let attempt = Attempt { call: Call { object, ..asked.call }, ..*asked };
        if attempt.call.op.is(Traits::CREATES) {
            self.machine.space.after(&attempt);
        }
        if let Err(errno) = attempt.result {
            self.handlers.iter_mut().for_each(|it| it.failed(&mut self.machine, &attempt, errno));
            return Change::None;
        }
        self.show(&attempt, answer);
        self.first_change(|handler, machine| handler.after(machine, &attempt, answer))
    }

    fn show(&mut self, attempt: &Attempt, answer: &mut Answer) {
        if !matches!(answer, Answer::None) {
            self.machine.disguises.show(attempt, answer);
            self.handlers.iter_mut().for_each(|it| it.show(&mut self.machine, attempt, answer));
        }
    }

    pub fn on(&mut self, event: Event) -> Change {
        self.first_change(|handler, machine| handler.on(machine, event))
    }

    /// The attach count that the caller would be told now, for a timeline. Nothing counts as fired.
    pub fn peek_count(&mut self, attempt: &Attempt) -> Option<u64> {
        let (Op::Shmat | Op::Shmdt | Op::Mprotect, object @ Borrowed::Segment { id, .. }) =
            (attempt.call.op, attempt.call.object)
        else {
            return None;
        };
        let Some(mut status) = system_v::segment(id) else { return Some(0) };
        let args = Args { cmd: libc::IPC_STAT, size: status.shm_segsz as u64, ..Args::default() };
        let asking = attempt.with_call(Call { op: Op::Shmctl, object, args: &args });
        self.machine.question += 1;
        self.machine.faults.is_peeking = true;
        self.show(&asking, &mut Answer::Segment(&mut status));
        self.machine.faults.is_peeking = false;
        Some(status.shm_nattch)
    }

    fn kernel_file(&mut self, attempt: &Attempt, path: &[u8]) -> KernelFile {
        let mut file = KernelFile::new(path, attempt);
        tables::edit(&mut file, &mut |call, answer| self.show(&attempt.with_call(call), answer));
        for handler in &mut self.handlers {
            if !file.is_settled {
                handler.kernel_file(&mut self.machine, attempt, &mut file);
            }
        }
        file
    }

    fn before_kernel_file(&mut self, attempt: &Attempt, path: &[u8]) -> Change {
        let call = attempt.call;
        // The back ends send no such paths, but a target can write what it likes into a message.
        let is_odd =
            path.split(|byte| *byte == b'/').skip(1).any(|it| matches!(it, b"" | b"." | b".."));
        let is_no_reading = call.op == Op::Open
            && call.has_any_flag(libc::O_WRONLY | libc::O_RDWR | libc::O_DIRECTORY);
        if is_odd || is_no_reading || call.is_by_handle() {
            return Change::None;
        }
        let text = match self.kernel_file(attempt, path).reading {
            None => return Change::None,
            Some(Err(errno)) => return Change::Fail(errno),
            Some(Ok(text)) => text,
        };
        match self.stand_ins.offer(attempt.tid, path, &text) {
            Ok(stand_in) => {
                self.machine.faults.live.texts_served.store(1, Relaxed);
                Change::Path(stand_in.into_os_string().into_vec())
            }
            Err(error) => {
                let what = format!("cannot write the text for {}: {error}", text::line(path));
                self.machine.trouble.get_or_insert(what);
                Change::None
            }
        }
    }

    /// The caller is going back to the start of the descriptor that `attempt` gives.
    pub fn rewind(&mut self, attempt: &Attempt) {
        let link = attempt.descriptor_link();
        let Some(source) = self.stand_ins.source_of(&link) else { return };
        let args = Args::default();
        let opening =
            attempt.with_call(Call { op: Op::Open, object: Borrowed::Path(&source), args: &args });
        self.machine.question += 1;
        let file = self.kernel_file(&opening, &source);
        let text = file.reading.clone().map_or_else(|| file.read_real(), Result::ok);
        let _ = stand_ins::rewrite(&link, &text.unwrap_or_default());
    }

    /// Work that follows no call. Returns how long it can wait.
    pub fn tick(&mut self) -> Duration {
        self.machine.wants_tick = false;
        let waits = self.handlers.iter_mut().map(|handler| handler.tick(&mut self.machine));
        let wait = waits.min().unwrap_or(Duration::MAX);
        self.machine.faults.take_mark();
        wait
    }

    /// A name that was free may since have been taken by someone else.
    pub fn forget_vouched_objects(&self) {
        let entries = self.machine.faults.live.own.iter();
        entries.filter(|entry| entry.load(Relaxed) != 0).for_each(|entry| entry.store(0, Relaxed));
    }

    /// Whether the run has too many files, which costs it its verdict.
    pub fn check_file_count(&mut self, is_final: bool) -> bool {
        let is_overfull = self.machine.space.is_overfull(is_final);
        if is_overfull {
            let what = format!(
                "the run made more than {MOST_FILES} files in /dev/shm, which is the limit"
            );
            self.machine.trouble.get_or_insert(what);
        }
        is_overfull
    }

    /// To be called once the run's processes are gone. It removes the run's objects.
    pub fn finish(&mut self) -> (Remains, CleanUp) {
        let objects = self.machine.space.close();
        self.check_file_count(true);
        let mut remains = Remains::default();
        remains.leftovers.extend(objects.iter().filter_map(object::describe));
        remains.leftovers.sort_by(|left, right| left.object.cmp(&right.object));
        for mut handler in std::mem::take(&mut self.handlers) {
            handler.finish(&mut self.machine, &mut remains);
        }
        let clean_up = self.machine.space.clean_up(&objects);
        remains.leftovers.retain(|leftover| !clean_up.in_use.contains(&leftover.object.by_id()));
        (remains, clean_up)
    }
}
