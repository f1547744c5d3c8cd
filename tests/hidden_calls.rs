//! Calls that do not show what they are: made past LD_PRELOAD, through symbolic links, under another
//! name, or on an old kernel.

mod support;

use support::{Machine, Ran, c_program, installed, require};

const NO_SHMGET: &str = "error call=shmget errno=EIO";

fn install(machine: &Machine, name: &str, compiler: &str, source: &str) -> Option<()> {
    machine.install(name, &c_program(compiler, &[source])?);
    Some(())
}

/// Calls `test` for each user and isolation mode, with `source` built as `target`.
fn with_target(compiler: &str, source: &str, test: impl Fn(&Mode) + Sync) {
    Machine::in_each_mode(&[()], |machine, isolation, ()| {
        if install(&machine, "target", compiler, source).is_some() {
            test(&Mode { machine, isolation });
        }
    });
}

struct Mode<'a> {
    machine: Machine,
    isolation: &'a str,
}

impl Mode<'_> {
    fn run(&self, fault: &str, command: &str) -> Ran {
        let fault = if fault.is_empty() { String::new() } else { format!("--fault '{fault}'") };
        self.machine.run(&format!("shmfault run --isolation {} {fault} {command}", self.isolation))
    }

    #[track_caller]
    fn differs(&self, fault: &str, command: &str, healthy: &str, faulted: &str) {
        self.run("", command).exits(0).prints(healthy);
        self.machine.run("rm -f /dev/shm/e2e.a");
        self.run(fault, command).exits(0).prints(faulted);
    }

    /// Each `ok` of the command turns into `EIO`.
    #[track_caller]
    fn is_reached(&self, command: &str, healthy: &str) {
        self.differs(NO_SHMGET, command, healthy, &healthy.replace("ok", "EIO"));
    }

    /// A scenario of one step, which has to leave `leaks` objects.
    fn expect_leaks(&self, launcher: &str, script: &str, leaks: usize) -> Ran {
        let step = format!("[[step]]\nrun = ['target', '{script}']");
        self.machine.write("leaks.toml", format!("{step}\n[expect]\nleaks = {leaks}\n"));
        self.machine
            .run(&format!("{launcher} shmfault test --isolation {} leaks.toml", self.isolation))
    }
}

const HOST: &str = "cc -rdynamic -Wl,-rpath,$ORIGIN,--no-as-needed -ldl";
const PLUGIN_WORKS: &str = "constructor:ok plugin:ok dependency:ok plugin's";

fn install_plugin(machine: &Machine) {
    let source = support::source("hidden/plugin.c");
    machine.write("plugin.c", std::fs::read(source).unwrap());
    let build = "cc -shared -fPIC plugin.c -DDEPENDENCY -o libdependency.so &&
        cc -shared -fPIC plugin.c -L. -ldependency '-Wl,-rpath,$ORIGIN' -o libplugin.so";
    machine.shell(build).exits(0);
}

#[test]
fn a_deeply_bound_plugin_is_reached_and_keeps_its_own_symbols() {
    with_target(HOST, "hidden/host.c", |mode| {
        install_plugin(&mode.machine);
        mode.is_reached("target lazy", PLUGIN_WORKS);
        mode.is_reached("target now", PLUGIN_WORKS);
    });
}

#[test]
fn lookups_in_libc_itself_are_reached() {
    with_target(HOST, "hidden/host.c", |mode| {
        for way in ["handle", "version", "errors"] {
            mode.is_reached(&format!("target {way}"), "ok");
        }
        mode.is_reached("target threads", "ok ok ok ok");
        install(&mode.machine, "early.so", "cc -shared -fPIC", "hidden/early.c");
        mode.is_reached("env LD_PRELOAD=./early.so target both", "ok ok ok ok");
    });
}

#[test]
fn lookups_are_reached_under_musl_and_sanitisers() {
    for compiler in ["musl-gcc", "cc -fsanitize=address", "cc -fsanitize=thread"] {
        with_target(compiler, "hidden/host.c", |mode| {
            if require(mode.machine.run("target handle").status == 0, compiler) {
                mode.is_reached("target both", "ok ok ok");
            }
        });
    }
}

#[test]
fn lookups_are_reached_under_valgrind() {
    if installed("valgrind") {
        with_target(HOST, "hidden/host.c", |mode| {
            mode.is_reached("valgrind -q --error-exitcode=9 target handle", "ok");
        });
    }
}

#[test]
fn a_second_preload_sees_what_it_saw_and_no_call_counts_twice() {
    with_target(HOST, "hidden/host.c", |mode| {
        install_plugin(&mode.machine);
        // The second passes calls on by a jump, and has the older kind of hash table.
        for (name, options) in [("a.so", "-O0"), ("b.so", "-O2 -Wl,--hash-style=sysv")] {
            install(
                &mode.machine,
                name,
                &format!("cc -shared -fPIC {options}"),
                "hidden/wrapper.c",
            );
        }
        let third = "error call=shmget errno=EIO when=3";
        let command = "env LD_PRELOAD=./a.so:./b.so target";
        let healthy = "ok wrapped wrapped ok wrapped wrapped ok";
        mode.differs(third, &format!("{command} both"), healthy, "ok wrapped wrapped ok EIO");
        mode.is_reached(&format!("{command} lazy"), PLUGIN_WORKS);
        install(&mode.machine, "early.so", "cc -shared -fPIC", "hidden/early.c");
        let command = "env LD_PRELOAD=./b.so:./early.so target both";
        mode.differs(third, command, "ok ok wrapped ok wrapped ok", "ok ok EIO wrapped ok");
    });
}

#[test]
fn php_and_ctypes_are_reached() {
    with_target("cc", "empty.c", |mode| {
        let before = mode.machine.objects();
        if installed("php") {
            mode.is_reached(r#"php -r 'echo @shm_attach(0xe2e1) ? "ok" : "EIO";'"#, "ok");
        }
        if installed("python3") {
            let call = r#"ctypes.CDLL("libc.so.6").shmget(0, 1, 0o600)"#;
            let script = format!(r#"import ctypes; print("ok" if {call} >= 0 else "EIO")"#);
            mode.is_reached(&format!("python3 -c '{script}'"), "ok");
        }
        assert_eq!(mode.machine.objects(), before);
    });
}

const CALL: &str = "cc -Wl,--no-as-needed -ldl -lrt";
const LINKS: &str = "ln -s /dev/shm/e2e.a last; ln -s last chain; ln -s /dev/shm folder;
    ln -s folder/e2e.a both; mkdir sub; ln -s ../chain sub/up; ln -s loop loop";

#[test]
fn a_call_through_a_link_is_a_call_on_the_object() {
    with_target(CALL, "call.c", |mode| {
        mode.machine.shell(LINKS).exits(0);
        let whole = mode.machine.path("last").display().to_string();
        for path in
            ["last", "chain", "folder/e2e.a", "both", "sub/up", "folder/../shm/e2e.a", &whole]
        {
            let calls =
                "int truncate $ 1; int stat $ buf; int access $ 0; int open $ 0; int open $ 1";
            let script = format!("target 'creat $ 0600; {calls}'").replace('$', path);
            let fault = "error call=truncate,stat,access,open name=e2e.a errno=EIO when=2+";
            mode.differs(fault, &script, "0/0 0/0 0/0 4/0 5/0", &"-1/5 ".repeat(5));
            mode.machine.run("rm -f /dev/shm/e2e.a");
        }
        let script = "target 'creat last 0600; int unlink folder/e2e.a'";
        mode.differs("error call=unlink name=e2e.a errno=EIO", script, "0/0", "-1/5");
        mode.machine.run("rm -f /dev/shm/e2e.a");
        mode.differs("stale name=e2e.a", "target 'int open both 0'", "-1/2", "3/0");
    });
}

#[test]
fn a_call_on_the_link_itself_is_not() {
    with_target(CALL, "call.c", |mode| {
        let script = format!(
            "target 'symlink /dev/shm/e2e.a l; symlink o o; int lstat l buf; int open l {}; \
             int open l 0301 0600; int open o 0; int creat l 0600; int unlink l'",
            libc::O_NOFOLLOW
        );
        let shown = |created| format!("0/0 -1/40 -1/17 -1/40 {created} 0/0");
        let fault = "error call=open,stat,unlink name=e2e.a errno=EIO";
        mode.run(fault, &script).prints(&shown("-1/5"));
        mode.run("", &script).prints(&shown("3/0"));
    });
}

#[test]
fn a_file_that_becomes_a_link_is_looked_at_again() {
    with_target(CALL, "call.c", |mode| {
        let script = "target 'creat l 0600; access l 0; unlink l; symlink /dev/shm/e2e.a l; \
            int access l 0; unlink l'";
        mode.differs("error call=access name=e2e.a errno=EIO", script, "-1/2", "-1/5");
    });
}

#[test]
fn a_dev_shm_that_is_a_link_hides_nothing() {
    with_target(CALL, "call.c", |mode| {
        if !require(mode.machine.run("unshare -rm true").status == 0, "user namespaces") {
            return;
        }
        let setup = r#"mkdir -p real && mount -t tmpfs none real && touch null &&
            mount --bind /dev/null null && mount -t tmpfs none /dev && touch /dev/null &&
            mount --bind null /dev/null && ln -s "$PWD/real" /dev/shm && exec "$@""#;
        mode.machine.write("linked", setup);
        let run = |fault| {
            let tool = format!("shmfault run --isolation {} {fault}", mode.isolation);
            let script =
                "f=shm_open /e2e.a 0102 0600; int ftruncate f 1; int truncate real/e2e.a 1";
            mode.machine.run(&format!("unshare -rm sh linked {tool} target '{script}'"))
        };
        run("").exits(0).prints("0/0 0/0");
        run("--fault 'error call=ftruncate name=e2e.a errno=EIO'").exits(0).prints("-1/5 -1/5");
    });
}

#[test]
fn a_fortified_poller_reads_fresh_counters() {
    with_target("cc -std=c99 -O2 -D_FORTIFY_SOURCE=2", "hidden/poller.c", |mode| {
        for way in ["pread", "preadv", "fsetpos"] {
            let command = format!("target {way}");
            mode.run("cpu load=0.5", &command).exits(0).prints("moved");
            mode.run("cpu mode=frozen", &command).exits(0).prints("frozen");
        }
    });
}

#[test]
fn a_semaphore_has_the_name_that_musl_gives_it() {
    with_target("musl-gcc", "call.c", |mode| {
        let before = mode.machine.objects();
        let script = "target 'sem_open /e2e.a 0300 0600 1; int access /dev/shm/e2e.a 0'";
        mode.run("collide name=e2e.a onto=e2e.b", &script.replace("shm/e2e.a", "shm/e2e.b"))
            .prints("0/0");
        mode.machine.run("rm -f /dev/shm/e2e.b");
        let script = "target 's=sem_open /e2e.a 0300 0600 1; int sem_unlink /e2e.a; int labs s'";
        mode.run("stale name=*", script).exits(0).prints("0/0 0/0");
        assert!(!mode.run("", script).exits(0).stdout.ends_with("\n0/0\n"));
        mode.expect_leaks("", "sem_open /e2e.a 0100 0600 1", 1).exits(0);
        assert_eq!(mode.machine.objects(), before);
    });
}

#[test]
fn leaks_are_seen_and_removed_without_stat_any() {
    with_target(CALL, "call.c", |mode| {
        install(&mode.machine, "old-kernel", "cc", "hidden/old_kernel.c");
        let before = mode.machine.objects();
        // An ordinary user may not read the last two.
        let script = "shmget 0 1 0600; semget 0 1 0600; shmget -7 1 01000; semget -7 1 01000";
        mode.expect_leaks("old-kernel", script, 4).exits(0);
        mode.expect_leaks("old-kernel", script, 0).exits(1);
        assert_eq!(mode.machine.objects(), before);
    });
}
