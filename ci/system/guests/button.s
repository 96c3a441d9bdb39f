# A Multiboot kernel that says that it is waiting, misses the first press of its power button as a
# booting system would, and powers off at the second.
.intel_syntax noprefix
.text
    .long 0x1badb002, 0, -0x1badb002

.globl _start
_start:
    mov esi, offset waiting
    mov ecx, 8
    mov dx, 0x3f8
    rep outsb

    mov ecx, 2
    mov dx, 0x600               # ACPI's PM1 status
1:  in ax, dx
    test ax, 1 << 8
    jz 1b
    out dx, ax                  # writing it back clears it
    loop 1b
    mov dx, 0x604               # S5
    mov ax, 5 << 10 | 1 << 13
    out dx, ax
    ud2

waiting: .ascii "waiting\n"
