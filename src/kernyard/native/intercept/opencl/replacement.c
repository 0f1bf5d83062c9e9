#include "replacement.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Programs of one context with the same options share a build. A linked program has its own, which
 * is linked with its other units. */
typedef struct shared_build {
    cl_context context;
    cl_device_id device;
    const ky_cl_program *linked;
    size_t unit;
    char *options;
    cl_program handle; /* NULL if it does not build */
    size_t users;
    struct shared_build *next;
} shared_build;

static shared_build *builds;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* as programs are released on any thread */

static const char *label(void) { return ky_run_setting("opencl_label"); }

static ky_cl_variant read_variant(const ky_cl_launch *launch) {
    static char *code;
    size_t size = ky_run_number("opencl_size");
    FILE *file = code ? NULL : fopen(ky_run_setting("opencl_code"), "rbe");
    if (file) {
        code = ky_cl_allocate(size + 1);
        if (fread(code, 1, size, file) != size) free(code), code = NULL;
        fclose(file);
    }
    size_t home = ky_cl_home_unit(launch->kernel->program, launch->kernel->named->name);
    return (ky_cl_variant){home, (ky_cl_unit_kind)ky_run_number("opencl_kind"), code, size,
                           ky_run_setting("opencl_options")};
}

static shared_build *share_build(const ky_cl_launch *launch, const ky_cl_variant *variant) {
    const ky_cl_program *program = launch->kernel->program, *linked = program->link_options ? program : NULL;
    const char *options = program->units[variant->unit].options;
    pthread_mutex_lock(&lock);
    shared_build *build = builds;
    while (build && (build->context != program->context || build->device != launch->device || build->linked != linked ||
                     build->unit != variant->unit || strcmp(build->options, options)))
        build = build->next;
    if (build) build->users++;
    pthread_mutex_unlock(&lock);
    if (build) return build;

    ky_text log = {0};
    cl_program handle = variant->code ? ky_cl_build_variant(program, launch->device, variant, &log) : NULL;
    if (!variant->code) ky_run_note("error", "the program's process cannot read the copy of %s in the cache", label());
    else if (!handle)
        ky_run_note("error", "%s does not build with the options '%s':\n%.20000s", label(), options,
                    ky_text_string(&log));
    ky_text_free(&log);
    build = ky_cl_allocate(sizeof *build);
    pthread_mutex_lock(&lock);
    *build = (shared_build){program->context,           launch->device, linked, variant->unit,
                            ky_cl_copy_string(options), handle,         1,      builds};
    builds = build;
    pthread_mutex_unlock(&lock);
    return build;
}

static void leave_build(shared_build *build) {
    pthread_mutex_lock(&lock);
    int is_unused = !--build->users;
    shared_build **link = &builds;
    while (*link != build) link = &(*link)->next;
    if (is_unused) *link = build->next;
    pthread_mutex_unlock(&lock);
    if (!is_unused) return;
    if (build->handle) cl.ReleaseProgram(build->handle);
    free(build->options);
    free(build);
}

static void drop_replacement(ky_cl_memo *memo) {
    ky_cl_replacement *replacement = (ky_cl_replacement *)memo;
    if (replacement->kernel) cl.ReleaseKernel(replacement->kernel);
    if (replacement->twin) cl.ReleaseKernel(replacement->twin);
    ky_cl_free_parameters(&replacement->parameters);
    leave_build(replacement->build);
}

/* The one that --with names, else the one of the same name, else the only one. */
static cl_kernel pick_kernel(cl_program program, const char *original) {
    const char *chosen = ky_run_setting("opencl_name"), *wanted = chosen ? chosen : original;
    char *names = KY_CL_GET_STRING(GetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);
    const char *at = names;
    while (*at && (strcspn(at, ";") != strlen(wanted) || strncmp(at, wanted, strlen(wanted))))
        at += strcspn(at, ";"), at += *at == ';';
    const char *name = *at ? wanted : !chosen && *names && !strchr(names, ';') ? names : NULL;
    cl_kernel kernel = name ? cl.CreateKernel(program, name, NULL) : NULL;
    if (!kernel)
        ky_run_note("error", "%s has no kernel %s; pick one with --with FILE:NAME, from: %.2000s", label(), wanted,
                    names);
    free(names);
    return kernel;
}

static int is_global_pointer(const ky_cl_parameter *parameter) {
    return parameter->is_pointer && parameter->space != CL_KERNEL_ARG_ADDRESS_LOCAL;
}

/* A pointer may go from scalars to vectors of them. The driver checks the size of a struct. */
static int takes_same(const ky_cl_parameter *old, const ky_cl_parameter *new) {
    if (old->is_pointer != new->is_pointer || is_global_pointer(old) != is_global_pointer(new)) return 0;
    if (old->is_pointer) return !is_global_pointer(old) || !old->item || !new->item || old->item == new->item;
    if (old->item || new->item) return old->item == new->item && old->lanes == new->lanes;
    int is_object = old->space != CL_KERNEL_ARG_ADDRESS_PRIVATE || new->space != old->space;
    return !strcmp(old->type, new->type) ||
           !(is_object || !strcmp(old->type, "sampler_t") || !strcmp(new->type, "sampler_t"));
}

/* For an original that does not tell its parameters, its arguments are all that there is. */
static int takes(const ky_cl_parameter *new, const ky_cl_operand *operand) {
    switch (operand->kind) {
    case KY_CL_BUFFER:
    case KY_CL_SVM: return is_global_pointer(new);
    case KY_CL_LOCAL: return new->is_pointer && (!is_global_pointer(new) || operand->size == sizeof(cl_mem));
    case KY_CL_IMAGE: return !strncmp(new->type, "image", 5);
    case KY_CL_SAMPLER: return !strcmp(new->type, "sampler_t");
    case KY_CL_VALUE:
        if (is_global_pointer(new))
            return operand->size == sizeof(cl_mem) && !memcmp(operand->value, &(cl_mem){0}, sizeof(cl_mem));
        if (new->item && operand->size != new->dtype.size * (new->lanes == 3 ? 4 : new->lanes)) return 0;
        return new->space == CL_KERNEL_ARG_ADDRESS_PRIVATE && strcmp(new->type, "sampler_t");
    default: return 1;
    }
}

static int fits(const ky_cl_launch *launch, const ky_cl_parameters *old, const ky_cl_parameters *new) {
    ky_cl_operands operands = ky_cl_resolve(launch, old);
    cl_uint at = 0;
    while (at < old->count && at < new->count &&
           (!new->is_known ||
            (old->is_known ? takes_same(&old->each[at], &new->each[at]) : takes(&new->each[at], &operands.each[at]))))
        at++;
    ky_cl_free_operands(&operands);
    if (at == old->count && at == new->count) return 1;
    const char *name = launch->kernel->named->name;
    ky_text text = {0};
    if (old->count != new->count) ky_text_format(&text, "it has %u parameters, not %u", new->count, old->count);
    else ky_text_format(&text, "its parameter %s differs", new->each[at].name);
    ky_text_format(&text, "\n  original:    ");
    ky_cl_show_prototype(&text, name, old);
    ky_text_format(&text, "\n  replacement: ");
    ky_cl_show_prototype(&text, name, new);
    ky_run_note("error", "%s cannot replace %s: %s", label(), name, ky_text_string(&text));
    ky_text_free(&text);
    return 0;
}

ky_cl_replacement *ky_cl_replacement_for(const ky_cl_launch *launch, const ky_cl_parameters *originals) {
    ky_cl_program *program = launch->kernel->program;
    const char *name = launch->kernel->named->name;
    ky_cl_replacement *replacement = ky_cl_find_memo(program, drop_replacement, launch->device, name);
    if (replacement) return replacement;
    replacement = ky_cl_add_memo(program, drop_replacement, launch->device, name, sizeof *replacement);
    ky_cl_variant variant = read_variant(launch);
    replacement->build = share_build(launch, &variant);
    cl_kernel kernel = replacement->build->handle ? pick_kernel(replacement->build->handle, name) : NULL;
    if (!kernel) return replacement;
    ky_cl_read_parameters(&replacement->parameters, program, launch->device, &variant, kernel);
    if (fits(launch, originals, &replacement->parameters)) replacement->kernel = kernel;
    else cl.ReleaseKernel(kernel);
    return replacement;
}
