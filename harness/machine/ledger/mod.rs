//! Which objects are the run's.
//!
//! With namespaces, all are. Without, the ledger holds what the run created: an intent is written
//! before each creating call, and becomes a claim on the very object that appeared. So a target that
//! is killed in between leaves nothing, and an object of someone else's is never taken for ours.
//! The entries also go to a file, from which a later run can clean up after this one.

mod intent;
mod owned;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirEntryExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use shmfault_engine::call::{Object, SHM_FOLDER};
use shmfault_engine::op::Op;

pub use self::intent::Wanted;
use self::intent::{Intent, stamp_time};
pub use self::owned::{Identity, Owned};
use super::Asked;
use crate::kernel::{shm_folder, system_v};
use crate::outcome::{self, Leftover};

/// How many files a run may have directly in /dev/shm. The kernel limits its other objects.
pub const MOST_FILES: usize = 16_384;
const SPARED_KEPT: usize = 8;

#[derive(Default)]
pub struct Ledger {
    isolated: bool,
    /// Entries of /dev/shm that hold the user's own work.
    kept: Vec<Vec<u8>>,
    claims: HashMap<Owned, Identity>,
    inodes: HashSet<u64>,
    /// The inodes of other people's files that the run has moved or linked.
    guests: HashSet<u64>,
    /// By the thread that is making the call.
    intents: HashMap<i32, Vec<Intent>>,
    began: Option<SystemTime>,
    path: PathBuf,
    file: Option<File>,
    lines: usize,
    lines_after_compacting: usize,
    files_after_compacting: usize,
    /// Some of the objects that a fault passed over because they are not the run's.
    pub spared: BTreeSet<outcome::Object>,
    pub write_error: Option<io::Error>,
}

#[derive(Serialize, Deserialize)]
enum Line {
    /// Ids and inodes mean something only on this boot and in these namespaces.
    Space(String),
    Began(SystemTime),
    Guest(u64),
    Intent(i32, Intent),
    Settled(i32, Intent),
    Claim(Owned, Identity),
}

fn space() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let device = fs::metadata(SHM_FOLDER).map_or(0, |status| status.dev());
    format!("{} {:?} {device}", boot.trim(), fs::read_link("/proc/self/ns/ipc").unwrap_or_default())
}

impl Ledger {
    pub fn new(isolated: bool, kept: Vec<Vec<u8>>, path: PathBuf) -> Ledger {
        Ledger { isolated, kept, began: Some(stamp_time()), path, ..Ledger::default() }
    }

    /// The ledger that a dead run left at `path`, if its objects are within reach from here.
    pub fn recover(path: &Path) -> Option<Ledger> {
        let mut ledger = Ledger::default();
        for line in serde_json::Deserializer::from_slice(&fs::read(path).ok()?)
            .into_iter()
            .map_while(Result::ok)
        {
            match line {
                Line::Space(theirs) if theirs != space() => return None,
                line => ledger.apply(line),
            }
        }
        Some(ledger)
    }

    fn apply(&mut self, line: Line) {
        match line {
            Line::Space(_) => {}
            Line::Began(time) => self.began = Some(time),
            Line::Guest(inode) => _ = self.guests.insert(inode),
            Line::Intent(tid, intent) => self.intents.entry(tid).or_default().push(intent),
            Line::Settled(tid, intent) => {
                let open = self.intents.entry(tid).or_default();
                open.retain(|other| *other != intent);
                if open.is_empty() {
                    self.intents.remove(&tid);
                }
            }
            Line::Claim(owned, identity) => {
                if matches!(owned, Owned::Name(_)) {
                    self.inodes.insert(identity.0);
                }
                self.claims.insert(owned, identity);
            }
        }
    }

    fn write(&mut self, line: Line) {
        if let Err(error) = self.append(&line) {
            self.write_error.get_or_insert(error);
        }
        self.apply(line);
    }

    fn append(&mut self, line: &Line) -> io::Result<()> {
        if self.path.as_os_str().is_empty() {
            return Ok(());
        }
        if self.file.is_none() || self.lines > 2 * self.lines_after_compacting + 4096 {
            self.compact()?;
        }
        self.lines += 1;
        self.file.as_mut().map_or(Ok(()), |file| file.write_all(&serde_json::to_vec(line)?))
    }

    /// Drops the claims on objects that are gone, and writes the file afresh.
    fn compact(&mut self) -> io::Result<()> {
        self.claims.retain(|owned, identity| owned.identity() == Some(*identity));
        self.inodes = self
            .claims
            .iter()
            .filter(|(owned, _)| matches!(owned, Owned::Name(_)))
            .map(|(_, identity)| identity.0)
            .collect();
        let claims =
            self.claims.iter().map(|(owned, identity)| Line::Claim(owned.clone(), *identity));
        let intents = self.open_intents().map(|(tid, intent)| Line::Intent(tid, intent.clone()));
        let fresh = self.path.with_extension("new");
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&fresh)?;
        let (mut text, mut lines) = (BufWriter::new(file), 0);
        let head = [Line::Space(space())].into_iter().chain(self.began.map(Line::Began));
        for line in
            head.chain(self.guests.iter().copied().map(Line::Guest)).chain(claims).chain(intents)
        {
            serde_json::to_writer(&mut text, &line)?;
            lines += 1;
        }
        let file = text.into_inner()?;
        self.files_after_compacting = self.inodes.len();
        fs::rename(fresh, &self.path)?;
        (self.file, self.lines, self.lines_after_compacting) = (Some(file), lines, lines);
        Ok(())
    }

    fn open_intents(&self) -> impl Iterator<Item = (i32, &Intent)> {
        self.intents.iter().flat_map(|(tid, open)| open.iter().map(|intent| (*tid, intent)))
    }

    pub fn is_isolated(&self) -> bool {
        self.isolated
    }

    /// Whether the run has more than [`MOST_FILES`]. It is cheap enough to ask often, and unless
    /// `is_final` may notice late.
    pub fn is_overfull(&self, is_final: bool) -> bool {
        if self.isolated {
            return shm_folder::count().saturating_sub(self.kept.len()) > MOST_FILES;
        }
        let files = || self.claims.keys().filter(|owned| matches!(owned, Owned::Name(_)));
        self.files_after_compacting > MOST_FILES
            || is_final && files().filter(|owned| self.is_claimed(owned)).count() > MOST_FILES
    }

    fn is_claimed(&self, owned: &Owned) -> bool {
        self.claims.get(owned).is_some_and(|identity| owned.identity() == Some(*identity))
    }

    fn is_kept(&self, name: &[u8]) -> bool {
        self.kept.iter().any(|kept| kept == shm_folder::top_of(name))
    }

    /// Whether `name` lies in a folder that the run made.
    fn is_in_own_folder(&self, name: &[u8]) -> bool {
        memchr::memchr_iter(b'/', name)
            .any(|slash| self.is_claimed(&Owned::Name(name[..slash].to_vec())))
    }

    /// Whether a file is someone else's, wherever the run has put it.
    fn is_guest(&self, status: &Metadata) -> bool {
        let is_older = status.created().is_ok_and(|born| Some(born) < self.began);
        is_older || self.guests.contains(&status.ino())
    }

    /// Whether `object` exists and is not the run's, or is part of the user's work.
    pub fn is_foreign(&self, object: Object) -> bool {
        if let Object::Name(name) = object {
            if self.is_kept(name) {
                return true;
            }
            if self.is_in_own_folder(name) {
                return shm_folder::status(name).is_some_and(|status| self.is_guest(&status));
            }
        }
        let is_ours = |owned| {
            self.is_claimed(&owned) || self.open_intents().any(|(_, intent)| intent.made(&owned))
        };
        !self.isolated && object.has_owner() && !Owned::find(object).is_none_or(is_ours)
    }

    /// Whether the file in the run's /dev/shm with this inode is the run's.
    pub fn has_inode(&self, inode: u64) -> bool {
        self.isolated || self.inodes.contains(&inode)
    }

    pub fn spare(&mut self, object: Object) {
        if self.spared.len() < SPARED_KEPT {
            self.spared.insert(object.into());
        }
    }

    fn wanted_by(&self, asked: Asked) -> Option<Wanted> {
        let args = asked.call.args;
        let creates_key = |key| key == libc::IPC_PRIVATE || asked.has_flag(libc::IPC_CREAT);
        match (asked.call.op, asked.call.object) {
            _ if self.isolated => None,
            (Op::Open, Object::Name(name)) if asked.has_flag(libc::O_CREAT) => {
                Some(Wanted::Name { name: name.to_vec(), inode: 0 })
            }
            (Op::Mkdir, Object::Name(name)) => Some(Wanted::Name { name: name.to_vec(), inode: 0 }),
            // A file of someone else's stays theirs under a new name.
            (Op::Rename, Object::Name(name)) => {
                let inode = if self.inodes.contains(&args.inode) { args.inode } else { 0 };
                Some(Wanted::Name { name: name.to_vec(), inode })
            }
            (Op::Shmget, Object::Segment { key, .. }) if creates_key(key) => {
                Some(Wanted::Segment { key, size: args.size })
            }
            (Op::Semget, Object::Semaphores { key, .. }) if creates_key(key) => {
                Some(Wanted::Semaphores { key, count: args.size })
            }
            _ => None,
        }
    }

    /// To be called before any call that may create an object.
    pub fn expect(&mut self, asked: Asked) {
        if asked.call.op == Op::Rename {
            // A link that was made unseen has to be claimed while it still has its first name.
            let names = self
                .open_intents()
                .filter(|(_, intent)| matches!(intent.wanted, Wanted::Name { .. }));
            let made: Vec<_> = names.filter_map(|(_, intent)| intent.search(|_| false)).collect();
            made.into_iter().for_each(|owned| self.claim(owned));
        }
        let Some(wanted) = self.wanted_by(asked) else { return };
        let inode = asked.call.args.inode;
        let is_unknown = asked.call.op == Op::Rename && !self.inodes.contains(&inode);
        let has_name = || {
            fs::read_dir(SHM_FOLDER)
                .into_iter()
                .flatten()
                .flatten()
                .any(|entry| entry.ino() == inode)
        };
        if is_unknown && !self.guests.contains(&inode) && has_name() {
            self.write(Line::Guest(inode));
        }
        let is_covered =
            matches!(asked.call.object, Object::Name(name) if self.is_in_own_folder(name));
        if is_covered
            || is_unknown && self.guests.contains(&inode)
            || self.is_foreign(asked.call.object)
        {
            return;
        }
        // A file that had no name in /dev/shm itself, as one from O_TMPFILE or from a folder of the
        // run's, gets its first long after its birth.
        let intent = Intent::new(wanted, asked.pid);
        self.write(Line::Intent(
            asked.tid,
            if is_unknown { self.since_the_run_began(intent) } else { intent },
        ));
    }

    fn since_the_run_began(&self, intent: Intent) -> Intent {
        intent.born_since(self.began.unwrap_or_else(stamp_time))
    }

    /// To be called after it.
    pub fn settle(&mut self, asked: Asked) {
        let Some(wanted) = self.wanted_by(asked) else { return };
        let open = self.intents.get(&asked.tid).into_iter().flatten();
        let Some(intent) = open.rev().find(|intent| intent.wanted == wanted).cloned() else {
            return;
        };
        if asked.result.is_ok() {
            match Owned::find(asked.call.object) {
                Some(owned) if intent.made(&owned) => self.claim(owned),
                // Seccomp lets some calls go on unseen, so this one may be yet to happen.
                None if matches!(asked.call.op, Op::Mkdir | Op::Rename)
                    && self.open_intents().count() < 1024 =>
                {
                    return;
                }
                _ => {}
            }
        }
        self.write(Line::Settled(asked.tid, intent));
    }

    /// Has the supervisor itself create an object, which is not lost if it is killed meanwhile.
    pub fn create<T>(
        &mut self,
        wanted: Wanted,
        create: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if self.isolated {
            return create();
        }
        let intent = Intent::new(wanted, 0);
        self.write(Line::Intent(0, intent.clone()));
        let created = create();
        if let Some(owned) = created.is_ok().then(|| intent.search(|_| false)).flatten() {
            self.claim(owned);
        }
        self.write(Line::Settled(0, intent));
        created
    }

    /// Takes on a file that a call such as `mkstemp` says it has just created.
    pub fn adopt_just_created(&mut self, object: Object) {
        let Object::Name(name) = object else { return };
        let wanted = Wanted::Name { name: name.to_vec(), inode: 0 };
        let (intent, owned) =
            (self.since_the_run_began(Intent::new(wanted, 0)), Owned::Name(name.to_vec()));
        if !self.is_kept(name) && !self.is_in_own_folder(name) && intent.made(&owned) {
            self.claim(owned);
        }
    }

    pub fn claim(&mut self, owned: Owned) {
        if let Some(identity) = owned
            .identity()
            .filter(|identity| !self.isolated && self.claims.get(&owned) != Some(identity))
        {
            self.write(Line::Claim(owned, identity));
        }
    }

    /// Claims what the calls made that never reported back. The run's processes must be gone.
    pub fn close(&mut self) {
        for intent in std::mem::take(&mut self.intents).into_values().flatten() {
            if let Some(owned) = intent.search(|owned| self.is_claimed(owned)) {
                self.claim(owned);
            }
        }
    }

    /// The run's objects that exist now.
    pub fn objects(&self) -> Vec<Owned> {
        if !self.isolated {
            return self.claims.keys().filter(|owned| self.is_claimed(owned)).cloned().collect();
        }
        let names =
            shm_folder::names().into_iter().filter(|name| !self.is_kept(name)).map(Owned::Name);
        let segments = system_v::all_segments().map(|(id, _)| Owned::Segment(id));
        names
            .chain(segments)
            .chain(system_v::all_semaphores().map(|(id, _)| Owned::Semaphores(id)))
            .collect()
    }

    /// Removes them. Namespaces take theirs with them.
    pub fn remove_all(&self) -> Vec<(Leftover, io::Error)> {
        let objects = if self.isolated { Vec::new() } else { self.objects() };
        objects
            .iter()
            .filter_map(|owned| Some((owned.describe()?, self.remove(owned).err()?)))
            .collect()
    }

    /// Removes one. Other people's files that lie in a folder stay, and the folder with them.
    pub fn remove(&self, owned: &Owned) -> io::Result<()> {
        match owned {
            Owned::Name(name) => {
                shm_folder::remove(name, &|status| !self.isolated && self.is_guest(status))
            }
            Owned::Segment(id) => system_v::remove_segment(*id),
            Owned::Semaphores(id) => system_v::remove_semaphores(*id),
        }
    }
}
