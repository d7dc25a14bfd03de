/* A text passes through the parts of a tokenizer in this order: the added tokens are cut out, the
 * rest is normalized, the added tokens that are `normalized` are cut out, the pre-tokenizer cuts
 * the rest into words, and the model splits each word. The ids are then truncated, and put into the
 * post-processor's template. Any thread. */
#include "tokenizer/tokenizer.h"

#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/decoder.h"
#include "tokenizer/post_processor.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/unicode.h"

enum {
    FILE_BYTES_MAX = 128 << 20,
    ADDED_TOKENS_MAX = 1 << 16,
};

struct tokenizer {
    struct added_tokens added;
    struct text_normalizer normalizer;
    struct pre_tokenizer pre_tokenizer;
    struct subword_model model;
    struct post_processor post_processor;
    struct token_decoder decoder;
    bool truncates_left;
};

/* Reading */

struct tokenizer_parts {
    int version;
    json_t *added_tokens, *normalizer, *pre_tokenizer, *model, *post_processor, *decoder;
};

#define AT(member) offsetof(struct tokenizer_parts, member)

static const char *const versions[] = {"1.0", NULL};

static const struct key keys[] = {
    {"version", KEY_CHOICE, AT(version), .choices = versions},
    {"added_tokens", KEY_LIST, AT(added_tokens), .max = ADDED_TOKENS_MAX},
    {"normalizer", KEY_OBJECT, AT(normalizer)},
    {"pre_tokenizer", KEY_OBJECT, AT(pre_tokenizer)},
    {"model", KEY_OBJECT, AT(model), "the vocabulary and how words are split", .required = true},
    {"post_processor", KEY_OBJECT, AT(post_processor)},
    {"decoder", KEY_OBJECT, AT(decoder)},
    /* But for the side that is cut, these are only what the last caller happened to ask for. */
    {"truncation", KEY_PICKED},
    {"padding", KEY_PICKED},
    {0},
};

static bool read_parts(struct tokenizer *tokenizer, json_t *file, bool lower_case,
                       struct error *error) {
    struct tokenizer_parts parts = {0};
    struct text_normalizer *normalizer = &tokenizer->normalizer;
    return keys_read(file, "", &(struct key_set){keys, &parts}, 1, error) &&
           text_normalizer_read(normalizer, parts.normalizer, lower_case, error) &&
           pre_tokenizer_read(&tokenizer->pre_tokenizer, parts.pre_tokenizer,
                              normalizer->count > lower_case, error) &&
           post_processor_read(&tokenizer->post_processor, parts.post_processor, error) &&
           token_decoder_read(&tokenizer->decoder, parts.decoder, error) &&
           subword_model_read(&tokenizer->model, parts.model, error) &&
           added_tokens_read(&tokenizer->added, parts.added_tokens, &tokenizer->model.lexicon,
                             normalizer, error);
}

static bool truncates_left(const json_t *file, const char *side) {
    if (!side)
        side = json_string_value(json_object_get(json_object_get(file, "truncation"), "direction"));
    return side && strcasecmp(side, "left") == 0;
}

static bool read_file(struct tokenizer *tokenizer, const char *json, size_t size,
                      struct tokenizer_options options, struct error *error) {
    if (size > FILE_BYTES_MAX)
        return fail(error, ERROR_BAD_DATA, "has %zu bytes; the limit is %d", size, FILE_BYTES_MAX);
    json_error_t why;
    json_t *file = json_parse(json, size, JSON_SETTINGS, &why);
    if (!file)
        return fail(error, ERROR_BAD_DATA, "cannot be read as JSON: %s in line %d", why.text,
                    why.line);
    tokenizer->truncates_left = truncates_left(file, options.truncation_side);
    bool ok = read_parts(tokenizer, file, options.lower_case, error);
    json_decref(file);
    return ok;
}

/* The readers report faults as if the file were a spec. */
static void blame_file(struct error *error, const char *name) {
    const struct error fault = *error;
    error_set(error, ERROR_BAD_DATA, "%s: %s", name, fault.message);
    error_set_hint(error, "%s", fault.hint);
}

struct tokenizer *tokenizer_new(const char *json, size_t size, const char *name,
                                struct tokenizer_options options, struct error *error) {
    struct tokenizer *tokenizer = memory_new(1, sizeof *tokenizer);
    if (read_file(tokenizer, json, size, options, error))
        return tokenizer;
    if (error->code == ERROR_BAD_SPEC || error->code == ERROR_BAD_DATA)
        blame_file(error, name);
    tokenizer_free(tokenizer);
    return NULL;
}

void tokenizer_free(struct tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    added_tokens_done(&tokenizer->added);
    text_normalizer_done(&tokenizer->normalizer);
    pre_tokenizer_done(&tokenizer->pre_tokenizer);
    subword_model_done(&tokenizer->model);
    token_decoder_done(&tokenizer->decoder);
    free(tokenizer);
}

/* Facts */

static const struct input_template *template_for(const struct tokenizer *tokenizer, bool pair) {
    return pair ? &tokenizer->post_processor.pair : &tokenizer->post_processor.single;
}

size_t tokenizer_id_bound(const struct tokenizer *tokenizer) {
    const struct added_tokens *added = &tokenizer->added;
    size_t bound = tokenizer->model.lexicon.id_bound;
    if (added->count)
        bound = size_max(bound, (size_t)added->list[added->count - 1].id + 1);
    for (int pair = 0; pair < 2; pair++) {
        const struct input_template *layout = template_for(tokenizer, pair);
        for (size_t i = 0; i < layout->count; i++)
            if (layout->ids[i] >= 0)
                bound = size_max(bound, (size_t)layout->ids[i] + 1);
    }
    return bound;
}

size_t tokenizer_type_bound(const struct tokenizer *tokenizer) {
    size_t bound = 1;
    for (int pair = 0; pair < 2; pair++) {
        const struct input_template *layout = template_for(tokenizer, pair);
        for (size_t i = 0; i < layout->count; i++)
            bound = size_max(bound, layout->types[i] + 1u);
    }
    return bound;
}

int32_t tokenizer_find(const struct tokenizer *tokenizer, const char *token) {
    int32_t id = trie_find(&tokenizer->added.ids, view_of(token));
    return id != NO_ID ? id : trie_find(&tokenizer->model.lexicon.ids, view_of(token));
}

const char *tokenizer_special(const struct tokenizer *tokenizer, int32_t id) {
    const struct added_token *added = added_tokens_get(&tokenizer->added, id);
    return added && added->special ? added->spelling : NULL;
}

size_t tokenizer_frame_size(const struct tokenizer *tokenizer, bool pair) {
    return template_for(tokenizer, pair)->count - (pair ? 2 : 1);
}

struct text_frame tokenizer_frame(const struct tokenizer *tokenizer) {
    const struct input_template *layout = template_for(tokenizer, false);
    size_t at = 0;
    while (layout->ids[at] != TEMPLATE_FIRST_TEXT)
        at++;
    return (struct text_frame){layout->ids, layout->ids + at + 1, at, layout->count - at - 1};
}

/* Encoding */

static bool split_normalized(const struct tokenizer *tokenizer, struct text_view text,
                             bool is_start, struct token_work *work) {
    for (struct added_token_scan scan = {text, .normalized = true};; is_start = false) {
        struct text_view before;
        int32_t id = added_tokens_next(&tokenizer->added, &scan, &before);
        if (!pre_tokenizer_apply(&tokenizer->pre_tokenizer, &tokenizer->model, before, is_start,
                                 work))
            return false;
        if (id == NO_ID)
            return true;
        if (!token_work_add(work, id))
            return false;
    }
}

static bool split_text(const struct tokenizer *tokenizer, struct text_view text,
                       struct token_work *work) {
    size_t valid = unicode_valid_bytes(text);
    if (valid < text.size)
        return fail(work->error, ERROR_BAD_DATA, "the text is not UTF-8 at byte %zu", valid);
    struct added_token_scan scan = {text};
    for (bool is_start = true;; is_start = false) {
        struct text_view before;
        int32_t id = added_tokens_next(&tokenizer->added, &scan, &before);
        if (!text_normalizer_apply(&tokenizer->normalizer, &before, work) ||
            !split_normalized(tokenizer, before, is_start, work))
            return false;
        if (id == NO_ID)
            return true;
        if (!token_work_add(work, id))
            return false;
    }
}

static struct token_work *begin(struct tokens *tokens, size_t size, struct error *error) {
    tokens->count = 0;
    tokens->truncated = false;
    if (!tokens->work)
        tokens->work = memory_new(1, sizeof *tokens->work);
    token_work_begin(tokens->work, size, error);
    return tokens->work;
}

/* The ids and the types share a block. */
static bool reserve(struct tokens *tokens, size_t count, struct error *error) {
    if (tokens->ids && count <= tokens->capacity)
        return true;
    size_t capacity = size_max(count, 2 * tokens->capacity);
    int32_t *ids = scratch_resize(tokens->ids, capacity, sizeof *ids + 1, error);
    if (!ids)
        return false;
    tokens->ids = ids;
    tokens->types = (uint8_t *)(ids + capacity);
    tokens->capacity = capacity;
    return true;
}

/* The work's ids from `start` on that one text keeps. */
struct kept_ids {
    size_t start, count;
};

static void append(struct tokens *tokens, int32_t id, uint8_t type) {
    tokens->ids[tokens->count] = id;
    tokens->types[tokens->count++] = type;
}

static bool fill_template(struct tokens *tokens, const struct input_template *layout,
                          const struct kept_ids texts[2], struct error *error) {
    if (!reserve(tokens, layout->count + texts[0].count + texts[1].count, error))
        return false;
    const int32_t *ids = tokens->work->ids.base;
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->ids[i] >= 0) {
            append(tokens, layout->ids[i], layout->types[i]);
            continue;
        }
        const struct kept_ids *text = &texts[layout->ids[i] == TEMPLATE_SECOND_TEXT];
        for (size_t j = 0; j < text->count; j++)
            append(tokens, ids[text->start + j], layout->types[i]);
    }
    tokens->truncated = texts[0].count + texts[1].count < tokens->work->id_count;
    return true;
}

/* The longer text is cut first. If both are cut, the longer one keeps the odd token. */
static void truncate_texts(struct kept_ids texts[2], size_t room) {
    bool first_is_longer = texts[0].count > texts[1].count;
    struct kept_ids *shorter = &texts[first_is_longer], *longer = &texts[!first_is_longer];
    shorter->count = size_min(shorter->count, room / 2);
    longer->count = size_min(longer->count, room - shorter->count);
}

bool tokenizer_split(const struct tokenizer *tokenizer, struct tokens *tokens, const char *text,
                     size_t size, struct error *error) {
    static const struct input_template bare = {{TEMPLATE_FIRST_TEXT}, .count = 1};
    struct token_work *work = begin(tokens, size, error);
    return split_text(tokenizer, (struct text_view){size ? text : "", size}, work) &&
           fill_template(tokens, &bare, (struct kept_ids[2]){{0, work->id_count}}, error);
}

bool tokenizer_encode(const struct tokenizer *tokenizer, struct tokens *tokens, const char *first,
                      const char *second, size_t length, struct error *error) {
    const struct text_view texts[2] = {view_of(first), view_of(second ? second : "")};
    struct token_work *work = begin(tokens, texts[0].size + texts[1].size, error);
    size_t frame_size = tokenizer_frame_size(tokenizer, second != NULL);
    if (length <= frame_size)
        return fail(error, ERROR_BAD_DATA,
                    "a length of %zu leaves no room beside the tokenizer's %zu special tokens",
                    length, frame_size);
    struct kept_ids kept[2];
    for (size_t i = 0; i < 2; i++) {
        kept[i].start = work->id_count;
        if (!split_text(tokenizer, texts[i], work))
            return false;
        kept[i].count = work->id_count - kept[i].start;
    }
    const size_t ends[2] = {kept[1].start, work->id_count};
    truncate_texts(kept, length - frame_size);
    for (size_t i = 0; tokenizer->truncates_left && i < 2; i++)
        kept[i].start = ends[i] - kept[i].count;
    return fill_template(tokens, template_for(tokenizer, second != NULL), kept, error);
}

void tokens_done(struct tokens *tokens) {
    if (tokens->work)
        token_work_done(tokens->work);
    free(tokens->work);
    free(tokens->ids);
    *tokens = (struct tokens){0};
}

/* Decoding */

/* It is empty for an id that decoding leaves out. */
static struct text_view spelling_of(const struct tokenizer *tokenizer, int32_t id) {
    const struct added_token *added = added_tokens_get(&tokenizer->added, id);
    if (added)
        return view_of(added->special ? "" : added->spelling);
    return lexicon_spelling(&tokenizer->model.lexicon, id);
}

static char *decode(const struct tokenizer *tokenizer, const int32_t *ids, size_t count,
                    bool is_first) {
    size_t room = 0;
    for (size_t i = 0; i < count; i++)
        room += spelling_of(tokenizer, ids[i]).size + 1;
    char *written = memory_new(room, 1), *end = written;
    for (size_t i = 0; i < count; i++) {
        struct text_view token = spelling_of(tokenizer, ids[i]);
        if (token.size == 0)
            continue;
        end = tokenizer->decoder.write(&tokenizer->decoder, end, token, is_first);
        is_first = false;
    }
    char *text = token_decoder_finish((struct text_view){written, (size_t)(end - written)});
    free(written);
    return text;
}

char *tokenizer_decode(const struct tokenizer *tokenizer, const int32_t *ids, size_t count) {
    return decode(tokenizer, ids, count, true);
}

char *tokenizer_decode_rest(const struct tokenizer *tokenizer, const int32_t *ids, size_t count) {
    return decode(tokenizer, ids, count, false);
}

size_t tokenizer_longest_token(const struct tokenizer *tokenizer) {
    size_t size = size_max(tokenizer->model.lexicon.longest_bytes, tokenizer->added.longest_bytes);
    return token_decoder_bound(&tokenizer->decoder, size);
}
