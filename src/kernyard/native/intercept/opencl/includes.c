#include "includes.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../../captures/checksum.h"
#include "map.h"

enum { MAX_DEPTH = 200, MAX_BYTES = 64 << 20 };

typedef struct expansion {
    ky_text *out;
    ky_text directories; /* each ends with a NUL */
    const ky_cl_header *headers;
    size_t header_count;
    int is_whole;
} expansion;

typedef struct file {
    const char *path, *text;
    const struct file *includer;
    int depth;
} file;

static const char *skip_blanks(const char *text) { return text + strspn(text, " \t"); }

static void read_directories(ky_text *directories, const char *options) {
    for (const char *at = skip_blanks(options); *at; at = skip_blanks(at)) {
        int is_directory = !strncmp(at, "-I", 2), is_quoted = 0;
        if (is_directory) at = skip_blanks(at + 2);
        for (; *at && (is_quoted || (*at != ' ' && *at != '\t')); at++) {
            if (*at == '"') is_quoted = !is_quoted;
            else if (is_directory) ky_text_append(directories, at, 1);
        }
        if (is_directory) ky_text_append(directories, "", 1);
    }
    ky_text_append(directories, ".", 2);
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
    if (*line != '#') return NULL;
    line = skip_blanks(line + 1);
    return strncmp(line, word, strlen(word)) ? NULL : skip_blanks(line + strlen(word));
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
    if (*operand != '"' && *operand != '<') return e->is_whole = 0, NULL;
    size_t length = strcspn(operand + 1, *operand == '"' ? "\"\n" : ">\n");
    if (!operand[length + 1] || operand[length + 1] == '\n') return NULL;
    if (includer->depth == MAX_DEPTH || e->out->size > MAX_BYTES) return e->is_whole = 0, NULL;
    char *name = ky_cl_copy(operand + 1, length), *path = ky_cl_allocate(PATH_MAX);
    char *text = find_header(e, includer, name, *operand == '"', path);
    const file *open = includer;
    while (text && open && strcmp(open->path, path)) open = open->includer;
    if (text && !open) { /* else its guard would leave nothing of it */
        ky_text_format(e->out, "// from %s\n", name);
        expand(e, &(file){path, text, includer, includer->depth + 1});
    }
    const char *rest = text ? operand + length + 2 : NULL;
    free(name), free(path), free(text);
    return rest;
}

static void expand(expansion *e, const file *source) {
    const char *line = source->text;
    int is_in_comment = 0, open_guards = 0;
    if (!strncmp(line, "\xEF\xBB\xBF", 3)) line += 3;
    while (*line) {
        const char *end = line + strcspn(line, "\n"), *rest = NULL, *operand;
        end += *end == '\n';
        if (!is_in_comment && (operand = directive(line, "include"))) {
            rest = include(e, source, operand);
        } else if (!is_in_comment && source->depth && (operand = directive(line, "pragma")) &&
                   !strncmp(operand, "once", 4)) {
            unsigned long long sum = ky_checksum_finish(ky_checksum_start(), source->text, strlen(source->text));
            ky_text_format(e->out, "#ifndef ONCE_%llX\n#define ONCE_%llX", sum, sum);
            rest = operand + 4;
            open_guards++;
        }
        if (rest) line = rest;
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
    read_directories(&e.directories, options);
    expand(&e, &(file){"", source, NULL, 0});
    int is_whole = e.is_whole && !e.directories.failed && !out->failed;
    ky_text_free(&e.directories);
    return is_whole;
}
