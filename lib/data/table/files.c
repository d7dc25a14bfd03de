/* Opens a table from files, in any format: finds it in the cache, or else converts it. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/json.h"
#include "data/table/convert.h"
#include "data/table/key.h"

enum {
    PEEK_ROWS = 10 /* of each file, for a request that wants only the names of the columns */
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

/* Completes the conversion's input with its style and with the files that its settings name. */
static struct table *open_files(struct table_conversion conversion, struct error *error) {
    struct table_input *input = &conversion.input;
    json_t *path = input->settings->path;
    json_t *files = json_is_array(path) ? json_deep_copy(path) : json_pack("[o]", json_copy(path));
    struct table_style style;
    input->style = &style;
    input->origin.files = files;
    input->origin.row_noun = input->settings->reader->row_noun;

    struct stored_table stored = {0};
    struct table *table = NULL;
    if (style_init(&style, input->request->style, input->settings, error) &&
        find_or_convert(conversion, &stored, error))
        table = table_from_stored(&stored, input->request, &input->origin);
    else if (error->code == ERROR_TRUNCATED || error->code == ERROR_CORRUPT)
        error->code = ERROR_BAD_DATA;
    stored_close(&stored);
    style_done(&style);
    json_decref(files);
    return table;
}

/* Whatever is wrong with a user's file is bad data, unlike what is wrong with the cache. */
static bool open_as_data(void *context, const char *name, int *fd, struct error *error) {
    const struct opener *opener = context;
    if (opener->open(opener->context, name, fd, error))
        return true;
    if (error->code != ERROR_FORBIDDEN && error->code != ERROR_NO_MEMORY)
        error->code = ERROR_BAD_DATA;
    return false;
}

struct table *table_open(const struct table_settings *settings, const char *path,
                         const struct table_request *request, const struct opener *opener,
                         struct error *error) {
    if (!settings->reader->check_settings(settings, path, error))
        return NULL;
    bool peeks = request->column_count == 0 && !request->infers_others;
    const struct opener data_opener = {open_as_data, (void *)opener};
    const struct table_conversion conversion = {
        .input = {settings, request, .origin.path = path, .opener = &data_opener},
        .cache = peeks ? &cache_in_memory : opener->cache,
        .row_limit = peeks ? PEEK_ROWS : 0};
    struct table *table = open_files(conversion, error);
    if (!table && !*error->param &&
        (error->code == ERROR_BAD_DATA || error->code == ERROR_FORBIDDEN))
        error_locate(error, path, "path");
    return table;
}

/* An opener for the one file whose descriptor `context` points to. */
static bool reopen(void *context, const char *name, int *fd, struct error *error) {
    *fd = fcntl(*(const int *)context, F_DUPFD_CLOEXEC, 0);
    if (*fd < 0)
        return fail_errno(error, errno, "cannot read %s", name);
    (void)lseek(*fd, 0, SEEK_SET);
    return true;
}

static struct table *open_descriptor(int fd, const char *name, const struct table_request *request,
                                     struct error *error) {
    struct table_settings *settings = table_settings_new(table_reader_choose(NULL, name));
    settings->path = json_text(name);
    const struct opener opener = {reopen, &fd};
    const struct table_conversion conversion = {.input = {settings, request, .opener = &opener},
                                                .cache = &cache_in_memory};
    struct table *table = open_files(conversion, error);
    json_decref(settings->path);
    free(settings);
    return table;
}

struct table *table_from_bytes(const void *bytes, size_t size, const char *name,
                               const struct table_request *request, struct error *error) {
    int fd = memfd_create("table", MFD_CLOEXEC);
    if (fd < 0) {
        error_set_errno(error, errno, "cannot read %s", name);
        return NULL;
    }
    struct table *table = NULL;
    if (file_write_all(fd, name, bytes, size, error))
        table = open_descriptor(fd, name, request, error);
    close(fd);
    return table;
}
