/* Tokenizes a table once, so that reading a row is a copy. A stored token has its type above its
 * id. */
#include "data/features/token_rows.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/stop.h"

enum {
    TYPE_SHIFT = 24,
    FIRST_BYTES = 4096,
};

static size_t *starts_of(const struct token_rows *rows) {
    return (size_t *)rows->starts.base;
}

static int32_t *tokens_of(const struct token_rows *rows, size_t row) {
    return (int32_t *)rows->tokens.base + starts_of(rows)[row];
}

static size_t length_of(const struct token_rows *rows, size_t row) {
    return starts_of(rows)[row + 1] - starts_of(rows)[row];
}

static bool resize(struct token_rows *rows, size_t bytes, struct error *error) {
    struct arena resized;
    if (!arena_init(&resized, bytes, "a table's tokens", error))
        return false;
    if (rows->count)
        memcpy(resized.base, rows->tokens.base, rows->count * sizeof(int32_t));
    arena_done(&rows->tokens);
    rows->tokens = resized;
    return true;
}

static bool append(struct token_rows *rows, size_t row, const struct tokens *tokens,
                   struct error *error) {
    const size_t needed = (rows->count + tokens->count) * sizeof(int32_t);
    if (needed > rows->tokens.size_bytes && !resize(rows, needed + needed / 2, error))
        return false;
    int32_t *out = tokens_of(rows, row);
    for (size_t i = 0; i < tokens->count; i++)
        out[i] = tokens->ids[i] | tokens->types[i] << TYPE_SHIFT;
    starts_of(rows)[row + 1] = rows->count += tokens->count;
    if (tokens->truncated && rows->truncated++ == 0)
        rows->first_truncated = row;
    return true;
}

struct text_columns {
    const struct table *table;
    const struct table_column **columns;
    size_t count;
};

static const char *text_at(const struct text_columns *texts, size_t index, size_t row) {
    return table_cell_text(texts->table, texts->columns[index], row);
}

/* The second text of a row's pair, which the caller frees, or NULL if it has only one. */
static char *join_others(const struct text_columns *texts, size_t row) {
    size_t size = 0;
    for (size_t i = 1; i < texts->count; i++)
        size += strlen(text_at(texts, i, row)) + 1;
    if (size == 0)
        return NULL;
    char *joined = memory_new(size, 1), *end = joined;
    for (size_t i = 1; i < texts->count; i++) {
        const char *text = text_at(texts, i, row);
        end = stpcpy(end > joined && *text ? stpcpy(end, " ") : end, text);
    }
    return joined;
}

bool token_rows_init(struct token_rows *rows, const struct encoder *encoder,
                     const struct table *table, const atomic_bool *stop, struct error *error) {
    if (!arena_init(&rows->starts, (table->rows + 1) * sizeof(size_t), "a table's tokens", error) ||
        !resize(rows, FIRST_BYTES, error))
        return false;
    const struct text_columns texts = {
        table, memory_new(encoder->text_count, sizeof(struct table_column *)), encoder->text_count};
    for (size_t i = 0; i < texts.count; i++)
        texts.columns[i] = table_find(table, encoder->features[i].name);
    struct tokens tokens = {0};
    bool ok = true;
    for (size_t row = 0; ok && row < table->rows; row++) {
        char *second = join_others(&texts, row);
        ok = check_stop(stop, error) &&
             tokenizer_encode(encoder->tokenizer, &tokens, text_at(&texts, 0, row), second,
                              encoder->features->length, error) &&
             append(rows, row, &tokens, error);
        free(second);
    }
    tokens_done(&tokens);
    free(texts.columns);
    return ok;
}

void token_rows_done(struct token_rows *rows) {
    arena_done(&rows->starts);
    arena_done(&rows->tokens);
}

size_t token_rows_memory_bytes(const struct token_rows *rows) {
    return rows->starts.size_bytes + rows->tokens.size_bytes;
}

void token_rows_read(const struct token_rows *rows, size_t field, const size_t *indices,
                     size_t count, struct field_values out) {
    for (size_t i = 0; i < count; i++) {
        const int32_t *tokens = tokens_of(rows, indices[i]);
        const size_t length = length_of(rows, indices[i]);
        for (size_t at = 0; at < length; at++)
            *out.ids++ = field == FIELD_INPUTS ? tokens[at] % IDS_MAX : tokens[at] >> TYPE_SHIFT;
        out.lengths[i] = (uint32_t)length;
    }
}

uint64_t token_rows_hash(const struct token_rows *rows, size_t row) {
    return XXH3_64bits(tokens_of(rows, row), length_of(rows, row) * sizeof(int32_t));
}
