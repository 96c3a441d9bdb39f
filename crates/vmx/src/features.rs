//! Detects a CPU's VT-x features, or why VT-x cannot be used (appendix A).

use core::fmt;

use hardtack_cpu::cpuid::{self, Source};
use hardtack_cpu::shared::write_features;
use hardtack_types::{high32, low8, low32};
use x86::msr;

use crate::direct;
use crate::spec::{
    self, Entry, Pin, Primary, Secondary, VmExit, basic, capability, feature_control,
};

bitflags::bitflags! {
    /// The optional features.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Feature: u16 {
        const VPID = 1 << 0;
        const V_NMI = 1 << 1;
        const TIMER = 1 << 2;
        const PAUSE_LOOP = 1 << 3;
        const TPR_SHADOW = 1 << 4;
        const VIRTUAL_INTERRUPTS = 1 << 5;
        const BUS_LOCK = 1 << 6;
        const NOTIFY = 1 << 7;
        const HUGE_PAGES = 1 << 8;
        const POSTED = 1 << 9;
    }
}

/// The five 32-bit control fields of a VMCS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Controls {
    pub pin: u32,
    pub primary: u32,
    pub secondary: u32,
    pub exit: u32,
    pub entry: u32,
}

/// A control field, numbered by its capability MSR.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Control {
    Pin = msr::IA32_VMX_TRUE_PINBASED_CTLS,
    Primary = msr::IA32_VMX_TRUE_PROCBASED_CTLS,
    Secondary = msr::IA32_VMX_PROCBASED_CTLS2,
    Exit = msr::IA32_VMX_TRUE_EXIT_CTLS,
    Entry = msr::IA32_VMX_TRUE_ENTRY_CTLS,
}

impl Controls {
    fn word(&mut self, word: Control) -> &mut u32 {
        match word {
            Control::Pin => &mut self.pin,
            Control::Primary => &mut self.primary,
            Control::Secondary => &mut self.secondary,
            Control::Exit => &mut self.exit,
            Control::Entry => &mut self.entry,
        }
    }
}

impl Control {
    /// The field's capability MSR. Its low half has the controls that must be set, and its high
    /// half those that may be.
    fn msr(self) -> u32 {
        self as u32
    }
}

/// The controls that are set for every guest, less two in the [direct profile](crate::direct).
const REQUIRED: [(Control, u32, &str); 20] = [
    (Control::Pin, Pin::EXTERNAL_INTERRUPT_EXITING.bits(), "external-interrupt exiting"),
    (Control::Pin, Pin::NMI_EXITING.bits(), "NMI exiting"),
    (Control::Primary, Primary::USE_TSC_OFFSETTING.bits(), "TSC offsetting"),
    (Control::Primary, Primary::HLT_EXITING.bits(), "HLT exiting"),
    (Control::Primary, Primary::MWAIT_EXITING.bits(), "MWAIT exiting"),
    (Control::Primary, Primary::RDPMC_EXITING.bits(), "RDPMC exiting"),
    (Control::Primary, Primary::UNCOND_IO_EXITING.bits(), "unconditional I/O exiting"),
    (Control::Primary, Primary::USE_MSR_BITMAPS.bits(), "MSR bitmaps"),
    (Control::Primary, Primary::MONITOR_EXITING.bits(), "MONITOR exiting"),
    (Control::Primary, Primary::SECONDARY_CONTROLS.bits(), "secondary controls"),
    (Control::Secondary, Secondary::ENABLE_EPT.bits(), "EPT"),
    (Control::Secondary, Secondary::WBINVD_EXITING.bits(), "WBINVD exiting"),
    (Control::Secondary, Secondary::UNRESTRICTED_GUEST.bits(), "unrestricted guests"),
    (Control::Exit, VmExit::SAVE_DEBUG_CONTROLS.bits(), "saving of debug controls"),
    (Control::Exit, VmExit::HOST_ADDRESS_SPACE_SIZE.bits(), "64-bit hosts"),
    (Control::Exit, VmExit::ACK_INTERRUPT_ON_EXIT.bits(), "acknowledging of interrupts on exit"),
    (Control::Exit, VmExit::SAVE_IA32_EFER.bits(), "saving of EFER"),
    (Control::Exit, VmExit::LOAD_IA32_EFER.bits(), "loading of the host's EFER"),
    (Control::Entry, Entry::LOAD_DEBUG_CONTROLS.bits(), "loading of debug controls"),
    (Control::Entry, Entry::LOAD_IA32_EFER.bits(), "loading of the guest's EFER"),
];

/// The controls that must exist, but are set only at times.
const SWITCHED: [(Control, u32, &str); 4] = [
    (Control::Primary, Primary::INTERRUPT_WINDOW_EXITING.bits(), "interrupt-window exiting"),
    (Control::Primary, Primary::CR8_LOAD_EXITING.bits(), "CR8-load exiting"),
    (Control::Primary, Primary::CR8_STORE_EXITING.bits(), "CR8-store exiting"),
    (Control::Entry, Entry::IA32E_MODE_GUEST.bits(), "64-bit guests"),
];

/// Instructions that a guest's CPUID shows, and that are a #UD without their secondary control.
const INSTRUCTIONS: [(cpuid::Feature, Secondary, &str); 3] = [
    (cpuid::RDTSCP, Secondary::ENABLE_RDTSCP, "RDTSCP in guests"),
    (cpuid::INVPCID, Secondary::ENABLE_INVPCID, "INVPCID in guests"),
    (cpuid::XSAVES, Secondary::ENABLE_XSAVES_XRSTORS, "XSAVES in guests"),
];

const EPT: [(u64, &str); 5] = [
    (capability::FOUR_LEVELS, "four-level EPT"),
    (capability::WRITE_BACK, "write-back EPT"),
    (capability::LARGE_PAGES, "2 MiB pages in EPT"),
    (capability::INVEPT, "INVEPT"),
    (capability::INVEPT_ALL, "all-context INVEPT"),
];

/// The one feature that is used only when the command line names it.
const POSTED: &str = "posted-interrupts";

/// Each optional feature's name in the banner and on the command line, and its controls.
const OPTIONAL: [(Feature, &str, Control, u32); 10] = [
    (Feature::HUGE_PAGES, "1g-pages", Control::Secondary, 0),
    (Feature::VPID, "vpid", Control::Secondary, Secondary::ENABLE_VPID.bits()),
    (Feature::V_NMI, "vnmi", Control::Pin, Pin::VIRTUAL_NMIS.bits()),
    (Feature::TIMER, "preemption-timer", Control::Pin, Pin::VMX_PREEMPTION_TIMER.bits()),
    (Feature::PAUSE_LOOP, "pause-loop", Control::Secondary, Secondary::PAUSE_LOOP_EXITING.bits()),
    (Feature::TPR_SHADOW, "tpr-shadow", Control::Primary, Primary::USE_TPR_SHADOW.bits()),
    (
        Feature::VIRTUAL_INTERRUPTS,
        "virtual-interrupts",
        Control::Secondary,
        Secondary::VIRTUAL_INTERRUPT_DELIVERY.union(Secondary::VIRTUALIZE_X2APIC).bits(),
    ),
    (Feature::POSTED, POSTED, Control::Pin, Pin::POSTED_INTERRUPTS.bits()),
    (Feature::BUS_LOCK, "bus-lock", Control::Secondary, spec::BUS_LOCK_DETECTION),
    (Feature::NOTIFY, "notify", Control::Secondary, spec::NOTIFY_EXITING),
];

/// One CPU's VT-x features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    pub(crate) flags: Feature,
    /// The controls that do not depend on `flags`.
    fixed: Controls,
    pub(crate) revision: u32,
    pub(crate) timer_shift: u8,
    /// The CPU forces none of the controls that the direct profile clears.
    pub(crate) allows_direct: bool,
}

/// Why VT-x cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unusable {
    /// The CPU is AMD's.
    OtherVendor,
    /// CPUID does not advertise VMX.
    Absent,
    /// IA32_FEATURE_CONTROL is locked with VMX disabled.
    Disabled,
    /// The CPU lacks a VT-x feature that guests need.
    Lacks {
        /// The feature's name.
        name: &'static str,
        /// The capability MSR that says so.
        msr: u32,
        /// The feature's bit in that MSR.
        bit: u32,
    },
    /// VMX operation does not allow the host's value of a control register.
    FixedBit {
        /// The register's number.
        cr: u8,
        /// The first bit that is wrong.
        bit: u32,
    },
    /// VMXON failed.
    Refused,
}

impl Features {
    /// `read` gives an MSR, or zero if there is none.
    pub(crate) fn of(cpu: &impl Source, read: &dyn Fn(u32) -> u64) -> Result<Self, Unusable> {
        if !cpuid::VMX.on(cpu) {
            return Err(if cpuid::is_amd(cpu) { Unusable::OtherVendor } else { Unusable::Absent });
        }
        let control = read(msr::IA32_FEATURE_CONTROL);
        if control & (feature_control::LOCKED | feature_control::VMXON) == feature_control::LOCKED {
            return Err(Unusable::Disabled);
        }
        let need = |msr, bit: u64, name| match read(msr) & bit {
            0 => Err(Unusable::Lacks { name, msr, bit: bit.trailing_zeros() }),
            _ => Ok(()),
        };
        let need_control = |word: Control, bit, name| need(word.msr(), u64::from(bit) << 32, name);
        let allows = |word: Control, bits| high32(read(word.msr())) & bits == bits;
        need(msr::IA32_VMX_BASIC, basic::TRUE_CONTROLS, "the true capability MSRs")?;

        let mut fixed = Controls::default();
        let shown = INSTRUCTIONS.iter().filter(|(feature, ..)| feature.on(cpu));
        let instructions = shown.map(|&(_, bit, name)| (Control::Secondary, bit.bits(), name));
        for (word, bit, name) in REQUIRED.into_iter().chain(instructions) {
            need_control(word, bit, name)?;
            *fixed.word(word) |= bit | low32(read(word.msr()));
        }
        SWITCHED.into_iter().try_for_each(|(word, bit, name)| need_control(word, bit, name))?;
        let cr3_exits =
            fixed.primary & (Primary::CR3_LOAD_EXITING | Primary::CR3_STORE_EXITING).bits();
        if cr3_exits != 0 {
            let (name, bit) = ("moves of CR3 without an exit", cr3_exits.trailing_zeros());
            return Err(Unusable::Lacks { name, msr: Control::Primary.msr(), bit });
        }
        if allows(Control::Secondary, Secondary::ENCLS_EXITING.bits()) {
            fixed.secondary |= Secondary::ENCLS_EXITING.bits();
        }
        for (bit, name) in EPT {
            need(msr::IA32_VMX_EPT_VPID_CAP, bit, name)?;
        }

        let offered = OPTIONAL.iter().filter(|&&(.., word, bits)| allows(word, bits));
        let mut flags: Feature = offered.map(|(flag, ..)| *flag).collect();
        let ept_vpid = read(msr::IA32_VMX_EPT_VPID_CAP);
        let flushes = capability::INVVPID | capability::INVVPID_SINGLE;
        for (flag, works) in [
            (Feature::VPID, ept_vpid & flushes == flushes),
            (Feature::HUGE_PAGES, ept_vpid & capability::HUGE_PAGES != 0),
            (Feature::V_NMI, allows(Control::Primary, Primary::NMI_WINDOW_EXITING.bits())),
            (Feature::TIMER, !spec::BROKEN_TIMERS.contains(&cpu(1, 0).eax)),
        ] {
            flags.set(flag, works && flags.contains(flag));
        }
        let revision = low32(read(msr::IA32_VMX_BASIC) & basic::REVISION);
        let timer_shift = low8(read(msr::IA32_VMX_MISC) & spec::TIMER_SHIFT);
        let forced = |word: Control| low32(read(word.msr()));
        let allows_direct =
            forced(Control::Pin) & direct::PIN | forced(Control::Primary) & direct::PRIMARY == 0;
        Ok(Self { flags, fixed, revision, timer_shift, allows_direct })
    }

    /// Drops the features that `command_line` disables or does not opt in to, and those that depend
    /// on a missing one.
    pub(crate) fn with_command_line(mut self, command_line: &str) -> Self {
        for word in command_line.split_ascii_whitespace().filter_map(|w| w.strip_prefix("no-")) {
            let named = OPTIONAL.iter().filter(|(_, name, ..)| *name == word);
            named.for_each(|(flag, ..)| self.flags.remove(*flag));
        }
        if !self.flags.contains(Feature::TPR_SHADOW) {
            self.flags.remove(Feature::VIRTUAL_INTERRUPTS);
        }
        let asked = command_line.split_ascii_whitespace().any(|word| word == POSTED);
        if !asked || !self.flags.contains(Feature::VIRTUAL_INTERRUPTS) {
            self.flags.remove(Feature::POSTED);
        }
        self
    }

    /// The controls of a vCPU that uses `flags`.
    pub(crate) fn controls(&self, flags: Feature) -> Controls {
        let mut controls = self.fixed;
        for (.., word, bits) in OPTIONAL.into_iter().filter(|(flag, ..)| flags.contains(*flag)) {
            *controls.word(word) |= bits;
        }
        // Otherwise a guest's CR8 would be the host's task priority.
        if !flags.contains(Feature::TPR_SHADOW) {
            controls.primary |= (Primary::CR8_LOAD_EXITING | Primary::CR8_STORE_EXITING).bits();
        }
        controls
    }
}

/// Checks the host's `value` of a control register against the bits that VT-x fixes (A.7, A.8).
pub(crate) fn check_fixed(cr: u8, value: u64, ones: u64, allowed: u64) -> Result<(), Unusable> {
    match ones & !value | value & !allowed {
        0 => Ok(()),
        wrong => Err(Unusable::FixedBit { cr, bit: wrong.trailing_zeros() }),
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EPT")?;
        write_features(f, &OPTIONAL.map(|(flag, name, ..)| (name, self.flags.contains(flag))))
    }
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherVendor => f.write_str(
                "this CPU is AMD's, and the image has only the VT-x backend: add \"amd-v\" to \
                 `backends`",
            ),
            Self::Absent => f.write_str(
                "this CPU has no VT-x (CPUID 1 ECX bit 5 is clear): turn virtualization on in the \
                 firmware set-up, or in a virtual machine turn nested virtualization on",
            ),
            Self::Disabled => f.write_str(
                "the firmware has locked VT-x off (IA32_FEATURE_CONTROL bit 2 is clear): turn \
                 virtualization (VT-x) on in the firmware set-up",
            ),
            Self::Lacks { name, msr, bit } => write!(
                f,
                "this CPU's VT-x lacks {name} (MSR {msr:#x} bit {bit}): use a CPU of 2010 or \
                 later, or in a virtual machine have the outer hypervisor offer it"
            ),
            Self::FixedBit { cr, bit } => write!(
                f,
                "this CPU's VT-x does not allow the host's CR{cr} bit {bit} \
                 (IA32_VMX_CR{cr}_FIXED0 and FIXED1): report this line, with the CPU's model"
            ),
            Self::Refused => f.write_str(
                "VMXON failed: turn Intel TXT off in the firmware set-up, and start from a reset",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{capabilities, fake_cpuid};

    /// Probes a CPU that has everything, but for `bits` of one MSR being flipped.
    fn probe(msr: u32, bits: u64) -> Result<Features, Unusable> {
        Features::of(&fake_cpuid, &|read| capabilities(read) ^ if read == msr { bits } else { 0 })
    }

    #[test]
    fn each_obstacle_has_its_own_answer() {
        assert_eq!(Features::of(&|_, _| Default::default(), &capabilities), Err(Unusable::Absent));
        let amd = |_, _| cpuid::Leaf { ebx: u32::from_le_bytes(*b"Auth"), ..Default::default() };
        assert_eq!(Features::of(&amd, &capabilities), Err(Unusable::OtherVendor));
        assert_eq!(probe(0x3a, 4), Err(Unusable::Disabled));
        assert!(probe(0x3a, 5).is_ok(), "firmware left it open");
        for (msr, bit, text) in [
            (0x48b, 33, "lacks EPT (MSR 0x48b bit 33)"),
            (0x48b, 39, "lacks unrestricted guests (MSR 0x48b bit 39)"),
            (0x48b, 52, "lacks XSAVES in guests"),
            (0x48c, 16, "lacks 2 MiB pages in EPT (MSR 0x48c bit 16)"),
            (0x48e, 15, "lacks moves of CR3 without an exit (MSR 0x48e bit 15)"),
        ] {
            let message = probe(msr, 1 << bit).unwrap_err().to_string();
            assert!(message.contains(text), "{message}");
        }
        let message = check_fixed(0, 0x8000_0001, 0x8000_0021, !0).unwrap_err().to_string();
        assert!(message.contains("CR0 bit 5"), "{message}");
        assert_eq!(
            check_fixed(4, 0x2060, 0x2000, 0x2020),
            Err(Unusable::FixedBit { cr: 4, bit: 6 })
        );
    }

    #[test]
    fn no_control_is_set_that_the_cpu_does_not_allow() {
        for word in
            [Control::Pin, Control::Primary, Control::Secondary, Control::Exit, Control::Entry]
        {
            for bit in (0..32).filter(|bit| capabilities(word.msr()) >> bit & 1 == 0) {
                match probe(word.msr(), 1 << 32 << bit) {
                    Ok(cpu) => assert_eq!(*cpu.controls(cpu.flags).word(word) >> bit & 1, 0),
                    Err(Unusable::Lacks { msr, bit: named, .. }) => {
                        assert_eq!((msr, named), (word.msr(), 32 + bit));
                    }
                    Err(other) => panic!("{other}"),
                }
            }
        }
    }

    #[test]
    fn the_banner_says_what_is_missing_or_turned_off() {
        assert_eq!(
            probe(0x48c, 1 << 41 | 1 << 17)
                .unwrap()
                .with_command_line("quiet no-tpr-shadow no-ept")
                .to_string(),
            "EPT, vnmi, preemption-timer, pause-loop, bus-lock, notify; \
             without 1g-pages, vpid, tpr-shadow, virtual-interrupts, posted-interrupts"
        );
    }
}
