/* Collecting an export's files, and archiving them. Any thread that may block. */
#include "pretrained/export_files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "archive/zip_writer.h"
#include "base/json.h"
#include "base/text.h"

#define ARCHIVE_NAME "the export"

void export_files_done(struct export_files *files) {
    for (size_t i = 0; i < files->count; i++) {
        free(files->items[i].text);
        arena_done(&files->items[i].arena);
    }
    free(files->items);
}

struct export_file *export_files_add(struct export_files *files, const char *name) {
    files->items = memory_grow(files->items, files->count, sizeof *files->items);
    files->items[files->count] = (struct export_file){key_path("%s", name)};
    return &files->items[files->count++];
}

void export_files_copy(struct export_files *files, const struct assets *assets, const char *name) {
    const struct tensor *file = assets_find(assets, name);
    if (file)
        export_files_add(files, name)->bytes = (struct chunk){file->data, tensor_size_bytes(file)};
}

void export_files_add_json(struct export_files *files, const char *name, json_t *json) {
    struct export_file *file = export_files_add(files, name);
    char *text = json_print(json, true);
    file->text = text_new("%s\n", text);
    file->bytes = (struct chunk){file->text, strlen(file->text)};
    free(text);
    json_decref(json);
}

/* A stream with a descriptor of its own, so that closing it leaves `fd` open. */
static FILE *open_stream(int fd, struct error *error) {
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    FILE *stream = copy >= 0 ? fdopen(copy, "w") : NULL;
    if (stream)
        return stream;
    error_set_errno(error, errno, "cannot write " ARCHIVE_NAME);
    if (copy >= 0)
        close(copy);
    return NULL;
}

bool export_files_write(const struct export_files *files, int fd, struct error *error) {
    FILE *stream = open_stream(fd, error);
    if (!stream)
        return false;
    struct archive_entry *entries = memory_new(files->count, sizeof *entries);
    for (size_t i = 0; i < files->count; i++)
        entries[i] =
            (struct archive_entry){files->items[i].name.text, .bytes = files->items[i].bytes};
    const bool ok = archive_write_stream(stream, ARCHIVE_NAME, entries, files->count, error);
    free(entries);
    const bool closed = fclose(stream) == 0;
    return ok && (closed || fail_errno(error, errno, "cannot write " ARCHIVE_NAME));
}
