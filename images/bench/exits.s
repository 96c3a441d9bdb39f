# A PVH kernel that prints what leaving a guest costs, in TSC ticks per round trip. It runs as it is
# on Hardtack, on KVM and on a bare machine, and leaves out what the machine does not have.
#
# Each figure is the least mean of ROUNDS rounds of COUNT trips, and includes the guest's own few
# instructions. A row is a routine that makes COUNT trips and returns their ticks in RAX.
.intel_syntax noprefix

.set ROUNDS, 9
.set COUNT, 100

.set CODE, 0x08
.set DATA, 0x10
.set EFER, 0xc0000080
.set STAR, 0xc0000081
.set LSTAR, 0xc0000082
.set APIC_BASE, 0x1b
.set TSC_DEADLINE, 0x6e0
.set APIC_EOI, 0x80b
.set APIC_SPURIOUS, 0x80f
.set APIC_COMMAND, 0x830
.set APIC_TIMER, 0x832
.set APIC_TIMER_COUNT, 0x838
.set APIC_TIMER_DIVIDE, 0x83e
.set APIC_SELF_IPI, 0x83f
.set PING, 0x40                 # a vector whose handler only ends it
.set ALARM, 0x41                # one whose handler also counts in R12
.set CLEAN_ALARM, 0x42          # the same, and its handler changes no other register
.set LEAD, 20000                # ticks from arming the timer to its deadline
.set ONE_SHOT_LEAD, 50000       # the same, in ticks of the APIC's clock
.set TRAMPOLINE, 0x8000
.set WATCHDOG_ID, 0x25ab8086
.set CLOCK_PAIRING, 9

.section .note.Xen, "a", @note
    .long 4, 4, 18              # XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .long _start

.macro setmsr number, value:vararg
    mov ecx, \number
    mov eax, \value
    xor edx, edx
    wrmsr
.endm

# From protected mode or real mode.
.macro enter_long_mode
    mov eax, 1 << 5             # PAE
    mov cr4, eax
    mov eax, offset top_table
    mov cr3, eax
    setmsr EFER, (1 << 8) | 1   # long mode, and SYSCALL
    mov eax, 0x80000031
    mov cr0, eax
.endm

.macro row routine, name
    mov ebp, offset \routine
    mov esi, offset 9f
    call measure
    .pushsection .rodata
9:  .asciz "\name: "
    .popsection
.endm

# Around the body of a row that is timed as a whole.
.macro trips
    call now
    mov r14, rax
    mov r13d, COUNT
8:
.endm

.macro end_trips
    dec r13d
    jnz 8b
    call now
    sub rax, r14
    ret
.endm

.text
.code32
.globl _start
_start:
    lgdt [gdt_pointer]
    enter_long_mode
    ljmp CODE, offset first_cpu

.code16
trampoline:
    data32 lgdt cs:[gdt_pointer - trampoline]
    enter_long_mode
    data32 ljmp CODE, offset second_cpu
gdt_pointer:
    .word 5 * 8 - 1
    .long gdt
trampoline_end:

.code64
first_cpu:
    mov esp, offset first_stack
    mov eax, offset ping
    mov edi, offset idt + PING * 16
    call set_gate
    mov eax, offset alarm
    mov edi, offset idt + ALARM * 16
    call set_gate
    mov eax, offset clean_alarm
    mov edi, offset idt + CLEAN_ALARM * 16
    call set_gate
    mov al, 0xff                # no interrupts from the 8259s
    out 0x21, al
    out 0xa1, al
    call prepare_cpu

    row cpuid_leaf, "CPUID"
    mov eax, 0x40000000
    cpuid
    cmp ebx, 0x4b4d564b         # "KVMK"
    jne 1f
    call find_hypercall
    row user_hypercall, "hypercall from user mode"
    row way_out, "clock pairing, to the host's handler"
    row way_back, "clock pairing, back from there"
1:  row pic_port, "port read, 8259"
    row uart_port, "port read, UART"
    mov ebx, 0xfec00000
    row mmio, "MMIO read, IO-APIC"
    call find_watchdog
    jnz 1f
    row mmio, "MMIO read, PCI device"
1:  mov eax, 1
    cpuid
    bt ecx, 24                  # TSC-deadline, which AMD's own APIC lacks
    jnc 1f
    setmsr APIC_TIMER, ALARM | (2 << 17)
    row timer, "timer interrupt"
1:  setmsr APIC_TIMER, CLEAN_ALARM
    setmsr APIC_TIMER_DIVIDE, 0xb # by one
    row one_shot, "one-shot timer interrupt"
    row self_ipi, "self-IPI with sti; hlt"
    call start_second_cpu
    jz 1f
    row ipi_pair, "IPI to a halted vCPU and back"

1:  mov esi, offset done
    call print
    mov dx, 0x604               # S5 on Hardtack, and then on QEMU
    mov ax, 5 << 10 | 1 << 13
    out dx, ax
    mov ax, 1 << 13
    out dx, ax
    hlt

# Answers each IPI with one.
second_cpu:
    mov esp, offset second_stack
    call prepare_cpu
    mov byte ptr [second_is_up], 1
1:  sti
    hlt
    cli
    setmsr APIC_COMMAND, PING
    jmp 1b

prepare_cpu:
    mov eax, DATA
    mov ss, eax
    mov ds, eax
    mov es, eax
    lidt [idt_pointer]
    mov ecx, APIC_BASE
    rdmsr
    or eax, 3 << 10             # x2APIC
    wrmsr
    setmsr APIC_SPURIOUS, 0x1ff
    ret

# Makes the gate at RDI lead to EAX.
set_gate:
    mov [rdi], ax
    mov dword ptr [rdi + 2], 0x8e00 << 16 | CODE
    shr eax, 16
    mov [rdi + 6], ax
    ret

# These change RAX, RCX and RDX.
alarm:
    inc r12d
ping:
    setmsr APIC_EOI, 0
    iretq

clean_alarm:
    push rax
    push rcx
    push rdx
    inc r12d
    setmsr APIC_EOI, 0
    pop rdx
    pop rcx
    pop rax
    iretq

cpuid_leaf:
    trips
    xor eax, eax
    xor ecx, ecx
    cpuid
    end_trips

# Both hypervisors refuse this call, after the exit and the look at its caller.
user_hypercall:
    setmsr LSTAR, offset 2f
    mov ecx, STAR
    xor eax, eax
    mov edx, DATA << 16 | CODE
    wrmsr
    mov ecx, offset 1f
    mov r11d, 2
    sysretq
1:  call 3f
    syscall
2:  ret
3:  trips
    mov eax, 0x1000
    call hypercall
    end_trips

# The host reads the guest's TSC for this call, which splits a trip through its outer loop in two.
way_out:
    call pairings
    mov rax, r14
    ret

way_back:
    call pairings
    mov rax, r12
    ret

pairings:
    xor r14d, r14d
    xor r12d, r12d
    mov r13d, COUNT
    mov ebx, offset pairing
    xor ecx, ecx
1:  call now
    sub r14, rax
    mov eax, CLOCK_PAIRING
    call hypercall
    mov rdi, rax
    call now
    test rdi, rdi
    jnz 2f
    sub rax, [rbx + 16]
    add r12, rax
    add r14, [rbx + 16]
    dec r13d
    jnz 1b
    ret
2:  xor r14d, r14d              # not supported, which measure leaves out
    xor r12d, r12d
    ret

hypercall:
    vmcall
    ret

# Makes that VMMCALL on AMD-V.
find_hypercall:
    xor eax, eax
    cpuid
    cmp ebx, 0x756e6547         # "Genu"
    je 1f
    mov byte ptr [hypercall + 2], 0xd9
1:  ret

pic_port:
    trips
    in al, 0x21
    end_trips

uart_port:
    trips
    mov dx, 0x3fd
    in al, dx
    end_trips

# Reads at RBX.
mmio:
    trips
    mov eax, [rbx]
    end_trips

# Sets ZF, and RBX to the first BAR of the 6300ESB on bus 0, if there is one.
find_watchdog:
    mov edi, 1 << 31
1:  mov eax, edi
    call read_config
    cmp eax, WATCHDOG_ID
    je 2f
    add di, 1 << 11
    jnc 1b
    test edi, edi
    ret
2:  lea eax, [rdi + 0x10]
    call read_config
    and eax, -16
    mov ebx, eax
    cmp eax, eax
    ret

read_config:
    mov dx, 0xcf8
    out dx, eax
    mov dx, 0xcfc
    in eax, dx
    ret

# The time to arm it, and from its deadline to the end of its handler.
timer:
    xor r14d, r14d
    mov r13d, COUNT
1:  xor r12d, r12d
    call now
    sub r14, rax
    lea rbx, [rax + LEAD]
    mov eax, ebx
    mov rdx, rbx
    shr rdx, 32
    mov ecx, TSC_DEADLINE
    wrmsr
    call now
    add r14, rax
    sti
2:  test r12d, r12d
    jz 2b
    cli
    call now
    sub rax, rbx
    add r14, rax
    dec r13d
    jnz 1b
    mov rax, r14
    ret

# The time to arm it, and the longest gap between readings of the TSC until it has been handled. Its
# clock is not the TSC's, so the deadline is not known.
one_shot:
    xor r14d, r14d
    mov r13d, COUNT
1:  xor r12d, r12d
    xor ebx, ebx
    call now
    sub r14, rax
    setmsr APIC_TIMER_COUNT, ONE_SHOT_LEAD
    call now
    add r14, rax
    mov r8, rax
    sti
2:  mov edi, r12d
    call now
    xchg rax, r8
    neg rax
    add rax, r8
    cmp rax, rbx
    cmova rbx, rax
    test edi, edi
    jz 2b
    cli
    add r14, rbx
    dec r13d
    jnz 1b
    mov rax, r14
    ret

self_ipi:
    trips
    setmsr APIC_SELF_IPI, PING
    sti
    hlt
    cli
    end_trips

ipi_pair:
    trips
    mov eax, PING
    call send_to_second
    sti
    hlt
    cli
    end_trips

send_to_second:
    mov ecx, APIC_COMMAND
    mov edx, 1
    wrmsr
    ret

# Clears ZF if there is a CPU with APIC ID 1.
start_second_cpu:
    mov esi, offset trampoline
    mov edi, TRAMPOLINE
    mov ecx, trampoline_end - trampoline
    rep movsb
    mov eax, 0x4500             # INIT
    call send_to_second
    mov ebx, 20
1:  mov eax, 0x4600 | TRAMPOLINE >> 12
    call send_to_second
    mov ecx, 200000
2:  pause
    loop 2b
    dec ebx
    jz 3f
    cmp byte ptr [second_is_up], 0
    je 1b
3:  ret

now:
    lfence
    rdtsc
    lfence
    shl rdx, 32
    or rax, rdx
    ret

# Runs the row at RBP, and prints its figure after the name at RSI.
measure:
    mov r15, -1
    mov r10d, ROUNDS
1:  call rbp
    cmp rax, r15
    cmovb r15, rax
    dec r10d
    jnz 1b
    test r15, r15
    jnz 1f
    ret
1:  call print
    mov rax, r15
    mov ecx, COUNT
    xor edx, edx
    div rcx
    mov esi, offset digits_end
    mov ecx, 10
2:  xor edx, edx
    div rcx
    add dl, '0'
    dec esi
    mov [rsi], dl
    test rax, rax
    jnz 2b

# Prints from RSI up to a zero.
print:
    mov dx, 0x3fd
1:  in al, dx
    test al, 1 << 5
    jz 1b
    lodsb
    test al, al
    jz 2f
    mov dx, 0x3f8
    out dx, al
    jmp print
2:  ret

.data
done: .asciz "all rows are done\r\n"
    .skip 20
digits_end: .asciz " ticks\r\n"
second_is_up: .byte 0

.balign 8
# Code and data for the kernel, then data and code for user mode.
gdt: .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cff3000000ffff, 0x00affb000000ffff
idt_pointer:
    .word 256 * 16 - 1
    .quad idt

# The first 4 GiB one to one and open to user mode, with the upper half uncached.
.balign 4096
top_table: .quad pointers + 7
.balign 4096
pointers: .quad directories + 7, directories + 0x1007, directories + 0x2007, directories + 0x3007
.balign 4096
directories:
.set page, 0
.rept 2048
    .quad (page << 21) | ((page >> 10) * 0x18) | 0x87
    .set page, page + 1
.endr

.bss
.balign 4096
idt: .skip 256 * 16
pairing: .skip 4096
    .skip 4096
first_stack: .skip 4096
second_stack:
