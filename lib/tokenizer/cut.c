/* Cutting texts. Any thread. */
#include "tokenizer/cut.h"

/* Whether two neighbours stay together, by whether the first and the second are delimiters. */
static const bool joins[][2][2] = {
    [CUT_MERGED_WITH_PREVIOUS][false][true] = true,
    [CUT_MERGED_WITH_NEXT][true][false] = true,
    [CUT_CONTIGUOUS][false][false] = true,
    [CUT_CONTIGUOUS][true][true] = true,
};

struct text_cutter {
    const struct text_cut *cut;
    struct text_view text;
    bool (*on_piece)(void *context, struct text_view piece);
    void *context;
    struct text_range piece; /* the one that may still grow */
    bool ends_in_delimiter;
};

static bool end_piece(struct text_cutter *cutter) {
    struct text_view piece = view_slice(cutter->text, cutter->piece.start, cutter->piece.end);
    cutter->piece.start = cutter->piece.end;
    bool is_removed = cutter->ends_in_delimiter && cutter->cut->behavior == CUT_REMOVED;
    return piece.size == 0 || is_removed || cutter->on_piece(cutter->context, piece);
}

static bool advance(struct text_cutter *cutter, size_t end, bool is_match) {
    bool is_delimiter = is_match != cutter->cut->invert;
    if (!joins[cutter->cut->behavior][cutter->ends_in_delimiter][is_delimiter] &&
        !end_piece(cutter))
        return false;
    cutter->piece.end = end;
    cutter->ends_in_delimiter = is_delimiter;
    return true;
}

static bool advance_to_match(struct text_cutter *cutter, size_t start) {
    return start == cutter->piece.end || advance(cutter, start, false);
}

static bool find_next(const struct text_cut *cut, struct text_search *search,
                      struct token_work *work) {
    if (!cut->is_delimiter && !cut->delimiter_end)
        return text_pattern_next(&cut->pattern, search, work);
    struct text_range *match = &search->match;
    search->found = false;
    while (!search->found && match->end < search->text.size) {
        match->start = match->end;
        if (cut->delimiter_end)
            match->end = cut->delimiter_end(search->text, match->start);
        search->found =
            cut->delimiter_end || cut->is_delimiter(view_next(search->text, &match->end));
    }
    return true;
}

bool text_cut_apply(const struct text_cut *cut, struct text_view text,
                    bool (*on_piece)(void *context, struct text_view piece), void *context,
                    struct token_work *work) {
    struct text_cutter cutter = {cut, text, on_piece, context};
    struct text_search search = {text};
    while (find_next(cut, &search, work)) {
        if (!search.found)
            return advance_to_match(&cutter, text.size) && end_piece(&cutter);
        if (!advance_to_match(&cutter, search.match.start) ||
            !advance(&cutter, search.match.end, true))
            return false;
    }
    return false;
}
