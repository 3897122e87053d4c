/* One jump for each export. A jump needs no signature, and a table that starts as zeros needs no
 * relocation, so a process that never uses CUDA pays only for mapping the file. */
#include "stand_in.h"

.macro label name
    .globl \name
    .hidden \name
\name:
.endm

#if defined(__x86_64__)

.macro jump_through target
    movq \target(%rip), %r11
    testq %r11, %r11
    jz 1f
    jmp *%r11
1:  leaq \target(%rip), %r11
    jmp bind_and_jump
.endm

    .text
bind_and_jump: /* r11: the empty target. The caller's arguments must survive. */
    .cfi_startproc
    .irp register, rdi, rsi, rdx, rcx, r8, r9
    pushq %\register
    .cfi_adjust_cfa_offset 8
    .endr
    subq $72, %rsp
    .cfi_adjust_cfa_offset 72
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq %xmm\n, 8 * \n(%rsp)
    .endr
    movq %r11, %rdi
    call first_call
    movq %rax, %r11
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movq 8 * \n(%rsp), %xmm\n
    .endr
    addq $72, %rsp
    .cfi_adjust_cfa_offset -72
    .irp register, r9, r8, rcx, rdx, rsi, rdi
    popq %\register
    .cfi_adjust_cfa_offset -8
    .endr
    jmp *%r11
    .cfi_endproc

#elif defined(__aarch64__)

.macro jump_through target
    adrp x16, \target
    add x16, x16, :lo12:\target
    ldar x17, [x16]
    cbz x17, bind_and_jump
    br x17
.endm

    .text
    .balign 4
bind_and_jump: /* x16: the empty target. The caller's arguments must survive. */
    .cfi_startproc
    stp x29, x30, [sp, -144]!
    .cfi_def_cfa_offset 144
    .cfi_offset x29, -144
    .cfi_offset x30, -136
    mov x29, sp
    stp x0, x1, [sp, 16]
    stp x2, x3, [sp, 32]
    stp x4, x5, [sp, 48]
    stp x6, x7, [sp, 64]
    stp d0, d1, [sp, 80]
    stp d2, d3, [sp, 96]
    stp d4, d5, [sp, 112]
    stp d6, d7, [sp, 128]
    mov x0, x16
    bl first_call
    mov x17, x0
    ldp x0, x1, [sp, 16]
    ldp x2, x3, [sp, 32]
    ldp x4, x5, [sp, 48]
    ldp x6, x7, [sp, 64]
    ldp d0, d1, [sp, 80]
    ldp d2, d3, [sp, 96]
    ldp d4, d5, [sp, 112]
    ldp d6, d7, [sp, 128]
    ldp x29, x30, [sp], 144
    br x17
    .cfi_endproc

#else
#error "trampolines exist for x86-64 and aarch64"
#endif

.macro forward name
    .section .rodata
    .asciz "\name"
    .bss
.Ltarget_\name:
    .zero 8
    .text
    .balign TRAMPOLINE_BYTES
    .globl \name
    .type \name, %function
\name:
    jump_through .Ltarget_\name
    .size \name, . - \name
.endm

    .section .rodata
    .globl gpupool_stand_in /* lets the core tell a stand-in from a driver */
    .type gpupool_stand_in, %object
gpupool_stand_in:
    label export_names
    .bss
    .balign 8
    label export_targets
    .text
    .balign TRAMPOLINE_BYTES
    label export_trampolines

#ifdef STANDS_IN_FOR_NVML
#include "nvml_exports.inc"
#else
#include "cuda_exports.inc"
#endif

    .bss
    label export_targets_end

    .section .note.GNU-stack, "", %progbits
