//! Small images, and partitions for their volumes.

use std::fs;

use hardtack_system_tests::{Appliance, BUSYBOX, Qemu, folder, products, sh};

/// Makes the image `oci:image:TAG`, of BusyBox and the script `/bin/start`. The user `app` owns
/// `/data`, which has a file. `options` are for `umoci config`.
pub fn image(tag: &str, script: &str, options: &str) {
    fs::write(folder().join("start"), format!("#!/bin/sh\n{script}\n")).unwrap();
    sh(&format!(
        r#"rm -rf root; mkdir -p root/{{data,etc}}; cd root
        cpio --quiet -id bin/busybox <'{}/initrd'
        for applet in $(bin/busybox --list); do [ -e "bin/$applet" ] || ln -s busybox "bin/$applet"; done
        install ../start bin
        echo app:x:70:71::/home/app:/bin/sh >etc/passwd; echo ssl:x:9:app >etc/group
        echo biscuit >data/ration; chmod 750 data; chmod 700 .
        tar -cf ../system.tar --owner=0 --group=0 --exclude=./data .; tar -cf ../data.tar --owner=70 --group=71 data
        cd ..; [ -e image ] || umoci init --layout image
        umoci new --image image:{tag}
        for layer in system data; do umoci raw add-layer --image image:{tag} $layer.tar; done
        umoci config --image image:{tag} --config.cmd start {options}"#,
        products(BUSYBOX).display()
    ));
}

/// Adds the guest `name`, from the image of that tag.
pub fn and_container(appliance: Appliance, name: &'static str) -> Appliance {
    appliance.and_container(name, &format!("oci:image:{name}"))
}

/// The length of each partition of [`make_disk`], in MiB.
pub const PARTITION_MIB: usize = 128;

/// Makes `disk.raw`, with blank partitions of these labels.
pub fn make_disk(labels: &[&str]) {
    let table =
        String::from_iter(labels.iter().map(|it| format!("size={PARTITION_MIB}M,name={it}\n")));
    let len = labels.len() * PARTITION_MIB + 2;
    sh(&format!("truncate -s {len}M disk.raw; sfdisk -q -X gpt disk.raw <<<'{table}'"));
}

/// Runs `script` on a copy of a partition, the file `part`, and writes that back.
pub fn on_partition(index: usize, script: &str) -> String {
    let at = 1 + index * PARTITION_MIB;
    sh(&format!(
        "dd if=disk.raw of=part bs=1M skip={at} count={PARTITION_MIB}
        {script}
        dd if=part of=disk.raw bs=1M seek={at} conv=notrunc"
    ))
}

pub fn with_disk(qemu: Qemu) -> Qemu {
    let file = folder().join("disk.raw");
    qemu.also("-drive", &format!("id=disk,if=none,format=raw,cache=unsafe,file={}", file.display()))
        .also("-device", "nvme,drive=disk,serial=disk")
}

/// The value of `volumes` that mounts the partition `label` at `/data`.
pub fn data_on(label: &str) -> String {
    format!("{{ '/data' = {{ partition = '{label}' }} }}")
}
