# The real-mode part of a bzImage (Linux's boot protocol 2.02), so that a loader of Linux can start
# exits.s on a bare machine. It enters the code at 1 MiB as a PVH loader would, in flat protected mode.
.intel_syntax noprefix
.code16

.set CODE, 0x08
.set DATA, 0x10

.org 0x1f1
    .byte 1                     # setup_sects
.org 0x1fe
    .word 0xaa55                # boot_flag
    jmp setup
    .ascii "HdrS"
    .word 0x202                 # version
.org 0x211
    .byte 1                     # loadflags: LOADED_HIGH
.org 0x214
    .long 0x100000              # code32_start

# The loader has DS at the start of this file.
.org 0x240
setup:
    cli
    mov dx, 0x3fb               # the UART: 115200 baud, 8N1
    mov al, 0x80
    out dx, al
    mov dx, 0x3f8
    mov al, 1
    out dx, al
    inc dx
    mov al, 0
    out dx, al
    mov dx, 0x3fb
    mov al, 3
    out dx, al

    mov eax, ds
    movzx eax, ax
    shl eax, 4
    add [gdt_pointer + 2], eax
    lgdt [gdt_pointer]
    mov eax, cr0
    or al, 1
    mov cr0, eax
    mov ax, DATA
    mov ds, ax
    mov es, ax
    mov ss, ax
    data32 ljmp CODE, 0x100000

.balign 8
gdt: .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
    .word 3 * 8 - 1
    .long gdt
.org 0x400
