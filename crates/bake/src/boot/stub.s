// The first code of a guest whose kernel the builder has unpacked. It does what is left of the job
// of Linux's decompressor: it picks the kernel's physical and virtual addresses, moves and
// relocates it, and enters it by the 64-bit boot protocol.
//
// It starts in flat 32-bit mode, with `boot_params` in ESI and its `Parameters` in EBX. build.rs
// assembles it, and nothing links it, so it may use only differences of its labels.

// `Parameters`, in stub.rs.
.set STUB, 0
.set SEED, 4
.set IMAGE, 8
.set IMAGE_END, 12
.set RELOCATIONS, 16
.set ENTRY, 20
.set ALIGNMENT, 24
.set VIRTUAL_SLOTS, 28
.set PHYSICAL_SLOTS, 32
.set AREAS, 36
.set AREA_FIRST, 0
.set AREA_SLOTS, 4
.set AREA_SIZE, 8

// The cleared pages after the code, within `STUB_LEN`.
.set STACK_END, 0x2000
.set PML4, 0x2000
.set PDPTS, 0x3000              // three, for up to 1.5 TiB
.set LOW_DIRECTORY, 0x6000
.set KERNEL_DIRECTORIES, 0x7000 // two, as the kernel may cross a gibibyte boundary

.set PAGE, 1 << 12
.set LARGE_PAGE, 1 << 21
.set GIB_SHIFT, 30
.set TABLE, 0x03                // present and writable
.set LEAF, 0x83                 // and large

.set BOOT_CS, 0x10
.set BOOT_DS, 0x18
.set CR0_PG, 1 << 31
.set CR4_PAE, 1 << 5
.set EFER, 0xc0000080
.set EFER_LME, 1 << 8
.set CPUID_RDRAND, 30           // in ECX of leaf 1
.set RDRAND_TRIES, 10

.section .stub, "ax"
.code32
start:
    mov STUB(%ebx), %ebp
    lea STACK_END(%ebp), %esp

    // Map the first gibibyte, which holds all but the initrd.
    lea PDPTS + TABLE(%ebp), %eax
.irp entry, 0, 1, 2
    mov %eax, PML4 + 8 * \entry(%ebp)
    add $PAGE, %eax
.endr
    lea LOW_DIRECTORY + TABLE(%ebp), %eax
    mov %eax, PDPTS(%ebp)
    mov $LEAF, %eax
    xor %ecx, %ecx
1:  mov %eax, LOW_DIRECTORY(%ebp, %ecx, 8)
    add $LARGE_PAGE, %eax
    inc %ecx
    cmp $512, %ecx
    jb 1b

    lea gdt - start(%ebp), %eax
    push %eax
    pushw $gdt_end - gdt - 1
    lgdt (%esp)
    mov $CR4_PAE, %eax
    mov %eax, %cr4
    lea PML4(%ebp), %eax
    mov %eax, %cr3
    mov $EFER, %ecx
    rdmsr
    or $EFER_LME, %eax
    wrmsr
    lea STACK_END(%ebp), %esp
    lea long_mode - start(%ebp), %eax
    push $BOOT_CS
    push %eax
    mov %cr0, %eax
    or $CR0_PG, %eax
    mov %eax, %cr0
    lret

.code64
long_mode:
    // The upper halves of the registers are undefined.
    mov %ebp, %ebp
    mov %ebx, %r14d
    mov %esi, %r15d
    lea STACK_END(%rbp), %rsp
    mov ALIGNMENT(%r14), %r11d
    mov SEED(%r14), %r10d

    // R12 is how far the kernel moves in virtual memory.
    mov VIRTUAL_SLOTS(%r14), %r8d
    call random_below
    imul %r11, %rdx
    mov %rdx, %r12

    // R13 is how far it moves in physical memory.
    mov PHYSICAL_SLOTS(%r14), %r8d
    call random_below
    lea AREAS - AREA_SIZE(%r14), %rax
1:  add $AREA_SIZE, %rax
    sub AREA_SLOTS(%rax), %edx
    jae 1b
    add AREA_SLOTS(%rax), %edx
    add AREA_FIRST(%rax), %edx
    imul %r11, %rdx
    mov %rdx, %r13

    // Map the gibibyte that it moves to, and the next.
    mov IMAGE(%r14), %r8d
    lea (%r8, %r13), %rdx
    shr $GIB_SHIFT, %rdx
    mov %rdx, %rax
    shl $GIB_SHIFT, %rax
    or $LEAF, %rax
    xor %ecx, %ecx
1:  mov %rax, KERNEL_DIRECTORIES(%rbp, %rcx, 8)
    add $LARGE_PAGE, %rax
    inc %ecx
    cmp $2 * 512, %ecx
    jb 1b
    lea KERNEL_DIRECTORIES + TABLE(%rbp), %rax
    mov %rax, PDPTS(%rbp, %rdx, 8)
    add $PAGE, %rax
    mov %rax, PDPTS + 8(%rbp, %rdx, 8)
    mov %cr3, %rax
    mov %rax, %cr3

    // It moves up, perhaps onto itself, so its last block goes first. A block is no longer than the
    // least move, and so can be copied forwards, which alone is fast.
    mov IMAGE_END(%r14), %r9d
    test %r13, %r13
    jz 2f
1:  mov %r9, %rcx
    dec %r9
    and $-LARGE_PAGE, %r9
    sub %r9, %rcx
    shr $3, %rcx
    mov %r9, %rsi
    lea (%r9, %r13), %rdi
    rep movsq
    cmp %r8, %r9
    ja 1b

    // Only the new copy is relocated, so what stays behind tells nothing. The lists lie where the
    // kernel has zeros, and are erased as they are read.
2:  mov RELOCATIONS(%r14), %esi
    add %r13, %rsi
.macro relocate instruction:vararg
1:  mov (%rsi), %eax
    movl $0, (%rsi)
    add $4, %rsi
    test %eax, %eax
    jz 2f
    \instruction, (%rax, %r13)
    jmp 1b
2:
.endm
    relocate add %r12
    relocate sub %r12d
    relocate add %r12d

    mov $BOOT_DS, %eax
    mov %eax, %ds
    mov %eax, %es
    mov %eax, %ss
    mov ENTRY(%r14), %eax
    add %r13, %rax
    mov %r15, %rsi
    jmp *%rax

// Returns a number below R8 in RDX, from the word of the seed at R10, which advances.
//
// The seed alone would do, but Linux before 6.0 does not erase it, and shows it in sysfs. So this
// mixes in what the decompressor draws on: RDRAND and the TSC.
random_below:
    mov (%r10), %rdi
    add $8, %r10
    mov $1, %eax
    cpuid
    bt $CPUID_RDRAND, %ecx
    jnc 3f
    mov $RDRAND_TRIES, %ecx
1:  rdrand %rax
    jc 2f
    loop 1b
2:  xor %rax, %rdi
3:  rdtsc
    xor %rdi, %rax
    xor %edx, %edx
    div %r8
    ret

.balign 8
gdt:
    .quad 0, 0
    .quad 0x00af9b000000ffff    // BOOT_CS: 64-bit code
    .quad 0x00cf93000000ffff    // BOOT_DS
gdt_end:
