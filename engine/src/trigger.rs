//! Which of a fault's matching calls it fires on.

/// The ordinals `first`, `first + every`, ... up to `last`. The first matching call is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct When {
    pub first: u64,
    pub last: u64,
    pub every: u64,
}

impl When {
    pub const ALWAYS: When = When { first: 1, last: u64::MAX, every: 1 };

    pub fn includes(&self, ordinal: u64) -> bool {
        (self.first..=self.last).contains(&ordinal)
            && (self.every <= 1 || (ordinal - self.first).is_multiple_of(self.every))
    }
}

/// The only source of chance in a run: a function of seed, fault and ordinal, so that a seed
/// replays whichever process or thread makes the call. The mixing steps are SplitMix64's.
pub fn draw(seed: u64, fault: u64, ordinal: u64) -> u64 {
    let mix = |mut x: u64| {
        x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
        x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    };
    mix(mix(mix(seed) ^ fault) ^ ordinal)
}
