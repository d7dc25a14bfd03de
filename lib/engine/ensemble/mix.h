/* Choosing how an ensemble mixes its members, from their outputs on rows that they did not train
 * on. Outputs are mixed as they are, so for classes it is the logits that are averaged. */
#pragma once

#include "base/memory.h"
#include "base/team.h"
#include "metrics/loss.h"

enum {
    MEMBERS_MAX = 32
};

/* The ensemble's output is scale * (the sum of its members' by `weights`) + shift. */
struct mix {
    float weights[MEMBERS_MAX];
    struct {
        float scale, shift;
    } calibration;
};

/* The held-out rows. */
struct scored_rows {
    const struct loss *loss;
    size_t count;
    float *labels, *weights;
};

/* The sum of the weighted losses of some of the rows, for outputs[all rows]. `scratch` has room for
 * two examples' outputs. */
double scored_rows_loss(const struct scored_rows *rows, const float *outputs, size_t first,
                        size_t count, float *scratch);

struct mix_search {
    const struct scored_rows *rows;
    size_t member_count;
    const float *outputs[MEMBERS_MAX]; /* [rows, outputs]; NULL for a member that has none */
    float *sum;                        /* as large as those */
    float *scratch;                    /* [members, 2, outputs] */
};

/* At least one member must have outputs. It may be abandoned. */
void mix_choose(struct mix *mix, const struct mix_search *search, struct team *team);
