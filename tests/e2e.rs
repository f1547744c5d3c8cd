//! The core, end to end: real programs under the real binary, each test on a throw-away machine.

mod support;

mod e2e {
    mod cases;
    mod cleanup;
    mod cpu;
    mod faults;
    mod leaks;
    mod objects;
    mod reach;
    mod selection;
    mod small_machine;
    mod steps;
    mod symbols;
    mod targets;
    mod transparency;
    mod verdicts;
}
