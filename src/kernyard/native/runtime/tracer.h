/* What tracer.c needs to know about a block of Thumb or RV32 code. */
#ifndef KY_TRACER_H
#define KY_TRACER_H

#include <stddef.h>
#include <stdint.h>

typedef struct ky_code {
    const uint8_t *bytes;
    uint32_t address, size;
} ky_code;

typedef struct ky_block_summary {
    uint32_t instructions;
    uint32_t depth;  /* how far it lowers the stack pointer, where its instructions tell */
    int moves_stack; /* whether it also does so by an amount that they do not */
} ky_block_summary;

/* The block must lie in `memory`, which may also hold its literals. */
ky_block_summary ky_summarize_block(const ky_code *memory, int is_thumb, uint32_t address, uint32_t size);

#endif
