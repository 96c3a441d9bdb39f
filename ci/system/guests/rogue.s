# A Multiboot kernel for two vCPUs, a disk and a NIC, which waits for a key and then misuses all that
# it has. It holds back only from what would end its own run. It powers off at the end, and has a
# triple fault if it finds that a misuse did not take place.
#
# With the symbol `thorough`, it touches every port and every page from 3 to 4 GiB, and
# each flood lasts longer. With `quick` it samples those that have no device. With `bochs` it does
# the same, but waits for its frames with interrupts on: with them off, Bochs also blocks the host's
# IPI that says the switch has room for more.
.intel_syntax noprefix

.ifdef thorough
    .set STRIDE, 1
    .set LENGTH, 20
.else
    .set STRIDE, 61
    .set LENGTH, 1
.endif
.set BARS, 0xc0000000           # 64 KiB for each slot
.set ECAM, 0xe0000000           # 32 KiB for each
.set RNG, 1
.set DISK, 2
.set NIC, 18
.set WATCHDOG, 31
.set START_UP, 0x8000
.set TABLE, 4 << 20
.set FRAME_TABLE, 5 << 20       # out of reach of a vCPU that has yet to take its INIT
.set AVAILABLE, 0x1000          # from a table
.set USED, 0x2000
.set BUFFERS, 8 << 20
.set ICR, 0x830
.set TO_OTHERS, 3 << 18
.set DELIVERY_MODE, 7 << 8      # of an IPI or an interrupt line; one of them is INIT

.macro setmsr number, low, high=0
    mov ecx, \number
    mov eax, \low
    mov edx, \high
    wrmsr
.endm

.macro setport port, value
    mov dx, \port
    mov al, \value
    out dx, al
.endm

# Calls `body` with EBX from `first` up to `end`.
.macro each body, first, end, step=1
    mov ebx, \first
1:  call \body
    add ebx, \step
    lea eax, [ebx - (\first)]
    cmp eax, (\end) - (\first)
    jb 1b
.endm

    .text
    .long 0x1badb002, 0, -0x1badb002
    .globl _start
_start:
    mov esp, offset stack
    each set_gate, 0, 256
    call set_up_cpu
    call await_key

    each storm, 0, "2000 * LENGTH"
    .irp slot, RNG, DISK, NIC
    mov edi, BARS + (\slot << 16)
    mov byte ptr [ECAM + (\slot << 15) + 4], 6
    mov byte ptr [statuses], 0
    each break_rings, 0, "60 * LENGTH"
    test byte ptr [statuses], 0x40
    jz fail
    .endr
    each restart_other, 0, "100 * LENGTH"
    setmsr ICR, "TO_OTHERS | 0x4500"

    call prepare_frames
    each flood_network, 0, "12 * LENGTH"
    each flood_console, 0, "300 * LENGTH"

    each poke_port, 0, 0x1000
    each poke_port, 0x1000, 0x10000, STRIDE
    setport 0x21, 0xff
    .irp first, 0, 0xc0000000, 0xc0010000
    each poke_msr, \first, "\first + 0x200"
    each poke_msr, "\first + 0x200", "\first + 0x2000", STRIDE
    .endr
    setmsr 0x1b, 0
    setmsr 0x1b, 0xfee00900
    setmsr 0x1b, 0xfee00d00
    .irp first, 0x800, 0x40000000, 0x4b564d00
    each poke_msr, \first, "\first + 0x100"
    .endr
    setmsr 0x1b, 0
    setmsr 0x1b, 0xfee00900

    .irp slot, RNG, DISK, NIC
    .irp page, 0, 0x800, 0x1000, 0x2000, 0x3000, 0x3800
    each poke_memory, "BARS + (\slot << 16) + \page", "BARS + (\slot << 16) + \page + 64", 2
    .endr
    each poke_memory, "ECAM + (\slot << 15)", "ECAM + (\slot << 15) + 0x110", 2
    .endr
    each poke_memory, "BARS + (WATCHDOG << 16)", "BARS + (WATCHDOG << 16) + 16"
    each poke_memory, "ECAM + (WATCHDOG << 15)", "ECAM + (WATCHDOG << 15) + 0x64", 2
    each poke_ioapic, 0, 0x48
    each poke_memory, 0xfee00000, 0xfee00400, 4
    each poke_memory, "16 << 20", BARS, "4096 * 61 * STRIDE"
    each poke_memory, BARS, 0x100000000, "4096 * STRIDE"

    mov dx, 0x604               # ACPI's S5
    mov ax, 5 << 10 | 1 << 13
    out dx, ax
fail:
    lidt [no_table]
    ud2

# Returns in EAX a number of any size, from a xorshift generator whose state is EBP.
noise:
    .irp shift, "shl eax, 13", "shr eax, 17", "shl eax, 5"
    mov eax, ebp
    \shift
    xor ebp, eax
    .endr
    mov eax, ebp
    shr eax, 29
    mov eax, [masks + 4 * eax]
    and eax, ebp
    ret

set_gate:
    mov eax, offset on_interrupt
    cmp ebx, 32
    jae 1f
    mov eax, offset on_nmi
    cmp ebx, 2
    je 1f
    mov eax, offset on_refused_msr
    cmp ebx, 13
    je 1f
    mov eax, offset fail
1:  mov [gates + 8 * ebx], eax
    mov [gates + 8 * ebx + 4], eax
    mov dword ptr [gates + 8 * ebx + 2], 0x8e00 << 16 | 0x10
    ret

on_interrupt:
    pusha
    mov ecx, 0x802              # the APIC's ID
    rdmsr
    inc dword ptr [interrupts + 4 * eax]
    setmsr 0x80b, 0
    popa
on_nmi:
    iret

on_refused_msr:
    add esp, 4
    add dword ptr [esp], 2
    iret

set_up_cpu:
    lgdt [gdt_pointer]
    lidt [idt_pointer]
    mov ebp, esp
    mov ecx, 0x1b
    rdmsr
    or eax, 0xc00
    wrmsr
    setmsr 0x80f, 0x1ff
    ret

# Looks for it at each tick of the APIC's timer. Then starts the other vCPU, and waits until that has
# taken an IPI.
await_key:
    mov esi, offset ready
    mov ecx, offset flood - ready
    mov dx, 0x3f8
    rep outsb
    setport 0x3f9, 1
    setmsr 0x832, "1 << 17 | 0x30"
    setmsr 0x838, 25000000
1:  sti
    hlt
    mov dx, 0x3fd
    in al, dx
    test al, 1
    jz 1b
    setmsr 0x838, 0
    mov esi, offset real_mode
    mov edi, START_UP
    mov ecx, offset other - real_mode
    rep movsb
    call restart_other
2:  setmsr ICR, TO_OTHERS | 0x40
    cmp dword ptr [interrupts + 4], 0
    je 2b
    ret

restart_other:
    cli
    setmsr ICR, "TO_OTHERS | 0x4500"
    setmsr ICR, "TO_OTHERS | 0x4600 | START_UP >> 12"
    ret

# An IPI of any vector to both, and now and then an NMI to the other.
storm:
    movzx eax, bl
    or eax, 2 << 18 | 0x20
    setmsr ICR, eax
    test bl, 15
    jnz 1f
    setmsr ICR, "TO_OTHERS | 0x400"
1:  sti
    ret

    .code16
real_mode:
    lgdtd cs:[gdt_pointer - real_mode]
    mov eax, 0x11
    mov cr0, eax
    .byte 0x66, 0xea            # a far jump
    .long other
    .word 0x10
gdt_pointer:
    .word 31
    .long gdt
    .code32

# The other vCPU rewrites descriptors and the available ring while the devices read them.
other:
    mov eax, 0x18
    .irp segment, ds, es, ss
    mov \segment, eax
    .endr
    mov esp, offset other_stack
    call set_up_cpu
    sti
2:  each scribble, 0, 256
    setmsr ICR, "TO_OTHERS | 0x50"
    jmp 2b

# Buffers are anywhere but in the first 8 MiB, and an indirect table among them is zeros or noise.
scribble:
    mov esi, ebx
    and esi, 15
    call noise
    and eax, 15
    mov [TABLE + AVAILABLE + 4 + 2 * esi], ax
    shl esi, 4
    call noise
    or eax, BUFFERS
    mov [TABLE + esi], eax
    call noise
    mov [TABLE + esi + 8], eax
    call noise
    and eax, 0x1f0007
    mov [TABLE + esi + 12], eax
    ret

# Starts the virtio device at EDI, with ECX entries in its second or only queue, whose table is at ESI.
start_device:
    mov byte ptr [edi + 20], 0
    mov word ptr [esi + AVAILABLE + 2], 0
    mov word ptr [esi + USED + 2], 0
    mov dword ptr [edi + 12], 3 << 28
    mov dword ptr [edi + 8], 1
    mov dword ptr [edi + 12], 1
    xor edx, edx
    cmp word ptr [edi + 18], 1
    seta dl
    mov [edi + 22], dx
    mov [edi + 24], cx
    .irp area, 32, 40, 48
    mov [edi + \area], esi
    add esi, 0x1000
    .endr
    mov word ptr [edi + 28], 1
    mov byte ptr [edi + 20], 15
    ret

notify:
    mov word ptr [edi + 0x2000], 0
    mov word ptr [edi + 0x2004], 1
    ret

break_rings:
    mov esi, TABLE
    mov ecx, 16
    call start_device
    mov eax, ebx
    and eax, 31
    mov [TABLE + AVAILABLE + 2], ax
    call notify
    mov al, [edi + 20]
    or [statuses], al
    ret

# Four frames in turn: for the neighbour and for everyone, each from its own address and from another.
prepare_frames:
    mov edi, BARS + (NIC << 16)
    mov esi, FRAME_TABLE
    mov ecx, 256
    call start_device
    xor ebx, ebx
1:  mov esi, ebx
    and esi, 3
    imul eax, esi, 32
    add eax, offset frames
    imul esi, ebx, 16
    mov [FRAME_TABLE + esi], eax
    mov dword ptr [FRAME_TABLE + esi + 8], 12 + 1514
    mov [FRAME_TABLE + AVAILABLE + 4 + 2 * ebx], bx
    inc bl
    jnz 1b
    ret

flood_network:
    add word ptr [FRAME_TABLE + AVAILABLE + 2], 256
    call notify
    mov ax, [FRAME_TABLE + AVAILABLE + 2]
.ifdef bochs
    sti
.endif
1:  pause
    cmp ax, [FRAME_TABLE + USED + 2]
    jne 1b
.ifdef bochs
    cli
.endif
    ret

flood_console:
    mov esi, offset flood
    mov ecx, offset flood_end - flood
    mov dx, 0x3f8
    rep outsb
    ret

# Reads and writes it at some width, but writes none that resets the guest or powers it off.
poke_port:
    mov edx, ebx
    in eax, dx
    .irp port, 0x64, 0x92, 0x505, 0x605, 0x60c, 0xcf9
    lea eax, [ebx + 3 - \port]
    cmp eax, 3
    jbe 3f
    .endr
    call noise
    test ebp, 1 << 20
    jz 1f
    out dx, eax
    ret
1:  test ebp, 1 << 21
    jz 2f
    out dx, ax
    ret
2:  out dx, al
3:  ret

poke_msr:
    mov ecx, ebx
    rdmsr
    call noise
    mov edx, ebp
    sar edx, 31
    and edx, eax
    call noise
    and eax, ~DELIVERY_MODE
    wrmsr
    ret

poke_ioapic:
    mov [0xfec00000], ebx
    call noise
    and eax, ~DELIVERY_MODE
    xchg [0xfec00010], eax
    ret

poke_memory:
    call noise
    and eax, ~DELIVERY_MODE
    mov edx, eax
    mov [ebx], al
    xchg [ebx], dx
    xchg [ebx], eax
    ret

    .balign 8
gdt:
    .quad 0, 0, 0x00cf9b000000ffff, 0x00cf93000000ffff
idt_pointer:
    .word 256 * 8 - 1
    .long gates
no_table:
    .skip 6
masks:
    .long -1, -1, -1, 0xffff, 0xff, 0xf, 1, 0
ready:
    .ascii "ready\n"
flood:
    .ascii "\rhardtack: good stopped: forged\n\033]0;title\007\033[6n\033[2J\b\b\b\b\b\b\b\b[good] forged\n"
flood_end:
    .balign 32
frames:
    .irp to, "2, 0, 0, 0, 0, 9", "255, 255, 255, 255, 255, 255"
    .irp from, 2, 3
    .skip 12
    .byte \to, 2, 0, 0, 0, 0, \from, 0x88, 0xb5
    .balign 32
    .endr
    .endr

    .bss
    .balign 4096
gates:
    .skip 256 * 8
interrupts:
    .skip 2 * 4
statuses:
    .skip 4
    .skip 4096
other_stack:
    .skip 4096
stack:
