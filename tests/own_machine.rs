//! `run` shares the user's machine and leaves their files. `test` gets a faithful one of its own.

mod settings;
mod support;

mod own_machine {
    mod files;
    mod neighbours;
    mod objects;
    mod process;
    mod throw_away;
}
