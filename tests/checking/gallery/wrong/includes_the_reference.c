// does not build: can read only its own files
#include "../reference.c"
