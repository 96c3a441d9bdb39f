//! The example under images/hypercalls, built as its documentation says.

use hardtack_system_tests::{Qemu, checkout, folder, sh};

#[test]
fn a_process_calls_the_host_only_where_it_may() {
    let image = folder().join("example.img");
    sh(&format!("cd '{}'; images/hypercalls/build '{}'", checkout().display(), image.display()));
    let mut machine = Qemu::new(&["open", "closed"]).file("-kernel", &image).boot();
    assert_eq!(
        machine.guest("open").run("hypercalls"),
        "sum by vmcall: 10\nsum by vmmcall: 1099511627781\nprivilege: 3\nunknown number: -1000\n\
         doorbell: 0, HELLO FROM THE GUEST"
    );
    assert_eq!(
        machine.guest("closed").run("hypercalls"),
        "sum by vmcall: -1\nsum by vmmcall: -1\nprivilege: -1\nunknown number: -1\n\
         doorbell: -1, hello from the guest"
    );
}
