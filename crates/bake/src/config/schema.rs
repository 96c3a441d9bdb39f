//! The JSON schema of the appliance file, for editors.

/// A JSON schema of appliance files.
pub const SCHEMA: &str = include_str!("schema.json");

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::super::{
        FILE_KEYS, GUEST_KEYS, HOST_KEYS, container, disk, firmware, host_build, machines, network,
        provision, secrets, update,
    };
    use super::*;

    #[test]
    fn it_describes_every_key_and_no_other() {
        let schema: Value = serde_json::from_str(SCHEMA).unwrap();
        let defined = |name| &schema["definitions"][name];
        for (table, keys) in [
            (&schema, FILE_KEYS),
            (defined("host"), HOST_KEYS),
            (defined("guest"), GUEST_KEYS),
            (defined("disk"), disk::KEYS),
            (&defined("guest")["properties"]["uefi_variables"], firmware::VARIABLES_KEYS),
            (defined("volume"), container::VOLUME_KEYS),
            (defined("probe"), container::PROBE_KEYS),
            (defined("data"), provision::DATA_KEYS),
            (defined("network"), network::NETWORK_KEYS),
            (defined("nic"), network::NIC_KEYS),
            (defined("forward"), network::FORWARD_KEYS),
            (defined("server"), network::SERVER_KEYS),
            (defined("secret"), secrets::KEYS),
            (defined("update"), update::KEYS),
            (defined("machine"), machines::KEYS),
            (defined("machine-guest"), machines::GUEST_KEYS),
            (defined("machine-network"), network::MACHINE_KEYS),
        ] {
            let properties = table["properties"].as_object().unwrap().iter();
            let described = properties.filter(|(_, key)| key["description"].is_string());
            let described = BTreeSet::from_iter(described.map(|(name, _)| name.as_str()));
            assert_eq!(described, keys.known.iter().copied().collect(), "in {}", keys.of);
        }
        let drivers = [host_build::NIC_DRIVERS, host_build::DISK_DRIVERS].concat();
        for (name, choices) in [("backend", host_build::BACKENDS), ("driver", &drivers)] {
            assert_eq!(defined(name)["enum"], Value::from_iter(choices.iter().map(|c| c.0)));
        }
    }
}
