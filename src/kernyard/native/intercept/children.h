#ifndef KY_CHILDREN_H
#define KY_CHILDREN_H

#include <stdint.h>

#include "run.h"

/* The address of the program's `environ`. Set it before any replacement runs. */
extern KY_HIDDEN char ***ky_program_environment;

/* What is to stand in for this function of the program's C library, or 0. */
KY_HIDDEN uintptr_t ky_replace_starter(const char *name, uintptr_t original);

#endif
