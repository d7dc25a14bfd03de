/* Confining paths.
 *
 * A path is first resolved, links and all, and the result is judged as text. It is then opened one
 * name at a time with links forbidden, so a link planted in between makes the open fail rather than
 * lead elsewhere. That needs neither openat2 nor /proc. Missing names are resolved too, so a
 * refusal does not tell whether a file outside the roots exists. */
#include "daemon/files/roots.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

#define RUN_PREFIX "run:"

enum {
    LINKS_MAX = 40,   /* as in Linux */
    NESTING_MAX = 16, /* of a model directory under the runs root */
};

bool path_within(const char *path, const char *folder) {
    const char *rest = text_after(path, folder);
    return rest && (*rest == '\0' || *rest == '/' || strcmp(folder, "/") == 0);
}

static void cut_last_name(char *path) {
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
}

/* Like realpath for an absolute path, except that names need not exist. Returns an errno. */
static int resolve(struct path rest, struct path *real) {
    *real->text = '\0';
    const char *at = rest.text;
    for (int links = 0; *(at += strspn(at, "/"));) {
        const char *name = at;
        int length = (int)strcspn(name, "/");
        at += length;
        if (length <= 2 && strncmp(name, "..", (size_t)length) == 0) {
            if (length == 2)
                cut_last_name(real->text);
            continue;
        }
        if (strlen(rest.text) >= PATH_MAX || length > NAME_MAX ||
            !text_append(real->text, PATH_MAX, "/%.*s", length, name))
            return ENAMETOOLONG;

        char target[PATH_MAX];
        ssize_t size = readlink(real->text, target, sizeof target);
        if (size <= 0)
            continue;
        if (++links > LINKS_MAX)
            return ELOOP;
        cut_last_name(real->text);
        if (*target == '/')
            *real->text = '\0';
        rest = path_format("%.*s/%s", (int)size, target, at);
        at = rest.text;
    }
    if (!*real->text)
        *real = path_format("/");
    return 0;
}

/* Opens an absolute path in which no name may be a link. Returns a descriptor or minus an errno. */
static int open_resolved(struct path real) {
    int fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    for (char *rest = real.text + 1; fd >= 0 && rest;) {
        const char *name = strsep(&rest, "/");
        int flags = rest ? O_PATH | O_DIRECTORY : O_RDONLY | O_NONBLOCK | O_NOCTTY;
        int next = openat(fd, name, flags | O_NOFOLLOW | O_CLOEXEC);
        next = next < 0 ? -errno : next;
        close(fd);
        fd = next;
    }
    return fd;
}

/* No root gives access to the state folder, except a root that the operator has put inside it. */
static bool root_admits(const struct roots *roots, const char *root, const char *real) {
    return path_within(real, root) &&
           !(path_within(real, roots->state) && path_within(roots->state, root));
}

/* The roots in which a path is looked for. */
struct root_search {
    char *const *roots;
    size_t count;
    const char *what;
};

/* Returns a descriptor, or minus an errno: EXDEV for a path that leaves the roots. */
static int open_within(const struct roots *roots, const struct root_search *search,
                       struct path path) {
    struct path real;
    int errnum = resolve(path, &real);
    if (errnum)
        return -errnum;
    for (size_t i = 0; i < search->count; i++)
        if (root_admits(roots, search->roots[i], real.text))
            return open_resolved(real);
    return -EXDEV;
}

static int open_first(const struct roots *roots, const struct root_search *search,
                      const char *name) {
    if (*name == '/')
        return open_within(roots, search, path_format("%s", name));
    int failure = -ENOENT;
    for (size_t i = 0; i < search->count; i++) {
        int fd = open_within(roots, search, path_format("%s/%s", search->roots[i], name));
        if (fd >= 0)
            return fd;
        if (fd != -ENOENT && fd != -ENOTDIR)
            failure = fd;
    }
    return failure;
}

static void hint_at_roots(const struct root_search *search, struct error *error) {
    if (search->count == 0) {
        error_set_hint(
            error, "upload the file and write upload:NAME; traind was started without --data-root");
        return;
    }
    error_set_hint(error, "upload the file and write upload:NAME; other files are looked for in");
    for (size_t i = 0; i < search->count; i++)
        text_append(error->hint, sizeof error->hint, "%s %s", i ? "," : "", search->roots[i]);
}

bool upload_name_is_valid(const char *name) {
    size_t length =
        strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-");
    return length > 0 && length <= UPLOAD_NAME_MAX && !name[length] && *name != '.';
}

bool upload_name_check(const char *name, struct error *error) {
    if (upload_name_is_valid(name))
        return true;
    error_set(error, ERROR_BAD_SPEC, "\"%.*s\" cannot be the name of an upload", UPLOAD_NAME_MAX,
              name);
    return fail_hint(error,
                     "a name is up to %d ASCII letters, digits, dots, dashes and underscores, and "
                     "does not start with a dot",
                     UPLOAD_NAME_MAX);
}

struct path roots_upload(const struct roots *roots, const char *name) {
    return path_format("%s/uploads/%s", roots->state, name);
}

static bool open_upload(const struct roots *roots, const char *name, int *fd, struct error *error) {
    if (!upload_name_check(name, error))
        return false;
    if (file_open(roots_upload(roots, name).text, fd, error))
        return true;
    if (error->code != ERROR_NOT_FOUND)
        return false;
    error_set(error, ERROR_NOT_FOUND, "there is no " UPLOAD_PREFIX "%s", name);
    return fail_hint(error, "send the file with trainctl upload, or with PUT /v1/uploads/%s", name);
}

/* `kind` is S_IFREG or S_IFDIR. */
static bool open_in_roots(const struct roots *roots, const char *path, mode_t kind, int *fd,
                          struct error *error) {
    const char *in_runs = text_after(path, RUN_PREFIX);
    const struct root_search search =
        in_runs ? (struct root_search){&roots->runs, 1, "the runs root"}
                : (struct root_search){roots->data, roots->data_count, "the data roots"};

    int opened = open_first(roots, &search, in_runs ? in_runs : path);
    if (opened < 0) {
        if (opened == -EXDEV)
            error_set(error, ERROR_FORBIDDEN, "%s leads outside %s", path, search.what);
        else
            error_set_errno(error, -opened, "cannot open %s", path);
        hint_at_roots(&search, error);
        return false;
    }
    struct stat status;
    if (fstat(opened, &status) != 0 || (status.st_mode & S_IFMT) != kind) {
        close(opened);
        return fail(error, ERROR_IO, "%s is not a %s", path,
                    kind == S_IFDIR ? "folder" : "regular file");
    }
    *fd = opened;
    return true;
}

static bool open_confined(void *context, const char *path, int *fd, struct error *error) {
    const char *upload = text_after(path, UPLOAD_PREFIX);
    return upload ? open_upload(context, upload, fd, error)
                  : open_in_roots(context, path, S_IFREG, fd, error);
}

static bool open_confined_folder(void *context, const char *path, int *fd, struct error *error) {
    if (!text_after(path, UPLOAD_PREFIX))
        return open_in_roots(context, path, S_IFDIR, fd, error);
    error_set(error, ERROR_IO, "%s is an upload, and so not a folder", path);
    return fail_hint(error, "an upload named NAME.zip stands for one; trainctl upload FOLDER sends "
                            "such an archive");
}

/* Model directories */

void error_set_nested(struct error *error, const char *model_dir, const char *other) {
    error_set(error, ERROR_CONFLICT, "%s %s the model directory %s", model_dir,
              path_within(model_dir, other) ? "lies inside" : "would contain", other);
    error_locate(error, "", "model_dir");
    error_set_hint(error, "one model directory cannot lie inside another");
}

static bool is_model_dir(const char *path) {
    return file_exists(path_format("%s/experiment.json", path).text);
}

/* A search of the tree under `folder`, which ends with `folder` at the first find. */
struct descent {
    const struct roots *roots;
    struct path folder;
    int depth;
    bool (*is_own)(const char *name); /* names a folder at the top that is passed over; or NULL */
    bool found;
};

static void descend(void *context, const char *name) {
    struct descent *descent = context;
    if (descent->found || (descent->depth == 0 && descent->is_own && descent->is_own(name)) ||
        !text_append(descent->folder.text, PATH_MAX, "/%s", name))
        return;
    struct stat status;
    if (lstat(descent->folder.text, &status) == 0 && S_ISDIR(status.st_mode)) {
        descent->found = is_model_dir(descent->folder.text);
        struct error unreadable;
        if (++descent->depth < NESTING_MAX)
            (void)folder_list(descent->folder.text, descend, descent, &unreadable);
        descent->depth--;
    }
    if (!descent->found)
        cut_last_name(descent->folder.text);
}

/* Finds a model directory on disk above or below `real`, whose first `base` bytes are the root. */
static bool find_nested(const struct path *real, size_t base, bool (*is_own)(const char *name),
                        struct path *other) {
    *other = *real;
    for (cut_last_name(other->text); strlen(other->text) > base; cut_last_name(other->text))
        if (is_model_dir(other->text))
            return true;
    struct descent descent = {.folder = *real, .is_own = is_own};
    struct error unreadable;
    if (!is_model_dir(real->text))
        (void)folder_list(real->text, descend, &descent, &unreadable);
    *other = descent.folder;
    return descent.found;
}

/* The trainer opens its own files by plain paths, which a link would lead anywhere. */
static void find_link(void *context, const char *name) {
    struct descent *descent = context;
    if (descent->found || !text_append(descent->folder.text, PATH_MAX, "/%s", name))
        return;
    struct stat status;
    if (lstat(descent->folder.text, &status) == 0) {
        struct error unreadable;
        struct path real;
        descent->found = S_ISLNK(status.st_mode) &&
                         (resolve(descent->folder, &real) != 0 ||
                          !root_admits(descent->roots, descent->roots->runs, real.text));
        if (++descent->depth < NESTING_MAX && S_ISDIR(status.st_mode))
            (void)folder_list(descent->folder.text, find_link, descent, &unreadable);
        descent->depth--;
    }
    if (!descent->found)
        cut_last_name(descent->folder.text);
}

static bool check_links(const struct roots *roots, const struct path *real, struct error *error) {
    struct descent descent = {.roots = roots, .folder = *real};
    struct error unreadable;
    (void)folder_list(real->text, find_link, &descent, &unreadable);
    return !descent.found || fail(error, ERROR_FORBIDDEN, "the link %s leads outside the runs root",
                                  descent.folder.text + strlen(roots->runs) + 1);
}

static bool check_model_dir(const struct roots *roots, const char *name, struct path *real,
                            struct error *error) {
    int errnum = resolve(path_format("%s/%s", roots->runs, name), real);
    if (errnum) {
        error_set_errno(error, errnum, "cannot be used");
        error->code = ERROR_BAD_SPEC;
        return false;
    }
    if (strcmp(real->text, roots->runs) == 0)
        return fail(error, ERROR_BAD_SPEC, "%s is the runs root itself", name);
    if (*name == '/' || !root_admits(roots, roots->runs, real->text) ||
        path_within(roots->state, real->text)) {
        error_set(error, ERROR_FORBIDDEN, "%s leads outside the runs root", name);
        return fail_hint(error, "give a path relative to %s", roots->runs);
    }
    struct stat status;
    if (stat(real->text, &status) == 0 ? !S_ISDIR(status.st_mode) : errno == ENOTDIR)
        return fail(error, ERROR_BAD_SPEC, "%s is not a folder", name);
    return check_links(roots, real, error);
}

char *roots_model_dir(const struct roots *roots, const char *name, bool (*is_own)(const char *name),
                      struct error *error) {
    struct path real, other;
    if (!check_model_dir(roots, name, &real, error)) {
        error_locate(error, "", "model_dir");
        return NULL;
    }
    size_t base = strlen(roots->runs) + 1;
    if (find_nested(&real, base, is_own, &other)) {
        error_set_nested(error, real.text + base, other.text + base);
        return NULL;
    }
    return text_new("%s", real.text + base);
}

/* Setting up */

bool roots_check_secret(const struct roots *roots, const char *path, struct error *error) {
    char *real = path ? realpath(path, NULL) : NULL;
    const char *root = real && root_admits(roots, roots->runs, real) ? roots->runs : NULL;
    for (size_t i = 0; real && i < roots->data_count; i++)
        if (root_admits(roots, roots->data[i], real))
            root = roots->data[i];
    free(real);
    return !root ||
           fail(error, ERROR_FORBIDDEN, "%s lies in %s, where jobs could read it", path, root);
}

static bool find_root(const char *path, const char *what, char **real, struct error *error) {
    struct stat status;
    *real = realpath(path, NULL);
    if (!*real || stat(*real, &status) != 0)
        return fail_errno(error, errno, "cannot use the %s %s", what, path);
    return S_ISDIR(status.st_mode) ||
           fail(error, ERROR_IO, "the %s %s is not a folder", what, path);
}

static struct roots *roots_for(const char *state_dir, uint64_t cache_bytes) {
    struct roots *roots = memory_new(1, sizeof *roots);
    roots->state = state_dir;
    roots->cache = (struct cache){text_new("%s/cache", state_dir), cache_bytes};
    roots->opener = (struct opener){open_confined, roots, &roots->cache, open_confined_folder};
    return roots;
}

struct roots *roots_new(const struct config *config, const char *state_dir, struct error *error) {
    struct roots *roots = roots_for(state_dir, config->cache_limit_bytes);
    struct path runs = config->runs_root ? path_format("%s", config->runs_root)
                                         : path_format("%s/runs", state_dir);
    bool ok =
        folder_make(runs.text, error) && find_root(runs.text, "runs root", &roots->runs, error);
    if (ok && (strcmp(roots->runs, state_dir) == 0 || strcmp(roots->runs, "/") == 0))
        ok = fail(error, ERROR_BAD_SPEC, "the runs root needs a folder of its own, not %s",
                  roots->runs);
    for (size_t i = 0; ok && i < config->data_root_count; i++)
        ok =
            find_root(config->data_roots[i], "data root", &roots->data[roots->data_count++], error);
    if (ok && roots_check_secret(roots, config->tls_key, error))
        return roots;
    roots_free(roots);
    return NULL;
}

json_t *roots_describe(const struct roots *roots) {
    json_t *data = json_array();
    for (size_t i = 0; i < roots->data_count; i++)
        json_array_append_new(data, json_text(roots->data[i]));
    return json_pack("{s:o, s:o, s:o, s:o}", "state", json_text(roots->state), "runs",
                     json_text(roots->runs), "data", data, "cache_bytes",
                     json_size(roots->cache.max_bytes));
}

struct roots *roots_adopt(json_t *description) {
    const char *state, *runs;
    json_t *data;
    json_int_t cache_bytes;
    if (json_unpack(description, "{s:s, s:s, s:o, s:I}", "state", &state, "runs", &runs, "data",
                    &data, "cache_bytes", &cache_bytes) != 0)
        return NULL;
    struct roots *roots = roots_for(state, (uint64_t)cache_bytes);
    roots->runs = text_new("%s", runs);
    for (size_t i = 0; i < DATA_ROOTS_MAX && json_is_string(json_array_get(data, i)); i++)
        roots->data[roots->data_count++] =
            text_new("%s", json_string_value(json_array_get(data, i)));
    if (!file_exists(state))
        roots->opener.cache = NULL;
    return roots;
}

void roots_free(struct roots *roots) {
    if (!roots)
        return;
    for (size_t i = 0; i < roots->data_count; i++)
        free(roots->data[i]);
    free(roots->runs);
    free((char *)roots->cache.folder);
    free(roots);
}
