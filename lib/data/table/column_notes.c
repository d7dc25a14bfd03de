/* Each warning gives an example and a count, and says what the user can do about it. */
#include "data/table/column_notes.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"

static void note_time_zones(const struct column_stats *stats, const struct column_style *trained,
                            json_t *notes) {
    const struct cell_count *local = &stats->local_times, *shifted = &stats->shifted_times;
    int minutes = abs(trained->offset_seconds) / 60;
    json_t *note = NULL;
    if (trained->zone == ZONE_OFFSET && local->count)
        note = note_new(
            local->place,
            "\"%s\" has no offset from UTC, so it is read with that of the training "
            "data's latest time, %c%02d:%02d (%zu in all); write the offset if it is another",
            local->text, trained->offset_seconds < 0 ? '-' : '+', minutes / 60, minutes % 60,
            local->count);
    else if (trained->zone == ZONE_LOCAL && shifted->count)
        note =
            note_new(shifted->place,
                     "\"%s\" has an offset, so it is converted to UTC (%zu in all). The training "
                     "data had none; if those were local times, leave the offset out",
                     shifted->text, shifted->count);
    else if (local->count && shifted->count)
        note = note_new(local->place,
                        "\"%s\" has no offset, so it is read as UTC (%zu in all), though others "
                        "such as \"%s\" have one; write it for all or for none",
                        local->text, local->count, shifted->text);
    if (note)
        json_array_append_new(notes, note);
}

void column_notes_add(const struct column_stats *stats, enum cell_type type,
                      const struct column_style *trained, json_t *notes) {
    const struct cell_count *overflows = &stats->kinds[KIND_OVERFLOW],
                            *unlike = &stats->unlike_training;
    if (type != CELL_TEXT && overflows->count)
        json_array_append_new(notes, note_new(overflows->place,
                                              "\"%s\" is read as missing, as is every cell that is "
                                              "infinite or an error (%zu in all)",
                                              overflows->text, overflows->count));
    if (type == CELL_NUMBER && unlike->count)
        json_array_append_new(
            notes, note_new(unlike->place,
                            "\"%s\" is read with a decimal point, since commas separate the cells "
                            "(%zu in all). The training data had a decimal comma; use its "
                            "delimiter to be read as it was",
                            unlike->text, unlike->count));
    if (type == CELL_DATE)
        note_time_zones(stats, trained, notes);
}

json_t *column_describe_markers(const struct column_stats *stats) {
    char text[256] = "";
    for (size_t i = 1; cell_missing_markers[i]; i++) {
        size_t count = stats->missing_markers[i + 1];
        if (count)
            text_append(text, sizeof text, "%s\"%s\" %zu time%s", *text ? ", " : "",
                        cell_missing_markers[i], count, count == 1 ? "" : "s");
    }
    return json_text(*text ? text : NULL);
}

/* A marker of a missing cell may really be a category if the column has a second such marker, or
 * if it is "NA" among other acronyms. */
static bool may_lose_a_category(const struct column_stats *stats) {
    size_t spellings = 0;
    for (size_t i = 0; cell_missing_markers[i]; i++) {
        if (!stats->missing_markers[i + 1])
            continue;
        if (++spellings > 1 || (stats->has_acronyms && strcmp(cell_missing_markers[i], "NA") == 0))
            return true;
    }
    return false;
}

void column_notes_add_for_training(const struct column_stats *stats, enum cell_type type,
                                   json_t *notes) {
    if (type == CELL_TEXT && may_lose_a_category(stats)) {
        json_t *markers = column_describe_markers(stats);
        json_array_append_new(notes,
                              note_new(PLACE_ANYWHERE,
                                       "it says %s, which is read as missing. List a word in "
                                       "\"keep\" if it is a value, or else in \"missing\"",
                                       json_string_value(markers)));
        json_decref(markers);
    }
    if (type == CELL_DATE && stats->has_unix_units[0] && stats->has_unix_units[1])
        json_array_append_new(
            notes, note_new(PLACE_ANYWHERE, "numbers below 1e11 are read as Unix seconds, and the "
                                            "larger ones in a shorter unit; if all are in one, "
                                            "write them as dates"));
}
