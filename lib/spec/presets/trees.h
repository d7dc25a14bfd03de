/* The defaults of the preset `trees`, which the preset `auto` gives its trees too. */
#pragma once

#include "spec/preset.h"

enum {
    TREES_USUAL_ROUNDS = 2000
};

/* Writes those that depend on the table into unchecked settings, where they have none. */
void trees_fill_settings(json_t *settings, const struct data_facts *facts);
