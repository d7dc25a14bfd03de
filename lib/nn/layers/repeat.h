/* The state of a repeat, from which graph_read.c reads its rounds. */
#pragma once

#include <jansson.h>

struct repeat {
    size_t count;
    json_t *layers;
};
