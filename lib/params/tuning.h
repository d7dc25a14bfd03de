/* Which of a model's weights are trained: the keys `pretrained`, `tune`, `lora` and `frozen_dtype`
 * of a spec's `model`.
 *
 * A model's head is its layers from the first whose name starts with HEAD_PREFIX. Those before that
 * are its body. A language model that ends in an unembedding may be all body. */
#pragma once

#include "base/keys.h"
#include "params/pattern.h"

#define HEAD_PREFIX "head"

enum tune {
    TUNE_FULL,
    TUNE_HEAD,
    TUNE_LORA, /* the head, and low-rank adapters on the body */
};

/* How the body's kernels and tables are held in memory, unless they are trained. */
enum frozen_dtype {
    FROZEN_FLOAT32,
    FROZEN_FLOAT16,
    FROZEN_BFLOAT16,
};

/* As a spec spells them; both end with NULL. */
extern const char *const tune_names[], *const frozen_dtype_names[];

struct tuning {
    bool given; /* the model has `tune` */
    enum tune tune;
    enum frozen_dtype frozen_dtype;
    struct lora_settings {
        size_t rank;
        double alpha, dropout;
    } lora;
    struct pattern *match; /* with TUNE_LORA: the dense layers that get an adapter */
};

/* The keys as they stand in the spec, for whoever reads the model's other keys. */
struct tuning_choice {
    const char *pretrained;
    int tune;
    json_t *lora;
    int frozen_dtype;
};

extern const struct key tuning_keys[];

/* Reads the `model` at `path`, and writes the defaults of `lora` into it. Needs tuning_done even if
 * it fails. */
bool tuning_read(struct tuning *tuning, json_t *model, const char *path, struct error *error);
void tuning_done(struct tuning *tuning);

/* Whether the dense layer of that name gets an adapter. The pattern may match all of the name, or
 * its last part. */
bool tuning_adapts(const struct tuning *tuning, const char *name, bool *adapts,
                   struct error *error);

/* Completes the JSON Schema of an object that has tuning_keys. */
void tuning_refine_schema(json_t *model);
