#include "verify.h"

#include <string.h>
#include <xmmintrin.h>

#include "../core/float_mode.h"
#include "../hosted/linux.h"

enum { MASK_ALL_EXCEPTIONS = 0x1f80, POISON = 0xa5 };

static size_t whole_pages(size_t size) { return (size + KY_PAGE - 1) & -(size_t)KY_PAGE; }

/* The two kernels find other patterns in their margins, so results that depend on those differ. */
static ky_fenced copy_of_span(const ky_verification *v, size_t span, int copy) {
    size_t size = v->spans[span].size;
    return (ky_fenced){v->copies[copy] + v->places[span], size, ky_margin_for(size),
                       ky_pattern_for(2 * span + (size_t)copy)};
}

static size_t place_of(const ky_verification *v, size_t block) {
    return v->places[v->span_of[block]] + (size_t)(v->blocks.all[block].data - v->spans[v->span_of[block]].data);
}

/* Pointers */

typedef struct {
    const ky_verification *v;
    int copy, is_homeward;
} direction;

/* A pointer just past a span moves with it, unless another span starts there. */
static void move_pointer(direction way, char *location) {
    uintptr_t pointer = (uintptr_t)ky_pointer_at(location), moved = pointer;
    for (size_t i = 0; i < way.v->span_count; i++) {
        ky_fenced span = copy_of_span(way.v, i, way.copy);
        uintptr_t home = (uintptr_t)way.v->spans[i].data, away = (uintptr_t)span.data;
        uintptr_t offset = pointer - (way.is_homeward ? away : home);
        if (offset <= span.size) moved = (way.is_homeward ? home : away) + offset;
        if (offset < span.size) break;
    }
    memcpy(location, &moved, sizeof moved);
}

static void move_pointers(direction way, const ky_type *type, char *at, size_t count) {
    for (size_t i = 0; !type->spelling && i < count; i++, at += type->size) {
        if (ky_is_address(type)) move_pointer(way, at);
        else if (type->kind == KY_ITEMS) move_pointers(way, type->item, at, type->count);
        for (size_t j = 0; type->kind == KY_STRUCT && j < type->count; j++)
            move_pointers(way, type->members[j].type, at + type->members[j].offset, 1);
    }
}

/* Makes the pointers within a copy point into that copy, or back into the program's memory. */
static void move_all_pointers(direction way) {
    const ky_verification *v = way.v;
    char *frame = v->copies[way.copy];
    if (way.is_homeward) move_pointers(way, v->call.result, frame + v->call.result_offset, 1);
    else move_pointers(way, v->call.parameters, frame, 1);
    for (size_t i = 0; i < v->blocks.count; i++)
        move_pointers(way, v->blocks.all[i].item, frame + place_of(v, i), v->blocks.all[i].count);
}

/* Copies */

/* Spans keep their place within a page, since kernels may rely on their alignment. */
static size_t lay_out(ky_verification *v) {
    size_t size = v->call.slot_count * sizeof(ky_slot);
    for (uint32_t i = 0; i < v->blocks.count; i++) v->spans[i] = ky_span_of(&v->blocks.all[i]), v->spans[i].region = i;
    v->span_count = ky_merge_spans(v->spans, 0, (uint32_t)v->blocks.count, v->span_of);
    for (size_t i = 0; i < v->span_count; i++) {
        size_t margin = ky_margin_for(v->spans[i].size);
        v->places[i] = size + margin + ((uintptr_t)v->spans[i].data - size) % KY_PAGE;
        size = v->places[i] + v->spans[i].size + margin;
    }
    return whole_pages(size);
}

static void copy_runs(const ky_reach *block, int which, char *to, const char *from) {
    for (ky_runs runs = ky_block_runs(block, which); ky_runs_next(&runs);)
        memcpy(to + runs.at, from + runs.at, runs.size);
}

static void copy_all_runs(const ky_verification *v, int which, int to, int from) {
    for (size_t i = 0; i < v->blocks.count; i++)
        copy_runs(&v->blocks.all[i], which, v->copies[to] + place_of(v, i), v->copies[from] + place_of(v, i));
}

static void copy_spans(const ky_verification *v, int to, int from) {
    for (size_t i = 0; i < v->span_count; i++)
        memcpy(copy_of_span(v, i, to).data, copy_of_span(v, i, from).data, v->spans[i].size);
}

static ky_dtype part_of(const ky_type *item) {
    if (item->kind != KY_NUMBER) return (ky_dtype){'u', 1};
    return item->dtype.kind == 'c' ? (ky_dtype){'f', (uint8_t)(item->size / 2)} : item->dtype;
}

/* As in verdicts/poison.py, a float is a signalling NaN. Arithmetic quiets it, so one that was read is not as it was.
 */
static void put_poison(ky_dtype part, char *to) {
    static const uint64_t floats[] = {[2] = 0x7d5a, [4] = 0x7fa5a5a5, [8] = 0x7ff5a5a5a5a5a5a5};
    if (part.kind == 'B') memcpy(to, &(uint16_t){0x7fa5}, 2);
    else if (part.kind == 'f' && part.size <= 8) memcpy(to, &floats[part.size], part.size);
    else memset(to, part.kind == 'f' ? 0xff : POISON, part.size);
}

/* Each array has another. */
static void fill_with_poison(const ky_reach *block, char *to) {
    ky_dtype part = part_of(block->item);
    put_poison(part, to);
    *to = (char)block->parameter;
    ky_repeat(to, part.size, block->size);
}

/* Of the program's memory only what the kernel reads is taken. The rest is poison; but what an input holds under
 * a factor of zero stays finite, since libraries do multiply that. */
static void take_arguments(const ky_verification *v) {
    const ky_reach *blocks = v->blocks.all;
    char *copy = v->copies[KY_BEFORE];
    for (size_t i = 0; i < v->blocks.count; i++)
        if (blocks[i].use && ky_runs_size(ky_block_runs(&blocks[i], KY_READ)) < blocks[i].size)
            fill_with_poison(&blocks[i], copy + place_of(v, i));
    for (size_t i = 0; i < v->blocks.count; i++) {
        if (!blocks[i].use || blocks[i].is_written || blocks[i].lines[KY_READ].count) continue;
        for (ky_runs runs = ky_block_runs(&blocks[i], KY_TOUCHED); ky_runs_next(&runs);)
            memset(copy + place_of(v, i) + runs.at, 0, runs.size);
    }
    for (size_t i = 0; i < v->blocks.count; i++) copy_runs(&blocks[i], KY_READ, copy + place_of(v, i), blocks[i].data);
}

static int make_copies(ky_verification *v) {
    size_t count = v->blocks.count + 1;
    if (!(v->views = ky_text_extend(&v->lists, count * (sizeof(ky_view) + sizeof(ky_span) + 2 * sizeof(size_t)))))
        return 0;
    v->spans = (ky_span *)(void *)(v->views + count);
    v->places = (size_t *)(void *)(v->spans + count);
    v->span_of = (uint32_t *)(void *)(v->places + count);
    size_t size = lay_out(v);
    for (size_t i = 0; i < v->blocks.count; i++) v->has_uses |= v->blocks.all[i].use != NULL;
    int copies = v->has_uses ? KY_COPIES : KY_SPARE;
    char *memory = ky_text_extend(&v->memory, (size_t)copies * size);
    if (!memory) return 0;
    for (int copy = 0; copy < copies; copy++) v->copies[copy] = memory + (size_t)copy * size;
    take_arguments(v);
    for (int copy = KY_EXPECTED; copy <= KY_ACTUAL; copy++) {
        memcpy(v->copies[copy], v->call.frame, v->call.slot_count * sizeof(ky_slot));
        copy_spans(v, copy, KY_BEFORE);
        for (size_t i = 0; i < v->span_count; i++) ky_fill_margins(copy_of_span(v, i, copy));
        move_all_pointers((direction){v, copy, 0});
    }
    v->call.frame = (ky_slot *)(void *)v->copies[KY_ACTUAL];
    return 1;
}

/* KY_OUT. Such an array may hold the right values already, from an earlier launch. So the original gets
 * it scrambled, which shows the elements that it writes, and the replacement finds poison in those. */

static void scramble(char *to, const char *from, size_t size) {
    for (size_t i = 0; i < size; i++) to[i] = (char)(from[i] ^ POISON);
}

static void poison(ky_dtype dtype, char *before, char *expected, char *actual) {
    char scrambled[16];
    scramble(scrambled, before, dtype.size);
    if (ky_is_same(expected, scrambled, dtype.size)) {
        memcpy(expected, before, dtype.size);
        return;
    }
    int is_float = dtype.kind == 'f' || dtype.kind == 'B';
    if (is_float && !__builtin_isnan(ky_element_value(dtype, expected))) put_poison(dtype, before);
    else scramble(before, expected, dtype.size);
    memcpy(actual, before, dtype.size);
}

/* Bytes that the array shares with another argument are left as they are. */
static void prepare_outputs(const ky_verification *v, int has_original_run) {
    const ky_reach *blocks = v->blocks.all;
    for (size_t i = 0; i < v->blocks.count; i++) {
        if (!blocks[i].is_out || blocks[i].item->kind != KY_NUMBER) continue;
        ky_dtype dtype = part_of(blocks[i].item);
        for (size_t offset = 0; offset < blocks[i].size; offset += dtype.size) {
            ky_span element = {.data = blocks[i].data + offset, .size = dtype.size};
            size_t other = 0, at = place_of(v, i) + offset;
            while (other < v->blocks.count && (other == i || !ky_spans_meet(element, ky_span_of(&blocks[other]))))
                other++;
            if (other < v->blocks.count) continue;
            char *before = v->copies[KY_BEFORE] + at, *expected = v->copies[KY_EXPECTED] + at;
            if (has_original_run) poison(dtype, before, expected, v->copies[KY_ACTUAL] + at);
            else scramble(expected, before, dtype.size);
        }
    }
}

/* Arrays that have a use */

/* Makes KY_SPARE differ from KY_BEFORE just in the gaps that were written in a copy. */
static void isolate_gaps(const ky_verification *v, int copy) {
    copy_spans(v, KY_SPARE, copy);
    copy_all_runs(v, KY_TOUCHED, KY_SPARE, KY_BEFORE);
}

/* After isolate_gaps; as ky_view has it. */
static size_t written_gap(const ky_verification *v, size_t index) {
    const ky_reach *block = &v->blocks.all[index];
    const char *now = v->copies[KY_SPARE] + place_of(v, index), *was = v->copies[KY_BEFORE] + place_of(v, index);
    if (!block->use || !memcmp(now, was, block->size)) return 0;
    size_t at = 0;
    while (now[at] == was[at]) at++;
    return 1 + at / block->item->size;
}

/* The program gets the larger of two sizes of a workspace, as both kernels will work in it. */
static void agree_on_size(const ky_verification *v, size_t index) {
    const ky_reach *block = &v->blocks.all[index];
    if (!block->use || !block->use->is_size || !ky_runs_size(ky_block_runs(block, KY_KEPT))) return;
    char *expected = v->copies[KY_EXPECTED] + place_of(v, index), *actual = v->copies[KY_ACTUAL] + place_of(v, index);
    double wanted = ky_element_value(block->item->dtype, actual);
    if (!(wanted >= 1)) return;
    if (wanted < ky_element_value(block->item->dtype, expected)) memcpy(actual, expected, block->item->size);
    else memcpy(expected, actual, block->item->size);
}

/* Expects the replacement's own values wherever it is free to leave any: in all but results and pure inputs. */
static void excuse_unkept(ky_verification *v) {
    ky_blocks_find_kept(&v->blocks, v->copies[KY_EXPECTED]);
    for (size_t i = 0; i < v->blocks.count; i++) agree_on_size(v, i);
    copy_spans(v, KY_SPARE, KY_ACTUAL);
    for (size_t i = 0; i < v->blocks.count; i++) {
        const ky_reach *block = &v->blocks.all[i];
        size_t at = place_of(v, i);
        copy_runs(block, block->is_written ? KY_KEPT : KY_TOUCHED, v->copies[KY_SPARE] + at,
                  v->copies[KY_EXPECTED] + at);
    }
    copy_spans(v, KY_EXPECTED, KY_SPARE);
}

/* The launch */

/* The launch that this thread is verifying, and the copy that a kernel is running on. */
static KY_THREAD_LOCAL ky_verification *running;
static KY_THREAD_LOCAL int running_on;

static void release(ky_verification *v) {
    ky_blocks_free(&v->blocks);
    ky_text_free(&v->lists);
    ky_text_free(&v->memory);
}

static int give_up(ky_verification *v, const char *reason, const char *detail) {
    ky_run_note("error", "%s cannot be verified: %s%.*s", v->call.site->kernel.name, reason, (int)strcspn(detail, "\n"),
                detail);
    release(v);
    return 0;
}

static int run_original(ky_verification *v, const ky_registers *registers) {
    const ky_site *site = v->call.site;
    ky_invocation original = v->call;
    original.frame = (ky_slot *)(void *)v->copies[KY_EXPECTED];
    if (!site->is_tvm) site->known->thunk(site->original, original.frame);
    else if (ky_tvm_call_original(&original, registers)) return 0;
    v->call.result = v->result = original.result;
    return 1;
}

int ky_verification_start(ky_verification *v, const ky_invocation *call, const ky_registers *registers) {
    *v = (ky_verification){.call = *call};
    ky_blocks_find(&v->blocks, call, 1);
    if (v->blocks.has_written_gap) return give_up(v, "", ky_text_string(&v->blocks.gaps));
    if (!make_copies(v)) return give_up(v, "there is no memory for copies of its arrays", "");
    unsigned flags = _mm_getcsr(); /* programs such as NumPy look at them after a kernel */
    prepare_outputs(v, 0);
    uint64_t start = ky_nanoseconds();
    running_on = KY_EXPECTED, running = v;
    int has_run = run_original(v, registers);
    running = NULL;
    v->original_nanoseconds = ky_nanoseconds() - start;
    _mm_setcsr(MASK_ALL_EXCEPTIONS);
    prepare_outputs(v, 1);
    _mm_setcsr(flags);
    if (!has_run) return give_up(v, "the original failed", "");
    for (size_t i = 0; i < v->span_count; i++) {
        ky_fenced span = copy_of_span(v, i, KY_EXPECTED);
        if (!ky_is_margin_intact(span, 0) || !ky_is_margin_intact(span, 1))
            return give_up(v, "check its signature, since the original writes outside ",
                           v->blocks.all[v->spans[i].region].path);
    }
    if (v->has_uses) isolate_gaps(v, KY_EXPECTED);
    for (size_t i = 0; v->has_uses && i < v->blocks.count; i++)
        if (written_gap(v, i)) return give_up(v, "the original writes in the gaps of ", v->blocks.all[i].path);
    move_all_pointers((direction){v, KY_EXPECTED, 1});
    running_on = KY_ACTUAL, running = v;
    return 1;
}

/* Only the elements that have changed, since those between may be another thread's. */
static void hand_over(const ky_verification *v, size_t index, int copy) {
    const ky_reach *block = &v->blocks.all[index];
    const char *now = v->copies[copy] + place_of(v, index), *before = v->copies[KY_BEFORE] + place_of(v, index);
    size_t unit = part_of(block->item).size;
    for (ky_runs runs = ky_block_runs(block, KY_TOUCHED); ky_runs_next(&runs);) {
        for (size_t at = runs.at, start = at, end = at + runs.size; at <= end; at += unit) {
            if (at < end && !ky_is_same(now + at, before + at, unit)) continue;
            if (at > start) memcpy(block->data + start, now + start, at - start);
            start = at + unit;
        }
    }
}

static ky_view view_of(const ky_verification *v, size_t index) {
    const ky_reach *block = &v->blocks.all[index];
    size_t at = place_of(v, index);
    return (ky_view){.name = block->path,
                     .item = block->item,
                     .count = block->count,
                     .rank = block->rank,
                     .shape = block->shape,
                     .is_fortran = block->is_fortran,
                     .is_written = block->is_written,
                     .before = v->copies[KY_BEFORE] + at,
                     .expected = v->copies[KY_EXPECTED] + at,
                     .actual = v->copies[KY_ACTUAL] + at,
                     .span = copy_of_span(v, v->span_of[index], KY_ACTUAL),
                     .touched = &block->lines[KY_TOUCHED],
                     .origin = block->data};
}

/* The program's own memory is still as it was before the launch. */
static int write_inputs(void *context) {
    ky_snapshot *snapshot = context;
    if (!ky_snapshot_start(snapshot)) return 0;
    ky_blocks_free(&snapshot->blocks);
    ky_text_free(&snapshot->earlier);
    return ky_doubt_has_inputs(&snapshot->record);
}

void ky_verification_finish(ky_verification *v, ky_invocation *call) {
    running = NULL;
    unsigned flags = _mm_getcsr(), float_mode = ky_float_mode_get();
    _mm_setcsr(MASK_ALL_EXCEPTIONS);
    move_all_pointers((direction){v, KY_ACTUAL, 1});
    size_t at = call->result_offset;
    memcpy(call->frame, v->call.frame, at + (call->site->is_tvm ? sizeof(ky_slot) : call->result->size));
    if (v->call.result != v->result) { /* an entry of TVM returns a value of any kind */
        char *actual = v->copies[KY_ACTUAL] + at;
        if (v->call.result->size && v->result->dtype.kind == 'f')
            memcpy(actual, &(double){ky_element_value(v->call.result->dtype, actual)}, sizeof(double));
        else if (!v->call.result->size) scramble(actual, v->copies[KY_EXPECTED] + at, v->result->size);
    }
    v->views[0] = (ky_view){.name = "return",
                            .item = v->result,
                            .count = 1,
                            .is_written = 1,
                            .expected = v->copies[KY_EXPECTED] + at,
                            .actual = v->copies[KY_ACTUAL] + at};
    if (v->has_uses) isolate_gaps(v, KY_ACTUAL);
    for (size_t i = 0; i < v->blocks.count; i++) {
        ky_view *view = &v->views[1 + i];
        ky_reach *block = &v->blocks.all[i];
        *view = view_of(v, i);
        if (block->use) view->written_gap = written_gap(v, i);
        /* The original shows whether a const that it was declared with is true. */
        else block->is_written = block->is_written || memcmp(view->expected, view->before, block->size);
    }
    if (v->has_uses) excuse_unkept(v);
    ky_snapshot snapshot = {.call = *call, .float_mode = float_mode};
    ky_keeper keeper = {write_inputs, &snapshot, &snapshot.record};
    ky_judge(&call->site->kernel, call->id, v->views, 1 + v->blocks.count, keeper);
    for (size_t i = 0; i < v->blocks.count; i++)
        if (v->blocks.all[i].is_written) hand_over(v, i, KY_ACTUAL);
    _mm_setcsr(flags);
    release(v);
}

const char *ky_verification_abandon(void) {
    static KY_THREAD_LOCAL ky_text earlier;
    ky_verification *v = running;
    if (!v) return NULL;
    running = NULL;
    unsigned flags = _mm_getcsr();
    _mm_setcsr(MASK_ALL_EXCEPTIONS);
    if (running_on == KY_EXPECTED) prepare_outputs(v, 1);
    move_all_pointers((direction){v, running_on, 1});
    for (size_t i = 0; i < v->blocks.count; i++)
        if (v->blocks.all[i].is_written || running_on == KY_EXPECTED) hand_over(v, i, running_on);
    _mm_setcsr(flags);
    /* The jmp_buf, or what an exception points to, may lie in the copies. So they stay until the next time. */
    ky_text_free(&earlier);
    earlier = v->memory, v->memory = (ky_text){0};
    release(v);
    return running_on == KY_EXPECTED ? "the original" : "the replacement";
}
