#include "map.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Never held across a call of the driver, whose threads come here from their callbacks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void *ky_cl_allocate(size_t size) {
    void *memory = calloc(1, size ? size : 1);
    if (memory) return memory;
    fputs("kernyard: the OpenCL layer is out of memory\n", stderr);
    abort();
}

char *ky_cl_copy(const void *data, size_t size) {
    char *copy = ky_cl_allocate(size + 1);
    return size ? memcpy(copy, data, size) : copy;
}

char *ky_cl_copy_string(const char *text) { return ky_cl_copy(text, text ? strlen(text) : 0); }

static ky_map_node *unused_node(ky_map *map, const void *key) {
    _Atomic(ky_map_node *) *bucket = ky_map_bucket(map, key);
    for (ky_map_node *node = *bucket; node; node = node->next)
        if (!node->key) return node;
    ky_map_node *node = ky_cl_allocate(sizeof *node);
    node->next = *bucket;
    *bucket = node;
    return node;
}

void ky_map_add(ky_map *map, const void *key, void *value) {
    pthread_mutex_lock(&lock);
    ky_map_node *node = ky_map_node_of(map, key);
    if (!node) node = unused_node(map, key);
    node->value = value;
    node->references++;
    node->key = key;
    pthread_mutex_unlock(&lock);
}

void ky_map_retain(ky_map *map, const void *key) {
    ky_map_node *node = ky_map_node_of(map, key);
    if (!node) return;
    pthread_mutex_lock(&lock);
    node->references++;
    pthread_mutex_unlock(&lock);
}

void *ky_map_release(ky_map *map, const void *key) {
    ky_map_node *node = ky_map_node_of(map, key);
    if (!node) return NULL;
    pthread_mutex_lock(&lock);
    void *value = --node->references ? NULL : node->value;
    if (value) node->key = NULL;
    pthread_mutex_unlock(&lock);
    return value;
}
