//! `shmfault init`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use shmfault::report::words;
use shmfault::text;

use crate::console;
use crate::exit::{Exit, Stop};

const EXAMPLE: &str = include_str!("../../templates/example.toml");

#[derive(Args)]
pub struct Init {
    /// The *.toml file to write, or a folder for example.toml. Nothing is overwritten
    #[arg(default_value = "scenarios", value_hint = ValueHint::AnyPath)]
    path: PathBuf,
}

impl Init {
    pub fn execute(mut self) -> Exit {
        if !shmfault::scenario::is_toml(&self.path) {
            self.path.push("example.toml");
        }
        let shown = text::line(self.path.as_os_str().as_encoded_bytes());
        let cannot = |error| format!("cannot write {shown}: {error}");
        let folder = self.path.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(folder).map_err(cannot).map_err(Stop::usage)?;
        let mut file = File::create_new(&self.path).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Stop::usage(format!("{shown} exists; name another file")),
            _ => Stop::usage(cannot(error)),
        })?;
        file.write_all(EXAMPLE.as_bytes()).map_err(cannot).map_err(Stop::tool)?;
        let path = words::shell_command([&self.path]);
        console::print(format!("wrote {shown}\nrun it with: shmfault test {path}\n"))
    }
}
