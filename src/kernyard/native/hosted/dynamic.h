/* The dynamic section of a loaded library. An entry that it lacks is 0. */
#ifndef KY_DYNAMIC_H
#define KY_DYNAMIC_H

#include <link.h>
#include <stdint.h>

static inline uintptr_t dynamic_value(const struct link_map *map, int64_t tag) {
    for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* glibc relocates these only where the dynamic section is writable, and musl never does. */
static inline void *dynamic_address(const struct link_map *map, int64_t tag) {
    uintptr_t value = dynamic_value(map, tag);
    return (void *)(value && value < map->l_addr ? value + map->l_addr : value);
}

#endif
