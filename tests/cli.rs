//! The command line, as users meet it.

#[path = "cli/running.rs"]
mod running;
mod support;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;
use shmfault::scenario::{KINDS, PROFILES};
use shmfault_engine::op::Op;
use support::Ran;
use tempfile::TempDir;

const VALID: &str = "[[step]]\nrun = 'true'\n";
const PROFILE: &str = "[[fault]]\nkind = 'guard'\n";

struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| folder.add(name, text));
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn add(&self, name: &str, text: &str) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shmfault"));
        command.args(shlex::split(line).unwrap()).current_dir(self.path());
        command.env_remove("GITHUB_ACTIONS").env_remove("CLICOLOR_FORCE");
        command
    }

    #[track_caller]
    fn expect(&self, line: &str, status: i32) -> Ran {
        let ran = Ran::of(self.command(line));
        ran.exits(status);
        ran
    }

    /// The names of the scenarios that `test` runs with these options.
    fn names(&self, options: &str) -> Vec<String> {
        let ran = self.expect(&format!("test --format json {options}"), 0);
        ran.events("scenario").iter().map(|event| event["name"].as_str().unwrap().into()).collect()
    }
}

fn closed_pipe() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

#[test]
fn bad_usage_is_125_for_run_and_2_for_the_rest() {
    let folder = Folder::with(&[("a.toml", VALID)]);
    for line in
        ["", "--bogus true", "--timeout 0 true", "--fault nonsense true", "--profile no true"]
    {
        assert_eq!(folder.expect(&format!("run {line}"), 125).stdout, "");
    }
    for line in ["", "bogus", "list", "completions csh", "check absent.toml", "test absent"] {
        folder.expect(line, 2);
    }
    for option in ["-j 0", "--repeat 0", "--shard 0/2", "--shard 3/2", "--shard 1", "--profile no"]
    {
        folder.expect(&format!("test {option}"), 2);
    }
    folder.expect("test --timeout 9999years", 2).complains("at most");
    folder.expect("test --filter absent", 2).complains("no scenario matches");
    Folder::with(&[]).expect("test", 2).complains("no scenario found");
    Folder::with(&[]).expect("check", 2).complains("no scenario found");
    folder.expect("run --help", 0).shows("Run one command under faults");
}

#[test]
fn nothing_runs_while_a_file_is_invalid_or_a_report_cannot_be_written() {
    let folder = Folder::with(&[("a.toml", "[[step]]\nrun = 'touch ran'\n")]);
    folder
        .expect("test --junit absent/out.xml", 2)
        .complains("--junit: cannot write absent/out.xml");
    folder.expect("test --html .", 2).complains("--html: cannot write");
    folder.expect("test --junit a.toml", 2).complains("name of a scenario file");
    folder.add("b.toml", "[[step]]\nrnu = 'true'\n");
    folder.add("c.toml", "[[step");
    folder.expect("test", 2).complains("b.toml:2").complains("c.toml:1");
    assert!(!folder.path().join("ran").exists());

    let annotated = Ran::as_given(folder.command("check").env("GITHUB_ACTIONS", "true"));
    annotated.shows("::error file=b.toml,line=2,");
}

#[test]
fn a_search_finds_each_scenario_once_and_passes_over_other_files() {
    let folder = Folder::with(&[
        ("a.toml", VALID),
        ("deep/er/B.TOML", VALID),
        ("machine.toml", PROFILE),
        ("Cargo.toml", "[package]\n"),
        ("server.toml", "name = 'x'\nport = 1\n"),
        ("target/c.toml", VALID),
        (".hidden/d.toml", VALID),
    ]);
    symlink("..", folder.path().join("deep/loop")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.path().join("pipe.toml"), 0o600.into()).unwrap();
    for line in ["check", "check . a.toml ./a.toml deep"] {
        folder
            .expect(line, 0)
            .shows("2 scenarios and 1 profile")
            .complains("passed over: server.toml");
    }
    folder.expect("check target", 0).shows("1 scenario");
    folder.expect("check server.toml", 2);
    folder.expect("test machine.toml", 2).complains("--profile");
    folder.add("scenarios/only.toml", VALID);
    folder.expect("check", 0).shows("1 scenario\n");
}

#[test]
fn a_search_hides_no_broken_scenario() {
    for broken in [
        "",
        "name = 'unfinished'",
        "port = 1\n[[Steps]]\nrun = 'true'",
        "[[stage]]\nrun = 'true'",
        "run = 'true'",
        "not toml",
        "[[fault]]\nkind = 'nonsense'",
        "[[fault]]\nkind = 'guard'\n[[steps]]\nrun = 'true'",
    ] {
        let folder = Folder::with(&[("a.toml", VALID), ("b.toml", broken)]);
        folder.expect("check", 2).complains("b.toml");
        folder.expect("test", 2).complains("b.toml");
    }
}

#[test]
fn lists_hold_the_whole_vocabulary() {
    let folder = Folder::with(&[]);
    let listed = |what| -> Vec<String> {
        let table = folder.expect(&format!("list {what}"), 0).stdout;
        let rows = table.lines().filter(|line| !line.starts_with(' '));
        rows.map(|row| row.split(' ').next().unwrap().to_owned()).collect()
    };
    assert_eq!(listed("faults"), KINDS.iter().map(|kind| kind.name).collect::<Vec<_>>());
    assert_eq!(listed("profiles"), PROFILES.iter().map(|p| p.name).collect::<Vec<_>>());
    assert_eq!(listed("calls"), Op::ALL.iter().map(|op| op.name()).collect::<Vec<_>>());
}

#[test]
fn schema_completions_and_manual_are_generated() {
    let folder = Folder::with(&[]);
    let schema: Value = serde_json::from_str(&folder.expect("schema", 0).stdout).unwrap();
    assert!(schema["properties"]["step"].is_object());
    for shell in ["bash", "zsh", "fish"] {
        folder.expect(&format!("completions {shell}"), 0).shows("fail-fast");
    }
    folder.expect("man", 0).shows(".SH \"SHMFAULT TEST\"").shows("\\-\\-shard");
}

#[test]
fn init_writes_a_valid_scenario_and_overwrites_nothing() {
    let folder = Folder::with(&[("mine.toml", "mine")]);
    folder.expect("init", 0).shows("shmfault test scenarios/example.toml");
    folder.expect("check", 0);
    folder.expect("init", 2).complains("exists");
    folder.expect("init mine.toml", 2);
    assert_eq!(fs::read_to_string(folder.path().join("mine.toml")).unwrap(), "mine");
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let folder = Folder::with(&[("a.toml", VALID)]);
    for line in ["list calls", "schema", "man", "completions bash", "check", "--help"] {
        let ran = Ran::as_given(folder.command(line).stdout(closed_pipe()));
        assert_eq!((ran.status, ran.stderr.as_str()), (0, ""), "{line}");
    }
    let full = fs::File::create("/dev/full").unwrap();
    assert_eq!(
        Ran::as_given(folder.command("schema").stdout(full)).complains("cannot write").status,
        3
    );
}

#[test]
fn shards_cover_a_suite_exactly_however_it_is_named() {
    let folder = Folder::with(&[]);
    (0..7).for_each(|index| folder.add(&format!("d{}/s{index}.toml", index % 2), VALID));
    let shard = |number, of, paths: &str| -> BTreeSet<String> {
        folder.names(&format!("--shard {number}/{of} {paths}")).into_iter().collect()
    };
    for of in [1, 3, 9] {
        let shards: Vec<_> = (1..=of).map(|number| shard(number, of, ".")).collect();
        assert_eq!(shards.iter().map(BTreeSet::len).sum::<usize>(), 7);
        assert_eq!(shards.iter().flatten().collect::<BTreeSet<_>>().len(), 7);
        assert_eq!(shards[0], shard(1, of, &format!("{}/d1 d0", folder.path().display())));
    }
    folder.expect("test --shard 9/9 --format tap", 0).shows("1..0");
}

#[test]
fn filters_and_tags_choose_scenarios() {
    let tagged = format!("name = 'slow one'\ntags = ['db']\n{VALID}");
    let folder = Folder::with(&[("a.toml", VALID), ("sub/b.toml", VALID), ("c.toml", &tagged)]);
    let names = |options| folder.names(&format!("-j1 {options}"));
    assert_eq!(names("--filter sub/"), ["b"]);
    assert_eq!(names("--filter slow --filter a.toml"), ["a", "slow one"]);
    assert_eq!(names("--tag db --repeat 2"), ["slow one", "slow one"]);
}
