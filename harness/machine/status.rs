//! What a target is told about an object: `nattch`, `stat`, and the hiding of the supervisor's own
//! traces. Every view of an object passes through here, so that they agree.

use std::collections::HashMap;

use libc::{ipc_perm, semid_ds, shmid_ds};
use shmfault_engine::call::{Answer, Layout, Object};
use shmfault_engine::op::Op;

use super::ledger::{Identity, Owned};
use super::{Asked, Machine};
use crate::kernel::system_v::{self, SHM_DEST};
use crate::kernel::{process, view_as};
use crate::scenario::{Effect, Nattch, StatField};

/// The range of a garbage count: thousands, as reported, and not zero in any integer type.
const GARBAGE: std::ops::Range<u64> = 1000..32768;

/// Corrections to real statuses, where the supervisor acted in a target's or a stranger's place.
#[derive(Default)]
pub struct Disguises {
    creators: HashMap<i32, i32>,
    /// The last pid, attach time and detach time from before the supervisor attached.
    visits: HashMap<i32, (i32, i64, i64)>,
    owners: HashMap<Owned, ((u32, u32), Option<Identity>)>,
    /// The key by which a process reached an object that has another.
    keys: HashMap<(i32, Owned), i32>,
    /// Numbers the segments in the order in which they are seen, which does not depend on their ids.
    ordinals: HashMap<i32, u64>,
}

impl Disguises {
    pub fn set_creator(&mut self, id: i32, pid: i32) {
        if self.creators.len().is_power_of_two() {
            self.creators.retain(|id, _| system_v::segment(*id).is_some());
        }
        self.creators.insert(id, pid);
    }

    pub fn set_owner(&mut self, owned: Owned, owner: (u32, u32)) {
        self.owners.insert(owned.clone(), (owner, owned.identity()));
    }

    /// To be called before the supervisor attaches a segment.
    pub fn hide_visit(&mut self, id: i32) {
        if let Some(status) =
            system_v::segment(id).filter(|status| status.shm_lpid != process::own_pid())
        {
            self.visits.insert(id, (status.shm_lpid, status.shm_atime, status.shm_dtime));
        }
    }

    fn owner(&self, owned: &Owned) -> Option<(u32, u32)> {
        self.owners
            .get(owned)
            .filter(|(_, identity)| *identity == owned.identity())
            .map(|(owner, _)| *owner)
    }

    fn apply_to_permissions(&self, pid: i32, owned: Owned, permissions: &mut ipc_perm) {
        if let Some((uid, gid)) = self.owner(&owned) {
            (permissions.uid, permissions.gid, permissions.cuid, permissions.cgid) =
                (uid, gid, uid, gid);
        }
        if let Some(key) = self.keys.get(&(pid, owned)).filter(|_| permissions.mode & SHM_DEST == 0)
        {
            permissions.__key = *key;
        }
    }
}

/// Sets the field of a C structure that a [`StatField`] stands for, if it has one.
macro_rules! set_field {
    ($field:expr, $value:expr, { $($name:ident => $place:expr),* $(,)? }) => {
        match $field {
            $(StatField::$name => $place = $value as _,)*
            _ => {}
        }
    };
}

fn set_permission(permissions: &mut ipc_perm, field: StatField, value: u64) {
    let p = permissions;
    set_field!(field, value, { Uid => p.uid, Gid => p.gid, Cuid => p.cuid, Cgid => p.cgid, Mode => p.mode });
}

/// A false mode keeps the type of the file, unless it gives one.
fn file_value(field: StatField, value: u64, mode: u32) -> u64 {
    let is_bare_mode = field == StatField::Mode && value & u64::from(libc::S_IFMT) == 0;
    if is_bare_mode { value | u64::from(mode & libc::S_IFMT) } else { value }
}

impl Machine {
    /// The supervisor has found or created a segment for the process `pid`.
    pub fn set_creator(&mut self, id: i32, pid: i32) {
        let is_untouched =
            |status: shmid_ds| status.shm_cpid == process::own_pid() && status.shm_lpid == 0;
        if !self.disguises.creators.contains_key(&id)
            && system_v::segment(id).is_some_and(is_untouched)
        {
            self.disguises.set_creator(id, pid);
            self.faults.set_altered();
        }
    }

    pub(super) fn show_own_key(&mut self, pid: i32, owned: Owned, key: i32) {
        self.disguises.keys.insert((pid, owned), key);
        self.faults.set_altered();
    }

    /// The false fields for one report of a status.
    fn false_fields(&mut self, asked: Asked) -> Vec<(StatField, u64)> {
        let mut fields = Vec::new();
        for (fault, effect) in self.faults.selecting("stat", asked) {
            if let Effect::Stat(given) = effect
                && self.may_misreport(asked.call.object)
                && self.faults.fire(fault)
            {
                fields.extend(given);
            }
        }
        fields
    }

    pub(super) fn falsify(&mut self, asked: Asked, layout: Layout, answer: &mut Answer) {
        let is_in_shm = matches!(asked.call.object, Object::Name(_));
        let mount_flags = if is_in_shm { self.mount_flags() } else { 0 };
        // SAFETY: these structures are plain numbers.
        unsafe {
            match (layout, asked.call.object) {
                (Layout::Segment, Object::Segment { id, .. }) => {
                    let corrections = self.leaks.corrections();
                    self.falsify_segment(asked, id, view_as(answer), &corrections);
                }
                (Layout::Semaphores, Object::Semaphores { id, .. }) => {
                    self.falsify_semaphores(asked, id, view_as(answer))
                }
                (Layout::SegmentLimits, _) => self.show_segment_limits(view_as(answer)),
                (Layout::SemaphoreLimits, _) => self.show_semaphore_limits(view_as(answer)),
                (Layout::Stat, Object::Name(_) | Object::Path(_)) => {
                    let s: &mut libc::stat = view_as(answer);
                    for (field, value) in self.false_file_fields(asked, s.st_ino) {
                        set_field!(field, file_value(field, value, s.st_mode), {
                            Size => s.st_size, Uid => s.st_uid, Gid => s.st_gid, Mode => s.st_mode, Nlink => s.st_nlink,
                            Atime => s.st_atime, Mtime => s.st_mtime, Ctime => s.st_ctime,
                        });
                    }
                }
                (Layout::Statx, Object::Name(_) | Object::Path(_)) => {
                    let s: &mut libc::statx = view_as(answer);
                    for (field, value) in self.false_file_fields(asked, s.stx_ino) {
                        set_field!(field, file_value(field, value, s.stx_mode.into()), {
                            Size => s.stx_size, Uid => s.stx_uid, Gid => s.stx_gid, Mode => s.stx_mode, Nlink => s.stx_nlink,
                            Atime => s.stx_atime.tv_sec, Mtime => s.stx_mtime.tv_sec, Ctime => s.stx_ctime.tv_sec,
                        });
                    }
                }
                (Layout::Statfs, Object::Name(_) | Object::Path(_)) => {
                    let s: &mut libc::statfs64 = view_as(answer);
                    self.falsify_space(
                        asked,
                        s.f_bsize as u64,
                        [&mut s.f_blocks, &mut s.f_bfree, &mut s.f_bavail],
                    );
                    s.f_flags |= mount_flags as libc::c_long;
                }
                (Layout::Statvfs, Object::Name(_) | Object::Path(_)) => {
                    let s: &mut libc::statvfs = view_as(answer);
                    self.falsify_space(
                        asked,
                        s.f_frsize,
                        [&mut s.f_blocks, &mut s.f_bfree, &mut s.f_bavail],
                    );
                    s.f_flag |= mount_flags;
                }
                _ => {}
            }
        }
    }

    fn false_file_fields(&mut self, asked: Asked, inode: u64) -> Vec<(StatField, u64)> {
        let Object::Name(name) = asked.call.object else { return self.false_fields(asked) };
        let mut fields = Vec::new();
        if let Some((uid, gid)) = self.disguises.owner(&Owned::Name(name.to_vec())) {
            fields.extend([(StatField::Uid, uid.into()), (StatField::Gid, gid.into())]);
        }
        fields.extend(
            self.budget
                .as_ref()
                .and_then(|budget| budget.size_before_fitting(inode))
                .map(|size| (StatField::Size, size)),
        );
        if asked.call.object.has_owner()
            || self
                .faults
                .selecting("stat", asked)
                .any(|(fault, _)| self.faults.rule(fault).object.text.len != 0)
        {
            fields.extend(self.false_fields(asked));
        }
        fields
    }

    fn falsify_space(&mut self, asked: Asked, unit: u64, [total, free, available]: [&mut u64; 3]) {
        let unit = unit.max(1);
        if let (Some(budget), Object::Name(_)) = (&mut self.budget, asked.call.object) {
            (*total, *free) = (budget.size() / unit, budget.room(u64::MAX) / unit);
        }
        for (field, value) in self.false_fields(asked) {
            match field {
                StatField::Size => {
                    (*total, *free) =
                        (value / unit, (value / unit).saturating_sub(total.saturating_sub(*free)))
                }
                StatField::Free => *free = value / unit,
                _ => {}
            }
        }
        *available = *free;
    }

    pub(super) fn falsify_semaphores(&mut self, asked: Asked, id: i32, s: &mut semid_ds) {
        self.meet(asked, &Owned::Semaphores(id));
        self.disguises.apply_to_permissions(asked.pid, Owned::Semaphores(id), &mut s.sem_perm);
        for (field, value) in self.false_fields(asked) {
            set_permission(&mut s.sem_perm, field, value);
            set_field!(field, value, { Atime => s.sem_otime, Ctime => s.sem_ctime });
        }
    }

    pub(super) fn falsify_segment(
        &mut self,
        asked: Asked,
        id: i32,
        s: &mut shmid_ds,
        corrections: &HashMap<i32, i64>,
    ) {
        self.meet(asked, &Owned::Segment(id));
        self.disguises.apply_to_permissions(asked.pid, Owned::Segment(id), &mut s.shm_perm);
        s.shm_cpid = self
            .disguises
            .creators
            .get(&id)
            .copied()
            .filter(|_| s.shm_cpid == process::own_pid())
            .unwrap_or(s.shm_cpid);
        if s.shm_lpid == process::own_pid() {
            let before = self.disguises.visits.get(&id).copied();
            (s.shm_lpid, s.shm_atime, s.shm_dtime) =
                before.unwrap_or((s.shm_cpid, s.shm_atime, s.shm_dtime));
        }
        s.shm_nattch = self.leaks.count(id, s.shm_nattch, corrections);
        for (fault, effect) in self.faults.selecting("nattch", asked) {
            if self.may_misreport(asked.call.object) && self.faults.fire(fault) {
                s.shm_nattch = self.false_count(fault, effect, id, s.shm_nattch);
            }
        }
        for (field, value) in self.false_fields(asked) {
            set_permission(&mut s.shm_perm, field, value);
            set_field!(field, value, {
                Size => s.shm_segsz, Cpid => s.shm_cpid, Lpid => s.shm_lpid,
                Atime => s.shm_atime, Dtime => s.shm_dtime, Ctime => s.shm_ctime,
            });
        }
    }

    fn false_count(&mut self, fault: usize, effect: &Effect, id: i32, count: u64) -> u64 {
        match *effect {
            Effect::Nattch(Nattch::Value(value)) => value,
            Effect::Nattch(Nattch::Add(amount)) => count.wrapping_add_signed(amount),
            // One value for each segment, or its views would disagree.
            _ => {
                let next = self.disguises.ordinals.len() as u64;
                let ordinal = *self.disguises.ordinals.entry(id).or_insert(next);
                GARBAGE.start + self.faults.draw(fault, ordinal) % (GARBAGE.end - GARBAGE.start)
            }
        }
    }

    /// The count that the caller would be told now, for a timeline. Nothing is counted as fired.
    pub fn peek_count(&mut self, asked: Asked) -> Option<u64> {
        let (Op::Shmat | Op::Shmdt | Op::Mprotect, Object::Segment { id, .. }) =
            (asked.call.op, asked.call.object)
        else {
            return None;
        };
        let corrections = self.leaks.corrections();
        let mut count = self.leaks.count(
            id,
            system_v::segment(id).map_or(0, |status| status.shm_nattch),
            &corrections,
        );
        for (fault, effect) in self.faults.of_kind("nattch") {
            if self.faults.rule(fault).conditional == 0
                && self.faults.concerns(fault, asked.call.object, &asked.caller)
            {
                count = self.false_count(fault, effect, id, count);
            }
        }
        Some(count)
    }
}
