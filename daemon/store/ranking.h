/* Jobs in the order of a metric, for the list of jobs. */
#pragma once

#include "daemon/store/read.h"

/* As read_jobs, for a filter whose `sort` is a metric such as "val/auc". Its `after` is then the
 * number of jobs to pass over. */
bool read_ranked_jobs(struct database *database, const struct job_filter *filter,
                      job_visitor *visit, void *context);
