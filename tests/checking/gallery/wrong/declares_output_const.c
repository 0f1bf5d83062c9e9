// left output unwritten: were not written
#include "matmul.h"

void matmul(int m, int n, int k, const float a[0], const float b[0], const float c[0]) {}
