//! A CPU's place in the topology, from its own CPUID (Intel SDM vol. 3, "Programming Considerations
//! for Hardware Multi-Threading Capable Processors"; AMD APM vol. 3, appendix E).

use hardtack_cpu::ApicId;
use hardtack_cpu::cpuid::{self, Leaf, Source};

mod spec {
    use core::ops::Range;

    pub const VERSION: u32 = 1;
    pub const CACHES: u32 = 4;
    pub const TOPOLOGY: u32 = 0xb;
    pub const CORE_TYPE: u32 = 0x1a;
    pub const TOPOLOGY_V2: u32 = 0x1f;
    pub const AMD_SIZES: u32 = 0x8000_0008;
    pub const AMD_CACHES: u32 = 0x8000_001d;
    pub const AMD_IDS: u32 = 0x8000_001e;
    pub const AMD_TOPOLOGY: u32 = 0x8000_0026;
    /// More levels of topology or cache than any CPU lists.
    pub const SUBLEAVES: Range<u32> = 0..16;

    // VERSION: EAX, then EBX.
    pub const FAMILY: Range<u32> = 8..12;
    pub const EXTENDED_MODEL: Range<u32> = 16..20;
    pub const EXTENDED_FAMILY: Range<u32> = 20..28;
    pub const PACKAGE_THREADS: Range<u32> = 16..24;
    pub const INITIAL_APIC_ID: Range<u32> = 24..32;

    // The three topology leaves: EAX, EBX, then ECX.
    pub const LEVEL_SHIFT: Range<u32> = 0..5;
    pub const LEVEL_THREADS: Range<u32> = 0..16;
    pub const LEVEL_TYPE: Range<u32> = 8..16;
    /// The level whose shift turns a thread's ID into its core's.
    pub const THREADS_OF_CORE: u32 = 1;

    // The two cache leaves: EAX. Counts are less one.
    pub const CACHE_TYPE: Range<u32> = 0..5;
    pub const CACHE_LEVEL: Range<u32> = 5..8;
    pub const L3: u32 = 3;
    pub const CACHE_THREADS: Range<u32> = 14..26;
    pub const PACKAGE_CORES: Range<u32> = 26..32;

    // CORE_TYPE: EAX.
    pub const INTEL_TYPE: Range<u32> = 24..32;
    pub const ATOM: u32 = 0x20;

    // AMD_SIZES: ECX. AMD_IDS: EBX, then ECX. AMD_TOPOLOGY: EAX, then EBX.
    pub const AMD_PACKAGE_THREADS: Range<u32> = 0..8;
    pub const AMD_PACKAGE_SHIFT: Range<u32> = 12..16;
    pub const AMD_CORE_THREADS: Range<u32> = 8..16;
    pub const AMD_DIE: Range<u32> = 0..8;
    pub const AMD_HETEROGENEOUS: Range<u32> = 30..31;
    pub const AMD_TYPE: Range<u32> = 28..32;
    pub const AMD_EFFICIENCY: u32 = 1;

    pub const BULLDOZER: u32 = 0x15;
    pub const JAGUAR: u32 = 0x16;
    pub const ZEN: u32 = 0x17;
    pub const HYGON: u32 = 0x18;
    /// Zen and Zen+ are the models of their family below 0x20.
    pub const ZEN1_EXTENDED_MODELS: Range<u32> = 0..2;
    /// Their core complexes span eight APIC IDs, however many threads are turned on.
    pub const ZEN1_COMPLEX_SHIFT: u32 = 3;
}

/// A kind of core, the faster first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CoreKind {
    /// A large core, or any core of a part that has one kind.
    #[default]
    Performance,
    /// Intel's E-cores and AMD's dense cores, beside large ones.
    Efficiency,
}

/// One hardware thread. `core` and `cache` are opaque IDs, only for comparing with another CPU's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostCpu {
    /// Its initial APIC ID.
    pub apic_id: ApicId,
    /// The same for sibling threads, and for no others in the machine.
    pub core: u32,
    /// The same for CPUs that share their last-level cache.
    pub cache: u32,
    /// Its NUMA node.
    pub node: u32,
    /// Its kind of core.
    pub kind: CoreKind,
}

impl HostCpu {
    /// Describes a CPU from its CPUID leaves. The `node` comes from ACPI.
    pub fn describe(cpu: &impl Source, node: u32) -> Self {
        let amd = cpuid::is_amd(cpu);
        let newest = if amd { spec::AMD_TOPOLOGY } else { spec::TOPOLOGY_V2 };
        let id = (Id::enumerated(cpu, newest).or_else(|| Id::enumerated(cpu, spec::TOPOLOGY)))
            .unwrap_or_else(|| if amd { Id::old_amd(cpu) } else { Id::old_intel(cpu) });
        let cache = if amd {
            amd_cache(cpu, &id)
        } else {
            id.group(cache_shift(cpu, spec::CACHES).unwrap_or(id.package_shift))
        };
        let efficiency = if amd {
            let Leaf { eax, ebx, .. } = cpu(spec::AMD_TOPOLOGY, 0);
            field(eax, spec::AMD_HETEROGENEOUS) != 0
                && field(ebx, spec::AMD_TYPE) == spec::AMD_EFFICIENCY
        } else {
            cpuid::HYBRID.on(cpu)
                && field(cpu(spec::CORE_TYPE, 0).eax, spec::INTEL_TYPE) == spec::ATOM
        };
        let kind = if efficiency { CoreKind::Efficiency } else { CoreKind::Performance };
        Self { apic_id: ApicId(id.apic), core: id.group(id.core_shift), cache, node, kind }
    }
}

/// An APIC ID, and how many of its low bits count within a core and within a package.
struct Id {
    apic: u32,
    core_shift: u32,
    package_shift: u32,
}

impl Id {
    /// The lowest ID of the group. Unlike a shifted ID, it cannot collide with that of a group of
    /// another size, which hybrid parts have.
    fn group(&self, shift: u32) -> u32 {
        self.apic & u32::MAX.unbounded_shl(shift)
    }

    fn enumerated(cpu: &impl Source, leaf: u32) -> Option<Self> {
        let mut levels = spec::SUBLEAVES.map(|subleaf| cpu(leaf, subleaf)).take_while(|level| {
            field(level.ebx, spec::LEVEL_THREADS) != 0 && field(level.ecx, spec::LEVEL_TYPE) != 0
        });
        let first = levels.next()?;
        let threaded = field(first.ecx, spec::LEVEL_TYPE) == spec::THREADS_OF_CORE;
        Some(Self {
            apic: first.edx,
            core_shift: if threaded { field(first.eax, spec::LEVEL_SHIFT) } else { 0 },
            package_shift: field(levels.last().unwrap_or(first).eax, spec::LEVEL_SHIFT),
        })
    }

    fn old_intel(cpu: &impl Source) -> Self {
        let ebx = cpu(spec::VERSION, 0).ebx;
        let threads = if cpuid::HTT.on(cpu) { field(ebx, spec::PACKAGE_THREADS) } else { 1 };
        let package_shift = bits_for(threads.saturating_sub(1));
        let core_bits = bits_for(field(cpu(spec::CACHES, 0).eax, spec::PACKAGE_CORES));
        let core_shift = package_shift.saturating_sub(core_bits);
        Self { apic: field(ebx, spec::INITIAL_APIC_ID), core_shift, package_shift }
    }

    fn old_amd(cpu: &impl Source) -> Self {
        let sizes = cpu(spec::AMD_SIZES, 0).ecx;
        let package_shift = match field(sizes, spec::AMD_PACKAGE_SHIFT) {
            0 => bits_for(field(sizes, spec::AMD_PACKAGE_THREADS)),
            shift => shift,
        };
        let extended = cpuid::TOPOLOGY_EXTENSIONS.on(cpu).then(|| cpu(spec::AMD_IDS, 0));
        let apic = field(cpu(spec::VERSION, 0).ebx, spec::INITIAL_APIC_ID);
        // The two halves of a Bulldozer module share a branch predictor, so they count as threads,
        // also where firmware hides the leaf that shows them. A Jaguar module shares only a cache.
        let siblings = match (family(cpu), extended) {
            (spec::BULLDOZER, None) => u32::from(!cpuid::HYPERVISOR.on(cpu)),
            (spec::JAGUAR, _) | (_, None) => 0,
            (_, Some(ids)) => field(ids.ebx, spec::AMD_CORE_THREADS),
        };
        Self {
            apic: extended.map_or(apic, |ids| ids.eax),
            core_shift: bits_for(siblings),
            package_shift,
        }
    }
}

fn amd_cache(cpu: &impl Source, id: &Id) -> u32 {
    if !cpuid::TOPOLOGY_EXTENSIONS.on(cpu) {
        return id.group(id.package_shift);
    }
    let model = field(cpu(spec::VERSION, 0).eax, spec::EXTENDED_MODEL);
    match family(cpu) {
        ..spec::ZEN => field(cpu(spec::AMD_IDS, 0).ecx, spec::AMD_DIE),
        spec::ZEN | spec::HYGON if spec::ZEN1_EXTENDED_MODELS.contains(&model) => {
            id.group(spec::ZEN1_COMPLEX_SHIFT)
        }
        _ => id.group(cache_shift(cpu, spec::AMD_CACHES).unwrap_or(id.package_shift)),
    }
}

/// How many low bits of the APIC ID count within the last-level cache.
fn cache_shift(cpu: &impl Source, leaf: u32) -> Option<u32> {
    (spec::SUBLEAVES.map(|subleaf| cpu(leaf, subleaf).eax))
        .take_while(|&cache| field(cache, spec::CACHE_TYPE) != 0)
        // A fourth level is a memory-side cache, which says nothing about cores.
        .filter(|&cache| field(cache, spec::CACHE_LEVEL) <= spec::L3)
        .max_by_key(|&cache| field(cache, spec::CACHE_LEVEL))
        .map(|cache| bits_for(field(cache, spec::CACHE_THREADS)))
}

fn family(cpu: &impl Source) -> u32 {
    let eax = cpu(spec::VERSION, 0).eax;
    field(eax, spec::FAMILY).saturating_add(field(eax, spec::EXTENDED_FAMILY))
}

fn field(value: u32, bits: core::ops::Range<u32>) -> u32 {
    (value & !u32::MAX.unbounded_shl(bits.end)).unbounded_shr(bits.start)
}

/// How many bits it takes to count up to `highest`.
fn bits_for(highest: u32) -> u32 {
    u32::BITS.saturating_sub(highest.leading_zeros())
}
