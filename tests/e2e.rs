//! The core, end to end: real programs under the real binary.

mod support;

#[test]
fn a_throw_away_machine_runs_a_target_as_each_user() {
    let Some(program) = support::c_program("cc", &["empty.c"]) else { return };
    for machine in support::Machine::for_each_user() {
        machine.install("empty", &program);
        for isolation in machine.isolations() {
            machine.run(&format!("shmfault run --isolation {isolation} empty")).exits(0);
        }
        assert_eq!(machine.run("id -u").stdout == "0\n", machine.is_root());
    }
}
