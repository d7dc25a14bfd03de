/* Sorting a table's rows by user and time. Any thread. */
#include "data/histories.h"

#include <math.h>
#include <stdlib.h>

#include "base/json.h"

struct meeting {
    uint32_t user, item;
    double time;
    size_t row;
};

static int compare_meetings(const void *left, const void *right) {
    const struct meeting *a = left, *b = right;
    if (a->user != b->user)
        return a->user < b->user ? -1 : 1;
    if (a->time != b->time)
        return a->time < b->time ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

static int compare_ids(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

/* `ids` has room for each of the item column's words. Returns how many rows are usable. */
static size_t list_meetings(struct meeting *meetings, uint32_t *ids, const struct table *table,
                            const struct history_columns *columns, const json_t *vocabulary) {
    json_t *index = json_index(vocabulary);
    for (size_t code = 0; code < columns->item->word_count; code++) {
        const json_t *id =
            code ? json_object_get(index, table_word(table, columns->item, code)) : NULL;
        ids[code] = id ? (uint32_t)json_integer_value(id) : UINT32_MAX;
    }
    json_decref(index);
    size_t count = 0;
    for (size_t row = 0; row < table->rows; row++) {
        struct meeting meeting = {table_code(table, columns->user, row),
                                  ids[table_code(table, columns->item, row)],
                                  columns->time ? table_number(table, columns->time, row) : 0, row};
        if (meeting.user && meeting.item != UINT32_MAX && !isnan(meeting.time))
            meetings[count++] = meeting;
    }
    return count;
}

static void gather(struct histories *histories, const struct meeting *meetings, size_t count) {
    for (size_t i = 0; i < count; i++) {
        histories->users += i == 0 || meetings[i].user != meetings[i - 1].user;
        histories->starts[histories->users] = i + 1;
        histories->items[i] = histories->sorted[i] = meetings[i].item;
    }
    for (size_t user = 0; user < histories->users; user++) {
        uint32_t *ids = histories->sorted + histories->starts[user];
        size_t length = history_length(histories, user), *distinct = &histories->distinct[user];
        qsort(ids, length, sizeof *ids, compare_ids);
        for (size_t i = 0; i < length; i++)
            if (i == 0 || ids[i] != ids[*distinct - 1])
                ids[(*distinct)++] = ids[i];
    }
}

bool histories_init(struct histories *histories, const struct table *table,
                    const struct history_columns *columns, const json_t *vocabulary,
                    struct error *error) {
    *histories = (struct histories){0};
    size_t rows = table->rows, starts = columns->user->word_count + 1;
    struct arena scratch;
    if (!arena_init(&histories->memory, 2 * starts * sizeof(size_t) + 2 * rows * sizeof(uint32_t),
                    "the users' histories", error) ||
        !arena_init(&scratch,
                    rows * sizeof(struct meeting) + columns->item->word_count * sizeof(uint32_t),
                    "sorting the interactions", error))
        return false;
    histories->starts = (size_t *)histories->memory.base;
    histories->distinct = histories->starts + starts;
    histories->items = (uint32_t *)(histories->distinct + starts);
    histories->sorted = histories->items + rows;

    struct meeting *meetings = (struct meeting *)scratch.base;
    size_t count =
        list_meetings(meetings, (uint32_t *)(meetings + rows), table, columns, vocabulary);
    qsort(meetings, count, sizeof *meetings, compare_meetings);
    gather(histories, meetings, count);
    histories->left_out = rows - count;
    arena_done(&scratch);
    return true;
}

void histories_done(struct histories *histories) {
    arena_done(&histories->memory);
}
