// does not build: must be pointer to float32
#include "matmul.h"

void matmul(int m, int n, int k, const double *a, const double *b, double *c) {}
