/* The files of an export, which are held in memory until they are written as one archive. */
#pragma once

#include <jansson.h>

#include "base/file.h"
#include "base/keys.h"
#include "base/memory.h"
#include "data/assets.h"

/* Zeroed, it is empty. */
struct export_files {
    struct export_file {
        struct key_path name;
        struct chunk bytes;
        /* One of these holds the bytes, unless they are borrowed. */
        char *text;
        struct arena arena;
    } * items;
    size_t count;
};

void export_files_done(struct export_files *files);

/* Adds an empty file. The result is valid until the next one is added. */
struct export_file *export_files_add(struct export_files *files, const char *name);
/* Adds one of the assets, which it borrows, if that is there. */
void export_files_copy(struct export_files *files, const struct assets *assets, const char *name);
/* Takes `json`. */
void export_files_add_json(struct export_files *files, const char *name, json_t *json);

/* Writes a zip archive to `fd`, an empty file, which stays open. It blocks. */
bool export_files_write(const struct export_files *files, int fd, struct error *error);
