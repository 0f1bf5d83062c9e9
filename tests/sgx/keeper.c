/* An enclave that seals, for the tests of keeping. It refers to things in each way that a compiler has. */
#include <kernyard.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "keeper.h"

void keep(int n, const uint8_t secret[n], KY_OUT uint8_t sealed[n + KY_SEAL_BYTES]) {
    ky_seal(secret, n, sealed, n + KY_SEAL_BYTES);
}

void reveal(int n, const uint8_t sealed[n], KY_OUT uint8_t secret[n - KY_SEAL_BYTES]) {
    ky_unseal(sealed, n, secret, n - KY_SEAL_BYTES);
}

int shared = START;
static int room[ROOM];
static _Thread_local int calls = FIRST_CALL, zeros[4];
_Thread_local int visible = 5;
static const char *const names[] = {"zero", NAME, "two"};
static float (*const functions[])(float) = {FUNCTION, cosf};

__attribute__((constructor)) static void prepare(void) { room[1] = PREPARED; }
#ifdef HOOK
void ky_init(void) {}
#endif
#ifdef CONSTRUCTOR
__attribute__((constructor)) static void prepare_more(void) { shared++; }
#endif

__attribute__((noinline)) static int choose(int x) {
    switch (x) {
    case 0: return shared;
    case 1: return (int)strlen(names[x + shared % 2]);
    case 2: return room[shared & 1]++;
    case 3: return printf("%s\n", GREETING);
    case 4: return calls++ + zeros[shared & 3]++ + visible++;
    default: return (int)(functions[x & 1](x) * FACTOR);
    }
}

int work(int x) { return choose(x) + LEVEL; }
