//! One vCPU's CPUID, worked out once so that the exit is a table look-up.

use core::ops::Range;

use hardtack_cpu::ExtendedState;
use hardtack_cpu::cpuid::{self, EXTENDED, Feature, Leaf, Source};
use hardtack_cpu::spec::{cr4, xcr0};
#[cfg(any(test, feature = "handover"))]
use hardtack_types::snapshot::{Archive, Snapshot};

const HYPERVISOR: u32 = 0x4000_0000;
const CACHES: [u32; 2] = [4, 0x8000_001d];
const TOPOLOGY: u32 = 0xb;
const XSAVE: u32 = 0xd;
/// The legacy area and the header of an XSAVE area.
const XSAVE_BASE: u32 = 576;

/// The leaves that have a row. Every other leaf is zeros.
const LEAVES: [Range<u32>; 3] = [0..0xe, HYPERVISOR..HYPERVISOR + 2, EXTENDED..EXTENDED + 0x22];
/// The distance between those ranges, and the length of the longest.
const RANGE: usize = HYPERVISOR as usize;
const LONGEST: usize = 0x22;
const ROWS: usize = 76;

const fn bits(numbers: &[u8]) -> u32 {
    match numbers {
        [] => 0,
        [first, rest @ ..] => 1 << *first | bits(rest),
    }
}

const ALL: Leaf = Leaf { eax: !0, ebx: !0, ecx: !0, edx: !0 };
const NONE: Leaf = Leaf { eax: 0, ebx: 0, ecx: 0, edx: 0 };

/// FPU to APIC, SEP, MTRR, PGE, MCA, CMOV, PAT, PSE36, MMX and FXSR, which AMD repeats.
const COMMON_EDX: u32 = 0x3ff | bits(&[11, 12, 13, 14, 15, 16, 17, 23, 24]);

/// The host's bits that a guest sees: instructions and state that need nothing of us, or that we
/// switch or emulate (Intel SDM vol. 2, CPUID; AMD APM vol. 3, appendix E).
const fn passed(leaf: u32, subleaf: u32) -> Leaf {
    match (leaf, subleaf) {
        // The vendor, the brand and the legacy descriptions of caches.
        (0 | 2 | EXTENDED | 0x8000_0002..=0x8000_0006, _) => ALL,
        (1, _) => Leaf {
            eax: !0,
            // The size of a cache line.
            ebx: 0xff00,
            // SSE3, PCLMULQDQ, SSSE3, FMA, CX16, PCID, SSE4, MOVBE, POPCNT, AES, XSAVE, AVX, F16C,
            // RDRAND.
            ecx: bits(&[0, 1, 9, 12, 13, 17, 19, 20, 22, 23, 25, 26, 28, 29, 30]),
            // CLFLUSH, SSE, SSE2, self-snoop.
            edx: COMMON_EDX | bits(&[19, 25, 26, 27]),
        },
        (7, 0) => Leaf {
            eax: 0,
            // FSGSBASE, BMI, AVX2, two x87 deprecations, SMEP, ERMS, INVPCID, RDSEED, ADX, SMAP,
            // CLFLUSHOPT, CLWB, SHA; then AVX-512.
            ebx: bits(&[0, 3, 8, 5, 6, 13, 7, 9, 10, 18, 19, 20, 23, 24, 29])
                | bits(&[16, 17, 21, 28, 30, 31]),
            // UMIP, PKU, GFNI, VAES, VPCLMULQDQ, RDPID, CLDEMOTE, MOVDIRI, MOVDIR64B; then AVX-512.
            ecx: bits(&[2, 3, 8, 9, 10, 22, 25, 27, 28]) | bits(&[1, 6, 11, 12, 14]),
            // Fast short REP MOV, SERIALIZE; then AVX-512.
            edx: bits(&[4, 14]) | bits(&[8, 23]),
        },
        // SHA512, SM3, SM4, AVX-VNNI, AVX512-BF16, the fast REP forms, AVX-IFMA.
        (7, 1) => Leaf { eax: bits(&[0, 1, 2, 4, 5, 10, 11, 12, 23]), ..NONE },
        // XSAVEOPT, XSAVEC, XGETBV with ECX 1, and XSAVES, for which there is no supervisor state.
        (XSAVE, 1) => Leaf { eax: 0xf, ..NONE },
        (0x8000_0001, _) => Leaf {
            eax: !0,
            ebx: 0,
            // LAHF, LOCK MOV CR0, LZCNT, SSE4A, misaligned SSE, PREFETCHW, XOP, FMA4, TBM,
            // topology.
            ecx: bits(&[0, 4, 5, 6, 7, 8, 11, 16, 21, 22]),
            // MMX extensions, NX, 1 GiB pages, RDTSCP, long mode, 3DNow!
            edx: COMMON_EDX | bits(&[22, 20, 26, 27, 29, 30, 31]),
        },
        // CLZERO, and FXSAVE keeping the error pointers.
        (0x8000_0008, _) => Leaf { ebx: bits(&[0, 2]), ..NONE },
        // No nested data breakpoints, LFENCE serializes, a null selector clears the base.
        (0x8000_0021, _) => Leaf { eax: bits(&[0, 2, 6]), ..NONE },
        _ => NONE,
    }
}

/// KVM's paravirtual features that we have (Linux's Documentation/virt/kvm/x86/cpuid.rst): no need
/// for port 0x80 delays, kvmclock, EOIs in RAM, unhalting a vCPU, IPIs by hypercall, and a stable
/// kvmclock.
const PARAVIRTUAL: u32 = bits(&[1, 3, 6, 7, 11, 24]);

hardtack_cpu::features! {
    0x4000_0001, 0, Eax: PV_EOI = 6;
}

/// What the guest has whatever the host has. The TSC is invariant as far as a guest can tell,
/// since a vCPU never moves and the host never sleeps more deeply than HLT.
const EMULATED: [Feature; 5] =
    [cpuid::X2APIC, cpuid::TSC_DEADLINE, cpuid::HYPERVISOR, cpuid::ARAT, cpuid::INVARIANT_TSC];

/// Which vCPU, of how many. They are the cores of one package, with one thread each.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub index: u8,
    pub count: u8,
}

pub(crate) struct Cpuid {
    rows: [Leaf; ROWS],
}

impl Default for Cpuid {
    fn default() -> Self {
        Self { rows: [NONE; ROWS] }
    }
}

/// How many subleaves of `leaf` have a row. With none, it has one row for all.
const fn subleaves(leaf: u32) -> u8 {
    match leaf {
        4 | 0x8000_001d => 5,
        7 => 3,
        TOPOLOGY => 2,
        XSAVE => 10,
        _ => 0,
    }
}

/// Where a leaf's rows are. Subleaves from `last` on share a row.
#[derive(Clone, Copy)]
struct Rows {
    first: u8,
    last: u8,
}

/// By a leaf's top two bits and the rest. Those that are not in [`LEAVES`] lead to row 0.
#[expect(clippy::indexing_slicing, reason = "at compile time")]
static INDEX: [[Rows; 4]; LONGEST] = {
    let (mut index, mut first, mut range) = ([[Rows { first: 0, last: 0 }; 4]; LONGEST], 1, 0);
    while range < LEAVES.len() {
        let mut leaf = LEAVES[range].start;
        while leaf < LEAVES[range].end {
            let last = subleaves(leaf);
            index[leaf as usize % RANGE][range] = Rows { first, last };
            (first, leaf) = (first + last + 1, leaf + 1);
        }
        range += 1;
    }
    assert!(first as usize == ROWS);
    index
};

#[inline(always)]
fn row(leaf: u32, subleaf: u32) -> usize {
    let rows =
        INDEX.get(leaf as usize % RANGE).and_then(|ranges| ranges.get(leaf as usize / RANGE));
    rows.map_or(0, |rows| {
        u32::from(rows.first).wrapping_add(subleaf.min(rows.last.into())) as usize
    })
}

impl Cpuid {
    /// The table for a vCPU that runs on `host`. `mitigations` gives the speculation controls'
    /// bits.
    pub fn new(host: &impl Source, mitigations: &impl Source, position: Position) -> Self {
        let mut this = Self::default();
        for leaf in LEAVES.into_iter().flatten() {
            for subleaf in 0..subleaves(leaf).max(1).into() {
                let Some(entry) = this.entry(leaf, subleaf) else { break };
                let (real, mask, extra) =
                    (host(leaf, subleaf), passed(leaf, subleaf), mitigations(leaf, subleaf));
                *entry = Leaf {
                    eax: real.eax & mask.eax | extra.eax,
                    ebx: real.ebx & mask.ebx | extra.ebx,
                    ecx: real.ecx & mask.ecx | extra.ecx,
                    edx: real.edx & mask.edx | extra.edx,
                };
                describe(host, position, (leaf, subleaf), entry);
            }
        }
        if let Some(beyond_last_level) = this.entry(TOPOLOGY, u32::MAX) {
            beyond_last_level.edx = position.index.into();
        }
        EMULATED.into_iter().for_each(|feature| this.set(feature, true));
        this.set(cpuid::HTT, position.count > 1);
        this.set(cpuid::PKU, ExtendedState::of(host).components & xcr0::PKRU != 0);
        this.follow_xcr0(xcr0::X87);
        this
    }

    #[inline(always)]
    pub fn get(&self, leaf: u32, subleaf: u32) -> Leaf {
        let found = self.rows.get(row(leaf, subleaf)).copied().unwrap_or(NONE);
        // Each level gives its number, also beyond the last.
        if leaf == TOPOLOGY { Leaf { ecx: found.ecx | subleaf & 0xff, ..found } } else { found }
    }

    pub fn has(&self, feature: Feature) -> bool {
        feature.on(&|leaf, subleaf| self.get(leaf, subleaf))
    }

    /// Sets a bit that mirrors the vCPU's state.
    pub fn set(&mut self, feature: Feature, on: bool) {
        if let Some(entry) = self.entry(feature.leaf, feature.subleaf) {
            let register = entry.register(feature.register);
            *register = *register & !(1 << feature.bit) | u32::from(on) << feature.bit;
        }
    }

    /// The timer is the real APIC's, and so is the EOI. KVM's hint of dedicated CPUs stays off, as it
    /// makes Linux poll before each halt.
    pub fn describe_direct_interrupts(&mut self, has_tsc_deadline: bool) {
        self.set(cpuid::TSC_DEADLINE, has_tsc_deadline);
        self.set(PV_EOI, false);
    }

    pub fn follow_cr4(&mut self, value: u64) {
        self.set(cpuid::OSXSAVE, value & cr4::OSXSAVE != 0);
        self.set(cpuid::OSPKE, value & cr4::PKE != 0);
    }

    /// Works out the sizes of the standard and the compacted XSAVE area.
    pub fn follow_xcr0(&mut self, value: u64) {
        const ALIGNED: u32 = 1 << 1;
        if !self.has(cpuid::XSAVE) {
            return;
        }
        let (mut standard, mut compacted) = (XSAVE_BASE, XSAVE_BASE);
        for part in (2..10).filter(|part| value >> part & 1 != 0).map(|part| self.get(XSAVE, part))
        {
            standard = standard.max(part.ebx.saturating_add(part.eax));
            compacted = compacted.next_multiple_of(if part.ecx & ALIGNED != 0 { 64 } else { 1 });
            compacted = compacted.saturating_add(part.eax);
        }
        let compacts = self.has(cpuid::XSAVEC) || self.has(cpuid::XSAVES);
        for (subleaf, size) in [(0, standard), (1, if compacts { compacted } else { 0 })] {
            if let Some(entry) = self.entry(XSAVE, subleaf) {
                entry.ebx = size;
            }
        }
    }

    fn entry(&mut self, leaf: u32, subleaf: u32) -> Option<&mut Leaf> {
        let row = row(leaf, subleaf);
        self.rows.get_mut(row).filter(|_| row != 0)
    }
}

/// A guest goes on seeing the table that it booted with, provided that the one which is restored to has
/// all its features.
#[cfg(any(test, feature = "handover"))]
impl Snapshot for Cpuid {
    fn visit(&mut self, archive: &mut Archive) {
        let features = |this: &Self| {
            let [basic, extended] = [1, EXTENDED + 1].map(|leaf| this.get(leaf, 0));
            let [first, second, third] = [0, 1, 2].map(|subleaf| this.get(7, subleaf));
            [
                [basic.ecx, basic.edx, extended.ecx, extended.edx],
                [first.ebx, first.ecx, first.edx, second.eax],
                [
                    third.edx,
                    this.get(XSAVE, 0).eax,
                    this.get(XSAVE, 1).eax,
                    this.get(HYPERVISOR + 1, 0).eax,
                ],
                [this.get(EXTENDED + 8, 0).ebx, this.get(EXTENDED + 0x21, 0).eax, 0, 0],
            ]
        };
        if archive.is_restoring() {
            self.follow_cr4(u64::MAX);
            self.set(cpuid::APIC, true);
        }
        let offered = features(self);
        self.rows.visit(archive);
        let seen = features(self);
        let mut pairs = seen.as_flattened().iter().zip(offered.as_flattened());
        archive.require(pairs.all(|(seen, offered)| seen & !offered == 0));
    }
}

/// Fills in the fields that describe the guest's machine and not the host's.
fn describe(host: &impl Source, position: Position, (leaf, subleaf): (u32, u32), entry: &mut Leaf) {
    let (id, count) = (u32::from(position.index), u32::from(position.count));
    let (others, id_bits) = (count.saturating_sub(1), count.next_power_of_two().trailing_zeros());
    let components = || hardtack_types::low32(ExtendedState::of(host).components);
    let real = host(leaf, subleaf);
    let word = |text: &[u8; 4]| u32::from_le_bytes(*text);
    match (leaf, subleaf) {
        (0, _) => entry.eax = XSAVE,
        (1, _) => entry.ebx |= id << 24 | count.next_power_of_two() << 16,
        (7, 0) => entry.eax = real.eax.min(2),
        _ if CACHES.contains(&leaf) && real.eax & 0x1f != 0 => {
            let sharers = if real.eax >> 5 & 7 >= 3 { others } else { 0 };
            let cores = if leaf == 4 { others << 26 } else { 0 };
            *entry = Leaf { eax: real.eax & 0x3ff | sharers << 14 | cores, ..real };
        }
        (TOPOLOGY, 0) => *entry = Leaf { eax: 0, ebx: 1, ecx: 0x100, edx: id },
        (TOPOLOGY, 1) => *entry = Leaf { eax: id_bits, ebx: count, ecx: 0x201, edx: id },
        (XSAVE, 0) if components() != 0 => {
            let parts =
                (2..10).filter(|part| components() >> part & 1 != 0).map(|part| host(XSAVE, part));
            let size = parts.map(|part| part.ebx.saturating_add(part.eax)).max();
            (entry.eax, entry.ecx) = (components(), size.unwrap_or(XSAVE_BASE));
        }
        (XSAVE, 2..) if components() >> subleaf & 1 != 0 => *entry = real,
        (HYPERVISOR, _) => {
            *entry = Leaf {
                eax: HYPERVISOR + 1,
                ebx: word(b"KVMK"),
                ecx: word(b"VMKV"),
                edx: word(b"M\0\0\0"),
            };
        }
        (0x4000_0001, _) => *entry = Leaf { eax: PARAVIRTUAL, ..NONE },
        (EXTENDED, _) => entry.eax = real.eax.clamp(0x8000_0008, 0x8000_0021),
        // Four levels of nested tables reach 48 bits.
        (0x8000_0008, _) => {
            (entry.eax, entry.ecx) =
                (48 << 8 | cpuid::physical_bits(host).min(48), id_bits << 12 | others);
        }
        (0x8000_001e, _) if cpuid::TOPOLOGY_EXTENSIONS.on(host) => {
            (entry.eax, entry.ebx) = (id, id)
        }
        _ => {}
    }
}

#[cfg(test)]
pub(crate) mod tests {

    use super::*;

    /// A host with every bit set, and a real part's XSAVE layout.
    pub fn everything(leaf: u32, subleaf: u32) -> Leaf {
        let part = |eax, ebx| Leaf { eax, ebx, ..NONE };
        match (leaf, subleaf) {
            (XSAVE, 2) => part(256, 576),
            (XSAVE, 3 | 4) => part(64, 960),
            (XSAVE, 5) => part(64, 1088),
            (XSAVE, 6) => part(512, 1152),
            (XSAVE, 7) => part(1024, 1664),
            (XSAVE, 9) => part(8, 2688),
            _ => ALL,
        }
    }

    pub fn table(host: &impl Source) -> Cpuid {
        Cpuid::new(host, &|_, _| NONE, Position { index: 5, count: 6 })
    }

    #[test]
    fn no_two_leaves_share_a_row() {
        let mut owners = [None; ROWS];
        for leaf in LEAVES.into_iter().flatten() {
            for row in (0..=subleaves(leaf).into()).map(|subleaf| row(leaf, subleaf)) {
                assert_ne!(row, 0, "{leaf:#x}");
                assert_eq!(owners[row].replace(leaf), None, "{leaf:#x}");
            }
        }
    }

    #[test]
    fn the_topology_is_the_guests() {
        let table = table(&everything);
        assert_eq!(table.get(1, 77).ebx, 0x0508_ff00);
        assert_eq!(table.get(TOPOLOGY, 1), Leaf { eax: 3, ebx: 6, ecx: 0x201, edx: 5 });
        assert_eq!(table.get(TOPOLOGY, 2), Leaf { ecx: 2, edx: 5, ..NONE });
        assert_eq!(table.get(0x8000_0008, 0).ecx, 0x3005);
        assert_eq!(table.get(0x8000_001e, 0), Leaf { eax: 5, ebx: 5, ..NONE });
    }

    #[test]
    fn xsave_sizes_follow_xcr0() {
        let mut table = table(&everything);
        assert_eq!(table.get(XSAVE, 0), Leaf { eax: 0x2e7, ebx: 576, ecx: 2696, edx: 0 });
        assert_eq!(table.get(XSAVE, 3), NONE);
        table.follow_xcr0(0x207);
        assert_eq!([0, 1].map(|subleaf| table.get(XSAVE, subleaf).ebx), [2696, 840]);
    }
}
