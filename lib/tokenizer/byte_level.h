/* GPT-2's way with text: it is cut into words by a fixed pattern, and then each byte is written as
 * a visible character, so that 256 tokens can spell anything. */
#pragma once

#include "tokenizer/part.h"

/* The pre-tokenizer, the post-processor and the decoder have the same options, though only the
 * first acts on them. */
struct byte_level {
    bool add_prefix_space, use_regex;
};

bool byte_level_read(struct byte_level *byte_level, json_t *part, const char *path,
                     struct error *error);

/* The end of the word that starts at `at`. */
size_t byte_level_word_end(struct text_view text, size_t at);

int32_t byte_level_character(unsigned char byte);
/* The byte that a character stands for, or -1. */
int byte_level_byte(int32_t c);
