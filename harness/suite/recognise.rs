//! Telling a scenario that is written or named wrongly from another program's file.

use std::path::Path;

use toml::{Table, Value};

use crate::reading::read_at_most;
use crate::scenario::{Invalid, Scenario, is_small_enough};
use crate::text;

/// With one of these at its top, even misspelt, a file was meant as a scenario.
const TELLING_KEYS: &[&str] = &["step", "fault", "expect"];
/// A file with nothing but these is an unfinished scenario.
const OTHER_KEYS: &[&str] =
    &["name", "description", "tags", "seed", "timeout", "env", "profile", "requires", "run"];
/// Other programs have no reason to use these headings.
const OWN_HEADINGS: &[&str] = &["scenario", "shmfault"];
const ACTIONS: &[&str] = &["run", "kill", "wait", "expect"];

/// Extensions that say why a scenario's text is not to be run.
#[rustfmt::skip]
const SET_ASIDE: &[&str] = &[
    // Backups, and what editors, merges and package managers leave.
    "backup", "bak", "bk", "bkp", "copy", "dpkg", "new", "old", "orig", "rej", "rpmnew", "rpmsave",
    "save", "swo", "swp", "temp", "tmp",
    // Switched off.
    "disabled", "ignore", "off", "skip",
    // Templates and snapshots.
    "dist", "example", "in", "j", "jinja", "sample", "snap", "template", "tmpl", "tpl",
    // Documents.
    "adoc", "diff", "html", "markdown", "md", "patch", "rst",
];

/// A larger `*.toml` is not read to tell whose it is, and so counts as a broken scenario.
const LARGEST_FOREIGN: u64 = 16 << 20;
/// A search reads every file up to this size, whatever its name.
const LARGEST_MISNAMED: u64 = 256 << 10;

/// Whether a file is well-formed TOML that nobody meant as a scenario. When in doubt it is not, so
/// that a broken scenario is never passed over.
pub(super) fn is_foreign(path: &Path) -> bool {
    let Some(root) = read(path) else { return false };
    let lists_commands = |value: &Value| {
        let mut items = value.as_array().into_iter().flatten();
        items.any(|item| item.get("run").is_some() || item.get("expect").is_some())
    };
    !root.iter().any(|(key, value)| resembles(key, TELLING_KEYS) || lists_commands(value))
        && !root.keys().all(|key| resembles(key, OTHER_KEYS))
        && parts(&root).is_empty()
}

/// Adds to `problem` where steps or faults belong, if the file has some under another heading.
pub(super) fn with_advice(mut problem: Invalid, path: &Path) -> Invalid {
    let found = read(path).map(|root| parts(&root)).unwrap_or_default();
    if let Some(Part { role, heading }) = found.iter().find(|part| part.heading != part.role) {
        let heading = text::line(text::cut(heading, 100));
        problem.message += &format!("; write each {role} as [[{role}]], not under `{heading}`");
    }
    problem
}

/// Whether a file that is no `*.toml` has a scenario's steps, and no extension that explains it.
/// Faults alone do not count, as a profile may have any name.
pub(super) fn is_misnamed_scenario(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if is_set_aside(&name) {
        return false;
    }
    let says_toml = name.contains(".toml");
    let limit = if says_toml { LARGEST_FOREIGN } else { LARGEST_MISNAMED };
    let Ok(bytes) = read_at_most(path, limit) else { return false };
    let text = String::from_utf8_lossy(&bytes);
    // An editor that adds an extension may also save as UTF-16 or rich text.
    if says_toml && text.replace('\0', "").contains("[[step]]") {
        return true;
    }
    // Prose or code that quotes a scenario is no TOML.
    let Some(root) = parse(&text) else { return false };
    parts(&root).iter().any(|part| part.role == "step")
}

fn is_set_aside(name: &str) -> bool {
    let extensions = name.split_once('.').map_or("", |(_, extensions)| extensions);
    let is_numbered = extensions.rsplit('.').next().is_some_and(|last| last.parse::<u64>().is_ok());
    let mut words = extensions.split(|letter: char| !letter.is_alphabetic());
    name.ends_with(['~', '#']) || is_numbered || words.any(|word| SET_ASIDE.contains(&word))
}

fn read(path: &Path) -> Option<Table> {
    parse(str::from_utf8(&read_at_most(path, LARGEST_FOREIGN).ok()?).ok()?)
}

fn parse(text: &str) -> Option<Table> {
    if !is_small_enough(text) {
        return None;
    }
    text.trim_start_matches('\u{feff}').parse().ok()
}

fn resembles(key: &str, known: &[&str]) -> bool {
    let key: String = key.to_lowercase().chars().take(32).collect();
    known.iter().any(|known| strsim::osa_distance(&key, known) <= 1)
}

/// A table that was meant as a part of a scenario.
struct Part {
    /// `step` or `fault`.
    role: &'static str,
    /// Where it was found, as a dotted key.
    heading: String,
}

/// The steps and faults at any depth.
fn parts(root: &Table) -> Vec<Part> {
    let mut found = Vec::new();
    root.iter().for_each(|(key, value)| collect_parts(value, &[key], &mut found));
    found
}

fn collect_parts(value: &Value, headings: &[&str], found: &mut Vec<Part>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_parts(item, headings, found)),
        Value::Table(table) => {
            let count = found.len();
            for (key, inner) in table {
                collect_parts(inner, &[headings, &[key]].concat(), found);
            }
            if found.len() == count
                && let Some(role) = role_of(table, headings)
            {
                found.push(Part { role, heading: headings.join(".") });
            }
        }
        _ => {}
    }
}

/// Task runners have tables with `run` too, and many programs have some with `kind`. So it takes a
/// second sign: a telling heading or key, or that the table is valid as it stands.
fn role_of(table: &Table, headings: &[&str]) -> Option<&'static str> {
    let is_under = |known: &[&str]| headings.iter().any(|heading| resembles(heading, known));
    let is_in_scenario = is_under(OWN_HEADINGS);
    if table.get("kind").is_some_and(Value::is_str)
        && (is_in_scenario || is_under(&["fault"]) || is_valid_as("fault", table))
    {
        return Some("fault");
    }
    if !ACTIONS.iter().any(|action| table.contains_key(*action)) {
        return None;
    }
    let is_step = is_in_scenario
        || headings.contains(&"step")
        || table.contains_key("run") && table.contains_key("expect")
        || is_under(&["step"]) && is_valid_as("step", table);
    is_step.then_some("step")
}

fn is_valid_as(role: &str, table: &Table) -> bool {
    let mut root = toml::toml! { step = [{ run = "true" }] };
    root.insert(role.into(), vec![table.clone()].into());
    toml::to_string(&root).is_ok_and(|text| Scenario::parse(&text, Path::new("")).is_ok())
}
