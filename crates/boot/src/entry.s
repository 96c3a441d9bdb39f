// The Linux/x86 boot protocol, version 2.15 (Documentation/arch/x86/boot.rst), from the side of
// the kernel. All three entries end in `startup_64` with RSI pointing at `boot_params`.

.set CODE32, 0x08
.set CODE64, 0x10
.set DATA, 0x18

.macro flat_descriptors
    .quad 0, 0x00cf9b000000ffff, 0x00af9b000000ffff, 0x00cf93000000ffff
.endm

// ---- The real-mode part: the setup header, and the 16-bit entry ----
.section .setup, "a"
.code16
.Lsetup:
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
    .word 0x33                  // xloadflags: 64-bit entry, above 4 GiB, 5-level paging
    .long {COMMAND_LINE}        // cmdline_size
    .long 0                     // hardware_subarch
    .quad 0                     // hardware_subarch_data
    .long 0, 0                  // payload_offset, payload_length
    .quad 0                     // setup_data
    .quad 0x1000000             // pref_address
    .long 0                     // init_size, set by the builder
    .long 0, 0                  // handover_offset, kernel_info_offset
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

1:  mov $0x2401, %ax            // open A20 by the BIOS, and by the fast gate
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

// ---- The protected-mode part, which runs wherever it was loaded ----
.section .head, "ax"
.code32
.Lstartup_32:
    cli
    cld
    lea 0x1e8(%esi), %esp       // the protocol's scratch word is stack enough to find ourselves
    call 1f
1:  pop %ebp
    sub $(1b - .Lstartup_32), %ebp

    mov $0x80000001, %eax
    cpuid
    bt $29, %edx
    jnc .Lno_long_mode

    mov .Lto_tables - .Lstartup_32(%ebp), %ebx
    lea .Lto_tables - .Lstartup_32(%ebp, %ebx), %ebx
    lea 7 * 4096(%ebx), %esp    // the boot stack's first page
    mov %ebx, %edi              // map the low 4 GiB: a PML4, a PDPT and four directories
    mov $(6 * 1024), %ecx
    xor %eax, %eax
    rep stosl
    lea 0x1003(%ebx), %eax
    mov %eax, (%ebx)
1:  add $0x1000, %eax
    mov %eax, 0x1000(%ebx, %ecx, 8)
    inc %ecx
    cmp $4, %ecx
    jb 1b
    lea 0x2000(%ebx), %edi
    mov $0x83, %eax
1:  mov %eax, (%edi)
    add $8, %edi
    add $0x200000, %eax
    jnc 1b

    mov %ebx, %cr3
    mov $0x20, %eax             // CR4.PAE
    mov %eax, %cr4
    mov $0xc0000080, %ecx
    rdmsr
    bts $8, %eax                // EFER.LME
    wrmsr
    lea .Lgdt - .Lstartup_32(%ebp), %eax
    push %eax
    pushw $31
    lgdt (%esp)
    mov $0x80000011, %eax       // CR0.PG, ET and PE
    mov %eax, %cr0
    lea .Lfrom_32 - .Lstartup_32(%ebp), %eax
    push $CODE64
    push %eax
    lret

.Lno_long_mode:
    lea .Lno_long_mode_text - .Lstartup_32(%ebp), %esi
1:  mov $0xffff, %ecx
    mov $0x3fd, %dx
2:  in %dx, %al
    test $0x20, %al
    loopz 2b
    mov $0x3f8, %dx
    outsb
    cmpb $0, (%esi)
    jne 1b
1:  hlt
    jmp 1b
.Lno_long_mode_text:
    .asciz "\r\nhardtack: fatal: this CPU has no 64-bit mode: use an x86-64 machine\r\n"

    .balign 8
.Lgdt:
    flat_descriptors
.Lto_tables:
    .long .Ltables - .

.code64
.Lfrom_32:
    mov %esi, %esi
    jmp startup_64

    .org 0x200
.globl startup_64
startup_64:
    cli
    cld
    lea .Lstack_top(%rip), %rsp
    mov %rsi, %rbx
    call {checksum}             // before anything is written
    mov %rax, %rsi

    lea hardtack_bss_start(%rip), %rdi
    lea hardtack_bss_end(%rip), %rcx
    sub %rdi, %rcx
    xor %eax, %eax
    rep stosb

    lea .Lstartup_32 - 0x10000(%rip), %rdx  // the load address less the link address
    lea hardtack_rela_start(%rip), %rdi
    lea hardtack_rela_end(%rip), %rcx
    jmp 2f
1:  mov (%rdi), %rax            // every relocation is R_X86_64_RELATIVE
    mov 16(%rdi), %r8
    add %rdx, %r8
    mov %r8, (%rdx, %rax)
    add $24, %rdi
2:  cmp %rcx, %rdi
    jb 1b

    mov %rbx, %rdi
    call {start}

// Memory that only the boot map maps.
.section .scratch, "aw", @nobits
    .balign 4096
.Ltables:
    .skip 6 * 4096
    .skip {STACK}
.Lstack_top:
.globl hardtack_early_frames
hardtack_early_frames:
    .skip {EARLY_FRAMES}

.text
