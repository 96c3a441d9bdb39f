//! What merges in a mailbox, and what does not.

use hardtack_sync::{Mailbox, PendingSignals};
use hardtack_types::Vector;

#[test]
fn every_vector_arrives_once_with_its_trigger() {
    let mailbox = Mailbox::default();
    let sent: Vec<_> = (0..=255).map(|n| (Vector(n), n % 3 == 0)).collect();
    for &(vector, level) in sent.iter().chain(&sent) {
        mailbox.post_vector(vector, level);
    }
    let mut taken = Vec::new();
    mailbox.take_vectors(|vector, level| taken.push((vector, level)));
    mailbox.take_vectors(|vector, level| taken.push((vector, level)));
    assert_eq!(taken, sent);
}

#[test]
fn init_forgets_what_came_before_and_the_first_startup_counts() {
    let mailbox = Mailbox::default();
    mailbox.post_startup(1);
    mailbox.post_nmi();
    mailbox.post_init();
    mailbox.post_startup(2);
    mailbox.post_startup(5);
    assert_eq!(
        mailbox.take(),
        PendingSignals { init: true, startup: Some(2), ..PendingSignals::default() }
    );
    assert!(!mailbox.has_signals());
}

#[test]
fn a_third_nmi_is_merged() {
    let mailbox = Mailbox::default();
    (0..3).for_each(|_| mailbox.post_nmi());
    assert_eq!(mailbox.take().nmis, 2);
}
