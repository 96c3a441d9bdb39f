//! The init's loop, from the start of the container's process to its end.

use alloc::vec::Vec;
use core::mem::ManuallyDrop;
use core::time::Duration;

use hardtack_manifest::layout::exit;
use linux_raw_sys::general::{
    O_NOCTTY, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY, SIGCHLD, SIGINT, SIGKILL, SIGTERM,
};

use super::clock;
use super::network::Network;
use super::probe::Prober;
use super::process::{self, Console};
use super::sys::{self, File, Owner, Result, say};
use crate::config::{Config, READY};

/// How long the process waits for its NICs' leases.
const LEASE_TIMEOUT: Duration = Duration::from_secs(15);
/// How often the watchdog is fed and the clock corrected.
const TICK: Duration = Duration::from_secs(20);
const WATCHDOG_SECONDS: u32 = 120;
/// The end of the `struct input_event` of a press: `EV_KEY`, `KEY_POWER` and 1.
const POWER_BUTTON: [u8; 8] = [1, 0, 116, 0, 1, 0, 0, 0];

/// What wakes the init, besides the network.
struct Events {
    signals: File,
    inputs: Vec<File>,
}

impl Events {
    fn open() -> Result<Self> {
        let inputs = sys::list("/dev/input").into_iter().filter(|path| path.contains("event"));
        let inputs = inputs.filter_map(|path| File::open(&path, O_RDONLY | O_NONBLOCK).ok());
        Ok(Self { signals: File::signals(&[SIGCHLD, SIGINT, SIGTERM])?, inputs: inputs.collect() })
    }

    /// Waits for an event or until `due`, and returns whether the container is asked to stop.
    fn wait(&self, network: &Network, due: Duration) -> bool {
        let files = self.inputs.iter().chain([&self.signals]).chain(network.sockets());
        sys::wait_for(files, due.saturating_sub(sys::now()));
        // A `struct signalfd_siginfo` starts with the signal's number.
        let is_signalled =
            matches!(self.signals.read(&mut [0; 128]), Ok(&[n, ..]) if SIGCHLD != n.into());
        let is_pressed = |input: &File| {
            input.read(&mut [0; 24]).is_ok_and(|event| event.ends_with(&POWER_BUTTON))
        };
        is_signalled | self.inputs.iter().any(is_pressed)
    }
}

/// Runs the container's process, and returns what to report of its end. That is nothing if it was
/// asked to stop, and its stop signal ended it.
pub fn run(config: &Config, mut network: Network) -> Result<Option<u16>> {
    let (events, give_up) = (Events::open()?, sys::now() + LEASE_TIMEOUT);
    while let due = network.poll().min(give_up)
        && !network.has_leases()
    {
        if sys::now() >= give_up {
            say!(
                "no DHCP server answers: the container starts without an address, and it goes on asking"
            );
            break;
        } else if events.wait(&network, due) {
            return Ok(None);
        }
    }

    // The process may open its standard output anew, through /dev/stdout. That must lead to this
    // device file, and not to the initramfs's.
    let console = Owner { uid: config.process.uid, gid: config.process.gid, mode: 0o620 };
    sys::set_owner("/dev/console", console)?;
    sys::redirect(&File::open("/dev/console", O_RDWR | O_NOCTTY)?);
    // When a session's leader ends, Linux discards what its terminal has yet to send. The init leads
    // this one, so that the process's last words are not lost.
    sys::start_session();
    sys::take_terminal();
    let main = process::spawn(&config.process, &config.process.command, Console::Owned)?;
    // It is never closed, so that it covers the unmounting too.
    let watchdog = ManuallyDrop::new(File::open("/dev/watchdog", O_WRONLY).ok());
    watchdog.iter().try_for_each(|watchdog| watchdog.set_watchdog_timeout(WATCHDOG_SECONDS))?;
    let host_clock = File::open("/dev/ptp0", O_RDONLY).ok();
    let mut prober = config.probe.as_ref().map(Prober::new);
    let (mut tick, mut kill_at) = (Duration::ZERO, None);
    loop {
        while let Some((id, status)) = sys::reap(-1, false) {
            if id == main {
                let report = process::report(status);
                let by_request =
                    kill_at.is_some() && u32::from(report ^ exit::SIGNAL) == config.stop_signal;
                return Ok((!by_request).then_some(report));
            } else if let Some(prober) = &mut prober {
                prober.reaped(id, status);
            }
        }
        if prober.take_if(|prober| prober.poll(&config.process)).is_some() {
            File::console().write([READY, "\n"].concat().as_bytes())?;
        }
        let now = sys::now();
        if now >= tick {
            let _tried_again = watchdog.as_ref().map(|watchdog| watchdog.write(b"."));
            let _tried_again = host_clock.as_ref().map(clock::follow);
            tick = now + TICK;
        }
        if kill_at.is_some_and(|due| now >= due) {
            say!("the process has ignored its stop signal, and is killed");
            sys::kill(main, SIGKILL);
            kill_at = Some(Duration::MAX);
        }
        let deadlines = kill_at.into_iter().chain(prober.as_ref().map(|prober| prober.due));
        let due = deadlines.fold(network.poll().min(tick), Duration::min);
        if events.wait(&network, due) && kill_at.is_none() {
            sys::kill(main, config.stop_signal);
            kill_at = Some(sys::now() + config.stop_timeout);
        }
    }
}
