/* A checkpoint's metadata, given as lines of key=value, and the progress stored in it. */
#include <unistd.h>

#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "spec/spec.h"
#include "support.h"
#include "train/progress.h"

/* A safetensors file without tensors. */
static int file_with_metadata(char *lines) {
    json_t *metadata = json_object();
    for (char *line; (line = strsep(&lines, "\n"));) {
        const char *key = strsep(&line, "=");
        json_object_set_new(metadata, key, json_text(line ? line : ""));
    }
    json_t *header = json_pack("{s:o}", "__metadata__", metadata);
    char *text = json_print(header, false);
    uint64_t length = strlen(text);
    int fd = fuzz_file(&length, sizeof length);
    assert(pwrite(fd, text, length, sizeof length) == (ssize_t)length);
    free(text);
    json_decref(header);
    return fd;
}

/* What was read is stored again in a form that reads back. */
static void read_progress(const struct checkpoint *checkpoint, const struct trainer_spec *trainer) {
    struct progress progress, again;
    progress_init(&progress);
    progress_init(&again);
    if (progress_from_json(&progress, checkpoint->progress, checkpoint->step, trainer)) {
        json_t *stored = progress_to_json(&progress, trainer), *results = json_object();
        assert(progress_from_json(&again, stored, checkpoint->step, trainer));
        assert(again.position == progress.position && again.best_step == progress.best_step);
        progress_record_results(&progress, results, trainer, true);
        json_decref(progress_best(&progress, trainer));
        json_decref(progress_metrics(&progress));
        json_decref(results);
        json_decref(stored);
    }
    progress_done(&again);
    progress_done(&progress);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *lines = fuzz_text(data, size);
    int fd = file_with_metadata(lines);
    struct error error = {0};
    struct checkpoint *checkpoint =
        checkpoint_open(path_format("/proc/self/fd/%d", fd).text, &error);
    struct spec *spec = NULL;
    if (checkpoint) {
        preprocessor_unref(checkpoint_read_preprocessor(checkpoint, &error));
        spec = spec_new(checkpoint->spec, NULL, &error);
    }
    if (spec)
        read_progress(checkpoint, &spec->trainer);
    else
        fuzz_check_error(&error);
    spec_free(spec);
    checkpoint_close(checkpoint);
    close(fd);
    free(lines);
    return 0;
}
