//! CPU frequency: requesting the highest or the lowest P-state (Intel SDM vol. 3, 15.1 to 15.4; AMD
//! APM vol. 2, 17).

use core::fmt;

use hardtack_cpu::cpuid::Feature;
use hardtack_cpu::msr;

use crate::cpu_registers::{CpuRegisters, ThisCpu};

mod feature {
    hardtack_cpu::features! {
        1, 0, Ecx: SPEEDSTEP = 7;
        6, 0, Eax: HWP = 7;
        6, 0, Ecx: ENERGY_BIAS = 3;
        0x8000_0007, 0, Edx: AMD_P_STATES = 7;
        0x8000_0008, 0, Ebx: CPPC = 27;
    }
}

const PERF_CONTROL: u32 = 0x199;
const TURBO_RATIOS: u32 = 0x1ad;
const ENERGY_BIAS: u32 = 0x1b0;
const HWP_ENABLE: u32 = 0x770;
const HWP_CAPABILITIES: u32 = 0x771;
const HWP_REQUEST: u32 = 0x774;
const AMD_P_STATE_LIMITS: u32 = 0xc001_0061;
const AMD_P_STATE_CONTROL: u32 = 0xc001_0062;
const CPPC_CAPABILITIES: u32 = 0xc001_02b0;
const CPPC_ENABLE: u32 = 0xc001_02b1;
const CPPC_REQUEST: u32 = 0xc001_02b3;
/// The energy-performance preference (EPP) that saves most energy. Zero asks for performance.
const SAVE_ENERGY: u8 = 0xff;
/// In IA32_MISC_ENABLE. Clear, the firmware's set-up has fixed the speed.
const SPEEDSTEP_ENABLED: u64 = 1 << 16;

/// The control through which a CPU was asked for its full speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Speed(Option<&'static str>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Full,
    Lowest,
}

impl Speed {
    /// Requests full speed for this CPU. It still slows down when it is too hot, and saves power
    /// when it halts.
    pub fn raise_here() -> Self {
        Self::raise(&ThisCpu)
    }

    fn raise(cpu: &impl CpuRegisters) -> Self {
        if cpu.has(feature::ENERGY_BIAS) {
            cpu.change(ENERGY_BIAS, 0xf, 0);
        }
        Self::request(cpu, Target::Full)
    }

    /// Requests the lowest speed, for a CPU with no work. CPUs that share a clock run at the
    /// fastest of their requests. The energy bias stays, as a whole package may share it.
    pub(crate) fn lower(cpu: &impl CpuRegisters) {
        Self::request(cpu, Target::Lowest);
    }

    fn request(cpu: &impl CpuRegisters, target: Target) -> Self {
        let has = |feature: Feature| cpu.has(feature).then_some(());
        let pick = |full: u64, lowest: u64| if target == Target::Full { full } else { lowest };
        // HWP's and CPPC's requests: two limits, no desired value, and a preference.
        let between = |limits: [u8; 2], lowest: u8| {
            let full = u16::from_le_bytes(limits).into();
            pick(full, u32::from_le_bytes([lowest, lowest, 0, SAVE_ENERGY]).into())
        };
        let hwp = || {
            has(feature::HWP).and_then(|()| cpu.write(HWP_ENABLE, 1))?;
            let [highest, _, _, lowest, ..] = cpu.read(HWP_CAPABILITIES)?.to_le_bytes();
            cpu.write(HWP_REQUEST, between([highest, highest], lowest)).map(|()| "HWP")
        };
        let speedstep = || {
            has(feature::SPEEDSTEP)?;
            cpu.read(msr::MISC_ENABLE).filter(|bits| bits & SPEEDSTEP_ENABLED != 0)?;
            let [_, base, _, _, _, lowest, ..] = cpu.read(msr::PLATFORM_INFO)?.to_le_bytes();
            let highest = u64::from(base).max(cpu.read(TURBO_RATIOS)? & 0xff);
            cpu.write(PERF_CONTROL, pick(highest, lowest.into()) << 8).map(|()| "SpeedStep")
        };
        let cppc = || {
            has(feature::CPPC).and_then(|()| cpu.write(CPPC_ENABLE, 1))?;
            let [lowest, _, nominal, highest, ..] = cpu.read(CPPC_CAPABILITIES)?.to_le_bytes();
            cpu.write(CPPC_REQUEST, between([highest, nominal], lowest)).map(|()| "CPPC")
        };
        let p_state = || {
            has(feature::AMD_P_STATES)?;
            let slowest = cpu.read(AMD_P_STATE_LIMITS).map_or(0, |limits| limits >> 4 & 7);
            cpu.write(AMD_P_STATE_CONTROL, pick(0, slowest)).map(|()| "P-state 0")
        };
        Self(hwp().or_else(speedstep).or_else(cppc).or_else(p_state))
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(control) => write!(f, "full, by {control}"),
            None => f.write_str("as the firmware set it"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu_registers::fake::FakeCpu;

    #[test]
    fn intel_is_asked_by_hwp_or_else_by_speedstep_unless_that_is_off() {
        let leaves = [(1, [0, 0, 1 << 7, 0]), (6, [1 << 7, 0, 1 << 3, 0])];
        let old = [(0x199, 0x800), (0x1a0, 1 << 16), (0xce, 0x2200), (0x1ad, 0x2526), (0x1b0, 6)];
        let new = [(0x770, 0), (0x771, 0x0108_203d), (0x774, 0x8000_ff01)];
        let cpu = FakeCpu::new(&leaves, &[&old[..], &new].concat());
        assert_eq!(Speed::raise(&cpu), Speed(Some("HWP")));
        assert_eq!([0x770, 0x774, 0x1b0].map(|msr| cpu.read(msr).unwrap()), [1, 0x3d3d, 0]);

        let cpu = FakeCpu::new(&leaves, &old);
        assert_eq!((Speed::raise(&cpu), cpu.read(0x199)), (Speed(Some("SpeedStep")), Some(0x2600)));
        cpu.write(0x1a0, 0);
        assert_eq!(Speed::raise(&cpu), Speed(None));
    }

    #[test]
    fn an_unused_cpu_asks_for_its_lowest_speed() {
        let hwp = [(0x770, 0), (0x771, 0x0108_203d), (0x774, 0x3d3d)];
        let speedstep = [(0x199, 0x2600), (0x1a0, 1 << 16), (0xce, 8 << 40), (0x1ad, 0x26)];
        let cppc = [(0xc001_02b0, 0xa67c_3010), (0xc001_02b1, 0), (0xc001_02b3, 0x7ca6)];
        let p_states = [(0xc001_0061, 0x20), (0xc001_0062, 0)];
        for (feature, msrs, control, request) in [
            (feature::HWP, &hwp[..], 0x774, 0xff00_0101),
            (feature::SPEEDSTEP, &speedstep, 0x199, 0x800),
            (feature::CPPC, &cppc, 0xc001_02b3, 0xff00_1010),
            (feature::AMD_P_STATES, &p_states, 0xc001_0062, 2),
        ] {
            let cpu = FakeCpu::new(&[], msrs).with(feature);
            Speed::lower(&cpu);
            assert_eq!(cpu.read(control), Some(request), "{control:#x}");
        }
    }

    #[test]
    fn amd_is_asked_by_cppc_or_else_for_its_first_p_state() {
        let leaves = [(0x8000_0007, [0, 0, 0, 1 << 7]), (0x8000_0008, [0, 1 << 27, 0, 0])];
        let msrs =
            [(0xc001_0062, 2), (0xc001_02b0, 0xa67c_3010), (0xc001_02b1, 0), (0xc001_02b3, 0)];
        let cpu = FakeCpu::new(&leaves, &msrs);
        assert_eq!(Speed::raise(&cpu), Speed(Some("CPPC")));
        assert_eq!([0xc001_02b1, 0xc001_02b3].map(|msr| cpu.read(msr).unwrap()), [1, 0x7ca6]);

        let cpu = FakeCpu::new(&leaves[..1], &msrs);
        assert_eq!(
            (Speed::raise(&cpu), cpu.read(0xc001_0062)),
            (Speed(Some("P-state 0")), Some(0))
        );
    }
}
