/* Classes of characters, as the `tokenizers` package draws them. */
#pragma once

#include "tokenizer/text_view.h"

/* How many of the text's first bytes are valid UTF-8. */
size_t unicode_valid_bytes(struct text_view text);

bool unicode_is_space(int32_t c);
bool unicode_is_letter(int32_t c);
bool unicode_is_number(int32_t c);
bool unicode_is_mark(int32_t c);
/* What \w matches in Rust's regular expressions. */
bool unicode_is_word(int32_t c);

/* BERT's classes. Its punctuation includes every symbol of ASCII. */
bool unicode_is_punctuation(int32_t c);
bool unicode_is_control(int32_t c);
bool unicode_is_accent(int32_t c);
bool unicode_is_ideograph(int32_t c);
