# As a function it copies a short input to its output, and as a kernel it halts.
    .intel_syntax noprefix
    .globl _start, halt
_start:
    xor eax, eax
    xor edi, edi
    lea rsi, [rsp - 128]
    mov edx, 128
    syscall
    mov edx, eax
    mov eax, 1
    mov edi, 1
    syscall
    mov eax, 231
    xor edi, edi
    syscall
halt:
    hlt
    jmp halt
