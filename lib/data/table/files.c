/* Opens a table from files, in any format: finds it in the cache, or else converts it. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/json.h"
#include "data/table/convert.h"
#include "data/table/key.h"
#include "data/table/table_source.h"

enum {
    PEEK_ROWS = 10 /* of each file */
};

struct table_search {
    const struct table_input *input;
    struct stored_table *stored; /* gets the label that was read last */
};

static bool accepts_label(void *context, const char *label) {
    const struct table_search *search = context;
    stored_close(search->stored);
    return stored_read_label(search->stored, label) &&
           stored_covers(search->stored, search->input->request, &search->input->origin);
}

static bool find_or_convert(struct table_conversion conversion, struct stored_table *stored,
                            struct error *error) {
    const struct table_input *input = &conversion.input;
    if (conversion.cache == &cache_in_memory)
        return table_convert(&conversion, stored, error);
    struct cache_key key;
    if (!table_key_make(input, &key, error))
        return false;
    const struct cache_search search = {key, accepts_label, &(struct table_search){input, stored},
                                        input->request->stop};
    if (cache_find(conversion.cache, &search, &stored->entry))
        return true;
    stored_close(stored);
    conversion.key = &key;
    return table_convert(&conversion, stored, error);
}

/* `row_limit` is as in struct table_conversion. */
static struct table *open_files(const struct table_settings *settings, const char *path,
                                const struct table_request *request, const struct opener *opener,
                                size_t row_limit, struct error *error) {
    struct table_source source;
    struct stored_table stored = {0};
    struct table *table = NULL;
    const struct cache *cache = row_limit ? &cache_in_memory : opener->cache;
    if (table_source_open(&source, settings, path, request, opener, error) &&
        find_or_convert((struct table_conversion){source.input, cache, NULL, row_limit}, &stored,
                        error))
        table = table_from_stored(&stored, request, &source.input.origin);
    if (table)
        json_array_extend(table->warnings, source.parts.warnings);
    else
        table_source_blame(path, error);
    stored_close(&stored);
    table_source_close(&source);
    return table;
}

struct table *table_open(const struct table_settings *settings, const char *path,
                         const struct table_request *request, const struct opener *opener,
                         struct error *error) {
    return settings->reader->check_settings(settings, path, error)
               ? open_files(settings, path, request, opener, 0, error)
               : NULL;
}

struct table *table_peek(const struct table_settings *settings, const char *path,
                         const struct table_request *request, const struct opener *opener,
                         struct error *error) {
    return settings->reader->check_settings(settings, path, error)
               ? open_files(settings, path, request, opener, PEEK_ROWS, error)
               : NULL;
}

/* An opener for the one file whose descriptor `context` points to. */
static bool reopen(void *context, const char *name, int *fd, struct error *error) {
    return file_reopen(*(const int *)context, name, fd, error);
}

struct table *table_from_bytes(const void *bytes, size_t size, const char *name, const char *format,
                               const struct table_request *request, struct error *error) {
    int fd = memfd_create("table", MFD_CLOEXEC);
    if (fd < 0) {
        error_set_errno(error, errno, "cannot read %s", name);
        return NULL;
    }
    const struct table_reader *reader = format ? NULL : table_reader_for_bytes(bytes, size);
    struct table_settings *settings =
        table_settings_new(reader ? reader : table_reader_choose(format, name));
    settings->path = json_pack("[o]", json_text(name));
    const struct opener opener = {reopen, &fd, &cache_in_memory};
    struct table *table = file_write_all(fd, name, bytes, size, error)
                              ? open_files(settings, NULL, request, &opener, 0, error)
                              : NULL;
    json_decref(settings->path);
    free(settings);
    close(fd);
    return table;
}
