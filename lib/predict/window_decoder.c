/* Its memory is a window for each sequence. It runs on the predictor's team. */
#include "predict/window_decoder.h"

#include <stdlib.h>

struct window_decoder {
    struct decoder decoder;
    struct predictor *predictor;
    size_t length;
};

static struct window_decoder *self_of(const struct decoder *decoder) {
    return OWNER_OF(decoder, struct window_decoder, decoder);
}

static int32_t *window_of(const struct decoder *decoder, size_t sequence) {
    return (int32_t *)decoder->memory + sequence * self_of(decoder)->length;
}

static void begin(struct decoder *decoder, float *logits, size_t sequence, const int32_t *ids,
                  size_t count, struct team *team) {
    (void)team;
    int32_t *window = window_of(decoder, sequence);
    for (size_t i = 0; i < self_of(decoder)->length; i++)
        window[i] = i < count ? ids[i] : NO_ID;
    predictor_run_tokens(self_of(decoder)->predictor, logits, window, count - 1);
}

static void extend(struct decoder *decoder, float *logits, const struct next_token *tokens,
                   size_t count, struct team *team) {
    (void)team;
    struct predictor *predictor = self_of(decoder)->predictor;
    for (size_t i = 0; i < count; i++) {
        int32_t *window = window_of(decoder, tokens[i].sequence);
        window[tokens[i].position] = tokens[i].id;
        predictor_run_tokens(predictor, logits + i * predictor_loss(predictor)->vocabulary, window,
                             tokens[i].position);
    }
}

static void destroy(struct decoder *decoder) {
    free(self_of(decoder));
}

struct decoder *window_decoder_new(struct predictor *predictor, const struct decoder_size *size) {
    const size_t length = shape_size(predictor_input_shape(predictor));
    const size_t bytes = size_round_up(size->sequences * length * sizeof(int32_t), CACHE_LINE);
    struct window_decoder *self = memory_new(1, sizeof *self);
    *self = (struct window_decoder){
        {size_min(size->positions, length), bytes, NULL, begin, extend, destroy},
        predictor,
        length};
    return &self->decoder;
}
