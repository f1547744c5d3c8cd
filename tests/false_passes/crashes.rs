//! A crash of any process counts. tests/programs/workers.c explains the arguments.

use crate::settings::{in_each_setting, never_says, with_each_build};
use crate::support::installed;

const SMALL: &str = "[[fault]]\nkind = 'limit'\nshm_size = '1MiB'";
const TRUNCATE: &str = "[[fault]]\nkind = 'truncate'";

/// The status of `test` on a step that runs the workers, with each of these expectations.
fn judged(faults: &str, arguments: &str, statuses: &[(&str, i32)]) {
    with_each_build("workers.c", |setting, build| {
        for (expect, status) in statuses {
            let scenario = format!("{faults}\n[[step]]\nrun = '{build} {arguments}'\n{expect}");
            setting.test("", &scenario).exits(*status);
        }
    });
}

#[test]
fn a_workers_sigbus_fails_the_scenario() {
    with_each_build("workers.c", |setting, build| {
        let step = |word| format!("[[step]]\nrun = '{build} 1 fill 0'\nexpect.stdout = '{word}'");
        setting.test("", &step("finished")).exits(0);
        for fault in [SMALL, TRUNCATE] {
            setting.test("", &format!("{fault}\n{}", step("died"))).exits(1).says("SIGBUS");
        }
    });
}

#[test]
fn a_python_workers_sigbus_fails_the_scenario() {
    let program = "import mmap, multiprocessing
def fill():
    with open('/dev/shm/work', 'w+b') as file:
        file.truncate(2 << 20)
        mmap.mmap(file.fileno(), 0).write(bytes(2 << 20))
worker = multiprocessing.get_context('fork').Process(target=fill)
worker.start()
worker.join()
";
    in_each_setting(|setting| {
        if installed("python3") {
            setting.machine.write("job.py", program);
            let step = "[[step]]\nrun = 'python3 job.py'";
            setting.test("", step).exits(0);
            setting.test("", &format!("{SMALL}\n{step}")).exits(1).says("SIGBUS");
        }
    });
}

#[test]
fn each_signal_of_a_crash_counts() {
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE] {
        judged("", &format!("1 {signal} 0"), &[("", 1)]);
    }
}

#[test]
fn a_death_by_another_signal_is_no_crash() {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        judged("", &format!("1 {signal} 0"), &[("", 0)]);
    }
}

#[test]
fn crashes_can_be_a_number() {
    let statuses =
        [("expect.crashes = 2", 0), ("expect.crashes = 1", 1), ("expect.crashes = 3", 1)];
    judged(TRUNCATE, "2 fill 0", &statuses);
}

#[test]
fn crashes_can_be_a_range() {
    judged(TRUNCATE, "2 fill 0", &[("expect.crashes = '1..2'", 0), ("expect.crashes = '3..5'", 1)]);
}

#[test]
fn crashes_can_be_any() {
    judged(TRUNCATE, "2 fill 0", &[("expect.crashes = 'any'", 0)]);
    judged("", "2 fill 0", &[("expect.crashes = 'any'", 0)]);
}

#[test]
fn a_crash_that_is_expected_must_happen() {
    judged("", "1 fill 0", &[("expect.crashes = 0", 0), ("expect.crashes = 1", 1)]);
}

#[test]
fn a_death_by_a_signal_fault_is_no_crash() {
    let fault = "[[fault]]\nkind = 'signal'\ncall = 'ftruncate'\nsignal = 'SEGV'";
    judged(fault, "1 fill 0", &[("expect.stdout = 'died'", 0), ("expect.crashes = 1", 1)]);
}

#[test]
fn a_step_that_names_an_exit_may_have_crashes() {
    let statuses = [("expect.exit = 3", 0), ("expect.exit = 3\nexpect.crashes = 0", 1)];
    judged(TRUNCATE, "1 fill 3", &statuses);
}

#[test]
fn a_step_that_names_a_signal_may_have_crashes() {
    let ending = format!("1 fill -{}", libc::SIGABRT);
    // The step's own death is not among those of its other processes.
    let statuses = [
        ("expect.signal = 'ABRT'", 0),
        ("expect.signal = 'ABRT'\nexpect.crashes = 1", 0),
        ("expect.signal = 'ABRT'\nexpect.crashes = 0", 1),
    ];
    judged(TRUNCATE, &ending, &statuses);
}

#[test]
fn a_step_that_names_no_particular_failure_may_not_have_crashes() {
    judged("", "1 fill 3", &[("expect.exit = 'nonzero'", 0)]);
    judged(TRUNCATE, "1 fill 3", &[("expect.exit = 'nonzero'", 1), ("expect.exit = 'any'", 1)]);
    judged(TRUNCATE, "1 fill 0", &[("expect.exit = 0", 1)]);
}

#[test]
fn a_crash_that_is_allowed_is_still_reported() {
    with_each_build("workers.c", |setting, build| {
        let step = format!("[[step]]\nrun = '{build} 1 fill 3'\nexpect.exit = 3");
        never_says(setting.test("", &step).exits(0), "SIGBUS");
        setting.test("", &format!("{TRUNCATE}\n{step}")).exits(0).says("SIGBUS");
    });
}

#[test]
fn the_summary_of_run_names_each_crashed_process() {
    with_each_build("workers.c", |setting, build| {
        never_says(setting.run(&format!("shmfault run {build} 2 fill 0")).exits(0), "SIGBUS");
        let ran = setting.run(&format!("shmfault run --fault truncate {build} 2 fill 0"));
        let pids = Vec::from_iter(ran.stdout.lines().filter_map(|line| line.strip_suffix(" died")));
        assert_eq!(pids.len(), 2, "{ran}");
        ran.exits(0).complains("SIGBUS").complains(build).complains(pids[0]).complains(pids[1]);
    });
}
