/* The names of litter. */
#include "archive/litter.h"

#include <strings.h>

#include "base/memory.h"

static const char *const names[] = {"__MACOSX",  "@eaDir",      "lost+found", "__pycache__",
                                    "Thumbs.db", "ehthumbs.db", "desktop.ini"};

bool name_is_litter(const char *name) {
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return *name == '.';
}
