//! What makes a guest the same in two images, so that a handover keeps it running.
//!
//! Indices depend on the other guests and networks, so what they stand for is hashed in their place.

use std::io;

use hardtack_manifest::file::PayloadFile;
use hardtack_manifest::handover::Fingerprint;
use hardtack_manifest::network::{Mode, Network, Nic};
use hardtack_manifest::records::{Record, Records};
use hardtack_manifest::trailer::{Trailer, kind};
use hardtack_manifest::{CHUNK, Disk, Entry, Extent, Guest, IdentityAt, Segment, Supervision};
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes, TryFromBytes};

use crate::Needs;

/// One guest of a built image. Internal to Hardtack's crates.
#[doc(hidden)]
pub struct Definition {
    pub name: String,
    /// The hash of each of its aspects, with what an operator calls that.
    pub aspects: Vec<(&'static str, [u8; 32])>,
    pub has_passed_devices: bool,
    /// It restarts with each image, so that a trial shows whether that can reach its `url`.
    pub is_updater: bool,
}

#[derive(Default)]
struct Aspect(Sha256);

impl Aspect {
    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.update((bytes.as_ref().len() as u64).to_le_bytes());
        self.0.update(bytes);
        self
    }

    fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) -> &mut Self {
        self.bytes(Vec::from_iter(numbers.into_iter().flat_map(u64::to_le_bytes)))
    }

    fn section(&mut self, section: Extent) -> &mut Self {
        self.numbers([section.len, section.checksum()])
    }
}

impl Definition {
    /// Those of all the guests of `payload`.
    pub(crate) fn all(payload: &PayloadFile) -> io::Result<Vec<Self>> {
        let (manifest, needs) = (payload.manifest(), Needs::of(payload, 0, None));
        let mut section =
            manifest.trailer().map_or(Ok(Vec::new()), |it| payload.small_section(it))?;
        section.resize(section.len().max(CHUNK), 0);
        let trailer = Trailer::try_read_from_prefix(&section)
            .map_or_else(|_| Trailer::new_zeroed(), |it| it.0);

        Ok(Vec::from_iter((0..).zip(&needs.guests).map(|(index, guest)| {
            let Guest {
                name,
                memory,
                cpus,
                restart,
                supervision,
                hypercalls,
                pin,
                segments,
                disks,
                seed,
                identity_at,
                entry,
            } = guest;
            let has_bit = |mask: u64| mask >> index & 1;
            let pci = Vec::from_iter(trailer.pci.iter().filter(|item| item.guest == index));
            let mut aspects = Vec::new();
            let mut add = |what, fill: &dyn Fn(&mut Aspect)| {
                let mut aspect = Aspect::default();
                fill(&mut aspect);
                aspects.push((what, aspect.0.finalize().into()));
            };
            add("memory", &|it| _ = it.numbers([*memory]));
            add("CPUs", &|it| {
                it.numbers([
                    (*cpus).into(),
                    *hypercalls as u64,
                    has_bit(trailer.direct_interrupts.get()),
                ]);
                it.numbers(pin.iter().map(|&cpu| cpu.into()));
            });
            add("boot files or settings", &|it| {
                let IdentityAt { uuid, instance } = identity_at;
                it.numbers(
                    [uuid, instance, &seed.map(|it| it.0)].map(|at| at.map_or(0, |at| at.0)),
                );
                boot_data(it, segments, entry);
            });
            add("disks", &|it| disks.iter().for_each(|one| disk(it, one)));
            add("network", &|it| nics(it, &needs, index));
            add("secrets or per-machine settings", &|it| {
                strings(it, Records(&section[CHUNK..]), index)
            });
            add("PCI devices", &|it| {
                pci.iter().for_each(|item| _ = it.bytes(item.selector.as_bytes()))
            });
            add("supervision", &|it| {
                policy(
                    it.numbers([*restart as u64]),
                    supervision,
                    trailer.requires[usize::from(index)].get(),
                    &needs.guests,
                );
            });
            add("host's microcode or mitigations", &|it| {
                let host = manifest.host();
                it.numbers([host.mitigations.into(), host.microcode.map_or(0, Extent::checksum)]);
            });
            let is_updater = needs.network_trailer.updater.checked_sub(1) == Some(index);
            Self {
                name: name.to_string(),
                aspects,
                has_passed_devices: !pci.is_empty(),
                is_updater,
            }
        })))
    }

    /// What the image's roster has for it.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut all = Aspect::default();
        self.aspects.iter().fold(all.bytes(&self.name), |all, (_, hash)| all.bytes(hash));
        if self.is_updater { Fingerprint::default() } else { all.0.finalize().into() }
    }
}

fn boot_data(aspect: &mut Aspect, segments: &[Segment], entry: &Entry) {
    let Entry { eip, eax, ebx, esi, gdt_base, gdt_limit } = *entry;
    aspect.numbers([eip, eax, ebx, esi, gdt_base, gdt_limit.into()].map(u64::from));
    segments
        .iter()
        .for_each(|Segment { at, section }| _ = aspect.numbers([at.0]).section(*section));
}

fn disk(aspect: &mut Aspect, disk: &Disk) {
    let Disk { target, kernel, section, len, read_only, overlay, keep_changes } = *disk;
    aspect.bytes(target.as_ref().map_or(&[][..], IntoBytes::as_bytes)).section(section);
    aspect.numbers([kernel, len, read_only.into(), overlay, keep_changes.into()]);
}

/// What the guest can tell of its networks, and its forwards. A firewall's rules and a NAT's uplink are
/// the host's own.
fn nics(aspect: &mut Aspect, needs: &Needs, guest: u8) {
    let Some(plan) = &needs.networks else { return };
    let all = (0..=u8::MAX).map_while(|index| Some((index, plan.nic(index)?)));
    for (index, (nic, network)) in all.filter(|(_, (nic, _))| nic.guest == guest) {
        aspect.bytes(Nic { guest: 0, network: 0, ..*nic }.as_bytes());
        aspect.bytes(Network { uplink: 0, allow: FromZeros::new_zeroed(), ..*network }.as_bytes());
        let lan =
            plan.uplinks.get(usize::from(network.uplink)).filter(|_| network.mode == Mode::Bridge);
        lan.inspect(|it| {
            _ = aspect.numbers([it.choice as u64, it.vlan.get().into()]).bytes(it.key)
        });
        for (forward, ports) in
            needs.network_trailer.forwards(plan).filter(|(it, _)| it.nic == index)
        {
            let ends =
                [ports.outer, ports.inner].into_iter().flat_map(|it| [*it.start(), *it.end()]);
            aspect.numbers([forward.protocol.into()]).numbers(ends.map(u64::from));
        }
    }
}

fn strings(aspect: &mut Aspect, records: Records, guest: u8) {
    let mut machine: &[u8] = &[];
    for Record { kind, key, value } in records {
        match (kind, key) {
            (kind::MACHINE, _) => machine = key,
            (kind::STRINGS | kind::SECRET | kind::STRING, [owner, key @ ..]) if *owner == guest => {
                aspect.bytes(machine).bytes([kind]).bytes(key).bytes(value);
            }
            _ => {}
        }
    }
}

fn policy(aspect: &mut Aspect, supervision: &Supervision, requires: u64, guests: &[Guest]) {
    let Supervision { after, ready, boot_deadline, backoff, max_restarts, when_off } = supervision;
    for mask in [*after, requires] {
        let named = guests.iter().zip(0..).filter(|(_, index)| mask >> index & 1 != 0);
        let names =
            std::collections::BTreeSet::from_iter(named.map(|(guest, _)| guest.name.as_str()));
        aspect.bytes(Vec::from_iter(names).join(" "));
    }
    let (deadline, most) =
        (boot_deadline.unwrap_or_default(), max_restarts.map_or(u64::MAX, u64::from));
    aspect.bytes(ready).numbers([deadline.as_secs(), backoff.as_secs(), most, *when_off as u64]);
}
