/* Feeding a model. Owned by the job's thread; a feed is read by all of its team. */
#include "train/feeder.h"

#include <string.h>

bool feeder_augment(struct feeder *feeder, const struct augment *augment,
                    const struct field *fields, const struct engine *engine, const char *path,
                    struct error *error) {
    if (!augment_is_on(augment))
        return true;
    if (engine->type->steps_over_whole_set)
        return fail_key(error, path, "", "a model of %s trains on the same examples in every step",
                        engine->type->model_key);
    if (!augment_check(augment, &fields[FIELD_INPUTS].shape, path, error))
        return false;
    if (engine->input_ids)
        return fail_key(error, path, "", "is for images, and the model takes its inputs for ids");
    feeder->augment = *augment;
    if (augment->mixup)
        feeder->mix_size = size_max(shape_size(&fields[FIELD_INPUTS].shape),
                                    shape_size(&fields[FIELD_LABELS].shape));
    if (engine->takes_class_weights)
        feeder->classes = engine->loss->outputs;
    for (size_t i = 0; i < FIELD_COUNT; i++)
        feeder->augmented[i] = field_of_numbers(i, engine->fields[i].shape);
    return true;
}

void feeder_plan(struct feeder *feeder, size_t batch_rows, size_t pass_rows) {
    feeder->batch_rows = batch_rows;
    feeder->pass_rows = pass_rows;
}

static size_t indices_bytes(const struct feeder *feeder) {
    return size_round_up(feeder->batch_rows * sizeof(size_t), CACHE_LINE);
}

size_t feeder_memory_bytes(const struct feeder *feeder) {
    return size_add(2 * indices_bytes(feeder),
                    size_mul(feeder->pass_rows, feeder->mix_size * sizeof(float)));
}

bool feeder_start(struct feeder *feeder, struct error *error) {
    return arena_init(&feeder->memory, feeder_memory_bytes(feeder), "a batch", error);
}

void feeder_done(struct feeder *feeder) {
    arena_done(&feeder->memory);
}

size_t *feeder_indices(const struct feeder *feeder) {
    return (size_t *)feeder->memory.base;
}

void *feeder_spare(const struct feeder *feeder) {
    return feeder->memory.base + indices_bytes(feeder);
}

struct drawing {
    const struct sample_order *order;
    uint64_t position;
    size_t *indices, count;
};

static void draw_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct drawing *drawing = context;
    const struct sample_order *order = drawing->order;
    size_t first = tile * PREFETCH_ROWS_MAX;
    subset_sample(drawing->indices + first, order->subset, drawing->position + first,
                  size_min(drawing->count - first, PREFETCH_ROWS_MAX), order->shuffled,
                  order->seed);
}

size_t feeder_draw(struct feeder *feeder, const struct sample_order *order, uint64_t position,
                   struct team *team) {
    struct drawing drawing = {order, position, feeder_indices(feeder), order->rows};
    size_t tiles = size_div_up(drawing.count, PREFETCH_ROWS_MAX);
    if (feeder->has_next && feeder->next_position == position)
        memcpy(drawing.indices, feeder->next, drawing.count * sizeof *feeder->next);
    else
        team_run(team, tiles, draw_tile, &drawing);

    /* With more threads, it is not known whose cache they belong in. */
    feeder->has_next = tiles == 1 && team_size(team) == 1;
    if (feeder->has_next) {
        feeder->next_position = drawing.position += drawing.count;
        drawing.indices = feeder->next;
        draw_tile(&drawing, 0, 0);
        dataset_prefetch(order->subset->dataset, feeder->next, drawing.count);
    }
    return tiles;
}

/* A feed does not know which thread reads it, so each row of a pass has room of its own. */
static float *mix_room(const struct feeder *feeder, size_t row) {
    return (float *)(feeder->memory.base + 2 * indices_bytes(feeder)) + row * feeder->mix_size;
}

/* Each row is mixed with the next one of the whole batch. */
static size_t partner_of(const struct batch_selection *selection, size_t row) {
    return (row + 1) % selection->order.rows;
}

/* `first` counts from the start of the whole batch. */
static void read_unmixed(const struct batch_selection *selection, size_t field, size_t first,
                         size_t rows, float *out) {
    const bool training = selection->training;
    const struct augment *augment = &selection->feeder->augment;
    const struct draw draw = {selection->random, first};
    dataset_read_numbers(selection->dataset, field, selection->indices + first, rows,
                         training ? &draw : NULL, out);
    if (!training || field != FIELD_INPUTS || !(augment->flip || augment->pad))
        return;
    const struct shape *shape = &dataset_fields(selection->dataset)[field].shape;
    for (size_t i = 0; i < rows; i++)
        augment_move(out + i * shape_size(shape), augment, shape, draw.stream, first + i);
}

static size_t class_of(const struct batch_selection *selection, size_t row) {
    float id;
    read_unmixed(selection, FIELD_LABELS, row, 1, &id);
    return (size_t)id;
}

static void read_class_weights(const struct batch_selection *selection, size_t first, size_t rows,
                               float *out) {
    const struct feeder *feeder = selection->feeder;
    const bool training = selection->training;
    memset(out, 0, rows * feeder->classes * sizeof *out);
    for (size_t row = first; row < first + rows; row++, out += feeder->classes) {
        float share = training ? augment_share(&feeder->augment, selection->random, row) : 1;
        out[class_of(selection, row)] = share;
        if (training)
            out[class_of(selection, partner_of(selection, row))] += 1 - share;
    }
}

/* Goes upwards, so that all partners but the last are in `out` already and still unmixed. */
static void mix(const struct batch_selection *selection, size_t field, size_t first, size_t rows,
                float *out) {
    const struct feeder *feeder = selection->feeder;
    const size_t size = shape_size(&dataset_fields(selection->dataset)[field].shape);
    float *last_partner = mix_room(feeder, first - selection->first_row);
    read_unmixed(selection, field, partner_of(selection, first + rows - 1), 1, last_partner);
    for (size_t i = 0; i < rows; i++, out += size)
        augment_mix(out, i + 1 < rows ? out + size : last_partner,
                    augment_share(&feeder->augment, selection->random, first + i), size);
}

static void read_augmented(void *context, size_t field, size_t first_row, size_t rows,
                           struct field_values out) {
    const struct batch_selection *selection = context;
    const size_t first = selection->first_row + first_row;
    if (field == FIELD_LABELS && selection->feeder->classes) {
        read_class_weights(selection, first, rows, out.numbers);
        return;
    }
    read_unmixed(selection, field, first, rows, out.numbers);
    if (selection->training && selection->feeder->mix_size && field <= FIELD_LABELS)
        mix(selection, field, first, rows, out.numbers);
}

static void read_plain(void *context, size_t field, size_t first_row, size_t rows,
                       struct field_values out) {
    const struct batch_selection *selection = context;
    const bool training = selection->training;
    const size_t first = selection->first_row + first_row;
    dataset_read(selection->dataset, field, selection->indices + first, rows,
                 training ? &(struct draw){selection->random, first} : NULL, out);
}

static void gather(void *context, size_t field, const size_t *rows, size_t count,
                   struct field_values out) {
    const struct batch_selection *selection = context;
    const size_t width = shape_size(&dataset_fields(selection->dataset)[field].shape);
    size_t strip[PREFETCH_ROWS_MAX];
    for (size_t done = 0; done < count; done += COUNT_OF(strip)) {
        const size_t length = size_min(count - done, COUNT_OF(strip));
        for (size_t i = 0; i < length; i++)
            strip[i] = selection->indices[selection->first_row + rows[done + i]];
        dataset_read(selection->dataset, field, strip, length, NULL, out);
        out.ids += length * width;
    }
}

static size_t exclude(void *context, size_t row, const uint32_t **ids) {
    const struct batch_selection *selection = context;
    return dataset_excluded(selection->dataset, selection->indices[row], ids);
}

static void identify(void *context, size_t first_row, size_t rows, size_t *examples) {
    const struct batch_selection *selection = context;
    const struct sample_order *order = &selection->order;
    const struct slice numbers = selection->numbers;
    const size_t first = selection->first_row + first_row;
    const size_t drawn = size_min(rows, order->rows - size_min(first, order->rows));
    subset_sample_places(examples, order->subset, selection->position + first, drawn,
                         order->shuffled, order->seed);
    for (size_t i = drawn; i < rows; i++)
        subset_sample_places(examples + i, order->subset, selection->position, 1, order->shuffled,
                             order->seed);
    for (size_t i = 0; i < rows; i++)
        examples[i] = examples[i] < numbers.count ? numbers.first + examples[i] : NO_EXAMPLE;
}

struct feed selection_feed(struct batch_selection *selection) {
    const bool augments = augment_is_on(&selection->feeder->augment);
    return (struct feed){
        .fields = augments ? selection->feeder->augmented : dataset_fields(selection->dataset),
        .read = augments ? read_augmented : read_plain,
        .context = selection,
        .excluded = selection->training ? NULL : exclude,
        .identify = selection->numbers.count ? identify : NULL,
        .gather = augments || dataset_draws(selection->dataset) ? NULL : gather,
        .fold = selection->fold,
    };
}

const float *selection_weigh(const struct batch_selection *selection) {
    if (!dataset_is_weighted(selection->dataset))
        return NULL;
    float *weights = feeder_spare(selection->feeder);
    for (size_t i = 0; i < selection->order.rows; i++)
        weights[i] = (float)dataset_weight(selection->dataset, selection->indices[i]);
    return weights;
}
