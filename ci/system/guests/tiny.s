# A 32-bit kernel for Multiboot or PVH, as the symbol `multiboot` or `pvh` says. It prints its
# command line and its module, and reads a device under PAE paging. Then it powers off, or, if the
# command line ends in `n` as "spin" does, spins with interrupts off.
.intel_syntax noprefix

.ifdef multiboot
    .set CMDLINE, 16
    .set MODULES, 24
    .set MAGIC, 0x2badb002
    .text
    .long 0x1badb002, 0, -0x1badb002
.else
    .set CMDLINE, 24
    .set MODULES, 16
    .set MAGIC, 0x336ec578
    .section .note.Xen, "a", @note
    .long 4, 4, 18              # XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .long _start
.endif

.text
.globl _start
_start:
.ifdef pvh
    mov eax, [ebx]
.endif
    cmp eax, MAGIC
    jne fail
    mov esp, offset stack
    mov esi, [ebx + CMDLINE]
    call print
    movzx ebp, byte ptr [esi - 2]
    mov esi, [ebx + MODULES]
    mov esi, [esi]
    call print

    # The first 4 MiB identity-mapped, and the IO-APIC's 2 MiB at 4 MiB.
    mov dword ptr [pointers], offset directory + 1
    mov dword ptr [directory], 0x83
    mov dword ptr [directory + 8], 0x200083
    mov dword ptr [directory + 16], 0xfec00093
    mov eax, 0x20
    mov cr4, eax
    mov eax, offset pointers
    mov cr3, eax
    mov eax, cr0
    bts eax, 31
    mov cr0, eax
    mov dword ptr [0x400000], 1 # the version register, which counts 24 pins
    mov eax, [0x400010]
    shr eax, 16
    cmp al, 23
    jne fail
    mov esi, offset answers
    call print

    cmp ebp, 'n'
    je spin
    mov dx, 0x604               # ACPI's S5
    mov ax, 5 << 10 | 1 << 13
    out dx, ax
fail:
    ud2

spin:
    mov esi, offset spinning
    call print
    cli
    jmp .

# Prints from ESI up to a zero or a line's end.
print:
    mov dx, 0x3f8
1:  lodsb
    cmp al, 10
    jbe 2f
    out dx, al
    jmp 1b
2:  mov al, 10
    out dx, al
    ret

answers: .asciz "the IO-APIC answers under PAE"
spinning: .asciz "spinning"

.bss
.balign 4096
directory: .skip 4096
pointers: .skip 4096
stack:
