//! Enabling and disabling AMD-V on one CPU.

use core::arch::asm;
use core::marker::PhantomData;

use hardtack_cpu::direct::DirectAccess;
use hardtack_cpu::spec::efer;
use hardtack_cpu::speculation::MitigationPlan;
use hardtack_cpu::{Backend, BackendCapabilities, ExtendedState, cpuid, msr};
use hardtack_mmu::{Access, Arena, Format, FramePool, Frames, GuestMemory, OutOfMemory, entry};
use hardtack_types::PAGE_SIZE;

use crate::asid::AsidAllocator;
use crate::features::{Feature, Features, Unusable};
use crate::{SvmVcpu, spec};

/// The format of nested page tables, whose walks all count as user accesses.
pub struct Npt;

impl Format for Npt {
    const TABLE: u64 = entry::PRESENT | entry::WRITABLE | entry::USER | entry::ACCESSED;

    fn leaf(access: Access) -> u64 {
        let data = Self::TABLE | entry::DIRTY | entry::NO_EXECUTE;
        match access {
            Access::All => data & !entry::NO_EXECUTE,
            Access::Code => Self::TABLE & !entry::WRITABLE,
            Access::ReadOnly => Self::TABLE & !entry::WRITABLE | entry::NO_EXECUTE,
            Access::Data => data,
            Access::Device => data | entry::UNCACHED,
        }
    }
}

/// AMD-V, switched on for one CPU.
pub struct Svm {
    pub(crate) features: Features,
    pub(crate) plan: MitigationPlan,
    pub(crate) extended: ExtendedState,
    pub(crate) physical_bits: u32,
    pub(crate) asids: AsidAllocator,
    /// Some vCPU's registers are loaded.
    pub(crate) has_loaded_vcpu: bool,
    this_cpu_only: PhantomData<*const ()>,
}

impl Svm {
    pub(crate) fn new(features: Features, plan: MitigationPlan, cpu: &impl cpuid::Source) -> Self {
        // No mitigation on AMD is a bit of SPEC_CTRL. Where the CPU keeps a guest's value in the
        // VMCB, switching the register as well does no harm.
        let spec_ctrl = plan.guest().spec_ctrl != 0 && plan.host_spec_ctrl() == 0;
        Self {
            features,
            plan,
            extended: ExtendedState { spec_ctrl, ..ExtendedState::of(cpu) },
            physical_bits: cpuid::physical_bits(cpu),
            asids: AsidAllocator::new(features.asids),
            has_loaded_vcpu: false,
            this_cpu_only: PhantomData,
        }
    }
}

impl Backend for Svm {
    const NAME: &'static str = "AMD-V";

    type Nested = Npt;
    type Features = Features;
    type Unusable = Unusable;
    /// The host save area, which no address space needs to map.
    type Pages = Frames;
    type Vcpu = SvmVcpu;

    fn is_native() -> bool {
        cpuid::is_amd(&cpuid::host)
    }

    fn probe(command_line: &str) -> Result<Features, Unusable> {
        let vm_cr = || msr::try_read(spec::msr::VM_CR).unwrap_or(0);
        Ok(Features::of(&cpuid::host, vm_cr)?.with_command_line(command_line))
    }

    fn abilities(features: Features) -> BackendCapabilities {
        BackendCapabilities {
            idle_halt: features.has(Feature::IDLE_HLT),
            spinning: features.has(Feature::PAUSE_FILTER),
            bus_lock: features.has(Feature::BUS_LOCK),
            posting: false,
            tlb_tags: features.asids,
        }
    }

    fn pages(pool: &FramePool) -> Result<Frames, OutOfMemory> {
        pool.take(PAGE_SIZE)
    }

    fn enable(features: Features, plan: MitigationPlan, hsave: Frames) -> Result<Self, Unusable> {
        let this = Self::new(features, plan, &cpuid::host);
        // SAFETY: only a probe that found the extension makes `features`, so its registers exist,
        // and the CPU becomes the owner of `hsave`. None of the bits changes how the host
        // reaches memory.
        unsafe {
            this.extended.enable();
            if !msr::try_set(msr::EFER, efer::SVME) {
                return Err(Unusable::Disabled);
            }
            msr::write(spec::msr::VM_HSAVE_PA, hsave.extent().start().0);
            if this.features.has(Feature::TSC_RATIO) {
                // A hypervisor that ran before a kexec may have left another ratio.
                msr::write(spec::msr::TSC_RATIO, spec::msr::TSC_RATIO_ONE);
            }
        }
        Ok(this)
    }

    fn disable(self) {
        // SAFETY: `self` shows that the extension is on, and is needed to use it again. A clear
        // GIF would hold INIT back for good, and STGI needs SVME, hence the order.
        unsafe {
            asm!("stgi", options(nomem, nostack));
            msr::write(msr::EFER, msr::read(msr::EFER) & !efer::SVME);
            msr::write(spec::msr::VM_HSAVE_PA, 0);
        }
    }

    fn vcpu(arena: &mut Arena, memory: &'static GuestMemory) -> Result<SvmVcpu, OutOfMemory> {
        SvmVcpu::new(arena, memory)
    }

    fn has_direct_profile(_: Features) -> bool {
        cfg!(feature = "direct-interrupts")
    }

    fn direct_vcpu(
        arena: &mut Arena,
        memory: &'static GuestMemory,
    ) -> Result<SvmVcpu, OutOfMemory> {
        Ok(SvmVcpu { direct: Some(DirectAccess::default()), ..SvmVcpu::new(arena, memory)? })
    }
}
