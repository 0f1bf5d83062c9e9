/* `kernyard swap`: runs the replacement, and with --verify the original too, on copies. */
#include <stdlib.h>

#include "memory.h"
#include "replacement.h"
#include "stream.h"

enum { BEFORE, EXPECTED, ACTUAL, SNAPSHOTS };

typedef struct {
    ky_cl_job job;
    ky_kernel *kernel;
    uint64_t id;
    ky_cl_operands operands;
    ky_cl_parameters *parameters; /* for names and dtypes: the original's, if it tells them */
} verification;

static int differs(const verification *v, size_t index) {
    const ky_cl_parameter *parameter = &v->parameters->each[index];
    ky_cl_view view = ky_cl_view_of(&v->operands, index, parameter);
    const char *first = v->job.memory + view.place;
    size_t size = v->operands.size, count = v->operands.each[index].size / view.dtype.size;
    ky_operands compared = {
        view.dtype, count, view.dtype.size, first + EXPECTED * size, first + ACTUAL * size, first + BEFORE * size,
        NULL};
    return ky_run_differs(v->kernel, v->id, parameter->name, &compared, view.rank, view.shape);
}

static void note_unverified(const ky_kernel *kernel, const char *subject, const char *reason) {
    ky_run_note("notice", "a launch of %s is not verified: %s%s%s", kernel->name, subject, *subject ? " " : "", reason);
}

static void compare(ky_cl_job *job) {
    verification *v = (verification *)job;
    if (job->status) {
        ky_run_note("notice", "a launch of %s is not verified: it failed with the OpenCL error %d", v->kernel->name,
                    job->status);
    } else if (job->failure && !job->is_refused) {
        note_unverified(v->kernel, "", job->failure);
    } else if (!job->is_refused) {
        int any_differs = 0;
        for (size_t i = 0; i < v->operands.count; i++)
            if (v->operands.each[i].is_written) any_differs |= differs(v, i);
        ky_run_verified(v->kernel, any_differs);
    }
    ky_cl_free_operands(&v->operands);
    ky_cl_release_memo(&v->parameters->memo);
}

/* Sub-buffers are added to `made`, as a kernel does not keep its arguments alive until it is enqueued. */
static cl_int pass_copy(cl_kernel twin, cl_uint index, const ky_cl_operand *operand, const ky_cl_block *copy,
                        cl_mem *made) {
    if (operand->kind == KY_CL_SVM) return cl.SetKernelArgSVMPointer(twin, index, copy->svm + operand->offset);
    cl_int status = CL_SUCCESS;
    const size_t region[] = {operand->offset, operand->size};
    if (operand->size != copy->size)
        *made = cl.CreateSubBuffer(copy->object, 0, CL_BUFFER_CREATE_TYPE_REGION, region, &status);
    return status ? status : cl.SetKernelArg(twin, index, sizeof(cl_mem), *made ? made : &copy->object);
}

static void run_original(verification *v, const ky_cl_launch *launch, cl_kernel twin) {
    const ky_cl_operands *operands = &v->operands;
    ky_cl_block *copies = ky_cl_allocate(operands->block_count * sizeof *copies);
    cl_mem *made = ky_cl_allocate(operands->count * sizeof *made);
    for (size_t i = 0; i < operands->block_count; i++)
        if (operands->blocks[i].is_written) copies[i] = ky_cl_job_copy(&v->job, &operands->blocks[i]);
    cl_uint refused;
    cl_int status = !twin || v->job.failure || ky_cl_copy_arguments(launch->kernel, twin, &refused);
    for (cl_uint i = 0; !status && i < operands->count; i++) {
        const ky_cl_operand *operand = &operands->each[i];
        if (ky_cl_has_block(operand) && operands->blocks[operand->block].is_written)
            status = pass_copy(twin, i, operand, &copies[operand->block], &made[i]);
    }
    if ((status || ky_cl_job_run(&v->job, twin)) && !v->job.failure)
        v->job.failure = "the driver refused to run the original on copies";
    ky_cl_job_read_all(&v->job, operands, copies, EXPECTED, 1);
    for (size_t i = 0; i < operands->count; i++)
        if (made[i]) cl.ReleaseMemObject(made[i]);
    free(made);
    free(copies);
}

/* Whether the original can run on copies without reaching anything that the program sees. */
static int can_verify(const ky_cl_launch *launch, const ky_cl_operands *operands, const ky_cl_parameters *parameters) {
    const char *subject = "it", *problem = operands->problem;
    for (size_t i = 0; !problem && i < operands->count; i++) {
        const ky_cl_parameter *parameter = &parameters->each[i];
        subject = parameter->name, problem = operands->each[i].problem;
        int is_wide = !parameter->item || (parameter->dtype.kind != 'f' && parameter->dtype.size == sizeof(void *));
        if (operands->each[i].kind == KY_CL_SVM && is_wide) problem = "is SVM of a type that can hold pointers";
    }
    if (problem) note_unverified(launch->kernel->named, subject, problem);
    return !problem;
}

static cl_int verify(const ky_cl_launch *launch, ky_cl_parameters *originals, ky_cl_replacement *replacement) {
    ky_cl_operands operands = ky_cl_resolve(launch, originals);
    if (!can_verify(launch, &operands, originals)) {
        ky_cl_free_operands(&operands);
        return ky_cl_pass_on(launch, replacement->kernel);
    }
    for (size_t i = 0; i < operands.count; i++) { /* the replacement may write what the original only read */
        ky_cl_operand *operand = &operands.each[i];
        if (ky_cl_has_block(operand) && !replacement->parameters.each[i].is_read_only)
            operand->is_written = operands.blocks[operand->block].is_written = 1;
    }
    verification *v = ky_cl_allocate(sizeof *v);
    v->kernel = launch->kernel->named, v->id = launch->id, v->operands = operands, v->job.finish = compare;
    v->parameters = originals->is_known ? originals : &replacement->parameters;
    v->parameters->memo.references++;
    if (!replacement->twin) replacement->twin = cl.CreateKernel(launch->kernel->program->handle, v->kernel->name, NULL);

    ky_cl_job_start(&v->job, launch, SNAPSHOTS * operands.size);
    ky_cl_job_read_all(&v->job, &operands, operands.blocks, BEFORE, 1);
    run_original(v, launch, replacement->twin);
    cl_int status = ky_cl_job_run(&v->job, replacement->kernel);
    if (!status) ky_cl_job_read_all(&v->job, &operands, operands.blocks, ACTUAL, 1);
    ky_cl_job_end(&v->job, status);
    return status;
}

/* If the replacement cannot run, neither does the original: the program gets an error. */
cl_int ky_cl_swap(const ky_cl_launch *launch) {
    ky_kernel *named = launch->kernel->named;
    ky_cl_parameters *originals =
        ky_cl_parameters_of(launch->kernel->program, launch->device, launch->handle, named->name);
    ky_cl_replacement *replacement = ky_cl_replacement_for(launch, originals);
    if (!replacement->kernel) return CL_INVALID_PROGRAM_EXECUTABLE;
    cl_uint refused;
    cl_int status = ky_cl_copy_arguments(launch->kernel, replacement->kernel, &refused);
    if (status) {
        ky_run_note("error", "the replacement of %s cannot be given its argument %s (OpenCL error %d)", named->name,
                    originals->each[refused].name, status);
        return status;
    }
    status = ky_run.verifies ? verify(launch, originals, replacement) : ky_cl_pass_on(launch, replacement->kernel);
    if (status)
        ky_run_note("error", "the driver refused to launch the replacement of %s (OpenCL error %d)", named->name,
                    status);
    else ky_increment(&named->tally->handled);
    return status;
}
