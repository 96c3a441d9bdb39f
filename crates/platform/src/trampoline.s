// Copied to a page below 1 MiB, whose address is kept in EBX. The next page is its PML4.
.section .rodata.trampoline, "a"
.code16
.globl hardtack_trampoline
hardtack_trampoline:
    cli
    cld
    mov %cs, %bx
    mov %bx, %ds
    movzwl %bx, %ebx
    shl $4, %ebx
    lgdtl {GDTR}
    mov $0x11, %eax             // CR0.ET and PE, and caches on
    mov %eax, %cr0
    ljmpl *{TO_32}

.code32
.globl hardtack_trampoline_32
hardtack_trampoline_32:
    mov ${DATA}, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    mov $0x11, %eax             // paging off, for a CPU that comes from long mode
    mov %eax, %cr0
    mov $0x60, %eax             // CR4.MCE and PAE
    mov %eax, %cr4
    lea 0x1000(%ebx), %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx
    rdmsr
    or $0x900, %eax             // EFER.NXE and LME
    wrmsr
    mov $0x80010011, %eax       // CR0.PG and WP as well
    mov %eax, %cr0
    ljmp *{TO_64}(%ebx)

.code64
.globl hardtack_trampoline_64
hardtack_trampoline_64:
    mov %ebx, %ebx
    mov {ROOT}(%rbx), %rax
    mov %rax, %cr3
    mov {STACK}(%rbx), %rsp
    mov {ARGUMENT}(%rbx), %rdi
    call *{ENTRY}(%rbx)

.globl hardtack_trampoline_end
hardtack_trampoline_end:
.text
