#include "programs.h"

#include <stdlib.h>
#include <string.h>

#include "../run.h"
#include "includes.h"
#include "map.h"

static ky_map programs;

static void add_code(ky_cl_unit *unit, cl_device_id device, const void *data, size_t size) {
    ky_cl_code *code = ky_cl_allocate(sizeof *code);
    *code = (ky_cl_code){device, size, ky_cl_copy(data, size), unit->codes};
    unit->codes = code;
}

static void set_constant(ky_cl_unit *unit, cl_uint id, const void *value, size_t size) {
    ky_cl_constant *constant = unit->constants;
    while (constant && constant->id != id) constant = constant->next;
    if (!constant) {
        constant = ky_cl_allocate(sizeof *constant);
        constant->next = unit->constants;
        unit->constants = constant;
    }
    constant->id = id;
    constant->size = size < sizeof constant->value ? size : sizeof constant->value;
    memcpy(&constant->value, value, constant->size);
}

static ky_cl_unit copy_unit(const ky_cl_unit *unit) {
    ky_cl_unit copy = {.kind = unit->kind, .lacks_header = unit->lacks_header};
    copy.options = ky_cl_copy_string(unit->options);
    copy.inlined = unit->inlined ? ky_cl_copy_string(unit->inlined) : NULL;
    for (ky_cl_code *code = unit->codes; code; code = code->next) add_code(&copy, code->device, code->data, code->size);
    for (ky_cl_constant *c = unit->constants; c; c = c->next) set_constant(&copy, c->id, &c->value, c->size);
    return copy;
}

static void free_unit(ky_cl_unit *unit) {
    for (ky_cl_code *code; (code = unit->codes); free(code)) {
        unit->codes = code->next;
        free(code->data);
    }
    for (ky_cl_constant *constant; (constant = unit->constants); free(constant)) unit->constants = constant->next;
    free(unit->inlined);
    free(unit->options);
}

void ky_cl_release_memo(ky_cl_memo *memo) {
    if (--memo->references) return;
    memo->drop(memo);
    free(memo->key);
    free(memo);
}

static void drop_memos(ky_cl_program *program) {
    for (ky_cl_memo *memo; (memo = program->memos); ky_cl_release_memo(memo)) program->memos = memo->next;
}

void *ky_cl_find_memo(const ky_cl_program *program, void (*drop)(ky_cl_memo *), cl_device_id device, const char *key) {
    ky_cl_memo *memo = program->memos;
    while (memo && (memo->drop != drop || memo->device != device || strcmp(memo->key, key))) memo = memo->next;
    return memo;
}

void *ky_cl_add_memo(ky_cl_program *program, void (*drop)(ky_cl_memo *), cl_device_id device, const char *key,
                     size_t size) {
    ky_cl_memo *memo = ky_cl_allocate(size);
    *memo = (ky_cl_memo){drop, device, ky_cl_copy_string(key), 1, program->memos};
    return program->memos = memo;
}

static ky_cl_program *add_program(cl_program handle, size_t unit_count) {
    ky_cl_program *program = ky_cl_allocate(sizeof *program);
    program->handle = handle;
    KY_CL_GET(GetProgramInfo, program->context, handle, CL_PROGRAM_CONTEXT);
    program->unit_count = unit_count;
    program->units = ky_cl_allocate(unit_count * sizeof *program->units);
    ky_map_add(&programs, handle, program);
    return program;
}

static ky_cl_unit *add_single(cl_program handle, ky_cl_unit_kind kind) {
    ky_cl_unit *unit = add_program(handle, 1)->units;
    unit->kind = kind;
    unit->options = ky_cl_copy_string("");
    return unit;
}

static void add_from_binaries(cl_program handle) {
    ky_cl_unit *unit = add_single(handle, KY_CL_BINARY);
    cl_uint count = 0;
    KY_CL_GET(GetProgramInfo, count, handle, CL_PROGRAM_NUM_DEVICES);
    if (!count) return;
    cl_device_id devices[count];
    size_t sizes[count];
    char *binaries[count];
    if (KY_CL_GET(GetProgramInfo, devices, handle, CL_PROGRAM_DEVICES)) return;
    if (KY_CL_GET(GetProgramInfo, sizes, handle, CL_PROGRAM_BINARY_SIZES)) return;
    for (cl_uint i = 0; i < count; i++) binaries[i] = ky_cl_allocate(sizes[i]);
    cl_int status = KY_CL_GET(GetProgramInfo, binaries, handle, CL_PROGRAM_BINARIES);
    for (cl_uint i = 0; i < count; i++) {
        if (!status) add_code(unit, devices[i], binaries[i], sizes[i]);
        free(binaries[i]);
    }
}

ky_cl_program *ky_cl_hold_program(cl_program handle) {
    if (ky_map_find(&programs, handle)) ky_map_retain(&programs, handle);
    else add_from_binaries(handle);
    return ky_map_find(&programs, handle);
}

void ky_cl_drop_program(cl_program handle) {
    ky_cl_program *program = ky_map_release(&programs, handle);
    if (!program) return;
    drop_memos(program);
    for (size_t i = 0; i < program->unit_count; i++) free_unit(&program->units[i]);
    free(program->units);
    free(program->link_options);
    free(program);
}

static cl_program create_with_source(cl_context context, cl_uint count, const char **pieces, const size_t *sizes,
                                     cl_int *status) {
    cl_program handle = cl.CreateProgramWithSource(context, count, pieces, sizes, status);
    if (!handle) return NULL;
    ky_text text = {0};
    for (cl_uint i = 0; i < count; i++) /* some programs count the NUL in */
        ky_text_append(&text, pieces[i], strnlen(pieces[i], sizes && sizes[i] ? sizes[i] : SIZE_MAX / 2));
    add_code(add_single(handle, KY_CL_SOURCE), NULL, text.data, text.failed ? 0 : text.size);
    ky_text_free(&text);
    return handle;
}

static cl_program create_with_binary(cl_context context, cl_uint count, const cl_device_id *devices,
                                     const size_t *sizes, const unsigned char **binaries, cl_int *statuses,
                                     cl_int *status) {
    cl_program handle = cl.CreateProgramWithBinary(context, count, devices, sizes, binaries, statuses, status);
    ky_cl_unit *unit = handle ? add_single(handle, KY_CL_BINARY) : NULL;
    for (cl_uint i = 0; unit && i < count; i++) add_code(unit, devices[i], binaries[i], sizes[i]);
    return handle;
}

static cl_program create_with_il(cl_context context, const void *il, size_t size, cl_int *status) {
    cl_program handle = cl.CreateProgramWithIL(context, il, size, status);
    if (handle) add_code(add_single(handle, KY_CL_IL), NULL, il, size);
    return handle;
}

static cl_program create_with_built_in(cl_context context, cl_uint count, const cl_device_id *devices,
                                       const char *names, cl_int *status) {
    cl_program handle = cl.CreateProgramWithBuiltInKernels(context, count, devices, names, status);
    if (handle) add_code(add_single(handle, KY_CL_BUILT_IN), NULL, names, strlen(names));
    return handle;
}

static cl_int specialize(cl_program handle, cl_uint id, size_t size, const void *value) {
    cl_int status = cl.SetProgramSpecializationConstant(handle, id, size, value);
    ky_cl_program *program = ky_map_find(&programs, handle);
    if (program && !status) set_constant(program->units, id, value, size);
    return status;
}

/* Before the driver is called, as its callback may already make kernels. Headers are read now,
 * as they may be gone by the first launch. */
static void note_build(cl_program handle, const char *options, const ky_cl_header *headers, size_t count) {
    ky_cl_program *program = ky_map_find(&programs, handle);
    if (!program || program->link_options) return;
    ky_cl_unit *unit = program->units;
    drop_memos(program);
    free(unit->options);
    unit->options = ky_cl_copy_string(options);
    if (unit->kind != KY_CL_SOURCE) return;
    ky_text text = {0};
    unit->lacks_header = !ky_cl_inline_includes(&text, unit->codes->data, unit->options, headers, count);
    free(unit->inlined);
    unit->inlined =
        text.failed || !strcmp(ky_text_string(&text), unit->codes->data) ? NULL : ky_cl_copy(text.data, text.size);
    ky_text_free(&text);
}

/* The driver refuses to build a program that has kernels, which go on as they were. */
static int has_kernels(cl_program handle) {
    ky_cl_program *program = ky_map_find(&programs, handle);
    return program && program->kernel_count;
}

static cl_int build(cl_program handle, cl_uint count, const cl_device_id *devices, const char *options,
                    ky_cl_built callback, void *data) {
    if (!has_kernels(handle)) note_build(handle, options, NULL, 0);
    return cl.BuildProgram(handle, count, devices, options, callback, data);
}

static cl_int compile(cl_program handle, cl_uint count, const cl_device_id *devices, const char *options,
                      cl_uint header_count, const cl_program *headers, const char **names, ky_cl_built callback,
                      void *data) {
    ky_cl_header *known = ky_cl_allocate(header_count * sizeof *known);
    size_t known_count = 0;
    for (cl_uint i = 0; headers && names && i < header_count; i++) {
        ky_cl_program *header = ky_map_find(&programs, headers[i]);
        if (header && names[i] && header->units->kind == KY_CL_SOURCE)
            known[known_count++] = (ky_cl_header){names[i], header->units->codes->data};
    }
    if (!has_kernels(handle)) note_build(handle, options, known, known_count);
    free(known);
    return cl.CompileProgram(handle, count, devices, options, header_count, headers, names, callback, data);
}

/* A library's units become those of what it is linked into. */
static cl_program link_units(cl_context context, cl_uint count, const cl_device_id *devices, const char *options,
                             cl_uint part_count, const cl_program *parts, ky_cl_built callback, void *data,
                             cl_int *status) {
    cl_program handle = cl.LinkProgram(context, count, devices, options, part_count, parts, callback, data, status);
    if (!handle || ky_map_find(&programs, handle)) { /* its callback has made a kernel of it already */
        ky_map_retain(&programs, handle);
        return handle;
    }
    size_t unit_count = 0;
    for (cl_uint i = 0; i < part_count; i++) unit_count += ky_cl_hold_program(parts[i])->unit_count;
    ky_cl_program *program = add_program(handle, unit_count);
    program->link_options = ky_cl_copy_string(options);
    ky_cl_unit *next = program->units;
    for (cl_uint i = 0; i < part_count; i++) {
        const ky_cl_program *part = ky_map_find(&programs, parts[i]);
        for (size_t j = 0; j < part->unit_count; j++) *next++ = copy_unit(&part->units[j]);
        ky_cl_drop_program(parts[i]);
    }
    return handle;
}

static cl_int retain(cl_program handle) {
    ky_map_retain(&programs, handle);
    return cl.RetainProgram(handle);
}

static cl_int release(cl_program handle) {
    ky_cl_drop_program(handle);
    return cl.ReleaseProgram(handle);
}

void ky_cl_hook_programs(ky_cl_api *hooks) {
    hooks->CreateProgramWithSource = create_with_source;
    hooks->CreateProgramWithBinary = create_with_binary;
    hooks->CreateProgramWithIL = create_with_il;
    hooks->CreateProgramWithBuiltInKernels = create_with_built_in;
    hooks->SetProgramSpecializationConstant = specialize;
    hooks->BuildProgram = build;
    hooks->CompileProgram = compile;
    hooks->LinkProgram = link_units;
    hooks->RetainProgram = retain;
    hooks->ReleaseProgram = release;
}

ky_cl_code ky_cl_unit_code(const ky_cl_unit *unit, cl_device_id device) {
    if (unit->inlined) return (ky_cl_code){.size = strlen(unit->inlined), .data = unit->inlined};
    const ky_cl_code *code = unit->codes;
    while (code && code->next && code->device != device) code = code->next; /* a sub-device has none of its own */
    return code ? *code : (ky_cl_code){.data = ""};
}

/* 2 for `name(...) {`, 1 for any other mention. */
static int evidence_of_definition(const char *text, const char *name) {
    int best = 0;
    for (const char *at = text; (at = strstr(at, name)); at++) {
        const char *after = at + strlen(name);
        if ((at > text && strchr(KY_LETTERS, at[-1])) || strspn(after, KY_LETTERS)) continue;
        best = 1;
        if (after[strspn(after, " \t\r\n")] == '(' && after[strcspn(after, ";{")] == '{') return 2;
    }
    return best;
}

size_t ky_cl_home_unit(const ky_cl_program *program, const char *kernel) {
    size_t home = 0;
    int best = 0;
    for (size_t i = 0; program->unit_count > 1 && i < program->unit_count; i++) {
        const ky_cl_unit *unit = &program->units[i];
        int evidence =
            unit->kind == KY_CL_SOURCE ? evidence_of_definition(ky_cl_unit_code(unit, NULL).data, kernel) : 0;
        if (evidence > best) home = i, best = evidence;
    }
    return home;
}

static void note_failure(ky_text *log, cl_program handle, cl_device_id device, const char *step, cl_int status) {
    char *text = handle ? KY_CL_GET_STRING(GetProgramBuildInfo, handle, device, CL_PROGRAM_BUILD_LOG) : NULL;
    if (text && *text) ky_text_format(log, "%s", text);
    else ky_text_format(log, "%s failed with the OpenCL error %d", step, status);
    free(text);
    if (handle) cl.ReleaseProgram(handle);
}

static cl_program make_unit(const ky_cl_program *program, size_t index, cl_device_id device,
                            const ky_cl_variant *variant, int is_whole, ky_text *log) {
    const ky_cl_unit *unit = &program->units[index];
    ky_cl_code own = ky_cl_unit_code(unit, device);
    int is_replaced = variant->code && variant->unit == index;
    ky_cl_unit_kind kind = is_replaced ? variant->kind : unit->kind;
    const char *code = is_replaced ? variant->code : own.data;
    size_t size = is_replaced ? variant->size : own.size;
    cl_context context = program->context;
    cl_int status = CL_INVALID_VALUE;
    cl_program handle = NULL;
    if (kind == KY_CL_SOURCE) handle = cl.CreateProgramWithSource(context, 1, &code, &size, &status);
    else if (kind == KY_CL_IL && cl.CreateProgramWithIL) handle = cl.CreateProgramWithIL(context, code, size, &status);
    else if (kind == KY_CL_BINARY)
        handle = cl.CreateProgramWithBinary(context, 1, &device, &size, (const unsigned char **)&code, NULL, &status);
    for (const ky_cl_constant *c = unit->constants; handle && kind == KY_CL_IL && c; c = c->next)
        cl.SetProgramSpecializationConstant(handle, c->id, c->size, &c->value);
    ky_text options = {0};
    ky_text_format(&options, "%s %s", unit->options, variant->options);
    const char *words = ky_text_string(&options);
    if (handle && is_whole) status = cl.BuildProgram(handle, 1, &device, words, NULL, NULL);
    else if (handle && kind != KY_CL_BINARY)
        status = cl.CompileProgram(handle, 1, &device, words, 0, NULL, NULL, NULL, NULL);
    ky_text_free(&options);
    if (!status) return handle;
    note_failure(log, handle, device, handle ? "building" : "loading", status);
    return NULL;
}

int ky_cl_tells_parameters(cl_kernel kernel) {
    cl_uint count = 0, space;
    KY_CL_GET(GetKernelInfo, count, kernel, CL_KERNEL_NUM_ARGS);
    return !count || !KY_CL_GET(GetKernelArgInfo, space, kernel, 0, CL_KERNEL_ARG_ADDRESS_QUALIFIER);
}

static int all_tell_parameters(cl_program handle) {
    cl_uint count = 0;
    cl.CreateKernelsInProgram(handle, 0, NULL, &count);
    cl_kernel *kernels = ky_cl_allocate(count * sizeof *kernels);
    if (cl.CreateKernelsInProgram(handle, count, kernels, NULL)) count = 0;
    int all_do = 1;
    for (cl_uint i = 0; i < count; i++) {
        all_do &= ky_cl_tells_parameters(kernels[i]);
        cl.ReleaseKernel(kernels[i]);
    }
    free(kernels);
    return all_do;
}

/* PoCL tells parameters only if its linker is asked to, an option that other linkers refuse. */
static cl_program link_telling(const ky_cl_program *program, cl_device_id device, const cl_program *parts,
                               ky_text *log) {
    cl_int status;
    cl_uint count = (cl_uint)program->unit_count;
    cl_program linked =
        cl.LinkProgram(program->context, 1, &device, program->link_options, count, parts, NULL, NULL, &status);
    if (status) return note_failure(log, linked, device, "linking", status), NULL;
    if (all_tell_parameters(linked)) return linked;
    ky_text options = {0};
    ky_text_format(&options, "%s " KY_CL_ARGUMENT_INFO, program->link_options);
    cl_program asked =
        cl.LinkProgram(program->context, 1, &device, ky_text_string(&options), count, parts, NULL, NULL, &status);
    ky_text_free(&options);
    if (asked) cl.ReleaseProgram(status ? asked : linked);
    return status ? linked : asked;
}

cl_program ky_cl_build_variant(const ky_cl_program *program, cl_device_id device, const ky_cl_variant *variant,
                               ky_text *log) {
    if (!program->link_options || (variant->code && variant->kind == KY_CL_BINARY))
        return make_unit(program, variant->unit, device, variant, 1, log);
    cl_program *parts = ky_cl_allocate(program->unit_count * sizeof *parts), linked = NULL;
    cl_uint made = 0;
    while (made < program->unit_count && (parts[made] = make_unit(program, made, device, variant, 0, log))) made++;
    if (made == program->unit_count) linked = link_telling(program, device, parts, log);
    while (made) cl.ReleaseProgram(parts[--made]);
    free(parts);
    return linked;
}
