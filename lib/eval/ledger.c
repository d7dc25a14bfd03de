/* A line is the JSON object in the file STEP.json. */
#include "eval/ledger.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

/* The first line whose step is not less. */
static size_t place_of(const struct ledger *ledger, uint64_t step) {
    size_t low = 0, high = ledger->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (ledger->lines[middle].entry.step < step)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct ledger_line *ledger_find(const struct ledger *ledger, uint64_t step) {
    const size_t place = place_of(ledger, step);
    return place < ledger->count && ledger->lines[place].entry.step == step ? &ledger->lines[place]
                                                                            : NULL;
}

static struct ledger_line *insert(struct ledger *ledger, const struct ledger_line *line) {
    const size_t place = place_of(ledger, line->entry.step);
    ledger->lines = memory_grow(ledger->lines, ledger->count, sizeof *line);
    memmove(ledger->lines + place + 1, ledger->lines + place,
            (ledger->count++ - place) * sizeof *line);
    ledger->lines[place] = *line;
    return &ledger->lines[place];
}

void ledger_done(struct ledger *ledger) {
    for (size_t i = 0; i < ledger->count; i++) {
        json_decref(ledger->lines[i].results);
        free(ledger->lines[i].flaw);
    }
    free(ledger->lines);
    *ledger = (struct ledger){ledger->folder};
}

/* Writing */

static struct path path_of(const struct ledger *ledger, uint64_t step) {
    return path_format("%s/%" PRIu64 ".json", ledger->folder.text, step);
}

static char *print_line(const struct ledger_line *line) {
    json_t *object = json_pack(
        "{s:o, s:b, s:o, s:o, s:o, s:O*, s:o, s:o, s:f}", "name", json_text(line->entry.name),
        "late", line->is_late, "stamp", json_sprintf("%016" PRIx64, line->settled_stamp), "weights",
        json_sprintf("%016" PRIx64, line->settled_inventory.model_stamp), "files",
        json_size(line->settled_inventory.file_count), "results", line->results, "digest",
        json_sprintf("%016" PRIx64, line->digest), "data",
        json_sprintf("%016" PRIx64, line->data_digest), "time", line->scored_at);
    char *text = json_print(object, false);
    json_decref(object);
    return text;
}

struct ledger_line *ledger_add(struct ledger *ledger, const struct watched_entry *entry,
                               bool is_late) {
    struct ledger_line *line = insert(ledger, &(struct ledger_line){*entry, is_late});
    char *text = print_line(line);
    struct error ignored;
    (void)file_replace(path_of(ledger, entry->step).text, (struct chunk){text, strlen(text)},
                       &ignored);
    free(text);
    return line;
}

bool ledger_store(const struct ledger *ledger, const struct ledger_line *line,
                  struct error *error) {
    char *text = print_line(line);
    const bool ok = folder_make(ledger->folder.text, error) &&
                    file_publish(path_of(ledger, line->entry.step).text, 0666,
                                 &(struct chunk){text, strlen(text)}, 1, error);
    free(text);
    return ok;
}

/* Reading */

struct ledger_reading {
    struct ledger *ledger;
    bool ok;
    struct error *error;
};

static void take_line(struct ledger *ledger, uint64_t step, json_t *object) {
    struct ledger_line line = {.entry.step = step};
    const char *name, *stamp, *weights = "", *digest, *data;
    json_int_t files = 0;
    int is_late;
    if (json_unpack(object, "{s:s, s:b, s:s, s?s, s?I, s:s, s:s, s:F}", "name", &name, "late",
                    &is_late, "stamp", &stamp, "weights", &weights, "files", &files, "digest",
                    &digest, "data", &data, "time", &line.scored_at) != 0)
        return;
    text_format(line.entry.name, sizeof line.entry.name, "%s", name);
    line.is_late = is_late;
    line.settled_stamp = strtoull(stamp, NULL, 16);
    line.settled_inventory = (struct entry_inventory){strtoull(weights, NULL, 16), (size_t)files};
    line.digest = strtoull(digest, NULL, 16);
    line.data_digest = strtoull(data, NULL, 16);
    line.results = json_incref(json_object_get(object, "results"));
    insert(ledger, &line);
}

static void read_line(void *context, const char *name) {
    struct ledger_reading *reading = context;
    const uint64_t step = strtoull(name, NULL, 10);
    const struct path path = path_of(reading->ledger, step);
    int fd;
    if (!reading->ok || strcmp(strrchr(path.text, '/') + 1, name) != 0)
        return;
    if (!file_open(path.text, &fd, reading->error)) {
        reading->ok = !reading->error->transient;
        return;
    }
    json_t *object = json_loadfd(fd, 0, NULL);
    close(fd);
    take_line(reading->ledger, step, object);
    json_decref(object);
}

bool ledger_open(struct ledger *ledger, struct error *error) {
    struct ledger_reading reading = {ledger, true, error};
    folder_sweep(ledger->folder.text);
    if (folder_make(ledger->folder.text, error) &&
        folder_list(ledger->folder.text, read_line, &reading, error) && reading.ok)
        return true;
    ledger_done(ledger);
    return false;
}
