//! The uplinks whose NICs are run by driver guests.

use hardtack_manifest::network::{Mac, NicSelector, Plan, Trailer};
use hardtack_manifest::{Identity, Name};
use hardtack_mmu::{Access, Arena, Extent, OutOfMemory};
use hardtack_net::{Adapter, GuestNic};
use hardtack_platform::internal::say_as;
use hardtack_platform::{DEVICE_BELL, Machine, gather_entropy, say};
use hardtack_sync::NetChannel;
use hardtack_types::Severity;
use hardtack_vmm::{Nic, Waker};

use super::nics::Adapters;
use super::service::Setup;
use crate::passthrough::address_of;

const ETHERNET_MTU: u16 = 1500;

/// Gives each driver guest its virtio NIC, and adds the other end to `adapters`, under the address
/// of the guest's PCI function. The guest's uplinks then select their NIC by that address.
pub fn connect(
    setup: &mut Setup,
    plan: &mut Plan,
    trailer: &Trailer,
    adapters: &mut Adapters,
) -> Result<(), OutOfMemory> {
    for (guest, spec) in (0..=u8::MAX).zip(setup.specs.iter_mut()) {
        let is_served = |uplink: usize| trailer.driver_guest(uplink) == Some(guest);
        if !(0..plan.uplinks.len()).any(is_served) {
            continue;
        }
        setup.driver_guests |= 1u64.unbounded_shl(guest.into());
        // Without its function the guest does not start, and says why.
        let Some(function) = setup.pci.first_of(guest) else { continue };

        let channel = Arena::new(&setup.machine.pool).zeroed::<NetChannel>()?;
        let (pages, (plug, switch_end)) = (Extent::holding(channel), channel.split());
        setup.io.map(pages, Access::Data)?;
        // A bridge keeps frames for its ports' own MACs, and this one is on no uplink.
        let (switch, Mac(mac)) = (Waker { bell: &DEVICE_BELL, cpu: setup.cpu }, Mac::HOST);
        spec.nics.extend([Nic { plug, switch, mac, mtu: ETHERNET_MTU }]);
        spec.shared_pages.extend([pages]);

        let (name, mac) = (&spec.config.name, uplink_mac(setup.machine, &spec.config.name));
        say(format_args!("NIC {function}: Linux in the guest {name}, {mac}"));
        let nic = setup.io.arena.place(GuestNic::new(guest, switch_end))?;
        adapters.extend([Adapter { nic, mac, pci: [function.segment, function.number] }]);
        for (_, uplink) in plan.uplinks.iter_mut().enumerate().filter(|&(at, _)| is_served(at)) {
            (uplink.choice, uplink.key) = (NicSelector::Pci, address_of(function).key);
        }
    }
    Ok(())
}

/// The host's MAC on the uplinks of the driver guest `name`. Bridged guests' MACs may derive from it
/// before that guest has booted, so it cannot be the NIC's own.
fn uplink_mac(machine: &Machine, name: &Name) -> Mac {
    let Some(uuid) = machine.uuid else {
        say_as(
            Severity::Warning,
            format_args!(
                "{name}: the machine has no UUID, so this MAC changes at each boot: boot with `uuid=`"
            ),
        );
        return Mac::local(&gather_entropy());
    };
    Mac::local(&Identity::new(uuid, name).smbios())
}
