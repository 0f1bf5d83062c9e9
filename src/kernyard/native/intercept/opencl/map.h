/* What the layer knows of OpenCL's objects, by handle. */
#ifndef KY_OPENCL_MAP_H
#define KY_OPENCL_MAP_H

#include <stdatomic.h>

#include "api.h"

enum { KY_MAP_BITS = 12 };

/* Nodes are reused but never freed, so lookups need no lock. */
typedef struct ky_map_node {
    _Atomic(const void *) key;
    void *value;
    size_t references; /* those that the program holds to the object */
    struct ky_map_node *next;
} ky_map_node;

typedef struct ky_map {
    _Atomic(ky_map_node *) buckets[1 << KY_MAP_BITS];
} ky_map;

static inline _Atomic(ky_map_node *) *ky_map_bucket(ky_map *map, const void *key) {
    return &map->buckets[(uint64_t)(uintptr_t)key * 0x9E3779B97F4A7C15u >> (64 - KY_MAP_BITS)];
}

static inline ky_map_node *ky_map_node_of(ky_map *map, const void *key) {
    ky_map_node *node = atomic_load_explicit(ky_map_bucket(map, key), memory_order_acquire);
    while (node && atomic_load_explicit(&node->key, memory_order_acquire) != key) node = node->next;
    return key ? node : NULL;
}

/* The value stays good while the caller holds a reference to the object. */
static inline void *ky_map_find(ky_map *map, const void *key) {
    ky_map_node *node = ky_map_node_of(map, key);
    return node ? node->value : NULL;
}

/* Adds it with one reference; or one more reference, if the key is there. */
KY_HIDDEN void ky_map_add(ky_map *map, const void *key, void *value);
KY_HIDDEN void ky_map_retain(ky_map *map, const void *key);
/* Returns the value if that was the last reference. Call it before the driver may reuse the handle. */
KY_HIDDEN void *ky_map_release(ky_map *map, const void *key);

/* Zeroed memory for the layer's own small records. A process that cannot get it is aborted. */
KY_HIDDEN void *ky_cl_allocate(size_t size);
/* A copy with a NUL after it. */
KY_HIDDEN char *ky_cl_copy(const void *data, size_t size);
KY_HIDDEN char *ky_cl_copy_string(const char *text);

#endif
