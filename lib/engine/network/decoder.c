/* A network's decoder is its graph's, run with the weights that it is evaluated with. */
#include <stdlib.h>

#include "engine/network/network.h"
#include "nn/decoding/decoder.h"

struct network_decoder {
    struct decoder decoder;
    struct decoder *of_graph;
    const struct weight_average *average;
};

/* Returns it with the averages in the weights' place, until they are swapped back. */
static struct network_decoder *enter(const struct decoder *decoder) {
    struct network_decoder *self = OWNER_OF(decoder, struct network_decoder, decoder);
    self->of_graph->memory = decoder->memory;
    weight_average_swap(self->average);
    return self;
}

static void begin(struct decoder *decoder, float *logits, size_t sequence, const int32_t *ids,
                  size_t count, struct team *team) {
    const struct network_decoder *self = enter(decoder);
    self->of_graph->begin(self->of_graph, logits, sequence, ids, count, team);
    weight_average_swap(self->average);
}

static void extend(struct decoder *decoder, float *logits, const struct next_token *tokens,
                   size_t count, struct team *team) {
    const struct network_decoder *self = enter(decoder);
    self->of_graph->extend(self->of_graph, logits, tokens, count, team);
    weight_average_swap(self->average);
}

static void destroy(struct decoder *decoder) {
    struct network_decoder *self = OWNER_OF(decoder, struct network_decoder, decoder);
    self->of_graph->destroy(self->of_graph);
    free(self);
}

struct decoder *network_new_decoder(struct engine *engine, const struct decoder_size *size) {
    const struct network *network = network_of(engine);
    struct decoder *of_graph = graph_decoder_new(network->graph, size, kernels_best());
    if (!of_graph)
        return NULL;
    struct network_decoder *self = memory_new(1, sizeof *self);
    *self = (struct network_decoder){
        {of_graph->positions, of_graph->memory_bytes, NULL, begin, extend, destroy},
        of_graph,
        &network->average};
    return &self->decoder;
}
