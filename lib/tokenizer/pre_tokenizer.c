/* Each type of pre-tokenizer is read as a few cuts and rewrites. A piece goes through all the later
 * steps and the model before the next is cut off, so no list of words is kept. Any thread. */
#include "tokenizer/pre_tokenizer.h"

#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/byte_level.h"
#include "tokenizer/metaspace.h"
#include "tokenizer/unicode.h"

/* Reading */

/* The options of all types but ByteLevel and Metaspace. */
struct pre_tokenizer_options {
    enum cut_behavior behavior;
    bool invert, individual_digits;
    json_t *pattern, *pretokenizers;
};

#define AT(member) offsetof(struct pre_tokenizer_options, member)

static const char *const behaviors[] = {"Removed",        "Isolated",   "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};

static const struct key digits_keys[] = {{"individual_digits", KEY_BOOL, AT(individual_digits)},
                                         {0}};

static const struct key punctuation_keys[] = {
    {"behavior", KEY_CHOICE, AT(behavior), .fallback = "\"Isolated\"", .choices = behaviors},
    {0},
};

static const struct key split_keys[] = {
    {"pattern", KEY_ANY, AT(pattern)},
    {"behavior", KEY_CHOICE, AT(behavior), "what becomes of a match", .required = true,
     .choices = behaviors},
    {"invert", KEY_BOOL, AT(invert)},
    {0},
};

static const struct key sequence_keys[] = {
    {"pretokenizers", KEY_LIST, AT(pretokenizers), "the parts", .required = true,
     .max = TOKENIZER_STEPS_MAX},
    {0},
};

/* One part, while it is being read. */
struct pre_tokenizer_part {
    struct pre_tokenizer *pre_tokenizer;
    json_t *json;
    const char *path;
    struct pre_tokenizer_options options;
};

static void step_done(struct pre_tokenizer_step *step) {
    text_pattern_done(&step->cut.pattern);
    text_rewrite_done(&step->rewrite);
}

/* Takes the step, even if it fails. */
static bool add(const struct pre_tokenizer_part *part, struct pre_tokenizer_step step,
                struct error *error) {
    struct pre_tokenizer *pre_tokenizer = part->pre_tokenizer;
    if (pre_tokenizer->count == TOKENIZER_STEPS_MAX) {
        step_done(&step);
        return fail_key(error, part->path, "", "makes more than %d steps", TOKENIZER_STEPS_MAX);
    }
    pre_tokenizer->steps[pre_tokenizer->count++] = step;
    return true;
}

static bool add_cut(const struct pre_tokenizer_part *part, struct text_cut cut,
                    struct error *error) {
    return add(part, (struct pre_tokenizer_step){STEP_CUTS, .cut = cut}, error);
}

static bool add_cut_at(const struct pre_tokenizer_part *part, bool (*is_delimiter)(int32_t c),
                       enum cut_behavior behavior, struct error *error) {
    return add_cut(part, (struct text_cut){is_delimiter, .behavior = behavior}, error);
}

static bool add_rewrite(const struct pre_tokenizer_part *part, struct text_rewrite rewrite,
                        struct error *error) {
    return add(part, (struct pre_tokenizer_step){STEP_REWRITES, .rewrite = rewrite}, error);
}

static struct text_rewrite ensuring_prefix(const char *prefix) {
    return (struct text_rewrite){REWRITE_ENSURE_PREFIX, text_new("%s", prefix)};
}

static bool read_options(struct pre_tokenizer_part *part, const struct key *keys,
                         struct error *error) {
    return part_read_options(part->json, part->path, keys, &part->options, error);
}

static bool read_whitespace_split(struct pre_tokenizer_part *part, struct error *error) {
    return read_options(part, NULL, error) &&
           add_cut_at(part, unicode_is_space, CUT_REMOVED, error);
}

static bool read_whitespace(struct pre_tokenizer_part *part, struct error *error) {
    return read_whitespace_split(part, error) &&
           add_cut_at(part, unicode_is_word, CUT_CONTIGUOUS, error);
}

static bool read_bert(struct pre_tokenizer_part *part, struct error *error) {
    return read_whitespace_split(part, error) &&
           add_cut_at(part, unicode_is_punctuation, CUT_ISOLATED, error);
}

static bool read_punctuation(struct pre_tokenizer_part *part, struct error *error) {
    return read_options(part, punctuation_keys, error) &&
           add_cut_at(part, unicode_is_punctuation, part->options.behavior, error);
}

static bool read_digits(struct pre_tokenizer_part *part, struct error *error) {
    return read_options(part, digits_keys, error) &&
           add_cut_at(part, unicode_is_number,
                      part->options.individual_digits ? CUT_ISOLATED : CUT_CONTIGUOUS, error);
}

static bool read_split(struct pre_tokenizer_part *part, struct error *error) {
    if (!read_options(part, split_keys, error))
        return false;
    struct text_cut cut = {.behavior = part->options.behavior, .invert = part->options.invert};
    return text_pattern_read(&cut.pattern, part->options.pattern, part->path, error) &&
           add_cut(part, cut, error);
}

static bool read_byte_level(struct pre_tokenizer_part *part, struct error *error) {
    const struct text_cut words = {.delimiter_end = byte_level_word_end, .behavior = CUT_ISOLATED};
    struct byte_level options;
    return byte_level_read(&options, part->json, part->path, error) &&
           (!options.add_prefix_space || add_rewrite(part, ensuring_prefix(" "), error)) &&
           (!options.use_regex || add_cut(part, words, error)) &&
           add_rewrite(part, (struct text_rewrite){REWRITE_SHOW_BYTES}, error);
}

static bool add_metaspace_prefix(const struct pre_tokenizer_part *part,
                                 const struct metaspace *options, struct error *error) {
    if (options->prefix != METASPACE_FIRST)
        return options->prefix == METASPACE_NEVER ||
               add_rewrite(part, ensuring_prefix(options->mark), error);
    /* `tokenizers` goes by the offset in the original text, which is not tracked here. */
    if (part->pre_tokenizer->is_normalized)
        return fail_key(error, part->path, "prepend_scheme",
                        "after a normalizer, expected \"always\" or \"never\", got \"first\"");
    return add(
        part,
        (struct pre_tokenizer_step){STEP_REWRITES_START, .rewrite = ensuring_prefix(options->mark)},
        error);
}

static bool read_metaspace(struct pre_tokenizer_part *part, struct error *error) {
    struct metaspace options;
    if (!metaspace_read(&options, part->json, part->path, error))
        return false;
    struct text_rewrite marks = {REWRITE_REPLACE, text_new("%s", options.mark), {text_new(" ")}};
    if (!add_rewrite(part, marks, error) || !add_metaspace_prefix(part, &options, error))
        return false;
    if (!options.split)
        return true;
    struct text_pattern mark = {text_new("%s", options.mark)};
    return add_cut(part, (struct text_cut){.pattern = mark, CUT_MERGED_WITH_NEXT}, error);
}

static bool read_part(void *pre_tokenizer, json_t *json, const char *path, struct error *error);

static bool read_sequence(struct pre_tokenizer_part *part, struct error *error) {
    return read_options(part, sequence_keys, error) &&
           part_read_sequence(part->options.pretokenizers, part->path, "pretokenizers", read_part,
                              part->pre_tokenizer, error);
}

static const struct {
    const char *name;
    bool (*read)(struct pre_tokenizer_part *part, struct error *error);
} types[] = {
    {"BertPreTokenizer", read_bert},
    {"Whitespace", read_whitespace},
    {"WhitespaceSplit", read_whitespace_split},
    {"ByteLevel", read_byte_level},
    {"Digits", read_digits},
    {"Metaspace", read_metaspace},
    {"Split", read_split},
    {"Punctuation", read_punctuation},
    {"Sequence", read_sequence},
};

static const char *type_name_at(size_t index) {
    return index < COUNT_OF(types) ? types[index].name : NULL;
}

static bool read_part(void *pre_tokenizer, json_t *json, const char *path, struct error *error) {
    struct pre_tokenizer_part part = {pre_tokenizer, json, path};
    size_t type;
    return part_read_type(json, path, type_name_at, &type, error) && types[type].read(&part, error);
}

bool pre_tokenizer_read(struct pre_tokenizer *pre_tokenizer, json_t *part, bool is_normalized,
                        struct error *error) {
    pre_tokenizer->is_normalized = is_normalized;
    return !part || read_part(pre_tokenizer, part, "pre_tokenizer", error);
}

void pre_tokenizer_done(struct pre_tokenizer *pre_tokenizer) {
    for (size_t i = 0; i < pre_tokenizer->count; i++)
        step_done(&pre_tokenizer->steps[i]);
}

/* Applying */

/* The steps that a piece has yet to go through. */
struct pre_tokenizer_route {
    const struct pre_tokenizer *pre_tokenizer;
    const struct subword_model *model;
    struct token_work *work;
    size_t step;
    const char *start; /* where the piece that starts the whole text would begin, or NULL */
};

static bool on_piece(void *context, struct text_view piece) {
    struct pre_tokenizer_route route = *(const struct pre_tokenizer_route *)context;
    bool is_start = piece.bytes == route.start;
    while (route.step < route.pre_tokenizer->count) {
        struct text_buffer *buffer = &route.work->pre_tokenized[route.step];
        const struct pre_tokenizer_step *step = &route.pre_tokenizer->steps[route.step++];
        if (step->action == STEP_CUTS) {
            route.start = is_start ? piece.bytes : NULL;
            return text_cut_apply(&step->cut, piece, on_piece, &route, route.work);
        }
        if ((step->action == STEP_REWRITES || is_start) &&
            !text_rewrite_apply(&step->rewrite, &piece, buffer, route.work))
            return false;
    }
    return subword_model_split(route.model, piece, route.work);
}

bool pre_tokenizer_apply(const struct pre_tokenizer *pre_tokenizer,
                         const struct subword_model *model, struct text_view text, bool is_start,
                         struct token_work *work) {
    struct pre_tokenizer_route route = {pre_tokenizer, model, work,
                                        .start = is_start ? text.bytes : NULL};
    return on_piece(&route, text);
}
