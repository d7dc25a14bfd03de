/* Mutating JSON: most changes to bytes are not JSON, so half the time a value is replaced instead.
 */
#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "support.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

static size_t draw(uint64_t *state, size_t count) {
    *state = random_bits(*state, 0);
    return count ? *state % count : 0;
}

static void *draw_member(json_t *object, uint64_t *state) {
    void *member = json_object_iter(object);
    for (size_t skip = draw(state, json_object_size(object)); skip > 0; skip--)
        member = json_object_iter_next(object, member);
    return member;
}

static json_t *draw_child(json_t *value, uint64_t *state) {
    return json_is_object(value) ? json_object_iter_value(draw_member(value, state))
                                 : json_array_get(value, draw(state, json_array_size(value)));
}

/* An object or array at some depth. */
static json_t *draw_container(json_t *value, uint64_t *state) {
    while (draw(state, 12)) {
        json_t *child = draw_child(value, state);
        value = json_is_object(child) || json_is_array(child) ? child : value;
    }
    return value;
}

static json_t *draw_value(json_t *root, uint64_t *state) {
    static const char *const edges[] = {
        "0",
        "1",
        "2",
        "3",
        "7",
        "-1",
        "0.5",
        "1e-300",
        "1e15",
        "1e308",
        "1024",
        "65536",
        "1000000",
        "4294967296",
        "1000000000000",
        "9223372036854775807",
        "null",
        "true",
        "false",
        "\"\"",
        "[]",
        "{}",
        "[1,1]",
        "\".*\"",
    };
    if (draw(state, 3))
        return json_loads(edges[draw(state, COUNT_OF(edges))], JSON_DECODE_ANY, NULL);
    return json_deep_copy(draw_child(draw_container(root, state), state));
}

size_t fuzz_mutate_json(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    uint64_t state = seed;
    json_t *root = draw(&state, 2) ? json_loadb((const char *)data, size, 0, NULL) : NULL;
    if (!root)
        return LLVMFuzzerMutate(data, size, max_size);
    json_t *value = draw_value(root, &state), *place = draw_container(root, &state);
    if (json_is_object(place))
        json_object_iter_set_new(place, draw_member(place, &state), value);
    else if (draw(&state, 2))
        json_array_set_new(place, draw(&state, json_array_size(place)), value);
    else
        json_array_insert_new(place, draw(&state, json_array_size(place) + 1), value);
    size = json_dumpb(root, (char *)data, max_size, JSON_COMPACT);
    json_decref(root);
    return size_min(size, max_size);
}
