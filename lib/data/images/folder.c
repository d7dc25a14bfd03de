/* The format `images`. Opening lists the folder and reads some headers; loading finds the pixels in
 * the cache, or decodes them into it. */
#include "data/images/folder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "data/cache.h"
#include "data/format.h"
#include "data/images/listing.h"
#include "data/row_set.h"
#include "data/tabular/table_spec.h"
#include "kernels/kernels.h"

enum {
    SIZE_MAX_SIDE = 4096,
    USUAL_SIDE = 64,     /* for images that differ in size, or are large */
    KEPT_SIDE_MAX = 256, /* of images that keep the size that they share */
    HEADERS_READ = 1000,
    DECODER_VERSION = 1, /* rises whenever a file would give other pixels */
};

struct settings {
    const char *path;
    size_t size[2], channels; /* 0 where they are left out */
};

struct images {
    struct listing listing;
    struct image_size size;
    json_t *fitted;
    struct row_set kept, held_out;
    struct cache_entry pixels;
};

static const struct key keys[] = {
    {"path", KEY_TEXT, offsetof(struct settings, path), "a folder with a folder for each class",
     .required = true, .max = 4096},
    {"size", KEY_PAIR, offsetof(struct settings, size),
     "the height and width that images are resized to", .min = 1, .max = SIZE_MAX_SIDE},
    {"channels", KEY_SIZE, offsetof(struct settings, channels), "1 for grey, or 3 for colour",
     .min = 1, .max = 3},
    {0},
};

/* Every fault of a file is the data's. */
static bool blame(const struct dataset *dataset, struct error *error) {
    if (error->code == ERROR_NOT_FOUND || error->code == ERROR_IO)
        error->code = ERROR_BAD_DATA;
    return error->code != ERROR_STOPPED && fail_at(error, dataset->source->path.text, "path");
}

/* Opening */

/* Sets the size that the images suggest, and `largest` to the bounds of what they need. */
static bool read_headers(struct images *images, struct image_header *largest, struct error *error) {
    const struct listing *listing = &images->listing;
    const size_t count = size_min(listing->count, HEADERS_READ);
    struct image_size *most = &largest->size;
    bool alike = true;
    for (size_t i = 0; i < count; i++) {
        struct image_file file;
        struct image_header header;
        if (!listing_open(&file, listing, i * listing->count / count, error))
            return false;
        bool ok = image_read_header(&header, &file, error);
        (void)fclose(file.stream);
        if (!ok)
            return false;
        alike &= i == 0 || (header.size.height == most->height && header.size.width == most->width);
        most->height = size_max(most->height, header.size.height);
        most->width = size_max(most->width, header.size.width);
        most->channels = size_max(most->channels, header.size.channels);
        largest->decoder_bytes = size_max(largest->decoder_bytes, header.decoder_bytes);
    }
    images->size = alike && size_max(most->height, most->width) <= KEPT_SIDE_MAX
                       ? *most
                       : (struct image_size){USUAL_SIDE, USUAL_SIDE, most->channels};
    return true;
}

/* It may come from a user's file. Returns its labels, or NULL if it cannot be used. */
static json_t *read_fitted(struct image_size *size, json_t *fitted) {
    int height, width, channels;
    json_t *labels;
    if (json_unpack(fitted, "{s:o, s:[ii], s:i}", "labels", &labels, "size", &height, &width,
                    "channels", &channels) != 0 ||
        height < 1 || height > SIZE_MAX_SIDE || width < 1 || width > SIZE_MAX_SIDE ||
        (channels != 1 && channels != 3) || json_array_size(labels) == 0)
        return NULL;
    for (size_t i = 0; i < json_array_size(labels); i++)
        if (!json_is_string(json_array_get(labels, i)))
            return NULL;
    *size = (struct image_size){(size_t)height, (size_t)width, (size_t)channels};
    return labels;
}

/* The spec's size comes before the run's, and that before the images' own. A warm start takes over
 * the size, but trains on classes of its own. */
static void fit(struct images *images, const struct dataset *dataset) {
    const struct settings *settings = dataset->source->settings;
    const struct dataset_use *use = dataset->use;
    struct image_size *size = &images->size;
    json_t *labels = read_fitted(size, *use->fitted);
    if (settings->size[0])
        *size = (struct image_size){settings->size[0], settings->size[1], size->channels};
    if (settings->channels)
        size->channels = settings->channels;
    if (!labels || (use->refits_target && use->for_training)) {
        json_decref(*use->fitted);
        *use->fitted = json_pack("{s:s, s:O, s:[oo], s:o}", "format", images_format.name, "labels",
                                 images->listing.classes, "size", json_size(size->height),
                                 json_size(size->width), "channels", json_size(size->channels));
    }
    images->fitted = json_incref(*use->fitted);
}

static const json_t *labels_of(const struct images *images) {
    return json_object_get(images->fitted, "labels");
}

static bool refuse_class(const struct dataset *dataset, const char *name, struct error *error) {
    const struct settings *settings = dataset->source->settings;
    char *known = json_print(labels_of(dataset->state), false);
    error_set(error, ERROR_BAD_DATA, "%s has the class \"%s\", which the model does not have",
              settings->path, name);
    error_set_hint(error, "its classes are %s", known);
    free(known);
    return false;
}

static bool fill_labels(struct dataset *dataset, struct error *error) {
    const struct images *images = dataset->state;
    const struct listing *listing = &images->listing;
    struct column *column = dataset_declare(dataset, FIELD_LABELS, &(struct shape){0});
    dataset->fields[FIELD_LABELS].ids = json_array_size(labels_of(images));
    if (!column_allocate(column, "the labels", error))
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
        ((float *)column->memory.base)[i] = (float)json_integer_value(id);
        ok = id || refuse_class(dataset, name, error);
    }
    json_decref(ids);
    return ok;
}

/* Each class gives its share, and keeps one image at least. What rounding leaves over is carried to
 * the next class, so that many small ones still give the whole fraction. */
static bool split(struct dataset *dataset, struct error *error) {
    struct images *images = dataset->state;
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

static bool images_open(struct dataset *dataset, struct error *error) {
    const struct settings *settings = dataset->source->settings;
    struct images *images = dataset->state;
    if (settings->channels == 2)
        return fail_key(error, dataset->source->path.text, "channels",
                        "expected 1 for grey, or 3 for colour");
    images->listing = (struct listing){dataset->opener, dataset->use->stop};
    struct image_header largest = {0};
    if (!listing_read(&images->listing, settings->path, error) ||
        !read_headers(images, &largest, error))
        return blame(dataset, error);
    fit(images, dataset);
    if (json_array_size(labels_of(images)) < 2) {
        error_set(error, ERROR_BAD_DATA, "%s has a single class, \"%s\"", settings->path,
                  json_string_value(json_array_get(images->listing.classes, 0)));
        error_set_hint(error, "give the folder that holds a folder for each class");
        return blame(dataset, error);
    }

    /* The inputs' column stays empty: they are mapped, and the kernel may drop their pages. */
    const struct image_size size = images->size;
    dataset->fields[FIELD_INPUTS] =
        field_of(FIELD_INPUTS, (struct shape){3, {size.height, size.width, size.channels}});
    dataset->columns[FIELD_INPUTS].scale = IMAGE_SCALE;
    dataset->examples = images->listing.count;
    dataset->stored_dtype = DTYPE_U8;
    dataset->fitted = images->fitted;
    dataset->other_bytes =
        images->listing.memory_bytes + image_work_bytes(&largest, size) + image_bytes(size);
    return (fill_labels(dataset, error) || blame(dataset, error)) && split(dataset, error);
}

static bool images_check_classes(const struct dataset *dataset, size_t classes,
                                 struct error *error) {
    const struct settings *settings = dataset->source->settings;
    size_t count = json_array_size(labels_of(dataset->state));
    if (classes == count)
        return true;
    error_set_key(error, "", "model", "tells %zu classes apart, but there are %zu for %s", classes,
                  count, settings->path);
    return fail_hint(
        error, "give the last layer a unit for each class, with the loss softmax_cross_entropy");
}

/* Loading. An entry's body is the images in the listing's order, and its label is their hash. */

static struct cache_key key_of(const struct images *images) {
    const struct image_size size = images->size;
    uint64_t state[] = {XXH3_64bits("images", strlen("images")), DECODER_VERSION,
                        size.height << 32 | size.width << 8 | size.channels};
    for (size_t i = 0; i <= images->listing.count; i++) {
        XXH128_hash_t hash = XXH3_128bits(state, sizeof state);
        state[0] = hash.high64;
        state[1] = hash.low64;
        state[2] = i < images->listing.count ? images->listing.files[i].stamp : 0;
    }
    return (struct cache_key){state[0], state[1]};
}

static bool take_hash(void *hash, const char *label) {
    *(uint64_t *)hash = strtoull(label, NULL, 16);
    return true;
}

static bool decode_one(unsigned char *pixels, const struct images *images, size_t index,
                       struct error *error) {
    struct image_file file;
    if (!listing_open(&file, &images->listing, index, error))
        return false;
    bool ok = image_decode(pixels, images->size, &file, error);
    (void)fclose(file.stream);
    return ok;
}

static bool decode_all(struct dataset *dataset, struct cache_key key, struct error *error) {
    struct images *images = dataset->state;
    const size_t bytes = image_bytes(images->size);
    struct arena room = {0};
    struct cache_draft *draft = cache_draft_new(dataset->opener->cache, error);
    bool ok = draft && arena_init(&room, bytes, "an image", error);
    uint64_t hash = 0;
    for (size_t i = 0; ok && i < dataset->examples; i++) {
        ok = (decode_one(room.base, images, i, error) || blame(dataset, error)) &&
             cache_draft_write(draft, room.base, bytes, error);
        hash = XXH3_64bits_withSeed(room.base, bytes, hash);
    }
    ok = ok &&
         cache_draft_finish(draft, key, key_path("%" PRIx64, hash).text, &images->pixels, error);
    dataset->fingerprint = hash;
    arena_done(&room);
    cache_draft_free(draft);
    return ok;
}

static bool images_load(struct dataset *dataset, const atomic_bool *stop, struct error *error) {
    struct images *images = dataset->state;
    images->listing.stop = stop;
    const struct cache_search search = {key_of(images), take_hash, &dataset->fingerprint, stop};
    if (cache_find(dataset->opener->cache, &search, &images->pixels) &&
        images->pixels.size_bytes == dataset->examples * image_bytes(images->size))
        return true;
    cache_entry_close(&images->pixels);
    return decode_all(dataset, search.key, error);
}

static void images_read(const struct dataset *dataset, size_t field, const size_t *indices,
                        size_t count, const struct draw *draw, void *out) {
    (void)draw;
    const struct images *images = dataset->state;
    const size_t bytes = image_bytes(images->size);
    if (field == FIELD_LABELS)
        column_gather(&dataset->columns[field], indices, count, out);
    for (size_t i = 0; field == FIELD_INPUTS && i < count; i++)
        kernels_best()->scale_bytes((float *)out + i * bytes,
                                    images->pixels.body + indices[i] * bytes, IMAGE_SCALE, bytes);
}

static void images_close(struct dataset *dataset) {
    struct images *images = dataset->state;
    cache_entry_close(&images->pixels);
    row_set_done(&images->kept);
    row_set_done(&images->held_out);
    json_decref(images->fitted);
    listing_done(&images->listing);
}

/* Recognising it */

static bool has_only_own_keys(const json_t *source) {
    size_t own = 0;
    for (const struct key *key = keys; key->name; key++)
        own += json_object_get(source, key->name) != NULL;
    return json_is_string(json_object_get(source, "path")) && own == json_object_size(source);
}

static bool images_claims(const json_t *source) {
    if (json_object_get(source, "size") || json_object_get(source, "channels"))
        return true;
    if (!has_only_own_keys(source))
        return false;
    const char *path = json_string_value(json_object_get(source, "path"));
    const char *slash = strrchr(path, '/');
    return !text_after(path, "upload:") && !strchr(slash ? slash : path, '.');
}

const struct format images_format = {
    .name = "images",
    .keys = keys,
    .settings_size = sizeof(struct settings),
    .state_size = sizeof(struct images),
    .usual_fraction = 0.1,
    .claims = images_claims,
    .open = images_open,
    .check_classes = images_check_classes,
    .load = images_load,
    .read = images_read,
    .close = images_close,
};

void images_settle_format(json_t *source, const struct source *train, bool has_target) {
    if (!has_only_own_keys(source))
        return;
    const struct format *format = train ? train->format : has_target ? &csv_format : NULL;
    bool looks_like_folder = json_object_size(source) == 1 && images_claims(source);
    if (format == &images_format || (format && format->usual_fraction && looks_like_folder))
        json_object_set_new(source, "format", json_string(format->name));
}

json_t *images_report(const struct dataset *dataset, const struct row_set *rows) {
    if (dataset->source->format != &images_format)
        return NULL;
    const json_t *labels = labels_of(dataset->state);
    size_t *counts = memory_new(json_array_size(labels), sizeof *counts);
    for (size_t row = 0; row < dataset->examples; row++)
        counts[(size_t)column_value(&dataset->columns[FIELD_LABELS], row)] +=
            row_set_has(rows, row);
    json_t *classes = json_object();
    for (size_t i = 0; i < json_array_size(labels); i++)
        json_object_set_new(classes, json_string_value(json_array_get(labels, i)),
                            json_size(counts[i]));
    free(counts);
    return json_pack("{s:o}", "classes", classes);
}
