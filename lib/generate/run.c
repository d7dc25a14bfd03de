/* The loop that generates. Several sequences take their steps together, since a step's time goes to
 * reading the weights. */
#include <assert.h>
#include <string.h>

#include "base/json.h"
#include "base/random.h"
#include "generate/generation.h"

struct growing_sequence {
    uint64_t stream;
    int32_t *ids; /* the end of its prompt, and then what is chosen */
    size_t prompt_count, count;
    bool has_stopped;
};

struct generation_room {
    float *logits; /* a row for each sequence that is running */
    struct token_odds *odds;
    int32_t *ids; /* a row of `row_ids` for each sequence */
    size_t row_ids, bytes;
};

/* The decoder's own memory comes first. */
static struct generation_room room_in(void *memory, const struct generation *generation,
                                      const struct decoder *decoder) {
    const size_t sequences = size_min(generation->count, DECODER_SEQUENCES_MAX);
    struct arena_layout layout = {memory, decoder->memory_bytes};
    struct generation_room room = {0};
    room.logits = arena_place(&layout, sequences * generation->model.logits, sizeof(float));
    room.odds = arena_place(&layout, generation->model.logits, sizeof *room.odds);
    room.row_ids = decoder->positions + generation->settings.max_tokens;
    room.ids = arena_place(&layout, sequences * room.row_ids, sizeof *room.ids);
    room.bytes = layout.used_bytes;
    return room;
}

size_t generation_memory_bytes(const struct generation *generation, const struct decoder *decoder) {
    return room_in(NULL, generation, decoder).bytes;
}

static struct growing_sequence start(const struct generation *generation, size_t index,
                                     int32_t *ids, size_t most) {
    const size_t *ends = (const size_t *)generation->ends.bytes;
    const size_t count = size_min(ends[index] - (index ? ends[index - 1] : 0), most);
    memcpy(ids, (const int32_t *)generation->ids.bytes + ends[index] - count, count * sizeof *ids);
    const uint64_t stream = random_bits(random_bits(0, (uint64_t)generation->settings.seed), index);
    return (struct growing_sequence){stream, ids, count, count};
}

/* Stopping */

static bool is_stop_id(const struct generation *generation, int32_t id) {
    const json_t *stops = generation->settings.stop;
    for (size_t i = 0; i < json_array_size(stops); i++)
        if (json_is_number(json_array_get(stops, i)) &&
            json_number_value(json_array_get(stops, i)) == id)
            return true;
    return prompt_codec_stops_at(generation->model.codec, id);
}

/* What has been chosen, up to any stop. `*has_stop` tells whether it has one of the texts. */
static json_t *decode(const struct generation *generation, const struct growing_sequence *sequence,
                      bool *has_stop) {
    const struct prompt_codec *codec = generation->model.codec;
    const int32_t *chosen = sequence->ids + sequence->prompt_count;
    size_t count = sequence->count - sequence->prompt_count;
    count -= count > 0 && is_stop_id(generation, chosen[count - 1]);
    json_t *decoded = codec->decode(codec, chosen, count, !generation->are_conversations);
    const char *text = json_string_value(decoded), *end = NULL;
    for (size_t i = 0; text && i < json_array_size(generation->settings.stop); i++) {
        const char *stop = json_string_value(json_array_get(generation->settings.stop, i));
        const char *found = stop ? strstr(text, stop) : NULL;
        end = found && (!end || found < end) ? found : end;
    }
    *has_stop = end != NULL;
    if (end)
        json_string_setn(decoded, text, (size_t)(end - text));
    return decoded;
}

static bool wants_more(const struct generation *generation,
                       const struct growing_sequence *sequence) {
    const size_t context = generation->model.codec->context;
    return !sequence->has_stopped && (!context || sequence->count <= context) &&
           sequence->count - sequence->prompt_count < generation->settings.max_tokens;
}

/* Adds a token, and returns whether another is to follow. */
static bool choose(const struct generation *generation, struct growing_sequence *sequence,
                   float *logits, struct token_odds *odds) {
    const struct prompt_codec *codec = generation->model.codec;
    const size_t chosen = sequence->count - sequence->prompt_count;
    const int32_t id =
        (int32_t)sampling_choose(&generation->settings.sampling, logits, codec->vocabulary,
                                 random_uniform(sequence->stream, chosen), odds);
    sequence->ids[sequence->count++] = id;
    if (json_array_size(generation->settings.stop))
        json_decref(decode(generation, sequence, &sequence->has_stopped));
    sequence->has_stopped |= is_stop_id(generation, id);
    return wants_more(generation, sequence);
}

/* Where nothing can stop a sequence, there is no ending to tell of. */
static json_t *describe(const struct generation *generation,
                        const struct growing_sequence *sequence) {
    json_t *decoded = decode(generation, sequence, &(bool){false});
    json_t *result = json_pack("{s:o}", json_is_string(decoded) ? "text" : "tokens", decoded);
    if (generation->model.codec->context || json_array_size(generation->settings.stop))
        json_object_update_new(result,
                               json_pack("{s:s, s:o}", "finish_reason",
                                         sequence->has_stopped ? "stop" : "length", "token_count",
                                         json_size(sequence->count - sequence->prompt_count)));
    return result;
}

/* Running */

/* Starts the decoder on the last tokens of a sequence, and goes on for as long as those fill its
 * window: the positions then shift with each token, so nothing can be kept. Returns whether the
 * sequence can be extended. */
static bool begin(const struct generation *generation, const struct generation_means *means,
                  const struct generation_room *room, struct growing_sequence *sequence,
                  size_t index) {
    struct decoder *decoder = means->decoder;
    do {
        if (means->stop && atomic_load(means->stop))
            return false;
        const size_t count = size_min(sequence->count, decoder->positions);
        decoder->begin(decoder, room->logits, index, sequence->ids + sequence->count - count, count,
                       means->team);
        if (!choose(generation, sequence, room->logits, room->odds))
            return false;
    } while (sequence->count > decoder->positions);
    return true;
}

static struct next_token last_of(const struct growing_sequence *sequences, size_t index) {
    const size_t position = sequences[index].count - 1;
    return (struct next_token){sequences[index].ids[position], index, position};
}

void generation_run(json_t *results, const struct generation *generation,
                    const struct generation_means *means) {
    struct decoder *decoder = means->decoder;
    decoder->memory = means->memory;
    const struct generation_room room = room_in(means->memory, generation, decoder);
    assert(room.ids);
    const size_t first = json_array_size(results);
    const size_t count = size_min(generation->count - first, DECODER_SEQUENCES_MAX);
    struct growing_sequence sequences[DECODER_SEQUENCES_MAX];
    struct next_token next[DECODER_SEQUENCES_MAX];
    size_t running = 0;
    for (size_t i = 0; i < count; i++) {
        sequences[i] =
            start(generation, first + i, room.ids + i * room.row_ids, decoder->positions);
        if (begin(generation, means, &room, &sequences[i], i))
            next[running++] = last_of(sequences, i);
    }
    while (running > 0 && !(means->stop && atomic_load(means->stop))) {
        decoder->extend(decoder, room.logits, next, running, means->team);
        const size_t extended = running;
        running = 0;
        for (size_t i = 0; i < extended; i++) {
            const size_t index = next[i].sequence;
            if (choose(generation, &sequences[index], room.logits + i * generation->model.logits,
                       room.odds) &&
                sequences[index].count <= decoder->positions)
                next[running++] = last_of(sequences, index);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (wants_more(generation, &sequences[i])) /* it has come to fill the window */
            (void)begin(generation, means, &room, &sequences[i], i);
        json_array_append_new(results, describe(generation, &sequences[i]));
    }
}
