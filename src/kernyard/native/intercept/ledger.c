#define _GNU_SOURCE
#include "ledger.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../captures/checksum.h"

ky_ledger *ky_shared;
size_t ky_shared_size;

/* The kernel ORs zero into a word of each page. That takes the disk space, or fails with EFAULT. */
int ky_has_room(void *start, size_t size) {
    int saved = errno, has_room = 1, unused = 0;
    for (uintptr_t page = (uintptr_t)start & -(uintptr_t)KY_PAGE; has_room && page < (uintptr_t)start + size;
         page += KY_PAGE)
        has_room =
            syscall(SYS_futex, &unused, FUTEX_WAKE_OP, 0, 0, page, FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_NE, 0)) >= 0 ||
            errno != EFAULT;
    errno = saved;
    return has_room;
}

static uint32_t *bucket_of(const ky_text *key) {
    return &ky_shared->buckets[ky_checksum_finish(ky_checksum_start(), key->data, key->size) % KY_LEDGER_BUCKETS];
}

/* NULL unless it lies within the file, which a process of another user may have written. */
static ky_entry *entry_at(uint64_t offset, uint64_t size) {
    int is_inside = offset >= sizeof *ky_shared && offset <= ky_shared_size && size <= ky_shared_size - offset;
    return is_inside ? (ky_entry *)(void *)((char *)ky_shared + offset) : NULL;
}

void *ky_ledger_find(const ky_text *key) {
    if (key->failed) return NULL;
    uint32_t offset = __atomic_load_n(bucket_of(key), __ATOMIC_ACQUIRE);
    for (ky_entry *entry; (entry = entry_at(offset, sizeof *entry)); offset = entry->next) {
        size_t body_size = entry->body_size;
        if (entry->key_size == key->size && entry_at(offset, sizeof *entry + body_size + key->size) &&
            !memcmp((char *)(entry + 1) + body_size, key->data, key->size))
            return entry + 1;
    }
    return NULL;
}

static ky_entry *claim(size_t size) {
    uint64_t at = __atomic_load_n(&ky_shared->searched, __ATOMIC_RELAXED);
    for (ky_entry *entry; (entry = entry_at(sizeof *ky_shared + at, size)) && ky_has_room(entry, size);) {
        uint32_t taken = 0;
        if (__atomic_compare_exchange_n(&entry->size, &taken, (uint32_t)size, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
            __atomic_store_n(&ky_shared->searched, at + size, __ATOMIC_RELAXED);
            return entry;
        }
        at += taken;
    }
    return NULL;
}

void *ky_ledger_add(const ky_text *key, size_t body_size) {
    size_t size = (sizeof(ky_entry) + body_size + key->size + KY_ENTRY_ALIGNMENT - 1) & -(size_t)KY_ENTRY_ALIGNMENT;
    ky_entry *entry = key->failed ? NULL : claim(size);
    if (!entry) return NULL;
    entry->body_size = (uint32_t)body_size;
    memcpy((char *)(entry + 1) + body_size, key->data, key->size);
    __atomic_store_n(&entry->key_size, (uint32_t)key->size, __ATOMIC_RELEASE);
    uint32_t *bucket = bucket_of(key), offset = (uint32_t)((char *)entry - (char *)ky_shared);
    while (!__atomic_compare_exchange_n(bucket, &entry->next, offset, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) continue;
    return entry + 1;
}
