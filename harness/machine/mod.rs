//! The simulated machine: every effect that a back end asks the supervisor for, written once.
//!
//! Real state is preferred to a false answer. A planted file is a real file, and a segment that
//! cannot be removed is really attached.

mod budget;
mod collide;
mod contents;
pub mod cpu;
mod damage;
pub mod faults;
mod leak;
pub mod ledger;
mod limits;
mod mount;
mod plant;
mod private_sets;
mod status;
pub mod temporary;
mod texts;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use shmfault_engine::call::{Call, CallResult, Caller, Layout, Object};
use shmfault_engine::mail::{Message, Reply, Topic};
use shmfault_engine::op::Op;

use self::faults::Faults;
use self::ledger::Ledger;
use crate::kernel::shm_folder;

pub struct Machine {
    pub faults: Faults,
    pub ledger: Ledger,
    pub temporary_names: temporary::TemporaryNames,
    /// Whether the kernel itself enforces `limit` and `mount`.
    enforced: bool,
    fault_existing: bool,
    plants: plant::Plants,
    collisions: collide::Collisions,
    disguises: status::Disguises,
    leaks: leak::Leaks,
    budget: Option<budget::Budget>,
    texts: texts::Texts,
    accounting: crate::model::cpu::Accounting,
    sweeps: damage::Sweeps,
    /// The first effect that could not be carried out. It costs the run its verdict.
    pub trouble: Option<String>,
}

/// A call that the machine is asked about.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub call: Call<'a>,
    pub caller: Caller<'a>,
    pub pid: i32,
    pub tid: i32,
    pub result: CallResult,
    /// See [`Message::is_by_posix_name`].
    pub is_by_posix_name: bool,
}

impl<'a> Asked<'a> {
    pub fn from(message: &'a Message) -> Option<Asked<'a>> {
        let caller = Caller { step: message.step, exe: message.exe() };
        Some(Asked {
            call: message.call()?,
            caller,
            pid: message.pid,
            tid: message.tid,
            result: message.result(),
            is_by_posix_name: message.is_by_posix_name != 0,
        })
    }

    fn about(self, object: Object<'a>) -> Asked<'a> {
        Asked { call: Call { object, ..self.call }, ..self }
    }

    /// Whether the call names its file by a descriptor or an address, and not by a path.
    fn is_by_handle(&self) -> bool {
        self.call.args.inode != 0 && self.call.op != Op::Rename
            || self.call.op.family() == shmfault_engine::op::Family::Mapping
    }

    fn has_flag(&self, flag: i32) -> bool {
        self.call.args.flags & flag as u32 as u64 != 0
    }
}

/// How a call is to differ from what the target asked for.
enum Change {
    None,
    Fail(i32),
    Return(i64),
    Path(Vec<u8>),
    Key(i32),
    Size(u64),
}

impl Machine {
    /// Files that stand in for /proc text get names that begin with `text_prefix`.
    pub fn new(
        faults: Faults,
        ledger: Ledger,
        enforced: bool,
        fault_existing: bool,
        text_prefix: PathBuf,
    ) -> Machine {
        let limits = faults.limits();
        Machine {
            budget: limits.shm_size.filter(|_| !enforced).map(budget::Budget::new),
            sweeps: damage::Sweeps::new(&faults),
            texts: texts::Texts::new(text_prefix),
            faults,
            ledger,
            enforced,
            fault_existing,
            temporary_names: Default::default(),
            plants: Default::default(),
            collisions: Default::default(),
            disguises: Default::default(),
            leaks: Default::default(),
            accounting: Default::default(),
            trouble: None,
        }
    }

    /// Answers a question in place.
    pub fn answer(&mut self, topic: Topic, message: &mut Message) {
        let mut answer = message.answer;
        let change = match (topic, Asked::from(message)) {
            (Topic::Rewind, _) => self.refresh_text(message),
            (Topic::Page, _) => self.grant_page(message.args.inode, message.args.offset),
            (Topic::Fork, _) => {
                self.leaks.before_fork(message.pid, message.tid);
                Change::None
            }
            (Topic::IsForeign, Some(asked)) => self.vouch_for(asked.call.object),
            (Topic::Enter, Some(asked)) => {
                self.refusal_by_mount(asked).map_or(Change::None, Change::Fail)
            }
            (Topic::Before, Some(asked)) => self.before(asked),
            (Topic::After, Some(asked)) => self.after(
                asked,
                Layout::from_index(message.layout).unwrap_or(Layout::None),
                &mut answer,
            ),
            (Topic::Created, Some(asked)) => {
                self.ledger.adopt_just_created(asked.call.object);
                Change::None
            }
            _ => Change::None,
        };
        message.answer = answer;
        message.reply = match change {
            Change::None => Reply::NOTHING,
            Change::Fail(errno) => Reply::fail(errno),
            Change::Return(value) => Reply::new(Reply::RETURN, value),
            Change::Key(key) => Reply::new(Reply::OTHER_KEY, key.into()),
            Change::Size(size) => Reply::new(Reply::OTHER_SIZE, size as i64),
            Change::Path(path) => {
                message.set_text(&path);
                Reply::new(Reply::OTHER_PATH, 0)
            }
        };
        message.reply.fault = self.faults.take_mark();
    }

    fn vouch_for(&mut self, object: Object) -> Change {
        if self.ledger.is_foreign(object) {
            self.ledger.spare(object);
            return Change::Fail(libc::EPERM);
        }
        let (entry, fingerprint) = self.faults.live.own_entry(&object);
        entry.store(fingerprint, Relaxed);
        Change::None
    }

    /// Whether false answers may be given about `object`.
    fn may_misreport(&mut self, object: Object) -> bool {
        self.fault_existing || self.may_change(object)
    }

    fn may_change(&mut self, object: Object) -> bool {
        let is_foreign = self.ledger.is_foreign(object);
        if is_foreign {
            self.ledger.spare(object);
        }
        !is_foreign
    }

    fn before(&mut self, asked: Asked) -> Change {
        if let Object::Path(path) = asked.call.object {
            return self.before_kernel_file(asked, path);
        }
        let moved = self.collide(asked);
        let asked = moved.as_ref().map_or(asked, |moved| asked.about(moved.object()));
        self.meet_planted(asked);
        self.follow_pieces(asked);
        let refusal = self
            .refusal_by_mount(asked)
            .or_else(|| self.refusal_by_owner(asked))
            .or_else(|| self.refusal_by_limit(asked));
        if let Some(errno) = refusal {
            return Change::Fail(errno);
        }
        self.ledger.expect(asked);
        match moved {
            Some(collide::Moved::Name(name)) => Change::Path(shm_folder::path_of(&name)),
            Some(collide::Moved::Segment(key, _) | collide::Moved::Semaphores(key, _)) => {
                Change::Key(key)
            }
            None => self.make_private_set(asked).unwrap_or_else(|| self.make_room(asked)),
        }
    }

    fn after(
        &mut self,
        asked: Asked,
        layout: Layout,
        answer: &mut shmfault_engine::call::Answer,
    ) -> Change {
        if let Object::Path(_) = asked.call.object {
            self.texts.withdraw(asked.tid);
            if asked.result.is_ok() {
                self.falsify(asked, layout, answer);
            }
            return Change::None;
        }
        let moved = self.collided(asked);
        let real = moved.as_ref().map_or(asked, |moved| asked.about(moved.object()));
        self.ledger.settle(real);
        if asked.result.is_err() {
            return Change::None;
        }
        if asked.call.op.family() == shmfault_engine::op::Family::Cpu {
            return self.account(asked, layout, answer);
        }
        self.leak_on_attach(asked);
        self.falsify(real, layout, answer);
        self.damage(asked, real.call.object);
        self.charge_semaphore(real);
        self.check_overcommit();
        Change::None
    }

    /// A process has become another program, so its attaches are gone.
    pub fn on_exec(&mut self, pid: i32) {
        self.leaks.forget(pid);
    }

    /// Work that follows no call. Returns how long it can wait.
    pub fn tick(&mut self) -> std::time::Duration {
        // A name that was free may since have been taken by someone else.
        for entry in self.faults.live.own.iter().filter(|entry| entry.load(Relaxed) != 0) {
            entry.store(0, Relaxed);
        }
        self.sweep()
    }

    /// Whether the run has too many files, which costs it its verdict.
    pub fn check_file_count(&mut self, is_final: bool) -> bool {
        let is_overfull = self.ledger.is_overfull(is_final);
        if is_overfull {
            self.trouble.get_or_insert(format!(
                "the run made more than {} files in /dev/shm, which is the limit",
                ledger::MOST_FILES
            ));
        }
        is_overfull
    }

    fn report_trouble(&mut self, fault: usize, what: impl std::fmt::Display) {
        self.trouble.get_or_insert_with(|| {
            format!("fault `{}`: {what}", crate::text::line(&self.faults.all[fault].id))
        });
    }

    /// Lets go of what the supervisor holds, so that the run's objects can go.
    pub fn release(&mut self) {
        self.plants = Default::default();
        self.leaks = Default::default();
    }
}
