#include "judge.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PATTERN_BYTES = sizeof(uint32_t), NAME_BYTES = 200 };

static const ky_tolerance EXACTLY = {0, 0};

typedef struct {
    const ky_kernel *kernel;
    uint64_t id;
    const ky_view *views, *end;
    ky_text *doubts; /* if not NULL, it gets the outputs that differ only as rounding can make them */
    int reports, is_wrong;
} judgement;

/* Margins */

static char *margin_of(ky_fenced span, int is_after, uint32_t *first) {
    unsigned shift = is_after ? 8 * (unsigned)(span.size % PATTERN_BYTES) : 0;
    *first = span.pattern >> shift | span.pattern << (-shift & 31);
    return is_after ? span.data + span.size : span.data - span.margin;
}

void ky_fill_margins(ky_fenced span) {
    for (int is_after = 0; is_after < 2; is_after++) {
        uint32_t first;
        char *margin = margin_of(span, is_after, &first);
        memcpy(margin, &first, PATTERN_BYTES);
        ky_repeat(margin, PATTERN_BYTES, span.margin);
    }
}

int ky_is_margin_intact(ky_fenced span, int is_after) {
    uint32_t first;
    const char *margin = margin_of(span, is_after, &first);
    return !memcmp(margin, &first, PATTERN_BYTES) &&
           !memcmp(margin, margin + PATTERN_BYTES, span.margin - PATTERN_BYTES);
}

/* Findings */

static ky_text start_finding(const judgement *state, const char *fault, const char *name) {
    ky_text finding = ky_run_message("finding", state->kernel);
    ky_text_format(&finding, ",\"process\":%d,\"id\":%" PRIu64 ",\"fault\":\"%s\"", getpid(), state->id, fault);
    ky_text_member(&finding, "name", name);
    return finding;
}

static int is_left_as_before(ky_operands operands) {
    ky_text mask = {0};
    if (!operands.before || !(operands.mask = ky_text_extend(&mask, operands.count))) return 0;
    memset(operands.mask, 0, operands.count);
    ky_compare(&operands, ky_run.tolerance);
    const char *actual = operands.actual, *before = operands.before;
    size_t i = 0;
    while (i < operands.count && !(operands.mask[i] && memcmp(actual + i * operands.stride,
                                                              before + i * operands.stride, operands.dtype.size)))
        i++;
    ky_text_free(&mask);
    return i == operands.count;
}

static ky_difference compare_without_slack(ky_operands operands) {
    ky_text zeros = {0};
    size_t size = operands.count * sizeof *operands.slack;
    void *slack = ky_text_extend(&zeros, size);
    operands.slack = slack ? memset(slack, 0, size) : NULL;
    ky_difference found = ky_compare(&operands, slack ? ky_run.tolerance : EXACTLY);
    ky_text_free(&zeros);
    return found;
}

static void add_form(ky_text *to, const ky_view *view) {
    ky_add_lengths(to, "shape", view->shape, view->rank);
    ky_text_member(to, "order", view->is_fortran ? "F" : "C");
}

static int has_floats(const ky_type *type) {
    if (type->kind == KY_ITEMS) return has_floats(type->item);
    for (size_t i = 0; type->kind == KY_STRUCT && i < type->count; i++)
        if (has_floats(type->members[i].type)) return 1;
    return type->kind == KY_NUMBER && strchr("fBc", type->dtype.kind);
}

/* Any float of the launch may decide an integer too. */
static int may_be_rounded(const judgement *state) {
    for (const ky_view *view = state->views; view < state->end; view++)
        if (has_floats(view->item)) return 1;
    return 0;
}

/* Compares the number that lies at `offset` in each of `count` items. An input must keep its bits. */
static int compare_numbers(judgement *state, const ky_view *view, ky_dtype dtype, size_t offset, const char *name) {
    ky_operands operands = {.dtype = view->is_written ? dtype : (ky_dtype){'u', dtype.size},
                            .count = view->count,
                            .stride = view->item->size,
                            .expected = view->expected + offset,
                            .actual = view->actual + offset,
                            .before = view->before ? view->before + offset : NULL};
    ky_difference found = state->doubts ? compare_without_slack(operands)
                                        : ky_compare(&operands, view->is_written ? ky_run.tolerance : EXACTLY);
    if (!found.count) return 0;
    if (state->doubts && ky_dtype_name(dtype) && isfinite(found.largest_error) && may_be_rounded(state)) {
        ky_text description = start_finding(state, "doubt", name);
        add_form(&description, view);
        ky_doubt_add(state->doubts, &description, &operands);
        return 0;
    }
    state->is_wrong = 1;
    if (!state->reports) return 1;
    const char *fault = !view->is_written ? "changed" : is_left_as_before(operands) ? "unwritten" : "wrong";
    operands.dtype = dtype;
    if (!view->is_written) found.largest_error = ky_compare(&operands, EXACTLY).largest_error;
    ky_text finding = start_finding(state, fault, name);
    ky_float_bits error = {found.largest_error}, rtol = {found.tolerance.rtol}, atol = {found.tolerance.atol};
    ky_text_format(&finding, ",\"count\":%zu,\"first\":%zu,\"floats\":[%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]",
                   found.count, found.first, error.bits, rtol.bits, atol.bits);
    ky_text_key(&finding, "expected");
    ky_value_number(&finding, dtype, (const char *)operands.expected + found.first * operands.stride);
    ky_text_key(&finding, "actual");
    ky_value_number(&finding, dtype, (const char *)operands.actual + found.first * operands.stride);
    add_form(&finding, view);
    ky_run_send(&finding);
    return 1;
}

/* A bit-field is compared as an array of its declared type. */
static int compare_bits(judgement *state, const ky_view *view, const ky_type *type, size_t offset, const char *name) {
    ky_text memory = {0};
    size_t size = view->count * type->size;
    char *wide = size ? ky_text_extend(&memory, 3 * size) : NULL;
    if (!wide) return size && (state->is_wrong = 1);
    const char *sides[] = {view->expected, view->actual, view->before};
    for (size_t side = 0; side < 3; side++)
        for (size_t i = 0; sides[side] && i < view->count; i++)
            ky_widen(type, sides[side] + i * view->item->size + offset, wide + side * size + i * type->size);
    ky_view inner = *view;
    inner.item = type, inner.expected = wide, inner.actual = wide + size,
    inner.before = view->before ? wide + 2 * size : NULL;
    int found = compare_numbers(state, &inner, type->dtype, 0, name);
    ky_text_free(&memory);
    return found;
}

/* Each kernel may have memory of its own, so two pointers that lead elsewhere need not be equal. */
static int is_comparable(const judgement *state, const char *at) {
    uintptr_t pointer;
    memcpy(&pointer, at, sizeof pointer);
    for (const ky_view *view = state->views; pointer && view < state->end; view++)
        if (view->origin && pointer - (uintptr_t)view->origin <= view->count * view->item->size) return 1;
    return !pointer;
}

/* Compares the part of each item that lies at `offset`. */
static int differs(judgement *state, const ky_view *view, const ky_type *type, size_t offset, const char *name) {
    char part[NAME_BYTES];
    int found = 0;
    if (type->width) return compare_bits(state, view, type, offset, name);
    if (type->kind == KY_NUMBER) return compare_numbers(state, view, type->dtype, offset, name);
    for (size_t i = 0; ky_is_address(type) && i < view->count && !found; i++) {
        size_t at = i * view->item->size + offset;
        if (!memcmp(view->expected + at, view->actual + at, type->size)) continue;
        if (view->is_written && !is_comparable(state, view->expected + at) && !is_comparable(state, view->actual + at))
            continue;
        ky_text *doubts = state->doubts;
        state->doubts = NULL;
        found = compare_numbers(state, view, (ky_dtype){'u', (uint8_t)type->size}, offset, name);
        state->doubts = doubts;
    }
    if (type->kind == KY_ITEMS && !view->rank && type->item->kind == KY_NUMBER) {
        ky_view inner = *view;
        int64_t length = (int64_t)type->count;
        inner.item = type->item, inner.count = type->count, inner.rank = 1, inner.shape = &length;
        return differs(state, &inner, type->item, offset, name);
    }
    for (size_t i = 0; type->kind == KY_STRUCT && i < type->count; i++) {
        snprintf(part, sizeof part, "%.130s.%.60s", name, type->members[i].name);
        found |= differs(state, view, ky_member_type(type, i), offset + type->members[i].offset, part);
    }
    for (size_t i = 0; type->kind == KY_ITEMS && i < type->count && !found; i++) {
        snprintf(part, sizeof part, "%.170s[%zu]", name, i);
        found |= differs(state, view, type->item, offset + i * type->item->size, part);
    }
    return found;
}

static ky_span bytes_of(const ky_view *view) {
    return (ky_span){.data = (char *)view->actual, .size = view->count * view->item->size};
}

static void report_overrun(judgement *state, const char *where, const char *name) {
    state->is_wrong = 1;
    if (!state->reports) return;
    ky_text finding = start_finding(state, where, name);
    ky_run_send(&finding);
}

/* A write to a margin is blamed on the array that lies nearest to it. */
static void check_margin(judgement *state, const ky_view *view, int is_after) {
    ky_span own = bytes_of(view);
    for (const ky_view *other = state->views; other < state->end; other++) {
        ky_span its = bytes_of(other);
        intptr_t lead = is_after ? its.data + its.size - (own.data + own.size) : own.data - its.data;
        if (other->span.data == view->span.data && (lead > 0 || (!lead && other < view))) return;
    }
    if (!ky_is_margin_intact(view->span, is_after)) report_overrun(state, is_after ? "past" : "before", view->name);
}

static void check_gaps(judgement *state, const ky_view *view) {
    char place[NAME_BYTES];
    if (!view->written_gap) return;
    snprintf(place, sizeof place, "%.170s[%zu]", view->name, view->written_gap - 1);
    report_overrun(state, "gap", place);
}

/* Bytes that an input shares with an output have been judged as that output's. */
static void excuse_shared(const judgement *state, const ky_view *input) {
    ky_span own = bytes_of(input);
    for (const ky_view *output = state->views; output < state->end; output++) {
        ky_span its = bytes_of(output);
        if (!output->is_written || !ky_spans_meet(own, its)) continue;
        ky_lines lines = output->touched ? *output->touched : ky_all_of(output->count);
        for (ky_runs runs = ky_runs_of(lines, output->count, output->item->size); ky_runs_next(&runs);)
            memcpy(output->expected + runs.at, output->actual + runs.at, runs.size);
    }
}

static void check_outputs(judgement *state) {
    for (const ky_view *view = state->views; view < state->end; view++)
        if (view->is_written) differs(state, view, view->item, 0, view->name);
}

/* Returns whether that settles the outputs: they are right, or in doubt with the launch's inputs kept. */
static int check_strictly(judgement state, ky_text *doubts, ky_keeper keeper) {
    if (ky_run.tolerance.rtol >= 0 || ky_run.tolerance.atol >= 0 || !ky_doubt_is_welcome(state.kernel)) return 0;
    state.reports = 0, state.doubts = doubts;
    check_outputs(&state);
    if (!state.is_wrong && !doubts->size && !doubts->failed) return 1;
    if (!state.is_wrong && !doubts->failed && keeper.write_inputs(keeper.context)) return 1;
    if (!state.is_wrong)
        ky_run_note("notice", "a launch of %s got a fixed tolerance, since it could not be stored in TMPDIR",
                    state.kernel->name);
    ky_text_free(doubts);
    return 0;
}

void ky_judge(const ky_kernel *kernel, uint64_t id, const ky_view *views, size_t count, ky_keeper keeper) {
    judgement state = {.kernel = kernel, .id = id, .views = views, .end = views + count};
    state.reports = !__atomic_load_n(&kernel->tally->differing, __ATOMIC_RELAXED);
    for (const ky_view *view = views; view < state.end; view++)
        for (int is_after = 0; view->span.margin && is_after < 2; is_after++) check_margin(&state, view, is_after);
    for (const ky_view *view = views; view < state.end; view++) check_gaps(&state, view);
    ky_text doubts = {0};
    if (state.is_wrong || !check_strictly(state, &doubts, keeper)) check_outputs(&state);
    for (const ky_view *view = views; view < state.end; view++) {
        if (view->is_written) continue;
        excuse_shared(&state, view);
        differs(&state, view, view->item, 0, view->name);
    }
    if (state.is_wrong) ky_increment(&kernel->tally->differing);
    if (state.is_wrong || !doubts.size) ky_increment(&kernel->tally->verified);
    if (doubts.size) ky_doubt_end(keeper.record, state.is_wrong ? NULL : &doubts);
    ky_text_free(&doubts);
}
