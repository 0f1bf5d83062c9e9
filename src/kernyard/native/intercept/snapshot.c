/* Turns a call's arguments into a launch of the capture. */
#define _GNU_SOURCE
#include <string.h>

#include "blocks.h"

enum { MAX_DEPTH = 40 };

static ky_array array_of(const ky_reach *block) {
    return (ky_array){block->path, block->item->spelling,  block->rank,      block->shape, block->size,
                      0,           (uintptr_t)block->data, block->is_fortran};
}

static void add_value(ky_text *to, ky_blocks *blocks, const ky_type *type, const char *at, int depth);

static void add_list(ky_text *to, ky_blocks *blocks, const ky_type *item, const char *at, size_t count, int depth) {
    ky_text_append(to, "[", 1);
    for (size_t i = 0; i < count; i++) {
        ky_text_separate(to);
        add_value(to, blocks, item, at + i * item->size, depth + 1);
    }
    ky_text_append(to, "]", 1);
}

static void add_struct(ky_text *to, ky_blocks *blocks, const ky_type *type, const char *at, int depth) {
    ky_text_format(to, "{\"struct\":{");
    for (const ky_member *member = type->members; member < type->members + type->count; member++) {
        ky_text_key(to, member->name);
        add_value(to, blocks, ky_member_type(type, (size_t)(member - type->members)), at + member->offset, depth + 1);
    }
    ky_text_format(to, "}}");
}

/* Each block is taken once, in the order in which they were found, so structs that point to each other end. */
static const ky_reach *take_block(ky_blocks *blocks, const char *location) {
    for (ky_reach *block = blocks->all; block < blocks->all + blocks->count; block++) {
        if (block->is_taken || block->location != location || block->data != ky_pointer_at(location)) continue;
        block->is_taken = 1;
        return block;
    }
    return NULL;
}

static void add_pointer(ky_text *to, ky_blocks *blocks, const ky_type *type, const char *at, int depth) {
    const char *data = ky_pointer_at(at);
    const ky_reach *block = type->kind == KY_POINTER && depth < MAX_DEPTH ? take_block(blocks, at) : NULL;
    int64_t length = data && type->kind == KY_TEXT ? ky_text_length(data) : -1;
    if (!data) ky_text_format(to, "null");
    else if (length >= 0) ky_text_quote(to, data, (size_t)length);
    else if (!block) ky_text_format(to, "{\"opaque\":\"pointer %p\"}", (const void *)data);
    else if (block->is_array) ky_value_array(to, block->path);
    else if (block->is_out && !blocks->has_returned) ky_text_format(to, "{\"struct\":{}}");
    else if (block->is_single) add_struct(to, blocks, block->item, data, depth);
    else add_list(to, blocks, block->item, data, block->count, depth);
}

static void add_value(ky_text *to, ky_blocks *blocks, const ky_type *type, const char *at, int depth) {
    if (type->kind == KY_NOTHING) ky_text_format(to, "null");
    else if (type->kind == KY_NUMBER)
        ky_value_number(to, type->dtype, type->width ? ky_widen(type, at, (char[16]){0}) : at);
    else if (type->kind == KY_STRUCT) add_struct(to, blocks, type, at, depth);
    else if (type->kind != KY_ITEMS) add_pointer(to, blocks, type, at, depth);
    else if (type->item->kind == KY_NUMBER && type->count)
        ky_value_bytes(to, type->item->spelling, type->count, at, type->size);
    else add_list(to, blocks, type->item, at, type->count, depth);
}

static void add_parameter(ky_text *to, ky_snapshot *snapshot, size_t index) {
    for (size_t i = 0; i < snapshot->blocks.count; i++)
        snapshot->blocks.all[i].is_taken = snapshot->blocks.all[i].parameter != index;
    const ky_member *parameter = &snapshot->call.parameters->members[index];
    ky_text_key(to, parameter->name);
    add_value(to, &snapshot->blocks, parameter->type, (const char *)snapshot->call.frame + parameter->offset, 0);
}

static void add_gaps(ky_snapshot *snapshot) {
    const ky_blocks *blocks = &snapshot->blocks;
    if (snapshot->call.strided)
        ky_record_incomplete(&snapshot->record, "%s has gaps between its rows, columns or elements",
                             snapshot->call.strided);
    for (const char *line = ky_text_string(&blocks->gaps), *end; (end = strchr(line, '\n')); line = end + 1)
        ky_record_incomplete(&snapshot->record, "%.*s", (int)(end - line), line);
    for (const ky_reach *a = blocks->all; a < blocks->all + blocks->count; a++) {
        for (const ky_reach *b = blocks->all; !a->is_array && b < blocks->all + blocks->count; b++) {
            if (a == b || !(a->is_written || b->is_written) || !ky_spans_meet(ky_span_of(a), ky_span_of(b))) continue;
            ky_record_incomplete(&snapshot->record, "%s overlaps %s, which a capture keeps only for arrays", a->path,
                                 b->path);
            return;
        }
    }
}

static size_t size_of(const ky_reach *block, int which) { return ky_runs_size(ky_block_runs(block, which)); }

static int is_stored_before(const ky_reach *block) {
    return !block->is_out && (!block->use || size_of(block, KY_READ));
}

static int is_stored_after(const ky_reach *block) {
    return block->is_written && block->location && (!block->use || size_of(block, KY_KEPT));
}

/* The bytes of the array that are KY_READ or KY_KEPT, if those are not all; or else 0. */
static size_t packed_size(const ky_reach *block, int which) {
    size_t size = block->use && (which == KY_READ || is_stored_after(block)) ? size_of(block, which) : 0;
    return size < block->size ? size : 0;
}

/* Writes the record with the arrays that have gaps, of which no byte is read. */
static void write_with_packed(ky_snapshot *snapshot, int which, int has_arrays) {
    const ky_blocks *blocks = &snapshot->blocks;
    ky_text memory = {0};
    size_t total = 0;
    for (size_t i = 0; has_arrays && i < blocks->count; i++) total += packed_size(&blocks->all[i], which);
    char *to = total ? ky_text_extend(&memory, total) : NULL;
    snapshot->record.packed.failed |= memory.failed;
    for (const ky_reach *block = blocks->all; to && block < blocks->all + blocks->count; block++) {
        size_t size = packed_size(block, which);
        if (!size) continue;
        ky_array array = array_of(block);
        ky_record_packed(&snapshot->record, which == KY_READ ? "in" : "out", &array, block->lines[which], to, size);
        for (ky_runs runs = ky_block_runs(block, which); ky_runs_next(&runs); to += runs.size)
            memcpy(to, block->data + runs.at, runs.size);
    }
    ky_record_write(&snapshot->record, which == KY_KEPT);
    ky_text_free(&memory);
}

int ky_snapshot_start(ky_snapshot *snapshot) {
    const ky_invocation *call = &snapshot->call;
    ky_site *site = call->site;
    ky_blocks *blocks = &snapshot->blocks;
    ky_record *record = &snapshot->record;
    ky_blocks_find(blocks, call, 0);
    uint64_t bytes = 0;
    for (size_t i = 0; i < blocks->count; i++)
        bytes += size_of(&blocks->all[i], KY_READ) * !blocks->all[i].is_out +
                 size_of(&blocks->all[i], KY_TOUCHED) * (size_t)blocks->all[i].is_written;
    if (!ky_record_begin(record, &site->kernel, call->id, "host", call->prototype, bytes)) {
        ky_blocks_free(blocks);
        return 0;
    }
    record->float_mode = snapshot->float_mode;
    snapshot->earlier = (ky_text){0};
    add_gaps(snapshot);
    if (!site->is_tvm) ky_text_format(&record->details, "%s", site->known->details);
    ky_site_record(site, record);
    for (size_t i = 0; i < call->parameters->count; i++) add_parameter(&record->inputs, snapshot, i);
    for (const ky_reach *block = blocks->all; block < blocks->all + blocks->count; block++) {
        ky_array array = array_of(block);
        int is_whole = is_stored_before(block) && !packed_size(block, KY_READ);
        if (block->is_array) ky_record_array_before(record, &array, is_whole ? block->data : NULL);
        if (block->is_array && block->is_out) ky_text_append(&snapshot->earlier, block->data, block->size);
    }
    write_with_packed(snapshot, KY_READ, 1);
    return 1;
}

/* Follows a member in each struct that it meets, up to a NULL, and counts what is the same there. */
static size_t count_same(const ky_type *type, const ky_member *const *route, const char *was, const char *now) {
    if (type->kind == KY_STRUCT && *route)
        return count_same((*route)->type, route + 1, was + (*route)->offset, now + (*route)->offset);
    if (type->kind != KY_ITEMS) return (size_t)ky_is_same(was, now, type->size);
    size_t count = 0, step = type->item->size;
    int is_whole = !*route && type->item->kind != KY_ITEMS;
    for (size_t i = 0; i < type->count; i++, was += step, now += step)
        count += is_whole ? (size_t)ky_is_same(was, now, step) : count_same(type->item, route, was, now);
    return count;
}

/* For the array itself, and then for each number within its structs. `type` is at the end of the route. */
static void add_unchanged(ky_text *to, const ky_reach *block, const char *was, const ky_type *type,
                          const ky_member **route, size_t depth) {
    while (type->kind == KY_ITEMS) type = type->item;
    route[depth] = NULL;
    if (!depth || (type->kind == KY_NUMBER && !type->width)) {
        ky_type all = {.kind = KY_ITEMS, .item = block->item, .count = block->size / block->item->size};
        ky_text path = {0};
        ky_text_format(&path, "%s", block->path);
        for (size_t i = 0; i < depth; i++) ky_text_format(&path, ".%s", route[i]->name);
        ky_text_key(to, ky_text_string(&path));
        ky_text_format(to, "%zu", block->location ? count_same(&all, route, was, block->data) : 0);
        ky_text_free(&path);
    }
    for (size_t i = 0; type->kind == KY_STRUCT && depth < MAX_DEPTH && i < type->count; i++) {
        route[depth] = &type->members[i];
        add_unchanged(to, block, was, type->members[i].type, route, depth + 1);
    }
}

/* Replay then knows how many elements the kernel may leave unwritten. */
static void count_unchanged(ky_snapshot *snapshot) {
    const char *earlier = snapshot->earlier.data;
    const ky_member *route[MAX_DEPTH + 1];
    const ky_blocks *blocks = &snapshot->blocks;
    for (const ky_reach *block = blocks->all; !snapshot->earlier.failed && block < blocks->all + blocks->count;
         block++) {
        if (!block->is_array || !block->is_out) continue;
        add_unchanged(&snapshot->record.unchanged, block, earlier, block->item, route, 0);
        earlier += block->size;
    }
}

static void add_outputs(ky_snapshot *snapshot) {
    const ky_invocation *call = &snapshot->call;
    ky_blocks *blocks = &snapshot->blocks;
    ky_blocks_find_kept(blocks, call->frame);
    for (ky_reach *block = blocks->all; block < blocks->all + blocks->count; block++)
        if ((block->is_written || !block->is_array) && !ky_block_is_readable(block, KY_KEPT))
            block->location = NULL; /* the kernel has freed it */
    blocks->has_returned = 1;
    count_unchanged(snapshot);
    size_t added = SIZE_MAX;
    for (const ky_reach *block = blocks->all; block < blocks->all + blocks->count; block++) {
        if (!is_stored_after(block)) continue;
        ky_array array = array_of(block);
        if (block->is_array && !packed_size(block, KY_KEPT))
            ky_record_array_after(&snapshot->record, &array, block->data);
        if (block->parameter != added) add_parameter(&snapshot->record.outputs, snapshot, added = block->parameter);
    }
    add_value(&snapshot->record.result, blocks, call->result, (const char *)call->frame + call->result_offset, 0);
}

void ky_snapshot_finish(ky_snapshot *snapshot, const char *error, uint64_t nanoseconds) {
    if (error) ky_text_format(&snapshot->record.error, "%s", error);
    else add_outputs(snapshot);
    snapshot->record.nanoseconds = nanoseconds;
    write_with_packed(snapshot, KY_KEPT, !error);
    ky_record_end(&snapshot->record);
    ky_blocks_free(&snapshot->blocks);
    ky_text_free(&snapshot->earlier);
}
