/* The preprocessor of a recommender. It looks up the items of users' histories among those that the
 * model was trained on, and reports the ones that it does not know. Any thread. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/keys.h"
#include "base/warnings.h"
#include "data/arrays/array_preprocessor.h"
#include "data/interactions/popularity.h"
#include "data/vocabulary.h"

/* The known items of each history. */
struct encoded_histories {
    size_t count;
    size_t length;    /* the most items that the model sees */
    size_t *starts;   /* [count + 1], into the next two */
    uint32_t *ids;    /* oldest first */
    uint32_t *sorted; /* the same in ascending order */
    struct arena memory;
};

static const json_t *popular_of(const struct preprocessor *preprocessor) {
    return json_object_get(preprocessor->fitted, "popular");
}

/* Looking up */

/* How many items the model does not know, how many histories are left empty, and the first of each.
 */
struct unknown_items {
    size_t items, histories;
    const json_t *first_item;
    size_t first_history;
};

static bool read_history(struct encoded_histories *histories, struct unknown_items *unknown,
                         size_t index, const json_t *history, const struct vocabulary *known,
                         struct error *error) {
    if (!json_is_array(history))
        return fail_key(error, key_path("histories[%zu]", index).text, "",
                        "expected a list of items, oldest first");
    const size_t start = histories->starts[index];
    size_t end = start;
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *item = json_array_get(history, i);
        if (!json_is_string(item) && !json_is_number(item))
            return fail_key(error, key_path("histories[%zu][%zu]", index, i).text, "",
                            "expected an item, as the data spells it");
        const size_t id = vocabulary_find_json(known, item);
        if (id != NO_CATEGORY)
            histories->ids[end++] = (uint32_t)id;
        else if (unknown->items++ == 0)
            unknown->first_item = item;
    }
    histories->starts[index + 1] = end;
    items_sort(histories->sorted + start, histories->ids + start, end - start);
    if (end == start && unknown->histories++ == 0)
        unknown->first_history = index;
    return true;
}

static void warn_of_unknown(const struct raw_examples *raw, const struct unknown_items *unknown,
                            size_t all_items, bool has_popular) {
    if (unknown->items) {
        char *first = json_print(unknown->first_item, false);
        warnings_add(raw->warnings,
                     "%zu of the %zu items in the histories are unknown to the model and are "
                     "passed over; the first is %.100s",
                     unknown->items, all_items, first);
        free(first);
    }
    if (unknown->histories)
        warnings_add(raw->warnings,
                     "%zu of the %zu histories have no item that the model knows, and get %s; the "
                     "first is histories[%zu]",
                     unknown->histories, json_array_size(raw->list),
                     has_popular ? "the most popular items" : "its answer to an empty history",
                     unknown->first_history);
}

static bool read_histories(struct encoded_histories *histories,
                           const struct preprocessor *preprocessor, const struct raw_examples *raw,
                           struct error *error) {
    size_t all_items = 0;
    for (size_t i = 0; i < histories->count; i++)
        all_items += json_array_size(json_array_get(raw->list, i));
    if (!arena_init(&histories->memory,
                    (histories->count + 1) * sizeof(size_t) + 2 * all_items * sizeof(uint32_t),
                    "the histories", error))
        return false;
    histories->starts = (size_t *)histories->memory.base;
    histories->ids = (uint32_t *)(histories->starts + histories->count + 1);
    histories->sorted = histories->ids + all_items;

    struct vocabulary *known = vocabulary_new(preprocessor->labels.names);
    struct unknown_items unknown = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < histories->count; i++)
        ok = read_history(histories, &unknown, i, json_array_get(raw->list, i), known, error);
    vocabulary_free(known);
    warn_of_unknown(raw, &unknown, all_items, popular_of(preprocessor) != NULL);
    return ok;
}

/* Feeding */

/* The inputs are each user's latest items. Padding and labels are empty sequences. */
static void feed_histories(void *context, size_t field, size_t first_row, size_t rows,
                           struct field_values out) {
    const struct encoded_histories *histories = context;
    memset(out.lengths, 0, rows * sizeof *out.lengths);
    for (size_t i = 0; field == FIELD_INPUTS && i < rows && first_row + i < histories->count; i++) {
        const size_t start = histories->starts[first_row + i];
        const size_t end = histories->starts[first_row + i + 1];
        const size_t length = size_min(end - start, histories->length);
        memcpy(out.ids, histories->ids + end - length, length * sizeof *out.ids);
        out.ids += length;
        out.lengths[i] = (uint32_t)length;
    }
}

/* No item of a history is recommended again, even one that is too old for the model to see. */
static size_t list_seen(void *context, size_t row, const uint32_t **ids) {
    const struct encoded_histories *histories = context;
    if (row >= histories->count)
        return 0;
    *ids = histories->sorted + histories->starts[row];
    return histories->starts[row + 1] - histories->starts[row];
}

static void free_histories(void *context) {
    struct encoded_histories *histories = context;
    arena_done(&histories->memory);
    free(histories);
}

static bool encode_histories(struct encoded_examples *encoded,
                             const struct preprocessor *preprocessor,
                             const struct raw_examples *raw, struct error *error) {
    struct encoded_histories *histories = memory_new(1, sizeof *histories);
    *histories = (struct encoded_histories){json_array_size(raw->list),
                                            shape_size(&preprocessor->fields[FIELD_INPUTS].shape)};
    encoded->count = histories->count;
    for (size_t field = FIELD_INPUTS; field <= FIELD_LABELS; field++)
        encoded->fields[field] =
            field_of_sequences(field, shape_size(&preprocessor->fields[field].shape),
                               json_array_size(preprocessor->labels.names), LENGTH_PADDED_LEFT);
    encoded->feed = (struct feed){encoded->fields, feed_histories, histories, list_seen};
    encoded->free_context = free_histories;
    return read_histories(histories, preprocessor, raw, error);
}

/* The type */

static bool interactions_init(struct preprocessor *preprocessor, struct error *error) {
    (void)error;
    preprocessor->labels.are_inputs = true;
    return true;
}

static bool interactions_prior(const struct preprocessor *preprocessor, float *logits) {
    return popularity_to_logits(logits, json_array_size(preprocessor->labels.names),
                                popular_of(preprocessor));
}

static const struct raw_reader history_reader = {.encode = encode_histories};

const struct preprocessor_type interactions_preprocessor = {
    .format = "interactions",
    .init = interactions_init,
    .readers = {[RAW_ARRAYS] = &array_list_reader, [RAW_HISTORIES] = &history_reader},
    .prior = interactions_prior,
    .write_onnx = array_write_onnx,
};
