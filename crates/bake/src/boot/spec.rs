//! The structures of the three boot protocols.

/// Linux's `Documentation/arch/x86/boot.rst` and `zero-page.rst`.
pub mod linux {
    use std::mem::offset_of;

    use static_assertions::const_assert_eq;
    use zerocopy::little_endian::{U16, U32, U64};
    use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

    /// The header's offset, both in a bzImage and in `boot_params`.
    pub const SETUP_HEADER: usize = 0x1f1;
    pub const MAGIC: [u8; 4] = *b"HdrS";
    /// Protocol 2.10 added `pref_address` and `init_size`.
    pub const MIN_VERSION: u16 = 0x020a;
    pub const SYSSIZE_UNIT: u32 = 16;
    pub const LOADED_HIGH: u8 = 1 << 0;
    pub const KASLR_FLAG: u8 = 1 << 1;
    pub const XLF_KERNEL_64: u16 = 1 << 0;
    pub const UNREGISTERED_LOADER: u8 = 0xff;
    pub const NORMAL_VIDEO: u16 = 0xffff;
    pub const SETUP_RNG_SEED: u32 = 9;
    /// The longest command line of a kernel that has no header to say.
    pub const CMDLINE_SIZE: usize = 2047;
    /// What the kernel aligns to when it looks for an initrd's next archive.
    pub const INITRD_ALIGNMENT: u64 = 4;

    /// The protocol of the kernels whose decompressor we know: Linux 5.5 and later.
    pub const UNPACKABLE_VERSION: u16 = 0x020f;
    /// The virtual address of physical address 0, as a 64-bit kernel is linked.
    pub const START_KERNEL_MAP: u64 = 0xffff_ffff_8000_0000;
    /// How far from there a kernel that is built for KASLR may reach.
    pub const KERNEL_IMAGE_SIZE: u64 = 1 << 30;
    pub const MIN_KERNEL_ALIGN: u64 = 2 << 20;

    #[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
    #[repr(C)]
    pub struct SetupHeader {
        setup_sects: u8,
        _root_flags: U16,
        pub syssize: U32,
        _ram_size: U16,
        pub vid_mode: U16,
        _root_dev_and_boot_flag: [u8; 4],
        jump: [u8; 2],
        pub header: [u8; 4],
        pub version: U16,
        _real_mode: [u8; 8],
        pub type_of_loader: u8,
        pub loadflags: u8,
        _setup_move_size: U16,
        pub code32_start: U32,
        pub ramdisk_image: U32,
        pub ramdisk_size: U32,
        _heap_and_loader: [u8; 8],
        pub cmd_line_ptr: U32,
        pub initrd_addr_max: U32,
        pub kernel_alignment: U32,
        pub relocatable_kernel: u8,
        _min_alignment: u8,
        pub xloadflags: U16,
        pub cmdline_size: U32,
        _subarch: [u8; 12],
        pub payload_offset: U32,
        pub payload_length: U32,
        pub setup_data: U64,
        pub pref_address: U64,
        pub init_size: U32,
        _later_versions: [u8; 44],
    }

    impl SetupHeader {
        /// The file offset of the protected-mode code.
        pub fn setup_len(&self) -> u64 {
            (1 + if self.setup_sects == 0 { 4 } else { u64::from(self.setup_sects) }) * 512
        }

        /// Zeroes the bytes past the header's end, which is the target of its `jump` instruction.
        pub fn trim(&mut self) {
            let len = offset_of!(Self, header) + usize::from(self.jump[1]);
            self.as_mut_bytes().iter_mut().skip(len).for_each(|byte| *byte = 0);
        }
    }

    #[derive(FromBytes, IntoBytes, Immutable)]
    #[repr(C)]
    pub struct BootParams {
        _video_and_apm: [u8; 0x70],
        pub acpi_rsdp_addr: U64,
        _firmware: [u8; 0x170],
        pub e820_entries: u8,
        _flags: [u8; 8],
        pub hdr: SetupHeader,
        _edd_signatures: [u8; 0x40],
        pub e820_table: [E820; 128],
        _edd: [u8; 0x330],
    }

    #[derive(FromBytes, IntoBytes, Immutable)]
    #[repr(C)]
    pub struct E820 {
        pub addr: U64,
        pub size: U64,
        pub kind: U32,
    }

    #[derive(IntoBytes, Immutable)]
    #[repr(C)]
    pub struct SetupData<const N: usize> {
        pub next: U64,
        pub kind: U32,
        pub len: U32,
        pub data: [u8; N],
    }

    const_assert_eq!(offset_of!(BootParams, e820_entries), 0x1e8);
    const_assert_eq!(offset_of!(BootParams, hdr), SETUP_HEADER);
    const_assert_eq!(offset_of!(BootParams, hdr.header), 0x202);
    const_assert_eq!(offset_of!(BootParams, hdr.type_of_loader), 0x210);
    const_assert_eq!(offset_of!(BootParams, hdr.cmd_line_ptr), 0x228);
    const_assert_eq!(offset_of!(BootParams, hdr.cmdline_size), 0x238);
    const_assert_eq!(offset_of!(BootParams, hdr.payload_offset), 0x248);
    const_assert_eq!(offset_of!(BootParams, hdr.init_size), 0x260);
    const_assert_eq!(offset_of!(BootParams, e820_table), 0x2d0);
    const_assert_eq!(size_of::<BootParams>(), 0x1000);
}

/// Xen's `public/arch-x86/hvm/start_info.h` and `public/elfnote.h`.
pub mod pvh {
    use static_assertions::const_assert_eq;
    use zerocopy::little_endian::{U32, U64};
    use zerocopy::{Immutable, IntoBytes};

    pub const NOTE_OWNER: &[u8] = b"Xen";
    pub const NOTE_GUEST_OS: u32 = 6;
    pub const NOTE_PHYS32_ENTRY: u32 = 18;
    pub const MAGIC: u32 = 0x336e_c578;
    /// The first version that has a memory map.
    pub const VERSION: u32 = 1;

    #[derive(Default, IntoBytes, Immutable)]
    #[repr(C)]
    pub struct StartInfo {
        pub magic: U32,
        pub version: U32,
        pub flags: U32,
        pub nr_modules: U32,
        pub modlist_paddr: U64,
        pub cmdline_paddr: U64,
        pub rsdp_paddr: U64,
        pub memmap_paddr: U64,
        pub memmap_entries: U32,
        pub reserved: U32,
    }

    #[derive(Default, IntoBytes, Immutable)]
    #[repr(C)]
    pub struct Module {
        pub paddr: U64,
        pub size: U64,
        pub cmdline_paddr: U64,
        pub reserved: U64,
    }

    #[derive(IntoBytes, Immutable)]
    #[repr(C)]
    pub struct MemoryEntry {
        pub range: super::linux::E820,
        pub reserved: U32,
    }

    const_assert_eq!(size_of::<StartInfo>(), 56);
    const_assert_eq!(size_of::<Module>(), 32);
    const_assert_eq!(size_of::<MemoryEntry>(), 24);
}

/// The Multiboot Specification 0.6.96, chapter 3.
pub mod multiboot {
    use static_assertions::const_assert_eq;
    use zerocopy::little_endian::U32;
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    /// The header lies within this many bytes of the file's start.
    pub const SEARCH_LEN: u64 = 8192;
    pub const HEADER_ALIGNMENT: usize = 4;
    pub const HEADER_MAGIC: u32 = 0x1bad_b002;
    pub const LOADER_MAGIC: u32 = 0x2bad_b002;
    /// Header flags that a loader must honour or refuse.
    pub const REQUIREMENTS: u32 = 0xffff;
    pub const ALIGN_MODULES: u32 = 1 << 0;
    pub const WANTS_MEMORY: u32 = 1 << 1;
    pub const HAS_ADDRESSES: u32 = 1 << 16;

    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Header {
        pub magic: U32,
        pub flags: U32,
        pub checksum: U32,
    }

    /// The address fields, which follow the header if it has [`HAS_ADDRESSES`].
    #[derive(FromBytes, IntoBytes)]
    #[repr(C)]
    pub struct Addresses {
        pub header: U32,
        pub load: U32,
        pub load_end: U32,
        pub bss_end: U32,
        pub entry: U32,
    }

    /// Memory sizes, command line, modules, memory map and loader name.
    pub const INFO_FLAGS: u32 = 1 << 0 | 1 << 2 | 1 << 3 | 1 << 6 | 1 << 9;

    #[derive(Default, IntoBytes, Immutable)]
    #[repr(C)]
    pub struct Info {
        pub flags: U32,
        pub mem_lower: U32,
        pub mem_upper: U32,
        pub boot_device: U32,
        pub cmdline: U32,
        pub mods_count: U32,
        pub mods_addr: U32,
        pub syms: [U32; 4],
        pub mmap_length: U32,
        pub mmap_addr: U32,
        pub drives_and_config: [U32; 3],
        pub boot_loader_name: U32,
        pub apm_and_video: [U32; 12],
    }

    #[derive(IntoBytes, Immutable)]
    #[repr(C)]
    pub struct Module {
        pub start: U32,
        pub end: U32,
        pub string: U32,
        pub reserved: U32,
    }

    #[derive(IntoBytes, Immutable)]
    #[repr(C)]
    pub struct MemoryEntry {
        /// The size of `range`.
        pub size: U32,
        pub range: super::linux::E820,
    }

    const_assert_eq!(std::mem::offset_of!(Info, mmap_length), 44);
    const_assert_eq!(std::mem::offset_of!(Info, boot_loader_name), 64);
    const_assert_eq!(size_of::<Info>(), 116);
    const_assert_eq!(size_of::<MemoryEntry>(), 24);
}
