/* Tables from CSV files. The cache's key is a hash of the files' bytes and the settings. Hashing is
 * many times faster than converting, and unlike a size and a time it cannot miss a change. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/csv/decoder.h"
#include "data/csv/layout.h"
#include "data/table/convert.h"
#include "data/table/names.h"

enum {
    HASH_BUFFER_BYTES = 128 << 10,
    PEEK_ROWS = 10,
};

struct files {
    struct table_conversion conversion;
    const struct opener *opener;
    bool needs_encoding; /* as in the first file's layout */
    struct stored_table stored;
};

static bool hash_file(const struct files *files, size_t file, XXH3_state_t *state,
                      struct error *error) {
    const struct table_origin *origin = &files->conversion.origin;
    const atomic_bool *stop = files->conversion.request->stop;
    const char *name = origin_file(origin, file);
    int fd;
    if (!origin_check_stop(origin, file, stop, error) ||
        !files->opener->open(files->opener->context, name, &fd, error))
        return false;
    void *buffer = memory_new(HASH_BUFFER_BYTES, 1);
    uint64_t size = 0;
    bool ok = true;
    for (ssize_t count; ok && (count = pread(fd, buffer, HASH_BUFFER_BYTES, (off_t)size)) != 0;) {
        if (!origin_check_stop(origin, file, stop, error)) {
            ok = false;
        } else if (count < 0) {
            ok = errno == EINTR || fail_errno(error, errno, "cannot read %s", name);
        } else {
            XXH3_128bits_update(state, buffer, (size_t)count);
            size += (uint64_t)count;
        }
    }
    XXH3_128bits_update(state, &size, sizeof size);
    free(buffer);
    close(fd);
    return ok;
}

/* All but the files and the style that decides their cells. The caller frees it. */
static char *describe_settings(const struct table_conversion *conversion) {
    const struct csv_settings *settings = conversion->settings;
    const struct cell_rules *rules = &conversion->style->rules;
    json_t *json = json_pack(
        "[siis?s?iiIO?O?O?]", "csv " TRAIND_VERSION, STORED_VERSION, conversion->style->version,
        settings->delimiter, csv_encoding(settings), settings->notations[CONVENTION_DECIMAL],
        settings->notations[CONVENTION_DATE_ORDER], (json_int_t)settings->header_line,
        rules->missing, rules->keep, settings->names);
    char *text = json_print(json, false);
    json_decref(json);
    return text;
}

static bool make_key(const struct files *files, struct cache_key *key, struct error *error) {
    const struct table_conversion *conversion = &files->conversion;
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_128bits_reset(state);
    char *settings = describe_settings(conversion);
    XXH3_128bits_update(state, settings, strlen(settings) + 1);
    free(settings);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(conversion->origin.files); i++)
        ok = hash_file(files, i, state, error);
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    *key = (struct cache_key){hash.high64, hash.low64};
    XXH3_freeState(state);
    return ok;
}

/* Without this, the rows of new contents could be kept under the key of the old. */
static bool check_unchanged(void *context, struct error *error) {
    const struct files *files = context;
    struct cache_key key;
    if (!make_key(files, &key, error))
        return false;
    if (key.high == files->conversion.key.high && key.low == files->conversion.key.low)
        return true;
    const struct table_origin *origin = &files->conversion.origin;
    error_set(error, ERROR_BAD_DATA, "%s%s changed while it was read", origin_file(origin, 0),
              json_array_size(origin->files) > 1 ? ", or a file after it," : "");
    return fail_hint(error, "try again when it is no longer being written");
}

/* Finds each of the table's columns in a file's header. */
static bool find_columns(const struct table_conversion *conversion, const struct csv_file *csv,
                         size_t file, const struct column_want *wants, size_t *positions,
                         struct error *error) {
    json_t *index = names_index(csv_file_names(csv));
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(conversion->names); i++) {
        const char *name = json_string_value(json_array_get(conversion->names, i));
        positions[i] = names_find(index, name);
        if (positions[i] != NO_COLUMN || wants[i].type == CELL_IGNORED || name_is_made_up(name))
            continue;
        error_set(error, ERROR_BAD_DATA, "%s has no column \"%s\", as %s has",
                  origin_file(&conversion->origin, file), name,
                  origin_file(&conversion->origin, 0));
        const char *nearest = names_nearest(csv_file_names(csv), name);
        if (nearest)
            text_append(error->message, sizeof error->message, "; the nearest is \"%s\"", nearest);
        ok = fail_setting(&conversion->origin, key_path("path[%zu]", file).text, error,
                          "add the column, or make it \"ignore\" in data.columns");
    }
    json_decref(index);
    return ok;
}

static bool feed_rows(struct csv_file *csv, const size_t *positions, struct table_scan *scan,
                      struct error *error) {
    for (size_t row = 0; row < scan->row_limit; row++) {
        const struct cell *cells;
        struct row_place place;
        if (!csv_file_read(csv, &cells, &place, error))
            return false;
        if (!cells)
            break;
        for (size_t i = 0; i < scan->table_stats.column_count; i++) {
            struct cell cell = positions[i] == NO_COLUMN ? (struct cell){""} : cells[positions[i]];
            if (!scan_add_cell(scan, i, cell, NULL, &place, error))
                return false;
        }
        if (!scan_end_row(scan, place, error))
            return false;
    }
    return true;
}

static struct csv_file *open_csv(const struct files *files, size_t file, struct error *error) {
    const struct table_conversion *conversion = &files->conversion;
    const struct csv_settings *settings = conversion->settings;
    const struct csv_setup setup = {.origin = &conversion->origin,
                                    .file = file,
                                    .opener = files->opener,
                                    .stop = conversion->request->stop,
                                    .version = conversion->style->version,
                                    .layout = {.encoding = csv_encoding(settings),
                                               .delimiter = settings->delimiter,
                                               .header_line = settings->header_line,
                                               .names = settings->names},
                                    .keeps_all_rows = !conversion->origin.path};
    return layout_open_file(&setup, conversion->style, conversion->request, error);
}

/* Whether a file that is valid UTF-8 is to be read in another encoding all the same. */
static bool overrides_utf8(const struct files *files) {
    const struct table_conversion *conversion = &files->conversion;
    const char *encoding = csv_encoding(conversion->settings);
    if (!encoding)
        return conversion->style->layout.needs_encoding;
    return strcasecmp(encoding, "utf-8") != 0 &&
           decoder_is_utf8_file(files->opener, origin_file(&conversion->origin, 0),
                                conversion->request->stop);
}

static void end_file(const struct files *files, struct table_scan *scan, size_t file,
                     const struct csv_file *csv) {
    struct csv_layout layout = csv_file_layout(csv);
    table_stats_end_file(&scan->table_stats, file, layout.delimiter, scan->style->layout.delimiter);
    json_array_extend(scan->notes, csv_file_notes(csv));
    if (file == 0) {
        layout.needs_encoding = layout.encoding && files->needs_encoding;
        style_set_layout(scan->layout = json_object(), &layout);
    }
    uint64_t own = csv_file_fingerprint(csv);
    scan->fingerprint = XXH3_64bits_withSeed(&own, sizeof own, scan->fingerprint);
}

static bool feed_files(void *context, struct table_scan *scan, const struct column_want *wants,
                       struct error *error) {
    const struct files *files = context;
    const struct table_conversion *conversion = &files->conversion;
    size_t *positions = memory_new(scan->table_stats.column_count, sizeof *positions);
    bool ok = true;
    for (size_t file = 0; ok && file < json_array_size(conversion->origin.files); file++) {
        struct csv_file *csv = open_csv(files, file, error);
        ok = csv && find_columns(conversion, csv, file, wants, positions, error) &&
             feed_rows(csv, positions, scan, error);
        if (ok)
            end_file(files, scan, file, csv);
        csv_file_close(csv);
    }
    free(positions);
    return ok;
}

static bool convert_files(struct files *files, struct error *error) {
    struct table_conversion *conversion = &files->conversion;
    struct csv_file *first = open_csv(files, 0, error);
    if (!first)
        return false;
    json_t *names = json_incref(csv_file_names(first));
    conversion->lacks_header = csv_file_lacks_header(first);
    files->needs_encoding = overrides_utf8(files);
    csv_file_close(first);
    conversion->names = names;
    conversion->feed = feed_files;
    conversion->context = files;
    bool ok = convert(conversion, &files->stored, error);
    json_decref(names);
    return ok;
}

static bool accepts_label(void *context, const char *label) {
    struct files *files = context;
    stored_close(&files->stored);
    return stored_read_label(&files->stored, label) &&
           stored_covers(&files->stored, files->conversion.request, &files->conversion.origin);
}

static bool find_or_convert(struct files *files, struct error *error) {
    struct table_conversion *conversion = &files->conversion;
    if (conversion->cache == &cache_in_memory)
        return convert_files(files, error);
    if (!make_key(files, &conversion->key, error))
        return false;
    const struct cache_search search = {conversion->key, accepts_label, files,
                                        conversion->request->stop};
    if (cache_find(conversion->cache, &search, &files->stored.entry))
        return true;
    stored_close(&files->stored);
    conversion->confirm = check_unchanged;
    return convert_files(files, error);
}

/* Takes `names`, the array of the files' names. */
static struct table *open_files(struct table_conversion conversion, json_t *names,
                                const struct opener *opener, struct error *error) {
    struct table_style style;
    conversion.style = &style;
    conversion.origin.files = names;
    struct files files = {conversion, opener};
    struct table *table = NULL;
    if (style_init(&style, conversion.request->style, conversion.settings, error) &&
        find_or_convert(&files, error))
        table = table_from_stored(&files.stored, conversion.request, &conversion.origin);
    else if (error->code == ERROR_TRUNCATED || error->code == ERROR_CORRUPT)
        error->code = ERROR_BAD_DATA;
    stored_close(&files.stored);
    style_done(&style);
    json_decref(names);
    return table;
}

/* Whatever is wrong with a user's file is bad data, as against what is wrong with the cache. */
static bool open_as_data(void *context, const char *name, int *fd, struct error *error) {
    const struct opener *opener = context;
    if (opener->open(opener->context, name, fd, error))
        return true;
    if (error->code != ERROR_FORBIDDEN && error->code != ERROR_NO_MEMORY)
        error->code = ERROR_BAD_DATA;
    return false;
}

struct table *table_open(const struct csv_settings *settings, const char *path,
                         const struct table_request *request, const struct opener *opener,
                         struct error *error) {
    if (!csv_settings_check(settings, path, error))
        return NULL;
    bool peeks = request->column_count == 0 && !request->infers_others;
    json_t *names = json_is_array(settings->path) ? json_deep_copy(settings->path)
                                                  : json_pack("[o]", json_copy(settings->path));
    const struct table_conversion conversion = {.origin.path = path,
                                                .settings = settings,
                                                .request = request,
                                                .cache = peeks ? &cache_in_memory : opener->cache,
                                                .row_limit = peeks ? PEEK_ROWS : 0};
    struct table *table =
        open_files(conversion, names, &(struct opener){open_as_data, (void *)opener}, error);
    if (!table && !*error->param &&
        (error->code == ERROR_BAD_DATA || error->code == ERROR_FORBIDDEN))
        error_locate(error, path, "path");
    return table;
}

static bool reopen(void *context, const char *name, int *fd, struct error *error) {
    *fd = fcntl(*(const int *)context, F_DUPFD_CLOEXEC, 0);
    if (*fd < 0)
        return fail_errno(error, errno, "cannot read %s", name);
    (void)lseek(*fd, 0, SEEK_SET);
    return true;
}

struct table *table_from_bytes(const void *bytes, size_t size, const char *name,
                               const struct table_request *request, struct error *error) {
    int fd = memfd_create("table", MFD_CLOEXEC);
    if (fd < 0) {
        error_set_errno(error, errno, "cannot read %s", name);
        return NULL;
    }
    const struct csv_settings settings = {0};
    const struct table_conversion conversion = {
        .settings = &settings, .request = request, .cache = &cache_in_memory};
    struct table *table = NULL;
    if (file_write_all(fd, name, bytes, size, error))
        table = open_files(conversion, json_pack("[o]", json_text(name)),
                           &(struct opener){reopen, &fd}, error);
    close(fd);
    return table;
}
