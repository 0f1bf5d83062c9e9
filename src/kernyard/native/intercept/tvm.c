/* Calls of entries that TVM compiled. Their arguments describe themselves, so each call gets types
 * of its own, and is then handled like that of a C function. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>

#include "library.h"

enum { DEVICE_CPU = 1, RESULT_SLOTS = 2 };

#define NUMBER(letter, bytes, name) {.kind = KY_NUMBER, .dtype = {letter, bytes}, .spelling = name, .size = bytes}
#define FLOAT8(name) NUMBER('u', 1, "float8_" name) /* compared bit for bit */

static const struct {
    uint8_t code;
    ky_type type;
} ELEMENTS[] = {
    /* by DLPack's code */
    {0, NUMBER('i', 1, "int8")},
    {0, NUMBER('i', 2, "int16")},
    {0, NUMBER('i', 4, "int32")},
    {0, NUMBER('i', 8, "int64")},
    {1, NUMBER('u', 1, "uint8")},
    {1, NUMBER('u', 2, "uint16")},
    {1, NUMBER('u', 4, "uint32")},
    {1, NUMBER('u', 8, "uint64")},
    {2, NUMBER('f', 2, "float16")},
    {2, NUMBER('f', 4, "float32")},
    {2, NUMBER('f', 8, "float64")},
    {4, NUMBER('B', 2, "bfloat16")},
    {5, NUMBER('c', 8, "complex64")},
    {5, NUMBER('c', 16, "complex128")},
    {6, NUMBER('b', 1, "bool")},
    {7, FLOAT8("e3m4")},
    {8, FLOAT8("e4m3")},
    {9, FLOAT8("e4m3b11fnuz")},
    {10, FLOAT8("e4m3fn")},
    {11, FLOAT8("e4m3fnuz")},
    {12, FLOAT8("e5m2")},
    {13, FLOAT8("e5m2fnuz")},
    {14, FLOAT8("e8m0fnu")},
};
static const ky_type INTEGER = NUMBER('i', 8, "int64"), REAL = NUMBER('f', 8, "float64"),
                     BOOLEAN = NUMBER('b', 1, "bool");
static const ky_type NOTHING = {.kind = KY_NOTHING}, HANDLE = {.kind = KY_OPAQUE, .size = 8};
static const ky_type OBJECT = {.kind = KY_OPAQUE, .size = 8, .is_written = 1};
static const int64_t NO_SHAPE[1];
static _Alignas(KY_TVM_ALIGNMENT) char NO_ELEMENTS[1]; /* an empty tensor may have no address, but is no NULL */

typedef struct {
    ky_type parameters;
    ky_member members[KY_MAX_PARAMETERS];
    ky_slot frame[RESULT_SLOTS + KY_MAX_PARAMETERS];
    struct {
        ky_type pointer;
        char name[64];
    } own[KY_MAX_PARAMETERS];
} description;

static const ky_type *type_of_scalar(const ky_tvm_any *any) {
    switch (any->type) {
    case KY_TVM_INT: return &INTEGER;
    case KY_TVM_BOOL: return &BOOLEAN;
    case KY_TVM_FLOAT: return &REAL;
    default: return NULL;
    }
}

static int is_empty(const ky_tvm_tensor *tensor) {
    for (int d = 0; d < tensor->rank; d++)
        if (!tensor->shape[d]) return 1;
    return 0;
}

/* NULL unless the tensor is plain memory in C order. */
static const ky_type *element_of(const ky_tvm_tensor *tensor) {
    if (tensor->device_type != DEVICE_CPU || tensor->dtype.lanes != 1 || tensor->rank > KY_MAX_RANK) return NULL;
    int64_t stride = 1;
    for (int d = tensor->rank - 1; tensor->strides && !is_empty(tensor) && d >= 0; stride *= tensor->shape[d--])
        if (tensor->shape[d] > 1 && tensor->strides[d] != stride) return NULL;
    for (size_t i = 0; i < sizeof ELEMENTS / sizeof *ELEMENTS; i++)
        if (ELEMENTS[i].code == tensor->dtype.code && 8 * ELEMENTS[i].type.size == tensor->dtype.bits)
            return &ELEMENTS[i].type;
    return NULL;
}

/* An entry's error messages quote it as `scale(A: Tensor([m, n], float32), alpha: float32)`. */
static const char *find_prototype(const ky_site *site) {
    const ky_file *file = &site->library->file;
    size_t size = file->contents ? file->size : 0, length = strlen(site->kernel.name);
    const char *at = file->contents, *end = at + size;
    for (; size && (at = memmem(at, (size_t)(end - at), site->kernel.name, length)); at++) {
        const char *nul = memchr(at, '\0', (size_t)(end - at));
        if (nul && !(at[-1] && strchr(KY_LETTERS, at[-1])) && at[length] == '(' && nul[-1] == ')' && strstr(at, ": "))
            return at;
    }
    return "";
}

static int is_taken(const description *call, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (!strcmp(call->own[i].name, call->own[index].name)) return 1;
    return 0;
}

/* TVM's names need be neither identifiers nor unique. */
static void name_parameters(description *call, const char *prototype, size_t count) {
    const char *at = prototype + strcspn(prototype, "(");
    for (size_t i = 0; i < count; i++) {
        at += strspn(at, "(, ");
        int length = (int)strspn(at, KY_LETTERS);
        snprintf(call->own[i].name, sizeof call->own[i].name, "%.*s", length, at);
        if (!length || at[length] != ':' || is_taken(call, i))
            snprintf(call->own[i].name, sizeof call->own[i].name, "#%zu", i);
        for (int depth = 0; *at && (depth || *at != ','); at++) depth += (*at == '(') - (*at == ')');
    }
}

int ky_tvm_read_call(ky_invocation *call, const ky_registers *registers) {
    const ky_tvm_any *arguments = (const void *)registers->rsi;
    size_t count = (uint32_t)registers->rdx;
    description *it = count <= KY_MAX_PARAMETERS ? ky_text_extend(&call->memory, sizeof *it) : NULL;
    if (!it) return 0;
    ky_site *site = call->site;
    if (!site->prototype) site->prototype = find_prototype(site);
    name_parameters(it, site->prototype, count);
    for (size_t i = 0; i < count; i++) {
        const ky_tvm_any *any = &arguments[i];
        const ky_tvm_tensor *tensor = ky_tvm_tensor_of(any);
        const ky_type *element = tensor ? element_of(tensor) : NULL, *scalar = type_of_scalar(any);
        ky_member *member = &it->members[i];
        *member = (ky_member){.name = it->own[i].name, .offset = (RESULT_SLOTS + i) * sizeof(ky_slot)};
        member->type = scalar ? scalar : any->type == KY_TVM_NONE || any->type == KY_TVM_POINTER ? &HANDLE : &OBJECT;
        it->frame[RESULT_SLOTS + i] = (ky_slot)any->integer;
        if (!element) continue;
        it->own[i].pointer = (ky_type){.kind = KY_POINTER, .size = 8, .item = element, .is_written = 1};
        member->type = &it->own[i].pointer;
        member->rank = (size_t)tensor->rank;
        member->shape = tensor->rank ? tensor->shape : NO_SHAPE;
        it->frame[RESULT_SLOTS + i] =
            is_empty(tensor) ? (uintptr_t)NO_ELEMENTS : (uintptr_t)tensor->data + tensor->byte_offset;
    }
    it->parameters = (ky_type){.kind = KY_STRUCT, .count = count, .members = it->members};
    call->prototype = *site->prototype ? site->prototype : site->kernel.name;
    call->parameters = &it->parameters;
    call->frame = it->frame;
    call->slot_count = RESULT_SLOTS + count;
    call->result = &NOTHING;
    call->result_offset = offsetof(ky_tvm_any, integer);
    return 1;
}

void ky_tvm_describe_sizes(ky_site *site, const ky_registers *registers, ky_text *to) {
    ky_invocation call = {.site = site};
    for (size_t i = 0, count = ky_tvm_read_call(&call, registers) ? call.parameters->count : 0; i < count; i++) {
        const ky_tvm_tensor *tensor = ky_tvm_tensor_of((const ky_tvm_any *)registers->rsi + i);
        if (tensor) ky_add_lengths(to, call.parameters->members[i].name, tensor->shape, (size_t)tensor->rank);
    }
    ky_text_free(&call.memory);
}

void ky_tvm_read_result(ky_invocation *call, const void *any) {
    const ky_type *type = type_of_scalar(any);
    memcpy(call->frame, any, sizeof(ky_tvm_any));
    call->result = type ? type : &NOTHING;
}

void ky_tvm_convert_result(ky_invocation *call, const ky_type *type, const void *value) {
    ky_tvm_any any = {.type = KY_TVM_NONE};
    if (type->kind == KY_STRUCT && type->size == sizeof any) { /* the replacement is TVM's too */
        memcpy(&any, value, sizeof any);
    } else if (type->kind == KY_NUMBER && strchr("biu", type->dtype.kind)) {
        any.type = type->dtype.kind == 'b' ? KY_TVM_BOOL : KY_TVM_INT;
        if (type->size < sizeof any.integer) any.integer = (int64_t)ky_element_value(type->dtype, value);
        else memcpy(&any.integer, value, sizeof any.integer);
    } else if (type->kind == KY_NUMBER) {
        any.type = KY_TVM_FLOAT;
        any.real = ky_element_value(type->dtype, value);
    }
    ky_tvm_read_result(call, &any);
}

int ky_tvm_call_original(ky_invocation *call, const ky_registers *registers) {
    size_t count = call->parameters->count;
    ky_tvm_any arguments[count + 1], result = {0};
    ky_tvm_tensor tensors[count + 1];
    for (size_t i = 0; i < count; i++) {
        arguments[i] = ((const ky_tvm_any *)registers->rsi)[i];
        if (!call->parameters->members[i].shape) continue;
        tensors[i] = *ky_tvm_tensor_of(&arguments[i]);
        tensors[i].data = (void *)call->frame[RESULT_SLOTS + i];
        tensors[i].byte_offset = 0;
        arguments[i] = (ky_tvm_any){.type = KY_TVM_TENSOR, .pointer = &tensors[i]};
    }
    int status = ((ky_tvm_entry *)call->site->original)((void *)registers->rdi, arguments, (int32_t)count, &result);
    ky_tvm_read_result(call, &result);
    return status;
}
