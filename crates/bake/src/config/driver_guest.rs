//! The guests that the builder adds for networks with `driver = "linux"`.

use std::time::Duration;

use hardtack_manifest::layout::RAM_GRANULE;
use hardtack_manifest::{Restart, limit};
use hardtack_types::MIB;

use super::network::DriverGuest;
use super::pci::Pci;
use super::value::Table;
use super::{Guest, read_guest_keys};
use crate::error::Spanned;
use crate::{Result, cmdline};

const MEMORY: u64 = 256 * MIB;
/// A driver's oops would leave the NIC dead and the guest running.
const CMDLINE: &str = "console=ttyS0 quiet ipv6.disable=1 oops=panic";
/// For a hang before the guest has started its watchdog. It leaves room for emulators.
const BOOT_DEADLINE: Duration = Duration::from_mins(5);
/// The machine is cut off for as long as the guest pauses.
const BACKOFF: Duration = Duration::from_secs(8);

/// Adds the `drivers` after the file's `guests`, whose indices thus stay.
pub fn append(guests: &mut Vec<Guest>, drivers: &[DriverGuest]) -> Result<()> {
    for DriverGuest { name: Spanned { value: name, span }, driver } in drivers {
        if let Some(other) = guests.iter().find(|guest| guest.name() == name) {
            let cause = format!("a network's driver guest is named {name}, as this guest is");
            return Err(other.span.error(cause, "rename the guest or the network"));
        }
        if guests.len() == limit::GUESTS {
            let cause = format!("this is one more guest, and the limit is {}", limit::GUESTS);
            return Err(span.error(cause, "remove a guest, or choose some with --guests"));
        }
        let name = Spanned { value: name.as_str(), span: span.clone() };
        let mut guest = read_guest_keys(&name, &Table(Vec::new()))?;
        let settings = &mut guest.settings;
        (settings.memory, settings.restart) = (MEMORY, Restart::Always);
        settings.supervision.boot_deadline = Some(BOOT_DEADLINE);
        settings.supervision.backoff = BACKOFF;
        if let Some(Spanned { value, span }) = &driver.memory {
            (settings.memory, guest.memory_span) =
                (value.next_multiple_of(RAM_GRANULE), span.clone());
        }
        guest.cmdline = driver.cmdline.clone().unwrap_or(guest.cmdline);
        guest.cmdline.value = cmdline::join(CMDLINE, &guest.cmdline.value);
        guest.pci = Pci { functions: vec![driver.nic.clone()], is_unchecked: driver.is_unchecked };
        guest.provision.files = driver.files();
        guest.driver = Some(driver.clone());
        guests.push(guest);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::Config;
    use super::*;

    const GUESTS: &str = "[guests.a]\nkernel = 'k'\nnet = ['lan', 'tagged']
        [guests.b]\nkernel = 'k'\nnet = ['own', 'fibre', 'tagged']";

    fn read(networks: &str, chosen: &[&str]) -> Config {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("{networks}\n{GUESTS}")).unwrap();
        Config::read(file.path(), &Vec::from_iter(chosen.iter().map(|&it| it.into()))).unwrap()
    }

    fn networks(driver: &str) -> String {
        format!(
            "[networks.lan]\n{driver}\n[networks.own]\nnic = '01:00.0'
            [networks.fibre]\n{driver}\nnic = '03:00.1'\n[networks.tagged]\n{driver}\nvlan = 5"
        )
    }

    /// The guests' names, their PCI items, and each uplink's driver guest.
    fn summary(config: &Config) -> (Vec<&str>, Vec<String>, Vec<Option<u8>>) {
        let networks = config.networks.as_ref().unwrap();
        (
            config.guests.iter().map(Guest::name).collect(),
            config.trailer.pci.iter().map(|it| format!("{} {}", it.guest, it.selector)).collect(),
            (0..networks.uplinks.len()).map(|it| networks.trailer.driver_guest(it)).collect(),
        )
    }

    #[test]
    fn each_nic_gets_one_guest_after_the_files_own() {
        let [with, without] = ["driver = 'linux'", ""].map(|driver| read(&networks(driver), &[]));
        let (names, items, drivers) = summary(&with);
        assert_eq!(names, ["a", "b", "nic-lan", "nic-fibre"]);
        assert_eq!(items, ["2 auto", "3 03:00.1"]);
        assert_eq!(drivers, [Some(2), None, Some(3), Some(2)]);
        assert_eq!(with.guests[2].settings.restart, Restart::Always);

        assert!(with.features.contains("linux-driver"));
        assert!(!["linux-driver", "passthrough"].iter().any(|it| without.features.contains(it)));
        assert_eq!(with.networks.unwrap().nics, without.networks.unwrap().nics);
    }

    #[test]
    fn a_choice_of_guests_keeps_the_drivers_that_it_needs_and_their_names() {
        let networks = networks("driver = 'linux'");
        let [a, b] = ["a", "b"].map(|guest| read(&networks, &[guest]));
        assert_eq!(summary(&a), (vec!["a", "nic-lan"], vec!["1 auto".into()], vec![Some(1); 2]));
        assert_eq!(summary(&b).0, ["b", "nic-lan", "nic-fibre"]);
    }

    #[test]
    fn firmware_goes_where_drivers_ask_for_it() {
        let keys = "driver_modules = ['mdio', 'ixgbe allow_unsupported_sfp=1']
            driver_firmware = ['/lib/firmware/rtl_nic/a.fw', 'blobs/bnx2x/', '../linux-firmware', 'x/..']";
        let networks = networks("driver = 'linux'").replacen('\n', &format!("\n{keys}\n"), 1);
        let config = read(&networks, &[]);
        let paths = config.guests[2].provision.files.iter().map(|(path, _)| path.as_str());
        let firmware = ["lib/firmware/rtl_nic/a.fw", "lib/firmware/bnx2x", "lib/firmware"];
        assert_eq!(
            Vec::from_iter(paths),
            [&["etc/modules"][..], &firmware, &firmware[2..]].concat()
        );
    }
}
