// broke the sandbox: forbids
#include <unistd.h>

#include "matmul.h"

MATMUL {
    if (fork() == 0) _exit(0);
    MULTIPLY;
}
