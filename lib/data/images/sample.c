/* Samples a folder's images to choose their size, estimate memory and detect blank images. A file
 * that cannot be read refuses the folder only if it is among the headers that decide the size.
 * Others are left for loading to report, since a folder may be opened and never loaded. */
#include "data/images/sample.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/warnings.h"
#include "data/images/blank.h"
#include "data/images/unreadable.h"

enum {
    FILES_SAMPLED = 1000,
    USUAL_SIDE = 64,     /* for images that differ in size, or are large */
    KEPT_SIDE_MAX = 256, /* of images that keep the size that they share */

    /* Limits on the search for blank images, which happens before a job is admitted. An image is at
     * risk if it has transparency or 16 bits, and one such image counts for no more than an eighth
     * of their limit. */
    AT_RISK_PIXELS_MAX = 1 << 25,
    AT_RISK_LEAST = 8,
    OTHER_PIXELS_MAX = 1 << 21,
    WORK_MAX_BYTES = 64 << 20,

    MANY_IN = 20, /* one image in this many is enough for a warning */
};

static size_t spread_count(const struct listing *listing) {
    return size_min(listing->count, FILES_SAMPLED);
}

static size_t spread_index(const struct listing *listing, size_t at) {
    return at * listing->count / spread_count(listing);
}

/* Headers */

static void enclose(struct image_header *largest, const struct image_header *header) {
    struct image_size *most = &largest->size;
    most->height = size_max(most->height, header->size.height);
    most->width = size_max(most->width, header->size.width);
    most->channels = size_max(most->channels, header->size.channels);
    largest->decoder_bytes = size_max(largest->decoder_bytes, header->decoder_bytes);
}

static bool read_spread(struct header_sample *sample, const struct listing *listing,
                        struct error *error) {
    const struct image_size *most = &sample->largest.size;
    bool alike = true;
    for (size_t i = 0; i < spread_count(listing); i++) {
        struct image_header header;
        if (!listing_read_header(&header, listing, spread_index(listing, i), error))
            return error->code == ERROR_BAD_DATA && unreadable_refuse_early(listing, error);
        alike &= i == 0 || (header.size.height == most->height && header.size.width == most->width);
        enclose(&sample->largest, &header);
    }
    sample->suggested = alike && size_max(most->height, most->width) <= KEPT_SIDE_MAX
                            ? *most
                            : (struct image_size){USUAL_SIDE, USUAL_SIDE, most->channels};
    return true;
}

/* `indices` is in descending order of the files' sizes, and has room for one more. */
static void rank_by_size(size_t *indices, size_t count, const struct listing *listing,
                         size_t index) {
    const struct listed *files = listing->files;
    for (; count > 0 && files[indices[count - 1]].size_bytes < files[index].size_bytes; count--)
        indices[count] = indices[count - 1];
    indices[count] = index;
}

/* One huge photo among thumbnails decides how much memory decoding takes. */
static bool read_largest(struct header_sample *sample, const struct listing *listing,
                         struct error *error) {
    size_t indices[FILES_SAMPLED + 1] = {0};
    for (size_t i = 0; i < listing->count; i++)
        rank_by_size(indices, size_min(i, FILES_SAMPLED), listing, i);
    for (size_t i = 0; i < FILES_SAMPLED; i++) {
        struct image_header header;
        if (listing_read_header(&header, listing, indices[i], error))
            enclose(&sample->largest, &header);
        else if (error->code == ERROR_STOPPED)
            return false;
    }
    return true;
}

bool sample_headers(struct header_sample *sample, const struct listing *listing,
                    struct error *error) {
    *sample = (struct header_sample){0};
    return read_spread(sample, listing, error) &&
           (listing->count <= FILES_SAMPLED || read_largest(sample, listing, error));
}

/* Pixels */

struct flat_image {
    unsigned char colour[3];
    size_t folder;
};

struct blank_search {
    const struct listing *listing;
    struct conversion conversion;
    unsigned char *pixels;
    size_t at_risk_pixels, other_pixels; /* decoded so far */
    size_t not_at_risk;                  /* images that were cleared by their headers alone */
    struct blanks blanks;
    struct flat_image flat[FILES_SAMPLED];
    size_t flat_count;
};

/* Returns whether the image is worth decoding, and then counts it against its bound. */
static bool admit(struct blank_search *search, const struct image_header *header) {
    const struct image_size size = search->conversion.size;
    const size_t pixels = size_max(header->size.height * header->size.width, image_bytes(size));
    if (!header->may_become_blank && search->other_pixels + pixels > OTHER_PIXELS_MAX) {
        search->not_at_risk++;
        return false;
    }
    if (image_work_bytes(header, size) > WORK_MAX_BYTES)
        return false;
    if (header->may_become_blank)
        search->at_risk_pixels += size_min(pixels, AT_RISK_PIXELS_MAX / AT_RISK_LEAST);
    else
        search->other_pixels += pixels;
    return true;
}

static bool look_at(struct blank_search *search, size_t index, struct error *error) {
    struct image_header header;
    if (!listing_read_header(&header, search->listing, index, error))
        return false;
    if (!admit(search, &header))
        return true;
    struct image_findings findings;
    if (!listing_decode(search->pixels, &findings, search->listing, index, &search->conversion,
                        error))
        return false;
    if (blanks_count(&search->blanks, search->pixels, &findings, &search->conversion)) {
        struct flat_image *flat = &search->flat[search->flat_count++];
        memcpy(flat->colour, search->pixels, search->conversion.size.channels);
        flat->folder = search->listing->files[index].folder;
    }
    return true;
}

/* Counts the flat images whose colour also occurs in another class. A flat colour that only one
 * class has may be just what identifies that class. */
static size_t count_ambiguous(const struct blank_search *search) {
    const struct flat_image *end = search->flat + search->flat_count;
    size_t count = 0;
    for (const struct flat_image *one = search->flat; one < end; one++) {
        const struct flat_image *other = search->flat;
        while (other < end && (other->folder == one->folder ||
                               memcmp(other->colour, one->colour, sizeof one->colour) != 0))
            other++;
        count += other < end;
    }
    return count;
}

static size_t many_of(size_t images) {
    return size_max(size_div_up(images, MANY_IN), 1);
}

static const char *name_images(size_t images, const struct listing *listing) {
    return images == listing->count ? "images" : "images that were sampled";
}

static void warn(json_t *warnings, const struct blank_search *search) {
    const size_t decoded = search->blanks.images, ambiguous = count_ambiguous(search);
    struct blanks blanks = search->blanks;
    blanks.images += search->not_at_risk;
    blanks_warn(warnings, &blanks, many_of(blanks.images),
                name_images(blanks.images, search->listing), "give the source",
                &search->conversion);
    if (ambiguous >= many_of(decoded))
        warnings_add(warnings,
                     "%zu of the %zu %s are blank, one flat colour that another "
                     "class has too; check the files, and `size` and `channels`",
                     ambiguous, decoded, name_images(decoded, search->listing));
}

bool sample_pixels(json_t *warnings, const struct listing *listing,
                   const struct conversion *conversion, struct error *error) {
    struct blank_search *search = memory_new(1, sizeof *search);
    search->listing = listing;
    search->conversion = *conversion;
    struct image_size *size = &search->conversion.size;
    size->height = size_min(size->height, KEPT_SIDE_MAX);
    size->width = size_min(size->width, KEPT_SIDE_MAX);
    search->pixels = memory_new(image_bytes(*size), 1);

    const size_t count = spread_count(listing);
    bool ok = true;
    for (size_t i = 0; ok && i < count && search->at_risk_pixels < AT_RISK_PIXELS_MAX; i++)
        ok = look_at(search, spread_index(listing, random_permute(0, i, count)), error) ||
             error->code != ERROR_STOPPED;
    if (ok)
        warn(warnings, search);
    free(search->pixels);
    free(search);
    return ok;
}
