/* The defaults that follow from a decoder's folder, and from the names of the data's files. */
#include "spec/decoder_defaults.h"

#include "base/json.h"
#include "data/table/reader.h"
#include "pretrained/decoder_folder.h"
#include "spec/data_spec.h"
#include "spec/pretrained_model.h"

enum {
    WINDOW_LENGTH = 256,
    CONVERSATION_LENGTH = 1024,
};

/* Sources */

static const struct table_reader *reader_by_name(const json_t *source) {
    const char *path = json_string_value(json_object_get(source, "path"));
    return path ? table_reader_for_file(path) : NULL;
}

static void claim_conversations(json_t *source) {
    if (reader_by_name(source) == &jsonl_reader || spec_given(source, "template"))
        spec_fill(source, "format", json_string("chat"));
}

/* A file that is not named as a table holds a text. */
static void claim_first(json_t *source, size_t context) {
    claim_conversations(source);
    if (spec_given(source, "path") && !reader_by_name(source))
        spec_fill(source, "format", json_string("text"));
    const json_t *format = json_object_get(source, "format");
    const size_t length = spec_is_a(format, "chat") ? CONVERSATION_LENGTH : WINDOW_LENGTH;
    if (spec_is_a(format, "chat") || spec_is_a(format, "text"))
        spec_fill(source, "length", json_size(size_min(context, length)));
}

/* Left to take the format of a text before them, these would be read as one too. */
static void claim_later(json_t *data) {
    const char *name;
    json_t *source;
    claim_conversations(json_object_get(data, "train"));
    claim_conversations(json_object_get(data, "eval"));
    json_object_foreach(json_object_get(data, "evals"), name, source) {
        claim_conversations(source);
    }
}

static void claim_sources(json_t *spec, size_t context) {
    json_t *data = json_object_get(spec, "data"), *first = data_spec_first_source(data), *stage;
    claim_first(first, context);
    if (reader_by_name(first) == &jsonl_reader) /* the others are read as the spec says of it */
        return;
    claim_later(data);
    size_t i;
    json_array_foreach(json_object_get(spec, "stages"), i, stage) {
        claim_later(json_object_get(stage, "data"));
    }
}

/* Frozen weights */

static bool tunes_fully(const json_t *section) {
    return spec_is_a(spec_given(spec_given(section, "model"), "tune"), tune_names[TUNE_FULL]);
}

/* Whether the body has the folder's values all through the run. */
static bool keeps_body(const json_t *spec) {
    const json_t *stages = json_object_get(spec, "stages");
    for (size_t i = 0; i < json_array_size(stages); i++)
        if (tunes_fully(json_array_get(stages, i)))
            return false;
    return !tunes_fully(spec) && !spec_given(spec_given(spec, "trainer"), "init_from");
}

/* An evaluation sees the model of one stage, and cannot tell what earlier ones did to the body. So
 * a run with stages always states the type. */
void decoder_defaults_fill(json_t *spec, const struct pretrained *pretrained) {
    json_t *model = json_object_get(spec, "model");
    claim_sources(spec, pretrained->length_max);
    const enum frozen_dtype dtype =
        keeps_body(spec) ? decoder_folder_dtype(pretrained) : FROZEN_FLOAT32;
    if (pretrained_model_tune(model, pretrained) == TUNE_LORA || spec_given(spec, "stages"))
        spec_fill(model, "frozen_dtype", json_string(frozen_dtype_names[dtype]));
}
