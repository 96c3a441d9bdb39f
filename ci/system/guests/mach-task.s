# GNU Mach's first task. It waits for a message that never comes, and says so if the wait timed out.

.intel_syntax noprefix

.set MACH_MSG_TRAP, -25
.set MACH_REPLY_PORT, -26
.set MACH_PRINT, -30
.set MACH_RCV_MSG, 0x2
.set MACH_RCV_TIMEOUT, 0x100
.set MACH_RCV_TIMED_OUT, 0x10004003
.set BUFFER_SIZE, 64

.globl _start
_start:
    mov rax, MACH_REPLY_PORT
    syscall
    mov r8d, eax

    sub rsp, BUFFER_SIZE
    mov rdi, rsp
    mov esi, MACH_RCV_MSG | MACH_RCV_TIMEOUT
    xor edx, edx                # bytes to send
    mov r10d, BUFFER_SIZE
    mov r9d, 100                # milliseconds
    push 0                      # no port to notify
    push 0                      # in place of a return address
    mov rax, MACH_MSG_TRAP
    syscall
    cmp eax, MACH_RCV_TIMED_OUT
    jne .

    lea rdi, [rip + text]
    mov rax, MACH_PRINT
    syscall
    jmp .

text: .asciz "a task's timeout expired\n"
