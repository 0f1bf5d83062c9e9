/* The hook library: what its files share. docs/capture.md says how it gets into a program.
 *
 * It is an audit library, so it has a libc of its own. The program's errno, heap and streams are
 * out of its reach; in turn it must not use malloc or <ctype.h>, which that libc does not set up
 * for the program's threads and forks.
 *
 * Only the integer registers are saved at each call. So the files on that path, which intercept/library.py
 * lists, are compiled to use no others, and go through ky_aside for all that may. */
#ifndef KY_HOOK_H
#define KY_HOOK_H

#include "../build/tvm.h"
#include "record.h"
#include "types.h"

#define KY_TVM_PREFIX "__tvm_ffi_"

typedef struct ky_library ky_library;

/* A watched function of one loaded library. */
typedef struct ky_site {
    ky_function original;
    ky_kernel kernel;      /* it has no runtime if layerless.c only passes the calls on */
    const ky_known *known; /* NULL while its signature is unknown */
    const ky_size *sizes;
    int is_tvm, is_patched, has_asked;
    ky_built_in built_in;
    const char *prototype; /* of an entry of TVM, once it has been looked for */
    ky_library *library;
    uint64_t unexported_at;        /* its address in its file, or 0 if it is exported */
    ky_function (*resolver)(void); /* what its symbol pointed at, which for an IFUNC is one */
    ky_function stub;
} ky_site;

/* As entry.S saves them. The arguments on the stack come next. intercept/registers.py has these offsets too. */
typedef struct ky_registers {
    uint64_t rdi, rsi, rdx, rcx, r8, r9, rax, r10;
    uint64_t xmm[8][2]; /* only within ky_aside, as is mxcsr */
    uint64_t x87[2][2]; /* only for a result that lies there */
    uint64_t r11;
    uint32_t flags, mxcsr;
    uint64_t rbp;
    uintptr_t detour;
    union {
        ky_site *site;      /* as the stub leaves it */
        ky_function target; /* where the call goes on */
    };
    uintptr_t return_address;
} ky_registers;

/* A function of the program's C library, and what audit.c puts in its place. A list ends with one without a name. */
typedef struct ky_override {
    const char *name;
    ky_function ours; /* NULL to leave it as it is */
    void *real;       /* NULL, or a variable that gets its address */
} ky_override;

/* Those of children.c, library.c, exits.c and detours.c. */
extern KY_HIDDEN const ky_override ky_starters[], ky_locators[], ky_jumps[], ky_loaders[];

/* children.c. The address of the program's `environ`, which is set before any of its overrides runs. */
extern KY_HIDDEN char ***ky_program_environment;

/* entry.S */
KY_HIDDEN void ky_hook_entry(void);
KY_HIDDEN void ky_hook_exit(void);
KY_HIDDEN void ky_hook_return(void);

/* aside.c. Runs a job on a stack of the hooks, where it may use any register and the C library. */
typedef void ky_job(void *context, ky_registers *registers);
KY_HIDDEN void ky_aside(ky_job *job, void *context, ky_registers *registers);
/* Much quicker, as it lets the job change the registers of AVX, as the ABI lets any call. */
KY_HIDDEN void ky_aside_as_call(ky_job *job, void *context, ky_registers *registers);
KY_HIDDEN void ky_aside_start(void);
/* Whether the address is on the stack of this thread's job. */
KY_HIDDEN int ky_is_aside(const void *address);
/* That job will not return. */
KY_HIDDEN void ky_aside_abandon(void);
/* In a swap: whether this thread's watched calls are those of kernyard or of a replacement, and not the program's. */
KY_HIDDEN int ky_is_inside(void);
/* NULL until the replacement is loaded; then it tells the replacement's own threads. */
extern KY_HIDDEN int (*ky_is_in_replacement)(void);

/* library.c */
KY_HIDDEN const ky_watched *ky_find_watched(const ky_hook_tables *tables, const char *symbol);
/* Stores the function's library and those that it needs, and names them in the record. */
KY_HIDDEN void ky_site_record(const ky_site *site, ky_record *record);

/* wrappers.c */
KY_HIDDEN void ky_wrapper_add(const ky_library *library, uintptr_t start, size_t size);
KY_HIDDEN void ky_wrappers_remove(const ky_library *library);
KY_HIDDEN int ky_is_in_wrapper(uintptr_t return_address);

/* layerless.c. The context is a site. */
KY_HIDDEN ky_job ky_start_layer;

/* chosen.c */
typedef struct ky_swapping {
    ky_site *site;
    uint64_t id;
} ky_swapping;
KY_HIDDEN ky_job ky_swap_launch;
/* Has the command look for the signature of a site's function in its library's debug information. */
KY_HIDDEN ky_job ky_ask_about;
/* From a library that it loads into the program; NULL if it cannot. */
KY_HIDDEN void *ky_load_symbol(const char *path, const char *name);
/* The launch that this thread is replacing, if there is one, will not return. */
KY_HIDDEN void ky_swap_abandon(const char *how);

/* One call, with its arguments in a frame. */
typedef struct ky_invocation {
    ky_site *site;
    uint64_t id;
    const char *prototype;
    const ky_type *parameters;
    const ky_type *result; /* it lies `result_offset` bytes into the frame */
    size_t result_offset, slot_count;
    ky_slot *frame;
    ky_text memory;      /* of all that */
    const char *strided; /* a parameter that does not lie as the frame says, if there is one */
} ky_invocation;

static inline int ky_is_tvm_entry(const char *symbol) {
    size_t length = sizeof KY_TVM_PREFIX - 1;
    return !__builtin_strncmp(symbol, KY_TVM_PREFIX, length) && symbol[length] != '_';
}

static inline const ky_tvm_tensor *ky_tvm_tensor_of(const ky_tvm_any *any) {
    enum { TENSOR_OBJECT = 70, OBJECT_HEADER_BYTES = 24 };
    if (any->type == TENSOR_OBJECT) return (const void *)((const char *)any->pointer + OBJECT_HEADER_BYTES);
    return any->type == KY_TVM_TENSOR ? any->pointer : NULL;
}

/* tvm.c. A result is a whole ky_tvm_any in the frame. */
KY_HIDDEN int ky_tvm_read_call(ky_invocation *call, const ky_registers *registers);
KY_HIDDEN void ky_tvm_read_result(ky_invocation *call, const void *any);
KY_HIDDEN void ky_tvm_convert_result(ky_invocation *call, const ky_type *type, const void *value);
/* Adds each tensor's shape to the members of a JSON object. */
KY_HIDDEN void ky_tvm_describe_sizes(ky_site *site, const ky_registers *registers, ky_text *to);
/* On the tensors that the frame points to. Returns TVM's status. */
KY_HIDDEN int ky_tvm_call_original(ky_invocation *call, const ky_registers *registers);

/* swap.c. Runs the replacement and leaves its result in the frame, or reports why not and returns 0. */
KY_HIDDEN int ky_swap(ky_invocation *call, const ky_registers *registers);

#endif
