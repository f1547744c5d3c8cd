//! The target programs, and the words that put one under each tool.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use crate::measure::{Result, output};

/// Fails the one call of `./probe`, which the other programs make last.
pub const PROBE_FAULT: &str = "error call=open name=shmfault-bench errno=ENFILE";
pub const FIU_PROBE: &str = "fiu-run -x -c 'enable name=posix/io/oc/open,failinfo=23'";
pub const STRACE: &str = "strace -f --seccomp-bpf -qq -o /dev/null";
pub const STRACE_PROBE: &str =
    "-P /dev/shm/shmfault-bench -e trace=openat -e inject=openat:error=ENFILE";

/// `shmfault run` exits with 0 only if every fault has fired.
pub fn shmfault(options: &str, fault: &str) -> String {
    format!("./shmfault run {options} --fault '{fault}' --")
}

/// Moves to a new folder that holds shmfault and the compiled programs.
pub fn enter_scratch() -> Result<TempDir> {
    // PostgreSQL has to get in as another user.
    let scratch = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir()?;
    std::env::set_current_dir(&scratch)?;
    symlink(env!("CARGO_BIN_EXE_shmfault"), "shmfault")?;
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/cost/programs"), "programs")?;
    // SAFETY: there is no other thread. Cargo's library path would slow every exec.
    unsafe { std::env::remove_var("LD_LIBRARY_PATH") };
    output("cc -O2 -shared -fPIC -o libnext.so programs/next.c -ldl")?;
    output("cc -O2 -o calls programs/calls.c ./libnext.so")?;
    for name in ["floor", "load", "peak", "probe"] {
        output(&format!("cc -O2 -o {name} programs/{name}.c -ldl"))?;
    }
    Ok(scratch)
}

/// Writes a folder of one-step scenarios, unless it is there, and returns its name.
pub fn scenarios(count: usize) -> Result<String> {
    let folder = format!("scenarios-{count}");
    if !fs::exists(&folder)? {
        fs::create_dir(&folder)?;
        for number in 0..count {
            fs::write(format!("{folder}/{number}.toml"), scenario("['../probe']"))?;
        }
    }
    Ok(folder)
}

/// A scenario with [`PROBE_FAULT`] and one step.
pub fn scenario(run: &str) -> String {
    let fault = "kind = 'error'\ncall = 'open'\nname = 'shmfault-bench'\nerrno = 'ENFILE'";
    format!("[[fault]]\n{fault}\n\n[[step]]\nrun = {run}\n")
}
