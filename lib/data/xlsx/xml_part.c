/* expat keeps whole tags, the stack of open elements and every distinct name, so a small archive
 * could make it take any amount of memory. Its allocations are therefore counted and limited. A
 * document type, which could define entities, is refused. */
#include "data/xlsx/xml_part.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/stop.h"

enum {
    READ_BYTES = 64 << 10,
    PARSER_MIB_MAX = 16,
};

/* expat's allocator takes no context, so this is set around each call to it. */
static _Thread_local struct xml_part *current;

static void *parser_realloc(void *block, size_t size) {
    const size_t others = current->parser_bytes - malloc_usable_size(block);
    void *moved = size_add(others, size) <= (size_t)PARSER_MIB_MAX << 20
                      ? realloc(block, size_max(size, 1))
                      : NULL;
    if (moved)
        current->parser_bytes = others + malloc_usable_size(moved);
    return moved;
}

static void *parser_malloc(size_t size) {
    return parser_realloc(NULL, size);
}

static void parser_free(void *block) {
    current->parser_bytes -= malloc_usable_size(block);
    free(block);
}

static const char *without_prefix(const char *name) {
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : name;
}

const char *xml_attribute(const char **attributes, const char *name) {
    for (; *attributes; attributes += 2)
        if (strcmp(without_prefix(*attributes), name) == 0)
            return attributes[1];
    return "";
}

static void abort_parsing(struct xml_part *part) {
    part->has_failed = true;
    (void)XML_StopParser(part->parser, XML_FALSE);
}

static void on_start(void *context, const char *name, const char **attributes) {
    struct xml_part *part = context;
    if (!part->has_failed && part->handlers->on_start &&
        !part->handlers->on_start(part->context, without_prefix(name), attributes, part->error))
        abort_parsing(part);
}

static void on_end(void *context, const char *name) {
    struct xml_part *part = context;
    if (!part->has_failed && part->handlers->on_end &&
        !part->handlers->on_end(part->context, without_prefix(name), part->error))
        abort_parsing(part);
}

static void on_text(void *context, const char *text, int size) {
    struct xml_part *part = context;
    if (!part->has_failed && part->handlers->on_text &&
        !part->handlers->on_text(part->context, text, (size_t)size, part->error))
        abort_parsing(part);
}

static void on_doctype(void *context, const char *name, const char *system_id,
                       const char *public_id, int has_subset) {
    (void)name, (void)system_id, (void)public_id, (void)has_subset;
    struct xml_part *part = context;
    error_set_damaged(part->error, part->path.text, "it declares a document type");
    abort_parsing(part);
}

bool xml_part_open(struct xml_part *part, struct archive *archive, const char *name,
                   const struct xml_handlers *handlers, void *context, struct error *error) {
    static const XML_Memory_Handling_Suite memory = {parser_malloc, parser_realloc, parser_free};
    *part = (struct xml_part){.handlers = handlers,
                              .context = context,
                              .path = path_format("%s (its part %s)", archive->path.text, name),
                              .unpacker = {&archive->input, archive_file(archive, name)}};
    part->unpacker.path = part->path.text;
    if (!part->unpacker.entry)
        return fail_damaged(error, part->path.text, "that part is missing");
    current = part;
    if (!(part->parser = XML_ParserCreate_MM(NULL, &memory, NULL)))
        abort();
    XML_SetUserData(part->parser, part);
    XML_SetElementHandler(part->parser, on_start, on_end);
    XML_SetCharacterDataHandler(part->parser, on_text);
    XML_SetStartDoctypeDeclHandler(part->parser, on_doctype);
    return true;
}

void xml_part_close(struct xml_part *part) {
    current = part;
    XML_ParserFree(part->parser);
    current = NULL;
    unpacker_done(&part->unpacker);
}

void xml_part_pause(struct xml_part *part) {
    (void)XML_StopParser(part->parser, XML_TRUE);
}

static bool explain(const struct xml_part *part, struct error *error) {
    const enum XML_Error code = XML_GetErrorCode(part->parser);
    if (part->has_failed)
        return false;
    if (code == XML_ERROR_NO_MEMORY)
        return fail(error, ERROR_BAD_DATA,
                    "the tags of %s take more than the limit of %d MiB to parse", part->path.text,
                    PARSER_MIB_MAX);
    return fail_damaged(error, part->path.text, XML_ErrorString(code));
}

static uint64_t bytes_unread(const struct xml_part *part) {
    return part->unpacker.entry->size_bytes - part->unpacker.position;
}

static bool parse_more(struct xml_part *part, enum XML_Status *status, struct error *error) {
    const size_t size = size_min(bytes_unread(part), READ_BYTES);
    void *room = XML_GetBuffer(part->parser, READ_BYTES);
    if (!room)
        return explain(part, error);
    if (!check_stop(part->unpacker.input->stop, error) ||
        !unpacker_read_at(&part->unpacker, room, size, part->unpacker.position, error))
        return false;
    *status = XML_ParseBuffer(part->parser, (int)size, bytes_unread(part) == 0);
    return true;
}

bool xml_part_parse(struct xml_part *part, struct error *error) {
    current = part;
    part->error = error;
    while (!part->has_ended) {
        enum XML_Status status = XML_STATUS_ERROR;
        if (part->is_paused)
            status = XML_ResumeParser(part->parser);
        else if (!parse_more(part, &status, error))
            return false;
        if (status == XML_STATUS_ERROR || part->has_failed)
            return explain(part, error);
        if ((part->is_paused = status == XML_STATUS_SUSPENDED))
            break;
        part->has_ended = bytes_unread(part) == 0;
    }
    return true;
}

bool xml_parse_whole(struct archive *archive, const char *name, const struct xml_handlers *handlers,
                     void *context, struct error *error) {
    struct xml_part part;
    const bool ok = xml_part_open(&part, archive, name, handlers, context, error) &&
                    xml_part_parse(&part, error);
    xml_part_close(&part);
    return ok;
}
