//! Text under /proc and /sys. The target's `open` is led to a real file that holds the false text,
//! which is written afresh whenever the target goes back to its start.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use shmfault_engine::call::{Args, Call, Object};
use shmfault_engine::mail::Message;
use shmfault_engine::op::Op;
use shmfault_shim::locate::{is_kernel_path, without_deleted_mark};

use super::{Asked, Change, Machine};
use crate::kernel::system_v;
use crate::scenario::Effect;

pub struct Texts {
    prefix: PathBuf,
    /// The paths that have been stood in for. A stand-in's name ends in its index here.
    sources: Vec<Vec<u8>>,
    indexes: HashMap<Vec<u8>, usize>,
    /// By thread, the stand-ins that are about to be opened.
    offered: HashMap<i32, PathBuf>,
    served: u64,
}

/// What a target is to find at a path.
pub(super) type Reading = Option<Result<Vec<u8>, i32>>;

impl Texts {
    pub fn new(prefix: PathBuf) -> Texts {
        Texts {
            prefix,
            sources: Vec::new(),
            indexes: HashMap::new(),
            offered: HashMap::new(),
            served: 0,
        }
    }

    fn offer(&mut self, tid: i32, source: &[u8], text: &[u8]) -> io::Result<PathBuf> {
        self.withdraw(tid);
        let index = *self.indexes.entry(source.to_vec()).or_insert_with(|| {
            self.sources.push(source.to_vec());
            self.sources.len() - 1
        });
        self.served += 1;
        let mut path = self.prefix.clone();
        path.as_mut_os_string().push(format!("{}-{index}", self.served));
        let mut file = OpenOptions::new().write(true).create_new(true).open(&path)?;
        self.offered.insert(tid, path.clone());
        file.set_permissions(fs::Permissions::from_mode(0o644))?;
        file.write_all(text).map(|()| path)
    }

    /// The thread has made its call, so its stand-in needs no name any more.
    pub fn withdraw(&mut self, tid: i32) {
        if let Some(path) = self.offered.remove(&tid) {
            let _ = fs::remove_file(path);
        }
    }

    /// The path that the file behind a link in /proc stands in for.
    fn source_of(&self, link: &str) -> Option<Vec<u8>> {
        let path = fs::read_link(link).ok()?.into_os_string().into_vec();
        let name = without_deleted_mark(&path).strip_prefix(self.prefix.as_os_str().as_bytes())?;
        self.sources
            .get(str::from_utf8(name).ok()?.rsplit('-').next()?.parse::<usize>().ok()?)
            .cloned()
    }
}

/// Paths come from targets, which may have fewer rights than the supervisor, and links such as
/// /proc/PID/cwd lead anywhere.
pub(super) fn read_real(path: &[u8]) -> Option<Vec<u8>> {
    let real = fs::canonicalize(OsStr::from_bytes(path)).ok()?;
    is_kernel_path(real.as_os_str().as_bytes()).then(|| fs::read(real).ok())?
}

/// The back ends send no others, but a target can write what it likes into a message.
fn is_clean_kernel_path(path: &[u8]) -> bool {
    let mut parts = path.split(|byte| *byte == b'/').skip(1);
    is_kernel_path(path) && parts.all(|part| !matches!(part, b"" | b"." | b".."))
}

/// `path` without `self`, which means the supervisor here.
fn as_seen_from_outside(path: &[u8], asked: Asked) -> Vec<u8> {
    let (pid, tid) = (asked.pid, asked.tid);
    let spellings = [
        ("/proc/self/", format!("/proc/{pid}/")),
        ("/proc/thread-self/", format!("/proc/{pid}/task/{tid}/")),
    ];
    let respelt = spellings.iter().find_map(|(own, outside)| {
        Some([outside.as_bytes(), path.strip_prefix(own.as_bytes())?].concat())
    });
    respelt.unwrap_or_else(|| path.to_vec())
}

impl Machine {
    pub(super) fn before_kernel_file(&mut self, asked: Asked, path: &[u8]) -> Change {
        let text = match asked.call.op {
            _ if !is_clean_kernel_path(path) => None,
            Op::Open if asked.has_flag(libc::O_WRONLY | libc::O_RDWR | libc::O_DIRECTORY) => None,
            Op::Open => self.read(asked, path),
            _ if asked.is_by_handle() => None,
            _ => self.look_for(asked, path),
        };
        match text.map(|text| text.map(|text| self.texts.offer(asked.tid, path, &text))) {
            None => Change::None,
            Some(Err(errno)) => Change::Fail(errno),
            Some(Ok(Ok(stand_in))) => {
                self.faults.live.texts_served.store(1, Relaxed);
                Change::Path(stand_in.into_os_string().into_vec())
            }
            Some(Ok(Err(error))) => {
                self.trouble.get_or_insert(format!(
                    "cannot write the text for {}: {error}",
                    crate::text::line(path)
                ));
                Change::None
            }
        }
    }

    pub(super) fn refresh_text(&mut self, message: &mut Message) -> Change {
        let link = format!("/proc/{}/fd/{}", message.tid, message.args.fd);
        if let Some(source) = self.texts.source_of(&link) {
            message.set_call(
                &Call { op: Op::Open, object: Object::Path(&source), args: &Args::default() },
                Ok(0),
            );
            if let Some(asked) = Asked::from(message) {
                let text = self
                    .read(asked, &source)
                    .map_or_else(|| read_real(&as_seen_from_outside(&source, asked)), Result::ok);
                let text = text.unwrap_or_default();
                let file = OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(link);
                let _ = file.and_then(|mut file| {
                    file.write_all(&text).and_then(|()| file.set_len(text.len() as u64))
                });
            }
        }
        Change::None
    }

    /// For `stat` and `access`, which must agree with `open` on whether a file is there.
    fn look_for(&mut self, asked: Asked, path: &[u8]) -> Reading {
        let is_given = self
            .faults
            .of_kind("content")
            .any(|(fault, _)| self.faults.concerns(fault, asked.call.object, &asked.caller));
        if is_given && !fs::exists(OsStr::from_bytes(path)).unwrap_or(true) {
            return Some(Ok(Vec::new()));
        }
        self.look_for_accounting(asked, &as_seen_from_outside(path, asked)).map(Err)
    }

    fn read(&mut self, asked: Asked, path: &[u8]) -> Reading {
        for (fault, effect) in self.faults.selecting("content", asked) {
            if let (Effect::Content(text), true) = (effect, self.faults.fire(fault)) {
                return Some(Ok(text.clone()));
            }
        }
        let outside = as_seen_from_outside(path, asked);
        // A fault that spares this reading may fire on the next, after a rewind.
        let may_be_given = self.faults.all.iter().enumerate().any(|(index, fault)| {
            matches!(fault.effect, Effect::Content(_))
                && self.faults.concerns(index, asked.call.object, &asked.caller)
        });
        let text = match path {
            b"/proc/sysvipc/shm" => self.segments_text(asked),
            b"/proc/sysvipc/sem" => self.semaphores_text(asked),
            _ if path.ends_with(b"/mounts") || path.ends_with(b"/mountinfo") => {
                self.mounts_text(|| read_real(&outside))
            }
            _ => path.strip_prefix(b"/proc/sys/kernel/").and_then(|name| self.sysctl_text(name)),
        };
        text.map(Ok)
            .or_else(|| self.accounting_text(asked, &outside))
            .or_else(|| may_be_given.then(|| read_real(&outside))?.map(Ok))
    }

    /// Rewrites each row of a table in /proc/sysvipc, given its id and its fields.
    fn table(
        &mut self,
        path: &[u8],
        mut rewrite: impl FnMut(&mut Machine, i32, &[&str]) -> Option<String>,
    ) -> Option<Vec<u8>> {
        let has_false_fields = |fault: &crate::scenario::Fault| {
            matches!(fault.effect, Effect::Nattch(_) | Effect::NattchLeak(_) | Effect::Stat(_))
        };
        if self.faults.live.altered.load(Relaxed) == 0
            && !self.faults.all.iter().any(has_false_fields)
        {
            return None;
        }
        let real = String::from_utf8(read_real(path)?).ok()?;
        let mut rows = real.split_inclusive('\n');
        let mut text = rows.next()?.to_owned();
        for row in rows {
            let fields: Vec<_> = row.split_whitespace().collect();
            // An object that has just gone is left out.
            text.extend(
                fields
                    .get(1)
                    .and_then(|id| id.parse().ok())
                    .and_then(|id| rewrite(self, id, &fields)),
            );
        }
        Some(text.into_bytes())
    }

    /// The formats are those of `sysvipc_shm_proc_show` and `sysvipc_sem_proc_show` in the kernel.
    fn segments_text(&mut self, asked: Asked) -> Option<Vec<u8>> {
        let corrections = self.leaks.corrections();
        self.table(b"/proc/sysvipc/shm", |machine, id, fields| {
            let mut s = system_v::segment(id)?;
            let args = Args { cmd: libc::IPC_STAT, size: s.shm_segsz as u64, ..Args::default() };
            let object = Object::Segment { key: s.shm_perm.__key, id };
            let call = Call { op: Op::Shmctl, object, args: &args };
            machine.falsify_segment(Asked { call, ..asked }, id, &mut s, &corrections);
            let p = s.shm_perm;
            Some(format!(
                "{:10} {id:10}  {:4o} {:21} {:5} {:5}  {:5} {:5} {:5} {:5} {:5} {:10} {:10} {:10} {:>21} {:>21}\n",
                p.__key, p.mode, s.shm_segsz, s.shm_cpid, s.shm_lpid, s.shm_nattch, p.uid, p.gid, p.cuid, p.cgid,
                s.shm_atime, s.shm_dtime, s.shm_ctime, fields.get(14)?, fields.get(15)?,
            ))
        })
    }

    fn semaphores_text(&mut self, asked: Asked) -> Option<Vec<u8>> {
        self.table(b"/proc/sysvipc/sem", |machine, id, _| {
            let mut s = system_v::semaphores(id)?;
            let args = Args { cmd: libc::IPC_STAT, ..Args::default() };
            let call = Call {
                op: Op::Semctl,
                object: Object::Semaphores { key: s.sem_perm.__key, id },
                args: &args,
            };
            machine.falsify_semaphores(Asked { call, ..asked }, id, &mut s);
            let p = s.sem_perm;
            Some(format!(
                "{:10} {id:10}  {:4o} {:10} {:5} {:5} {:5} {:5} {:10} {:10}\n",
                p.__key,
                p.mode,
                s.sem_nsems,
                p.uid,
                p.gid,
                p.cuid,
                p.cgid,
                s.sem_otime,
                s.sem_ctime,
            ))
        })
    }
}
