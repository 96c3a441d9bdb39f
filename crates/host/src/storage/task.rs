//! The task that drives the machine's disks, on the host I/O CPU and in its address space.

use core::fmt::Write;
use core::sync::atomic::Ordering;
use core::time::Duration;

use hardtack_boot::{Cpu, DISK_BELL, IO_BELL, say};
use hardtack_cpu::Platform;
use hardtack_storage::Share;
use hardtack_types::Instant;
use hardtack_vmm::{Context, Link, Poll, Task, Waker};

use crate::console::Relay;

/// A guest can provoke any number of errors, so only a drive's latest is reported, this often.
const QUIET: Duration = Duration::from_secs(10);

pub struct Drive {
    pub name: heapless::String<40>,
    pub share: &'static mut Share,
    pub quiet_until: Instant,
}

pub struct StorageTask {
    pub drives: super::Drives,
    /// Each guest's link, and the vCPU that hears of answers.
    pub guests: &'static [(&'static Link, Waker)],
    pub relay: Relay,
}

impl<B> Task<B, Cpu> for StorageTask {
    fn run(&mut self, context: &mut Context<B, Cpu>) -> Poll {
        let (cpu, mut due) = (&context.platform, Instant::NEVER);
        let (clock, mut reports) = (&|| cpu.clock().now(), Instant::NEVER);
        // Before looking, so that whatever comes later rings it again.
        DISK_BELL.answer();
        for drive in &mut self.drives {
            let now = clock();
            due = due.min(drive.share.poll(now, &mut |guest| {
                if let Some((link, waker)) = self.guests.get(guest) {
                    link.storage.store(true, Ordering::Release);
                    waker.wake(cpu);
                }
            }));
            if let Some(why) = drive.share.trouble().take_if(|_| now >= drive.quiet_until) {
                let mut line = heapless::String::<128>::new();
                let _fits = writeln!(line, "{}: {why}", drive.name);
                let _lost = !self.relay.lines.push(line.as_bytes());
                let _same_cpu = IO_BELL.ring();
                drive.quiet_until = now.after(QUIET);
            } else if drive.share.trouble().is_some() {
                reports = reports.min(drive.quiet_until);
            }
        }
        if due != Instant::NEVER || !self.relay.ended.load(Ordering::Relaxed) {
            return if due <= clock() { Poll::Again } else { Poll::Sleep(due.min(reports)) };
        }
        for drive in &mut self.drives {
            if let Some(why) = drive.share.trouble() {
                say(format_args!("{}: {why}", drive.name));
            }
            if let Err(why) = drive.share.close(clock) {
                say(format_args!("{}: its last flush failed: {why}", drive.name));
            }
        }
        Poll::Done
    }
}
