/* Trying the newest checkpoints of a watched folder, without reading their weights. */
#include "eval/watch_preview.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "base/warnings.h"
#include "checkpoint/model_dir.h"
#include "spec/pretrained_model.h"

enum {
    TRIES_MAX = 8,
    SHOWN_MAX = 100, /* of the newest entries */
};

/* The copy of the best must not mingle with another run's checkpoints. */
static bool check_model_dir(const struct spec *spec, const char *model_dir, struct error *error) {
    struct step_set steps = {0};
    const bool listed = model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &steps, error) &&
                        model_dir_steps(model_dir, BACKUP_FOLDER, "", &steps, error);
    const bool taken = steps.count && spec->job.if_exists != IF_EXISTS_REPLACE;
    step_set_done(&steps);
    if (!listed || (!taken && !model_dir_is_locked(model_dir)))
        return listed;
    error_set(error, ERROR_CONFLICT, "has another run's checkpoints");
    error_locate(error, "", "model_dir");
    return fail_hint(error, "it is where this job keeps its copy of the best; leave it out, "
                            "choose another, or set if_exists to \"replace\"");
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A folder that may not exist yet. */
struct planned_folder {
    int ancestor;     /* the nearest that does exist, or -1 */
    struct path rest; /* the way from there, with a slash after each name */
};

/* The opener's paths may start with a prefix that ends in a colon. */
static struct planned_folder plan_folder(const struct opener *opener, const char *path) {
    struct planned_folder folder = {-1};
    struct error error = {ERROR_NOT_FOUND};
    const size_t length = path_trimmed_length(path);
    for (size_t cut = length + 1; opener->open_folder && error.code == ERROR_NOT_FOUND && cut--;) {
        if (cut && cut < length && !strchr("/:", path[cut - 1]))
            continue;
        const struct path ancestor = path_format("%.*s%s", (int)cut, path, cut < length ? "." : "");
        if (opener->open_folder(opener->context, ancestor.text, &folder.ancestor, &error)) {
            if (cut < length)
                folder.rest = path_format("%.*s/", (int)(length - cut), path + cut);
            return folder;
        }
    }
    return (struct planned_folder){-1};
}

static bool contains(const struct planned_folder *outer, const struct planned_folder *inner) {
    struct stat sought, folder, below = {0};
    if (fstat(outer->ancestor, &sought) != 0)
        return false;
    struct path upwards = {"."};
    while (fstatat(inner->ancestor, upwards.text, &folder, 0) == 0 &&
           !is_same_file(&folder, &below)) {
        if (is_same_file(&folder, &sought))
            return text_after(inner->rest.text, outer->rest.text) != NULL;
        if (*outer->rest.text || !text_append(upwards.text, sizeof upwards.text, "/.."))
            break;
        below = folder;
    }
    return false;
}

/* Whatever names the two have, the job would write to the watched folder, and might clear it. */
static bool check_apart(const char *path, const struct run_setup *setup, struct error *error) {
    const struct planned_folder watched = plan_folder(setup->opener, path),
                                own = plan_folder(&file_opener, setup->model_dir);
    const char *overlap =
        contains(&own, &watched)   ? "lies in the job's own model_dir; leave model_dir out"
        : contains(&watched, &own) ? "contains the job's own model_dir, and must not be written to"
                                   : NULL;
    if (watched.ancestor >= 0)
        close(watched.ancestor);
    if (own.ancestor >= 0)
        close(own.ancestor);
    return !overlap || fail_key(error, "checkpoints", "path", "%s", overlap);
}

/* So that a mistyped path is refused now, and not when the first checkpoint comes. */
static bool check_exists(const char *path, const char *section, const char *key,
                         const struct opener *opener, struct error *error) {
    if (!path || path_is_folder(opener, path))
        return true;
    const size_t archive = archive_path_length(path);
    int fd;
    if (opener->open(opener->context,
                     path_format("%.*s", (int)(archive ? archive : strlen(path)), path).text, &fd,
                     error)) {
        close(fd);
        return true;
    }
    if (error->code != ERROR_FORBIDDEN)
        error->code = ERROR_BAD_DATA;
    return fail_at(error, section, key);
}

static bool check_paths(const struct spec *spec, const struct opener *opener, struct error *error) {
    static const char *const keys[] = {"path", "inputs", "labels"};
    const struct data_spec *data = &spec->stages->data;
    for (const struct eval_spec *set = data->evals; set < data->evals + data->eval_count; set++)
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            if (!check_exists(json_string_value(json_object_get(set->from.json, keys[i])),
                              set->from.path.text, keys[i], opener, error))
                return false;
    return check_exists(pretrained_model_path(json_object_get(spec->json, "model")), "model",
                        "pretrained", opener, error);
}

/* With no checkpoint to plan from, nothing else would look at a table. */
static bool check_target(const struct data_spec *data, const struct run_setup *setup,
                         struct error *error) {
    const struct source *source = data_spec_first(data)->source;
    const char *target = data->table.target;
    if (!source || !source_has_columns(source) || !target)
        return true;
    json_t *names = source_column_names(source, setup->opener, NULL, run_setup_stop(setup), error);
    bool found = false;
    for (size_t i = 0; i < json_array_size(names); i++)
        found |= strcasecmp(json_string_value(json_array_get(names, i)), target) == 0;
    if (names && !found)
        error_set_key(error, "data", "target", "the table has no column \"%s\"", target);
    json_decref(names);
    return found;
}

/* A daemon keeps for the job the files that planning reads. The base may be only a part of a model,
 * so what it lacks is left for the checkpoints to tell. */
static void read_base(const struct spec *spec, const struct run_setup *setup) {
    const char *path = pretrained_model_path(json_object_get(spec->json, "model"));
    struct error incomplete;
    if (path)
        pretrained_close(pretrained_open(setup->opener, path, NULL, &incomplete));
}

static json_t *describe_entries(const struct watched_listing *listing) {
    json_t *entries = json_array();
    for (size_t i = listing->count - size_min(listing->count, SHOWN_MAX); i < listing->count; i++)
        json_array_append_new(entries,
                              json_pack("{s:o, s:o}", "name", json_text(listing->entries[i].name),
                                        "step", json_size(listing->entries[i].step)));
    return json_pack("{s:o, s:o}", "count", json_size(listing->count), "entries", entries);
}

static void describe_match(struct watch_preview *preview, const struct watched_entry *entry) {
    const struct weight_match *match = preview->checkpoint.match;
    json_object_set_new(preview->description, "planned_from", json_text(entry->name));
    if (match)
        json_object_update_new(preview->description, weight_match_describe(match));
}

static bool try_entries(struct watch_preview *preview, const struct watched_listing *listing,
                        const struct spec *spec, const struct run_setup *setup,
                        struct error *error) {
    struct error misfit = {0};
    for (size_t tried = 0; tried < size_min(listing->count, TRIES_MAX); tried++) {
        const struct watched_entry *entry = &listing->entries[listing->count - 1 - tried];
        if (foreign_checkpoint_plan(&preview->checkpoint, entry, &spec->watch, setup, error)) {
            describe_match(preview, entry);
            return true;
        }
        foreign_checkpoint_done(&preview->checkpoint);
        if (!foreign_checkpoint_is_at_fault(error, false))
            return false;
        if (!misfit.code && (error->code == ERROR_CONFLICT || error->code == ERROR_BAD_SPEC))
            misfit = *error;
        char *sentence = foreign_checkpoint_explain(entry, error);
        warnings_add(preview->warnings, "%s", sentence);
        free(sentence);
    }
    if (!misfit.code)
        return true;
    *error = misfit;
    error->code = ERROR_BAD_SPEC;
    return !*error->param && fail_at(error, "checkpoints", "");
}

/* Layers can be checked against the data before there is a checkpoint. */
static bool plan_layers(struct watch_preview *preview, const struct run_setup *setup,
                        struct error *error) {
    const json_t *model = json_object_get(setup->spec, "model");
    if (preview->checkpoint.experiment || !model || pretrained_model_path(model))
        return true;
    preview->checkpoint.experiment = experiment_new(setup->spec, setup, NULL, error);
    return preview->checkpoint.experiment != NULL;
}

bool watch_preview_take(struct watch_preview *preview, const struct spec *spec,
                        const struct run_setup *setup, struct error *error) {
    struct watched_listing listing;
    bool ok =
        watched_folder_list(&listing, &spec->watch, setup->opener, (struct incumbents){0}, error);
    if (!ok && error->code == ERROR_IO)
        error->code = ERROR_BAD_DATA;
    *preview = (struct watch_preview){.description = describe_entries(&listing),
                                      .warnings = json_incref(listing.warnings)};
    if (!listing.exists)
        warnings_add(preview->warnings, "there is no folder %s yet", spec->watch.path);
    ok = ok && check_apart(spec->watch.path, setup, error) &&
         check_model_dir(spec, setup->model_dir, error) &&
         check_paths(spec, setup->opener, error) &&
         try_entries(preview, &listing, spec, setup, error) && plan_layers(preview, setup, error);
    if (ok && !preview->checkpoint.experiment) {
        read_base(spec, setup);
        ok = check_target(&spec->stages->data, setup, error);
    }
    watched_listing_done(&listing);
    return ok;
}

void watch_preview_done(struct watch_preview *preview) {
    foreign_checkpoint_done(&preview->checkpoint);
    json_decref(preview->description);
    json_decref(preview->warnings);
}
