//! The guest registers that neither AMD-V nor VT-x switches on entry and exit: XSAVE state, XCR0,
//! PKRU, DR0 to DR3, TSC_AUX and SPEC_CTRL.
//!
//! The host is soft-float, has no user mode and sets no breakpoints, so these stay loaded while it
//! runs. They are switched lazily, only when another vCPU gets the CPU.

mod operands;
mod saved;

use core::arch::asm;

use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::{high32, low32};
use static_assertions::const_assert_eq;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub use self::saved::Registers;
use crate::spec::{cr4, xcr0};
use crate::{cpuid, msr};

/// Which of the [`Resident`] registers a CPU has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExtendedState {
    /// The XCR0 bits that are switched, and so may be offered. None without XSAVE.
    pub components: u64,
    /// Whether there is a TSC_AUX.
    pub tsc_aux: bool,
    /// Whether SPEC_CTRL is passed through and switched with the vCPU. The backend decides that.
    pub spec_ctrl: bool,
}

impl ExtendedState {
    /// Detects which registers `cpu` has.
    pub fn of(cpu: &impl cpuid::Source) -> Self {
        let supported = if cpuid::XSAVE.on(cpu) { u64::from(cpu(0xd, 0).eax) } else { 0 };
        let fits = |component: &u32| {
            let leaf = cpu(0xd, *component);
            *component < 2 || leaf.ebx.saturating_add(leaf.eax) as usize <= size_of::<SaveArea>()
        };
        let fitting = (0..10).filter(fits).fold(0, |all, component| all | 1 << component);
        let keys = if cpuid::PKU.on(cpu) { xcr0::PKRU } else { 0 };
        let known = xcr0::X87 | xcr0::SSE | xcr0::AVX | xcr0::AVX512 | keys;
        Self {
            components: supported & known & fitting,
            tsc_aux: cpuid::RDTSCP.on(cpu) || cpuid::RDPID.on(cpu),
            spec_ctrl: false,
        }
    }

    /// Sets the bits of this CPU's CR4 that saving and loading the registers needs.
    ///
    /// # Safety
    /// `self` must describe this CPU.
    pub unsafe fn enable(self) {
        let xsave = if self.components != 0 { cr4::OSXSAVE } else { 0 };
        let keys = if self.has_keys() { cr4::PKE } else { 0 };
        // SAFETY: the CPU has these bits, and protection keys do not apply to the host's pages.
        unsafe {
            asm!(
                "mov {0}, cr4", "or {0}, {1}", "mov cr4, {0}",
                out(reg) _,
                in(reg) cr4::OSFXSR | cr4::OSXMMEXCPT | xsave | keys,
                options(nomem, nostack),
            );
        }
    }

    /// Whether `xsetbv` may load `value` (Intel SDM vol. 1, 13.3).
    pub fn allows(self, value: u64) -> bool {
        let has = |bits| value & bits == bits;
        value & !self.components == 0
            && has(xcr0::X87)
            && (!has(xcr0::AVX) || has(xcr0::SSE))
            && (value & xcr0::AVX512 == 0 || has(xcr0::AVX512 | xcr0::AVX))
    }

    fn has_keys(self) -> bool {
        self.components & xcr0::PKRU != 0
    }
}

/// The bytes of a [`SaveArea`].
pub(crate) const AREA: usize = 3072;

/// An XSAVE area in the standard form, whose start is an FXSAVE area.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C, align(64))]
struct SaveArea {
    x87_control: u16,
    x87_status: [u8; 22],
    mxcsr: u32,
    rest: [u8; 3044],
}
const_assert_eq!(core::mem::offset_of!(SaveArea, mxcsr), 24);
const_assert_eq!(size_of::<SaveArea>(), AREA);

/// One vCPU's lazily switched registers: XSAVE state, XCR0, PKRU, DR0 to DR3, TSC_AUX and
/// SPEC_CTRL. They stay *resident* in the CPU across exits, and this copy is then stale.
pub struct Resident {
    area: &'static mut SaveArea,
    xcr0: u64,
    pkru: u32,
    breakpoints: [u64; 4],
    tsc_aux: u64,
    spec_ctrl: u64,
    /// Which registers the CPU has, while the state is loaded on one.
    loaded: Option<ExtendedState>,
}

impl Resident {
    /// The state at power-on.
    pub fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        let mut this = Self {
            area: arena.zeroed()?,
            xcr0: 0,
            pkru: 0,
            breakpoints: [0; 4],
            tsc_aux: 0,
            spec_ctrl: 0,
            loaded: None,
        };
        this.power_on();
        Ok(this)
    }

    /// Whether the state is loaded in the CPU.
    #[inline]
    pub fn is_loaded(&self) -> bool {
        self.loaded.is_some()
    }

    /// Applies an INIT. The state must not be loaded.
    pub fn init(&mut self) {
        self.breakpoints = [0; 4];
    }

    /// Applies a power-on reset. The state must not be loaded.
    pub fn power_on(&mut self) {
        self.area.zero();
        (self.area.x87_control, self.area.mxcsr) = (0x37f, 0x1f80);
        (self.xcr0, self.pkru, self.tsc_aux, self.spec_ctrl) = (xcr0::X87, 0, 0, 0);
        self.init();
    }

    /// The guest's XCR0.
    pub fn xcr0(&self) -> u64 {
        self.xcr0
    }

    /// Sets XCR0 in loaded state, unless the CPU would refuse `value`.
    #[must_use]
    pub fn set_xcr0(&mut self, value: u64) -> bool {
        let allowed = self.loaded.is_some_and(|cpu| cpu.allows(value));
        if allowed {
            self.xcr0 = value;
            // SAFETY: the value was just checked, and the host uses no register that it governs.
            unsafe { xsetbv(value) };
        }
        allowed
    }

    /// Loads the state into the CPU, overwriting all that the previous vCPU left.
    ///
    /// # Safety
    /// `cpu` must describe this CPU, and be [enabled](ExtendedState::enable) on it.
    #[inline(never)]
    pub unsafe fn load(&mut self, cpu: ExtendedState) {
        let [dr0, dr1, dr2, dr3] = self.breakpoints;
        // SAFETY: the caller's promise says that each instruction exists. The area is aligned,
        // large enough for `components`, and holds zeros or what a save put there. The host uses
        // none of these registers, and its DR7 enables no breakpoint.
        unsafe {
            // Older AMD CPUs leave the last x87 instruction's addresses out of a restore.
            asm!("fninit", options(nomem, nostack));
            if cpu.components == 0 {
                asm!("fxrstor64 [{}]", in(reg) &raw const *self.area, options(nostack));
            } else {
                // A component that XCR0 leaves out keeps its contents, so move all of them.
                xsetbv(cpu.components);
                let mask = low32(cpu.components & !xcr0::PKRU);
                let area = &raw const *self.area;
                asm!("xrstor64 [{}]", in(reg) area, in("eax") mask, in("edx") 0, options(nostack));
                xsetbv(self.xcr0);
            }
            if cpu.has_keys() {
                asm!("wrpkru", in("eax") self.pkru, in("ecx") 0, in("edx") 0, options(nostack));
            }
            if cpu.tsc_aux {
                msr::write(msr::TSC_AUX, self.tsc_aux);
            }
            if cpu.spec_ctrl {
                msr::write(msr::SPEC_CTRL, self.spec_ctrl);
            }
            asm!(
                "mov dr0, {}", "mov dr1, {}", "mov dr2, {}", "mov dr3, {}",
                in(reg) dr0, in(reg) dr1, in(reg) dr2, in(reg) dr3,
                options(nomem, nostack),
            );
        }
        self.loaded = Some(cpu);
    }

    /// Saves the state from the CPU, if it is loaded.
    #[inline(never)]
    pub fn save(&mut self) {
        let Some(cpu) = self.loaded.take() else { return };
        let [dr0, dr1, dr2, dr3] = &mut self.breakpoints;
        // SAFETY: `load` was promised that each instruction exists, and the area is aligned and
        // large enough for `components`.
        unsafe {
            if cpu.components == 0 {
                asm!("fxsave64 [{}]", in(reg) &raw mut *self.area, options(nostack));
            } else {
                xsetbv(cpu.components);
                let mask = low32(cpu.components & !xcr0::PKRU);
                let area = &raw mut *self.area;
                asm!("xsave64 [{}]", in(reg) area, in("eax") mask, in("edx") 0, options(nostack));
            }
            if cpu.has_keys() {
                asm!("rdpkru", out("eax") self.pkru, in("ecx") 0, out("edx") _, options(nostack));
            }
            if cpu.tsc_aux {
                self.tsc_aux = msr::read(msr::TSC_AUX);
            }
            if cpu.spec_ctrl {
                self.spec_ctrl = msr::read(msr::SPEC_CTRL);
            }
            asm!(
                "mov {}, dr0",
                "mov {}, dr1",
                "mov {}, dr2",
                "mov {}, dr3",
                out(reg) * dr0,
                out(reg) * dr1,
                out(reg) * dr2,
                out(reg) * dr3,
                options(nomem, nostack),
            );
        }
    }
}

/// # Safety
/// CR4.OSXSAVE must be set and `value` legal.
unsafe fn xsetbv(value: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("xsetbv", in("ecx") 0, in("eax") low32(value), in("edx") high32(value), options(nostack));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpuid::Leaf;

    /// A CPU with MPX, AVX-512, protection keys and AMX.
    fn everything(leaf: u32, subleaf: u32) -> Leaf {
        match (leaf, subleaf) {
            (0xd, 0) => Leaf { eax: 0x602ff, ..Leaf::default() },
            (0xd, 9) => Leaf { eax: 8, ebx: 2688, ..Leaf::default() },
            (0xd, _) => Leaf { eax: 64, ebx: 1088, ..Leaf::default() },
            _ => Leaf { eax: !0, ebx: !0, ecx: !0, edx: !0 },
        }
    }

    #[test]
    fn only_what_is_switched_is_offered() {
        assert_eq!(ExtendedState::of(&everything).components, 0x2e7);
        assert_eq!(ExtendedState::of(&|_, _| Leaf::default()).components, 0);
    }

    #[test]
    fn xcr0_has_eight_legal_values() {
        let cpu = ExtendedState::of(&everything);
        let legal: Vec<_> = (0..0x1000).filter(|&value| cpu.allows(value)).collect();
        assert_eq!(legal, [1, 3, 7, 0xe7, 0x201, 0x203, 0x207, 0x2e7]);
    }
}
