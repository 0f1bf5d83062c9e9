/* One loaded image's use of GNU OpenMP; see openmp.c. */
#ifndef KY_OPENMP_H
#define KY_OPENMP_H

#include "extension.h"

typedef struct {
    char is_used;
    char has_variables; /* thread-local ones */
    char has_run;
} ky_openmp;

void ky_openmp_find(ky_openmp *use, void *image);
/* Before code of an image that uses it runs. Returns 0, or -1 with an exception set. */
int ky_openmp_admit(ky_openmp *use, PyObject *name);
void ky_openmp_forget(ky_openmp *use);

PyObject *ky_openmp_before_fork(PyObject *module, PyObject *unused);
/* In the child. Needs no GIL. */
void ky_openmp_after_fork(void);

#endif
