//! A guest's UUID, which differs between the machines that boot the same image.

use hardtack_types::GuestPhysAddr;

use crate::{Name, checksum};

/// Where the builder left room for an [`Identity`] in a guest's SMBIOS tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IdentityAt {
    /// For [`Identity::smbios`].
    pub uuid: Option<GuestPhysAddr>,
    /// For [`Identity::hex`].
    pub instance: Option<GuestPhysAddr>,
}

/// A guest's UUID, in the byte order of its text form. All zeros is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity(u128);

impl Identity {
    /// The UUID of the guest `name` on the machine with this SMBIOS UUID. It must be the same in
    /// every release, or an upgrade would make cloud-init set its guest up again.
    pub fn new(machine: [u8; 16], name: &Name) -> Self {
        let half = |which: u8| {
            let input: heapless::Vec<u8, 64> =
                [which].into_iter().chain(machine).chain(name.bytes()).collect();
            u128::from(checksum(&input))
        };
        // RFC 9562, 5.8: version 8, variant 2.
        Self((half(0) << 64 | half(1)) & !(0xf << 76 | 3 << 62) | 8 << 76 | 2 << 62)
    }

    /// As SMBIOS has it, with the first three fields little-endian.
    pub fn smbios(self) -> [u8; 16] {
        let [a, b, c, d, e, f, g, h, ..] = self.0.to_be_bytes();
        let [.., i, j, k, l, m, n, o, p] = self.0.to_be_bytes();
        [d, c, b, a, f, e, h, g, i, j, k, l, m, n, o, p]
    }

    /// As cloud-init's instance ID.
    pub fn hex(self) -> [u8; 32] {
        let mut rest = self.0;
        [(); 32].map(|()| {
            rest = rest.rotate_left(4);
            b"0123456789abcdef".get((rest & 0xf) as usize).copied().unwrap_or(0)
        })
    }
}
