/* The core's platform in an enclave: all for which it needs the host. */
#include <stdlib.h>
#include <string.h>

#include "../core/group.h"
#include "enclave.h"

/* Leaving an enclave costs microseconds, so spinning pays for longer than elsewhere. */
enum { SPINS = 256, YIELD_NANOSECONDS = 200 * 1000 };

/* Returns the address of the host's copy, or 0. */
static uint64_t send(const void *data, size_t size) {
    uint64_t address = ky_border_exit(KY_EXIT_BORROW, size);
    if (!ky_is_hosts(address, size)) return 0;
    ky_border_write(address, data, size);
    return address;
}

void ky_platform_print(ky_module *module, const char *text, size_t size) {
    (void)module;
    if (size && send(text, size)) ky_border_exit(KY_EXIT_PRINT, size);
}

/* Imports */

static size_t in_slots(size_t size) { return (size + sizeof(ky_slot) - 1) / sizeof(ky_slot) * sizeof(ky_slot); }

/* It holds what the import may read, and zeros: no padding, no address, no KY_OUT's past. */
static ky_packet *pack(const ky_crossing *import, const ky_slot *frame, const ky_block *blocks, size_t *size) {
    const ky_prototype *prototype = import->prototype;
    size_t frame_size = prototype->slot_count * sizeof *frame;
    size_t offset = *size = sizeof(ky_packet) + prototype->pointer_count * sizeof(struct ky_packet_block) + frame_size;
    for (uint32_t i = 0; i < prototype->pointer_count; i++)
        if (__builtin_add_overflow(*size, in_slots(blocks[i].size), size)) return NULL;
    ky_packet *packet = calloc(1, *size);
    if (!packet) return NULL;
    packet->slot_count = prototype->slot_count;
    packet->block_count = prototype->pointer_count;
    ky_slot *copy = memcpy(ky_packet_frame(packet), frame, frame_size);
    ky_clean(import->frame, copy, frame_size);
    for (uint32_t i = 0; i < prototype->pointer_count; i++) {
        copy[prototype->pointers[i].slot] = 0;
        if (!blocks[i].data) continue;
        packet->blocks[i] = (struct ky_packet_block){offset, blocks[i].size, blocks[i].flags};
        if (blocks[i].flags & KY_READS) {
            memcpy((char *)packet + offset, blocks[i].data, blocks[i].size);
            ky_clean(import->operands[i].layout, (char *)packet + offset, blocks[i].size);
        }
        offset += in_slots(blocks[i].size);
    }
    return packet;
}

/* Offsets and sizes are those of `packet`, the enclave's own copy, whatever the host's now says. */
static void unpack(const ky_crossing *import, ky_packet *packet, uint64_t address, ky_slot *frame,
                   const ky_block *blocks) {
    ky_slot *answer = ky_packet_frame(packet);
    size_t result_size = import->prototype->result_slots * sizeof *frame;
    ky_border_read(answer, address + (uint64_t)((char *)answer - (char *)packet), result_size);
    ky_clean(import->frame, answer, packet->slot_count * sizeof *frame);
    memcpy(frame, answer, result_size);
    for (uint64_t i = 0; i < packet->block_count; i++) {
        if (!blocks[i].data || !(blocks[i].flags & KY_WRITES)) continue;
        char *data = (char *)packet + packet->blocks[i].offset;
        ky_border_read(data, address + packet->blocks[i].offset, blocks[i].size);
        ky_clean(import->operands[i].layout, data, blocks[i].size);
        memcpy(blocks[i].data, data, blocks[i].size);
    }
}

void ky_platform_import(ky_call *call, ky_module *module, uint32_t id, const ky_prototype *prototype, ky_slot *frame,
                        const ky_block *blocks) {
    (void)module, (void)prototype;
    const ky_crossing *import = &ky_enclave_interface.imports[id];
    size_t size;
    ky_packet *packet = pack(import, frame, blocks, &size);
    uint64_t address = packet ? send(packet, size) : 0;
    if (!address) ky_core_fail(call, "there is no memory for the arguments of the import %s", import->name);
    else if (ky_enclave_await_import(id) != 1) ky_core_fail(call, "the import %s failed", import->name);
    else unpack(import, packet, address, frame, blocks);
    free(packet);
}

/* Waiting. Every wait tests its condition again, so a host that lies here only wastes time. */

int ky_platform_linger(uint64_t *state) {
    if (*state < SPINS) {
        ++*state;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#endif
        return 1;
    }
    uint64_t now = ky_border_exit(KY_EXIT_YIELD, 0);
    if (*state == SPINS) *state = now + YIELD_NANOSECONDS;
    return now < *state;
}

void ky_platform_yield(void) { ky_border_exit(KY_EXIT_YIELD, 0); }

/* The host cannot see `word`. It counts wakes instead, and one after the ticket ends the sleep. */
void ky_platform_sleep(uint32_t *word, uint32_t seen) {
    uint64_t ticket = ky_border_exit(KY_EXIT_TICKET, 0);
    if (__atomic_load_n(word, __ATOMIC_SEQ_CST) == seen) ky_border_exit(KY_EXIT_SLEEP, ticket);
}

void ky_platform_wake(uint32_t *word) {
    (void)word;
    ky_border_exit(KY_EXIT_WAKE, 0);
}
