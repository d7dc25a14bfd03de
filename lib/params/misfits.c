/* Listing misfits side by side. Any thread. */
#include "params/misfits.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    COLUMN_MAX = 48,  /* a wider cell pushes its neighbour to the right */
    SPARE_BYTES = 64, /* of the message, for the count of the rest and the spec's key */
};

struct misfit_side {
    char *name; /* NULL if this side has nothing */
    struct shape shape;
};

struct misfit {
    struct misfit_side theirs, ours;
};

static struct misfit_side new_side(const char *name, const struct shape *shape) {
    return name ? (struct misfit_side){text_new("%s", name), *shape} : (struct misfit_side){0};
}

void misfits_add(struct misfits *misfits, const char *their_name, const struct shape *their_shape,
                 const char *our_name, const struct shape *our_shape) {
    misfits->items = memory_grow(misfits->items, misfits->count, sizeof *misfits->items);
    misfits->items[misfits->count++] =
        (struct misfit){new_side(their_name, their_shape), new_side(our_name, our_shape)};
}

/* Moves the only side of `other` to `line`, if that lacks it and has the same shape opposite. */
static bool join(struct misfit *line, const struct misfit *other) {
    if (!line->theirs.name && !other->ours.name &&
        shape_equal(&line->ours.shape, &other->theirs.shape))
        line->theirs = other->theirs;
    else if (!line->ours.name && !other->theirs.name &&
             shape_equal(&line->theirs.shape, &other->ours.shape))
        line->ours = other->ours;
    else
        return false;
    return true;
}

static void pair_like_shapes(struct misfits *misfits) {
    size_t lines = 0;
    for (size_t i = 0; i < misfits->count; i++) {
        size_t line = 0;
        while (line < lines && !join(&misfits->items[line], &misfits->items[i]))
            line++;
        if (line == lines)
            misfits->items[lines++] = misfits->items[i];
    }
    misfits->count = lines;
}

struct misfit_cell {
    char text[160];
};

static struct misfit_cell cell_of(const struct misfit_side *side) {
    struct misfit_cell cell = {"-"};
    if (side->name)
        text_format(cell.text, sizeof cell.text, "%.110s %s", side->name,
                    shape_text(&side->shape).text);
    return cell;
}

/* Adds all of the line or nothing. */
static bool add_line(struct error *error, size_t width, const char *left, const char *right) {
    const size_t length = strlen(error->message);
    if (text_append(error->message, sizeof error->message - SPARE_BYTES, "\n  %-*s  %s", (int)width,
                    left, right))
        return true;
    error->message[length] = '\0';
    return false;
}

static void describe(const struct misfits *misfits, const char *file_name, struct error *error) {
    static const char left_heading[] = "in the file";
    const struct misfit *items = misfits->items;
    size_t width = strlen(left_heading), shown = 0;
    for (size_t i = 0; i < misfits->count; i++)
        width = size_max(width, size_min(strlen(cell_of(&items[i].theirs).text), COLUMN_MAX));

    error_set(error, ERROR_CONFLICT, "%.200s does not fit the model:", file_name);
    add_line(error, width, left_heading, "in the model");
    while (shown < misfits->count && add_line(error, width, cell_of(&items[shown].theirs).text,
                                              cell_of(&items[shown].ours).text))
        shown++;
    if (shown < misfits->count)
        text_append(error->message, sizeof error->message, "\n  and %zu more",
                    misfits->count - shown);
}

bool misfits_check(struct misfits *misfits, const char *file_name, struct error *error) {
    if (misfits->count == 0)
        return true;
    pair_like_shapes(misfits);
    describe(misfits, file_name, error);
    for (size_t i = 0; i < misfits->count; i++) {
        free(misfits->items[i].theirs.name);
        free(misfits->items[i].ours.name);
    }
    free(misfits->items);
    *misfits = (struct misfits){0};
    return false;
}
