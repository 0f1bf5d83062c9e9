/* Only the program can build a replacement, for only it knows its devices and options. The command is told
 * what came of that, and decides: intercept/opencl.py answers the three questions that are asked here. */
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
    int32_t number; /* of the replacement */
    char *options;
    cl_program handle; /* NULL if it does not build */
    ky_text log;
    size_t users;
    struct shared_build *next;
} shared_build;

static shared_build *builds;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* as programs are released on any thread */

enum { LEFT_ALONE = -1, REFUSED = -2 }; /* answers; all others are from 0 */

static ky_text start_question(const ky_cl_launch *launch, const char *step, int32_t number) {
    ky_text question = ky_run_message("question", launch->kernel->named);
    ky_text_format(&question, ",\"step\":\"%s\",\"number\":%d", step, number);
    return question;
}

static int32_t ask(ky_text *question) {
    const ky_answer *answer = ky_run_ask(question);
    return answer ? (int32_t)answer->numbers[0] : LEFT_ALONE;
}

static const char *setting_of(const char *what, int32_t number) {
    char key[64];
    snprintf(key, sizeof key, "opencl_%s_%d", what, number);
    const char *value = ky_run_setting(key);
    return value ? value : "";
}

/* The caller frees its code, which is NULL if it cannot be read. */
static ky_cl_variant read_variant(const ky_cl_launch *launch, int32_t number) {
    size_t size = strtoull(setting_of("size", number), NULL, 10);
    char *code = ky_cl_allocate(size + 1);
    FILE *file = fopen(setting_of("code", number), "rbe");
    if (!file || fread(code, 1, size, file) != size) free(code), code = NULL;
    if (file) fclose(file);
    size_t home = ky_cl_home_unit(launch->kernel->program, launch->kernel->named->name);
    return (ky_cl_variant){home, (ky_cl_unit_kind)atoi(setting_of("kind", number)), code, size,
                           setting_of("options", number)};
}

static shared_build *share_build(const ky_cl_launch *launch, int32_t number, const ky_cl_variant *variant) {
    const ky_cl_program *program = launch->kernel->program, *linked = program->link_options ? program : NULL;
    const char *options = program->units[variant->unit].options;
    pthread_mutex_lock(&lock);
    shared_build *build = builds;
    while (build && (build->context != program->context || build->device != launch->device || build->linked != linked ||
                     build->unit != variant->unit || build->number != number || strcmp(build->options, options)))
        build = build->next;
    if (build) build->users++;
    pthread_mutex_unlock(&lock);
    if (build) return build;

    ky_text log = {0};
    cl_program handle = variant->code ? ky_cl_build_variant(program, launch->device, variant, &log) : NULL;
    if (!variant->code) ky_text_format(&log, "the program's process cannot read its copy in kernyard's cache");
    build = ky_cl_allocate(sizeof *build);
    pthread_mutex_lock(&lock);
    *build = (shared_build){program->context,
                            launch->device,
                            linked,
                            variant->unit,
                            number,
                            ky_cl_copy_string(options),
                            handle,
                            log,
                            1,
                            builds};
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
    ky_text_free(&build->log);
    free(build->options);
    free(build);
}

static void drop_replacement(ky_cl_memo *memo) {
    ky_cl_replacement *replacement = (ky_cl_replacement *)memo;
    if (replacement->kernel) cl.ReleaseKernel(replacement->kernel);
    if (replacement->twin) cl.ReleaseKernel(replacement->twin);
    ky_cl_free_parameters(&replacement->parameters);
    if (replacement->build) leave_build(replacement->build);
}

/* Returns the answer: the place of the kernel among the program's names. */
static int32_t pick_kernel(const ky_cl_launch *launch, const shared_build *build, cl_kernel *kernel) {
    char *names = build->handle ? KY_CL_GET_STRING(GetProgramInfo, build->handle, CL_PROGRAM_KERNEL_NAMES) : NULL;
    ky_text question = start_question(launch, "kernel", build->number);
    ky_text_member(&question, "options", build->options);
    ky_text_member(&question, names ? "names" : "log", names ? names : ky_text_string(&build->log));
    int32_t answer = ask(&question);
    char *rest = NULL, *name = names && answer >= 0 ? strtok_r(names, ";", &rest) : NULL;
    for (int32_t i = 0; name && i < answer; i++) name = strtok_r(NULL, ";", &rest);
    *kernel = name ? cl.CreateKernel(build->handle, name, NULL) : NULL;
    free(names);
    return answer >= 0 && !*kernel ? REFUSED : answer;
}

static ky_cl_kind kind_of(const ky_cl_parameter *it) {
    if (it->is_pointer) return it->space == CL_KERNEL_ARG_ADDRESS_LOCAL ? KY_CL_LOCAL : KY_CL_BUFFER;
    if (!strcmp(it->type, "sampler_t")) return KY_CL_SAMPLER;
    if (it->space == CL_KERNEL_ARG_ADDRESS_PRIVATE) return KY_CL_VALUE;
    return strncmp(it->type, "image", 5) ? KY_CL_OPAQUE : KY_CL_IMAGE;
}

/* Where the driver does not tell the parameters, a launch's `arguments` show what they can, if there are any. */
static void describe(ky_text *to, const char *key, const char *name, const ky_cl_parameters *parameters,
                     const ky_cl_operand *arguments) {
    ky_text prototype = {0};
    ky_cl_show_prototype(&prototype, name, parameters);
    ky_text_format(to, ",\"%s\":{", key);
    ky_text_member(to, "name", name);
    ky_text_member(to, "text", ky_text_string(&prototype));
    ky_text_free(&prototype);
    ky_text_format(to, ",\"parameters\":[");
    for (cl_uint i = 0; i < parameters->count; i++) {
        const ky_cl_parameter *it = &parameters->each[i];
        ky_text_format(to, "%s{", i ? "," : "");
        ky_text_member(to, "name", it->name);
        if (parameters->is_known || arguments) {
            ky_cl_kind kind = parameters->is_known ? kind_of(it) : arguments[i].kind;
            size_t size = !parameters->is_known ? arguments[i].size
                          : kind == KY_CL_VALUE ? it->dtype.size * it->lanes
                                                : 0;
            ky_text_member(to, "kind", ky_cl_name_of_kind(kind));
            if (it->item) ky_text_member(to, "item", it->item);
            if (size && (kind == KY_CL_VALUE || kind == KY_CL_LOCAL)) ky_text_format(to, ",\"size\":%zu", size);
        }
        ky_text_format(to, "}");
    }
    ky_text_format(to, "]}");
}

static int32_t ask_whether_it_fits(const ky_cl_launch *launch, const ky_cl_parameters *originals,
                                   const ky_cl_replacement *replacement) {
    ky_text question = start_question(launch, "fit", replacement->build->number);
    char *name = KY_CL_GET_STRING(GetKernelInfo, replacement->kernel, CL_KERNEL_FUNCTION_NAME);
    ky_cl_operands operands = ky_cl_resolve(launch, originals);
    describe(&question, "original", launch->kernel->named->name, originals, operands.each);
    describe(&question, "replacement", name, &replacement->parameters, NULL);
    ky_cl_free_operands(&operands);
    free(name);
    return ask(&question);
}

ky_cl_replacement *ky_cl_replacement_for(const ky_cl_launch *launch, const ky_cl_parameters *originals) {
    ky_cl_program *program = launch->kernel->program;
    const char *name = launch->kernel->named->name;
    ky_cl_replacement *replacement = ky_cl_find_memo(program, drop_replacement, launch->device, name);
    if (replacement) return replacement;
    replacement = ky_cl_add_memo(program, drop_replacement, launch->device, name, sizeof *replacement);
    ky_text question = start_question(launch, "files", 0);
    int32_t answer = ask(&question);
    if (answer < 0) return replacement;
    ky_cl_variant variant = read_variant(launch, answer);
    replacement->build = share_build(launch, answer, &variant);
    if ((answer = pick_kernel(launch, replacement->build, &replacement->kernel)) >= 0) {
        ky_cl_read_parameters(&replacement->parameters, program, launch->device, &variant, replacement->kernel);
        if ((answer = ask_whether_it_fits(launch, originals, replacement)) < 0)
            cl.ReleaseKernel(replacement->kernel), replacement->kernel = NULL;
    }
    replacement->is_refused = answer == REFUSED;
    free((char *)variant.code);
    return replacement;
}
