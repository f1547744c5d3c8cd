//! The pool of slots between targets and the supervisor.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;

use shmfault_engine::mail::{CLAIMED, Mailbox, POSTED, SLOTS};
use shmfault_engine::message::{Envelope, MAX_TEXT, Message};

/// As in a new region.
fn mailbox() -> Box<Mailbox> {
    // SAFETY: a mailbox is plain numbers.
    unsafe { Box::new_zeroed().assume_init() }
}

fn send(mailbox: &Mailbox, tid: i32, value: u64) -> Option<usize> {
    let slot = mailbox.claim(tid)?;
    // SAFETY: this thread has claimed the slot.
    let message = unsafe { &mut *mailbox.envelope(slot) };
    (message.sender.tid, message.time) = (tid, value);
    mailbox.post(slot, tid);
    Some(slot)
}

/// Takes the message in `slot`, if one is posted, and frees the slot.
fn receive(mailbox: &Mailbox, slot: usize) -> Option<Envelope> {
    if mailbox.state(slot).load(Acquire) & 3 != POSTED {
        return None;
    }
    // SAFETY: a posted slot is the reader's.
    let message = unsafe { *mailbox.envelope(slot) };
    mailbox.state(slot).store(0, Release);
    Some(message)
}

#[test]
fn the_state_of_a_slot_names_its_sender() {
    const LARGEST_TID: i32 = 1 << 22;
    let (mailbox, sender) = (mailbox(), (LARGEST_TID as u32) << 2);
    let slot = mailbox.claim(LARGEST_TID).unwrap();
    assert_eq!(mailbox.state(slot).load(Acquire), sender | CLAIMED);
    assert_eq!(mailbox.post(slot, LARGEST_TID), sender | POSTED);
    assert_eq!(mailbox.state(slot).load(Acquire), sender | POSTED);
}

#[test]
fn a_full_mailbox_refuses_until_a_slot_is_freed() {
    let mailbox = mailbox();
    for slot in 0..SLOTS {
        assert_eq!(send(&mailbox, 1, slot as u64), Some(slot));
    }
    assert_eq!(mailbox.claim(2), None);
    assert_eq!(receive(&mailbox, 9).unwrap().time, 9);
    assert_eq!(receive(&mailbox, 5).unwrap().time, 5);
    assert_eq!([2, 3, 4].map(|tid| mailbox.claim(tid)), [Some(5), Some(9), None]);
}

#[test]
fn a_sender_that_stops_halfway_holds_up_nobody() {
    let mailbox = mailbox();
    let stopped = mailbox.claim(1).unwrap();
    let other = send(&mailbox, 2, 7).unwrap();
    assert!(receive(&mailbox, stopped).is_none());
    assert_eq!(receive(&mailbox, other).unwrap().sequence, 0);
    mailbox.post(stopped, 1);
    assert_eq!(receive(&mailbox, stopped).unwrap().sequence, 1);
}

#[test]
fn a_slot_number_out_of_range_stays_inside() {
    let mailbox = mailbox();
    assert_eq!(mailbox.envelope(SLOTS + 1), mailbox.envelope(1));
    assert!(std::ptr::eq(mailbox.state(SLOTS + 1), mailbox.state(1)));
}

#[test]
fn racing_senders_lose_nothing_and_keep_their_order() {
    const SENDERS: i32 = 4;
    const EACH: u64 = 2000;
    let (mailbox, mut received) = (&*mailbox(), Vec::new());
    let send_all = |tid| {
        for value in 0..EACH {
            while send(mailbox, tid, value).is_none() {
                thread::yield_now();
            }
        }
    };
    thread::scope(|scope| {
        let senders = Vec::from_iter((1..=SENDERS).map(|tid| scope.spawn(move || send_all(tid))));
        let mut have_ended = false;
        while !have_ended {
            have_ended = senders.iter().all(|sender| sender.is_finished());
            received.extend((0..SLOTS).filter_map(|slot| receive(mailbox, slot)));
            thread::yield_now();
        }
    });
    received.sort_by_key(|message| message.sequence);
    let numbers = received.iter().map(|message| message.sequence);
    assert!(numbers.eq(0..SENDERS as u64 * EACH));
    for tid in 1..=SENDERS {
        let own = received.iter().filter(|message| message.sender.tid == tid);
        assert!(own.map(|message| message.time).eq(0..EACH), "sender {tid}");
    }
}

#[test]
fn a_text_is_cut_to_fit_and_replaces_the_last() {
    let mailbox = mailbox();
    // SAFETY: nobody else has this mailbox.
    let envelope = unsafe { &mut *mailbox.envelope(0) };
    envelope.put(&Message::Created { name: &[b'a'; MAX_TEXT + 1] });
    assert_eq!(envelope.text(), [b'a'; MAX_TEXT - 1]);
    envelope.put(&Message::Created { name: b"job" });
    assert!(matches!(envelope.message(), Some(Message::Created { name: b"job" })));
}

#[test]
fn a_slot_that_a_target_wrote_over_can_still_be_read() {
    let mailbox = mailbox();
    // SAFETY: nobody else has this mailbox, and any bytes are a message.
    let message = unsafe {
        mailbox.envelope(0).write_bytes(0xff, 1);
        *mailbox.envelope(0)
    };
    assert!(message.message().is_none());
    assert_eq!(message.text().len(), MAX_TEXT - 1);
}
