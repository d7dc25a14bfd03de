/* Each type of normalizer is read as a few steps of rewrite.h. Any thread. */
#include "tokenizer/normalizer.h"

#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/part.h"

/* The options of all types. */
struct normalizer_options {
    bool clean_text, handle_chinese_chars, lowercase;
    json_t *strip_accents;
    bool strip_left, strip_right;
    json_t *pattern, *content;
    const char *charsmap;
    json_t *normalizers;
};

#define AT(member) offsetof(struct normalizer_options, member)

static const struct key bert_keys[] = {
    {"clean_text", KEY_BOOL, AT(clean_text), .fallback = "true"},
    {"handle_chinese_chars", KEY_BOOL, AT(handle_chinese_chars), .fallback = "true"},
    {"strip_accents", KEY_ANY, AT(strip_accents)},
    {"lowercase", KEY_BOOL, AT(lowercase), .fallback = "true"},
    {0},
};

static const struct key strip_keys[] = {
    {"strip_left", KEY_BOOL, AT(strip_left), .fallback = "true"},
    {"strip_right", KEY_BOOL, AT(strip_right), .fallback = "true"},
    {0},
};

static const struct key replace_keys[] = {
    {"pattern", KEY_ANY, AT(pattern)},
    {"content", KEY_ANY, AT(content)},
    {0},
};

static const struct key prepend_keys[] = {{"prepend", KEY_ANY, AT(content)}, {0}};

static const struct key precompiled_keys[] = {
    {"precompiled_charsmap", KEY_TEXT, AT(charsmap), "the table of SentencePiece", .required = true,
     .max = 16 << 20},
    {0},
};

static const struct key sequence_keys[] = {
    {"normalizers", KEY_LIST, AT(normalizers), "the parts", .required = true,
     .max = TOKENIZER_STEPS_MAX},
    {0},
};

/* One part, while it is being read. */
struct normalizer_part {
    struct text_normalizer *normalizer;
    const char *path;
    struct normalizer_options options;
    struct text_rewrite step; /* the one that its type's row gives */
};

/* Takes the step, even if it fails. */
static bool add(const struct normalizer_part *part, struct text_rewrite step, struct error *error) {
    struct text_normalizer *normalizer = part->normalizer;
    if (normalizer->count == TOKENIZER_STEPS_MAX) {
        text_rewrite_done(&step);
        return fail_key(error, part->path, "", "makes more than %d steps", TOKENIZER_STEPS_MAX);
    }
    normalizer->steps[normalizer->count++] = step;
    return true;
}

static bool add_if(const struct normalizer_part *part, bool wanted, enum rewrite_kind kind,
                   struct error *error) {
    return !wanted || add(part, (struct text_rewrite){kind}, error);
}

static bool add_plain(struct normalizer_part *part, struct error *error) {
    return add(part, part->step, error);
}

static bool add_bert(struct normalizer_part *part, struct error *error) {
    const struct normalizer_options *options = &part->options;
    if (options->strip_accents && !json_is_boolean(options->strip_accents))
        return fail_key(error, part->path, "strip_accents", "expected true, false or null");
    bool strip_accents =
        options->strip_accents ? json_is_true(options->strip_accents) : options->lowercase;
    return add_if(part, options->clean_text, REWRITE_CLEAN, error) &&
           add_if(part, options->handle_chinese_chars, REWRITE_SPACE_IDEOGRAPHS, error) &&
           add_if(part, strip_accents, REWRITE_NORMAL_FORM, error) &&
           add_if(part, strip_accents, REWRITE_DROP_ACCENTS, error) &&
           add_if(part, options->lowercase, REWRITE_LOWER_CASE, error);
}

static bool add_strip(struct normalizer_part *part, struct error *error) {
    return add_if(part, part->options.strip_left, REWRITE_STRIP_LEFT, error) &&
           add_if(part, part->options.strip_right, REWRITE_STRIP_RIGHT, error);
}

static bool add_replace(struct normalizer_part *part, struct error *error) {
    struct text_view content;
    struct text_pattern pattern = {0};
    return part_read_text(part->options.content, part->path, "content", &content, error) &&
           text_pattern_read(&pattern, part->options.pattern, part->path, error) &&
           add(part, (struct text_rewrite){REWRITE_REPLACE, text_new("%s", content.bytes), pattern},
               error);
}

static bool add_prepend(struct normalizer_part *part, struct error *error) {
    struct text_view prefix;
    return part_read_text(part->options.content, part->path, "prepend", &prefix, error) &&
           add(part, (struct text_rewrite){REWRITE_PREPEND, text_new("%s", prefix.bytes)}, error);
}

static bool add_precompiled(struct normalizer_part *part, struct error *error) {
    struct precompiled *table = precompiled_new(part->options.charsmap, error);
    if (!table)
        return fail_at(error, part->path, "precompiled_charsmap");
    return add(part, (struct text_rewrite){REWRITE_PRECOMPILED, .table = table}, error);
}

static bool read_part(void *normalizer, json_t *json, const char *path, struct error *error);

static bool add_sequence(struct normalizer_part *part, struct error *error) {
    return part_read_sequence(part->options.normalizers, part->path, "normalizers", read_part,
                              part->normalizer, error);
}

static const struct {
    const char *name;
    bool (*add)(struct normalizer_part *part, struct error *error);
    const struct key *keys;
    struct text_rewrite step;
} types[] = {
    {"BertNormalizer", add_bert, bert_keys},
    {"NFC", add_plain, .step = {REWRITE_NORMAL_FORM, .form = {.composed = true}}},
    {"NFD", add_plain, .step = {REWRITE_NORMAL_FORM}},
    {"NFKC", add_plain,
     .step = {REWRITE_NORMAL_FORM, .form = {.compatible = true, .composed = true}}},
    {"NFKD", add_plain, .step = {REWRITE_NORMAL_FORM, .form = {.compatible = true}}},
    {"Lowercase", add_plain, .step = {REWRITE_LOWER_CASE}},
    {"StripAccents", add_plain, .step = {REWRITE_DROP_MARKS}},
    {"Strip", add_strip, strip_keys},
    {"Replace", add_replace, replace_keys},
    {"Prepend", add_prepend, prepend_keys},
    {"Precompiled", add_precompiled, precompiled_keys},
    {"Sequence", add_sequence, sequence_keys},
};

static const char *type_name_at(size_t index) {
    return index < COUNT_OF(types) ? types[index].name : NULL;
}

static bool read_part(void *normalizer, json_t *json, const char *path, struct error *error) {
    size_t type;
    if (!part_read_type(json, path, type_name_at, &type, error))
        return false;
    struct normalizer_part part = {normalizer, path, .step = types[type].step};
    return part_read_options(json, path, types[type].keys, &part.options, error) &&
           types[type].add(&part, error);
}

bool text_normalizer_read(struct text_normalizer *normalizer, json_t *part, bool lower_case,
                          struct error *error) {
    if (lower_case)
        normalizer->steps[normalizer->count++] = (struct text_rewrite){REWRITE_LOWER_CASE};
    return !part || read_part(normalizer, part, "normalizer", error);
}

void text_normalizer_done(struct text_normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->count; i++)
        text_rewrite_done(&normalizer->steps[i]);
}

bool text_normalizer_apply(const struct text_normalizer *normalizer, struct text_view *text,
                           struct token_work *work) {
    for (size_t i = 0; i < normalizer->count; i++)
        if (!text_rewrite_apply(&normalizer->steps[i], text, &work->normalized[i], work))
            return false;
    return true;
}
