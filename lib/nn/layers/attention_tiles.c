#include "nn/layers/attention_tiles.h"

#include <math.h>

enum {
    /* Each part packs all the positions that it meets, which a smaller one would not repay. */
    PART_POSITIONS_MIN = 2 * ATTENTION_GRAIN,
    /* With more units than this, a tile takes several. */
    TILES_WANTED = 2 * WIDE_TILES,
};

/* The scores of one head, padded as the kernels pad them. */
static double head_work(size_t positions) {
    return (double)positions * (double)attention_padded(positions);
}

static size_t most_parts(size_t positions) {
    return positions <= ATTENTION_TILE ? 1 : positions / PART_POSITIONS_MIN;
}

/* A walk through a batch's rows. The fields from `row` on describe the current one. */
struct walk {
    const struct call *call;
    size_t heads;
    double batch_work;

    size_t row;
    struct slice positions;
    size_t parts, first_slot;
    double work_before, work;
};

static bool has_row(const struct walk *walk) {
    return walk->row < walk->call->rows;
}

static void enter_row(struct walk *walk) {
    if (!has_row(walk))
        return;
    walk->positions = sequence_row(walk->call, walk->row);
    const double work = head_work(walk->positions.count);
    walk->work = work * (double)walk->heads;
    const size_t wanted = work > 0 ? (size_t)ceil(work * WIDE_TILES / walk->batch_work) : 0;
    walk->parts = size_max(size_min(wanted, most_parts(walk->positions.count)), 1);
}

static struct walk first_row(const struct attention *shape, const struct call *call) {
    struct walk walk = {call, shape->heads};
    for (size_t row = 0; row < call->rows; row++)
        walk.batch_work += head_work(sequence_row(call, row).count) * (double)shape->heads;
    enter_row(&walk);
    return walk;
}

static void next_row(struct walk *walk) {
    walk->work_before += walk->work;
    walk->first_slot += walk->parts - 1;
    walk->row++;
    enter_row(walk);
}

static size_t slot_floats(const struct attention *shape) {
    return shape->positions * shape->heads * shape->depth;
}

static float *slot_of(const struct attention *shape, const struct walk *walk, size_t part) {
    return (float *)walk->call->workspace + (walk->first_slot + part - 1) * slot_floats(shape);
}

/* A row has fewer slots than WIDE_TILES times the share that one of its heads has in the batch's
 * work, and those shares add up to 1 / heads. */
size_t attention_workspace_bytes(const struct attention *shape) {
    const size_t slots = most_parts(shape->positions) > 1 ? WIDE_TILES / shape->heads : 0;
    return size_mul(slots * sizeof(float), slot_floats(shape));
}

static size_t count_tiles(struct walk walk) {
    size_t units = 0;
    for (; has_row(&walk); next_row(&walk))
        units += walk.positions.count > 0 ? walk.heads * walk.parts : 0;
    return units / size_max(units / TILES_WANTED, 1);
}

size_t attention_count_tiles(const struct attention *shape, const struct call *call) {
    return count_tiles(first_row(shape, call));
}

/* Of the current row's, which are numbered by head and then by part. A unit belongs to the tile in
 * which the middle of its work lies. */
static size_t units_before(const struct walk *walk, size_t tile, size_t tiles) {
    const double units = (double)(walk->heads * walk->parts);
    const double work = walk->batch_work * (double)tile / (double)tiles - walk->work_before;
    if (work <= 0 || walk->work == 0)
        return 0;
    return (size_t)(work >= walk->work ? units : work / walk->work * units + 0.5);
}

/* In a causal sequence, the work grows with the square of the queries counted from its start, and
 * of the keys counted from its end. */
static size_t part_start(const struct attention *shape, enum pass pass, const struct walk *walk,
                         size_t part) {
    const size_t positions = walk->positions.count;
    if (part == walk->parts)
        return positions;
    double share = (double)part / (double)walk->parts;
    if (shape->causal)
        share = pass == PASS_FORWARD ? sqrt(share) : 1 - sqrt(1 - share);
    const size_t grains = (size_t)round(share * (double)positions / ATTENTION_GRAIN);
    return size_min(grains * ATTENTION_GRAIN, positions);
}

void attention_run_tile(const struct attention *shape, enum pass pass, piece_function *function,
                        const struct node *node, const struct call *call) {
    struct walk walk = first_row(shape, call);
    for (const size_t tiles = count_tiles(walk); has_row(&walk); next_row(&walk)) {
        const size_t end = units_before(&walk, call->tile + 1, tiles);
        for (size_t unit = units_before(&walk, call->tile, tiles); unit < end;) {
            const size_t head = unit / walk.parts, part = unit % walk.parts;
            const size_t heads = walk.parts == 1 ? end - unit : 1;
            const struct attention_piece piece = {head, head + heads,
                                                  part_start(shape, pass, &walk, part),
                                                  part_start(shape, pass, &walk, part + 1)};
            const bool has_slot = pass == PASS_BACKWARD && part > 0;
            function(node, call, walk.row, &piece, has_slot ? slot_of(shape, &walk, part) : NULL);
            unit += heads;
        }
    }
}

size_t attention_count_sum_tiles(const struct attention *shape, const struct call *call) {
    for (struct walk walk = first_row(shape, call); has_row(&walk); next_row(&walk))
        if (walk.parts > 1)
            return WIDE_TILES;
    return 0;
}

void attention_run_sum_tile(const struct attention *shape, const struct call *call) {
    const size_t width = shape->heads * shape->depth;
    for (struct walk walk = first_row(shape, call); has_row(&walk); next_row(&walk)) {
        if (walk.parts == 1)
            continue;
        const struct slice own =
            slice_of((struct slice){0, walk.positions.count}, call->tile, WIDE_TILES);
        float *dqkv = call->dx[0] + walk.positions.first * ATTENTION_PARTS * width;
        for (size_t i = own.first; i < own.first + own.count; i++)
            call->kernels->sum_rows(dqkv + (i * ATTENTION_PARTS + ATTENTION_QUERY) * width,
                                    slot_of(shape, &walk, 1) + i * width, walk.parts - 1, width,
                                    slot_floats(shape), true);
    }
}
