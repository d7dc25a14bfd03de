/* Parameter groups: which rate and which decay each parameter gets, and which are frozen. */
#pragma once

#include "optim/schedule.h"
#include "params/weights.h"

struct group {
    bool frozen;
    double lr_mult;
    double weight_decay;       /* negative for the optimizer's, on parameters of rank 2 or more */
    struct schedule *schedule; /* NULL for the optimizer's */
};

/* A zeroed struct has no groups. */
struct groups {
    struct pattern *patterns[PATTERNS_MAX];
    struct group items[PATTERNS_MAX + 1]; /* after the last comes one for all other parameters */
    size_t count;
    size_t *of_param; /* set by groups_build */
};

/* `list` has at most PATTERNS_MAX items, or is NULL. */
bool groups_read(struct groups *groups, json_t *list, const char *path, struct error *error);
void groups_done(struct groups *groups);

/* Gives each parameter to the first group that matches it, and freezes those that it should. */
bool groups_build(struct groups *groups, const struct param_list *params,
                  const struct timebase *timebase, struct error *error);

/* The JSON Schema of one group; see base/schema.h. */
json_t *group_schema(void);
