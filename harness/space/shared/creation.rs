//! Follows the calls that create objects, from the intent before each to the claim after it.

use std::fs;

use shmfault_engine::call::{Class, Object as Borrowed};
use shmfault_engine::op::Op;

use super::file::Line;
use super::intent::{Intent, UNCLAIMED_MODE};
use super::{Claim, Ledger, Origin};
use crate::os::{process, shm_folder, system_v};
use crate::outcome::Object;
use crate::space::object::{self, file_identity};
use crate::space::{Attempt, Change, Space};

impl Ledger {
    /// `None` if the call makes nothing that would be the run's.
    fn intent_of(&self, attempt: &Attempt) -> Option<Intent> {
        let call = attempt.call;
        let origin = match call.op {
            // A new name for a file that exists. The file keeps its owner.
            Op::Rename => None,
            Op::Mkdir => Some(Origin::PlainFile),
            _ if !call.may_create() => return None,
            Op::Open if call.args.is_posix_name == 0 => Some(Origin::PlainFile),
            _ => Some(Origin::Ipc),
        };
        let is_work = self.work.is_at_top && origin == Some(Origin::PlainFile);
        if is_work || !call.object.has_owner() {
            return None;
        }
        Some(Intent::new(Object::from(call.object).by_key(), call.args.size, origin, attempt.pid))
    }

    pub(super) fn expect(&mut self, attempt: &Attempt) -> Change {
        let Some(intent) = self.intent_of(attempt) else { return Change::None };
        if intent.origin.is_some() && self.is_foreign(attempt.call.object) {
            return Change::None;
        }
        self.write(Line::Intent(attempt.tid, intent));
        if !needs_mark(attempt) {
            return Change::None;
        }
        Change::Flags(attempt.call.args.flags as i32 & !0o777 | UNCLAIMED_MODE as i32)
    }

    pub(super) fn settle(&mut self, attempt: &Attempt) {
        let call = attempt.call;
        if call.op == Op::Open && call.args.flags as i32 & libc::O_TMPFILE == libc::O_TMPFILE {
            return self.claim_nameless_file(attempt);
        }
        let wanted = Object::from(call.object).by_key();
        let open = self.intents.get(&attempt.tid).into_iter().flatten();
        let Some(intent) = open.rev().find(|intent| intent.wanted == wanted).cloned() else {
            return;
        };
        if let (Ok(_), Some(found)) = (attempt.result, object::find(call.object)) {
            self.claim_if_made(&intent, found);
        }
        if let Some((class, _, id)) = call.object.system_v()
            && attempt.result.is_ok()
            && needs_mark(attempt)
        {
            // It fails only if someone has removed the object, which the target will find.
            let mode = call.args.flags & 0o777;
            let _ = system_v::set_permissions(class, id, |rights| rights.mode = mode as _);
        }
        self.write(Line::Settled(attempt.tid, intent));
    }

    /// For a call whose result is not known.
    pub(super) fn claim_what_was_made(&mut self, intent: &Intent) {
        let is_new = |it: &Object| intent.made(it) && self.claim_on(it).is_none();
        let mut candidates = intent.candidates().into_iter();
        if let Some(found) = candidates.rfind(|it| intent.origin.is_none() || is_new(it)) {
            self.claim_if_made(intent, found);
        }
    }

    fn claim_if_made(&mut self, intent: &Intent, found: Object) {
        match (intent.origin, found) {
            (Some(origin), found) if intent.made(&found) => self.claim(found, origin),
            (None, Object::Name(name)) => self.note_new_name(name),
            _ => {}
        }
    }

    pub(super) fn claim(&mut self, object: Object, origin: Origin) {
        if self.claim_on(&object).is_none()
            && let Some(identity) = object::identity(&object)
        {
            self.write(Line::Claim(object, Claim { identity, origin }));
        }
    }

    /// A file of the run's has been renamed or linked. If it is a folder, so has all that is in it.
    fn note_new_name(&mut self, name: Vec<u8>) {
        let Some(claim) = self.claim_on(&Object::Name(name.clone())).copied() else { return };
        let entries = shm_folder::entries(&name).unwrap_or_default();
        self.write(Line::Claim(Object::Name(name), claim));
        entries.into_iter().for_each(|entry| self.note_new_name(entry));
    }

    fn claim_nameless_file(&mut self, attempt: &Attempt) {
        let (Borrowed::Name(_), Ok(fd)) = (attempt.call.object, attempt.result) else { return };
        if let Ok(status) = fs::metadata(format!("/proc/{}/fd/{fd}", attempt.tid))
            && !self.work.is_at_top
        {
            let claim = Claim { identity: file_identity(&status), origin: Origin::PlainFile };
            self.write(Line::NamelessFile(claim));
        }
    }
}

/// A private semaphore set or queue has no key and does not say who made it, so one whose maker is
/// killed in the call could not be told from a stranger's. Therefore it is made with a mode that
/// marks it, and gets the mode that was asked for once the ledger has it.
fn needs_mark(attempt: &Attempt) -> bool {
    let object = attempt.call.object;
    if !object.is_private() || matches!(object.system_v(), Some((Class::Segment, ..))) {
        return false;
    }
    // In namespaces of the target's own, its ids would name other threads and objects here.
    let space = |id: &str| fs::read_link(format!("/proc/{id}/ns/ipc")).ok();
    process::Status::of(attempt.tid).is_some_and(|status| status.is_descendant())
        && space(&attempt.tid.to_string()).is_none_or(|theirs| Some(theirs) == space("self"))
}
