//! `shmfault schema`.

use crate::console;
use crate::exit::Exit;

pub fn execute() -> Exit {
    console::print(format!("{:#}\n", shmfault::scenario::schema()))
}
