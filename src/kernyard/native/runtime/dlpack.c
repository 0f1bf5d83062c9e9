/* NumPy refuses DLPack's bfloat16, so such a tensor is relabelled as uint16 on its way in. */
#include "extension.h"

enum { DLPACK_UINT = 1, DLPACK_BFLOAT = 4 };

typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
} tensor_head;

typedef struct {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    tensor_head tensor;
} versioned_head;

PyObject *ky_retag_bfloat16(PyObject *module, PyObject *capsule) {
    tensor_head *tensor = NULL;
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        tensor = PyCapsule_GetPointer(capsule, "dltensor");
    } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        versioned_head *head = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (head->major == 1) tensor = &head->tensor;
    }
    if (!tensor || tensor->code != DLPACK_BFLOAT || tensor->bits != 16) Py_RETURN_FALSE;
    tensor->code = DLPACK_UINT;
    Py_RETURN_TRUE;
}
