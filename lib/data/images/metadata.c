/* Reads metadata.csv as a table in memory, and joins its rows to a listing. A name in it is only
 * ever looked up among the listed files, so it cannot lead out of the folder. */
#include "data/images/metadata.h"

#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/stop.h"
#include "base/text.h"
#include "base/warnings.h"
#include "data/features/label_lists.h"
#include "data/images/image_target.h"

#define NO_ROW SIZE_MAX

enum {
    METADATA_MAX_BYTES = 1 << 30,
    CASES_NAMED = 3, /* of the rows or files that have the same fault */
};

/* Reading */

static struct table *read_table(struct member *member, const struct table_request *request,
                                struct error *error) {
    const uint64_t size = member_size_bytes(member);
    if (size > METADATA_MAX_BYTES) {
        error_set(error, ERROR_BAD_DATA, "%s is larger than 1 GiB", member_path(member));
        return NULL;
    }
    struct arena bytes = {0};
    struct table *table = NULL;
    if (arena_init(&bytes, size + 1, METADATA_FILE, error) &&
        member_read_at(member, bytes.base, size, 0, error) && member_verify(member, error))
        table = table_from_bytes(bytes.base, size, member_path(member), NULL, request, error);
    arena_done(&bytes);
    return table;
}

static struct column_request request_target(const struct table_spec *spec,
                                            const struct target *fitted, const char *param) {
    if (fitted)
        return (struct column_request){spec->target, feature_cell_type(fitted->type), param,
                                       fitted->wide};
    const bool declared = spec->column_count && spec->columns->type != FEATURE_IGNORED;
    return (struct column_request){
        spec->target, declared ? feature_cell_type(spec->columns->type) : CELL_TARGET, param};
}

static bool check_spec(const struct table_spec *spec, struct error *error) {
    if (strcasecmp(spec->target, NAME_COLUMN) == 0)
        return fail_key(error, spec->path.text, "target",
                        "\"" NAME_COLUMN "\" names the images; give the column of their labels");
    for (size_t i = 0; i < spec->column_count; i++)
        if (strcasecmp(spec->columns[i].name, spec->target) != 0)
            return fail_key(error, spec->columns[i].path.text, "",
                            "a model of images reads no column but the target");
    return true;
}

static bool open_table(struct metadata *metadata, const struct listing *listing,
                       const struct target *fitted, struct error *error) {
    const struct table_spec *spec = metadata->spec;
    const struct key_path param = key_path("%s.target", spec->path.text);
    const struct key_path source_param = key_path("%s.path", metadata->source_path);
    const struct column_request columns[] = {{NAME_COLUMN, CELL_TEXT, source_param.text},
                                             request_target(spec, fitted, param.text)};
    const struct table_request request = {columns, COUNT_OF(columns), .stop = listing->stop};
    struct member *member = member_open(listing->directory, METADATA_FILE, error);
    if (!member)
        return error->code == ERROR_NOT_FOUND &&
               fail_hint(error,
                         "a folder or an archive holds images, and %s names a column of "
                         "its " METADATA_FILE ". For a folder of each class, leave that out; for a "
                         "table, give its file",
                         param.text);
    metadata->table = read_table(member, &request, error);
    member_close(member);
    return metadata->table != NULL;
}

bool metadata_read(struct metadata *metadata, const struct listing *listing,
                   const struct target *fitted, struct error *error) {
    const struct table_spec *spec = metadata->spec;
    metadata->path = directory_path(listing->directory, METADATA_FILE);
    if (!check_spec(spec, error) || !open_table(metadata, listing, fitted, error))
        return false;
    const struct table *table = metadata->table;
    json_array_extend(metadata->warnings, table->warnings);
    metadata->names = table_find(table, NAME_COLUMN);
    metadata->target = table_find(table, spec->target);
    if (metadata->target->missing == table->rows && !(fitted && fitted->separator))
        return fail(error, ERROR_BAD_DATA, "the column \"%s\" of %s is empty",
                    metadata->target->name, metadata->path);

    bool classifies = fitted && fitted->labels;
    if (!fitted &&
        !fit_choose_task(&classifies, table, metadata->target, spec, metadata->pretrained, error))
        return false;
    metadata->separator = fitted ? fitted->separator
                                 : label_lists_separator(table, metadata->target, spec,
                                                         metadata->pretrained, metadata->warnings);
    metadata->kind = metadata->separator ? TARGET_LIST : classifies ? TARGET_CLASS : TARGET_NUMBER;
    return true;
}

void metadata_done(struct metadata *metadata) {
    table_close(metadata->table);
    free(metadata->path);
}

/* Matching */

/* Rows or files that have the same fault. */
struct faulty_cases {
    size_t count;
    char examples[600];
};

static void note_case(struct faulty_cases *cases, const char *description) {
    if (++cases->count <= CASES_NAMED)
        text_append(cases->examples, sizeof cases->examples, "%s%s", cases->count > 1 ? "; " : "",
                    description);
    else if (cases->count == CASES_NAMED + 1)
        text_append(cases->examples, sizeof cases->examples, "; and more");
}

struct file_matching {
    const struct metadata *metadata;
    struct listing *listing; /* in the order of its paths */
    struct faulty_cases missing, repeated, unlabelled, unlisted;
};

static int compare_files(const void *a, const void *b) {
    const struct listed *left = a, *right = b;
    return left->folder != right->folder ? (left->folder > right->folder ? 1 : -1)
                                         : strcmp(left->path, right->path);
}

static void sort_files(struct listing *listing) {
    qsort(listing->files, listing->count, sizeof *listing->files, compare_files);
}

static struct listed *find_exactly(const struct listing *listing, const char *name) {
    const struct listed wanted = {directory_path(listing->directory, name)};
    struct listed *found =
        bsearch(&wanted, listing->files, listing->count, sizeof wanted, compare_files);
    free(wanted.path);
    return found;
}

/* macOS stores an accent in a file's name apart from its letter, and most programs join the two. */
static struct listed *find_in_any_form(const struct listing *listing, const char *name) {
    utf8proc_uint8_t *forms[] = {utf8proc_NFC((const utf8proc_uint8_t *)name),
                                 utf8proc_NFD((const utf8proc_uint8_t *)name)};
    struct listed *found = find_exactly(listing, name);
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (!found && forms[i])
            found = find_exactly(listing, (const char *)forms[i]);
        free(forms[i]);
    }
    return found;
}

/* A name may begin with "./", and have the backslashes of Windows. */
static struct listed *find_file(const struct listing *listing, const char *name) {
    struct listed *found = find_exactly(listing, name);
    if (found)
        return found;
    char *plain = text_new("%s", name);
    for (char *at = plain; (at = strchr(at, '\\'));)
        *at = '/';
    const char *inner = text_after(plain, "./");
    found = find_in_any_form(listing, inner ? inner : plain);
    free(plain);
    return found;
}

static void match_row(struct file_matching *matching, size_t row) {
    const struct metadata *metadata = matching->metadata;
    const struct table *table = metadata->table;
    const char *name = table_cell_text(table, metadata->names, row);
    if (!*name && cell_is_missing(table, metadata->target, row))
        return;
    struct listed *file = find_file(matching->listing, name);
    if (file && file->row == NO_ROW)
        file->row = row;
    else if (file)
        note_case(&matching->repeated,
                  path_format("\"%.100s\" in %s and in %s", name,
                              table_locate(table, file->row).text, table_locate(table, row).text)
                      .text);
    else
        note_case(&matching->missing,
                  path_format("\"%.100s\" in %s", name, table_locate(table, row).text).text);
}

static bool check_rows(const struct file_matching *matching, bool skips_missing,
                       struct error *error) {
    const struct faulty_cases *missing = &matching->missing, *repeated = &matching->repeated;
    const struct listing *listing = matching->listing;
    if (repeated->count) {
        error_set(error, ERROR_BAD_DATA, "images are listed again, %zu in all: %s", repeated->count,
                  repeated->examples);
        return fail_hint(error, "give each image one row, with all of its labels in one cell, as "
                                "in cat|dog");
    }
    if (!missing->count || skips_missing)
        return true;
    error_set(error, ERROR_BAD_DATA, "rows name no image in the folder, %zu in all: %s",
              missing->count, missing->examples);
    return fail_hint(error,
                     "a " NAME_COLUMN " is a path from the top of the folder, such as \"%.100s\". "
                     "To leave such rows out, give the source \"skip_unreadable\": true",
                     listing->files->path + listing->prefix_length);
}

static bool has_label(struct file_matching *matching, const struct listed *file) {
    const struct metadata *metadata = matching->metadata;
    if (file->row == NO_ROW)
        note_case(&matching->unlisted, file->path);
    else if (metadata->kind != TARGET_LIST &&
             cell_is_missing(metadata->table, metadata->target, file->row))
        note_case(&matching->unlabelled, table_locate(metadata->table, file->row).text);
    else
        return true;
    return false;
}

static void warn_of_omissions(const struct file_matching *matching) {
    const struct metadata *metadata = matching->metadata;
    if (matching->missing.count)
        warnings_add(metadata->warnings,
                     "rows that name no image in the folder are left out because of "
                     "\"skip_unreadable\", %zu in all: %s",
                     matching->missing.count, matching->missing.examples);
    if (matching->unlisted.count)
        warnings_add(metadata->warnings,
                     "images that %s does not list are left out, %zu in all: %s", metadata->path,
                     matching->unlisted.count, matching->unlisted.examples);
    if (matching->unlabelled.count)
        warnings_add(
            metadata->warnings, "images that have no value for \"%s\" are left out, %zu in all: %s",
            metadata->target->name, matching->unlabelled.count, matching->unlabelled.examples);
}

bool metadata_match(const struct metadata *metadata, struct listing *listing, bool skips_missing,
                    struct error *error) {
    struct file_matching matching = {metadata, listing};
    sort_files(listing);
    for (size_t i = 0; i < listing->count; i++)
        listing->files[i].row = NO_ROW;
    for (size_t row = 0; row < metadata->table->rows; row++) {
        if (!check_stop(listing->stop, error))
            return false;
        match_row(&matching, row);
    }
    if (!check_rows(&matching, skips_missing, error))
        return false;

    unsigned char *kept = memory_new(listing->count, 1);
    for (size_t i = 0; i < listing->count; i++)
        kept[i] = has_label(&matching, &listing->files[i]);
    listing_remove(listing, kept);
    free(kept);
    warn_of_omissions(&matching);
    return listing->count > 0 || fail(error, ERROR_BAD_DATA, "%s gives no image a value for \"%s\"",
                                      metadata->path, metadata->target->name);
}

void metadata_group(const struct metadata *metadata, struct listing *listing) {
    for (size_t i = 0; metadata->kind == TARGET_CLASS && i < listing->count; i++)
        listing->files[i].folder =
            cell_class(metadata->table, metadata->target, listing->files[i].row);
    sort_files(listing);
}

/* Labels */

json_t *metadata_fit(const struct metadata *metadata, const struct listing *listing,
                     const struct row_set *kept, struct error *error) {
    struct row_set rows;
    json_t *target = NULL;
    if (row_set_init(&rows, metadata->table->rows, error)) {
        for (size_t i = 0; i < listing->count; i++)
            row_set_put(&rows, listing->files[i].row, row_set_has(kept, i));
        row_set_seal(&rows);
        const struct fitting fitting = {metadata->table,     metadata->target,   &rows,
                                        metadata->spec,      metadata->warnings, listing->stop,
                                        metadata->pretrained};
        target = fit_target(&fitting, metadata->kind != TARGET_NUMBER, metadata->separator, error);
    }
    row_set_done(&rows);
    return target;
}

/* Returns false for a label that the target lacks. */
static bool read_label(float *out, const struct metadata *metadata, const struct target *target,
                       const struct vocabulary *classes, size_t row) {
    size_t index;
    if (metadata->target->type == CELL_TEXT) {
        const char *cell = table_cell_text(metadata->table, metadata->target, row);
        if (target->separator)
            return label_list_read(out, target, cell);
        index = vocabulary_find(classes, cell, strlen(cell));
    } else {
        const double number = table_number(metadata->table, metadata->target, row);
        *out = (float)(number - target_offset(target));
        if (!target->labels)
            return true;
        index = target_find_number(target->values, number);
    }
    *out = (float)index;
    return index != NO_CATEGORY;
}

bool metadata_read_labels(float *out, const struct metadata *metadata,
                          const struct listing *listing, const struct target *target,
                          struct error *error) {
    const struct field field = image_target_field(target);
    struct vocabulary *classes = vocabulary_new(target->labels);
    bool ok = true;
    for (size_t i = 0; ok && i < listing->count; i++, out += shape_size(&field.shape))
        ok = read_label(out, metadata, target, classes, listing->files[i].row) ||
             target_refuse_cell(target, metadata->table, metadata->target, listing->files[i].row,
                                error);
    vocabulary_free(classes);
    return ok;
}
