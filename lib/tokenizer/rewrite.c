/* Rewriting texts. Any thread. */
#include "tokenizer/rewrite.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "tokenizer/byte_level.h"
#include "tokenizer/unicode.h"

enum {
    REPLACEMENT_CHARACTER = 0xfffd,
    CAPITAL_I_WITH_DOT = 0x130,
    COMBINING_DOT = 0x307,
};

void text_rewrite_done(struct text_rewrite *rewrite) {
    free(rewrite->content);
    text_pattern_done(&rewrite->pattern);
    precompiled_free(rewrite->table);
}

static void clean(struct text_buffer *out, int32_t c) {
    if (c != REPLACEMENT_CHARACTER && !unicode_is_control(c))
        text_buffer_append_character(out, unicode_is_space(c) ? ' ' : c);
}

static void space_ideograph(struct text_buffer *out, int32_t c) {
    bool is_ideograph = unicode_is_ideograph(c);
    if (is_ideograph)
        text_buffer_append_character(out, ' ');
    text_buffer_append_character(out, c);
    if (is_ideograph)
        text_buffer_append_character(out, ' ');
}

static void drop_accent(struct text_buffer *out, int32_t c) {
    if (!unicode_is_accent(c))
        text_buffer_append_character(out, c);
}

static void drop_mark(struct text_buffer *out, int32_t c) {
    if (!unicode_is_mark(c))
        text_buffer_append_character(out, c);
}

/* Each character is lowered alone, so there is no final sigma. Only one becomes two. */
static void lower(struct text_buffer *out, int32_t c) {
    text_buffer_append_character(out, utf8proc_tolower(c));
    if (c == CAPITAL_I_WITH_DOT)
        text_buffer_append_character(out, COMBINING_DOT);
}

static void (*const character_maps[])(struct text_buffer *out, int32_t c) = {
    [REWRITE_CLEAN] = clean,
    [REWRITE_SPACE_IDEOGRAPHS] = space_ideograph,
    [REWRITE_DROP_ACCENTS] = drop_accent,
    [REWRITE_DROP_MARKS] = drop_mark,
    [REWRITE_LOWER_CASE] = lower,
};

static void prepend(const struct text_rewrite *rewrite, struct text_buffer *out,
                    struct text_view text) {
    struct text_view prefix = view_of(rewrite->content);
    if (rewrite->kind == REWRITE_PREPEND || !view_starts_with(text, prefix))
        text_buffer_append(out, prefix);
    text_buffer_append(out, text);
}

static bool replace(const struct text_rewrite *rewrite, struct text_buffer *out,
                    struct text_view text, struct token_work *work) {
    struct text_view content = view_of(rewrite->content);
    struct text_search search = {text};
    for (size_t at = 0; text_pattern_next(&rewrite->pattern, &search, work);
         at = search.match.end) {
        text_buffer_append(out,
                           view_slice(text, at, search.found ? search.match.start : text.size));
        if (!search.found)
            return true;
        text_buffer_append(out, content);
    }
    return false;
}

static bool write_result(const struct text_rewrite *rewrite, struct text_buffer *out,
                         struct text_view text, struct token_work *work) {
    switch (rewrite->kind) {
    case REWRITE_SHOW_BYTES:
        for (size_t i = 0; i < text.size; i++)
            text_buffer_append_character(out, byte_level_character((unsigned char)text.bytes[i]));
        return true;
    case REWRITE_STRIP_LEFT:
        text_buffer_append(out, view_slice(text, view_skip(text, 0, unicode_is_space), text.size));
        return true;
    case REWRITE_STRIP_RIGHT:
        text_buffer_append(out, view_slice(text, 0, view_skip_back(text, unicode_is_space)));
        return true;
    case REWRITE_PREPEND:
    case REWRITE_ENSURE_PREFIX:
        prepend(rewrite, out, text);
        return true;
    case REWRITE_REPLACE:
        return replace(rewrite, out, text, work);
    case REWRITE_NORMAL_FORM:
        return normal_form_apply(rewrite->form, out, text, work);
    case REWRITE_PRECOMPILED:
        precompiled_apply(rewrite->table, out, text);
        return true;
    default:
        for (size_t at = 0; at < text.size;)
            character_maps[rewrite->kind](out, view_next(text, &at));
        return true;
    }
}

bool text_rewrite_apply(const struct text_rewrite *rewrite, struct text_view *text,
                        struct text_buffer *buffer, struct token_work *work) {
    return text->size == 0 || (write_result(rewrite, buffer, *text, work) &&
                               text_buffer_take(buffer, text, work->error));
}
