/* ky_seal and ky_unseal. Sealed data is the SDK's sgx_sealed_data_t, at any alignment. */
#include <sgx_trts.h>
#include <sgx_tseal.h>
#include <stdlib.h>
#include <string.h>

#include "../include/kernyard.h"
#include "enclave.h"

_Static_assert(KY_SEAL_BYTES == sizeof(sgx_sealed_data_t), "as in kernyard.h");

enum { MOST_BYTES = INT32_MAX - KY_SEAL_BYTES };
/* What the SDK takes from the heap while it works, with room to spare. */
enum { SDK_BYTES = 16 << 10 };
/* To open a secret, the heap holds the sealed data, the kernel's output and a copy that is not yet verified. */
enum { COPIES_TO_OPEN = 3, SPARE_BYTES = 2 * SDK_BYTES };

static const char no_memory[] = "the enclave's heap is too full; free some of it, or build with more memory=";

/* The attributes that the key depends on: those of sgx_seal_data, the debug flag among them. */
static const sgx_attributes_t attribute_mask = {.flags = 0xff0000000000000b};
static const sgx_misc_select_t misc_mask = 0xf0000000;

static uint16_t policy(void) {
    return ky_enclave_interface.seals_to_signer ? SGX_KEYPOLICY_MRSIGNER : SGX_KEYPOLICY_MRENCLAVE;
}

static int64_t fail(const char *function, const char *problem) {
    ky_error("%s: %s", function, problem);
    return -1;
}

/* The SDK reports its own lack of memory as a wrong tag, so its share is asked for here first. */
static void *allocate_beside_sdk(size_t size) {
    void *memory = malloc(size), *volatile spare = malloc(SDK_BYTES);
    if (!spare) free(memory), memory = NULL;
    free(spare);
    return memory;
}

int64_t ky_seal(const void *data, size_t size, void *sealed, size_t capacity) {
    if (!size || size > MOST_BYTES) return fail(__func__, "it takes from 1 byte to just under 2 GiB");
    size_t total = size + KY_SEAL_BYTES;
    if (capacity < total) return fail(__func__, "the output needs room for the data and KY_SEAL_BYTES more");
    if (COPIES_TO_OPEN * (uint64_t)total + SPARE_BYTES > ky_enclave_heap_bytes) {
        ky_error("%s: opening %llu bytes would take a heap of %llu; seal them in parts, or build with more memory=",
                 __func__, (unsigned long long)size, COPIES_TO_OPEN * (unsigned long long)total + SPARE_BYTES);
        return -1;
    }
    sgx_sealed_data_t *aligned = allocate_beside_sdk(total);
    if (!aligned) return fail(__func__, no_memory);
    sgx_status_t status =
        sgx_seal_data_ex(policy(), attribute_mask, misc_mask, 0, NULL, (uint32_t)size, data, (uint32_t)total, aligned);
    if (status == SGX_SUCCESS) memcpy(sealed, aligned, total);
    free(aligned);
    if (status == SGX_SUCCESS) return (int64_t)total;
    return fail(__func__, status == SGX_ERROR_OUT_OF_MEMORY ? no_memory : "the processor gave no key");
}

/* The header names the key to use, and the tag does not cover it. Taken as it comes, it could name
 * a key that other enclaves have too. So all must be as ky_seal writes it, but for what varies. */
static int has_own_header(const sgx_sealed_data_t *sealed, size_t size) {
    sgx_sealed_data_t own;
    memset(&own, 0, sizeof own);
    own.key_request.key_name = SGX_KEYSELECT_SEAL;
    own.key_request.key_policy = policy();
    own.key_request.attribute_mask = attribute_mask;
    own.key_request.misc_mask = misc_mask;
    own.key_request.isv_svn = sealed->key_request.isv_svn;
    own.key_request.cpu_svn = sealed->key_request.cpu_svn;
    own.key_request.key_id = sealed->key_request.key_id;
    own.plain_text_offset = own.aes_data.payload_size = (uint32_t)size;
    memcpy(own.aes_data.payload_tag, sealed->aes_data.payload_tag, sizeof own.aes_data.payload_tag);
    return memcmp(&own, sealed, sizeof own) == 0;
}

/* targets/sgx/backend.py knows these by their first words. The header is not trusted, so a change may be why. */
static const char *why_not_opened(sgx_status_t status) {
    switch (status) {
    case SGX_ERROR_OUT_OF_MEMORY: return no_memory;
    case SGX_ERROR_INVALID_ISVSVN: return "the data was changed, or was sealed by an enclave of a later version=";
    case SGX_ERROR_INVALID_CPUSVN:
        return "the data was changed, or was sealed under later microcode or on another machine";
    default: return "the data was changed, or was sealed by another enclave or on another machine";
    }
}

int64_t ky_unseal(const void *sealed, size_t sealed_size, void *data, size_t capacity) {
    const char *rejected = why_not_opened(SGX_ERROR_MAC_MISMATCH);
    if (sealed_size <= KY_SEAL_BYTES || sealed_size - KY_SEAL_BYTES > MOST_BYTES) return fail(__func__, rejected);
    uint32_t size = (uint32_t)(sealed_size - KY_SEAL_BYTES);
    if (capacity < size) return fail(__func__, "the output needs room for all but KY_SEAL_BYTES of the sealed data");
    if (!sgx_is_within_enclave(sealed, sealed_size))
        return fail(__func__, "copy the sealed data into the enclave first");
    sgx_sealed_data_t header;
    memcpy(&header, sealed, sizeof header);
    if (!has_own_header(&header, size)) return fail(__func__, rejected);
    /* The SDK wipes its output when the tag is wrong, and `data` may hold secrets that are in use. */
    uint8_t *opened = allocate_beside_sdk(size);
    if (!opened) return fail(__func__, no_memory);
    /* It reads the header by single fields and memcpy, which x86 does at any alignment. */
    sgx_status_t status = sgx_unseal_data(sealed, NULL, NULL, opened, &size);
    if (status == SGX_SUCCESS) {
        memcpy(data, opened, size);
        memset_s(opened, size, 0, size);
    }
    free(opened);
    return status == SGX_SUCCESS ? size : fail(__func__, why_not_opened(status));
}
