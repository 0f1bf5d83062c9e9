// timed out: did not return
#include <unistd.h>

#include "matmul.h"

MATMUL {
    for (;;) pause();
}
