/* Listing a watched folder. Nothing is remembered, and no file is opened but the `done_file`. */
#include "eval/watched_folder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/text.h"
#include "base/warnings.h"
#include "eval/entry_name.h"
#include "pretrained/adapter.h"
#include "pretrained/architecture.h"
#include "pretrained/folder.h"

#define TRAINER_STATE_FILE "trainer_state.json"

enum {
    WARNINGS_MAX = 8 /* in one listing */
};

struct path watched_entry_path(const struct watch_spec *watch, const struct watched_entry *entry) {
    return path_format("%.*s/%s", (int)path_trimmed_length(watch->path), watch->path, entry->name);
}

/* Stamps */

struct entry_contents {
    uint64_t stamp, unfinished_stamp;
    struct entry_inventory inventory;
    bool has_weights, has_config, has_trainer_state;
};

/* A sum does not depend on the order of the listing. */
static bool add_file(void *context, const char *name, const struct member_status *status) {
    struct entry_contents *contents = context;
    const uint64_t stamp = XXH3_64bits_withSeed(name, strlen(name), status->stamp);
    contents->stamp += entry_name_is_of_log(name) ? 0 : stamp;
    contents->unfinished_stamp += entry_name_is_unfinished(name) ? stamp : 0;
    contents->has_weights |= entry_name_is_of_weights(name);
    contents->inventory.model_stamp += entry_name_is_of_model(name) ? stamp : 0;
    contents->inventory.file_count += *name != '.' && !entry_name_is_of_log(name);
    contents->has_config |=
        strcmp(name, CONFIG_FILE) == 0 || strcmp(name, ADAPTER_CONFIG_FILE) == 0;
    contents->has_trainer_state |= strcmp(name, TRAINER_STATE_FILE) == 0;
    return true;
}

/* What cannot be followed or listed keeps its own stamp. Reading it will tell what is wrong. */
static struct entry_contents inspect(struct watched_entry *entry, struct directory *directory,
                                     struct member_status status) {
    struct error unreadable;
    if (S_ISLNK(status.mode))
        (void)directory_follow(directory, entry->name, &status, &unreadable);
    struct entry_contents contents = {0};
    if (!S_ISDIR(status.mode) ||
        !directory_list(directory, entry->name, add_file, &contents, &unreadable))
        contents.stamp = status.stamp;
    entry->is_folder =
        S_ISDIR(status.mode) || archive_path_length(entry->name) == strlen(entry->name);
    entry->stamp = contents.stamp | 1;
    entry->inventory = contents.inventory;
    entry->lacks_weights = S_ISDIR(status.mode) && !contents.has_weights;
    entry->is_sealed = S_ISDIR(status.mode) ? contents.has_config && contents.has_trainer_state
                                            : !text_ends_with(entry->name, ".safetensors");
    return contents;
}

/* Listing */

struct folder_survey {
    struct watched_listing *listing;
    const struct watch_spec *watch;
    struct directory *directory;
    struct incumbents incumbents;
    struct error *error;
    bool has_final_model;
};

static PRINTF_LIKE(2, 3) void warn(const struct watched_listing *listing, const char *format, ...) {
    const size_t count = json_array_size(listing->warnings);
    va_list arguments;
    va_start(arguments, format);
    if (count < WARNINGS_MAX)
        warnings_vadd(listing->warnings, format, arguments);
    else if (count == WARNINGS_MAX)
        warnings_add(listing->warnings, "more entries are not scored; only %d are named at a time",
                     WARNINGS_MAX);
    va_end(arguments);
}

static void pass_over(const struct folder_survey *survey, const struct watched_entry *entry,
                      enum entry_verdict verdict) {
    const struct path path = watched_entry_path(survey->watch, entry);
    if (verdict == ENTRY_UNKNOWN_KIND)
        warn(survey->listing,
             "%s is not scored: its name lacks the ending of a safetensors or a torch.save file, "
             "such as .pt. If it is one, name it in checkpoints.match",
             path.text);
    else
        warn(survey->listing, "%s is not scored: %s", path.text,
             survey->watch->match ? "the first group of checkpoints.match is no whole number in it"
                                  : "its name does not end in a whole number that gives its step; "
                                    "checkpoints.match can point to another one");
}

static const char *incumbent_at(const struct folder_survey *survey, uint64_t step) {
    const struct incumbents *incumbents = &survey->incumbents;
    return incumbents->name_at ? incumbents->name_at(incumbents->context, step) : NULL;
}

static bool is_done_file(const struct watch_spec *watch, const char *name) {
    return watch->done_file && strcmp(watch->done_file, name) == 0;
}

static bool visit_entry(void *context, const char *name, const struct member_status *status) {
    struct folder_survey *survey = context;
    struct watched_listing *listing = survey->listing;
    struct watched_entry entry = {0};
    if (is_done_file(survey->watch, name) ||
        !text_format(entry.name, sizeof entry.name, "%s", name))
        return true;
    struct entry_name read;
    if (!entry_name_read(&read, name, true, survey->watch->match, survey->error))
        return false;
    listing->unfinished_stamp += entry_name_is_unfinished(name) ? status->stamp : 0;
    if (read.verdict == ENTRY_UNRELATED)
        return true;
    const struct entry_contents contents = inspect(&entry, survey->directory, *status);
    if (!entry_name_read(&read, name, entry.is_folder, survey->watch->match, survey->error))
        return false;
    if (read.verdict != ENTRY_CHECKPOINT) {
        if (read.verdict == ENTRY_FINAL_MODEL)
            survey->has_final_model = true;
        else if (read.verdict != ENTRY_UNRELATED && (!entry.is_folder || contents.has_weights))
            pass_over(survey, &entry, read.verdict);
        return true;
    }
    if (listing->count == WATCHED_ENTRIES_MAX)
        return fail(survey->error, ERROR_BAD_DATA, "%s has more than %d checkpoints",
                    survey->watch->path, WATCHED_ENTRIES_MAX);
    entry.step = read.step;
    entry.version = read.version;
    const char *incumbent = incumbent_at(survey, entry.step);
    entry.is_incumbent = incumbent && strcmp(incumbent, name) == 0;
    listing->entries_stamp += entry.stamp;
    listing->unfinished_stamp += contents.unfinished_stamp;
    listing->entries = memory_grow(listing->entries, listing->count, sizeof entry);
    listing->entries[listing->count++] = entry;
    return true;
}

/* Of one step's entries, the one that counts comes first. */
static int compare_entries(const void *left, const void *right) {
    const struct watched_entry *a = left, *b = right;
    if (a->step != b->step)
        return a->step > b->step ? 1 : -1;
    if (a->version != b->version)
        return a->version > b->version ? -1 : 1;
    if (a->is_incumbent != b->is_incumbent)
        return a->is_incumbent ? -1 : 1;
    if (a->lacks_weights != b->lacks_weights)
        return a->lacks_weights ? 1 : -1;
    return strcmp(a->name, b->name);
}

static void warn_of_rival(const struct watched_listing *listing, const struct watched_entry *entry,
                          const char *holder) {
    if (!entry->lacks_weights)
        warn(listing,
             "%s is not scored, since %s has the step %" PRIu64
             " too; checkpoints.match can choose between them",
             entry->name, holder, entry->step);
}

static void keep_one_for_each_step(const struct folder_survey *survey) {
    struct watched_listing *listing = survey->listing;
    if (!listing->count)
        return;
    qsort(listing->entries, listing->count, sizeof *listing->entries, compare_entries);
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const struct watched_entry *entry = &listing->entries[i],
                                   *last = kept ? &listing->entries[kept - 1] : NULL;
        const char *incumbent = incumbent_at(survey, entry->step);
        if (last && last->step == entry->step) {
            if (entry->version == last->version)
                warn_of_rival(listing, entry, last->name);
        } else if (incumbent && !entry->is_incumbent &&
                   entry->version <= entry_name_version(incumbent)) {
            warn_of_rival(listing, entry, incumbent);
        } else {
            listing->entries[kept++] = *entry;
        }
    }
    listing->count = kept;
}

/* `done_file` is in the folder, unless it is absolute or starts with the folder's path. */
static bool look_for_done_file(bool *found, const struct watch_spec *watch,
                               const struct opener *opener, struct error *error) {
    const struct path folder = watched_entry_path(watch, &(struct watched_entry){0});
    const bool stands_alone = *watch->done_file == '/' || text_after(watch->done_file, folder.text);
    const struct path path = path_format("%s%s", stands_alone ? "" : folder.text, watch->done_file);
    int fd;
    *found = opener->open(opener->context, path.text, &fd, error);
    if (*found)
        close(fd);
    else if (error->code != ERROR_NOT_FOUND && !(*found = path_is_folder(opener, path.text)))
        return fail_at(error, "checkpoints", "done_file");
    return true;
}

static bool survey_folder(struct folder_survey *survey) {
    struct watched_listing *listing = survey->listing;
    listing->exists = survey->directory &&
                      directory_list(survey->directory, "", visit_entry, survey, survey->error);
    keep_one_for_each_step(survey);
    if (survey->has_final_model && !listing->count)
        warn(listing,
             "%s holds a model itself, and no numbered checkpoints; give the folder above it as "
             "checkpoints.path",
             survey->watch->path);
    return listing->exists || survey->error->code == ERROR_NOT_FOUND ||
           (!*survey->error->param && fail_at(survey->error, "checkpoints", "path"));
}

bool watched_folder_list(struct watched_listing *listing, const struct watch_spec *watch,
                         const struct opener *opener, struct incumbents incumbents,
                         struct error *error) {
    struct directory *directory = directory_open_tree(opener, watch->path, NULL, error);
    *listing = (struct watched_listing){.warnings = json_array(),
                                        .is_archive = directory && directory_is_archive(directory)};
    const bool may_be_done = watch->done_file && path_is_folder(opener, watch->path);
    const bool ok =
        (!may_be_done || look_for_done_file(&listing->has_done_file, watch, opener, error)) &&
        survey_folder(&(struct folder_survey){listing, watch, directory, incumbents, error});
    directory_close(directory);
    return ok;
}

void watched_listing_done(struct watched_listing *listing) {
    free(listing->entries);
    json_decref(listing->warnings);
}

/* One entry */

struct entry_search {
    struct watched_entry found;
    struct directory *directory;
};

static bool visit_if_sought(void *context, const char *name, const struct member_status *status) {
    struct entry_search *search = context;
    if (strcmp(name, search->found.name) == 0)
        (void)inspect(&search->found, search->directory, *status);
    return true;
}

bool watched_entry_is_unchanged(const struct watched_entry *entry, const struct watch_spec *watch,
                                const struct opener *opener) {
    struct error unreadable;
    struct entry_search search = {*entry,
                                  directory_open_tree(opener, watch->path, NULL, &unreadable)};
    search.found.stamp = 0;
    if (search.directory)
        (void)directory_list(search.directory, "", visit_if_sought, &search, &unreadable);
    directory_close(search.directory);
    return search.found.stamp == entry->stamp;
}

static bool is_whole(double number) {
    return fabs(number - round(number)) < 1e-6;
}

/* A Trainer that saves after each epoch records a `save_steps` all the same. */
uint64_t watched_entry_interval(const struct watched_entry *entry, uint64_t before,
                                const struct watch_spec *watch, const struct opener *opener) {
    struct model_folder folder = {0};
    struct error unreadable;
    json_t *state = NULL;
    if (entry->is_folder &&
        model_folder_open(&folder, opener, watched_entry_path(watch, entry).text, NULL,
                          &unreadable))
        (void)model_folder_parse(&folder, TRAINER_STATE_FILE, &state, &unreadable);
    model_folder_done(&folder);
    const json_int_t interval = json_integer_value(json_object_get(state, "save_steps"));
    const json_int_t step = json_integer_value(json_object_get(state, "global_step"));
    const json_int_t last_step = json_integer_value(json_object_get(state, "max_steps"));
    const double epoch = json_number_value(json_object_get(state, "epoch"));
    json_decref(state);
    const bool goes_by_steps =
        interval > 0 && (uint64_t)step == entry->step &&
        (step % interval == 0 || step == last_step) && before % (uint64_t)interval == 0 &&
        !(is_whole(epoch) && is_whole(epoch * (double)before / (double)step));
    return goes_by_steps ? (uint64_t)interval : 0;
}
