/* A job's value is that of its best weights, or else of its last row. The newest job that has the
 * metric says which way is better, since a spec may give a metric any name. */
#include "daemon/store/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "metrics/metric.h"

/* ?1 is the split, and ?2 the path of the metric in a row. */
#define SELECT_VALUES                                                                              \
    "SELECT number, id, coalesce("                                                                 \
    " (SELECT json_extract(value, ?2) FROM json_each(results, '$.best.metrics') WHERE key = ?1"    \
    " AND finished_at NOT NULL),"                                                                  \
    " (SELECT json_extract(measures, ?2) FROM metrics WHERE job = number AND split = ?1"           \
    " AND step ="                                                                                  \
    " (SELECT json_extract(best, '$.step') FROM metrics WHERE job = number AND split = ?1"         \
    " ORDER BY seq DESC LIMIT 1)),"                                                                \
    " (SELECT json_extract(measures, ?2) FROM metrics WHERE job = number AND split = ?1"           \
    " ORDER BY seq DESC LIMIT 1)) FROM jobs WHERE 1"

struct ranked_job {
    int64_t number;
    char id[JOB_ID_LENGTH + 1];
    double value; /* lower is better; infinity for a job without one */
};

static int compare_jobs(const void *a, const void *b) {
    const struct ranked_job *x = a, *y = b;
    return x->value != y->value ? (x->value > y->value) - (x->value < y->value)
                                : (x->number < y->number) - (x->number > y->number);
}

static enum goal read_goal(struct database *database, const char *id, const char *name) {
    struct job_record record;
    if (!read_job(database, id, &record))
        return GOAL_MIN;
    const enum goal goal = metric_goal_of(json_object_get(record.spec, "metrics"), name);
    job_record_done(&record);
    return goal;
}

bool read_ranked_jobs(struct database *database, const struct job_filter *filter,
                      job_visitor *visit, void *context) {
    const char *name = strchr(filter->sort, '/') + 1;
    char *split = text_new("%.*s", (int)(name - 1 - filter->sort), filter->sort);
    char *path = text_new("$.\"%s\"", name);
    sqlite3_stmt *rows =
        read_filtered(database, SELECT_VALUES, SQL_VALUES(sql_text(split), sql_text(path)), filter);
    struct ranked_job *jobs = NULL;
    size_t count = 0;
    for (double sign = 0; database_next(database, rows); count++) {
        jobs = memory_grow(jobs, count, sizeof *jobs);
        struct ranked_job *job = &jobs[count];
        *job = (struct ranked_job){sqlite3_column_int64(rows, 0), .value = database_real(rows, 2)};
        text_format(job->id, sizeof job->id, "%s", database_text(rows, 1));
        if (sign == 0 && !isnan(job->value))
            sign = read_goal(database, job->id, name) == GOAL_MAX ? -1 : 1;
        job->value = isnan(job->value) ? INFINITY : sign * job->value;
    }
    if (count)
        qsort(jobs, count, sizeof *jobs, compare_jobs);
    const size_t first = size_min((size_t)filter->after, count),
                 end = size_min(first + filter->limit, count);
    struct job_record record;
    for (size_t i = first; i < end; i++)
        if (read_job(database, jobs[i].id, &record))
            visit(context, &record);
    free(jobs);
    free(path);
    free(split);
    return end < count;
}
