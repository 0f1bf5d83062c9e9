#include "parameters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "map.h"

static const struct scalar {
    const char *name;
    ky_dtype dtype;
    const char *extension;
} scalars[] = {
    {"char", {'i', 1}, NULL},
    {"uchar", {'u', 1}, NULL},
    {"short", {'i', 2}, NULL},
    {"ushort", {'u', 2}, NULL},
    {"int", {'i', 4}, NULL},
    {"uint", {'u', 4}, NULL},
    {"long", {'i', 8}, NULL},
    {"ulong", {'u', 8}, NULL},
    {"half", {'f', 2}, "cl_khr_fp16"},
    {"float", {'f', 4}, NULL},
    {"double", {'f', 8}, "cl_khr_fp64"},
};
static const char *const lane_suffixes[] = {"", "2", "3", "4", "8", "16"};
enum { SCALARS = sizeof scalars / sizeof *scalars, WIDTHS = sizeof lane_suffixes / sizeof *lane_suffixes };

/* Built-in types are numbered from 1, scalar by scalar and then width by width. */
static void set_type(ky_cl_parameter *parameter, size_t number) {
    if (number < 1 || number > SCALARS * WIDTHS) return;
    const char *suffix = lane_suffixes[(number - 1) % WIDTHS];
    parameter->item = scalars[(number - 1) / WIDTHS].name;
    parameter->dtype = scalars[(number - 1) / WIDTHS].dtype;
    parameter->lanes = *suffix ? (unsigned)atoi(suffix) : 1;
}

static size_t number_of_type(const char *name) {
    int is_unsigned = !strncmp(name, "unsigned ", 9);
    for (size_t i = 0; i < SCALARS * WIDTHS; i++) {
        char spelled[16];
        snprintf(spelled, sizeof spelled, "%s%s", scalars[i / WIDTHS].name, lane_suffixes[i % WIDTHS]);
        if (is_unsigned ? *spelled == 'u' && !strcmp(spelled + 1, name + 9) : !strcmp(spelled, name)) return i + 1;
    }
    return 0;
}

static int may_be_typedef(const ky_cl_parameter *parameter) {
    const char *type = parameter->type;
    int is_object =
        !parameter->is_pointer && (parameter->space != CL_KERNEL_ARG_ADDRESS_PRIVATE || !strcmp(type, "sampler_t"));
    return !parameter->item && !is_object && *type && strcmp(type, "void") && !strpbrk(type, " *([");
}

/* The driver names a typedef but not what it stands for. So each becomes a kernel whose required
 * work-group size, which can be asked for without running it, is the number of the type. */
static void write_probes(ky_text *code, const ky_cl_parameters *parameters) {
    ky_text_format(code, "\n#define KY_IS(type, other, number) + number * __builtin_types_compatible_p(type, other)\n");
    for (size_t i = 0; i < SCALARS; i++) {
        const struct scalar *scalar = &scalars[i];
        if (scalar->extension) {
            ky_text_format(code, "#ifndef %s\n#define KY_IS_%s(type) ", scalar->extension, scalar->name);
            if (scalar->dtype.size == 2) ky_text_format(code, "KY_IS(type, half, %zu)", i * WIDTHS + 1);
            ky_text_format(code, "\n#else\n#pragma OPENCL EXTENSION %s : enable\n", scalar->extension);
        }
        ky_text_format(code, "#define KY_IS_%s(type)", scalar->name);
        for (size_t j = 0; j < WIDTHS; j++)
            ky_text_format(code, " KY_IS(type, %s%s, %zu)", scalar->name, lane_suffixes[j], i * WIDTHS + j + 1);
        ky_text_format(code, scalar->extension ? "\n#endif\n" : "\n");
    }
    for (cl_uint p = 0; p < parameters->count; p++) {
        if (!may_be_typedef(&parameters->each[p])) continue;
        ky_text_format(code, "__kernel __attribute__((reqd_work_group_size(1");
        for (size_t i = 0; i < SCALARS; i++)
            ky_text_format(code, " KY_IS_%s(%s)", scalars[i].name, parameters->each[p].type);
        ky_text_format(code, ", 1, 1))) void ky_probe_%u(__global int *unused) {}\n", p);
    }
}

static void resolve_typedefs(const ky_cl_program *program, cl_device_id device, ky_cl_variant variant,
                             ky_cl_parameters *parameters) {
    cl_uint first = 0;
    while (first < parameters->count && !may_be_typedef(&parameters->each[first])) first++;
    if (first == parameters->count || variant.kind != KY_CL_SOURCE) return;
    ky_text code = {0}, log = {0};
    ky_text_append(&code, variant.code, variant.size);
    write_probes(&code, parameters);
    variant.code = ky_text_string(&code), variant.size = code.size;
    cl_program probes = code.failed ? NULL : ky_cl_build_variant(program, device, &variant, &log);
    for (cl_uint p = first; probes && p < parameters->count; p++) {
        char name[32];
        size_t size[3] = {0};
        snprintf(name, sizeof name, "ky_probe_%u", p);
        cl_kernel probe = may_be_typedef(&parameters->each[p]) ? cl.CreateKernel(probes, name, NULL) : NULL;
        if (!probe) continue;
        KY_CL_GET(GetKernelWorkGroupInfo, size, probe, device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
        set_type(&parameters->each[p], size[0] - 1);
        cl.ReleaseKernel(probe);
    }
    if (probes) cl.ReleaseProgram(probes);
    ky_text_free(&code);
    ky_text_free(&log);
}

static void read_parameter(ky_cl_parameter *parameter, cl_kernel kernel, cl_uint index) {
    cl_ulong qualifiers = 0;
    cl_uint access = 0;
    KY_CL_GET(GetKernelArgInfo, parameter->space, kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER);
    KY_CL_GET(GetKernelArgInfo, qualifiers, kernel, index, CL_KERNEL_ARG_TYPE_QUALIFIER);
    KY_CL_GET(GetKernelArgInfo, access, kernel, index, CL_KERNEL_ARG_ACCESS_QUALIFIER);
    parameter->name = KY_CL_GET_STRING(GetKernelArgInfo, kernel, index, CL_KERNEL_ARG_NAME);
    parameter->type = KY_CL_GET_STRING(GetKernelArgInfo, kernel, index, CL_KERNEL_ARG_TYPE_NAME);
    size_t length = strlen(parameter->type);
    parameter->is_pointer = length && parameter->type[length - 1] == '*';
    if (parameter->is_pointer) parameter->type[--length] = 0;
    while (length && parameter->type[length - 1] == ' ') parameter->type[--length] = 0;
    parameter->is_read_only = (qualifiers & CL_KERNEL_ARG_TYPE_CONST && parameter->is_pointer) ||
                              access == CL_KERNEL_ARG_ACCESS_READ_ONLY ||
                              parameter->space == CL_KERNEL_ARG_ADDRESS_CONSTANT;
    parameter->dtype = (ky_dtype){'u', 1};
    set_type(parameter, number_of_type(parameter->type));
    if (!*parameter->name) {
        free(parameter->name);
        snprintf(parameter->name = ky_cl_allocate(16), 16, "arg%u", index);
    }
}

void ky_cl_read_parameters(ky_cl_parameters *parameters, const ky_cl_program *program, cl_device_id device,
                           const ky_cl_variant *variant, cl_kernel kernel) {
    parameters->is_known = ky_cl_tells_parameters(kernel);
    KY_CL_GET(GetKernelInfo, parameters->count, kernel, CL_KERNEL_NUM_ARGS);
    parameters->each = ky_cl_allocate(parameters->count * sizeof *parameters->each);
    for (cl_uint i = 0; i < parameters->count; i++) read_parameter(&parameters->each[i], kernel, i);
    resolve_typedefs(program, device, *variant, parameters);
}

void ky_cl_free_parameters(ky_cl_parameters *parameters) {
    for (cl_uint i = 0; i < parameters->count; i++) free(parameters->each[i].name), free(parameters->each[i].type);
    free(parameters->each);
}

typedef struct {
    ky_cl_memo memo;
    cl_program handle; /* NULL if it does not build */
} side_build;

static void drop_side_build(ky_cl_memo *memo) {
    if (((side_build *)memo)->handle) cl.ReleaseProgram(((side_build *)memo)->handle);
}

static void drop_parameters(ky_cl_memo *memo) { ky_cl_free_parameters((ky_cl_parameters *)memo); }

static cl_kernel make_telling_twin(ky_cl_program *program, cl_device_id device, const char *name) {
    side_build *built = ky_cl_find_memo(program, drop_side_build, device, "");
    if (!built) {
        ky_text log = {0};
        built = ky_cl_add_memo(program, drop_side_build, device, "", sizeof *built);
        built->handle = ky_cl_build_variant(program, device, &(ky_cl_variant){.options = KY_CL_ARGUMENT_INFO}, &log);
        ky_text_free(&log);
    }
    return built->handle ? cl.CreateKernel(built->handle, name, NULL) : NULL;
}

ky_cl_parameters *ky_cl_parameters_of(ky_cl_program *program, cl_device_id device, cl_kernel kernel, const char *name) {
    ky_cl_parameters *known = ky_cl_find_memo(program, drop_parameters, device, name);
    if (known) return known;
    size_t home = ky_cl_home_unit(program, name);
    ky_cl_code code = ky_cl_unit_code(&program->units[home], device);
    ky_cl_variant same = {home, program->units[home].kind, code.data, code.size, ""};
    int can_learn = (same.kind == KY_CL_SOURCE || same.kind == KY_CL_IL) && !ky_cl_tells_parameters(kernel);
    cl_kernel twin = can_learn ? make_telling_twin(program, device, name) : NULL;
    cl_uint count = 0, twins_count = 0;
    KY_CL_GET(GetKernelInfo, count, kernel, CL_KERNEL_NUM_ARGS);
    if (twin) KY_CL_GET(GetKernelInfo, twins_count, twin, CL_KERNEL_NUM_ARGS);
    known = ky_cl_add_memo(program, drop_parameters, device, name, sizeof *known);
    ky_cl_read_parameters(known, program, device, &same, twin && count == twins_count ? twin : kernel);
    if (twin) cl.ReleaseKernel(twin);
    return known;
}

/* Such as `__global const float *x`. */
static void show_parameter(ky_text *out, const ky_cl_parameter *parameter) {
    static const char *const spaces[] = {"__global ", "__local ", "__constant "};
    cl_uint space = parameter->space - CL_KERNEL_ARG_ADDRESS_GLOBAL;
    int is_const = parameter->is_read_only && parameter->space != CL_KERNEL_ARG_ADDRESS_CONSTANT;
    if (parameter->is_pointer) ky_text_format(out, "%s%s", space < 3 ? spaces[space] : "", is_const ? "const " : "");
    if (parameter->item) ky_text_format(out, "%s%.0u ", parameter->item, parameter->lanes > 1 ? parameter->lanes : 0);
    else if (*parameter->type) ky_text_format(out, "%s ", parameter->type);
    ky_text_format(out, "%s%s", parameter->is_pointer ? "*" : "", parameter->name);
}

void ky_cl_show_prototype(ky_text *out, const char *name, const ky_cl_parameters *parameters) {
    ky_text_format(out, "__kernel void %s(", name);
    for (cl_uint i = 0; i < parameters->count; i++) {
        if (i) ky_text_format(out, ", ");
        show_parameter(out, &parameters->each[i]);
    }
    ky_text_format(out, ")");
}
