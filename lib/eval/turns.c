/* docs/reference/checkpoints.md states these times. Each but the last counts from a change. */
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
    return code == ERROR_DIVERGED ||
           (!line->entry.is_folder && (code == ERROR_CONFLICT || code == ERROR_UNSUPPORTED));
}

bool turn_deserves_warning(const struct ledger_line *line, double now) {
    return now - line->changed_at >= blocking_seconds;
}

bool turn_is_lost(const struct turn_rules *rules, const struct ledger_line *line, double now) {
    const bool is_last = line == &rules->ledger->lines[rules->ledger->count - 1];
    const double patience = line->flaw->transient     ? transient_seconds
                            : is_final(line)          ? 0
                            : rules->done || !is_last ? blocking_seconds
                                                      : longest_wait(rules);
    return now - line->changed_at >= patience;
}

static bool is_due(const struct turn_rules *rules, const struct ledger_line *line, double now) {
    const struct watched_entry *entry = &line->entry;
    const double quiet = now - line->changed_at;
    if (!*entry->name) /* a copy may bring checkpoints in any order */
        return rules->done || quiet >= longest_wait(rules);
    if (line->flaw)
        return turn_is_lost(rules, line, now) || now - line->tried_at >= blocking_seconds ||
               (!line->warned && turn_deserves_warning(line, now));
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
        if (line->entry.stamp && now - line->pending_since < holding_seconds)
            return NULL;
    }
    return NULL;
}
