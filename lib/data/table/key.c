/* Hashes a table's settings as JSON text, and then each file's bytes and its size. */
#include "data/table/key.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/json.h"
#include "base/memory.h"
#include "data/table/stored.h"

enum {
    HASH_BUFFER_BYTES = 128 << 10
};

static void hash_settings(const struct table_input *input, XXH3_state_t *state) {
    const struct table_reader *reader = input->settings->reader;
    json_t *json =
        json_pack("[s+iibO?]", reader->name, " " TRAIND_VERSION, STORED_VERSION,
                  input->style->version, input->request->keeps_filler, input->partitions);
    json_t *own = reader->describe_settings(input);
    json_array_extend(json, own);
    char *text = json_print(json, false);
    XXH3_128bits_update(state, text, strlen(text) + 1);
    free(text);
    json_decref(own);
    json_decref(json);
}

static bool hash_file(const struct table_input *input, size_t file, XXH3_state_t *state,
                      struct error *error) {
    const struct table_origin *origin = &input->origin;
    const atomic_bool *stop = input->request->stop;
    const char *name = origin_file(origin, file);
    int fd;
    if (!origin_check_stop(origin, file, stop, error) ||
        !input->opener->open(input->opener->context, name, &fd, error))
        return false;
    void *buffer = memory_new(HASH_BUFFER_BYTES, 1);
    uint64_t size = 0;
    bool ok = true;
    for (ssize_t count; ok && (count = pread(fd, buffer, HASH_BUFFER_BYTES, (off_t)size)) != 0;) {
        if (!origin_check_stop(origin, file, stop, error)) {
            ok = false;
        } else if (count < 0) {
            ok = errno == EINTR || fail_errno(error, errno, "cannot read %s", name);
        } else {
            XXH3_128bits_update(state, buffer, (size_t)count);
            size += (uint64_t)count;
        }
    }
    XXH3_128bits_update(state, &size, sizeof size);
    free(buffer);
    close(fd);
    return ok;
}

static XXH3_state_t *state_new(void) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_128bits_reset(state);
    return state;
}

bool table_input_fingerprint(const struct table_input *input, size_t index, uint64_t *fingerprint,
                             struct error *error) {
    XXH3_state_t *state = state_new();
    const bool ok = hash_file(input, index, state, error);
    *fingerprint = XXH3_128bits_digest(state).low64;
    XXH3_freeState(state);
    return ok;
}

bool table_key_make(const struct table_input *input, struct cache_key *key, struct error *error) {
    XXH3_state_t *state = state_new();
    hash_settings(input, state);
    bool ok = true;
    for (size_t i = 0; ok && i < origin_file_count(&input->origin); i++)
        ok = hash_file(input, i, state, error);
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    *key = (struct cache_key){hash.high64, hash.low64};
    XXH3_freeState(state);
    return ok;
}

bool table_key_confirm(const struct table_input *input, struct cache_key key, struct error *error) {
    struct cache_key current;
    if (!table_key_make(input, &current, error))
        return false;
    if (current.high == key.high && current.low == key.low)
        return true;
    const struct table_origin *origin = &input->origin;
    error_set(error, ERROR_BAD_DATA, "%s%s changed while it was read", origin_file(origin, 0),
              origin_file_count(origin) > 1 ? ", or a file after it," : "");
    return fail_hint(error, "try again when it is no longer being written");
}
