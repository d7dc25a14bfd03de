/* Unicode's four normal forms. */
#pragma once

#include "tokenizer/token_work.h"

/* NFD is neither of these, and NFKC both. */
struct normal_form {
    bool compatible, composed;
};

bool normal_form_apply(struct normal_form form, struct text_buffer *out, struct text_view text,
                       struct token_work *work);
