/* Helpers for the unit tests. */
#include "support.h"

#include <glob.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

static struct path scratch;

void scratch_enter(void) {
    const char *parent = getenv("TMPDIR");
    scratch = path_format("%s/traind-test-XXXXXX", parent ? parent : "/tmp");
    cr_assert_not_null(mkdtemp(scratch.text));
    cr_assert_eq(chdir(scratch.text), 0);
}

void scratch_leave(void) {
    struct error error;
    cr_assert(file_remove(scratch.text, &error), "%s", error.message);
}

bool is_emulated(void) {
    return getenv("TRAIND_TEST_EMULATED") != NULL;
}

void save_file(const char *path, const void *data, size_t size) {
    (void)unlink(path); /* some file systems flush a file that is truncated and rewritten */
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0)
        cr_assert_fail("cannot write %s", path);
}

unsigned char *load_file(const char *path, size_t *size) {
    struct error error;
    struct stat status;
    int fd;
    cr_assert(file_open(path, &fd, &error), "%s", error.message);
    cr_assert_eq(fstat(fd, &status), 0);
    *size = (size_t)status.st_size;
    unsigned char *bytes = memory_new(*size + 1, 1);
    cr_assert(file_read_at(fd, path, bytes, *size, 0, &error), "%s", error.message);
    close(fd);
    return bytes;
}

static void count_entry(void *count, const char *name) {
    (void)name;
    ++*(size_t *)count;
}

size_t count_entries(const char *folder) {
    struct error error;
    size_t count = 0;
    cr_assert(folder_list(folder, count_entry, &count, &error), "%s", error.message);
    return count;
}

struct path only_entry(const char *folder) {
    glob_t found;
    cr_assert(glob(path_format("%s/*", folder).text, 0, NULL, &found) == 0 && found.gl_pathc == 1);
    struct path path = path_format("%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

json_t *parse_json(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    cr_assert_geq(length, 0);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_error_t syntax;
    json_t *value = json_loads(text, JSON_DECODE_ANY, &syntax);
    cr_assert_not_null(value, "%s: %s", text, syntax.text);
    free(text);
    return value;
}

void expect_error(const struct error *error, enum error_code code, const char *param,
                  const char *words) {
    cr_expect(error->code == code && strcmp(error->param, param) == 0 &&
                  strstr(error->message, words),
              "expected %s at \"%s\" with \"%s\", got %s at \"%s\": %s", error_code_name(code),
              param, words, error_code_name(error->code), error->param, error->message);
}

void limit_file_size(size_t size_bytes) {
    struct rlimit limit;
    if (signal(SIGXFSZ, SIG_IGN) == SIG_ERR || getrlimit(RLIMIT_FSIZE, &limit) != 0)
        abort();
    limit.rlim_cur = size_min(size_bytes, limit.rlim_max);
    if (setrlimit(RLIMIT_FSIZE, &limit) != 0)
        abort();
}
