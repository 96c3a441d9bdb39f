//! Fuzzes disks, boot menus and initrds. Each is accepted or refused, without a panic.
#![allow(missing_docs, reason = "the fuzzer takes the harnesses")]

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use hardtack_bake::Appliance;
use hardtack_harness::Input;
use tempfile::TempDir;

/// Makes valid files for the harnesses to corrupt. The kernel is not a real one, so loading ends
/// once it is found.
const SEEDS: &str = r#"
    mkdir -p root/boot/grub; echo kernel >root/boot/real; ln -s real root/boot/vmlinuz
    echo 'menuentry a { linux /boot/vmlinuz root=a; }' >root/boot/grub/grub.cfg
    export E2FSPROGS_FAKE_TIME=1 SOURCE_DATE_EPOCH=1
    id=11111111-2222-3333-4444-555555555555
    ext() { name=$1; shift; /sbin/mke2fs -q -U $id -E hash_seed=$id -N 24 -d root "$@" $name 128K; }
    ext ext2; ext ext4 -t ext4 -O ^has_journal; ext inline -t ext4 -O ^has_journal,inline_data
    mformat -C -N 1 -T 256 -i fat; mcopy -s -i fat root/boot ::
    xorriso -as mkisofs -R -no-pad -o iso root
    for label in dos gpt; do
        head -c 32K /dev/zero | cat - ext4 fat >$label; echo 64,256 | /sbin/sfdisk -qX $label $label
    done
    { printf '%0497d\001%016dHdrS' 0 0; seq 999; } >kernel
    (cd root; find . | cpio --quiet -o -H newc --reproducible) >cat
    for tool in gzip bzip2 xz lzma zstd lzop; do $tool <cat >$tool; done; lz4 -l <cat >lz4
"#;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "\n", "\n", "\n", ";", "{", "}", "\"", "'", "\\", "#", "$", "${", "$a", "$a$a", "\"$a\"", "a=$a$a",
    "set", "default=1", "default=a>0", "if", "then", "elif", "else", "fi", "for", "while", "do", "done",
    "[", "]", "-f", "-o", "!", "=", "function", "f", "menuentry a {", "submenu a {", "--id", "linux",
    "/k", "(hd0,1)/k", "initrd", "source /grub/grub.cfg", "configfile", "load_env", "blscfg", "search",
    "--set", "boot", "\nlinux /k root=a\n", "options", "sort-key", "DEFAULT", "LABEL", "KERNEL", "UI",
    "menu.c32", "APPEND", "MENU", "INCLUDE syslinux.cfg", "CONFIG", "é", "\u{fffc}", "\0",
];

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let made = Command::new("sh").args(["-ec", SEEDS]).current_dir(&folder).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    folder
});

fn seed(name: &str) -> Vec<u8> {
    fs::read(FOLDER.path().join(name)).unwrap()
}

/// Changes a few bytes near those that are not zero, which are the structures.
fn corrupt(input: &mut Input, bytes: &mut Vec<u8>) {
    let used = bytes.chunks(16).enumerate().filter(|(_, chunk)| chunk.iter().any(|&b| b != 0));
    let used = Vec::from_iter(used.map(|(index, _)| 16 * index));
    for _ in 0..input.below(24) {
        let at = (input.pick(&used) + input.below(16)).min(bytes.len() - 1);
        bytes[at] = input.mostly(&[0, 1, 0xff]).to_le_bytes()[0];
    }
    if input.once_in(8) {
        bytes.truncate(input.below(bytes.len()));
    }
}

/// Why a guest with these keys, and `bytes` as the file `it`, is refused, or else left to firmware.
fn load_error(keys: &str, bytes: &[u8]) -> String {
    let folder = TempDir::new_in(FOLDER.path()).unwrap();
    fs::write(folder.path().join("it"), bytes).unwrap();
    fs::write(folder.path().join("my.toml"), format!("[guests.web]\n{keys}")).unwrap();
    match Appliance::load(&folder.path().join("my.toml"), &[]) {
        Ok(appliance) => {
            let mut warnings = appliance.warnings().iter().map(ToString::to_string);
            warnings.find(|it| it.contains("will boot by firmware")).expect("there is no kernel")
        }
        Err(error) => {
            assert!(!error.remedy().is_empty());
            error.to_string()
        }
    }
}

pub fn disks(input: &mut Input) {
    let name = input.pick(DISKS);
    let mut bytes = seed(name);
    corrupt(input, &mut bytes);
    input.reach(name, load_error("disks = 'it'", &bytes).contains("not a bzImage"));
}

pub fn menus(input: &mut Input) {
    let path = input.pick(MENUS);
    let text = Vec::from_iter((0..input.below(40)).map(|_| input.pick(WORDS))).join(" ");
    let mut disk = std::io::Cursor::new(seed("fat"));
    let volume = fatfs::FileSystem::new(&mut disk, fatfs::FsOptions::new()).unwrap();
    volume.root_dir().remove("boot/grub/grub.cfg").unwrap();
    for folder in ["grub", "loader", "loader/entries"] {
        volume.root_dir().create_dir(folder).unwrap();
    }
    for (path, text) in [(path, &*text), ("k", "kernel")] {
        let mut file = volume.root_dir().create_file(path).unwrap();
        std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
    }
    volume.unmount().unwrap();
    input.reach(path, load_error("disks = 'it'", disk.get_ref()).contains("/k "));
}

pub fn initrds(input: &mut Input) {
    let mut bytes = Vec::from_iter((0..=input.below(3)).flat_map(|_| seed(input.pick(TOOLS))));
    corrupt(input, &mut bytes);
    let cause = load_error("kernel = '../kernel'\ninitrd = 'it'", &bytes);
    input.reach("taken", cause.contains("my.toml:2"));
    input.reach("refused", cause.contains("is damaged"));
}

const DISKS: &[&str] = &["ext2", "ext4", "inline", "fat", "iso", "dos", "gpt"];
const MENUS: &[&str] = &["grub/grub.cfg", "syslinux.cfg", "loader/entries/a.conf"];
const TOOLS: &[&str] = &["cat", "gzip", "bzip2", "xz", "lzma", "zstd", "lzop", "lz4"];

#[test]
fn corrupt_files_are_accepted_or_refused() {
    hardtack_harness::check(disks, 1500, DISKS);
    hardtack_harness::check(menus, 1500, MENUS);
    hardtack_harness::check(initrds, 1000, &["taken", "refused"]);
    fs::remove_dir_all(FOLDER.path()).unwrap();
}
