/* Choosing held-out examples that a model has not trained on. Any thread that may block. */
#include "train/redraw.h"

#include <math.h>

#include "base/random.h"

static size_t example_at(const struct subset *subset, size_t position) {
    size_t index;
    subset_sample(&index, subset, position, 1, false, 0);
    return index;
}

/* A group is known if any of its rows is. */
static bool widen_to_groups(struct overlap *overlap, const struct dataset *dataset,
                            struct error *error) {
    row_set_invert(&overlap->unknown);
    bool ok = dataset_widen_to_groups(dataset, &overlap->trained, error) &&
              dataset_widen_to_groups(dataset, &overlap->held_out, error) &&
              dataset_widen_to_groups(dataset, &overlap->unknown, error);
    row_set_invert(&overlap->unknown);
    return ok;
}

static void count_trained(struct redraw *redraw, const struct overlap *overlap,
                          const struct subset *drawn) {
    size_t trained = 0, known = 0;
    for (size_t i = 0; i < drawn->count; i++) {
        size_t index = example_at(drawn, i);
        trained += row_set_has(&overlap->trained, index);
        known += row_set_has(&overlap->trained, index) || !row_set_has(&overlap->unknown, index);
    }
    redraw->exact = known == drawn->count;
    redraw->trained = trained ? trained * drawn->count / known : 0;
}

static bool is_unseen(const struct overlap *overlap, size_t index) {
    return !row_set_has(&overlap->trained, index) && !row_set_has(&overlap->unknown, index);
}

/* Selection sampling, down to `wanted` rows. */
static void thin_out(struct row_set *set, size_t wanted) {
    row_set_seal(set);
    for (size_t row = 0, left = set->count; left > wanted; row++) {
        if (!row_set_has(set, row))
            continue;
        if (random_bits(0, row) % left-- < wanted)
            wanted--;
        else
            row_set_toggle(set, row);
    }
}

static void choose_held_out(const struct redraw *redraw, const struct overlap *overlap,
                            const struct split_subsets *drawn, bool takes_earlier) {
    for (size_t i = 0; i < drawn->held_out.count; i++) {
        size_t index = example_at(&drawn->held_out, i);
        row_set_put(redraw->held_out, index, is_unseen(overlap, index));
    }
    for (size_t index = 0; takes_earlier && index < redraw->held_out->rows; index++)
        if (row_set_has(redraw->kept, index) && row_set_has(&overlap->held_out, index))
            row_set_put(redraw->held_out, index, is_unseen(overlap, index));
    if (!redraw->by_group)
        thin_out(redraw->held_out, drawn->held_out.count);
    row_set_seal(redraw->held_out);
}

/* The weights of the rows that were drawn have not been checked. */
static bool can_train_on(const struct dataset *dataset, size_t index) {
    const double weight = dataset_weight(dataset, index);
    return !dataset_has_sequences(dataset) && weight >= 0 && isfinite(weight);
}

static bool choose_sets(const struct redraw *redraw, const struct overlap *overlap,
                        const struct split_subsets *drawn, struct error *error) {
    const struct dataset *dataset = drawn->kept.dataset;
    if (!row_set_init(redraw->kept, dataset_examples(dataset), error) ||
        !row_set_init(redraw->held_out, dataset_examples(dataset), error))
        return false;
    for (size_t i = 0; i < drawn->kept.count; i++)
        row_set_toggle(redraw->kept, example_at(&drawn->kept, i));
    choose_held_out(redraw, overlap, drawn,
                    dataset_split_rule(dataset) != SPLIT_BY_TIME &&
                        !dataset_has_sequences(dataset));
    for (size_t i = 0; i < drawn->held_out.count; i++) {
        size_t index = example_at(&drawn->held_out, i);
        row_set_put(redraw->kept, index, can_train_on(dataset, index));
    }
    for (size_t i = 0; i < redraw->held_out->count; i++)
        row_set_put(redraw->kept, row_set_at(redraw->held_out, i), false);
    row_set_seal(redraw->kept);
    return true;
}

bool redraw_split(struct redraw *redraw, const struct lineage *lineage,
                  const struct split_subsets *drawn, const atomic_bool *stop, struct error *error) {
    const struct dataset *dataset = drawn->kept.dataset;
    struct overlap overlap;
    redraw->by_group = dataset_split_rule(dataset) == SPLIT_BY_GROUP;
    bool ok = overlap_find(&overlap, lineage, drawn, stop, error) &&
              (!redraw->by_group || widen_to_groups(&overlap, dataset, error));
    if (ok)
        count_trained(redraw, &overlap, &drawn->held_out);
    ok = ok && (redraw->trained == 0 || choose_sets(redraw, &overlap, drawn, error));
    overlap_done(&overlap);
    return ok;
}
