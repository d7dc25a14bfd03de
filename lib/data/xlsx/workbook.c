/* The parts of a workbook are found through relationships: the archive's own lead to the workbook's
 * part, and that part's to the sheets, the strings and the styles. */
#include "data/xlsx/workbook.h"

#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "data/xlsx/styles.h"
#include "data/xlsx/xml_part.h"

#define ROOT_RELATIONSHIPS "_rels/.rels"
#define COMPOUND_FILE_MAGIC "\xd0\xcf\x11\xe0"

enum {
    PARTS_MAX = 10000
};

struct workbook_reading {
    struct workbook *workbook;
    struct path folder; /* that the targets of relationships start from, with its slash */
    json_t *sheets;     /* their parts, by the ids of their relationships */
    struct path main, strings, styles;
};

static bool check_count(const struct workbook *workbook, size_t count, struct error *error) {
    return count < PARTS_MAX || fail(error, ERROR_BAD_DATA, "%s has more than %d sheets",
                                     workbook->archive->path.text, PARTS_MAX);
}

static bool on_relationship(void *context, const char *name, const char **attributes,
                            struct error *error) {
    (void)name;
    struct workbook_reading *reading = context;
    const char *type = xml_attribute(attributes, "Type");
    const char *target = xml_attribute(attributes, "Target");
    const struct path part = *target == '/' ? path_format("%s", target + 1)
                                            : path_format("%s%s", reading->folder.text, target);
    if (text_ends_with(type, "/officeDocument"))
        reading->main = part;
    else if (text_ends_with(type, "/sharedStrings"))
        reading->strings = part;
    else if (text_ends_with(type, "/styles"))
        reading->styles = part;
    else if (text_ends_with(type, "/worksheet"))
        json_object_set_new(reading->sheets,
                            path_format("%s", xml_attribute(attributes, "Id")).text,
                            json_text(part.text));
    return check_count(reading->workbook, json_object_size(reading->sheets), error);
}

static bool is_true(const char *value) {
    return strcmp(value, "1") == 0 || strcmp(value, "true") == 0;
}

static bool on_workbook_tag(void *context, const char *name, const char **attributes,
                            struct error *error) {
    const struct workbook_reading *reading = context;
    struct workbook *workbook = reading->workbook;
    workbook->counts_from_1904 |= is_true(xml_attribute(attributes, "date1904"));
    workbook->is_uncalculated |= is_true(xml_attribute(attributes, "fullCalcOnLoad"));
    json_t *part = json_object_get(reading->sheets, xml_attribute(attributes, "id"));
    if (strcmp(name, "sheet") != 0 || !part)
        return true;
    json_array_append_new(
        workbook->sheets,
        json_pack("{s:o, s:O, s:b}", "name",
                  json_text(path_format("%s", xml_attribute(attributes, "name")).text), "part",
                  part, "is_hidden", strstr(xml_attribute(attributes, "state"), "idden") != NULL));
    return check_count(workbook, json_array_size(workbook->sheets), error);
}

static bool refuse_as_no_workbook(const char *name, const char *what, struct error *error) {
    error_set(error, ERROR_BAD_DATA, "%s is %s", name, what);
    return fail_hint(error, "save it as an Excel workbook (.xlsx) without a password, or as CSV");
}

static bool read_parts(struct workbook_reading *reading, struct error *error) {
    static const struct xml_handlers relationships = {on_relationship}, tags = {on_workbook_tag};
    struct workbook *workbook = reading->workbook;
    struct archive *archive = workbook->archive;
    if (archive_file(archive, ROOT_RELATIONSHIPS) &&
        !xml_parse_whole(archive, ROOT_RELATIONSHIPS, &relationships, reading, error))
        return false;
    const struct path main = reading->main;
    if (!text_ends_with(main.text, ".xml"))
        return refuse_as_no_workbook(archive->path.text, "a zip archive, but no xlsx workbook",
                                     error);
    const char *slash = strrchr(main.text, '/'), *file = slash ? slash + 1 : main.text;
    reading->folder = path_format("%.*s", (int)(file - main.text), main.text);
    if (!xml_parse_whole(archive, path_format("%s_rels/%s.rels", reading->folder.text, file).text,
                         &relationships, reading, error) ||
        !xml_parse_whole(archive, main.text, &tags, reading, error))
        return false;
    if (json_array_size(workbook->sheets) == 0)
        return refuse_as_no_workbook(archive->path.text, "a document without worksheets", error);
    if (*reading->styles.text &&
        !xlsx_styles_read(&workbook->meanings, archive, reading->styles.text, error))
        return false;
    return !archive_file(archive, reading->strings.text) ||
           shared_strings_read(&workbook->strings, archive, reading->strings.text, error);
}

bool workbook_open(struct workbook *workbook, int fd, const char *name, const atomic_bool *stop,
                   struct error *error) {
    char start[sizeof COMPOUND_FILE_MAGIC] = "";
    if (pread(fd, start, sizeof start - 1, 0) > 0 && strcmp(start, COMPOUND_FILE_MAGIC) == 0) {
        close(fd);
        return refuse_as_no_workbook(name, "an old xls workbook, or one with a password", error);
    }
    if (!(workbook->archive = archive_open(fd, name, stop, error)))
        return false;
    workbook->sheets = json_array();
    struct workbook_reading reading = {workbook, .sheets = json_object()};
    const bool ok = read_parts(&reading, error);
    json_decref(reading.sheets);
    return ok;
}

void workbook_close(struct workbook *workbook) {
    buffer_done(&workbook->meanings);
    shared_strings_done(&workbook->strings);
    json_decref(workbook->sheets);
    archive_close(workbook->archive);
}
