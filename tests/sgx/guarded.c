/* The kernels behind the boundary in lying_host.c. Each uses all of what its prototype allows. */
#include <kernyard.h>
#include <stdbool.h>
#include <string.h>

enum { SECRET = 0x5e };

typedef struct {
    char tag;
    double value;
    bool flag;
} padded;
typedef struct {
    padded items[2];
    long double wide;
} nested;
typedef struct {
    int32_t count;
} header;

int inits, finis, runs, tasks_running;
void (*mid_call)(void);

void ky_init(void) { inits++; }
void ky_fini(void) { finis++; }

void add(int n, const uint32_t a[n], const uint32_t b[n], KY_OUT uint32_t out[n]) {
    runs++;
    if (mid_call) mid_call();
    for (int i = 0; i < n; i++) out[i] = a[i] + b[i];
}

void grid(int64_t m, int64_t n, uint64_t cells[m][n]) {
    runs++;
    for (int64_t i = 0; n && i < m * n; i++) ((uint64_t *)cells)[i]++;
}

void counted(const header *h, KY_OUT uint8_t out[h->count]) {
    runs++;
    for (int i = 0; i < h->count; i++) out[i] = 7;
}

int length(const char *text, int n, KY_OUT char scratch[n]) {
    runs++;
    if (n) memset(scratch, 'x', (size_t)n);
    return text ? (int)strlen(text) : -1;
}

int choose(bool flag, const bool flags[2], padded item) {
    static const int table[2] = {0, 1};
    return table[flag] + 2 * table[flags[0]] + 4 * table[flags[1]] + 8 * table[item.flag];
}

static void fill(padded *item) {
    memset(item, SECRET, sizeof *item);
    item->tag = 1, item->value = 2, item->flag = true;
}

padded outputs(int n, KY_OUT nested out[n], const uint8_t input[4]) {
    for (int i = 0; i < n; i++) {
        memset(&out[i], SECRET, sizeof *out);
        fill(&out[i].items[0]), fill(&out[i].items[1]);
        out[i].wide = 3;
    }
    memset((void *)input, SECRET, 4); /* as a kernel that uses an input for scratch */
    padded result;
    fill(&result);
    return result;
}

void give_up(KY_OUT uint8_t out[8]) {
    memset(out, SECRET, 8);
    ky_error("no");
}

bool ask(padded by_value, const padded *by_pointer, int n, KY_OUT bool answers[n]);

int consult(void) {
    padded item;
    bool answers[3];
    fill(&item);
    memset(answers, SECRET, sizeof answers);
    bool result = ask(item, &item, 3, answers);
    return ky_failed() ? -1 : result + answers[0] + answers[1] + answers[2];
}

static void count_task(int id, int count, void *seen) {
    __atomic_add_fetch(&tasks_running, 1, __ATOMIC_SEQ_CST);
    ky_barrier();
    __atomic_add_fetch((int32_t *)seen + id, count, __ATOMIC_SEQ_CST);
    __atomic_sub_fetch(&tasks_running, 1, __ATOMIC_SEQ_CST);
}
void team(int32_t seen[8]) { ky_parallel(count_task, seen); }

void overrun(uint8_t data[4]) { ((volatile uint8_t *)data)[4] = SECRET; }
