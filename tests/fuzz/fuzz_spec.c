/* A spec, planned as for a dry run, with synthetic data only. The resolved spec of one that is
 * accepted is accepted too, and has the same length. */
#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "run/run.h"
#include "support.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

static bool open_nothing(void *context, const char *path, int *fd, struct error *error) {
    (void)context;
    *fd = -1;
    return fail(error, ERROR_NOT_FOUND, "cannot open %s", path);
}

static bool plan_spec(const json_t *spec, struct run_plan *plan, struct error *error) {
    static const struct opener opener = {open_nothing};
    const struct run_setup setup = {
        .spec = spec, .model_dir = "no-such-run", .opener = &opener, .max_threads = 4};
    return run_plan(&setup, plan, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *spec = json_loadb((const char *)data, size, JSON_DECODE_ANY, NULL);
    struct run_plan plan = {0}, again = {0};
    struct error error = {0};
    if (spec && plan_spec(spec, &plan, &error))
        assert(plan_spec(plan.spec, &again, &error) && again.total_steps == plan.total_steps);
    else if (spec)
        fuzz_check_error(&error);
    run_plan_done(&again);
    run_plan_done(&plan);
    json_decref(spec);
    return 0;
}

/* Mutating: most changes to bytes are not JSON, so half the time a value is replaced instead. */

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

static json_t *draw_value(json_t *spec, uint64_t *state) {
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
    return json_deep_copy(draw_child(draw_container(spec, state), state));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    uint64_t state = seed;
    json_t *spec = draw(&state, 2) ? json_loadb((const char *)data, size, 0, NULL) : NULL;
    if (!spec)
        return LLVMFuzzerMutate(data, size, max_size);
    json_t *value = draw_value(spec, &state), *place = draw_container(spec, &state);
    if (json_is_object(place))
        json_object_iter_set_new(place, draw_member(place, &state), value);
    else if (draw(&state, 2))
        json_array_set_new(place, draw(&state, json_array_size(place)), value);
    else
        json_array_insert_new(place, draw(&state, json_array_size(place) + 1), value);
    size = json_dumpb(spec, (char *)data, max_size, JSON_COMPACT);
    json_decref(spec);
    return size_min(size, max_size);
}
