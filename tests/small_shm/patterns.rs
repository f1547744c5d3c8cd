//! Named ways of using a /dev/shm of 1,024 pages. tests/programs/use_room.c explains the scripts.

use super::comparison::{BUS, CAUGHT, CHILD_BUS, Comparison, FITS, NO_ROOM};

#[track_caller]
fn ends(script: &str, status: i32) {
    if let Some(comparison) = Comparison::new() {
        comparison.script_ends(script, status);
    }
}

/// With `N` as half the limit `script` fits, and with twice the limit it ends with `status`.
#[track_caller]
fn fits_or_ends(script: &str, status: i32) {
    if let Some(comparison) = Comparison::new() {
        comparison.script_ends(&script.replace('N', "512"), FITS);
        comparison.script_ends(&script.replace('N', "2048"), status);
    }
}

/// `script` after mapping a nameless, empty file of four times the limit.
fn sparse(script: &str) -> String {
    format!("open 0; unlink 0; size 0 4096; map shared 0 4096; {script}")
}

#[test]
fn filling_a_file() {
    fits_or_ends("open 0; size 0 N; map shared 0 N; touch up 0 0 N", BUS);
}

#[test]
fn filling_a_file_from_its_end() {
    fits_or_ends(&sparse("touch down 0 2048 N"), BUS);
}

#[test]
fn reading_untouched_pages() {
    fits_or_ends(&sparse("touch read 0 0 N"), BUS);
}

#[test]
fn filling_a_populated_mapping() {
    fits_or_ends("open 0; unlink 0; size 0 N; map populate 0 N; touch up 0 0 N", BUS);
}

#[test]
fn filling_a_private_mapping() {
    fits_or_ends("open 0; unlink 0; size 0 N; map private 0 N; touch up 0 0 N", BUS);
}

#[test]
fn filling_a_mapping_that_has_a_guard_page() {
    fits_or_ends(&sparse("protect none 0 4095 1; touch up 0 0 N"), BUS);
}

#[test]
fn opening_a_reservation_piece_by_piece() {
    let piece = |index| format!("protect write 0 {0} 256; touch up 0 {0} 256;", index * 256);
    for (pieces, status) in [(2, FITS), (8, BUS)] {
        let pieces: String = (0..pieces).map(piece).collect();
        ends(&format!("open 0; unlink 0; size 0 4096; map none 0 4096; {pieces}"), status);
    }
}

#[test]
fn touching_one_early_page_of_a_large_file() {
    ends(&sparse("touch up 0 2 1"), FITS);
}

#[test]
fn touching_the_last_page_of_a_large_file() {
    ends(&sparse("touch up 0 4095 1"), FITS);
}

#[test]
fn touching_scattered_pages() {
    ends(&sparse("touch up 0 0 4096 8"), FITS);
    ends(&sparse("touch up 0 0 4096 2"), BUS);
}

#[test]
fn touching_from_a_thread_that_blocks_all_signals() {
    fits_or_ends(&sparse("catch; block; thread touch up 0 0 N"), BUS);
}

#[test]
fn touching_with_a_handler_for_sigbus() {
    fits_or_ends(&sparse("catch; touch up 0 0 N"), CAUGHT);
}

#[test]
fn touching_from_a_child() {
    fits_or_ends(&sparse("fork touch up 0 0 N"), CHILD_BUS);
}

#[test]
fn a_large_file_keeps_its_size() {
    ends(&sparse("touch up 0 0 1; check-size 0 4096"), FITS);
}

#[test]
fn holes_give_their_room_back() {
    for how in ["madvise", "fallocate"] {
        let round = |first| format!("touch up 0 {first} 512; hole {how} 0 {first} 512;");
        ends(&sparse(&[0, 512, 1024, 1536].map(round).concat()), FITS);
    }
}

#[test]
fn a_hole_made_too_late_does_not_save_the_program() {
    ends(&sparse("touch up 0 0 1280; hole madvise 0 0 1280"), BUS);
}

#[test]
fn closing_the_file_too_late_does_not_save_the_program() {
    ends(&sparse("touch up 0 0 1280; close 0"), BUS);
}

#[test]
fn a_closed_file_gives_its_room_back() {
    ends(&sparse("touch up 0 0 768; close 0; open 1; put fallocate 1 0 768"), FITS);
}

#[test]
fn a_large_buffer_for_a_short_read_takes_no_room() {
    ends(&sparse("lend short-read 0 0 4096; open 1; put fallocate 1 0 512"), FITS);
}

#[test]
fn a_limit_that_is_reached_before_mapping_is_exact() {
    let full = "open 0; put fallocate 0 0 1024; open 1; size 1 1; map shared 1 1";
    ends(&format!("{full}; map shared 0 1024; touch up 0 0 1024"), FITS);
    ends(&format!("{full}; touch up 1 0 1"), BUS);
}

#[test]
fn room_that_is_freed_after_mapping_can_be_used() {
    let full = "open 0; put fallocate 0 0 1024; open 1; size 1 512; map shared 1 512";
    ends(&format!("{full}; size 0 0; touch up 1 0 512"), FITS);
}

#[test]
fn many_small_files() {
    fits_or_ends("many N", BUS);
}

macro_rules! each {
    ($module:ident, $test:expr, $($how:ident),*) => {
        mod $module {
            use super::*;
            $(
                #[test]
                fn $how() {
                    $test(stringify!($how));
                }
            )*
        }
    };
}

fn lends_an_untouched_page(how: &str) {
    ends(&sparse(&format!("lend {how} 0 2 1; lend {how} 0 4000 1")), FITS);
}

fn writes_a_file(how: &str) {
    fits_or_ends(&format!("open 0; put {how} 0 0 N; check-size 0 N; unlink 0"), NO_ROOM);
}

#[rustfmt::skip]
each!(an_untouched_page_serves, lends_an_untouched_page,
    read, pread, readv, write, writev, getrandom, futex, mlock);

#[rustfmt::skip]
each!(the_limit_stops, writes_a_file,
    write, pwrite, writev, pwritev, sendfile, splice, fwrite, fprintf, dprintf, fallocate);

#[test]
fn a_handler_that_comes_after_the_overflow_is_too_late() {
    let Some(comparison) = Comparison::new() else { return };
    let overflow =
        "open 0; put fallocate 0 0 1000; size 0 1100; map shared 0 1100; touch down 0 1000 100";
    comparison.script_ends(&format!("{overflow}; catch"), BUS);
    comparison.script_ends(&format!("catch; {overflow}"), CAUGHT);
}
