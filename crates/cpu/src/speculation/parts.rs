//! Test data: real CPUs, by the registers that a plan depends on. The values are those of
//! InstLatx64's public dumps, but where a comment says "constructed".

use super::spec::{Capabilities as Caps, feature};
use super::{CpuIdentity, MitigationPlan, MsrValues};
use crate::cpuid::Leaf;

#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub vendor: &'static [u8; 4],
    /// EAX and ECX of leaf 1.
    pub leaf1: [u32; 2],
    /// EBX and EDX of leaf 7, and EDX of its subleaf 2.
    pub leaf7: [u32; 3],
    /// EBX of leaf 0x80000008, and EAX and ECX of leaf 0x80000021.
    pub extended: [u32; 3],
    pub readings: MsrValues,
}

impl Part {
    pub fn cpuid(&self, leaf: u32, subleaf: u32) -> Leaf {
        let [eax, ebx, ecx, edx] = match (leaf, subleaf) {
            (0, _) => [0, u32::from_le_bytes(*self.vendor), 0, 0],
            (1, _) => [self.leaf1[0], 0, self.leaf1[1], 0],
            (7, 0) => [0, self.leaf7[0], 0, self.leaf7[1]],
            (7, 2) => [0, 0, 0, self.leaf7[2]],
            (0x8000_0008, _) => [0, self.extended[0], 0, 0],
            (0x8000_0021, _) => [self.extended[1], 0, self.extended[2], 0],
            _ => [0; 4],
        };
        Leaf { eax, ebx, ecx, edx }
    }

    pub fn identity(&self) -> CpuIdentity {
        CpuIdentity::new(&|leaf, subleaf| self.cpuid(leaf, subleaf), self.readings)
    }

    pub fn plan(&self) -> MitigationPlan {
        MitigationPlan::decide(&self.identity(), true)
    }

    const fn with_capabilities(mut self, more: Caps) -> Self {
        self.readings.arch_capabilities |= more.bits();
        self
    }

    /// No dump shows this, so it is constructed: AMD's microcode since mid-2023 takes SBPB.
    const fn taking_sbpb(mut self) -> Self {
        self.readings.takes_sbpb = true;
        self
    }
}

const fn intel(leaf1: [u32; 2], leaf7: [u32; 3], microcode: u32, arch_capabilities: u64) -> Part {
    let readings = MsrValues { arch_capabilities, microcode, takes_sbpb: false };
    Part { vendor: b"Genu", leaf1, leaf7, extended: [0; 3], readings }
}

const fn amd(leaf1: [u32; 2], leaf7_edx: u32, extended: [u32; 3], microcode: u32) -> Part {
    Part { vendor: b"Auth", extended, ..intel(leaf1, [0, leaf7_edx, 0], microcode, 0) }
}

/// Core i7-6700K.
pub const SKYLAKE: Part = intel([0x0005_06e3, 0x7ffa_fbbf], [0x029c_6fbf, 0x9c00_2400, 0], 0xd6, 0);
/// Core i5-6400T, with microcode from before Spectre.
pub const SKYLAKE_2015: Part = intel([0x0005_06e3, 0x7ffa_fbff], [0x029c_67af, 0, 0], 0x1b, 0);
/// Core i9-10980XE.
pub const CASCADE_LAKE: Part =
    intel([0x0005_0657, 0x7ffe_fbbf], [0xd39f_fffb, 0xbc00_0400, 0], 0x0500_0029, 0x2b);
/// Xeon Platinum 8351N.
pub const ICE_LAKE: Part =
    intel([0x0006_06a6, 0x7ffe_fbff], [0xf3bf_bfff, 0xbc04_0412, 0], 0x0d00_0280, 0x1eb);
/// Core i7-12800HX, with microcode from before BHI.
pub const ALDER_LAKE: Part =
    intel([0x0009_0672, 0x7ffa_fbbf], [0x239c_27eb, 0xfc18_c410, 0x1], 0x1f, 0xfd6b);
/// Core i5-13500, a Raptor Lake.
pub const I5_13500: Part =
    intel([0x000b_06f2, 0x7ffa_fbff], [0x239c_27eb, 0xfc1c_c410, 0x17], 0x26, 0x0088_fd6b);
/// Core Ultra 9 288V.
pub const LUNAR_LAKE: Part =
    intel([0x000b_06d1, 0x7ffa_fbff], [0x239c_a7eb, 0xfc1c_c430, 0xbf], 0x116, 0x0df9_fd6b);
/// Ryzen 7 1800X, with microcode from before Spectre.
pub const ZEN1: Part = amd([0x0080_0f11, 0x7ed8_320b], 0, [0x7, 0, 0], 0x0800_1105);
/// EPYC 7402P.
pub const ZEN2: Part = amd([0x0083_0f10, 0x7ed8_320b], 0, [0x018c_f757, 0, 0], 0x0830_101c);
/// Ryzen 5 3600X.
pub const ZEN2_UPDATED: Part = amd([0x0087_0f10, 0x7ef8_320b], 0, [0x010c_b657, 0, 0], 0x0870_1035);
/// Ryzen 9 5900X.
pub const ZEN3: Part = amd([0x00a2_0f10, 0x7ed8_320b], 0x10, [0x111e_f657, 0xd, 0], 0x0a20_1009);
/// Ryzen 7 5800X.
pub const ZEN3_UPDATED: Part =
    amd([0x00a2_0f12, 0x7ef8_320b], 0x10, [0x111e_f657, 0x4d, 0], 0x0a20_1213).taking_sbpb();
/// EPYC 9654.
pub const ZEN4: Part =
    amd([0x00a1_0f11, 0x7efa_320b], 0x1000_0010, [0x79be_f25f, 0x0006_2fcf, 0], 0x0a10_1121);
/// EPYC 4124P.
pub const ZEN4_UPDATED: Part =
    amd([0x00a6_0f12, 0x7ed8_320b], 0x1000_0010, [0x791e_f257, 0x0006_2fcf, 0], 0x0a60_120c)
        .taking_sbpb();
/// Ryzen 7 9800X3D.
pub const ZEN5: Part =
    amd([0x00b4_0f40, 0x7ed8_320b], 0x1000_0110, [0x791e_f257, 0x593f_ffcf, 0], 0x0b40_4022);
/// Threadripper PRO 9985WX.
pub const ZEN5_SERVER: Part =
    amd([0x00b0_0f81, 0x7efa_320b], 0x1000_0110, [0x79be_f25f, 0xd93f_ffcf, 0], 0x0b00_8112);
/// Core i7-4770 from before Spectre, the part that Bochs's `corei7_haswell_4770` models.
pub const BOCHS_HASWELL: Part = intel([0x0003_06c3, 0x7ffa_fbff], [0x27ab, 0, 0], 0x1e, 0);
/// A10-4600M from before Spectre, of the kind that Bochs's `trinity_apu` models.
pub const BOCHS_TRINITY: Part = amd([0x0061_0f01, 0x3e98_320b], 0, [0, 0, 0], 0);

/// Read from QEMU 10.0's `-accel tcg -cpu max`.
pub const QEMU_MAX: Part = amd([0x663, 0xf6f8_320b], 0x10, [0x204, 0, 0], 0);

/// Constructed: with the bit that Intel's microcode for SRBDS adds.
pub const SKYLAKE_UPDATED: Part = {
    let mut part = SKYLAKE;
    part.leaf7[1] |= 1 << feature::SRBDS_CTRL.bit;
    part
};
/// Constructed: with the bits of Intel's microcode for TAA, MMIO stale data and GDS.
pub const CASCADE_LAKE_UPDATED: Part =
    CASCADE_LAKE.with_capabilities(Caps::TSX_CTRL.union(Caps::FB_CLEAR).union(Caps::GDS_CTRL));
/// Constructed: with the bits of Intel's microcode for MMIO stale data and GDS.
pub const ICE_LAKE_UPDATED: Part = ICE_LAKE.with_capabilities(Caps::FB_CLEAR.union(Caps::GDS_CTRL));
/// Constructed: with the bit of Intel's microcode for RFDS.
pub const I5_13500_UPDATED: Part = I5_13500.with_capabilities(Caps::RFDS_CLEAR);
