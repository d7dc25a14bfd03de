/* Normal forms. utf8proc decomposes and composes, but the marks are put in order here, because
 * utf8proc 2.8 takes quadratic time for that. Any thread. */
#include "tokenizer/normal_form.h"

#include <limits.h>
#include <utf8proc.h>

enum {
    DECOMPOSITION_MAX = 18, /* the characters of U+FDFA */
    HANGUL_O_YAE = 0x11a7,
};

static int combining_class(int32_t c) {
    return utf8proc_get_property(c)->combining_class;
}

/* Decomposes the text into the work's items. */
static bool decompose(struct normal_form form, struct text_view text, size_t *count,
                      struct token_work *work) {
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form.compatible ? UTF8PROC_COMPAT : 0);
    for (size_t at = 0; at < text.size;) {
        int32_t *characters = scratch_reserve(&work->items, *count + DECOMPOSITION_MAX,
                                              sizeof *characters, work->error);
        if (!characters)
            return false;
        *count += (size_t)utf8proc_decompose_char(view_next(text, &at), characters + *count,
                                                  DECOMPOSITION_MAX, options, NULL);
    }
    return true;
}

/* A stable sort, with one pass for each class that occurs. Unicode has about 55. */
static bool sort_marks(int32_t *marks, size_t count, struct token_work *work) {
    int32_t *unsorted = scratch_reserve(&work->spare, count, sizeof *unsorted, work->error);
    if (!unsorted)
        return false;
    memcpy(unsorted, marks, count * sizeof *marks);
    for (int current = 0, next; current != INT_MAX; current = next) {
        next = INT_MAX;
        for (size_t i = 0; i < count; i++) {
            int class = combining_class(unsorted[i]);
            if (class == current)
                *marks++ = unsorted[i];
            else if (class > current && class < next)
                next = class;
        }
    }
    return true;
}

static bool reorder(int32_t *characters, size_t count, struct token_work *work) {
    for (size_t start = 0, end; start < count; start = end + 1) {
        for (end = start; end < count && combining_class(characters[end]);)
            end++;
        if (end - start > 1 && !sort_marks(characters + start, end - start, work))
            return false;
    }
    return true;
}

static bool normalize(struct normal_form form, struct text_buffer *out, struct text_view text,
                      struct token_work *work) {
    size_t count = 0;
    if (!decompose(form, text, &count, work) || !reorder(work->items.base, count, work))
        return false;
    int32_t *characters = work->items.base;
    if (form.composed)
        count = (size_t)utf8proc_normalize_utf32(characters, (utf8proc_ssize_t)count,
                                                 UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (size_t i = 0; i < count; i++)
        text_buffer_append_character(out, characters[i]);
    return true;
}

/* These never change, and never join the character before them. The second has to be named because
 * utf8proc 2.8 would drop it after a Hangul syllable. */
static bool is_stable(int32_t c) {
    return c < 0x80 || c == HANGUL_O_YAE;
}

static bool is_unstable(int32_t c) {
    return !is_stable(c);
}

/* A stable run is copied, except that its last character may take the marks that follow. */
bool normal_form_apply(struct normal_form form, struct text_buffer *out, struct text_view text,
                       struct token_work *work) {
    for (size_t at = 0, end; at < text.size; at = end) {
        size_t start = view_skip(text, at, is_stable);
        end = view_skip(text, start, is_unstable);
        if (start > at)
            (void)view_previous(text, &start);
        text_buffer_append(out, view_slice(text, at, start));
        if (!normalize(form, out, view_slice(text, start, end), work))
            return false;
    }
    return true;
}
