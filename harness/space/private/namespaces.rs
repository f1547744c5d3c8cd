//! Moves the supervisor, and so the run, into new namespaces that are like the machine in all that
//! no fault changes.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use libc::{CLONE_NEWIPC, CLONE_NEWNS, CLONE_NEWUSER};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use shmfault_engine::call::SHM_FOLDER;

use crate::os::{check, link_to};
use crate::space::work::Work;

/// The sysctls of which each IPC namespace has its own, below /proc/sys.
const SYSCTLS: [&str; 13] = [
    "kernel/shmmax",
    "kernel/shmall",
    "kernel/shmmni",
    "kernel/shm_rmid_forced",
    "kernel/sem",
    "kernel/msgmax",
    "kernel/msgmnb",
    "kernel/msgmni",
    "fs/mqueue/queues_max",
    "fs/mqueue/msg_max",
    "fs/mqueue/msgsize_max",
    "fs/mqueue/msg_default",
    "fs/mqueue/msgsize_default",
];
/// Where many machines show their POSIX message queues as files.
const QUEUE_FOLDER: &str = "/dev/mqueue";
const QUEUE_FILE_SYSTEM: u64 = 0x1980_0202;

/// How the faults want the new space to differ from the machine's.
#[derive(Default)]
pub struct Setup {
    pub shm_size: Option<u64>,
    pub sysctls: Vec<Sysctl>,
    pub is_noexec: bool,
    pub is_read_only: bool,
}

/// One number in a sysctl.
pub struct Sysctl {
    /// Its file below /proc/sys.
    pub name: &'static str,
    /// Which of the numbers there it is.
    pub field: usize,
    pub value: u64,
}

impl Sysctl {
    /// The text of its file, with this number in place of the real one.
    pub fn apply_to(&self, real: &str) -> String {
        let mut numbers: Vec<_> = real.split_whitespace().map(String::from).collect();
        if let Some(number) = numbers.get_mut(self.field) {
            *number = self.value.to_string();
        }
        numbers.join("\t") + "\n"
    }
}

pub struct Namespaces {
    /// Whether the kernel enforces the [`Setup`]. If not, the faults simulate all of it.
    pub is_enforcing: bool,
    /// The flags that /dev/shm is still to get.
    final_flags: Option<MountFlags>,
}

pub struct Refusal {
    pub reason: String,
    /// Whether the process can still go on without namespaces.
    pub changed_nothing: bool,
}

fn refused<E: Into<io::Error>>(what: &str) -> impl FnOnce(E) -> Refusal {
    move |error| Refusal {
        reason: format!("cannot {what}: {}", error.into()),
        changed_nothing: false,
    }
}

fn read_sysctl(name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok()
}

impl Namespaces {
    /// `is_proven` says that an earlier run got namespaces, so that a lack of them will pass.
    pub fn enter(setup: &Setup, work: &Work, is_proven: bool) -> Result<Namespaces, Refusal> {
        let ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let is_root = ids.0 == 0;
        let wanted = |name: &&'static str| {
            let given = setup.sysctls.iter().filter(|given| given.name == *name);
            Some((*name, given.fold(read_sysctl(name)?, |text, given| given.apply_to(&text))))
        };
        let mut sysctls: Vec<_> = SYSCTLS.iter().filter_map(wanted).collect();
        let machines_mount = rustix::fs::statvfs(SHM_FOLDER);

        // Root stays in its own user namespace, where it can become other users.
        unshare(CLONE_NEWIPC | CLONE_NEWNS | if is_root { 0 } else { CLONE_NEWUSER }, is_proven)
            .map_err(|refusal| Refusal { changed_nothing: true, ..refusal })?;
        sysctls.retain(|(name, text)| read_sysctl(name).as_ref() != Some(text));
        // Only the namespace's root may set them. A second namespace then restores the real ids.
        let poses_as_root = !is_root && !sysctls.is_empty();
        if !is_root {
            map_ids(if poses_as_root { (0, 0) } else { ids }, ids)?;
        }
        sysctls.retain(|(name, text)| fs::write(format!("/proc/sys/{name}"), text).is_err());
        // A tmpfs takes a size of zero to mean no limit.
        let is_enforcing = setup.shm_size != Some(0)
            && !sysctls
                .iter()
                .any(|(refused, _)| setup.sysctls.iter().any(|it| it.name == *refused));

        let machines_mount = machines_mount.map_err(refused("find /dev/shm"))?;
        let has = |flag| machines_mount.f_flag.contains(flag);
        let mut flags = MountFlags::empty();
        flags.set(MountFlags::NOSUID, has(StatVfsMountFlags::NOSUID));
        flags.set(MountFlags::NODEV, has(StatVfsMountFlags::NODEV));
        let is_noexec = has(StatVfsMountFlags::NOEXEC) || is_enforcing && setup.is_noexec;
        flags.set(MountFlags::NOEXEC, is_noexec);
        let machines_size = machines_mount.f_blocks * machines_mount.f_frsize;
        mount_shm(work, setup.shm_size.filter(|_| is_enforcing).unwrap_or(machines_size), flags)?;
        if rustix::fs::statfs(QUEUE_FOLDER).is_ok_and(|it| it.f_type as u64 == QUEUE_FILE_SYSTEM) {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            rustix::mount::mount("mqueue", QUEUE_FOLDER, "mqueue", flags, None)
                .map_err(refused("mount a /dev/mqueue"))?;
        }
        if poses_as_root {
            // With a mount namespace of its own, so that /dev/shm can still be made read-only.
            unshare(CLONE_NEWUSER | CLONE_NEWNS, is_proven)?;
            map_ids(ids, (0, 0))?;
        }
        let read_only = flags | MountFlags::RDONLY | MountFlags::BIND;
        let final_flags = (is_enforcing && setup.is_read_only).then_some(read_only);
        Ok(Namespaces { is_enforcing, final_flags })
    }

    /// Makes /dev/shm read-only, if it is to be. That has to wait until the first objects are planted.
    pub fn finish(&self) -> io::Result<()> {
        let Some(flags) = self.final_flags else { return Ok(()) };
        Ok(rustix::mount::mount_remount(SHM_FOLDER, flags, "")?)
    }
}

fn unshare(flags: i32, is_proven: bool) -> Result<(), Refusal> {
    // Old namespaces are freed in the background, so a burst of runs can use up the quota for a moment.
    let mut retries = if is_proven { 300 } else { 0 };
    loop {
        // SAFETY: the process has one thread, and no descriptor table is unshared.
        match check(unsafe { libc::unshare(flags) }) {
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) && retries > 0 => {
                std::thread::sleep(Duration::from_millis(10))
            }
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {
                return Err(Refusal {
                    reason: "the limits in /proc/sys/user allow no more of them".into(),
                    changed_nothing: false,
                });
            }
            result => return result.map(drop).map_err(refused("create them")),
        }
        retries -= 1;
    }
}

fn map_ids(inside: (u32, u32), outside: (u32, u32)) -> Result<(), Refusal> {
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{} {} 1", inside.0, outside.0)))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{} {} 1", inside.1, outside.1)))
        .map_err(refused("map the user's ids"))
}

fn mount_shm(work: &Work, size: u64, flags: MountFlags) -> Result<(), Refusal> {
    // The machine's mounts still reach the run, but none of the run's reaches the machine.
    rustix::mount::mount_change(
        "/",
        MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC,
    )
    .map_err(refused("set the mounts apart"))?;
    let hold = |name: &Vec<u8>| {
        let path = Path::new(SHM_FOLDER).join(OsStr::from_bytes(name));
        Ok((rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, path))
    };
    let kept: Vec<(OwnedFd, _)> = work
        .kept
        .iter()
        .map(hold)
        .collect::<rustix::io::Result<_>>()
        .map_err(refused("find the work under /dev/shm"))?;
    let options = CString::new(format!("mode=1777,size={size}")).unwrap_or_default();
    rustix::mount::mount("tmpfs", SHM_FOLDER, "tmpfs", flags, &*options)
        .map_err(refused("mount a /dev/shm"))?;
    for (held, path) in kept {
        let source = link_to(&held);
        if Path::new(&source).is_dir() {
            fs::create_dir(&path)
        } else {
            File::create(&path).map(drop)
        }
        .and_then(|()| Ok(rustix::mount::mount_bind_recursive(&source, &path)?))
        .map_err(refused("keep the work under /dev/shm visible"))?;
    }
    Ok(())
}
