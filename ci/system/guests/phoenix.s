# A Multiboot kernel that checks that nothing is left of its last boot, leaves its marks, and asks
# for a reset. If it finds a mark, it takes a triple fault.
.intel_syntax noprefix
.text
    .long 0x1badb002, 0, -0x1badb002

.set RAM, 0x3ffffc
.set UART_SCRATCH, 0x3ff
.set WATCHDOG_CONTROL, 0xe0000000 + (31 << 15) + 0x68

.globl _start
_start:
    mov dx, UART_SCRATCH
    in al, dx
    or al, [RAM]
    mov ah, [WATCHDOG_CONTROL]
    or al, ah
    jnz fail
    mov al, 3
    out dx, al
    mov [RAM], al
    mov [WATCHDOG_CONTROL], al  # started and locked
    mov dx, 0xcf9
    mov al, 6
    out dx, al
fail:
    ud2
