/* The format `chat`: JSON lines with a conversation each, for a pretrained decoder. An example's
 * labels are its next tokens where the assistant gives those. The file is tokenized twice: to count
 * and to check, and then to keep. */
#include <string.h>

#include "base/json.h"
#include "base/schema.h"
#include "data/jsonl/json_lines.h"
#include "data/row_set.h"
#include "data/text/conversation.h"
#include "data/text/token_source.h"

/* The bit of a stored token that says that it is a label. Ids are far below it. */
static const uint32_t learnt_bit = 1U << 31;

struct chat_settings {
    const char *path;
    size_t length;
    json_t *template;
};

/* Some conversations that have one thing in common. */
struct line_tally {
    size_t count, first_line;
};

struct chat_census {
    size_t examples, tokens, learnt;
    struct line_tally cut, left_out, with_special, with_others;
    struct key_path other; /* the first member that is not read */
};

/* The tokens that the model reads of an example, and those that it learns. */
struct example_size {
    uint32_t read, learnt;
};

struct chat_dataset {
    struct chat chat;
    struct chat_census census;
    struct buffer sizes; /* by example */
    struct arena memory;
    size_t *starts;   /* by example, and one past the last */
    uint32_t *tokens; /* an example's end with its last label */
};

#define AT(member) offsetof(struct chat_settings, member)

static const struct key keys[] = {
    {"path", KEY_TEXT, AT(path), "a file of JSON lines, each with the messages of a conversation",
     .required = true, .max = PATH_MAX},
    {"length", KEY_SIZE, AT(length), "the most tokens that are read of a conversation",
     .fallback = "1024", .min = 2, .max = TEXT_LENGTH_MAX},
    {"template", KEY_ANY, AT(template), "how turns are written; the model's own way by default"},
    {0},
};

static bool chat_claims(const json_t *source) {
    return json_object_get(source, "template") != NULL;
}

static void refine_schema(json_t *source) {
    schema_refine(source, "template", chat_template_schema());
}

/* The template */

static json_t *spell_default(struct dataset *dataset, const struct language *language,
                             const char *end_of_text, const char *path, struct error *error) {
    if (language->template)
        return json_deep_copy(language->template);
    if (dataset->use->pretrained && dataset->use->pretrained->has_unknown_template) {
        error_set_key(error, path, "", "is required, since traind does not know the model's own");
        error_set_hint(error, "spell it out, as {\"user\": \"<user>" CONTENT_MARK "\\n\", "
                              "\"assistant\": \"<bot>" CONTENT_MARK "</s>\"}");
        return NULL;
    }
    dataset_warn(dataset, "the model has no chat template, so it learns the one named \"plain\"");
    json_t *name = json_string("plain");
    json_t *spelled = chat_template_spell(name, end_of_text, path, error);
    json_decref(name);
    return spelled;
}

static bool choose_template(struct dataset *dataset, const struct language *language,
                            struct error *error) {
    const struct chat_settings *settings = dataset->source->settings;
    const struct tokenizer *tokenizer = dataset_assets(dataset)->tokenizer;
    struct chat *chat = &((struct chat_dataset *)dataset->state)->chat;
    const struct key_path path = key_path("%s.template", dataset->source->path.text);
    const char *end_of_text = tokenizer_special(
        tokenizer, (int32_t)json_integer_value(json_array_get(language->stop_ids, 0)));
    json_t *spelled = settings->template
                          ? chat_template_spell(settings->template, end_of_text, path.text, error)
                          : spell_default(dataset, language, end_of_text, path.text, error);
    const bool ok = spelled && chat_init(chat, tokenizer, spelled, path.text, error);
    json_decref(spelled);
    if (ok && strstr(chat->template.turns[ROLE_ASSISTANT], " " CONTENT_MARK))
        dataset_warn(dataset,
                     "the template has a space before the assistant's message. In training "
                     "it joins the first word, and in a prompt it stands alone, so answers "
                     "may start badly; put a line break there");
    return ok;
}

/* Reading the file */

struct chat_reader {
    struct chat_dataset *chats;
    size_t length;
    struct json_lines lines;
    struct conversation conversation;
    struct chat_census census;
};

static void tally_line(struct line_tally *tally, bool applies, size_t line) {
    if (applies && tally->count++ == 0)
        tally->first_line = line;
}

/* The first member of `object` that is neither of the two, or NULL. */
static const char *other_member(json_t *object, const char *first, const char *second) {
    const char *name;
    const json_t *value;
    json_object_foreach(object, name, value) {
        if (strcmp(name, first) != 0 && strcmp(name, second) != 0 && !json_is_null(value))
            return name;
    }
    return NULL;
}

static void note_oddities(struct chat_reader *reader, const json_t *messages) {
    const struct chat *chat = &reader->chats->chat;
    const char *end_of_turn = tokenizer_special(chat->tokenizer, chat->end_of_turn);
    const char *other = other_member(reader->lines.object, "messages", "messages");
    bool has_special = false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);
        has_special |= strstr(json_member_text(message, "content"), end_of_turn) != NULL;
        other = other ? other : other_member(message, "role", "content");
    }
    struct chat_census *census = &reader->census;
    if (other && census->with_others.count == 0)
        census->other = key_path("%s", other);
    tally_line(&census->with_others, other != NULL, reader->lines.line);
    tally_line(&census->with_special, has_special, reader->lines.line);
}

/* Counts the conversation, and stores it if there is room. Nothing predicts its first token. */
static bool take_example(struct chat_reader *reader, struct error *error) {
    const struct tokens *tokens = &reader->conversation.tokens;
    const bool *learnt = (const bool *)reader->conversation.learnt.bytes;
    struct chat_dataset *chats = reader->chats;
    struct chat_census *census = &reader->census;
    size_t count = size_min(tokens->count, reader->length + 1);
    const bool is_cut = memchr(learnt + count, true, tokens->count - count) != NULL;
    while (count > 1 && !learnt[count - 1])
        count--;
    tally_line(&census->left_out, count <= 1, reader->lines.line);
    tally_line(&census->cut, count > 1 && is_cut, reader->lines.line);
    if (count <= 1)
        return true;
    struct example_size size = {(uint32_t)count - 1};
    const bool stores = chats->tokens && census->examples < chats->census.examples &&
                        census->tokens + count <= chats->census.tokens;
    for (size_t i = 0; i < count; i++) {
        size.learnt += i > 0 && learnt[i];
        if (stores)
            chats->tokens[census->tokens + i] =
                (uint32_t)tokens->ids[i] | (learnt[i] ? learnt_bit : 0);
    }
    census->tokens += count;
    census->learnt += size.learnt;
    census->examples++;
    if (stores)
        chats->starts[census->examples] = census->tokens;
    return chats->tokens || buffer_append(&chats->sizes, &size, sizeof size, error);
}

#define LINE_HINT                                                                                  \
    "each line is like {\"messages\": [{\"role\": \"user\", \"content\": \"...\"}, "               \
    "{\"role\": \"assistant\", \"content\": \"...\"}]}; a plain text has the format \"text\""

static bool take_line(struct chat_reader *reader, struct error *error) {
    const json_t *messages = json_object_get(reader->lines.object, "messages");
    struct error fault;
    /* One token more tells whether a turn is cut. */
    if (conversation_example(&reader->conversation, &reader->chats->chat, messages,
                             reader->length + 2, "messages", &fault)) {
        note_oddities(reader, messages);
        return take_example(reader, error);
    }
    *error = fault;
    if (fault.code != ERROR_BAD_SPEC && fault.code != ERROR_BAD_DATA)
        return false;
    origin_set_error(&reader->lines.input->origin, (struct row_place){0, reader->lines.line}, NULL,
                     error, "%s", fault.message);
    return fail_hint(error, "%s", *fault.hint ? fault.hint : LINE_HINT);
}

static bool read_file(struct chat_census *census, struct dataset *dataset, const atomic_bool *stop,
                      struct error *error) {
    const struct chat_settings *settings = dataset->source->settings;
    json_t *files = json_pack("[o]", json_text(settings->path));
    const struct table_input input = {.request = &(struct table_request){.stop = stop},
                                      .origin = {files, "line"},
                                      .opener = dataset->opener};
    struct chat_reader reader = {dataset->state, settings->length};
    bool ok = json_lines_open(&reader.lines, &input, 0, LINE_HINT, error);
    while (ok && (ok = json_lines_next(&reader.lines, error)) && reader.lines.object)
        ok = check_stop(stop, error) && take_line(&reader, error);
    *census = reader.census;
    conversation_done(&reader.conversation);
    json_lines_close(&reader.lines);
    json_decref(files);
    return ok || token_source_blame_file(dataset, error);
}

/* Opening and loading */

static void warn_of(struct dataset *dataset, struct line_tally tally, const char *what) {
    const struct chat_settings *settings = dataset->source->settings;
    if (tally.count)
        dataset_warn(dataset, "in %zu of the conversations in %s, first in line %zu, %s",
                     tally.count, settings->path, tally.first_line, what);
}

static bool report_census(struct dataset *dataset, struct error *error) {
    const struct chat_settings *settings = dataset->source->settings;
    const struct chat_census *census = &((const struct chat_dataset *)dataset->state)->census;
    warn_of(
        dataset, census->cut,
        key_path("the assistant goes on beyond the length of %zu tokens, so the rest is cut off",
                 settings->length)
            .text);
    warn_of(dataset, census->left_out,
            key_path("the assistant starts beyond the length of %zu tokens, so they are left out",
                     settings->length)
                .text);
    warn_of(dataset, census->with_special,
            "a message spells the token that ends a turn, and the model reads it as that token");
    warn_of(dataset, census->with_others,
            path_format("there are members that are not read, such as \"%s\"", census->other.text)
                .text);
    if (census->examples)
        return true;
    error_set(error, ERROR_BAD_DATA, "%s has no conversation%s", settings->path,
              census->left_out.count ? " in which the assistant starts within the length" : "");
    error_set_hint(error, "%s", census->left_out.count ? "raise the source's length" : LINE_HINT);
    return token_source_blame_file(dataset, error);
}

static size_t place_arrays(struct chat_dataset *chats) {
    struct arena_layout layout = {chats->memory.base};
    chats->starts = arena_place(&layout, chats->census.examples + 1, sizeof *chats->starts);
    chats->tokens = arena_place(&layout, chats->census.tokens, sizeof *chats->tokens);
    return layout.used_bytes;
}

static bool chat_open(struct dataset *dataset, struct error *error) {
    const struct chat_settings *settings = dataset->source->settings;
    struct chat_dataset *chats = dataset->state;
    struct chat_census *census = &chats->census;
    struct language language;
    if (!token_source_find_decoder(&language, dataset))
        return fail_key(error, dataset->source->path.text, "format",
                        "\"chat\" needs a language model, such as SmolLM2, as model.pretrained");
    if (!choose_template(dataset, &language, error) ||
        !read_file(census, dataset, dataset->use->stop, error) || !report_census(dataset, error))
        return false;

    dataset->examples = census->examples;
    dataset->stored_dtype = DTYPE_I32;
    dataset->other_bytes = place_arrays(chats);
    for (size_t field = 0; field < ARRAY_FIELDS; field++) {
        const size_t tokens =
            field == FIELD_LABELS ? census->learnt : census->tokens - census->examples;
        dataset->fields[field] =
            field_of_sequences(field, settings->length, language.vocabulary, LENGTH_PADDED_RIGHT);
        dataset->fields[field].mean_length = (double)tokens / (double)census->examples;
    }
    language.template = chats->chat.spelled;
    return token_source_fit(dataset, &language, error);
}

static bool chat_load(struct dataset *dataset, const atomic_bool *stop, struct error *error) {
    const struct chat_settings *settings = dataset->source->settings;
    struct chat_dataset *chats = dataset->state;
    struct chat_census again;
    if (!arena_init(&chats->memory, dataset->other_bytes, "the conversations", error))
        return false;
    place_arrays(chats);
    if (!read_file(&again, dataset, stop, error))
        return false;
    dataset->fingerprint = XXH3_64bits(chats->memory.base, dataset->other_bytes);
    return (again.examples == chats->census.examples && again.tokens == chats->census.tokens) ||
           fail(error, ERROR_BAD_DATA, "%s has changed since it was opened", settings->path) ||
           token_source_blame_file(dataset, error);
}

static void chat_close(struct dataset *dataset) {
    struct chat_dataset *chats = dataset->state;
    chat_done(&chats->chat);
    buffer_done(&chats->sizes);
    arena_done(&chats->memory);
}

/* Examples */

static void chat_read(const struct dataset *dataset, size_t field, const size_t *indices,
                      size_t count, const struct draw *draw, struct field_values out) {
    (void)draw;
    const struct chat_dataset *chats = dataset->state;
    for (size_t row = 0; field < ARRAY_FIELDS && row < count; row++) {
        const size_t *bounds = &chats->starts[indices[row]];
        const uint32_t *tokens = chats->tokens + bounds[0] + (field == FIELD_LABELS);
        out.lengths[row] = (uint32_t)(bounds[1] - bounds[0] - 1);
        for (size_t i = 0; i < out.lengths[row]; i++)
            *out.ids++ = field == FIELD_INPUTS || tokens[i] & learnt_bit
                             ? (int32_t)(tokens[i] & ~learnt_bit)
                             : NO_ID;
    }
}

static void chat_hash(const struct dataset *dataset, const size_t *indices, size_t count,
                      const struct hash_sink *sink) {
    const struct chat_dataset *chats = dataset->state;
    for (size_t i = 0; i < count; i++) {
        const size_t *bounds = &chats->starts[indices[i]];
        sink->take(
            sink->context, indices[i],
            XXH3_64bits(chats->tokens + bounds[0], (bounds[1] - bounds[0]) * sizeof(uint32_t)));
    }
}

static json_t *chat_describe_rows(const struct dataset *dataset, const struct row_set *rows,
                                  bool with_columns) {
    (void)with_columns;
    const struct chat_dataset *chats = dataset->state;
    const struct example_size *sizes = (const struct example_size *)chats->sizes.bytes;
    size_t read = 0, learnt = 0;
    for (size_t i = 0; i < dataset->examples; i++) {
        if (rows && !row_set_has(rows, i))
            continue;
        read += sizes[i].read;
        learnt += sizes[i].learnt;
    }
    return json_pack("{s:o, s:o, s:o}", "tokens", json_size(read), "assistant_tokens",
                     json_size(learnt), "template", json_deep_copy(chats->chat.spelled));
}

const struct format chat_format = {
    .name = "chat",
    .keys = keys,
    .settings_size = sizeof(struct chat_settings),
    .state_size = sizeof(struct chat_dataset),
    .usual_fraction = 0.1,
    .has_sequences = true,
    .has_text = true,
    .preprocessor = &text_preprocessor,
    .claims = chat_claims,
    .refine_schema = refine_schema,
    .open = chat_open,
    .load = chat_load,
    .read = chat_read,
    .hash = chat_hash,
    .describe_rows = chat_describe_rows,
    .close = chat_close,
};
