//! Seeded versions of the fuzz targets whose parsers have no other property test.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use shmfault_shim::program::Program;

const BYTES: &[u8] = b"ssshhm\x00\x01\x80\xff*?[]!-\\";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn fast_searches_agree_with_plain_ones(
        pattern in vec(select(BYTES), 0..12),
        name in vec(select(BYTES), 0..40),
    ) {
        super::plain::assert_alike(&pattern, &name);
    }

    #[test]
    fn a_damaged_program_is_read_without_a_panic(
        changes in vec((4..128usize, select(&[0u8, 1, 0x7f, 0xff][..])), 0..12),
        len in 128..2000usize,
    ) {
        let mut bytes = std::fs::read("/bin/true").unwrap();
        let machine = bytes[18..20].to_vec();
        changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes[..len]).unwrap();
        let kind = Program::at(&CString::new(file.path().as_os_str().as_bytes()).unwrap());
        let is_foreign = bytes[libc::EI_CLASS] != libc::ELFCLASS64 || bytes[18..20] != machine;
        prop_assert_eq!(kind == Program::Foreign, is_foreign);
    }
}
