//! `stale`, and `collide` with a stranger: real objects that are there before the target looks.

mod owner;
mod stranger;

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::FileExt;

use libc::{IPC_CREAT, IPC_EXCL};
use rustix::fs::FlockOperation;
use shmfault_engine::call::{FOLDER_NAME, Object};
use shmfault_engine::glob;
use shmfault_engine::op::Op;

use self::owner::give;
use self::stranger::{Hold, Stranger};
use super::ledger::{Identity, Owned, Wanted};
use super::{Asked, Machine};
use crate::kernel::system_v::{self, Attached};
use crate::kernel::{page_size, process, shm_folder};
use crate::outcome::{self, Leftover};
use crate::scenario::{Effect, Key, Planted};

/// The conventional id of `nobody`.
const OTHER_USER: u32 = 65534;
/// A program that tries a new name after each leftover would otherwise fill the machine.
const MOST_PLANTS: usize = 10_000;

#[derive(Default)]
pub struct Plants {
    standing: HashMap<Owned, Plant>,
    /// The names and keys for which each fault has had its turn.
    tried: HashSet<(usize, u64)>,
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
    /// The other user whom it only seems to belong to, when it cannot really be given away.
    pretended_owner: Option<u32>,
}

fn spec_of(effect: &'static Effect) -> Option<&'static Planted> {
    if let Effect::Stale(spec) | Effect::Stranger(spec) = effect { Some(spec) } else { None }
}

/// Stands for a name or a key, whatever id it has at the moment.
fn label(object: Object) -> u64 {
    match object {
        Object::Segment { key, .. } => Object::Segment { key, id: -1 },
        Object::Semaphores { key, .. } => Object::Semaphores { key, id: -1 },
        other => other,
    }
    .fingerprint()
}

impl Machine {
    fn planting_faults(&self) -> Vec<(usize, &'static Planted)> {
        let faults = self.faults.of_kind("stale").chain(self.faults.of_kind("collide"));
        faults.filter_map(|(fault, effect)| Some((fault, spec_of(effect)?))).collect()
    }

    /// Plants the objects with literal names and keys that are due before `step`.
    pub fn plant_before(&mut self, step: usize) {
        for (fault, spec) in self.planting_faults() {
            let selector = &self.faults.all[fault].selector;
            if self.faults.rule(fault).conditional != 0
                || selector.steps.iter().min().is_some_and(|first| *first > step)
            {
                continue;
            }
            let object = match (&selector.name, selector.key) {
                (Some(name), _) if !name.negated && glob::is_literal(name.pattern.as_bytes()) => {
                    Object::Name(name.pattern.as_bytes())
                }
                (_, Some(Key::Is(key))) if selector.ops.contains(Op::Shmget) => {
                    Object::Segment { key, id: -1 }
                }
                (_, Some(Key::Is(key))) => Object::Semaphores { key, id: -1 },
                _ => continue,
            };
            let is_in_subfolder = matches!(object, Object::Name(name) if name.contains(&b'/'));
            if !is_in_subfolder
                && self.may_change(object)
                && self.is_vacant(object)
                && self.plants.tried.insert((fault, label(object)))
            {
                self.plant(fault, spec, object, 0);
            }
        }
    }

    fn is_vacant(&self, object: Object) -> bool {
        object.has_owner() && !object.is_private() && Owned::find(object).is_none()
    }

    /// Plants what a pattern asks for at a name's first use, and counts the calls that find a plant.
    pub(super) fn meet_planted(&mut self, asked: Asked) {
        let object = asked.call.object;
        if object == Object::Name(FOLDER_NAME) {
            if asked.call.op == Op::Open {
                self.list_planted(asked, |owned| matches!(owned, Owned::Name(_)));
            }
            return;
        }
        for (fault, spec) in self.planting_faults() {
            if !self.is_first_use(fault, asked) || !self.may_change(object) {
                continue;
            }
            self.plants.tried.insert((fault, label(object)));
            if self.is_vacant(object)
                && self.faults.fire(fault)
                && let Some(plant) = self.plant(fault, spec, object, asked.call.args.size)
            {
                plant.is_met = true;
            }
        }
        if let Some(owned) =
            (!self.plants.standing.is_empty()).then(|| Owned::find(object)).flatten()
        {
            let owned = self.enlarge(asked, &owned).unwrap_or(owned);
            self.meet(asked, &owned);
        }
    }

    fn is_first_use(&self, fault: usize, asked: Asked) -> bool {
        let (rule, call) = (self.faults.rule(fault), asked.call);
        // A leftover is there for a program that looks or tidies up before it opens, too.
        // Seccomp sees `sem_open` make its file under another name, and then link it.
        let looks_first = matches!(call.op, Op::Unlink | Op::Fstat | Op::Access | Op::Rename)
            && rule.ops.contains(Op::Open)
            && !asked.is_by_handle();
        (rule.ops.contains(call.op) || looks_first && rule.flags_mask == 0)
            && self.faults.plan.selects(rule, &call, &asked.caller)
            && !self.temporary_names.contains(call.object)
            && !self.plants.tried.contains(&(fault, label(call.object)))
    }

    /// A listing has shown the plants that `is_listed` accepts.
    pub(super) fn list_planted(&mut self, asked: Asked, is_listed: impl Fn(&Owned) -> bool) {
        for owned in self
            .plants
            .standing
            .keys()
            .filter(|owned| is_listed(owned))
            .cloned()
            .collect::<Vec<_>>()
        {
            self.meet(asked, &owned);
        }
    }

    pub(super) fn meet(&mut self, asked: Asked, owned: &Owned) {
        let Some(plant) =
            self.plants.standing.get_mut(owned).filter(|plant| plant.identity == owned.identity())
        else {
            return;
        };
        if !self.faults.plan.selects_caller(self.faults.rule(plant.fault), &asked.caller) {
            return;
        }
        if !std::mem::replace(&mut plant.is_met, true) {
            self.faults.met(plant.fault);
        }
        self.faults.mark(plant.fault);
        if !std::mem::replace(&mut plant.has_owner, true) {
            // It is the leftover of whichever user finds it, unless it is to be another's.
            let Some(finder) = process::Status::of(asked.tid).and_then(|status| status.owner())
            else {
                return;
            };
            let other = if finder.0 == OTHER_USER { OTHER_USER - 1 } else { OTHER_USER };
            let owner = if plant.spec.other_owner { (other, other) } else { finder };
            if give(owned, owner).is_err() && plant.spec.other_owner {
                plant.pretended_owner = Some(other);
            }
            self.disguises.set_owner(owned.clone(), owner);
        }
    }

    /// A leftover of the target's own would be large enough for it. So one that was planted with no
    /// size given, before any call said what is wanted, is planted again.
    fn enlarge(&mut self, asked: Asked, owned: &Owned) -> Option<Owned> {
        let plant = self
            .plants
            .standing
            .get(owned)
            .filter(|plant| plant.spec.size.is_none() && plant.spec.bytes.from.is_empty())?;
        let (fault, spec, wanted) = (plant.fault, plant.spec, asked.call.args.size);
        if plant.is_met
            || !matches!(asked.call.op, Op::Shmget | Op::Semget)
            || owned.describe()?.size >= wanted
        {
            return None;
        }
        self.plants.strangers.retain(|stranger| stranger.owned != *owned);
        self.ledger.remove(owned).ok()?;
        self.plant(fault, spec, asked.call.object, wanted)?;
        Owned::find(asked.call.object)
    }

    fn plant(
        &mut self,
        fault: usize,
        spec: &'static Planted,
        object: Object,
        wanted: u64,
    ) -> Option<&mut Plant> {
        if self.plants.standing.len() >= MOST_PLANTS {
            let advice = "if the program tries a new name each time, add `when=1`";
            self.report_trouble(
                fault,
                format!("it has planted {MOST_PLANTS} objects, which is the limit; {advice}"),
            );
            return None;
        }
        let planted = self.create(fault, spec, object, wanted);
        let shown = outcome::Object::from(object);
        let (owned, hold) = planted
            .map_err(|error| {
                self.report_trouble(fault, format!("cannot plant {}: {error}", shown.by_name()))
            })
            .ok()?;
        if matches!(self.faults.all[fault].effect, Effect::Stranger(_)) {
            if let Hold::File(file) = &hold {
                let _ = rustix::fs::flock(file, FlockOperation::NonBlockingLockShared);
                let _ = rustix::fs::fcntl_lock(file, FlockOperation::NonBlockingLockShared);
            }
            let shown = owned.describe().map_or(shown, |described| described.object);
            self.plants.strangers.push(Stranger {
                fault,
                owned: owned.clone(),
                shown,
                digest: hold.digest(&owned),
                hold,
            });
        } else if let Owned::Segment(id) = owned {
            let creator = self.plants.dead_pid();
            self.disguises.set_creator(id, creator);
        }
        self.faults.set_altered();
        let plant = Plant {
            fault,
            spec,
            identity: owned.identity(),
            has_owner: false,
            is_met: false,
            pretended_owner: None,
        };
        Some(self.plants.standing.entry(owned).insert_entry(plant).into_mut())
    }

    fn create(
        &mut self,
        fault: usize,
        spec: &Planted,
        object: Object,
        wanted: u64,
    ) -> io::Result<(Owned, Hold)> {
        let (bytes, mode) = (&spec.bytes, spec.mode.unwrap_or(0o600));
        let usual =
            if wanted != 0 && !matches!(object, Object::Name(_)) { wanted } else { page_size() };
        let size =
            spec.size.unwrap_or(if bytes.from.is_empty() { usual } else { 0 }.max(bytes.extent()));
        let ordinal = self.plants.standing.len() as u64;
        let seed = || self.faults.draw(fault, ordinal);
        match object {
            Object::Name(name) => {
                let (owned, wanted) =
                    (Owned::Name(name.to_vec()), Wanted::Name { name: name.to_vec(), inode: 0 });
                let file = self.ledger.create(wanted, || shm_folder::create(name, mode))?;
                file.set_len(size)?;
                bytes.write(size, true, seed, |bytes, offset| file.write_all_at(bytes, offset))?;
                if self.budget.as_mut().is_some_and(|budget| !budget.include(&file)) {
                    return Err(io::Error::from_raw_os_error(libc::ENOSPC));
                }
                Ok((owned, Hold::File(file)))
            }
            Object::Segment { key, .. } => {
                let create =
                    || system_v::get_segment(key, size.max(1), IPC_CREAT | IPC_EXCL | 0o600);
                let id = self.ledger.create(Wanted::Segment { key, size: size.max(1) }, create)?;
                let attached = Attached::new(id, 0)?;
                bytes.write(size, true, seed, |bytes, offset| {
                    attached.write_at(bytes, offset);
                    Ok(())
                })?;
                let mut status = system_v::segment(id).ok_or(io::ErrorKind::NotFound)?;
                status.shm_perm.mode = mode as _;
                system_v::set_segment(id, status)?;
                Ok((Owned::Segment(id), Hold::Segment(attached)))
            }
            Object::Semaphores { key, .. } => {
                let count = spec.size.unwrap_or(wanted).max(1);
                let create = || {
                    system_v::get_semaphores(key, count, IPC_CREAT | IPC_EXCL | mode as i32 & 0o777)
                };
                let id = self.ledger.create(Wanted::Semaphores { key, count }, create)?;
                Ok((Owned::Semaphores(id), Hold::Semaphores))
            }
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    /// The run's objects, but for the strangers' ones.
    pub fn leftovers(&self) -> Vec<Leftover> {
        let mut leftovers = Vec::new();
        for owned in self.ledger.objects() {
            let plant =
                self.plants.standing.get(&owned).filter(|plant| plant.identity == owned.identity());
            if plant
                .is_none_or(|plant| matches!(self.faults.all[plant.fault].effect, Effect::Stale(_)))
            {
                leftovers.extend(
                    owned
                        .describe()
                        .map(|leftover| Leftover { planted: plant.is_some(), ..leftover }),
                );
            }
        }
        leftovers.sort_by(|left, right| left.object.cmp(&right.object));
        leftovers
    }
}

impl Plants {
    /// An id that nothing has: that of a thread that has ended.
    fn dead_pid(&mut self) -> i32 {
        *self.dead_pid.get_or_insert_with(|| {
            let (sender, receiver) = std::sync::mpsc::channel();
            let _ = crate::kernel::thread::spawn(move || {
                _ = sender.send(rustix::thread::gettid().as_raw_nonzero().get())
            });
            let tid = receiver.recv().unwrap_or(i32::MAX);
            while process::exists(tid) {
                std::thread::yield_now();
            }
            tid
        })
    }
}
