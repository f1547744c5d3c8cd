//! The folder that gets the findings. Nothing in it is overwritten unless `explore` wrote it.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use shmfault_engine::trigger::draw;

use super::findings::{Finding, read_list};
use crate::reading::read_at_most;

pub(super) const LIST: &str = "findings.json";
const LARGEST_SCENARIO: u64 = 4 << 20;

/// Where `findings.json` and the scenario files go.
pub struct OutFolder(PathBuf);

impl OutFolder {
    /// Creates the folder, and finds out now whether it can be used.
    pub fn prepare(path: &Path) -> io::Result<OutFolder> {
        fs::create_dir_all(path)?;
        tempfile::tempfile_in(path)?;
        let folder = OutFolder(path.into());
        folder.check_list().map(|()| folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn check_list(&self) -> io::Result<()> {
        if self.is_free(LIST, |file| read_list::<Finding>(file).is_ok()) {
            return Ok(());
        }
        Err(io::Error::other(format!("it holds a {LIST} that explore did not write")))
    }

    fn is_free(&self, name: &str, is_ours: impl Fn(&Path) -> bool) -> bool {
        let file = self.0.join(name);
        match fs::symlink_metadata(&file) {
            Ok(status) => status.is_file() && is_ours(&file),
            // Either there is none, or writing will fail too and say why.
            Err(_) => true,
        }
    }

    /// Writes the findings, and notes in each the name of its file. The scenarios of earlier
    /// findings stay, as they are the regression tests of what has been fixed.
    pub fn save(&self, findings: &mut [Finding]) -> io::Result<()> {
        for finding in &mut *findings {
            let mut name = format!("{}.toml", finding.id);
            for number in 2.. {
                if self.is_free(&name, is_unedited) {
                    break;
                }
                name = format!("{}.{number}.toml", finding.id);
            }
            self.write(&name, &(seal(&finding.text) + &finding.text))?;
            finding.scenario = Some(name);
        }
        self.check_list()?;
        self.write(LIST, &(serde_json::to_string_pretty(findings)? + "\n"))
    }

    fn write(&self, name: &str, text: &str) -> io::Result<()> {
        let mode = fs::Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(&self.0)?;
        file.write_all(text.as_bytes())?;
        file.persist(self.0.join(name)).map(drop).map_err(|error| error.error)
    }
}

/// A first line by which a file is known to be as it was written.
fn seal(body: &str) -> String {
    let sum = body.bytes().fold(0, |sum, byte| draw(sum, byte.into(), 0)) as u32;
    format!("# Written by shmfault explore, which leaves it alone once it is edited ({sum:08x}).\n")
}

fn is_unedited(file: &Path) -> bool {
    let bytes = read_at_most(file, LARGEST_SCENARIO).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    text.split_once('\n').is_some_and(|(first, body)| seal(body).trim_end() == first)
}
