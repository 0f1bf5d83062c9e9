#define _GNU_SOURCE
#include "blocks.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../core/extent.h"

enum { MAX_BLOCKS = 1024, MAX_DEPTH = 32, MAX_TEXT_BYTES = 1 << 20, MAX_VALUE_BYTES = 1 << 16 };
enum { MAX_TAIL_BYTES = 16 << 20 };
enum { POPULATE_READ = 22 }; /* MADV_POPULATE_READ, from Linux 5.14 */

/* The kernel reads the signal set before it rejects the operation. */
static int is_page_readable(uintptr_t page) {
    return page && !(syscall(SYS_rt_sigprocmask, -1, page, NULL, sizeof(uint64_t)) && errno == EFAULT);
}

int ky_is_readable(const void *data, size_t size) {
    uintptr_t first = (uintptr_t)data & -(uintptr_t)KY_PAGE, end;
    if (!size) return 1;
    if (__builtin_add_overflow((uintptr_t)data, size, &end)) return 0;
    if (size > 8 * KY_PAGE && madvise((void *)first, end - first, POPULATE_READ) == 0) return 1;
    for (uintptr_t page = first; page < end; page += KY_PAGE)
        if (!is_page_readable(page)) return 0;
    return 1;
}

int64_t ky_text_length(const char *text) {
    for (const char *at = text; at - text < MAX_TEXT_BYTES && ky_is_readable(at, 1);) {
        size_t rest = KY_PAGE - (uintptr_t)at % KY_PAGE, length = strnlen(at, rest);
        if (length < rest) return at + length - text;
        at += rest;
    }
    return -1;
}

typedef struct {
    ky_blocks *blocks;
    size_t parameter;
    int depth, with_text;
    char path[KY_PATH_BYTES];
} walk;

static void add_gap(walk *state, int is_written, const char *why) {
    if (state->blocks->gaps.size < KY_PAGE) ky_text_format(&state->blocks->gaps, "%s %s\n", state->path, why);
    state->blocks->has_written_gap |= is_written;
}

/* Gives one struct the room that its flexible member takes, or returns why that cannot be done. */
static const char *measure_tail(ky_reach *block) {
    const ky_member *last = block->item->count ? &block->item->members[block->item->count - 1] : NULL;
    if (!last || last->type->kind != KY_ITEMS || last->type->count) return NULL;
    if (last->rank != 1 || !last->type->item->spelling)
        return "ends in a flexible member that is no flat array with a KY_SIZE";
    int64_t length = ky_is_readable(block->data, block->item->size)
                         ? ky_extent_follow(*last->extents, block->data, ky_is_readable)
                         : -1;
    block->tail = *last->type, block->whole = *block->item;
    block->tail.count = (size_t)length;
    if (length < 0 || __builtin_mul_overflow(block->tail.count, block->tail.item->size, &block->tail.size) ||
        block->tail.size > MAX_TAIL_BYTES)
        return "has a flexible member whose extent is negative, cannot be read or is over 16 MiB";
    if (last->offset + block->tail.size > block->whole.size) block->whole.size = last->offset + block->tail.size;
    block->whole.tail = &block->tail, block->item = &block->whole;
    return NULL;
}

static void find_lines(ky_reach *block, int which, const void *frame) {
    ky_lines *lines = &block->lines[which];
    *lines = ky_all_of(block->count);
    for (int i = 0; block->use && i < KY_LINES_NUMBERS; i++) {
        if ((lines->numbers[i] = ky_extent_follow(block->use->programs[which][i], frame, ky_is_readable)) >= 0)
            continue;
        *lines = (ky_lines){0};
        break;
    }
}

void ky_blocks_find_kept(ky_blocks *blocks, const void *frame) {
    for (size_t i = 0; i < blocks->count; i++) find_lines(&blocks->all[i], KY_KEPT, frame);
}

/* A gap is not even probed, as a fault there may be the program's business. */
int ky_block_is_readable(const ky_reach *block, int which) {
    const char *known = NULL; /* all that is asked about before this has been found readable */
    for (ky_runs runs = ky_block_runs(block, which); ky_runs_next(&runs);) {
        const char *end = block->data + runs.at + runs.size;
        if (known && end <= known) continue;
        if (!ky_is_readable(block->data + runs.at, runs.size)) return 0;
        known = end + -(uintptr_t)end % KY_PAGE;
    }
    return 1;
}

/* Fills in the shape and size, or returns why that cannot be done. */
static const char *measure(ky_reach *block, const ky_member *member, const char *holder) {
    int has_extents = member && (member->extents || member->shape);
    block->is_single = !has_extents && block->item->kind == KY_STRUCT;
    if (!has_extents && !block->is_single) return "is a pointer without an extent; give it one with --signature";
    const char *problem = block->is_single ? measure_tail(block) : NULL;
    if (problem) return problem;
    block->rank = has_extents ? member->rank : 0;
    block->count = 1;
    int64_t bound = (int64_t)block->item->size; /* which NumPy has for an empty array too */
    for (size_t i = 0; i < block->rank; i++) {
        int64_t length =
            member->shape ? member->shape[i] : ky_extent_follow(member->extents[i], holder, ky_is_readable);
        if (length < 0 || __builtin_mul_overflow(bound, length ? length : 1, &bound))
            return "has an extent that is negative, overflows or cannot be read";
        block->shape[i] = length;
        block->count *= (size_t)length;
    }
    block->size = block->count * block->item->size;
    block->use = member ? member->use : NULL;
    find_lines(block, KY_TOUCHED, holder);
    find_lines(block, KY_READ, holder);
    if (!ky_block_is_readable(block, KY_READ))
        return "is not readable for the whole of its extent; check the signature";
    block->is_array = !block->is_single && block->item->spelling;
    return !block->is_array && block->size - block->tail.size > MAX_VALUE_BYTES
               ? "has over 64 KiB of structs or pointers"
               : NULL;
}

static void visit(walk *state, const ky_type *type, const char *at, const ky_member *member, const char *holder);

static void visit_part(walk *state, const ky_type *type, const char *at, const ky_member *member, const char *holder,
                       size_t index) {
    size_t length = strlen(state->path), room = sizeof state->path - length;
    int added = member ? snprintf(state->path + length, room, ".%s", member->name)
                       : snprintf(state->path + length, room, "[%zu]", index);
    if ((size_t)added >= room || state->depth == MAX_DEPTH) {
        state->path[length] = '\0';
        add_gap(state, 1, "is nested too deeply");
        return;
    }
    state->depth++;
    visit(state, type, at, member, holder);
    state->depth--;
    state->path[length] = '\0';
}

static void follow(walk *state, const ky_type *type, const char *at, const ky_member *member, const char *holder) {
    ky_blocks *blocks = state->blocks;
    ky_reach *block = blocks->all ? &blocks->all[blocks->count] : NULL;
    if (!block || blocks->count == MAX_BLOCKS) {
        add_gap(state, 1, "is past the limit of 1024 pointers");
        return;
    }
    *block = (ky_reach){.location = at,
                        .data = ky_pointer_at(at),
                        .item = type->item,
                        .parameter = state->parameter,
                        .is_written = type->is_written,
                        .is_fortran = member && member->is_fortran,
                        .is_out = member && member->is_out && type->item->spelling};
    const char *problem = measure(block, member, holder);
    if (problem) {
        add_gap(state, type->is_written, problem);
        return;
    }
    strcpy(block->path, state->path);
    blocks->count++;
    if (block->is_single) visit(state, block->item, block->data, NULL, NULL);
    for (size_t i = 0; !block->is_single && !block->is_array && i < block->count; i++)
        visit_part(state, block->item, block->data + i * block->item->size, NULL, NULL, i);
}

static void visit_text(walk *state, const char *at) {
    static const ky_type BYTE = {.kind = KY_NUMBER, .dtype = {'u', 1}, .spelling = "uint8", .size = 1};
    int64_t size = ky_text_length(ky_pointer_at(at)) + 1;
    if (!size) add_gap(state, 0, "is not a readable string of under 1 MiB");
    else if (state->with_text)
        follow(state, &(ky_type){.item = &BYTE}, at, &(ky_member){.rank = 1, .shape = &size}, NULL);
}

/* `member` is how `holder` declares the value, if it is directly a member. */
static void visit(walk *state, const ky_type *type, const char *at, const ky_member *member, const char *holder) {
    if (type->spelling) return;
    if (type->kind == KY_STRUCT) {
        for (const ky_member *it = type->members; it < type->members + type->count; it++)
            visit_part(state, it->type, at + it->offset, it, at, 0);
    } else if (type->kind == KY_ITEMS) {
        for (size_t i = 0; i < type->count; i++)
            visit_part(state, type->item, at + i * type->item->size, NULL, NULL, i);
    } else if (type->kind == KY_NOTHING || !ky_pointer_at(at)) {
        return;
    } else if (type->kind == KY_POINTER) {
        follow(state, type, at, member, holder);
    } else if (type->kind == KY_OPAQUE) {
        add_gap(state, type->is_written, "points to code, or to data of an unknown type");
    } else {
        visit_text(state, at);
    }
}

void ky_blocks_find(ky_blocks *blocks, const ky_invocation *call, int with_text) {
    *blocks = (ky_blocks){0};
    blocks->all = ky_text_extend(&blocks->memory, MAX_BLOCKS * sizeof(ky_reach));
    walk state = {.blocks = blocks, .with_text = with_text};
    const char *frame = (const char *)call->frame;
    for (; state.parameter < call->parameters->count; state.parameter++) {
        const ky_member *parameter = &call->parameters->members[state.parameter];
        snprintf(state.path, sizeof state.path, "%s", parameter->name);
        visit(&state, parameter->type, frame + parameter->offset, parameter, frame);
    }
}

void ky_blocks_free(ky_blocks *blocks) {
    ky_text_free(&blocks->gaps);
    ky_text_free(&blocks->memory);
}
