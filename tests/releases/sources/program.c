#include "filter.h"

int main(int count, char **words) {
    float weights[] = {1, 2}, x[] = {1, 2, 3}, y[3] = {0};
    filter state = {2, weights, 0.5};
    apply(&state, (setting){2, {0, 10}}, "A", 3, x, y);
    store(3, count > 1 ? -1 : 1, x);
}
