//! Enabling and disabling VT-x on one CPU.

use core::arch::asm;
use core::marker::PhantomData;
use core::ops::RangeInclusive;

use hardtack_cpu::direct::DirectAccess;
use hardtack_cpu::spec::cr4;
use hardtack_cpu::speculation::{MitigationPlan, Mitigations};
use hardtack_cpu::{Backend, BackendCapabilities, ExtendedState, cpuid, msr};
use hardtack_mmu::{Access, Arena, Format, FramePool, GuestMemory, OutOfMemory, PageSize};
use x86::dtables::{DescriptorTablePointer, sgdt, sidt};
use x86::msr::{
    IA32_VMX_CR0_FIXED0, IA32_VMX_CR0_FIXED1, IA32_VMX_CR4_FIXED0, IA32_VMX_CR4_FIXED1,
};
use x86::segmentation;

use crate::VmxVcpu;
use crate::features::{Feature, Features, Unusable, check_fixed};
use crate::instructions::{invept, vmxoff};
use crate::spec::{ept, feature_control};
use crate::vmcs::{ActiveList, Region, address_of};

/// The format of extended page tables. They decide the memory type of RAM alone, so a guest's PAT
/// need never reach the CPU. A device's pages are uncached, or write-combining where the guest
/// selects the entry of the PAT that is so for both the host and Linux (SDM vol. 3, 29.3.7.2).
pub struct Ept;

impl Format for Ept {
    const TABLE: u64 = ept::READ | ept::WRITE | ept::EXECUTE;

    fn leaf(access: Access) -> u64 {
        let ram = ept::READ | ept::WRITE_BACK | ept::IGNORE_PAT;
        match access {
            Access::All => ram | ept::WRITE | ept::EXECUTE,
            Access::Code => ram | ept::EXECUTE,
            Access::ReadOnly => ram,
            Access::Data => ram | ept::WRITE,
            Access::Device => ept::READ | ept::WRITE,
        }
    }
}

/// The host registers that a VM exit loads, and that never change.
#[derive(Clone, Copy, Default)]
pub(crate) struct HostState {
    pub cr0: u64,
    pub cr4: u64,
    pub efer: u64,
    pub cs: u16,
    pub ss: u16,
    pub gdt: u64,
    pub idt: u64,
}

impl HostState {
    fn here() -> Self {
        let (mut gdt, mut idt) =
            <(DescriptorTablePointer<u64>, DescriptorTablePointer<u64>)>::default();
        let (cr0, cr4);
        // SAFETY: reading them has no effect.
        let efer = unsafe {
            asm!("mov {}, cr0", "mov {}, cr4", out(reg) cr0, out(reg) cr4, options(nomem, nostack));
            sgdt(&mut gdt);
            sidt(&mut idt);
            msr::read(msr::EFER)
        };
        let (cs, ss) = (segmentation::cs().bits(), segmentation::ss().bits());
        Self { cr0, cr4, efer, cs, ss, gdt: gdt.base as u64, idt: idt.base as u64 }
    }
}

/// VT-x, switched on for one CPU.
pub struct Vmx {
    pub(crate) features: Features,
    pub(crate) plan: MitigationPlan,
    pub(crate) extended: ExtendedState,
    pub(crate) physical_bits: u32,
    pub(crate) host: HostState,
    /// The unused VPIDs. A vCPU keeps its VPID for good.
    pub(crate) vpids: RangeInclusive<u16>,
    pub(crate) active: ActiveList,
    /// Some vCPU's registers and VMCS are loaded.
    pub(crate) has_loaded_vcpu: bool,
    this_cpu_only: PhantomData<*const ()>,
}

impl Vmx {
    pub(crate) fn new(features: Features, plan: MitigationPlan, cpu: &impl cpuid::Source) -> Self {
        // The guest's SPEC_CTRL can stay loaded only if the host wants nothing of the register.
        let spec_ctrl = plan.guest().spec_ctrl != 0
            && plan.host_spec_ctrl() == 0
            && !plan.mitigations().contains(Mitigations::LEGACY_IBRS);
        Self {
            features,
            plan,
            extended: ExtendedState { spec_ctrl, ..ExtendedState::of(cpu) },
            physical_bits: cpuid::physical_bits(cpu),
            host: HostState::default(),
            vpids: 1..=u16::MAX,
            active: ActiveList::default(),
            has_loaded_vcpu: false,
            this_cpu_only: PhantomData,
        }
    }
}

fn read_msr(number: u32) -> u64 {
    msr::try_read(number).unwrap_or(0)
}

impl Backend for Vmx {
    const NAME: &'static str = "VT-x";

    type Nested = Ept;
    type Features = Features;
    type Unusable = Unusable;
    type Pages = VmxonRegion;
    type Vcpu = VmxVcpu;

    fn is_native() -> bool {
        !cpuid::is_amd(&cpuid::host)
    }

    fn probe(command_line: &str) -> Result<Features, Unusable> {
        Ok(Features::of(&cpuid::host, &read_msr)?.with_command_line(command_line))
    }

    fn abilities(features: Features) -> BackendCapabilities {
        BackendCapabilities {
            spinning: features.flags.contains(Feature::PAUSE_LOOP),
            bus_lock: features.flags.contains(Feature::BUS_LOCK),
            posting: features.flags.contains(Feature::POSTED),
            ..BackendCapabilities::default()
        }
    }

    fn largest_page(features: Features) -> PageSize {
        if features.flags.contains(Feature::HUGE_PAGES) { PageSize::Huge } else { PageSize::Large }
    }

    fn pages(pool: &FramePool) -> Result<VmxonRegion, OutOfMemory> {
        Arena::new(pool).zeroed().map(VmxonRegion)
    }

    fn enable(
        features: Features,
        plan: MitigationPlan,
        region: VmxonRegion,
    ) -> Result<Self, Unusable> {
        let mut this = Self::new(features, plan, &cpuid::host);
        // SAFETY: `extended` describes this CPU, and none of the bits changes how the host reaches
        // memory. A locked register refuses the write, and may be right already.
        unsafe {
            this.extended.enable();
            let wanted = feature_control::LOCKED | feature_control::VMXON;
            msr::try_set(msr::FEATURE_CONTROL, wanted);
            if read_msr(msr::FEATURE_CONTROL) & wanted != wanted {
                return Err(Unusable::Disabled);
            }
            if cpuid::XSAVES.here() {
                // Guests run with the host's IA32_XSS, and a kernel that ran before a kexec may
                // have set it.
                msr::write(msr::XSS, 0);
            }
        }
        this.host = HostState::here();
        this.host.cr4 |= cr4::VMXE;
        for (cr, value, fixed0, fixed1) in [
            (0, this.host.cr0, IA32_VMX_CR0_FIXED0, IA32_VMX_CR0_FIXED1),
            (4, this.host.cr4, IA32_VMX_CR4_FIXED0, IA32_VMX_CR4_FIXED1),
        ] {
            check_fixed(cr, value, read_msr(fixed0), read_msr(fixed1))?;
        }

        region.0.revision = features.revision;
        // SAFETY: only a probe that found the extension makes `features`, the checks above rule
        // VMXON's faults out, and the CPU becomes the owner of `region`.
        unsafe {
            asm!("mov cr4, {}", in(reg) this.host.cr4, options(nostack));
            x86::bits64::vmx::vmxon(address_of(&raw mut *region.0))
                .map_err(|_| Unusable::Refused)?;
        }
        // Translations outlive VMXOFF. A vCPU flushes its own VPID before its first entry.
        invept();
        Ok(this)
    }

    fn disable(self) {
        // SAFETY: `self` shows that the extension is on, and is needed to load a VMCS again. Every
        // vCPU has been unloaded.
        unsafe {
            self.active.clear();
            vmxoff(&self.host);
        }
    }

    fn vcpu(arena: &mut Arena, memory: &'static GuestMemory) -> Result<VmxVcpu, OutOfMemory> {
        VmxVcpu::new(arena, memory)
    }

    fn has_direct_profile(features: Features) -> bool {
        cfg!(feature = "direct-interrupts")
            && features.allows_direct
            && features.flags.contains(Feature::V_NMI)
    }

    fn direct_vcpu(
        arena: &mut Arena,
        memory: &'static GuestMemory,
    ) -> Result<VmxVcpu, OutOfMemory> {
        Ok(VmxVcpu { direct: Some(DirectAccess::default()), ..VmxVcpu::new(arena, memory)? })
    }
}

/// One CPU's VMXON region. Only the boot address space needs to map it.
pub struct VmxonRegion(&'static mut Region);
