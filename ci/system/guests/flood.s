# A PVH kernel that is the worst neighbour it can be: without end it prints, asks for CPUID, reads the
# IO-APIC, and sends an interrupt to all CPUs and an NMI to all others. Its interrupts stay off.
.intel_syntax noprefix

.set IO_APIC, 0xfec00000
.set APIC_SPURIOUS, 0xfee000f0
.set APIC_COMMAND, 0xfee00300
.set FIXED_TO_ALL, 0x84040
.set NMI_TO_OTHERS, 0xc4400

.section .note.Xen, "a", @note
    .long 4, 4, 18              # XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .long _start

.text
.globl _start
_start:
    mov dword ptr [APIC_SPURIOUS], 0x1ff
1:  mov esi, offset line
2:  lodsb
    test al, al
    jz 1b
    mov dx, 0x3f8
    out dx, al
    xor eax, eax
    cpuid
    mov eax, [IO_APIC]
    mov dword ptr [APIC_COMMAND], FIXED_TO_ALL
    mov dword ptr [APIC_COMMAND], NMI_TO_OTHERS
    jmp 2b

line: .asciz "flooding\r\n"
