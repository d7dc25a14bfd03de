/* Makes subsets of a dataset and samples their examples. Any thread. */
#include "data/sampler.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"

struct subset subset_whole(const struct dataset *dataset) {
    return (struct subset){.dataset = dataset, .count = dataset_examples(dataset)};
}

struct subset subset_of_rows(const struct dataset *dataset, const struct row_set *rows) {
    return (struct subset){.dataset = dataset, .count = rows->count, .rows = rows};
}

struct subset subset_split(const struct dataset *dataset, size_t count, uint64_t seed,
                           struct subset *rest) {
    uint64_t stream = random_stream(seed, RANDOM_SPLIT, 0);
    *rest = (struct subset){dataset, count, dataset_examples(dataset) - count, true, stream};
    return (struct subset){dataset, 0, count, true, stream};
}

void subset_sample_places(size_t *places, const struct subset *subset, uint64_t position,
                          size_t count, bool shuffled, uint64_t seed) {
    if (shuffled)
        random_passes(places, count, position, subset->count, seed);
    for (size_t i = 0; !shuffled && i < count; i++)
        places[i] = (position + i) % subset->count;
}

void subset_sample(size_t *indices, const struct subset *subset, uint64_t position, size_t count,
                   bool shuffled, uint64_t seed) {
    subset_sample_places(indices, subset, position, count, shuffled, seed);
    for (size_t i = 0; i < count; i++) {
        indices[i] += subset->first;
        if (subset->rows)
            indices[i] = row_set_at(subset->rows, indices[i]);
    }
    if (subset->scattered && !subset->rows)
        random_permute_all(indices, count, subset->stream, dataset_examples(subset->dataset));
}

json_t *subset_describe(const struct subset *subset, bool with_columns) {
    const struct dataset *dataset = subset->dataset;
    struct row_set drawn = {0};
    const struct row_set *rows = subset->rows;
    if (!rows && subset->scattered && dataset_describes_rows(dataset) &&
        row_set_init(&drawn, dataset_examples(dataset), &(struct error){0})) {
        for (size_t i = 0, index; i < subset->count; i++) {
            subset_sample(&index, subset, i, 1, false, 0);
            row_set_toggle(&drawn, index);
        }
        row_set_seal(&drawn);
        rows = &drawn;
    }
    json_t *description = dataset_describe(dataset);
    json_object_set_new(description, "examples", json_size(subset->count));
    json_object_update_new(description, dataset_describe_rows(dataset, rows, with_columns));
    row_set_done(&drawn);
    return description;
}
