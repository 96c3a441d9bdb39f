//! The machine's power button, turning the machine off, and resetting it (ACPI 6.5, 4.8.3).

use core::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use core::time::Duration;

use hardtack_cpu::Clock;
use hardtack_mmu::Extent;
use hardtack_types::Width::{Byte, Word};
use spin::Once;
use x86::dtables::{DescriptorTablePointer, lidt};

use crate::acpi::{Acpi, Events};
use crate::apic::LocalApic;
use crate::print::say;
use crate::register::Register::{self, Port};
use crate::serial::Serial;
use crate::wait::{halt, wait};
use crate::{percpu, watchdog};

const POWER_BUTTON: u32 = 1 << 8;
const SCI_ENABLED: u32 = 1;
/// SLP_TYP and SLP_EN, and their shifts in PM1 control and in the sleep control register.
const SLEEP_TYPE: u32 = 0b0111;
const SLEEP_ENABLE: u32 = 0b1000;
const IN_CONTROL: u32 = 10;
const IN_SLEEP_CONTROL: u32 = 2;
/// The chipset's reset control, primed and then fired, and the keyboard controller's reset line.
const RESETS: [(Register, u8); 3] = [(Port(0xcf9), 0x02), (Port(0xcf9), 0x06), (Port(0x64), 0xfe)];

/// For a failure that comes before the TSC has been measured.
const FALLBACK_TSC_HZ: u64 = 3_000_000_000;
/// How long the boot CPU has to answer a request for a power-off or a reset.
const BOOT_CPU_TIMEOUT: Duration = Duration::from_secs(1);

static CURRENT: Once<Power> = Once::new();
static PRESSED: AtomicBool = AtomicBool::new(false);
/// The [`PowerAction`] that is asked of the boot CPU, until one CPU claims it. Zero for none.
static REQUESTED: AtomicU8 = AtomicU8::new(0);

/// The boot CPU performs these, since some firmware hangs on any other.
#[derive(Clone, Copy)]
pub(crate) enum PowerAction {
    PowerOff = 1,
    Reset = 2,
}

impl PowerAction {
    fn claim() -> Option<Self> {
        let requested = REQUESTED.swap(0, Ordering::SeqCst);
        [Self::PowerOff, Self::Reset].into_iter().find(|&action| action as u8 == requested)
    }

    /// For the NMI handler: what has been asked for, if this is the boot CPU.
    pub fn claim_for_boot_cpu() -> Option<Self> {
        (percpu::boot_cpu() == Some(LocalApic::current().id())).then(Self::claim)?
    }
}

/// How this machine is turned off and reset. VT-x or AMD-V must first be off on every CPU.
///
/// ACPI names its registers, none of which reaches RAM, and every address space maps them.
#[derive(Clone, Copy)]
pub struct Power {
    events: [Option<Events>; 2],
    has_button: bool,
    controls: [Option<Register>; 2],
    sleep_control: Option<Register>,
    s5_sleep_types: Option<[u8; 2]>,
    handover: Option<(Register, u8)>,
    reset: Option<(Register, u8)>,
    pub(crate) clock: Clock,
}

impl Power {
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn new(acpi: &Acpi, clock: Clock) -> Self {
        Self {
            events: acpi.fixed_events(),
            has_button: acpi.has_fixed_button(),
            controls: acpi.controls(),
            sleep_control: acpi.sleep_control(),
            s5_sleep_types: acpi.s5_sleep_types(),
            handover: acpi.handover(),
            reset: acpi.reset(),
            clock,
        }
    }

    /// Makes fatal errors use this, once its registers are mapped. Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn install(self) {
        CURRENT.call_once(|| self);
    }

    /// The installed `Power`, or early in boot a fallback that can only reboot.
    pub(crate) fn current() -> Self {
        // Not `Self::new`: an `Acpi` is 2 KiB, and a parked CPU comes here on a stack of 8 KiB.
        CURRENT.get().copied().unwrap_or_else(|| Self {
            events: [None; 2],
            has_button: false,
            controls: [None; 2],
            sleep_control: None,
            s5_sleep_types: None,
            handover: None,
            reset: None,
            clock: Clock::new(FALLBACK_TSC_HZ, 0),
        })
    }

    /// The pages of those of its registers that are in memory.
    /// Internal to Hardtack's crates.
    #[doc(hidden)]
    pub fn pages(&self) -> impl Iterator<Item = Extent> {
        let events = self.events().flat_map(|events| [events.status, events.enable()]);
        let others = [self.sleep_control, self.reset.map(|(register, _)| register)];
        let others = others.into_iter().chain(self.controls).flatten();
        events.chain(others).filter_map(|register| register.pages(2))
    }

    fn events(&self) -> impl Iterator<Item = Events> {
        self.events.into_iter().flatten()
    }

    /// Whether the firmware promises a power button that can be read without AML.
    pub fn has_button(&self) -> bool {
        self.has_button
    }

    /// Takes the button from the firmware, which would cut the power at once, and makes it the one
    /// thing that raises the SCI.
    pub(crate) fn claim_button(&self, acpi: &Acpi) {
        self.enter_acpi_mode();
        // SAFETY: see `Power`. The boot map maps the GPE registers.
        unsafe {
            for events in acpi.general_events() {
                (0..events.bytes).for_each(|byte| events.enable().plus(byte).write(Byte, 0));
            }
            for events in self.events() {
                events.status.write(Word, POWER_BUTTON);
                events.enable().write(Word, POWER_BUTTON);
            }
        }
    }

    /// Whether the button has been pressed since the guests started.
    pub fn button_was_pressed(&self) -> bool {
        for Events { status, .. } in self.events() {
            // SAFETY: see `Power`.
            unsafe {
                let bits = status.read(Word);
                if bits & POWER_BUTTON != 0 && u64::from(bits) != Word.mask() {
                    status.write(Word, POWER_BUTTON);
                    PRESSED.store(true, Ordering::Relaxed);
                }
            }
        }
        PRESSED.load(Ordering::Relaxed)
    }

    fn enter_acpi_mode(&self) {
        // SAFETY: see `Power`.
        unsafe {
            let entered =
                || self.controls.iter().flatten().any(|c| c.read(Word) & SCI_ENABLED != 0);
            if let Some((command, value)) = self.handover.filter(|_| !entered()) {
                command.write(Byte, value.into());
                if !wait(&self.clock, Duration::from_secs(3), entered) {
                    say(format_args!(
                        "the firmware did not hand ACPI over: the power button is its own"
                    ));
                }
            }
        }
    }

    /// Enters ACPI's S5.
    pub fn off(&self) -> ! {
        self.on_boot_cpu(PowerAction::PowerOff)
    }

    /// Tries each reset method in turn. The last, a triple fault, cannot fail.
    pub fn reboot(&self) -> ! {
        self.on_boot_cpu(PowerAction::Reset)
    }

    /// Hands `action` to the boot CPU by an NMI. If that does not answer, this CPU does it.
    fn on_boot_cpu(&self, action: PowerAction) -> ! {
        Serial::drain();
        let apic = LocalApic::current();
        if let Some(boot_cpu) = percpu::boot_cpu().filter(|&id| id != apic.id()) {
            REQUESTED.store(action as u8, Ordering::SeqCst);
            apic.send_nmi(boot_cpu);
            wait(&self.clock, BOOT_CPU_TIMEOUT, || REQUESTED.load(Ordering::SeqCst) == 0);
            if PowerAction::claim().is_none() {
                halt()
            }
        }
        self.perform(action)
    }

    pub(crate) fn perform(&self, action: PowerAction) -> ! {
        match action {
            PowerAction::PowerOff => self.enter_s5(),
            PowerAction::Reset => self.reset(),
        }
    }

    fn enter_s5(&self) -> ! {
        self.enter_acpi_mode();
        let types =
            self.s5_sleep_types.into_iter().flatten().map(|kind| u32::from(kind) & SLEEP_TYPE);
        // SAFETY: see `Power`. Nothing runs afterwards.
        unsafe {
            // An event that is still pending would turn the machine on again.
            self.events().for_each(|events| events.status.write(Word, u32::MAX));
            for enable in [0, SLEEP_ENABLE] {
                for (control, kind) in self.controls.into_iter().zip(types.clone()) {
                    let Some(control) = control else { continue };
                    let others = control.read(Word) & !((SLEEP_TYPE | SLEEP_ENABLE) << IN_CONTROL);
                    control.write(Word, others | (kind | enable) << IN_CONTROL);
                }
            }
            for (control, kind) in self.sleep_control.into_iter().zip(types) {
                control.write(Byte, (kind | SLEEP_ENABLE) << IN_SLEEP_CONTROL);
            }
        }
        wait(&self.clock, Duration::from_secs(5), || false);
        say(format_args!("ACPI did not power the machine off; it is halted and safe to turn off"));
        watchdog::stop();
        halt()
    }

    fn reset(&self) -> ! {
        for (register, value) in self.reset.into_iter().chain(RESETS) {
            // SAFETY: see `Power`. Nothing runs afterwards.
            unsafe { register.write(Byte, value.into()) };
            wait(&self.clock, Duration::from_millis(200), || false);
        }
        // SAFETY: with no IDT this is a triple fault, and nothing runs afterwards.
        unsafe {
            lidt(&DescriptorTablePointer::<u8>::default());
            core::arch::asm!("ud2", options(noreturn));
        }
    }
}
