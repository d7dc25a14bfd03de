/* Builds histories by sorting a table's rows by user, with a counting sort, and then by time. Any
 * thread. */
#include "data/interactions/histories.h"

#include <math.h>
#include <stdlib.h>

#include "data/format.h"
#include "data/interactions/id_spellings.h"

struct interaction {
    double time;
    size_t row;
};

struct history_sorter {
    const struct table *table;
    const struct history_columns *columns;
    const uint32_t *ids;
    const atomic_bool *stop;
    size_t *ends; /* of each user code's interactions */
    struct interaction *interactions;
    bool *has_unknown_item; /* for each user code */
};

static int compare_interactions(const void *left, const void *right) {
    const struct interaction *a = left, *b = right;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

static int compare_ids(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

void items_sort(uint32_t *sorted, const uint32_t *items, size_t count) {
    memcpy(sorted, items, count * sizeof *items);
    qsort(sorted, count, sizeof *sorted, compare_ids);
}

static double time_of(const struct history_sorter *sorting, size_t row) {
    return sorting->columns->time ? table_number(sorting->table, sorting->columns->time, row) : 0;
}

static uint32_t user_of(const struct history_sorter *sorting, size_t row) {
    const uint32_t code = table_code(sorting->table, sorting->columns->user, row);
    return sorting->columns->first_users ? sorting->columns->first_users[code] : code;
}

static uint32_t item_of(const struct history_sorter *sorting, size_t row) {
    return table_code(sorting->table, sorting->columns->item, row);
}

static bool is_whole(const struct history_sorter *sorting, size_t row) {
    return user_of(sorting, row) && item_of(sorting, row) && !isnan(time_of(sorting, row));
}

/* Leaves in `ends` where each user's interactions start. */
static bool count_rows(struct histories *histories, struct history_sorter *sorting,
                       struct error *error) {
    for (size_t row = 0; row < sorting->table->rows; row++) {
        if (row % STOP_CHECK_PERIOD == 0 && !check_stop(sorting->stop, error))
            return false;
        const uint32_t user = user_of(sorting, row);
        if (!is_whole(sorting, row)) {
            histories->incomplete_rows++;
        } else if (sorting->ids[item_of(sorting, row)] == UNKNOWN_ITEM) {
            histories->unknown_rows++;
            sorting->has_unknown_item[user] = true;
        } else {
            sorting->ends[user]++;
        }
    }
    for (size_t user = 0, start = 0; user < sorting->columns->user->category_count; user++) {
        const size_t count = sorting->ends[user];
        histories->users_with_unknown += sorting->has_unknown_item[user];
        sorting->ends[user] = start;
        start += count;
    }
    return true;
}

static bool place_rows(struct history_sorter *sorting, struct error *error) {
    for (size_t row = 0; row < sorting->table->rows; row++) {
        if (row % STOP_CHECK_PERIOD == 0 && !check_stop(sorting->stop, error))
            return false;
        if (is_whole(sorting, row) && sorting->ids[item_of(sorting, row)] != UNKNOWN_ITEM)
            sorting->interactions[sorting->ends[user_of(sorting, row)]++] =
                (struct interaction){time_of(sorting, row), row};
    }
    return true;
}

static void add_user(struct histories *histories, const struct history_sorter *sorting,
                     size_t code) {
    const size_t user = histories->users++, start = histories->starts[user],
                 length = sorting->ends[code] - start;
    histories->names[user] = id_hash(table_category(sorting->table, sorting->columns->user, code));
    histories->starts[user + 1] = start + length;
    qsort(sorting->interactions + start, length, sizeof(struct interaction), compare_interactions);
    for (size_t i = start; i < start + length; i++)
        histories->items[i] = sorting->ids[item_of(sorting, sorting->interactions[i].row)];

    uint32_t *ids = histories->sorted + start;
    size_t *distinct = &histories->distinct[user];
    items_sort(ids, histories->items + start, length);
    for (size_t i = 0; i < length; i++)
        if (i == 0 || ids[i] != ids[*distinct - 1])
            ids[(*distinct)++] = ids[i];
}

static bool add_users(struct histories *histories, const struct history_sorter *sorting,
                      struct error *error) {
    for (size_t code = 1; code < sorting->columns->user->category_count; code++) {
        if (!check_stop(sorting->stop, error))
            return false;
        if (sorting->ends[code] > sorting->ends[code - 1])
            add_user(histories, sorting, code);
    }
    return true;
}

bool histories_init(struct histories *histories, const struct table *table,
                    const struct history_columns *columns, const uint32_t *ids,
                    const atomic_bool *stop, struct error *error) {
    *histories = (struct histories){0};
    const size_t rows = table->rows, users = columns->user->category_count + 1;
    struct arena scratch;
    if (!arena_init(&histories->memory,
                    users * (sizeof(uint64_t) + 2 * sizeof(size_t)) + 2 * rows * sizeof(uint32_t),
                    "the users' histories", error) ||
        !arena_init(&scratch,
                    rows * sizeof(struct interaction) + users * (sizeof(size_t) + sizeof(bool)),
                    "sorting the interactions", error))
        return false;
    histories->names = (uint64_t *)histories->memory.base;
    histories->starts = (size_t *)(histories->names + users);
    histories->distinct = histories->starts + users;
    histories->items = (uint32_t *)(histories->distinct + users);
    histories->sorted = histories->items + rows;

    struct history_sorter sorting = {table, columns, ids, stop,
                                     .interactions = (struct interaction *)scratch.base};
    sorting.ends = (size_t *)(sorting.interactions + rows);
    sorting.has_unknown_item = (bool *)(sorting.ends + users);
    bool ok = count_rows(histories, &sorting, error) && place_rows(&sorting, error) &&
              add_users(histories, &sorting, error);
    arena_done(&scratch);
    return ok;
}

void histories_done(struct histories *histories) {
    arena_done(&histories->memory);
}
