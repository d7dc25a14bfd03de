/* Reads the spec's top-level keys. Any thread. */
#include "spec/top_level.h"

#include <string.h>

#include "base/keys.h"
#include "base/memory.h"
#include "base/schema.h"
#include "metrics/metric.h"
#include "spec/patch.h"

enum {
    LABELS_MAX = 64,
    TEXT_MAX_BYTES = 256
};

static const char *const mode_names[] = {"train",           "train_and_eval", "eval",
                                         "continuous_eval", "predict",        NULL};
static const char *const if_exists_names[] = {"error", "replace", "resume", NULL};
static const char *const device_names[] = {"cpu", "cuda", NULL};

static const struct key job_keys[] = {
    {"name", KEY_TEXT, offsetof(struct job_spec, name), "what to call the job",
     .max = JOB_NAME_MAX_BYTES},
    {"mode", KEY_CHOICE, offsetof(struct job_spec, mode),
     "whether to train, evaluate, do both or predict", .fallback = "\"train_and_eval\"",
     .choices = mode_names},
    {"model_dir", KEY_TEXT, offsetof(struct job_spec, model_dir), "the folder for its results",
     .max = 1024},
    {"if_exists", KEY_CHOICE, offsetof(struct job_spec, if_exists),
     "what to do where the folder has checkpoints", .fallback = "\"error\"",
     .choices = if_exists_names},
    {"priority", KEY_INT, offsetof(struct job_spec, priority),
     "its rank in the queue, higher first", .fallback = "0", .min = -1e9, .max = 1e9},
    {"labels", KEY_OBJECT, offsetof(struct job_spec, labels), "strings to find it by",
     .fallback = "{}"},
    {"threads", KEY_SIZE, offsetof(struct job_spec, threads),
     "the most threads that it may use, in each worker", .min = 1, .max = 1 << 16},
    {"workers", KEY_SIZE, offsetof(struct job_spec, workers),
     "the processes that train it together, over MPI", .min = 1, .max = 4096},
    {"device", KEY_CHOICE, offsetof(struct job_spec, device),
     "what does its arithmetic; cpu by default", .choices = device_names},
    {"timeout_seconds", KEY_NUMBER, offsetof(struct job_spec, timeout_seconds),
     "the longest that it may run, over all attempts", .max = 1e9, .positive = true},
    {"sweep", KEY_OBJECT, offsetof(struct job_spec, sweep), "the keys to tune, and how to search"},
    {0},
};

/* These get their defaults later: in an evaluation, what is left out comes from the checkpoint. */
static const struct key section_keys[] = {
    {"seed", KEY_INT, offsetof(struct sections, seed), "the source of all that is random",
     .max = 0x1p63 - 1024},
    {"data", KEY_OBJECT, offsetof(struct sections, data), "what to train and evaluate on"},
    {"model", KEY_OBJECT, offsetof(struct sections, model), "the layers"},
    {"loss", KEY_ANY, offsetof(struct sections, loss), "what training minimises"},
    {"metrics", KEY_LIST, offsetof(struct sections, metrics), "what is reported besides the loss",
     .max = METRICS_MAX},
    {"optimizer", KEY_OBJECT, offsetof(struct sections, optimizer), "how weights are updated"},
    {"trainer", KEY_OBJECT, offsetof(struct sections, trainer),
     "how long to train, and when to evaluate and save"},
    {"stages", KEY_LIST, offsetof(struct sections, stages),
     "parts of the run with their own model, optimizer and data", .min = 1, .max = STAGES_MAX},
    {"checkpoints", KEY_OBJECT, offsetof(struct sections, checkpoints),
     "where another trainer's checkpoints appear, for the mode continuous_eval"},
    {"publish", KEY_OBJECT, offsetof(struct sections, publish),
     "the named model that the result of training becomes a version of"},
    {"from", KEY_OBJECT, offsetof(struct sections, from), "the weights, for the mode predict"},
    {"threshold", KEY_NUMBER, offsetof(struct sections, threshold),
     "the probability from which the mode predict gives the second of two classes", .max = 1},
    {0},
};

static const char *const scoring_keys[] = {"from", "threshold"};
static const char *const learning_keys[] = {"seed",      "model",   "loss",   "metrics",
                                            "optimizer", "trainer", "stages", "workers"};

bool job_spec_check_labels(const json_t *labels, struct error *error) {
    if (json_object_size(labels) > LABELS_MAX)
        return fail_key(error, "", "labels", "has %zu entries; the limit is %d",
                        json_object_size(labels), LABELS_MAX);
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)labels, name, value) {
        if (!*name || strlen(name) > NAME_MAX_BYTES || strchr(name, '='))
            return fail_key(error, "labels", name, "a label's name has 1 to %d bytes and no \"=\"",
                            NAME_MAX_BYTES);
        if (!json_is_string(value) || json_string_length(value) > TEXT_MAX_BYTES)
            return fail_key(error, "labels", name, "expected a string of at most %d bytes",
                            TEXT_MAX_BYTES);
    }
    return true;
}

static bool check_mode(const struct job_spec *job, const json_t *spec, struct error *error) {
    const bool predicts = job->mode == MODE_PREDICT;
    for (size_t i = 0; !predicts && i < COUNT_OF(scoring_keys); i++)
        if (json_object_get(spec, scoring_keys[i]))
            return fail_key(error, "", scoring_keys[i], "needs the mode \"predict\"");
    for (size_t i = 0; predicts && i < COUNT_OF(learning_keys); i++)
        if (json_object_get(spec, learning_keys[i]))
            return fail_key(error, "", learning_keys[i], "is not for the mode \"predict\"");
    if (predicts && job->device == DEVICE_CUDA)
        return fail_key(error, "", "device", "must be \"cpu\" in the mode \"predict\"");
    if (job->sweep && job->mode != MODE_TRAIN_AND_EVAL)
        return fail_key(error, "", "sweep",
                        "needs the mode \"train_and_eval\", to compare its trials");
    if (job->sweep && job->if_exists == IF_EXISTS_RESUME) {
        error_set_key(error, "", "if_exists", "cannot be \"resume\" for a sweep");
        return fail_hint(error, "a sweep that is paused or interrupted goes on by itself");
    }
    return mode_trains(job->mode) || !json_object_get(spec, "publish") ||
           fail_key(error, "", "publish", "needs a mode that trains");
}

bool top_level_read(struct job_spec *job, struct sections *sections, json_t *spec,
                    struct error *error) {
    if (!json_is_object(spec))
        return fail(error, ERROR_BAD_SPEC, "a spec is a JSON object");
    json_object_del(spec, "$schema"); /* it is for editors */
    patch_drop_nulls(spec);
    *job = (struct job_spec){0};
    *sections = (struct sections){0};
    struct key_set sets[] = {{job_keys, job}, {section_keys, sections}};
    if (!keys_read(spec, "", sets, COUNT_OF(sets), error)) {
        if (strcmp(error->param, "device") == 0 && json_object_get(spec, "device"))
            error_set_hint(error, "\"cuda\" is for a GPU, and traind chooses which");
        return false;
    }
    job->watches = sections->checkpoints != NULL;
    if (job->watches && job->mode != MODE_CONTINUOUS_EVAL)
        return fail_key(error, "", "checkpoints", "needs the mode \"continuous_eval\"");
    if (job->device == DEVICE_CUDA && job->mode == MODE_CONTINUOUS_EVAL) {
        error_set_key(error, "", "device", "must be \"cpu\" in the mode \"continuous_eval\"");
        return fail_hint(error, "it scores a GPU's checkpoints there too, and leaves the GPU free");
    }
    return check_mode(job, spec, error) &&
           (!sections->publish || publish_spec_read(&job->publish, sections->publish, error)) &&
           job_spec_check_labels(job->labels, error);
}

bool job_spec_read(struct job_spec *job, json_t *spec, struct error *error) {
    struct sections sections;
    return top_level_read(job, &sections, spec, error);
}

static json_t *labels_schema(void) {
    json_t *labels = schema_map(
        json_pack("{s:s, s:i}", "type", "string", "maxLength", TEXT_MAX_BYTES), LABELS_MAX);
    json_object_set_new(
        labels, "propertyNames",
        json_pack("{s:s}", "pattern", key_path("^[^=]{1,%d}$", NAME_MAX_BYTES).text));
    return labels;
}

json_t *top_level_schema(void) {
    json_t *spec = SCHEMA_OBJECT(job_keys, section_keys);
    schema_add(spec, "$schema", "where an editor finds this schema; the daemon drops it",
               schema_type("string"));
    schema_refine(spec, "labels", labels_schema());
    schema_refine(spec, "data", schema_either(schema_ref("Data"), schema_ref("PredictData")));
    schema_refine(spec, "from", schema_ref("From"));
    schema_refine(spec, "publish", schema_ref("Publish"));
    schema_refine(spec, "sweep", schema_ref("Sweep"));
    schema_refine(spec, "model", schema_ref("Model"));
    schema_refine(spec, "loss", schema_ref("Loss"));
    schema_refine_items(spec, "metrics", schema_ref("Metric"));
    schema_refine(spec, "optimizer", schema_ref("Optimizer"));
    schema_refine(spec, "trainer", schema_ref("Trainer"));
    schema_refine_items(spec, "stages", schema_ref("Stage"));
    schema_refine(spec, "checkpoints", schema_ref("Checkpoints"));
    return spec;
}
