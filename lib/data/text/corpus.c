/* Reads a corpus from a file. Any thread that may block. */
#include "data/text/corpus.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "data/csv/decoder.h"
#include "data/format.h"

enum {
    BLOCK_BYTES = 1 << 18
};

/* Refuses an array file that is read as bytes, which would train without an error but learn nothing
 * useful. */
static bool check_not_array(const struct array_file *file, const char *start, size_t size,
                            struct error *error) {
    static const char magic[] = "\x93NUMPY";
    if (size < strlen(magic) || memcmp(start, magic, strlen(magic)) != 0)
        return true;
    error_set(error, ERROR_BAD_DATA, "%s is a NumPy array, not text", array_file_name(file));
    return fail_hint(error, "to read it as token ids, give the source their vocabulary");
}

static bool count_bytes(struct array_file *file, struct array_header *header,
                        const atomic_bool *stop, struct error *error) {
    *header = (struct array_header){DTYPE_U8, {1, {0}}};
    char *block = memory_new(BLOCK_BYTES, 1);
    bool ok = true;
    for (size_t count = BLOCK_BYTES, *total = header->shape.dims; ok && count == BLOCK_BYTES;
         *total += count)
        ok = check_stop(stop, error) &&
             array_file_read_some(file, block, BLOCK_BYTES, &count, error) &&
             (*total > 0 || check_not_array(file, block, count, error));
    free(block);
    return ok;
}

static bool read_array_header(struct array_file *file, struct array_header *header,
                              struct error *error) {
    if (!npy_read_header(file, header, error) || !array_check(file, header, error))
        return false;
    if (header->shape.rank == 1)
        return true;
    error_set(error, ERROR_BAD_DATA, "%s has the shape %s, and tokens come as one long row",
              array_file_name(file), shape_text(&header->shape).text);
    return fail_hint(error, "flatten it with numpy.ravel");
}

/* Where a block of text is cut, so that the rest joins the next: before the last run of white
 * space, which a token may begin with. */
static size_t find_cut(const char *text, size_t size) {
    size_t cut = size;
    while (cut > 0 && !isspace((unsigned char)text[cut - 1]))
        cut--;
    while (cut > 0 && isspace((unsigned char)text[cut - 1]))
        cut--;
    return cut > 0 && size - cut <= BLOCK_BYTES ? cut : size;
}

/* Counts the tokens, and stores those that the corpus has room for. */
static void take_tokens(struct corpus *corpus, size_t *count, const struct tokens *tokens) {
    float *stored = (float *)corpus->tokens.memory.base;
    for (size_t i = 0; i < tokens->count; i++, ++*count)
        if (stored && *count < corpus->tokens.rows)
            stored[*count] = (float)tokens->ids[i];
}

static bool tokenize(struct corpus *corpus, size_t *count, const struct opener *opener,
                     const atomic_bool *stop, struct error *error) {
    struct text_decoder *decoder = decoder_open(opener, corpus->path, NULL, error);
    char *text = memory_new(BLOCK_BYTES + DECODER_READ_MAX_BYTES, 1);
    struct tokens tokens = {0};
    bool ok = decoder != NULL;
    *count = 0;
    for (size_t held = 0, added = 1; ok && added > 0;) {
        ok = check_stop(stop, error) && decoder_read(decoder, text + held, &added, error);
        const size_t size = held + (ok ? added : 0), cut = added ? find_cut(text, size) : size;
        if (*count == 0 && size >= 2)
            corpus->starts_as_json = memcmp(text, "{\"", 2) == 0;
        ok = ok && tokenizer_split(corpus->tokenizer, &tokens, text, cut, error);
        take_tokens(corpus, count, &tokens);
        memmove(text, text + cut, held = size - cut);
    }
    if (ok && decoder_is_stuck(decoder))
        ok = fail(error, ERROR_BAD_DATA, "%s has bytes that are not valid %s", corpus->path,
                  decoder_encoding(decoder));
    if (ok && decoder_has_guessed(decoder))
        corpus->guessed_encoding = "Windows-1252";
    tokens_done(&tokens);
    free(text);
    decoder_close(decoder);
    return ok;
}

static bool count_tokens(struct corpus *corpus, const struct opener *opener,
                         const atomic_bool *stop, struct error *error) {
    corpus->header = (struct array_header){DTYPE_I32, {1, {0}}};
    corpus->tokens = (struct column){.width = 1, .scale = 1};
    return tokenize(corpus, &corpus->tokens.rows, opener, stop, error);
}

static bool load_tokens(struct corpus *corpus, const struct opener *opener, const atomic_bool *stop,
                        struct error *error) {
    size_t count;
    return column_allocate(&corpus->tokens, "the tokens", error) &&
           tokenize(corpus, &count, opener, stop, error) &&
           (count == corpus->tokens.rows ||
            fail(error, ERROR_BAD_DATA, "%s has changed since it was opened", corpus->path));
}

bool corpus_measure(struct corpus *corpus, const struct opener *opener, const atomic_bool *stop,
                    struct error *error) {
    if (corpus->tokenizer)
        return count_tokens(corpus, opener, stop, error);
    struct array_header *header = &corpus->header;
    struct array_file *file = array_file_open(opener, corpus->path, error);
    bool ok = file && (corpus->vocabulary ? read_array_header(file, header, error)
                                          : count_bytes(file, header, stop, error));
    array_file_close(file);
    corpus->tokens = (struct column){
        .rows = header->shape.dims[0], .width = 1, .bytes = header->dtype == DTYPE_U8, .scale = 1};
    return ok;
}

static bool skip_header(struct array_file *file, const struct corpus *corpus, struct error *error) {
    struct array_header header;
    return read_array_header(file, &header, error) &&
           (array_header_equal(&header, &corpus->header) ||
            fail(error, ERROR_BAD_DATA, "%s has changed since it was opened", corpus->path));
}

static bool check_range(const struct corpus *corpus, const atomic_bool *stop, struct error *error) {
    for (size_t position = 0; position < corpus->tokens.rows; position++) {
        if (position % STOP_CHECK_PERIOD == 0 && !check_stop(stop, error))
            return false;
        if (!column_holds_class(&corpus->tokens, position, corpus->vocabulary))
            return fail(error, ERROR_BAD_DATA,
                        "%s has the token %.9g at position %zu (counting from 0), but the "
                        "vocabulary has the whole numbers from 0 to %zu",
                        corpus->path, (double)column_value(&corpus->tokens, position), position,
                        corpus->vocabulary - 1);
    }
    return true;
}

bool corpus_load(struct corpus *corpus, const struct opener *opener, const atomic_bool *stop,
                 struct error *error) {
    if (corpus->tokenizer)
        return load_tokens(corpus, opener, stop, error);
    struct array_file *file = array_file_open(opener, corpus->path, error);
    const struct array_means means = {opener->cache, .stop = stop};
    bool ok = file && (!corpus->vocabulary || skip_header(file, corpus, error)) &&
              array_read(file, &corpus->header, &corpus->tokens, &means, error) &&
              (!corpus->vocabulary || check_range(corpus, stop, error));
    array_file_close(file);
    return ok;
}
