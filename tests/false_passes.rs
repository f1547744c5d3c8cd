//! Ways in which a run could pass although it did not test what it claims.

mod settings;
mod support;

mod false_passes {
    mod crashes;
    mod leftovers;
    mod silent_faults;
    mod unseen;
}
