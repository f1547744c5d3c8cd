//! The load average.

use super::{Accounting, number};
use super::{Cpu, CpuMode};

impl Accounting {
    /// The averages over 1, 5 and 15 minutes, on a machine with this many `cpus`.
    pub fn load_average(&mut self, real: [f64; 3], faults: &[&Cpu], cpus: usize) -> [f64; 3] {
        let driven = faults.iter().fold(real, |shown, fault| match fault.mode {
            CpuMode::Load(load) => [load * cpus as f64; 3],
            CpuMode::Frozen => self.load_average.unwrap_or(shown),
            _ => shown,
        });
        self.load_average = Some(driven);
        faults.iter().fold(driven, |shown, fault| match fault.mode {
            CpuMode::Zero => [0.0; 3],
            CpuMode::Pin(value) => [value as f64; 3],
            _ => shown,
        })
    }

    /// The text of /proc/loadavg.
    pub fn proc_loadavg(&mut self, real: &[u8], faults: &[&Cpu], cpus: usize) -> Vec<u8> {
        let mut fields = real.splitn(4, |&byte| byte == b' ');
        let averages = [(); 3].map(|()| fields.next().and_then(number::<f64>));
        let ([Some(one), Some(five), Some(fifteen)], Some(rest)) = (averages, fields.next()) else {
            return real.to_vec();
        };
        let [one, five, fifteen] = self.load_average([one, five, fifteen], faults, cpus);
        [format!("{one:.2} {five:.2} {fifteen:.2} ").as_bytes(), rest].concat()
    }
}
