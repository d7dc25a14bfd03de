/* The files that are to become an archive. */
#pragma once

#include "archive/zip_writer.h"

/* Zeroed, it is empty. */
struct packing_list {
    struct archive_entry *entries;
    size_t count;
};

/* Copies both strings. */
void packing_list_add(struct packing_list *list, const char *name, const char *path);
void packing_list_done(struct packing_list *list);

/* Adds the files at any depth under `path`, in the order of their names, and follows links. It says
 * on standard error what it leaves out, and fails if nothing remains. */
bool packing_list_add_folder(struct packing_list *list, const char *path, struct error *error);
