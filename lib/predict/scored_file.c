/* A save syncs the lines first, and then publishes the record. */
#include "predict/scored_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "checkpoint/model_dir.h"

#define RECORD_FILE "progress.json"

size_t scored_file_complete_rows(const char *model_dir, const char *owner) {
    if (!file_exists(model_dir_predictions(model_dir, owner, PREDICTIONS_FILE).text))
        return 0;
    json_t *record =
        json_load_file(model_dir_predictions(model_dir, owner, RECORD_FILE).text, 0, NULL);
    const size_t rows = (size_t)json_integer_value(json_object_get(record, "rows"));
    json_decref(record);
    return rows;
}

static struct path print_fingerprint(const struct scored_file *file) {
    return path_format("%016" PRIx64, file->fingerprint);
}

static bool fail_to_write(const struct scored_file *file, struct error *error) {
    return fail_errno(error, errno, "cannot write %s", file->partial.text);
}

/* A record that cannot be used, or that promises more than the file has, counts as none. */
static bool restore(struct scored_file *file, struct error *error) {
    json_t *record = json_load_file(file->record.text, 0, NULL), *findings;
    json_int_t rows, bytes;
    const char *fingerprint;
    const bool is_usable =
        json_unpack(record, "{s:I, s:I, s:s, s:o}", "rows", &rows, "bytes", &bytes, "fingerprint",
                    &fingerprint, "findings", &findings) == 0 &&
        rows > 0 && bytes > 0 && bytes <= lseek(file->fd, 0, SEEK_END);
    const bool is_same = !is_usable || strcmp(fingerprint, print_fingerprint(file).text) == 0;
    if (is_usable) {
        file->rows = (size_t)rows;
        file->bytes = (uint64_t)bytes;
        json_object_update(file->findings, findings);
    }
    json_decref(record);
    if (is_same)
        return true;
    error_set(error, ERROR_DATA_CHANGED,
              "the data has changed since its first %zu rows were scored", file->rows);
    return fail_hint(error, "submit the job again; an upload cannot change under a job");
}

bool scored_file_open(struct scored_file *file, const char *model_dir, const char *owner,
                      uint64_t fingerprint, struct chunk header, struct error *error) {
    *file = (struct scored_file){.findings = json_object(),
                                 .path = model_dir_predictions(model_dir, owner, PREDICTIONS_FILE),
                                 .partial = model_dir_predictions(model_dir, owner, "partial.csv"),
                                 .record = model_dir_predictions(model_dir, owner, RECORD_FILE),
                                 .fd = -1,
                                 .fingerprint = fingerprint};
    const struct path folder = model_dir_predictions(model_dir, owner, "");
    if (!folder_make(folder.text, error))
        return false;
    folder_sweep(folder.text);
    file->fd =
        open(file->partial.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (file->fd < 0)
        return fail_to_write(file, error);
    if (!restore(file, error) || (file->rows == 0 && !file_remove(file->record.text, error)))
        return false;
    if (ftruncate(file->fd, (off_t)file->bytes) != 0)
        return fail_to_write(file, error);
    return file->rows > 0 || scored_file_append(file, header, 0, error);
}

void scored_file_close(struct scored_file *file) {
    if (file->findings && file->fd >= 0)
        close(file->fd);
    json_decref(file->findings);
}

bool scored_file_append(struct scored_file *file, struct chunk lines, size_t rows,
                        struct error *error) {
    if (!file_write_all(file->fd, file->partial.text, lines.data, lines.size, error))
        return false;
    file->rows += rows;
    file->bytes += lines.size;
    return true;
}

bool scored_file_save(struct scored_file *file, struct error *error) {
    if (fsync(file->fd) != 0)
        return fail_to_write(file, error);
    json_t *record = json_pack("{s:o, s:o, s:s, s:O}", "rows", json_size(file->rows), "bytes",
                               json_size(file->bytes), "fingerprint", print_fingerprint(file).text,
                               "findings", file->findings);
    char *text = json_print(record, false);
    const bool ok =
        file_publish(file->record.text, 0666, &(struct chunk){text, strlen(text)}, 1, error);
    free(text);
    json_decref(record);
    return ok;
}

/* Publishing the record again syncs the folder. */
bool scored_file_complete(struct scored_file *file, struct error *error) {
    if (!scored_file_save(file, error))
        return false;
    if (rename(file->partial.text, file->path.text) != 0)
        return fail_to_write(file, error);
    return scored_file_save(file, error);
}
