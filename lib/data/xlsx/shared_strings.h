/* The strings of a workbook, which its sheets share or have inline. One thread at a time. */
#pragma once

#include "archive/archive.h"
#include "base/buffer.h"
#include "data/table/cell.h"

enum {
    XLSX_CELL_BYTES_MAX = 1 << 20
};

/* Gathers the text of one string from the elements inside it: its runs, without the guides to
 * pronunciation that Japanese text has. It starts zeroed. */
struct rich_text {
    struct buffer text;
    bool in_run, in_guide;
};

void rich_text_note_tag(struct rich_text *rich, const char *name, bool is_start);
/* Replaces the escapes such as "_x000D_" in the text, which is UTF-8, by their characters. */
void rich_text_unescape(struct rich_text *rich);
/* Appends to the text, within the limit of a cell. `file` is for the message. */
bool rich_text_append(struct rich_text *rich, const char *text, size_t size, const char *file,
                      struct error *error);

/* It starts zeroed. */
struct shared_strings {
    size_t count;
    struct buffer texts, ends;
};

bool shared_strings_read(struct shared_strings *strings, struct archive *archive, const char *part,
                         struct error *error);
void shared_strings_done(struct shared_strings *strings);

/* The text is not followed by a zero. */
struct cell shared_string(const struct shared_strings *strings, size_t index);
