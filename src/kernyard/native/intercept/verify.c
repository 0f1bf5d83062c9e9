/* --verify: runs the original on a copy of all that the arguments reach, and compares afterwards. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xmmintrin.h>

#include "blocks.h"

enum { ALIGNMENT = 64, MASK_ALL_EXCEPTIONS = 0x1f80 };

/* The range of a block together with all that overlap it, directly or through others. */
static ky_reach span_of(const ky_blocks *blocks, const ky_reach *block) {
    ky_reach span = {.data = block->data, .size = block->size};
    for (size_t size = SIZE_MAX; size != span.size;) {
        size = span.size;
        for (const ky_reach *other = blocks->all; other < blocks->all + blocks->count; other++) {
            if (!ky_reaches_overlap(&span, other)) continue;
            char *end = span.data + span.size, *other_end = other->data + other->size;
            if (other->data < span.data) span.data = other->data;
            span.size = (size_t)((end > other_end ? end : other_end) - span.data);
        }
    }
    return span;
}

/* Copies keep their address modulo ALIGNMENT, which kernels may rely on. */
static char *copy_to(char **free_space, const char *data, size_t size) {
    char *copy = *free_space + ((uintptr_t)data - (uintptr_t)*free_space) % ALIGNMENT;
    *free_space = copy + size;
    return memcpy(copy, data, size);
}

/* Where the copy of a pointer lies. */
static char *copy_of_location(const ky_reference *reference, const ky_invocation *call, const char *location) {
    for (size_t i = 0; i < reference->blocks.count; i++) {
        const ky_reach *holder = &reference->blocks.all[i];
        if ((size_t)(location - holder->data) < holder->size) return reference->copies[i] + (location - holder->data);
    }
    return (char *)reference->frame + (location - (const char *)call->frame);
}

static int make_copies(ky_reference *reference, const ky_invocation *call) {
    const ky_blocks *blocks = &reference->blocks;
    size_t count = blocks->count, frame_size = call->slot_count * sizeof(ky_slot);
    size_t total = 2 * count * sizeof(char *) + frame_size + ALIGNMENT;
    for (size_t i = 0; i < count; i++) total += (blocks->all[i].size + ALIGNMENT) << blocks->all[i].is_written;
    if (!(reference->copies = ky_text_extend(&reference->memory, total))) return 0;
    memset(reference->copies, 0, 2 * count * sizeof(char *));
    reference->before = reference->copies + count;
    char *free_space = (char *)(reference->before + count);
    reference->frame = (ky_slot *)(void *)copy_to(&free_space, (const char *)call->frame, frame_size);
    for (size_t i = 0; i < count; i++) {
        const ky_reach *block = &blocks->all[i];
        if (block->is_written) reference->before[i] = copy_to(&free_space, block->data, block->size);
        if (reference->copies[i]) continue;
        ky_reach span = span_of(blocks, block);
        char *copy = copy_to(&free_space, span.data, span.size);
        for (size_t j = i; j < count; j++)
            if (j == i || ky_reaches_overlap(&span, &blocks->all[j]))
                reference->copies[j] = copy + (blocks->all[j].data - span.data);
    }
    for (size_t i = 0; i < count; i++)
        memcpy(copy_of_location(reference, call, blocks->all[i].location), &reference->copies[i], sizeof(char *));
    return 1;
}

int ky_reference_run(ky_reference *reference, const ky_invocation *call, const ky_registers *registers) {
    const ky_site *site = call->site;
    *reference = (ky_reference){0};
    ky_blocks_find(&reference->blocks, call);
    if (reference->blocks.has_written_gap) {
        const char *gaps = ky_text_string(&reference->blocks.gaps);
        ky_run_note("error", "%s cannot be verified: %.*s", site->kernel.name, (int)strcspn(gaps, "\n"), gaps);
        return 0;
    }
    if (!make_copies(reference, call)) {
        ky_run_note("error", "%s cannot be verified: there is no memory for copies of its arrays", site->kernel.name);
        return 0;
    }
    if (!site->is_tvm) {
        site->watched->known->thunk(site->original, reference->frame);
    } else if (ky_tvm_call_original(call, registers, reference->frame) != 0) {
        ky_run_note("error", "%s cannot be verified: the original failed", site->kernel.name);
        return 0;
    }
    return 1;
}

typedef struct {
    const ky_invocation *call;
    const char *expected, *actual, *before;
    size_t count, stride, rank;
    const int64_t *shape;
} comparison;

/* Compares the part of each item that lies at `offset`. Pointers are passed over. */
static int differs(const comparison *items, const ky_type *type, size_t offset, const char *path) {
    char part[KY_PATH_BYTES];
    int found = 0;
    if (type->kind == KY_NUMBER) {
        ky_operands operands = {type->dtype,
                                items->count,
                                items->stride,
                                items->expected + offset,
                                items->actual + offset,
                                items->before ? items->before + offset : NULL,
                                NULL};
        return ky_run_differs(&items->call->site->kernel, items->call->id, path, &operands, items->rank, items->shape);
    }
    if (type->kind == KY_ITEMS && !items->rank && type->item->kind == KY_NUMBER) {
        comparison inner = *items;
        int64_t length = (int64_t)type->count;
        inner.count = type->count, inner.stride = type->item->size, inner.rank = 1, inner.shape = &length;
        return differs(&inner, type->item, offset, path);
    }
    for (size_t i = 0; type->kind == KY_STRUCT && i < type->count; i++) {
        snprintf(part, sizeof part, "%.130s.%.60s", path, type->members[i].name);
        found |= differs(items, type->members[i].type, offset + type->members[i].offset, part);
    }
    for (size_t i = 0; type->kind == KY_ITEMS && i < type->count && !found; i++) {
        snprintf(part, sizeof part, "%.170s[%zu]", path, i);
        found |= differs(items, type->item, offset + i * type->item->size, part);
    }
    return found;
}

void ky_reference_compare(const ky_reference *reference, const ky_invocation *call) {
    unsigned flags = _mm_getcsr(); /* programs such as NumPy look at them after a kernel */
    _mm_setcsr(MASK_ALL_EXCEPTIONS);
    comparison result = {
        call, (const char *)reference->frame, (const char *)call->frame, NULL, 1, call->result->size, 0, NULL};
    int found = differs(&result, call->result, call->result_offset, "result");
    for (size_t i = 0; i < reference->blocks.count; i++) {
        const ky_reach *block = &reference->blocks.all[i];
        comparison items = {call,         reference->copies[i], block->data, reference->before[i],
                            block->count, block->item->size,    block->rank, block->shape};
        found |= differs(&items, block->item, 0, block->path);
    }
    ky_run_verified(&call->site->kernel, found);
    _mm_setcsr(flags);
}

void ky_reference_free(ky_reference *reference) {
    ky_blocks_free(&reference->blocks);
    ky_text_free(&reference->memory);
}
