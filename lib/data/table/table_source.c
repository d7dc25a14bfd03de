/* Puts a table's input together from its settings, its parts and its style. */
#include "data/table/table_source.h"

#include <stdlib.h>

/* A file that is missing or damaged is bad data, unlike what is wrong with the cache. */
static bool open_as_data(void *context, const char *name, int *fd, struct error *error) {
    const struct opener *opener = context;
    if (opener->open(opener->context, name, fd, error))
        return true;
    if (error->code != ERROR_FORBIDDEN && error->code != ERROR_NO_MEMORY &&
        error->code != ERROR_DISK_FULL && error->code != ERROR_STOPPED)
        error->code = ERROR_BAD_DATA;
    return false;
}

bool table_source_open(struct table_source *source, const struct table_settings *settings,
                       const char *path, const struct table_request *request,
                       const struct opener *opener, struct error *error) {
    struct table_parts *parts = &source->parts;
    *source = (struct table_source){.opener = {open_as_data, &parts->opener}};
    if (!table_parts_open(parts, settings, opener, request->stop, error))
        return false;
    if (parts->reader != settings->reader) {
        source->other_settings = table_settings_new(parts->reader);
        *source->other_settings = *settings;
        source->other_settings->reader = parts->reader;
        settings = source->other_settings;
    }
    source->input = (struct table_input){.settings = settings,
                                         .request = request,
                                         .style = &source->style,
                                         .origin = {parts->files, parts->reader->row_noun, path},
                                         .opener = &source->opener,
                                         .partitions = parts->partitions,
                                         .findings = json_object()};
    return style_init(&source->style, request->style, settings, error);
}

void table_source_close(struct table_source *source) {
    json_decref(source->input.findings);
    style_done(&source->style);
    free(source->other_settings);
    table_parts_close(&source->parts);
}

void table_source_blame(const char *path, struct error *error) {
    if (error->code == ERROR_TRUNCATED || error->code == ERROR_CORRUPT)
        error->code = ERROR_BAD_DATA;
    if (path && !*error->param && (error->code == ERROR_BAD_DATA || error->code == ERROR_FORBIDDEN))
        error_locate(error, path, "path");
}
