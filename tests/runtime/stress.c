#include <kernyard.h>

struct total {
    int sum;
    const int *terms;
    int (*weigh)(int);
};
int own0[4], own1[4], own2[4], own3[4];
static const int table[4] = {2, 3, 5, 7};
int outside(int x);

int echo(int x) { return x; }
void twice(int n, const int x[n], KY_OUT int y[n]) {
    while (n--) y[n] = 2 * x[n];
}
int captured(int n, const int x[n]) { return x[n - 1] + n; }
int back(int (*f)(int), int x) { return f(x) + 1; }
int ask(int x) { return outside(x) + 1; }
int gather(struct total *t) { return t->sum = t->weigh(t->terms[0] + t->terms[1]); }
const int *primes(void) { return table; }
int third(const int *p) { return p[2]; }
const char *word(void) { return "steady"; }
void refuse(void) { ky_error("refused"); }
void crash(void) { *(volatile int *)0 = 1; }
void hang(void) {
    for (;;) __asm__ volatile("");
}
