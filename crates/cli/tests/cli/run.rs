//! The machine that `run` asks QEMU for. The system tests boot such machines.

use std::net::TcpListener;

use crate::shell::Shell;

#[test]
fn run_boots_a_file_or_an_image_and_leaves_nothing() {
    let shell = Shell::new();
    shell.qemu("10.0.2");
    shell.ok("hardtack build my.toml -o my.img --host-elf host.elf");
    let mut uuids = Vec::new();
    for what in ["my.toml --host-elf host.elf", "my.img"] {
        let text = shell.ok(&format!("hardtack run {what}; cmp booted my.img; rm booted"));
        for words in ["Ctrl-A x quits", "-smp 2", "-nic none", "-serial mon:stdio"] {
            assert!(text.contains(words), "{text}");
        }
        uuids.push(text.split_once("-uuid ").unwrap().1[..36].to_owned());
    }
    assert_eq!(uuids[0], uuids[1]);
    assert_eq!(shell.ok("ls -A tmp"), "");
    shell.fails("hardtack run my.img --guests web", &["already built"]);
    shell.fails("truncate -s -1 my.img; hardtack run my.img", &["is truncated"]);
    shell.qemu("9.1.3");
    shell.fails("hardtack run my.img", &["QEMU 9.1 ", "install QEMU 9.2 or later"]);
}

const RUN: &str = "hardtack run my.toml --host-elf host.elf";

#[test]
fn kvm_is_used_only_where_it_nests_a_backend_of_the_hosts() {
    let shell = Shell::new();
    shell.qemu("10.0.2");
    shell.says(RUN, &["-accel tcg "]);
    shell.fails(&format!("{RUN} --emulator kvm"), &["cannot open /dev/kvm"]);
    let nested = "root/sys/module/kvm_intel/parameters/nested";
    shell.ok(&format!("mkdir -p root/dev; touch root/dev/kvm; install -D <(echo N) {nested}"));
    shell.says(RUN, &["-accel tcg "]);
    shell.fails(&format!("{RUN} --emulator kvm"), &["kvm_intel was loaded without nested=1"]);
    shell.says(&format!("echo Y >{nested}; {RUN} -- -s"), &["-accel kvm -cpu host", "stdio -s\n"]);
    shell.says(&format!("{RUN} --emulator qemu"), &["-accel tcg "]);
    shell.host_with("svm");
    shell.says(RUN, &["-accel tcg "]);
    shell.host_with("vmx");
    shell.fails(&format!("{RUN} --emulator qemu"), &["only AMD-V", "--emulator bochs"]);
}

#[test]
fn each_uplink_gets_its_nic_and_each_forward_a_port_of_loopback() {
    let shell = Shell::new();
    shell.qemu("10.0.2");
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = busy.local_addr().map(|address| (busy, address.port())).unwrap();
    shell.ok(&format!(
        r#"cat >>my.toml <<'END'
        net = ["default", "rented", "wan", "tagged"]
        forward = [
            "tcp:{}:80",
            {{ port = "udp:5353:53", network = "rented" }},
            {{ port = "tcp:2222:22", from = ["192.0.2.0/24"] }},
        ]
        [networks]
        rented = {{ nic = "02:00:00:00:00:07", address = "192.0.2.77/32", gateway = "192.0.2.1" }}
        wan = {{ uplink = "bridge", nic = "02:00.0" }}
        tagged = {{ vlan = 5 }}
END"#,
        busy.1
    ));
    let text = shell.says(
        &format!("{RUN} --offline"),
        &[
            &format!("leads to web's port 80, as {} cannot be had", busy.1),
            &format!("-10.0.2.15:{} ", busy.1),
            "net=192.0.2.0/25,host=192.0.2.1,dns=192.0.2.3,dhcpstart=192.0.2.2,hostfwd=udp:127.",
            "-192.0.2.77:5353 ",
            ",mac=02:00:00:00:00:07",
            "pci-bridge,id=bus2,",
            ",bus=bus2,addr=0 ",
            "web's port 22 is not forwarded",
            "network tagged gets no NIC here",
        ],
    );
    let count = |words| text.matches(words).count();
    assert_eq!([count("-netdev"), count("restrict=on")], [3, 3]);
    assert_eq!([count("hostfwd="), count("p:127.0.0.1:")], [2, 2]);
    shell.says(RUN, &["restrict=off"]);
}

#[test]
fn each_port_of_a_range_is_forwarded_while_there_are_files_for_it() {
    let shell = Shell::new();
    shell.qemu("10.0.2");
    shell
        .ok("printf '%s\\n' 'net = true' 'forward = [\"20000-22999/udp\", \"8080:80\"]' >>my.toml");
    let text =
        shell.says(RUN, &[" -set netdev.uplink0.hostfwd=udp:127.0.0.1:", "-10.0.2.15:22999"]);
    assert_eq!(text.matches("hostfwd=").count(), 3001);
    let words = ["web's ports 20256-22999 cannot be reached", "leads to web's port 80"];
    assert_eq!(
        shell.says(&format!("ulimit -n 1024; {RUN}"), &words).matches("hostfwd=").count(),
        257
    );
}

#[test]
fn disks_are_made_to_fit_and_kept_only_on_request() {
    let shell = Shell::new();
    shell.qemu("10.0.2");
    let uuid = "0FC63DAF-8483-4772-8E79-3D69D8477DE4";
    shell.ok(&format!(
        r#"truncate -s 3G root.raw; echo 'disks = [{{ serial = "A,1" }}, {{ partition = "{uuid}" }},
            {{ partition = "my/root fs", image = "root.raw" }}]' >>my.toml"#
    ));
    shell.says(RUN, &["disk \"A,1\" is blank", "nvme,drive=disk0,serial=A,,1", "drive=disk2"]);
    assert_eq!(shell.ok("ls -A tmp"), "");
    shell.says(
        &format!("{RUN} --disks kept; for d in kept/partition-*; do /sbin/sfdisk -d \"$d\"; done"),
        &[&format!("uuid={uuid}"), "name=\"my/root fs\"", "size=     838"],
    );
    shell.ok(&format!("echo mine >kept/disk-A,1.raw; {RUN} --disks kept; grep mine kept/disk-*"));
}

#[test]
fn partitions_with_a_size_get_blank_disks() {
    let shell = Shell::new();
    shell.qemu("10.0.2");
    shell.ok(r#"echo 'disks = [{ partition = "a", size = "2G" },
        { partition = "b", size = "1G", apart_from = "a" }]' >>my.toml"#);
    let said = shell.says(&format!("{RUN} --disks kept"), &["drive=disk1", "kept/blank-1.raw"]);
    assert!(!said.contains("disk2"), "{said}");
    assert_eq!(shell.ok("stat -c '%n %b' kept/*").trim(), "kept/blank-0.raw 0\nkept/blank-1.raw 0");
    shell.ok(&format!("printf mine 1<>kept/blank-0.raw; {RUN} --disks kept"));
    assert_eq!(shell.ok("head -c 4 kept/blank-0.raw"), "mine");
}
