/* The format `interactions`: a table of users, items and times, as sequences in which each item is
 * the label of the one before it. Short sequences are padded at the front.
 *
 * The first examples are windows to train on, some for each user. Then comes one
 * for each user, whose only label is that user's last item. */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/random.h"
#include "data/format.h"
#include "data/histories.h"
#include "data/row_set.h"
#include "data/tabular/table_spec.h"

enum {
    USER,
    ITEM,
    TIME,
    ROLES
};

enum {
    USUAL_LENGTH = 50,
    LENGTH_MAX = 1 << 16,
    ITEMS_MAX = 1 << 21,
};

struct settings {
    struct csv_settings csv; /* first, for its own keys */
    const char *names[ROLES];
    size_t length;
};

/* The first keys are in the order of the roles. */
static const struct key keys[] = {
    {"user", KEY_TEXT, offsetof(struct settings, names[USER]), "the column of users", .max = 4096},
    {"item", KEY_TEXT, offsetof(struct settings, names[ITEM]), "the column of items", .max = 4096},
    {"time", KEY_TEXT, offsetof(struct settings, names[TIME]), "the column that orders them",
     .max = 4096},
    {"length", KEY_SIZE, offsetof(struct settings, length),
     "the most items that the model sees at once", .min = 1, .max = LENGTH_MAX},
    {0},
};

/* Its labels are the user's items before `end`. A window may be moved on by up to `slack`. */
struct example {
    size_t user, end, slack;
};

struct interactions {
    struct histories histories;
    size_t length, windows;
    struct arena examples;
    struct row_set kept, held_out;
    json_t *columns; /* the name for each role */
};

/* Words are parted by anything but letters, or by a capital as in "reviewDate". */
static bool starts_word(const char *name, const char *word) {
    for (const char *at = name; (at = strcasestr(at, word)); at++)
        if (at == name || !isalpha((unsigned char)at[-1]) ||
            (islower((unsigned char)at[-1]) && isupper((unsigned char)*at)))
            return true;
    return false;
}

static bool ends_in(const char *name, const char *ending) {
    size_t length = strlen(name), tail = strlen(ending);
    return length >= tail && strcasecmp(name + length - tail, ending) == 0;
}

/* Not "sentiment", "candidate" or "item_attributes". */
static bool says_time(const char *name) {
    return starts_word(name, "time") || starts_word(name, "date") || ends_in(name, "time") ||
           ends_in(name, "timestamp") || ends_in(name, "_at") || strcasecmp(name, "ts") == 0;
}

static bool numbers_rows(const char *name) {
    return strcasecmp(name, "id") == 0 || strcasecmp(name, "index") == 0 ||
           strcmp(name, "Unnamed: 0") == 0;
}

/* By default, the first column whose name says it, and otherwise the first that is free. One
 * that seems to number the rows is the last resort. */
static bool choose_columns(json_t *chosen, const struct dataset *dataset, struct error *error) {
    const struct settings *settings = dataset->source->settings;
    const char *path = dataset->source->path.text, *names[ROLES];
    struct table *header =
        table_open(&settings->csv, path, &(struct table_request){0}, dataset->opener, error);
    if (!header)
        return false;
    memcpy(names, settings->names, sizeof names);
    for (int pass = 0; pass < 3; pass++) {
        for (size_t i = 0; i < header->column_count; i++) {
            const char *name = header->columns[i].name;
            bool taken = pass == 1 && names[USER] && numbers_rows(name);
            for (size_t role = 0; role < ROLES; role++)
                taken |= names[role] && strcasecmp(names[role], name) == 0;
            size_t role = pass                       ? (names[USER] ? ITEM : USER)
                          : says_time(name)          ? TIME
                          : strcasestr(name, "user") ? USER
                                                     : ITEM;
            if (!taken && !names[role] && (pass || role != ITEM || strcasestr(name, "item")))
                names[role] = name;
        }
    }
    for (size_t role = 0; role < ROLES; role++)
        json_object_set_new(chosen, keys[role].name, json_text(names[role]));
    table_close(header);
    return (names[USER] && names[ITEM]) ||
           fail_key(error, path, "item", "needs a column of users and one of items");
}

static struct table *open_table(const struct dataset *dataset, struct history_columns *columns,
                                struct error *error) {
    const struct settings *settings = dataset->source->settings;
    const struct interactions *state = dataset->state;
    const char *path = dataset->source->path.text;
    struct column_request wanted[ROLES];
    struct key_path places[ROLES];
    for (size_t role = 0; role < ROLES; role++) {
        places[role] = key_path("%s.%s", path, keys[role].name);
        wanted[role] = (struct column_request){
            json_string_value(json_object_get(state->columns, keys[role].name)),
            role == TIME ? CELL_INFERRED : CELL_TEXT, places[role].text};
    }
    const struct table_request request = {wanted, wanted[TIME].name ? ROLES : TIME,
                                          .stop = dataset->use->stop};
    struct table *table = table_open(&settings->csv, path, &request, dataset->opener, error);
    if (!table)
        return NULL;
    *columns = (struct history_columns){
        table_find(table, wanted[USER].name), table_find(table, wanted[ITEM].name),
        wanted[TIME].name ? table_find(table, wanted[TIME].name) : NULL};
    if (columns->user == columns->item || columns->user->type != CELL_TEXT ||
        columns->item->type != CELL_TEXT)
        error_set_key(error, path, "item", "the user, the item and the time need a column each");
    else if (columns->time && columns->time->type == CELL_TEXT)
        error_set_key(error, path, "time", "\"%s\" holds text, not dates or numbers",
                      columns->time->name);
    else
        return table;
    table_close(table);
    return NULL;
}

/* The items are those of the whole table, since a held-out one is ranked among all that exist. */
static bool fit(struct dataset *dataset, const struct table *table, const struct table_column *item,
                struct error *error) {
    const struct settings *settings = dataset->source->settings;
    struct interactions *state = dataset->state;
    const char *path = dataset->source->path.text;
    json_t **fitted = dataset->use->fitted;
    if (!*fitted && (item->word_count < 3 || item->word_count > ITEMS_MAX))
        return fail_key(error, path, "item", "\"%s\" has %zu distinct items; expected 2 to %d",
                        item->name, item->word_count - 1, ITEMS_MAX - 1);
    if (!*fitted) {
        json_t *items = json_array();
        for (size_t code = 1; code < item->word_count; code++)
            json_array_append_new(items, json_string(table_word(table, item, code)));
        *fitted = json_pack("{s:s, s:o, s:o}", "format", dataset->source->format->name, "length",
                            json_size(settings->length ? settings->length : USUAL_LENGTH), "labels",
                            items);
    }
    dataset->fitted = *fitted;
    size_t items = json_array_size(json_object_get(*fitted, "labels"));
    state->length = (size_t)json_integer_value(json_object_get(*fitted, "length"));
    if (items < 2 || items > ITEMS_MAX || state->length < 1 || state->length > LENGTH_MAX)
        return fail_key(error, path, "", "the model was not trained on interactions");
    if (settings->length && settings->length != state->length)
        return fail_key(error, path, "length", "the model was built for %zu", state->length);
    for (size_t field = 0; field < ARRAY_FIELDS; field++) {
        dataset->fields[field] = field_of(field, (struct shape){1, {state->length}});
        dataset->fields[field].ids = items;
    }
    return true;
}

static bool is_held_out(const struct dataset *dataset, size_t user) {
    const struct interactions *state = dataset->state;
    double fraction = dataset->use->for_training ? dataset->use->spec->fraction : 1;
    return history_length(&state->histories, user) >= 2 &&
           random_uniform(random_stream(dataset->seed, RANDOM_SPLIT, 0), user) < fraction;
}

/* Returns how many windows there are, and writes them unless `out` is NULL. A user has one for the
 * latest items. The earlier ones share a number that grows only with their root, since every user
 * counts the same in evaluation; each of those roams over its own part of the history. */
static size_t lay_windows(struct example *out, const struct dataset *dataset) {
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
            out[count + i] = (struct example){user, state->length + 1 + first, next - first - 1};
        }
        if (out)
            out[count + roaming] = (struct example){user, known};
        count += roaming + 1;
    }
    return count;
}

static bool lay_examples(struct dataset *dataset, struct error *error) {
    struct interactions *state = dataset->state;
    state->windows = lay_windows(NULL, dataset);
    dataset->examples = size_max(state->windows + state->histories.users, 1);
    if (!arena_init(&state->examples, dataset->examples * sizeof(struct example), "the examples",
                    error) ||
        !row_set_init(&state->kept, dataset->examples, error) ||
        !row_set_init(&state->held_out, dataset->examples, error))
        return false;
    struct example *examples = (struct example *)state->examples.base;
    lay_windows(examples, dataset);
    for (size_t i = 0; i < state->windows; i++)
        row_set_toggle(&state->kept, i);
    for (size_t user = 0; user < state->histories.users; user++) {
        examples[state->windows + user] =
            (struct example){user, history_length(&state->histories, user)};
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
    return fail_at(error, dataset->source->path.text, "user");
}

static bool interactions_open(struct dataset *dataset, struct error *error) {
    struct interactions *state = dataset->state;
    struct history_columns columns;
    struct table *table = choose_columns(state->columns = json_object(), dataset, error)
                              ? open_table(dataset, &columns, error)
                              : NULL;
    bool ok = table && fit(dataset, table, columns.item, error) &&
              histories_init(&state->histories, table, &columns,
                             json_object_get(dataset->fitted, "labels"), error) &&
              lay_examples(dataset, error);
    dataset->fingerprint = table ? table->fingerprint : 0;
    table_close(table);
    dataset->stored_dtype = DTYPE_U32;
    dataset->other_bytes = state->histories.memory.size_bytes + state->examples.size_bytes;
    dataset->loaded = true;
    return ok;
}

static bool interactions_check_classes(const struct dataset *dataset, size_t classes,
                                       struct error *error) {
    size_t items = dataset->fields[FIELD_LABELS].ids;
    return items <= classes ||
           fail_key(error, "", "model", "scores %zu items, and there are %zu", classes, items);
}

static void interactions_read(const struct dataset *dataset, size_t field, const size_t *indices,
                              size_t count, const struct draw *draw, void *out) {
    const struct interactions *state = dataset->state;
    float *ids = out;
    for (size_t i = 0; field < ARRAY_FIELDS && i < count; i++, ids += state->length) {
        struct example example = ((const struct example *)state->examples.base)[indices[i]];
        if (draw)
            example.end +=
                random_bits(random_bits(draw->stream, RANDOM_SHUFFLE), draw->first_row + i) %
                (example.slack + 1);
        bool only_last = field == FIELD_LABELS && indices[i] >= state->windows;
        size_t filled = only_last ? 1 : size_min(example.end - 1, state->length),
               padding = state->length - filled;
        const uint32_t *items = state->histories.items + state->histories.starts[example.user] +
                                example.end - filled - (field == FIELD_INPUTS);
        for (size_t at = 0; at < state->length; at++)
            ids[at] = at < padding ? NO_ID : (float)items[at - padding];
    }
}

/* The label is among them, and is ranked all the same. */
static size_t interactions_excluded(const struct dataset *dataset, size_t index,
                                    const uint32_t **ids) {
    const struct interactions *state = dataset->state;
    size_t user = ((const struct example *)state->examples.base)[index].user;
    *ids = state->histories.sorted + state->histories.starts[user];
    return state->histories.distinct[user];
}

static json_t *interactions_describe(const struct dataset *dataset) {
    const struct interactions *state = dataset->state;
    return json_pack("{s:o, s:o, s:o, s:o}", "columns", json_deep_copy(state->columns), "users",
                     json_size(state->histories.users), "items",
                     json_size(dataset->fields[FIELD_LABELS].ids), "rows_left_out",
                     json_size(state->histories.left_out));
}

static void interactions_close(struct dataset *dataset) {
    struct interactions *state = dataset->state;
    histories_done(&state->histories);
    arena_done(&state->examples);
    row_set_done(&state->kept);
    row_set_done(&state->held_out);
    json_decref(state->columns);
}

static bool interactions_claims(const json_t *object) {
    return json_object_get(object, "user") || json_object_get(object, "item");
}

const struct format interactions_format = {
    .name = "interactions",
    .keys = keys,
    .more_keys = csv_keys,
    .settings_size = sizeof(struct settings),
    .state_size = sizeof(struct interactions),
    .usual_fraction = 1,
    .claims = interactions_claims,
    .open = interactions_open,
    .check_classes = interactions_check_classes,
    .read = interactions_read,
    .excluded = interactions_excluded,
    .describe = interactions_describe,
    .close = interactions_close,
};
