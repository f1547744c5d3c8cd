//! The faults that plant, share or damage real objects.

use super::cases::{case, check};

#[test]
#[rustfmt::skip]
fn a_stale_file_is_there_first() {
    check(&[
        case("stale name=e2e.a", "list; open e2e.a cx; unlink e2e.a; ?open e2e.a cx", "ok", "e2e.a EEXIST ok"),
        case("stale name=e2e.*", "list; open e2e.a cx; open e2e.b cx; unlink e2e.a; ?open e2e.a cx", "ok", "EEXIST EEXIST ok"),
        case("stale name=e2e.*", "?unlink e2e.a; ?open e2e.a cx", "ENOENT ok", "ok ok"),
        case("stale name=e2e.* when=2", "?open e2e.a cx; ?open e2e.b cx; ?open e2e.c cx", "ok ok ok", "ok EEXIST ok"),
        case("stale name=e2e.a", "open e2e.a c; fstat pages; fstat mode; fstat owner", "0 100600 mine", "1 100600 mine"),
        case("stale name=e2e.a size=0", "?open e2e.a cx; open e2e.a; fstat size", "ok 0", "EEXIST 0"),
        case("stale name=e2e.a size=100 fill=0xab mode=0640", "open e2e.a c; fstat size; fstat mode; fallocate 1p; mmap 1p; peek 99; peek 100", "0 100600 00 00", "100 100640 ab 00"),
        case("stale name=e2e.a fill=garbage", "open e2e.a c; fallocate 1p; mmap 1p; dump", "0{16}", "0*[1-9a-f].*"),
        case("stale name=e2e.a fill=zero", "open e2e.a c; fstat pages; fallocate 1p; mmap 1p; dump", "0 0{16}", "1 0{16}"),
        case("stale name=e2e.a bytes=64:01ff,2:07", "open e2e.a c; fallocate 1p; mmap 1p; peek 0; peek 2; peek 65", "00 00 00", "00 07 ff"),
        case("stale name=e2e.a from=/etc/passwd", "cat /dev/shm/e2e.a", "ENOENT", ".*root:.*"),
        case("stale name=e2e.a owner=other", "fstat owner e2e.a", "ENOENT", "other"),
        case("stale name=e2e.a owner=other", "open e2e.a c; unlink e2e.a", "", "EACCES EACCES").not_as_root(),
        case("stale name=e2e.a owner=other mode=0644", "?open e2e.a r; ?open e2e.a c", "ENOENT ok", "ok EACCES").not_as_root(),
        case("stale name=*", "sem-open e2e.a cx; sem-unlink e2e.a; ?sem-open e2e.a cx", "ok", "EEXIST ok"),
        case("stale name=e2e.XXXXX?", "?mkstemp", "ok", "ok exit-123"),
        case("stale name=sem.e2e.a fill=zero", "sem-open e2e.a cx; sem-unlink e2e.a; ?sem-open e2e.a cx", "ok", "EEXIST ok"),
        case("stale name=sem.e2e.? fill=zero", "sem-open e2e.a cx; sem-unlink e2e.a; ?sem-open e2e.a cx", "ok", "EEXIST ok"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_stale_segment_or_set_is_there_first() {
    check(&[
        case("stale key=0xe2e1", "shmget 0xe2e1 3p cx; shmget 0xe2e1 3p; rmid; ?shmget 0xe2e1 3p cx", "ok", "EEXIST ok"),
        case("stale key=*", "shmget 0xe2e1 3p cx; shmget 0xe2e1 0; views pages; ?shmget 0 1p", "3 ok", "EEXIST 3 ok"),
        case("stale key=0xe2e1", "shmget 0xe2e1 1p c; views creator; views nattch; views owner; stat last", "me 0 mine nobody", "dead 0 mine dead"),
        case("stale key=0xe2e1 size=100", "?shmget 0xe2e1 200 c", "ok", "EINVAL"),
        case("stale key=0xe2e1 fill=7 bytes=1:08 mode=0660", "shmget 0xe2e1 1p c; shmat; peek 0; peek 1; views mode", "00 00 600", "07 08 660"),
        case("stale key=0xe2e1 owner=other mode=0666", "shmget 0xe2e1 1p c; views owner", "mine", "other"),
        case("stale key=0xe2e1 owner=other mode=0666", "shmget 0xe2e1 1p c; ?shmat; ?rmid", "ok ok", "ok EPERM").not_as_root(),
        case("stale key=0xe2e1 owner=other", "?shmget 0xe2e1 1p c", "ok", "EACCES").not_as_root(),
        case("stale call=semget key=0xe2e1", "semget 0xe2e1 3 cx; semget 0xe2e1 0; semstat count; semrm; ?semget 0xe2e1 3 cx", "3 ok", "EEXIST 3 ok"),
    ]);
}

#[test]
#[rustfmt::skip]
fn peers_really_share_one_object() {
    check(&[
        case("collide name=e2e.*", "open e2e.a c; ftruncate 1p; mmap 1p; fork; open e2e.b c; ftruncate 1p; mmap 1p; poke 0 7; end; peek 0", "00", "07"),
        case("collide with=peer", "open e2e.a cx; open e2e.b cx; list", "e2e.a e2e.b", "EEXIST e2e.a"),
        case("collide name=e2e.*", "open e2e.a c; open e2e.b c; unlink e2e.b; ?access e2e.a", "ok", "ENOENT"),
        case("collide name=e2e.* onto=e2e.z", "open e2e.a c; list", "e2e.a", "e2e.z"),
        case("collide name=e2e.* when=2", "?open e2e.a cx; ?open e2e.b cx; ?open e2e.c cx", "ok ok ok", "ok ok EEXIST"),
        case("collide name=sem.e2e.?", "sem-open e2e.a c; sem-post; sem-open e2e.b c; ?sem-try", "EAGAIN", "ok"),
        case("collide", "?sem-open e2e.a c; ?sem-open e2e.b cx; list", "ok ok sem.e2e.a sem.e2e.b", "ok EEXIST sem.e2e.a"),
        case("collide key=*", "shmget 0xe2e1 1p c; shmat; poke 0 7; shmget 0xe2e2 1p c; shmat; peek 0; stat nattch; stat key", "00 1 0xe2e2", "07 2 0xe2e2"),
        case("collide key=0xe2e2 onto=0xe2e1", "shmget 0xe2e1 1p cx; ?shmget 0xe2e2 1p cx; ?shmget 0xe2e3 1p cx", "ok ok", "EEXIST ok"),
        case("collide call=semget", "semget 0xe2e1 1 c; semop; semget 0xe2e2 1 c; semval", "0", "1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_stranger_is_alive_and_must_be_left_alone() {
    const FILE: &str = "collide with=stranger name=e2e.a fill=1";
    const SEGMENT: &str = "collide with=stranger key=0xe2e1 fill=1";
    check(&[
        case(FILE, "open e2e.a cx; open e2e.a; flock", "", "EEXIST EAGAIN"),
        case(FILE, "open e2e.a c; unlink e2e.a", "", "exit-123"),
        case(FILE, "open e2e.a c; fallocate 1p; mmap 1p; poke 0 2", "", "exit-123"),
        case(FILE, "open e2e.a c; ftruncate 0", "", "exit-123"),
        case(SEGMENT, "shmget 0xe2e1 1p c; views nattch; views creator", "0 me", "1 live"),
        case(SEGMENT, "shmget 0xe2e1 1p c; rmid", "", "exit-123"),
        case(SEGMENT, "shmget 0xe2e1 1p c; shmat; poke 0 2", "", "exit-123"),
        case(SEGMENT, "shmget 0xe2e1 1p c; setmode 0666", "", "exit-123"),
        case("collide with=stranger call=semget key=0xe2e1", "semget 0xe2e1 1 c; semrm", "", "exit-123"),
        case("collide with=stranger call=semget key=0xe2e1", "semget 0xe2e1 1 c; semop", "", "exit-123"),
    ]);
}

#[test]
#[rustfmt::skip]
fn damage_follows_the_call() {
    check(&[
        case("remove", "?open e2e.a c; access e2e.a; fstat nlink", "ok 1", "ok ENOENT 0"),
        case("remove call=ftruncate", "open e2e.a c; ?access e2e.a; ftruncate 1; ?access e2e.a", "ok ok", "ok ENOENT"),
        case("remove call=shmget", "?shmget 0xe2e1 1p c; ?shmat", "ok ok", "ok EINVAL"),
        case("remove call=shmat", "shmget 0xe2e1 1p c; shmat; views mode; peek 0", "600 00", "1600 00"),
        case("remove call=semget", "semget 0xe2e1 1 c; ?semop", "ok", "EINVAL"),
        case("remove call=semop", "semget 0xe2e1 1 c; 2* ?semop", "ok ok", "ok EINVAL"),
        case("remove sweep=2ms", "shmget 0xe2e1 1p c; semget 0xe2e1 1 c; open e2e.a c; vanishing; open e2e.a c; vanishing; ?shmget 0xe2e1 0; ?semget 0xe2e1 0; ?access e2e.a", "ok ok ok", "ENOENT ENOENT ENOENT"),
        case("remove sweep=2ms name=e2e.a", "open e2e.b c; open e2e.a c; vanishing; list", "e2e.a e2e.b", "e2e.b"),
        case("remove sweep=2ms after=100ms", "shmget 0xe2e1 1p c; shmat; open e2e.a c; vanishing; stat mode; list", "600 e2e.a", "600"),
        case("truncate", "open e2e.a c; ftruncate 2p; ?mmap 2p; fstat size; peek 0", "ok [0-9]+ 00", "ok 0 SIGBUS"),
        case("truncate size=1", "open e2e.a c; ftruncate 2p; mmap 2p; peek 0; peek 1p", "00 00", "00 SIGBUS"),
        case("truncate call=ftruncate size=5", "open e2e.a c; ftruncate 9; fstat size", "9", "5"),
        case("corrupt", "open e2e.a c; ftruncate 1p; mmap 1p; dump", "0{16}", "0*[1-9a-f].*"),
        case("corrupt fill=0xff", "shmget 0 2p; shmat; peek 0; peek 1p; views nattch; stat last", "00 00 1 me", "ff ff 1 me"),
        case("corrupt bytes=1:07 when=2", "shmget 0 1p; shmat; poke 0 5; peek 1; shmat; peek 0; peek 1", "00 05 00", "00 05 07"),
        case("corrupt call=mmap fill=7", "open e2e.a c; ftruncate 1p; unlink e2e.a; mmap 1p; peek 0", "00", "07"),
        case("truncate size=5", "open e2e.a c; ftruncate 9; unlink e2e.a; open e2e.a c; ftruncate 9; mmap 9; fstat size", "9", "5"),
    ]);
}
