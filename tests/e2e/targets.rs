//! The scripted target, built in several ways. tests/programs/scripted/main.c explains its language.

use std::path::PathBuf;

use crate::support::{Machine, c_program};

/// The names under which it is installed. The shim serves the first, and seccomp the second.
pub const TARGETS: [&str; 2] = ["dynamic", "static"];

pub fn scripted(compiler: &str) -> Option<PathBuf> {
    let sources = [
        "scripted/main.c",
        "scripted/system_v.c",
        "scripted/files.c",
        "scripted/cpu.c",
        "scripted/scripted.h",
    ];
    c_program(compiler, &sources)
}

/// Installs what `build` makes as each of [`TARGETS`].
pub fn install_both(machine: &Machine, build: impl Fn(&str) -> Option<PathBuf>) -> Option<()> {
    machine.install("dynamic", &build("cc")?);
    machine.install("static", &build("cc -static")?);
    Some(())
}

/// `machine` with the scripted [`TARGETS`] on it.
pub fn equipped(machine: Machine) -> Option<Machine> {
    install_both(&machine, scripted).map(|()| machine)
}

/// Calls `test` for each user and each isolation mode, with a machine that has the scripted targets.
pub fn in_each_mode(test: impl Fn(&Machine, &str) + Sync) {
    with_each(&[""], |machine, isolation, _| test(machine, isolation));
}

/// Like [`in_each_mode`], and also for each of [`TARGETS`].
pub fn everywhere(test: impl Fn(&Machine, &str, &str) + Sync) {
    with_each(&TARGETS, test);
}

fn with_each(targets: &[&str], test: impl Fn(&Machine, &str, &str) + Sync) {
    Machine::in_each_mode(targets, |machine, isolation, target| {
        if let Some(machine) = equipped(machine) {
            test(&machine, isolation, target);
        }
    });
}
