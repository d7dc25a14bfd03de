/* Fitting target statistics. The rows are read a chunk at a time, and each column then goes through
 * the chunk in order on one thread. */
#include "trees/statistics.h"

#include <math.h>
#include <string.h>

#include "base/abandon.h"
#include "base/random.h"

enum {
    CHUNK_ROWS = 2048,
    ORDERS = 4,
    MANY_ROWS = 200000, /* with more than this, one order is steady enough */
};

/* An id counts so many rows of the mean target besides its own. */
static const double prior_rows = 8;
/* An outlier counts as this many standard deviations, so that it does not dominate its category. */
static const double target_limit = 4;

void statistics_place(struct statistics *statistics, const struct tree_features *features,
                      size_t rows, struct arena_layout *layout) {
    const size_t chunk = features->column_count ? size_min(rows, CHUNK_ROWS) : 0;
    *statistics = (struct statistics){features, rows};
    statistics->ordered =
        arena_place(layout, size_mul(tree_features_statistics(features), rows), sizeof(float));
    statistics->sums =
        arena_place(layout, features->table_rows, (features->statistic_width + 1) * sizeof(double));
    statistics->chunk_rows = arena_place(layout, chunk, sizeof(size_t));
    statistics->chunk_ids = arena_place(layout, chunk, features->id_width * sizeof(int32_t));
}

struct statistics_pass {
    const struct statistics *statistics;
    const struct training_set *set;
    size_t width, chunk_count;
    double means[STATISTIC_WIDTH_MAX]; /* of the targets */
    double share;                      /* of this order in the mean of all */
};

static double target_of(float label, size_t k, size_t width) {
    return width > 1 ? (size_t)label % width == k : fmin(fmax(label, -target_limit), target_limit);
}

static void find_means(struct statistics_pass *pass) {
    const struct training_set *set = pass->set;
    double total = 0;
    for (size_t row = 0; row < set->rows; row++) {
        total += set->weights[row];
        for (size_t k = 0; k < pass->width; k++)
            pass->means[k] += set->weights[row] * target_of(set->labels[row], k, pass->width);
    }
    for (size_t k = 0; total > 0 && k < pass->width; k++)
        pass->means[k] /= total;
}

/* The factor that turns an id's sums into its statistics. */
static double factor_of(const double *sums, size_t width) {
    return 1 / STATISTIC_UNIT / (sums[width] + prior_rows);
}

static void read_ids(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct statistics_pass *pass = context;
    const struct statistics *statistics = pass->statistics;
    const size_t first = tile * TREE_BLOCK;
    struct chosen_rows chosen = {pass->set->feed, statistics->chunk_rows};
    const struct feed feed = feed_of_rows(&chosen);
    feed_read_ids(&feed, FIELD_CATEGORIES, first, size_min(pass->chunk_count - first, TREE_BLOCK),
                  statistics->chunk_ids + first * statistics->features->id_width);
}

/* Gives a row the statistics of its ids so far, and only then counts it in. */
static void visit(const struct statistics_pass *pass, const struct statistic_column *column,
                  float *ordered, const int32_t *ids, size_t row) {
    const size_t width = pass->width;
    double seen[STATISTIC_WIDTH_MAX], excess[STATISTIC_WIDTH_MAX];
    const double weight = pass->set->weights[row];
    for (size_t k = 0; k < width; k++) {
        seen[k] = 0;
        excess[k] = weight * (target_of(pass->set->labels[row], k, width) - pass->means[k]);
    }
    size_t filled = 0;
    for (; filled < column->slots && ids[filled] != NO_ID; filled++) {
        const double *sums =
            pass->statistics->sums + statistic_row(column, ids[filled]) * (width + 1);
        const double factor = factor_of(sums, width);
        for (size_t k = 0; k < width; k++)
            seen[k] += factor * sums[k];
    }
    for (size_t k = 0; filled > 0 && k < width; k++)
        ordered[k * pass->statistics->rows + row] +=
            (float)(seen[k] * pass->share / (double)filled);
    for (size_t i = 0; i < filled; i++) {
        double *sums = pass->statistics->sums + statistic_row(column, ids[i]) * (width + 1);
        for (size_t k = 0; k < width; k++)
            sums[k] += excess[k];
        sums[width] += weight;
    }
}

static void visit_chunk(void *context, size_t index, size_t thread) {
    (void)thread;
    const struct statistics_pass *pass = context;
    const struct statistics *statistics = pass->statistics;
    const struct statistic_column *column = &statistics->features->columns[index];
    const int32_t *ids = statistics->chunk_ids + column->first_slot;
    float *ordered = statistics->ordered + index * pass->width * statistics->rows;
    for (size_t i = 0; i < pass->chunk_count; i++, ids += statistics->features->id_width)
        visit(pass, column, ordered, ids, statistics->chunk_rows[i]);
}

static void visit_all(struct statistics_pass *pass, uint64_t stream, struct team *team) {
    const struct statistics *statistics = pass->statistics;
    const struct tree_features *features = statistics->features;
    const size_t rows = pass->set->rows;
    memset(statistics->sums, 0, features->table_rows * (pass->width + 1) * sizeof(double));
    for (size_t first = 0; first < rows && !abandon_is_due(); first += CHUNK_ROWS) {
        pass->chunk_count = size_min(rows - first, CHUNK_ROWS);
        for (size_t i = 0; i < pass->chunk_count; i++)
            statistics->chunk_rows[i] = first + i;
        random_permute_all(statistics->chunk_rows, pass->chunk_count, stream, rows);
        team_run(team, size_div_up(pass->chunk_count, TREE_BLOCK), read_ids, pass);
        team_run(team, features->column_count, visit_chunk, pass);
    }
}

void statistics_fit(struct statistics *statistics, float *table, const struct training_set *set,
                    uint64_t stream, struct team *team) {
    const struct tree_features *features = statistics->features;
    if (features->column_count == 0)
        return;
    const size_t orders = set->rows > MANY_ROWS ? 1 : ORDERS, width = features->statistic_width;
    struct statistics_pass pass = {statistics, set, width, .share = 1 / (double)orders};
    find_means(&pass);
    memset(statistics->ordered, 0,
           tree_features_statistics(features) * statistics->rows * sizeof(float));
    for (size_t order = 0; order < orders; order++)
        visit_all(&pass, random_bits(stream, order), team);
    if (abandon_has_begun())
        return;
    for (size_t row = 0; row < features->table_rows; row++) {
        const double *sums = statistics->sums + row * (width + 1);
        for (size_t k = 0; k < width; k++)
            table[row * width + k] = (float)nearbyint(factor_of(sums, width) * sums[k]);
    }
}
