//! A boot loader that runs at build time: it decides what is in a guest's RAM and registers at
//! its first instruction.

mod bzimage;
mod elf;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod multiboot;
mod pvh;
pub mod spec;
mod stub;
mod vmlinux;

use std::ffi::CStr;
use std::mem::offset_of;
use std::ops::Range;

use hardtack_manifest::Entry;
use hardtack_manifest::layout::{self, LOW_RAM_LIMIT, RAM_GRANULE};
use hardtack_types::{GuestPhysAddr, PAGE_SIZE, low32, to_usize};

use crate::content::Content;
use crate::file_kind::FileKind;
use crate::firmware::{self, Firmware};
use crate::initrd::Initrd;
use crate::input::InputFile;
use crate::{Result, Size, cmdline, config};
use elf::Elf;
use spec::linux::{self, E820};
pub use stub::assembled;
pub use vmlinux::Vmlinux;

/// The longest command line, whatever the kernel.
const MAX_CMDLINE: usize = 8191;

/// The contents of a guest's memory and registers at its first instruction.
pub struct PowerOnState {
    /// The builder's own tables, and their address.
    pub tables: (GuestPhysAddr, Vec<u8>),
    pub places: firmware::Places,
    pub segments: Vec<(GuestPhysAddr, Content)>,
    pub seed: Option<(GuestPhysAddr, usize)>,
    pub entry: Entry,
}

impl From<BootState> for PowerOnState {
    fn from(BootState { firmware, segments, seed, entry, .. }: BootState) -> Self {
        let tables = (firmware::START, firmware.bytes().into());
        Self { tables, places: firmware.places, segments, seed, entry }
    }
}

/// That state for a kernel that the builder loads.
pub struct BootState {
    pub firmware: Firmware,
    /// The kernel's part below the firmware, its part above it, and the initrds. Empty ones are
    /// left out.
    pub segments: Vec<(GuestPhysAddr, Content)>,
    /// The address and length of the buffer that the host fills with a random seed at each boot.
    pub seed: Option<(GuestPhysAddr, usize)>,
    pub entry: Entry,
    /// The whole command line, as the kernel gets it.
    pub cmdline: String,
}

/// Whether `kernel` is Linux, which unpacks its initrds itself.
pub fn is_linux(kernel: &InputFile) -> Result<bool> {
    let is_vmlinux = |elf: Elf| elf.is_linux && elf.pvh_entry.is_some();
    Ok(kernel.kind == FileKind::BzImage
        || kernel.kind == FileKind::Elf && is_vmlinux(Elf::read(kernel)?))
}

/// Reads a built guest's command line back from its firmware segment, whose `bytes` are at `base`.
/// The registers in `entry` tell the boot protocol.
pub fn read_cmdline(bytes: &[u8], base: GuestPhysAddr, entry: &Entry) -> Option<String> {
    let from = |at: u64| bytes.get(to_usize(at.checked_sub(base.0)?)..);
    let (structure, field) = match entry {
        Entry { eax: spec::multiboot::LOADER_MAGIC, ebx, .. } => {
            (ebx, offset_of!(spec::multiboot::Info, cmdline))
        }
        Entry { esi: 0, ebx, .. } => (ebx, offset_of!(spec::pvh::StartInfo, cmdline_paddr)),
        Entry { esi, .. } => (esi, offset_of!(linux::BootParams, hdr.cmd_line_ptr)),
    };
    let pointer = from(u64::from(*structure) + field as u64)?.first_chunk()?;
    let text = CStr::from_bytes_until_nul(from(u32::from_le_bytes(*pointer).into())?).ok()?;
    Some(text.to_string_lossy().into())
}

impl BootState {
    /// Lays out the guest's RAM. The kernel's content decides the boot protocol. `unpacked` is
    /// loaded in place of a bzImage's own code.
    pub fn plan(
        guest: &config::Guest,
        kernel: &InputFile,
        unpacked: Option<&Vmlinux>,
        initrd: &Initrd,
        credentials: &[String],
    ) -> Result<Self> {
        let (firmware, entry) = Firmware::new(guest, credentials);
        let boot =
            Self { firmware, segments: Vec::new(), seed: None, entry, cmdline: String::new() };
        let mut loader = Loader { guest, kernel, initrd, kernel_end: firmware::END, boot };
        let elf = (kernel.kind == FileKind::Elf).then(|| Elf::read(kernel)).transpose()?;

        if kernel.kind == FileKind::BzImage {
            bzimage::load(&mut loader, unpacked)?;
        } else if let Some(elf @ Elf { pvh_entry: Some(entry), .. }) = &elf {
            pvh::load(&mut loader, elf, *entry)?;
        } else if let Some(header) = multiboot::find(kernel)? {
            multiboot::load(&mut loader, header, elf.as_ref())?;
        } else {
            let remedy = match kernel.kind {
                FileKind::Elf => "use Linux's bzImage, or build it with CONFIG_PVH=y".into(),
                FileKind::Compressed { tool, .. } => {
                    format!("an initrd goes in `initrd`; unpack a kernel with {tool} first")
                }
                _ => "name an x86 kernel, such as a distribution's vmlinuz".into(),
            };
            return Err(kernel.wrong_kind("a bzImage, PVH or Multiboot kernel", remedy));
        }
        Ok(loader.boot)
    }
}

/// Part of a kernel: the `file` range is copied to the start of `memory`, and the rest is zeroed.
#[derive(Clone)]
struct LoadSegment {
    memory: Range<u64>,
    file: Range<u64>,
}

/// The loading steps that the boot protocols share.
struct Loader<'a> {
    guest: &'a config::Guest,
    kernel: &'a InputFile,
    initrd: &'a Initrd,
    /// The end of the RAM that the kernel needs before it reads the memory map.
    kernel_end: u64,
    boot: BootState,
}

impl Loader<'_> {
    fn place_kernel(&mut self, loads: &[LoadSegment]) -> Result<()> {
        for LoadSegment { memory, file } in loads {
            self.kernel.require_len(file.end)?;
            let on_firmware = memory.start < firmware::END && memory.end > firmware::START.0;
            if on_firmware || memory.end > LOW_RAM_LIMIT {
                return Err(self.kernel.error(
                    &format!("loads at {:#x}..{:#x}, outside free RAM", memory.start, memory.end),
                    format!("link it between {:#x} and {LOW_RAM_LIMIT:#x}", firmware::END),
                ));
            }
            self.kernel_end = self.kernel_end.max(memory.end);
        }
        for side in [0..firmware::END, firmware::END..LOW_RAM_LIMIT] {
            let loads = loads.iter().filter(|load| side.contains(&load.memory.start));
            if let Some(base) = loads.clone().map(|load| load.memory.start).min() {
                let mut content = Content::default();
                loads.for_each(|l| content.put(l.memory.start - base, self.kernel, l.file.clone()));
                self.boot.segments.push((GuestPhysAddr(base), content));
            }
        }
        Ok(())
    }

    /// Starts the guest at `entry`, which must be among the kernel's bytes.
    fn enter_at(&mut self, entry: u64, loads: &[LoadSegment]) -> Result<()> {
        let contains_entry = |load: &LoadSegment| {
            entry
                .checked_sub(load.memory.start)
                .is_some_and(|at| at < load.file.end - load.file.start)
        };
        if !loads.iter().any(contains_entry) {
            let cause = format!("has its entry point at {entry:#x}, where it loads no code");
            return Err(self.kernel.error(&cause, "check its linker script"));
        }
        self.boot.entry.eip = low32(entry);
        Ok(())
    }

    /// Checks that the kernel and then `initrd` fit below `limit`, and returns the lowest and
    /// the highest page where the initrd can start.
    fn initrd_bounds(&self, initrd: &Content, limit: u64) -> Result<[u64; 2]> {
        let lowest = self.kernel_end.next_multiple_of(PAGE_SIZE);
        let needed = lowest.saturating_add(initrd.len.next_multiple_of(PAGE_SIZE));
        let limit = if initrd.len == 0 { LOW_RAM_LIMIT } else { limit.min(LOW_RAM_LIMIT) };
        let limit = limit - limit % PAGE_SIZE;
        let what = if initrd.len == 0 { "the kernel needs" } else { "the kernel and initrd need" };
        if needed > limit {
            return Err(self.initrd.files.last().unwrap_or(self.kernel).span.error(
                format!("{what} {}, but can use only the first {}", Size(needed), Size(limit)),
                "move files from the initrd to a disk",
            ));
        }
        let memory = self.guest.settings.memory;
        if needed > memory {
            let name = self.guest.name();
            let needed = Size(needed.next_multiple_of(RAM_GRANULE));
            return Err(self.guest.memory_span.error(
                format!("{what} {needed} just to load, but {name} has {}", Size(memory)),
                format!("set `memory` to \"{needed}\" plus what the guest needs to run"),
            ));
        }
        let [low_ram, _] = layout::ram(memory);
        Ok([lowest, lowest + (low_ram.end.min(limit) - needed)])
    }

    /// Puts `initrd` at `at`, and returns the RAM that it takes, which is `0..0` if it is empty.
    fn place_initrd(&mut self, at: u64, initrd: Content) -> Range<u64> {
        if initrd.len == 0 {
            return 0..0;
        }
        let end = at + initrd.len;
        self.boot.segments.push((GuestPhysAddr(at), initrd));
        at..end
    }

    /// Puts each initrd on pages of its own after the kernel, and returns the RAM of each.
    fn place_modules(&mut self) -> Result<Vec<Range<u64>>> {
        let mut all = Content::default();
        let modules: Vec<_> =
            self.initrd.files.iter().map(|file| all.append(file, PAGE_SIZE)).collect();
        let [base, _] = self.initrd_bounds(&all, LOW_RAM_LIMIT)?;
        self.place_initrd(base, all);
        Ok(modules.into_iter().map(|module| base + module.start..base + module.end).collect())
    }

    /// The options that go before a Linux guest's own. Of two `panic=`, the later one wins.
    fn linux_options(&self) -> &'static str {
        match cmdline::has(&self.guest.cmdline.value, "console") {
            true => "panic=-1",
            false => "panic=-1 console=ttyS0",
        }
    }

    /// Adds `prefix` and the guest's command line, and returns their address.
    fn add_cmdline(&mut self, prefix: &str, limit: usize) -> Result<u32> {
        let own = &self.guest.cmdline;
        let limit = limit.min(MAX_CMDLINE);
        let whole = format!("{prefix} {}", own.value);
        let whole = whole.trim();
        if whole.len() > limit {
            return Err(own.span.error(
                format!("the command line has {} bytes, and the limit is {limit}", whole.len()),
                format!("shorten `cmdline` by {} bytes", whole.len() - limit),
            ));
        }
        self.boot.cmdline = whole.into();
        Ok(self.boot.firmware.add_string(whole))
    }

    fn memory_map(&self) -> impl Iterator<Item = E820> + use<> {
        firmware::memory_map(self.guest.settings.memory).map(|(range, kind)| E820 {
            addr: range.start.into(),
            size: (range.end - range.start).into(),
            kind: (kind as u32).into(),
        })
    }
}
