/* What the fuzz targets share. */
#include "support.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/cache.h"
#include "data/dataset.h"

enum {
    LOAD_MAX_BYTES = 1 << 20
};

int fuzz_file(const void *data, size_t size) {
    int fd = memfd_create("input", MFD_CLOEXEC);
    assert(fd >= 0 && pwrite(fd, data, size, 0) == (ssize_t)size);
    return fd;
}

char *fuzz_text(const uint8_t *data, size_t size) {
    return strndup((const char *)data, size);
}

void fuzz_check_error(const struct error *error) {
    assert(error->code != ERROR_NONE && *error->message);
    json_t *json = json_error(error);
    assert(json_is_string(json_object_get(json, "message")));
    json_decref(json);
}

bool fuzz_open_chunk(void *context, const char *path, int *fd, struct error *error) {
    (void)path, (void)error;
    const struct chunk *chunk = context;
    *fd = fuzz_file(chunk->data, chunk->size);
    return true;
}

static void read_last_example(const struct dataset *dataset) {
    size_t last = dataset_examples(dataset) - 1;
    for (size_t field = 0; field < FIELD_COUNT; field++) {
        size_t count = shape_size(&dataset_fields(dataset)[field].shape);
        float *values = memory_new(count, sizeof *values);
        dataset_read_numbers(dataset, field, &last, 1, NULL, values);
        for (size_t i = 0; i < count; i++)
            assert(isfinite(values[i]));
        free(values);
    }
}

void fuzz_array_file(const char *format, const uint8_t *data, size_t size) {
    json_t *object = json_pack("{s:s, s:s, s:s}", "format", format, "inputs", "a", "labels", "b");
    if (strcmp(format, "npz") == 0)
        json_object_set_new(object, "path", json_string("both"));
    struct error error = {0};
    struct source *source = source_new(object, "data.train", NULL, &error);
    assert(source);
    const struct opener opener = {fuzz_open_chunk, &(struct chunk){data, size}, &cache_in_memory};
    struct dataset *dataset = dataset_open(source, &opener, 0, NULL, &error);
    bool ok = dataset != NULL;
    if (ok && dataset_memory_bytes(dataset) <= LOAD_MAX_BYTES) {
        if (dataset_fields(dataset)[FIELD_LABELS].shape.rank == 0)
            (void)dataset_check_classes(dataset, 10, &error);
        static const atomic_bool never;
        ok = dataset_load(dataset, NULL, &never, &error);
        if (ok)
            read_last_example(dataset);
    }
    if (!ok)
        fuzz_check_error(&error);
    dataset_close(dataset);
    source_free(source);
    json_decref(object);
}
