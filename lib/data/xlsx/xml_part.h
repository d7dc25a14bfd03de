/* One XML file of a workbook's zip archive, parsed by expat as it is unpacked. The handlers see
 * names without their namespace prefixes. One thread at a time. */
#pragma once

#include <expat.h>

#include "archive/archive.h"
#include "archive/unpacker.h"

/* Any may be NULL. One that returns false has set the error, and ends the parsing. */
struct xml_handlers {
    bool (*on_start)(void *context, const char *name, const char **attributes, struct error *error);
    bool (*on_end)(void *context, const char *name, struct error *error);
    bool (*on_text)(void *context, const char *text, size_t size, struct error *error);
};

/* It must not move while it is open. */
struct xml_part {
    bool has_ended;

    /* Private. */
    const struct xml_handlers *handlers;
    void *context;
    struct path path;
    struct unpacker unpacker;
    XML_Parser parser;
    size_t parser_bytes; /* that it has allocated */
    bool is_paused, has_failed;
    struct error *error; /* of the current call */
};

/* Borrows its arguments. It needs xml_part_close even if it fails; so may one that is zeroed. */
bool xml_part_open(struct xml_part *part, struct archive *archive, const char *name,
                   const struct xml_handlers *handlers, void *context, struct error *error);
void xml_part_close(struct xml_part *part);

/* Parses until the end, or until a handler calls xml_part_pause. */
bool xml_part_parse(struct xml_part *part, struct error *error);
void xml_part_pause(struct xml_part *part);

/* Opens a part, parses all of it and closes it. */
bool xml_parse_whole(struct archive *archive, const char *name, const struct xml_handlers *handlers,
                     void *context, struct error *error);

/* The value of an attribute, whatever its prefix, or "". */
const char *xml_attribute(const char **attributes, const char *name);
