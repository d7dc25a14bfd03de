/* Keeping what a model has trained on out of its validation.
 *
 * A dataset draws its held-out fraction from the spec and the seed alone. That is right for a fresh
 * model. One that has been trained already, in an earlier job or stage, may have seen those
 * examples, so the draw is corrected by its lineage. An evaluation set that the user supplied is
 * never changed; an overlap only gives a warning. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/lineage.h"
#include "data/row_set.h"

struct dataset_registry;
struct stage;

struct stage_holdout {
    struct row_set kept, held_out; /* empty unless the draw was corrected */
    json_t *lineage;               /* as the stage's checkpoints store it */
};

/* The held-out sets of a whole run. Zeroed, it stands for a run that starts from no other model. */
struct holdouts {
    struct lineage lineage;
    bool has_earlier;   /* the run resumes, evaluates or starts from an earlier model */
    bool warm_start;    /* that model is `init_from`'s */
    size_t first_stage; /* those before it are over */

    /* If that model has no lineage: its stage's spec, and its data's fingerprints or NULL. */
    json_t *earlier_spec, *earlier_fingerprints;

    struct stage_holdout *stages; /* NULL until they are checked */
    size_t stage_count;
};

void holdouts_inherit(struct holdouts *holdouts, const struct checkpoint *earlier, bool warm_start);
void holdouts_done(struct holdouts *holdouts);

/* Corrects the subsets of a run's planned stages, and adds to the registry's warnings. No set to
 * evaluate on grows. It needs the data loaded, and does nothing the second time. */
bool holdouts_check(struct dataset_registry *datasets, struct stage *stages, size_t count,
                    struct error *error);
/* The same for a dry run's sake, if the data is loaded already and there can be anything to tell.
 */
bool holdouts_check_early(struct dataset_registry *datasets, struct stage *stages, size_t count,
                          struct error *error);

/* After that: adds the lineage of a stage's weights to their metadata. */
void holdouts_describe(const struct holdouts *holdouts, size_t stage, json_t *metadata);
