/* Prediction. An example's outputs have the same bits however many others are sent with it. */
#include "predict/predictor.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "checkpoint/tensors.h"
#include "data/shard.h"
#include "predict/stored_model.h"
#include "predict/window_decoder.h"

struct predictor {
    struct stored_model stored;
    struct engine *engine; /* that one's */
    uint64_t step;
    size_t batch_rows;
    struct team *team;
    struct arena room;
    struct field number_fields[FIELD_COUNT], id_fields[FIELD_COUNT]; /* of the two feeds below */
};

static struct batch_result forward(const struct predictor *predictor, struct feed feed,
                                   size_t rows) {
    struct engine *engine = predictor->engine;
    struct batch_result result;
    struct error error;
    bool ran = engine->type->forward(engine, &result, feed, rows, predictor->team, &error);
    assert(ran);
    return result;
}

/* Encoded examples */

struct feed_offset {
    const struct feed *feed;
    size_t first;
};

static void read_from_offset(void *context, size_t field, size_t first_row, size_t rows,
                             struct field_values out) {
    const struct feed_offset *offset = context;
    offset->feed->read(offset->feed->context, field, offset->first + first_row, rows, out);
}

static struct batch_result run_rows(struct predictor *predictor, const struct feed *feed,
                                    size_t first, size_t count) {
    assert(!predictor_takes_tokens(predictor) && count <= predictor->batch_rows);
    struct feed_offset offset = {feed, first};
    return forward(predictor, (struct feed){feed->fields, read_from_offset, &offset}, count);
}

void predictor_run_examples(struct predictor *predictor, float *outputs, const struct feed *feed,
                            size_t first, size_t count) {
    memcpy(outputs, run_rows(predictor, feed, first, count).outputs,
           count * predictor_loss(predictor)->outputs * sizeof(float));
}

void predictor_embed_examples(struct predictor *predictor, float *embeddings,
                              const struct feed *feed, size_t first, size_t count) {
    assert(predictor_embedding_size(predictor) > 0);
    memcpy(embeddings, run_rows(predictor, feed, first, count).embeddings,
           count * predictor_embedding_size(predictor) * sizeof(float));
}

/* Bare inputs. An engine also computes the loss, which nobody looks at. So it gets labels of zero,
 * or tokens that do not count and therefore cost nothing. */

struct bare_inputs {
    const struct predictor *predictor;
    const void *values;
};

static void read_numbers(void *context, size_t field, size_t first_row, size_t rows,
                         struct field_values out) {
    const struct bare_inputs *inputs = context;
    const struct predictor *predictor = inputs->predictor;
    const size_t width = shape_size(&predictor->number_fields[field].shape);
    const float *numbers = inputs->values, scale = predictor->stored.preprocessor->input_scale;
    const float blank = field == FIELD_LABELS && predictor_takes_tokens(predictor) ? NO_ID : 0;
    for (size_t i = 0; i < rows * width; i++)
        out.numbers[i] = field == FIELD_INPUTS ? scale * numbers[first_row * width + i] : blank;
}

static void read_ids(void *context, size_t field, size_t first_row, size_t rows,
                     struct field_values out) {
    const struct bare_inputs *inputs = context;
    const size_t width = shape_size(&inputs->predictor->id_fields[field].shape);
    const int32_t *ids = inputs->values;
    for (size_t i = 0; i < rows * width; i++)
        out.ids[i] = field == FIELD_INPUTS        ? ids[first_row * width + i]
                     : field == FIELD_TOKEN_TYPES ? 0
                                                  : NO_ID;
}

/* The logits of `count` positions of the feed's one sequence, from `first` on. */
static void run_sequence(struct predictor *predictor, float *logits, struct feed feed, size_t first,
                         size_t count) {
    const struct batch_result result = forward(predictor, feed, 1);
    predictor->engine->type->token_logits(predictor->engine, logits, &result, first, count);
}

void predictor_run_tokens(struct predictor *predictor, float *logits, const int32_t *ids,
                          size_t position) {
    assert(predictor_takes_tokens(predictor) && position < predictor_loss(predictor)->labels);
    struct bare_inputs inputs = {predictor, ids};
    run_sequence(predictor, logits, (struct feed){predictor->id_fields, read_ids, &inputs},
                 position, 1);
}

struct decoder *predictor_new_decoder(struct predictor *predictor,
                                      const struct decoder_size *size) {
    struct engine *engine = predictor->engine;
    struct decoder *own =
        engine->type->new_decoder ? engine->type->new_decoder(engine, size) : NULL;
    return own ? own : window_decoder_new(predictor, size);
}

static void predict_shard(void *result, void *const *arguments, size_t rows, size_t real_rows) {
    (void)rows;
    struct predictor *predictor = arguments[0];
    struct bare_inputs inputs = {predictor, arguments[1]};
    const struct feed feed = {predictor->number_fields, read_numbers, &inputs};
    predictor_run_examples(predictor, result, &feed, 0, real_rows);
}

static struct sharded_call call_for(struct predictor *predictor, float *outputs,
                                    const float *inputs, size_t rows) {
    return (struct sharded_call){
        .rows = rows,
        .shards = size_max(size_div_up(rows, PREDICTOR_ROWS), 1),
        .min_shard_rows = PREDICTOR_ROWS,
        .arguments = {{predictor},
                      {(float *)inputs, DTYPE_F32, shape_size(predictor_input_shape(predictor))}},
        .argument_count = 2,
        .result = {outputs, DTYPE_F32, shape_size(predictor_output_shape(predictor))},
        .function = predict_shard,
    };
}

void predictor_run(struct predictor *predictor, float *outputs, const float *inputs, size_t rows) {
    const struct loss *loss = predictor_loss(predictor);
    if (predictor_takes_tokens(predictor)) {
        const size_t length = shape_size(predictor_input_shape(predictor));
        for (size_t row = 0; row < rows; row++) {
            struct bare_inputs sequence = {predictor, inputs + row * length};
            const struct feed feed = {predictor->number_fields, read_numbers, &sequence};
            run_sequence(predictor, outputs + row * loss->outputs, feed, 0, loss->labels);
        }
    } else if (rows > 0) {
        struct sharded_call call = call_for(predictor, outputs, inputs, rows);
        pad_shard_unpad(&call, predictor->room.base);
    }
}

/* Planning and loading */

/* A row of a table is so little work that a batch needs thousands. A text or an image is not. */
static size_t rows_for_files(const struct stored_model *model) {
    enum {
        ROWS_MIN = 32,
        ROWS_MAX = 4096,
        VALUES_MAX = 1 << 19,
    };
    const struct field *fields = model->preprocessor->fields, *inputs = &fields[FIELD_INPUTS];
    if (model->preprocessor->assets || inputs->length != LENGTH_FIXED || inputs->shape.rank > 1)
        return ROWS_MIN;
    const size_t values = shape_size(&inputs->shape) + shape_size(&fields[FIELD_CATEGORIES].shape) +
                          model->engine->loss->outputs;
    return size_min(size_max(VALUES_MAX / values, ROWS_MIN), ROWS_MAX);
}

static bool plan_engine(struct predictor *predictor, size_t threads, bool is_for_files,
                        struct error *error) {
    struct engine *engine = predictor->engine = predictor->stored.engine;
    predictor->batch_rows = predictor_takes_tokens(predictor) ? 1
                            : is_for_files                    ? rows_for_files(&predictor->stored)
                                                              : PREDICTOR_ROWS;
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        predictor->number_fields[i] = field_of_numbers(i, engine->fields[i].shape);
        predictor->id_fields[i] = (struct field){field_name(i), DTYPE_I32, engine->fields[i].shape};
    }
    const struct engine_plan plan = {
        .purpose = ENGINE_PREDICTS,
        .rows = predictor->batch_rows,
        .threads = threads,
        .precision = predictor->stored.spec->trainer.precision,
    };
    return engine->type->plan(engine, &plan, error);
}

static struct predictor *create(const struct checkpoint *checkpoint,
                                const struct extension *extensions, size_t threads,
                                bool is_for_files, struct error *error) {
    struct predictor *predictor = memory_new(1, sizeof *predictor);
    if (!stored_model_read(&predictor->stored, checkpoint, extensions, error) ||
        !plan_engine(predictor, threads, is_for_files, error)) {
        predictor_close(predictor);
        return NULL;
    }
    predictor->step = checkpoint->step;
    predictor->team = team_new(threads);
    return predictor;
}

struct predictor *predictor_new(const struct checkpoint *checkpoint,
                                const struct extension *extensions, size_t threads,
                                struct error *error) {
    return create(checkpoint, extensions, threads, false, error);
}

struct predictor *predictor_new_for_files(const struct checkpoint *checkpoint, size_t threads,
                                          struct error *error) {
    return create(checkpoint, NULL, threads, true, error);
}

/* For padding a batch. A model of tokens takes one sequence at a time, and needs none. */
static size_t room_bytes(const struct predictor *predictor) {
    if (predictor_takes_tokens(predictor))
        return 0;
    struct sharded_call call = call_for((struct predictor *)predictor, NULL, NULL, 0);
    return shard_room_bytes(&call);
}

size_t predictor_memory_bytes(const struct predictor *predictor) {
    return size_add(predictor->engine->needs.memory_bytes, room_bytes(predictor));
}

bool predictor_load(struct predictor *predictor, const struct checkpoint *checkpoint,
                    struct error *error) {
    struct engine *engine = predictor->engine;
    team_resize(predictor->team, engine->needs.useful_threads);
    if (!safetensors_verify(checkpoint->file, error) || !engine->type->start(engine, error))
        return false;
    size_t bytes = room_bytes(predictor);
    if (bytes && !arena_init(&predictor->room, bytes, "a batch", error))
        return false;
    return checkpoint_load_weights(checkpoint, engine, error);
}

void predictor_close(struct predictor *predictor) {
    if (!predictor)
        return;
    arena_done(&predictor->room);
    team_free(predictor->team);
    stored_model_done(&predictor->stored);
    free(predictor);
}

uint64_t predictor_step(const struct predictor *predictor) {
    return predictor->step;
}

size_t predictor_batch_rows(const struct predictor *predictor) {
    return predictor->batch_rows;
}

size_t predictor_parameters(const struct predictor *predictor) {
    return engine_count_parameters(predictor->engine);
}

struct team *predictor_team(const struct predictor *predictor) {
    return predictor->team;
}

const struct loss *predictor_loss(const struct predictor *predictor) {
    return predictor->engine->loss;
}

const struct preprocessor *predictor_preprocessor(const struct predictor *predictor) {
    return predictor->stored.preprocessor;
}

const struct shape *predictor_input_shape(const struct predictor *predictor) {
    return &predictor->engine->fields[FIELD_INPUTS].shape;
}

const struct shape *predictor_output_shape(const struct predictor *predictor) {
    return &predictor->engine->output_shape;
}

size_t predictor_embedding_size(const struct predictor *predictor) {
    return predictor_takes_tokens(predictor) ? 0 : predictor->engine->embedding_size;
}

size_t predictor_vocabulary(const struct predictor *predictor) {
    return predictor->engine->input_ids;
}

bool predictor_takes_tokens(const struct predictor *predictor) {
    return predictor_loss(predictor)->vocabulary > 0;
}

bool predictor_scores_each_input(const struct predictor *predictor) {
    return predictor_takes_tokens(predictor) &&
           predictor_loss(predictor)->labels == shape_size(predictor_input_shape(predictor));
}

const struct prompt_codec *predictor_codec(const struct predictor *predictor) {
    const struct prompt_codec *codec = predictor_preprocessor(predictor)->codec;
    const bool suits = codec && predictor_scores_each_input(predictor) &&
                       codec->vocabulary <= predictor_loss(predictor)->vocabulary;
    return suits ? codec : NULL;
}
