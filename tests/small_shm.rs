//! A small /dev/shm without namespaces: a program that stays within the limit cannot tell, and one
//! that goes beyond it never passes unharmed.

mod settings;
mod support;

mod small_shm {
    mod comparison;
    mod counts;
    mod patterns;
    mod random;
    mod runtimes;
}
