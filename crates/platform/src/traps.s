// One 16-byte stub for each exception and each device's vector. Each makes the frame uniform,
// with an error code and a vector, and `trap` does the rest.
.balign 16
.globl hardtack_traps
hardtack_traps:
.set vector, 0
.rept {STUBS}
    .balign 16
    .if vector >= 32 || ((0x60227d00 >> vector) & 1) == 0   // the exceptions that come with an error code
        push 0
    .endif
    push offset vector
    jmp 2f
    .set vector, vector + 1
.endr

2:  .irp r, r15,r14,r13,r12,r11,r10,r9,r8,rdi,rsi,rbp,rsp,rbx,rdx,rcx,rax
        push \r
    .endr
    mov rdi, rsp
    mov rbx, rsp
    and rsp, -16
    cld
    call {trap}
    mov rsp, rbx
    .irp r, rax,rcx,rdx,rbx,rbp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15
        pop \r
    .endr
    add rsp, 16
    iretq

// The timer's interrupt counts itself in this CPU's `CpuLocal`, which starts with its GDT.
.globl hardtack_timer
hardtack_timer:
    push rax
    sub rsp, 16
    sgdt [rsp + 6]
    pop rax
    pop rax
    inc dword ptr [rax + {TIMER_INTERRUPTS}]
    jmp 3f

// A doorbell has done its work by arriving.
.globl hardtack_wake
hardtack_wake:
    push rax
3:  mov rax, [rip + {xapic}]
    test rax, rax
    jz 2f
    mov dword ptr [rax + {EOI}], 0
    pop rax
    iretq
2:  push rcx
    push rdx
    mov ecx, 0x800 + {EOI} / 16
    xor edx, edx
    wrmsr
    pop rdx
    pop rcx
    pop rax
    iretq

// Returns with interrupts off, and without an EOI.
.globl hardtack_swallow
hardtack_swallow:
    btr dword ptr [rsp + 16], 9
    iretq
