// wrong: m,n,k=17
#include "matmul.h"

MATMUL { EACH_ELEMENT c[i][j] = dot(n, k > 4 ? k / 4 * 4 : k, a[i], &b[0][j]); }
