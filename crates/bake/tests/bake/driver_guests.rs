//! Mistakes in a network's `driver` and its keys.

use crate::support::TestDir;

#[test]
fn mistakes_are_refused() {
    let folder = TestDir::new();
    let second = "driver = 'linux'\n[networks.b]\ndriver = 'linux'\nvlan = 2\ndriver_memory = '1G'";
    for (keys, line, cause, remedy) in [
        ("driver = 'linus'", 5, "`driver` cannot be", "linux"),
        ("uplink = 'none'\ndriver = 'linux'", 6, "means nothing", "remove `driver`"),
        ("driver_modules = 'r8169'", 5, "a NIC that Linux drives", "add driver"),
        ("driver = 'linux'\nnic = '52:54:00:12:34:56'", 6, "by its MAC", "lspci -nn"),
        ("driver = 'linux'\nnic = 'eth0'", 6, "`nic` cannot be", "lspci -nn"),
        ("driver = 'linux'\ndriver_modules = 'a; b'", 6, "is not a module", "options"),
        (second, 9, "nic-default drives this NIC", "first network"),
        (
            "driver = 'linux'\nnic = '03:00.0'\n[networks.b]\nnic = '03:00.0'\nvlan = 2",
            6,
            "the host drives this NIC for network b",
            "same `driver`",
        ),
        (
            "driver = 'linux'\nnic = '03:00.0'\n[guests.b]\nkernel = 'vmlinuz'\npci = '03:00.0'",
            6,
            "b has 03:00.0 already",
            "once",
        ),
        ("driver = 'linux'\n[guests.nic-default]\nkernel = 'vmlinuz'", 6, "is named", "rename"),
    ] {
        let text =
            format!("[guests.a]\nkernel = 'vmlinuz'\nnet = true\n[networks.default]\n{keys}");
        folder.refuses(text, line, cause, remedy);
    }
}
