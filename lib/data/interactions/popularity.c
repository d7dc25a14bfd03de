/* Counts how often each item occurs. Only the top of the ranking is kept, as no request can ask for
 * more. */
#include "data/interactions/popularity.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "data/preprocessor.h"

struct item_count {
    size_t id, count;
};

static int compare_tallies(const void *left, const void *right) {
    const struct item_count *a = left, *b = right;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

json_t *popularity_count(const struct histories *histories, size_t items) {
    struct item_count *tallies = memory_new(items, sizeof *tallies);
    for (size_t id = 0; id < items; id++)
        tallies[id].id = id;
    for (size_t i = 0; i < histories->starts[histories->users]; i++)
        tallies[histories->items[i]].count++;
    qsort(tallies, items, sizeof *tallies, compare_tallies);
    json_t *ids = json_array(), *counts = json_array();
    for (size_t i = 0; i < size_min(items, PRIOR_LABELS_MAX) && tallies[i].count > 0; i++) {
        json_array_append_new(ids, json_size(tallies[i].id));
        json_array_append_new(counts, json_size(tallies[i].count));
    }
    free(tallies);
    return json_pack("{s:o, s:o}", "ids", ids, "counts", counts);
}

bool popularity_to_logits(float *logits, size_t items, const json_t *popular) {
    const json_t *ids = json_object_get(popular, "ids"),
                 *counts = json_object_get(popular, "counts");
    bool any = false;
    for (size_t id = 0; id < items; id++)
        logits[id] = -INFINITY;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const size_t id = (size_t)json_integer_value(json_array_get(ids, i));
        const json_int_t count = json_integer_value(json_array_get(counts, i));
        if (id < items && count > 0) {
            logits[id] = logf((float)count);
            any = true;
        }
    }
    return any;
}
