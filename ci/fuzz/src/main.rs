//! Every harness as a libFuzzer target, in one program that `ci/fuzz/run` builds and runs.
//!
//! A harness lives with the tests of the crate that it tests. One that needs the crate's insides
//! is in its `fuzz` module, which `--cfg fuzzing` makes public.
#![cfg_attr(fuzzing, no_main)]
#![allow(dead_code, unused_imports, reason = "the harnesses come without the tests beside them")]

#[path = "../../../crates/bake/tests/hostile.rs"]
mod bake;
#[path = "../../../crates/emulate/tests/decode.rs"]
mod decode;
#[path = "../../../crates/manifest/tests/forged.rs"]
mod forged;
#[path = "../../../crates/storage/tests/model/gpt.rs"]
mod gpt;
#[path = "../../../crates/manifest/tests/handover.rs"]
mod handover;
#[path = "../../../crates/emulate/tests/interpreter/main.rs"]
mod interpreter;
#[path = "../../../crates/storage/tests/model/layout.rs"]
mod layout;
#[path = "../../../crates/net/tests/net/main.rs"]
mod net;
#[path = "../../../crates/oci/tests/oci/main.rs"]
mod oci;
#[path = "../../../crates/emulate/tests/paging.rs"]
mod paging;
#[path = "../../../crates/manifest/tests/records.rs"]
mod records;
#[path = "../../../crates/storage/tests/model/rig.rs"]
mod rig;
#[path = "../../../crates/storage/tests/model/scsi.rs"]
mod scsi;
#[path = "../../../crates/storage/tests/model/update.rs"]
mod update;
#[path = "../../../crates/storage/tests/model/update_rig.rs"]
mod update_rig;
#[path = "../../../crates/vdev/tests/fuzz/main.rs"]
mod vdev;

use std::sync::LazyLock;

use hardtack_harness::Input;

type Harness = fn(&mut Input);

const TARGETS: &[(&str, Harness)] = &[
    ("virtio", vdev::virtio::harness),
    ("devices", vdev::devices::harness),
    ("flash", vdev::flash::harness),
    ("fw-cfg", vdev::fw_cfg::harness),
    ("pci-filter", vdev::passthrough::filter),
    ("pci-passed-capabilities", vdev::passthrough::capabilities),
    ("decoder", decode::harness),
    ("interpreter", interpreter::iced::harness),
    ("interpreter-state", interpreter::hostile::harness),
    ("paging", paging::harness),
    ("switch", net::fuzz::switch::harness),
    ("gro", net::fuzz::gro::harness),
    ("guest-nic", net::fuzz::guest_nic::harness),
    ("nat", net::fuzz::nat::harness),
    ("dhcp", net::fuzz::dhcp::harness),
    ("dns", net::fuzz::dns::harness),
    ("clients", net::fuzz::clients::harness),
    ("fragments", net::fuzz::fragments::harness),
    ("manifest", forged::harness),
    ("records", records::harness),
    ("handover", handover::harness),
    ("handover-flows", net::fuzz::handover::harness),
    ("gpt", gpt::harness),
    ("layout", layout::harness),
    ("scsi", scsi::harness),
    ("update", update::harness),
    ("disks", bake::disks),
    ("menus", bake::menus),
    ("initrds", bake::initrds),
    ("layers", oci::fuzz::layers),
    ("images", oci::fuzz::images),
    ("references", oci::fuzz::references),
    #[cfg(fuzzing)]
    ("policy", hardtack_vmm::fuzz::harness),
    #[cfg(fuzzing)]
    ("handover-guest", hardtack_vmm::twins::harness),
    #[cfg(fuzzing)]
    ("svm", hardtack_svm::fuzz::harness),
    #[cfg(fuzzing)]
    ("vmx", hardtack_vmx::fuzz::harness),
    #[cfg(fuzzing)]
    ("firmware", hardtack_boot::fuzz::harness),
    #[cfg(fuzzing)]
    ("kernels", hardtack_bake::fuzz::harness),
    #[cfg(fuzzing)]
    ("vmlinux", hardtack_bake::fuzz::payloads),
    #[cfg(fuzzing)]
    ("init-dhcp", hardtack_init::fuzz::harness),
    #[cfg(fuzzing)]
    ("dmar", hardtack_iommu::fuzz::dmar),
    #[cfg(fuzzing)]
    ("ivrs", hardtack_iommu::fuzz::ivrs),
    #[cfg(fuzzing)]
    ("pci-capabilities", hardtack_iommu::fuzz::capabilities),
];

/// The one that `--NAME` asks for: libFuzzer ignores such arguments. Without one, lists them all.
static CHOSEN: LazyLock<Harness> = LazyLock::new(|| {
    let is_named = |name| std::env::args().any(|argument| argument == format!("--{name}"));
    TARGETS.iter().find(|(name, _)| is_named(name)).map_or_else(|| list(), |target| target.1)
});

fn list() -> ! {
    TARGETS.iter().for_each(|(name, _)| println!("{name}"));
    std::process::exit(0)
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(
    init: LazyLock::force(&CHOSEN),
    |bytes: &[u8]| CHOSEN(&mut Input::new(bytes))
);

#[cfg(not(fuzzing))]
fn main() {
    list()
}
