/* A preset is a model that a spec asks for by name. It expands into layers, or into the settings of
 * another engine, and only those go into the resolved spec, so a stored model does not depend on
 * what a preset means in a later release. */
#pragma once

#include "base/keys.h"
#include "data/features/encoder.h"
#include "data/preprocessor.h"
#include "spec/job_spec.h"

struct pretrained;

/* What is known of a run's data before the rest of its spec is read. */
struct data_facts {
    size_t examples;                     /* to train on */
    const struct pretrained *pretrained; /* that it is read for, or NULL */
    struct field fields[FIELD_COUNT];
    const struct encoder *encoder;    /* NULL unless it is a table */
    const struct prompt_codec *codec; /* NULL unless it is text */
    bool follows_time;                /* its rows are held out by time */
    size_t stored_folds;              /* of the model that is evaluated, if it has any */
    bool has_images;                  /* it is a folder of them */
};

/* Fills in what the run's preprocessor, which may be NULL, tells. The facts borrow from it. */
void data_facts_take(struct data_facts *facts, const struct preprocessor *preprocessor);

/* How many classes the labels have, or 0. */
size_t data_facts_classes(const struct data_facts *facts);

/* Whether the data brings defaults for the model and its training; see table_defaults.h. */
bool data_facts_give_defaults(const struct data_facts *facts);

/* The state of one preset's expansion. */
struct draft {
    json_t *layers;
    const char *path;
    const struct data_facts *facts;
    size_t outputs; /* that the loss and the labels call for */
    /* For a preset of another engine than that of layers. */
    const json_t *options; /* the model as it names the preset, with the defaults of its keys */
    json_t *model;         /* what takes its place; has its `folds` already, if any */
};

struct preset {
    const char *name;
    const struct key *keys;
    size_t settings_size;
    bool needs_table;
    bool has_one_output; /* so it predicts a number, or one of two classes */
    /* Writes defaults into a spec, which is unchecked, before its data is opened. May be NULL. */
    void (*prepare)(json_t *spec);
    /* Gives types in `data` to columns that would be inferred wrongly. It gets the `names` of all
     * columns, and the `model` and `time_column` of the first stage. May be NULL. */
    void (*declare_columns)(json_t *data, const json_t *model, const json_t *names,
                            const char *time_column);
    bool (*expand)(const struct draft *draft, const void *settings, struct error *error);

    /* Returns the default optimizer for a table, as a new reference. May be NULL, for the default
     * of all tables. */
    json_t *(*optimizer)(const struct data_facts *facts, double batch_size);
    double epoch_scale; /* what the default length is multiplied by */

    /* For a preset of another engine than that of layers: that engine's key. A model that is
     * spelled out under it gets the preset's defaults for training. */
    const char *model_key;
    /* Writes those into an unchecked spec, in place of the defaults of all tables. Its `settings`
     * are the preset's or the engine's. May be NULL. */
    void (*fill_training)(json_t *spec, json_t *settings, enum mode mode,
                          const struct data_facts *facts);
};

extern const struct preset tabular_preset, matrix_factorization_preset, dlrm_preset, gpt_preset,
    bert_preset, sasrec_preset, vit_preset, resnet_preset, mlp_preset, trees_preset, auto_preset;

/* The one that `model` names, or NULL. */
const struct preset *preset_of(const json_t *model);

/* The one whose `model_key` `model` has, or NULL. */
const struct preset *preset_of_engine(const json_t *model);

/* The `prepare` of the presets that read free text as n-grams, and want no ids of bins. */
void preset_prepare_table(json_t *spec);

/* Replaces the preset in `model`, found at `path`, by its layers. Without `facts` it only checks
 * the options. */
bool preset_expand(json_t *model, const char *path, const struct data_facts *facts, size_t outputs,
                   struct error *error);

/* Puts layers that embed a table's categories before a list of layers that would not see them, and
 * returns how many. */
size_t preset_imply_layers(json_t *model, const struct data_facts *facts);

/* How many items an unchecked `model` has room for. Layers state how many ids they take, whereas a
 * preset sizes its embedding for the data, and gives SIZE_MAX. */
size_t preset_room_for_items(const json_t *model);

/* The member of an unchecked `object`, or NULL if it is absent or null. */
json_t *spec_given(const json_t *object, const char *key);

/* Whether an unchecked value is the name `type`, or an object of that type. */
bool spec_is_a(const json_t *value, const char *type);

/* Gives `object` a member unless it has one. Takes `value`, and returns the member. */
json_t *spec_fill(json_t *object, const char *key, json_t *value);

/* Appends a layer, which has the members of `format`, as for json_pack, after its name and type. */
void draft_add(const struct draft *draft, const char *name, const char *type, const char *format,
               ...);

/* Dense layers `stem`_0, `stem`_1 and so on, the first of which reads `input`. Returns the last's
 * name. */
struct key_path draft_add_stack(const struct draft *draft, const char *stem, const char *input,
                                const struct shape *units, const char *activation, double dropout);

enum {
    /* Up to this many ids, a dense update of an embedding table costs less than the rest of a step.
     */
    DENSE_IDS_MAX = 8192
};

/* The layers "embedding" and "features": a table's numbers beside its embedded ids. Returns the
 * name of the last. */
const char *draft_add_features(const struct draft *draft, size_t width);

/* The JSON Schema of a model by name; see base/schema.h. */
json_t *preset_schema(void);
