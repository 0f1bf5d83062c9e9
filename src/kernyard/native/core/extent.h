/* Evaluates extents. signature/extent.py compiles them and holds the same opcodes. */
#ifndef KY_EXTENT_H
#define KY_EXTENT_H

#include "abi.h"

#define KY_EXTENT_STACK 40

/* A program is a sequence of int64 words for a stack machine. A width is a size in bytes,
 * negative for a signed value. */
enum {
    KY_OP_END,      /* the top of the stack is the result */
    KY_OP_CONSTANT, /* value */
    KY_OP_FRAME,    /* byte offset, width: push that integer of the frame */
    KY_OP_LOAD,     /* byte offset, width: replace an address by the integer it points to */
    KY_OP_JUMP,     /* words to skip */
    KY_OP_JUMP_IF_ZERO,
    KY_OP_ADD,
    KY_OP_SUBTRACT,
    KY_OP_MULTIPLY,
    KY_OP_DIVIDE,
    KY_OP_REMAINDER,
    KY_OP_SHIFT_LEFT,
    KY_OP_SHIFT_RIGHT,
    KY_OP_AND,
    KY_OP_OR,
    KY_OP_XOR,
    KY_OP_LESS,
    KY_OP_LESS_EQUAL,
    KY_OP_GREATER,
    KY_OP_GREATER_EQUAL,
    KY_OP_EQUAL,
    KY_OP_NOT_EQUAL,
    KY_OP_MIN,
    KY_OP_MAX,
    KY_OP_SCALE, /* a multiplication that fails on a negative factor: sizes from extents */
};

static inline int ky_extent_read(const void *from, int64_t width, int64_t *value) {
#define KY_READ(type)                         \
    {                                         \
        type v;                               \
        __builtin_memcpy(&v, from, sizeof v); \
        *value = (int64_t)v;                  \
    }
    switch (width) {
    case -1: KY_READ(int8_t) return 1;
    case -2: KY_READ(int16_t) return 1;
    case -4: KY_READ(int32_t) return 1;
    case -8: KY_READ(int64_t) return 1;
    case 1: KY_READ(uint8_t) return 1;
    case 2: KY_READ(uint16_t) return 1;
    case 4: KY_READ(uint32_t) return 1;
    case 8: KY_READ(uint64_t) return *value >= 0;
    }
#undef KY_READ
    return 0;
}

static inline int ky_extent_apply(int64_t op, int64_t a, int64_t b, int64_t *value) {
    switch (op) {
    case KY_OP_ADD: return !__builtin_add_overflow(a, b, value);
    case KY_OP_SUBTRACT: return !__builtin_sub_overflow(a, b, value);
    case KY_OP_MULTIPLY: return !__builtin_mul_overflow(a, b, value);
    case KY_OP_SCALE: return a >= 0 && b >= 0 && !__builtin_mul_overflow(a, b, value);
    case KY_OP_DIVIDE:
    case KY_OP_REMAINDER:
        if (b == 0 || (a == INT64_MIN && b == -1)) return 0;
        *value = op == KY_OP_DIVIDE ? a / b : a % b;
        return 1;
    case KY_OP_SHIFT_LEFT: return b >= 0 && b < 63 && !__builtin_mul_overflow(a, (int64_t)1 << b, value);
    case KY_OP_SHIFT_RIGHT:
        if (b < 0 || b >= 63) return 0;
        *value = a >> b;
        return 1;
    case KY_OP_AND: *value = a & b; return 1;
    case KY_OP_OR: *value = a | b; return 1;
    case KY_OP_XOR: *value = a ^ b; return 1;
    case KY_OP_LESS: *value = a < b; return 1;
    case KY_OP_LESS_EQUAL: *value = a <= b; return 1;
    case KY_OP_GREATER: *value = a > b; return 1;
    case KY_OP_GREATER_EQUAL: *value = a >= b; return 1;
    case KY_OP_EQUAL: *value = a == b; return 1;
    case KY_OP_NOT_EQUAL: *value = a != b; return 1;
    case KY_OP_MIN: *value = a < b ? a : b; return 1;
    case KY_OP_MAX: *value = a > b ? a : b; return 1;
    }
    return 0;
}

/* Returns the extent, or -1 if it is negative, overflows, divides by zero or follows NULL.
 * The program is trusted. KY_OP_LOAD follows the frame's pointers, if `is_readable` is NULL
 * or allows it. */
static inline int64_t ky_extent_follow(const int64_t *program, const void *frame,
                                       int (*is_readable)(const void *, size_t)) {
    int64_t stack[KY_EXTENT_STACK];
    int64_t top = 0; /* the top of the stack is kept apart from the rest */
    int depth = 0;
    for (;;) {
        int64_t op = *program++;
        switch (op) {
        case KY_OP_END: return top < 0 ? -1 : top;
        case KY_OP_CONSTANT:
            stack[depth++] = top;
            top = *program++;
            break;
        case KY_OP_FRAME:
            stack[depth++] = top;
            if (!ky_extent_read((const char *)frame + program[0], program[1], &top)) return -1;
            program += 2;
            break;
        case KY_OP_LOAD:
            if (is_readable && !is_readable((const char *)(uintptr_t)top + program[0],
                                            (size_t)(program[1] < 0 ? -program[1] : program[1])))
                return -1;
            if (!top || !ky_extent_read((const char *)(uintptr_t)top + program[0], program[1], &top)) return -1;
            program += 2;
            break;
        case KY_OP_JUMP: program += 1 + *program; break;
        case KY_OP_JUMP_IF_ZERO:
            if (!depth) return -1;
            program += 1 + (top ? 0 : *program);
            top = stack[--depth];
            break;
        default:
            if (!depth || !ky_extent_apply(op, stack[--depth], top, &top)) return -1;
        }
    }
}

/* Its extent if that is a plain number, and else -1. */
static inline int64_t ky_extent_constant(const int64_t *program) {
    return program[0] == KY_OP_CONSTANT && program[2] == KY_OP_END ? program[1] : -1;
}

/* For a frame whose pointers are known to be good. */
static inline int64_t ky_extent_evaluate(const int64_t *program, const void *frame) {
    int64_t constant = ky_extent_constant(program);
    return constant >= 0 ? constant : ky_extent_follow(program, frame, NULL);
}

#endif
