/* A job's profile, laid out for a person: a summary, then the phases and the layers. */
#include <stdlib.h>

#include "base/memory.h"
#include "command.h"

enum {
    WHOLE_ROWS_MAX = 30, /* a longer table is shortened by fold() */
    SLOWEST_ROWS = 15,   /* which keeps so many rows as they are */
};

struct profile_row {
    const char *name;
    const json_t *kind; /* a phase's tiles, or a layer's type */
    double seconds, backward_seconds;
    size_t count; /* of the rows that were folded into it, or 0 */
};

struct profile_table {
    struct profile_row *rows;
    size_t count;
};

/* One unit for all the times, so that they can be compared by eye. */
struct time_scale {
    double step_seconds, per_second;
    const char *unit;
};

static double seconds_of(const json_t *item, const char *key) {
    return json_number_value(json_object_get(item, key));
}

static struct profile_table read_table(const json_t *items, const char *kind) {
    struct profile_table table = {.count = json_array_size(items)};
    table.rows = memory_new(table.count + 1, sizeof *table.rows);
    for (size_t i = 0; i < table.count; i++) {
        const json_t *item = json_array_get(items, i);
        double backward = seconds_of(item, "backward_seconds");
        table.rows[i] = (struct profile_row){
            member_text(item, "name"), json_object_get(item, kind),
            seconds_of(item, "seconds") + seconds_of(item, "forward_seconds") + backward, backward};
    }
    return table;
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const struct profile_row *)a)->seconds,
           second = ((const struct profile_row *)b)->seconds;
    return (first < second) - (first > second);
}

/* Keeps the slowest rows, and adds up the others by kind. */
static void fold(struct profile_table *table) {
    struct profile_row *rows = table->rows;
    qsort(rows, table->count, sizeof *rows, slowest_first);
    size_t end = SLOWEST_ROWS;
    for (size_t i = SLOWEST_ROWS; i < table->count; i++) {
        const struct profile_row row = rows[i];
        struct profile_row *sum = rows + SLOWEST_ROWS;
        while (sum < rows + end && !json_equal(sum->kind, row.kind))
            sum++;
        if (sum == rows + end)
            rows[end++] = (struct profile_row){row.name, row.kind};
        sum->seconds += row.seconds;
        sum->backward_seconds += row.backward_seconds;
        sum->count++;
    }
    table->count = end;
    qsort(rows + SLOWEST_ROWS, end - SLOWEST_ROWS, sizeof *rows, slowest_first);
}

static struct phrase name_of(const struct profile_row *row) {
    return row->count > 1 ? phrase_format("(%zu more)", row->count)
                          : phrase_format("%s", row->name);
}

static double percent(const struct profile_row *row, const struct time_scale *scale) {
    return 100 * row->seconds / scale->step_seconds;
}

/* Names come last, because they can be of any length. */
static void show_phases(const struct profile_table *table, const struct time_scale *scale) {
    say("%6s  %11s  %6s  %s", "share", phrase_format("time %s", scale->unit).text, "tiles",
        "phase");
    for (const struct profile_row *row = table->rows; row < table->rows + table->count; row++)
        say("%5.1f%%  %11.3f  %6s  %s", percent(row, scale), row->seconds * scale->per_second,
            phrase_of(row->kind).text, name_of(row).text);
}

static void show_layers(const struct profile_table *table, const struct time_scale *scale) {
    say("%6s  %11s  %11s  %-18s  %s", "share", phrase_format("forward %s", scale->unit).text,
        phrase_format("backward %s", scale->unit).text, "type", "layer");
    for (const struct profile_row *row = table->rows; row < table->rows + table->count; row++)
        say("%5.1f%%  %11.3f  %11.3f  %-18s  %s", percent(row, scale),
            (row->seconds - row->backward_seconds) * scale->per_second,
            row->backward_seconds * scale->per_second, phrase_of(row->kind).text,
            name_of(row).text);
}

static void show_profile(const json_t *profile, bool all) {
    static const struct {
        const char *member, *kind;
        void (*show)(const struct profile_table *table, const struct time_scale *scale);
    } tables[] = {{"phases", "tiles", show_phases}, {"layers", "type", show_layers}};

    double step = member_number(profile, "step_seconds");
    const struct time_scale scale = {step, step < 1e-3 ? 1e6 : 1e3, step < 1e-3 ? "us" : "ms"};
    say("%-12s %.3f %s, the mean of %s timed steps up to step %s", "a step",
        step * scale.per_second, scale.unit, phrase_member(profile, "timed_steps").text,
        phrase_member(profile, "step").text);
    if (member_number(profile, "stage") > 0)
        say_field("stage", phrase_member(profile, "stage").text);
    say_field("threads", phrase_member(profile, "threads").text);
    say_field("kernels", member_text(profile, "kernels"));
    say("%-12s %.1f%%", "serial share", 100 * member_number(profile, "serial_share"));

    bool folded = false;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        struct profile_table table =
            read_table(json_object_get(profile, tables[i].member), tables[i].kind);
        if (!all && table.count > WHOLE_ROWS_MAX) {
            fold(&table);
            folded = true;
        }
        if (table.count > 0) {
            putchar('\n');
            tables[i].show(&table, &scale);
        }
        free(table.rows);
    }
    if (folded)
        note("--all shows every row, in the order of the step");
}

bool command_profile(struct invocation *call, struct error *error) {
    const struct http_request request = {.url = job_url(call, "/profile")};
    json_t *profile;
    if (!client_send(&call->client, &request, &profile, error))
        return false;
    if (call->json)
        say_json(profile, true);
    else
        show_profile(profile, call->options[OPTION_ALL]);
    json_decref(profile);
    return true;
}
