/* A decoder takes some tokens through the graph node by node. The nodes' outputs share a few slots
 * of memory, each of which is free again after its last reader. */
#include "nn/decoding/decoder.h"

#include <stdlib.h>

#include "base/abandon.h"
#include "nn/decoding/operators.h"
#include "nn/layers/states.h"

enum {
    PROMPT_CHUNK = 192 /* the tokens that go through the graph at once */
};

struct decoded_node {
    const struct decoding_operator *how; /* NULL for a field or a view */
    struct node_schedule schedule;
    size_t owner; /* the node whose output it has: itself, unless it is a view */
    size_t last_reader, slot;
    size_t cache_offset;
};

struct graph_decoder {
    struct decoder decoder;
    const struct graph *graph;
    const struct kernels *kernels;
    size_t threads;
    struct decoded_node *nodes;
    size_t chunk;
    size_t slots_offset, slot_bytes, workspace_offset, scratch_offset, scratch_bytes;
};

static struct graph_decoder *self_of(const struct decoder *decoder) {
    return OWNER_OF(decoder, struct graph_decoder, decoder);
}

/* Planning */

/* False if the node cannot be computed position by position. */
static bool choose_operator(struct graph_decoder *self, const struct node *node) {
    struct decoded_node *own = &self->nodes[node->index];
    own->schedule = (struct node_schedule){.output_size = node_size(node), .max_rows = 1};
    if (node->type->cpu.schedule)
        node->type->cpu.schedule(node, &own->schedule);
    const bool is_view = !node->type->cpu.passes[PASS_FORWARD] || own->schedule.is_view ||
                         own->schedule.view_in_evaluation;
    own->owner = is_view ? self->nodes[node->inputs[0]->index].owner : node->index;
    own->how = is_view                       ? NULL
               : node == self->graph->output ? &decoding_unembedding
                                             : decoding_operator_of(node, &own->schedule);
    for (size_t i = 0; i < node->input_count; i++)
        self->nodes[self->nodes[node->inputs[i]->index].owner].last_reader = node->index;
    if (node->type == &position_embedding_layer) {
        const size_t offset = ((const struct position_embedding *)node->state)->offset;
        self->decoder.positions =
            size_min(self->decoder.positions, node->params[0]->shape.dims[0] - offset);
    }
    return (is_view ? own->owner >= FIELD_COUNT : own->how != NULL) && node->shape.rank == 2 &&
           node->shape.dims[0] == node_size(self->graph->inputs);
}

/* Returns how many there are. */
static size_t assign_slots(struct graph_decoder *self) {
    const struct graph *graph = self->graph;
    size_t *busy_until = memory_new(graph->node_count, sizeof *busy_until), count = 0;
    for (size_t i = FIELD_COUNT; i < graph->output->index; i++) {
        struct decoded_node *own = &self->nodes[i];
        if (!own->how)
            continue;
        while (busy_until[own->slot] >= i)
            own->slot++;
        busy_until[own->slot] = own->last_reader;
        count = size_max(count, own->slot + 1);
        self->slot_bytes = size_max(
            self->slot_bytes, self->chunk * shape_last(&graph->nodes[i]->shape) * sizeof(float));
    }
    self->slot_bytes = size_round_up(self->slot_bytes, CACHE_LINE);
    free(busy_until);
    return count;
}

static void place_memory(struct graph_decoder *self, size_t sequences) {
    const size_t capacity = self->decoder.positions;
    size_t used = 0, workspace_floats = 0;
    for (size_t i = FIELD_COUNT; i <= self->graph->output->index; i++) {
        struct decoded_node *own = &self->nodes[i];
        const struct decoding_room room =
            own->how && own->how->room ? own->how->room(self->graph->nodes[i], capacity)
                                       : (struct decoding_room){0, 0, own->schedule.scratch_bytes};
        own->cache_offset = arena_reserve(
            &used, size_mul(sequences * capacity, room.cached_floats * sizeof(float)));
        workspace_floats = size_max(workspace_floats, room.workspace_floats);
        self->scratch_bytes =
            size_max(self->scratch_bytes, size_round_up(room.scratch_bytes, CACHE_LINE));
    }
    const size_t slots = assign_slots(self);
    self->slots_offset = arena_reserve(&used, size_mul(slots, self->slot_bytes));
    self->workspace_offset =
        arena_reserve(&used, size_mul(sequences * sizeof(float), workspace_floats));
    self->scratch_offset = arena_reserve(&used, size_mul(self->threads, self->scratch_bytes));
    self->decoder.memory_bytes = used;
}

/* Running */

static void *memory_at(const struct graph_decoder *self, size_t offset) {
    return (unsigned char *)self->decoder.memory + offset;
}

static float *output_of(const struct graph_decoder *self, const struct node *node) {
    const size_t slot = self->nodes[self->nodes[node->index].owner].slot;
    return memory_at(self, self->slots_offset + slot * self->slot_bytes);
}

static void run_node(const struct graph_decoder *self, const struct node *node,
                     struct decoding_call *call) {
    const struct decoded_node *own = &self->nodes[node->index];
    call->schedule = &own->schedule;
    call->cache = memory_at(self, own->cache_offset);
    if (own->how && !abandon_is_due())
        own->how->run(node, call);
}

/* Writes the logits of the last `wanted` tokens. */
static void run(const struct graph_decoder *self, float *logits, size_t wanted,
                struct decoding_call call) {
    size_t positions[PROMPT_CHUNK];
    for (size_t i = 0; i < call.count; i++)
        positions[i] = call.tokens[i].position;
    call.positions = positions;
    call.kernels = self->kernels;
    call.threads = size_min(self->threads, team_size(call.team));
    call.capacity = self->decoder.positions;
    call.workspace = memory_at(self, self->workspace_offset);
    call.scratch = memory_at(self, self->scratch_offset);
    call.scratch_bytes = self->scratch_bytes;
    const struct node *output = self->graph->output, *hidden = output->inputs[0];
    for (size_t i = FIELD_COUNT; i < output->index; i++) {
        const struct node *node = self->graph->nodes[i];
        for (size_t j = 0; j < node->input_count; j++)
            call.x[j] = output_of(self, node->inputs[j]);
        call.y = output_of(self, node);
        run_node(self, node, &call);
    }
    call.x[0] = output_of(self, hidden) + (call.count - wanted) * shape_last(&hidden->shape);
    call.y = logits;
    call.count = wanted;
    if (wanted > 0)
        run_node(self, output, &call);
}

static void begin(struct decoder *decoder, float *logits, size_t sequence, const int32_t *ids,
                  size_t count, struct team *team) {
    const size_t chunks = size_div_up(count, PROMPT_CHUNK);
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        const struct slice part = slice_of((struct slice){0, count}, chunk, chunks);
        struct next_token tokens[PROMPT_CHUNK];
        for (size_t i = 0; i < part.count; i++)
            tokens[i] = (struct next_token){ids[part.first + i], sequence, part.first + i};
        run(self_of(decoder), logits, chunk + 1 == chunks,
            (struct decoding_call){
                .team = team, .tokens = tokens, .count = part.count, .is_prompt = true});
    }
}

static void extend(struct decoder *decoder, float *logits, const struct next_token *tokens,
                   size_t count, struct team *team) {
    run(self_of(decoder), logits, count,
        (struct decoding_call){.team = team, .tokens = tokens, .count = count});
}

static void destroy(struct decoder *decoder) {
    free(self_of(decoder)->nodes);
    free(self_of(decoder));
}

struct decoder *graph_decoder_new(const struct graph *graph, const struct decoder_size *size,
                                  const struct kernels *kernels) {
    struct graph_decoder *self = memory_new(1, sizeof *self);
    *self = (struct graph_decoder){
        .decoder = {size->positions, .begin = begin, .extend = extend, .destroy = destroy},
        .graph = graph,
        .kernels = kernels,
        .threads = size->threads,
        .nodes = memory_new(graph->node_count, sizeof *self->nodes),
        .chunk = size_max(size_min(size->positions, PROMPT_CHUNK), size->sequences),
    };
    bool suits = graph_loss(graph)->vocabulary > 0;
    for (size_t i = FIELD_COUNT; suits && i <= graph->output->index; i++)
        suits = choose_operator(self, graph->nodes[i]);
    if (!suits) {
        destroy(&self->decoder);
        return NULL;
    }
    place_memory(self, size->sequences);
    return &self->decoder;
}
