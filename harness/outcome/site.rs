//! Where in a program its calls were made.

use serde::{Deserialize, Serialize};

use super::{Call, Object};

/// The calls of one kind that a step made from one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub first: Call,
    pub count: u64,
    /// The largest size that one of the calls gave.
    pub size: u64,
    /// The first few objects.
    pub objects: Vec<Object>,
    /// How many others existed when the object was made, up to a few. A failure has more to clean
    /// up the more there are, so a loop that piles up objects has several sites.
    pub elders: usize,
    /// Whether a fault fired on one of the calls.
    pub is_faulted: bool,
    /// The step's earlier sites of this operation, by index, with their counts at the first call.
    pub earlier: Vec<(usize, u64)>,
    /// Innermost first. Empty where it cannot be told, as under musl.
    pub stack: Vec<Frame>,
}

/// One caller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The file name of the program or library.
    pub module: String,
    pub offset: u64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Site {
    /// How many sites a run keeps.
    pub const MOST: usize = 1024;
    /// How many callers tell sites apart. More would let a recursion multiply them.
    pub const DEPTH: usize = 6;
}
