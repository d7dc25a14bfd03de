/* A corpus, plain or gzip, as bytes and as token ids. */
#include "data/cache.h"
#include "data/dataset.h"
#include "data/features/table_spec.h"
#include "support.h"

enum {
    LENGTH = 4,
    LOAD_MAX_BYTES = 1 << 20,
};

static void check_windows(const struct dataset *dataset) {
    size_t last = dataset_examples(dataset) - 1;
    const struct draw *draws[] = {NULL, &(struct draw){last}};
    for (size_t i = 0; i < 4; i++) {
        float tokens[LENGTH], ids = (float)dataset_fields(dataset)[i % 2].ids;
        dataset_read_numbers(dataset, i % 2, &last, 1, draws[i / 2], tokens);
        for (size_t j = 0; j < LENGTH; j++)
            assert(tokens[j] >= NO_ID && tokens[j] < ids);
    }
}

/* Takes `object`. */
static void try_source(json_t *object, struct chunk file) {
    struct error error = {0};
    json_object_update_new(object, json_pack("{s:s, s:i}", "path", "a", "length", LENGTH));
    struct source *source = source_new(object, "data.train", NULL, &error);
    assert(source);
    const struct opener opener = {fuzz_open_chunk, &file, &cache_in_memory};
    const struct dataset_use use = {&(struct table_spec){.fraction = 0.1}, true};
    struct dataset *dataset = dataset_open(source, &opener, 0, &use, &error);
    if (!dataset || dataset_memory_bytes(dataset) <= LOAD_MAX_BYTES) {
        if (dataset && dataset_load(dataset, NULL, NULL, &error))
            check_windows(dataset);
        else
            fuzz_check_error(&error);
    }
    dataset_close(dataset);
    source_free(source);
    json_decref(object);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const struct chunk file = {data, size};
    try_source(json_pack("{s:s}", "objective", "masked"), file);
    try_source(json_pack("{s:i}", "vocabulary", 100), file);
    return 0;
}
