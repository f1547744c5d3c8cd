//! `cpu`: each mode, in each scope and by every view.

use super::cases::{case, check};

const NUMBERS: &str = "[0-9. ]+";

#[test]
#[rustfmt::skip]
fn the_system_counters_do_what_the_mode_says() {
    check(&[
        case("cpu mode=unavailable", "ticks all", NUMBERS, "ENOENT"),
        case("cpu mode=unavailable errno=EACCES", "ticks all", NUMBERS, "EACCES"),
        case("cpu mode=frozen", "trend all", "up", "still"),
        case("cpu mode=frozen cpu=0", "trend all cpu0", "up", "still"),
        case("cpu mode=frozen when=1..11", "trend all; trend all", "up up", "still up"),
        case("cpu mode=zero", "ticks all; ticks all cpu0", "[1-9][0-9]* [1-9][0-9]*", "0 0"),
        case("cpu mode=zero field=user", "ticks user; ticks system", NUMBERS, "0 [1-9][0-9]*"),
        case("cpu mode=backwards", "trend all", "up", "down"),
        case("cpu mode=backwards field=steal", "trend steal", "up|still", "down"),
        case("cpu mode=load load=0.75", "share user; share idle; trend user", "[0-9. ]+(up|still)", "75.0 25.0 up"),
        case("cpu load=0.4 field=steal", "share steal; share idle", NUMBERS, "40.0 60.0"),
        case("cpu mode=pin value=4294967297 field=idle cpu=0", "ticks idle cpu0; trend idle cpu0", "[0-9]+ (up|still)", "4294967297 still"),
        case("cpu mode=offline", "missing", "0 0", "1 1"),
        case("cpu mode=offline cpu=0", "ticks all cpu0", NUMBERS, "ENOENT"),
        case("cpu mode=wide", "interrupts", NUMBERS, "40000"),
        case("cpu mode=wide value=50000", "interrupts; trend all", "[0-9]+ up", "50000 up"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_read_of_the_uptime_alone_fires_a_fault_that_changes_it() {
    check(&[
        case("cpu mode=zero", "cat /proc/uptime", NUMBERS, "[0-9.]+ 0.00"),
        case("cpu mode=unavailable", "cat /proc/uptime", NUMBERS, "[0-9. ]+ exit-123"),
    ]);
}

#[test]
#[rustfmt::skip]
fn every_view_of_the_load_average_agrees() {
    check(&[
        case("cpu scope=loadavg mode=pin value=123", "loadavg", NUMBERS, "123.00 123.00 123.00"),
        case("cpu scope=loadavg mode=load load=0.5 & cpu mode=zero", "loadavg each; ticks all", NUMBERS, "0.50 0.50 0.50 0"),
        case("cpu scope=loadavg,system mode=zero", "loadavg; ticks all", NUMBERS, "0.00 0.00 0.00 0"),
        case("@gvisor-legacy", "loadavg; ticks all", NUMBERS, "0.00 0.00 0.00 0"),
        case("cpu scope=loadavg mode=unavailable", "loadavg", NUMBERS, "none none ENOSYS"),
    ]);
}

#[test]
#[rustfmt::skip]
fn every_view_of_a_process_or_thread_agrees() {
    check(&[
        case("cpu scope=process mode=pin value=1234", "spent process; spent thread", NUMBERS, "(1234 ){5}[0-9]{1,2} [0-9]{1,2} [0-9]{1,2}"),
        case("cpu scope=thread mode=pin value=1234", "spent thread; spent process", NUMBERS, "1234 1234 1234( [0-9]{1,2}){5}"),
        case("cpu scope=process,thread mode=zero", "burn; spent process; spent thread", NUMBERS, "0( 0){7}"),
        case("cpu scope=process mode=frozen", "spending process", "up( up){4}", "still( still){4}"),
        case("cpu scope=thread mode=backwards", "spending thread", "up up up", "down down down"),
        case("cpu scope=process mode=load load=1", "spending process idle", "still( still){4}", "up( up){4}"),
        // When the kernel refuses `times`, libc hides that from its caller.
        case("cpu scope=process mode=unavailable", "spent process", NUMBERS, "-1 -1 -1 (-1|0) -1"),
    ]);
}
