/* The format `text`: windows on a corpus, whose labels are their next tokens or their masked ones.
 *
 * The corpus has two parts, of which the second is held out and may be empty. The examples are
 * windows that tile the first part and then the second. Training ignores the index of the example
 * that is asked for, and cuts a window at a random place in the first part. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "base/text.h"
#include "data/features/table_spec.h"
#include "data/row_set.h"
#include "data/text/corpus.h"
#include "data/text/token_inputs.h"
#include "data/text/token_source.h"

/* The sub-stream of a step that windows are drawn from; no layer has it. */
static const uint64_t windows_stream = 0x74657874;

struct text_settings {
    const char *path;
    size_t length, vocabulary;
    enum objective objective;
    double mask_rate;
};

struct text_dataset {
    struct corpus corpus;
    struct language language;
    struct text_frame frame; /* the tokens that a pretrained model has around each window */
    size_t length;           /* of a window, without those */
    size_t lead;             /* how far labels are ahead of inputs */
    size_t boundary;         /* the first token that is held out */
    struct row_set kept, held_out;
};

#define AT(member) offsetof(struct text_settings, member)

static const struct key keys[] = {
    {"path", KEY_TEXT, AT(path), "a file of text, or an npy file of token ids", .required = true,
     .max = PATH_MAX},
    {"length", KEY_SIZE, AT(length), "the tokens in a window", .fallback = "128", .min = 2,
     .max = TEXT_LENGTH_MAX},
    {"vocabulary", KEY_SIZE, AT(vocabulary), "the number of token ids, if the file holds those",
     .min = 2, .max = IDS_MAX - 1},
    {"objective", KEY_CHOICE, AT(objective), "which tokens are predicted",
     .fallback = "\"next_token\"", .choices = objective_names},
    {"mask_rate", KEY_NUMBER, AT(mask_rate), "the share of tokens that a masked model predicts",
     .fallback = "0.15", .max = 1, .positive = true},
    {0},
};

/* Inferring the format */

static bool is_named(const json_t *source, const char *ending) {
    const char *path = json_string_value(json_object_get(source, "path"));
    return path &&
           (text_ends_with(path, ending) || text_ends_with(path, key_path("%s.gz", ending).text));
}

static bool has_settings(const json_t *source) {
    for (const struct key *key = keys + 1; key->name; key++)
        if (json_object_get(source, key->name))
            return true;
    return false;
}

/* Without a key of this format, it claims only a source that has nothing but the path of a .txt or
 * .npy file. A .txt with any other key is a table. */
static bool text_claims(const json_t *source) {
    return has_settings(source) || (json_object_size(source) == 1 &&
                                    (is_named(source, ".txt") || is_named(source, ".npy")));
}

/* In a spec that names a target column, a .txt is a table too. */
static void text_infer_format(json_t *source, const struct source *train, bool has_target) {
    (void)train;
    if (has_target && json_object_size(source) == 1 && is_named(source, ".txt"))
        json_object_set_new(source, "format", json_string(format_name(&table_format, source)));
}

/* Opening */

/* All of a run's sources have to agree with its model on what a token means. */
static bool check_language(const struct dataset *dataset, struct error *error) {
    const struct language *own = &((const struct text_dataset *)dataset->state)->language;
    const char *path = dataset->source->path.text;
    struct language model;
    if (dataset->use->may_refit || !language_read(&model, dataset_inherited(dataset)))
        return true;
    if (model.objective != own->objective)
        return fail_key(error, path, "objective", "the model's is \"%s\"",
                        objective_names[model.objective]);
    json_t *fitted = language_write(own);
    const bool same = json_equal(dataset_inherited(dataset), fitted);
    json_decref(fitted);
    return same || fail_key(error, path, "vocabulary", "the model reads %zu different %s",
                            model.vocabulary, model.bytes ? "bytes" : "token ids");
}

/* Sets the boundary between the training and held-out tokens. A corpus that is only evaluated on
 * may be shorter than a window. */
static bool divide(struct dataset *dataset, struct error *error) {
    const struct text_settings *settings = dataset->source->settings;
    const struct dataset_use *use = dataset->use;
    struct text_dataset *text = dataset->state;
    size_t tokens = text->corpus.tokens.rows, held = 0;
    if (use->for_training && use->spec->fraction)
        held = size_min((size_t)fmax(nearbyint(use->spec->fraction * (double)tokens), 1), tokens);
    text->boundary = tokens - held;
    size_t needed = (use->for_training ? text->length : 1) + text->lead;
    if (text->boundary >= needed)
        return true;
    error_set(error, ERROR_BAD_DATA, "%s has %zu tokens%s, and a window takes %zu", settings->path,
              text->boundary, held ? " before those held out" : "", needed);
    if (needed > 1 + text->lead)
        error_set_hint(error, "give the source a shorter length, or more text");
    return token_source_blame_file(dataset, error);
}

static bool list_windows(struct dataset *dataset, size_t length, struct error *error) {
    struct text_dataset *text = dataset->state;
    size_t kept = size_div_up(text->boundary - text->lead, length);
    dataset->examples = kept + size_div_up(text->corpus.tokens.rows - text->boundary, length);
    if (!row_set_init(&text->kept, dataset->examples, error) ||
        !row_set_init(&text->held_out, dataset->examples, error))
        return false;
    for (size_t i = 0; i < dataset->examples; i++)
        row_set_toggle(i < kept ? &text->kept : &text->held_out, i);
    row_set_seal(&text->kept);
    row_set_seal(&text->held_out);
    dataset->kept = &text->kept;
    dataset->held_out = &text->held_out;
    return true;
}

static struct language plain_language(const struct text_settings *settings) {
    const size_t vocabulary = settings->vocabulary ? settings->vocabulary : BYTE_TOKENS;
    return (struct language){settings->objective, !settings->vocabulary, vocabulary,
                             (int32_t)vocabulary};
}

static bool take_language(struct dataset *dataset, const struct tokenizer *tokenizer,
                          struct error *error) {
    const struct pretrained_inputs *pretrained = dataset->use->pretrained;
    struct language *language = &((struct text_dataset *)dataset->state)->language;
    if (token_source_find_decoder(language, dataset))
        return true;
    if (pretrained)
        *language = (struct language){OBJECTIVE_MASKED, false, tokenizer_id_bound(tokenizer),
                                      pretrained->mask, true,  pretrained->token_types};
    else if (!language_read(language, dataset_inherited(dataset)))
        return fail_key(error, dataset->source->path.text, "", "the model's tokens are not known");
    return language->mask != NO_ID ||
           fail_key(error, "model", "pretrained", "its tokenizer has no mask token");
}

/* A pretrained model brings its own tokens. An encoder fills in masked ones, and a decoder predicts
 * the next, so its windows have nothing after them. */
static bool take_tokenizer(struct dataset *dataset, const struct tokenizer *tokenizer,
                           struct error *error) {
    const struct text_settings *settings = dataset->source->settings;
    const char *path = dataset->source->path.text;
    struct text_dataset *text = dataset->state;
    if (!take_language(dataset, tokenizer, error))
        return false;
    const bool decodes = text->language.context > 0;
    const enum objective objective = decodes ? OBJECTIVE_NEXT_TOKEN : OBJECTIVE_MASKED;
    if (settings->objective != objective)
        return fail_key(error, path, "objective", "a pretrained %s's is \"%s\"",
                        decodes ? "decoder" : "encoder", objective_names[objective]);
    if (settings->vocabulary)
        return fail_key(error, path, "vocabulary", "a pretrained model reads text, not ids");
    text->frame = tokenizer_frame(tokenizer);
    text->frame.after_count *= !decodes;
    const size_t frame = text->frame.before_count + text->frame.after_count;
    if (settings->length <= frame)
        return fail_key(error, path, "length", "must exceed the %zu tokens around a window", frame);
    text->corpus.tokenizer = tokenizer;
    text->length -= frame;
    return true;
}

static void describe_fields(struct dataset *dataset) {
    const struct text_settings *settings = dataset->source->settings;
    const size_t length = settings->length;
    const struct text_dataset *text = dataset->state;
    const struct language *language = &text->language;
    const bool adds_mask = language->objective == OBJECTIVE_MASKED && !language->tokenized;
    for (size_t field = 0; field < ARRAY_FIELDS; field++)
        dataset->fields[field] = field_of_sequences(field, length, language->vocabulary + adds_mask,
                                                    LENGTH_PADDED_RIGHT);
    if (language->objective == OBJECTIVE_MASKED)
        dataset->fields[FIELD_LABELS].mean_length = settings->mask_rate * (double)text->length;
    if (language->tokenized)
        token_inputs_describe(dataset->fields, text->corpus.tokenizer, length,
                              language->token_types);
}

static bool text_open(struct dataset *dataset, struct error *error) {
    const struct text_settings *settings = dataset->source->settings;
    const struct assets *assets = dataset_assets(dataset);
    struct text_dataset *text = dataset->state;
    text->corpus = (struct corpus){settings->path, settings->vocabulary};
    text->language = plain_language(settings);
    text->length = settings->length;
    text->lead = settings->objective != OBJECTIVE_MASKED;
    if (assets && assets->tokenizer && !take_tokenizer(dataset, assets->tokenizer, error))
        return false;
    if (!corpus_measure(&text->corpus, dataset->opener, dataset->use->stop, error))
        return token_source_blame_file(dataset, error);
    if (text->corpus.guessed_encoding)
        dataset_warn(dataset, "%s is not UTF-8, and is read as %s", settings->path,
                     text->corpus.guessed_encoding);
    if (text->corpus.starts_as_json && text->language.context)
        dataset_warn(dataset,
                     "%s starts as JSON does, and is learnt as a text, with its brackets and "
                     "quotes; conversations need the format \"chat\"",
                     settings->path);
    if (!check_language(dataset, error) || !divide(dataset, error) ||
        !list_windows(dataset, text->length, error))
        return false;

    describe_fields(dataset);
    dataset->stored_dtype = text->corpus.header.dtype;
    dataset->other_bytes =
        size_add(column_size_bytes(&text->corpus.tokens), 2 * text->kept.memory.size_bytes);
    return token_source_fit(dataset, &text->language, error);
}

static bool text_load(struct dataset *dataset, const atomic_bool *stop, struct error *error) {
    struct corpus *corpus = &((struct text_dataset *)dataset->state)->corpus;
    if (!corpus_load(corpus, dataset->opener, stop, error))
        return token_source_blame_file(dataset, error);
    dataset->fingerprint = column_hash(&corpus->tokens, 0, stop);
    return check_stop(stop, error);
}

static void text_close(struct dataset *dataset) {
    struct text_dataset *text = dataset->state;
    column_done(&text->corpus.tokens);
    row_set_done(&text->kept);
    row_set_done(&text->held_out);
}

/* Reading */

struct text_window {
    size_t start, count; /* of its inputs */
    uint64_t stream;     /* for its masks */
};

/* An evaluation window's masks do not depend on the seed, so that all runs are scored on the same
 * test. */
static struct text_window fixed_window(const struct text_dataset *text, size_t length,
                                       size_t index) {
    bool held = index >= text->kept.count;
    size_t start =
        held ? text->boundary - text->lead + (index - text->kept.count) * length : index * length;
    size_t end = (held ? text->corpus.tokens.rows : text->boundary) - text->lead;
    return (struct text_window){start, size_min(end - start, length), random_bits(0, start)};
}

static struct text_window drawn_window(const struct text_dataset *text, size_t length,
                                       uint64_t stream) {
    size_t starts = text->boundary - text->lead - length + 1;
    return (struct text_window){random_bits(stream, 0) % starts, length, random_bits(stream, 1)};
}

/* Masks as BERT does. It chooses exactly the share `rate` of the tokens, in one pass, and only
 * those are labels. As inputs, 80% of them are masked and 10% replaced at random. */
static void mask(int32_t *tokens, size_t field, const struct text_window *window, double rate,
                 const struct language *language) {
    size_t left = (size_t)fmax(nearbyint(rate * (double)window->count), 1);
    for (size_t i = 0; i < window->count; i++) {
        uint64_t stream = random_bits(window->stream, i);
        bool chosen = random_bits(stream, 0) % (window->count - i) < left;
        left -= chosen;
        if (field == FIELD_LABELS && !chosen)
            tokens[i] = NO_ID;
        if (field == FIELD_LABELS || !chosen)
            continue;
        uint64_t tenth = random_bits(stream, 1) % 10;
        if (tenth < 9)
            tokens[i] = tenth < 8 ? language->mask
                                  : (int32_t)(random_bits(stream, 2) % language->vocabulary);
    }
}

static int32_t *write_frame(int32_t *out, size_t field, const int32_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++)
        *out++ = field == FIELD_LABELS ? NO_ID : ids[i];
    return out;
}

/* Returns the end of what it wrote. */
static int32_t *read_window(int32_t *out, const struct dataset *dataset, size_t field,
                            const struct text_window *window) {
    const struct text_settings *settings = dataset->source->settings;
    const struct text_dataset *text = dataset->state;
    const struct text_frame *frame = &text->frame;
    const size_t ahead = field == FIELD_LABELS ? text->lead : 0;
    if (field == FIELD_TOKEN_TYPES) {
        const size_t count = frame->before_count + window->count + frame->after_count;
        return (int32_t *)memset(out, 0, count * sizeof *out) + count;
    }
    out = write_frame(out, field, frame->before, frame->before_count);
    for (size_t i = 0; i < window->count; i++)
        out[i] = (int32_t)column_value(&text->corpus.tokens, window->start + ahead + i);
    if (settings->objective == OBJECTIVE_MASKED)
        mask(out, field, window, settings->mask_rate, &text->language);
    return write_frame(out + window->count, field, frame->after, frame->after_count);
}

static void text_read(const struct dataset *dataset, size_t field, const size_t *indices,
                      size_t count, const struct draw *draw, struct field_values out) {
    const struct text_dataset *text = dataset->state;
    for (size_t row = 0; shape_size(&dataset->fields[field].shape) && row < count; row++) {
        struct text_window window =
            draw ? drawn_window(text, text->length,
                                random_bits(random_bits(draw->stream, windows_stream),
                                            draw->first_row + row))
                 : fixed_window(text, text->length, indices[row]);
        int32_t *end = read_window(out.ids, dataset, field, &window);
        out.lengths[row] = (uint32_t)(end - out.ids);
        out.ids = end;
    }
}

/* Hashing. Each label has a rolling sum of the last CONTEXT tokens. One sum in 16 is hashed, chosen
 * by its value, so that a passage gives the same hashes wherever the windows cut it. */

enum {
    CONTEXT = 64, /* the sum doubles at each token, so it forgets one after 64 */
    ROLL_MAX = 256,
};

struct rolling_hash {
    size_t at; /* the next token */
    uint64_t sum;
};

/* Takes in up to ROLL_MAX tokens before `end`, and returns how many sums it has `chosen`. No branch
 * depends on a sum, since it could not be predicted. */
static size_t roll(uint64_t *chosen, struct rolling_hash *rolling, const struct column *tokens,
                   size_t end) {
    static const uint64_t scatter = 0x9e3779b97f4a7c15;
    const struct column column = *tokens;
    uint64_t sum = rolling->sum;
    size_t count = 0;
    end = size_min(end, rolling->at + ROLL_MAX);
    for (size_t at = rolling->at; at < end; at++) {
        sum =
            2 * sum + (column.bytes ? column.memory.base[at] : (uint32_t)column_value(&column, at));
        chosen[count] = sum;
        count += sum * scatter < UINT64_MAX / 16;
    }
    *rolling = (struct rolling_hash){end, sum};
    return count;
}

static void text_hash(const struct dataset *dataset, const size_t *indices, size_t count,
                      const struct hash_sink *sink) {
    const struct text_dataset *text = dataset->state;
    struct rolling_hash rolling = {0};
    uint64_t chosen[ROLL_MAX];
    for (size_t i = 0; i < count; i++) {
        const struct text_window window = fixed_window(text, text->length, indices[i]);
        const size_t first = window.start + text->lead, end = first + window.count;
        if (rolling.at != first) {
            rolling = (struct rolling_hash){first - size_min(first, CONTEXT - 1)};
            roll(chosen, &rolling, &text->corpus.tokens, first);
        }
        while (rolling.at < end)
            for (size_t left = roll(chosen, &rolling, &text->corpus.tokens, end); left > 0;)
                sink->take(sink->context, indices[i], random_bits(chosen[--left], 0));
    }
}

const struct format corpus_format = {
    .name = "text",
    .keys = keys,
    .settings_size = sizeof(struct text_settings),
    .state_size = sizeof(struct text_dataset),
    .usual_fraction = 0.1,
    .has_sequences = true,
    .has_text = true,
    .draws = true,
    .preprocessor = &text_preprocessor,
    .claims = text_claims,
    .infer_format = text_infer_format,
    .open = text_open,
    .load = text_load,
    .read = text_read,
    .hash = text_hash,
    .close = text_close,
};
