/* Merging an adapter into its base, as PEFT's merge_and_unload does. */
#include "pretrained/adapter.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "params/pattern.h"
#include "pretrained/architecture.h"

/* The others first change the base's own weights, which the adapter's folder does not show. */
static bool leaves_base(const json_t *initialisation) {
    static const char *const harmless[] = {"gaussian", "eva", "orthogonal"};
    const char *name = json_string_value(initialisation);
    for (size_t i = 0; name && i < COUNT_OF(harmless); i++)
        if (strcmp(name, harmless[i]) == 0)
            return true;
    return !name;
}

bool adapter_check_config(const json_t *config, struct error *error) {
    static const struct fixed_option fixed[] = {
        {"peft_type", "\"LORA\""},           {"use_dora", "false"},         {"use_qalora", "false"},
        {"alora_invocation_tokens", "null"}, {"layer_replication", "null"}, {0},
    };
    const json_t *initialisation = json_object_get(config, "init_lora_weights");
    if (config_check_fixed(config, fixed, error) &&
        (leaves_base(initialisation) ||
         fail(error, ERROR_UNSUPPORTED, "init_lora_weights: \"%s\" changes the base",
              json_string_value(initialisation))))
        return true;
    error->code = ERROR_UNSUPPORTED;
    return fail_hint(error, "save the model after merge_and_unload()");
}

/* A key of `alpha_pattern` is a regex for the end of a module's name. The first that fits counts.
 */
static bool find_alpha(double *alpha, const json_t *config, const char *tensor,
                       struct error *error) {
    static const double peft_default = 8;
    const json_t *found = json_object_get(config, "lora_alpha"), *value;
    const char *bare = text_after(tensor, PEFT_PREFIX), *key;
    bool matched = false;
    json_object_foreach(json_object_get(config, "alpha_pattern"), key, value) {
        json_t *regex = json_sprintf("(?:.*\\.)?(?:%s)\\.lora_A\\.weight", key);
        struct pattern *pattern = pattern_new(regex, "", error);
        const bool ok = pattern && pattern_match(pattern, bare ? bare : tensor, &matched, error);
        pattern_free(pattern);
        json_decref(regex);
        if (!ok)
            return fail(error, ERROR_UNSUPPORTED, ADAPTER_CONFIG_FILE ": alpha_pattern: %s",
                        error->message);
        if (matched) {
            found = value;
            break;
        }
    }
    *alpha = json_is_number(found) ? json_number_value(found) : peft_default;
    return true;
}

/* a is [rank, all inputs] and b [outputs, rank], with more axes for a convolution. */
bool low_rank_update_plan(struct low_rank_update *update, const json_t *config,
                          const struct shape *kernel, struct error *error) {
    const struct tensor *a = update->a.tensor, *b = update->b.tensor;
    if (!safetensors_check_readable(update->a.file, a, error) ||
        !safetensors_check_readable(update->b.file, b, error))
        return false;
    const size_t rank = a->shape.rank > 1 ? a->shape.dims[0] : 0;
    const size_t outputs = update->has_inputs_first ? shape_last(kernel) : kernel->dims[0];
    if (rank == 0 || shape_size(&a->shape) != size_mul(rank, shape_size(kernel) / outputs) ||
        b->shape.rank < 2 || b->shape.dims[0] != outputs ||
        shape_size(&b->shape) != size_mul(outputs, rank))
        return fail(error, ERROR_CONFLICT,
                    "%s: %s %s and its lora_B %s do not make an update for the base's kernel of "
                    "shape %s",
                    safetensors_name(update->a.file), a->name, shape_text(&a->shape).text,
                    shape_text(&b->shape).text, shape_text(kernel).text);
    if (!find_alpha(&update->scale, config, a->name, error))
        return false;
    update->scale /=
        json_is_true(json_object_get(config, "use_rslora")) ? sqrt((double)rank) : (double)rank;
    return true;
}

size_t low_rank_update_floats(const struct low_rank_update *update) {
    return update->a.tensor
               ? shape_size(&update->a.tensor->shape) + shape_size(&update->b.tensor->shape)
               : 0;
}

static void add_scaled(float *restrict row, size_t stride, const float *restrict values,
                       float factor, size_t count) {
    for (size_t i = 0; i < count; i++)
        row[i * stride] += factor * values[i];
}

bool low_rank_update_apply(const struct low_rank_update *update, float *kernel, float *room,
                           struct error *error) {
    if (!update->a.tensor)
        return true;
    const struct shape *shape = &update->a.tensor->shape;
    const size_t rank = shape->dims[0], inputs = shape_size(shape) / rank;
    float *a = room, *b = room + rank * inputs;
    if (!safetensors_read_floats(update->a.file, update->a.tensor, a, error) ||
        !safetensors_read_floats(update->b.file, update->b.tensor, b, error))
        return false;
    const size_t outputs = update->b.tensor->shape.dims[0];
    const size_t by_input = update->has_inputs_first ? outputs : 1;
    for (size_t output = 0; output < outputs; output++)
        for (size_t r = 0; r < rank; r++)
            add_scaled(kernel + output * (update->has_inputs_first ? 1 : inputs), by_input,
                       a + r * inputs, (float)(update->scale * b[output * rank + r]), inputs);
    return true;
}
