/* Starting from a model directory. Owned by the job's thread. */
#include "train/resume.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "checkpoint/exports.h"
#include "checkpoint/model_dir.h"
#include "checkpoint/tensors.h"
#include "spec/patch.h"
#include "train/workers.h"

/* The saves in a directory, to be taken from the newest back. */
struct saves {
    const char *model_dir;
    struct step_set checkpoints, backups;
};

struct candidate {
    struct path path;
    uint64_t step;
    bool is_backup;
};

static bool saves_list(struct saves *saves, const char *model_dir, struct error *error) {
    *saves = (struct saves){.model_dir = model_dir};
    return model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &saves->checkpoints, error) &&
           model_dir_steps(model_dir, BACKUP_FOLDER, "", &saves->backups, error);
}

static void saves_done(struct saves *saves) {
    step_set_done(&saves->checkpoints);
    step_set_done(&saves->backups);
}

/* At the same step, the checkpoint is the later one. */
static bool saves_pop(struct saves *saves, struct candidate *next) {
    next->is_backup = saves->backups.count &&
                      (!saves->checkpoints.count ||
                       step_set_last(&saves->backups) > step_set_last(&saves->checkpoints));
    struct step_set *from = next->is_backup ? &saves->backups : &saves->checkpoints;
    if (from->count == 0)
        return false;
    next->step = from->steps[--from->count];
    next->path = model_dir_file(
        saves->model_dir, next->is_backup ? BACKUP_FOLDER : CHECKPOINTS_FOLDER, "", next->step);
    return true;
}

static bool is_damage(const struct error *error) {
    return error->code == ERROR_CORRUPT || error->code == ERROR_TRUNCATED;
}

/* What a directory holds, going by the headers. */
struct survey {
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
static bool survey(struct survey *found, const struct run_setup *setup, struct error *error) {
    *found = (struct survey){0};
    bool replaces = !setup->has_saved && if_exists_is(setup, "replace");
    struct saves saves;
    bool ok = saves_list(&saves, setup->model_dir, error);
    for (struct candidate next; ok && !found->newest && saves_pop(&saves, &next);) {
        found->any = true;
        found->newest = checkpoint_open(next.path.text, error);
        ok = found->newest || !error->transient || replaces;
    }
    saves_done(&saves);
    found->own = found->newest && setup->owner && strcmp(found->newest->owner, setup->owner) == 0;
    return ok;
}

static bool fail_exists(struct error *error) {
    error_set(error, ERROR_CONFLICT, "it has checkpoints already");
    error_locate(error, "model_dir", "");
    return fail_hint(error, "choose another, or set if_exists to \"resume\" or \"replace\"");
}

/* The stored model goes through this release's reader too, so that it gets any newer defaults. */
static bool check_same_model(const struct stage *stage, const struct checkpoint *checkpoint,
                             struct error *error) {
    json_t *flat = patch_complete(NULL, checkpoint->spec, checkpoint->stage);
    const struct engine_spec stored = {
        .type = stage->engine->type,
        .model = json_object_get(flat, "model"),
        .extensions = stage->run->extensions,
    };
    struct error unreadable;
    engine_free(engine_new(&stored, &unreadable));
    const char *key = stored.type->model_key;
    const json_t *theirs = json_object_get(stored.model, key);
    const json_t *ours = json_object_get(stage->spec->engine.model, key);
    size_t index = 0;
    while (json_equal(json_array_get(ours, index), json_array_get(theirs, index)))
        index++;
    bool same = json_equal(ours, theirs);
    json_decref(flat);
    if (same)
        return true;
    error_set(error, ERROR_CONFLICT, "differs from the model in the checkpoint of step %" PRIu64,
              checkpoint->step);
    return fail_at(error, "model",
                   json_is_array(ours) ? key_path("%s[%zu]", key, index).text : key);
}

static bool same_as_stored(const struct spec *spec, const struct checkpoint *checkpoint,
                           const char *key) {
    return json_equal(json_object_get(spec->json, key), json_object_get(checkpoint->spec, key));
}

/* Another seed would hold out examples that have been trained on. */
static bool check_same_split(const struct stage *stage, const struct checkpoint *checkpoint,
                             struct error *error) {
    bool drawn = stage->train.scattered || data_spec_splits_at_random(&stage->spec->data);
    if (!drawn || same_as_stored(stage->run, checkpoint, "seed"))
        return true;
    error_set(error, ERROR_CONFLICT,
              "differs from the checkpoint's, which drew the held-out fraction");
    return fail_at(error, "seed", "");
}

static bool check_same_columns(const struct stage *stage, const struct checkpoint *checkpoint,
                               struct error *error) {
    json_t *flat = patch_complete(NULL, checkpoint->spec, checkpoint->stage);
    const char *key = data_spec_changed_meaning(json_object_get(stage->spec->json, "data"),
                                                json_object_get(flat, "data"));
    json_decref(flat);
    if (!key)
        return true;
    error_set(error, ERROR_CONFLICT,
              "differs from the checkpoint's, whose preprocessing the run has to keep");
    return fail_at(error, "data", key);
}

static bool check_fit(const struct experiment *experiment, const struct checkpoint *checkpoint,
                      const char *model_dir, bool own, struct error *error) {
    uint64_t step = checkpoint->step, total = experiment_total_steps(experiment);
    /* A run that was stopped after its last step still has its ending to do. */
    if (step > total || (step == total && !own && model_dir_is_complete(model_dir))) {
        error_set(error, ERROR_CONFLICT,
                  "no steps are left: the run has %" PRIu64 " and the checkpoint is at %" PRIu64,
                  total, step);
        error_locate(error, "trainer", "train_steps");
        return fail_hint(error, "train_steps is the length of the whole run; raise it to go on");
    }
    size_t index = checkpoint->stage;
    if (index >= experiment->stage_count || step <= experiment->spans[index].begin ||
        step > experiment->spans[index].end) {
        error_set(error, ERROR_CONFLICT,
                  "the checkpoint has step %" PRIu64 " in stage %zu, and "
                  "this spec does not",
                  step, index);
        return fail_at(error, "stages", "");
    }
    const struct stage *stage = &experiment->stages[index];
    return check_same_columns(stage, checkpoint, error) &&
           checkpoint_match_weights(checkpoint, stage->engine, error) &&
           check_same_model(stage, checkpoint, error) && check_same_split(stage, checkpoint, error);
}

bool resume_check(const struct experiment *experiment, const struct run_setup *setup, bool *resumes,
                  struct error *error) {
    if (model_dir_is_locked(setup->model_dir)) {
        error_set(error, ERROR_CONFLICT, "another run is training there");
        return fail_at(error, "model_dir", "");
    }
    struct survey found;
    bool ok = survey(&found, setup, error);
    enum if_exists choice = found.own ? IF_EXISTS_RESUME : experiment->spec->job.if_exists;
    if (ok && found.any && choice == IF_EXISTS_ERROR)
        ok = fail_exists(error);
    *resumes = found.any && choice == IF_EXISTS_RESUME;
    if (ok && found.newest && choice == IF_EXISTS_RESUME)
        ok = check_fit(experiment, found.newest, setup->model_dir, found.own, error);
    checkpoint_close(found.newest);
    return ok;
}

static struct checkpoint *open_whole(const struct candidate *candidate, struct error *error) {
    struct checkpoint *checkpoint = checkpoint_open(candidate->path.text, error);
    bool ok = checkpoint && safetensors_verify(checkpoint->file, error);
    if (ok && (checkpoint->step != candidate->step || !checkpoint->progress))
        ok = fail(error, ERROR_CORRUPT, "%s is not the checkpoint of that step",
                  candidate->path.text);
    if (ok)
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

/* The newest whole save that the run would go on from, if any. */
static bool find_earlier(const struct run_setup *setup, struct checkpoint **whole,
                         struct error *error) {
    struct survey found;
    if (!survey(&found, setup, error))
        return !error->transient;
    bool wanted = found.own || if_exists_is(setup, "resume");
    checkpoint_close(found.newest);
    if (!wanted)
        return true;
    struct saves saves;
    bool ok = saves_list(&saves, setup->model_dir, error);
    for (struct candidate next; ok && !*whole && saves_pop(&saves, &next);)
        ok = (*whole = open_whole(&next, error)) || !error->transient;
    saves_done(&saves);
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

static bool move(const char *path, const char *aside, struct error *error) {
    return rename(path, aside) == 0 || fail_errno(error, errno, "cannot set %s aside", path);
}

static bool set_aside(const char *model_dir, const struct candidate *damaged,
                      const struct trainer_spec *trainer, struct error *error) {
    struct path aside = model_dir_file(model_dir, DAMAGED_FOLDER,
                                       damaged->is_backup ? "backup-" : "", damaged->step);
    if (!folder_make(path_format("%s/" DAMAGED_FOLDER, model_dir).text, error) ||
        (!damaged->is_backup && !exports_remove(model_dir, trainer, damaged->step, error)))
        return false;
    return move(damaged->path.text, aside.text, error);
}

/* An export of a later step than the run goes on from was made from a save that is lost. */
static bool set_export_aside(const char *model_dir, const char *name, uint64_t step,
                             struct error *error) {
    struct path path = path_format("%s/" EXPORTS_FOLDER "/%s.safetensors", model_dir, name);
    struct checkpoint *export = checkpoint_peek(path.text, error);
    if (!export && error->transient)
        return false;
    uint64_t made_at = export ? export->step : 0;
    checkpoint_close(export);
    struct path aside =
        model_dir_file(model_dir, DAMAGED_FOLDER, path_format("%s-", name).text, made_at);
    return made_at <= step ||
           (folder_make(path_format("%s/" DAMAGED_FOLDER, model_dir).text, error) &&
            move(path.text, aside.text, error));
}

static bool set_exports_aside(const char *model_dir, const struct trainer_spec *trainer,
                              uint64_t step, struct error *error) {
    bool ok = set_export_aside(model_dir, "best", step, error) &&
              set_export_aside(model_dir, "model", step, error);
    for (size_t i = 0; ok && i < trainer->export_count; i++)
        ok = set_export_aside(model_dir, trainer->exports[i].name, step, error);
    return ok;
}

/* Damaged saves are moved only once a whole one is found. Otherwise they stay, and fail the run
 * again however often it is started, where an empty directory would let it silently start over. */
static bool find_whole(struct start *start, const struct run_setup *setup,
                       const struct trainer_spec *trainer, struct reporter *reporter,
                       struct error *error) {
    struct saves saves;
    struct candidate next;
    size_t damaged = 0;
    bool ok = saves_list(&saves, setup->model_dir, error);
    while (ok && saves_pop(&saves, &next) && !(start->checkpoint = open_whole(&next, error))) {
        ok = is_damage(error);
        if (ok)
            reporter_warn(reporter, next.step, "a save is damaged and is not used: %s",
                          error->message);
        damaged++;
    }
    saves_done(&saves);
    if (ok && !start->checkpoint) {
        error_set(error, ERROR_CORRUPT, "no checkpoint in %s is whole", setup->model_dir);
        return fail_hint(error, "to start over, submit it with if_exists \"replace\"");
    }
    if (!ok)
        return false;
    start->is_backup = next.is_backup;

    ok = saves_list(&saves, setup->model_dir, error);
    while (ok && damaged-- > 0 && saves_pop(&saves, &next))
        ok = set_aside(setup->model_dir, &next, trainer, error);
    saves_done(&saves);
    return ok;
}

/* Only a checkpoint of that very step has the best weights. */
static struct checkpoint *open_best(const char *model_dir, uint64_t step, size_t stage,
                                    struct error *error) {
    struct checkpoint *best = open_whole(
        &(struct candidate){.path = model_dir_checkpoint(model_dir, step), .step = step}, error);
    if (!best || best->stage == stage)
        return best;
    checkpoint_close(best);
    error_set(error, ERROR_CONFLICT, "the best weights are of another stage");
    return NULL;
}

static bool look_for_best(struct start *start, const char *model_dir, struct error *error) {
    const struct checkpoint *save = start->checkpoint;
    uint64_t step = progress_stored_best_step(save->progress);
    if (!step || step == save->step || file_exists(model_dir_best(model_dir).text))
        return true;
    struct checkpoint *best = open_best(model_dir, step, save->stage, error);
    start->best_is_lost = !best;
    checkpoint_close(best);
    return !start->best_is_lost || !error->transient;
}

bool resume_choose(struct start *start, const struct experiment *experiment,
                   const struct run_setup *setup, struct reporter *reporter, struct error *error) {
    struct survey found;
    if (!survey(&found, setup, error))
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
           dataset_registry_check_unchanged(&experiment->datasets, start->checkpoint->fingerprints,
                                            error) &&
           check_fit(experiment, start->checkpoint, setup->model_dir, start->own, error) &&
           set_exports_aside(setup->model_dir, &experiment->spec->trainer, start->checkpoint->step,
                             error) &&
           look_for_best(start, setup->model_dir, error);
}

static bool restore_engine(const struct checkpoint *checkpoint, struct engine *engine,
                           struct reporter *reporter, struct error *error) {
    bool found;
    if (!checkpoint_load_weights(checkpoint, engine, error))
        return false;
    if (!checkpoint_load_state(checkpoint, engine, STATE_OPTIMIZER, &found, error))
        return false;
    if (!found)
        reporter_warn(
            reporter, checkpoint->step,
            "the checkpoint was made with another optimizer, so this one starts without state");
    return checkpoint_load_state(checkpoint, engine, STATE_AUXILIARY, &found, error);
}

/* Reads the list if `*there` is set and the checkpoint has all of it, and otherwise clears
 * `*there`. It empties the list. */
static bool restore_list(const struct checkpoint *checkpoint, struct tensor_list *list, bool *there,
                         struct error *error) {
    bool ok = !*there || checkpoint_load_tensors(checkpoint, list, there, error);
    tensor_list_done(list);
    return ok;
}

/* Under another loss or other metrics, the loop in hand begins anew. */
static bool restore_loop(const struct checkpoint *checkpoint, struct stage *stage,
                         struct progress *progress, struct error *error) {
    struct tensor_list list = {0};
    bool there = same_as_stored(stage->run, checkpoint, "metrics") &&
                 same_as_stored(stage->run, checkpoint, "loss");
    tally_list_sums(&stage->loop, &list);
    if (!restore_list(checkpoint, &list, &there, error))
        return false;
    tally_list_scores(&stage->loop, &list);
    if (!restore_list(checkpoint, &list, &there, error))
        return false;
    if (!there) {
        tally_clear(&stage->loop);
        progress->loop_begin = progress->step;
    }
    return true;
}

/* A run that had ended gets new patience. A longer one stretches its schedule. */
static void extend(const struct start *start, const struct stage *stage, struct progress *progress,
                   struct reporter *reporter) {
    const struct checkpoint *checkpoint = start->checkpoint;
    if (progress->stopped_early ||
        (progress->step == progress->total_steps && !progress->loop_end_pending)) {
        progress->stopped_early = false;
        progress->stale_evals = 0;
    }
    if (!same_as_stored(stage->run, checkpoint, "loss")) {
        reporter_warn(reporter, checkpoint->step,
                      "the checkpoint was made with another loss, so its best is forgotten");
        progress_forget_best(progress);
    }
    const struct engine *engine = stage->engine;
    if (!engine->type->learning_rate)
        return;
    double rate = engine->type->learning_rate(engine, checkpoint->step - 1 - stage->span->begin);
    if (checkpoint->step < stage->span->end &&
        fabs(rate - progress->rate) > 0.01 * fmax(rate, progress->rate))
        reporter_warn(reporter, checkpoint->step,
                      "under this spec the learning rate jumps from %.3g to %.3g", progress->rate,
                      rate);
}

bool resume_restore_best(const struct start *start, const struct experiment *experiment,
                         const char *model_dir, const struct progress *progress,
                         struct saver *saver, struct reporter *reporter, struct error *error) {
    if (!progress->best_step || progress->best_step == progress->step ||
        file_exists(model_dir_best(model_dir).text))
        return true;
    size_t index = start->checkpoint->stage;
    struct checkpoint *best = open_best(model_dir, progress->best_step, index, error);
    if (!best)
        return false;
    reporter_warn(reporter, progress->step,
                  "the export of the best weights was gone, and is made again from the checkpoint "
                  "of step %" PRIu64,
                  best->step);
    const struct stage *stage = &experiment->stages[index];
    json_t *metadata =
        checkpoint_describe_model(experiment->spec->json, best->step, index, stage->train.dataset);
    holdouts_describe(&experiment->datasets.holdouts, index, metadata);
    /* The best weights pass through the engine, which then gets those of the save back. */
    bool ok = checkpoint_load_weights(best, stage->engine, error) &&
              saver_export_best(saver, stage->engine, metadata, error);
    ok = ok && checkpoint_load_weights(start->checkpoint, stage->engine, error);
    json_decref(metadata);
    checkpoint_close(best);
    return ok;
}

static void warn_if_differs(struct reporter *reporter, const struct checkpoint *checkpoint,
                            const char *then, const char *now) {
    if (strcmp(then, now) != 0)
        reporter_warn(reporter, checkpoint->step,
                      "the checkpoint was made by %s and this is %s, so the weights may differ in "
                      "their last bits from an unbroken run's",
                      then, now);
}

bool resume_restore(const struct start *start, const struct experiment *experiment,
                    struct progress *progress, struct reporter *reporter, struct error *error) {
    const struct checkpoint *checkpoint = start->checkpoint;
    struct stage *stage = &experiment->stages[checkpoint->stage];
    if (!progress_from_json(progress, checkpoint->progress, checkpoint->step,
                            &experiment->spec->trainer))
        return fail(error, ERROR_CORRUPT, "%s does not say how far the run had come",
                    safetensors_name(checkpoint->file));
    if (!restore_engine(checkpoint, stage->engine, reporter, error) ||
        !restore_loop(checkpoint, stage, progress, error))
        return false;

    warn_if_differs(reporter, checkpoint, checkpoint->build, checkpoint_build(stage->engine).text);
    if (*checkpoint->blas)
        warn_if_differs(reporter, checkpoint, checkpoint->blas,
                        stage->engine->type->numerics(stage->engine).library);
    if (!start->own)
        extend(start, stage, progress, reporter);
    if (start->best_is_lost && progress->best_step) {
        reporter_warn(reporter, progress->step,
                      "the best weights so far, of step %" PRIu64
                      ", are no longer on the disk, so the best is chosen among those to come",
                      progress->best_step);
        progress->best_step = 0;
    }
    return true;
}
