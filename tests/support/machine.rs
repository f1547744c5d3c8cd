//! A throw-away machine: a System V space, a /dev/shm and a folder that only one test sees. So even
//! `--isolation none` meets neither other tests nor the real machine's objects.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use tempfile::TempDir;

use super::turn::Turn;
use super::{Ran, in_parallel, is_root, require};

const NOBODY: u32 = 65534;

pub struct Machine {
    /// The working folder, which is also first on the PATH. TMPDIR is its `tmp`.
    folder: TempDir,
    /// Empty where the real machine has to serve. Then tests take turns, by `_turn`.
    namespaces: Vec<File>,
    _turn: Option<Turn>,
    drops_root: bool,
}

fn check(result: i32) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn new_namespaces() -> io::Result<Vec<File>> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let maps = [format!("{uid} {uid} 1"), format!("{gid} {gid} 1")];
    let write = |path: &CStr, text: &str| {
        rustix::io::write(rustix::fs::open(path, OFlags::WRONLY, Mode::empty())?, text.as_bytes())
    };
    let mut holder = Command::new("cat");
    // SAFETY: the closure only makes system calls.
    unsafe {
        holder.stdin(Stdio::piped()).pre_exec(move || {
            if uid != 0 {
                check(libc::unshare(libc::CLONE_NEWUSER))?;
                write(c"/proc/self/setgroups", "deny")?;
                write(c"/proc/self/uid_map", &maps[0])?;
                write(c"/proc/self/gid_map", &maps[1])?;
            }
            check(libc::unshare(libc::CLONE_NEWIPC | libc::CLONE_NEWNS))?;
            let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
            rustix::mount::mount_change(c"/", private)?;
            Ok(rustix::mount::mount(c"tmpfs", c"/dev/shm", c"tmpfs", MountFlags::empty(), c"")?)
        });
    }
    let mut holder = holder.spawn()?;
    let kinds = ["user", "ipc", "mnt"].into_iter().skip(usize::from(uid == 0));
    let held = kinds.map(|kind| File::open(format!("/proc/{}/ns/{kind}", holder.id()))).collect();
    holder.kill()?;
    holder.wait()?;
    held
}

impl Machine {
    /// One whose commands run as the user who runs the tests.
    pub fn new() -> Machine {
        Machine::create(false)
    }

    /// One whose commands do not run as root.
    pub fn ordinary() -> Machine {
        Machine::create(is_root())
    }

    /// What makes one for root, if the tests run as root, and what makes one for an ordinary user.
    fn makers() -> impl Iterator<Item = fn() -> Machine> {
        [Machine::new, Machine::ordinary].into_iter().take(1 + usize::from(is_root()))
    }

    pub fn for_each_user() -> impl Iterator<Item = Machine> {
        Machine::makers().map(|new| new())
    }

    /// Calls `test` for each user, isolation mode and variant, side by side on a machine each.
    pub fn in_each_mode<V: Sync>(variants: &[V], test: impl Fn(Machine, &str, &V) + Sync) {
        let mut modes = Vec::new();
        for new in Machine::makers() {
            for isolation in new().isolations() {
                modes.extend(variants.iter().map(|variant| (new, *isolation, variant)));
            }
        }
        in_parallel(modes, |(new, isolation, variant)| test(new(), isolation, variant));
    }

    fn create(drops_root: bool) -> Machine {
        let folder = tempfile::Builder::new().prefix("e2e-").tempdir_in("/tmp").unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        for path in [folder.path().into(), folder.path().join("tmp")] {
            fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        }
        let namespaces = new_namespaces().unwrap_or_default();
        let _turn = namespaces.is_empty().then(Turn::wait);
        let machine = Machine { folder, namespaces, _turn, drops_root };
        machine.install("shmfault", env!("CARGO_BIN_EXE_shmfault").as_ref());
        machine
    }

    pub fn is_root(&self) -> bool {
        is_root() && !self.drops_root
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Puts `program` on the PATH as `name`, where any user can reach it.
    pub fn install(&self, name: &str, program: &Path) {
        if fs::hard_link(program.canonicalize().unwrap(), self.path(name)).is_err() {
            // A copy made here could be open in another thread's child, and so too busy to run.
            let status = Command::new("cp").arg(program).arg(self.path(name)).status();
            assert!(status.unwrap().success());
        }
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Whether shmfault gets namespaces here. Skips if it does not.
    pub fn has_namespaces(&self) -> bool {
        require(self.run("shmfault run --isolation namespaces true").status == 0, "namespaces")
    }

    /// The values of `--isolation` that work here.
    pub fn isolations(&self) -> &'static [&'static str] {
        if self.has_namespaces() { &["namespaces", "none"] } else { &["none"] }
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = interruptible(Command::new(program));
        let search = format!("{}:/usr/local/bin:/usr/bin:/bin", self.folder.path().display());
        command.env("PATH", search).env("TMPDIR", self.path("tmp")).env("LC_ALL", "C");
        command.env_remove("GITHUB_ACTIONS").env_remove("LD_LIBRARY_PATH");
        let namespaces: Vec<_> =
            self.namespaces.iter().map(|file| file.try_clone().unwrap()).collect();
        let drops_root = self.drops_root;
        let path = std::ffi::CString::new(self.folder.path().to_str().unwrap()).unwrap();
        // SAFETY: the closure only makes system calls.
        unsafe {
            command.pre_exec(move || {
                namespaces.iter().try_for_each(|file| check(libc::setns(file.as_raw_fd(), 0)))?;
                check(libc::chdir(path.as_ptr()))?;
                // Many targets are meant to crash.
                check(libc::setrlimit(
                    libc::RLIMIT_CORE,
                    &libc::rlimit { rlim_cur: 0, rlim_max: 0 },
                ))?;
                if drops_root {
                    check(libc::setgroups(0, std::ptr::null()))?;
                    check(libc::setgid(NOBODY))?;
                    check(libc::setuid(NOBODY))?;
                }
                Ok(())
            });
        }
        command
    }

    /// The command for a line that is split into words as a shell would.
    pub fn line(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let mut command = self.command(&words[0]);
        command.args(&words[1..]);
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(self.line(line))
    }

    pub fn shell(&self, script: &str) -> Ran {
        let mut command = self.command("sh");
        command.args(["-c", script]);
        Ran::of(command)
    }

    /// Its files in /dev/shm and in TMPDIR, and its segments and semaphore sets.
    pub fn objects(&self) -> String {
        let list = "ls -A /dev/shm tmp; cd /proc/sysvipc && cut -c -21 shm sem";
        self.shell(list).exits(0).stdout.clone()
    }
}

/// Lets SIGINT reach `command` even if the tests are a shell's background job, which ignores it.
pub fn interruptible(mut command: Command) -> Command {
    // SAFETY: the closure only makes a system call.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    command
}

/// Makes one system call fail with EPERM in `command` and all that it starts, as a container would.
pub fn forbid(mut command: Command, call: libc::c_long) -> Command {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let instruction = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        instruction(BPF_JMP | BPF_JEQ, call as u32, 1),
        instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    // SAFETY: the closure only makes system calls, and the filter outlives them.
    unsafe {
        command.pre_exec(move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            rustix::thread::set_no_new_privs(true)?;
            check(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program))
        });
    }
    command
}
