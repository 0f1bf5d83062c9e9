/* Printing in an enclave. Both streams reach the caller's sys.stdout. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../core/core.h"

/* A module may bring its own. */
#define REPLACEABLE __attribute__((weak))

enum { SHORT_BYTES = 256 };

static struct ky_stream {
    char unused;
} console;

REPLACEABLE FILE *stdout = &console;
REPLACEABLE FILE *stderr = &console;

static size_t print(const char *text, size_t size) {
    ky_platform_print(NULL, text, size);
    return size;
}

REPLACEABLE int vprintf(const char *format, va_list arguments) {
    char room[SHORT_BYTES];
    va_list again;
    va_copy(again, arguments);
    int size = vsnprintf(room, sizeof room, format, arguments);
    char *text = size < SHORT_BYTES ? room : malloc((size_t)size + 1);
    if (text && text != room) vsnprintf(text, (size_t)size + 1, format, again);
    va_end(again);
    if (!text || size < 0) return EOF;
    print(text, (size_t)size);
    if (text != room) free(text);
    return size;
}

#define FORMAT                             \
    va_list arguments;                     \
    va_start(arguments, format);           \
    int size = vprintf(format, arguments); \
    va_end(arguments);                     \
    return size

#pragma GCC diagnostic ignored "-Wunused-parameter"

REPLACEABLE int printf(const char *format, ...) { FORMAT; }
REPLACEABLE int fprintf(FILE *stream, const char *format, ...) { FORMAT; }
REPLACEABLE int vfprintf(FILE *stream, const char *format, va_list arguments) { return vprintf(format, arguments); }

/* Objects that were compiled against glibc's headers call these. */
REPLACEABLE int __printf_chk(int level, const char *format, ...) { FORMAT; }
REPLACEABLE int __fprintf_chk(FILE *stream, int level, const char *format, ...) { FORMAT; }

REPLACEABLE size_t fwrite(const void *data, size_t size, size_t count, FILE *stream) {
    return print(data, size * count) ? count : 0;
}

REPLACEABLE int fputc(int character, FILE *stream) {
    char byte = (char)character;
    print(&byte, 1);
    return (unsigned char)byte;
}

REPLACEABLE int putc(int character, FILE *stream) { return fputc(character, stream); }
REPLACEABLE int putchar(int character) { return fputc(character, stdout); }
REPLACEABLE int fputs(const char *text, FILE *stream) { return print(text, strlen(text)) > 0; }
REPLACEABLE int puts(const char *text) { return printf("%s\n", text); }
REPLACEABLE int fflush(FILE *stream) { return 0; }
