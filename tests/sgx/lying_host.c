/* A host for the enclave's own code, without the SDK. Its argument names the lie to tell.
 *
 * The host's addresses are no real ones, so the enclave crashes if it follows any without going
 * through ky_border_read or ky_border_write, and those check their range. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "numbers.h" /* generated: EXPORT_name, and NAMES */
#include "sgx/enclave.h"

#define CHECK(condition) \
    ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), fflush(stdout), abort()))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define BASE 0x7100000000000000u
#define AT(offset) (BASE + (offset))

enum { FRAME = 0x100, LENGTHS = 0x200, REPLY = 0x400, A = 0x1000, B = 0x2000, C = 0x3000, LENT = 0x4000, END = 0x8000 };
enum { THREADS = 3, SECRET = 0x5e };

extern int inits, finis, runs, tasks_running;
extern void (*mid_call)(void);

static _Alignas(64) unsigned char memory[END];
static int scrambles; /* whether each byte changes as soon as it has been read */
static uint64_t lent = AT(LENT);
static uint64_t (*on_import)(void);
static uint64_t (*on_invite)(void);

int ky_border_is_outside(uint64_t address, uint64_t size) { return address >= BASE && address + size <= AT(END); }

static unsigned char *reach(uint64_t address, size_t size) {
    CHECK(address >= BASE && address <= AT(END) && size <= AT(END) - address);
    return memory + (address - BASE);
}

void ky_border_read(void *to, uint64_t from, size_t size) {
    if (!size) return;
    memcpy(to, reach(from, size), size);
    if (scrambles) memset(reach(from, size), 0x7f, size);
}

void ky_border_write(uint64_t to, const void *from, size_t size) { memcpy(reach(to, size), from, size); }
void ky_border_fence(void) {}
void ky_border_locate_code(ky_enclave_reply *reply) { reply->code_begin = reply->code_end = 0; }

int ky_border_attest(uint64_t number, ky_attestation *attestation) {
    (void)number, (void)attestation;
    return 0;
}

/* Time is random, sleeps end at once, and wakes do nothing. */
uint64_t ky_border_exit(uint64_t reason, uint64_t value) {
    (void)value;
    if (reason == KY_EXIT_BORROW) return lent;
    if (reason == KY_EXIT_IMPORT) return on_import ? on_import() : 1;
    if (reason == KY_EXIT_INVITE) return on_invite ? on_invite() : 0;
    sched_yield();
    return (uint64_t)random() << 33;
}

static uint64_t enter(uint64_t entry) { return ky_enclave_enter(entry, 0, 0, 0, 0, AT(REPLY)); }
static int said(const char *text) { return strstr(((ky_enclave_reply *)(memory + REPLY))->message, text) != NULL; }
static int result(void) { return *(int *)(memory + FRAME); }

static uint64_t register_as(const char *names, size_t size) {
    memcpy(memory + A, names, size);
    return ky_enclave_enter(KY_ENTER_REGISTER, 0, AT(A), size, 0, AT(REPLY));
}

static void open_enclave(void) {
    CHECK(register_as(NAMES, sizeof NAMES - 1) == KY_ENTRY_DONE && enter(KY_ENTER_INIT) == KY_ENTRY_DONE);
    memset(memory, 0, sizeof memory);
}

static uint64_t length_of_each = 0x1000;

static uint64_t call(uint64_t number, const uint64_t *slots, size_t count) {
    memcpy(memory + FRAME, slots, count * sizeof *slots);
    for (size_t i = 0; i < count; i++) ((uint64_t *)(memory + LENGTHS))[i] = length_of_each;
    return ky_enclave_enter(KY_ENTER_CALL, number, AT(FRAME), count, AT(LENGTHS), AT(REPLY));
}

#define CALL(name, ...) call(EXPORT_##name, (uint64_t[]){__VA_ARGS__}, COUNT(((uint64_t[]){__VA_ARGS__})))
#define DONE(call) CHECK((call) == KY_ENTRY_DONE)
#define REFUSED(call, text) CHECK((call) == KY_ENTRY_REFUSED && said(text))

/* The kernels' secret, the canaries, and what the sanitizer fills fresh memory with. */
static void check_nothing_leaked(void) {
    CHECK(!memchr(memory, SECRET, END) && !memchr(memory, 0xa5, END) && !memchr(memory, 0xbe, END));
}

static void wrong_order(void) {
    REFUSED(CALL(add, 0, 0, 0, 0), "not open");
    REFUSED(enter(KY_ENTER_INIT), "after the exports are registered");
    REFUSED(register_as("grid", 5), "number 2 is add");
    REFUSED(register_as(NAMES, sizeof NAMES - 2), "its export number");
    REFUSED(register_as(NAMES "more", sizeof NAMES + 4), "it has only");
    open_enclave();
    REFUSED(enter(KY_ENTER_INIT), "runs once");
    REFUSED(register_as(NAMES, sizeof NAMES - 1), "already");
    DONE(enter(KY_ENTER_FINI));
    REFUSED(enter(KY_ENTER_FINI), "not open");
    REFUSED(enter(KY_ENTER_INIT), "runs once");
    REFUSED(CALL(add, 0, 0, 0, 0), "not open");
    CHECK(inits == 1 && finis == 1 && runs == 0);
}

static void bad_numbers(void) {
    open_enclave();
    const uint64_t numbers[] = {KY_EXPORT_INIT, KY_EXPORT_FINI, EXPORT_overrun + 1, (1ull << 32) + EXPORT_add,
                                UINT64_MAX};
    for (size_t i = 0; i < COUNT(numbers); i++) REFUSED(call(numbers[i], (uint64_t[4]){0}, 4), "no export number");
    REFUSED(enter(99), "no such entry");
    REFUSED(CALL(add, 0, 0, 0), "must have 4 slots");
    REFUSED(ky_enclave_enter(KY_ENTER_CALL, EXPORT_add, AT(FRAME), (1ull << 61) + 4, AT(LENGTHS), AT(REPLY)),
            "4 slots");
    CHECK(inits == 1 && finis == 0 && runs == 0);
}

static void addresses_inside(void) {
    static uint64_t secret[256];
    uint64_t inside = (uintptr_t)secret;
    open_enclave();
    REFUSED(CALL(add, 1, inside, AT(B), AT(C)), "a is not in the host's memory");
    REFUSED(CALL(add, 1, AT(A), AT(B), inside), "out is not in the host's memory");
    REFUSED(CALL(add, 1, AT(A), AT(B), AT(END - 4)), "out is not in the host's memory");
    REFUSED(CALL(add, 1, 0, AT(B), AT(C)), "a is NULL");
    REFUSED(CALL(add, 1, AT(A + 1), AT(B), AT(C)), "a is misaligned");
    REFUSED(CALL(counted, 0, AT(A)), "h is NULL");
    REFUSED(CALL(counted, inside, AT(A)), "h is not in the host's memory");
    REFUSED(CALL(length, 0, inside, 0, 0), "text is not in the host's memory");
    REFUSED(ky_enclave_enter(KY_ENTER_CALL, EXPORT_add, inside, 4, AT(LENGTHS), AT(REPLY)), "frame is not");
    REFUSED(ky_enclave_enter(KY_ENTER_CALL, EXPORT_add, AT(FRAME), 4, inside, AT(REPLY)), "frame is not");
    REFUSED(ky_enclave_enter(KY_ENTER_ATTEST, KY_MAKE_REPORT, inside, 0, 0, AT(REPLY)), "report is not");
    CHECK(ky_enclave_enter(99, 0, 0, 0, 0, inside) == KY_ENTRY_REFUSED);
    lent = inside;
    CHECK(CALL(consult, 0) == KY_ENTRY_FAILED && said("no memory"));
    CHECK(runs == 0 && !memcmp(secret, (uint64_t[256]){0}, sizeof secret));
}

static void lengths_that_overflow(void) {
    open_enclave();
    REFUSED(CALL(add, 0x401, AT(A), AT(B), AT(C)), "a has 4096 bytes, but its extent needs 4100");
    REFUSED(CALL(add, (uint32_t)-1, AT(A), AT(B), AT(C)), "negative or overflows");
    REFUSED(CALL(grid, 1ull << 32, 1ull << 32, AT(A)), "negative or overflows");
    REFUSED(CALL(grid, 1ull << 61, 1, AT(A)), "negative or overflows");
    REFUSED(CALL(grid, -2ull, -2ull, AT(A)), "negative or overflows");
    memset(memory + A, 'x', 0x1000);
    REFUSED(CALL(length, 0, AT(A), 0, 0), "text has no NUL");
    REFUSED(CALL(counted, AT(A), AT(B)), "its extent needs");
    length_of_each = UINT64_MAX - 8;
    REFUSED(CALL(add, 1, AT(A), AT(B), AT(C)), "not in the host's memory");
    length_of_each = 0x1000;
    REFUSED(CALL(add, 1, UINT64_MAX - 3, AT(B), AT(C)), "not in the host's memory"); /* its end wraps around */
    CHECK(runs == 0);
    DONE(CALL(add, 0x400, AT(A), AT(B), AT(C)));
}

static void wreck(void) { memset(memory, 0x7f, sizeof memory); }

static void data_changed_mid_call(void) {
    open_enclave();
    scrambles = 1;
    *(int32_t *)(memory + A) = 3;
    DONE(CALL(counted, AT(A), AT(B)));
    CHECK(!memcmp(memory + B, "\7\7\7\0", 4));
    strcpy((char *)memory + A, "seven.."); /* its NUL is gone once it has been measured */
    DONE(CALL(length, 0, AT(A), 0, 0));
    CHECK(result() == 7);
    mid_call = wreck;
    *(uint32_t *)(memory + A) = 40, *(uint32_t *)(memory + B) = 2;
    DONE(CALL(add, 1, AT(A), AT(B), AT(C)));
    CHECK(*(uint32_t *)(memory + C) == 42 && memory[C + 4] == 0x7f);
}

static void overlaps_that_corrupt(void) {
    open_enclave();
    *(int32_t *)(memory + A) = 4;
    REFUSED(CALL(counted, AT(A), AT(A)), "h overlaps out");
    strcpy((char *)memory + A, "abc");
    REFUSED(CALL(length, 0, AT(A), 2, AT(A + 3)), "text overlaps scratch");
    REFUSED(CALL(outputs, 0, 0, 0, 1, AT(B), AT(B + 1)), "out overlaps input");
    memcpy(memory + A, (uint32_t[]){1, 0, 0, 0, 9}, 20);
    DONE(CALL(add, 3, AT(A), AT(A), AT(A + 4)));
    CHECK(!memcmp(memory + A, (uint32_t[]){1, 2, 4, 8, 9}, 20));
}

static void bools_out_of_range(void) {
    open_enclave();
    memory[A] = 0, memory[A + 1] = 200;
    DONE(CALL(choose, 0, 0x80, AT(A), 0, 0, 0x42));
    CHECK(result() == 1 + 4 + 8);
}

static void stale_memory(void) {
    open_enclave();
    DONE(CALL(outputs, 0, 0, 0, 2, AT(A), AT(B)));
    CHECK(memory[FRAME] == 1 && memory[A] == 1 && memory[A + 64 + 24] == 1 && *(long double *)(memory + A + 48) == 3);
    check_nothing_leaked();
    CHECK(CALL(give_up, AT(A)) == KY_ENTRY_FAILED && said("no"));
    check_nothing_leaked();
    memset(memory + REPLY, 0, sizeof(ky_enclave_reply));
    CHECK(CALL(overrun, AT(A)) == KY_ENTRY_OVERRUN && ((ky_enclave_reply *)(memory + REPLY))->overrun == AT(A + 4));
    check_nothing_leaked();
    REFUSED(CALL(add, 0, 0, 0, 0), "not open");
}

static uint64_t answer_with_garbage(void) {
    ky_packet *packet = (ky_packet *)(memory + LENT);
    check_nothing_leaked();
    CHECK(packet->block_count == 2 && memory[LENT + packet->blocks[0].offset] == 1);
    CHECK(ky_packet_frame(packet)[4] == 0 && ky_packet_frame(packet)[6] == 0); /* the pointers */
    CHECK(!memcmp(memory + LENT + packet->blocks[1].offset, "\0\0\0", 3));     /* the KY_OUT array */
    memset(packet, 0xff, END - LENT);
    return 1;
}

static uint64_t answer_with_no_status(void) { return 2; }

static void imports_that_lie(void) {
    open_enclave();
    on_import = answer_with_garbage;
    DONE(CALL(consult, 0));
    CHECK(result() == 4);
    on_import = answer_with_no_status;
    CHECK(CALL(consult, 0) == KY_ENTRY_FAILED && said("the import ask failed"));
}

static void *call_from_another_thread(void *outcome) {
    *(uint64_t *)outcome = CALL(grid, 0, 0, 0);
    return NULL;
}

static uint64_t call_concurrently(void) {
    pthread_t thread;
    uint64_t outcome;
    pthread_create(&thread, NULL, call_from_another_thread, &outcome);
    pthread_join(thread, NULL);
    return outcome;
}

static void intrude(void) {
    CHECK(call_concurrently() == KY_ENTRY_BUSY);
    REFUSED(CALL(grid, 0, 0, 0), "only an import may call back");
    REFUSED(enter(KY_ENTER_FINI), "only an import may call back");
}

static uint64_t call_back(void) {
    DONE(CALL(add, 0, 0, 0, 0));
    DONE(call_concurrently());
    REFUSED(enter(KY_ENTER_FINI), "still running");
    return 1;
}

static void calls_during_a_call(void) {
    open_enclave();
    mid_call = intrude;
    DONE(CALL(add, 0, 0, 0, 0));
    CHECK(runs == 1);
    on_import = call_back;
    DONE(CALL(consult, 0));
    CHECK(runs == 3 && finis == 0);
}

/* Workers */

enum { SENT_PER_INVITATION = 4 };
static pthread_t workers[64];
static int worker_count, refused_workers;

static void *work(void *reply) {
    if (ky_enclave_enter(KY_ENTER_WORK, 0, 0, 0, 0, (uintptr_t)reply) == KY_ENTRY_REFUSED)
        __atomic_add_fetch(&refused_workers, 1, __ATOMIC_SEQ_CST);
    return NULL;
}

static void send_worker(void) {
    pthread_create(&workers[worker_count], NULL, work, (void *)AT(LENT + 64 * (unsigned)worker_count));
    worker_count++;
}

static uint64_t send_too_many(void) {
    REFUSED(enter(KY_ENTER_WORK), "no worker was asked for"); /* the caller's own thread */
    for (int i = 0; i < SENT_PER_INVITATION; i++) send_worker();
    return 1;
}

/* Of two, one is refused only once the other has taken the invitation. */
static uint64_t send_and_deny(void) {
    int before = __atomic_load_n(&refused_workers, __ATOMIC_SEQ_CST);
    send_worker(), send_worker();
    while (__atomic_load_n(&refused_workers, __ATOMIC_SEQ_CST) == before) sched_yield();
    return 0;
}

static void run_teams(int count) {
    for (int round = 0; round < 50; round++) {
        int32_t *seen = memset(memory + A, 0, 32);
        DONE(CALL(team, AT(A)));
        CHECK(tasks_running == 0);
        for (int id = 0; id < 8; id++) CHECK(seen[id] == (id < count ? count : 0));
    }
}

static void check_workers_leave(int sent) {
    DONE(enter(KY_ENTER_FINI));
    for (int i = 0; i < worker_count; i++) pthread_join(workers[i], NULL);
    CHECK(worker_count == sent && refused_workers == sent - (THREADS - 1));
}

static void surplus_workers(void) {
    open_enclave();
    REFUSED(enter(KY_ENTER_WORK), "no worker was asked for");
    on_invite = send_too_many;
    run_teams(THREADS);
    REFUSED(enter(KY_ENTER_WORK), "no worker was asked for");
    check_workers_leave(SENT_PER_INVITATION * (THREADS - 1));
}

static void workers_denied(void) {
    open_enclave();
    run_teams(1);
    REFUSED(enter(KY_ENTER_WORK), "no worker was asked for");
    on_invite = send_and_deny;
    run_teams(THREADS);
    check_workers_leave(2 * (THREADS - 1));
}

static uint64_t any_value(void) {
    static const uint64_t edges[] = {0,          0,          1,         0x1000,     INT32_MAX, UINT32_MAX,
                                     1ull << 32, 1ull << 61, INT64_MAX, UINT64_MAX, AT(END)};
    switch (random() % 8) {
    case 0: return edges[(size_t)random() % COUNT(edges)];
    case 1: return AT(A) + (uint64_t)random() % (END - A);
    case 2:
    case 3:
    case 4: return (uint64_t)random() % 12;
    default: return AT(A) + 16 * ((uint64_t)random() % 24);
    }
}

static void random_calls(void) {
    int outcomes[KY_ENTRY_BUSY + 1] = {0};
    open_enclave();
    srandom(1);
    for (int round = 0; round < 200000; round++) {
        uint64_t slots[8], number = (uint64_t)random() % EXPORT_overrun;
        for (size_t i = 0; i < COUNT(slots); i++) slots[i] = any_value();
        for (int i = 0; i < 4; i++) ((uint32_t *)(memory + A))[random() % 96] = (uint32_t)any_value();
        length_of_each = random() % 4 ? 0x200 : any_value();
        scrambles = random() % 8 == 0;
        int is_export = number >= KY_FIRST_EXPORT && random() % 8;
        size_t count =
            is_export ? ky_enclave_interface.exports[number - KY_FIRST_EXPORT].prototype->slot_count : number % 8;
        outcomes[call(number, slots, count)]++;
    }
    CHECK(outcomes[KY_ENTRY_DONE] > 2000 && runs > 1000 && outcomes[KY_ENTRY_REFUSED] > 2000 &&
          !outcomes[KY_ENTRY_OVERRUN]);
}

int main(int count, char **arguments) {
#define LIE(name) \
    if (count == 2 && !strcmp(arguments[1], #name)) return name(), puts("held"), 0
    LIE(wrong_order);
    LIE(bad_numbers);
    LIE(addresses_inside);
    LIE(lengths_that_overflow);
    LIE(data_changed_mid_call);
    LIE(overlaps_that_corrupt);
    LIE(bools_out_of_range);
    LIE(stale_memory);
    LIE(imports_that_lie);
    LIE(calls_during_a_call);
    LIE(surplus_workers);
    LIE(workers_denied);
    LIE(random_calls);
    return 2;
}
