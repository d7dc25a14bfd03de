/* An engine is a kind of model, with the way that it learns and the place where it computes. The
 * trainer, checkpoints, evaluation, prediction and export see a model only through this header.
 * They choose the examples, count the steps and write the files; the engine does the arithmetic and
 * owns all of the model's state.
 *
 * To add an engine, fill in a struct engine_type and add it to table.c. network/ is the engine of
 * neural networks, cuda/ that of the same on a GPU, and trees/ that of boosted trees. Those of
 * folds/, ensemble/ and encoded/ are made of other engines. tests/toy/stumps.c is a short one that
 * has no graph and no optimizer.
 *
 * An engine goes through these phases in order, and may be freed in any of them:
 *
 *     engine_new   reads its part of the spec
 *     build        fits it to the fields of the data and to the loss, which gives it its weights
 *     plan         fits it to a run, and works out what it needs
 *     start        allocates that
 *     initialise, or set_tensor for each weight
 *     train_step, forward
 *
 * Nothing large is allocated before `start`, so a dry run ends with `plan`. One thread at a time
 * uses an engine. Its results must not depend on the number of threads in the team. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/decoder.h"
#include "base/extension.h"
#include "base/feed.h"
#include "base/folds.h"
#include "base/keys.h"
#include "base/partition.h"
#include "base/precision.h"
#include "base/team.h"
#include "metrics/tally.h"
#include "optim/duration.h"
#include "params/tree.h"
#include "params/weight_form.h"

struct mounts;
struct onnx_builder;

enum {
    /* The most layers in all the stages of a spec. It bounds the work of planning, most of which is
     * for each stage's layers and their names. */
    ALL_LAYERS_MAX = 2048
};

/* An engine's part of a stage of the spec. It borrows the JSON. */
struct engine_spec {
    const struct engine_type *type;
    /* In an evaluation's spec either may be NULL, since the checkpoint will give it. Without a
     * model an engine only checks the rest, and cannot be built. */
    json_t *model, *optimizer;
    struct key_path model_path, optimizer_path; /* for errors */
    size_t implied_layers; /* the first so many were added for the user, and errors skip them */
    const struct extension *extensions;
    size_t folds; /* the model's key of that name, or 0; only engine_new sets it */
};

/* What an engine is built for. */
struct engine_problem {
    const struct field *fields; /* FIELD_COUNT of them; the engine may borrow their columns */
    const struct loss *loss;    /* as it was read; the engine builds a copy of it */
    /* Examples will be blended, as by mixup. An engine whose loss takes class ids must then take a
     * weight for each class in their place, and set `takes_class_weights`, or else fail. */
    bool blends_labels;
};

enum engine_purpose {
    ENGINE_TRAINS, /* and evaluates */
    ENGINE_EVALUATES,
    ENGINE_PREDICTS,
};

/* What an engine is planned for. An engine fails for a setting that it cannot honour. */
struct engine_plan {
    enum engine_purpose purpose;
    size_t rows;    /* the most in one call of `forward`, or in one slice of a step's batch */
    size_t threads; /* the most that a team will have */
    enum precision precision;
    uint64_t seed;    /* the run's, for what is random and belongs to no step */
    bool keep_inputs; /* a metric reads them, so each batch_result must have them */

    /* For training only. */
    size_t step_rows;           /* the most in a step's batch */
    struct partition partition; /* how the spec's batch is cut into passes and among workers */
    struct timebase timebase;   /* the length of the stage */
    size_t loop_steps;          /* the most between two reports of the tally */
    const char *data_path;      /* of the spec's `data`, for errors about its batch size */
    /* An example has the same values whenever it is drawn, so the engine may ask for a cache. */
    bool steady_examples;
};

struct engine_needs {
    size_t memory_bytes; /* of the host, from `start` on; SIZE_MAX if that overflows */
    size_t device_bytes; /* the same of a GPU, or 0 */
    /* The most that list_state's tensors will grow by, plus a cache line for each one that grows.
     */
    size_t growth_bytes;
    size_t useful_threads; /* more would find no work; from 1 to the plan's `threads` */
    /* Unless it is 0, the engine would save much work if it could keep so many bytes for each
     * example that it will meet again. They are not in `memory_bytes`; see `start_cache`. */
    size_t cache_bytes_per_example;
    /* Unless it is 0, the most rows that the steps of one loop add to the tally. */
    size_t tallied_rows;
};

/* The start of every engine's own struct. The engine writes it, and its callers only read it. */
struct engine {
    const struct engine_type *type;
    size_t layer_count; /* counts towards ALL_LAYERS_MAX; 0 for a model without layers */
    /* Unless it is 0, the engine trains a model for each of so many folds of its training set. It
     * predicts their mean, and scores a feed that has a `fold` by that fold's model alone. */
    size_t folds;
    size_t member_count; /* of an ensemble, or 0 */
    /* Unless it is NULL, the part of it that takes pretrained weights or a warm start. */
    struct engine *first_model;
    const struct mounts *mounts; /* the state of one that is made of others; see mounts.h */

    /* Set by `build`. */
    const struct field *fields; /* as the engine reads them */
    const struct loss *loss;    /* built for the outputs and the labels */
    struct shape output_shape;  /* of one example */
    size_t embedding_size;      /* the floats that its head reads of an example, or 0 */
    bool takes_class_weights;   /* see struct engine_problem */
    /* Unless it is 0, the inputs must be ids below this. The caller checks the data. */
    size_t input_ids;
    const char *input_ids_path; /* the part of the spec that reads them, for errors */

    /* Set by `plan`. */
    struct engine_needs needs;
};

/* Some adjacent rows of a step's batch. The first of them is row 0 of the feed. */
struct step_rows {
    struct feed feed;
    const float *weights; /* one for each row, or NULL if all count the same */
};

/* One training step. The engine asks for the batch itself, so that it can time the drawing with the
 * rest of the step, or do without it when it has kept the examples from an earlier step. */
struct engine_step {
    uint64_t index;  /* from 0 in each stage */
    uint64_t random; /* the stream for all that is random in this step; see base/random.h */
    size_t rows;     /* in the batch, over all workers */
    struct team *team;
    const atomic_bool *stop; /* for abandoning a long step; see base/abandon.h */
    /* It takes the result of each row once, from before the update. An engine that steps over the
     * whole set may instead give it a sample, and only in a step that `ends_loop`. */
    struct tally *tally;
    bool ends_loop;

    /* Chooses the examples of the batch, and returns the number of tiles that this took. */
    size_t (*draw)(void *context);
    /* After that, gives up to the plan's `rows` of them, or any number of the whole set. They are
     * valid until its next call. */
    struct step_rows (*select)(void *context, struct slice rows);
    /* For an engine with folds: the fold that holds out a row of the drawn set, or NO_FOLD. */
    size_t (*fold_of)(void *context, size_t row);
    bool folds_follow_time; /* see folds.h */
    void *context;
};

/* One of the models that an ensemble mixes. */
struct ensemble_member {
    const char *name;
    double weight;
    struct batch_result result; /* of the last `forward`, unless that was a prediction */
};

/* A checkpoint holds all three parts of an engine's state, and an export only the weights. */
enum state_part {
    STATE_WEIGHTS, /* all that `forward` needs; files put WEIGHTS_PREFIX before their names */
    /* A run resumes from a checkpoint that lacks either of these with the part's first values. It
     * warns of that for the optimizer's. */
    STATE_OPTIMIZER,
    STATE_AUXILIARY, /* such as a loss scale */
};

/* Gives a tensor new values. The engine provides the host memory that they are written to, so one
 * that keeps the tensor in host memory needs no copy. */
struct tensor_writer {
    bool (*write)(void *context, void *values, struct error *error);
    void *context;
    bool partial; /* it changes only some values, so `values` must hold the present ones */
};

/* What a warm start needs to know of a weight to carry it over to other classes or items, and a
 * save to leave it out. */
struct weight_role {
    bool in_head;      /* its last axis has an entry for each of the model's outputs */
    bool is_embedding; /* its first axis has a row for each input id */
    bool is_frozen;    /* no step changes it; known only after a `plan` for training */
};

/* What the last bits of an engine's results depend on, besides the release. A run that resumes with
 * other values is warned, and workers whose `kernels` differ refuse to start. */
struct engine_numerics {
    const char *kernels; /* such as an instruction set, or the model of a device */
    const char *library; /* that multiplies its matrices; empty if there is none */
};

/* What an engine expects its work to take on this machine. */
struct engine_times {
    double step_seconds;       /* to train on a batch of the plan's `partition` */
    double evaluation_seconds; /* for each example */
    /* Besides those, for each example that is not in the engine's cache yet, or has no place there.
     */
    double uncached_seconds;
};

struct engine_type {
    /* The key of the spec's `model` that describes such a model, and so chooses this engine. A run
     * resumes only from a checkpoint that has the same value there. */
    const char *model_key;
    const char *divergence_hint; /* what to change when the loss or the state is not finite */
    bool takes_optimizer;        /* otherwise a spec must have no `optimizer` */
    /* The batch of every step is the whole training set, in order, as in a round of boosting. It
     * has the same values in every step, so the engine may keep it, and `data.augment` is refused.
     * `data.batch_size` then only bounds the rows that are read at a time. */
    bool steps_over_whole_set;
    /* Unless it is NULL, the key within `model_key` that only bounds a run's steps, so that a run
     * may resume with another value there. */
    const char *length_key;
    bool starts_afresh; /* it cannot train on from a warm start, an earlier stage or other rows */
    bool takes_encoder; /* it may be wrapped in the engine of encoded/ */
    bool trains_folds;  /* by itself; any other engine is wrapped in one that does */
    /* Unless it is NULL, the engine that trains and evaluates the same models on a GPU, with the
     * same state. No spec is read for it and it never predicts, so it is not in the table. */
    const struct engine_type *on_gpu;

    /* Returns a new JSON Schema (see base/schema.h) for a name in spec/spec_schema.c, or NULL if
     * the engine does not define that name. Every engine defines "Model". */
    json_t *(*schema)(const char *name);

    /* Checks the spec and writes the defaults into its JSON, which the engine may borrow from.
     * Reading the result again must change nothing. */
    struct engine *(*create)(const struct engine_spec *spec, struct error *error);
    void (*destroy)(struct engine *engine);

    bool (*build)(struct engine *engine, const struct engine_problem *problem, struct error *error);
    bool (*plan)(struct engine *engine, const struct engine_plan *plan, struct error *error);
    /* Allocates, and gives all state but the weights its first values. It may be abandoned. */
    bool (*start)(struct engine *engine, struct error *error);
    /* Gives the weights their first shapes and values. It may be abandoned. */
    bool (*initialise)(struct engine *engine, uint64_t seed, struct team *team,
                       struct error *error);

    /* Makes one update. All workers call it together and end with the same state. It fails with
     * ERROR_STOPPED if any of them abandons it, which they learn from tally_add; a worker that
     * fails for another reason adds an abandoned result to let the others go. In any case it sets
     * `*changed_early` to whether the state or the tally changed while the step could still be
     * abandoned. After such a step fails, the state is that of no step and is not saved. */
    bool (*train_step)(struct engine *engine, const struct engine_step *step, bool *changed_early,
                       struct error *error);
    /* Computes the outputs and losses of the feed's first `rows` rows, and changes no state. A
     * row's result must not depend on the values of the others, but for its last bits on a GPU, nor
     * in prediction on their number. It may be abandoned, which the result tells. An engine that is
     * planned for ENGINE_PREDICTS must not fail. */
    bool (*forward)(struct engine *engine, struct batch_result *result, struct feed feed,
                    size_t rows, struct team *team, struct error *error);

    /* Appends the tensors of a part of the state, with their present shapes. The names and their
     * order never change. It may be called for the weights after `build`, and for the other parts
     * after a `plan` for training.
     *
     * The `data` of each tensor is the engine's own handle, NOT the address of its values, which
     * may be on a device or in another layout. Only the next three operations can use it. A list
     * that is made before `start` or before a step serves for its names and shapes alone. */
    void (*list_state)(const struct engine *engine, enum state_part part, struct tensor_list *list);
    /* Copies a range of a listed tensor's values, in row-major order, to `out`. The range is whole
     * elements. The tensor may have been renamed since it was listed. */
    bool (*get_tensor)(const struct engine *engine, const struct tensor *tensor,
                       size_t offset_bytes, size_t size_bytes, void *out, struct error *error);
    /* Calls `writer` once, with room for all of a listed tensor's values, and takes them over. They
     * may come from a user's file, so it must refuse any that are unsafe to compute with. It may
     * come between two steps, so it must drop whatever the engine has derived from the old ones. */
    bool (*set_tensor)(struct engine *engine, const struct tensor *tensor,
                       const struct tensor_writer *writer, struct error *error);

    /* A new object for a dry run, with at least "parameters" and "layers". After `build`. */
    json_t *(*describe)(const struct engine *engine);
    struct engine_numerics (*numerics)(const struct engine *engine); /* after `plan` */

    /* The rest are optional, and may be NULL. */

    /* For state that grows, whose shapes only a file can tell: gives a listed tensor that shape, if
     * the spec allows it, and otherwise leaves it alone. All the tensors of a part are resized
     * before any is set. It may come at any time after `build`, and allocates nothing, since the
     * needs cover the largest shapes. The spec's `model` must therefore bound them: an evaluation
     * is planned once, before the checkpoints that it will score exist. */
    void (*resize_tensor)(struct engine *engine, const struct tensor *tensor,
                          const struct shape *shape);

    /* Required with `cache_bytes_per_example`. After `start`, it gives the engine that memory for
     * each example whose number in a feed is below `examples`. No result may depend on this, so the
     * engine does without if it cannot allocate. */
    void (*start_cache)(struct engine *engine, size_t examples);

    /* Between `plan` and `start`: plans again for less memory and more time, with the same results,
     * and brings the needs up to date. False if it cannot. */
    bool (*save_memory)(struct engine *engine);

    /* After a `plan` for training, for a team of `threads`. False if the engine cannot tell. It may
     * measure the machine, so no result may depend on it. */
    bool (*estimate)(const struct engine *engine, size_t threads, struct engine_times *times);

    /* Whether more steps would change nothing. The run then stops early, at its next evaluation.
     */
    bool (*is_finished)(const struct engine *engine);
    /* The learning rate of the step with that index, for the training metrics. */
    double (*learning_rate)(const struct engine *engine, uint64_t index);
    /* Adds figures of its own to a row of training metrics. */
    void (*add_metrics)(const struct engine *engine, json_t *row);
    /* Where the time of a step goes, as a new reference, or NULL while no step has been timed.
     * docs/reference/api.md describes it. */
    json_t *(*profile)(const struct engine *engine);

    /* Gives the weights of the `first_model` to the other parts that should start from them. */
    bool (*spread_weights)(struct engine *engine, struct error *error);
    /* Required with a `member_count`. */
    struct ensemble_member (*member)(const struct engine *engine, size_t index);

    /* Required if the built loss has a `vocabulary`. After `forward` on one sequence has given
     * `result`, writes logits[count, vocabulary] for the positions from `first` on. */
    void (*token_logits)(struct engine *engine, float *logits, const struct batch_result *result,
                         size_t first, size_t count);

    /* After `plan`: a new decoder, which borrows the engine and may run once that has its weights.
     * NULL if the model cannot be run so. */
    struct decoder *(*new_decoder)(struct engine *engine, const struct decoder_size *size);

    /* For a stage's `deepen`: adds to `inherited`, the weights of the stage before, a copy of a
     * trained block for each new block of `stack`. Errors are laid at the stage's `path`. */
    bool (*deepen)(const struct engine *engine, struct tree *inherited, const char *stack,
                   const char *path, struct error *error);
    /* Without this, a warm start carries every weight over by position. */
    struct weight_role (*weight_role)(const struct engine *engine, const char *name);
    /* After `build`, says how the same model in PyTorch would store each weight, in the order of
     * list_state; `forms` starts zeroed. It fails if it cannot be sure of them, and warns of
     * settings in which that model is likely to differ. Without this, that layout is refused. */
    bool (*pytorch_forms)(const struct engine *engine, struct weight_form *forms, json_t *warnings,
                          struct error *error);

    /* Adds the model to an ONNX graph whose values `fields` hold the fields, as float32. Returns
     * the value of its outputs, before the loss interprets them. The engine is built and not
     * planned. A weight that it names with onnx_weight is copied from the file `weights` later; it
     * reads any other that it needs with engine_read_stored. */
    const char *(*write_onnx)(const struct engine *engine, struct onnx_builder *builder,
                              const char *const *fields, const struct safetensors *weights,
                              struct error *error);
};

/* The table of engines. It ends with NULL. */
extern const struct engine_type *const engine_types[];

/* The engine whose key `model` has. For any other model, and for NULL, it is the table's first. */
const struct engine_type *engine_type_for(const json_t *model);

/* The key `folds` that a model of any engine may have. */
extern const struct key engine_folds_key;

/* Borrows what `spec` points to. */
struct engine *engine_new(const struct engine_spec *spec, struct error *error);
/* The same on a GPU. It fails for a model that cannot run there. */
struct engine *engine_new_on_gpu(const struct engine_spec *spec, struct error *error);
void engine_free(struct engine *engine);

/* The weights as a tree, in the order of list_state. The caller frees it. */
struct tree *engine_weights(const struct engine *engine);

/* Gives each weight the shape of the leaf of the same name in `source`, as far as the engine
 * allows.
 */
void engine_resize_weights(struct engine *engine, const struct tree *source);

/* Sets a listed tensor to the values of `stored`, a tensor of `file` with the same type and shape.
 */
bool engine_load_tensor(struct engine *engine, const struct tensor *tensor,
                        const struct safetensors *file, const struct tensor *stored,
                        struct error *error);

/* Sets each weight for which `source` has a leaf of the same name, type and shape. Those leaves are
 * weights of the engine `from`, perhaps renamed. */
bool engine_copy_weights(struct engine *engine, const struct engine *from,
                         const struct tree *source, struct error *error);

/* The same for two engines of the same model. */
bool engine_copy_all_weights(struct engine *engine, const struct engine *from, struct error *error);

/* As its description says. After `build`. */
size_t engine_count_parameters(const struct engine *engine);

/* Calls the engine's `write_onnx`, or fails if it has none. */
const char *engine_write_onnx(const struct engine *engine, struct onnx_builder *builder,
                              const char *const *fields, const struct safetensors *weights,
                              struct error *error);

/* For `write_onnx`: reads the values of a weight, which the file is known to match. */
bool engine_read_stored(const struct safetensors *file, const struct onnx_builder *builder,
                        const char *name, void *values, struct error *error);

/* The `get_tensor` of an engine whose handles are the addresses of the values. */
bool engine_get_host_tensor(const struct engine *engine, const struct tensor *tensor,
                            size_t offset_bytes, size_t size_bytes, void *out, struct error *error);

/* Fails unless a plan for training has one worker and one pass. `what` names the model. */
bool engine_check_undivided(const struct engine_plan *plan, const char *what, struct error *error);
