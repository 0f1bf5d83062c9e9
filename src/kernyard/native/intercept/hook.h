/* The hook library: what its files share. docs/capture.md says how it gets into a program.
 *
 * It is an audit library, so it has a libc of its own. The program's errno, heap and streams are
 * out of its reach; in turn it must not use malloc or <ctype.h>, which that libc does not set up
 * for the program's threads and forks. */
#ifndef KY_HOOK_H
#define KY_HOOK_H

#include "record.h"
#include "types.h"

#define KY_TVM_PREFIX "__tvm_ffi_"

typedef struct ky_library ky_library;

/* A watched symbol of one loaded library. */
typedef struct ky_site {
    ky_function entry; /* first, for the stub to jump through */
    ky_function original;
    ky_kernel kernel;
    const ky_known *known; /* NULL while its signature is unknown */
    int is_tvm, has_asked;
    const char *prototype; /* of an entry of TVM, once it has been looked for */
    ky_library *library;
    ky_function (*resolver)(void); /* of an IFUNC symbol */
    ky_function stub;
} ky_site;

/* As entry.S saves them. The return address and the arguments on the stack come next. */
typedef struct ky_registers {
    uint64_t rdi, rsi, rdx, rcx, r8, r9, rax, r10;
    uint64_t xmm[8][2];
    ky_function target; /* where the call goes on */
} ky_registers;

/* entry.S */
KY_HIDDEN void ky_hook_entry(void);
KY_HIDDEN void ky_hook_return(void);
KY_HIDDEN void ky_hook_saving_vectors(ky_function function, void *first, void *second, int has_xsave);

/* launch.c. While the flag is set, this thread's watched calls are kernyard's, not the program's. */
extern KY_HIDDEN _Thread_local __attribute__((tls_model("initial-exec"))) int ky_is_inside;
KY_HIDDEN void ky_hook_start(void);

/* audit.c */
KY_HIDDEN const ky_watched *ky_find_watched(const ky_hook_tables *tables, const char *symbol);
/* Adds the members that tell the command which file it is to a JSON object. */
KY_HIDDEN void ky_library_describe(const ky_library *library, ky_text *to);
KY_HIDDEN const void *ky_library_contents(const ky_library *library, size_t *size);
/* Stores the library and those that it needs, and names them in the record. */
KY_HIDDEN void ky_library_record(ky_library *library, ky_record *record);

/* One call, with its arguments in a frame. */
typedef struct ky_invocation {
    ky_site *site;
    uint64_t id;
    const char *prototype;
    const ky_type *parameters;
    const ky_type *result; /* it lies `result_offset` bytes into the frame */
    size_t result_offset, slot_count;
    ky_slot *frame;
    ky_text memory; /* of all that */
} ky_invocation;

/* tvm.c. A result is a whole ky_tvm_any in the frame. */
KY_HIDDEN int ky_tvm_read_call(ky_invocation *call, const ky_registers *registers);
KY_HIDDEN void ky_tvm_read_result(ky_invocation *call, const void *any);
KY_HIDDEN void ky_tvm_convert_result(ky_invocation *call, const ky_type *type, const void *value);
/* On the tensors that the frame points to. Returns TVM's status. */
KY_HIDDEN int ky_tvm_call_original(ky_invocation *call, const ky_registers *registers);

/* swap.c. Runs the replacement and leaves its result in the frame, or reports why not and returns 0. */
KY_HIDDEN int ky_swap(ky_invocation *call, const ky_registers *registers);
/* Has the command look for the function's signature in its library's debug information. */
KY_HIDDEN void ky_swap_ask_about(ky_site *site, void *unused);
/* NULL until the replacement is loaded; then it tells the replacement's own threads. */
extern KY_HIDDEN int (*ky_is_in_replacement)(void);

#endif
