//! Real programs that share memory with unwrapped ones behave under `run` as they do without it.

use rustix::process::Signal;

use crate::settings::in_each_setting;
use crate::support::{build, c_program, installed};

const WRAPPERS: [&str; 2] = ["", "shmfault run --"];

/// Hides /tmp but for the working folder, as these servers keep locks and sockets at fixed places.
const PRIVATE_TMP: &str =
    "mount -t tmpfs tmpfs /tmp; mkdir $PWD; mount --no-canonicalize --bind . $PWD";

#[test]
fn an_x_client_gets_its_pixels_from_an_unwrapped_server() {
    let compiler = "cc -Wall -Wl,--no-as-needed -lXext -lX11";
    let Some(client) = c_program(compiler, &["x_pixels.c"]) else { return };
    in_each_setting(|setting| {
        if !installed("Xvfb") || !setting.administer(PRIVATE_TMP) {
            return;
        }
        setting.machine.install("client", &client);
        // It has id 0, which a new IPC namespace would hand out again.
        setting.run("ipcmk -M 4096").exits(0);
        let options = "-nolisten tcp -nolisten unix -noreset -screen 0 64x64x24 -displayfd 1";
        let mut server = setting.start(&format!("Xvfb {options}"));
        let display = server.wait_for("\n");
        for wrapper in WRAPPERS {
            let ran = setting.run(&format!("{wrapper} client :{display}"));
            ran.exits(0).prints("the pixels arrived");
        }
    });
}

#[test]
fn an_iceoryx_client_reads_from_an_unwrapped_daemon() {
    let one_tiny_pool =
        "[general]\nversion = 1\n[[segment]]\n[[segment.mempool]]\nsize = 128\ncount = 16\n";
    in_each_setting(|setting| {
        if !installed("iox-roudi") || !setting.administer(PRIVATE_TMP) {
            return;
        }
        setting.machine.write("roudi.toml", one_tiny_pool);
        let mut daemon = setting.start("iox-roudi --config-file roudi.toml");
        daemon.wait_for("ready for clients");
        for wrapper in WRAPPERS {
            let line = format!("env TERM=vt100 {wrapper} iox-introspection-client --mempool");
            let mut client = setting.start(&line);
            // It reads this from the daemon's shared memory.
            client.wait_for("Segment ID");
            client.signal(Signal::TERM);
            client.wait();
            setting.run("ls /dev/shm").shows("iceoryx_mgmt");
        }
    });
}

#[test]
fn mpi_ranks_that_are_wrapped_one_by_one_find_each_other() {
    if !installed("mpicc.mpich") {
        return;
    }
    let job = build("mpicc.mpich -Wall", &["mpi_sum.c"]).unwrap_or_else(|ran| panic!("{ran}"));
    in_each_setting(|setting| {
        setting.machine.install("job", &job);
        // Shared memory and loopback alone.
        let mpirun = "env UCX_TLS=self,sm mpirun.mpich -iface lo -hosts 127.0.0.1 -np 4";
        let before = setting.machine.objects();
        for wrapper in WRAPPERS {
            setting.run(&format!("{mpirun} {wrapper} ./job")).exits(0).prints("sum 6");
            assert_eq!(setting.machine.objects(), before, "{:?}, `{wrapper}`", setting.who);
        }
    });
}
