/* Starting from a model directory. Owned by the job's thread. */
#include "train/resume.h"

#include <string.h>

#include "checkpoint/saves.h"
#include "train/compatibility.h"
#include "train/workers.h"

static bool is_damage(const struct error *error) {
    return error->code == ERROR_CORRUPT || error->code == ERROR_TRUNCATED;
}

/* What a directory holds, going by the headers. */
struct save_scan {
    bool any;
    struct checkpoint *newest; /* of those that can be opened */
    bool own;
};

static bool if_exists_is(const struct run_setup *setup, const char *choice) {
    const char *given = json_string_value(json_object_get(setup->spec, "if_exists"));
    return given && strcmp(given, choice) == 0;
}

bool resume_is_meant(const struct run_setup *setup) {
    return setup->has_saved || if_exists_is(setup, "resume");
}

/* A save that cannot be read just now may be good, and so is passed over only to be replaced. */
static bool scan_saves(struct save_scan *found, const struct run_setup *setup,
                       struct error *error) {
    *found = (struct save_scan){0};
    bool replaces = !setup->has_saved && if_exists_is(setup, "replace");
    struct save_list saves;
    bool ok = save_list_read(&saves, setup->model_dir, error);
    for (struct save_file next; ok && !found->newest && save_list_pop(&saves, &next);) {
        found->any = true;
        found->newest = checkpoint_open(next.path.text, error);
        ok = found->newest || !error->transient || replaces;
    }
    save_list_done(&saves);
    found->own = found->newest && setup->owner && strcmp(found->newest->owner, setup->owner) == 0;
    return ok;
}

static bool fail_exists(struct error *error) {
    error_set(error, ERROR_CONFLICT, "it has checkpoints already");
    error_locate(error, "model_dir", "");
    return fail_hint(error, "choose another, or set if_exists to \"resume\" or \"replace\"");
}

bool resume_check(const struct experiment *experiment, const struct run_setup *setup, bool *resumes,
                  struct error *error) {
    if (model_dir_is_locked(setup->model_dir)) {
        error_set(error, ERROR_CONFLICT, "another run is training there");
        return fail_at(error, "model_dir", "");
    }
    struct save_scan found;
    bool ok = scan_saves(&found, setup, error);
    enum if_exists choice = found.own ? IF_EXISTS_RESUME : experiment->spec->job.if_exists;
    if (ok && found.any && choice == IF_EXISTS_ERROR)
        ok = fail_exists(error);
    *resumes = found.any && choice == IF_EXISTS_RESUME;
    if (ok && found.newest && choice == IF_EXISTS_RESUME)
        ok = resume_check_compatible(experiment, found.newest, setup->model_dir, found.own, error);
    checkpoint_close(found.newest);
    return ok;
}

/* The newest whole save that the run would go on from, if any. */
static bool find_earlier(const struct run_setup *setup, struct checkpoint **whole,
                         struct error *error) {
    struct save_scan found;
    if (!scan_saves(&found, setup, error))
        return !error->transient;
    bool wanted = found.own || if_exists_is(setup, "resume");
    checkpoint_close(found.newest);
    if (!wanted)
        return true;
    struct save_list saves;
    bool ok = save_list_read(&saves, setup->model_dir, error);
    for (struct save_file next; ok && !*whole && save_list_pop(&saves, &next);)
        ok = (*whole = save_file_open(&next, error)) || !error->transient;
    save_list_done(&saves);
    return ok;
}

struct experiment *resume_plan(const struct run_setup *setup, struct error *error) {
    struct checkpoint *checkpoint = NULL;
    if (collective_leads(setup->collective) && !find_earlier(setup, &checkpoint, error))
        return NULL;
    struct experiment *experiment = workers_share_checkpoint(setup->collective, &checkpoint, error)
                                        ? experiment_new(setup->spec, setup, checkpoint, error)
                                        : NULL;
    /* The preprocessor was fitted on this data when the run began, so the data has changed. */
    if (!experiment && checkpoint && error->code == ERROR_BAD_DATA && !error->transient &&
        setup->owner && strcmp(checkpoint->owner, setup->owner) == 0 &&
        checkpoint_has_fitted_preprocessor(checkpoint))
        error->code = ERROR_DATA_CHANGED;
    checkpoint_close(checkpoint);
    return experiment;
}

/* Damaged saves are moved only once a whole one is found. Otherwise they stay, and fail the run
 * again however often it is started, where an empty directory would let it silently start over. */
static bool find_whole(struct start *start, const struct run_setup *setup,
                       const struct trainer_spec *trainer, struct reporter *reporter,
                       struct error *error) {
    struct save_list saves;
    struct save_file next;
    size_t damaged = 0;
    bool ok = save_list_read(&saves, setup->model_dir, error);
    while (ok && save_list_pop(&saves, &next) &&
           !(start->checkpoint = save_file_open(&next, error))) {
        ok = is_damage(error);
        if (ok)
            reporter_warn(reporter, next.step, "a save is damaged and is not used: %s",
                          error->message);
        damaged++;
    }
    save_list_done(&saves);
    if (ok && !start->checkpoint) {
        error_set(error, ERROR_CORRUPT, "no checkpoint in %s is whole%s%s", setup->model_dir,
                  damaged ? ": " : "", damaged ? error->message : "");
        return fail_hint(error, "to start over, submit it with if_exists \"replace\"");
    }
    if (!ok)
        return false;
    start->is_backup = next.is_backup;

    ok = save_list_read(&saves, setup->model_dir, error);
    while (ok && damaged-- > 0 && save_list_pop(&saves, &next))
        ok = save_file_set_aside(setup->model_dir, &next, trainer, error);
    save_list_done(&saves);
    return ok;
}

/* What trees and ensembles keep of their rows, such as target statistics, suits no others. */
static bool check_same_rows(const struct stage *stage, const struct checkpoint *save,
                            struct error *error) {
    const struct engine_type *type = stage->spec->engine.type;
    if (!type->starts_afresh || fingerprints_train_on(save->fingerprints, stage->train.dataset))
        return true;
    error_set(
        error, ERROR_CONFLICT,
        "has other rows than the checkpoint's, and a model with \"%s\" cannot go on with those",
        type->model_key);
    error_locate(error, "data", "train");
    return fail_hint(error, "to train on the new rows, submit it with if_exists \"replace\"");
}

static bool accept_save(struct start *start, const struct experiment *experiment,
                        const char *model_dir, struct error *error) {
    const struct checkpoint *save = start->checkpoint;
    if (!dataset_registry_check_unchanged(&experiment->datasets, save->fingerprints, error) ||
        !resume_check_compatible(experiment, save, model_dir, start->own, error) ||
        !check_same_rows(&experiment->stages[save->stage], save, error))
        return false;
    if (!exports_set_aside(model_dir, &experiment->spec->trainer, save->step, error))
        return false;
    return restore_look_for_best(start, model_dir, error);
}

bool resume_choose(struct start *start, const struct experiment *experiment,
                   const struct run_setup *setup, struct reporter *reporter, struct error *error) {
    struct save_scan found;
    if (!scan_saves(&found, setup, error))
        return false;
    bool unreadable = found.any && !found.newest;
    bool overtaken =
        setup->has_saved && found.newest && !found.own && found.newest->time > setup->started_at;
    checkpoint_close(found.newest);
    if (overtaken) {
        error_set(error, ERROR_CONFLICT, "another run has trained in %s while this one waited",
                  setup->model_dir);
        return fail_hint(error, "to go on from that run, submit it with if_exists \"resume\"");
    }
    *start = (struct start){.own = found.own || (unreadable && setup->has_saved)};

    enum if_exists choice = start->own ? IF_EXISTS_RESUME : experiment->spec->job.if_exists;
    if (setup->has_saved && (!found.any || choice != IF_EXISTS_RESUME)) {
        error_set(error, ERROR_NOT_FOUND, "the checkpoints in %s are gone", setup->model_dir);
        return fail_hint(error, "to start over, submit it again");
    }
    start->replaces = choice == IF_EXISTS_REPLACE;
    if (start->replaces || !found.any)
        return true;
    if (choice == IF_EXISTS_ERROR)
        return fail_exists(error);
    return find_whole(start, setup, &experiment->spec->trainer, reporter, error) &&
           accept_save(start, experiment, setup->model_dir, error);
}
