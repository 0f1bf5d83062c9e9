/* Where every watched call arrives, on x86-64, with its ky_site in r11. hook.h has the layouts.
 *
 * The original function gets the caller's own registers and stack, so no signature is needed, and
 * a wrong one cannot change its arguments. */
#define SIZE 200 /* of ky_registers */
#define TARGET 192

.macro move_registers move
    \move mov, %rdi, 0
    \move mov, %rsi, 8
    \move mov, %rdx, 16
    \move mov, %rcx, 24
    \move mov, %r8, 32
    \move mov, %r9, 40
    \move mov, %rax, 48
    \move mov, %r10, 56
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    \move movaps, %xmm\n, 64+16*\n
    .endr
.endm
.macro move_results move
    \move mov, %rdx, 16
    \move mov, %rax, 48
    \move movaps, %xmm0, 64
    \move movaps, %xmm1, 80
.endm
.macro save instruction, register, offset
    \instruction \register, \offset(%rsp)
.endm
.macro restore instruction, register, offset
    \instruction \offset(%rsp), \register
.endm
.macro function name
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 4
\name:
.endm

    .text
function ky_hook_entry
    .cfi_startproc
    sub $SIZE, %rsp
    .cfi_adjust_cfa_offset SIZE
    move_registers save
    mov %r11, %rdi
    mov %rsp, %rsi
    call ky_hook_enter
    mov %rax, %r11
    move_registers restore
    test %r11, %r11
    jnz 1f
    mov TARGET(%rsp), %r11
    .cfi_remember_state
    add $SIZE, %rsp
    .cfi_adjust_cfa_offset -SIZE
    jmp *%r11
    .cfi_restore_state

    /* To see the function return, call it from the very slot of the caller's return address, which
     * waits in the ky_pending that rbx points to. The unwind rules say so, for exceptions and
     * debuggers; they put this frame 8 bytes higher so that it is not taken for the caller's. */
1:  mov %rbx, 8(%r11)
    mov %r11, %rbx
    .cfi_escape 0x10, 3, 2, 0x73, 8 /* rbx is saved at rbx + 8 */
    mov SIZE(%rsp), %r11
    mov %r11, 0(%rbx)
    mov TARGET(%rsp), %r11
    add $SIZE + 8, %rsp
    .cfi_def_cfa_offset 8
    .cfi_escape 0x14, 7, 1           /* the caller's rsp is 8 below the frame's address */
    .cfi_escape 0x10, 16, 2, 0x73, 0 /* the return address is saved at rbx + 0 */
    call *%r11
    sub $SIZE + 8, %rsp
    .cfi_def_cfa_offset SIZE + 16
    move_results save
    mov 0(%rbx), %r11
    mov %r11, SIZE(%rsp)
    mov %rbx, %rdi
    mov 8(%rbx), %rbx
    .cfi_def_cfa_offset SIZE + 8
    .cfi_restore 3
    .cfi_restore 7
    .cfi_offset 16, -8
    mov %rsp, %rsi
    call ky_hook_leave
    move_results restore
    add $SIZE, %rsp
    .cfi_def_cfa_offset 8
function ky_hook_return
    ret
    .cfi_endproc

/* ky_hook_saving_vectors(function, first, second, has_xsave) */
function ky_hook_saving_vectors
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    push %rcx
    sub $4096, %rsp
    and $-64, %rsp
    mov %rdi, %r11
    mov %rsi, %rdi
    mov %rdx, %rsi
    test %ecx, %ecx
    jz 1f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7 /* the area's header must start as zeros */
    movq $0, 512+8*\n(%rsp)
    .endr
    mov $0xe6, %eax /* SSE, AVX and AVX-512 */
    xor %edx, %edx
    xsave (%rsp)
1:  call *%r11
    cmpl $0, -8(%rbp)
    je 2f
    mov $0xe6, %eax
    xor %edx, %edx
    xrstor (%rsp)
2:  leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc

    .section .note.GNU-stack, "", @progbits
