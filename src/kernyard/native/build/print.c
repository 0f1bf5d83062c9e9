/* Sends what a shared image writes to stdout to the caller's sys.stdout.
 *
 * The image is linked with --wrap for each function here, and the loader points prebuilt
 * libraries at them through ky_get_redirects. Compilers turn printf into any of them. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "print.h"

int __real_vfprintf(FILE *, const char *, va_list);
size_t __real_fwrite(const void *, size_t, size_t, FILE *);

static int is_redirected(FILE *stream) { return stream == stdout && ky_image_table.services; }

KY_HIDDEN size_t __wrap_fwrite(const void *data, size_t size, size_t count, FILE *stream) {
    if (!is_redirected(stream)) return __real_fwrite(data, size, count, stream);
    if (size && count) ky_image_table.services->print(ky_image_table.module, data, size * count);
    return size ? count : 0;
}

KY_HIDDEN int __wrap_vfprintf(FILE *stream, const char *format, va_list arguments) {
    if (!is_redirected(stream)) return __real_vfprintf(stream, format, arguments);
    char *text;
    int size = vasprintf(&text, format, arguments);
    if (size < 0) return size;
    __wrap_fwrite(text, 1, (size_t)size, stream);
    free(text);
    return size;
}

#define FORMAT_TO(stream)                                  \
    va_list arguments;                                     \
    va_start(arguments, format);                           \
    int size = __wrap_vfprintf(stream, format, arguments); \
    va_end(arguments);                                     \
    return size

KY_HIDDEN int __wrap_printf(const char *format, ...) { FORMAT_TO(stdout); }
KY_HIDDEN int __wrap_fprintf(FILE *stream, const char *format, ...) { FORMAT_TO(stream); }

KY_HIDDEN int __wrap_vprintf(const char *format, va_list arguments) {
    return __wrap_vfprintf(stdout, format, arguments);
}

KY_HIDDEN int __wrap___printf_chk(int level, const char *format, ...) {
    (void)level;
    FORMAT_TO(stdout);
}

KY_HIDDEN int __wrap___fprintf_chk(FILE *stream, int level, const char *format, ...) {
    (void)level;
    FORMAT_TO(stream);
}

KY_HIDDEN int __wrap___vprintf_chk(int level, const char *format, va_list arguments) {
    (void)level;
    return __wrap_vfprintf(stdout, format, arguments);
}

KY_HIDDEN int __wrap___vfprintf_chk(FILE *stream, int level, const char *format, va_list arguments) {
    (void)level;
    return __wrap_vfprintf(stream, format, arguments);
}

KY_HIDDEN int __wrap_fputs(const char *text, FILE *stream) {
    size_t size = strlen(text);
    return __wrap_fwrite(text, 1, size, stream) == size ? 1 : EOF;
}

KY_HIDDEN int __wrap_fputc(int character, FILE *stream) {
    unsigned char byte = (unsigned char)character;
    return __wrap_fwrite(&byte, 1, 1, stream) ? byte : EOF;
}

KY_HIDDEN int __wrap_putc(int character, FILE *stream) { return __wrap_fputc(character, stream); }
KY_HIDDEN int __wrap_putchar(int character) { return __wrap_fputc(character, stdout); }
KY_HIDDEN int __wrap_puts(const char *text) { return __wrap_printf("%s\n", text); }

const ky_redirect *ky_get_redirects(void) {
#define REDIRECT(name)                    \
    {                                     \
        #name, (ky_function)__wrap_##name \
    }
    static const ky_redirect redirects[] = {
        REDIRECT(printf),        REDIRECT(fprintf),        REDIRECT(vprintf),
        REDIRECT(vfprintf),      REDIRECT(__printf_chk),   REDIRECT(__fprintf_chk),
        REDIRECT(__vprintf_chk), REDIRECT(__vfprintf_chk), REDIRECT(puts),
        REDIRECT(fputs),         REDIRECT(putchar),        REDIRECT(putc),
        REDIRECT(fputc),         REDIRECT(fwrite),         {NULL, NULL},
    };
    return redirects;
}
