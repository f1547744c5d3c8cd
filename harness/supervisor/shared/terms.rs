//! What a member asks of a machine, and whether a running one can give it.

use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use shmfault_engine::call::SHM_FOLDER;

use super::address;
use crate::options::Backend;
use crate::space::work::Work;
use crate::supervisor::job::Job;
use crate::text;

/// In these MPICH's and Open MPI's launchers say how many ranks they start on this computer.
const RANK_COUNTS: [&str; 2] = ["MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"];
const FAULTS_NAMED: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct Terms {
    version: String,
    /// The pid namespace, and the device of /dev/shm.
    surroundings: (u64, u64),
    /// Their words, sorted.
    faults: Vec<String>,
    seed: Option<u64>,
    backend: Backend,
    fault_existing: bool,
    work: Work,
    /// The member's `shmfault run`.
    pub wrapper: i32,
    /// How many members are being started together, as far as is known.
    pub party: usize,
}

impl Terms {
    pub fn of(job: &Job) -> Terms {
        let mut faults: Vec<_> =
            job.scenario.faults.iter().map(|it| it.words().to_owned()).collect();
        faults.sort();
        let device = std::fs::metadata(SHM_FOLDER).map_or(0, |status| status.dev());
        let party = RANK_COUNTS.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
        Terms {
            version: env!("CARGO_PKG_VERSION").into(),
            surroundings: (address::namespace("pid"), device),
            faults,
            seed: job.options.seed,
            backend: job.options.backend,
            fault_existing: job.options.fault_existing,
            work: job.work.clone(),
            wrapper: std::os::unix::process::parent_id() as i32,
            party: party.unwrap_or(1),
        }
    }

    /// Why the machine that runs `job` cannot meet these terms. What they leave open is no obstacle.
    pub fn obstacle(&self, job: &Job) -> Option<String> {
        let machine = Terms::of(job);
        let is_work_kept = self.work.kept.iter().all(|entry| machine.work.holds(entry))
            && (machine.work.is_at_top || !self.work.is_at_top);
        Some(if self.version != machine.version {
            format!("it is run by shmfault {}", machine.version)
        } else if self.surroundings != machine.surroundings {
            format!("it has another {SHM_FOLDER} or another pid namespace")
        } else if !self.faults.is_empty() && self.faults != machine.faults {
            let quoted = |words: &String| format!("`{}`", text::cut(&text::line(words), 200));
            match text::some_of(machine.faults.iter().map(quoted), FAULTS_NAMED) {
                _ if machine.faults.is_empty() => {
                    "it has no faults. Give them to its first member".into()
                }
                faults => format!("it has different faults: {faults}. Give the same, or none"),
            }
        } else if self.seed.is_some_and(|seed| seed != job.seed) {
            format!("its seed is {}. Give the same, or none", job.seed)
        } else if self.backend != Backend::Auto && self.backend != machine.backend {
            "it has another `--backend`. Give the same, or none".into()
        } else if self.fault_existing && !machine.fault_existing {
            "it was started without `--fault-existing`".into()
        } else if !is_work_kept {
            format!(
                "this command works under {SHM_FOLDER}, where only the first member's work is safe from faults"
            )
        } else {
            return None;
        })
    }
}
