#include "operands.h"

#include <stdlib.h>
#include <string.h>

#include "../../core/spans.h"
#include "memory.h"

static const char *describe_image(ky_cl_block *block) {
    size_t pixel = 0, height = 0, depth = 0, layers = 0;
    cl_uint levels = 0, samples = 0, type = block->image_type;
    KY_CL_GET(GetImageInfo, block->format, block->object, CL_IMAGE_FORMAT);
    KY_CL_GET(GetImageInfo, pixel, block->object, CL_IMAGE_ELEMENT_SIZE);
    KY_CL_GET(GetImageInfo, block->region[0], block->object, CL_IMAGE_WIDTH);
    KY_CL_GET(GetImageInfo, height, block->object, CL_IMAGE_HEIGHT);
    KY_CL_GET(GetImageInfo, depth, block->object, CL_IMAGE_DEPTH);
    KY_CL_GET(GetImageInfo, layers, block->object, CL_IMAGE_ARRAY_SIZE);
    KY_CL_GET(GetImageInfo, levels, block->object, CL_IMAGE_NUM_MIP_LEVELS);
    KY_CL_GET(GetImageInfo, samples, block->object, CL_IMAGE_NUM_SAMPLES);
    block->region[1] = type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? layers : height ? height : 1;
    block->region[2] = type == CL_MEM_OBJECT_IMAGE2D_ARRAY ? layers : type == CL_MEM_OBJECT_IMAGE3D ? depth : 1;
    block->size = pixel * block->region[0] * block->region[1] * block->region[2];
    if (!block->size) return "is an image that the driver does not describe";
    return levels > 1 || samples > 1 ? "is an image with several mip levels or samples" : NULL;
}

static void resolve_object(ky_cl_operand *operand, ky_cl_block *block, cl_mem object) {
    cl_uint type = 0;
    cl_ulong flags = 0;
    KY_CL_GET(GetMemObjectInfo, type, object, CL_MEM_TYPE);
    KY_CL_GET(GetMemObjectInfo, block->size, object, CL_MEM_SIZE);
    KY_CL_GET(GetMemObjectInfo, block->host, object, CL_MEM_HOST_PTR);
    block->object = object;
    for (cl_mem parent = object; parent;) {
        size_t offset = 0;
        cl_ulong own_flags = 0;
        block->root = parent;
        KY_CL_GET(GetMemObjectInfo, own_flags, block->root, CL_MEM_FLAGS);
        KY_CL_GET(GetMemObjectInfo, offset, block->root, CL_MEM_OFFSET);
        if (KY_CL_GET(GetMemObjectInfo, parent, block->root, CL_MEM_ASSOCIATED_MEMOBJECT)) parent = NULL;
        flags |= own_flags;
        block->start += offset;
    }
    block->is_hidden = (flags & (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS)) != 0;
    if (!(flags & CL_MEM_USE_HOST_PTR)) block->host = NULL;
    if (flags & CL_MEM_READ_ONLY) operand->is_written = 0;
    if (type == CL_MEM_OBJECT_PIPE) {
        operand->problem = "is a pipe";
    } else if (type != CL_MEM_OBJECT_BUFFER) {
        block->image_type = type;
        operand->problem = describe_image(block);
    }
    operand->kind = operand->problem ? KY_CL_OPAQUE : type == CL_MEM_OBJECT_BUFFER ? KY_CL_BUFFER : KY_CL_IMAGE;
    operand->size = block->size;
}

/* The whole allocation is kept, since the kernel may index backwards. */
static void resolve_svm(ky_cl_operand *operand, ky_cl_block *block, char *pointer) {
    if (!ky_cl_find_svm(pointer, &block->svm, &block->size)) {
        operand->kind = KY_CL_OPAQUE;
        operand->problem = "points to memory that is not from clSVMAlloc, so its extent is unknown";
        return;
    }
    block->host = block->svm;
    operand->kind = KY_CL_SVM;
    operand->offset = (size_t)(pointer - block->svm);
    operand->size = block->size - operand->offset;
}

/* Where the parameter is unknown, the value is looked up among the objects that exist. */
static void resolve_one(ky_cl_operand *operand, ky_cl_block *block, const ky_cl_setting *setting,
                        const ky_cl_parameter *parameter) {
    void *handle = NULL;
    int is_sampler = !strcmp(parameter->type, "sampler_t"), is_unknown = !parameter->space;
    int is_memory =
        parameter->space == CL_KERNEL_ARG_ADDRESS_GLOBAL || parameter->space == CL_KERNEL_ARG_ADDRESS_CONSTANT;
    if (setting->data && setting->size == sizeof handle) memcpy(&handle, setting->data, sizeof handle);
    *operand = (ky_cl_operand){.kind = KY_CL_VALUE, .size = setting->size, .is_written = !parameter->is_read_only};
    if (setting->kind == KY_CL_UNSET) {
        operand->kind = KY_CL_OPAQUE;
        operand->problem = "was set through an extension that the layer does not see";
    } else if (setting->kind == KY_CL_SVM_POINTER) {
        if (handle) resolve_svm(operand, block, handle);
        else operand->kind = KY_CL_NULL;
    } else if (setting->kind == KY_CL_NO_BYTES) {
        operand->kind = is_memory ? KY_CL_NULL : KY_CL_LOCAL;
    } else if (!parameter->item && ky_cl_is_sampler(handle)) {
        operand->kind = KY_CL_SAMPLER;
        KY_CL_GET(GetSamplerInfo, operand->sampler[0], handle, CL_SAMPLER_NORMALIZED_COORDS);
        KY_CL_GET(GetSamplerInfo, operand->sampler[1], handle, CL_SAMPLER_ADDRESSING_MODE);
        KY_CL_GET(GetSamplerInfo, operand->sampler[2], handle, CL_SAMPLER_FILTER_MODE);
    } else if ((is_memory || is_unknown) && ky_cl_is_memory(handle)) {
        resolve_object(operand, block, handle);
    } else if (is_memory && !handle) {
        operand->kind = KY_CL_NULL;
    } else if (is_memory || is_sampler || !strcmp(parameter->type, "queue_t")) {
        operand->kind = KY_CL_OPAQUE;
        operand->problem = "is an object of a kind that the layer does not follow";
    } else if (!parameter->item && ky_cl_holds_svm_pointer(setting->data, setting->size)) {
        operand->problem = "holds a pointer into SVM";
    }
    if (operand->kind == KY_CL_VALUE) operand->value = ky_cl_copy(setting->data, setting->size);
    block->kind = operand->kind;
    block->is_written = operand->is_written &= ky_cl_has_block(operand);
}

static ky_span span_at(const void *memory, uintptr_t start, size_t size) {
    return (ky_span){.memory = memory, .data = (char *)start, .size = size};
}

static int share_memory(const ky_cl_block *a, const ky_cl_block *b) {
    if (a->root && ky_spans_meet(span_at(a->root, a->start, a->size), span_at(b->root, b->start, b->size))) return 1;
    return a->host && b->host &&
           ky_spans_meet(span_at(NULL, (uintptr_t)a->host, a->size), span_at(NULL, (uintptr_t)b->host, b->size));
}

/* `own` has a block for each operand. Only those of one kind and one object can become one. */
static void merge_blocks(ky_cl_operands *operands, const ky_cl_block *own) {
    ky_span spans[operands->count + 1];
    uint32_t span_of[operands->count + 1], count = 0;
    for (uint32_t i = 0; i < operands->count; i++) {
        const void *memory = own[i].kind == KY_CL_BUFFER ? own[i].root
                             : own[i].svm                ? (void *)own[i].svm
                                                         : own[i].object;
        spans[count] = span_at(memory, own[i].start, own[i].size), spans[count].region = i;
        count += (uint32_t)ky_cl_has_block(&operands->each[i]);
    }
    operands->block_count = ky_merge_spans(spans, 0, count, span_of);
    for (size_t i = 0; i < operands->block_count; i++) {
        ky_cl_block *block = &operands->blocks[i];
        *block = own[spans[i].region];
        if (spans[i].size != block->size)
            block->object = block->root, block->offset = block->start, block->size = spans[i].size;
        block->place = operands->size;
        operands->size += (block->size + 63) / 64 * 64;
    }
    for (size_t i = 0; i < operands->count; i++) {
        ky_cl_operand *operand = &operands->each[i];
        if (!ky_cl_has_block(operand)) continue;
        ky_cl_block *block = &operands->blocks[operand->block = span_of[i]];
        operand->offset += own[i].start - block->start;
        block->is_written |= own[i].is_written, block->is_hidden |= own[i].is_hidden;
        for (size_t j = 0; j < i; j++)
            if (ky_cl_has_block(&operands->each[j]) && span_of[i] != span_of[j] &&
                (own[i].is_written || own[j].is_written) && share_memory(&own[i], &own[j]))
                operand->problem = "shares its memory with an argument that is another object";
    }
}

static const char *find_hidden_state(const ky_cl_launch *launch) {
    const ky_cl_setting *infos = launch->kernel->exec_infos;
    size_t globals = 0;
    if (infos[0].size || (infos[1].size && infos[1].data[0])) return "reaches SVM through pointers in its data";
    KY_CL_GET(GetProgramBuildInfo, globals, launch->kernel->program->handle, launch->device,
              CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE);
    /* Without -cl-std there are only constants, which some drivers count too. */
    const char *standard = strstr(launch->kernel->program->units->options, "-cl-std=");
    if (globals && standard && strncmp(standard + 8, "CL1", 3)) return "may keep state in its program's variables";
    return NULL;
}

ky_cl_operands ky_cl_resolve(const ky_cl_launch *launch, const ky_cl_parameters *parameters) {
    ky_cl_operands operands = {.count = launch->kernel->count, .problem = find_hidden_state(launch)};
    operands.each = ky_cl_allocate(operands.count * sizeof *operands.each);
    operands.blocks = ky_cl_allocate(operands.count * sizeof *operands.blocks);
    ky_cl_block *own = ky_cl_allocate(operands.count * sizeof *own);
    for (size_t i = 0; i < operands.count; i++)
        resolve_one(&operands.each[i], &own[i], &launch->kernel->arguments[i], &parameters->each[i]);
    merge_blocks(&operands, own);
    free(own);
    return operands;
}

void ky_cl_free_operands(ky_cl_operands *operands) {
    for (size_t i = 0; i < operands->count; i++) free(operands->each[i].value);
    free(operands->each);
    free(operands->blocks);
}

static ky_dtype dtype_of_channels(cl_uint type) {
    /* From CL_SNORM_INT8 to CL_FLOAT; the packed ones are single words. */
    static const ky_dtype types[] = {{'i', 1}, {'i', 2}, {'u', 1}, {'u', 2}, {'u', 2}, {'u', 2}, {'u', 4}, {'i', 1},
                                     {'i', 2}, {'i', 4}, {'u', 1}, {'u', 2}, {'u', 4}, {'f', 2}, {'f', 4}};
    cl_uint index = type - CL_SNORM_INT8;
    return index < sizeof types / sizeof *types ? types[index] : (ky_dtype){'u', 1};
}

ky_cl_view ky_cl_view_of(const ky_cl_operands *operands, size_t index, const ky_cl_parameter *parameter) {
    const ky_cl_operand *operand = &operands->each[index];
    const ky_cl_block *block = &operands->blocks[operand->block];
    ky_cl_view view = {.dtype = parameter->dtype, .place = block->place + operand->offset};
    size_t rest = operand->size;
    if (operand->kind == KY_CL_IMAGE) {
        view.dtype = dtype_of_channels(block->format.image_channel_data_type);
        for (size_t i = 3; i--; rest /= block->region[i]) view.shape[view.rank++] = (int64_t)block->region[i];
    }
    if (rest % view.dtype.size) view.dtype = (ky_dtype){'u', 1};
    view.shape[view.rank++] = (int64_t)(rest / view.dtype.size);
    return view;
}
