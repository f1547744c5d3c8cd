//! The one type for an object. The engine, which cannot allocate, has a borrowed twin of it.

use serde::{Deserialize, Serialize};
use shmfault_engine::call::Object as Borrowed;

use crate::text;

/// What a call acts on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "kebab-case")]
pub enum Object {
    /// Anonymous memory, or no object at all.
    None,
    /// Under /dev/shm. The folder itself is `.`.
    Name(Vec<u8>),
    /// Any other file.
    Path(Vec<u8>),
    /// `id` is -1 where the call named or found none.
    Segment {
        key: i32,
        id: i32,
    },
    Semaphores {
        key: i32,
        id: i32,
    },
    /// A System V message queue.
    Queue {
        key: i32,
        id: i32,
    },
    /// A POSIX message queue, without its leading `/`.
    NamedQueue(Vec<u8>),
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Object::None => f.write_str("no object"),
            Object::Name(name) => write!(f, "/dev/shm/{}", text::line(name)),
            Object::Path(path) => f.write_str(&text::line(path)),
            Object::Segment { key, id } => write!(f, "segment {id} (key {key:#x})"),
            Object::Semaphores { key, id } => write!(f, "semaphore set {id} (key {key:#x})"),
            Object::Queue { key, id } => write!(f, "message queue {id} (key {key:#x})"),
            Object::NamedQueue(name) => write!(f, "message queue /{}", text::line(name)),
        }
    }
}

impl From<Borrowed<'_>> for Object {
    fn from(object: Borrowed) -> Object {
        match object {
            Borrowed::None | Borrowed::Anonymous | Borrowed::Private => Object::None,
            Borrowed::Name(name) => Object::Name(name.to_vec()),
            Borrowed::Path(path) => Object::Path(path.to_vec()),
            Borrowed::Segment { key, id } => Object::Segment { key, id },
            Borrowed::Semaphores { key, id } => Object::Semaphores { key, id },
            Borrowed::Queue { key, id } => Object::Queue { key, id },
            Borrowed::NamedQueue(name) => Object::NamedQueue(name.to_vec()),
        }
    }
}

impl Object {
    pub(crate) fn borrowed(&self) -> Borrowed<'_> {
        match *self {
            Object::None => Borrowed::None,
            Object::Name(ref name) => Borrowed::Name(name),
            Object::Path(ref path) => Borrowed::Path(path),
            Object::Segment { key, id } => Borrowed::Segment { key, id },
            Object::Semaphores { key, id } => Borrowed::Semaphores { key, id },
            Object::Queue { key, id } => Borrowed::Queue { key, id },
            Object::NamedQueue(ref name) => Borrowed::NamedQueue(name),
        }
    }

    /// The form under which tables know it. A segment loses its key when it is marked for removal,
    /// so a System V object goes by its id alone.
    pub(crate) fn by_id(&self) -> Object {
        match self.borrowed().system_v() {
            Some((class, _, id)) => class.object(0, id).into(),
            None => self.clone(),
        }
    }

    /// The form that a lookup asks for, which has no id.
    pub(crate) fn by_key(&self) -> Object {
        match self.borrowed().system_v() {
            Some((class, key, _)) => class.object(key, -1).into(),
            None => self.clone(),
        }
    }

    /// As it displays, but with no id, for an object that may not exist.
    pub(crate) fn without_id(&self) -> String {
        match self {
            Object::Segment { key, .. } => format!("the segment with key {key:#x}"),
            Object::Semaphores { key, .. } => format!("the semaphore set with key {key:#x}"),
            Object::Queue { key, .. } => format!("the message queue with key {key:#x}"),
            other => other.to_string(),
        }
    }
}
