/* Counts the cells of a column. */
#include "data/table/column_stats.h"

#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    ACRONYM_MAX = 5 /* letters */
};

void column_stats_init(struct column_stats *stats) {
    *stats = (struct column_stats){.least = INFINITY, .greatest = -INFINITY, .latest = -INFINITY};
}

void cell_count_set_example(struct cell_count *counted, struct cell cell,
                            const struct parsed_cell *parsed, struct row_place place) {
    struct value_text room;
    cell = cell_spell(cell, parsed, &room);
    size_t size = size_min(cell.size, EXAMPLE_BYTES - sizeof "...");
    while (size > 0 && (cell.text[size] & 0xc0) == 0x80)
        size--;
    text_format(counted->text, sizeof counted->text, "%.*s%s", (int)size, cell.text,
                size < cell.size ? "..." : "");
    counted->place = place;
}

static void add_distinct_text(struct column_stats *stats, struct cell cell) {
    uint64_t hash = XXH3_64bits(cell.text, cell.size);
    for (size_t i = 0; i < stats->distinct_texts; i++)
        if (stats->text_hashes[i] == hash)
            return;
    if (stats->distinct_texts < FEW_TEXTS)
        stats->text_hashes[stats->distinct_texts] = hash;
    stats->distinct_texts++;
}

void column_stats_add_text(struct column_stats *stats, struct cell cell,
                           const struct parsed_cell *parsed) {
    if (stats->distinct_texts <= FEW_TEXTS)
        add_distinct_text(stats, cell);
    stats->months += parsed->is_month;
    stats->amounts += is_digit(cell.text[*cell.text == '-']);
    if (cell.size > 1 && cell.size <= ACRONYM_MAX && !stats->has_acronyms && cell.text[1] >= 'A' &&
        cell.text[1] <= 'Z')
        stats->has_acronyms = strspn(cell.text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == cell.size;
}

void column_stats_add_time(struct column_stats *stats, struct cell cell,
                           const struct parsed_cell *parsed, struct row_place place) {
    if (parsed->zone == ZONE_LOCAL) {
        cell_count_add(&stats->local_times, cell, parsed, place);
        return;
    }
    if (parsed->offset_minutes)
        cell_count_add(&stats->shifted_times, cell, parsed, place);
    else
        stats->utc_times++;
    if (parsed->value > stats->latest) {
        stats->latest = parsed->value;
        stats->latest_offset_seconds = 60 * parsed->offset_minutes;
    }
}
