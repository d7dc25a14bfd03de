/* Looks ids up in a table of vectors.
 *
 * Each place for an id in an example is a cell. The outputs are bags, as in PyTorch's EmbeddingBag:
 * each is the mean of the rows that some adjacent cells name. A column of tabular data has one bag
 * of all its slots. An array of tokens counts as a single column, with a bag for each cell. Each
 * column has its own section of the table.
 *
 * The forward pass runs by rows and saves what each cell looked up. The backward pass is
 * tiled by weights. A column's ids are cut into blocks, which go to its tiles in turn, so that the
 * frequent ids at the start of a vocabulary do not all fall to one. A tile picks out its cells,
 * sorts them, and sums each row's gradient in batch order, so no bit depends on how many tiles
 * there are.
 *
 * A table that an unembedding borrows has a whole gradient anyway, and the backward pass adds to
 * that: by rows if each shard has one, and otherwise in the same tiles. */
#include "nn/layers/embedding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "nn/layer.h"

enum {
    BLOCK_FLOATS = 2048, /* of gradient, handed to the sink at once */
    /* Work is counted in floats moved. These are the least that is worth a tile, the cost of
     * reaching a row, and the least that a tile should do for each cell that it scans. */
    TILE_FLOATS = 32768,
    ROW_FLOATS = 48,
    SCAN_FLOATS = 16,
    PARTS_MAX = 32,
    DIGIT_BITS_MAX = 10,
    LOOKUPS_AT_ONCE = 256,
    MISS_FLOPS = 200, /* what could be done while a row comes from memory */
};

struct table_section {
    size_t ids, cells;
    bool pooled; /* its cells make one bag, not one each */
    /* Where it starts: in the input, among the layer's own cells and bags, and in the table. */
    size_t first_input, first_cell, first_bag, first_row;
};

struct embedding {
    size_t width, vocabulary;
    bool sparse;
    double deviation, unknown_rate;
    json_t *names;

    struct table_section *columns;
    size_t column_count;
    size_t cells, bags, rows; /* of all columns */
    unsigned block_bits;
};

/* What the forward pass saves for a cell: its id, and its weight in its bag, which is 0 if the cell
 * is empty. */
struct lookup {
    uint32_t id;
    float share;
};

#define AT(member) offsetof(struct embedding, member)

static const struct key keys[] = {
    {"width", KEY_SIZE, AT(width), "the number of values for each id", .required = true, .min = 1,
     .max = 1 << 16},
    {"vocabulary", KEY_SIZE, AT(vocabulary), "the number of ids", .min = 1, .max = IDS_MAX},
    {"columns", KEY_LIST, AT(names), "the table's columns that it looks up", .min = 1,
     .max = 1 << 16},
    {"sparse", KEY_BOOL, AT(sparse), "whether a step updates only the rows that it looks up",
     .fallback = "false"},
    {"deviation", KEY_NUMBER, AT(deviation), "the standard deviation of the first values",
     .max = 1e30},
    {"unknown_rate", KEY_NUMBER, AT(unknown_rate), "the share of ids that training replaces by 0",
     .fallback = "0.0", .max = 1},
    {0},
};

static bool complete(struct node *node, json_t *object, struct error *error) {
    (void)error;
    struct embedding *embedding = node->state;
    if (json_is_number(json_object_get(object, "deviation")))
        return true;
    embedding->deviation = 1 / sqrt((double)embedding->width);
    json_object_set_new(object, "deviation", json_real(embedding->deviation));
    return true;
}

static void release(struct node *node) {
    free(((struct embedding *)node->state)->columns);
}

static void add_column(struct embedding *embedding, struct table_section column) {
    column.first_cell = embedding->cells;
    column.first_bag = embedding->bags;
    column.first_row = embedding->rows;
    embedding->cells += column.cells;
    embedding->bags += column.pooled ? 1 : column.cells;
    embedding->rows += column.ids;
    embedding->columns = memory_grow(embedding->columns, embedding->column_count, sizeof column);
    embedding->columns[embedding->column_count++] = column;
}

static bool refuse_name(const struct node *node, const char *name, struct error *error) {
    const struct field *field = node->inputs[0]->field;
    char known[256] = "";
    for (size_t i = 0; i < field->column_count; i++)
        if (i == 0 || strcmp(field->columns[i].name, field->columns[i - 1].name) != 0)
            text_append(known, sizeof known, "%s\"%s\"", i ? ", " : "", field->columns[i].name);
    return fail_key(error, node->path.text, "columns",
                    "no column with ids is named \"%s\"; there are %s", name, known);
}

static bool check_names(const struct node *node, struct error *error) {
    const struct embedding *embedding = node->state;
    const struct field *field = node->inputs[0]->field;
    for (size_t i = 0; i < json_array_size(embedding->names); i++) {
        const char *name = json_string_value(json_array_get(embedding->names, i));
        if (!name)
            return fail_key(error, node->path.text, "columns", "expected a list of column names");
        size_t at = 0;
        while (at < field->column_count && strcasecmp(field->columns[at].name, name) != 0)
            at++;
        if (at == field->column_count)
            return refuse_name(node, name, error);
    }
    return true;
}

/* Whether the layer looks up this column. The table has the rows of those columns one after
 * another, in the order of the field. */
static bool selects(const struct node *node, const struct id_column *column) {
    const json_t *names = ((const struct embedding *)node->state)->names;
    for (size_t i = 0; i < json_array_size(names); i++)
        if (strcasecmp(json_string_value(json_array_get(names, i)), column->name) == 0)
            return true;
    return !names;
}

static bool take_categories(struct node *node, struct error *error) {
    struct embedding *embedding = node->state;
    const struct field *field = node->inputs[0]->field;
    if (embedding->vocabulary)
        return fail_key(error, node->path.text, "vocabulary",
                        "is not for \"categories\", whose ids the table's columns count");
    if (!check_names(node, error))
        return false;
    for (size_t i = 0, input = 0; i < field->column_count; input += field->columns[i++].slots) {
        const struct id_column *column = &field->columns[i];
        if (selects(node, column))
            add_column(embedding, (struct table_section){column->ids, column->slots,
                                                         column->slots > 1, input});
    }
    node->shape = (struct shape){1, {embedding->bags * embedding->width}};
    return true;
}

static bool take_tokens(struct node *node, struct error *error) {
    struct embedding *embedding = node->state;
    const size_t ids = node->inputs[0]->field->ids;
    if (!embedding->vocabulary)
        embedding->vocabulary = ids;
    if (embedding->vocabulary < ids)
        return fail_key(error, node->path.text, "vocabulary", "is %zu, but the data has %zu ids",
                        embedding->vocabulary, ids);
    if (embedding->names || !embedding->vocabulary) {
        error_set_key(error, node->path.text, embedding->names ? "columns" : "vocabulary",
                      "is %s an embedding of \"inputs\"",
                      embedding->names ? "not for" : "required for");
        return fail_hint(error, "to look up a table's columns, give it \"inputs\": \"categories\"");
    }
    node->shape = node->inputs[0]->shape;
    if (node->shape.rank == RANK_MAX)
        return fail_key(error, node->path.text, "inputs", "has %d axes, and no room for one more",
                        RANK_MAX);
    add_column(embedding, (struct table_section){embedding->vocabulary, node_size(node)});
    node->shape.dims[node->shape.rank++] = embedding->width;
    node->vocabulary = embedding->vocabulary;
    return true;
}

static size_t block_rows(const struct embedding *embedding) {
    return (size_t)1 << embedding->block_bits;
}

static size_t block_bytes(const struct embedding *embedding) {
    return size_round_up(block_rows(embedding) * embedding->width * sizeof(float), CACHE_LINE);
}

static size_t examples_at_once(const struct embedding *embedding) {
    return size_div_up(LOOKUPS_AT_ONCE, embedding->cells);
}

/* A backward tile's scratch starts with a block of gradients and their rows; its terms follow. */
static size_t terms_offset(const struct embedding *embedding) {
    return block_bytes(embedding) + block_rows(embedding) * sizeof(size_t);
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    struct embedding *embedding = node->state;
    const struct node *input = node->inputs[0];
    if (!input->field)
        return fail_key(error, node->path.text, "inputs",
                        "embedding reads ids from \"inputs\" or \"categories\", not from \"%s\"",
                        input->name);
    if (!(input->field->columns ? take_categories : take_tokens)(node, error))
        return false;
    struct param *table =
        node_add_param(node, params, "embedding",
                       (struct shape){2, {embedding->rows, embedding->width}}, INIT_NORMAL);
    table->deviation = embedding->deviation;
    table->lookups = embedding->cells;
    table->sparse = embedding->sparse;
    table->may_be_narrow = node->vocabulary > 0;

    while (2 * block_rows(embedding) * embedding->width <= BLOCK_FLOATS)
        embedding->block_bits++;
    node->id_inputs = 1;
    return true;
}

/* Leaving out a position would change which rows of a sparse table are updated. */
static unsigned sequence_use(const struct node *node) {
    return node->vocabulary && !node->params[0]->sparse ? PACKS_ROWS : 0;
}

static bool varies(const struct node *node) {
    return ((const struct embedding *)node->state)->unknown_rate > 0;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct embedding *embedding = node->state;
    size_t terms_bytes = examples_at_once(embedding) * embedding->cells * sizeof(struct row_term);
    schedule->flops = (double)embedding->cells * (2.0 * (double)embedding->width + MISS_FLOPS);
    schedule->saved_bytes = embedding->cells * sizeof(struct lookup);
    schedule->scratch_bytes =
        size_max(terms_bytes + schedule->saved_bytes, terms_offset(embedding));
    if (node->lent_params && !schedule->wide)
        return;

    size_t longest = 0;
    for (size_t i = 0; i < embedding->column_count; i++)
        longest = size_max(longest, embedding->columns[i].cells);
    schedule->tilings[PASS_BACKWARD] = (struct tiling){{"by weights"}};
    schedule->whole_gradients = node->lent_params;
    schedule->streamed_gradients = !node->lent_params;
    schedule->tile_scratch_row_bytes = 2 * longest * sizeof(struct row_term);
}

static float share_of(const int32_t *x, size_t cells) {
    size_t filled = 0;
    for (size_t i = 0; i < cells; i++)
        filled += x[i] != NO_ID;
    return 1 / (float)size_max(filled, 1);
}

/* Notes what an example's cells look up. Which ids `unknown_rate` replaces by 0 follows from
 * `stream` and their place in the input, so that every layer draws the same ones. An id that is out
 * of range becomes 0 too. */
static void look_up(struct lookup *restrict lookups, const struct embedding *embedding,
                    const int32_t *x, float rate, uint64_t stream) {
    for (size_t c = 0; c < embedding->column_count; c++) {
        const struct table_section column = embedding->columns[c];
        float share = column.pooled ? share_of(x + column.first_input, column.cells) : 1;
        for (size_t i = column.first_input; i < column.first_input + column.cells; i++) {
            bool known = x[i] >= 0 && (size_t)x[i] < column.ids &&
                         !(rate > 0 && random_uniform(stream, i) < rate);
            *lookups++ = (struct lookup){known ? (uint32_t)x[i] : 0, x[i] == NO_ID ? 0 : share};
        }
    }
}

/* The first bag in y of the call's row number `row`. */
static size_t bags_before(const struct embedding *embedding, const struct call *call, size_t row) {
    return call->packing.starts ? packing_count(&call->packing, call->first_row, row)
                                : row * embedding->bags;
}

/* Moves the lookups of the row's packed positions to its front, and empties the other cells. */
static void pack_lookups(struct lookup *lookups, const struct embedding *embedding,
                         const struct call *call, size_t row) {
    const size_t first = bags_before(embedding, call, row);
    const size_t count = bags_before(embedding, call, row + 1) - first;
    const size_t first_place = (call->first_row + row) * embedding->cells;
    for (size_t i = 0; i < count; i++)
        lookups[i] = lookups[call_place(call, first + i) - first_place];
    memset(lookups + count, 0, (embedding->cells - count) * sizeof *lookups);
}

/* Appends an example's terms, which go from a row of the table to a bag. Returns their end. */
static struct row_term *list_terms(struct row_term *restrict terms,
                                   const struct embedding *embedding, const struct lookup *lookup,
                                   size_t first_bag) {
    for (size_t c = 0; c < embedding->column_count; c++) {
        const struct table_section column = embedding->columns[c];
        size_t bag = first_bag + column.first_bag;
        for (size_t i = 0; i < column.cells; i++, lookup++, bag += !column.pooled) {
            *terms = (struct row_term){column.first_row + lookup->id, (uint32_t)bag, lookup->share};
            terms += lookup->share > 0;
        }
    }
    return terms;
}

size_t embedding_cells(const struct node *node) {
    return ((const struct embedding *)node->state)->cells;
}

size_t embedding_scratch_bytes(const struct node *node) {
    return embedding_cells(node) * sizeof(struct lookup);
}

/* The random stream of a batch's row. */
static uint64_t stream_of(const struct batch *batch, size_t row) {
    return random_bits(random_bits(batch->random, 0), batch->first_row + row);
}

struct row_term *embedding_list_terms(struct row_term *terms, const struct node *node,
                                      const struct batch *batch, bool training, size_t row,
                                      const int32_t *ids, size_t first_bag, void *scratch) {
    const struct embedding *embedding = node->state;
    look_up(scratch, embedding, ids, training ? (float)embedding->unknown_rate : 0,
            stream_of(batch, row));
    return list_terms(terms, embedding, scratch, first_bag);
}

/* Only a table of tokens can be narrow, and each of its bags has one term. */
void embedding_look_up(float *y, const struct node *node, const struct kernels *kernels,
                       const struct row_term *terms, size_t count) {
    const struct param *table = node->params[0];
    const size_t width = shape_last(&table->shape);
    if (!table->is_narrow)
        kernels->add_rows(y, table->value, terms, count, width);
    for (size_t i = 0; table->is_narrow && i < count; i++)
        kernels->widen(y + terms[i].to * width, table->halves.bits + terms[i].from * width, width,
                       table->halves.format);
}

static void forward(const struct node *node, const struct call *call) {
    const struct embedding *embedding = node->state;
    const size_t inputs = node_size(node->inputs[0]), width = embedding->width;
    const size_t at_once = examples_at_once(embedding);
    const float rate = call->training ? (float)embedding->unknown_rate : 0;
    struct row_term *terms = call->scratch;
    struct lookup *spare = (struct lookup *)(terms + at_once * embedding->cells);
    for (size_t first = 0; first < call->rows; first += at_once) {
        size_t rows = size_min(at_once, call->rows - first);
        const size_t first_bag = bags_before(embedding, call, first);
        struct row_term *end = terms;
        for (size_t row = first; row < first + rows; row++) {
            struct lookup *lookups =
                call->saved ? (struct lookup *)call->saved + row * embedding->cells : spare;
            look_up(lookups, embedding, call_ids(call, 0) + row * inputs, rate,
                    stream_of(call->batch, call->first_row + row));
            if (call->packing.starts)
                pack_lookups(lookups, embedding, call, row);
            end =
                list_terms(end, embedding, lookups, bags_before(embedding, call, row) - first_bag);
        }
        const size_t bags = bags_before(embedding, call, first + rows) - first_bag;
        float *y = memset(call->y + first_bag * width, 0, bags * width * sizeof(float));
        embedding_look_up(y, node, call->kernels, terms, (size_t)(end - terms));
    }
}

/* How many tiles a column is worth: a power of two. Each of them has to scan all of its cells. */
static size_t count_parts(const struct embedding *embedding, const struct table_section *column,
                          size_t rows) {
    double cells = (double)rows * (double)column->cells, width = (double)embedding->width;
    double work =
        cells * (width + ROW_FLOATS) + (embedding->sparse ? 0 : (double)column->ids * width);
    double worth = fmin(work / fmax(TILE_FLOATS, cells * SCAN_FLOATS), PARTS_MAX);
    size_t parts = 1;
    while (2.0 * (double)parts <= worth && parts << embedding->block_bits < column->ids)
        parts *= 2;
    return parts;
}

static size_t tiles(const struct node *node, enum pass pass, const struct call *call) {
    (void)pass;
    const struct embedding *embedding = node->state;
    size_t most = 1;
    for (size_t i = 0; i < embedding->column_count; i++)
        most = size_max(most, count_parts(embedding, &embedding->columns[i], call->rows));
    return most * embedding->column_count;
}

/* A backward tile. Its terms go from a bag of dy to an id. */
struct backward_tile {
    const struct node *node;
    const struct call *call;
    const struct table_section *column;
    size_t index, parts;
    struct row_term *terms, *spare;
    size_t count;
    size_t place; /* how many of the batch's cells belong to earlier columns and parts */
};

static void pick_terms(struct backward_tile *part) {
    const struct embedding embedding = *(const struct embedding *)part->node->state;
    const struct table_section column = *part->column;
    const struct lookup *lookups = part->call->saved;
    const size_t rows = part->call->rows, mask = part->parts - 1, own = part->index;
    struct row_term *end = part->terms;
    size_t earlier = rows * column.first_cell;
    for (size_t row = 0; row < rows; row++) {
        const struct lookup *lookup = lookups + row * embedding.cells + column.first_cell;
        size_t bag = bags_before(&embedding, part->call, row) + column.first_bag;
        for (size_t i = 0; i < column.cells; i++, lookup++, bag += !column.pooled) {
            size_t owner = lookup->id >> embedding.block_bits & mask;
            bool taken = (owner == own) & (lookup->share > 0);
            earlier += owner < own;
            *end = (struct row_term){bag, lookup->id, lookup->share};
            end += taken;
        }
    }
    part->count = (size_t)(end - part->terms);
    part->place = earlier;
}

/* A radix sort. */
struct row_term *row_terms_sort(struct row_term *terms, struct row_term *spare, size_t count,
                                unsigned low, size_t bound) {
    unsigned high = low;
    while ((bound - 1) >> high)
        high++;
    for (size_t passes = size_div_up(high - low, DIGIT_BITS_MAX); passes > 0; passes--) {
        unsigned bits = (unsigned)size_div_up(high - low, passes);
        size_t digits = (size_t)1 << bits, starts[1 << DIGIT_BITS_MAX];
        struct row_term *from = terms, *to = spare;
        const struct row_term *end = from + count;
        memset(starts, 0, digits * sizeof *starts);
        for (const struct row_term *term = from; term < end; term++)
            starts[term->to >> low & (digits - 1)]++;
        for (size_t digit = 0, start = 0; digit < digits; digit++) {
            size_t size = starts[digit];
            starts[digit] = start;
            start += size;
        }
        for (const struct row_term *term = from; term < end; term++)
            to[starts[term->to >> low & (digits - 1)]++] = *term;
        terms = to;
        spare = from;
        low += bits;
    }
    return terms;
}

static void sort_terms(struct backward_tile *part, unsigned low) {
    part->terms = row_terms_sort(part->terms, part->spare, part->count, low, part->column->ids);
}

/* Sums terms `first` to `end`, which go to `rows` rows from 0, at the start of the scratch. */
static const float *sum_terms(const struct backward_tile *part, size_t first, size_t end,
                              size_t rows) {
    const struct call *call = part->call;
    size_t width = ((const struct embedding *)part->node->state)->width;
    memset(call->scratch, 0, rows * width * sizeof(float));
    call->kernels->add_rows(call->scratch, call->dy, part->terms + first, end - first, width);
    return call->scratch;
}

static void send_all_rows(struct backward_tile *part) {
    const struct embedding *embedding = part->node->state;
    const struct gradient_sink *sink = &part->call->batch->sink;
    const size_t block = block_rows(embedding), width = embedding->width;
    sort_terms(part, embedding->block_bits);
    for (size_t id = part->index * block, end = 0; id < part->column->ids;
         id += part->parts * block) {
        size_t first = end, rows = size_min(block, part->column->ids - id);
        for (; end < part->count && part->terms[end].to < id + rows; end++)
            part->terms[end].to -= (uint32_t)id;
        sink->take(sink->context, part->node->params[0], (part->column->first_row + id) * width,
                   rows * width, sum_terms(part, first, end, rows));
    }
}

static void send_touched_rows(struct backward_tile *part) {
    const struct embedding *embedding = part->node->state;
    const struct gradient_sink *sink = &part->call->batch->sink;
    size_t *rows = (size_t *)((char *)part->call->scratch + block_bytes(embedding));
    sort_terms(part, 0);
    for (size_t end = 0; end < part->count;) {
        size_t first = end, count = 0;
        for (size_t last = SIZE_MAX; end < part->count; end++) {
            size_t row = part->column->first_row + part->terms[end].to;
            count += row != last;
            if (count > block_rows(embedding))
                break;
            rows[count - 1] = last = row;
            part->terms[end].to = (uint32_t)(count - 1);
        }
        count = size_min(count, block_rows(embedding));
        struct sparse_gradient piece = {rows, sum_terms(part, first, end, count), count,
                                        part->place};
        sink->take_rows(sink->context, part->node->params[0], &piece);
        part->place += count;
    }
}

static void add_to_shard(const struct node *node, const struct call *call) {
    const struct embedding *embedding = node->state;
    struct row_term *terms = call->scratch;
    for (size_t row = 0; row < call->rows; row++) {
        const struct lookup *lookups = (struct lookup *)call->saved + row * embedding->cells;
        size_t count = 0;
        for (size_t i = 0; i < embedding->cells; i++)
            if (lookups[i].share > 0)
                terms[count++] = (struct row_term){i, lookups[i].id, 1};
        const float *dy = call->dy + bags_before(embedding, call, row) * embedding->width;
        call->kernels->add_rows(call->gradients[0], dy, terms, count, embedding->width);
    }
}

static void send_part(const struct node *node, const struct call *call) {
    const struct embedding *embedding = node->state;
    const struct table_section *column = &embedding->columns[call->tile % embedding->column_count];
    struct backward_tile part = {
        .node = node,
        .call = call,
        .column = column,
        .index = call->tile / embedding->column_count,
        .parts = count_parts(embedding, column, call->rows),
        .terms = (struct row_term *)((char *)call->scratch + terms_offset(embedding)),
    };
    if (part.index >= part.parts)
        return;
    part.spare = part.terms + call->rows * column->cells;
    pick_terms(&part);
    const struct gradient_sink *sink = &call->batch->sink;
    if (call->gradients[0])
        call->kernels->add_rows(call->gradients[0], call->dy, part.terms, part.count,
                                embedding->width);
    else if (embedding->sparse ||
             (sink->wants_rows && sink->wants_rows(sink->context, node->params[0])))
        send_touched_rows(&part);
    else
        send_all_rows(&part);
}

static void backward(const struct node *node, const struct call *call) {
    (schedule_is_tiled(call->schedule, PASS_BACKWARD) ? send_part : add_to_shard)(node, call);
}

/* The rows that `ids` name among `count` from `first` on, along a new last axis. An id that is out
 * of range names the first. */
static const char *write_gather(struct onnx_builder *b, const struct node *node, const char *ids,
                                size_t first, size_t count) {
    const char *zero = onnx_float(b, 0);
    const char *known = onnx_op(b, "And", onnx_op(b, "GreaterOrEqual", ids, zero),
                                onnx_op(b, "Less", ids, onnx_float(b, (double)count)));
    const char *rows = onnx_cast(b, onnx_op(b, "Where", known, ids, zero), ONNX_INT64);
    rows = onnx_op(b, "Add", rows, onnx_int(b, (int64_t)first));
    return onnx_op(b, "Gather", onnx_weight(b, node->params[0]), rows);
}

/* 0 for NO_ID and 1 for any other, along a new last axis. */
static const char *write_mask(struct onnx_builder *b, const char *ids) {
    const char *filled = onnx_op(b, "Not", onnx_op(b, "Equal", ids, onnx_float(b, NO_ID)));
    return onnx_op(b, "Unsqueeze", onnx_cast(b, filled, ONNX_FLOAT), onnx_ints(b, -1));
}

/* [N, 1, width] */
static const char *write_column(struct onnx_builder *b, const struct node *node, const char *ids,
                                size_t first_row, const struct id_column *column) {
    const char *rows = write_gather(b, node, ids, first_row, column->ids);
    if (column->slots == 1)
        return rows;
    const char *mask = write_mask(b, ids), *slots = onnx_ints(b, 1);
    const char *sum = onnx_op(b, "ReduceSum", onnx_op(b, "Mul", rows, mask), slots);
    return onnx_op(b, "Div", sum, onnx_op(b, "ReduceSum", mask, slots));
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct field *field = node->inputs[0]->field;
    if (!field->columns) {
        const char *rows = write_gather(b, node, x[0], 0, node->vocabulary);
        return onnx_op(b, "Mul", rows, write_mask(b, x[0]));
    }
    const char **parts = memory_new(field->column_count, sizeof *parts);
    size_t count = 0, row = 0;
    for (size_t i = 0, slot = 0; i < field->column_count; slot += field->columns[i++].slots) {
        const struct id_column *column = &field->columns[i];
        if (!selects(node, column))
            continue;
        const char *ids = onnx_slice(b, x[0], slot, column->slots);
        parts[count++] = write_column(b, node, ids, row, column);
        row += column->ids;
    }
    const char *y = onnx_reshape(b, onnx_concat(b, parts, count), &node->shape);
    free(parts);
    return y;
}

const struct layer_type embedding_layer = {
    .name = "embedding",
    .keys = keys,
    .state_size = sizeof(struct embedding),
    .complete = complete,
    .build = build,
    .varies = varies,
    .write_onnx = write_onnx,
    .release = release,
    .cpu.sequence_use = sequence_use,
    .cpu.schedule = schedule_node,
    .cpu.tiles = tiles,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
