# A boot loader that only prints `stopwatch` and, in hex, the TSC's ticks since power-on. It is a boot
# sector with the symbol `bios`, and otherwise a UEFI application.
#
# On KVM the TSC already runs while QEMU builds the machine. So the count starts at kvmclock's
# `tsc_timestamp`, which is taken when the machine starts, or at zero if there is no kvmclock.
.intel_syntax noprefix

MSR_KVM_SYSTEM_TIME_NEW = 0x4b564d01
ENABLE = 1
# `pvclock_vcpu_time_info`, in conventional memory that neither firmware uses by now.
TIME_INFO = 0x8000
TSC_TIMESTAMP = 8
COM1 = 0x3f8

.macro print byte
    mov al, \byte
    out dx, al
.endm

.macro print_hex register
    mov cl, 8
1:  rol \register, 4
    mov eax, \register
    and al, 15
    cmp al, 10
    jb 2f
    add al, 'a' - '0' - 10
2:  add al, '0'
    out dx, al
    dec cl
    jnz 1b
.endm

    .text
    .globl _start
_start:
.ifdef bios
    .code16
    xor ax, ax
    mov ds, ax
.endif
    cli
    mov ebx, TIME_INFO
    xor edx, edx
    mov [ebx + TSC_TIMESTAMP], edx
    mov [ebx + TSC_TIMESTAMP + 4], edx
    lea eax, [ebx + ENABLE]
    mov ecx, MSR_KVM_SYSTEM_TIME_NEW
    wrmsr
    rdtsc
    sub eax, [ebx + TSC_TIMESTAMP]
    sbb edx, [ebx + TSC_TIMESTAMP + 4]
    mov esi, edx
    mov edi, eax

    mov dx, COM1
.irpc letter, stopwatch
    print "'\letter'"
.endr
    print 32
    print_hex esi
    print_hex edi
    print 10
1:  hlt
    jmp 1b

.ifdef bios
    .org 510
    .word 0xaa55
.endif
