# A Multiboot kernel that starts each page of its RAM from 3 to 16 MiB with `stamp of ` and the last
# letter of its command line, and then sleeps.
.intel_syntax noprefix

    .text
    .long 0x1badb002, 0, -0x1badb002
    .globl _start
_start:
    mov esi, [ebx + 16]
1:  mov ah, al
    lodsb
    test al, al
    jnz 1b
    mov ebx, 3 << 20
2:  mov esi, offset prefix
    mov edi, ebx
    mov ecx, 9
    rep movsb
    mov [edi], ah
    add ebx, 4096
    cmp ebx, 16 << 20
    jb 2b

    mov esi, offset stamped
    mov ecx, 8
    mov dx, 0x3f8
    rep outsb
3:  sti
    hlt
    jmp 3b

prefix:
    .ascii "stamp of "
stamped:
    .ascii "stamped\n"
