/* Adding up a run's memory. On the thread that planned it. */
#include "train/footprint.h"

#include "train/warm_start.h"

enum {
    /* Of a checkpoint's metadata, while one header is kept for writing and another is read. */
    METADATA_COPIES = 6,
    /* A tensor's entry in a header, as JSON values and as text, and in the lists beside it. */
    TENSOR_ENTRY_BYTES = 1536,
};

/* Two stages are in memory while one hands its weights to the next. */
static size_t models_bytes(const struct experiment *experiment) {
    size_t most = 0, before = 0;
    for (size_t i = 0; i < experiment->stage_count; i++) {
        size_t bytes = stage_memory_bytes(&experiment->stages[i]);
        most = size_max(most, size_add(before, bytes));
        before = bytes;
    }
    return most;
}

static size_t data_bytes(const struct dataset_registry *datasets) {
    size_t bytes = 0;
    for (const struct registered_dataset *item = datasets->items;
         item < datasets->items + datasets->count; item++)
        bytes = size_add(bytes, item->read ? dataset_memory_bytes(item->dataset) : 0);
    return bytes;
}

/* The part of that which opening has allocated, and so the meter has seen. */
static size_t opened_bytes(const struct dataset_registry *datasets) {
    size_t bytes = 0;
    for (const struct registered_dataset *item = datasets->items;
         item < datasets->items + datasets->count; item++)
        bytes += item->read ? dataset_allocated_bytes(item->dataset) : 0;
    return bytes;
}

static size_t metadata_bytes(const struct experiment *experiment) {
    const struct stage *stage = experiment->stages;
    json_t *metadata =
        checkpoint_describe_model(experiment->spec->json, 0, 0, stage_dataset(stage));
    size_t bytes = 0;
    const char *key;
    json_t *text;
    json_object_foreach(metadata, key, text) {
        bytes += json_string_length(text);
    }
    json_decref(metadata);
    return bytes;
}

/* An evaluation reads the header of a trainer's checkpoint, which may have two more tensors for
 * each parameter. */
static size_t tensor_count(const struct experiment *experiment) {
    size_t most = 0;
    for (size_t i = 0; i < experiment->stage_count; i++) {
        const struct engine *engine = experiment->stages[i].engine;
        struct tensor_list weights = {0};
        engine->type->list_state(engine, STATE_WEIGHTS, &weights);
        most = size_max(most, 3 * weights.count);
        tensor_list_done(&weights);
    }
    return most;
}

/* What writing or reading a checkpoint takes, apart from its tensors' values. */
static size_t header_bytes(const struct experiment *experiment) {
    return METADATA_COPIES * metadata_bytes(experiment) +
           TENSOR_ENTRY_BYTES * tensor_count(experiment);
}

/* A warm start holds its file's vocabularies beside the run's own. A file that cannot be used takes
 * nothing here: the run either resumes without it, or says what is wrong when it needs it. */
static size_t warm_start_bytes(const struct experiment *experiment) {
    const struct init_spec *init = &experiment->spec->trainer.init_from;
    if (!init->path)
        return 0;
    struct meter meter = {0};
    struct error ignored;
    meter_start(&meter);
    struct warm_start *start =
        warm_start_open(init, experiment->stages, experiment->datasets.opener, &ignored);
    const size_t scratch_bytes = start ? warm_start_memory_bytes(start) : 0;
    warm_start_close(start);
    (void)meter_stop(&meter, &ignored);
    return size_add((size_t)meter.peak_bytes, scratch_bytes);
}

/* Arrays count in full, and the bookkeeping around them above the meter's allowance. */
struct run_need footprint_of(const struct experiment *experiment, const struct meter *meter) {
    const struct dataset_registry *datasets = &experiment->datasets;
    ptrdiff_t kept = meter->used_bytes - (ptrdiff_t)opened_bytes(datasets);
    size_t peak = meter_counted_bytes(meter->peak_bytes), data = data_bytes(datasets);
    size_t arrays = size_add(size_add(models_bytes(experiment), experiment->snapshot_bytes), data);
    size_t imported = experiment->import ? weight_import_memory_bytes(experiment->import) : 0;
    size_t later =
        size_max(size_max(header_bytes(experiment), imported), warm_start_bytes(experiment)) +
        (dataset_registry_memory_bytes(datasets) - data);
    size_t bytes = size_max(peak, size_add(arrays, meter_counted_bytes(kept + (ptrdiff_t)later)));
    return (struct run_need){.bytes = bytes, .measured_bytes = bytes - arrays};
}
