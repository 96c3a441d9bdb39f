//! What the builder says of a guest's `firmware`.

use std::fs;

use hardtack_bake::{Appliance, Error};
use hardtack_system_tests::{checkout, folder, products, sh};

pub fn load(keys: &str) -> Result<Appliance, Error> {
    let file = folder().join("appliance.toml");
    fs::write(&file, format!("[guests.app]\n{keys}")).unwrap();
    Appliance::load(&file, &[])
}

#[test]
fn only_firmware_with_a_disk_is_taken() {
    sh(&format!(
        "cp '{}/bios' own; head -c -1 own >short; cat own own >long
        cp /usr/share/OVMF/OVMF_VARS_4M.fd vars; truncate -s 1M disk; : >empty",
        products("images/guests/firmware.toml").display()
    ));
    for (keys, cause, remedy) in [
        ("'efi'", "there is no file", "\"uefi\", \"bios\" or a path"),
        ("'disk'", "is no firmware", "OVMF or SeaBIOS"),
        ("'vars'", "is no firmware", "OVMF or SeaBIOS"),
        ("'short'", "is no firmware", "OVMF or SeaBIOS"),
        ("'empty'", "is no firmware", "OVMF or SeaBIOS"),
        ("'long'", "the limit for its kind is 256K", "OVMF or SeaBIOS"),
        ("'uefi'\nmemory = '64M'", "too little RAM", "128M"),
        ("'bios'\ncmdline = 'quiet'", "so it has no `cmdline`", "remove"),
        ("'bios'\nuefi_variables.partition = 'a'", "has no store of UEFI variables", "\"uefi\""),
        ("'uefi'\nuefi_variables = 'a'", "", "{ partition = \"LABEL\" }"),
        ("'uefi'\nuefi_variables = {}", "names no partition", "{ partition = \"LABEL\" }"),
    ] {
        let error = load(&format!("disks = 'disk'\nfirmware = {keys}")).err().expect(keys);
        assert!(
            error.to_string().contains(cause) && error.remedy().contains(remedy),
            "{keys}: {error:?}"
        );
    }
    assert!(load("firmware = 'bios'").err().unwrap().to_string().contains("has no disk"));
    let recipe = checkout().join("images/guests/debian.toml");
    let error = load(&format!("firmware = 'bios'\nsource = '{}'", recipe.display())).err().unwrap();
    assert!(error.to_string().contains("which `firmware` would skip"), "{error}");
    let twice = "disks.partition = 'a'\nuefi_variables.partition = 'a'";
    assert!(load(twice).err().unwrap().to_string().contains("has partition \"a\" already"));
    let direct = format!("source = '{}'\nuefi_variables.partition = 'a'", recipe.display());
    assert!(load(&direct).err().unwrap().to_string().contains("has no UEFI"));

    let appliance = load("firmware = 'own'\ndisks = { partition = 'system' }").unwrap();
    assert_eq!(appliance.boot_info().next().unwrap().to_string(), "  firmware own\n");
}
