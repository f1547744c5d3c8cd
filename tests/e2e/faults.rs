//! The faults that act on a call: `error`, `delay`, `signal`, `bus`, `guard`, `occupy`, `nattch`,
//! `stat` and `content`.

use super::cases::{case, check};

#[test]
#[rustfmt::skip]
fn error_fails_each_call_and_leaves_no_effect() {
    check(&[
        case("error call=shmget errno=ENOSPC when=1", "shmget 0xe2e1 1p c; shmget 0xe2e1 0", "", "ENOSPC ENOENT"),
        case("error call=shmat errno=ENOMEM", "shmget 0 1p; shmat; stat nattch", "1", "ENOMEM 0"),
        case("error call=shmdt errno=EINVAL", "shmget 0 1p; shmat; shmdt; stat nattch", "0", "EINVAL 1"),
        case("error call=shmctl errno=EPERM when=1", "shmget 0 1p; rmid; ?stat", "EINVAL", "EPERM ok"),
        case("error call=semget errno=ENOSPC", "?semget 0 1", "ok", "ENOSPC"),
        case("error call=semop errno=EIDRM", "semget 0 1; semop; semval", "1", "EIDRM 0"),
        case("error call=semctl errno=EACCES", "semget 0 1; semval", "0", "EACCES"),
        case("error call=open errno=EACCES", "open e2e.a c; access e2e.a", "", "EACCES ENOENT"),
        case("error call=unlink errno=EACCES", "open e2e.a c; unlink e2e.a; ?access e2e.a", "ENOENT", "EACCES ok"),
        case("error call=ftruncate errno=EIO", "open e2e.a c; ftruncate 7; fstat size", "7", "EIO 0"),
        case("error call=fallocate errno=ENOSPC", "open e2e.a c; fallocate 7; fstat size", "7", "ENOSPC 0"),
        case("error call=mmap errno=ENOMEM", "open e2e.a c; ?mmap 1p; ?mmap 1p anon", "ok ok", "ENOMEM ok"),
        case("error call=mprotect errno=EACCES", "shmget 0 1p; shmat; protect 0 1p r; poke 0 1", "SIGSEGV", "EACCES"),
        case("error call=fstat errno=ENOMEM", "open e2e.a c; fstat size; fstat size e2e.a", "0 0", "ENOMEM ENOMEM"),
        case("error call=statfs errno=EIO", "?statfs", "ok", "EIO"),
        case("error call=access errno=EACCES", "open e2e.a c; ?access e2e.a", "ok", "EACCES"),
        case("error call=write errno=ENOSPC", "open e2e.a c; write 1p; fstat pages", "1", "0 ENOSPC 0"),
        case("error call=rename errno=ENOSPC", "open e2e.a c; rename e2e.a e2e.b; list", "e2e.b", "ENOSPC e2e.a"),
        case("error call=mkdir errno=EROFS", "mkdir e2e.a; list", "e2e.a", "EROFS"),
        case("error call=setxattr errno=EIO", "open e2e.a c; ?setxattr", "ok", "EIO"),
        case("error call=munmap errno=EINVAL", "open e2e.a c; fallocate 1p; mmap 1p; munmap; peek 0", "SIGSEGV", "EINVAL 00"),
        case("error call=mlock,munlock,madvise errno=EAGAIN", "shmget 0 1p; shmat; mlock 0; munlock 0; madvise 0 1", "", "EAGAIN EAGAIN EAGAIN"),
        case("error call=SHM_OPEN errno=enospc", "?open e2e.a c", "ok", "ENOSPC"),
        case("error call=shmget errno=77", "?shmget 0 1p", "ok", "errno-77"),
        case("error errno=EIO", "shmget 0 1p; semget 0 1; open e2e.a c; ?openat /dev/null", "ok", "EIO EIO EIO ok"),
    ]);
}

#[test]
#[rustfmt::skip]
fn delay_and_signal_meet_the_caller() {
    check(&[
        // The delay is far longer than a busy machine is slow by itself.
        case("delay call=shmget for=1s", "watch; ?shmget 0 1p; took 1000; watch; semget 0 1; took 1000", "ok fast fast", "ok slow fast"),
        case("delay call=shmget for=1s & error call=shmget errno=EIO", "watch; ?shmget 0 1p; took 1000", "ok fast", "EIO slow"),
        case("signal call=shmat signal=KILL", "shmget 0 1p; say before; shmat; say after", "before after", "before SIGKILL"),
        case("signal call=shmget signal=10", "catch 10; ?shmget 0 1p", "ok", "caught-10 ok"),
        case("signal call=shmget signal=KILL when=1", "fork; shmget 0xe2e1 1p c; end; ?shmget 0xe2e1 0", "ok", "ENOENT"),
        case("signal call=shmget signal=SIGKILL at=after when=1", "fork; shmget 0xe2e1 1p c; say alive; end; ?shmget 0xe2e1 0", "alive ok", "ok"),
        case("signal call=open signal=term at=before", "fork; open e2e.a c; end; ?access e2e.a", "ok", "ENOENT"),
        case("signal call=ftruncate signal=ABRT at=after", "open e2e.a c; fork; ftruncate 7; say alive; end; fstat size", "alive 7", "7"),
    ]);
}

#[test]
#[rustfmt::skip]
fn bus_guard_and_occupy_change_the_mapping() {
    check(&[
        case("bus", "open e2e.a c; ftruncate 2p; ?mmap 2p; peek 0", "ok 00", "ok SIGBUS"),
        case("bus from=65536", "open e2e.a c; ftruncate 1M; mmap 1M; poke 65535 7; peek 65535; peek 65536", "07 00", "07 SIGBUS"),
        case("bus call=shmat", "shmget 0 2p; ?shmat; stat nattch; peek 1p", "ok 1 00", "ok 1 SIGBUS"),
        case("bus from=65536", "shmget 0 1M; shmat; peek 0; fork; peek 65536; end; shmdt; stat nattch", "00 00 0", "00 0"),
        case("guard", "open e2e.a c; ftruncate 1p; mmap 1p at; munmap; mmap 1p at; neighbour 1p; peek 0; peek 1p", "00 00", "00 SIGSEGV"),
        case("guard", "2* mmap 1p anon; neighbour 1p; peek 0; peek 1p", "00 ..", "00 SIGSEGV"),
        case("guard call=shmat", "shmget 0 1p; shmat at; neighbour 1p; peek 0; peek 1p", "00 00", "00 SIGSEGV"),
        case("occupy call=shmat", "shmget 0 1p; ?shmat; ?shmat at", "ok ok", "ok EINVAL"),
        case("occupy name=e2e.a", "open e2e.a c; ftruncate 1p; mmap 1p at; peek 0", "00", "moved 00"),
    ].map(|case| case.shim_only()));
}

#[test]
#[rustfmt::skip]
fn nattch_is_the_same_in_every_view() {
    check(&[
        case("nattch", "shmget 0 1p; views nattch", "0", "[0-9]{4,5}"),
        case("nattch value=garbage", "shmget 0xe2e1 1p c; shmat; views nattch", "1", "[0-9]{4,5}"),
        case("nattch value=0", "shmget 0 1p; shmat; views nattch", "1", "0"),
        case("nattch value=18446744073709551615", "shmget 0 1p; views nattch", "0", "18446744073709551615"),
        case("nattch add=3", "shmget 0 1p; views nattch; shmat; views nattch", "0 1", "3 4"),
        case("nattch add=-1", "shmget 0 1p; 2* shmat; views nattch", "2", "1"),
        case("nattch value=9", "shmget 0 1p; stat nattch; rmid; stat", "0 EINVAL", "9 EINVAL"),
        case("nattch value=9 key=0xe2e2", "shmget 0xe2e1 1p c; views nattch; shmget 0xe2e2 1p c; views nattch", "0 0", "0 9"),
        case("nattch value=9 min_size=1MiB", "shmget 0 1p; views nattch; shmget 0 1M; views nattch", "0 0", "0 9"),
        case("nattch value=9", "shmget 0 1p; views creator; shmat; views last; views nattch", "me me 1", "me me 9"),
    ]);
}

#[test]
#[rustfmt::skip]
fn stat_falsifies_each_field() {
    const ANY: &str = "[0-9 ]+";
    check(&[
        case("stat size=7", "shmget 0 9; views size; open e2e.a c; fstat size; fstat size e2e.a", "9 0 0", "7 7 7"),
        case("stat uid=11 gid=12 cuid=13 cgid=14 mode=0640", "shmget 0 9; views uid; stat gid; stat cuid; stat cgid; stat mode", "([0-9]+ ){4}600", "11 12 13 14 640"),
        case("stat cpid=11 lpid=12 atime=13 dtime=14 ctime=15", "shmget 0 9; views cpid; stat lpid; stat atime; stat dtime; stat ctime", "[0-9]+ 0 0 0 [0-9]{10}", "11 12 13 14 15"),
        case("stat call=semctl uid=11 mode=0444 ctime=15", "semget 0 1; semstat uid; semstat mode; semstat ctime", "[0-9]+ 600 [0-9]{10}", "11 444 15"),
        case("stat name=e2e.a uid=11 gid=12 mode=0777 nlink=0", "open e2e.a c; fstat uid; fstat gid; fstat mode; fstat nlink", "([0-9]+ ){2}100600 1", "11 12 100777 0"),
        case("stat call=fstat atime=13 mtime=14 ctime=15", "open e2e.a c; fstat atime; fstat mtime; fstat ctime", "[0-9]{10}( [0-9]{10}){2}", "13 14 15"),
        case("stat call=statfs size=0", "statfs size; statfs free", "[1-9][0-9]* [1-9][0-9]*", "0 0"),
        case("stat call=statfs free=0", "statfs free; open e2e.a c; ?fallocate 1p", "[0-9]+ ok", "0 ok"),
        case("stat cmd=IPC_STAT uid=11", "shmget 0 9; stat uid", ANY, "11"),
        case("stat call=statfs path=/etc/passwd size=0", "statfs size /etc/passwd; statfs size", ANY, "0 [1-9][0-9]*"),
        case("stat call=fstat path=/etc/passwd size=7", "openat /etc/passwd r; fstat size", ANY, "7"),
    ]);
}

#[test]
#[rustfmt::skip]
fn content_stands_in_for_kernel_files() {
    check(&[
        case("content path=/proc/version text=other", "cat /proc/version; cat /proc/sys/kernel/ostype", "Linux .* Linux", "other Linux"),
        case("content path=/sys/fs/cgroup/e2e.max 'text=5 10'", "cat /sys/fs/cgroup/e2e.max", "ENOENT", "5 10"),
        case("content path=/proc/version from=/etc/passwd", "cat /proc/version", "Linux .*", ".*root:.*"),
        case("content path=/proc/version text=other when=2", "3* cat /proc/version", "Linux .*", "Linux .* other Linux .*"),
        case("content path=/proc/version text=other", "cd /proc; cat version", "Linux .*", "other"),
        case("content path=/proc/self/cgroup text=other", "cat /proc/self/cgroup", "[0-9]+:[^ ]*:/.*", "other"),
    ]);
}

#[test]
#[rustfmt::skip]
fn profiles_refuse_what_their_machines_refuse() {
    check(&[
        case("@docker", "open e2e.a c; ?mmap 1p; ?mmap 1p x", "ok ok", "ok EPERM"),
        case("@snap", "?sem-open snap.e2e.a c; ?sem-open snap.e2e.b cx; ?sem-open snap.e2e.c", "ok ok ENOENT", "EACCES EACCES ENOENT"),
        case("@snap", "?mkdir e2e.a; ?mkdir snap.e2e.a; ?mkdir snap.e2e.a/b", "ok ok ok", "EACCES ok ok"),
        case("@snap", "open snap.e2e.a c; ?rename snap.e2e.a snap.e2e.b; ?rename snap.e2e.b e2e.b; list", "ok ok e2e.b", "ok EACCES snap.e2e.b"),
    ]);
}
