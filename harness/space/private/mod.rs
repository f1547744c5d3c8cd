//! A System V space and a /dev/shm of the run's own. Everything in them is the run's, and goes with
//! the namespaces.

mod ids;
mod namespaces;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::AtFlags;
use shmfault_engine::call::{Class, Object as Borrowed};

use self::ids::Ids;
pub use self::namespaces::{Namespaces, Setup, Sysctl};
use super::work::Work;
use super::{Attempt, Change, CleanUp, MOST_FILES, Space, object};
use crate::os::{shm_folder, system_v};
use crate::outcome::Object;

pub struct Private {
    work: Work,
    /// The machine's /dev/shm, which the run's own covers.
    machines_files: Option<OwnedFd>,
    /// The machine's System V objects when the run began.
    machines_objects: Vec<Borrowed<'static>>,
    ids: Ids,
    /// The POSIX queues that the run has opened. No call lists them.
    queues: BTreeSet<Vec<u8>>,
}

impl Private {
    /// To be called before the namespaces are entered.
    pub fn beside_the_machine(work: Work) -> Private {
        let of_class = |class: &Class| {
            let class = *class;
            system_v::all(class).map(move |status| class.object(status.key, status.id))
        };
        let machines_objects: Vec<_> = Class::ALL.iter().flat_map(of_class).collect();
        let folder = std::fs::File::open(shmfault_engine::call::SHM_FOLDER);
        Private {
            work,
            machines_files: folder.ok().map(OwnedFd::from),
            ids: Ids::avoiding(&machines_objects),
            machines_objects,
            queues: BTreeSet::new(),
        }
    }
}

impl Space for Private {
    fn is_foreign(&self, object: Borrowed) -> bool {
        matches!(object, Borrowed::Name(name) if self.work.holds(name))
    }

    fn has_inode(&self, _: u64) -> bool {
        true
    }

    fn hides(&self, object: Borrowed) -> bool {
        match (object, object.system_v()) {
            (Borrowed::Name(name), _) => self.machines_files.as_ref().is_some_and(|folder| {
                let name = OsStr::from_bytes(name);
                rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
            }),
            (_, Some((class, key, id))) => {
                let mut machines = self.machines_objects.iter().filter_map(Borrowed::system_v);
                machines.any(|it| it.0 == class && if id < 0 { it.1 == key } else { it.2 == id })
            }
            _ => false,
        }
    }

    fn before(&mut self, attempt: &Attempt) -> Change {
        match (attempt.call.object, attempt.call.object.system_v()) {
            _ if !attempt.call.may_create() => {}
            (Borrowed::NamedQueue(name), _) => {
                if self.queues.len() >= 1024 && self.queues.len().is_power_of_two() {
                    self.queues.retain(|name| object::find(Borrowed::NamedQueue(name)).is_some());
                }
                self.queues.insert(name.to_vec());
            }
            (_, Some((class, ..))) => self.ids.before_creating(class),
            _ => {}
        }
        Change::None
    }

    fn after(&mut self, attempt: &Attempt) {
        if let (Ok(_), Some((class, _, id))) = (attempt.result, attempt.call.object.system_v())
            && attempt.call.may_create()
        {
            self.ids.after_creating(class, id);
        }
    }

    fn adopt(&mut self, _: &[u8]) {}

    fn plant(
        &mut self,
        wanted: &Object,
        _: u64,
        create: &mut dyn FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let Some((class, key, _)) = wanted.borrowed().system_v() else { return create() };
        self.ids.before_creating(class);
        create()?;
        system_v::by_key(class, key).inspect(|id| self.ids.after_creating(class, *id));
        Ok(())
    }

    fn objects(&self) -> Vec<Object> {
        let names = shm_folder::names().into_iter().filter(|name| !self.work.holds(name));
        let mut objects: Vec<_> = names.map(Object::Name).collect();
        for class in Class::ALL.iter().copied() {
            objects.extend(system_v::all(class).map(|it| Object::from(class.object(0, it.id))));
        }
        let queues = self.queues.iter().filter_map(|name| object::find(Borrowed::NamedQueue(name)));
        objects.extend(queues);
        objects
    }

    fn remove(&self, object: &Object) -> io::Result<()> {
        object::remove(object, &|_| true)
    }

    fn is_overfull(&self, _: bool) -> bool {
        shm_folder::count().saturating_sub(self.work.kept.len()) > MOST_FILES
    }

    fn close(&mut self) -> Vec<Object> {
        self.objects()
    }

    fn clean_up(&self, _: &[Object]) -> CleanUp {
        CleanUp::default()
    }
}
