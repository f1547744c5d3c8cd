//! The keys of a fault. The comments on fields are what editors show.

use std::borrow::Cow;

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::faults::KINDS;
use crate::reading::{Many, Word};

/// The names of a struct's keys, and their schema.
#[derive(Debug)]
pub struct KeyList {
    pub names: &'static [&'static str],
    pub schema: fn(&mut SchemaGenerator) -> schemars::Schema,
}

impl KeyList {
    pub const NONE: KeyList = KeyList { names: &[], schema: |_| schemars::Schema::default() };
}

/// Defines `Keys`, whose fields are all optional, and `Keys::LIST`.
macro_rules! keys {
    ($($(#[$attribute:meta])* $key:ident: $type:ty,)*) => {
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[allow(dead_code, reason = "a kind may leave some of its keys to a shared reader")]
        pub(in crate::faults) struct Keys { $($(#[$attribute])* pub $key: Option<$type>,)* }

        impl Keys {
            pub const LIST: crate::faults::reading::KeyList = crate::faults::reading::KeyList {
                names: &[$(stringify!($key)),*],
                schema: <Keys as schemars::JsonSchema>::json_schema,
            };
        }
    };
}

keys! {
    /// Its name in reports, call patterns and `shmfault ctl`. Default: its kind, numbered.
    id: Word,
    /// If false, it waits for `shmfault ctl`.
    #[schemars(with = "Option<bool>")]
    enabled: Word,

    /// Selects operations, such as "shmget" or "open".
    call: Many,
    /// Selects objects under /dev/shm by a glob. A leading `!` negates it.
    name: Word,
    /// Selects System V objects: a key, or "*".
    key: Word,
    /// Selects files outside /dev/shm by a glob on the absolute path.
    path: Word,
    /// Selects commands of shmctl and semctl, such as "IPC_RMID".
    cmd: Many,
    /// Selects calls that have all these flags, such as "O_CREAT".
    flags: Many,
    /// Selects calls of at least this size, such as "1MiB".
    min_size: Word,
    /// Selects processes by a glob on the executable's file name.
    exe: Word,
    /// Selects the processes of these steps.
    step: Many,

    /// Which matching calls it fires on: 2, "2..5", "3+", or "1+2" for every second from the first.
    when: Word,
    /// Whether `when` counts in the whole "run" (default), or in each "process" by itself.
    per: Word,
    /// The chance that it fires on a match, from 0 to 1.
    probability: Word,
    /// It fires only this long after the run began.
    after: Word,
    /// How often it must fire: a number, a range or "any". Default: "1+".
    fires: Word,
}

/// Stands for a `[[fault]]` in the schema of scenario files: the keys above, and those of every kind.
pub struct Schema;

impl JsonSchema for Schema {
    fn schema_name() -> Cow<'static, str> {
        "FaultTable".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        let mut properties_of = |keys: &KeyList| {
            let schema = (keys.schema)(generator);
            schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default()
        };
        let description = |key: &Value| key["description"].as_str().unwrap_or_default().to_owned();
        let mut all = properties_of(&Keys::LIST);
        for kind in KINDS {
            for (name, mut key) in properties_of(&kind.keys) {
                let earlier = all.get(&name).map(|it| description(it) + "\n").unwrap_or_default();
                key["description"] =
                    format!("{earlier}{}: {}", kind.name, description(&key)).into();
                all.insert(name, key);
            }
        }
        let kinds: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
        all.insert("kind".into(), json!({ "description": "What the fault does.", "enum": kinds }));
        schemars::json_schema!({
            "description": "One fault. `shmfault list faults` shows which keys each kind takes.",
            "type": "object",
            "properties": all,
            "required": ["kind"],
            "additionalProperties": false,
        })
    }
}
