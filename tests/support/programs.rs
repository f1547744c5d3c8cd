//! Builds the programs in tests/programs, each once for all tests.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{FlockOperation, flock};

use super::{Ran, installed, require};

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Runs `compiler -o PROGRAM sources`, unless that has been done for these very sources.
pub fn build(compiler: &str, sources: &[&str]) -> Result<PathBuf, Box<Ran>> {
    let mut hasher = DefaultHasher::new();
    compiler.hash(&mut hasher);
    sources.iter().for_each(|name| fs::read(source(name)).unwrap().hash(&mut hasher));
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let stem = sources[0].split(['.', '/']).next().unwrap();
    let program = cache.join(format!("{stem}-{:016x}", hasher.finish()));

    let lock = File::create(program.with_extension("lock")).unwrap();
    flock(&lock, FlockOperation::LockExclusive).unwrap();
    if !program.exists() {
        let unfinished = program.with_extension("new");
        let mut command = Command::new("env");
        command.args(compiler.split(' ')).arg("-o").arg(&unfinished);
        let compiled = sources.iter().filter(|name| !name.ends_with(".h"));
        command.args(compiled.map(|name| source(name))).env("GOCACHE", cache.join("go"));
        let ran = Ran::of(command);
        if ran.status != 0 {
            return Err(ran.into());
        }
        fs::rename(unfinished, &program).unwrap();
    }
    Ok(program)
}

/// Builds C sources with a command such as `cc -static`. Skips if that cannot build any program.
pub fn c_program(compiler: &str, sources: &[&str]) -> Option<PathBuf> {
    let works = installed(compiler.split(' ').next()?)
        && require(build(compiler, &["empty.c"]).is_ok(), compiler);
    let compiler = format!("{compiler} -pthread");
    works.then(|| build(&compiler, sources).unwrap_or_else(|ran| panic!("{ran}")))
}
