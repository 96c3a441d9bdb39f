//! A folder to bake in, and a model of the host's loader.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hardtack_bake::{Appliance, BootInfo, Error, HostSource, Image};
use hardtack_manifest::{self as manifest, CHUNK, Extent, checksum, layout};
use hardtack_types::to_usize;
use tempfile::TempDir;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Shell commands that each make the file system image `disk` from the folder `root`.
pub const EXT4: &str = "rm -f disk; /sbin/mke2fs -q -t ext4 -d root disk 4M";
pub const FAT: &str = "rm -f disk; mformat -C -T 8192 -i disk; mcopy -s -i disk root/* ::";
pub const ISO: &str = "rm -f disk; xorriso -as mkisofs -R -o disk root";

/// A temporary directory that holds `host.elf`, a bzImage named `vmlinuz`, and an `initrd` whose
/// length is odd.
pub struct TestDir(TempDir);

impl TestDir {
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.sh("as $FIXTURES/host.s -o host.o; ld -T $FIXTURES/host.ld host.o -o host.elf");
        folder.write("vmlinuz", bzimage(&[]));
        let mut initrd = cpio(&[("first", "archive")]);
        initrd.push(0);
        folder.write("initrd", initrd);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Writes a file in the folder `root`, and the folders that lead to it.
    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path("root").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Makes a unified kernel image of `vmlinuz` and `initrd`.
    pub fn uki(&self, name: &str, cmdline: &str) {
        self.write("cmdline", format!("{cmdline}\n\0"));
        self.sh(&format!(
            r#"for part in linux:vmlinuz initrd:initrd cmdline:cmdline; do
                printf '.section .%s,"a"\n.incbin "%s"\n' ${{part%:*}} ${{part#*:}}
            done | as -o uki.o
            mkdir -p "$(dirname {name})"
            objcopy -O pe-x86-64 uki.o uki.obj; ld -m i386pep -s -e 0 uki.obj -o {name}"#
        ));
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let mut sh = Command::new("sh");
        let output =
            sh.args(["-ec", script]).env("FIXTURES", FIXTURES).current_dir(&self.0).output();
        let output = output.unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        assert!(output.status.success(), "{script}: {text}");
        text
    }

    /// Builds `fixtures/kernel.s` as the file `kernel`.
    pub fn kernel(&self, bits: u8, base: u64, symbols: &[&str]) {
        let emulation = if bits == 32 { "elf_i386" } else { "elf_x86_64" };
        let symbols: String = symbols.iter().map(|symbol| format!(" --defsym {symbol}")).collect();
        self.sh(&format!(
            "as --{bits}{symbols} $FIXTURES/kernel.s -o kernel.o
             ld -n -m {emulation} --defsym BASE={base} -T $FIXTURES/kernel.ld kernel.o -o kernel"
        ));
    }

    /// Bakes the appliance `text` into `output`.
    pub fn bake_to(&self, text: &[u8], guests: &[&str], output: &Path) -> Result<u64, Error> {
        self.write("my.toml", text);
        let guests = Vec::from_iter(guests.iter().map(|&name| name.into()));
        let appliance = Appliance::load(&self.path("my.toml"), &guests)?;
        appliance.bake(&HostSource::Elf(self.path("host.elf")).build()?, output)
    }

    #[track_caller]
    pub fn bake(&self, text: impl AsRef<[u8]>) -> Image {
        self.bake_to(text.as_ref(), &[], &self.path("my.img")).unwrap();
        Image::read(&self.path("my.img")).unwrap()
    }

    /// What a guest with these keys would boot.
    #[track_caller]
    pub fn boot_info(&self, keys: &str) -> BootInfo {
        self.write("my.toml", format!("[guests.web]\n{keys}"));
        Appliance::load(&self.path("my.toml"), &[]).unwrap().boot_info().next().unwrap().clone()
    }

    /// Bakes a guest with these keys and loads it.
    #[track_caller]
    pub fn boot(&self, keys: &str) -> LoadedGuest {
        let image = self.bake(format!("[guests.web]\n{keys}"));
        let guest = image.payload().guest(0).unwrap();
        let segments = guest.segments.iter().map(|s| (s.at.0, unpack(&image, s.section)));
        let mut segments: Vec<_> = segments.collect();
        segments.sort();
        let mut free = 0..layout::ram(guest.memory)[0].end;
        for (at, bytes) in &segments {
            let end = at + bytes.len() as u64;
            assert!(free.start <= *at && end <= free.end, "{at:#x}..{end:#x} is not free RAM");
            free.start = end;
        }
        LoadedGuest { guest, segments }
    }

    /// Checks that `text` is refused in these words, and that the folder stays as it was, with and
    /// without an older image in it.
    #[track_caller]
    pub fn refuses(&self, text: impl AsRef<[u8]>, line: usize, cause: &str, remedy: &str) {
        self.write("my.toml", &text);
        for older in ["rm -f my.img", "echo older >my.img"] {
            let state = || self.sh("ls -A; cat my.img 2>&1 || true");
            self.sh(older);
            let before = state();
            let error = self.bake_to(text.as_ref(), &[], &self.path("my.img")).unwrap_err();
            let (message, place) = (error.to_string(), self.path(&format!("my.toml:{line}: ")));
            assert!(message.starts_with(place.to_str().unwrap()), "{error:?}");
            assert!(message.contains(cause) && error.remedy().contains(remedy), "{error:?}");
            assert_eq!(state(), before);
        }
    }

    /// Each warning about the appliance `text`, as `LINE: CAUSE; REMEDY`.
    #[track_caller]
    pub fn warnings(&self, text: &str) -> Vec<String> {
        self.write("my.toml", text);
        let appliance = Appliance::load(&self.path("my.toml"), &[]).unwrap();
        let file = format!("{}:", self.path("my.toml").display());
        let texts = appliance.warnings().iter().map(|w| format!("{w}; {}", w.remedy()));
        texts.map(|text| text.replacen(&file, "", 1)).collect()
    }

    /// Checks that `text` is built with one warning, in these words.
    #[track_caller]
    pub fn warns(&self, text: &str, line: usize, cause: &str, remedy: &str) {
        let warnings = self.warnings(text);
        let [warning] = &warnings[..] else { panic!("not one warning: {warnings:#?}") };
        assert!(warning.starts_with(&format!("{line}: ")), "{warning}");
        assert!(warning.contains(cause) && warning.contains(remedy), "{warning}");
    }

    /// As [`TestDir::refuses`], for a guest with `vmlinuz` and these keys. The error must point at
    /// the last line.
    #[track_caller]
    pub fn refuses_keys(&self, keys: &str, cause: &str, remedy: &str) {
        let kernel = if keys.starts_with("kernel") { "" } else { "kernel = 'vmlinuz'\n" };
        let text = format!("[guests.web]\n{kernel}{keys}");
        self.refuses(&text, text.lines().count(), cause, remedy);
    }
}

/// A guest at its first instruction.
pub struct LoadedGuest {
    pub guest: manifest::Guest,
    pub segments: Vec<(u64, Vec<u8>)>,
}

impl LoadedGuest {
    pub fn bytes(&self, at: impl Into<u64>, len: u64) -> Vec<u8> {
        let byte = |address: u64| {
            let inside = |(start, bytes): &(u64, Vec<u8>)| {
                bytes.get(to_usize(address.checked_sub(*start)?)).copied()
            };
            self.segments.iter().find_map(inside).unwrap_or(0)
        };
        (at.into()..).take(to_usize(len)).map(byte).collect()
    }

    /// A little-endian number of `len` bytes.
    pub fn number(&self, at: u64, len: u64) -> u64 {
        self.bytes(at, len).iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    pub fn string(&self, at: u64) -> String {
        let len = (0..).find(|len| self.number(at + len, 1) == 0).unwrap();
        String::from_utf8(self.bytes(at, len)).unwrap()
    }

    /// The address, size and type of `count` E820 entries.
    pub fn memory_map(&self, at: u64, count: u64, stride: u64) -> Vec<[u64; 3]> {
        let entry = |at| [self.number(at, 8), self.number(at + 8, 8), self.number(at + 16, 4)];
        (0..count).map(|index| entry(at + index * stride)).collect()
    }
}

pub fn unpack(image: &Image, extent: Extent) -> Vec<u8> {
    let section = image.payload().section(extent).unwrap();
    let mut bytes = vec![0; to_usize(section.len())];
    let unpacked = section.unpack(&mut [0; CHUNK], |at, part| {
        bytes[to_usize(at)..][..part.len()].copy_from_slice(part);
        Ok::<_, manifest::Error>(())
    });
    unpacked.map(|()| bytes).unwrap()
}

/// A newc archive of these names and texts. A name that ends in `/` is a folder's.
pub fn cpio(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = Vec::new();
    for (name, text) in files.iter().chain(&[("TRAILER!!!", "")]) {
        let mode = if name.ends_with('/') { 0o4_0755 } else { 0o10_0755 };
        let fields = [0, mode, 0, 0, 1, 0, text.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let header = String::from_iter(fields.map(|field| format!("{field:08x}")));
        for part in [&format!("070701{header}{name}\0"), *text] {
            archive.extend(part.bytes());
            archive.resize(archive.len().next_multiple_of(4), 0);
        }
    }
    archive
}

/// Bytes that do not compress.
pub fn noise(len: usize) -> Vec<u8> {
    (0..len as u64).flat_map(|at| checksum(&at.to_le_bytes()).to_le_bytes()).take(len).collect()
}

/// The length of [`bzimage`]'s protected-mode part, which is [`noise`].
pub const CODE_LEN: u64 = 0x1_2340;

/// A relocatable bzImage that wants 16M to 48M, but for `changes`: each an offset, length and value.
pub fn bzimage(changes: &[(usize, usize, u64)]) -> Vec<u8> {
    let header = [
        (0x1f1, 1, 3),             // setup_sects
        (0x1f4, 4, CODE_LEN / 16), // syssize
        (0x1fe, 4, 0x6aeb_aa55),   // boot_flag, jump
        (0x202, 4, 0x5372_6448),   // header
        (0x206, 2, 0x020f),        // version
        (0x211, 1, 1),             // loadflags
        (0x22c, 4, 0x7fff_ffff),   // initrd_addr_max
        (0x230, 4, 2 << 20),       // kernel_alignment
        (0x234, 1, 1),             // relocatable_kernel
        (0x238, 4, 2047),          // cmdline_size
        (0x258, 8, 16 << 20),      // pref_address
        (0x260, 4, 32 << 20),      // init_size
        (0x26c, 8, u64::MAX),      // the setup code
    ];
    let mut bytes = [vec![0; 4 * 512], noise(to_usize(CODE_LEN))].concat();
    for &(at, len, value) in header.iter().chain(changes) {
        bytes[at..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
    }
    bytes
}
