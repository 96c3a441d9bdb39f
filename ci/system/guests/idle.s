# A Multiboot kernel that sleeps for ever, with interrupts on.
.intel_syntax noprefix
.text
    .long 0x1badb002, 0, -0x1badb002

.globl _start
_start:
    mov al, 0xff                # mask the 8259s
    out 0x21, al
    out 0xa1, al
1:  sti
    hlt
    jmp 1b
