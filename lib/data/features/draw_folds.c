/* The rows are sorted by a key, and then dealt out in turn or cut into runs. Any thread. */
#include "data/features/draw_folds.h"

#include <stdlib.h>
#include <string.h>

#include "base/folds.h"
#include "base/random.h"

enum {
    SINGLE_FOLD_PARTS = 10 /* a single fold holds out one of so many */
};

struct keyed_row {
    uint64_t key;
    size_t row;
};

static int compare_keys(const void *left, const void *right) {
    const struct keyed_row *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->row > b->row) - (a->row < b->row);
}

/* Without a column, a key starts with the first row of its class, which does not depend on how the
 * classes are spelled. */
static bool list_rows(struct keyed_row *keyed, const struct row_set *rows,
                      const struct row_order *order, const struct encoding *classes,
                      struct error *error) {
    enum {
        RANDOM_BITS = 28
    };
    struct arena arena;
    const size_t class_count = classes ? encoder_classes(encoding_encoder(classes)) : 1;
    if (!arena_init(&arena, class_count * sizeof(uint64_t), "a table's folds", error))
        return false;
    uint64_t *firsts = (uint64_t *)arena.base; /* from 1 */
    for (size_t row = 0; row < rows->rows; row++) {
        if (!row_set_has(rows, row))
            continue;
        uint64_t *first = &firsts[classes ? (size_t)encoding_label(classes, row) : 0];
        *first = *first ? *first : row + 1;
        const uint64_t shuffled = random_bits(order->stream, row) >> (64 - RANDOM_BITS);
        *keyed++ = (struct keyed_row){
            order->column ? row_order_key(order, row) : *first << RANDOM_BITS | shuffled, row};
    }
    arena_done(&arena);
    return true;
}

static size_t deal(uint8_t *folds, size_t count, const struct keyed_row *keyed, size_t rows) {
    const size_t parts = count == 1 ? size_min(SINGLE_FOLD_PARTS, rows) : count;
    for (size_t i = 0; i < rows; i++)
        folds[keyed[i].row] = i % parts < count ? (uint8_t)(i % parts) : NO_FOLD;
    return rows;
}

/* Cuts folds off the end, each as near to its share as whole runs allow. Returns the runs. */
static size_t cut(uint8_t *folds, size_t count, const struct keyed_row *keyed, size_t rows,
                  bool leaves_rest) {
    size_t runs = 0;
    for (size_t i = 0; i < rows; i++)
        runs += i == 0 || keyed[i].key != keyed[i - 1].key;
    const size_t rest = !leaves_rest ? 0 : count == 1 ? rows - rows / SINGLE_FOLD_PARTS : rows / 2;
    size_t end = rows, runs_left = runs;
    for (size_t fold = count; fold-- > 0 && runs >= count + leaves_rest;) {
        const size_t target = end - (end - size_min(rest, end)) / (fold + 1), top = end;
        while (runs_left > fold + leaves_rest) {
            size_t begin = end - 1;
            while (begin > 0 && keyed[begin - 1].key == keyed[begin].key)
                begin--;
            if (end < top && begin + end < 2 * target)
                break;
            for (; end > begin; end--)
                folds[keyed[end - 1].row] = (uint8_t)fold;
            runs_left--;
        }
    }
    return runs;
}

bool draw_folds(uint8_t *folds, size_t count, const struct row_set *rows,
                const struct row_order *order, const struct encoding *classes,
                struct error *error) {
    /* The second half stands for the copy that glibc's qsort allocates, and is never touched. */
    struct arena arena;
    if (!arena_init(&arena, size_mul(rows->count, 2 * sizeof(struct keyed_row)), "a table's folds",
                    error))
        return false;
    struct keyed_row *keyed = (struct keyed_row *)arena.base;
    const bool leaves_rest = order->by_time || count == 1;
    size_t parts = 0;
    memset(folds, NO_FOLD, rows->rows);
    const bool ok = list_rows(keyed, rows, order, classes, error);
    if (ok) {
        qsort(keyed, rows->count, sizeof *keyed, compare_keys);
        parts = order->column ? cut(folds, count, keyed, rows->count, leaves_rest)
                              : deal(folds, count, keyed, rows->count);
    }
    arena_done(&arena);
    if (!ok || parts >= count + leaves_rest)
        return ok;
    if (!order->column)
        return fail(error, ERROR_BAD_SPEC, "needs %zu rows, and the table has %zu",
                    count + leaves_rest, parts);
    error_set(error, ERROR_BAD_SPEC, "needs %zu distinct values in \"%s\", which has %zu",
              count + leaves_rest, order->column->name, parts);
    return fail_hint(error, "give fewer folds, or split by a column with more values");
}
