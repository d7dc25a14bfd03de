/* Finding a file's base. */
#include "checkpoint/base.h"

#include <string.h>

/* Another tool may use the key for something else. */
static const char *stated_checksum(const struct safetensors *file) {
    const char *digits = safetensors_metadata(file, BASE_KEY);
    const size_t count = sizeof(struct checksum) - 1;
    return safetensors_metadata(file, "traind_format") && digits && strlen(digits) == count &&
                   strspn(digits, "0123456789abcdef") == count
               ? digits
               : NULL;
}

/* Where the base of a file in a model directory's folder is, or an empty path if it needs none. */
static struct path base_path(const struct safetensors *file) {
    const char *digits = stated_checksum(file), *name = safetensors_name(file);
    if (!digits)
        return (struct path){0};
    const char *last = strrchr(name, '/');
    const char *before = last ? memrchr(name, '/', (size_t)(last - name)) : NULL;
    return path_format("%.*s%s" BASE_FOLDER "/%s.safetensors",
                       before ? (int)(before + 1 - name) : 0, name, last ? "" : "../", digits);
}

bool base_attach_file(struct safetensors *file, int fd, const char *name, struct error *error) {
    struct safetensors *base = safetensors_open(fd, name, error);
    if (!base)
        return false;
    const char *stated = stated_checksum(file);
    if (stated && strcmp(safetensors_checksum(base).digits, stated) == 0) {
        safetensors_attach(file, base);
        return true;
    }
    safetensors_close(base);
    return fail(error, ERROR_CORRUPT, "%s is not the base of %s", name, safetensors_name(file));
}

bool base_attach(struct safetensors *file, const struct opener *opener, struct error *error) {
    const struct path path = base_path(file);
    int fd;
    if (!*path.text)
        return true;
    if (opener->open(opener->context, path.text, &fd, error))
        return base_attach_file(file, fd, path.text, error);
    if (error->transient)
        return false;
    error_set(error, ERROR_CORRUPT, "%s has its frozen weights in %s, which is not there",
              safetensors_name(file), path.text);
    return fail_hint(error, "a checkpoint needs the folder \"" BASE_FOLDER
                            "\" of its model directory; a file from /export is whole");
}
