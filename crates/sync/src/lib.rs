//! Rings, mailboxes and doorbells for the Hardtack hypervisor.
