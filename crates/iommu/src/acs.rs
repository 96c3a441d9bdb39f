//! Access control services (PCI Express Base 4.0, 6.12 and 7.7.7). Without them a port or a device
//! may route a request to its peer, past the IOMMU, and believes any requester ID.

use hardtack_types::low16;

use crate::quirks;

const FIRST_CAPABILITY: u16 = 0x100;
/// As many capabilities as fit. A list that loops is cut short.
const MAX_CAPABILITIES: usize = 480;
const ACS: u16 = 0x000d;
/// Source validation, translation blocking, the redirection of requests and of completions, and
/// upstream forwarding. No device is allowed to cache translations.
const ISOLATION: u32 = 0x1f;
/// Egress control and direct translated peer-to-peer, which make exceptions.
const EXCEPTIONS: u32 = 0x60;

/// The offset of a function's ACS capability. `read` gives a dword of its configuration space.
pub fn find(read: &dyn Fn(u16) -> u32) -> Option<u16> {
    let next =
        |&at: &u16| Some(low16((read(at) >> 20).into()) & !3).filter(|&at| at >= FIRST_CAPABILITY);
    let mut offsets = core::iter::successors(Some(FIRST_CAPABILITY), next).take(MAX_CAPABILITIES);
    offsets.find(|&at| low16(read(at).into()) == ACS && at <= 0x1000 - 12)
}

/// The dword to write, and where, to turn on each control that the capability `at` offers. One that
/// it does not offer is for a route that the function does not have.
pub fn enabling(read: &dyn Fn(u16) -> u32, at: u16, id: (u16, u16)) -> (u16, u32) {
    let offered = read(at.wrapping_add(4)) & ISOLATION;
    let (offset, shift) = if quirks::has_wide_acs_registers(id) { (8, 0) } else { (4, 16) };
    let control = at.wrapping_add(offset);
    (control, read(control) & !(EXCEPTIONS << shift) | offered << shift)
}
