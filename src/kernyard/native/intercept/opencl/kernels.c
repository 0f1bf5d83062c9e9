#include "kernels.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

ky_map ky_cl_kernels;

typedef struct known_name {
    ky_kernel kernel;
    int matches;
    struct known_name *next;
} known_name;

/* NULL unless it matches. */
static ky_kernel *find_name(const char *name) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static known_name *names;
    pthread_mutex_lock(&lock);
    known_name *known = names;
    while (known && strcmp(known->kernel.name, name)) known = known->next;
    if (!known) {
        const char *patterns = ky_run_setting("kernel");
        int matches = !patterns || ky_run_any_matches(patterns, name);
        known = ky_cl_allocate(sizeof *known);
        *known = (known_name){{.runtime = "opencl", .name = ky_cl_copy_string(name)}, matches, names};
        names = known;
        ky_run_note("name", "%s", name);
    }
    pthread_mutex_unlock(&lock);
    return known->matches ? &known->kernel : NULL;
}

static ky_cl_kernel *note_kernel(cl_kernel handle) {
    if (!handle) return NULL;
    char *name = KY_CL_GET_STRING(GetKernelInfo, handle, CL_KERNEL_FUNCTION_NAME);
    ky_kernel *named = find_name(name);
    free(name);
    if (!named) return NULL;
    ky_cl_kernel *kernel = ky_cl_allocate(sizeof *kernel);
    kernel->named = named;
    if (ky_run.mode != KY_TRACE) {
        cl_program program = NULL;
        KY_CL_GET(GetKernelInfo, program, handle, CL_KERNEL_PROGRAM);
        KY_CL_GET(GetKernelInfo, kernel->count, handle, CL_KERNEL_NUM_ARGS);
        kernel->arguments = ky_cl_allocate(kernel->count * sizeof *kernel->arguments);
        cl.RetainProgram(program); /* some drivers void the handle with the last explicit reference */
        kernel->program = ky_cl_hold_program(program);
        kernel->program->kernel_count++;
    }
    ky_map_add(&ky_cl_kernels, handle, kernel);
    return kernel;
}

static void set(ky_cl_setting *setting, ky_cl_setting_kind kind, const void *data, size_t size) {
    if (data && setting->data && size == setting->size) {
        memcpy(setting->data, data, size);
    } else {
        free(setting->data);
        setting->data = data ? ky_cl_copy(data, size) : NULL;
    }
    setting->kind = kind, setting->size = size;
}

static cl_kernel create(cl_program program, const char *name, cl_int *status) {
    cl_kernel handle = cl.CreateKernel(program, name, status);
    note_kernel(handle);
    return handle;
}

static cl_int create_all(cl_program program, cl_uint room, cl_kernel *handles, cl_uint *count) {
    cl_uint own_count;
    if (!count) count = &own_count;
    cl_int status = cl.CreateKernelsInProgram(program, room, handles, count);
    for (cl_uint i = 0; !status && handles && i < *count; i++) note_kernel(handles[i]);
    return status;
}

static cl_kernel clone_kernel(cl_kernel original, cl_int *status) {
    cl_kernel handle = cl.CloneKernel(original, status);
    const ky_cl_kernel *from = ky_map_find(&ky_cl_kernels, original);
    ky_cl_kernel *to = note_kernel(handle);
    for (cl_uint i = 0; from && to && i < to->count; i++)
        set(&to->arguments[i], from->arguments[i].kind, from->arguments[i].data, from->arguments[i].size);
    for (cl_uint i = 0; from && to && i < KY_CL_EXEC_INFOS; i++)
        set(&to->exec_infos[i], from->exec_infos[i].kind, from->exec_infos[i].data, from->exec_infos[i].size);
    return handle;
}

static cl_int retain(cl_kernel handle) {
    ky_map_retain(&ky_cl_kernels, handle);
    return cl.RetainKernel(handle);
}

static cl_int release(cl_kernel handle) {
    ky_cl_kernel *kernel = ky_map_release(&ky_cl_kernels, handle);
    if (kernel && kernel->program) {
        for (cl_uint i = 0; i < kernel->count; i++) free(kernel->arguments[i].data);
        for (cl_uint i = 0; i < KY_CL_EXEC_INFOS; i++) free(kernel->exec_infos[i].data);
        free(kernel->arguments);
        kernel->program->kernel_count--;
        cl_program program = kernel->program->handle;
        ky_cl_drop_program(program);
        cl.ReleaseProgram(program);
    }
    free(kernel);
    return cl.ReleaseKernel(handle);
}

/* OpenCL leaves it to the program to keep two threads from setting one kernel's arguments. */
static cl_int set_argument(cl_kernel handle, cl_uint index, size_t size, const void *value) {
    cl_int status = cl.SetKernelArg(handle, index, size, value);
    ky_cl_kernel *kernel = ky_map_find(&ky_cl_kernels, handle);
    if (kernel && !status && index < kernel->count)
        set(&kernel->arguments[index], value ? KY_CL_BYTES : KY_CL_NO_BYTES, value, size);
    return status;
}

static cl_int set_svm_argument(cl_kernel handle, cl_uint index, const void *pointer) {
    cl_int status = cl.SetKernelArgSVMPointer(handle, index, pointer);
    ky_cl_kernel *kernel = ky_map_find(&ky_cl_kernels, handle);
    if (kernel && !status && index < kernel->count)
        set(&kernel->arguments[index], KY_CL_SVM_POINTER, &pointer, sizeof pointer);
    return status;
}

static cl_int set_exec_info(cl_kernel handle, cl_uint what, size_t size, const void *value) {
    cl_int status = cl.SetKernelExecInfo(handle, what, size, value);
    ky_cl_kernel *kernel = ky_map_find(&ky_cl_kernels, handle);
    cl_uint index = what - CL_KERNEL_EXEC_INFO_SVM_PTRS;
    if (kernel && !status && index < KY_CL_EXEC_INFOS)
        set(&kernel->exec_infos[index], KY_CL_BYTES, value, value ? size : 0);
    return status;
}

cl_int ky_cl_copy_arguments(const ky_cl_kernel *from, cl_kernel to, cl_uint *index) {
    for (cl_uint i = 0; i < KY_CL_EXEC_INFOS; i++) {
        const ky_cl_setting *info = &from->exec_infos[i];
        if (info->kind) cl.SetKernelExecInfo(to, CL_KERNEL_EXEC_INFO_SVM_PTRS + i, info->size, info->data);
    }
    for (*index = 0; *index < from->count; ++*index) {
        const ky_cl_setting *setting = &from->arguments[*index];
        cl_int status = CL_INVALID_KERNEL_ARGS;
        if (setting->kind == KY_CL_SVM_POINTER)
            status = cl.SetKernelArgSVMPointer(to, *index, *(void **)(void *)setting->data);
        else if (setting->kind) status = cl.SetKernelArg(to, *index, setting->size, setting->data);
        if (status) return status;
    }
    return CL_SUCCESS;
}

void ky_cl_hook_kernels(ky_cl_api *hooks) {
    hooks->CreateKernel = create;
    hooks->CreateKernelsInProgram = create_all;
    hooks->CloneKernel = clone_kernel;
    hooks->RetainKernel = retain;
    hooks->ReleaseKernel = release;
    if (ky_run.mode == KY_TRACE) return;
    hooks->SetKernelArg = set_argument;
    hooks->SetKernelArgSVMPointer = set_svm_argument;
    hooks->SetKernelExecInfo = set_exec_info;
}
