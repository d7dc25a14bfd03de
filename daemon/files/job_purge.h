/* Removing the files that a done job has written. It blocks. */
#pragma once

#include "daemon/files/roots.h"
#include "daemon/jobs/record.h"

/* For a sweep, those of all its trials. After a failure it can be called again. */
bool job_purge(const struct job_record *record, const struct roots *roots, struct error *error);
