//! What is explored: a command or a scenario, rewritten to work from the folder of the findings.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use toml_edit::{Item, Value};

use super::tables::{Script, Table, list};
use crate::report::words;
use crate::scenario::{Action, Invalid, PROFILES, text_of};
use crate::{Scenario, text};

/// The id of the step that `--check` adds.
pub const CHECK: &str = "explore-check";

/// A command or a scenario to explore.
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
        let mut script = Script::parse(&text_of(file)?).map_err(|why| refuse(&why))?;
        let way = Way::between(home, &Path::new(".").join(&scenario.folder))?;
        let own_profiles: Vec<&str> = match script.top.get("profile").and_then(Item::as_value) {
            Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
            name => name.and_then(Value::as_str).into_iter().collect(),
        };
        let own_profiles = own_profiles.iter().map(|name| way.to_profile(name)).collect();
        script.top.remove(&["name", "description", "tags", "profile"]);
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
        for (table, fault) in script.faults.iter_mut().zip(&scenario.faults) {
            let from = table.get("from").and_then(Item::as_str);
            if let Some(from) = from.filter(|_| fault.kind().name != "bus") {
                table.set("from", way.to(from));
            }
            if !fault.selector.steps.is_empty() {
                table.set("step", list(fault.selector.steps.iter().copied().map(id)));
            }
        }
        for (index, table) in script.steps.iter_mut().enumerate() {
            table.remove(&["id"]);
            match scenario.steps[index].action {
                Action::Run(ref program) => {
                    table.put_first("id", &id(index));
                    way.set_cwd(table, program.cwd.as_deref().and_then(Path::to_str).unwrap_or(""));
                }
                Action::Kill { step, .. } => table.set("kill", id(step)),
                Action::Resume { .. } => {}
                Action::Wait { step } => table.set("wait", id(step)),
            }
        }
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

    /// Adds a last step, which tells whether the others have left their data sound.
    pub fn with_check(mut self, command: &str) -> Result<Subject, Invalid> {
        if let [lone] = &mut self.script.steps[..]
            && lone.get("id").is_none()
        {
            lone.put_first("id", "command");
        }
        let mut check = Table::default();
        check.set("id", CHECK);
        check.set("run", command);
        Way::between(self.file.parent().unwrap_or(Path::new(".")), Path::new("."))?
            .set_cwd(&mut check, "");
        self.script.steps.push(check);
        let scenario = self.parse(&self.script.to_string())?;
        Ok(Subject { scenario, ..self })
    }

    pub(super) fn is_check(&self, step: usize) -> bool {
        self.scenario.steps[step].id == CHECK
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
            step.set("cwd", self.to(cwd));
        }
    }
}
