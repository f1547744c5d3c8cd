//! Gives the supervisor, and so the run, its own System V space and /dev/shm.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use libc::{CLONE_NEWIPC, CLONE_NEWNS, CLONE_NEWUSER};
use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};
use shmfault_engine::call::SHM_FOLDER;

use crate::kernel::{check, system_v};
use crate::machine::faults::{limits_of, mounted};
use crate::run::RunError;
use crate::run::job::Job;
use crate::scenario::{Limits, MountState};

pub struct Sandbox {
    pub is_isolated: bool,
    /// Whether the kernel enforces the scenario's `limit` and `mount`.
    pub is_enforcing: bool,
    flags: MountFlags,
}

pub struct Refusal {
    pub reason: String,
    /// Whether the process can still go on without namespaces.
    pub changed_nothing: bool,
}

fn refused<E: Into<std::io::Error>>(what: &str) -> impl FnOnce(E) -> Refusal {
    move |error| Refusal {
        reason: format!("cannot {what}: {}", error.into()),
        changed_nothing: false,
    }
}

/// The System V sysctls that differ between namespaces, by file name.
fn sysctls(limits: Limits) -> [(&'static str, String); 4] {
    let (_, segments) = system_v::segment_table();
    let semaphores = system_v::semaphore_table().map(|(_, real)| {
        format!(
            "{} {} {} {}",
            real.semmsl,
            real.semmns,
            real.semopm,
            limits.semmni.unwrap_or(real.semmni as u64)
        )
    });
    [
        ("shmmax", limits.shmmax.unwrap_or(segments.shmmax).to_string()),
        ("shmall", limits.shmall.unwrap_or(segments.shmall).to_string()),
        ("shmmni", limits.shmmni.unwrap_or(segments.shmmni).to_string()),
        ("sem", semaphores.unwrap_or_default()),
    ]
}

impl Sandbox {
    pub const NONE: Sandbox =
        Sandbox { is_isolated: false, is_enforcing: false, flags: MountFlags::empty() };

    pub fn enter(job: &Job) -> Result<Sandbox, Refusal> {
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let limits = limits_of(&job.scenario.faults);
        // The new space is to be like the machine's in all that no fault changes.
        let (wanted, machines) = (sysctls(limits), rustix::fs::statvfs(SHM_FOLDER));
        // Root stays in its own user namespace, where it can become other users.
        let user = if uid == 0 { 0 } else { CLONE_NEWUSER };
        unshare(CLONE_NEWIPC | CLONE_NEWNS | user, job)
            .map_err(|refusal| Refusal { changed_nothing: true, ..refusal })?;

        let changes: Vec<_> = wanted
            .into_iter()
            .zip(sysctls(Limits::default()))
            .filter(|(wanted, now)| wanted != now)
            .collect();
        // Only the namespace's root may set them. A second namespace then restores the real ids.
        let as_root = uid != 0 && !changes.is_empty();
        if uid != 0 {
            map_ids(if as_root { (0, 0) } else { (uid, gid) }, (uid, gid))?;
        }
        let are_set = changes
            .iter()
            .all(|((name, value), _)| fs::write(format!("/proc/sys/kernel/{name}"), value).is_ok());
        // A tmpfs takes a size of zero to mean no limit.
        let is_enforcing = (are_set
            || limits == Limits { shm_size: limits.shm_size, ..Limits::default() })
            && limits.shm_size != Some(0);

        let machines = machines.map_err(refused("find /dev/shm"))?;
        let mut flags = MountFlags::empty();
        flags.set(MountFlags::NOSUID, machines.f_flag.contains(StatVfsMountFlags::NOSUID));
        flags.set(MountFlags::NODEV, machines.f_flag.contains(StatVfsMountFlags::NODEV));
        let is_noexec = is_enforcing && mounted(&job.scenario.faults, MountState::Noexec).is_some();
        flags.set(
            MountFlags::NOEXEC,
            machines.f_flag.contains(StatVfsMountFlags::NOEXEC) || is_noexec,
        );
        mount_shm(
            job,
            limits
                .shm_size
                .filter(|_| is_enforcing)
                .unwrap_or(machines.f_blocks * machines.f_frsize),
            flags,
        )?;
        if as_root {
            // With a mount namespace of its own, so that /dev/shm can still be made read-only.
            unshare(CLONE_NEWUSER | CLONE_NEWNS, job)?;
            map_ids((uid, gid), (0, 0))?;
        }
        Ok(Sandbox { is_isolated: true, is_enforcing, flags })
    }

    /// What has to wait until the first objects are planted.
    pub fn finish(&self, job: &Job) -> Result<(), RunError> {
        let has = |state| mounted(&job.scenario.faults, state).is_some();
        if self.is_enforcing && (has(MountState::Readonly) || has(MountState::Absent)) {
            let flags = self.flags | MountFlags::RDONLY | MountFlags::BIND;
            rustix::mount::mount_remount(SHM_FOLDER, flags, "")
                .map_err(RunError::cannot("make /dev/shm read-only"))?;
        }
        if self.is_isolated && !rustix::process::geteuid().is_root() {
            // Calls made on a target's behalf must have no more rights than it has.
            let none = CapabilitySet::empty();
            rustix::thread::set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )
            .map_err(RunError::cannot("drop capabilities"))?;
        }
        Ok(())
    }
}

fn unshare(flags: i32, job: &Job) -> Result<(), Refusal> {
    // Old namespaces are freed in the background, so a burst of runs can use up the quota for a moment.
    let mut retries = if job.namespaces_are_proven { 300 } else { 0 };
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

fn mount_shm(job: &Job, size: u64, flags: MountFlags) -> Result<(), Refusal> {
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
    let kept: Vec<(OwnedFd, _)> = job
        .work
        .kept
        .iter()
        .map(hold)
        .collect::<rustix::io::Result<_>>()
        .map_err(refused("find the work under /dev/shm"))?;
    let options = CString::new(format!("mode=1777,size={size}")).unwrap_or_default();
    rustix::mount::mount("tmpfs", SHM_FOLDER, "tmpfs", flags, &*options)
        .map_err(refused("mount a /dev/shm"))?;
    for (held, path) in kept {
        let source = format!("/proc/self/fd/{}", held.as_raw_fd());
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
