// changed an input: first b[0, 0]
#include "matmul.h"

MATMUL {
    MULTIPLY;
    *(volatile float *)b = 0;
}
