/* Pads a batch and cuts it into shards. A shard that needs no padding is passed in place, without a
 * copy. Any thread. */
#include "data/shard.h"

#include <string.h>

#include "base/memory.h"

static size_t row_bytes(const struct shard_array *array) {
    return array->width * dtype_size(array->dtype);
}

size_t shard_rows(const struct sharded_call *call) {
    return size_max(size_div_up(call->rows, call->shards), call->min_shard_rows);
}

size_t shard_room_bytes(const struct sharded_call *call) {
    size_t bytes = 0;
    for (size_t i = 0; i <= call->argument_count; i++) {
        const struct shard_array *array =
            i < call->argument_count ? &call->arguments[i] : &call->result;
        arena_reserve(&bytes, size_mul(shard_rows(call), row_bytes(array)));
    }
    return bytes;
}

void pad_shard_unpad(const struct sharded_call *call, void *room) {
    size_t rows = shard_rows(call), last = call->argument_count;
    for (size_t shard = 0; shard < call->shards; shard++) {
        size_t first = size_min(shard * rows, call->rows),
               real = size_min(call->rows - first, rows);
        size_t used = 0;
        void *places[SHARD_ARGUMENTS_MAX + 1];
        for (size_t i = 0; i <= last; i++) {
            const struct shard_array *array = i < last ? &call->arguments[i] : &call->result;
            size_t bytes = row_bytes(array);
            places[i] = bytes ? (char *)array->data + first * bytes : array->data;
            if (real == rows || bytes == 0)
                continue;
            void *padded =
                memset((char *)room + arena_reserve(&used, rows * bytes), 0, rows * bytes);
            places[i] = i < last ? memcpy(padded, places[i], real * bytes) : padded;
        }
        call->function(places[last], places, rows, real);

        size_t bytes = row_bytes(&call->result);
        if (real < rows && bytes)
            memcpy((char *)call->result.data + first * bytes, places[last], real * bytes);
    }
}
