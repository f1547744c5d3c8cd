//! Which objects are the run's.
//!
//! With namespaces, all are. Without, the ledger holds what the run created: an intent is written
//! before each creating call, and becomes a claim on the very object that appeared. So a target that
//! is killed in between leaves nothing, and an object of someone else's is never taken for ours.
//! The entries also go to a file, from which a later run can clean up after this one.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};
use shmfault_engine::call::{Object, SHM_FOLDER};
use shmfault_engine::op::Op;

use super::Asked;
use super::private_sets::UNCLAIMED_MODE;
use crate::kernel::{self, process, shm_folder, system_v};
use crate::outcome::{self, Leftover};

/// How long after an intent its call may still create something.
const WINDOW: Duration = Duration::from_secs(10);
/// The window also opens a little early, for a file that was made unseen just before it got its name.
const HEAD_START: Duration = Duration::from_millis(20);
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
    /// By the thread that is making the call.
    intents: HashMap<i32, Vec<Intent>>,
    path: PathBuf,
    file: Option<File>,
    lines: usize,
    lines_after_compacting: usize,
    files_after_compacting: usize,
    /// Some of the objects that a fault passed over because they are not the run's.
    pub spared: BTreeSet<outcome::Object>,
    pub write_error: Option<io::Error>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Owned {
    Name(Vec<u8>),
    Segment(i32),
    Semaphores(i32),
}

/// Tells an object from a later one of the same name or id.
pub type Identity = (u64, u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Intent {
    wanted: Wanted,
    /// The caller, and the supervisor, which under seccomp makes the call.
    pids: [i32; 2],
    time: SystemTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Wanted {
    /// `inode` is that of the run's file that is to get the name, or 0 for a new one.
    Name {
        name: Vec<u8>,
        inode: u64,
    },
    Segment {
        key: i32,
        size: u64,
    },
    Semaphores {
        key: i32,
        count: u64,
    },
}

#[derive(Serialize, Deserialize)]
enum Line {
    /// Ids and inodes mean something only on this boot and in these namespaces.
    Space(String),
    Intent(i32, Intent),
    Settled(i32, Intent),
    Claim(Owned, Identity),
}

fn space() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let device = fs::metadata(SHM_FOLDER).map_or(0, |status| status.dev());
    format!("{} {:?} {device}", boot.trim(), fs::read_link("/proc/self/ns/ipc").unwrap_or_default())
}

/// The time that the kernel would give a new object. On a busy machine it lags well behind.
fn stamp_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + kernel::clock(ClockId::RealtimeCoarse)
}

fn file_identity(status: &Metadata) -> Identity {
    let born =
        status.created().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    (status.ino(), born.unwrap_or_default().as_nanos() as u64)
}

impl Owned {
    /// What `object` stands for, if that exists.
    pub fn find(object: Object) -> Option<Owned> {
        let owned = match object {
            Object::Name(name) => Owned::Name(name.to_vec()),
            Object::Segment { key, id: ..0 } => Owned::Segment(system_v::segment_by_key(key)?),
            Object::Segment { id, .. } => Owned::Segment(id),
            Object::Semaphores { key, id: ..0 } => {
                Owned::Semaphores(system_v::semaphores_by_key(key)?)
            }
            Object::Semaphores { id, .. } => Owned::Semaphores(id),
            Object::None | Object::Anonymous | Object::Path(_) => return None,
        };
        owned.identity().map(|_| owned)
    }

    pub fn identity(&self) -> Option<Identity> {
        match self {
            Owned::Name(name) => shm_folder::status(name).as_ref().map(file_identity),
            Owned::Segment(id) => system_v::segment(*id)
                .map(|status| (status.shm_cpid as u64, status.shm_segsz as u64)),
            Owned::Semaphores(id) => system_v::semaphores(*id)
                .map(|status| (status.sem_perm.__key as u64, status.sem_nsems)),
        }
    }

    /// The object and its size, as they are now.
    pub fn describe(&self) -> Option<Leftover> {
        let (object, size) = match *self {
            Owned::Name(ref name) => {
                (outcome::Object::Name(name.clone()), shm_folder::status(name)?.len())
            }
            Owned::Segment(id) => {
                let status = system_v::segment(id)?;
                (
                    outcome::Object::Segment { key: status.shm_perm.__key, id },
                    status.shm_segsz as u64,
                )
            }
            Owned::Semaphores(id) => {
                let status = system_v::semaphores(id)?;
                (outcome::Object::Semaphores { key: status.sem_perm.__key, id }, status.sem_nsems)
            }
        };
        Some(Leftover { object, size, planted: false })
    }

    pub fn remove(&self) -> io::Result<()> {
        match self {
            Owned::Name(name) => shm_folder::remove(name),
            Owned::Segment(id) => system_v::remove_segment(*id),
            Owned::Semaphores(id) => system_v::remove_semaphores(*id),
        }
    }
}

impl Intent {
    fn covers(&self, time: SystemTime, precision: Duration) -> bool {
        (self.time - precision - HEAD_START..self.time + WINDOW).contains(&time)
    }

    fn covers_second(&self, time: i64) -> bool {
        self.covers(
            SystemTime::UNIX_EPOCH + Duration::from_secs(time.max(0) as u64),
            Duration::from_secs(1),
        )
    }

    /// Whether `candidate` is what the call was to create.
    fn made(&self, candidate: &Owned) -> bool {
        match (&self.wanted, candidate) {
            (Wanted::Name { name, inode }, Owned::Name(other)) => {
                name == other
                    && shm_folder::status(name).is_some_and(|status| match status.created() {
                        _ if *inode != 0 => status.ino() == *inode,
                        Ok(born) => self.covers(born, Duration::ZERO),
                        Err(_) => self.covers_second(status.ctime()),
                    })
            }
            (Wanted::Segment { key, size }, Owned::Segment(id)) => system_v::segment(*id)
                .is_some_and(|status| {
                    (status.shm_perm.__key, status.shm_segsz as u64) == (*key, *size)
                        && self.pids.contains(&status.shm_cpid)
                        && self.covers_second(status.shm_ctime)
                }),
            (Wanted::Semaphores { key, count }, Owned::Semaphores(id)) => system_v::semaphores(*id)
                .is_some_and(|status| {
                    (status.sem_perm.__key, status.sem_nsems) == (*key, *count)
                        && self.covers_second(status.sem_ctime)
                }),
            _ => false,
        }
    }

    /// What the call made, when its result is not known.
    fn search(&self, is_claimed: impl Fn(&Owned) -> bool) -> Option<Owned> {
        let candidates: Vec<Owned> = match &self.wanted {
            Wanted::Name { name, .. } => vec![Owned::Name(name.clone())],
            Wanted::Segment { .. } => {
                system_v::all_segments().map(|(id, _)| Owned::Segment(id)).collect()
            }
            Wanted::Semaphores { key, .. } => system_v::all_semaphores()
                .filter(|(_, status)| {
                    *key != libc::IPC_PRIVATE || status.sem_perm.mode == UNCLAIMED_MODE
                })
                .map(|(id, _)| Owned::Semaphores(id))
                .collect(),
        };
        candidates.into_iter().rfind(|candidate| self.made(candidate) && !is_claimed(candidate))
    }
}

impl Ledger {
    pub fn new(isolated: bool, kept: Vec<Vec<u8>>, path: PathBuf) -> Ledger {
        Ledger { isolated, kept, path, ..Ledger::default() }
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
        for line in [Line::Space(space())].into_iter().chain(claims).chain(intents) {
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

    /// Whether `object` exists and is not the run's, or is part of the user's work.
    pub fn is_foreign(&self, object: Object) -> bool {
        if let Object::Name(name) = object {
            if self.is_kept(name) {
                return true;
            }
            if self.is_in_own_folder(name) {
                return false;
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
        let is_covered =
            matches!(asked.call.object, Object::Name(name) if self.is_in_own_folder(name));
        if !is_covered && !self.is_foreign(asked.call.object) {
            self.write(Line::Intent(
                asked.tid,
                Intent { wanted, pids: [asked.pid, process::own_pid()], time: stamp_time() },
            ));
        }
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
                None if asked.call.op == Op::Mkdir && self.open_intents().count() < 1024 => return,
                _ => {}
            }
        }
        self.write(Line::Settled(asked.tid, intent));
    }

    /// Takes on a file that a call such as `mkstemp` says it has just created.
    pub fn adopt_just_created(&mut self, object: Object) {
        let Object::Name(name) = object else { return };
        let wanted = Wanted::Name { name: name.to_vec(), inode: 0 };
        let (intent, owned) = (
            Intent { wanted, pids: [0; 2], time: SystemTime::now() - WINDOW / 2 },
            Owned::Name(name.to_vec()),
        );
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
            .filter_map(|owned| Some((owned.describe()?, owned.remove().err()?)))
            .collect()
    }
}
