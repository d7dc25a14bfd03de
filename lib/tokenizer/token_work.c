/* The state of one call of a tokenizer. It belongs to the calling thread. */
#include "tokenizer/token_work.h"

#include <stdlib.h>

#include "base/memory.h"

/* The limits grow with the text, which keeps time and memory linear whatever the file says. NFKC
 * can make a text 11 times as long, and ByteLevel twice as long again. */
enum {
    GROWTH_MAX = 32,
    MATCH_STEPS_PER_BYTE = 256,
    SHORTEST_TEXT_BYTES = 256,
};

void token_work_begin(struct token_work *work, size_t size, struct error *error) {
    size = size_max(size, SHORTEST_TEXT_BYTES);
    size_t allowance = size_mul(size, GROWTH_MAX);
    for (size_t i = 0; i < TOKENIZER_STEPS_MAX; i++) {
        work->normalized[i] = (struct text_buffer){work->normalized[i].memory, 0, allowance};
        work->pre_tokenized[i] = (struct text_buffer){work->pre_tokenized[i].memory, 0, allowance};
    }
    work->match_steps_left = size_mul(size, MATCH_STEPS_PER_BYTE);
    work->id_count = 0;
    work->error = error;
}

void token_work_done(struct token_work *work) {
    for (size_t i = 0; i < TOKENIZER_STEPS_MAX; i++) {
        free(work->normalized[i].memory.base);
        free(work->pre_tokenized[i].memory.base);
    }
    free(work->ids.base);
    free(work->items.base);
    free(work->spare.base);
    pcre2_match_data_free(work->match);
    pcre2_match_context_free(work->match_limits);
}

bool token_work_add(struct token_work *work, int32_t id) {
    int32_t *ids = scratch_reserve(&work->ids, work->id_count + 1, sizeof *ids, work->error);
    if (!ids)
        return false;
    ids[work->id_count++] = id;
    return true;
}
