/* The gate's fast path. It needs no signature: the registers pass through, and the stack's are copied. */
#include "elastic/gate.h"

#if defined(__x86_64__)

.macro push_word source
    pushq \source
    .cfi_adjust_cfa_offset 8
.endm

    .hidden gate_doors, gate_slots, gate_closed, gate_pass_slowly, gate_thunks
    .text
    .balign 64
pass: /* r11: the door */
    .cfi_startproc
    push_word %rbx
    .cfi_offset %rbx, -16
    push_word %r11 /* keeps the stack aligned */
    push_word %r11 /* gate_pass_slowly's last argument */
    .rept GATE_STACK_WORDS
    push_word 24+8*GATE_STACK_WORDS(%rsp)
    .endr
    movq %fs:0, %rax
    imull $GATE_SLOT_HASH, %eax, %ebx
    shrl $32 - GATE_SLOT_BITS, %ebx
    shll $6, %ebx
    leaq gate_slots(%rip), %r10
    addq %r10, %rbx
    cmpq %rax, (%rbx)
    jne 3f
    addq $GATE_ONE_CALL, 8(%rbx)
    movl gate_closed(%rip), %eax
    orl 8(%r11), %eax
    jnz 2f
    call *(%r11)
    decq 8(%rbx)
1:  .cfi_remember_state
    addq $16 + 8 * GATE_STACK_WORDS, %rsp
    .cfi_def_cfa_offset 16
    popq %rbx
    .cfi_def_cfa_offset 8
    ret
    .cfi_restore_state
2:  decq 8(%rbx)
3:  call gate_pass_slowly
    jmp 1b
    .cfi_endproc

    .balign GATE_THUNK_BYTES
    .globl gate_thunks
gate_thunks:
    .set door, 0
    .rept GATE_DOORS
    .balign GATE_THUNK_BYTES
    leaq gate_doors + 16 * door(%rip), %r11
    jmp pass
    .set door, door + 1
    .endr

#endif

    .section .note.GNU-stack, "", %progbits
