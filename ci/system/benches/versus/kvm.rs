//! The baseline: QEMU on Linux KVM.

pub use hardtack_system_tests::KvmHost;

use crate::host::Host;

/// QEMU with nothing but what the guest needs, and the host's own CPU.
pub fn qemu(host: Host) -> String {
    let cpu_pm = if host == Host::KvmPm { "on" } else { "off" };
    format!(
        "qemu-system-x86_64 -L /firmware -accel kvm -cpu host -machine q35 -nodefaults \
         -display none -device i6300esb -name guest,debug-threads=on -overcommit cpu-pm={cpu_pm}"
    )
}

/// Gives the vCPUs of the one QEMU that runs a CPU each, from `first` on.
pub fn pin_vcpus(first: usize) -> String {
    format!(
        r"for task in /proc/$(pidof qemu-system-x86_64)/task/*; do
            read -r name <$task/comm
            case $name in CPU*/KVM) name=${{name%/*}}; taskset -pc $(({first} + ${{name#CPU}})) ${{task##*/}} >/dev/null; esac
        done"
    )
}
