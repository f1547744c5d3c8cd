//! The keys of scenario and profile files. The comments on fields are what editors show.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::reading::{At, Many, Scalar, Shape, Word};

/// The JSON Schema of scenario and profile files.
pub fn schema() -> serde_json::Value {
    // Draft 7 is the one that editors' TOML support reads.
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    generator.into_root_schema_for::<ScenarioFile>().to_value()
}

/// What to run, how the machine misbehaves meanwhile, and what is expected.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "shmfault scenario")]
pub struct ScenarioFile {
    /// The name in reports. Default: the file's stem.
    pub name: Option<Word>,
    /// What the scenario shows.
    pub description: Option<Word>,
    /// Labels for `shmfault test --tag`.
    pub tags: Option<Many>,
    /// Built-in profiles, or paths of profile files relative to this file.
    pub profile: Option<Many>,
    /// Programs on the PATH, or files, without which the scenario is skipped.
    pub requires: Option<Many>,
    /// The seed of all chance, up to 64 bits. Default: random.
    pub seed: Option<Word>,
    /// For each step that has none of its own. Default: "30s".
    pub timeout: Option<Word>,
    /// "auto" (default), "namespaces" or "none". The option of this name goes over it.
    pub isolation: Option<Word>,
    /// "auto" (default), "preload" or "seccomp". The option of this name goes over it.
    pub backend: Option<Word>,
    /// Environment variables for every step.
    pub env: Option<BTreeMap<String, Word>>,
    /// The ways in which the machine misbehaves.
    // They are taken out and read one at a time, as `--fault` is.
    #[serde(rename = "fault")]
    #[schemars(with = "Option<Vec<crate::faults::Schema>>")]
    _faults: Option<IgnoredAny>,
    /// What to do, in order.
    pub step: Option<Vec<At<StepTable>>>,
    /// What must hold at the end.
    pub expect: Option<EndTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as [expect]")]
pub struct EndTable {
    /// How many objects must be left: a number or a range. Unchecked when absent.
    pub leaks: Option<Word>,
}

/// One step: exactly one of `run`, `kill` and `wait`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as [[step]]")]
pub struct StepTable {
    /// How faults and later steps name this step. Default: its number, from 1.
    pub id: Option<Word>,
    /// A list is run as it is. A string goes to `sh -c`.
    pub run: Option<Many>,
    /// The earlier step to signal.
    pub kill: Option<Word>,
    /// The earlier background step to wait for.
    pub wait: Option<Word>,
    /// The id of the `pause` to end.
    pub resume: Option<Word>,
    /// What `kill` sends. Default: "KILL".
    pub signal: Option<Word>,
    /// Go on to the next step while this one runs.
    #[schemars(with = "Option<bool>")]
    pub background: Option<Word>,
    /// What must hold before the step after a background step starts.
    pub ready: Option<At<ReadyTable>>,
    /// Environment variables for this step.
    pub env: Option<At<BTreeMap<String, Word>>>,
    /// Where the program starts, relative to this file.
    pub cwd: Option<Word>,
    /// The text on standard input.
    pub stdin: Option<Word>,
    /// The user to run as: a name or a number.
    pub user: Option<Word>,
    /// How long the step may take, such as "10s".
    pub timeout: Option<Word>,
    /// What is expected of the program. On `kill` and `wait`, of the one that they name.
    pub expect: Option<ExpectTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as ready.stdout = \"listening\"")]
pub struct ReadyTable {
    /// Text that has appeared on standard output.
    pub stdout: Option<Many>,
    /// Text that has appeared on standard error.
    pub stderr: Option<Many>,
    /// A file that exists.
    pub file: Option<Many>,
    /// An object that exists: a glob on names under /dev/shm, or a System V key.
    pub object: Option<Many>,
    /// The id of a fault that has fired.
    pub fault: Option<Many>,
    /// It has ended or waits for something, or else it has run for this long, such as "1s".
    pub settled: Option<Many>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as expect.exit = 1")]
pub struct ExpectTable {
    /// A status, a range such as "0..127", a list of them, "nonzero" or "any". Default: 0.
    pub exit: Option<Many>,
    /// Death by this signal, or by one of these.
    pub signal: Option<Many>,
    /// Still running at its timeout.
    #[schemars(with = "Option<bool>")]
    pub hangs: Option<Word>,
    /// Whether it dies of SIGSEGV, or gives up from inside its own handler of that.
    #[schemars(with = "Option<bool>")]
    pub segfault: Option<Word>,
    /// How many of its other processes crash: a number, a range or "any". Default: 0, unless the
    /// step names a signal or a non-zero exit.
    pub crashes: Option<Word>,
    /// Demands on standard output.
    pub stdout: Option<Many<Demand>>,
    /// Demands on standard error.
    pub stderr: Option<Many<Demand>>,
    /// Call patterns that must occur in this order, such as "open name=job.* result=EEXIST".
    pub calls: Option<Many>,
    /// Call patterns that must not occur.
    pub never: Option<Many>,
}

/// A substring, or a table of demands that must all hold.
#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum Demand {
    Substring(Scalar),
    Table(Box<DemandTable>),
}

impl<'de> Deserialize<'de> for Demand {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Demand, D::Error> {
        match Shape::<_, IgnoredAny, _>::deserialize(from)? {
            Shape::Word(text) => Ok(Demand::Substring(text)),
            Shape::Table(table) => Ok(Demand::Table(table)),
            Shape::List(_) => Err(serde::de::Error::custom("expected a string or a table")),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DemandTable {
    /// The output has this substring, or all of these.
    pub contains: Option<Many>,
    /// The output matches this regular expression somewhere. `^` and `$` match at each line.
    pub regex: Option<Many>,
    /// The output is exactly this.
    pub equals: Option<Word>,
    /// None of these demands holds.
    pub not: Option<Many<Demand>>,
}
