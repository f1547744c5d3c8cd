//! The keys of scenario and profile files. The comments on fields are what editors show.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::tree::{At, Many, Scalar, Shape, Word};
use crate::scenario::KINDS;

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
    /// Environment variables for every step.
    pub env: Option<BTreeMap<String, Word>>,
    /// The ways in which the machine misbehaves.
    // They are taken out and read one at a time, as `--fault` is.
    #[serde(rename = "fault")]
    #[schemars(with = "Option<Vec<FaultTable>>")]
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

/// One fault. `shmfault list faults` shows which keys each kind takes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FaultTable {
    /// What the fault does.
    #[serde(rename = "kind")]
    #[schemars(extend("enum" = KINDS.iter().map(|kind| kind.name).collect::<Vec<_>>()))]
    _kind: Word,
    /// Its name in reports, call patterns and `shmfault ctl`. Default: its kind, numbered.
    pub id: Option<Word>,
    /// If false, it waits for `shmfault ctl`.
    #[schemars(with = "Option<bool>")]
    pub enabled: Option<Word>,

    /// Selects operations, such as "shmget" or "open".
    pub call: Option<Many>,
    /// Selects objects under /dev/shm by a glob. A leading `!` negates it.
    pub name: Option<Word>,
    /// Selects System V objects: a key, or "*".
    pub key: Option<Word>,
    /// Selects files outside /dev/shm by a glob on the absolute path.
    pub path: Option<Word>,
    /// Selects commands of shmctl and semctl, such as "IPC_RMID".
    pub cmd: Option<Many>,
    /// Selects calls that have all these flags, such as "O_CREAT".
    pub flags: Option<Many>,
    /// Selects calls of at least this size, such as "1MiB".
    pub min_size: Option<Word>,
    /// Selects processes by a glob on the executable's file name.
    pub exe: Option<Word>,
    /// Selects the processes of these steps.
    pub step: Option<Many>,

    /// Which matching calls it fires on: 2, "2..5", "3+", or "1+2" for every second from the first.
    pub when: Option<Word>,
    /// The chance that it fires on a match, from 0 to 1.
    pub probability: Option<Word>,
    /// It fires only this long after the run began.
    pub after: Option<Word>,
    /// How often it must fire: a number, a range or "any". Default: "1+".
    pub fires: Option<Word>,

    /// error, cpu: the error, such as "ENOSPC".
    pub errno: Option<Word>,
    /// delay: how long the call waits.
    pub r#for: Option<Word>,
    /// signal: the signal, such as "KILL".
    pub signal: Option<Word>,
    /// signal: "before" the call (default) or "after".
    pub at: Option<Word>,
    /// nattch: the count, or "garbage" (default). cpu: the number for "pin" or "wide".
    pub value: Option<Word>,
    /// nattch: what to add to the true count.
    pub add: Option<Word>,
    /// nattch-leak: "mprotect" (default) or "attach".
    pub on: Option<Word>,
    /// nattch-leak: the counts that each attach leaks, a number or a range. Default: 1.
    pub amount: Option<Word>,
    /// collide: "peer" (default) or "stranger".
    pub with: Option<Word>,
    /// collide: the name or key that all matching ones become.
    pub onto: Option<Word>,
    /// stale, collide, truncate, stat: the object's size.
    pub size: Option<Word>,
    /// stale, collide, corrupt: "garbage", "zero" or a byte.
    pub fill: Option<Word>,
    /// stale, collide, corrupt: patches as OFFSET:HEX, such as "64:01".
    pub bytes: Option<Many>,
    /// stale, collide, content: a file with the contents. bus: the first offset that faults.
    pub from: Option<Word>,
    /// stale, collide, stat: permissions in octal. cpu: "unavailable", "frozen", "zero",
    /// "backwards", "load", "pin", "offline" or "wide".
    pub mode: Option<Word>,
    /// stale, collide: "self" (default) or "other".
    pub owner: Option<Word>,
    /// remove: an interval at which the matching objects vanish, following no call.
    pub sweep: Option<Word>,

    /// stat: the free space that statfs reports.
    pub free: Option<Word>,
    /// stat: the owner.
    pub uid: Option<Word>,
    /// stat: the group.
    pub gid: Option<Word>,
    /// stat: the creator.
    pub cuid: Option<Word>,
    /// stat: the creator's group.
    pub cgid: Option<Word>,
    /// stat: the process that created the segment.
    pub cpid: Option<Word>,
    /// stat: the process that last attached or detached.
    pub lpid: Option<Word>,
    /// stat: the number of links.
    pub nlink: Option<Word>,
    /// stat: the time of the last access or attach, in seconds since 1970.
    pub atime: Option<Word>,
    /// stat: the time of the last detach.
    pub dtime: Option<Word>,
    /// stat: the time of the last write.
    pub mtime: Option<Word>,
    /// stat: the time of the last change of status.
    pub ctime: Option<Word>,

    /// limit: the size of /dev/shm.
    pub shm_size: Option<Word>,
    /// limit: the size of the largest segment.
    pub shmmax: Option<Word>,
    /// limit: the pages in all segments together.
    pub shmall: Option<Word>,
    /// limit: the number of segments.
    pub shmmni: Option<Word>,
    /// limit: the number of semaphore sets.
    pub semmni: Option<Word>,
    /// mount: "readonly", "noexec" or "absent".
    pub state: Option<Word>,

    /// cpu: "system" (default), "loadavg", "process" or "thread".
    pub scope: Option<Many>,
    /// cpu: one column, such as "steal".
    pub field: Option<Word>,
    /// cpu: the busy share, from 0 to 1.
    pub load: Option<Word>,
    /// cpu: one CPU, by number.
    pub cpu: Option<Word>,
    /// content: what the file reads as.
    pub text: Option<Word>,
}
