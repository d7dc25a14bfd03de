/* The elements are visited in the order of the storage, which is that of the axes by falling
 * stride, and each is put where row-major order wants it. Any thread. */
#include "torch/view.h"

#include <string.h>

#include "base/memory.h"

enum {
    RUN_ELEMENTS = 1024,
    ELEMENT_MAX_BYTES = 8,
};

struct axis {
    size_t count;
    size_t stride, out_stride; /* in elements */
};

/* The axes from the innermost outwards. There is at least one. */
struct view_walk {
    struct axis axes[RANK_MAX];
    size_t rank;
};

static void insert_axis(struct view_walk *walk, struct axis axis) {
    size_t at = walk->rank++;
    for (; at > 0 && walk->axes[at - 1].stride > axis.stride; at--)
        walk->axes[at] = walk->axes[at - 1];
    walk->axes[at] = axis;
}

/* Axes of one element are left out, and those that continue each other become one. */
static struct view_walk plan_walk(const struct view *view) {
    struct view_walk walk = {0};
    struct axis axis = {1, 1, 1};
    for (size_t i = view->shape.rank; i-- > 0;) {
        const size_t count = view->shape.dims[i], stride = view->strides[i];
        if (count == 1)
            continue;
        if (stride == size_mul(axis.stride, axis.count)) {
            axis.count = size_mul(axis.count, count);
            continue;
        }
        if (axis.count > 1)
            insert_axis(&walk, axis);
        axis = (struct axis){count, stride, size_mul(axis.out_stride, axis.count)};
    }
    insert_axis(&walk, axis);
    return walk;
}

size_t view_end_bytes(const struct view *view) {
    if (shape_size(&view->shape) == 0)
        return 0;
    size_t end = size_add(view->offset, 1);
    for (size_t i = 0; i < view->shape.rank; i++)
        end = size_add(end, size_mul(view->shape.dims[i] - 1, view->strides[i]));
    return size_mul(end, view->type->size_bytes);
}

bool view_overlaps(const struct view *view) {
    if (shape_size(&view->shape) == 0)
        return false;
    const struct view_walk walk = plan_walk(view);
    size_t reach = 0;
    for (const struct axis *axis = walk.axes; axis < walk.axes + walk.rank; axis++) {
        if (axis->stride > 0 && axis->stride <= reach)
            return true;
        reach = size_add(reach, size_mul(axis->count - 1, axis->stride));
    }
    return false;
}

struct view_reader {
    const struct element_type *type;
    struct cursor *cursor;
    uint64_t start; /* of the first element, in the file */
    bool swaps, converts;
    unsigned char *out;
};

static void swap_bytes(unsigned char *bytes, size_t count, size_t size) {
    for (unsigned char *element = bytes; element < bytes + count * size; element += size) {
        for (size_t i = 0; i < size / 2; i++) {
            const unsigned char byte = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = byte;
        }
    }
}

/* Reads `count` adjacent elements from `from`, and puts them `out_stride` apart from `to` on. */
static bool read_run(const struct view_reader *reader, size_t from, size_t count, size_t to,
                     size_t out_stride, struct error *error) {
    unsigned char stored[RUN_ELEMENTS * ELEMENT_MAX_BYTES];
    float floats[RUN_ELEMENTS];
    const size_t size = reader->type->size_bytes;
    reader->cursor->position = reader->start + from * size;
    if (!cursor_read(reader->cursor, stored, count * size, error))
        return false;
    if (reader->swaps)
        swap_bytes(stored, count, size);
    if (reader->converts)
        dtype_to_float(floats, stored, reader->type->dtype, count);

    const unsigned char *values = reader->converts ? (unsigned char *)floats : stored;
    const size_t out_size = reader->converts ? sizeof *floats : size;
    if (out_stride == 1)
        memcpy(reader->out + to * out_size, values, count * out_size);
    else
        for (size_t i = 0; i < count; i++)
            memcpy(reader->out + (to + i * out_stride) * out_size, values + i * out_size, out_size);
    return true;
}

/* A line is all the elements along the innermost axis. */
static bool read_line(const struct view_reader *reader, const struct view_walk *walk, size_t line,
                      struct error *error) {
    size_t from = 0, to = 0;
    for (const struct axis *axis = walk->axes + 1; axis < walk->axes + walk->rank; axis++) {
        from += line % axis->count * axis->stride;
        to += line % axis->count * axis->out_stride;
        line /= axis->count;
    }
    const struct axis *inner = walk->axes;
    const size_t step = inner->stride == 1 ? RUN_ELEMENTS : 1;
    for (size_t i = 0; i < inner->count; i += step)
        if (!read_run(reader, from + i * inner->stride, size_min(step, inner->count - i),
                      to + i * inner->out_stride, inner->out_stride, error))
            return false;
    return true;
}

bool view_read(const struct view *view, struct view_place place, struct cursor *cursor, void *out,
               bool as_floats, struct error *error) {
    const size_t count = shape_size(&view->shape), size = view->type->size_bytes;
    if (count == 0)
        return true;
    const struct view_walk walk = plan_walk(view);
    const struct view_reader reader = {view->type,
                                       cursor,
                                       place.storage_offset + view->offset * size,
                                       place.big_endian,
                                       as_floats && view->type->dtype != DTYPE_F32,
                                       out};
    const struct byte_source *source = cursor->source;
    if (walk.rank == 1 && walk.axes->stride == 1 && !reader.swaps && !reader.converts)
        return source->read_at(source->context, out, count * size, reader.start, error);

    bool ok = cursor_select(cursor, place.storage_offset, view_end_bytes(view), error);
    for (size_t line = 0; ok && line < count / walk.axes->count; line++)
        ok = read_line(&reader, &walk, line, error);
    return ok;
}
