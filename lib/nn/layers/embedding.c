/* Looks ids up in a table of vectors.
 *
 * An example's ids are cells, and its outputs are bags: each the mean of the rows that some
 * adjacent cells name. A table's column has one bag of all its slots. An array of tokens is a
 * single column, with a bag for each cell.
 *
 * The forward pass runs by rows and notes what each cell looked up. The backward pass is wide. A
 * column's ids are cut into blocks, which are dealt out to its tiles in turn, so that the frequent
 * ids at the start of a vocabulary do not all fall to one. A tile picks out its cells, sorts them,
 * and sums each row's gradient in batch order: no bit depends on how many tiles there are. */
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
    TILE_FLOATS = 32768, /* of rows read or written, before a column takes more tiles */
    PARTS_MAX = 32,
    DIGIT_BITS_MAX = 10,
    LOOKUPS_AT_ONCE = 256,
    MISS_FLOPS = 200, /* what could be done while a row comes from memory */
};

struct column {
    size_t ids, bags, slots;
    /* Where it starts: in the input, among the layer's own cells and bags, and in the table. */
    size_t first_input, first_cell, first_bag, first_row;
};

struct embedding {
    size_t width, vocabulary;
    bool sparse;
    double deviation, unknown_rate;
    json_t *names;

    struct column *columns;
    size_t column_count;
    size_t cells, bags, rows; /* of all columns */
    size_t inputs;            /* of an example, looked up or not */
    unsigned block_bits;
};

/* A cell's memo. An empty one has no share. */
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
     .max = 1 << 20},
    {"sparse", KEY_BOOL, AT(sparse), "whether a step updates only the rows that it looks up",
     .fallback = "false"},
    {"deviation", KEY_NUMBER, AT(deviation), "the standard deviation of the first values",
     .max = 1e30},
    {"unknown_rate", KEY_NUMBER, AT(unknown_rate), "the share of ids that training replaces by 0",
     .fallback = "0.0", .max = 1},
    {0},
};

static void complete(struct node *node, json_t *object) {
    struct embedding *embedding = node->state;
    if (json_is_number(json_object_get(object, "deviation")))
        return;
    embedding->deviation = 1 / sqrt((double)embedding->width);
    json_object_set_new(object, "deviation", json_real(embedding->deviation));
}

static void release(struct node *node) {
    free(((struct embedding *)node->state)->columns);
}

static void add_column(struct embedding *embedding, struct column column) {
    column.first_cell = embedding->cells;
    column.first_bag = embedding->bags;
    column.first_row = embedding->rows;
    embedding->cells += column.bags * column.slots;
    embedding->bags += column.bags;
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

bool embedding_selects(const struct node *node, const struct id_column *column) {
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
        if (embedding_selects(node, column))
            add_column(embedding, (struct column){column->ids, 1, column->slots, input});
    }
    node->shape = (struct shape){1, {embedding->bags * embedding->width}};
    return true;
}

static bool take_tokens(struct node *node, struct error *error) {
    struct embedding *embedding = node->state;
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
    add_column(embedding, (struct column){embedding->vocabulary, node_size(node), 1});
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
    table->sparse_rows = embedding->sparse ? embedding->cells : 0;

    embedding->inputs = node_size(input);
    while (2 * block_rows(embedding) * embedding->width <= BLOCK_FLOATS)
        embedding->block_bits++;
    size_t longest = 0;
    for (size_t i = 0; i < embedding->column_count; i++)
        longest = size_max(longest, embedding->columns[i].bags * embedding->columns[i].slots);
    node->flops = (double)embedding->cells * (2.0 * (double)embedding->width + MISS_FLOPS);
    node->memo_bytes = embedding->cells * sizeof(struct lookup);
    node->scratch_bytes = block_bytes(embedding) + block_rows(embedding) * sizeof(size_t);
    node->scratch_row_bytes = 2 * longest * sizeof(struct row_term);
    node->wide_backward = true;
    node->sunk_params = 1;
    return true;
}

/* The rows that the forward pass has yet to add to its output. */
struct gathering {
    const struct node *node;
    const struct call *call;
    size_t count;
    size_t first_bag; /* from which the terms count */
    struct row_term terms[LOOKUPS_AT_ONCE];
};

static void gather(struct gathering *gathering, size_t next_bag) {
    const struct call *call = gathering->call;
    const struct param *table = gathering->node->params[0];
    size_t width = shape_last(&table->shape);
    call->kernels->add_rows(call->y + gathering->first_bag * width, table->value, gathering->terms,
                            gathering->count, width);
    gathering->count = 0;
    gathering->first_bag = next_bag;
}

static float share_of(const float *cells, size_t slots) {
    size_t filled = 0;
    for (size_t i = 0; slots > 1 && i < slots; i++)
        filled += cells[i] != NO_ID;
    return filled > 1 ? 1 / (float)filled : 1;
}

/* Which cells count as unknown follows from `stream` and their place in the input, so that every
 * layer draws the same ones. An id that is out of range counts as unknown too. */
static void look_up(struct gathering *gathering, const struct column *column, size_t row,
                    uint64_t stream) {
    const struct call *call = gathering->call;
    const struct embedding *embedding = gathering->node->state;
    const float *x = call->x[0] + row * embedding->inputs;
    const float rate = call->training ? (float)embedding->unknown_rate : 0;
    size_t input = column->first_input, cell = row * embedding->cells + column->first_cell;
    size_t bag = row * embedding->bags + column->first_bag;
    for (size_t bags_end = bag + column->bags; bag < bags_end; bag++) {
        float share = share_of(x + input, column->slots);
        for (size_t end = input + column->slots; input < end; input++, cell++) {
            bool known = x[input] >= 0 && x[input] < (float)column->ids &&
                         !(rate > 0 && random_uniform(stream, input) < rate);
            struct lookup lookup = {known ? (uint32_t)x[input] : 0, x[input] == NO_ID ? 0 : share};
            if (call->memo)
                ((struct lookup *)call->memo)[cell] = lookup;
            if (gathering->count == LOOKUPS_AT_ONCE)
                gather(gathering, bag);
            gathering->terms[gathering->count] = (struct row_term){
                .from = column->first_row + lookup.id,
                .to = (uint32_t)(bag - gathering->first_bag),
                .factor = share,
            };
            gathering->count += lookup.share != 0;
        }
    }
}

static void forward(const struct node *node, const struct call *call) {
    const struct embedding *embedding = node->state;
    struct gathering gathering = {node, call};
    uint64_t stream = random_bits(call->batch->random, 0);
    memset(call->y, 0, call->rows * node_size(node) * sizeof(float));
    for (size_t row = 0; row < call->rows; row++) {
        uint64_t row_stream = random_bits(stream, call->first_row + row);
        for (size_t i = 0; i < embedding->column_count; i++)
            look_up(&gathering, &embedding->columns[i], row, row_stream);
    }
    gather(&gathering, 0);
}

/* How many tiles a column is worth: a power of two. Each of them reads all of its cells. */
static size_t count_parts(const struct embedding *embedding, const struct column *column,
                          size_t rows) {
    size_t cells = size_mul(rows, column->bags * column->slots);
    size_t floats =
        size_mul(size_add(cells, embedding->sparse ? 0 : column->ids), embedding->width);
    size_t worth = size_min(floats / size_max(TILE_FLOATS, size_mul(cells, 2)),
                            column->ids >> embedding->block_bits);
    size_t parts = 1;
    while (2 * parts <= size_min(worth, PARTS_MAX))
        parts *= 2;
    return parts;
}

static size_t tiles(const struct node *node, enum pass pass, size_t rows) {
    (void)pass;
    const struct embedding *embedding = node->state;
    size_t most = 1;
    for (size_t i = 0; i < embedding->column_count; i++)
        most = size_max(most, count_parts(embedding, &embedding->columns[i], rows));
    return most * embedding->column_count;
}

/* A backward tile. Its terms go from a bag of dy to an id. */
struct part {
    const struct node *node;
    const struct call *call;
    const struct column *column;
    size_t index, parts;
    struct row_term *terms, *spare;
    size_t count;
    size_t place; /* how many of the batch's cells belong to earlier columns and parts */
};

static void pick_terms(struct part *part) {
    const struct embedding *embedding = part->node->state;
    const struct column column = *part->column;
    const size_t rows = part->call->rows, mask = part->parts - 1, own = part->index;
    size_t count = 0, earlier = rows * column.first_cell;
    for (size_t row = 0; row < rows; row++) {
        const struct lookup *lookup =
            (const struct lookup *)part->call->memo + row * embedding->cells + column.first_cell;
        size_t bag = row * embedding->bags + column.first_bag;
        for (size_t end = bag + column.bags; bag < end; bag++) {
            for (size_t slot = 0; slot < column.slots; slot++, lookup++) {
                size_t owner = lookup->id >> embedding->block_bits & mask;
                part->terms[count] = (struct row_term){bag, lookup->id, lookup->share};
                count += (owner == own) & (lookup->share != 0);
                earlier += owner < own;
            }
        }
    }
    part->count = count;
    part->place = earlier;
}

/* A stable radix sort by the bits of the ids from `low` up. */
static void sort_terms(struct part *part, unsigned low) {
    unsigned high = low;
    while ((part->column->ids - 1) >> high)
        high++;
    for (size_t passes = size_div_up(high - low, DIGIT_BITS_MAX); passes > 0; passes--) {
        unsigned bits = (unsigned)size_div_up(high - low, passes);
        size_t digits = (size_t)1 << bits, starts[1 << DIGIT_BITS_MAX];
        struct row_term *from = part->terms, *to = part->spare;
        const struct row_term *end = from + part->count;
        memset(starts, 0, digits * sizeof *starts);
        for (const struct row_term *term = from; term < end; term++)
            starts[term->to >> low & (digits - 1)]++;
        for (size_t digit = 0, start = 0; digit < digits; digit++) {
            size_t count = starts[digit];
            starts[digit] = start;
            start += count;
        }
        for (const struct row_term *term = from; term < end; term++)
            to[starts[term->to >> low & (digits - 1)]++] = *term;
        part->terms = to;
        part->spare = from;
        low += bits;
    }
}

/* Sums terms `first` to `end`, which go to `rows` rows from 0, at the start of the scratch. */
static const float *sum_terms(const struct part *part, size_t first, size_t end, size_t rows) {
    const struct call *call = part->call;
    size_t width = ((const struct embedding *)part->node->state)->width;
    memset(call->scratch, 0, rows * width * sizeof(float));
    call->kernels->add_rows(call->scratch, call->dy, part->terms + first, end - first, width);
    return call->scratch;
}

static void send_all_rows(struct part *part) {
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

static void send_touched_rows(struct part *part) {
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

static void backward(const struct node *node, const struct call *call) {
    const struct embedding *embedding = node->state;
    const struct column *column = &embedding->columns[call->tile % embedding->column_count];
    struct part part = {
        .node = node,
        .call = call,
        .column = column,
        .index = call->tile / embedding->column_count,
        .parts = count_parts(embedding, column, call->rows),
        .terms = (struct row_term *)((char *)call->scratch + node->scratch_bytes),
    };
    if (part.index >= part.parts)
        return;
    part.spare = part.terms + call->rows * column->bags * column->slots;
    pick_terms(&part);
    (embedding->sparse ? send_touched_rows : send_all_rows)(&part);
}

const struct layer_type embedding_layer = {
    .name = "embedding",
    .keys = keys,
    .state_size = sizeof(struct embedding),
    .complete = complete,
    .build = build,
    .release = release,
    .tiles = tiles,
    .passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
