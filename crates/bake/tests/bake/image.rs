//! The image as a whole: its header, its settings, and that it depends on nothing but its inputs.

use std::fs;

use hardtack_bake::emulator::qemu::Machine;
use hardtack_bake::{Appliance, HostSource, Image};
use hardtack_manifest::{Cores, Host, Hypercalls, Restart, WhenAllStopped, checksum};
use hardtack_types::{GIB, MIB};

use crate::support::{TestDir, noise, unpack};

const TWO_GUESTS: &str = r#"[host]
cores = "shared"
when_all_stopped = "reboot"
mitigations = "off"

[guests.web]
kernel = "vmlinuz"
initrd = "initrd"
memory = "1024M"
cpus = 2
pin = [5, 2]
restart = "never"
hypercalls = "user"

[guests.db]
kernel = "vmlinuz"
"#;

#[test]
fn the_host_comes_first_and_announces_the_payload() {
    let image = TestDir::new().bake(TWO_GUESTS);
    let bytes = image.bytes();
    assert_eq!(image.payload_offset(), 0x6000);
    assert_eq!(
        [&bytes[0x202..][..4], &bytes[0x1000..][..4], &bytes[0x3000..][..4]],
        [b"HdrS", b"seal", b"data"]
    );
    assert!(bytes[0x3004..0x6000].iter().all(|&byte| byte == 0));
    let field = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize;
    assert_eq!([field(0x1f4) * 16, field(0x260)], [bytes.len() - 0x1000; 2]);
}

#[test]
fn settings_and_defaults_reach_the_manifest_in_the_files_order() {
    let folder = TestDir::new();
    let image = folder.bake(TWO_GUESTS);
    let (cores, when_all_stopped) = (Cores::Shared, WhenAllStopped::Reboot);
    let (name, checksum) = ("my".bytes().collect(), checksum(b"sealed code"));
    assert_eq!(
        image.payload().host(),
        Host { name, cores, when_all_stopped, mitigations: false, checksum, ..Host::default() }
    );
    let guests = Vec::from_iter(image.payload().guests());
    let found =
        guests.iter().map(|g| (&*g.name, g.memory, g.cpus, &*g.pin, g.restart, g.hypercalls));
    assert_eq!(
        Vec::from_iter(found),
        [
            ("web", GIB, 2, &[5, 2][..], Restart::Never, Hypercalls::User),
            ("db", 512 * MIB, 1, &[], Restart::OnFailure, Hypercalls::Off),
        ]
    );
    assert_eq!(guests[0].segments[1], guests[1].segments[1], "one kernel serves both");

    let image = folder.bake("guests.a = { kernel = 'vmlinuz', memory = '65M' }");
    assert_eq!(image.payload().host(), Host { name, checksum, ..Host::default() });
    assert_eq!(image.payload().guest(0).unwrap().memory, 66 * MIB);
}

#[test]
fn the_same_inputs_give_the_same_bytes() {
    let text = format!("{TWO_GUESTS}disks = ['disk']");
    let [one, other] = ["cp --sparse=always", "qemu-img convert -O qcow2"].map(|copy| {
        let folder = TestDir::new();
        folder.write("raw", [noise(5 << 20), vec![0; 1 << 20], noise(512)].concat());
        folder.sh(&format!("{copy} raw disk"));
        folder.bake(&text)
    });
    assert!(one.bytes() == other.bytes());
}

#[test]
fn line_ends_marks_and_units_do_not_matter() {
    let folder = TestDir::new();
    let file = format!("{TWO_GUESTS}user_data.text = '''\n#!/bin/sh\ntrue\n'''\n");
    let plain = folder.bake(&file);
    let units = ["1g", "1024 MiB", "1 GB", "1.0G"].map(|size| file.replace("1024M", size));
    let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
    for text in units.into_iter().chain([windows]) {
        assert!(folder.bake(&text).bytes() == plain.bytes(), "{text}");
    }
}

#[test]
fn only_chosen_guests_need_their_files() {
    let folder = TestDir::new();
    let text = format!("{TWO_GUESTS}[guests.later]\nkernel = 'missing'");
    let bake = |guests| folder.bake_to(text.as_bytes(), guests, &folder.path("my.img"));
    bake(&["db", "web"]).unwrap();
    assert!(folder.read("my.img") == folder.bake(TWO_GUESTS).bytes());
    assert_eq!(bake(&["wbe"]).unwrap_err().remedy(), "did you mean `web`?");
}

#[test]
fn the_image_alone_decodes_the_hosts_trace() {
    let image = TestDir::new().bake(TWO_GUESTS);
    let table = defmt_decoder::Table::parse(&unpack(&image, image.payload().log_table()));
    let table = table.unwrap().unwrap();
    let (frame, _) = table.decode(&[3, 0, 42]).unwrap();
    assert_eq!(frame.display_message().to_string(), "42 guests");
}

#[test]
fn a_file_that_is_no_host_is_refused() {
    let folder = TestDir::new();
    for (make, cause) in [
        ("cp vmlinuz bad", "no 64-bit ELF"),
        ("strip host.elf -o bad", "no symbol hardtack_image_start"),
        (
            "objcopy -N hardtack_payload --add-symbol hardtack_payload=0x15008 host.elf bad",
            "page boundary",
        ),
        (
            "objcopy -N hardtack_payload --add-symbol hardtack_payload=0x14000 host.elf bad",
            "reaches past",
        ),
        (
            "objcopy -N hardtack_sealed_start --add-symbol hardtack_sealed_start=0xf000 host.elf bad",
            "sealed",
        ),
        ("sed s/HdrS/Hdrs/ host.elf >bad", "bzImage header"),
    ] {
        folder.sh(make);
        let error = HostSource::Elf(folder.path("bad")).build().err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_output_never_replaces_an_input_or_a_special_file() {
    let folder = TestDir::new();
    folder.sh("ln -s vmlinuz link; mkfifo pipe; mkdir folder; touch real; ln -s real alias");
    let bake = |output| folder.bake_to(TWO_GUESTS.as_bytes(), &[], &folder.path(output));
    for (outputs, cause) in [
        (&["my.toml", "initrd", "link", "host.elf"][..], "is one of the inputs"),
        (&["pipe", "folder"], "is not a regular file"),
        (&["nowhere/my.img"], "there is no folder"),
    ] {
        outputs
            .iter()
            .for_each(|output| assert!(bake(output).unwrap_err().to_string().contains(cause)));
    }
    assert_eq!(bake("alias").unwrap(), folder.read("real").len() as u64);
}

#[test]
fn a_failure_while_packing_keeps_the_older_image() {
    let folder = TestDir::new();
    let older = folder.bake(TWO_GUESTS);
    let appliance = Appliance::load(&folder.path("my.toml"), &[]).unwrap();
    let before = folder.sh("truncate -s 40K vmlinuz; ls -A");
    let host = HostSource::Elf(folder.path("host.elf")).build().unwrap();
    let error = appliance.bake(&host, &folder.path("my.img")).unwrap_err().to_string();
    assert!(error.contains("vmlinuz changed"), "{error}");
    assert!(folder.read("my.img") == older.bytes() && folder.sh("ls -A") == before);
}

#[test]
fn reading_an_image_tells_truncation_from_damage() {
    let folder = TestDir::new();
    let mut bytes = folder.bake(TWO_GUESTS).bytes().to_vec();
    let read = |bytes: &[u8]| {
        fs::write(folder.path("bad.img"), bytes).unwrap();
        Image::read(&folder.path("bad.img")).err().unwrap().to_string()
    };
    assert!(read(&bytes[..0x5000]).contains("it has no payload"));
    assert!(read(&bytes[..0x1_0000]).contains("is truncated"));
    bytes[0x1_0000] ^= 1;
    assert!(read(&bytes).contains("is damaged in the kernel, initrd or tables of guest web"));
}

#[test]
fn qemu_is_sized_for_the_guests() {
    let folder = TestDir::new();
    folder.sh("truncate -s 1G disk");
    let machine = |text: &str| {
        folder.bake(text);
        let command = Machine::for_image(&folder.path("my.img")).unwrap().command();
        Vec::from_iter(command.get_args().map(|word| word.to_str().unwrap())).join(" ")
    };
    let own = "[guests.a]\nkernel = 'vmlinuz'\ndisks = ['disk']\ncpus = 2\n[guests.b]\nkernel = 'vmlinuz'\n";
    let expected = "-accel tcg -cpu max -smp 4 -m 1578M -nic none -display none -no-reboot -kernel";
    assert_eq!(machine(own), format!("{expected} {}", folder.path("my.img").display()));
    assert!(machine(&format!("{own}pin = [0]")).starts_with("-accel tcg,thread=single "));
    let shared = machine(TWO_GUESTS);
    assert!(shared.contains("thread=single -cpu max -smp 6 ") && !shared.contains("-no-reboot"));
}
