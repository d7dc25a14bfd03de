/* Iterates over the items of a multi-valued cell, such as "red|green". */
#pragma once

#include <stdbool.h>
#include <string.h>

struct items {
    const char *rest, *separator;
    const char *text; /* the current one, which does not end with a NUL */
    size_t length;
};

/* Moves on to the next item that has anything other than spaces. */
static inline bool items_next(struct items *items) {
    while (*items->rest) {
        const char *start = items->rest, *found = strstr(start, items->separator);
        const char *end = found ? found : start + strlen(start);
        items->rest = found ? found + strlen(items->separator) : end;
        while (start < end && *start == ' ')
            start++;
        while (start < end && end[-1] == ' ')
            end--;
        items->text = start;
        items->length = (size_t)(end - start);
        if (items->length)
            return true;
    }
    return false;
}

/* How many items a cell has, up to `most`. */
static inline size_t items_count(const char *cell, const char *separator, size_t most) {
    size_t count = 0;
    for (struct items items = {cell, separator}; count < most && items_next(&items);)
        count++;
    return count;
}
