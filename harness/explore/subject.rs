//! What is explored, as the tables of a scenario file that can be varied and written out again.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::report::words;
use crate::scenario::{Action, Invalid, PROFILES};
use crate::{Scenario, text};

/// Dotted keys and their values, both in TOML.
#[derive(Clone, Default)]
pub(super) struct Table(Vec<(String, String)>);

impl Table {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, key: &str, toml: impl Display) {
        match self.0.iter_mut().find(|(own, _)| own == key) {
            Some((_, value)) => *value = toml.to_string(),
            None => self.0.push((key.into(), toml.to_string())),
        }
    }

    pub fn set_text(&mut self, key: &str, text: &str) {
        self.set(key, quote(text));
    }

    /// Removes each of `keys`, and all below it.
    pub fn remove(&mut self, keys: &[&str]) {
        let is_below = |own: &str, key: &&str| {
            own.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.0.retain(|(own, _)| !keys.iter().any(|key| is_below(own, key)));
    }

    pub fn prepend(&mut self, other: Table) {
        self.0.splice(0..0, other.0);
    }

    pub fn put_first(&mut self, key: &str, text: &str) {
        self.remove(&[key]);
        self.0.insert(0, (key.into(), quote(text)));
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))
    }
}

fn quote(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn list<S: AsRef<str>>(texts: impl IntoIterator<Item = S>) -> String {
    let quoted: Vec<_> = texts.into_iter().map(|text| quote(text.as_ref())).collect();
    format!("[{}]", quoted.join(", "))
}

/// A scenario file in the making.
#[derive(Clone, Default)]
pub(super) struct Script {
    pub top: Table,
    pub faults: Vec<Table>,
    pub steps: Vec<Table>,
    pub leaks: Option<String>,
}

impl Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.top.fmt(f)?;
        self.faults.iter().try_for_each(|fault| write!(f, "\n[[fault]]\n{fault}"))?;
        self.steps.iter().try_for_each(|step| write!(f, "\n[[step]]\n{step}"))?;
        self.leaks.iter().try_for_each(|leaks| write!(f, "\n[expect]\nleaks = {leaks}\n"))
    }
}

/// A command, or a scenario, written so that it works from the folder of the findings.
pub struct Subject {
    pub(super) title: String,
    pub(super) script: Script,
    /// `script`, parsed.
    pub(super) scenario: Scenario,
    file: PathBuf,
}

impl Subject {
    /// `home` is the folder that will hold the findings' scenarios.
    pub fn command(
        argv: &[OsString],
        profiles: &[String],
        home: &Path,
    ) -> Result<Subject, Invalid> {
        let texts: Option<Vec<_>> = argv.iter().map(|word| word.to_str()).collect();
        let texts = texts.ok_or_else(|| not_unicode("the command"))?;
        let mut step = Table::default();
        step.set("run", list(texts));
        Way::between(home, Path::new("."))?.set_cwd(&mut step, "");
        let script = Script { steps: vec![step], ..Script::default() };
        Subject::new(words::shell_command(argv), script, Vec::new(), profiles, home)
    }

    /// `home` is the folder that will hold the findings' scenarios.
    pub fn scenario(file: &Path, profiles: &[String], home: &Path) -> Result<Subject, Invalid> {
        let scenario = Scenario::load(file)?;
        let refuse = |why: &dyn Display| Invalid::new(format!("{}: {why}", file.display()));
        let source = std::fs::read_to_string(file).map_err(|why| refuse(&why))?;
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut root = DeTable::parse(&source).map_err(|why| refuse(&why))?.into_inner();
        let way = Way::between(home, &Path::new(".").join(&scenario.folder))?;
        let [faults, steps, own_profiles] =
            ["fault", "step", "profile"].map(|key| items(root.remove(key)));
        let expect = items(root.remove("expect"));

        let mut script = Script { top: flatten(&source, &root), ..Script::default() };
        script.top.remove(&["name", "description", "tags"]);
        script.leaks = expect.iter().find_map(|table| Some(inline(&source, table.get("leaks")?)));
        if !scenario.requires.is_empty() {
            let moved =
                |need: &String| if need.contains('/') { way.to(need) } else { need.clone() };
            script.top.set("requires", list(scenario.requires.iter().map(moved)));
        }
        // Steps will be added, so none can go by its number.
        let id = |index: usize| match &scenario.steps[index].id {
            number if number.parse::<usize>().is_ok() => format!("step-{}", index + 1),
            id => id.clone(),
        };
        for (table, fault) in faults.iter().filter_map(DeValue::as_table).zip(&scenario.faults) {
            let mut flat = flatten(&source, table);
            let from = table.get("from").and_then(|from| from.get_ref().as_str());
            if let Some(from) = from.filter(|_| fault.effect.kind() != "bus") {
                flat.set_text("from", &way.to(from));
            }
            if !fault.selector.steps.is_empty() {
                flat.set("step", list(fault.selector.steps.iter().copied().map(id)));
            }
            script.faults.push(flat);
        }
        for (index, table) in steps.iter().filter_map(DeValue::as_table).enumerate() {
            let mut flat = flatten(&source, table);
            flat.remove(&["id"]);
            match scenario.steps[index].action {
                Action::Run(ref program) => {
                    flat.put_first("id", &id(index));
                    way.set_cwd(
                        &mut flat,
                        program.cwd.as_deref().and_then(Path::to_str).unwrap_or(""),
                    );
                }
                Action::Kill { step, .. } => flat.set_text("kill", &id(step)),
                Action::Wait { step } => flat.set_text("wait", &id(step)),
            }
            script.steps.push(flat);
        }
        let own_profiles = own_profiles.iter().filter_map(DeValue::as_str);
        let own_profiles = own_profiles.map(|name| way.to_profile(name)).collect();
        let title = text::line(file.as_os_str().as_encoded_bytes());
        Subject::new(title, script, own_profiles, profiles, home)
    }

    fn new(
        title: String,
        mut script: Script,
        mut profiles: Vec<String>,
        added_profiles: &[String],
        home: &Path,
    ) -> Result<Subject, Invalid> {
        let way = Way::between(home, Path::new("."))?;
        profiles.extend(added_profiles.iter().map(|name| way.to_profile(name)));
        if !profiles.is_empty() {
            script.top.set("profile", list(profiles));
        }
        let file = home.join("explore");
        let scenario = Scenario::parse(&script.to_string(), &file)?;
        Ok(Subject { title, script, scenario, file })
    }

    /// Reads `text` as `shmfault test` will.
    pub(super) fn parse(&self, text: &str) -> Result<Scenario, Invalid> {
        Scenario::parse(text, &self.file)
    }

    pub(super) fn is_background(&self, step: usize) -> bool {
        matches!(&self.scenario.steps[step].action, Action::Run(program) if program.background)
    }

    /// The signals that `kill` steps send to `step`.
    pub(super) fn signals_to(&self, step: usize) -> impl Iterator<Item = i32> {
        self.scenario.steps.iter().filter_map(move |other| match other.action {
            Action::Kill { step: target, signal } if target == step => Some(signal),
            _ => None,
        })
    }
}

fn not_unicode(what: impl Display) -> Invalid {
    Invalid::new(format!("{what} is not UTF-8, so no scenario file can hold it"))
}

/// The path from the findings' folder to another. Within the current folder it is relative, so that
/// the findings can be committed with the project.
struct Way(PathBuf);

impl Way {
    fn between(home: &Path, folder: &Path) -> Result<Way, Invalid> {
        let real = |path: &Path| {
            path.canonicalize().map_err(|why| Invalid::new(format!("{}: {why}", path.display())))
        };
        let (project, home, folder) = (real(Path::new("."))?, real(home)?, real(folder)?);
        let way = match (home.strip_prefix(&project), folder.strip_prefix(&project)) {
            (Ok(up), Ok(down)) => up.iter().map(|_| "..".as_ref()).chain(down).collect(),
            _ => folder,
        };
        way.to_str().ok_or_else(|| not_unicode(way.display()))?;
        Ok(Way(way))
    }

    fn to(&self, path: &str) -> String {
        self.0.join(path).components().as_path().to_string_lossy().into_owned()
    }

    fn to_profile(&self, name: &str) -> String {
        let is_built_in = PROFILES.iter().any(|profile| profile.name.eq_ignore_ascii_case(name));
        if is_built_in { name.into() } else { self.to(name) }
    }

    fn set_cwd(&self, step: &mut Table, cwd: &str) {
        let is_scratch = cwd.starts_with("$SHMFAULT_TMP") || cwd.starts_with("${SHMFAULT_TMP}");
        if !is_scratch && !self.to(cwd).is_empty() {
            step.set_text("cwd", &self.to(cwd));
        }
    }
}

fn items(value: Option<Spanned<DeValue<'_>>>) -> Vec<DeValue<'_>> {
    match value.map(Spanned::into_inner) {
        Some(DeValue::Array(items)) => items.into_iter().map(Spanned::into_inner).collect(),
        other => Vec::from_iter(other),
    }
}

/// Keys keep their order, and numbers and strings their spelling.
fn flatten(source: &str, table: &DeTable) -> Table {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut flat = Vec::new();
    for (key, value) in entries {
        let key = key.get_ref();
        let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let key = if is_bare { key.to_string() } else { quote(key) };
        match value.get_ref().as_table().map(|inner| flatten(source, inner).0) {
            Some(inner) => {
                flat.extend(inner.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)))
            }
            None => flat.push((key, inline(source, value))),
        }
    }
    Table(flat)
}

fn inline(source: &str, value: &Spanned<DeValue>) -> String {
    match value.get_ref() {
        DeValue::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| inline(source, item)).collect();
            format!("[{}]", items.join(", "))
        }
        DeValue::Table(table) => {
            let pairs = flatten(source, table).0.into_iter();
            let pairs: Vec<_> = pairs.map(|(key, value)| format!("{key} = {value}")).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        _ => source[value.span()].into(),
    }
}
