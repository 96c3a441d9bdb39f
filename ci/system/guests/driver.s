# A Multiboot kernel that uses devices as Linux does not. It sets its APIC up by instructions that
# test and modify it in place. Then it prints a line of 160 bytes, 16 at each interrupt of the UART,
# whose IIR it never reads. It powers off at the end, and has a triple fault if a check fails.
.intel_syntax noprefix

.set SPURIOUS, 0xfee000f0
.set ENABLED, 1 << 8
.set EOI, 0xfee000b0
.set IO_APIC, 0xfec00000
.set COM1, 0x3f8
.set VECTOR, 0x30

    .text
    .long 0x1badb002, 0, -0x1badb002
    .globl _start
_start:
    mov esp, offset stack
    and dword ptr [SPURIOUS], ~ENABLED
    test dword ptr [SPURIOUS], ENABLED
    jnz fail
    or dword ptr [SPURIOUS], ENABLED | 0xff
    cmp dword ptr [SPURIOUS], ENABLED | 0xff
    jne fail

    mov eax, offset refill
    mov [gates + 8 * VECTOR], eax
    mov [gates + 8 * VECTOR + 4], eax
    mov dword ptr [gates + 8 * VECTOR + 2], 0x8e00 << 16 | 0x10
    lgdt [gdt_pointer]
    lidt [idt_pointer]
    mov al, 0xff                # mask the 8259
    out 0x21, al
    mov dword ptr [IO_APIC], 0x10 + 2 * 4
    mov dword ptr [IO_APIC + 0x10], VECTOR

    mov esi, offset line
    mov al, 1                   # FIFOs on
    mov dx, COM1 + 2
    out dx, al
    mov al, 2                   # interrupt when the transmitter is empty
    dec edx
    out dx, al
1:  sti
    hlt
    jmp 1b

refill:
    mov ecx, 16
    mov dx, COM1
    rep outsb
    mov dword ptr [EOI], 0
    cmp esi, offset line_end
    je 1f
    iret
1:  mov dx, 0x604               # ACPI's S5
    mov ax, 5 << 10 | 1 << 13
    out dx, ax
fail:
    ud2

    .balign 8
gdt:
    .quad 0, 0, 0x00cf9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
    .word 31
    .long gdt
idt_pointer:
    .word 8 * VECTOR + 7
    .long gates
line:
    .rept 9
    .ascii "0123456789abcdef"
    .endr
    .ascii "0123456789abcde\n"
line_end:

    .bss
    .balign 8
gates:
    .skip 8 * VECTOR + 8
    .skip 4096
stack:
