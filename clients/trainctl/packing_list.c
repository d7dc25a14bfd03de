/* Gathers a folder's files. Links are followed because Hugging Face's cache is made of them. */
#include "packing_list.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "archive/litter.h"
#include "base/memory.h"
#include "base/text.h"
#include "output.h"

enum {
    NAMES_SHOWN = 5
};

void packing_list_add(struct packing_list *list, const char *name, const char *path) {
    list->entries = memory_grow(list->entries, list->count, sizeof *list->entries);
    list->entries[list->count++] =
        (struct archive_entry){text_new("%s", name), text_new("%s", path)};
}

void packing_list_done(struct packing_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        free((char *)list->entries[i].name);
        free((char *)list->entries[i].path);
    }
    free(list->entries);
}

struct gathering {
    struct packing_list *list;
    size_t prefix_length; /* of every path, before its name in the archive */
    size_t left_out;
    struct phrase first_left_out;
    struct error *error;
};

/* A folder that is being read, and those that it lies in. */
struct ancestry {
    struct stat status;
    const struct ancestry *parent;
};

static bool is_own_ancestor(const struct ancestry *folder) {
    for (const struct ancestry *above = folder->parent; above; above = above->parent)
        if (above->status.st_dev == folder->status.st_dev &&
            above->status.st_ino == folder->status.st_ino)
            return true;
    return false;
}

static void leave_out(struct gathering *gathering, const char *path) {
    struct phrase *names = &gathering->first_left_out;
    if (gathering->left_out++ < NAMES_SHOWN)
        text_append(names->text, sizeof names->text, "%s%s", *names->text ? ", " : "",
                    path + gathering->prefix_length);
}

static bool gather_folder(struct gathering *gathering, const char *path,
                          const struct ancestry *folder);

/* NOLINTNEXTLINE(misc-no-recursion): a path that is too long fails */
static bool gather(struct gathering *gathering, const char *path, const struct ancestry *parent) {
    struct ancestry self = {.parent = parent};
    if (!name_is_litter(basename(path)) && stat(path, &self.status) != 0)
        return fail_errno(gathering->error, errno, "cannot read %s", path);
    if (S_ISDIR(self.status.st_mode) && !is_own_ancestor(&self))
        return gather_folder(gathering, path, &self);
    if (S_ISREG(self.status.st_mode))
        packing_list_add(gathering->list, path + gathering->prefix_length, path);
    else
        leave_out(gathering, path);
    return true;
}

static int is_child(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): a path that is too long fails */
static bool gather_folder(struct gathering *gathering, const char *path,
                          const struct ancestry *folder) {
    struct dirent **children;
    const int count = scandir(path, &children, is_child, alphasort);
    if (count < 0)
        return fail_errno(gathering->error, errno, "cannot list %s", path);
    const char *joint = text_ends_with(path, "/") ? "" : "/";
    bool ok = true;
    for (int i = 0; i < count; i++) {
        char *inner = text_new("%s%s%s", path, joint, children[i]->d_name);
        ok = ok && gather(gathering, inner, folder);
        free(inner);
        free(children[i]);
    }
    free(children);
    return ok;
}

bool packing_list_add_folder(struct packing_list *list, const char *path, struct error *error) {
    struct gathering gathering = {list, strlen(path) + !text_ends_with(path, "/"), .error = error};
    struct ancestry top = {0};
    if (stat(path, &top.status) != 0)
        return fail_errno(error, errno, "cannot read %s", path);
    if (!gather_folder(&gathering, path, &top))
        return false;
    if (gathering.left_out > NAMES_SHOWN)
        note("left out %s and %zu more", gathering.first_left_out.text,
             gathering.left_out - NAMES_SHOWN);
    else if (gathering.left_out > 0)
        note("left out %s", gathering.first_left_out.text);
    return list->count > 0 || fail(error, ERROR_BAD_DATA, "%s has no files to send", path);
}
