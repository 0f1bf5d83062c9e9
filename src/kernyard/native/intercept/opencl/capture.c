/* `kernyard capture`: one launch as a record. docs/capture-format.md describes its details. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capture.h"
#include "memory.h"

/* A program whose units are among the capture's files. */
typedef struct ky_cl_stored_program {
    ky_cl_memo memo;
    size_t count;
    struct stored_unit {
        char name[160], hash[KY_SHA256_HEX];
        const char *role;
    } *units;
    char *details; /* members of a JSON object */
    int lacks_header, lacks_code;
} stored_program;

typedef ky_cl_stored_launch capture;

static void drop_stored(ky_cl_memo *memo) {
    free(((stored_program *)memo)->units);
    free(((stored_program *)memo)->details);
}

static void describe_unit(ky_text *to, const ky_cl_unit *unit) {
    ky_text_separate(to);
    ky_text_format(to, "{\"constants\":[");
    for (const ky_cl_constant *constant = unit->constants; constant; constant = constant->next) {
        ky_text_separate(to);
        ky_text_format(to, "[%u,%zu,%llu]", constant->id, constant->size, (unsigned long long)constant->value);
    }
    ky_text_format(to, "]");
    ky_text_member(to, "options", unit->options);
    ky_text_format(to, "}");
}

/* NULL if a file cannot be written. */
static stored_program *store_program(const ky_cl_launch *launch) {
    static const char *const roles[] = {"source", "binary", "il", "built-in"}, *const suffixes[] = {"cl", "clbin",
                                                                                                    "spv", "txt"};
    ky_cl_program *program = launch->kernel->program;
    const char *name = launch->kernel->named->name;
    stored_program *stored = ky_cl_find_memo(program, drop_stored, launch->device, name);
    if (stored) return stored->details ? stored : NULL;
    stored = ky_cl_add_memo(program, drop_stored, launch->device, name, sizeof *stored);
    stored->units = ky_cl_allocate((stored->count = program->unit_count) * sizeof *stored->units);
    size_t home = ky_cl_home_unit(program, name);
    for (size_t i = 0; i < stored->count; i++) {
        const ky_cl_unit *unit = &program->units[i];
        ky_cl_code code = ky_cl_unit_code(unit, launch->device);
        struct stored_unit *file = &stored->units[i];
        if (!ky_record_store(code.data, code.size, file->hash)) return NULL;
        if (i == home) snprintf(file->name, sizeof file->name, "%.128s.%s", name, suffixes[unit->kind]);
        else snprintf(file->name, sizeof file->name, "%.128s-%zu.%s", name, i, suffixes[unit->kind]);
        file->role = roles[unit->kind];
        stored->lacks_header |= unit->lacks_header;
        stored->lacks_code |= !code.size;
    }
    ky_text details = {0};
    ky_text_format(&details, "\"home\":%zu,\"units\":[", home);
    for (size_t i = 0; i < stored->count; i++) describe_unit(&details, &program->units[i]);
    ky_text_format(&details, "]");
    if (program->link_options) ky_text_member(&details, "link_options", program->link_options);
    if (!details.failed) stored->details = ky_cl_copy(details.data, details.size);
    ky_text_free(&details);
    return stored->details ? stored : NULL;
}

/* Adds an array to the record, and to the values if there are any. */
static void add_array(capture *c, ky_text *values, int is_after, const char *name, const ky_cl_view *view, size_t block,
                      size_t offset, size_t size) {
    ky_array array = {name, ky_dtype_name(view->dtype), view->rank, view->shape, size, block, offset, 0};
    const char *data = c->job.memory + (is_after ? c->operands.size : 0) + view->place;
    (is_after ? ky_record_array_after : ky_record_array_before)(&c->record, &array, data);
    if (!values) return;
    ky_text_key(values, name);
    ky_value_array(values, name);
}

static void add_operand_array(capture *c, size_t index, int is_after) {
    const ky_cl_operand *operand = &c->operands.each[index];
    const ky_cl_parameter *parameter = &c->parameters->each[index];
    ky_cl_view view = ky_cl_view_of(&c->operands, index, parameter);
    ky_text *values = is_after ? &c->record.outputs : &c->record.inputs;
    add_array(c, values, is_after, parameter->name, &view, operand->block, operand->offset, operand->size);
    for (size_t i = 0; i < c->operands.count; i++) {
        const ky_cl_operand *other = &c->operands.each[i];
        int is_earlier = other->offset < operand->offset || (other->offset == operand->offset && i < index);
        if (ky_cl_has_block(other) && other->block == operand->block && is_earlier) return;
    }
    if (!operand->offset) return;
    /* What lies before the first pointer into an SVM allocation. */
    char name[256];
    snprintf(name, sizeof name, "%.200s.before", parameter->name);
    if (operand->offset % view.dtype.size) view.dtype = (ky_dtype){'u', 1};
    view.shape[0] = (int64_t)(operand->offset / view.dtype.size), view.place -= operand->offset;
    add_array(c, is_after ? values : NULL, is_after, name, &view, operand->block, 0, operand->offset);
}

static void add_value(ky_text *to, const ky_cl_operand *operand, const ky_cl_parameter *parameter) {
    ky_dtype dtype = operand->size % parameter->dtype.size ? (ky_dtype){'u', 1} : parameter->dtype;
    ky_text_key(to, parameter->name);
    if (operand->kind == KY_CL_VALUE) {
        size_t count = operand->size / dtype.size;
        ky_value_bytes(to, ky_dtype_name(dtype), count > 1 ? count : 0, operand->value, operand->size);
    } else if (operand->kind == KY_CL_LOCAL) {
        ky_text_format(to, "%zu", operand->size);
    } else if (operand->kind == KY_CL_SAMPLER) {
        ky_text_format(to, "{\"struct\":{\"normalized\":%s,\"addressing\":%u,\"filter\":%u}}",
                       operand->sampler[0] ? "true" : "false", operand->sampler[1], operand->sampler[2]);
    } else {
        ky_text_format(to, operand->kind == KY_CL_NULL ? "null" : "{\"opaque\":\"not captured\"}");
    }
}

static void add_details(capture *c) {
    static const char *const size_names[] = {"global_size", "local_size", "global_offset"};
    ky_text *to = &c->record.details;
    ky_text_format(to, "%s,\"parameters\":[", c->program->details);
    for (size_t i = 0; i < c->operands.count; i++) {
        const ky_cl_operand *operand = &c->operands.each[i];
        const ky_cl_parameter *parameter = &c->parameters->each[i];
        const ky_cl_block *block = &c->operands.blocks[operand->kind == KY_CL_IMAGE ? operand->block : 0];
        ky_text_separate(to);
        ky_text_format(to, "{\"kind\":\"%s\"", ky_cl_name_of_kind(operand->kind));
        if (parameter->item) ky_text_member(to, "item", parameter->item);
        if (operand->kind == KY_CL_IMAGE)
            ky_text_format(to, ",\"image\":[%u,%u,%u]", block->image_type, block->format.image_channel_order,
                           block->format.image_channel_data_type);
        ky_text_format(to, "}");
    }
    ky_text_format(to, "]");
    for (size_t which = 0; which < 3; which++) {
        const int64_t *size = c->sizes[which];
        if (!which || size[0] || size[1] || size[2]) ky_add_lengths(to, size_names[which], size, c->rank);
    }
}

static void add_inputs(capture *c) {
    ky_record *record = &c->record;
    for (size_t i = 0; i < c->operands.count; i++) {
        const ky_cl_operand *operand = &c->operands.each[i];
        const ky_cl_parameter *parameter = &c->parameters->each[i];
        if (ky_cl_has_block(operand)) add_operand_array(c, i, 0);
        else add_value(&record->inputs, operand, parameter);
        if (operand->problem) ky_record_incomplete(record, "%s %s", parameter->name, operand->problem);
        if (!ky_cl_has_block(operand) || (parameter->item && parameter->dtype.size < sizeof(void *))) continue;
        const ky_cl_block *block = &c->operands.blocks[operand->block];
        if (ky_cl_holds_svm_pointer(c->job.memory + block->place, block->size))
            ky_record_incomplete(record, "%s holds pointers into SVM", parameter->name);
    }
    if (c->operands.problem) ky_record_incomplete(record, "it %s", c->operands.problem);
    if (c->program->lacks_header)
        ky_record_incomplete(
            record,
            "its build may have read a file that is not captured: one that is embedded, whose name macros put together, or that an option such as -include names");
    if (c->program->lacks_code) ky_record_incomplete(record, "its program's code is unknown");
    for (const struct stored_unit *unit = c->program->units; unit < c->program->units + c->program->count; unit++)
        ky_record_file(record, unit->name, unit->role, unit->hash);
    add_details(c);
    c->has_inputs = 1;
}

void ky_cl_write_inputs(ky_cl_job *job) {
    add_inputs((capture *)job);
    ky_record_write(&((capture *)job)->record, 0);
}

static void write_launch(capture *c) {
    cl_ulong start, end;
    if (!c->has_inputs) add_inputs(c);
    if (c->job.status)
        ky_text_format(&c->record.error, "it failed on the device, with the OpenCL error %d", c->job.status);
    for (size_t i = 0; !c->job.status && i < c->operands.count; i++)
        if (c->operands.each[i].is_written) add_operand_array(c, i, 1);
    if (ky_cl_times_of(c->job.kernels_own, &start, &end)) c->record.nanoseconds = end - start;
    ky_record_write(&c->record, 1);
}

static void finish(ky_cl_job *job) {
    capture *c = (capture *)job;
    int has_run = !job->is_refused && (!job->status || c->has_inputs || job->failure);
    if (!has_run) ky_increment(&c->record.kernel->tally->unrun);
    if (!has_run && !job->is_refused)
        ky_run_note("notice", "a launch of %s is not captured: a command that it waited for failed", c->kernel->name);
    if (has_run && job->failure)
        ky_run_note("notice", "a launch of %s is not captured: %s", c->kernel->name, job->failure);
    if (!has_run || job->failure) ky_record_discard(&c->record);
    else write_launch(c);
    ky_record_end(&c->record);
    ky_cl_release_launch(c);
}

void ky_cl_describe_launch(capture *c, const ky_cl_launch *launch) {
    c->kernel = launch->kernel->named, c->id = launch->id, c->device = launch->device, c->rank = launch->rank;
    if ((c->program = store_program(launch))) c->program->memo.references++;
    c->parameters->memo.references++;
    const size_t *sizes[] = {launch->global, launch->local, launch->offset};
    for (size_t i = 0; i < 3; i++)
        for (size_t d = 0; sizes[i] && d < launch->rank; d++) c->sizes[i][d] = (int64_t)sizes[i][d];
}

void ky_cl_release_launch(capture *c) {
    ky_cl_free_operands(&c->operands);
    ky_cl_release_memo(&c->parameters->memo);
    if (c->program) ky_cl_release_memo(&c->program->memo);
}

int ky_cl_begin_record(capture *c) {
    if (!c->program) return 0;
    uint64_t bytes = 0;
    for (const ky_cl_operand *each = c->operands.each; each < c->operands.each + c->operands.count; each++)
        if (ky_cl_has_block(each))
            bytes += (each->size + (each->kind == KY_CL_SVM ? each->offset : 0)) << each->is_written;
    ky_text prototype = {0};
    ky_cl_show_prototype(&prototype, c->kernel->name, c->parameters);
    char *device = KY_CL_GET_STRING(GetDeviceInfo, c->device, CL_DEVICE_NAME);
    int has_begun = ky_record_begin(&c->record, c->kernel, c->id, device, ky_text_string(&prototype), bytes);
    free(device);
    ky_text_free(&prototype);
    return has_begun;
}

static void read_blocks(capture *c, int is_after) {
    for (const ky_cl_block *block = c->operands.blocks; block < c->operands.blocks + c->operands.block_count; block++)
        if (block->is_written || !is_after)
            ky_cl_job_read(&c->job, block, (is_after ? c->operands.size : 0) + block->place);
}

cl_int ky_cl_capture(const ky_cl_launch *launch) {
    if (!ky_record_admits(launch->kernel->named)) return ky_cl_pass_on(launch, launch->handle);
    capture *c = ky_cl_allocate(sizeof *c);
    const char *name = launch->kernel->named->name;
    c->parameters = ky_cl_parameters_of(launch->kernel->program, launch->device, launch->handle, name);
    c->operands = ky_cl_resolve(launch, c->parameters);
    ky_cl_describe_launch(c, launch);
    if (!ky_cl_begin_record(c)) {
        ky_cl_release_launch(c);
        free(c);
        return ky_cl_pass_on(launch, launch->handle);
    }
    ky_cl_job *job = &c->job;
    job->checkpoint = ky_cl_write_inputs, job->finish = finish;
    ky_cl_job_start(job, launch, 2 * c->operands.size);
    read_blocks(c, 0);
    /* On the CPU a kernel can take the process down, and on a GPU its context. */
    ky_cl_job_pause(job);
    cl_int status = ky_cl_job_run(job, launch->handle);
    if (!status) read_blocks(c, 1);
    ky_cl_job_end(job, status);
    return status;
}
