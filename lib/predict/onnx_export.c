/* From a checkpoint to an ONNX file. The graph is built in memory; the weights follow it into the
 * file one at a time. */
#include "predict/onnx_export.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "onnx/builder.h"
#include "params/weights.h"
#include "predict/stored_model.h"

#define FILE_NAME "the ONNX file"
#define USE_SAFETENSORS "export it as safetensors"

/* No reader of protocol buffers takes more. */
static const size_t file_bytes_max = INT32_MAX;

/* The twin of loss_interpret, but that a single logit gives both classes, as a prediction does. The
 * labels' offset is added as a double, since a float would lose the value beside it. */
static void write_output(struct onnx_builder *b, const struct stored_model *model, const char *name,
                         const char *y) {
    const struct loss *loss = model->engine->loss;
    const double offset = model->preprocessor->labels.offset;
    struct shape shape = model->engine->output_shape;
    /* A pretrained model takes any number of tokens, and then answers for as many. */
    if (loss->vocabulary && model->preprocessor->assets)
        shape.dims[0] = ONNX_ANY_LENGTH;
    b->scope = name;
    if (loss->type->kind == OUTPUT_CLASSES) {
        shape = loss->vocabulary ? shape : (struct shape){1, {loss->outputs}};
        y = onnx_op(b, "Softmax", onnx_reshape(b, y, &shape));
        onnx_set_int(b, "axis", -1);
    } else if (loss->type->kind == OUTPUT_BINARY) {
        if (loss->outputs == 1) {
            y = onnx_reshape(b, y, &(struct shape){1, {1}});
            y = onnx_concat(b, (const char *[]){onnx_op(b, "Neg", y), y}, 2);
            shape = (struct shape){1, {2}};
        }
        y = onnx_op(b, "Sigmoid", y);
    }
    if (offset != 0)
        y = onnx_op(b, "Add", onnx_cast(b, y, ONNX_DOUBLE), onnx_double(b, offset));
    onnx_output(b, name, y, offset != 0 ? ONNX_DOUBLE : ONNX_FLOAT, &shape);
}

static bool write_graph(struct onnx_builder *b, json_t *metadata, const struct stored_model *model,
                        const struct safetensors *file, struct error *error) {
    const struct engine *engine = model->engine;
    bool gives_values = engine->loss->type->kind == OUTPUT_VALUES;
    const char *output = onnx_name(b, gives_values ? "value" : "probabilities");

    const char *values[FIELD_COUNT] = {0};
    if (!preprocessor_write_onnx(model->preprocessor, b, values, metadata, error))
        return false;
    const char *y = engine_write_onnx(engine, b, values, file, error);
    if (y)
        write_output(b, model, output, y);
    return y != NULL;
}

static struct protobuf weight_head(const struct onnx_builder *b, const struct tensor *weight) {
    const struct param param = {(char *)weight->name, weight->shape, shape_size(&weight->shape)};
    return onnx_weight_head(b, &param);
}

static size_t count_weights_bytes(const struct onnx_builder *b, const struct tensor_list *weights) {
    size_t bytes = 0;
    for (size_t i = 0; i < weights->count; i++) {
        struct protobuf head = weight_head(b, &weights->items[i]);
        if (head.size > 0)
            bytes = size_add(bytes, head.size + tensor_size_bytes(&weights->items[i]));
        protobuf_done(&head);
    }
    return bytes;
}

/* `leaf` is from weights_of_file. */
static bool copy_weight(int fd, const struct tensor *leaf, const struct safetensors *file,
                        struct error *error) {
    struct arena room;
    size_t bytes = tensor_size_bytes(leaf);
    if (!arena_init(&room, bytes, leaf->name, error))
        return false;
    bool ok = safetensors_read(file, leaf->data, room.base, error) &&
              file_write_all(fd, FILE_NAME, room.base, bytes, error);
    arena_done(&room);
    return ok;
}

static bool write_weights(int fd, const struct onnx_builder *b, const struct tensor_list *weights,
                          const struct safetensors *file, struct error *error) {
    struct tree *stored = weights_of_file(file, error);
    bool ok = stored != NULL;
    for (size_t i = 0; ok && i < weights->count; i++) {
        struct protobuf head = weight_head(b, &weights->items[i]);
        if (head.size > 0)
            ok = file_write_all(fd, FILE_NAME, head.bytes, head.size, error) &&
                 copy_weight(fd, &tree_get(stored, weights->items[i].name)->tensor, file, error);
        protobuf_done(&head);
    }
    tree_free(stored);
    return ok;
}

static bool check_size(size_t bytes, struct error *error) {
    if (bytes <= file_bytes_max)
        return true;
    error_set(error, ERROR_UNSUPPORTED,
              "the model takes %zu bytes, and an ONNX file holds less than 2 GiB", bytes);
    return fail_hint(error, USE_SAFETENSORS);
}

static bool write_file(int fd, struct onnx_builder *b, const json_t *metadata,
                       const struct engine *engine, const struct safetensors *file,
                       struct error *error) {
    struct tensor_list weights = {0};
    engine->type->list_state(engine, STATE_WEIGHTS, &weights);
    size_t weights_bytes = count_weights_bytes(b, &weights);
    struct protobuf head = onnx_model_head(b, metadata, weights_bytes);
    bool ok = check_size(size_add(head.size + b->graph.size, weights_bytes), error) &&
              safetensors_verify(file, error);
    ok = ok && file_write_all(fd, FILE_NAME, head.bytes, head.size, error);
    ok = ok && file_write_all(fd, FILE_NAME, b->graph.bytes, b->graph.size, error);
    ok = ok && write_weights(fd, b, &weights, file, error);
    protobuf_done(&head);
    tensor_list_done(&weights);
    return ok;
}

/* A spec that trained, and now names an unknown type, had that type from a program of its own. */
static bool read_model(struct stored_model *model, const struct checkpoint *checkpoint,
                       struct error *error) {
    if (stored_model_read(model, checkpoint, NULL, error))
        return true;
    struct error why = *error;
    if (!safetensors_verify(checkpoint->file, error))
        return false;
    *error = why;
    if (why.code != ERROR_BAD_SPEC ||
        (!text_ends_with(why.param, ".type") && strcmp(why.param, "loss") != 0))
        return false;
    error_set(error, ERROR_UNSUPPORTED,
              "only built-in layers and losses can be exported to ONNX, not a program's own (%s)",
              why.message);
    memcpy(error->param, why.param, sizeof error->param);
    return fail_hint(error, USE_SAFETENSORS);
}

bool onnx_export(const struct checkpoint *checkpoint, int fd, struct error *error) {
    json_t *metadata = json_pack("{s:o, s:o}", "step", json_sprintf("%" PRIu64, checkpoint->step),
                                 "spec", json_as_text(checkpoint->spec));

    struct stored_model model;
    struct onnx_builder builder;
    onnx_builder_init(&builder);
    bool ok = read_model(&model, checkpoint, error) &&
              write_graph(&builder, metadata, &model, checkpoint->file, error) &&
              write_file(fd, &builder, metadata, model.engine, checkpoint->file, error);
    onnx_builder_done(&builder);
    stored_model_done(&model);
    json_decref(metadata);
    return ok;
}
