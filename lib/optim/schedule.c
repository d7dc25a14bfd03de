/* The table of schedules, with warm-up and cool-down around each. Any thread. */
#include "optim/schedule.h"

#include <inttypes.h>
#include <math.h>

#include "base/memory.h"
#include "base/schema.h"

#define AT(member) offsetof(struct schedule, member)

enum {
    REFERENCE_BATCH = 256,
    DEFAULT_TIMESCALE = 10000
};

static const double mult_max = 1e38;

struct schedule_type {
    const char *name;
    const struct key *keys[2];
    /* The rate without warm-up and cool-down. */
    double (*core)(const struct schedule *schedule, double base, uint64_t step);
};

static double progress(const struct schedule *schedule, uint64_t step) {
    double start = schedule->warmup_type == WARMUP_LINEAR ? (double)schedule->warmup_steps : 0;
    return fmin(fmax(((double)step - start) / (double)schedule->decay_steps, 0), 1);
}

static double constant(const struct schedule *schedule, double base, uint64_t step) {
    (void)schedule, (void)step;
    return base;
}

static double polynomial(const struct schedule *schedule, double base, uint64_t step) {
    return schedule->end +
           (base - schedule->end) * pow(1 - progress(schedule, step), schedule->power);
}

static double cosine(const struct schedule *schedule, double base, uint64_t step) {
    return schedule->end + (base - schedule->end) * (1 + cos(M_PI * progress(schedule, step))) / 2;
}

static double rsqrt(const struct schedule *schedule, double base, uint64_t step) {
    double since = fmax((double)step - (double)schedule->warmup_steps, 0);
    return base / sqrt(1 + since / (double)schedule->timescale_steps);
}

static double stair(const struct schedule *schedule, double base, uint64_t step) {
    double mult = 1;
    for (size_t i = 0; i < schedule->stair_count && schedule->boundary_steps[i] <= step; i++)
        mult = schedule->mults[i];
    return base * mult;
}

static const char *const warmup_names[] = {"linear", "polynomial", NULL};

static const struct key common_keys[] = {
    {"type", KEY_PICKED},
    {"warmup", KEY_DURATION, AT(warmup), "the time over which the rate rises at the start"},
    {"warmup_type", KEY_CHOICE, AT(warmup_type), "how it rises", .fallback = "\"linear\"",
     .choices = warmup_names},
    {"warmup_power", KEY_NUMBER, AT(warmup_power), "the power of a polynomial warm-up", .max = 100,
     .positive = true},
    {"cooldown", KEY_DURATION, AT(cooldown), "the time over which the rate falls to 0 at the end"},
    {"scale_with_batch_size", KEY_BOOL, AT(scale_with_batch_size),
     "whether the rate is multiplied by the batch size over 256", .fallback = "false"},
    {0},
};

static const struct key decay_keys[] = {
    {"decay", KEY_DURATION, AT(decay), "the time over which the rate decays", .positive = true},
    {"end", KEY_NUMBER, AT(end), "the rate after the decay", .fallback = "0.0", .max = 1e38},
    {0},
};

static const struct key power_keys[] = {
    {"power", KEY_NUMBER, AT(power), "the power of the decay", .fallback = "1.0", .max = 100,
     .positive = true},
    {0},
};

static const struct key rsqrt_keys[] = {
    {"timescale", KEY_DURATION, AT(timescale), "the time in which the rate's square halves",
     .positive = true},
    {0},
};

/* These are lists, which read_stairs reads. */
static const struct key stair_keys[] = {
    {"boundaries_steps", KEY_PICKED},
    {"boundaries_examples", KEY_PICKED},
    {"boundaries_epochs", KEY_PICKED},
    {"boundaries_percent", KEY_PICKED},
    {"mults", KEY_PICKED},
    {0},
};

static const struct schedule_type schedule_types[] = {
    {"constant", {NULL}, constant},
    {"linear", {decay_keys, power_keys}, polynomial},
    {"polynomial", {decay_keys, power_keys}, polynomial},
    {"cosine", {decay_keys}, cosine},
    {"rsqrt", {rsqrt_keys}, rsqrt},
    {"stair", {stair_keys}, stair},
};

static const char *schedule_name_at(size_t index) {
    return index < COUNT_OF(schedule_types) ? schedule_types[index].name : NULL;
}

static bool read_numbers(double *numbers, json_t *list, struct key_path path, double max,
                         struct error *error) {
    const struct key whole = {.type = KEY_LIST, .min = 1, .max = STAIRS_MAX};
    const struct key item = {.type = KEY_NUMBER, .max = max};
    if (!keys_read_value(list, path.text, &whole, &list, error))
        return false;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!keys_read_value(json_array_get(list, i), key_path("%s[%zu]", path.text, i).text, &item,
                             &numbers[i], error))
            return false;
    return true;
}

static bool read_stairs(struct schedule *schedule, json_t *object, struct error *error) {
    const char *path = schedule->path.text;
    for (enum duration_unit unit = DURATION_STEPS; unit <= DURATION_PERCENT; unit++) {
        struct key_path key = key_path("boundaries%s", duration_ending(unit));
        json_t *list = json_object_get(object, key.text);
        double amounts[STAIRS_MAX] = {0};
        if (!list)
            continue;
        if (schedule->stair_count)
            return fail_key(error, path, key.text, "%s is given too; keep one of them",
                            duration_key("boundaries", schedule->boundaries[0]).text);
        if (!read_numbers(amounts, list, key_path("%s.%s", path, key.text),
                          unit == DURATION_PERCENT ? 1 : 1e15, error))
            return false;
        for (size_t i = 0; i < json_array_size(list); i++) {
            if (i > 0 && amounts[i] <= amounts[i - 1])
                return fail_key(error, path, key.text, "must rise from each to the next");
            schedule->boundaries[schedule->stair_count++] = (struct duration){unit, amounts[i]};
        }
    }
    json_t *mults = json_object_get(object, "mults");
    if (!schedule->stair_count)
        return fail_key(error, path, "boundaries_steps", "is required");
    if (json_array_size(mults) != schedule->stair_count)
        return fail_key(error, path, "mults",
                        "expected a list with a factor for each of the %zu "
                        "boundaries",
                        schedule->stair_count);
    return read_numbers(schedule->mults, mults, key_path("%s.mults", path), mult_max, error);
}

void schedule_spell_out(json_t *holder) {
    json_t *name = json_object_get(holder, "schedule");
    if (json_is_string(name))
        json_object_set_new(holder, "schedule", json_pack("{s:O}", "type", name));
}

static const struct key type_key = {"type",
                                    KEY_CHOICE,
                                    0,
                                    "how the rate changes",
                                    .fallback = "\"constant\"",
                                    .choice_at = schedule_name_at};

bool schedule_read(struct schedule *schedule, json_t *value, const char *path,
                   struct error *error) {
    int index;
    if (!keys_read_type(value, path, &type_key, &index, error))
        return false;
    const struct schedule_type *type = &schedule_types[index];
    *schedule = (struct schedule){.type = type, .path = key_path("%s", path)};
    struct key_set sets[] = {
        {common_keys, schedule}, {type->keys[0], schedule}, {type->keys[1], schedule}};
    if (!keys_read_options(value, path, sets, COUNT_OF(sets), error))
        return false;
    if (schedule->warmup_power && schedule->warmup_type != WARMUP_POLYNOMIAL)
        return fail_key(error, path, "warmup_power", "needs the warmup_type \"polynomial\"");
    schedule->warmup_power = schedule->warmup_power ? schedule->warmup_power : 1;
    return type->core != stair || read_stairs(schedule, value, error);
}

static bool fit_within(const struct schedule *schedule, const char *name, struct duration length,
                       const struct timebase *timebase, uint64_t *steps, struct error *error) {
    duration_steps(length, timebase, steps);
    return *steps <= timebase->total_steps ||
           fail_key(error, schedule->path.text, duration_key(name, length).text,
                    "is %" PRIu64 " steps, but this optimizer runs for only %" PRIu64, *steps,
                    timebase->total_steps);
}

bool schedule_build(struct schedule *schedule, const struct timebase *timebase,
                    struct error *error) {
    if (!fit_within(schedule, "warmup", schedule->warmup, timebase, &schedule->warmup_steps,
                    error) ||
        !fit_within(schedule, "cooldown", schedule->cooldown, timebase, &schedule->cooldown_steps,
                    error))
        return false;
    schedule->total_steps = timebase->total_steps;
    schedule->batch_factor =
        schedule->scale_with_batch_size ? (double)timebase->batch_size / REFERENCE_BATCH : 1;
    uint64_t before = schedule->warmup_type == WARMUP_LINEAR ? schedule->warmup_steps : 0;
    schedule->decay_steps = size_max(timebase->total_steps - before, 1);
    duration_steps(schedule->decay, timebase, &schedule->decay_steps);
    schedule->timescale_steps = DEFAULT_TIMESCALE;
    duration_steps(schedule->timescale, timebase, &schedule->timescale_steps);
    for (size_t i = 0; i < schedule->stair_count; i++)
        duration_steps(schedule->boundaries[i], timebase, &schedule->boundary_steps[i]);
    return true;
}

double schedule_rate(const struct schedule *schedule, double learning_rate, uint64_t step) {
    double base = learning_rate * schedule->batch_factor, warmup = (double)schedule->warmup_steps;
    double rate = schedule->type->core(schedule, base, step);
    if (step < schedule->warmup_steps && schedule->warmup_type == WARMUP_LINEAR)
        rate *= (double)step / warmup;
    else if (step < schedule->warmup_steps)
        rate = schedule->type->core(schedule, base, schedule->warmup_steps) *
               pow(fmax((double)step, 1) / warmup, schedule->warmup_power);
    if (schedule->cooldown_steps)
        rate *= fmin(
            ((double)schedule->total_steps - (double)step) / (double)schedule->cooldown_steps, 1);
    return rate;
}

static json_t *numbers_schema(double max) {
    return schema_list(schema_value(&(struct key){.type = KEY_NUMBER, .max = max}), 1, STAIRS_MAX);
}

static json_t *variant_schema(size_t index) {
    const struct schedule_type *type = &schedule_types[index];
    json_t *schedule = SCHEMA_OBJECT(common_keys, type->keys[0], type->keys[1]);
    if (type->core != stair)
        return schedule;
    for (enum duration_unit unit = DURATION_STEPS; unit <= DURATION_PERCENT; unit++)
        schema_add(schedule, key_path("boundaries%s", duration_ending(unit)).text,
                   "the times at which the rate changes",
                   numbers_schema(duration_amount_key(stair_keys, unit).max));
    schema_add(schedule, "mults", "the factor on the rate from each boundary on",
               numbers_schema(mult_max));
    return schedule;
}

json_t *schedule_schema(void) {
    return schema_name_or_variants(&type_key, variant_schema);
}
