#define _GNU_SOURCE
#include "includes.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../../captures/checksum.h"
#include "../run.h"
#include "map.h"

enum { MAX_DEPTH = 200, MAX_BYTES = 64 << 20 };

typedef struct expansion {
    ky_text *out;
    ky_text directories; /* each ends with a NUL */
    ky_text macros;      /* for each definition so far: its name, then a header's as `"x.h"` or nothing, likewise */
    const ky_cl_header *headers;
    size_t header_count;
    int is_whole;
} expansion;

typedef struct file {
    const char *path, *text;
    const struct file *includer;
    int depth;
} file;

/* Within a line, as the preprocessor sees it. */
static const char *skip_blanks(const char *at) {
    for (const char *end;; at = end) {
        at += strspn(at, " \t\f\v");
        if (!strncmp(at, "/*", 2) && (end = strstr(at + 2, "*/"))) end += 2;
        else if (at[0] == '\\' && at[1 + (at[1] == '\r')] == '\n') end = strchr(at, '\n') + 1;
        else return at;
    }
}

/* Of a header's name with its quotes or angle brackets; 0 if there is none. */
static size_t length_of_name(const char *at) {
    if (*at != '"' && *at != '<') return 0;
    size_t length = strcspn(at + 1, *at == '"' ? "\"\n" : ">\n");
    return at[length + 1] && at[length + 1] != '\n' ? length + 2 : 0;
}

/* #if cannot compare strings. So a macro that may name a header gets a twin, which numbers the definition. */
static void note_macro(expansion *e, const char *name, const char *value) {
    int length = (int)strspn(name, KY_LETTERS);
    size_t size = length_of_name(value);
    if (!memchr(value, '.', size) || memchr(value, '%', size)) size = 0;
    ky_text_append(&e->macros, name, (size_t)length);
    ky_text_append(&e->macros, "", 1);
    if (size)
        ky_text_format(e->out, "#undef KY_FILE_%.*s\n#define KY_FILE_%.*s %zu\n", length, name, length, name,
                       e->macros.size);
    ky_text_append(&e->macros, value, size);
    ky_text_append(&e->macros, "", 1);
}

static void read_options(expansion *e, const char *options) {
    for (const char *at = options + strspn(options, " \t"); *at; at += strspn(at, " \t")) {
        int is_directory = !strncmp(at, "-I", 2), is_macro = !strncmp(at, "-D", 2), is_quoted = 0;
        if (!strncmp(at, "-i", 2)) e->is_whole = 0; /* -include, -isystem and their like */
        if (is_directory || is_macro) at += 2 + strspn(at + 2, " \t");
        if (is_macro) note_macro(e, at, at + strspn(at, KY_LETTERS) + (at[strspn(at, KY_LETTERS)] == '='));
        for (; *at && (is_quoted || (*at != ' ' && *at != '\t')); at++) {
            if (*at == '"') is_quoted = !is_quoted;
            else if (is_directory) ky_text_append(&e->directories, at, 1);
        }
        if (is_directory) ky_text_append(&e->directories, "", 1);
    }
    ky_text_append(&e->directories, ".", 2);
}

/* NULL unless it is a regular file. `path` is PATH_MAX long, and gets the file's real path. */
static char *read_file(const char *directory, size_t length, const char *name, char *path) {
    char joined[PATH_MAX];
    if (*name == '/') directory = "", length = 0;
    if (snprintf(joined, sizeof joined, "%.*s/%s", (int)length, directory, name) >= PATH_MAX) return NULL;
    struct stat status;
    if (!realpath(joined, path) || stat(path, &status) || !S_ISREG(status.st_mode)) return NULL;
    FILE *opened = status.st_size <= MAX_BYTES ? fopen(path, "rbe") : NULL;
    if (!opened) return NULL;
    char *text = ky_cl_allocate((size_t)status.st_size + 1);
    text[fread(text, 1, (size_t)status.st_size, opened)] = 0;
    fclose(opened);
    return text;
}

static char *find_header(const expansion *e, const file *includer, const char *name, int is_quoted, char *path) {
    for (size_t i = 0; i < e->header_count; i++) {
        if (strcmp(e->headers[i].name, name)) continue;
        snprintf(path, PATH_MAX, "%s", name);
        return ky_cl_copy_string(e->headers[i].text);
    }
    const char *slash = is_quoted && *includer->path == '/' ? strrchr(includer->path, '/') : NULL;
    char *text = slash ? read_file(includer->path, (size_t)(slash - includer->path), name, path) : NULL;
    const char *end = e->directories.data + e->directories.size;
    for (const char *each = e->directories.data; !text && each < end; each += strlen(each) + 1)
        text = read_file(each, strlen(each), name, path);
    return text;
}

/* What follows the word, if the line is that directive. */
static const char *directive(const char *line, const char *word) {
    line = skip_blanks(line);
    if (*line != '#' && strncmp(line, "%:", 2)) return NULL;
    line = skip_blanks(line + (*line == '#' ? 1 : 2));
    size_t length = strlen(word);
    return strspn(line, KY_LETTERS) != length || strncmp(line, word, length) ? NULL : skip_blanks(line + length);
}

static int ends_in_comment(const char *at, const char *end, int is_in_comment) {
    for (char quote = 0; at < end; at++) {
        if (is_in_comment) {
            if (at[0] == '*' && at[1] == '/') is_in_comment = 0, at++;
        } else if (quote) {
            if (*at == '\\') at++;
            else if (*at == quote) quote = 0;
        } else if (*at == '"' || *at == '\'') {
            quote = *at;
        } else if (at[0] == '/' && at[1] == '/') {
            break;
        } else if (at[0] == '/' && at[1] == '*') {
            is_in_comment = 1, at++;
        }
    }
    return is_in_comment;
}

static void expand(expansion *e, const file *source);

/* Returns the rest of the line, or NULL if the directive stays. */
static const char *include(expansion *e, const file *includer, const char *operand) {
    size_t length = length_of_name(operand);
    if (!length) return NULL;
    if (includer->depth == MAX_DEPTH || e->out->size > MAX_BYTES) return e->is_whole = 0, NULL;
    char *name = ky_cl_copy(operand + 1, length - 2), *path = ky_cl_allocate(PATH_MAX);
    char *text = find_header(e, includer, name, *operand == '"', path);
    const file *open = includer;
    while (text && open && strcmp(open->path, path)) open = open->includer;
    if (text && !open) { /* else its guard would leave nothing of it */
        ky_text_format(e->out, "// from %s\n", name);
        expand(e, &(file){path, text, includer, includer->depth + 1});
    }
    const char *rest = text ? operand + length : NULL;
    free(name), free(path), free(text);
    return rest;
}

/* For `#include MACRO`: a branch for each definition of the macro so far. */
static const char *include_by_macro(expansion *e, const file *includer, const char *operand) {
    int length = (int)strspn(operand, KY_LETTERS), count = 0;
    char *macros = ky_cl_copy(e->macros.data, e->macros.size), *end = macros + e->macros.size;
    for (char *name = macros, *header; name < end; name = header + strlen(header) + 1) {
        header = name + strlen(name) + 1;
        if (strncmp(name, operand, (size_t)length) || name[length]) continue;
        e->is_whole &= *header != 0;
        if (!*header) continue;
        ky_text_format(e->out, "#%s KY_FILE_%s == %zu\n", count++ ? "elif" : "if", name, (size_t)(header - macros));
        if (!include(e, includer, header)) ky_text_format(e->out, "#include %s\n", header);
    }
    free(macros);
    if (!count) return e->is_whole = 0, NULL;
    ky_text_format(e->out, "#else\n#include %.*s\n#endif", length, operand);
    return operand + length;
}

/* Copies an #if up to its last __has_include of a header that is there, and returns the rest. */
static const char *answer_has_include(expansion *e, const file *source, const char *line, const char *end) {
    static const char WORD[] = "__has_include";
    for (const char *at = line; (at = memmem(at, (size_t)(end - at), WORD, sizeof WORD - 1)); at++) {
        const char *open = skip_blanks(at + sizeof WORD - 1), *operand = skip_blanks(open + (*open == '('));
        size_t length = length_of_name(operand);
        const char *close = skip_blanks(operand + length);
        if (*open != '(') continue;
        if (!length || *close != ')' || close >= end) return e->is_whole = 0, line;
        char *name = ky_cl_copy(operand + 1, length - 2), path[PATH_MAX];
        char *text = find_header(e, source, name, *operand == '"', path);
        if (text) ky_text_format(e->out, "%.*s1", (int)(at - line), line), line = close + 1;
        free(name), free(text);
    }
    return line;
}

static void expand(expansion *e, const file *source) {
    const char *line = source->text;
    int is_in_comment = 0, open_guards = 0;
    if (!strncmp(line, "\xEF\xBB\xBF", 3)) line += 3;
    while (*line) {
        const char *end = line + strcspn(line, "\n"), *rest = NULL, *operand;
        end += *end == '\n';
        if (!is_in_comment && (operand = directive(line, "include"))) {
            rest = length_of_name(operand) ? include(e, source, operand) : include_by_macro(e, source, operand);
        } else if (!is_in_comment && (operand = directive(line, "define"))) {
            note_macro(e, operand, skip_blanks(operand + strspn(operand, KY_LETTERS)));
        } else if (!is_in_comment && (directive(line, "if") || directive(line, "elif"))) {
            rest = answer_has_include(e, source, line, end);
        } else if (!is_in_comment && (directive(line, "include_next") || directive(line, "import") ||
                                      directive(line, "embed") || memmem(line, (size_t)(end - line), ".incbin", 7))) {
            e->is_whole = 0;
        } else if (!is_in_comment && source->depth && (operand = directive(line, "pragma")) &&
                   !strncmp(operand, "once", 4)) {
            unsigned long long sum = ky_checksum_finish(ky_checksum_start(), source->text, strlen(source->text));
            ky_text_format(e->out, "#ifndef ONCE_%llX\n#define ONCE_%llX", sum, sum);
            rest = operand + 4;
            open_guards++;
        }
        if (rest) line = rest, end = rest + strcspn(rest, "\n"), end += *end == '\n';
        ky_text_append(e->out, line, (size_t)(end - line));
        is_in_comment = ends_in_comment(line, end, is_in_comment);
        line = end;
    }
    if (source->depth) ky_text_append(e->out, "\n", 1);
    while (open_guards--) ky_text_format(e->out, "#endif\n");
}

int ky_cl_inline_includes(ky_text *out, const char *source, const char *options, const ky_cl_header *headers,
                          size_t header_count) {
    expansion e = {.out = out, .headers = headers, .header_count = header_count, .is_whole = 1};
    read_options(&e, options);
    expand(&e, &(file){"", source, NULL, 0});
    int is_whole = e.is_whole && !e.directories.failed && !e.macros.failed && !out->failed;
    ky_text_free(&e.directories);
    ky_text_free(&e.macros);
    return is_whole;
}
