/* Chooses and reads the columns of a table of interactions. Names decide first. A time column that
 * was chosen by its name is then checked against its values, and if they are not times, the table
 * is read again with the next best column. */
#include "data/interactions/interaction_table.h"

#include "base/json.h"
#include "base/text.h"
#include "data/interactions/id_spellings.h"

enum {
    TIMES_TRIED = 3,
    UNIX_SECONDS_MIN = 300000000, /* in 1979; a smaller number is not a timestamp */
};

static const char *const role_names[ROLES] = {"user", "item", "time"};

/* Version 1 stored no style, and an empty one reads as it did. */
static struct table *open_columns(const struct interaction_source *source,
                                  const struct dataset *dataset,
                                  const struct column_request *columns, size_t count,
                                  struct error *error) {
    json_t *style = source->is_version_1 ? json_object()
                                         : json_incref(json_object_get(source->fitted, "style"));
    const struct table_request request = {columns, count, .style = style,
                                          .stop = dataset->use->stop};
    struct table *table = table_open(dataset->source->table, dataset->source->path.text, &request,
                                     dataset->opener, error);
    json_decref(style);
    return table;
}

static struct column_choice given_by(const struct interaction_source *source) {
    struct column_choice choice = {0};
    memcpy(choice.names, source->given, sizeof choice.names);
    return choice;
}

/* A file to evaluate on has the model's columns, where it has columns of those names. */
static struct column_choice choose(const struct interaction_source *source,
                                   const struct dataset *dataset, const struct table *header,
                                   size_t times_rejected) {
    struct column_choice choice = given_by(source);
    const json_t *stored = json_object_get(source->fitted, "columns");
    for (size_t role = 0; !dataset->use->for_training && role < ROLES; role++) {
        const char *name = json_string_value(json_object_get(stored, role_names[role]));
        if (!choice.names[role] && name && table_find(header, name))
            choice.names[role] = name;
    }
    if (source->is_version_1)
        columns_choose_v1(&choice, header);
    else
        columns_choose(&choice, header, times_rejected);
    return choice;
}

static bool read_table(struct interaction_table *opened, const struct interaction_source *source,
                       const struct dataset *dataset, const struct column_choice *choice,
                       struct error *error) {
    const char *path = dataset->source->path.text, *const *names = choice->names;
    if (!names[ROLE_USER] || !names[ROLE_ITEM]) {
        error_set_key(error, path, "item",
                      "needs a column of users and one of items, and the table has too few");
        return fail_hint(error, "if its cells have not been told apart, give the `delimiter`");
    }
    struct column_request wanted[ROLES];
    struct key_path places[ROLES];
    for (size_t role = 0; role < ROLES; role++) {
        places[role] = key_path("%s.%s", path, role_names[role]);
        wanted[role] = (struct column_request){names[role], CELL_TEXT, places[role].text};
    }
    wanted[ROLE_TIME].type = source->is_version_1 ? CELL_INFERRED : CELL_TIME;
    wanted[ROLE_TIME].wide = !source->is_version_1;
    table_close(opened->table);
    const struct table *table = opened->table =
        open_columns(source, dataset, wanted, names[ROLE_TIME] ? ROLES : ROLE_TIME, error);
    if (!table)
        return false;
    const struct history_columns columns = opened->columns = (struct history_columns){
        table_find(table, names[ROLE_USER]), table_find(table, names[ROLE_ITEM]),
        names[ROLE_TIME] ? table_find(table, names[ROLE_TIME]) : NULL};
    return (columns.user != columns.item && columns.user->type == CELL_TEXT &&
            columns.item->type == CELL_TEXT) ||
           fail_key(error, path, "item", "the user, the item and the time need a column each");
}

static bool holds_moments(const struct table *table, const struct table_column *time) {
    if (time->type != CELL_NUMBER)
        return time->type == CELL_DATE;
    size_t moments = 0;
    for (size_t row = 0; row < table->rows; row++)
        moments += table_number(table, time, row) >= UNIX_SECONDS_MIN;
    return moments > table->rows / 2;
}

/* Returns whether the values of the time column confirm its name, and updates `certainty`. */
static bool confirm_time(const struct interaction_table *opened, enum certainty *certainty) {
    const struct table_column *time = opened->columns.time;
    if (!time)
        return true;
    if (*certainty == LIKELY)
        *certainty = holds_moments(opened->table, time) ? CERTAIN : GUESSED;
    return *certainty == UNPROVEN ? holds_moments(opened->table, time) : time->type != CELL_TEXT;
}

static bool refuse_time(const struct dataset *dataset, const char *name, struct error *error) {
    return fail_key(error, dataset->source->path.text, "time",
                    "\"%s\" holds text, not dates or numbers", name);
}

/* A column that is plainly meant as the time, and holds text, is an error unless another will do.
 */
static bool choose_and_read(struct interaction_table *opened, struct column_choice *choice,
                            const struct interaction_source *source, const struct dataset *dataset,
                            const struct table *header, struct error *error) {
    const char *meant = NULL, *rejected = NULL;
    for (size_t tries = 0; tries < TIMES_TRIED; tries++) {
        *choice = choose(source, dataset, header, tries);
        const char *time = choice->names[ROLE_TIME];
        if (rejected && (!time || time == rejected))
            break;
        if (!read_table(opened, source, dataset, choice, error))
            return false;
        if (confirm_time(opened, &choice->certainties[ROLE_TIME]))
            return true;
        rejected = time;
        meant = meant || choice->certainties[ROLE_TIME] != CERTAIN ? meant : time;
    }
    choice->names[ROLE_TIME] = NULL;
    opened->columns.time = NULL;
    return !meant || refuse_time(dataset, meant, error);
}

static void warn_of_guesses(struct dataset *dataset, const struct column_choice *choice) {
    char guesses[600] = "", keys[32] = "";
    for (size_t role = 0; role < ROLES; role++) {
        if (!choice->names[role] || choice->certainties[role] == CERTAIN)
            continue;
        text_append(guesses, sizeof guesses, "%s\"%.150s\" for the %s", *guesses ? ", " : "",
                    choice->names[role], role_names[role]);
        text_append(keys, sizeof keys, "%s`%s`", *keys ? ", " : "", role_names[role]);
    }
    if (*guesses)
        dataset_warn(dataset, "the columns' names leave it a guess to take %s; set %s to be sure",
                     guesses, keys);
    if (!choice->names[ROLE_TIME])
        dataset_warn(dataset, "no column of times was found, so each history is in the order of "
                              "the rows; `time` names one");
}

static void warn_of_version_1(struct dataset *dataset, const struct interaction_source *source,
                              const struct table *header, const struct column_choice *kept) {
    struct column_choice now = given_by(source);
    columns_choose(&now, header, 0);
    for (size_t role = 0; role < ROLES; role++)
        if (kept->names[role] && now.names[role] && now.certainties[role] == CERTAIN &&
            strcmp(kept->names[role], now.names[role]) != 0)
            dataset_warn(dataset,
                         "the model keeps \"%s\" for the %s, as it was trained; a new job would "
                         "take \"%s\", and `%s` decides",
                         kept->names[role], role_names[role], now.names[role], role_names[role]);
}

static bool merge_spellings(struct interaction_table *opened, struct error *error) {
    struct history_columns *columns = &opened->columns;
    if (!id_spellings_merge(&opened->first_users, opened->table, columns->user, error))
        return false;
    columns->first_users = (const uint32_t *)opened->first_users.base;
    return id_spellings_merge(&opened->first_items, opened->table, columns->item, error);
}

bool interaction_table_open(struct interaction_table *opened,
                            const struct interaction_source *source, struct dataset *dataset,
                            struct error *error) {
    struct table *header = open_columns(source, dataset, NULL, 0, error);
    struct column_choice choice;
    bool ok = header && choose_and_read(opened, &choice, source, dataset, header, error) &&
              (source->is_version_1 || merge_spellings(opened, error));
    if (ok) {
        opened->names = json_object();
        for (size_t role = 0; role < ROLES; role++)
            json_object_set_new(opened->names, role_names[role], json_text(choice.names[role]));
        json_array_extend(dataset->warnings, opened->table->warnings);
        warn_of_guesses(dataset, &choice);
        if (source->is_version_1)
            warn_of_version_1(dataset, source, header, &choice);
    }
    table_close(header);
    return ok;
}

void interaction_table_close(struct interaction_table *opened) {
    table_close(opened->table);
    json_decref(opened->names);
    arena_done(&opened->first_users);
    arena_done(&opened->first_items);
}
