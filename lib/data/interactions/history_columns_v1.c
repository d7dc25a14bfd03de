/* The choice of columns for models of version 1, which did not store it. It must never change. */
#include <ctype.h>
#include <strings.h>

#include "data/interactions/history_columns.h"

/* Words are separated by anything but letters, or by a capital as in "reviewDate". */
static bool starts_word(const char *name, const char *word) {
    for (const char *at = name; (at = strcasestr(at, word)); at++)
        if (at == name || !isalpha((unsigned char)at[-1]) ||
            (islower((unsigned char)at[-1]) && isupper((unsigned char)*at)))
            return true;
    return false;
}

static bool ends_in(const char *name, const char *ending) {
    size_t length = strlen(name), tail = strlen(ending);
    return length >= tail && strcasecmp(name + length - tail, ending) == 0;
}

/* Not "sentiment", "candidate" or "item_attributes". */
static bool says_time(const char *name) {
    return starts_word(name, "time") || starts_word(name, "date") || ends_in(name, "time") ||
           ends_in(name, "timestamp") || ends_in(name, "_at") || strcasecmp(name, "ts") == 0;
}

static bool numbers_rows(const char *name) {
    return strcasecmp(name, "id") == 0 || strcasecmp(name, "index") == 0 ||
           strcmp(name, "Unnamed: 0") == 0;
}

/* The first column whose name says it, and otherwise the first that is free. One that seems to
 * number the rows is the last resort. */
void columns_choose_v1(struct column_choice *choice, const struct table *header) {
    const char **names = choice->names;
    for (int pass = 0; pass < 3; pass++) {
        for (size_t i = 0; i < header->column_count; i++) {
            const char *name = header->columns[i].name;
            bool taken = pass == 1 && names[ROLE_USER] && numbers_rows(name);
            for (size_t role = 0; role < ROLES; role++)
                taken |= names[role] && strcasecmp(names[role], name) == 0;
            size_t role = pass                       ? (names[ROLE_USER] ? ROLE_ITEM : ROLE_USER)
                          : says_time(name)          ? ROLE_TIME
                          : strcasestr(name, "user") ? ROLE_USER
                                                     : ROLE_ITEM;
            if (!taken && !names[role] && (pass || role != ROLE_ITEM || strcasestr(name, "item")))
                names[role] = name;
        }
    }
}
