//! Puts the objects there, and counts the calls that come upon them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::FileExt;

use libc::{IPC_CREAT, IPC_EXCL};
use shmfault_engine::call::{Class, FOLDER_NAME, Object as Borrowed};
use shmfault_engine::glob;
use shmfault_engine::op::Op;

use super::stranger::{Hold, Stranger};
use super::{Holder, Planted, owner};
use crate::faults::machine::{Answer, Machine, Remains};
use crate::faults::{Handler, Key};
use crate::os::system_v::{self, Attached};
use crate::os::{self, page_size, process, shm_folder};
use crate::outcome::Object;
use crate::space::object::{self, Identity};
use crate::space::{Attempt, Change};

/// The conventional id of `nobody`.
const OTHER_USER: u32 = 65534;
/// A program that tries a new name after each leftover would otherwise fill the machine.
const MOST_PLANTS: usize = 10_000;

#[derive(Default)]
pub struct Plants {
    standing: HashMap<Object, Plant>,
    /// The names and keys for which each fault has had its turn.
    tried: HashSet<(usize, Object)>,
    strangers: Vec<Stranger>,
    dead_pid: Option<i32>,
}

struct Plant {
    fault: usize,
    spec: &'static Planted,
    identity: Option<Identity>,
    /// Whether it has been given its owner, which depends on who finds it.
    has_owner: bool,
    is_met: bool,
    /// Whether it only seems to be another user's, as it could not really be given away.
    only_seems_foreign: bool,
}

fn is_vacant(object: Borrowed) -> bool {
    object.has_owner() && !object.is_private() && object::find(object).is_none()
}

impl Handler for Plants {
    /// Plants the objects with literal names and keys that are due.
    fn before_step(&mut self, machine: &mut Machine, step: usize) {
        for (fault, spec) in machine.faults.enabled::<Planted>() {
            let selector = &machine.faults.all[fault].selector;
            let is_due = selector.steps.iter().min().is_none_or(|first| *first <= step);
            if machine.faults.rule(fault).conditional != 0 || !is_due {
                continue;
            }
            let object = match (&selector.name, selector.key) {
                (Some(name), _) if name.negated || name.pattern.contains('/') => continue,
                (Some(name), _) if glob::is_literal(name.pattern.as_bytes()) => {
                    Borrowed::Name(name.pattern.as_bytes())
                }
                (_, Some(Key::Is(key))) if selector.ops.contains(Op::Shmget) => {
                    Borrowed::Segment { key, id: -1 }
                }
                (_, Some(Key::Is(key))) => Borrowed::Semaphores { key, id: -1 },
                _ => continue,
            };
            if machine.may_change(object)
                && is_vacant(object)
                && self.tried.insert((fault, object.into()))
            {
                self.plant(machine, fault, spec, object, 0);
            }
        }
    }

    /// Plants what a pattern asks for at a name's first use.
    fn before(&mut self, machine: &mut Machine, attempt: &Attempt) -> Change {
        let call = attempt.call;
        if call.object == Borrowed::Name(FOLDER_NAME) {
            if call.op == Op::Open {
                self.meet_all_files(machine, attempt);
            }
            return Change::None;
        }
        for (fault, spec) in machine.faults.enabled::<Planted>() {
            if !self.is_first_use(machine, fault, attempt) || !machine.may_change(call.object) {
                continue;
            }
            self.tried.insert((fault, Object::from(call.object).by_key()));
            if is_vacant(call.object)
                && machine.faults.fire(fault)
                && let Some(plant) = self.plant(machine, fault, spec, call.object, call.args.size)
            {
                plant.is_met = true;
            }
        }
        let found = if self.standing.is_empty() { None } else { object::find(call.object) };
        let Some(found) = found else { return Change::None };
        let found = self.enlarge(machine, attempt, &found).unwrap_or(found);
        self.meet(machine, attempt, &found);
        self.refusal_by_owner(attempt, &found).map_or(Change::None, Change::Fail)
    }

    fn show(&mut self, machine: &mut Machine, attempt: &Attempt, answer: &mut Answer) {
        if matches!(answer, Answer::Segment(_) | Answer::Semaphores(_)) {
            self.meet(machine, attempt, &Object::from(attempt.call.object).by_id());
        }
        machine.disguises.show_owner(attempt, answer);
    }

    fn finish(&mut self, _: &mut Machine, remains: &mut Remains) {
        remains.clobbered.extend(self.strangers.iter().filter_map(Stranger::harm));
        remains.leftovers.retain_mut(|leftover| {
            let plant = self.standing_at(&leftover.object.by_id());
            leftover.planted = plant.is_some();
            plant.is_none_or(|plant| plant.spec.holder == Holder::Nobody)
        });
    }
}

impl Plants {
    fn standing_at(&mut self, found: &Object) -> Option<&mut Plant> {
        self.standing.get_mut(found).filter(|plant| plant.identity == object::identity(found))
    }

    fn is_first_use(&self, machine: &Machine, fault: usize, attempt: &Attempt) -> bool {
        let rule = machine.faults.rule(fault);
        let call = attempt.call;
        // A leftover is there for a program that looks or tidies up before it opens, too.
        // The tracer sees `sem_open` make its file under another name, and then link it.
        let looks_first = matches!(call.op, Op::Unlink | Op::Fstat | Op::Access | Op::Rename)
            && rule.ops.contains(Op::Open)
            && !call.is_by_handle();
        (rule.ops.contains(call.op) || looks_first && rule.flags_mask == 0)
            && machine.faults.plan.selects(rule, &call, &attempt.caller)
            && !machine.temporary_names.contains(call.object)
            && !self.tried.contains(&(fault, Object::from(call.object).by_key()))
    }

    /// A listing of /dev/shm shows every file that has been planted.
    fn meet_all_files(&mut self, machine: &mut Machine, attempt: &Attempt) {
        let files = self.standing.keys().filter(|object| matches!(object, Object::Name(_)));
        for file in files.cloned().collect::<Vec<_>>() {
            self.meet(machine, attempt, &file);
        }
    }

    fn meet(&mut self, machine: &mut Machine, attempt: &Attempt, found: &Object) {
        let Some(plant) = self.standing_at(found) else { return };
        let faults = &mut machine.faults;
        if faults.is_peeking
            || !faults.plan.selects_caller(faults.rule(plant.fault), &attempt.caller)
        {
            return;
        }
        if !std::mem::replace(&mut plant.is_met, true) {
            faults.met(plant.fault);
        }
        faults.mark(plant.fault);
        if std::mem::replace(&mut plant.has_owner, true) {
            return;
        }
        // It is the leftover of whichever user finds it, unless it is to be another's.
        let Some(finder) = process::Status::of(attempt.tid).and_then(|it| it.owner()) else {
            return;
        };
        let other = if finder.0 == OTHER_USER { OTHER_USER - 1 } else { OTHER_USER };
        let owner = if plant.spec.other_owner { (other, other) } else { finder };
        plant.only_seems_foreign = owner::give(found, owner).is_err() && plant.spec.other_owner;
        machine.disguises.set_owner(found.clone(), owner);
    }

    /// The error that another user's object would give, where the kernel sees our own.
    fn refusal_by_owner(&mut self, attempt: &Attempt, found: &Object) -> Option<i32> {
        let plant = self.standing_at(found).filter(|plant| plant.only_seems_foreign)?;
        match process::Status::of(attempt.tid)?.owner()? {
            (0, _) => None,
            _ => owner::refusal_to_others(&attempt.call, plant.spec.mode.unwrap_or(0o600)),
        }
    }

    /// A leftover of the target's own would be large enough for it. So one that was planted with no
    /// size given, before any call said what is wanted, is planted again.
    fn enlarge(
        &mut self,
        machine: &mut Machine,
        attempt: &Attempt,
        found: &Object,
    ) -> Option<Object> {
        let call = attempt.call;
        let Plant { fault, spec, is_met, .. } = *self.standing.get(found)?;
        let has_own_size = spec.size.is_some() || !spec.bytes.from.is_empty();
        let asks_for_size = matches!(call.op, Op::Shmget | Op::Semget);
        if is_met || has_own_size || !asks_for_size || object::size(found)? >= call.args.size {
            return None;
        }
        self.strangers.retain(|stranger| stranger.object != *found);
        machine.space.remove(found).ok()?;
        self.plant(machine, fault, spec, call.object, call.args.size)?;
        object::find(call.object)
    }

    fn plant(
        &mut self,
        machine: &mut Machine,
        fault: usize,
        spec: &'static Planted,
        object: Borrowed,
        wanted_size: u64,
    ) -> Option<&mut Plant> {
        if self.standing.len() >= MOST_PLANTS {
            let advice = "if the program tries a new name each time, add `when=1`";
            let what =
                format!("it has planted {MOST_PLANTS} objects, which is the limit; {advice}");
            machine.report_trouble(fault, what);
            return None;
        }
        let ordinal = self.standing.len() as u64;
        let (found, hold) = match create(machine, (fault, ordinal), spec, object, wanted_size) {
            Ok(created) => created,
            Err(error) => {
                let name = Object::from(object).without_id();
                machine.report_trouble(fault, format!("cannot plant {name}: {error}"));
                return None;
            }
        };
        match (spec.holder, &found) {
            (Holder::Stranger, _) => self.strangers.push(Stranger::new(fault, found.clone(), hold)),
            (Holder::Nobody, Object::Segment { id, .. }) => {
                machine.disguises.set_creator(*id, *self.dead_pid.get_or_insert_with(dead_pid));
            }
            _ => {}
        }
        machine.faults.set_altered();
        let identity = object::identity(&found);
        let plant = Plant {
            fault,
            spec,
            identity,
            has_owner: false,
            is_met: false,
            only_seems_foreign: false,
        };
        Some(self.standing.entry(found).insert_entry(plant).into_mut())
    }
}

/// The garbage in the object depends on the fault and on how many were planted before it.
fn create(
    machine: &mut Machine,
    (fault, ordinal): (usize, u64),
    spec: &Planted,
    object: Borrowed,
    wanted_size: u64,
) -> io::Result<(Object, Hold)> {
    let Planted { bytes, .. } = spec;
    let mode = spec.mode.unwrap_or(0o600);
    let usual_size = match object {
        _ if !bytes.from.is_empty() => 0,
        Borrowed::Segment { .. } if wanted_size != 0 => wanted_size,
        Borrowed::Semaphores { .. } => wanted_size,
        _ => page_size(),
    };
    let size = spec.size.unwrap_or(usual_size.max(bytes.extent()));
    let seed = || machine.faults.draw(fault, ordinal);
    let wanted = Object::from(object).by_key();
    if let Borrowed::Name(name) = object {
        let mut file = None;
        machine.space.plant(&wanted, size, &mut || {
            shm_folder::create(name, mode).map(|it| file = Some(it))
        })?;
        let file = file.ok_or(io::ErrorKind::NotFound)?;
        file.set_len(size)?;
        bytes.write(size, true, seed, |bytes, offset| file.write_all_at(bytes, offset))?;
        if let Some(budget) = &mut machine.budget
            && budget.include(os::link_to(&file)).is_some()
            && budget.is_exceeded()
        {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        return Ok((wanted, Hold::File(file)));
    }
    let (class, key, _) = object.system_v().ok_or(io::ErrorKind::InvalidInput)?;
    let size = size.max(1);
    let mut id = -1;
    let flags = IPC_CREAT | IPC_EXCL | 0o600;
    machine
        .space
        .plant(&wanted, size, &mut || system_v::get(class, key, size, flags).map(|it| id = it))?;
    let mut hold = Hold::Semaphores;
    if class == Class::Segment {
        let attached = Attached::new(id, 0)?;
        bytes.write_to_segment(&attached, size, true, seed)?;
        hold = Hold::Segment(attached);
    }
    system_v::set_permissions(class, id, |rights| rights.mode = mode as _)?;
    Ok((class.object(0, id).into(), hold))
}

/// An id that nothing has: that of a thread that has ended.
fn dead_pid() -> i32 {
    let (sender, receiver) = std::sync::mpsc::channel();
    let _ = os::thread::spawn(move || _ = sender.send(rustix::thread::gettid().as_raw_pid()));
    let tid = receiver.recv().unwrap_or(i32::MAX);
    while process::exists(tid) {
        std::thread::yield_now();
    }
    tid
}
