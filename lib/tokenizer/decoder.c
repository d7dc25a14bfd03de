/* From tokens to text. Any thread. */
#include "tokenizer/decoder.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "tokenizer/byte_level.h"
#include "tokenizer/unicode.h"

#define PATH "decoder"
#define SPACE_MARK "\xe2\x96\x81"
#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* Writing */

static char *write_text(char *out, struct text_view text) {
    return mempcpy(out, text.bytes, text.size);
}

/* Replaces in place, which works because `to` is not longer. Returns the new end. */
static char *replace_all(char *at, const char *end, const char *from, const char *to) {
    char *out = at;
    while (at < end) {
        if (*at == *from &&
            view_starts_with((struct text_view){at, (size_t)(end - at)}, view_of(from))) {
            out = write_text(out, view_of(to));
            at += strlen(from);
        } else {
            *out++ = *at++;
        }
    }
    return out;
}

static char *write_spaced(const struct token_decoder *decoder, char *out, struct text_view token,
                          bool is_first) {
    (void)decoder;
    if (!is_first)
        *out++ = ' ';
    return write_text(out, token);
}

static char *write_wordpiece(const struct token_decoder *decoder, char *out, struct text_view token,
                             bool is_first) {
    static const char *const cleanups[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},     {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},   {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    struct text_view prefix = view_of(decoder->prefix);
    char *end = !is_first && view_starts_with(token, prefix)
                    ? write_text(out, view_slice(token, prefix.size, token.size))
                    : write_spaced(decoder, out, token, is_first);
    for (size_t i = 0; decoder->cleanup && i < COUNT_OF(cleanups); i++)
        end = replace_all(out, end, cleanups[i][0], cleanups[i][1]);
    return end;
}

/* An added token may have characters that stand for no byte, and then stays as it is. */
static char *write_bytes(const struct token_decoder *decoder, char *out, struct text_view token,
                         bool is_first) {
    (void)decoder, (void)is_first;
    char *end = out;
    for (size_t at = 0; at < token.size;) {
        int byte = byte_level_byte(view_next(token, &at));
        if (byte < 0)
            return write_text(out, token);
        *end++ = (char)byte;
    }
    return end;
}

static char *write_metaspace(const struct token_decoder *decoder, char *out, struct text_view token,
                             bool is_first) {
    bool was_prefixed = is_first && decoder->metaspace.prefix != METASPACE_NEVER;
    return replace_all(out, write_text(out, token), decoder->metaspace.mark,
                       was_prefixed ? "" : " ");
}

/* A token such as <0x0A> stands for that byte. */
static char *write_llama(const struct token_decoder *decoder, char *out, struct text_view token,
                         bool is_first) {
    (void)decoder;
    const char *bytes = token.bytes;
    char *end = out + 1;
    if (token.size == strlen("<0x00>") && view_starts_with(token, view_of("<0x")) &&
        isxdigit((unsigned char)bytes[3]) && isxdigit((unsigned char)bytes[4]) && bytes[5] == '>')
        *out = (char)strtol(bytes + 3, NULL, 16);
    else
        end = replace_all(out, write_text(out, token), SPACE_MARK, " ");
    if (is_first && *out == ' ')
        memmove(out, out + 1, (size_t)(--end - out));
    return end;
}

/* The size of the fault that the text starts with: as much of it as could begin a character. */
static size_t fault_bytes(struct text_view text) {
    const unsigned char *bytes = (const unsigned char *)text.bytes, lead = bytes[0];
    unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (lead < 0xe0 || lead > 0xf4 || text.size < 2 || bytes[1] < low || bytes[1] > high)
        return 1;
    return text.size > 2 && is_continuation_byte(text.bytes[2]) ? 3 : 2;
}

char *token_decoder_finish(struct text_view written) {
    char *text = memory_new(written.size + 1, strlen(REPLACEMENT_CHARACTER)), *out = text;
    while (written.size) {
        size_t valid = unicode_valid_bytes(written);
        for (size_t i = 0; i < valid; i++)
            out = write_text(out, written.bytes[i] ? view_slice(written, i, i + 1)
                                                   : view_of(REPLACEMENT_CHARACTER));
        written = view_slice(written, valid, written.size);
        if (written.size) {
            out = write_text(out, view_of(REPLACEMENT_CHARACTER));
            written = view_slice(written, fault_bytes(written), written.size);
        }
    }
    return text;
}

/* A byte that can become U+FFFD, which has three bytes, is spelled with two. */
size_t token_decoder_bound(const struct token_decoder *decoder, size_t size) {
    return decoder->write == write_bytes ? size + size / 2 : size + 1;
}

/* Reading */

static bool read_wordpiece(struct token_decoder *decoder, json_t *part, struct error *error) {
    static const struct key keys[] = {
        {"prefix", KEY_PICKED},
        {"cleanup", KEY_BOOL, offsetof(struct token_decoder, cleanup), .fallback = "true"},
        {0},
    };
    struct text_view prefix;
    if (!part_read_options(part, PATH, keys, decoder, error) ||
        !part_read_text(json_object_get(part, "prefix"), PATH, "prefix", &prefix, error))
        return false;
    decoder->prefix = text_new("%s", prefix.bytes);
    decoder->write = write_wordpiece;
    return true;
}

static bool read_byte_level(struct token_decoder *decoder, json_t *part, struct error *error) {
    decoder->write = write_bytes;
    return byte_level_read(&(struct byte_level){0}, part, PATH, error);
}

static bool read_metaspace(struct token_decoder *decoder, json_t *part, struct error *error) {
    decoder->write = write_metaspace;
    return metaspace_read(&decoder->metaspace, part, PATH, error);
}

static bool read_sequence(struct token_decoder *decoder, json_t *part, struct error *error) {
    json_t *llama =
        json_pack("[{s:s, s:{s:s}, s:s}, {s:s}, {s:s}, {s:s, s:s, s:i, s:i}]", "type", "Replace",
                  "pattern", "String", SPACE_MARK, "content", " ", "type", "ByteFallback", "type",
                  "Fuse", "type", "Strip", "content", " ", "start", 1, "stop", 0);
    const bool is_llamas = json_equal(json_object_get(part, "decoders"), llama);
    json_decref(llama);
    decoder->write = write_llama;
    return is_llamas || fail_key(error, PATH, "decoders",
                                 "the only Sequence that is known is Llama's: Replace, "
                                 "ByteFallback, Fuse and Strip");
}

static const struct {
    const char *name;
    bool (*read)(struct token_decoder *decoder, json_t *part, struct error *error);
} types[] = {
    {"WordPiece", read_wordpiece},
    {"ByteLevel", read_byte_level},
    {"Metaspace", read_metaspace},
    {"Sequence", read_sequence},
};

static const char *type_name_at(size_t index) {
    return index < COUNT_OF(types) ? types[index].name : NULL;
}

bool token_decoder_read(struct token_decoder *decoder, json_t *part, struct error *error) {
    size_t type;
    decoder->write = write_spaced;
    return !part || (part_read_type(part, PATH, type_name_at, &type, error) &&
                     types[type].read(decoder, part, error));
}

void token_decoder_done(struct token_decoder *decoder) {
    free(decoder->prefix);
}
