/* Subsets and their order. Any thread. */
#include "data/sampler.h"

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

void subset_sample(size_t *indices, const struct subset *subset, uint64_t position, size_t count,
                   bool shuffled, uint64_t seed) {
    uint64_t pass = position / subset->count, order = random_stream(seed, RANDOM_SHUFFLE, pass);
    size_t place = position % subset->count, examples = dataset_examples(subset->dataset);
    for (size_t i = 0; i < count; i++, place++) {
        if (place == subset->count) {
            place = 0;
            order = random_stream(seed, RANDOM_SHUFFLE, ++pass);
        }
        size_t index =
            subset->first + (shuffled ? random_permute(order, place, subset->count) : place);
        indices[i] = subset->rows        ? row_set_at(subset->rows, index)
                     : subset->scattered ? random_permute(subset->stream, index, examples)
                                         : index;
    }
}
