//! A fatal error of the host: stop every CPU, say why, and reboot after a while.
//!
//! Nothing here waits long for a lock, and all of it works at any stage of boot.

use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};
use core::time::Duration;

use hardtack_cpu::{msr, spec::efer};
use hardtack_manifest::{Host, Payload};
use spin::Once;

use crate::apic::LocalApic;
use crate::percpu::{self, PerCpu};
use crate::power::Power;
use crate::print::{fresh_line, say, stop_copying};
use crate::serial::Serial;
use crate::wait::{halt, wait};
use crate::{last_words, trace, watchdog};

const NOBODY: u32 = u32::MAX;
/// How long the other CPUs get to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// The APIC ID of the CPU that failed first, and how many times it has.
static FIRST_TO_FAIL: AtomicU32 = AtomicU32::new(NOBODY);
static FAILURES: AtomicU8 = AtomicU8::new(0);
/// The pause before the reboot, if there is to be one.
static PAUSE: Once<Option<Duration>> = Once::new();
static HASH: Once<u64> = Once::new();
static MUST_REBOOT: AtomicBool = AtomicBool::new(false);

/// While this is set, a fatal error reboots the machine even if the appliance says "never".
pub fn insist_on_reboot(insists: bool) {
    MUST_REBOOT.store(insists, Ordering::Relaxed);
}

/// Applies the appliance's `reboot_after_fatal`, if there is an appliance. `stay_on` overrules it.
pub fn configure_fatal(appliance: Option<&Payload>, stay_on: bool) {
    let default = Some(Host::REBOOT_AFTER_FATAL);
    let pause = appliance.map_or(default, |payload| payload.host().reboot_after_fatal);
    PAUSE.call_once(|| pause.filter(|_| !stay_on));
    if let Some(payload) = appliance {
        HASH.call_once(|| payload.hash());
    }
}

/// Stops every CPU, says why, and reboots the machine as the appliance asks. The message gives the
/// cause and the remedy.
pub fn fatal(message: fmt::Arguments) -> ! {
    // SAFETY: it touches no memory. A guest's entry may have turned interrupts on.
    unsafe { core::arch::asm!("cli", options(nomem, nostack)) };
    let id = LocalApic::current().id().0;
    let _first = FIRST_TO_FAIL.compare_exchange(NOBODY, id, Ordering::SeqCst, Ordering::SeqCst);
    if prepare_to_halt(fatal as *const () as u64) {
        halt()
    }
    // Only the first failure is reported. A later one is a fault in the report itself.
    match FAILURES.fetch_add(1, Ordering::Relaxed) {
        0 => {
            stop_copying();
            match cfg!(feature = "last-words") {
                true => last_words::deliver(message, &|| report_failure(message)),
                false => report_failure(message),
            }
        }
        1 => {}
        _ => Power::current().reboot(),
    }
    disable_virtualization();

    let default = Some(Host::REBOOT_AFTER_FATAL);
    let pause = PAUSE.get().copied().unwrap_or(default);
    let Some(pause) = pause.or(default.filter(|_| MUST_REBOOT.load(Ordering::Relaxed))) else {
        say(format_args!("halted: reset the machine"));
        watchdog::stop();
        halt()
    };
    say(format_args!("rebooting in {} s", pause.as_secs()));
    for _ in 0..pause.as_secs() {
        watchdog::feed();
        wait(&Power::current().clock, Duration::from_secs(1), || false);
    }
    Power::current().reboot()
}

fn report_failure(message: fmt::Arguments) {
    let own = PerCpu::here();
    if percpu::OTHERS_STARTED.load(Ordering::Relaxed) {
        LocalApic::current().nmi_others();
        let has_stopped = |cpu: &PerCpu| {
            cpu.id == own.id
                || !cpu.heartbeat.is_monitored.load(Ordering::Relaxed)
                || cpu.stopped_at().is_some()
        };
        wait(&Power::current().clock, STOP_TIMEOUT, || percpu::all().iter().all(has_stopped));
    }
    Serial::drain();
    fresh_line();
    say(format_args!("fatal: {message}"));
    if let Some(hash) = HASH.get().filter(|_| percpu::all().iter().any(|cpu| !cpu.trace.is_empty()))
    {
        say(format_args!("trace of image {hash:016x}: `hardtack logs` decodes it"));
        percpu::all().iter().for_each(|cpu| {
            watchdog::feed();
            trace::dump(cpu.id, &cpu.trace);
        });
    }
}

/// Whether some CPU has called [`fatal`].
pub(crate) fn has_failed() -> bool {
    FIRST_TO_FAIL.load(Ordering::SeqCst) != NOBODY
}

/// After a failure: readies this CPU, which was at `rip`, to halt, unless it is the one that
/// reports. Returns whether it must halt.
#[must_use]
pub(crate) fn prepare_to_halt(rip: u64) -> bool {
    let must_halt = FIRST_TO_FAIL.load(Ordering::SeqCst) != LocalApic::current().id().0;
    if must_halt {
        // An NMI that AMD-V held back comes in later, with a less useful RIP.
        PerCpu::here().note_stop(rip);
        disable_virtualization();
    }
    must_halt
}

/// Turns VT-x or AMD-V off. Either can block INIT, by which some chipsets reset the CPUs.
pub(crate) fn disable_virtualization() {
    vmxoff();
    if msr::try_read(msr::EFER).is_some_and(|value| value & efer::SVME != 0) {
        // SAFETY: AMD-V is on, and no guest will be entered again. STGI needs SVME.
        unsafe {
            core::arch::asm!("stgi", options(nomem, nostack));
            msr::write(msr::EFER, msr::read(msr::EFER) & !efer::SVME);
        }
    }
}

/// The length of the instruction that [`vmxoff`] starts with.
pub(crate) const VMXOFF_LEN: u64 = 3;

/// The only sign that VT-x is off is that this faults. The handler then skips it.
#[unsafe(naked)]
pub(crate) extern "sysv64" fn vmxoff() {
    core::arch::naked_asm!("vmxoff", "ret")
}
