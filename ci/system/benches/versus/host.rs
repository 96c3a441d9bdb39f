//! What a guest runs on.

use hardtack_system_tests::{Appliance, Machine};

#[derive(Clone, Copy, PartialEq)]
pub enum Host {
    /// Hardtack, with `interrupts = "direct"`.
    Direct,
    /// Hardtack, with its default of virtual interrupts.
    Default,
    Kvm,
    /// KVM with `-overcommit cpu-pm=on`, so that a vCPU halts without an exit.
    KvmPm,
    /// No hypervisor: the first guest's kernel runs directly on the machine.
    Bare,
}

impl Host {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Default => "default",
            Self::Kvm => "kvm",
            Self::KvmPm => "kvm-pm",
            Self::Bare => "bare",
        }
    }

    /// Sets the mode of the guest that was added last.
    pub fn configure(self, appliance: Appliance) -> Appliance {
        if self == Self::Direct { appliance.set("interrupts", "'direct'") } else { appliance }
    }

    /// Fails if a guest that asks for direct interrupts runs without them, and from now on if a
    /// kernel panics or stalls.
    pub fn check(self, mut machine: Machine) -> Machine {
        machine.forbid(&["Kernel panic", "detected stall"]);
        if self == Self::Direct {
            let line = machine.expect("hardtack: a: interrupts are ");
            assert!(line.ends_with("are direct"), "{line}");
        }
        machine
    }
}
