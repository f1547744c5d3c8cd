//! Runs the commands and scenarios of the manual, and follows its links.
//!
//! A command must exit 0, unless a comment such as `# exits 1` ends its line. In a `console` block
//! it must also print what is shown, but for numbers. A TOML block is saved under the name in its
//! first line's comment, for the commands after it; without one it is run or checked as it is.

mod support;

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;
use support::{Machine, Ran, c_program, in_parallel, installed};

fn root() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

fn pages() -> Vec<(PathBuf, String)> {
    let manual = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = manual.chain(["README.md", "CHANGELOG.md"].map(|name| root().join(name)));
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

/// The words of `text`, with what differs from run to run replaced.
fn shape(text: &str, user: &str) -> String {
    let text = Regex::new(r"0x[0-9a-f]+|[0-9.]*[0-9]").unwrap().replace_all(text, "N");
    text.replace(user, "root").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn run_command(machine: &Machine, line: &str) -> Option<String> {
    let ci = fs::read_to_string(root().join(".ci/run")).unwrap();
    let packaging = fs::read_to_string(root().join("packaging/check.sh")).unwrap();
    let (command, comment) = line.split_once(" # ").unwrap_or((line, ""));
    let words: Vec<_> = command.split_whitespace().collect();
    let command = match words[..] {
        ["cargo", "run", "--release", "--", ref rest @ ..] => {
            format!("shmfault {}", rest.join(" "))
        }
        // These cannot run inside a test, so they must be what CI runs.
        ["apt-get", "install", ref packages @ ..] => {
            let is_installed = |package: &&str| ci.split_whitespace().any(|word| word == *package);
            assert!(packages.iter().all(is_installed), "CI does not install all of {packages:?}");
            return None;
        }
        ["cargo", "install", source, ..] => {
            assert!(
                packaging.contains(&format!("cargo install {source}")),
                "{line} is not checked"
            );
            return None;
        }
        ["cargo", ..] => {
            assert!(ci.contains(&words.join(" ")), "CI does not run {line}");
            return None;
        }
        _ => command.to_owned(),
    };
    let status = comment.strip_prefix("exits ").map_or(0, |status| status.parse().unwrap());
    Some(machine.shell(&format!("exec 2>&1; {command}")).exits(status).stdout.clone())
}

fn run_block(machine: &Machine, language: &str, text: &str) {
    match language {
        "sh" => text.replace("\\\n", " ").lines().for_each(|line| drop(run_command(machine, line))),
        "console" => {
            let (line, shown) = text.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
            let (printed, user) =
                (run_command(machine, line).unwrap(), machine.run("id -un").stdout);
            // The notice of a machine without namespaces is not shown.
            let printed: Vec<_> =
                printed.lines().filter(|line| !line.contains("namespaces")).collect();
            assert_eq!(shape(&printed.join("\n"), user.trim()), shape(shown, "root"), "{line}");
        }
        "toml" => match text
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("# "))
            .filter(|name| name.ends_with(".toml"))
        {
            Some(name) => machine.write(name, text),
            None => {
                machine.write("block.toml", text);
                let command = if text.contains("[[step]]") { "test --no-skip" } else { "check" };
                machine.run(&format!("shmfault {command} block.toml")).exits(0);
            }
        },
        // Rust blocks are doctests.
        "text" | "rust" | "json" => {}
        other => panic!("nothing runs a block of `{other}`"),
    }
}

/// Leaves out those that run real programs, unless `page` gives their path: tests/library.rs runs them.
fn copy_quick_scenarios(machine: &Machine, page: &str) {
    let mut copy = machine.command("cp");
    copy.arg("-R").arg(root().join("scenarios")).arg(".");
    Ran::of(copy).exits(0);
    let real = machine.shell("grep -rl '^tags = .*\"real\"' scenarios");
    for file in real.exits(0).stdout.lines().filter(|file| !page.contains(file)) {
        fs::remove_file(machine.path(file)).unwrap();
    }
}

#[test]
fn every_command_and_scenario_works() {
    let Some(server) = c_program("cc", &["server.c"]).filter(|_| installed("python3")) else {
        return;
    };
    // The walk-through has its own test, in which its scenario has to fail.
    let pages = pages().into_iter().filter(|(path, _)| !path.ends_with("explore.md"));
    in_parallel(pages, |(path, page)| {
        let machine = Machine::new();
        machine.install("server", &server);
        if path.ends_with("incidents.md") {
            copy_quick_scenarios(&machine, &page);
        } else if path.ends_with("ci.md") {
            machine.run("shmfault init").exits(0);
        }
        blocks(&page).for_each(|(language, text)| run_block(&machine, language, text));
    });
}

#[test]
fn every_link_within_the_project_leads_somewhere() {
    let link = Regex::new(r"\]\(([^)#:]+)(#[^)]*)?\)").unwrap();
    for (path, page) in pages() {
        for target in link.captures_iter(&page) {
            assert!(path.with_file_name(&target[1]).exists(), "{}: {}", path.display(), &target[1]);
        }
    }
}
