/* Everything that an archive declares is checked here, before any member is read. */
#include "archive/catalog.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/stop.h"
#include "base/text.h"

enum {
    ENTRIES_MAX = 2000000,
    NAME_BYTES_MAX = 1024,
    UNPACKED_GIB_MAX = 1024,
    RATIO_MAX = 200,
    ANY_RATIO_MIB = 64, /* an archive of any size may unpack to this much */
};

/* Names */

bool catalog_normalize(char *name) {
    char *out = name;
    for (const char *part = name; *part;) {
        const size_t length = strcspn(part, "/\\");
        const bool is_folder = part[length] != '\0';
        if (length == 2 && strncmp(part, "..", 2) == 0)
            return false;
        if (length > 1 || (length == 1 && *part != '.')) {
            memmove(out, part, length);
            out += length;
            if (is_folder)
                *out++ = '/';
        }
        part += length + is_folder;
    }
    *out = '\0';
    return true;
}

static bool is_absolute(const char *name) {
    const bool has_drive = isalpha((unsigned char)name[0]) && name[1] == ':';
    const char first = name[has_drive ? 2 : 0];
    return first == '/' || first == '\\';
}

/* Whether it is where macOS keeps another file's attributes. */
static bool is_apple_double(const char *name) {
    const char *slash = strrchr(name, '/');
    return text_after(name, "__MACOSX/") || text_after(slash ? slash + 1 : name, "._");
}

/* Reading */

struct catalog_reader {
    struct catalog *catalog;
    struct zip_input *input;
    char *next_name;
    size_t unpacked_bytes;
    struct error *error;
};

static bool refuse(const struct catalog_reader *reader, const char *name, const char *fault) {
    return fail(reader->error, ERROR_BAD_DATA, "the entry \"%.200s\" of %s %s", name,
                reader->input->path, fault);
}

static bool stat_entry(const struct catalog_reader *reader, size_t index, zip_stat_t *status) {
    struct zip_input *input = reader->input;
    if (zip_stat_index(input->zip, index, ZIP_FL_ENC_GUESS, status) == 0)
        return check_stop(input->stop, reader->error);
    zip_input_explain(input, input->path, zip_get_error(input->zip), reader->error);
    return false;
}

/* The type as in st_mode, or 0 if the archiver recorded none. */
static mode_t type_of(zip_t *zip, size_t index) {
    zip_uint8_t system;
    zip_uint32_t attributes;
    if (zip_file_get_external_attributes(zip, index, 0, &system, &attributes) != 0)
        return 0;
    return system == ZIP_OPSYS_UNIX || system == ZIP_OPSYS_OS_X ? attributes >> 16 & S_IFMT : 0;
}

static bool check_readable(const struct catalog_reader *reader, const zip_stat_t *status) {
    if (type_of(reader->input->zip, status->index) == S_IFLNK)
        return refuse(reader, status->name, "is a symbolic link, which could lead outside it") ||
               fail_hint(reader->error, "store the file itself, as trainctl upload FOLDER does");
    if (status->encryption_method != ZIP_EM_NONE)
        return refuse(reader, status->name, "is encrypted") ||
               fail_hint(reader->error, "make the archive without a password");
    if (status->comp_method != ZIP_CM_STORE && status->comp_method != ZIP_CM_DEFLATE)
        return refuse(reader, status->name, "is compressed by a method other than deflate") ||
               fail_hint(reader->error, "make the archive with zip -r or trainctl upload FOLDER");
    return true;
}

/* The sum also catches entries that share their compressed bytes. */
static bool count_size(struct catalog_reader *reader, const zip_stat_t *status) {
    const size_t total = reader->unpacked_bytes = size_add(reader->unpacked_bytes, status->size);
    char fault[128];
    if (total > (size_t)UNPACKED_GIB_MAX << 30)
        text_format(fault, sizeof fault, "makes it unpack past the limit of %d GiB",
                    UNPACKED_GIB_MAX);
    else if (total > size_max(size_mul(reader->input->size_bytes, RATIO_MAX), ANY_RATIO_MIB << 20))
        text_format(fault, sizeof fault, "makes it unpack past the limit of %d times its size",
                    RATIO_MAX);
    else
        return true;
    return refuse(reader, status->name, fault) ||
           fail_hint(reader->error, "if the files are that large, store them without compression");
}

static bool add_entry(struct catalog_reader *reader, const zip_stat_t *status) {
    char *name = reader->next_name;
    reader->next_name = stpcpy(name, status->name) + 1;
    if (is_absolute(name) || !catalog_normalize(name))
        return refuse(reader, status->name, "leads outside the archive");
    if (!check_readable(reader, status) || !count_size(reader, status))
        return false;
    struct catalog *catalog = reader->catalog;
    if (*name && !is_apple_double(name))
        catalog->entries[catalog->count++] =
            (struct catalog_entry){name, status->index, status->size, status->crc};
    return true;
}

static bool allocate(struct catalog_reader *reader, size_t count) {
    const size_t entries_bytes = count * sizeof(struct catalog_entry);
    size_t names_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        zip_stat_t status;
        if (!stat_entry(reader, i, &status))
            return false;
        if (strlen(status.name) > NAME_BYTES_MAX)
            return refuse(reader, status.name, "has too long a name");
        names_bytes += strlen(status.name) + 1;
    }
    struct catalog *catalog = reader->catalog;
    if (!arena_init(&catalog->memory, size_max(entries_bytes + names_bytes, 1),
                    "the names in an archive", reader->error))
        return false;
    catalog->entries = (struct catalog_entry *)catalog->memory.base;
    reader->next_name = (char *)catalog->memory.base + entries_bytes;
    return true;
}

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const struct catalog_entry *)a)->name, ((const struct catalog_entry *)b)->name);
}

static bool check_distinct(const struct catalog_reader *reader) {
    const struct catalog *catalog = reader->catalog;
    for (size_t i = 0; i + 1 < catalog->count; i++) {
        const char *name = catalog->entries[i].name;
        if (text_ends_with(name, "/"))
            continue;
        if (strcmp(name, catalog->entries[i + 1].name) == 0)
            return refuse(reader, name, "is there twice");
        if (!text_after(catalog->entries[i + 1].name, name))
            continue;
        const struct catalog_span inside = catalog_folder(catalog, path_format("%s/", name).text);
        if (inside.first != inside.end)
            return refuse(reader, name, "is both a file and a folder");
    }
    return true;
}

bool catalog_read(struct catalog *catalog, struct zip_input *input, struct error *error) {
    const size_t count = (size_t)zip_get_num_entries(input->zip, 0);
    if (count > ENTRIES_MAX)
        return fail(error, ERROR_BAD_DATA, "%s has %zu entries, which is past the limit of %d",
                    input->path, count, ENTRIES_MAX);
    struct catalog_reader reader = {catalog, input, .error = error};
    if (!allocate(&reader, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        zip_stat_t status;
        if (!stat_entry(&reader, i, &status) || !add_entry(&reader, &status))
            return false;
    }
    qsort(catalog->entries, catalog->count, sizeof *catalog->entries, compare_entries);
    return check_distinct(&reader);
}

void catalog_done(struct catalog *catalog) {
    arena_done(&catalog->memory);
}

/* Searching */

const struct catalog_entry *catalog_find(const struct catalog *catalog, const char *name) {
    if (text_ends_with(name, "/"))
        return NULL;
    return bsearch(&(struct catalog_entry){name}, catalog->entries, catalog->count,
                   sizeof *catalog->entries, compare_entries);
}

/* The first entry whose first `length` bytes compare with `prefix` as `least` or more. */
static const struct catalog_entry *bisect(struct catalog_span span, const char *prefix,
                                          size_t length, int least) {
    while (span.first < span.end) {
        const struct catalog_entry *middle = span.first + (span.end - span.first) / 2;
        if (strncmp(middle->name, prefix, length) < least)
            span.first = middle + 1;
        else
            span.end = middle;
    }
    return span.first;
}

struct catalog_span catalog_folder(const struct catalog *catalog, const char *folder) {
    const struct catalog_span all = {catalog->entries, catalog->entries + catalog->count};
    const size_t length = strlen(folder);
    return (struct catalog_span){bisect(all, folder, length, 0), bisect(all, folder, length, 1),
                                 length};
}

bool catalog_next(struct catalog_span *rest, struct catalog_child *child) {
    while (rest->first < rest->end && !rest->first->name[rest->prefix_length])
        rest->first++; /* the folder's own entry */
    if (rest->first == rest->end)
        return false;
    const struct catalog_entry *entry = rest->first;
    const char *name = entry->name + rest->prefix_length;
    const size_t length = strcspn(name, "/");
    text_format(child->name.text, sizeof child->name.text, "%.*s", (int)length, name);
    child->file = name[length] ? NULL : entry;
    rest->first =
        child->file ? entry + 1 : bisect(*rest, entry->name, rest->prefix_length + length + 1, 1);
    return true;
}
