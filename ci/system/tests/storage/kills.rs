//! Power cuts, by killing the emulator, while a guest writes to three controllers at once.
//!
//! This machine's page cache survives the kill, so this shows that nothing is acknowledged before
//! the disk has it. That a flush reaches the medium is shown against the model in
//! `hardtack-storage`.
//!
//! Each test prints the seed of its random delays. `HARDTACK_TEST_SEED=N` repeats those delays,
//! though not the emulator's own timing.

use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};
use std::time::Duration;
use std::{env, fs, thread};

use hardtack_system_tests::{BUSYBOX, Qemu, folder, products, sh};

use crate::support::{ALL, CLOUD, DiskSet, attach_all, on_all};

/// Mounts each disk, which replays its journal, and deletes the previous boot's files. Then writes
/// new files, and prints each one's name after its fsync.
const WRITER: &str = r#"#!/bin/sh
read -r boot </proc/sys/kernel/random/boot_id
for disk in vda vdb vdc; do
    mkdir /mnt/$disk && mount -t ext4 /dev/$disk /mnt/$disk && cd /mnt/$disk && rm -f ./*-* &&
        while name=$boot-$((n += 1)); do
            yes "$name" | dd of="$name" bs=70000 count=1 iflag=fullblock conv=fsync status=none &&
                echo "flushed $disk $name."
        done &
done
wait
"#;
/// Kernel options that skip initialization which is slow in an emulator.
const FAST_BOOT_OPTIONS: &str = "mitigations=off cryptomgr.notests lsm=capability audit=0 nosoftlockup \
    initcall_blacklist=tracer_init_tracefs,init_kprobe_trace,trace_eval_init,slab_sysfs_init,\
    load_system_certificate_list,bpf_kfunc_init,kfunc_init,bpf_tcp_ca_kfunc_init";
const MAX_KILL_DELAY_MILLIS: u64 = 500;
const SEED_VARIABLE: &str = "HARDTACK_TEST_SEED";

/// Takes the seed from the environment, or else picks a random one, and prints it.
fn seed() -> u64 {
    let seed: u64 = match env::var(SEED_VARIABLE) {
        Ok(text) => text.parse().unwrap_or_else(|_| panic!("{SEED_VARIABLE} must be a number")),
        Err(_) => RandomState::new().hash_one(0),
    };
    println!("to replay these kills, set {SEED_VARIABLE}={seed}");
    seed
}

/// How long the guest goes on writing before the kill of this `round`.
fn kill_delay(seed: u64, round: usize) -> Duration {
    // Unlike `RandomState`, `DefaultHasher::new` has the same keys in every process.
    let mut hasher = DefaultHasher::new();
    hasher.write_u64(seed);
    hasher.write_usize(round);
    Duration::from_millis(hasher.finish() % MAX_KILL_DELAY_MILLIS)
}

fn flushed<'a>(lines: impl Iterator<Item = &'a str>, disk: &str) -> Vec<&'a str> {
    let prefix = format!("[linux] flushed {disk} ");
    lines.filter_map(|line| line.trim().strip_prefix(&prefix)?.strip_suffix('.')).collect()
}

/// Copies the BusyBox guest here. Its kernel's ELF file boots sooner than the bzImage around it.
fn unpack_kernel() {
    let bz_image = fs::read(products(BUSYBOX).join("kernel")).unwrap();
    let field = |at| u32::from_le_bytes(*bz_image[at..].first_chunk().unwrap()) as usize;
    let payload = &bz_image[(usize::from(bz_image[0x1f1]) + 1) * 512 + field(0x248)..];
    // The length counts a trailer of four bytes.
    fs::write(folder().join("kernel.zst"), &payload[..field(0x24c) - 4]).unwrap();
    fs::copy(products(BUSYBOX).join("initrd"), folder().join("initrd")).unwrap();
    sh("zstd -d kernel.zst");
}

fn survives_kills(set: DiskSet, count: usize) {
    let seed = seed();
    let before = set.map(|(disk, _)| disk.make());
    fs::write(folder().join("writer"), WRITER).unwrap();
    sh("printf '%s\\n' ::sysinit:/etc/rc ::once:/etc/writer >inittab");
    let files = "{ '/etc/inittab' = 'inittab', '/etc/writer' = 'writer' }";
    unpack_kernel();
    let image = on_all(set, "")
        .unset("source")
        .set("kernel", "'kernel'")
        .set("initrd", "'initrd'")
        .set("files", files)
        .set("memory", "'128M'")
        .options(&format!("quiet {FAST_BOOT_OPTIONS}"))
        .bake();
    let transcript = || fs::read(folder().join("transcript.txt")).unwrap_or_default();

    for round in 0..count {
        let earlier = transcript().len();
        let mut machine = attach_all(set, Qemu::new(&["linux"]).file("-kernel", &image), "").boot();
        machine.expect_lines("a flush on each disk", |lines| {
            set.iter().all(|(_, disk)| !flushed(lines.iter().map(String::as_str), disk).is_empty())
        });
        thread::sleep(kill_delay(seed, round));
        drop(machine);

        let output = String::from_utf8_lossy(&transcript()[earlier..]).into_owned();
        for ((disk, device), before) in set.into_iter().zip(&before) {
            disk.check_ext4();
            assert!(disk.outside() == *before, "{} after kill {round}", disk.name);
            sh("rm -rf files; mkdir files; debugfs -R 'rdump / files' copy");
            let names = flushed(output.lines(), device);
            assert!(!names.is_empty());
            for name in names {
                let found = fs::read(folder().join("files").join(name)).unwrap();
                let expected = format!("{name}\n").repeat(2000);
                assert!(found == expected.as_bytes()[..70000], "{name} after kill {round}");
            }
        }
    }
}

#[test]
fn a_few_kills_lose_nothing_that_was_flushed() {
    survives_kills(ALL, 2);
}

#[test]
#[ignore = "slow"]
fn nor_do_a_hundred() {
    survives_kills(ALL, 100);
}

#[test]
#[ignore = "slow"]
fn nor_do_a_hundred_on_virtio_scsi_and_legacy_virtio() {
    survives_kills(CLOUD, 100);
}
