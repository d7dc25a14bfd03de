/* docs/reference/checkpoints.md states these times. */
#include "eval/turns.h"

#include <math.h>

/* Before a checkpoint is read, or one that is gone is reported. */
static const double sealed_seconds = 0.2, quiet_seconds = 2;
/* Before one that cannot be read is given up: if others or the job's end wait for it, if nothing
 * does, and if the error is transient. */
static const double blocking_seconds = 10, arriving_seconds = 60, transient_seconds = 600;
/* The longest that one holds up those behind it, since their trainer may be about to remove them.
 */
static const double holding_seconds = 10;

/* Before a `done_file` is believed, since a copy may bring it ahead of the last checkpoints. */
static const double ending_seconds = 1;

void turn_rules_update(struct turn_rules *rules, const struct watched_listing *listing,
                       double now) {
    const uint64_t stamp = listing->entries_stamp + listing->has_done_file;
    if (listing->unfinished_stamp != rules->unfinished_stamp)
        rules->changed_at = rules->copied_at = now;
    if (stamp != rules->entries_stamp)
        rules->changed_at = now;
    rules->entries_stamp = stamp;
    rules->unfinished_stamp = listing->unfinished_stamp;
    const double wait = listing->unfinished_stamp ? blocking_seconds : ending_seconds;
    rules->done =
        listing->is_archive || (listing->has_done_file && now - rules->changed_at >= wait);
    rules->awaits_copy =
        !rules->done &&
        (listing->has_done_file || (listing->unfinished_stamp && now - rules->copied_at < wait));
}

bool turn_is_pending(const struct turn_rules *rules, const struct ledger_line *line) {
    return !step_set_has(rules->accounted, line->entry.step) ||
           (line->entry.stamp && line->entry.stamp != line->settled_stamp);
}

size_t turns_pending(const struct turn_rules *rules) {
    size_t count = 0;
    for (size_t i = 0; i < rules->ledger->count; i++)
        count += turn_is_pending(rules, &rules->ledger->lines[i]);
    return count;
}

static double longest_wait(const struct turn_rules *rules) {
    const double timeout = rules->timeout_seconds;
    return timeout < 0 ? arriving_seconds : fmin(fmax(timeout, blocking_seconds), arriving_seconds);
}

/* A file that has been read to its end will not get better, but a folder may get more files. */
static bool is_final(const struct ledger_line *line) {
    const enum error_code code = line->flaw->code;
    return code == ERROR_DIVERGED || code == ERROR_NO_MEMORY ||
           (!line->entry.is_folder && (code == ERROR_CONFLICT || code == ERROR_UNSUPPORTED));
}

/* rsync makes all the folders first, and then fills one after the other. */
static double seconds_waited(const struct turn_rules *rules, const struct ledger_line *line,
                             double now) {
    const bool awaits_files = line->flaw->code == ERROR_NOT_FOUND;
    return now - fmax(line->changed_at, awaits_files ? rules->copied_at : 0);
}

bool turn_deserves_warning(const struct turn_rules *rules, const struct ledger_line *line,
                           double now) {
    return seconds_waited(rules, line, now) >= blocking_seconds;
}

bool turn_is_lost(const struct turn_rules *rules, const struct ledger_line *line, double now) {
    const bool is_last = line == &rules->ledger->lines[rules->ledger->count - 1];
    const double patience = line->flaw->transient     ? transient_seconds
                            : is_final(line)          ? 0
                            : rules->done || !is_last ? blocking_seconds
                                                      : longest_wait(rules);
    return seconds_waited(rules, line, now) >= patience;
}

static bool is_due(const struct turn_rules *rules, const struct ledger_line *line, double now) {
    const struct watched_entry *entry = &line->entry;
    const double quiet = now - line->changed_at;
    if (!*entry->name) /* a copy may bring checkpoints in any order */
        return rules->done || quiet >= longest_wait(rules);
    if (line->flaw)
        return turn_is_lost(rules, line, now) || now - line->tried_at >= blocking_seconds ||
               (!line->warned && turn_deserves_warning(rules, line, now));
    const bool is_new = entry->stamp && !step_set_has(rules->accounted, entry->step);
    return quiet >= (is_new && entry->is_sealed ? sealed_seconds : quiet_seconds);
}

struct ledger_line *turn_next(const struct turn_rules *rules, double now) {
    const struct ledger *ledger = rules->ledger;
    for (size_t i = 0; i < ledger->count; i++) {
        struct ledger_line *line = &ledger->lines[rules->newest_first ? ledger->count - 1 - i : i];
        if (!turn_is_pending(rules, line))
            continue;
        if (is_due(rules, line, now))
            return line;
        if (!rules->newest_first && line->entry.stamp &&
            now - line->pending_since < holding_seconds)
            return NULL;
    }
    return NULL;
}
