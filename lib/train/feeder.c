/* Feeding a model. Owned by the job's thread; a feed is read by all of its team. */
#include "train/feeder.h"

#include <string.h>

#include "data/features/table_dataset.h"

static void plan_mixup(struct feeder *feeder, struct graph *graph) {
    feeder->mix_size = size_max(node_size(graph->inputs), node_size(graph->labels));
    struct loss *loss = graph->loss->state;
    if (loss_takes_class_ids(loss)) {
        feeder->classes = loss->labels = loss->outputs;
        graph->fields[FIELD_LABELS] =
            field_of_numbers(FIELD_LABELS, (struct shape){1, {loss->labels}});
        graph->labels->shape = graph->fields[FIELD_LABELS].shape;
    }
}

bool feeder_augment(struct feeder *feeder, const struct augment *augment, struct graph *graph,
                    const char *path, struct error *error) {
    if (!augment_is_on(augment))
        return true;
    if (!augment_check(augment, &graph->inputs->shape, path, error))
        return false;
    if (graph_id_reader(graph, FIELD_INPUTS))
        return fail_key(error, path, "", "is for images, and the model takes its inputs for ids");
    feeder->augment = *augment;
    if (augment->mixup)
        plan_mixup(feeder, graph);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        feeder->augmented[i] = field_of_numbers(i, graph->fields[i].shape);
    return true;
}

void feeder_plan(struct feeder *feeder, size_t batch_size, size_t pass_rows) {
    feeder->batch_size = batch_size;
    feeder->pass_rows = pass_rows;
}

static size_t indices_bytes(const struct feeder *feeder) {
    return size_round_up(feeder->batch_size * sizeof(size_t), CACHE_LINE);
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
    const struct order *order;
    uint64_t position;
    size_t *indices, count;
};

static void draw_tile(void *context, size_t tile, size_t worker) {
    (void)worker;
    const struct drawing *drawing = context;
    const struct order *order = drawing->order;
    size_t first = tile * PREFETCH_ROWS_MAX;
    subset_sample(drawing->indices + first, order->subset, drawing->position + first,
                  size_min(drawing->count - first, PREFETCH_ROWS_MAX), order->shuffled,
                  order->seed);
}

size_t feeder_draw(struct feeder *feeder, const struct order *order, uint64_t position,
                   struct team *team) {
    struct drawing drawing = {order, position, feeder_indices(feeder), feeder->batch_size};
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

/* A feed does not know its worker, so each row of a pass has room of its own. */
static float *mix_room(const struct feeder *feeder, size_t row) {
    return (float *)(feeder->memory.base + 2 * indices_bytes(feeder)) + row * feeder->mix_size;
}

static size_t first_of_pass(const struct selection *selection) {
    return selection->training ? selection->training->first_row : 0;
}

/* Each row is mixed with the next one of the whole batch. */
static size_t partner_of(const struct selection *selection, size_t row) {
    return (row + 1) % selection->feeder->batch_size;
}

/* `first` counts from the start of the whole batch. */
static void read_unmixed(const struct selection *selection, size_t field, size_t first, size_t rows,
                         float *out) {
    const struct batch *training = selection->training;
    const struct augment *augment = &selection->feeder->augment;
    const struct draw draw = {training ? training->random : 0, first};
    dataset_read_numbers(selection->dataset, field, selection->indices + first, rows,
                         training ? &draw : NULL, out);
    if (!training || field != FIELD_INPUTS || !(augment->flip || augment->pad))
        return;
    const struct shape *shape = &dataset_fields(selection->dataset)[field].shape;
    for (size_t i = 0; i < rows; i++)
        augment_move(out + i * shape_size(shape), augment, shape, draw.stream, first + i);
}

static size_t class_of(const struct selection *selection, size_t row) {
    float id;
    read_unmixed(selection, FIELD_LABELS, row, 1, &id);
    return (size_t)id;
}

static void read_class_weights(const struct selection *selection, size_t first, size_t rows,
                               float *out) {
    const struct feeder *feeder = selection->feeder;
    const struct batch *training = selection->training;
    memset(out, 0, rows * feeder->classes * sizeof *out);
    for (size_t row = first; row < first + rows; row++, out += feeder->classes) {
        float share = training ? augment_share(&feeder->augment, training->random, row) : 1;
        out[class_of(selection, row)] = share;
        if (training)
            out[class_of(selection, partner_of(selection, row))] += 1 - share;
    }
}

/* Goes upwards, so that all partners but the last are in `out` already and still unmixed. */
static void mix(const struct selection *selection, size_t field, size_t first, size_t rows,
                float *out) {
    const struct feeder *feeder = selection->feeder;
    const size_t size = shape_size(&dataset_fields(selection->dataset)[field].shape);
    float *last_partner = mix_room(feeder, first - first_of_pass(selection));
    read_unmixed(selection, field, partner_of(selection, first + rows - 1), 1, last_partner);
    for (size_t i = 0; i < rows; i++, out += size)
        augment_mix(out, i + 1 < rows ? out + size : last_partner,
                    augment_share(&feeder->augment, selection->training->random, first + i), size);
}

static void read_augmented(void *context, size_t field, size_t first_row, size_t rows,
                           struct field_values out) {
    const struct selection *selection = context;
    const size_t first = first_of_pass(selection) + first_row;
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
    const struct selection *selection = context;
    const struct batch *training = selection->training;
    const size_t first = first_of_pass(selection) + first_row;
    dataset_read(selection->dataset, field, selection->indices + first, rows,
                 training ? &(struct draw){training->random, first} : NULL, out);
}

static size_t exclude(void *context, size_t row, const uint32_t **ids) {
    const struct selection *selection = context;
    return dataset_excluded(selection->dataset, selection->indices[row], ids);
}

struct feed selection_feed(struct selection *selection) {
    const bool augments = augment_is_on(&selection->feeder->augment);
    return (struct feed){
        .fields = augments ? selection->feeder->augmented : dataset_fields(selection->dataset),
        .read = augments ? read_augmented : read_plain,
        .context = selection,
        .excluded = selection->training ? NULL : exclude,
    };
}

const float *selection_weigh(const struct selection *selection) {
    const struct table_dataset *table = dataset_table(selection->dataset);
    if (!table || !table->weighting.scale)
        return NULL;
    float *weights = feeder_spare(selection->feeder);
    for (size_t i = 0; i < selection->feeder->batch_size; i++)
        weights[i] = (float)weighting_of(&table->weighting, selection->indices[i]);
    return weights;
}
