//! Every symbol that the shims export, as read from the files that a run loads.

use std::collections::BTreeSet;

use regex::Regex;

use super::cases::{run, shown};
use super::targets::{TARGETS, equipped};
use crate::support::{Machine, c_program, installed};

/// How a function reports failure.
#[derive(Clone, Copy)]
enum Fails {
    Int,
    Long,
    Null,
    Code,
}
use Fails::*;

/// Symbols, their operation, their convention, calls to make first, and their arguments. The
/// language is that of tests/programs/call.c. /dev/shm/e2e.a exists, and -100 is AT_FDCWD.
#[rustfmt::skip]
const OPERATIONS: &[(&str, &str, Fails, &str, &str)] = &[
    ("shmget", "shmget", Int, "", "0 1 0600"),
    ("syscall", "shmget", Long, "", "SHMGET 0 1 0600"),
    ("shmat", "shmat", Long, SEGMENT, "s 0 0"),
    ("shmdt", "shmdt", Int, ATTACHED, "m"),
    ("shmctl", "shmctl", Int, SEGMENT, "s 2 buf"),
    ("semget", "semget", Int, "", "0 1 0600"),
    ("semop semtimedop", "semop", Int, SET, "s buf 1 0"),
    ("msgget", "msgget", Int, "", "0 0600"),
    ("mq_open __mq_open_2", "mq_open", Int, "q=syscall MQ_OPEN e2e.q 0102 0600 0;", "/e2e.q 2"),
    ("semctl", "semctl", Int, SET, "s 0 2 buf"),
    ("open open64 __open __open64 __open_2 __open64_2", "open", Int, "", "/dev/shm/e2e.a 2"),
    ("openat openat64 __openat_2 __openat64_2", "open", Int, "", "-100 /dev/shm/e2e.a 2"),
    ("creat creat64", "open", Int, "", "/dev/shm/e2e.b 0600"),
    ("fopen fopen64 _IO_fopen", "open", Null, "", "/dev/shm/e2e.a r"),
    ("freopen freopen64", "open", Null, "f=fopen /dev/null r;", "/dev/shm/e2e.a r f"),
    ("opendir", "open", Null, "", "/dev/shm"),
    ("mkstemp mkstemp64 mkostemp mkostemp64 mkstemps mkstemps64 mkostemps mkostemps64", "open", Int, "", "/dev/shm/e2e.XXXXXX"),
    ("shm_open", "open", Int, "", "/e2e.a 2"),
    ("sem_open", "open", Null, "", "/e2e.b 0100 0600"),
    ("unlink remove", "unlink", Int, "", "/dev/shm/e2e.a"),
    ("rmdir", "unlink", Int, "mkdir /dev/shm/e2e.b 0700;", "/dev/shm/e2e.b"),
    ("unlinkat", "unlink", Int, "", "-100 /dev/shm/e2e.a"),
    ("shm_unlink", "unlink", Int, "", "/e2e.a"),
    ("sem_unlink", "unlink", Int, "sem_open /e2e.b 0100 0600;", "/e2e.b"),
    ("rename link", "rename", Int, "", "/dev/shm/e2e.a /dev/shm/e2e.b"),
    ("renameat renameat2 linkat", "rename", Int, "", "-100 /dev/shm/e2e.a -100 /dev/shm/e2e.b"),
    ("mkdir mkfifo", "mkdir", Int, "", "/dev/shm/e2e.b 0700"),
    ("mkdirat mkfifoat", "mkdir", Int, "", "-100 /dev/shm/e2e.b 0700"),
    ("mknod", "mkdir", Int, "", "/dev/shm/e2e.b 010700 0"),
    ("mknodat", "mkdir", Int, "", "-100 /dev/shm/e2e.b 010700 0"),
    ("__xmknod", "mkdir", Int, "", "0 /dev/shm/e2e.b 010700 buf"),
    ("__xmknodat", "mkdir", Int, "", "0 -100 /dev/shm/e2e.b 010700 buf"),
    ("mkdtemp", "mkdir", Null, "", "/dev/shm/e2e.XXXXXX"),
    ("symlink", "mkdir", Int, "", "/dev/null /dev/shm/e2e.b"),
    ("symlinkat", "mkdir", Int, "", "/dev/null -100 /dev/shm/e2e.b"),
    ("ftruncate ftruncate64", "ftruncate", Int, FILE, "f 1"),
    ("truncate truncate64", "ftruncate", Int, "", "/dev/shm/e2e.a 1"),
    ("fallocate fallocate64", "fallocate", Int, FILE, "f 0 0 1"),
    ("posix_fallocate posix_fallocate64", "fallocate", Code, FILE, "f 0 1"),
    // An access list with no entries, which is the one attribute that anyone may set on a tmpfs.
    ("fsetxattr", "setxattr", Int, FILE, "f system.posix_acl_access buf 0"),
    ("setxattr lsetxattr", "setxattr", Int, "", "/dev/shm/e2e.a system.posix_acl_access buf 0"),
    ("fstat fstat64", "fstat", Int, FILE, "f buf"),
    ("stat stat64 lstat lstat64", "fstat", Int, "", "/dev/shm/e2e.a buf"),
    ("fstatat fstatat64", "fstat", Int, "", "-100 /dev/shm/e2e.a buf"),
    ("statx", "fstat", Int, "", "-100 /dev/shm/e2e.a 0 0 buf"),
    ("__fxstat __fxstat64", "fstat", Int, FILE, "0 f buf"),
    ("__xstat __xstat64 __lxstat __lxstat64", "fstat", Int, "", "0 /dev/shm/e2e.a buf"),
    ("__fxstatat __fxstatat64", "fstat", Int, "", "0 -100 /dev/shm/e2e.a buf"),
    ("statfs statfs64 __statfs statvfs statvfs64", "statfs", Int, "", "/dev/shm buf"),
    ("fstatfs fstatfs64 fstatvfs fstatvfs64", "statfs", Int, FILE, "f buf"),
    ("access eaccess euidaccess", "access", Int, "", "/dev/shm/e2e.a 0"),
    ("faccessat", "access", Int, "", "-100 /dev/shm/e2e.a 0"),
    ("mmap mmap64", "mmap", Long, FILE, "0 1 1 1 f 0"),
    ("mprotect", "mprotect", Int, ATTACHED, "m 1 1"),
    ("munmap", "munmap", Int, ATTACHED, "m 1"),
    ("madvise", "madvise", Int, ATTACHED, "m 1 0"),
    ("mlock mlock2", "mlock", Int, ATTACHED, "m 1"),
    ("munlock", "munlock", Int, ATTACHED, "m 1"),
    ("write __write pwrite pwrite64 __pwrite64", "write", Long, FILE, "f buf 1"),
    ("writev pwritev pwritev64 pwritev2 pwritev64v2", "write", Long, FILE, "f buf 1"),
    ("sendfile sendfile64", "write", Long, FILES, "g f 0 1"),
    ("splice", "write", Long, "f=open /dev/shm/e2e.a 2; pipe buf; write buf1 buf 1;", "buf0 0 f 0 1 0"),
    ("copy_file_range", "write", Long, FILES, "f 0 g 0 1 0"),
    ("fwrite fwrite_unlocked _IO_fwrite", "write", Null, "f=fopen /dev/shm/e2e.a r+;", "buf 1 1 f"),
    ("flock", "flock", Int, FILE, "f 2"),
    ("lockf lockf64", "flock", Int, FILE, "f 1 0"),
    // 6 is F_SETLK, and zeroes are a lock for reading.
    ("fcntl fcntl64 __fcntl", "flock", Int, FILE, "f 6 buf"),
    ("sem_wait sem_trywait sem_timedwait", "sem_wait", Int, SEMAPHORE, "m buf"),
    ("sem_clockwait", "sem_wait", Int, SEMAPHORE, "m 0 buf"),
    ("sem_post", "sem_post", Int, SEMAPHORE, "m"),
    ("pthread_mutex_lock pthread_mutex_trylock pthread_mutex_timedlock", "mutex_lock", Code, ATTACHED, "m buf"),
    ("pthread_rwlock_rdlock pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock", "mutex_lock", Code, ATTACHED, "m buf"),
    ("pthread_rwlock_wrlock pthread_rwlock_trywrlock pthread_rwlock_timedwrlock", "mutex_lock", Code, ATTACHED, "m buf"),
    ("pthread_mutex_clocklock pthread_rwlock_clockrdlock pthread_rwlock_clockwrlock", "mutex_lock", Code, ATTACHED, "m 0 buf"),
    ("pthread_spin_lock pthread_spin_trylock", "mutex_lock", Code, SPIN, "m"),
    ("pthread_mutex_unlock pthread_rwlock_unlock pthread_spin_unlock", "mutex_unlock", Code, ATTACHED, "m"),
    ("sysinfo", "loadavg", Int, "", "buf"),
    ("getloadavg", "loadavg", Int, "", "buf 3"),
    ("getrusage", "process", Int, "", "0 buf"),
    ("times", "process", Long, "", "buf"),
    ("clock", "process", Long, "", ""),
    ("clock_gettime", "process", Int, "", "2 buf"),
];
const SEGMENT: &str = "s=shmget 0 1 0600;";
const ATTACHED: &str = "s=shmget 0 1 0600; m=shmat s 0 0;";
const SEMAPHORE: &str = "m=sem_open /e2e.b 0100 0600 1;";
const SPIN: &str = "s=shmget 0 1 0600; m=shmat s 0 0; pthread_spin_init m 1;";
const SET: &str = "s=semget 0 1 0600;";
const FILES: &str = "f=open /dev/shm/e2e.a 2; g=open /dev/shm/e2e.b 0102 0600;";
const FILE: &str = "f=open /dev/shm/e2e.a 2;";

/// The symbols that are no operation: faults, a script that calls `$`, and what it shows without and
/// with the faults. The second would not be so if the hook did not do its job. 
/// `CHILD` is each scripted target.
#[rustfmt::skip]
const HELPERS: &[(&str, &str, &str, &str, &str)] = &[
    ("chdir", NO_OPEN, "access e2e.a 0; $ /dev/shm; int open e2e.a 0", "[0-9]+/0", "-1/5"),
    ("chdir", "mount state=absent", "int $ /dev/shm", "0/0", "-1/2"),
    ("fchdir", NO_OPEN, "access e2e.a 0; d=open /dev/shm 0; $ d; int open e2e.a 0", "[0-9]+/0", "-1/5"),
    // The address is AF_UNIX and a path. A fault reaches the socket only if it is known as the run's.
    ("bind", "error call=access errno=EIO", "s=socket 1 1 0; strcpy buf xx/dev/shm/e2e.s; memset buf 0 2; memset buf 1 1; $ s buf 20; int access /dev/shm/e2e.s 0", "0/0", "-1/5"),
    // Private memory takes the semaphore's place, and is no longer the fault's concern.
    ("sem_close", "error call=sem_post errno=EIO", "k=sem_open /e2e.c 0100 0600 1; m=sem_open /e2e.b 0100 0600 1; $ m; mmap m 1 3 0x22 -1 0; int sem_post m; int sem_post k", "0/0 0/0", "0/0 -1/5"),
    ("mremap", "error call=mprotect errno=EIO", "f=open /dev/shm/e2e.a 2; m=mmap 0 1 1 1 f 0; n=$ m 1 0x10000000 1; int mprotect n 1 0", "0/0", "-1/5"),
    ("lseek lseek64 __lseek", REREAD, "f=open /proc/sys/kernel/ostype 0; $ f 0 0; read f buf 9; puts buf", "Linux", "fresh"),
    ("pread pread64 __pread64 __pread_chk __pread64_chk", REREAD, "f=open /proc/sys/kernel/ostype 0; $ f buf 9 0 9; puts buf", "Linux", "fresh"),
    // No piece is read, but the text is renewed.
    ("preadv preadv64 preadv2 preadv64v2", REREAD, "f=open /proc/sys/kernel/ostype 0; $ f buf 0 0 0; read f buf 9; puts buf", "Linux", "fresh"),
    ("fsetpos fsetpos64 _IO_fsetpos _IO_fsetpos64", REREAD, "f=fopen /proc/sys/kernel/ostype r; $ f buf; fgets buf 9 f; puts buf", "Linux", "fresh"),
    ("fseek fseeko fseeko64 rewind", REREAD, "f=fopen /proc/sys/kernel/ostype r; $ f 0 0; fgets buf 9 f; puts buf", "Linux", "fresh"),
    ("fflush", SMALL, "OVERFULL; $ 0; raise 9", "SIGKILL", "SIGBUS"),
    ("_exit _Exit quick_exit", SMALL, "OVERFULL; $ 7", "exit-7", "SIGBUS"),
    // Unless the fault hears of the SIGBUS, which the program survives, it has not fired.
    ("signal bsd_signal ssignal sysv_signal __sysv_signal sigset", ONCE_SMALL, "e=dlsym 0 _exit; $ 7 e; OVERFULL; _exit 0", "", "exit-7"),
    ("sigaction __sigaction", ONCE_SMALL, "e=dlsym 0 _exit; signal 7 e; $ 7 0 buf; signal 7 0; $ 7 buf 0; OVERFULL; _exit 0", "", "exit-7"),
    // libc writes from inside itself, to a descriptor that no hook has seen as a stream.
    ("fdopen _IO_fdopen", TINY, "f=open /dev/shm/e2e.a 2; s=$ f w; fprintf s %9000d 0; fflush s; long lseek f 0 2", "9000/[0-9]+", "4096/[0-9]+"),
    ("dprintf", TINY, "f=open /dev/shm/e2e.a 2; $ f %9000d 0; long lseek f 0 2", "9000/[0-9]+", "4096/[0-9]+"),
    ("__dprintf_chk", TINY, "f=open /dev/shm/e2e.a 2; $ f 1 %9000d 0; long lseek f 0 2", "9000/[0-9]+", "4096/[0-9]+"),
    ("vdprintf", TINY, "f=open /dev/shm/e2e.a 2; lseek f 4096 0; int $ f x buf", "1/0", "-1/28"),
    ("__vdprintf_chk", TINY, "f=open /dev/shm/e2e.a 2; lseek f 4096 0; int $ f 1 x buf", "1/0", "-1/28"),
    ("dup2 __dup2 dup3", TINY, "f=open /dev/shm/e2e.a 2; $ f 2 0; warnx %9000d 0; long lseek f 0 2", "90[0-9]+/[0-9]+", "4096/[0-9]+"),
    // The request is all zeroes but for its descriptor, and writes nothing. The tracer takes over.
    ("aio_write aio_write64", TINY, "f=open /dev/shm/e2e.a 2; memset buf f 1; $ buf; system grep~-c~TracerPid:.0~/proc/self/status", "1", "0"),
    // The child has the parent's pieces as they were at the fork. Healthy kernels show less.
    ("fork __fork", "@ubuntu-24.04", "dynamic shmget 0 3p; shmat; 3* toggle; fork; stop; end; protect 0 1p r; stat nattch; kill", "[0-7]", "8"),
    ("execve execvpe", NO_SHMGET, "$ ./CHILD [x,?shmget~0~1 [", "ok", "EIO"),
    ("execv execvp", NO_SHMGET, "clearenv; $ ./CHILD [x,?shmget~0~1", "ok", "EIO"),
    ("execl execlp", NO_SHMGET, "clearenv; $ ./CHILD x ?shmget~0~1 0", "ok", "EIO"),
    ("execle", NO_SHMGET, "$ ./CHILD x ?shmget~0~1 0 [", "ok", "EIO"),
    ("fexecve", NO_SHMGET, "f=open ./CHILD 0; $ f [x,?shmget~0~1 [", "ok", "EIO"),
    ("execveat", NO_SHMGET, "$ -100 ./CHILD [x,?shmget~0~1 [ 0", "ok", "EIO"),
    ("posix_spawn posix_spawnp", NO_SHMGET, "$ buf ./CHILD 0 0 [x,?shmget~0~1 [; wait 0", "ok", "EIO"),
    ("system", NO_SHMGET, "clearenv; $ ./CHILD~'?shmget~0~1'", "ok", "EIO"),
    ("popen _IO_popen", NO_SHMGET, "clearenv; p=$ ./CHILD~'?shmget~0~1' w; pclose p", "ok", "EIO"),
    // `bsearch` calls the function that was looked up, with two arguments.
    ("dlopen", NO_ACCESS, "h=$ libc.so.6 1; f=dlsym h access; long bsearch /dev/shm/e2e.a 0 1 1 f", "0/0", "0/5"),
    ("dlmopen", NO_ACCESS, "h=$ 0 libc.so.6 1; f=dlsym h access; long bsearch /dev/shm/e2e.a 0 1 1 f", "0/0", "0/5"),
    ("dlvsym", NO_ACCESS, "f=$ 0 access FIRST_VERSION; long bsearch /dev/shm/e2e.a 0 1 1 f", "0/0", "0/5"),
    ("__asan_default_options", "", "o=$; puts o", "verify_asan_link_order=0", "verify_asan_link_order=0"),
];
/// Each way to hear of a child's end, with its arguments. 4 is WEXITED.
const WAITS: &[(&str, &str)] = &[
    ("wait __wait wait3", "0 0 0"),
    ("waitpid __waitpid wait4", "-1 0 0 0"),
    ("waitid", "0 0 buf 4"),
    ("pclose", "p"),
];
const NO_OPEN: &str = "error call=open name=e2e.a errno=EIO";
const NO_ACCESS: &str = "error call=access name=e2e.a errno=EIO";
const FIRST_VERSION: &str = if cfg!(target_arch = "x86_64") { "GLIBC_2.2.5" } else { "GLIBC_2.17" };
const NO_SHMGET: &str = "error call=shmget errno=EIO";
const REREAD: &str = "content path=/proc/sys/kernel/ostype text=fresh when=2";
const SMALL: &str = "limit shm_size=1MiB";
const ONCE_SMALL: &str = "limit shm_size=1MiB fires=1..9";
const TINY: &str = "limit shm_size=4096";
/// Touches one page too many, which is too quick to be stopped.
const OVERFULL: &str = "f=open /dev/shm/e2e.a 2; fallocate f 0 0 0xff000; ftruncate f 0x101000; \
    m=mmap 0 0x2000 3 1 f 0xff000; memset m 1 0x2000";

/// What `nm` lists of all shims, as runs load them.
fn listed(machine: &Machine, option: &str) -> BTreeSet<String> {
    let list = |fault| {
        let line = format!("shmfault run {fault} sh -c 'nm -D -j {option} $LD_PRELOAD'");
        machine.run(&line).exits(0).stdout.lines().map(String::from).collect::<BTreeSet<_>>()
    };
    let more =
        ["--fault 'cpu mode=zero scope=process fires=any'", "--fault 'pause call=flock fires=any'"];
    more.into_iter().fold(list(""), |all, fault| &all | &list(fault))
}

#[test]
fn every_exported_symbol_has_a_row() {
    if installed("nm") {
        let rows = OPERATIONS
            .iter()
            .map(|row| row.0)
            .chain(HELPERS.iter().map(|row| row.0))
            .chain(WAITS.iter().map(|row| row.0));
        let tested: BTreeSet<String> =
            rows.flat_map(|row| row.split(' ')).map(String::from).collect();
        let exported = listed(&Machine::new(), "--defined-only");
        assert_eq!(&exported ^ &tested, BTreeSet::new());
    }
}

#[test]
fn the_shims_import_nothing_newer_than_glibc_2_17() {
    if installed("nm") {
        let imports = listed(&Machine::new(), "--undefined-only");
        assert!(imports.iter().any(|import| import.starts_with("dlsym")), "{imports:?}");
        let minor =
            |import: &str| import.split_once("@GLIBC_2.")?.1.split('.').next()?.parse::<u32>().ok();
        let newer: Vec<_> = imports.iter().filter(|import| minor(import) > Some(17)).collect();
        assert!(newer.is_empty(), "{newer:?}");
    }
}

/// Runs each of `symbols` without and with `faults`, and returns what went wrong.
fn try_row(
    machine: &Machine,
    (symbols, faults, script, healthy, faulted): (&str, &str, &str, &str, &str),
) -> Vec<String> {
    let script = script
        .replace("OVERFULL", OVERFULL)
        .replace("FIRST_VERSION", FIRST_VERSION)
        .replace("MQ_OPEN", &libc::SYS_mq_open.to_string())
        .replace("SHMGET", &libc::SYS_shmget.to_string());
    let (program, script) =
        script.strip_prefix("dynamic ").map_or(("call", &*script), |rest| ("dynamic", rest));
    let scripts = symbols.split(' ').flat_map(|symbol| {
        TARGETS.map(|child| script.replace('$', symbol).replace("CHILD", child))
    });
    let mut wrong = Vec::new();
    for script in scripts.collect::<BTreeSet<_>>() {
        for (faults, wanted) in [("", healthy), (faults, faulted)] {
            let faults = format!("stale name=e2e.a fires=any & {faults}");
            let ran = run(machine, "none", &faults, program, &script);
            let is_right = Regex::new(&format!("^(?:{wanted})$")).unwrap().is_match(&shown(&ran));
            wrong.extend((!is_right).then(|| format!("expected `{wanted}`: {ran}")));
        }
    }
    wrong
}

fn machine_with_caller() -> Option<Machine> {
    let machine = equipped(Machine::new())?;
    machine.install("call", &c_program("cc -Wl,--no-as-needed -ldl -lrt", &["call.c"])?);
    Some(machine)
}

#[test]
fn each_operation_fires_and_fails_by_its_own_convention() {
    let Some(machine) = machine_with_caller() else { return };
    let try_operation =
        |(symbols, op, fails, first, arguments): &(&str, &str, Fails, &str, &str)| {
            let fault = match *op {
                "loadavg" | "process" => {
                    format!("cpu mode=unavailable scope={op} errno=77 fires=1")
                }
                "mq_open" => "error call=mq_open errno=77 when=2 fires=1".into(),
                _ => format!("error call={op} errno=77 fires=1"),
            };
            let (width, healthy, faulted) = match fails {
                Int => ("int", "[0-9]+/[0-9]+", "-1/77"),
                Long => ("long", "[0-9]+/0", "-1/77"),
                Null => ("long", "[1-9][0-9]*/[0-9]+", "0/77"),
                Code => ("int", "0/0", "77/0"),
            };
            try_row(
                &machine,
                (symbols, &fault, &format!("{first} {width} $ {arguments}"), healthy, faulted),
            )
        };
    let wrong: Vec<_> = OPERATIONS.iter().flat_map(try_operation).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_other_hook_does_its_job() {
    let Some(machine) = machine_with_caller() else { return };
    let wrong: Vec<_> = HELPERS.iter().flat_map(|row| try_row(&machine, *row)).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn each_wait_reports_a_crash() {
    let Some(machine) = machine_with_caller() else { return };
    for (symbols, arguments) in WAITS {
        for symbol in symbols.split(' ') {
            let child = "p=popen exec~./call~abort r";
            let ran = run(&machine, "none", "", "call", &format!("{child}; {symbol} {arguments}"));
            ran.exits(0).says("died of SIGABRT");
        }
    }
}
