/* The regular expressions in a tokenizer.json are Oniguruma's, and are matched here by PCRE2. */
#pragma once

#include "tokenizer/scratch.h"

/* Appends the same expression as PCRE2 spells it. Refuses what the two read differently, unless it
 * can be respelled. */
bool regex_translate(struct text_buffer *out, const char *regex, struct error *error);
