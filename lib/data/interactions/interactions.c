/* The format `interactions`: a table of users, items and times, read as sequences in which each
 * item is the label of the one before it. Short sequences are padded at the front.
 *
 * The first examples are windows to train on, one or more for each user who has at least two
 * training items. They are followed by one example for each user, whose only label is that user's
 * last item. */

#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/random.h"
#include "data/features/table_spec.h"
#include "data/interactions/interaction_table.h"
#include "data/interactions/popularity.h"
#include "data/row_set.h"
#include "data/vocabulary.h"

enum {
    USUAL_LENGTH = 50,
    LENGTH_MAX = 1 << 16,
    ITEMS_MAX = 1 << 21,
};

struct interactions_settings {
    const char *names[ROLES];
    size_t length;
};

static const struct key keys[] = {
    {"user", KEY_TEXT, offsetof(struct interactions_settings, names[ROLE_USER]),
     "the column of users", .max = 4096},
    {"item", KEY_TEXT, offsetof(struct interactions_settings, names[ROLE_ITEM]),
     "the column of items", .max = 4096},
    {"time", KEY_TEXT, offsetof(struct interactions_settings, names[ROLE_TIME]),
     "the column that orders them", .max = 4096},
    {"length", KEY_SIZE, offsetof(struct interactions_settings, length),
     "the most items that the model sees at once", .min = 1, .max = LENGTH_MAX},
    {0},
};

/* An example, whose labels are the user's items before `end`. It may be shifted later by up to
 * `slack`. */
struct history_window {
    size_t user, end, slack;
};

struct interactions {
    struct histories histories;
    size_t length, windows;
    struct arena examples;
    struct row_set kept, held_out;
    json_t *columns; /* the name for each role */
    json_t *fitted;  /* the run's, or its own */
};

/* Fitting */

/* Whether this dataset fits the run's preprocessor, as the first one of a warm start does too. */
static bool makes_fitted(const struct dataset *dataset) {
    return !dataset_inherited(dataset) || (dataset->use->may_refit && dataset->use->for_training);
}

static size_t find_item(const struct vocabulary *known, const struct interaction_table *opened,
                        size_t code, bool is_exact) {
    const char *spelling = table_category(opened->table, opened->columns.item, code);
    return (is_exact ? vocabulary_find_exact : vocabulary_find)(known, spelling, strlen(spelling));
}

/* A new array: `inherited`, which may be NULL, and then the table's other items, up to `most`. They
 * are those of the whole table, since a held-out one is ranked among all that exist. */
static json_t *list_items(json_t *inherited, const struct interaction_table *opened, size_t most) {
    const struct table_column *column = opened->columns.item;
    const uint32_t *first = (const uint32_t *)opened->first_items.base;
    json_t *items = json_array();
    json_array_extend(items, inherited);
    struct vocabulary *known = vocabulary_new(inherited);
    for (size_t code = 1; code < column->category_count && json_array_size(items) < most; code++)
        if ((!first || first[code] == code) && find_item(known, opened, code, false) == NO_CATEGORY)
            json_array_append_new(items, json_string(table_category(opened->table, column, code)));
    vocabulary_free(known);
    return items;
}

static bool check_item_count(const struct dataset *dataset, const struct interaction_table *opened,
                             size_t items, struct error *error) {
    const struct table_column *column = opened->columns.item;
    const char *path = dataset->source->path.text;
    const size_t room = dataset->use->labels_max;
    if (items < 2 || items >= ITEMS_MAX)
        return fail_key(error, path, "item", "\"%s\" has %zu distinct items; expected 2 to %d",
                        column->name, items < 2 ? items : column->category_count - 1,
                        ITEMS_MAX - 1);
    return !room || items <= room ||
           fail_key(error, path, "item",
                    "\"%s\" has %zu distinct items, and the model's `vocabulary` is %zu",
                    column->name, items, room);
}

/* If the run has a preprocessor already, the new one keeps its items and its length. */
static bool make_fitted(const struct dataset *dataset, const struct interaction_table *opened,
                        int version, struct error *error) {
    const struct interactions_settings *settings = dataset->source->settings;
    struct interactions *state = dataset->state;
    const json_t *inherited = dataset_inherited(dataset);
    const size_t most = inherited ? size_min(dataset->use->labels_max, ITEMS_MAX) : ITEMS_MAX;
    size_t length = settings->length ? settings->length : USUAL_LENGTH;
    if (inherited)
        length = (size_t)json_integer_value(json_object_get(inherited, "length"));
    json_t *items = list_items(json_object_get(inherited, "labels"), opened, most);
    state->fitted = json_pack("{s:s, s:i, s:o, s:o}", "format", dataset->source->format->name,
                              "version", version, "length", json_size(length), "labels", items);
    if (version > 1)
        json_object_update_new(state->fitted,
                               json_pack("{s:O, s:o}", "columns", opened->names, "style",
                                         json_deep_copy(opened->table->style)));
    return inherited || check_item_count(dataset, opened, json_array_size(items), error);
}

static bool take_fitted(struct dataset *dataset, struct error *error) {
    const struct interactions_settings *settings = dataset->source->settings;
    struct interactions *state = dataset->state;
    const char *path = dataset->source->path.text;
    const json_t *fitted = state->fitted;
    size_t items = json_array_size(json_object_get(fitted, "labels"));
    state->length = (size_t)json_integer_value(json_object_get(fitted, "length"));
    if (items < 2 || items > ITEMS_MAX || state->length < 1 || state->length > LENGTH_MAX)
        return fail_key(error, path, "", "the model was not trained on interactions");
    if (settings->length && settings->length != state->length)
        return fail_key(error, path, "length", "the model was built for %zu", state->length);
    for (size_t field = 0; field < ARRAY_FIELDS; field++)
        dataset->fields[field] =
            field_of_sequences(field, state->length, items, LENGTH_PADDED_LEFT);
    return true;
}

/* Histories */

static void warn_of_rows(struct dataset *dataset, const struct interaction_table *opened,
                         const uint32_t *ids) {
    const struct histories *histories = &((struct interactions *)dataset->state)->histories;
    const struct history_columns *columns = &opened->columns;
    if (histories->incomplete_rows)
        dataset_warn(dataset,
                     "%zu of %zu rows are left out for a missing cell (user: %zu, item: %zu, time: "
                     "%zu); `missing` and `keep` say which spellings count as one",
                     histories->incomplete_rows, opened->table->rows, columns->user->missing,
                     columns->item->missing, columns->time ? columns->time->missing : 0);
    size_t unknown = 0, first = 0;
    for (size_t code = 1; code < columns->item->category_count; code++)
        if (ids[code] == UNKNOWN_ITEM && unknown++ == 0)
            first = code;
    if (histories->unknown_rows)
        dataset_warn(dataset,
                     "%zu of %zu rows, of %zu of %zu users, are left out because they have one of "
                     "%zu items that the model does not know, such as \"%.100s\"; to add items, "
                     "train a new job on them, with trainer.init_from and the preset",
                     histories->unknown_rows, opened->table->rows, histories->users_with_unknown,
                     columns->user->category_count - 1, unknown,
                     table_category(opened->table, columns->item, first));
}

/* Version 1 knew an item only by its exact spelling. */
static bool read_histories(struct dataset *dataset, const struct interaction_table *opened,
                           struct error *error) {
    struct interactions *state = dataset->state;
    const size_t spellings = opened->columns.item->category_count;
    const bool is_exact = fitted_version(state->fitted) == 1;
    struct arena room;
    if (!arena_init(&room, spellings * sizeof(uint32_t), "the items", error))
        return false;
    uint32_t *ids = (uint32_t *)room.base;
    struct vocabulary *known = vocabulary_new(json_object_get(state->fitted, "labels"));
    for (size_t code = 1; code < spellings; code++) {
        const size_t id = find_item(known, opened, code, is_exact);
        ids[code] = id == NO_CATEGORY ? UNKNOWN_ITEM : (uint32_t)id;
    }
    vocabulary_free(known);
    bool ok = histories_init(&state->histories, opened->table, &opened->columns, ids,
                             dataset->use->stop, error);
    if (ok)
        warn_of_rows(dataset, opened, ids);
    arena_done(&room);
    return ok;
}

/* Examples */

static bool is_held_out(const struct dataset *dataset, size_t user) {
    const struct interactions *state = dataset->state;
    double fraction = dataset->use->for_training ? dataset->use->spec->fraction : 1;
    return history_length(&state->histories, user) >= 2 &&
           random_uniform(random_stream(dataset->seed, RANDOM_SPLIT, 0), user) < fraction;
}

/* Returns how many windows there are, and writes them unless `out` is NULL. Each user has one
 * window for the latest items. The number of windows on earlier items grows only with the square
 * root of their count, since every user counts the same in evaluation. Each of those windows moves
 * at random within its own part of the history. */
static size_t lay_windows(struct history_window *out, const struct dataset *dataset) {
    const struct interactions *state = dataset->state;
    size_t count = 0;
    for (size_t user = 0; dataset->use->for_training && user < state->histories.users; user++) {
        size_t known = history_length(&state->histories, user) - is_held_out(dataset, user);
        if (known < 2)
            continue;
        size_t earlier = known - size_min(known, state->length + 1);
        size_t roaming = (size_t)ceil(sqrt((double)earlier / (double)state->length));
        for (size_t i = 0; out && i < roaming; i++) {
            size_t first = earlier * i / roaming, next = earlier * (i + 1) / roaming;
            out[count + i] =
                (struct history_window){user, state->length + 1 + first, next - first - 1};
        }
        if (out)
            out[count + roaming] = (struct history_window){user, known};
        count += roaming + 1;
    }
    return count;
}

static bool lay_examples(struct dataset *dataset, struct error *error) {
    struct interactions *state = dataset->state;
    state->windows = lay_windows(NULL, dataset);
    dataset->examples = size_max(state->windows + state->histories.users, 1);
    if (!arena_init(&state->examples, dataset->examples * sizeof(struct history_window),
                    "the examples", error) ||
        !row_set_init(&state->kept, dataset->examples, error) ||
        !row_set_init(&state->held_out, dataset->examples, error))
        return false;
    struct history_window *examples = (struct history_window *)state->examples.base;
    lay_windows(examples, dataset);
    for (size_t i = 0; i < state->windows; i++)
        row_set_toggle(&state->kept, i);
    for (size_t user = 0; user < state->histories.users; user++) {
        examples[state->windows + user] =
            (struct history_window){user, history_length(&state->histories, user)};
        if (is_held_out(dataset, user))
            row_set_toggle(dataset->use->for_training ? &state->held_out : &state->kept,
                           state->windows + user);
    }
    row_set_seal(&state->kept);
    row_set_seal(&state->held_out);
    dataset->kept = &state->kept;
    dataset->held_out = &state->held_out;

    bool owes_users = dataset->use->for_training && dataset->use->spec->fraction > 0;
    if (state->kept.count > 0)
        return !owes_users || state->held_out.count > 0 ||
               fail_key(error, dataset->use->spec->split_path.text, "fraction",
                        "holds out no user");
    error_set(error, ERROR_BAD_DATA, "no user in the column \"%s\" has enough items: %d are needed",
              json_string_value(json_object_get(state->columns, "user")), 2 + owes_users);
    if (state->histories.unknown_rows || state->histories.incomplete_rows)
        error_set_hint(error,
                       "%zu rows have an item that the model does not know, and %zu a missing cell",
                       state->histories.unknown_rows, state->histories.incomplete_rows);
    return fail_at(error, dataset->source->path.text, "user");
}

/* Opening */

static bool fit_and_read(struct dataset *dataset, const struct interaction_table *opened,
                         int version, struct error *error) {
    struct interactions *state = dataset->state;
    const bool fits = makes_fitted(dataset);
    if (!fits)
        state->fitted = json_incref((json_t *)dataset_inherited(dataset));
    else if (!make_fitted(dataset, opened, version, error))
        return false;
    if (!take_fitted(dataset, error) || !read_histories(dataset, opened, error))
        return false;
    if (fits && version > 1)
        json_object_set_new(state->fitted, "popular",
                            popularity_count(&state->histories, dataset->fields[FIELD_LABELS].ids));
    return dataset_set_fitted(dataset, state->fitted, error);
}

/* `version` is that of the `fitted` to make, if the dataset makes one. */
static bool open_as(struct dataset *dataset, int version, struct error *error) {
    const struct interactions_settings *settings = dataset->source->settings;
    struct interactions *state = dataset->state;
    const json_t *fitted = makes_fitted(dataset) ? NULL : dataset_inherited(dataset);
    const struct interaction_source source = {settings->names, fitted,
                                              (fitted ? fitted_version(fitted) : version) == 1};
    struct interaction_table opened = {0};
    bool ok = interaction_table_open(&opened, &source, dataset, error);
    state->columns = json_incref(opened.names);
    ok = ok && fit_and_read(dataset, &opened, version, error) && lay_examples(dataset, error);
    dataset->fingerprint = ok ? opened.table->fingerprint : 0;
    interaction_table_close(&opened);
    dataset->stored_dtype = DTYPE_U32;
    dataset->other_bytes = state->histories.memory.size_bytes + state->examples.size_bytes;
    dataset->loaded = true;
    return ok;
}

static void interactions_close(struct dataset *dataset) {
    struct interactions *state = dataset->state;
    histories_done(&state->histories);
    arena_done(&state->examples);
    row_set_done(&state->kept);
    row_set_done(&state->held_out);
    json_decref(state->columns);
    json_decref(state->fitted);
}

/* The first release chose columns by other rules, and its resolved specs state a vocabulary that
 * fits only its choice. Where today's choice fails and that one works, the job runs as it did. */
static bool open_as_version_1(struct dataset *dataset, const struct error *failure) {
    struct interactions *state = dataset->state;
    interactions_close(dataset);
    *state = (struct interactions){0};
    json_array_clear(dataset->warnings);
    struct error ignored;
    if (!open_as(dataset, 1, &ignored))
        return false;
    dataset_warn(dataset,
                 "the file is read as the first release read it, with \"%.150s\" for the user and "
                 "\"%.150s\" for the item, since today's reading fails with: %s",
                 json_string_value(json_object_get(state->columns, "user")),
                 json_string_value(json_object_get(state->columns, "item")), failure->message);
    return true;
}

static bool is_refusal(const struct error *error) {
    return error->code != ERROR_STOPPED && error->code != ERROR_NO_MEMORY && !error->transient;
}

static bool interactions_open(struct dataset *dataset, struct error *error) {
    if (open_as(dataset, FITTED_VERSION, error))
        return true;
    const bool may_be_version_1 =
        makes_fitted(dataset) && fitted_version(dataset_inherited(dataset)) == 1;
    return may_be_version_1 && is_refusal(error) && open_as_version_1(dataset, error);
}

/* Reading */

static bool interactions_check_classes(const struct dataset *dataset, size_t classes,
                                       struct error *error) {
    size_t items = dataset->fields[FIELD_LABELS].ids;
    return items <= classes ||
           fail_key(error, "", "model", "scores %zu items, and there are %zu", classes, items);
}

static void interactions_check_cutoff(struct dataset *dataset, size_t k) {
    const size_t items = dataset->fields[FIELD_LABELS].ids;
    if (items > k)
        return;
    const struct interactions *state = dataset->state;
    dataset_warn(dataset,
                 "\"%s\" has only %zu distinct items, and a metric counts the first %zu, so any "
                 "model hits every time; check `item`, or lower the metric's `k`",
                 json_string_value(json_object_get(state->columns, "item")), items, k);
}

static void interactions_read(const struct dataset *dataset, size_t field, const size_t *indices,
                              size_t count, const struct draw *draw, struct field_values out) {
    const struct interactions *state = dataset->state;
    for (size_t i = 0; field < ARRAY_FIELDS && i < count; i++) {
        struct history_window example =
            ((const struct history_window *)state->examples.base)[indices[i]];
        if (draw)
            example.end +=
                random_bits(random_bits(draw->stream, RANDOM_SHUFFLE), draw->first_row + i) %
                (example.slack + 1);
        bool only_last = field == FIELD_LABELS && indices[i] >= state->windows;
        size_t filled = only_last ? 1 : size_min(example.end - 1, state->length);
        const uint32_t *items = state->histories.items + state->histories.starts[example.user] +
                                example.end - filled - (field == FIELD_INPUTS);
        memcpy(out.ids, items, filled * sizeof *items);
        out.ids += filled;
        out.lengths[i] = (uint32_t)filled;
    }
}

/* The excluded items include the label, which is ranked nevertheless. */
static size_t interactions_excluded(const struct dataset *dataset, size_t index,
                                    const uint32_t **ids) {
    const struct interactions *state = dataset->state;
    size_t user = ((const struct history_window *)state->examples.base)[index].user;
    *ids = state->histories.sorted + state->histories.starts[user];
    return state->histories.distinct[user];
}

/* A user's latest window has the hashes of all of that user's training labels. */
static void hash_example(const struct dataset *dataset, size_t index,
                         const struct hash_sink *sink) {
    const struct interactions *state = dataset->state;
    const struct history_window *example =
        (const struct history_window *)state->examples.base + index;
    const bool trains = index < state->windows;
    if (trains && index + 1 < state->windows && example[1].user == example->user)
        return;
    const uint32_t *items = state->histories.items + state->histories.starts[example->user];
    for (size_t at = trains ? 1 : example->end - 1; at < example->end; at++)
        sink->take(sink->context, index,
                   random_bits(state->histories.names[example->user], items[at]));
}

static void interactions_hash(const struct dataset *dataset, const size_t *indices, size_t count,
                              const struct hash_sink *sink) {
    for (size_t i = 0; i < count; i++)
        hash_example(dataset, indices[i], sink);
}

static json_t *interactions_describe(const struct dataset *dataset) {
    const struct interactions *state = dataset->state;
    return json_pack("{s:o, s:o, s:o, s:o}", "columns", json_deep_copy(state->columns), "users",
                     json_size(state->histories.users), "items",
                     json_size(dataset->fields[FIELD_LABELS].ids), "rows_left_out",
                     json_size(state->histories.incomplete_rows + state->histories.unknown_rows));
}

static bool interactions_claims(const json_t *object) {
    return json_object_get(object, "user") || json_object_get(object, "item");
}

const struct format interactions_format = {
    .name = "interactions",
    .keys = keys,
    .reads_table = true,
    .settings_size = sizeof(struct interactions_settings),
    .state_size = sizeof(struct interactions),
    .usual_fraction = 1,
    .has_sequences = true,
    .draws = true,
    .preprocessor = &interactions_preprocessor,
    .claims = interactions_claims,
    .open = interactions_open,
    .check_classes = interactions_check_classes,
    .check_cutoff = interactions_check_cutoff,
    .read = interactions_read,
    .excluded = interactions_excluded,
    .hash = interactions_hash,
    .describe = interactions_describe,
    .close = interactions_close,
};
