//! One glob for a name that changes from call to call, or from run to run.

/// A number as long as this may be a time, which two quick runs agree on and a later one does not.
const LONG_NUMBER: usize = 8;

/// A glob that matches all of `names`, and what the program is likely to choose next time.
pub fn glob(names: &[&[u8]]) -> Option<String> {
    let first = *names.first()?;
    if names.iter().all(|name| *name == first) {
        return Some(spell(first));
    }
    let shortest = names.iter().map(|name| name.len()).min()?;
    let agree = |byte: &dyn Fn(&[u8]) -> u8| names.iter().all(|name| byte(name) == byte(first));
    let head = (0..shortest).take_while(|at| agree(&|name| name[*at])).count();
    let tail = (1..=shortest - head).take_while(|at| agree(&|name| name[name.len() - at])).count();
    // Neighbours of the part that changed may have agreed by chance.
    let has_letters =
        names.iter().any(|name| name[head..name.len() - tail].iter().any(u8::is_ascii_alphabetic));
    let is_alike = |byte: &&u8| byte.is_ascii_digit() || has_letters && byte.is_ascii_alphabetic();
    let (head, tail) = (&first[..head], &first[first.len() - tail..]);
    let head = &head[..head.len() - head.iter().rev().take_while(is_alike).count()];
    let tail = &tail[tail.iter().take_while(is_alike).count()..];
    Some(format!("{}*{}", spell(head), spell(tail)))
}

/// Bytes that mean something in a glob or a list, or cannot be printed, become `?`.
fn spell(name: &[u8]) -> String {
    let mut glob = String::new();
    for run in name.chunk_by(|left, right| left.is_ascii_digit() && right.is_ascii_digit()) {
        match *run {
            _ if run.len() >= LONG_NUMBER => glob.push('*'),
            [byte] if !byte.is_ascii_graphic() || b"*[\\!,".contains(&byte) => glob.push('?'),
            _ => glob.extend(run.iter().copied().map(char::from)),
        }
    }
    glob
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::glob;

    #[test]
    fn what_may_have_agreed_by_chance_is_left_open() {
        for (names, expected) in [
            (["cache.v2", "cache.v2"], "cache.v2"),
            (["job1234.lock", "job1244.lock"], "job*.lock"),
            (["psm_a1f3", "psm_a9c3"], "psm_*"),
            (["run-1700000000", "run-1700000000"], "run-*"),
            (["!a*", "!a*"], "?a?"),
        ] {
            assert_eq!(glob(&names.map(str::as_bytes)).unwrap(), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_glob_matches_every_name(names in prop::collection::vec("[a1é*?\\[\\\\. ]{1,12}", 1..4)) {
            let names: Vec<_> = names.iter().map(String::as_bytes).collect();
            let glob = glob(&names).unwrap();
            for name in names {
                prop_assert!(shmfault_engine::glob::matches(glob.as_bytes(), name), "{glob}");
            }
        }
    }
}
