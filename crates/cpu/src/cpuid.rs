//! CPUID as plain data, so that policy can be a pure function of it.

use hardtack_types::snapshot;

/// What CPUID returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named by its register")]
pub struct Leaf {
    pub eax: u32,
    pub ebx: u32,
    pub ecx: u32,
    pub edx: u32,
}

snapshot!(Leaf { eax, ebx, ecx, edx });

/// A source of CPUID results by leaf and subleaf: [`host`], a guest's table, or a test's fake CPU.
pub trait Source: Fn(u32, u32) -> Leaf {}

impl<F: Fn(u32, u32) -> Leaf> Source for F {}

/// The first extended leaf.
pub const EXTENDED: u32 = 0x8000_0000;

/// The bits that tell basic leaves, a hypervisor's and extended ones apart.
const RANGE: u32 = 0xc000_0000;

/// Runs CPUID on this CPU. Gives zeros for a leaf beyond the highest of its range.
pub fn host(leaf: u32, subleaf: u32) -> Leaf {
    use core::arch::x86_64::{__cpuid, __cpuid_count};

    if leaf > __cpuid(leaf & RANGE).eax {
        return Leaf::default();
    }
    let result = __cpuid_count(leaf, subleaf);
    Leaf { eax: result.eax, ebx: result.ebx, ecx: result.ecx, edx: result.edx }
}

/// Whether the CPU follows AMD's manual rather than Intel's.
pub fn is_amd(cpu: &impl Source) -> bool {
    matches!(&cpu(0, 0).ebx.to_le_bytes(), b"Auth" | b"Hygo")
}

/// The width of physical addresses.
pub fn physical_bits(cpu: &impl Source) -> u32 {
    match cpu(EXTENDED + 8, 0).eax & 0xff {
        0 => 36,
        bits => bits.min(52),
    }
}

/// One of CPUID's four results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named by its register")]
pub enum Register {
    Eax,
    Ebx,
    Ecx,
    Edx,
}

impl Leaf {
    /// The value in `register`.
    pub fn register(&mut self, register: Register) -> &mut u32 {
        match register {
            Register::Eax => &mut self.eax,
            Register::Ebx => &mut self.ebx,
            Register::Ecx => &mut self.ecx,
            Register::Edx => &mut self.edx,
        }
    }

    /// Sets or clears the bit of `feature`, which must belong to this leaf.
    pub(crate) fn set(&mut self, feature: Feature, value: bool) {
        let register = self.register(feature.register);
        *register = *register & !(1 << feature.bit) | u32::from(value) << feature.bit;
    }
}

/// One bit of CPUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    /// The leaf: EAX on input.
    pub leaf: u32,
    /// The subleaf: ECX on input.
    pub subleaf: u32,
    /// The result register that has the bit.
    pub register: Register,
    /// The bit's number.
    pub bit: u8,
}

impl Feature {
    /// Whether `cpu` has the feature.
    pub fn on(self, cpu: &impl Source) -> bool {
        *cpu(self.leaf, self.subleaf).register(self.register) >> self.bit & 1 != 0
    }

    /// Whether the current CPU has the feature.
    pub fn here(self) -> bool {
        self.on(&host)
    }
}

/// Declares [`Feature`] constants, one line per CPUID register.
#[macro_export]
macro_rules! features {
    ($($leaf:literal, $subleaf:literal, $register:ident: $($name:ident = $bit:literal),+;)+) => {
        $($(
            #[doc = concat!("Leaf ", stringify!($leaf), ", ", stringify!($register), " bit ", $bit, ".")]
            pub const $name: $crate::cpuid::Feature = $crate::cpuid::Feature {
                leaf: $leaf,
                subleaf: $subleaf,
                register: $crate::cpuid::Register::$register,
                bit: $bit,
            };
        )+)+
    };
}

features! {
    1, 0, Ecx: VMX = 5, PCID = 17, X2APIC = 21, TSC_DEADLINE = 24, XSAVE = 26, OSXSAVE = 27,
        RDRAND = 30, HYPERVISOR = 31;
    1, 0, Edx: VME = 1, APIC = 9, MCA = 14, HTT = 28;
    6, 0, Eax: ARAT = 2;
    7, 0, Ebx: FSGSBASE = 0, TSC_ADJUST = 1, SMEP = 7, INVPCID = 10, RDSEED = 18, SMAP = 20;
    7, 0, Ecx: UMIP = 2, PKU = 3, OSPKE = 4, LA57 = 16, RDPID = 22;
    7, 0, Edx: HYBRID = 15;
    0xd, 1, Eax: XSAVEC = 1, XSAVES = 3;
    0x8000_0001, 0, Ecx: SVM = 2, TOPOLOGY_EXTENSIONS = 22;
    0x8000_0001, 0, Edx: NX = 20, HUGE_PAGES = 26, RDTSCP = 27;
    0x8000_0007, 0, Edx: INVARIANT_TSC = 8;
    0x8000_0021, 0, Eax: LFENCE_SERIALIZES = 2, AUTO_IBRS = 8;
}
