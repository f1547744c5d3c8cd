//! Corrections to real statuses, where the supervisor acted in a target's or a stranger's place.

use std::collections::HashMap;

use shmfault_engine::call::Object as Borrowed;

use super::{Answer, Field};
use crate::os::process;
use crate::os::system_v::{self, SHM_DEST};
use crate::outcome::Object;
use crate::space::Attempt;
use crate::space::object::{self, Identity};

#[derive(Default)]
pub struct Disguises {
    /// By segment.
    creators: HashMap<i32, i32>,
    /// The last pid, attach time and detach time from before the supervisor attached.
    visits: HashMap<i32, (i32, i64, i64)>,
    owners: HashMap<Object, ((u32, u32), Option<Identity>)>,
    /// The key by which a process reached an object that has another.
    keys: HashMap<(i32, Object), i32>,
}

impl Disguises {
    pub fn set_creator(&mut self, id: i32, pid: i32) {
        self.creators.insert(id, pid);
    }

    pub fn set_owner(&mut self, object: Object, owner: (u32, u32)) {
        let identity = object::identity(&object);
        self.owners.insert(object, (owner, identity));
    }

    pub fn set_key(&mut self, pid: i32, object: Object, key: i32) {
        self.keys.insert((pid, object), key);
    }

    /// To be called before the supervisor attaches a segment.
    pub(super) fn hide_visit(&mut self, id: i32) {
        if let Some(status) = system_v::segment(id).filter(|it| it.shm_lpid != process::own_pid()) {
            self.visits.insert(id, (status.shm_lpid, status.shm_atime, status.shm_dtime));
        }
    }

    pub fn show_owner(&self, attempt: &Attempt, answer: &mut Answer) {
        let found = Object::from(attempt.call.object).by_id();
        if let Some(((uid, gid), identity)) = self.owners.get(&found)
            && *identity == object::identity(&found)
        {
            [Field::Uid, Field::Cuid].into_iter().for_each(|it| answer.set(it, (*uid).into()));
            [Field::Gid, Field::Cgid].into_iter().for_each(|it| answer.set(it, (*gid).into()));
        }
    }

    /// Everything but the owner, which is settled only when the object is first met.
    pub(super) fn show(&self, attempt: &Attempt, answer: &mut Answer) {
        if let Some(rights) = answer.permissions()
            && rights.mode as u32 & SHM_DEST == 0
            && let Some(key) =
                self.keys.get(&(attempt.pid, Object::from(attempt.call.object).by_id()))
        {
            rights.__key = *key;
        }
        let (Answer::Segment(status), Borrowed::Segment { id, .. }) = (answer, attempt.call.object)
        else {
            return;
        };
        if let Some(creator) =
            self.creators.get(&id).filter(|_| status.shm_cpid == process::own_pid())
        {
            status.shm_cpid = *creator;
        }
        if status.shm_lpid == process::own_pid() {
            let unvisited = (status.shm_cpid, status.shm_atime, status.shm_dtime);
            (status.shm_lpid, status.shm_atime, status.shm_dtime) =
                self.visits.get(&id).copied().unwrap_or(unvisited);
        }
    }
}
