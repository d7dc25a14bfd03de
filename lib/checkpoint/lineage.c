/* Reading and writing a lineage. Any thread, one at a time. */
#include "checkpoint/lineage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"

enum {
    LINEAGE_VERSION = 1 /* rises whenever an example would get another hash */
};

static bool read_record(struct split_record *record, json_t *json) {
    const char *fingerprint, *draw;
    json_int_t image_values;
    if (json_unpack(json, "{s:s, s:s, s:I}", "fingerprint", &fingerprint, "draw", &draw,
                    "image_values", &image_values) != 0)
        return false;
    *record = (struct split_record){strtoull(fingerprint, NULL, 16), strtoull(draw, NULL, 16),
                                    (size_t)image_values};
    return hash_sample_from_json(&record->trained, json_object_get(json, "trained")) &&
           hash_sample_from_json(&record->held_out, json_object_get(json, "held_out"));
}

void lineage_read(struct lineage *lineage, const char *text) {
    json_t *json = json_loads(text, 0, NULL), *records = json_object_get(json, "records");
    *lineage = (struct lineage){
        .incomplete = json_is_true(json_object_get(json, "incomplete")),
        .keeps_draws = json_is_true(json_object_get(json, "keeps_draws")),
        .columns = json_incref(json_object_get(json, "columns")),
    };
    bool ok = json_integer_value(json_object_get(json, "version")) == LINEAGE_VERSION &&
              json_array_size(records) <= LINEAGE_RECORDS_MAX;
    for (size_t i = 0; ok && i < json_array_size(records); i++)
        ok = read_record(&lineage->records[lineage->count++], json_array_get(records, i));
    json_decref(json);
    if (ok)
        return;
    lineage_done(lineage);
    lineage->incomplete = true;
}

static json_t *write_record(const struct split_record *record) {
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "fingerprint",
                     json_sprintf("%016" PRIx64, record->fingerprint), "draw",
                     json_sprintf("%016" PRIx64, record->draw), "image_values",
                     json_size(record->image_values), "trained",
                     hash_sample_to_json(&record->trained), "held_out",
                     hash_sample_to_json(&record->held_out));
}

json_t *lineage_write(const struct lineage *lineage) {
    json_t *records = json_array();
    for (size_t i = 0; i < lineage->count; i++)
        json_array_append_new(records, write_record(&lineage->records[i]));
    json_t *json = json_pack("{s:i, s:b, s:b, s:O*, s:o}", "version", LINEAGE_VERSION, "incomplete",
                             lineage->incomplete, "keeps_draws", lineage->keeps_draws, "columns",
                             lineage->columns, "records", records);
    json_t *text = json_as_text(json);
    json_decref(json);
    return text;
}

void lineage_done(struct lineage *lineage) {
    for (size_t i = 0; i < lineage->count; i++)
        split_record_done(&lineage->records[i]);
    json_decref(lineage->columns);
    *lineage = (struct lineage){0};
}

void lineage_make_room(struct lineage *lineage) {
    if (lineage->count < LINEAGE_RECORDS_MAX)
        return;
    struct split_record *oldest = lineage->records, *next = oldest + 1;
    lineage->incomplete |= oldest->image_values != next->image_values;
    hash_sample_merge(&next->trained, &oldest->trained);
    hash_sample_merge(&next->held_out, &oldest->held_out);
    split_record_done(oldest);
    memmove(oldest, next, --lineage->count * sizeof *oldest);
}

void split_record_done(struct split_record *record) {
    hash_sample_done(&record->trained);
    hash_sample_done(&record->held_out);
}
