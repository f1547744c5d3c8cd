//! `remove`, `truncate` and `corrupt`: real harm to an object of the run.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, Instant};

use shmfault_engine::call::Object;
use shmfault_engine::op::{Family, Ops};

use super::faults::Faults;
use super::ledger::Owned;
use super::{Asked, Machine};
use crate::kernel::shm_folder;
use crate::kernel::system_v::{self, SHM_DEST};
use crate::scenario::{Bytes, Effect};

/// How soon a sweep that `ctl` has enabled begins.
const IDLE: Duration = Duration::from_millis(50);

/// Each sweeping fault, its interval, and when it is next due.
pub struct Sweeps(Vec<(usize, Duration, Instant)>);

impl Sweeps {
    pub fn new(faults: &Faults) -> Sweeps {
        let sweep = |(index, fault): (usize, &crate::scenario::Fault)| match fault.effect {
            Effect::Remove { sweep: Some(interval) } => {
                Some((index, interval, Instant::now().checked_add(interval)?))
            }
            _ => None,
        };
        Sweeps(faults.all.iter().enumerate().filter_map(sweep).collect())
    }
}

impl Machine {
    /// `object` is the one that the call really reached.
    pub(super) fn damage(&mut self, asked: Asked, object: Object) {
        let kinds = ["truncate", "corrupt", "remove"];
        for (fault, effect) in
            kinds.iter().flat_map(|kind| self.faults.selecting(kind, asked)).collect::<Vec<_>>()
        {
            if let Some(file) = nameless_file(asked) {
                self.damage_nameless(fault, effect, &file);
                continue;
            }
            let Some(owned) = Owned::find(object).filter(|owned| would_change(effect, owned))
            else {
                continue;
            };
            if !self.may_change(object) || !self.faults.fire(fault) {
                continue;
            }
            let done = match (effect, &owned) {
                (Effect::Truncate { size }, Owned::Name(name)) => {
                    shm_folder::open(name).and_then(|file| file.set_len(*size))
                }
                (Effect::Corrupt(bytes), _) => self.corrupt(fault, bytes, &owned),
                _ => self.ledger.remove(&owned),
            };
            // The target may have removed the object meanwhile.
            if let (Err(error), Some(_)) = (done, owned.identity()) {
                self.report_trouble(
                    fault,
                    format!(
                        "cannot {} {}: {error}",
                        effect.kind(),
                        crate::outcome::Object::from(object)
                    ),
                );
            }
        }
    }

    fn damage_nameless(&mut self, fault: usize, effect: &Effect, file: &File) {
        let Ok(status) = file.metadata() else { return };
        let size = status.len();
        if !self.ledger.has_inode(status.ino())
            || !would_change_contents(effect, size)
            || !self.faults.fire(fault)
        {
            return;
        }
        let done = match effect {
            Effect::Truncate { size } => file.set_len(*size),
            Effect::Corrupt(bytes) => {
                let seed = || self.faults.draw(fault, size);
                bytes.write(size, false, seed, |bytes, offset| file.write_all_at(bytes, offset))
            }
            _ => Ok(()),
        };
        if let Err(error) = done {
            self.report_trouble(
                fault,
                format!("cannot {} an unlinked file: {error}", effect.kind()),
            );
        }
    }

    fn corrupt(&mut self, fault: usize, bytes: &Bytes, owned: &Owned) -> io::Result<()> {
        let size = owned.describe().map_or(0, |described| described.size);
        let seed = || self.faults.draw(fault, size);
        match *owned {
            Owned::Name(ref name) => {
                let file = shm_folder::open(name)?;
                bytes.write(size, false, seed, |bytes, offset| file.write_all_at(bytes, offset))
            }
            Owned::Segment(id) => {
                self.disguises.hide_visit(id);
                let attached = system_v::Attached::new(id, 0)?;
                let written = bytes.write(size, false, seed, |bytes, offset| {
                    attached.write_at(bytes, offset);
                    Ok(())
                });
                self.faults.set_altered();
                written
            }
            Owned::Semaphores(_) => Ok(()),
        }
    }

    /// Runs the sweeps that are due, and says when to look again.
    pub(super) fn sweep(&mut self) -> Duration {
        let mut wait = IDLE;
        for index in 0..self.sweeps.0.len() {
            let (fault, interval, due) = self.sweeps.0[index];
            if !self.faults.live.tallies[fault].is_enabled() {
                continue;
            }
            if due <= Instant::now() {
                self.sweeps.0[index].2 = Instant::now() + interval;
                self.sweep_once(fault);
            }
            wait = wait.min(self.sweeps.0[index].2.saturating_duration_since(Instant::now()));
        }
        wait
    }

    fn sweep_once(&mut self, fault: usize) {
        let rule = self.faults.rule(fault);
        for owned in self.ledger.objects() {
            let Some(described) =
                owned.describe().filter(|described| described.size >= rule.min_size)
            else {
                continue;
            };
            let (family, is_attached) = match owned {
                Owned::Name(_) => (Family::File, false),
                Owned::Segment(id) => (
                    Family::Segment,
                    system_v::segment(id).is_some_and(|status| status.shm_nattch > 0),
                ),
                Owned::Semaphores(_) => (Family::Semaphores, false),
            };
            let is_selected = !rule.ops.intersection(Ops::family(family)).is_empty()
                && self.faults.plan.selects_object(rule, described.object.as_engine());
            if is_selected && !is_attached && self.faults.fire(fault) {
                let _ = self.ledger.remove(&owned);
            }
        }
        self.faults.take_mark();
    }
}

/// A fault that could change nothing must not count as fired.
fn would_change(effect: &Effect, owned: &Owned) -> bool {
    let size = owned.describe().map_or(0, |described| described.size);
    let is_file = matches!(owned, Owned::Name(name) if shm_folder::status(name).is_some_and(|status| status.is_file()));
    match (effect, owned) {
        (Effect::Remove { sweep }, Owned::Segment(id)) => {
            sweep.is_none()
                && system_v::segment(*id).is_some_and(|status| status.shm_perm.mode & SHM_DEST == 0)
        }
        (Effect::Remove { sweep }, _) => sweep.is_none(),
        (Effect::Truncate { .. }, _) => is_file && would_change_contents(effect, size),
        _ => (is_file || matches!(owned, Owned::Segment(_))) && would_change_contents(effect, size),
    }
}

fn would_change_contents(effect: &Effect, size: u64) -> bool {
    match effect {
        Effect::Truncate { size: wanted } => size != *wanted,
        Effect::Corrupt(bytes) => {
            size > 0
                && (bytes.fill.is_some()
                    || !bytes.from.is_empty()
                    || bytes.patches.iter().any(|(offset, _)| *offset < size))
        }
        _ => false,
    }
}

/// The file behind the call's descriptor, if it has been unlinked. Its old name leads elsewhere.
fn nameless_file(asked: Asked) -> Option<File> {
    let args = asked.is_by_handle().then_some(asked.call.args)?;
    let link = format!("/proc/{}/fd/{}", asked.tid, args.fd);
    let status = fs::metadata(&link).ok()?;
    let is_nameless = status.is_file() && status.ino() == args.inode && status.nlink() == 0;
    is_nameless.then(|| File::options().write(true).open(link).ok())?
}
