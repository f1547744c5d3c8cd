//! Text from /proc. NULs part the readings, and the first byte of each picks its faults and its time.
#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "these modules are private, so they are built in whole"
)]

#[path = "../../harness/faults/kinds/cpu/model/mod.rs"]
mod cpu;
#[path = "../../harness/os/maps.rs"]
mod maps;

use std::time::Duration;

use cpu::Cpu;
use cpu::CpuMode::*;
use shmfault::outcome;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let modes = [Frozen, Zero, Backwards, Load(0.3), Load(1.0), Pin(u64::MAX), Offline, Wide(9)];
    let (mut model, mut now) = (cpu::Accounting::default(), Duration::ZERO);
    for (choice, text) in bytes.split(|byte| *byte == 0).filter_map(<[u8]>::split_first) {
        let is_set = |bit: u8| choice >> bit & 1 != 0;
        let fault = Cpu {
            mode: modes[usize::from(choice & 7)],
            scopes: Vec::new(),
            field: is_set(3).then_some(2),
            cpu: is_set(4).then_some(1),
        };
        let faults = if is_set(5) { vec![&fault] } else { Vec::new() };
        now += Duration::from_millis(1 << (choice >> 6 << 3));
        model.proc_stat(text, &faults, now);
        model.proc_uptime(b"12.50 20.00\n", text, &faults, now);
        model.proc_uptime(text, b"cpu  1 0 0 1 0 0 0 0 0 0\n", &faults, now);
        model.proc_loadavg(text, &faults, 2);
        model.proc_pid_stat(cpu::Subject::Process(7), text, &faults, now);
        cpu::cpus_online(text, &faults);
        cpu::proc_cpuinfo(text, &faults);
        maps::shared(text).for_each(|mapping| _ = mapping.base());
    }
});
