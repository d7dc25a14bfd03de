/* Running an encoder over many rows, and reading its outputs as a field. */
#include "engine/encoded/encoded_feed.h"

#include <string.h>

#include "base/abandon.h"

static bool is_cached(const struct embedding_cache *cache, const size_t *examples, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (examples[i] >= cache->examples || !cache->has[examples[i]])
            return false;
    return true;
}

/* A batch is computed whole unless all of it is cached, so the cache cannot change what rows an
 * example is computed with. */
static bool encode_batch(float *out, struct engine *encoder, const struct embedding_cache *cache,
                         struct feed feed, size_t count, struct team *team, struct error *error) {
    const size_t width = encoder->loss->outputs, bytes = width * sizeof *out;
    const bool caches = cache && cache->examples && feed.identify;
    size_t examples[ENCODED_ROWS];
    if (caches)
        feed.identify(feed.context, 0, count, examples);
    if (caches && is_cached(cache, examples, count)) {
        for (size_t i = 0; i < count; i++)
            memcpy(out + i * width, cache->values + examples[i] * width, bytes);
        return true;
    }
    struct batch_result result;
    if (!encoder->type->forward(encoder, &result, feed, count, team, error))
        return false;
    if (result.abandoned)
        return true;
    memcpy(out, result.outputs, count * bytes);
    for (size_t i = 0; caches && i < count; i++) {
        if (examples[i] >= cache->examples)
            continue;
        memcpy(cache->values + examples[i] * width, out + i * width, bytes);
        cache->has[examples[i]] = true;
    }
    return true;
}

bool encode_rows(float *embeddings, struct engine *encoder, const struct embedding_cache *cache,
                 const struct feed *feed, size_t rows, struct team *team, struct error *error) {
    size_t batch[ENCODED_ROWS];
    struct chosen_rows chosen = {feed, batch};
    for (size_t first = 0; first < rows && !abandon_is_due(); first += ENCODED_ROWS) {
        const size_t count = size_min(rows - first, ENCODED_ROWS);
        for (size_t i = 0; i < count; i++)
            batch[i] = first + i;
        if (!encode_batch(embeddings + first * encoder->loss->outputs, encoder, cache,
                          feed_of_rows(&chosen), count, team, error))
            return false;
    }
    return true;
}

static void read_encoded(void *context, size_t field, size_t first_row, size_t rows,
                         struct field_values out) {
    const struct encoded_feed *encoded = context;
    const struct feed *data = &encoded->data;
    if (field != FIELD_INPUTS) {
        data->read(data->context, field, first_row, rows, out);
        return;
    }
    const size_t numbers = shape_size(&data->fields[FIELD_NUMBERS].shape), width = encoded->width;
    for (size_t row = first_row; row < first_row + rows; row++, out.numbers += numbers + width) {
        feed_read_numbers(data, FIELD_NUMBERS, row, 1, out.numbers);
        memcpy(out.numbers + numbers, encoded->embeddings + row * width, width * sizeof(float));
    }
}

static void identify(void *context, size_t first_row, size_t rows, size_t *examples) {
    const struct feed *data = &((const struct encoded_feed *)context)->data;
    data->identify(data->context, first_row, rows, examples);
}

struct feed encoded_feed_of(struct encoded_feed *encoded) {
    return (struct feed){encoded->fields, read_encoded, encoded,
                         .identify = encoded->data.identify ? identify : NULL,
                         .fold = encoded->data.fold};
}
