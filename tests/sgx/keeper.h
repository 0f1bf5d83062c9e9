/* Each macro can be given another value from outside. */
#ifndef START
#define START 1
#endif
#ifndef ROOM
#define ROOM 4
#endif
#ifndef FIRST_CALL
#define FIRST_CALL 1
#endif
#ifndef NAME
#define NAME "one"
#endif
#ifndef FUNCTION
#define FUNCTION sinf
#endif
#ifndef PREPARED
#define PREPARED 7
#endif
#ifndef GREETING
#define GREETING "hello"
#endif
#ifndef FACTOR
#define FACTOR 2.5f
#endif
#define LEVEL 100
