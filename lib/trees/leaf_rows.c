/* A stable partition on the team. A group is cut into pieces. Each piece first parts its own rows
 * in the spare array, and once all counts are known, copies them to their places. */
#include "trees/leaf_rows.h"

#include <string.h>

enum {
    PIECE_ROWS_MIN = 4096,
    PIECES_PER_THREAD = 2,
};

struct row_piece {
    struct slice rows;
    size_t failed;
    size_t failed_to, passed_to; /* where its rows go */
};

void leaf_rows_place(struct leaf_rows *groups, size_t rows, size_t divisions, size_t threads,
                     struct arena_layout *layout) {
    groups->order = arena_place(layout, rows, sizeof(uint32_t));
    groups->spare = arena_place(layout, rows, sizeof(uint32_t));
    groups->pieces =
        arena_place(layout, divisions + PIECES_PER_THREAD * threads, sizeof *groups->pieces);
    groups->threads = threads;
}

struct dividing {
    const struct leaf_rows *groups;
    struct bin_test test;
};

/* Rows that fail fill the piece from the front, and the others from the back. Each row is written
 * to both ends, so that nothing branches on the test. */
static void part_piece(void *context, size_t index, size_t thread) {
    (void)thread;
    const struct dividing *dividing = context;
    const struct bin_test test = dividing->test;
    struct row_piece *piece = &dividing->groups->pieces[index];
    const uint32_t *restrict rows = dividing->groups->order + piece->rows.first;
    uint32_t *restrict spare = dividing->groups->spare + piece->rows.first;
    const uint8_t span = (uint8_t)(test.high - test.low);
    size_t failed = 0;
    for (size_t i = 0, left = piece->rows.count; left-- > 0; i++) {
        const uint32_t row = rows[i];
        spare[failed] = spare[failed + left] = row;
        failed += (uint8_t)(test.column[row] - test.low) > span;
    }
    piece->failed = failed;
}

static void copy_piece(void *context, size_t index, size_t thread) {
    (void)thread;
    const struct leaf_rows *groups = ((const struct dividing *)context)->groups;
    const struct row_piece piece = groups->pieces[index];
    const uint32_t *restrict spare = groups->spare + piece.rows.first;
    uint32_t *restrict passed = groups->order + piece.passed_to;
    memcpy(groups->order + piece.failed_to, spare, piece.failed * sizeof *spare);
    for (size_t i = piece.rows.count; i-- > piece.failed;)
        *passed++ = spare[i];
}

/* Settles where the pieces of one group go. Returns the end of those pieces. */
static struct row_piece *settle(struct row_piece *pieces, size_t piece_rows,
                                const struct row_division *division) {
    const struct slice rows = *division->rows;
    struct row_piece *end = pieces + size_div_up(rows.count, piece_rows);
    size_t at = rows.first;
    for (struct row_piece *piece = pieces; piece < end; at += piece++->failed)
        piece->failed_to = at;
    division->rows->count = at - rows.first;
    *division->passed = (struct slice){at, rows.first + rows.count - at};
    for (struct row_piece *piece = pieces; piece < end; piece++) {
        piece->passed_to = at;
        at += piece->rows.count - piece->failed;
    }
    return end;
}

void leaf_rows_divide(const struct leaf_rows *groups, const struct row_division *divisions,
                      size_t count, struct bin_test test, struct team *team) {
    size_t total = 0, piece_count = 0;
    for (size_t i = 0; i < count; i++)
        total += divisions[i].rows->count;
    const size_t threads = total < 2 * PIECE_ROWS_MIN ? 1 : groups->threads;
    const size_t shares = PIECES_PER_THREAD * size_max(size_min(team_size(team), threads), 1);
    const size_t piece_rows = size_max(size_div_up(total, shares), PIECE_ROWS_MIN);
    for (size_t i = 0; i < count; i++) {
        const size_t pieces = size_div_up(divisions[i].rows->count, piece_rows);
        for (size_t j = 0; j < pieces; j++)
            groups->pieces[piece_count++].rows = slice_of(*divisions[i].rows, j, pieces);
    }
    struct dividing dividing = {groups, test};
    team_run_on(team, threads, piece_count, part_piece, &dividing);
    struct row_piece *pieces = groups->pieces;
    for (size_t i = 0; i < count; i++)
        pieces = settle(pieces, piece_rows, &divisions[i]);
    team_run_on(team, threads, piece_count, copy_piece, &dividing);
}
