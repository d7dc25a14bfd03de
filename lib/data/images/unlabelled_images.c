/* The images in a folder and its subfolders, to be scored. A file that cannot be decoded gets no
 * prediction, and does not keep the others from theirs. */
#include "data/unlabelled.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/warnings.h"
#include "data/format.h"
#include "data/images/blank.h"
#include "data/images/image_reader.h"
#include "data/images/listing.h"

#define UNREAD "unread"
#define BLANK "blank"

enum {
    MEASURED_IMAGES = 16
};

struct images_to_score {
    struct unlabelled examples;
    const struct preprocessor *preprocessor;
    struct conversion conversion;
    struct listing listing;
    size_t next_kept;
    struct cell name;
};

static struct images_to_score *images_of(struct unlabelled *examples) {
    return OWNER_OF(examples, struct images_to_score, examples);
}

static bool check_keys(const struct unlabelled_setup *setup, struct error *error) {
    const json_t *keep = setup->keep;
    const char *first = json_string_value(json_array_get(keep, 0));
    return !first || (json_array_size(keep) == 1 && strcmp(first, NAME_COLUMN) == 0) ||
           fail_key(error, setup->keep_path, "", "images have only the column \"" NAME_COLUMN "\"");
}

static void measure(struct images_to_score *images) {
    for (size_t i = 0; i < size_min(images->listing.count, MEASURED_IMAGES); i++) {
        struct image_header header;
        struct error unreadable;
        if (listing_read_header(&header, &images->listing, i, &unreadable))
            images->examples.work_bytes = size_max(
                images->examples.work_bytes, image_work_bytes(&header, images->conversion.size));
    }
}

static bool images_open(struct unlabelled *examples, const struct unlabelled_setup *setup,
                        const struct source *source, struct error *error) {
    (void)source;
    struct images_to_score *images = images_of(examples);
    images->preprocessor = setup->preprocessor;
    images->conversion = image_reader_conversion(setup->preprocessor);
    images->listing = (struct listing){setup->opener, setup->stop, .is_flat = true};
    if (!check_keys(setup, error))
        return false;
    if (!listing_read(&images->listing, json_string_value(json_object_get(setup->source, "path")),
                      examples->warnings, error)) {
        error->code = error->code == ERROR_NOT_FOUND ? ERROR_BAD_DATA : error->code;
        return fail_at(error, setup->path, "path");
    }
    examples->count = images->listing.count;
    examples->fingerprint = listing_key(&images->listing, "scoring", 0).low;
    json_array_append_new(examples->kept, json_string(NAME_COLUMN));
    measure(images);
    return true;
}

static void images_close(struct unlabelled *examples) {
    listing_done(&images_of(examples)->listing);
}

struct decoded_image {
    bool ok;
    struct image_findings findings;
    struct error error;
};

struct block_decoding {
    const struct images_to_score *images;
    size_t first;
    unsigned char *pixels;
    struct decoded_image *results;
};

static void decode_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct block_decoding *decoding = context;
    const struct images_to_score *images = decoding->images;
    struct decoded_image *result = &decoding->results[tile];
    result->ok = listing_decode(decoding->pixels + tile * image_bytes(images->conversion.size),
                                &result->findings, &images->listing, decoding->first + tile,
                                &images->conversion, &result->error);
}

/* Fails for what is not the fault of a file. */
static bool note_result(const struct block_decoding *decoding, size_t index, json_t *findings,
                        struct error *error) {
    const struct images_to_score *images = decoding->images;
    const struct decoded_image *result = &decoding->results[index];
    struct blanks blanks = {0};
    if (result->ok)
        (void)blanks_count(&blanks, decoding->pixels + index * image_bytes(images->conversion.size),
                           &result->findings, &images->conversion);
    else if (result->error.code == ERROR_BAD_DATA && !result->error.transient)
        findings_add(findings, UNREAD, 1, result->error.message);
    else
        return *error = result->error, false;
    if (blanks.on_background || blanks.narrow)
        findings_add(findings, BLANK, 1, images->listing.files[decoding->first + index].path);
    return true;
}

static bool images_read(struct unlabelled *examples, struct unlabelled_block *block, size_t first,
                        size_t count, json_t *findings, struct team *team, struct error *error) {
    const struct images_to_score *images = images_of(examples);
    struct block_decoding decoding = {
        images, first, image_reader_make_room(&block->encoded, images->preprocessor, count, error)};
    if (!decoding.pixels)
        return false;
    decoding.results = memory_new(count, sizeof *decoding.results);
    team_run_on(team, directory_is_archive(images->listing.directory) ? 1 : TEAM_MAX, count,
                decode_tile, &decoding);
    block->is_unread = memory_new(count, sizeof *block->is_unread);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        block->is_unread[i] = !decoding.results[i].ok;
        ok = note_result(&decoding, i, findings, error);
    }
    free(decoding.results);
    return ok;
}

static bool images_next_kept(struct unlabelled *examples, const struct cell **cells,
                             struct error *error) {
    (void)error;
    struct images_to_score *images = images_of(examples);
    char *name = images->listing.files[images->next_kept++].path + images->listing.prefix_length;
    images->name = cell_over(name);
    *cells = &images->name;
    return true;
}

static bool images_finish(struct unlabelled *examples, const json_t *findings, json_t *warnings,
                          struct error *error) {
    const char *first;
    size_t count = findings_count(findings, UNREAD, &first);
    if (count == examples->count)
        return fail(error, ERROR_BAD_DATA, "none of the %zu files can be read: %s", count, first);
    if (count)
        warnings_add(warnings, "%zu of the %zu files cannot be read, and have no prediction: %s",
                     count, examples->count, first);
    if ((count = findings_count(findings, BLANK, &first)))
        warnings_add(warnings,
                     "%zu of the %zu images become blank in the model's pixels, such as %s: they "
                     "are drawn in the colour of its background, or use little of their 16 bits",
                     count, examples->count, first);
    return true;
}

const struct unlabelled_type unlabelled_images = {
    .open = images_open,
    .close = images_close,
    .format = "images",
    .size_bytes = sizeof(struct images_to_score),
    .read = images_read,
    .next_kept = images_next_kept,
    .finish = images_finish,
};
