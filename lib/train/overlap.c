/* Finding examples in a lineage's records. Any thread that may block.
 *
 * In some data, different examples are often identical by nature, as in a table of a few flags. A
 * record shows how often by its own repeats, and counts only if more than that share is in it. */
#include "train/overlap.h"

#include <math.h>
#include <stdlib.h>

#include "base/stop.h"

enum {
    STRIP_EXAMPLES = 256,
    STRIP_VALUES = 1 << 16,
};

/* As subset_sample, in order. A set of rows is walked on from `*row`, not searched for each. */
static void list_strip(size_t *indices, const struct subset *subset, size_t first, size_t count,
                       size_t *row) {
    if (!subset->rows) {
        subset_sample(indices, subset, first, count, false, 0);
        return;
    }
    if (first == 0)
        *row = row_set_at(subset->rows, subset->first);
    for (size_t listed = 0; listed < count; ++*row) {
        indices[listed] = *row;
        listed += row_set_has(subset->rows, *row);
    }
}

static bool hash_subset(const struct subset *subset, const struct hash_sink *sink,
                        const atomic_bool *stop, struct error *error) {
    size_t indices[STRIP_EXAMPLES];
    const struct field *fields = dataset_fields(subset->dataset);
    const size_t values =
        shape_size(&fields[FIELD_INPUTS].shape) + shape_size(&fields[FIELD_CATEGORIES].shape);
    const size_t strip = size_min(size_div_up(STRIP_VALUES, size_max(values, 1)), STRIP_EXAMPLES);
    for (size_t first = 0, row = 0; first < subset->count; first += strip) {
        if (!check_stop(stop, error))
            return false;
        size_t count = size_min(subset->count - first, strip);
        list_strip(indices, subset, first, count, &row);
        dataset_hash_examples(subset->dataset, indices, count, sink);
    }
    return true;
}

static void on_hash_to_sample(void *sample, size_t index, uint64_t hash) {
    (void)index;
    hash_sample_add(sample, hash);
}

static bool take_sample(struct hash_sample *sample, uint64_t limit, const struct subset *subset,
                        const atomic_bool *stop, struct error *error) {
    hash_sample_init(sample, limit);
    bool ok = hash_subset(subset, &(struct hash_sink){on_hash_to_sample, sample}, stop, error);
    hash_sample_seal(sample);
    return ok;
}

/* A held-out example is only looked for where the trained ones are known. */
bool overlap_record(struct split_record *record, const struct split_subsets *split,
                    const atomic_bool *stop, struct error *error) {
    return take_sample(&record->trained, HASH_SAMPLE_LIMIT_MAX, &split->kept, stop, error) &&
           take_sample(&record->held_out, record->trained.limit, &split->held_out, stop, error);
}

/* Of some hashes: how many a sample covers, and how many of those it has. */
struct matches {
    size_t covered, found;
};

/* The share that was found, less the most that chance would give: four standard errors more than
 * the sample's own rate of repeats. */
static double share_beyond_chance(const struct matches *matches, const struct hash_sample *sample) {
    if (matches->found == 0)
        return 0;
    const double rate = hash_sample_repeat_rate(sample), covered = (double)matches->covered;
    const double variance = rate * (1 - rate) * (1 / covered + 2 / (double)sample->count);
    return (double)matches->found / covered - rate - 4 * sqrt(variance);
}

/* Marking a dataset's examples */

/* Pairs each value of a sample with one example at most. So where a model has trained on three of
 * five identical examples, two remain that it has not. */
struct pairing {
    const struct hash_sample *sample;
    uint32_t *taken; /* of each run of equal values, at its first */
    size_t pairs;
};

static struct pairing pairing_of(const struct hash_sample *sample) {
    return (struct pairing){sample, memory_new(sample->count + 1, sizeof(uint32_t))};
}

static bool pair(struct pairing *pairing, uint64_t hash) {
    size_t first, count = hash_sample_find(pairing->sample, hash, &first);
    if (pairing->taken[first] >= count)
        return false;
    pairing->taken[first]++;
    pairing->pairs++;
    return true;
}

struct marking {
    struct pairing trained, held_out;
    struct matches matches;
    struct overlap marks;
    struct row_set copies; /* of trained examples, beyond as many as were trained on */
};

static void on_hash_to_mark(void *context, size_t index, uint64_t hash) {
    struct marking *marking = context;
    if (!hash_sample_covers(marking->trained.sample, hash))
        return;
    size_t first;
    const bool found = hash_sample_find(marking->trained.sample, hash, &first) > 0;
    marking->matches.covered++;
    marking->matches.found += found;
    row_set_put(&marking->marks.unknown, index, false);
    if (found && pair(&marking->trained, hash)) {
        row_set_put(&marking->marks.trained, index, true);
        return;
    }
    if (found)
        row_set_put(&marking->copies, index, true);
    if (pair(&marking->held_out, hash))
        row_set_put(&marking->marks.held_out, index, true);
}

/* More copies than the record's own repeats explain are the same examples again. */
static bool has_many_copies(const struct marking *marking) {
    const size_t pairs = marking->trained.pairs;
    const struct matches unpaired = {marking->matches.covered - pairs,
                                     marking->matches.found - pairs};
    return share_beyond_chance(&unpaired, marking->trained.sample) > 0;
}

static bool overlap_init(struct overlap *overlap, size_t examples, struct error *error) {
    *overlap = (struct overlap){0};
    return row_set_init(&overlap->trained, examples, error) &&
           row_set_init(&overlap->held_out, examples, error) &&
           row_set_init(&overlap->unknown, examples, error);
}

void overlap_done(struct overlap *overlap) {
    row_set_done(&overlap->trained);
    row_set_done(&overlap->held_out);
    row_set_done(&overlap->unknown);
}

/* The examples to train on go first, so that they are the ones that get paired. */
static bool mark(struct marking *marking, const struct split_subsets *split,
                 const atomic_bool *stop, struct error *error) {
    const size_t examples = dataset_examples(split->kept.dataset);
    if (!overlap_init(&marking->marks, examples, error) ||
        !row_set_init(&marking->copies, examples, error))
        return false;
    row_set_invert(&marking->marks.unknown);
    const struct hash_sink sink = {on_hash_to_mark, marking};
    return hash_subset(&split->kept, &sink, stop, error) &&
           hash_subset(&split->held_out, &sink, stop, error);
}

static bool add_record(struct overlap *overlap, const struct split_record *record,
                       const struct split_subsets *split, const atomic_bool *stop,
                       struct error *error) {
    const struct hash_sample *trained = &record->trained;
    struct marking marking = {pairing_of(trained), pairing_of(&record->held_out)};
    bool ok = mark(&marking, split, stop, error);
    bool has_all = trained->count > 0 && marking.trained.pairs == trained->count;
    if (ok && (has_all || share_beyond_chance(&marking.matches, trained) > 0)) {
        row_set_add_all(&overlap->trained, &marking.marks.trained);
        row_set_add_all(&overlap->held_out, &marking.marks.held_out);
        row_set_add_all(&overlap->unknown, &marking.marks.unknown);
        if (!dataset_has_sequences(split->kept.dataset) && has_many_copies(&marking))
            row_set_add_all(&overlap->trained, &marking.copies);
    }
    row_set_done(&marking.copies);
    overlap_done(&marking.marks);
    free(marking.trained.taken);
    free(marking.held_out.taken);
    return ok;
}

bool overlap_find(struct overlap *overlap, const struct lineage *lineage,
                  const struct split_subsets *split, const atomic_bool *stop, struct error *error) {
    bool ok = overlap_init(overlap, dataset_examples(split->kept.dataset), error);
    for (size_t i = 0; ok && i < lineage->count; i++)
        ok = add_record(overlap, &lineage->records[i], split, stop, error);
    return ok;
}

/* Counting in a set that is only evaluated on */

struct counting {
    const struct lineage *lineage;
    size_t hashes;
    struct matches of_record[LINEAGE_RECORDS_MAX];
};

static void on_hash_to_count(void *context, size_t index, uint64_t hash) {
    (void)index;
    struct counting *counting = context;
    counting->hashes++;
    for (size_t i = 0, first; i < counting->lineage->count; i++) {
        const struct hash_sample *trained = &counting->lineage->records[i].trained;
        if (!hash_sample_covers(trained, hash))
            continue;
        counting->of_record[i].covered++;
        counting->of_record[i].found += hash_sample_find(trained, hash, &first) > 0;
    }
}

/* Fewer would hardly move a metric, and may be chance in a record too small to have repeats. */
static bool are_many(const struct matches *matches, const struct hash_sample *sample) {
    return share_beyond_chance(matches, sample) >= 0.01 &&
           (matches->found >= 3 || matches->found == matches->covered);
}

bool overlap_count(struct overlap_count *count, const struct lineage *lineage,
                   const struct subset *examples, const atomic_bool *stop, struct error *error) {
    struct counting counting = {lineage};
    if (!hash_subset(examples, &(struct hash_sink){on_hash_to_count, &counting}, stop, error))
        return false;
    *count = (struct overlap_count){0};
    for (size_t i = 0; i < lineage->count; i++) {
        const struct split_record *record = &lineage->records[i];
        const struct matches *matches = &counting.of_record[i];
        bool same_file = record->fingerprint == dataset_fingerprint(examples->dataset) &&
                         !dataset_has_sequences(examples->dataset) && matches->found > 0;
        if (!same_file && !are_many(matches, &record->trained))
            continue;
        size_t found = (size_t)ceil((double)matches->found * (double)examples->count /
                                    (double)matches->covered);
        if (found > count->examples)
            *count = (struct overlap_count){found, matches->covered == examples->count &&
                                                       matches->covered == counting.hashes};
    }
    return true;
}
