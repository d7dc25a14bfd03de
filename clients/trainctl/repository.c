/* The revision is resolved to a commit first, so that all files come from the same one. */
#include "repository.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define ID_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-/"

enum {
    NAME_BYTES_MAX = 255,
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
};

static bool is_hash(const char *text, size_t digits) {
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

/* Whether it is a relative path, none of whose parts is empty or starts with a dot. */
static bool is_plain_path(const char *name) {
    char before = '/';
    for (const char *at = name; *at; before = *at++)
        if (iscntrl((unsigned char)*at) || *at == '\\' || (before == '/' && strchr("./", *at)))
            return false;
    return before != '/' && strlen(name) <= NAME_BYTES_MAX;
}

static bool is_id(const char *id) {
    return is_plain_path(id) && !id[strspn(id, ID_CHARACTERS)] &&
           strchr(id, '/') == strrchr(id, '/');
}

/* `query` is empty or starts with a question mark. */
static json_t *ask(const struct repository *repository, const char *route, const char *revision,
                   const char *query, const char *subject, struct error *error) {
    struct url escaped = {""};
    url_add(&escaped, revision);
    char *url = text_new("%s/api/models/%s/%s/%s%s", repository->hub->endpoint, repository->id.text,
                         route, escaped.text, query);
    json_t *answer = hub_get_json(repository->hub, url, subject, error);
    free(url);
    return answer;
}

static bool find_commit(struct repository *repository, const char *revision, const char *subject,
                        struct error *error) {
    json_t *model = ask(repository, "revision", revision, "", subject, error);
    if (!model)
        return false;
    repository->commit = phrase_format("%s", member_text(model, "sha"));
    json_decref(model);
    if (is_hash(repository->commit.text, SHA1_DIGITS))
        return true;
    error_set(error, ERROR_CORRUPT, "the hub names no commit for %s", subject);
    return fail_hub(repository->hub);
}

static bool list_files(struct repository *repository, const char *subject, struct error *error) {
    json_t *tree =
        ask(repository, "tree", repository->commit.text, "?recursive=true", subject, error);
    if (!tree)
        return false;
    repository->files = json_object();
    for (size_t i = 0; i < json_array_size(tree); i++) {
        json_t *entry = json_array_get(tree, i);
        const char *name = member_text(entry, "path");
        if (strcmp(member_text(entry, "type"), "file") == 0 && is_plain_path(name))
            json_object_set(repository->files, name, entry);
    }
    json_decref(tree);
    return true;
}

bool repository_open(struct repository *repository, const char *reference, struct error *error) {
    const char *at = strchrnul(reference, '@');
    repository->id = phrase_format("%.*s", (int)(at - reference), reference);
    if (!is_id(repository->id.text) || (*at && !is_plain_path(at + 1))) {
        error_set(error, ERROR_BAD_SPEC, "\"%s\" is not the name of a model", reference);
        return fail_hint(error, "write ORG/NAME or ORG/NAME@REVISION, as in facebook/dinov2-small");
    }
    return find_commit(repository, *at ? at + 1 : "main", reference, error) &&
           list_files(repository, reference, error);
}

void repository_close(struct repository *repository) {
    json_decref(repository->files);
}

bool repository_find(const struct repository *repository, const char *name,
                     struct remote_file *file) {
    const json_t *entry = json_object_get(repository->files, name);
    if (!entry)
        return false;
    const json_t *lfs = json_object_get(entry, "lfs");
    const bool is_large = json_is_object(lfs);
    const char *hash = member_text(is_large ? lfs : entry, "oid");
    *file = (struct remote_file){
        member_text(entry, "path"), (uint64_t)json_integer_value(json_object_get(entry, "size")),
        is_hash(hash, is_large ? SHA256_DIGITS : SHA1_DIGITS) ? hash : "", is_large};
    return true;
}

char *repository_url(const struct repository *repository, const struct remote_file *file) {
    struct url path = {""};
    for (const char *part = file->name; *part;) {
        const size_t length = strcspn(part, "/");
        text_append(path.text, sizeof path.text, "/");
        url_add(&path, phrase_format("%.*s", (int)length, part).text);
        part += length + (part[length] == '/');
    }
    return text_new("%s/%s/resolve/%s%s", repository->hub->endpoint, repository->id.text,
                    repository->commit.text, path.text);
}
