//! The baseline: QEMU on Linux KVM.

pub use hardtack_system_tests::KvmHost;

/// QEMU with nothing but what the guest needs, and the host's own CPU.
pub const QEMU: &str = "qemu-system-x86_64 -L /firmware -accel kvm -cpu host -machine q35 \
                        -nodefaults -display none -device i6300esb";
