/* Splits a table into training and held-out rows. Each method reads the table from front to back a
 * few times and sorts nothing, so that it suits a table that is larger than memory. Any thread. */
#include "data/features/split.h"

#include <stdlib.h>

#include "base/random.h"
#include "data/format.h"

size_t cell_class(const struct table *table, const struct table_column *column, size_t row) {
    if (column->type == CELL_TEXT)
        return table_code(table, column, row);
    double value = table_number(table, column, row);
    size_t index = 0;
    while (index + 1 < column->spelling_count && column->spellings[index].value < value)
        index++;
    return index;
}

/* The loop condition of a pass over the table. It is false at the end, or once a stop is
 * requested. */
static bool goes_on(const struct split *split, size_t row) {
    return row < split->kept.rows &&
           !(split->stop && atomic_load_explicit(split->stop, memory_order_relaxed));
}

static void hold_out(struct split *split, size_t row) {
    row_set_toggle(&split->kept, row);
    row_set_toggle(&split->held_out, row);
}

struct stratum {
    size_t left, wanted;
};

/* Divides the held-out rows among the classes. It rounds the running total and not each share, so
 * that the shares add up. Every class keeps at least one row for training. */
static void apportion(struct stratum *strata, size_t count, size_t rows, size_t wanted) {
    for (size_t i = 0, seen = 0, given = 0; i < count; i++) {
        if (strata[i].left == 0)
            continue;
        seen += strata[i].left;
        size_t due = (size_t)nearbyint((double)wanted * (double)seen / (double)rows);
        strata[i].wanted = size_min(due - given, strata[i].left - 1);
        given += strata[i].wanted;
    }
}

/* Stratified selection sampling: a row is held out with the probability of the rows still wanted
 * over the rows left in its class. The classes are apportioned in order of first appearance, which
 * does not depend on how they are spelled. */
static bool draw_at_random(struct split *split, const struct table *table,
                           const struct table_column *classes, size_t wanted, uint64_t stream,
                           struct error *error) {
    size_t bound = classes ? column_class_bound(classes) : 1, count = 0;
    struct arena arena;
    if (!arena_init(&arena, bound * (sizeof(struct stratum) + sizeof(size_t)), "a table's split",
                    error))
        return false;
    struct stratum *strata = (struct stratum *)arena.base;
    size_t *ranks = (size_t *)(strata + bound); /* from 1 */
    for (size_t row = 0; goes_on(split, row); row++) {
        if (!row_set_has(&split->kept, row))
            continue;
        size_t *rank = &ranks[classes ? cell_class(table, classes, row) : 0];
        *rank = *rank ? *rank : ++count;
        strata[*rank - 1].left++;
    }
    apportion(strata, count, split->kept.count, wanted);
    for (size_t row = 0; goes_on(split, row); row++) {
        if (!row_set_has(&split->kept, row))
            continue;
        struct stratum *stratum = &strata[ranks[classes ? cell_class(table, classes, row) : 0] - 1];
        if (random_bits(stream, row) % size_max(stratum->left--, 1) < stratum->wanted) {
            stratum->wanted--;
            hold_out(split, row);
        }
    }
    arena_done(&arena);
    return true;
}

uint64_t row_order_key(const struct row_order *order, size_t row) {
    if (order->column->type == CELL_TEXT)
        return random_bits(order->stream, table_code(order->table, order->column, row));
    double value = table_number(order->table, order->column, row) + 0.0;
    uint64_t bits = 0; /* a missing time is the earliest */
    if (!isnan(value)) {
        memcpy(&bits, &value, sizeof bits);
        bits = value < 0 ? ~bits : bits | (uint64_t)1 << 63;
    }
    return order->by_time ? bits : random_bits(order->stream, bits);
}

/* Finds the key of the `wanted`-th row from the end by radix selection, and holds out all later
 * rows. Rows that tie with it are held out too, unless the count is nearer to `wanted` without
 * them. */
static void draw_last(struct split *split, const struct row_order *order, size_t wanted) {
    enum {
        DIGIT_BITS = 16,
        DIGITS = 1 << DIGIT_BITS
    };
    size_t *counts = memory_new(DIGITS, sizeof *counts), after = 0, ties = 0;
    uint64_t found = 0;
    for (int shift = 64 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        memset(counts, 0, DIGITS * sizeof *counts);
        for (size_t row = 0; goes_on(split, row); row++) {
            uint64_t key = row_order_key(order, row) >> shift;
            counts[key % DIGITS] += key / DIGITS == found && row_set_has(&split->kept, row);
        }
        size_t digit = DIGITS - 1;
        while (digit > 0 && after + counts[digit] < wanted)
            after += counts[digit--];
        found = found * DIGITS + digit;
        ties = counts[digit];
    }
    free(counts);
    bool with_ties =
        after + ties < split->kept.count && (after == 0 || after + ties - wanted <= wanted - after);
    for (size_t row = 0; goes_on(split, row); row++)
        if (row_set_has(&split->kept, row) && (row_order_key(order, row) > found ||
                                               (with_ties && row_order_key(order, row) == found)))
            hold_out(split, row);
}

static bool draw(struct split *split, const struct table *table, const struct table_column *classes,
                 const struct table_spec *spec, uint64_t seed, struct error *error) {
    const char *path = spec->split_path.text,
               *by = spec->time_column ? spec->time_column : spec->group_column;
    const char *key = spec->time_column ? "time_column" : by ? "group_column" : "fraction";
    size_t rows = split->kept.count,
           wanted = (size_t)fmax(nearbyint(spec->fraction * (double)rows), 1);
    if (wanted >= rows)
        return fail_key(error, path, "fraction", "leaves none of the %zu rows to train on", rows);

    struct row_order order = {table, by ? table_find(table, by) : NULL, spec->time_column != NULL,
                              random_stream(seed, RANDOM_SPLIT, 0)};
    if (by)
        draw_last(split, &order, wanted);
    else if (!draw_at_random(split, table, classes, wanted, order.stream, error))
        return false;
    if (!check_stop(split->stop, error))
        return false;
    row_set_seal(&split->kept);
    row_set_seal(&split->held_out);
    return split->held_out.count > 0 ||
           fail_key(error, path, key, "no row can be held out: %s",
                    by ? "all have the same value there" : "each class has only one");
}

static bool check_split_column(const struct table *table, const struct table_spec *spec,
                               struct error *error) {
    const char *path = spec->split_path.text;
    const char *by = spec->time_column ? spec->time_column : spec->group_column;
    const char *key = spec->time_column ? "time_column" : "group_column";
    const struct table_column *column = by ? table_find(table, by) : NULL;
    if (by && (!column || column->type == CELL_IGNORED))
        return fail_key(error, path, key, "the table has no column \"%s\"", by);
    return !spec->time_column || column->type != CELL_TEXT ||
           fail_key(error, path, key, "\"%s\" holds text, not dates or numbers", by);
}

bool split_init(struct split *split, const struct table *table, const struct table_column *target,
                enum target_kind kind, const struct table_spec *spec, uint64_t seed,
                const atomic_bool *stop, struct error *error) {
    *split = (struct split){.stop = stop};
    if (!row_set_init(&split->kept, table->rows, error) ||
        !row_set_init(&split->held_out, table->rows, error))
        return false;
    for (size_t row = 0; goes_on(split, row); row++)
        if (kind == TARGET_LIST || !target->missing || !cell_is_missing(table, target, row))
            row_set_toggle(&split->kept, row);
    if (!check_stop(stop, error))
        return false;
    row_set_seal(&split->kept);
    if (split->kept.count == 0) {
        error_set(error, ERROR_BAD_DATA, "the column \"%s\" is empty, from %s on", target->name,
                  table_locate(table, 0).text);
        return fail_at(error, spec->path.text, "target");
    }
    const bool stratified = kind == TARGET_CLASS && column_class_bound(target);
    return check_split_column(table, spec, error) &&
           (!spec->fraction || draw(split, table, stratified ? target : NULL, spec, seed, error));
}

/* The place of a key in an open-addressed table, or else the empty one where it belongs. */
static uint64_t *find_slot(uint64_t *slots, size_t count, uint64_t key) {
    size_t at = key % count;
    while (slots[at] && slots[at] != key)
        at = (at + 1) % count;
    return &slots[at];
}

bool split_widen_to_groups(struct row_set *rows, const struct table *table,
                           const struct table_column *column, struct error *error) {
    row_set_seal(rows);
    const size_t groups =
        column->type == CELL_TEXT ? size_min(column->category_count, rows->count) : rows->count;
    const size_t count = 2 * groups + 1;
    struct arena arena;
    if (!arena_init(&arena, count * sizeof(uint64_t), "a table's groups", error))
        return false;
    uint64_t *slots = (uint64_t *)arena.base;
    const struct row_order order = {table, column};
    for (size_t row = 0; row < table->rows; row++) {
        uint64_t key = row_order_key(&order, row) | 1; /* 0 marks an empty slot */
        if (row_set_has(rows, row))
            *find_slot(slots, count, key) = key;
    }
    for (size_t row = 0; row < table->rows; row++)
        row_set_put(rows, row, *find_slot(slots, count, row_order_key(&order, row) | 1) != 0);
    arena_done(&arena);
    return true;
}

void split_done(struct split *split) {
    row_set_done(&split->kept);
    row_set_done(&split->held_out);
}
