//! The machine's NICs. A driver implements only `Hardware`. Link monitoring, the transmit watchdog
//! and the fallback to polling are written once, here.

mod intel;
mod virtio;

use core::time::Duration;

use hardtack_manifest::network::Mac;
use hardtack_manifest::pci::Driver;
use hardtack_mmu::Arena;
use hardtack_net::{Adapter, Health, Level, Nic, Offload, Offloads, Sink, receive_by_peeking};
use hardtack_types::Instant;

use crate::platform::{Clock, Function, Interrupt};
use crate::{Bus, Error, driver_for, wait_until};

/// The PCI class of network controllers.
pub const CLASS: u8 = hardtack_types::pci::BASE_CLASS_NETWORK;

/// The bytes of one buffer, which holds a whole frame unless that is still to be segmented.
const BUF_LEN: usize = 2048;
/// How often the link and the transmitter are checked, which also recovers from a lost interrupt.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often the link of a NIC that has not been opened is checked.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// How often a NIC is polled until it is known to interrupt.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long the last frames get to leave a NIC that is closed.
const CLOSE_TIMEOUT_MILLIS: u64 = 1000;
/// The transmit watchdog: after this many checks in which no queued frame left, the NIC is reset.
const MAX_STALLED_CHECKS: u8 = 4;

/// Takes `function` over, if it is a NIC that has a driver. Also returns that driver's name.
pub fn probe(
    bus: &mut Bus,
    arena: &mut Arena,
    function: Function,
) -> Result<(Adapter, &'static str), Error> {
    fn monitor(
        arena: &mut Arena,
        clock: Clock,
        found: Probed<impl Hardware + 'static>,
    ) -> Result<(&'static mut dyn Nic, Mac, &'static str), Error> {
        let Probed { hardware, mac, name, interrupt, irq_works } = found;
        if !mac.is_station() {
            return Err("it has no MAC".into());
        }
        let irq_state = if irq_works { IrqState::Works } else { IrqState::Untried };
        Ok((arena.place(MonitoredNic::new(hardware, clock, interrupt, irq_state))?, mac, name))
    }
    let clock = bus.clock();
    let (nic, mac, name) = match driver_for(function) {
        Ok(Driver::VirtioNet) if cfg!(feature = "virtio-net") => {
            virtio::probe(bus, arena, function).and_then(|found| monitor(arena, clock, found))?
        }
        Ok(Driver::Intel) if cfg!(feature = "intel-nic") => {
            intel::probe(bus, arena, function).and_then(|found| monitor(arena, clock, found))?
        }
        _ => return Err(Error::Unsupported),
    };
    Ok((Adapter { nic, mac, pci: [function.segment, function.number] }, name))
}

/// A NIC that has been probed, and is stopped.
struct Probed<H> {
    hardware: H,
    mac: Mac,
    name: &'static str,
    interrupt: Option<Interrupt>,
    /// The interrupt is known to work. Otherwise starting the NIC must raise it, as a test.
    irq_works: bool,
}

/// What a NIC driver implements.
trait Hardware: Sink + Send {
    /// Starts the NIC afresh, once it has been stopped.
    fn start(&mut self, promiscuous: bool) -> Result<(), &'static str>;

    /// Resets the NIC, and counts the frames that it had queued as done.
    fn stop(&mut self) -> Result<(), &'static str>;

    /// Acknowledges the interrupt, and returns whether the link may have changed.
    fn acknowledge(&mut self) -> bool;

    fn has_link(&self) -> bool;

    /// Called at each check while the NIC runs. Returns any fault that only a reset will clear.
    fn fault(&mut self) -> Option<&'static str> {
        None
    }

    /// Takes a warning for the host to log. The NIC may still work.
    fn warning(&mut self) -> Option<&'static str> {
        None
    }

    /// As for [`Nic`].
    fn peek(&mut self, offload: &mut Offload, from: usize, into: &mut [u8]) -> Option<usize>;

    fn discard(&mut self);

    fn flush(&mut self);
}

/// Whether the NIC's interrupt has been seen to arrive.
#[derive(Clone, Copy, PartialEq)]
enum IrqState {
    Untried,
    Missing,
    Works,
}

/// A driver, with link monitoring and recovery from hangs.
struct MonitoredNic<H> {
    hardware: H,
    clock: Clock,
    interrupt: Option<Interrupt>,
    irq_state: IrqState,
    /// While it is open: whether it is promiscuous.
    open_mode: Option<bool>,
    is_running: bool,
    link: bool,
    next_check: Instant,
    /// What had been sent at the last check.
    done: u64,
    /// The checks in a row at which frames were queued and none had left.
    stalls: u8,
    trouble: Option<&'static str>,
    has_failed: bool,
}

impl<H: Hardware> MonitoredNic<H> {
    fn new(hardware: H, clock: Clock, interrupt: Option<Interrupt>, irq_state: IrqState) -> Self {
        Self {
            hardware,
            clock,
            interrupt,
            irq_state,
            open_mode: None,
            is_running: false,
            link: false,
            next_check: Instant::ZERO,
            done: 0,
            stalls: 0,
            trouble: None,
            has_failed: false,
        }
    }

    /// Starts the NIC, unless stopping it failed. A NIC that fails is tried again at each check,
    /// and reported once.
    fn start(&mut self, stopped: Result<(), &'static str>, promiscuous: bool) {
        let result = stopped.and_then(|()| self.hardware.start(promiscuous));
        (self.is_running, self.stalls) = (result.is_ok(), 0);
        if !core::mem::replace(&mut self.has_failed, result.is_err()) {
            self.trouble = result.err().or(self.trouble);
        }
    }

    fn check(&mut self, promiscuous: bool) {
        let Level { pushed, done, .. } = self.hardware.level();
        let is_stalled = core::mem::replace(&mut self.done, done) == done && pushed != done;
        self.stalls = if is_stalled { self.stalls.saturating_add(1) } else { 0 };
        let fault = if self.is_running { self.hardware.fault() } else { None };
        if self.stalls >= MAX_STALLED_CHECKS || fault.is_some() || !self.is_running {
            // Many keep their frames while they have no link, and some never send again.
            let is_hung = self.is_running && self.link;
            self.trouble = fault.or(is_hung.then_some("it has stopped sending: resetting it"));
            let stopped = self.hardware.stop();
            self.start(stopped, promiscuous);
        } else if self.irq_state == IrqState::Untried && self.next_check != Instant::ZERO {
            self.irq_state = IrqState::Missing;
            self.trouble = Some("its interrupt does not arrive, so it is polled every millisecond");
        }
    }
}

impl<H: Hardware> Sink for MonitoredNic<H> {
    fn offloads(&self) -> Option<Offloads> {
        self.hardware.offloads().filter(|_| self.is_running)
    }

    fn level(&mut self) -> Level {
        self.hardware.level()
    }

    fn cost(&self, len: usize) -> u64 {
        self.hardware.cost(len)
    }

    fn mtu(&self) -> Option<u16> {
        self.hardware.mtu()
    }

    fn push(&mut self, offload: &Offload, parts: &[&[u8]], len: usize) -> bool {
        self.hardware.push(offload, parts, len)
    }
}

impl<H: Hardware> Nic for MonitoredNic<H> {
    fn open(&mut self, promiscuous: bool) {
        (self.open_mode, self.next_check) = (Some(promiscuous), Instant::ZERO);
        self.start(Ok(()), promiscuous);
    }

    fn close(&mut self) {
        if self.open_mode.take().is_some() {
            let Self { hardware, clock, link, .. } = self;
            wait_until(clock, CLOSE_TIMEOUT_MILLIS, &mut || {
                !*link || matches!(hardware.level(), level if level.pushed == level.done)
            });
            self.is_running = false;
            let _nothing_to_be_done = self.hardware.stop();
        }
    }

    fn poll(&mut self, now: Instant) -> Health {
        let interrupted = self.interrupt.as_ref().is_some_and(Interrupt::take);
        if interrupted && self.irq_state == IrqState::Untried && self.is_running {
            self.irq_state = IrqState::Works;
        }
        let is_due = now >= self.next_check;
        let is_polled = self.irq_state != IrqState::Works && self.is_running;
        if let Some(promiscuous) = self.open_mode.filter(|_| is_due) {
            self.check(promiscuous);
        }
        if ((interrupted || is_polled || is_due) && self.hardware.acknowledge()) | is_due {
            self.link = !self.has_failed && self.hardware.has_link();
        }
        if is_due {
            let interval = if self.open_mode.is_some() { CHECK_INTERVAL } else { IDLE_INTERVAL };
            self.next_check = now.after(interval);
        }
        let due = if is_polled { now.after(POLL_INTERVAL) } else { self.next_check };
        let trouble = self.trouble.take().or_else(|| self.hardware.warning());
        Health { link: self.link, due, trouble }
    }

    fn receive(&mut self, offload: &mut Offload, into: &mut [u8]) -> Option<usize> {
        receive_by_peeking(self, offload, into)
    }

    fn peek(&mut self, offload: &mut Offload, from: usize, into: &mut [u8]) -> Option<usize> {
        self.is_running.then(|| self.hardware.peek(offload, from, into))?
    }

    fn discard(&mut self) {
        self.hardware.discard();
    }

    fn flush(&mut self) {
        if self.is_running {
            self.hardware.flush();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Model {
        level: Level,
        starts: u32,
        is_dead: bool,
        sends_at: Option<Instant>,
    }

    impl Sink for Model {
        fn offloads(&self) -> Option<Offloads> {
            Some(Offloads::empty())
        }

        fn level(&mut self) -> Level {
            if self.sends_at.take_if(|at| crate::model::now() >= *at).is_some() {
                self.level.done = self.level.pushed;
            }
            self.level
        }

        fn cost(&self, _: usize) -> u64 {
            1
        }

        fn push(&mut self, _: &Offload, _: &[&[u8]], _: usize) -> bool {
            self.level.pushed += 1;
            true
        }
    }

    impl Hardware for Model {
        fn start(&mut self, promiscuous: bool) -> Result<(), &'static str> {
            self.starts += u32::from(promiscuous);
            Ok(())
        }

        fn stop(&mut self) -> Result<(), &'static str> {
            self.level.done = self.level.pushed;
            if self.is_dead { Err("dead") } else { Ok(()) }
        }

        fn acknowledge(&mut self) -> bool {
            false
        }

        fn has_link(&self) -> bool {
            true
        }

        fn peek(&mut self, _: &mut Offload, _: usize, _: &mut [u8]) -> Option<usize> {
            None
        }

        fn discard(&mut self) {}

        fn flush(&mut self) {}
    }

    fn troubles(
        nic: &mut MonitoredNic<Model>,
        seconds: core::ops::Range<u64>,
    ) -> Vec<(u64, &'static str)> {
        let poll =
            |second| Some((second, nic.poll(Instant::from_nanos(second * 1_000_000_000)).trouble?));
        seconds.filter_map(poll).collect()
    }

    #[test]
    fn a_nic_that_stops_sending_is_reset_until_it_comes_back() {
        let mut nic = MonitoredNic::new(Model::default(), Clock, None, IrqState::Works);
        nic.open(true);
        assert_eq!(troubles(&mut nic, 0..10), []);
        nic.push(&Offload::default(), &[], 0);
        assert_eq!(troubles(&mut nic, 10..20), [(13, "it has stopped sending: resetting it")]);
        assert_eq!(nic.hardware.starts, 2);

        nic.hardware.is_dead = true;
        nic.push(&Offload::default(), &[], 0);
        assert_eq!(
            (troubles(&mut nic, 20..30), nic.link, nic.offloads()),
            (vec![(23, "dead")], false, None)
        );
        nic.hardware.is_dead = false;
        assert_eq!((troubles(&mut nic, 30..31), nic.link, nic.hardware.starts), (vec![], true, 3));
    }

    #[test]
    fn closing_waits_for_frames_that_are_slow_to_leave() {
        let mut nic = MonitoredNic::new(Model::default(), Clock, None, IrqState::Works);
        nic.open(false);
        assert_eq!(troubles(&mut nic, 0..1), []);
        nic.push(&Offload::default(), &[], 0);
        nic.hardware.sends_at = Some(crate::model::now().after(Duration::from_millis(300)));
        nic.close();
        assert_eq!(nic.hardware.sends_at, None);
    }

    #[test]
    fn a_nic_whose_interrupt_does_not_come_is_polled() {
        let mut nic = MonitoredNic::new(Model::default(), Clock, None, IrqState::Untried);
        nic.open(false);
        assert!(matches!(troubles(&mut nic, 0..5)[..], [(1, text)] if text.contains("polled")));
        assert_eq!(
            nic.poll(Instant::from_nanos(4_500_000_000)).due,
            Instant::from_nanos(4_501_000_000)
        );
    }
}
