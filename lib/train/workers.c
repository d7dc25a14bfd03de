/* Comparing workers, and giving them what the leader has. Owned by the job's thread. */
#include "train/workers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/json.h"
#include "checkpoint/base.h"

enum {
    PIECE_BYTES = 4 << 20,   /* of a file that is passed on */
    HASHED_BYTES = 16 << 10, /* of a weight, at a time */
};

/* After a failure it goes on passing pieces, since the others do. */
static bool pass_file(struct collective *collective, int fd, const char *name, uint64_t size_bytes,
                      struct error *error) {
    bool ok = true, leads = collective_leads(collective);
    void *piece = memory_new(PIECE_BYTES, 1);
    for (uint64_t offset = 0; offset < size_bytes; offset += PIECE_BYTES) {
        size_t bytes = size_min(size_bytes - offset, PIECE_BYTES);
        ok = ok && (!leads || file_read_at(fd, name, piece, bytes, offset, error));
        collective_broadcast(collective, piece, bytes);
        ok = ok && (leads || file_write_all(fd, name, piece, bytes, error));
    }
    free(piece);
    return collective_agree(collective, ok, error);
}

/* Passes on the leader's `file`, which may be NULL. The others get a copy as `*fd`, or else -1. */
static bool share_file(struct collective *collective, const struct safetensors *file,
                       const char *name, int *fd, struct error *error) {
    size_t size_bytes = file ? safetensors_size_bytes(file) : 0;
    *fd = -1;
    if (!collective_agree_on(collective, true, &size_bytes, error))
        return false;
    if (size_bytes == 0)
        return true;
    if (file)
        return collective_agree(collective, true, error) &&
               pass_file(collective, safetensors_fd(file), safetensors_name(file), size_bytes,
                         error);
    *fd = memfd_create("checkpoint", MFD_CLOEXEC);
    const bool made = *fd >= 0 || fail_errno(error, errno, "cannot make %s", name);
    if (collective_agree(collective, made, error) &&
        pass_file(collective, *fd, name, size_bytes, error))
        return true;
    if (made)
        close(*fd);
    return false;
}

bool workers_share_checkpoint(struct collective *collective, struct checkpoint **checkpoint,
                              struct error *error) {
    static const char name[] = "the copy of worker 0's checkpoint",
                      base_name[] = "the copy of worker 0's base";
    if (!collective)
        return true;
    const struct safetensors *file = *checkpoint ? (*checkpoint)->file : NULL;
    int fd;
    if (!share_file(collective, file, name, &fd, error))
        return false;
    if (fd < 0 && !file)
        return true;
    if (fd >= 0)
        *checkpoint = checkpoint_from_file(fd, name, error);
    if (!collective_agree(collective, *checkpoint != NULL, error) || !*checkpoint ||
        !share_file(collective, file ? safetensors_base(file) : NULL, base_name, &fd, error))
        return false;
    return collective_agree(
        collective, fd < 0 || base_attach_file((*checkpoint)->file, fd, base_name, error), error);
}

/* The first key that this worker and the leader have with different values, or an empty one. Takes
 * `own`. */
static struct key_path find_difference(struct collective *collective, json_t *own) {
    char *text = json_print(own, false), *theirs = collective_broadcast_text(collective, text);
    json_t *both[] = {json_loads(text, 0, NULL), json_loads(theirs, 0, NULL)}, *value;
    struct key_path found = {""};
    const char *key;
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        json_object_foreach(both[i], key, value) {
            if (!*found.text && !json_equal(value, json_object_get(both[1 - i], key)))
                found = key_path("%s", key);
        }
    }
    json_decref(both[0]);
    json_decref(both[1]);
    json_decref(own);
    free(theirs);
    free(text);
    return found;
}

static bool check_build(struct collective *collective, const struct engine *engine,
                        struct error *error) {
    const struct build_name own = checkpoint_build(engine);
    char *theirs = collective_broadcast_text(collective, own.text);
    bool same = strcmp(own.text, theirs) == 0;
    if (!same) {
        error_set(error, ERROR_CONFLICT, "this is %s, and worker 0 is %s", own.text, theirs);
        error_set_hint(error, "install one release on all hosts, and where their processors "
                              "differ, set TRAIND_KERNELS to what all of them have");
    }
    free(theirs);
    return collective_agree(collective, same, error);
}

static bool check_spec(struct collective *collective, const json_t *spec, struct error *error) {
    static const char *const may_differ[] = {"model_dir", "threads"};
    json_t *shared = json_deep_copy(spec);
    for (size_t i = 0; i < COUNT_OF(may_differ); i++)
        json_object_del(shared, may_differ[i]);
    struct key_path key = find_difference(collective, shared);
    bool same = !*key.text || fail_key(error, "", key.text, "is not as in worker 0's spec");
    return collective_agree(collective, same, error);
}

static bool check_data(struct collective *collective, const struct dataset_registry *datasets,
                       struct error *error) {
    struct key_path source = find_difference(collective, dataset_registry_fingerprints(datasets));
    if (*source.text) {
        error_set(error, ERROR_BAD_DATA, "holds other examples than it does for worker 0");
        error_locate(error, source.text, "");
        error_set_hint(error, "every host needs the same files");
    }
    return collective_agree(collective, !*source.text, error);
}

bool workers_share_start(struct collective *collective, const struct experiment *experiment,
                         struct start *start, struct error *error) {
    if (!collective)
        return true;
    size_t own = start->own;
    if (!collective_agree_on(collective, true, &own, error))
        return false;
    start->own = own;
    /* The data comes before the spec, whose defaults follow from it. */
    bool alike = check_build(collective, experiment->stages->engine, error) &&
                 check_data(collective, &experiment->datasets, error) &&
                 check_spec(collective, experiment->spec->json, error);
    /* A later stage's model may be large enough for other kernels. */
    for (size_t i = 1; alike && i < experiment->stage_count; i++)
        alike = check_build(collective, experiment->stages[i].engine, error);
    return alike && workers_share_checkpoint(collective, &start->checkpoint, error);
}

static bool hash_tensor(size_t *hash, const struct engine *engine, const struct tensor *tensor,
                        struct error *error) {
    _Alignas(CACHE_LINE) unsigned char piece[HASHED_BYTES];
    const size_t size_bytes = tensor_size_bytes(tensor);
    for (size_t offset = 0; offset < size_bytes; offset += sizeof piece) {
        size_t bytes = size_min(size_bytes - offset, sizeof piece);
        if (!engine->type->get_tensor(engine, tensor, offset, bytes, piece, error))
            return false;
        *hash = XXH3_64bits_withSeed(piece, bytes, *hash);
    }
    return true;
}

static bool hash_weights(size_t *hash, const struct engine *engine, struct error *error) {
    struct tensor_list weights = {0};
    engine->type->list_state(engine, STATE_WEIGHTS, &weights);
    bool ok = true;
    for (size_t i = 0; ok && i < weights.count; i++)
        ok = hash_tensor(hash, engine, &weights.items[i], error);
    tensor_list_done(&weights);
    return ok;
}

bool workers_check_weights(struct collective *collective, const struct engine *engine,
                           struct error *error) {
    if (!collective)
        return true;
    size_t hash = 0;
    bool hashed = hash_weights(&hash, engine, error);
    size_t theirs = hash;
    if (!collective_agree_on(collective, hashed, &theirs, error))
        return false;
    if (hash != theirs) {
        error_set(error, ERROR_CONFLICT, "its weights are not worker 0's");
        error_set_hint(
            error,
            "every host needs the same pretrained or init_from files and the same C library");
    }
    return collective_agree(collective, hash == theirs, error);
}
