/* The format `images`. Opening lists the folder and looks at a sample of it; loading finds the
 * pixels in the cache, or decodes them into it. */

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/json.h"
#include "base/random.h"
#include "base/schema.h"
#include "base/text.h"
#include "data/cache.h"
#include "data/features/table_spec.h"
#include "data/format.h"
#include "data/images/image_target.h"
#include "data/images/metadata.h"
#include "data/images/sample.h"
#include "data/images/split_root.h"
#include "data/images/unreadable.h"
#include "data/row_set.h"
#include "kernels/kernels.h"

enum background {
    BACKGROUND_AUTO,
    BACKGROUND_WHITE,
    BACKGROUND_BLACK,
    BACKGROUND_GREY,
};

static const char *const backgrounds[] = {"auto", "white", "black", "grey", NULL};
static const unsigned background_levels[] = {
    [BACKGROUND_WHITE] = WHITE, [BACKGROUND_BLACK] = 0, [BACKGROUND_GREY] = 128};

/* A member is zero if its key is left out. */
struct image_folder_settings {
    const char *path;
    size_t size[2], channels;
    enum background background;
    json_t *range;
    bool skip_unreadable;
};

struct image_dataset {
    struct listing listing;
    struct conversion conversion;
    json_t *fitted;
    struct target target;
    uint64_t metadata_fingerprint; /* or 0 */
    char *advice;                  /* from split_root_advice */
    struct row_set kept, held_out;
    struct cache_entry pixels;
};

static const struct key keys[] = {
    {"path", KEY_TEXT, offsetof(struct image_folder_settings, path),
     "a folder with a folder for each class, or with a metadata.csv", .required = true,
     .max = 4096},
    {"size", KEY_PAIR, offsetof(struct image_folder_settings, size),
     "the height and width that images are resized to", .min = 1, .max = CONVERSION_SIDE_MAX},
    {"channels", KEY_SIZE, offsetof(struct image_folder_settings, channels),
     "1 for grey, or 3 for colour", .min = 1, .max = 3},
    {"background", KEY_CHOICE, offsetof(struct image_folder_settings, background),
     "the colour that transparent parts are laid on; the model's, or else white",
     .choices = backgrounds},
    {"range", KEY_LIST, offsetof(struct image_folder_settings, range),
     "the two values of a 16-bit image that become black and white", .min = 2, .max = 2},
    {"skip_unreadable", KEY_BOOL, offsetof(struct image_folder_settings, skip_unreadable),
     "whether files that cannot be read are left out"},
    {0},
};

static const struct key range_end = {.type = KEY_SIZE, .max = WHITE_16_BITS};

/* Attributes an error that has no place in the spec yet to the source's `path`. A missing or
 * unreadable file is ERROR_BAD_DATA. */
static bool blame(const struct dataset *dataset, struct error *error) {
    if (error->code == ERROR_NOT_FOUND || error->code == ERROR_IO)
        error->code = ERROR_BAD_DATA;
    return error->code != ERROR_STOPPED && !*error->param &&
           fail_at(error, dataset->source->path.text, "path");
}

/* Opening */

static bool read_range(struct conversion *conversion, json_t *range, const char *path,
                       struct error *error) {
    size_t ends[2];
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (!keys_read_value(json_array_get(range, i), key_path("%s.range[%zu]", path, i).text,
                             &range_end, &ends[i], error))
            return false;
    conversion->low = (unsigned)ends[0];
    conversion->high = (unsigned)ends[1];
    return ends[0] < ends[1] ||
           fail_key(error, path, "range", "expected a low value and then a higher one");
}

static bool apply_settings(struct conversion *conversion, const struct source *source,
                           struct error *error) {
    const struct image_folder_settings *settings = source->settings;
    struct image_size *size = &conversion->size;
    const char *changed =
        settings->size[0] && (settings->size[0] != size->height || settings->size[1] != size->width)
            ? "size"
        : settings->channels && settings->channels != size->channels ? "channels"
                                                                     : NULL;
    if (changed && conversion->resampling.library)
        return fail_key(error, source->path.text, changed,
                        "the pretrained model reads images of %zu by %zu, with %zu channels",
                        size->height, size->width, size->channels);
    if (settings->size[0])
        *size = (struct image_size){settings->size[0], settings->size[1], size->channels};
    if (settings->channels)
        size->channels = settings->channels;
    if (settings->background != BACKGROUND_AUTO)
        conversion->background = background_levels[settings->background];
    return !settings->range || read_range(conversion, settings->range, source->path.text, error);
}

/* Whether the dataset keeps the run's classes and conversion. A warm start fits classes of its
 * own. */
static bool keeps_fitted(const struct dataset *dataset) {
    struct conversion stored;
    return conversion_read(&stored, dataset_inherited(dataset)) &&
           !(dataset->use->may_refit && dataset->use->for_training);
}

/* Predictions would otherwise be converted differently from what was trained on. */
static bool check_same_levels(const struct conversion *own, const struct conversion *model,
                              const char *path, struct error *error) {
    if (own->background != model->background)
        error_set_key(error, path, "background", "the model was trained on another one");
    else if (own->low != model->low || own->high != model->high)
        error_set_key(error, path, "range", "the model was trained on [%u, %u]", model->low,
                      model->high);
    else
        return true;
    return fail_hint(error, "to change it, start a new job, with trainer.init_from if you like");
}

/* The spec's conversion takes precedence over the run's, that over a pretrained model's, and that
 * over what the images suggest. */
static bool fit_conversion(struct dataset *dataset, struct image_size suggested,
                           struct error *error) {
    struct image_dataset *images = dataset->state;
    struct conversion inherited = conversion_default(suggested);
    if (dataset->use->pretrained)
        (void)conversion_read_settings(&inherited, dataset->use->pretrained->conversion);
    (void)conversion_read(&inherited, dataset_inherited(dataset));
    images->conversion = inherited;
    if (!apply_settings(&images->conversion, dataset->source, error))
        return false;
    return !images->fitted || !dataset->use->for_training ||
           check_same_levels(&images->conversion, &inherited, dataset->source->path.text, error);
}

/* Takes `fitted`. */
static bool set_fitted(struct image_dataset *images, json_t *fitted, struct error *error) {
    images->fitted = fitted;
    return image_target_read(&images->target, fitted, error);
}

static const json_t *labels_of(const struct image_dataset *images) {
    return images->target.labels;
}

/* Returns the room for them, or NULL. */
static float *declare_labels(struct dataset *dataset, struct error *error) {
    const struct image_dataset *images = dataset->state;
    const struct field field = image_target_field(&images->target);
    struct column *column = dataset_declare(dataset, FIELD_LABELS, &field.shape);
    dataset->fields[FIELD_LABELS] = field;
    return column_allocate(column, "the labels", error) ? (float *)column->memory.base : NULL;
}

static bool refuse_class(const struct dataset *dataset, const char *name, struct error *error) {
    const struct image_folder_settings *settings = dataset->source->settings;
    char *known = json_print(labels_of(dataset->state), false);
    error_set(error, ERROR_BAD_DATA, "%s has the class \"%s\", which the model does not have",
              settings->path, name);
    error_set_hint(error, "its classes are %s", known);
    free(known);
    return false;
}

static bool fill_labels(struct dataset *dataset, struct error *error) {
    const struct image_dataset *images = dataset->state;
    const struct listing *listing = &images->listing;
    float *labels = declare_labels(dataset, error);
    if (!labels)
        return false;
    json_t *ids = json_object(), *label;
    size_t index;
    json_array_foreach(labels_of(images), index, label) {
        json_object_set_new(ids, json_string_value(label), json_size(index));
    }
    bool ok = true;
    for (size_t i = 0; ok && i < listing->count; i++) {
        const char *name =
            json_string_value(json_array_get(listing->classes, listing->files[i].folder));
        const json_t *id = json_object_get(ids, name);
        labels[i] = (float)json_integer_value(id);
        ok = id || refuse_class(dataset, name, error);
    }
    json_decref(ids);
    return ok;
}

/* Holds out the same share of each class, and keeps at least one image of each for training. The
 * rounding remainder is carried to the next class, so that many small classes still give the whole
 * fraction. */
static bool split(struct dataset *dataset, struct error *error) {
    struct image_dataset *images = dataset->state;
    const struct listing *listing = &images->listing;
    const double fraction = dataset->use->for_training ? dataset->use->spec->fraction : 0;
    if (!row_set_init(&images->kept, listing->count, error) ||
        !row_set_init(&images->held_out, listing->count, error))
        return false;
    for (size_t first = 0, end = 0, held = 0; first < listing->count; first = end) {
        const size_t folder = listing->files[first].folder;
        while (end < listing->count && listing->files[end].folder == folder)
            end++;
        size_t due = (size_t)nearbyint(fraction * (double)end);
        if (end == listing->count && fraction > 0)
            due = size_max(due, 1);
        const size_t share = size_min(due - held, end - first - 1);
        const uint64_t order = random_stream(dataset->seed, RANDOM_SPLIT, folder);
        for (size_t i = 0; i < end - first; i++)
            row_set_toggle(i < share ? &images->held_out : &images->kept,
                           first + random_permute(order, i, end - first));
        held += share;
    }
    row_set_seal(&images->kept);
    row_set_seal(&images->held_out);
    dataset->kept = &images->kept;
    dataset->held_out = &images->held_out;
    if (fraction == 0 || images->held_out.count > 0)
        return true;
    error_set_key(error, dataset->use->spec->split_path.text, "fraction",
                  "holds out none of the %zu images, as each class keeps one to train on",
                  listing->count);
    return fail_hint(error, "add images, or give \"evals\": {} to train without evaluating");
}

/* `metadata` is NULL unless the labels come from there. */
static bool list_files(struct dataset *dataset, struct metadata *metadata, struct error *error) {
    const struct image_folder_settings *settings = dataset->source->settings;
    struct image_dataset *images = dataset->state;
    const bool is_version_1 = images->fitted && fitted_version(images->fitted) == 1;
    struct listing *listing = &images->listing;
    *listing =
        (struct listing){dataset->opener, dataset->use->stop, is_version_1, metadata != NULL};
    if (!listing_read(listing, settings->path, dataset->warnings, error))
        return false;
    const struct target *fitted = images->fitted ? &images->target : NULL;
    if (metadata && (!metadata_read(metadata, listing, fitted, error) ||
                     !metadata_match(metadata, listing, settings->skip_unreadable, error)))
        return false;
    if (settings->skip_unreadable && !unreadable_leave_out(listing, dataset->warnings, error))
        return false;
    if (metadata)
        metadata_group(metadata, listing);
    return true;
}

static void warn_of_split_root(struct dataset *dataset) {
    const struct image_folder_settings *settings = dataset->source->settings;
    struct image_dataset *images = dataset->state;
    images->advice = split_root_advice(&images->listing, settings->path);
    if (!images->advice)
        return;
    char *classes = json_print(images->listing.classes, false);
    dataset_warn(dataset, "the classes of %s are %.200s, which look like a data set's splits; %s",
                 settings->path, classes, images->advice);
    free(classes);
}

/* Adds a hint to an error about the classes, whose likeliest cause is a path one folder too
 * high. */
static bool advise(const struct image_dataset *images, const char *otherwise, struct error *error) {
    return images->advice
               ? fail_hint(error, "its folders look like a data set's splits; %s", images->advice)
               : fail_hint(error, "%s", otherwise);
}

static bool check_several_classes(const struct dataset *dataset, struct error *error) {
    const struct image_folder_settings *settings = dataset->source->settings;
    const struct image_dataset *images = dataset->state;
    if (json_array_size(labels_of(images)) >= 2)
        return true;
    error_set(error, ERROR_BAD_DATA, "%s has a single class, \"%s\"", settings->path,
              json_string_value(json_array_get(images->listing.classes, 0)));
    return advise(images,
                  "give the folder that holds a folder for each class; or, if the labels are "
                  "in " METADATA_FILE ", name their column as data.target",
                  error);
}

/* The classes are the folders, or the outputs of a model that is used as it is. */
static bool fit_folders(struct dataset *dataset, struct error *error) {
    struct image_dataset *images = dataset->state;
    const struct pretrained_inputs *pretrained = dataset->use->pretrained;
    json_t *folders = images->listing.classes;
    if (!pretrained || !pretrained->outputs)
        return set_fitted(images, conversion_write(&images->conversion, folders), error);
    size_t *places = memory_new(json_array_size(folders), sizeof *places);
    json_t *matched =
        model_outputs_match(pretrained->outputs, folders, NULL, places, dataset->warnings, error);
    json_t *labels = json_object_get(matched, "labels");
    const bool ok =
        labels && set_fitted(images, conversion_write(&images->conversion, labels), error);
    json_decref(matched);
    free(places);
    return ok;
}

static bool label_by_folders(struct dataset *dataset, struct error *error) {
    struct image_dataset *images = dataset->state;
    if (!images->fitted && !fit_folders(dataset, error))
        return false;
    warn_of_split_root(dataset);
    if (!check_several_classes(dataset, error) || !fill_labels(dataset, error))
        return blame(dataset, error);
    return split(dataset, error);
}

static bool fit_metadata(struct image_dataset *images, const struct metadata *metadata,
                         struct error *error) {
    json_t *target = metadata_fit(metadata, &images->listing, &images->kept, error);
    if (!target)
        return false;
    json_t *fitted = conversion_write(&images->conversion, json_object_get(target, "labels"));
    json_object_set_new(fitted, "target", target);
    return set_fitted(images, fitted, error);
}

static bool label_by_metadata(struct dataset *dataset, const struct metadata *metadata,
                              struct error *error) {
    struct image_dataset *images = dataset->state;
    images->metadata_fingerprint = metadata->table->fingerprint;
    if (!split(dataset, error) || (!images->fitted && !fit_metadata(images, metadata, error)))
        return false;
    float *labels = declare_labels(dataset, error);
    return (labels &&
            metadata_read_labels(labels, metadata, &images->listing, &images->target, error)) ||
           blame(dataset, error);
}

static bool open_inputs(struct dataset *dataset, struct metadata *metadata, struct error *error) {
    struct image_dataset *images = dataset->state;
    struct header_sample sample;
    if (!list_files(dataset, metadata, error) || !sample_headers(&sample, &images->listing, error))
        return blame(dataset, error);
    if (!fit_conversion(dataset, sample.suggested, error))
        return false;
    if (!sample_pixels(dataset->warnings, &images->listing, &images->conversion, error))
        return blame(dataset, error);

    /* The column of inputs stays empty, because the pixels are mapped from the cache, and the
     * kernel may drop their pages. */
    const struct image_size size = images->conversion.size;
    dataset->fields[FIELD_INPUTS] =
        field_of_numbers(FIELD_INPUTS, (struct shape){3, {size.height, size.width, size.channels}});
    dataset->columns[FIELD_INPUTS].scale = IMAGE_SCALE;
    dataset->examples = images->listing.count;
    dataset->stored_dtype = DTYPE_U8;
    dataset->other_bytes =
        images->listing.memory_bytes + image_work_bytes(&sample.largest, size) + image_bytes(size);
    return true;
}

static bool inherit_fitted(struct dataset *dataset, struct error *error) {
    const struct table_spec *spec = dataset->use->spec;
    struct image_dataset *images = dataset->state;
    if (!set_fitted(images, json_incref((json_t *)dataset_inherited(dataset)), error))
        return false;
    return spec->target || image_target_is_class(&images->target) ||
           fail_key(error, spec->path.text, "target",
                    "is required: the model predicts the column \"%s\" of " METADATA_FILE,
                    images->target.name);
}

static bool images_open(struct dataset *dataset, struct error *error) {
    const struct image_folder_settings *settings = dataset->source->settings;
    const struct image_dataset *images = dataset->state;
    if (settings->channels == 2)
        return fail_key(error, dataset->source->path.text, "channels",
                        "expected 1 for grey, or 3 for colour");
    if (keeps_fitted(dataset) && !inherit_fitted(dataset, error))
        return false;
    struct metadata metadata = {dataset->use->spec, dataset->source->path.text, dataset->warnings,
                                dataset->use->pretrained};
    const bool ok =
        dataset->use->spec->target
            ? open_inputs(dataset, &metadata, error) && label_by_metadata(dataset, &metadata, error)
            : open_inputs(dataset, NULL, error) && label_by_folders(dataset, error);
    metadata_done(&metadata);
    return ok && dataset_set_fitted(dataset, images->fitted, error);
}

static bool images_check_classes(const struct dataset *dataset, size_t classes,
                                 struct error *error) {
    const struct image_folder_settings *settings = dataset->source->settings;
    const struct image_dataset *images = dataset->state;
    size_t count = json_array_size(labels_of(images));
    if (classes == count)
        return true;
    if (count == 0)
        return fail_key(error, "", "loss",
                        "is for classes, and the model predicts the number \"%s\"",
                        images->target.name);
    error_set_key(error, "", "model", "tells %zu classes apart, but there are %zu for %s", classes,
                  count, settings->path);
    return advise(images,
                  "give the last layer a unit for each class, with the loss softmax_cross_entropy",
                  error);
}

/* Loading. An entry's body is the images in the listing's order, and its label is their hash. */

static struct cache_key key_of(const struct image_dataset *images) {
    const struct conversion *c = &images->conversion;
    const uint64_t facts[] = {c->size.height, c->size.width, c->size.channels,
                              c->background,  c->low,        c->high};
    const struct resampling *r = &c->resampling;
    const uint64_t ways[] = {r->library, r->cubic, r->size[0], r->size[1], r->keeps_ratio};
    const uint64_t seed = r->library ? XXH3_64bits(ways, sizeof ways) : 0;
    return listing_key(&images->listing, "images", XXH3_64bits_withSeed(facts, sizeof facts, seed));
}

static bool take_hash(void *hash, const char *label) {
    *(uint64_t *)hash = strtoull(label, NULL, 16);
    return true;
}

/* After a file that cannot be read, it goes on only to find others, so that the error names them
 * all. */
static bool write_images(struct dataset *dataset, struct cache_draft *draft, unsigned char *pixels,
                         struct error *error) {
    const struct image_dataset *images = dataset->state;
    const struct listing *listing = &images->listing;
    const size_t bytes = image_bytes(images->conversion.size);
    struct unreadable unreadable = {0};
    dataset->fingerprint = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < listing->count; i++) {
        if (!listing_decode(pixels, NULL, listing, i, &images->conversion, error)) {
            ok = unreadable_add(&unreadable, listing, i, error) || blame(dataset, error);
        } else if (unreadable.count == 0) {
            dataset->fingerprint = XXH3_64bits_withSeed(pixels, bytes, dataset->fingerprint);
            ok = cache_draft_write(draft, pixels, bytes, error);
        }
    }
    if (ok && unreadable.count > 0) {
        unreadable_refuse(&unreadable, listing, true, error);
        ok = blame(dataset, error);
    }
    unreadable_done(&unreadable);
    return ok;
}

static bool decode_all(struct dataset *dataset, struct cache_key key, struct error *error) {
    struct image_dataset *images = dataset->state;
    const size_t bytes = image_bytes(images->conversion.size);
    struct arena room = {0};
    struct cache_draft *draft = cache_draft_new(dataset->opener->cache, error);
    bool ok = draft && cache_draft_expect(draft, size_mul(dataset->examples, bytes), error) &&
              arena_init(&room, bytes, "an image", error) &&
              write_images(dataset, draft, room.base, error) &&
              cache_draft_finish(draft, key, key_path("%" PRIx64, dataset->fingerprint).text,
                                 &images->pixels, error);
    arena_done(&room);
    cache_draft_free(draft);
    return ok;
}

static bool load_pixels(struct dataset *dataset, const atomic_bool *stop, struct error *error) {
    struct image_dataset *images = dataset->state;
    images->listing.stop = stop;
    const struct cache_search search = {key_of(images), take_hash, &dataset->fingerprint, stop};
    if (cache_find(dataset->opener->cache, &search, &images->pixels) &&
        images->pixels.size_bytes == dataset->examples * image_bytes(images->conversion.size))
        return true;
    cache_entry_close(&images->pixels);
    return decode_all(dataset, search.key, error);
}

static bool images_load(struct dataset *dataset, const atomic_bool *stop, struct error *error) {
    const struct image_dataset *images = dataset->state;
    if (!load_pixels(dataset, stop, error))
        return false;
    dataset->fingerprint ^= images->metadata_fingerprint;
    return true;
}

static void images_read(const struct dataset *dataset, size_t field, const size_t *indices,
                        size_t count, const struct draw *draw, struct field_values out) {
    (void)draw;
    const struct image_dataset *images = dataset->state;
    const size_t bytes = image_bytes(images->conversion.size);
    if (field == FIELD_LABELS)
        column_gather(&dataset->columns[field], indices, count, out.numbers);
    for (size_t i = 0; field == FIELD_INPUTS && i < count; i++)
        kernels_best()->scale_bytes(out.numbers + i * bytes,
                                    images->pixels.body + indices[i] * bytes, IMAGE_SCALE, bytes);
}

static void images_hash(const struct dataset *dataset, const size_t *indices, size_t count,
                        const struct hash_sink *sink) {
    const struct image_dataset *images = dataset->state;
    const size_t bytes = image_bytes(images->conversion.size);
    for (size_t i = 0; i < count; i++)
        sink->take(sink->context, indices[i],
                   XXH3_64bits(images->pixels.body + indices[i] * bytes, bytes));
}

/* {"classes": {label: count}}, or NULL for a number. */
static json_t *images_describe_rows(const struct dataset *dataset, const struct row_set *rows,
                                    bool with_columns) {
    (void)with_columns;
    const struct image_dataset *images = dataset->state;
    const struct column *column = &dataset->columns[FIELD_LABELS];
    const json_t *labels = labels_of(images);
    if (!labels)
        return NULL;
    size_t *counts = memory_new(json_array_size(labels), sizeof *counts);
    for (size_t at = 0; at < column->rows * column->width; at++) {
        if (!row_set_has(rows, at / column->width))
            continue;
        const size_t value = (size_t)column_value(column, at);
        if (images->target.separator)
            counts[at % column->width] += value;
        else
            counts[value]++;
    }
    json_t *classes = json_object();
    for (size_t i = 0; i < json_array_size(labels); i++)
        json_object_set_new(classes, json_string_value(json_array_get(labels, i)),
                            json_size(counts[i]));
    free(counts);
    return json_pack("{s:o}", "classes", classes);
}

static void images_close(struct dataset *dataset) {
    struct image_dataset *images = dataset->state;
    cache_entry_close(&images->pixels);
    row_set_done(&images->kept);
    row_set_done(&images->held_out);
    target_done(&images->target);
    json_decref(images->fitted);
    free(images->advice);
    listing_done(&images->listing);
}

/* Inferring the format */

static bool has_only_own_keys(const json_t *source) {
    size_t own = 0;
    for (const struct key *key = keys; key->name; key++)
        own += json_object_get(source, key->name) != NULL;
    return json_is_string(json_object_get(source, "path")) && own == json_object_size(source);
}

static bool images_claims(const json_t *source) {
    for (const struct key *key = keys; key->name; key++)
        if (strcmp(key->name, "path") != 0 && json_object_get(source, key->name))
            return true;
    if (!has_only_own_keys(source))
        return false;
    const char *path = json_string_value(json_object_get(source, "path"));
    const char *slash = strrchr(path, '/'), *name = slash ? slash : path;
    if (archive_path_length(name) > 0)
        return true;
    return !strchr(name, '.') && (!text_after(path, "upload:") || archive_path_length(path) > 0);
}

/* By default, a zip archive or a path without an extension is taken for a folder of images, and any
 * other path for a file. The training source's format can override that, and so can a target column
 * unless it is an archive. One of parts has its format by now. */
static void images_infer_format(json_t *source, const struct source *train, bool has_target) {
    if (!has_only_own_keys(source))
        return;
    const bool in_archive = archive_path_length(json_string_value(json_object_get(source, "path")));
    const struct format *format = train                       ? train->format
                                  : has_target && !in_archive ? &table_format
                                                              : NULL;
    bool looks_like_folder = json_object_size(source) == 1 && images_claims(source);
    if (format == &images_format || (format && format->usual_fraction && looks_like_folder))
        json_object_set_new(source, "format", json_string(format_name(format, source)));
}

static void images_refine_schema(json_t *source) {
    schema_refine_items(source, "range", schema_value(&range_end));
}

static json_t *images_describe_example(const struct dataset *dataset, size_t index) {
    const struct image_dataset *images = dataset->state;
    return json_pack("{s:o}", "location", json_text(images->listing.files[index].path));
}

const struct format images_format = {
    .name = "images",
    .keys = keys,
    .settings_size = sizeof(struct image_folder_settings),
    .state_size = sizeof(struct image_dataset),
    .usual_fraction = 0.1,
    .resizes = true,
    .has_metadata = true,
    .preprocessor = &images_preprocessor,
    .claims = images_claims,
    .infer_format = images_infer_format,
    .refine_schema = images_refine_schema,
    .open = images_open,
    .describe_example = images_describe_example,
    .check_classes = images_check_classes,
    .load = images_load,
    .read = images_read,
    .hash = images_hash,
    .describe_rows = images_describe_rows,
    .close = images_close,
};
