/* The line is redrawn in place, with wrapping turned off so that it fits any terminal. */
#include "download_bar.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "output.h"

#define REDRAW_SECONDS 0.1

enum {
    BAR_CELLS = 20
};

void download_bar_start(struct download_bar *bar, uint64_t total_bytes) {
    const char *terminal = getenv("TERM");
    *bar = (struct download_bar){
        .is_shown = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
        .total_bytes = total_bytes,
        .started = clock_monotonic(),
    };
}

/* Empty until there is enough to go by. */
static struct phrase pace(const struct download_bar *bar, double left_bytes) {
    const double seconds = bar->drawn - bar->started, speed = (double)bar->received_bytes / seconds;
    if (seconds < 1 || speed <= 0)
        return (struct phrase){""};
    return phrase_format("%s/s, %s left  ", phrase_bytes(speed).text,
                         phrase_seconds(left_bytes / speed).text);
}

void download_bar_update(struct download_bar *bar, const char *name, uint64_t bytes) {
    const double now = clock_monotonic();
    if (!bar->is_shown || now - bar->drawn < REDRAW_SECONDS)
        return;
    bar->drawn = now;
    const double done = (double)(bar->finished_bytes + bytes), total = (double)bar->total_bytes;
    const double share = done < total ? done / total : 1;
    char cells[BAR_CELLS + 1] = "";
    for (int i = 0; i < BAR_CELLS; i++)
        cells[i] = i + 1 <= share * BAR_CELLS ? '#' : '-';
    const struct phrase line =
        phrase_format("[%s] %3d%% of %s  %s%s", cells, (int)(100 * share), phrase_bytes(total).text,
                      pace(bar, total - done).text, name);
    fprintf(stderr, "\r\033[?7l%s\033[K\033[?7h", phrase_visible(line.text).text);
}

void download_bar_stop(struct download_bar *bar) {
    if (bar->is_shown)
        fputs("\r\033[K", stderr);
    bar->is_shown = false;
}
