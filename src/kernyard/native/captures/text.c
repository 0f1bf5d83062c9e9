#define _GNU_SOURCE
#include "text.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { FIRST_CAPACITY = 16 << 10, LARGEST_SPARE = 2 << 20, SPARES = 16 };

/* Mapping and unmapping would be most of the cost of a small launch, so a few freed buffers are
 * kept, small and large ones apart. Each starts with its capacity. No lock, so a fork is safe. */
static size_t *spares[2][SPARES];

static void take_spare(ky_text *text, size_t size) {
    size_t **shelf = spares[size >= FIRST_CAPACITY];
    for (int i = 0; i < SPARES && size < LARGEST_SPARE && !text->data; i++) {
        size_t *spare = __atomic_exchange_n(&shelf[i], NULL, __ATOMIC_ACQUIRE);
        if (spare) *text = (ky_text){(char *)spare, 0, *spare, 0};
    }
}

static int keep_spare(const ky_text *text) {
    size_t *spare = (size_t *)(void *)text->data, **shelf = spares[text->capacity > FIRST_CAPACITY];
    *spare = text->capacity;
    for (int i = 0; i < SPARES && text->capacity <= LARGEST_SPARE; i++) {
        size_t *none = NULL;
        if (__atomic_compare_exchange_n(&shelf[i], &none, spare, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return 1;
    }
    return 0;
}

static int reserve(ky_text *text, size_t size) {
    if (text->failed) return 0;
    if (!text->data) take_spare(text, size);
    if (size < text->capacity - text->size) return 1;
    size_t capacity = (2 * (text->size + size) / FIRST_CAPACITY + 1) * FIRST_CAPACITY;
    void *data = size > SIZE_MAX / 4 ? MAP_FAILED
                 : text->data        ? mremap(text->data, text->capacity, capacity, MREMAP_MAYMOVE)
                                     : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) {
        text->failed = 1;
        return 0;
    }
    text->data = data;
    text->capacity = capacity;
    return 1;
}

void *ky_text_extend(ky_text *text, size_t size) {
    if (!reserve(text, size)) return NULL;
    text->size += size;
    text->data[text->size] = '\0';
    return text->data + text->size - size;
}

void ky_text_append(ky_text *text, const void *data, size_t size) {
    void *end = size ? ky_text_extend(text, size) : NULL;
    if (end) memcpy(end, data, size);
}

void ky_text_format(ky_text *text, const char *format, ...) {
    for (size_t needed = 0; reserve(text, needed);) {
        size_t room = text->capacity - text->size;
        va_list arguments;
        va_start(arguments, format);
        needed = (size_t)vsnprintf(text->data + text->size, room, format, arguments);
        va_end(arguments);
        if (needed < room) {
            text->size += needed;
            return;
        }
    }
}

/* The length of the character that JSON can hold as it is, or 0. */
static size_t plain_length(const unsigned char *at, size_t left) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (*at < 0x80) return *at >= ' ' && *at != '"' && *at != '\\';
    size_t length = *at < 0xc0 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : *at < 0xf8 ? 4 : 0;
    if (!length || length > left) return 0;
    uint32_t code = *at & 0x7fu >> length;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    return code < smallest[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

void ky_text_quote(ky_text *text, const char *data, size_t size) {
    const unsigned char *at = (const unsigned char *)data, *end = at + size;
    ky_text_append(text, "\"", 1);
    while (at < end) {
        const unsigned char *start = at;
        for (size_t length; at < end && (length = plain_length(at, (size_t)(end - at)));) at += length;
        ky_text_append(text, start, (size_t)(at - start));
        if (at == end) break;
        if (*at == '"' || *at == '\\') ky_text_append(text, *at == '"' ? "\\\"" : "\\\\", 2);
        else ky_text_format(text, "\\u%04x", *at < 0x80 ? *at : 0xdc00u + *at);
        at++;
    }
    ky_text_append(text, "\"", 1);
}

void ky_text_separate(ky_text *text) {
    char last = text->size ? text->data[text->size - 1] : '{';
    if (last != '{' && last != '[') ky_text_append(text, ",", 1);
}

void ky_text_key(ky_text *text, const char *name) {
    ky_text_separate(text);
    ky_text_quote(text, name, strlen(name));
    ky_text_append(text, ":", 1);
}

void ky_text_member(ky_text *text, const char *name, const char *value) {
    ky_text_key(text, name);
    ky_text_quote(text, value, strlen(value));
}

void ky_text_free(ky_text *text) {
    if (text->data && !keep_spare(text)) munmap(text->data, text->capacity);
    *text = (ky_text){NULL, 0, 0, 0};
}
