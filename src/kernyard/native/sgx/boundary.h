/* What an enclave and its host say to each other, through the two calls of boundary.edl.
 *
 * Every address is of the host's memory. The enclave believes nothing that it is told. */
#ifndef KY_BOUNDARY_H
#define KY_BOUNDARY_H

#include "../core/core.h"

/* Entries. `reply` is the address of a ky_enclave_reply. */
enum {
    KY_ENTER_REGISTER, /* data, count: the exports' names in the order of their numbers, NUL after each */
    KY_ENTER_INIT,
    KY_ENTER_CALL, /* number: the export; data: its frame; count: of slots;
                      lengths: per slot, how many bytes there are where it points */
    KY_ENTER_FINI,
    KY_ENTER_WORK,   /* answers a KY_EXIT_INVITE, and returns after KY_ENTER_FINI */
    KY_ENTER_ATTEST, /* number: KY_MAKE_REPORT or KY_VERIFY_REPORT; data: a ky_attestation */
};

/* Added to a length that is all of what the caller passed, and no mere bound. */
#define KY_WHOLE_ARGUMENT ((uint64_t)1 << 63)

/* What an entry returns. */
enum {
    KY_ENTRY_DONE,
    KY_ENTRY_FAILED,  /* the kernel did; with a message */
    KY_ENTRY_REFUSED, /* nothing ran; with a message */
    KY_ENTRY_OVERRUN, /* the kernel wrote beside an argument, and the enclave takes no more calls */
    KY_ENTRY_BUSY,    /* another call is running; try again */
};

typedef struct ky_enclave_reply {
    uint64_t overrun;              /* as if the kernel had worked on the host's memory */
    uint64_t code_begin, code_end; /* from KY_ENTER_REGISTER */
    char message[KY_MESSAGE_SIZE];
} ky_enclave_reply;

/* Exits, each with one value. */
enum {
    KY_EXIT_BORROW, /* gives the address of that many bytes, for this thread's next exit */
    KY_EXIT_PRINT,  /* that many of the borrowed bytes */
    KY_EXIT_IMPORT, /* the import's number; the borrowed bytes are a ky_packet; gives 1 for success */
    KY_EXIT_INVITE, /* asks for a thread to make a KY_ENTER_WORK; gives 1 if one will */
    KY_EXIT_YIELD,  /* gives a time in nanoseconds */
    KY_EXIT_TICKET, /* gives the number of KY_EXIT_WAKEs so far */
    KY_EXIT_SLEEP,  /* while that number is the value */
    KY_EXIT_WAKE,
};

/* The arguments of an import. Its frame follows the blocks. The answer is written in place. */
typedef struct ky_packet {
    uint64_t slot_count, block_count;
    struct ky_packet_block {
        uint64_t offset; /* from the start of the packet; 0 for NULL */
        uint64_t size, flags;
    } blocks[];
} ky_packet;

static inline ky_slot *ky_packet_frame(ky_packet *packet) { return (ky_slot *)(packet->blocks + packet->block_count); }

/* No export has these numbers. targets/sgx/identity.py holds them, and the layout below. */
enum { KY_MAKE_REPORT = 0x7fff0000, KY_VERIFY_REPORT };

typedef struct ky_attestation {
    uint8_t verifier[512]; /* sgx_target_info_t */
    uint8_t data[64];      /* sgx_report_data_t */
    uint8_t report[432];   /* sgx_report_t */
} ky_attestation;

#endif
