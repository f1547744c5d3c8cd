//! The tool under load and bad input. The tests are short unless SHMFAULT_STRESS=full is set.

mod support;

#[path = "stress"]
mod stress {
    mod arguments;
    mod churn;
    mod counts;
    mod guards;
    mod limits;
    mod parsers;
    mod plain;
    mod state;
    mod transparency;
}
