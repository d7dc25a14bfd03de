/* Opens a run's first dataset before the rest of its spec is read, because presets depend on the
 * shapes of the data, and the defaults for a table depend on its columns. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "pretrained/pretrained.h"
#include "spec/preset.h"
#include "train/dataset_registry.h"

/* The registry of datasets borrows from it. */
struct data_probe {
    const struct checkpoint_place *place; /* the caller's; see experiment_new_for_checkpoint */
    json_t *json;                         /* the first stage, as a spec without stages */
    struct data_spec data;
    struct pretrained *pretrained; /* or NULL */
    struct preprocessor *stored;   /* the checkpoint's, if that model is known from it */
    struct data_facts facts;       /* without examples if nothing needs them */
};

/* Gives an empty registry its seed, the model's lineage and, if the data needs one, a preprocessor.
 * That is the one in `checkpoint`, which may be NULL, or in the spec's `init_from`, or else a new
 * one. It may add to `spec`. `probe` starts zeroed but for `place`, and needs data_probe_done even
 * if this fails.
 */
bool data_probe_run(struct data_probe *probe, json_t *spec, const struct checkpoint *checkpoint,
                    const struct extension *extensions, struct dataset_registry *datasets,
                    struct error *error);
void data_probe_done(struct data_probe *probe);
