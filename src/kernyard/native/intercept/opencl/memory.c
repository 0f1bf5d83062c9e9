#include "memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "map.h"

static ky_map objects, samplers;

int ky_cl_is_memory(const void *handle) { return ky_map_find(&objects, handle) != NULL; }
int ky_cl_is_sampler(const void *handle) { return ky_map_find(&samplers, handle) != NULL; }

static void forget_object(cl_mem object, void *unused) {
    (void)unused;
    ky_map_release(&objects, object);
}

static cl_mem note_object(cl_mem object) {
    if (!object) return NULL;
    ky_map_add(&objects, object, object);
    if (cl.SetMemObjectDestructorCallback(object, forget_object, NULL)) forget_object(object, NULL);
    return object;
}

static cl_mem create_buffer(cl_context context, cl_ulong flags, size_t size, void *host, cl_int *status) {
    return note_object(cl.CreateBuffer(context, flags, size, host, status));
}

static cl_mem create_buffer_with(cl_context context, const cl_ulong *properties, cl_ulong flags, size_t size,
                                 void *host, cl_int *status) {
    return note_object(cl.CreateBufferWithProperties(context, properties, flags, size, host, status));
}

static cl_mem create_sub_buffer(cl_mem parent, cl_ulong flags, cl_uint type, const void *region, cl_int *status) {
    return note_object(cl.CreateSubBuffer(parent, flags, type, region, status));
}

static cl_mem create_image(cl_context context, cl_ulong flags, const cl_image_format *format,
                           const cl_image_desc *shape, void *host, cl_int *status) {
    return note_object(cl.CreateImage(context, flags, format, shape, host, status));
}

static cl_mem create_image_with(cl_context context, const cl_ulong *properties, cl_ulong flags,
                                const cl_image_format *format, const cl_image_desc *shape, void *host, cl_int *status) {
    return note_object(cl.CreateImageWithProperties(context, properties, flags, format, shape, host, status));
}

static cl_mem create_image_2d(cl_context context, cl_ulong flags, const cl_image_format *format, size_t width,
                              size_t height, size_t pitch, void *host, cl_int *status) {
    return note_object(cl.CreateImage2D(context, flags, format, width, height, pitch, host, status));
}

static cl_mem create_image_3d(cl_context context, cl_ulong flags, const cl_image_format *format, size_t width,
                              size_t height, size_t depth, size_t row, size_t slice, void *host, cl_int *status) {
    return note_object(cl.CreateImage3D(context, flags, format, width, height, depth, row, slice, host, status));
}

static cl_mem create_from_gl_buffer(cl_context context, cl_ulong flags, cl_uint buffer, cl_int *status) {
    return note_object(cl.CreateFromGLBuffer(context, flags, buffer, status));
}

static cl_mem create_from_gl_texture(cl_context context, cl_ulong flags, cl_uint target, cl_int level, cl_uint texture,
                                     cl_int *status) {
    return note_object(cl.CreateFromGLTexture(context, flags, target, level, texture, status));
}

static cl_mem create_pipe(cl_context context, cl_ulong flags, cl_uint size, cl_uint count, const intptr_t *properties,
                          cl_int *status) {
    return note_object(cl.CreatePipe(context, flags, size, count, properties, status));
}

static cl_sampler note_sampler(cl_sampler sampler) {
    if (sampler) ky_map_add(&samplers, sampler, sampler);
    return sampler;
}

static cl_sampler create_sampler(cl_context context, cl_uint is_normalized, cl_uint addressing, cl_uint filter,
                                 cl_int *status) {
    return note_sampler(cl.CreateSampler(context, is_normalized, addressing, filter, status));
}

static cl_sampler create_sampler_with(cl_context context, const cl_ulong *properties, cl_int *status) {
    return note_sampler(cl.CreateSamplerWithProperties(context, properties, status));
}

static cl_int retain_sampler(cl_sampler sampler) {
    ky_map_retain(&samplers, sampler);
    return cl.RetainSampler(sampler);
}

static cl_int release_sampler(cl_sampler sampler) {
    ky_map_release(&samplers, sampler);
    return cl.ReleaseSampler(sampler);
}

/* SVM allocations, sorted by address. */
static struct allocation {
    uintptr_t start, size;
} *allocations;
static size_t allocation_count, allocation_capacity;
static pthread_mutex_t svm_lock = PTHREAD_MUTEX_INITIALIZER;

static size_t count_up_to(uintptr_t address) {
    size_t low = 0, high = allocation_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (allocations[middle].start <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

static struct allocation *allocation_at(uintptr_t address) {
    size_t count = count_up_to(address);
    struct allocation *last = count ? &allocations[count - 1] : NULL;
    return last && address - last->start <= last->size ? last : NULL;
}

int ky_cl_find_svm(const void *pointer, char **start, size_t *size) {
    pthread_mutex_lock(&svm_lock);
    struct allocation *found = allocation_at((uintptr_t)pointer);
    if (found) *start = (char *)found->start, *size = found->size;
    pthread_mutex_unlock(&svm_lock);
    return found != NULL;
}

int ky_cl_holds_svm_pointer(const void *data, size_t size) {
    int holds = 0;
    pthread_mutex_lock(&svm_lock);
    for (size_t at = 0; allocation_count && !holds && at + sizeof(uintptr_t) <= size; at += sizeof(uintptr_t)) {
        uintptr_t word;
        memcpy(&word, (const char *)data + at, sizeof word);
        holds = word >= allocations->start && allocation_at(word);
    }
    pthread_mutex_unlock(&svm_lock);
    return holds;
}

static void *allocate_svm(cl_context context, cl_ulong flags, size_t size, cl_uint alignment) {
    void *pointer = cl.SVMAlloc(context, flags, size, alignment);
    if (!pointer) return NULL;
    pthread_mutex_lock(&svm_lock);
    if (allocation_count == allocation_capacity) {
        allocation_capacity = 2 * allocation_capacity + 16;
        struct allocation *larger = ky_cl_allocate(allocation_capacity * sizeof *larger);
        if (allocations) memcpy(larger, allocations, allocation_count * sizeof *larger);
        free(allocations);
        allocations = larger;
    }
    size_t at = count_up_to((uintptr_t)pointer);
    memmove(allocations + at + 1, allocations + at, (allocation_count++ - at) * sizeof *allocations);
    allocations[at] = (struct allocation){(uintptr_t)pointer, size};
    pthread_mutex_unlock(&svm_lock);
    return pointer;
}

static void forget_svm(void *pointer) {
    pthread_mutex_lock(&svm_lock);
    struct allocation *found = allocation_at((uintptr_t)pointer);
    if (found && found->start == (uintptr_t)pointer)
        memmove(found, found + 1, (size_t)(allocations + --allocation_count - found) * sizeof *found);
    pthread_mutex_unlock(&svm_lock);
}

static void free_svm(cl_context context, void *pointer) {
    forget_svm(pointer);
    cl.SVMFree(context, pointer);
}

static cl_int enqueue_free_svm(cl_command_queue queue, cl_uint count, void **pointers,
                               void (*callback)(cl_command_queue, cl_uint, void **, void *), void *data,
                               cl_uint wait_count, const cl_event *waits, cl_event *event) {
    /* With a callback, the program decides what becomes of them. */
    for (cl_uint i = 0; pointers && !callback && i < count; i++) forget_svm(pointers[i]);
    return cl.EnqueueSVMFree(queue, count, pointers, callback, data, wait_count, waits, event);
}

void ky_cl_hook_memory(ky_cl_api *hooks) {
    hooks->CreateBuffer = create_buffer;
    hooks->CreateBufferWithProperties = create_buffer_with;
    hooks->CreateSubBuffer = create_sub_buffer;
    hooks->CreateImage = create_image;
    hooks->CreateImageWithProperties = create_image_with;
    hooks->CreateImage2D = create_image_2d;
    hooks->CreateImage3D = create_image_3d;
    hooks->CreateFromGLBuffer = create_from_gl_buffer;
    hooks->CreateFromGLTexture = create_from_gl_texture;
    hooks->CreatePipe = create_pipe;
    hooks->CreateSampler = create_sampler;
    hooks->CreateSamplerWithProperties = create_sampler_with;
    hooks->RetainSampler = retain_sampler;
    hooks->ReleaseSampler = release_sampler;
    hooks->SVMAlloc = allocate_svm;
    hooks->SVMFree = free_svm;
    hooks->EnqueueSVMFree = enqueue_free_svm;
}
