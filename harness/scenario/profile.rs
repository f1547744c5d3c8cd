//! Profiles: files of faults that describe a machine.

use std::collections::BTreeSet;
use std::path::Path;

use super::read::{self, Origin};
use super::source::Source;
use super::{Fault, Invalid, Scenario};
use crate::vocabulary;

/// A built-in profile.
#[derive(Debug)]
pub struct Profile {
    pub name: &'static str,
    /// Its file, comments included.
    pub text: &'static str,
}

macro_rules! profiles {
    ($($name:literal)*) => {
        &[$(Profile {
            name: $name,
            text: include_str!(concat!("../../scenarios/profiles/", $name, ".toml")),
        }),*]
    };
}

/// Every built-in profile.
pub const PROFILES: &[Profile] = profiles! {
    "ubuntu-24.04" "nattch-leak" "zos" "docker" "noexec" "lambda" "android" "gvisor-legacy" "snap"
    "old-sysctls" "removeipc"
};

impl Profile {
    /// One line on the machine that it describes.
    pub fn description(&self) -> String {
        let table = self.text.parse::<toml::Table>().unwrap_or_default();
        table.get("description").and_then(toml::Value::as_str).unwrap_or_default().into()
    }

    fn faults(&self) -> Result<Vec<Fault>, Invalid> {
        let source = Source::new(self.text, Path::new(&format!("<profile {}>", self.name)))?;
        read::profile(&source, Origin { folder: Path::new(""), profile: Some(self.name) })
    }
}

/// Whether the file has faults and nothing that only a scenario has. So a scenario with a misspelt
/// `[[step]]` is not passed over as a profile.
pub fn is_profile_file(path: impl AsRef<Path>) -> bool {
    Source::read(path.as_ref()).is_ok_and(|source| read::is_profile(&source.text))
}

/// Validates a profile file, and counts its faults.
pub fn check_profile(path: impl AsRef<Path>) -> Result<usize, Invalid> {
    let mut scenario = Scenario::default();
    scenario.add_faults(faults_in(path.as_ref())?)?;
    Ok(scenario.faults.len())
}

fn faults_in(file: &Path) -> Result<Vec<Fault>, Invalid> {
    let folder = file.parent().unwrap_or(file);
    read::profile(&Source::read(file)?, Origin { folder, profile: Some(&file.to_string_lossy()) })
}

impl Scenario {
    /// Adds the faults of a built-in profile, or of a profile file, unless they are there already.
    pub fn add_profile(&mut self, name_or_path: &str) -> Result<(), Invalid> {
        self.add_profile_from(Path::new(""), name_or_path)
    }

    pub(super) fn add_profile_from(&mut self, folder: &Path, word: &str) -> Result<(), Invalid> {
        let present: BTreeSet<&str> =
            self.faults.iter().filter_map(|fault| fault.profile.as_deref()).collect();
        let file = folder.join(word);
        let built_in = PROFILES.iter().map(|profile| (profile.name, profile));
        let faults = match vocabulary::choose("profile", word, built_in) {
            Ok(profile) if present.contains(profile.name) => return Ok(()),
            Ok(profile) => profile.faults()?,
            Err(_) if word.contains('/') || word.ends_with(".toml") || file.is_file() => {
                let real = |path: &Path| path.canonicalize().ok();
                let this = real(&file);
                if this.is_some() && present.iter().any(|other| real(other.as_ref()) == this) {
                    return Ok(());
                }
                faults_in(&file)?
            }
            Err(unknown) => return Err(Invalid::new(unknown)),
        };
        self.add_faults(faults)
    }
}
