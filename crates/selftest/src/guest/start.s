# A test guest's first code, which the host copies to START. Every entry ends in long mode.

.pushsection .rodata.hardtack_selftest_start_up, "a"
.globl hardtack_selftest_start_up
.hidden hardtack_selftest_start_up
hardtack_selftest_start_up:
.Lstart:

.code16
    movw %cs, {SEEN}
    mov ${HYPERVISOR_LEAF}, %eax
    cpuid
    mov %ebx, {SEEN} + 4
    mov ${SCRATCH_PORT}, %dx
    mov ${MARK}, %al
    out %al, %dx
    xor %al, %al
    in %dx, %al
    mov %al, {SEEN} + 8
    # A #GP, which here pushes no error code.
    mov ${REAL_STACK}, %sp
    movw $(1f - .Lstart), 13 * 4
    movw %cs, 13 * 4 + 2
    mov ${ABSENT_MSR}, %ecx
    rdmsr
1:  mov %sp, {SEEN} + 12
    lgdtl .Lgdtr - .Lstart + {START}
    mov %cr0, %eax
    or ${PE}, %eax
    mov %eax, %cr0
    ljmpl ${CODE32}, $(.Lprotected - .Lstart + {START})

.code32
.org {FLAT_ENTRY} - {START}
    .irp register, ebx, ecx, edx, esi, edi, ebp, esp
    or %\register, %eax
    .endr
    mov %eax, {INITIAL_REGISTERS}
.Lprotected:
    mov ${DATA}, %eax
    .irp segment, ds, es, ss
    mov %eax, %\segment
    .endr
    mov ${PAE}, %eax
    mov %eax, %cr4
    mov ${ROOT}, %eax
    mov %eax, %cr3
    mov ${EFER}, %ecx
    rdmsr
    or ${LME}, %eax
    wrmsr
    mov %cr0, %eax
    or ${PG}, %eax
    mov %eax, %cr0
    ljmp ${CODE64}, $(1f - .Lstart + {START})
.code64
1:  .irp number, 8, 9, 10, 11, 12, 13, 14, 15
    or %r\number\()d, {INITIAL_REGISTERS}
    .endr
    mov {STACK}, %rsp
    mov {MAIN}, %rdi
    call *{ENTER}

# Three large pages: low RAM, the RAM at 4 GiB, and the local APIC.
.code32
.org {PAE_ENTRY} - {START}
    lgdtl .Lgdtr - .Lstart + {START}
    movl ${SCRATCH} + 0x1001, {SCRATCH}
    movl $0x83, {SCRATCH} + 0x1000
    movl $0x83, {SCRATCH} + 0x1008
    movl $1, {SCRATCH} + 0x100c
    movl ${LOCAL_APIC} + 0x9b, {SCRATCH} + 0x1010
    mov ${SCRATCH}, %eax
    mov %eax, %cr3
    mov ${PAE}, %eax
    mov %eax, %cr4
    mov %cr0, %ebp
    mov %ebp, %eax
    or ${PG}, %eax
    mov %eax, %cr0
    mov ${HYPERVISOR_LEAF}, %eax
    cpuid
    mov %ebx, {SEEN}
    # This makes the CPU load the four top entries again.
    mov ${PAE} | {PGE}, %eax
    mov %eax, %cr4
    movl ${MARK}, 0x200000
    # The task priority.
    movl ${MARK}, 0x400080
    mov 0x400080, %ecx
    mov %ecx, {SEEN} + 4
    mov ${UNUSED_CALL}, %eax
    vmcall
    mov %eax, {SEEN} + 8
    mov %ebp, %cr0
    jmp .Lprotected

# In the order of spec::selector. Each vCPU adds its TSS.
.org {GDT} - {START}
    .quad 0
    .quad 0x00af9b000000ffff
    .quad 0x00cf9b000000ffff
    .quad 0x00cf93000000ffff
    .quad 0x00cff3000000ffff
    .quad 0x00affb000000ffff
.org {GDT} - {START} + {GDT_BYTES}
.Lgdtr:
    .word {GDT_BYTES} - 1
    .long {GDT}

.org {BYTES}
.code64
.popsection
