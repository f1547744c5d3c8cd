use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::CpuMode::*;
use super::*;

const TAIL: &str = "intr 9 4 5\nctxt 641211\nbtime 1700000000\n";
const ME: Subject = Subject::Process(7);

fn fault(mode: CpuMode) -> Cpu {
    Cpu { mode, scopes: Vec::new(), field: None, cpu: None }
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Two CPUs, whose aggregate is a tick ahead of their sum unless all is zero.
fn stat(user: u64, idle: u64) -> String {
    let row = |user, idle| format!("{user} 0 0 {idle} 0 0 0 0 0 0\n");
    let (total, each) = (row(2 * user + user.min(1), 2 * idle), row(user, idle));
    format!("cpu  {total}cpu0 {each}cpu1 {each}{TAIL}")
}

fn pid_stat(name: &str, user: u64, system: u64) -> String {
    format!("7 ({name}) R 1 7 7 0 -1 0 1 0 0 0 {user} {system} 0 0 20 0 1 0 100 312 381\n")
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

/// The counters shown, the aggregate first.
fn read(model: &mut Accounting, real: &str, faults: &[&Cpu], now: u64) -> Vec<Vec<u64>> {
    let shown = model.proc_stat(real.as_bytes(), faults, ms(now));
    assert!(shown.starts_with(b"cpu  ") && shown.ends_with(TAIL.as_bytes()));
    let rows = lines(&shown).filter(|line| line.starts_with(b"cpu"));
    rows.map(|line| words(line).skip(1).map(|word| number(word).unwrap()).collect()).collect()
}

fn times(model: &mut Accounting, real: [u64; 2], faults: &[&Cpu], now: u64) -> [u128; 2] {
    let real = Times { user: ms(real[0]), system: ms(real[1]) };
    let shown = model.times(ME, real, faults, ms(1000), ms(now));
    [shown.user.as_millis(), shown.system.as_millis()]
}

#[test]
fn a_load_holds_since_boot_and_over_every_half_second() {
    let (mut model, load) = (Accounting::default(), fault(Load(0.75)));
    let mut before = vec![vec![0; 10]; 3];
    for sample in 0..50 {
        let rows = read(&mut model, &stat(0, 0), &[&load], 90_000 + sample * 503);
        for (row, before) in rows.iter().zip(&before) {
            let passed = row.iter().sum::<u64>() - before.iter().sum::<u64>();
            let busy = (row[0] - before[0]) as f64 / passed as f64;
            assert!((busy - 0.75).abs() < 0.02, "{busy}");
        }
        assert!((0..10).all(|column| rows[0][column] == rows[1][column] + rows[2][column]));
        before = rows;
    }
}

#[test]
fn loads_add_up_by_column_and_keep_to_their_cpu() {
    let steal = Cpu { field: Some(7), cpu: Some(1), ..fault(Load(0.25)) };
    let rows = read(&mut Accounting::default(), &stat(1, 2), &[&fault(Load(0.5)), &steal], 1000);
    assert_eq!(rows[1], [50, 0, 0, 50, 0, 0, 0, 0, 0, 0]);
    assert_eq!(rows[2], [50, 0, 0, 25, 0, 0, 0, 25, 0, 0]);
}

#[test]
fn phases_join_up() {
    let mut model = Accounting::default();
    let mut total =
        |user, faults: &[&Cpu], now| read(&mut model, &stat(user, 9), faults, now)[0][0];
    assert_eq!(total(10, &[], 1000), 21);
    assert_eq!(total(20, &[&fault(Frozen)], 2000), 21);
    assert_eq!(total(30, &[&fault(Load(1.0))], 3000), 221);
    assert_eq!(total(35, &[&fault(Zero)], 4000), 0);
    assert_eq!(total(40, &[], 5000), 241);
    assert_eq!(total(50, &[&fault(Backwards)], 6000), 239);
}

#[test]
fn backwards_keeps_falling_from_zero() {
    let (mut model, back) = (Accounting::default(), fault(Backwards));
    let mut sample = |now| {
        let times = times(&mut model, [0, 0], &[&back], now).map(|time| time as u64 / 10);
        [read(&mut model, &stat(0, 0), &[&back], now).concat(), times.to_vec()].concat()
    };
    let samples: Vec<_> = (0..1000).map(&mut sample).collect();
    assert!(samples.windows(2).all(|pair| pair[0].iter().zip(&pair[1]).all(|(a, b)| b < a)));
}

#[test]
fn pin_holds_every_line_or_one() {
    let idle = |pin: Cpu| {
        let rows = read(&mut Accounting::default(), &stat(1, 10), &[&pin], 0);
        rows.iter().map(|row| row[3]).collect::<Vec<_>>()
    };
    assert_eq!(idle(fault(Pin(u64::MAX))), [u64::MAX; 3]);
    assert_eq!(idle(Cpu { cpu: Some(1), ..fault(Pin(3)) }), [13, 10, 3]);
}

#[test]
fn an_offline_cpu_leaves_every_list() {
    let (last, second) = (fault(Offline), Cpu { cpu: Some(1), ..fault(Offline) });
    assert_eq!(text(cpus_online(b"0-4,7\n", &[&second, &last])), "0,2-4\n");
    assert_eq!(text(cpus_online(b"0\n", &[&last])), "0\n");
    let info = b"processor\t: 0\nfpu\t: a\n\nprocessor\t: 1\nfpu\t: b\n\nModel\t: c\n";
    assert_eq!(text(proc_cpuinfo(info, &[&last])), "processor\t: 0\nfpu\t: a\n\nModel\t: c\n");
    let mut model = Accounting::default();
    assert_eq!(read(&mut model, &stat(0, 10), &[], 0).len(), 3);
    let rows = read(&mut model, &stat(0, 15), &[&last], 50);
    assert_eq!((rows.len(), rows[0][3]), (2, 25));
}

#[test]
fn wide_pads_the_interrupts() {
    let shown = Accounting::default().proc_stat(stat(1, 1).as_bytes(), &[&fault(Wide(4))], ms(0));
    assert_eq!(text(shown), stat(1, 1).replace("9 4 5", "9 4 5 0 0"));
}

#[test]
fn uptime_has_the_idle_time_of_proc_stat() {
    let uptime = |faults: &[&Cpu]| {
        let (mut model, stat) = (Accounting::default(), stat(1, 4));
        text(model.proc_uptime(b"10.00 0.09\n", stat.as_bytes(), faults, ms(10_000)))
    };
    assert_eq!(uptime(&[]), "10.00 0.09\n");
    assert_eq!(uptime(&[&fault(Load(0.75))]), "10.00 5.00\n");
}

#[test]
fn the_load_average_follows_each_mode() {
    let mut model = Accounting::default();
    let mut shown =
        |faults: &[&Cpu]| text(model.proc_loadavg(b"0.28 1.30 0.10 3/9 5\n", faults, 2));
    assert_eq!(shown(&[]), "0.28 1.30 0.10 3/9 5\n");
    assert_eq!(shown(&[&fault(Load(0.75))]), "1.50 1.50 1.50 3/9 5\n");
    assert_eq!(shown(&[&fault(Frozen)]), "1.50 1.50 1.50 3/9 5\n");
    assert_eq!(shown(&[&fault(Pin(40))]), "40.00 40.00 40.00 3/9 5\n");
    assert_eq!(shown(&[&fault(Zero)]), "0.00 0.00 0.00 3/9 5\n");
}

#[test]
fn views_of_a_process_agree_whatever_their_granularity() {
    let mut model = Accounting::default();
    assert_eq!(times(&mut model, [58, 0], &[], 2000), [58, 0]);
    assert_eq!(times(&mut model, [30, 20], &[], 2000), [30, 20]);
    assert_eq!(times(&mut model, [99, 0], &[&fault(Frozen)], 3000), [38, 20]);
    assert_eq!(times(&mut model, [50, 40], &[], 3000), [38, 20]);
    assert_eq!(times(&mut model, [70, 49], &[], 4000), [38, 40]);
    assert_eq!(times(&mut model, [70, 49], &[&fault(Load(0.5))], 5000), [538, 40]);
    assert_eq!(times(&mut model, [70, 49], &[&fault(Pin(7))], 5000), [70, 0]);
}

#[test]
fn a_reused_id_starts_afresh() {
    let mut model = Accounting::default();
    assert_eq!(times(&mut model, [0, 0], &[&fault(Load(1.0))], 3000), [2000, 0]);
    assert_eq!(model.times(ME, Times::default(), &[], ms(4000), ms(5000)), Times::default());
}

fn faults(mode: impl Strategy<Value = CpuMode>) -> impl Strategy<Value = Vec<Cpu>> {
    let one = (mode, prop::option::of(0..10usize), prop::option::of(0..3usize));
    prop::collection::vec(
        one.prop_map(|(mode, field, cpu)| Cpu { field, cpu, ..fault(mode) }),
        0..3,
    )
}

fn forward_mode() -> impl Strategy<Value = CpuMode> {
    prop_oneof![Just(Frozen), (0.0..=1.0).prop_map(Load)]
}

fn any_mode() -> impl Strategy<Value = CpuMode> {
    let plain = prop::sample::select(&[Zero, Backwards, Offline, Wide(2), Pin(u64::MAX)][..]);
    prop_oneof![forward_mode(), plain]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_causes_a_panic(
        samples in prop::collection::vec((
            "(?s)((cpu[01]?|intr|processor :|1 \\(.\\) R|0-)( (0|7|18446744073709551615)){0,22}\n|.){0,6}",
            faults(any_mode()),
            any::<u64>(),
        ), 1..5),
    ) {
        let mut model = Accounting::default();
        for (real, faults, now) in &samples {
            let (real, faults, now) = (real.as_bytes(), Vec::from_iter(faults), ms(*now));
            prop_assert!(lines(&model.proc_stat(real, &faults, now)).count() <= lines(real).count());
            model.proc_uptime(real, real, &faults, now);
            model.proc_loadavg(real, &faults, 2);
            model.proc_pid_stat(ME, real, &faults, now);
            cpus_online(real, &faults);
            proc_cpuinfo(real, &faults);
        }
    }

    #[test]
    fn text_is_real_until_a_fault_fires_and_then_keeps_its_format(
        readings in prop::collection::vec((0..1u64 << 32, 0..1u64 << 32), 1..5),
        name in "[ a()\n]{0,15}",
        faults in faults(any_mode()),
    ) {
        let mut model = Accounting::default();
        for &(a, b) in &readings {
            prop_assert_eq!(text(model.proc_stat(stat(a, b).as_bytes(), &[], ms(9))), stat(a, b));
            let real = pid_stat(&name, a, b);
            prop_assert_eq!(text(model.proc_pid_stat(ME, real.as_bytes(), &[], ms(9))), real);
        }
        let faults = Vec::from_iter(&faults);
        prop_assert!(read(&mut model, &stat(1, 1), &faults, 99).iter().all(|row| row.len() == 10));
        let shown = model.proc_pid_stat(ME, pid_stat(&name, 1, 1).as_bytes(), &faults, ms(99));
        let back: Vec<&[u8]> = words(&shown).collect();
        let [user, system] = [11, 10].map(|from_end| number(back[back.len() - from_end]).unwrap());
        prop_assert_eq!(text(shown), pid_stat(&name, user, system));
    }

    #[test]
    fn counters_never_fall_from_one_phase_to_the_next(
        phases in prop::collection::vec((0..300u64, 0..3usize, faults(forward_mode())), 1..20),
    ) {
        let (mut model, mut now, mut before) = (Accounting::default(), 1000, Vec::new());
        times(&mut model, [0, 0], &[&fault(Frozen)], now);
        for (passed, view, faults) in &phases {
            now += passed;
            let (user, system, faults) = (now / 3, now / 7, Vec::from_iter(faults));
            let real = [[user + system, 0], [user, system], [user / 10 * 10, system / 10 * 10]];
            let mut shown = read(&mut model, &stat(user, system), &faults, now).concat();
            shown.extend(times(&mut model, real[*view], &faults, now).map(|time| time as u64));
            prop_assert!(before.iter().zip(&shown).all(|(before, shown)| before <= shown));
            before = shown;
        }
    }
}
