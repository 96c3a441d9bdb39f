// The image's first page: its headers for UEFI (PE/COFF) and for the Linux/x86 boot protocol,
// version 2.15 (Documentation/arch/x86/boot.rst), and the 16-bit entry.

.set CODE32, 0x08
.set CODE64, 0x10
.set DATA, 0x18

.macro flat_descriptors
    .quad 0, 0x00cf9b000000ffff, 0x00af9b000000ffff, 0x00cf93000000ffff
.endm

// A symbol's place in the file, and in the image that UEFI loads, which is its link address.
.macro file_offset symbol
    .long \symbol - .Lsetup
.endm
.macro link_address symbol
    .long \symbol - .Lsetup + 0xf000
.endm

.section .setup, "a"
.code16
.Lsetup:
    .ascii "MZ"
    .org 0x38
    .long 0x818223cd            // tells GRUB and systemd-boot to treat it as Linux
    .long 1f - .Lsetup
1:  .ascii "PE\0\0"
    .word 0x8664, 2             // Machine, NumberOfSections
    .long 0, 0, 0               // TimeDateStamp, and no symbols
    .word .Lsections - 1f
    .word 0x0226                // an executable for any address, with nothing for a debugger
1:  .word 0x020b, 0             // PE32+, and the linker's version
    .long hardtack_writable - .Lsetup - 0x1000  // SizeOfCode
    .long 0, 0                  // the sizes of data
    link_address .Luefi_entry
    link_address .Lstartup_32   // BaseOfCode
    .quad 0                     // ImageBase: the entry code relocates
    .long 0x10000, 0x200        // SectionAlignment, as min_alignment below, and FileAlignment
    .word 0, 0, 1, 0, 0, 0      // image version 1: it fetches an initrd by LoadFile2
    .long 0
    .long 0                     // SizeOfImage, set by the builder
    .long 0x1000, 0             // SizeOfHeaders, CheckSum
    .word 10, 0x0100            // an EFI application, NX_COMPAT
    .quad 0, 0, 0, 0            // stack and heap
    .long 0, 6                  // LoaderFlags, and the directories, of which a signature is one
    .quad 0, 0, 0, 0, 0, 0
.Lsections:
    .ascii ".text\0\0\0"
    .long hardtack_writable - .Lsetup - 0x1000
    link_address .Lstartup_32
    .long hardtack_writable - .Lsetup - 0x1000
    file_offset .Lstartup_32
    .long 0, 0, 0, 0x60000020   // code: read and execute
    .ascii ".data\0\0\0"        // with the payload, so the builder sets both sizes
    .long 0
    link_address hardtack_writable
    .long 0
    file_offset hardtack_writable
    .long 0, 0, 0, 0xc0000040   // data: read and write

    .org 0x1ef
    .byte 0xff                  // sentinel: shows a loader that takes all this for `boot_params`
    .org 0x1f1
    .byte 7                     // setup_sects: with the boot sector, one page
    .word 0                     // root_flags
    .long 0                     // syssize, set by the builder
    .word 0, 0xffff, 0          // ram_size, vid_mode, root_dev
    .word 0xaa55
    .byte 0xeb, .Lstartup_16 - 1f
1:  .ascii "HdrS"
    .word 0x020f
    .long 0                     // realmode_swtch
    .word 0x1000                // start_sys_seg
    .word .Lversion - .Lsetup - 0x200
    .byte 0                     // type_of_loader
    .byte 1                     // loadflags: LOADED_HIGH
    .word 0x8000                // setup_move_size
.Lcode32_start:
    .long 0x100000
    .long 0, 0, 0               // ramdisk_image, ramdisk_size, bootsect_kludge
    .word 0                     // heap_end_ptr
    .byte 0, 0                  // ext_loader_ver, ext_loader_type
    .long 0                     // cmd_line_ptr
    .long 0x7fffffff            // initrd_addr_max
    .long 0x200000              // kernel_alignment
    .byte 1                     // relocatable_kernel
    .byte 16                    // min_alignment: the trace's indices need 64 KiB
    .word 0x3b                  // xloadflags: 64-bit, above 4 GiB, EFI handover and kexec, LA57
    .long {COMMAND_LINE}        // cmdline_size
    .long 0                     // hardware_subarch
    .quad 0                     // hardware_subarch_data
    .long 0, 0                  // payload_offset, payload_length
    .quad 0                     // setup_data
    .quad 0x1000000             // pref_address
    .long 0                     // init_size, set by the builder
    .long .Luefi_handover - startup_64
    .long 0                     // kernel_info_offset
.Lheader_end:

// A BIOS loader fills in the header alone, so build `boot_params` above this page.
.set PARAMS, 0x2000
.Lstartup_16:
    cli
    cld
    mov %ds, %ax
    mov %ax, %es
    mov %ax, %ss
    mov $0x8000, %sp
    push %ds                    // the loader's CS is 0x20 paragraphs further on
    pushw $(1f - .Lsetup)
    lretw
1:  mov $PARAMS, %di
    mov $2048, %cx
    xor %ax, %ax
    rep stosw
    mov $0x1f1, %si
    mov $(PARAMS + 0x1f1), %di
    mov $(.Lheader_end - .Lsetup - 0x1f1), %cx
    rep movsb

    xor %ebx, %ebx              // int 15h, E820: one range of the memory map per call
.Lnext_range:
    movzbw PARAMS + {E820_COUNT}, %di
    imul $20, %di
    add $(PARAMS + {E820_TABLE}), %di
    mov $0xe820, %eax
    mov $20, %ecx
    mov $0x534d4150, %edx
    int $0x15
    jc 1f
    cmp $0x534d4150, %eax
    jne 1f
    incb PARAMS + {E820_COUNT}
    js 1f                       // 128 entries fill the table
    test %ebx, %ebx
    jnz .Lnext_range

1:  mov $0x0f, %ah              // int 10h: 80 by 25 text, if a boot menu left something else
    int $0x10
    cmp $3, %al
    je 1f
    mov $3, %ax
    int $0x10
1:  movb $80, PARAMS + 0x07
    movb $25, PARAMS + 0x0e

    mov $0x2401, %ax            // open A20 by the BIOS, and by the fast gate
    int $0x15
    cli
    in $0x92, %al
    or $2, %al
    and $0xfe, %al
    out %al, $0x92

    mov %ds, %ax
    movzwl %ax, %esi
    shl $4, %esi
    addl %esi, .Lgdtr_16 - .Lsetup + 2
    add $PARAMS, %esi
    mov .Lcode32_start - .Lsetup, %ebx
    movl %ebx, .Ljump_32 - .Lsetup
    lgdtl .Lgdtr_16 - .Lsetup
    mov %cr0, %eax
    or $1, %al
    mov %eax, %cr0
    mov $DATA, %ax
    mov %ax, %ds
    mov %ax, %es
    mov %ax, %ss
    ljmpl *%cs:.Ljump_32 - .Lsetup

.Ljump_32:
    .long 0
    .word CODE32
.Lgdtr_16:
    .word 31
    .long .Lgdt_16 - .Lsetup
    .balign 8
.Lgdt_16:
    flat_descriptors
.Lversion:
    .asciz "hardtack"
    .org 0x1000
