/* The table that is being read, as readers and their callers need it. Any thread. */
#include <errno.h>
#include <unistd.h>
#include <xxhash.h>

#include "data/table/names.h"
#include "data/table/reader.h"

bool table_input_open(const struct table_input *input, size_t index, int *fd, uint64_t *size_bytes,
                      struct error *error) {
    const char *name = origin_file(&input->origin, index);
    struct stat status;
    if (!input->opener->open(input->opener->context, name, fd, error))
        return false;
    if (fstat(*fd, &status) != 0) {
        error_set_errno(error, errno, "cannot read %s", name);
        close(*fd);
        return false;
    }
    *size_bytes = (uint64_t)status.st_size;
    return true;
}

json_t *table_input_describe(const struct table_input *input) {
    const enum notation *notations = input->settings->notations;
    const struct cell_rules *rules = &input->style->rules;
    return json_pack("[iiO?O?]", notations[CONVENTION_DECIMAL], notations[CONVENTION_DATE_ORDER],
                     rules->missing, rules->keep);
}

struct cell table_input_partition(const struct table_input *input, size_t index, const char *name) {
    const char *key;
    const json_t *value;
    json_object_foreach(json_array_get(input->partitions, index), key, value) {
        if (names_match(key, name))
            return (struct cell){(char *)json_string_value(value), json_string_length(value)};
    }
    return (struct cell){0};
}

uint64_t table_input_chain(const struct table_input *input, size_t index,
                           const struct file_summary *summary, uint64_t before) {
    uint64_t hash =
        XXH3_64bits_withSeed(&summary->fingerprint, sizeof summary->fingerprint, before);
    const char *key;
    const json_t *value;
    json_object_foreach(json_array_get(input->partitions, index), key, value) {
        hash = XXH3_64bits_withSeed(json_string_value(value), json_string_length(value), hash);
    }
    return hash;
}
