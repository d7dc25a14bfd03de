/* Accumulates a step's gradients over its passes, and sums them over its workers.
 *
 * The dense gradients lie in one array, so that the workers can all-reduce them in a few large
 * messages: each worker receives one block from every worker, sums those, and sends the sum to all.
 * A sparse table has a list of rows instead, whose length depends on the batch and not on the
 * table. Each pass of each worker has its own part of that list, and the parts are merged at the
 * end. So has any other table of which a batch touches only a small part: its other rows are
 * delivered as zeros, which are stored nowhere. */
#include "optim/collector.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

enum {
    TILE_FLOATS = 16384,
    /* What one worker sums in a round. It is still in cache when it is sent back. */
    BLOCK_FLOATS = 8 * TILE_FLOATS,
    /* Handling a listed row costs as much as this many more of its values. */
    LISTING_FLOATS = 128,
    ZEROS = 4096,
};

/* A gap in a list of rows. */
static const size_t no_row = SIZE_MAX;

struct gradient_layout {
    size_t values_offset, rows_offset, index_offset; /* in the arena */
    size_t length;                                   /* in elements, or in listed rows */
    size_t tile_length; /* in elements, or in rows: of the list if it is sparse, or of the table */
    size_t first_tile;
};

struct collector {
    const struct param_list *params;
    struct partition partition;
    bool in_parts;
    struct gradient_layout *layouts; /* by parameter */
    size_t tile_count;
    size_t dense_floats; /* at the arena's start; every worker's block has whole cache lines */
    size_t inbox_offset, squares_offset, memory_bytes;

    const struct kernels *kernels;
    struct arena arena;
    size_t pass, wave_row; /* the latter is the wave's first within the pass */
};

static size_t list_length(const struct collector *collector, const struct param *param) {
    const struct partition *partition = &collector->partition;
    return size_mul(param->lookups,
                    partition_largest_shard(partition) * partition->passes * partition->workers);
}

static bool is_listed(const struct collector *collector, const struct param *param) {
    const size_t cost =
        size_mul(list_length(collector, param), shape_last(&param->shape) + LISTING_FLOATS);
    return param->role == PARAM_TRAINED && param->lookups && (param->sparse || cost < param->size);
}

static size_t table_rows(const struct param *param) {
    return param->shape.dims[0];
}

/* The entries of the index that finds a row in a list. A sparse table's is a hash table, and any
 * other's has one for each row. An entry is 0, or 1 more than the row's place. */
static size_t index_length(const struct collector *collector, const struct param *param) {
    if (!is_listed(collector, param))
        return 0;
    if (!param->sparse)
        return table_rows(param);
    return collector->in_parts ? size_mul(list_length(collector, param), 2) : 0;
}

static void place_dense(struct collector *collector) {
    size_t *used = &collector->memory_bytes, workers = collector->partition.workers;
    for (size_t i = 0; i < collector->params->count; i++) {
        const struct param *param = collector->params->items[i];
        bool dense = param->role == PARAM_TRAINED && !is_listed(collector, param);
        size_t length = dense ? param->size : 0;
        collector->layouts[i] =
            (struct gradient_layout){arena_reserve(used, length * sizeof(float)), .length = length,
                                     .tile_length = TILE_FLOATS};
    }
    *used = size_round_up(*used, workers * CACHE_LINE);
    collector->dense_floats = *used / sizeof(float);
    size_t inbox = workers > 1 ? size_min(collector->dense_floats, workers * BLOCK_FLOATS) : 0;
    collector->inbox_offset = arena_reserve(used, inbox * sizeof(float));
}

static void place_list(struct collector *collector, const struct param *param) {
    struct gradient_layout *layout = &collector->layouts[param->index];
    size_t *used = &collector->memory_bytes, width = shape_last(&param->shape);
    layout->length = list_length(collector, param);
    layout->tile_length = size_div_up(TILE_FLOATS, width);
    layout->values_offset = arena_reserve(used, size_mul(layout->length, width * sizeof(float)));
    layout->rows_offset = arena_reserve(used, size_mul(layout->length, sizeof(size_t)));
    layout->index_offset =
        arena_reserve(used, size_mul(index_length(collector, param), sizeof(size_t)));
}

struct collector *collector_new(const struct param_list *params, const struct partition *partition,
                                bool in_parts) {
    struct collector *collector = memory_new(1, sizeof *collector);
    collector->params = params;
    collector->partition = *partition;
    collector->in_parts = in_parts;
    collector->layouts = memory_new(params->count, sizeof *collector->layouts);
    place_dense(collector);
    for (size_t i = 0; i < params->count; i++) {
        struct gradient_layout *layout = &collector->layouts[i];
        const struct param *param = params->items[i];
        const bool listed = is_listed(collector, param);
        if (listed)
            place_list(collector, param);
        layout->first_tile = collector->tile_count;
        collector->tile_count += size_div_up(
            listed && !param->sparse ? table_rows(param) : layout->length, layout->tile_length);
    }
    collector->squares_offset =
        arena_reserve(&collector->memory_bytes, size_mul(collector->tile_count, sizeof(double)));
    return collector;
}

void collector_free(struct collector *collector) {
    if (!collector)
        return;
    arena_done(&collector->arena);
    free(collector->layouts);
    free(collector);
}

size_t collector_memory_bytes(const struct collector *collector) {
    return collector->memory_bytes;
}

size_t collector_tiles(const struct collector *collector) {
    return collector->tile_count;
}

bool collector_start(struct collector *collector, const struct kernels *kernels,
                     struct error *error) {
    collector->kernels = kernels;
    return arena_init(&collector->arena, collector->memory_bytes, "the gradients", error);
}

static float *values_of(const struct collector *collector, const struct param *param) {
    return (float *)(collector->arena.base + collector->layouts[param->index].values_offset);
}

static size_t *rows_of(const struct collector *collector, const struct param *param) {
    return (size_t *)(collector->arena.base + collector->layouts[param->index].rows_offset);
}

static size_t *index_of(const struct collector *collector, const struct param *param) {
    return (size_t *)(collector->arena.base + collector->layouts[param->index].index_offset);
}

/* Collecting */

static float *lend(void *context, const struct param *param, bool *empty) {
    const struct collector *collector = context;
    *empty = collector->pass == 0 && collector->wave_row == 0;
    return values_of(collector, param);
}

static void collect(void *context, const struct param *param, size_t offset, size_t count,
                    const float *gradient) {
    const struct collector *collector = context;
    bool empty;
    float *sum = lend(context, param, &empty) + offset;
    if (empty)
        memcpy(sum, gradient, count * sizeof *gradient);
    else
        collector->kernels->add(sum, sum, gradient, count);
}

static void prefetch(void *context, const struct param *param, size_t offset, size_t count,
                     struct prefetch_list *prefetches) {
    prefetches->items[prefetches->count++] =
        (struct prefetch_range){values_of(context, param) + offset, count};
}

static void collect_rows(void *context, const struct param *param,
                         const struct sparse_gradient *piece) {
    const struct collector *collector = context;
    const struct partition *partition = &collector->partition;
    size_t part = collective_rank(partition->collective) * partition->passes + collector->pass;
    size_t first_row = part * partition_largest_shard(partition) + collector->wave_row;
    size_t place = first_row * param->lookups + piece->place;
    size_t width = shape_last(&param->shape);
    assert(place + piece->count <= collector->layouts[param->index].length);
    memcpy(rows_of(collector, param) + place, piece->rows, piece->count * sizeof(size_t));
    memcpy(values_of(collector, param) + place * width, piece->values,
           piece->count * width * sizeof(float));
}

static void next_wave(void *context, size_t first_row) {
    ((struct collector *)context)->wave_row = first_row;
}

static bool wants_rows(void *context, const struct param *param) {
    return is_listed(context, param);
}

/* The index of a table that is not sparse is as long as the table, so only the entries in use are
 * cleared. */
static void clear_list(const struct collector *collector, const struct param *param) {
    size_t *rows = rows_of(collector, param);
    for (size_t i = 0; i < collector->layouts[param->index].length; i++) {
        if (!param->sparse && rows[i] != no_row)
            index_of(collector, param)[rows[i]] = 0;
        rows[i] = no_row;
    }
}

struct gradient_sink collector_begin(struct collector *collector) {
    collector->pass = collector->wave_row = 0;
    for (size_t i = 0; i < collector->params->count; i++)
        if (is_listed(collector, collector->params->items[i]))
            clear_list(collector, collector->params->items[i]);
    return (struct gradient_sink){collect, collect_rows, collector, prefetch,
                                  lend,    next_wave,    wants_rows};
}

void collector_end_pass(struct collector *collector) {
    collector->pass++;
    collector->wave_row = 0;
}

/* Combining */

struct exchange_round {
    const struct collector *collector;
    float *blocks, *inbox;
    size_t block_floats;
};

static void sum_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct exchange_round *round = context;
    const struct partition *partition = &round->collector->partition;
    size_t own = collective_rank(partition->collective), first = tile * TILE_FLOATS;
    size_t count = size_min(round->block_floats - first, TILE_FLOATS);
    float *sum = round->blocks + own * round->block_floats + first;
    for (size_t rank = 0; rank < partition->workers; rank++)
        if (rank != own)
            round->collector->kernels->add(
                sum, sum, round->inbox + rank * round->block_floats + first, count);
}

static void sum_dense(const struct collector *collector, struct team *team) {
    const struct partition *partition = &collector->partition;
    struct exchange_round round = {collector, (float *)collector->arena.base,
                                   (float *)(collector->arena.base + collector->inbox_offset)};
    for (size_t left = collector->dense_floats / partition->workers; left;
         left -= round.block_floats) {
        round.block_floats = size_min(left, BLOCK_FLOATS);
        size_t block_bytes = round.block_floats * sizeof(float);
        collective_all_to_all(partition->collective, round.inbox, round.blocks, block_bytes);
        team_run(team, size_div_up(round.block_floats, TILE_FLOATS), sum_tile, &round);
        collective_all_gather(partition->collective, round.blocks, block_bytes);
        round.blocks += partition->workers * round.block_floats;
    }
}

static void gather_lists(const struct collector *collector) {
    const struct partition *partition = &collector->partition;
    for (size_t i = 0; i < collector->params->count; i++) {
        const struct param *param = collector->params->items[i];
        if (!is_listed(collector, param))
            continue;
        size_t rows = collector->layouts[i].length / partition->workers;
        collective_all_gather(partition->collective, rows_of(collector, param),
                              rows * sizeof(size_t));
        collective_all_gather(partition->collective, values_of(collector, param),
                              rows * shape_last(&param->shape) * sizeof(float));
    }
}

/* A row that several parts have listed is summed, in the order of the parts, into its first entry.
 * Each tile handles one parameter. */
static void merge_list(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct collector *collector = context;
    const struct param *param = collector->params->items[tile];
    const size_t entries = index_length(collector, param), width = shape_last(&param->shape);
    if (entries == 0)
        return;
    size_t *index = index_of(collector, param), *rows = rows_of(collector, param);
    float *values = values_of(collector, param);
    if (param->sparse)
        memset(index, 0, entries * sizeof *index);
    for (size_t place = 0; place < collector->layouts[tile].length; place++) {
        if (rows[place] == no_row)
            continue;
        size_t at = param->sparse ? random_bits(0, rows[place]) % entries : rows[place];
        while (index[at] && rows[index[at] - 1] != rows[place])
            at = (at + 1) % entries;
        if (!index[at]) {
            index[at] = place + 1;
        } else {
            float *sum = values + (index[at] - 1) * width;
            collector->kernels->add(sum, sum, values + place * width, width);
            rows[place] = no_row;
        }
    }
}

void collector_combine(struct collector *collector, struct team *team) {
    if (collector->partition.workers > 1) {
        sum_dense(collector, team);
        gather_lists(collector);
    }
    team_run(team, collector->params->count, merge_list, collector);
}

/* Reading */

static void visit_listed_rows(const struct collector *collector, const struct param *param,
                              size_t first, size_t end, const struct gradient_sink *sink) {
    const size_t *rows = rows_of(collector, param), width = shape_last(&param->shape);
    for (size_t gap; first < end; first = gap + 1) {
        for (gap = first; gap < end && rows[gap] != no_row;)
            gap++;
        struct sparse_gradient piece = {rows + first, values_of(collector, param) + first * width,
                                        gap - first, first};
        if (piece.count)
            sink->take_rows(sink->context, param, &piece);
    }
}

static void visit_zeros(const struct param *param, size_t first, size_t end,
                        const struct gradient_sink *sink) {
    static const float zeros[ZEROS];
    for (; first < end; first += ZEROS)
        sink->take(sink->context, param, first, size_min(end - first, ZEROS), zeros);
}

static void visit_table_rows(const struct collector *collector, const struct param *param,
                             size_t first, size_t end, const struct gradient_sink *sink,
                             bool with_zeros) {
    const size_t *index = index_of(collector, param), width = shape_last(&param->shape);
    for (size_t row; first < end; first = row + 1) {
        for (row = first; row < end && !index[row];)
            row++;
        if (with_zeros)
            visit_zeros(param, first * width, row * width, sink);
        if (row < end)
            sink->take(sink->context, param, row * width, width,
                       values_of(collector, param) + (index[row] - 1) * width);
    }
}

static void visit_tile(const struct collector *collector, size_t tile,
                       const struct gradient_sink *sink, bool with_zeros) {
    size_t index = collector->params->count - 1;
    while (collector->layouts[index].first_tile > tile)
        index--;
    const struct param *param = collector->params->items[index];
    const struct gradient_layout *layout = &collector->layouts[index];
    const size_t first = (tile - layout->first_tile) * layout->tile_length;
    const size_t end = first + layout->tile_length;
    if (!is_listed(collector, param))
        sink->take(sink->context, param, first, size_min(end, layout->length) - first,
                   values_of(collector, param) + first);
    else if (param->sparse)
        visit_listed_rows(collector, param, first, size_min(end, layout->length), sink);
    else
        visit_table_rows(collector, param, first, size_min(end, table_rows(param)), sink,
                         with_zeros);
}

struct norm_sum {
    const struct kernels *kernels;
    double squares;
};

static void measure(void *context, const struct param *param, size_t offset, size_t count,
                    const float *gradient) {
    (void)param, (void)offset;
    struct norm_sum *so_far = context;
    so_far->squares += so_far->kernels->sum_squares(gradient, count);
}

static void measure_rows(void *context, const struct param *param,
                         const struct sparse_gradient *piece) {
    measure(context, param, 0, piece->count * shape_last(&param->shape), piece->values);
}

static double *tile_squares(const struct collector *collector) {
    return (double *)(collector->arena.base + collector->squares_offset);
}

static void measure_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct collector *collector = context;
    struct norm_sum so_far = {collector->kernels, 0};
    visit_tile(collector, tile, &(struct gradient_sink){measure, measure_rows, &so_far}, false);
    tile_squares(collector)[tile] = so_far.squares;
}

double collector_norm(struct collector *collector, struct team *team) {
    team_run(team, collector->tile_count, measure_tile, collector);
    double squares = 0;
    for (size_t i = 0; i < collector->tile_count; i++)
        squares += tile_squares(collector)[i];
    return sqrt(squares);
}

struct gradient_delivery {
    const struct collector *collector;
    struct gradient_sink sink;
};

static void deliver_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct gradient_delivery *delivery = context;
    visit_tile(delivery->collector, tile, &delivery->sink, true);
}

void collector_deliver(struct collector *collector, struct gradient_sink sink, struct team *team) {
    team_run(team, collector->tile_count, deliver_tile,
             &(struct gradient_delivery){collector, sink});
}
