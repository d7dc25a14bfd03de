/* The preset `mlp`: a network for tables, with a piecewise-linear encoding of the numbers,
 * embeddings of the categories and of the n-grams of free text, and a learned scale for each input.
 */
#include "spec/presets/mlp.h"

#include "base/json.h"
#include "spec/table_defaults.h"

enum {
    SEGMENTS_MAX = 1024, /* of all numbers together */
    EVALUATIONS = 20,
};

#define AT(member) offsetof(struct mlp_settings, member)

static const struct key keys[] = {
    {"bins", KEY_SIZE, AT(bins), "the most linear segments of each number; 0 for none",
     .fallback = "16", .max = 1 << 16},
    {"embedding_width", KEY_SIZE, AT(embedding_width), "the values for each category",
     .fallback = "8", .min = 1, .max = 4096},
    {"text_width", KEY_SIZE, AT(text_width),
     "the values for the words of a text, and as many for its characters; by default 16 to 64, by "
     "the number of classes",
     .min = 1, .max = 4096},
    {"hidden", KEY_SHAPE, AT(hidden), "the units of each hidden layer",
     .fallback = "[128, 128, 128]", .min = 1, .max = 1 << 16},
    {"dropout", KEY_NUMBER, AT(dropout),
     "the rate after each of them, unless the target is a number", .fallback = "0.1", .max = 0.95},
    {0},
};

/* The names of the table's columns that have ids of n-grams, or else any other ids. */
static json_t *list_columns(const struct field *categories, bool of_ngrams, size_t *ids) {
    json_t *names = json_array();
    *ids = 0;
    for (size_t i = 0; i < categories->column_count; i++) {
        const struct id_column *column = &categories->columns[i];
        if ((column->meaning == IDS_OF_NGRAMS) != of_ngrams)
            continue;
        if (i == 0 || column->name != column[-1].name)
            json_array_append_new(names, json_string(column->name));
        *ids += column->ids;
    }
    return names;
}

static void add_embedding(const struct draft *draft, json_t *parts, bool of_ngrams, size_t width) {
    size_t ids;
    json_t *names = list_columns(&draft->facts->fields[FIELD_CATEGORIES], of_ngrams, &ids);
    const char *name = of_ngrams ? "ngrams" : "embedding";
    if (ids > 0) {
        draft_add(draft, name, "embedding", "{s:s, s:O, s:o, s:b, s:f, s:f}", "inputs",
                  "categories", "columns", names, "width", json_size(width), "sparse",
                  of_ngrams || ids > DENSE_IDS_MAX, "deviation", 0.05, "unknown_rate",
                  of_ngrams ? 0.2 : 0.05);
        json_array_append_new(parts, json_string(name));
    }
    json_decref(names);
}

/* A wide table gets fewer segments for each number. */
static size_t affordable_bins(const struct field *inputs, size_t wanted) {
    size_t numbers = 0;
    for (size_t i = 0; i < inputs->number_count; i++)
        numbers += inputs->numbers[i].knot_count > 0;
    return numbers ? size_min(wanted, SEGMENTS_MAX / numbers) : 0;
}

/* A text's embedding need not be much wider than the outputs that it has to tell apart. */
static size_t usual_text_width(size_t outputs) {
    return outputs <= 8 ? 16 : outputs <= 24 ? 32 : 64;
}

void mlp_add_layers(const struct draft *draft, const struct mlp_settings *settings) {
    const struct field *inputs = &draft->facts->fields[FIELD_INPUTS];
    json_t *parts = json_array();
    if (shape_size(&inputs->shape) > 0)
        json_array_append_new(parts, json_string("inputs"));
    const size_t bins = affordable_bins(inputs, settings->bins);
    if (bins > 1) {
        draft_add(draft, "segments", "piecewise_linear", "{s:s, s:o}", "inputs", "inputs", "bins",
                  json_size(bins));
        json_array_append_new(parts, json_string("segments"));
    }
    add_embedding(draft, parts, false, settings->embedding_width);
    add_embedding(draft, parts, true,
                  settings->text_width ? settings->text_width : usual_text_width(draft->outputs));
    if (json_array_size(parts) > 1)
        draft_add(draft, "features", "concat", "{s:O}", "inputs", parts);
    draft_add(draft, "scales", "scale", "{s:s}", "inputs",
              json_array_size(parts) > 1 ? "features"
                                         : json_string_value(json_array_get(parts, 0)));
    json_decref(parts);
    draft_add_stack(draft, "hidden", NULL, &settings->hidden,
                    settings->activation ? settings->activation : "relu",
                    data_facts_classes(draft->facts) ? settings->dropout : 0);
    draft_add(draft, "head", "dense", "{s:o}", "units", json_size(draft->outputs));
}

static bool expand(const struct draft *draft, const void *settings, struct error *error) {
    (void)error;
    mlp_add_layers(draft, settings);
    return true;
}

size_t mlp_batch_size(const struct data_facts *facts) {
    size_t size = 32;
    while (size < 1024 && size * size * 5 / 4 < facts->examples)
        size *= 2;
    return size;
}

double mlp_epochs(const struct data_facts *facts) {
    return fmin(fmax(5000 / sqrt((double)facts->examples), 3), 110);
}

/* The scales learn faster than the rest, so that they soon shut out inputs that are only noise. */
json_t *mlp_optimizer(double learning_rate) {
    return json_pack("{s:s, s:f, s:f, s:f, s:[{s:s, s:f}]}", "type", "adamw", "learning_rate",
                     learning_rate, "weight_decay", 0.2, "average", 0.999, "groups", "match",
                     "scales/.*", "lr_mult", 8.0);
}

static void fill_training(json_t *spec, json_t *settings, enum mode mode,
                          const struct data_facts *facts) {
    (void)settings;
    spec_fill(spec_fill(spec, "data", json_object()), "batch_size",
              json_size(mlp_batch_size(facts)));
    if (!mode_trains(mode))
        return;
    json_t *optimizer = spec_fill(spec, "optimizer", json_object());
    if (!spec_given(optimizer, "type")) {
        json_t *usual = mlp_optimizer(0.003);
        json_object_update_missing(optimizer, usual);
        json_decref(usual);
    }
    defaults_fill_length(spec, mode, mlp_epochs(facts), EVALUATIONS);
}

const struct preset mlp_preset = {
    .name = "mlp",
    .keys = keys,
    .settings_size = sizeof(struct mlp_settings),
    .needs_table = true,
    .prepare = preset_prepare_table,
    .expand = expand,
    .fill_training = fill_training,
};
