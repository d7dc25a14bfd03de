/* Carrying weights over by name. Owned by the job's thread. */
#include "train/named_weights.h"

#include <stdlib.h>
#include <strings.h>

#include "base/name_list.h"
#include "base/text.h"

void name_map_init(struct name_map *map, struct label_names stored, struct label_names model) {
    *map = (struct name_map){stored, model, label_names_match(&model, &stored)};
}

void name_map_done(struct name_map *map) {
    free(map->sources);
}

/* Which weights */

static struct weight_role role_of(const struct engine *engine, const struct tensor *weight) {
    bool known = engine->type->weight_role && weight->dtype == DTYPE_F32;
    return known ? engine->type->weight_role(engine, weight->name) : (struct weight_role){0};
}

static bool is_item_table(const struct name_map *map, const struct engine *engine,
                          const struct tensor *weight) {
    return map->model.are_inputs && role_of(engine, weight).is_embedding;
}

bool named_weights_include(const struct name_map *map, const struct engine *engine,
                           const struct tensor *weight) {
    return is_item_table(map, engine, weight) || role_of(engine, weight).in_head;
}

/* A tensor seen as [outer, places, inner], with a place for each name. */
struct name_axes {
    size_t outer, places, inner;
    bool one_logit; /* for two classes: that of the second, against 0 for the first */
};

static struct name_axes axes_of(const struct shape *shape, bool by_rows, const json_t *labels) {
    const size_t size = shape_size(shape);
    const size_t places = by_rows && shape->rank ? shape->dims[0] : shape_last(shape);
    const size_t rest = size / size_max(places, 1);
    return (struct name_axes){by_rows ? 1 : rest, places, by_rows ? rest : 1,
                              places == 1 && json_array_size(labels) == 2};
}

static bool has_all_places(const struct name_axes *axes, const json_t *labels) {
    return axes->one_logit || axes->places >= json_array_size(labels);
}

bool named_weights_fit(const struct name_map *map, const struct engine *engine,
                       const struct tensor *weight, const struct tensor *stored) {
    const bool by_rows = is_item_table(map, engine, weight);
    const struct name_axes from = axes_of(&stored->shape, by_rows, map->stored.names),
                           to = axes_of(&weight->shape, by_rows, map->model.names);
    return stored->shape.rank == weight->shape.rank && from.outer == to.outer &&
           from.inner == to.inner && has_all_places(&from, map->stored.names) &&
           has_all_places(&to, map->model.names);
}

/* Loading */

static float value_at(const float *values, const struct name_axes *axes, size_t name, size_t at) {
    if (axes->one_logit)
        return name ? values[at] : 0;
    return values[name * axes->inner + at];
}

/* A single logit sets two classes against each other, so a new one cannot start fresh beside an old
 * one. It starts as the mean of the file's classes other than that one, `known`. */
static float value_of_others(const float *values, const struct name_axes *axes, size_t classes,
                             size_t known, size_t at) {
    float sum = 0;
    for (size_t name = 0; name < classes; name++)
        sum += name == known ? 0 : value_at(values, axes, name, at);
    return sum / (float)size_max(classes - 1, 1);
}

static void carry_to_one_logit(float *out, const float *in, const struct name_axes *from,
                               const struct name_map *map) {
    const size_t *sources = map->sources, classes = json_array_size(map->stored.names);
    if (sources[0] == NO_LABEL && sources[1] == NO_LABEL)
        return;
    for (size_t at = 0; at < from->inner; at++) {
        float values[2];
        for (size_t i = 0; i < 2; i++)
            values[i] = sources[i] == NO_LABEL
                            ? value_of_others(in, from, classes, sources[1 - i], at)
                            : value_at(in, from, sources[i], at);
        out[at] = values[1] - values[0];
    }
}

/* For one index of the outer dimensions. */
static void carry(float *out, const struct name_axes *to, const float *in,
                  const struct name_axes *from, const struct name_map *map) {
    const size_t *sources = map->sources;
    if (to->one_logit) {
        carry_to_one_logit(out, in, from, map);
        return;
    }
    for (size_t name = 0; name < json_array_size(map->model.names); name++)
        for (size_t at = 0; sources[name] != NO_LABEL && at < to->inner; at++)
            out[name * to->inner + at] = value_at(in, from, sources[name], at);
}

bool named_weights_load(float *values, const struct name_map *map, const struct engine *engine,
                        const struct tensor *weight, const struct safetensors *file,
                        const struct tensor *stored, struct error *error) {
    const bool by_rows = is_item_table(map, engine, weight);
    const struct name_axes from = axes_of(&stored->shape, by_rows, map->stored.names),
                           to = axes_of(&weight->shape, by_rows, map->model.names);
    struct arena arena;
    if (!arena_init(&arena, size_mul(shape_size(&stored->shape), sizeof(float)), stored->name,
                    error))
        return false;
    float *old = (float *)arena.base;
    bool ok = safetensors_read_floats(file, stored, old, error);
    for (size_t i = 0; ok && i < to.outer; i++)
        carry(values + i * to.places * to.inner, &to, old + i * from.places * from.inner, &from,
              map);
    arena_done(&arena);
    return ok;
}

/* Warnings */

static void list_changes(struct name_list *added, struct name_list *dropped,
                         const struct name_map *map) {
    const json_t *stored = map->stored.names, *model = map->model.names;
    bool *kept = memory_new(json_array_size(stored), sizeof *kept);
    for (size_t i = 0; i < json_array_size(model); i++)
        if (map->sources[i] == NO_LABEL)
            name_list_add(added, json_string_value(json_array_get(model, i)));
        else
            kept[map->sources[i]] = true;
    for (size_t i = 0; i < json_array_size(stored); i++)
        if (!kept[i])
            name_list_add(dropped, json_string_value(json_array_get(stored, i)));
    free(kept);
}

static void warn_of_names(const struct name_map *map, bool by_name,
                          const struct dataset_registry *datasets) {
    struct name_list added = {0}, dropped = {0};
    list_changes(&added, &dropped, map);
    const size_t count = json_array_size(map->model.names);
    const char *noun = map->model.are_inputs ? "items" : "classes";
    const bool may_share_logit = count == 2 && added.count == 1;
    char changes[2 * sizeof added.text + 128] = "";
    if (added.count)
        text_append(changes, sizeof changes, ". New%s: %zu (%s)",
                    by_name && !may_share_logit ? ", with fresh weights" : "", added.count,
                    added.text);
    if (dropped.count)
        text_append(changes, sizeof changes, ". Dropped: %zu (%s)", dropped.count, dropped.text);
    if (by_name)
        dataset_registry_warn(
            datasets, "trainer.init_from: %zu of the %zu %s are the file's, and go by name%s",
            count - added.count, count, noun, changes);
    else
        dataset_registry_warn(
            datasets,
            "trainer.init_from: the %zu %s are not the file's in the same order, and these "
            "layers' weights can only go by position%s. To start the last layers fresh, "
            "leave them out with `only`",
            count, noun, changes);
}

void named_weights_warn(const struct name_map *map, bool by_name,
                        const struct dataset_registry *datasets) {
    const struct label_names *stored = &map->stored, *model = &map->model;
    if (map->sources)
        warn_of_names(map, by_name, datasets);
    if (stored->target && model->target &&
        (strcasecmp(stored->target, model->target) != 0 || !stored->names != !model->names))
        dataset_registry_warn(
            datasets,
            "trainer.init_from: the file's last layer predicts the %s \"%s\", and is taken "
            "for the %s \"%s\". To start it fresh, leave it out with `only`",
            stored->names ? "class" : "number", stored->target, model->names ? "class" : "number",
            model->target);
}
