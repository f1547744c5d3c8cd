//! Whole jobs: a suite of scenarios, a database and a build.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::measure::{Result, interleave, output, seconds};
use crate::table;
use crate::wrap::{self, STRACE, STRACE_PROBE, shmfault};

/// Matches nothing but the `./probe` that follows the work, which shows that it was armed.
const ARMED: &str = "error call=open,unlink,ftruncate,mmap,fstat name=shmfault-bench errno=ENFILE";

pub fn suite() -> Result<()> {
    const COUNT: usize = 200;
    let test = |number| format!("@test \"{number}\" {{\n  {STRACE} {STRACE_PROBE} ./probe\n}}\n");
    fs::write("suite.bats", (0..COUNT).map(test).collect::<String>())?;
    let ours = format!("./shmfault test {}", wrap::scenarios(COUNT)?);
    let options = ["--isolation namespaces", "--isolation namespaces -j 1", "--isolation none"];
    let [parallel, serial, shared] = options.map(|options| format!("{ours} {options}"));
    let lines = ["bats suite.bats".into(), parallel, serial, shared];
    let [bats, ours @ ..] = interleave(3, lines, |line| seconds(line));
    table::contest_heading(&format!("{COUNT} one-step scenarios"));
    for (options, ours) in options.iter().zip(ours) {
        table::contest(options, &ours, &bats, "bats and strace, 0.05");
    }
    Ok(())
}

/// Debian keeps the server's programs off the PATH.
fn postgres_path() -> String {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest: Option<PathBuf> = versions.map(|version| version.path().join("bin")).max();
    newest.map(|folder| format!("PATH={}:$PATH", folder.display())).unwrap_or_default()
}

pub fn pgbench() -> Result<()> {
    let script = r#"
        cd postgres
        export PGDATA=$PWD/data PGHOST=$PWD PGDATABASE=postgres PGUSER=bench PGPORT=5432
        [ -d data ] || initdb --no-sync --auth=trust --username=bench
        pg_ctl start --log=log --options="-c listen_addresses= -c fsync=off -k $PWD"
        trap 'pg_ctl stop --mode=fast' EXIT
        pgbench "$@""#;
    fs::write("pgbench.sh", format!("set -e\n{}{script}", postgres_path()))?;
    fs::create_dir("postgres")?;
    let mut pgbench = String::from("sh pgbench.sh");
    if rustix::process::geteuid().is_root() {
        // The server refuses to run as root.
        fs::set_permissions("pgbench.sh", Permissions::from_mode(0o644))?;
        std::os::unix::fs::chown("postgres", Some(65534), Some(65534))?;
        pgbench.insert_str(0, "setpriv --reuid=65534 --regid=65534 --clear-groups ");
    }
    output(&format!("{pgbench} --initialize"))?;
    against_bare("pgbench on a Unix socket, per transaction", "1.01", |wrapper, then| {
        let report = output(&format!("{wrapper} sh -c '{pgbench} --time=1 {then}'"))?;
        let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
        Ok(1.0 / rate.ok_or("pgbench printed no rate")?.parse::<f64>()?)
    });
    Ok(())
}

pub fn build() -> Result<()> {
    const FILES: usize = 30;
    fs::create_dir("build")?;
    for number in 0..FILES {
        let source = format!("#include <stdio.h>\nint f{number}(void) {{ return puts(\"\"); }}\n");
        fs::write(format!("build/{number}.c"), source)?;
    }
    let rule = "all.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rc $@ $^\n";
    fs::write("build/Makefile", rule)?;
    against_bare(&format!("make, with {FILES} tiny C files"), "1.05", |wrapper, then| {
        seconds(&format!("{wrapper} sh -c 'make --silent --always-make -C build {then}'"))
    });
    Ok(())
}

/// `measure` takes the words to put before a shell command, and those to put at its end.
fn against_bare(label: &str, goal: &str, measure: impl Fn(&str, &str) -> Result<f64>) {
    let armed = shmfault("", ARMED);
    let contenders = [(&*armed, "&& ./probe"), ("", "&& ! ./probe")];
    let [ours, bare] = interleave(7, contenders, |(wrapper, then)| measure(wrapper, then));
    table::contest_heading("with a fault armed that never matches");
    table::contest(label, &ours, &bare, &format!("unwrapped, {goal}"));
}
