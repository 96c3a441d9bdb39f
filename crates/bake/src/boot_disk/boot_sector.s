// A boot sector for a BIOS: loads a bzImage that lies in consecutive sectors, and starts its 16-bit
// entry (Documentation/arch/x86/boot.rst). Its last eight bytes say where that is.

.set SETUP, 0x1000              // the segments of the image's first page, and of the buffer
.set BUFFER, 0x2000
.set CHUNK, 0x8000
.set KERNEL, 0x1000000          // above the hole that some chipsets have at 15 MiB
.set ORIGIN, 0x7c00

.section .stub, "a"
.code16
.Lstart:
    cli
    xor %ax, %ax
    mov %ax, %ds
    mov %ax, %es
    mov %ax, %ss
    mov $ORIGIN, %sp
    ljmp $0, $(1f - .Lstart + ORIGIN)
1:  sti
    cld
    mov %dl, .Ldrive - .Lstart + ORIGIN
    mov .Lfirst_sector - .Lstart + ORIGIN, %eax
    mov %eax, .Lsector - .Lstart + ORIGIN
    call .Lread
    movw $(CHUNK / 512), .Lcount - .Lstart + ORIGIN
    movw $BUFFER, .Lsegment - .Lstart + ORIGIN

1:  call .Lread
    mov $(.Lgdt - .Lstart + ORIGIN), %si
    mov $(CHUNK / 2), %cx
    mov $0x87, %ah              // int 15h: copy words to extended memory
    int $0x15
    jc .Lfail
    addw $CHUNK, .Ltarget + 2 - .Lstart + ORIGIN
    adcb $0, .Ltarget + 4 - .Lstart + ORIGIN
    adcb $0, .Ltarget + 7 - .Lstart + ORIGIN
    decl .Lchunks - .Lstart + ORIGIN
    jnz 1b

    mov $SETUP, %ax
    mov %ax, %ds
    movb $0xff, 0x210           // type_of_loader: one without an ID
    movl $KERNEL, 0x214         // code32_start
    ljmp $(SETUP + 0x20), $0

// Reads what the packet asks for, and moves it on.
.Lread:
    mov $(.Lpacket - .Lstart + ORIGIN), %si
    mov .Ldrive - .Lstart + ORIGIN, %dl
    mov $0x42, %ah              // int 13h: extended read
    int $0x13
    jc .Lfail
    movzwl .Lcount - .Lstart + ORIGIN, %eax
    add %eax, .Lsector - .Lstart + ORIGIN
    ret

.Lfail:
    mov $(.Lmessage - .Lstart + ORIGIN), %si
1:  lodsb
    mov $7, %bx
    mov $0x0e, %ah              // int 10h: print a character
    int $0x10
    cmpb $0, (%si)
    jne 1b
    int $0x18                   // the BIOS tries its next device

.Lmessage:
    .asciz "hardtack: the BIOS cannot load the image: write the disk again, or boot by UEFI\r\n"
.Ldrive:
    .byte 0

    .balign 8
.Lpacket:
    .word 16
.Lcount:
    .word 8, 0
.Lsegment:
    .word SETUP
.Lsector:
    .quad 0
.Lgdt:
    .quad 0, 0
    .word 0xffff, 0
    .byte BUFFER >> 12, 0x93, 0, 0
.Ltarget:
    .word 0xffff, 0
    .byte 0, 0x93, 0, KERNEL >> 24
    .quad 0, 0

    .org 432
.Lfirst_sector:
    .long 0
.Lchunks:                       // of what follows the first page
    .long 0
