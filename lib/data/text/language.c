/* Reads and writes a struct language as JSON. Any thread. */
#include "data/text/language.h"

#include <string.h>

#include "base/field.h"
#include "base/json.h"

const char *const objective_names[] = {"next_token", "masked", NULL};

json_t *language_write(const struct language *language) {
    return json_pack("{s:s, s:s, s:b, s:o}", "format", "text", "objective",
                     objective_names[language->objective], "bytes", language->bytes, "vocabulary",
                     json_size(language->vocabulary));
}

bool language_read(struct language *language, const json_t *fitted) {
    const char *format, *objective;
    int bytes;
    json_int_t vocabulary;
    if (json_unpack((json_t *)fitted, "{s:s, s:s, s:b, s:I}", "format", &format, "objective",
                    &objective, "bytes", &bytes, "vocabulary", &vocabulary) != 0)
        return false;
    bool masked = strcmp(objective, objective_names[OBJECTIVE_MASKED]) == 0;
    *language = (struct language){masked ? OBJECTIVE_MASKED : OBJECTIVE_NEXT_TOKEN, bytes,
                                  (size_t)vocabulary};
    return strcmp(format, "text") == 0 && vocabulary > 0 && vocabulary < IDS_MAX &&
           (!bytes || vocabulary == BYTE_TOKENS);
}
