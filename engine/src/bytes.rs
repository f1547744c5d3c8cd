//! Searches in short names, a word at a time. They are on every hooked call's path, where a call
//! into libc or a loop over bytes would be most of the cost.

const WORD: usize = size_of::<u64>();
const ONES: u64 = u64::MAX / 255;

/// The bytes from `at` on, which must be at least a word.
#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    match bytes.get(at..) {
        Some(&[a, b, c, d, e, f, g, h, ..]) => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => 0,
    }
}

/// Whether `test` holds at any offset of a word in `len` bytes, which are at least a word. Words
/// begin every `stride` bytes, and the last one ends with the bytes.
#[inline(always)]
fn any_word(len: usize, stride: usize, mut test: impl FnMut(usize) -> bool) -> bool {
    let (mut at, last) = (0, len - WORD);
    while at < last {
        if test(at) {
            return true;
        }
        at += stride;
    }
    test(last)
}

#[inline(always)]
fn has_zero_byte(word: u64) -> bool {
    word.wrapping_sub(ONES) & !word & (ONES << 7) != 0
}

#[inline(always)]
fn unlike(word: u64, byte: u8) -> u64 {
    word ^ (ONES * u64::from(byte))
}

#[inline(always)]
pub fn contains(bytes: &[u8], byte: u8) -> bool {
    if bytes.len() < WORD {
        return bytes.iter().fold(false, |found, other| found | (*other == byte));
    }
    any_word(
        bytes.len(),
        WORD,
        #[inline(always)]
        |at| has_zero_byte(unlike(word_at(bytes, at), byte)),
    )
}

/// Whether `bytes` holds these three in a row, none of which is zero.
#[inline(always)]
pub fn contains_three(bytes: &[u8], [first, second, third]: [u8; 3]) -> bool {
    if bytes.len() < WORD {
        return bytes
            .windows(3)
            .any(|three| matches!(three, [a, b, c] if (*a, *b, *c) == (first, second, third)));
    }
    any_word(
        bytes.len(),
        WORD - 2,
        #[inline(always)]
        |at| {
            let word = word_at(bytes, at);
            has_zero_byte(
                unlike(word, first) | unlike(word >> 8, second) | unlike(word >> 16, third),
            )
        },
    )
}

#[inline(always)]
pub fn strip_prefix<'a>(bytes: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = bytes.split_at_checked(prefix.len())?;
    let differs = if prefix.len() < WORD {
        start.iter().zip(prefix).any(|(left, right)| left != right)
    } else {
        any_word(
            prefix.len(),
            WORD,
            #[inline(always)]
            |at| word_at(start, at) != word_at(prefix, at),
        )
    };
    (!differs).then_some(rest)
}

/// Mixes `bytes` into a number.
#[inline(always)]
pub fn hash(bytes: &[u8]) -> u64 {
    let mut hash = bytes.len() as u64;
    if bytes.len() < WORD {
        return mix(hash, bytes.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)));
    }
    any_word(
        bytes.len(),
        WORD,
        #[inline(always)]
        |at| {
            hash = mix(hash, word_at(bytes, at));
            false
        },
    );
    hash
}

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash.wrapping_mul(ONES) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

/// Copies as much as fits, and says how much that was.
pub fn copy(to: &mut [u8], from: &[u8]) -> usize {
    let len = to.len().min(from.len());
    to[..len].copy_from_slice(&from[..len]);
    len
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}
