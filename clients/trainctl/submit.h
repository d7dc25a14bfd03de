/* Sending a spec to the daemon. */
#pragma once

#include "command.h"

/* Applies each --set. */
bool submit_apply_settings(const struct invocation *call, json_t *spec, struct error *error);

/* Sets `*response` to a new reference to the resolved spec and its plan. */
bool submit_dry_run(struct invocation *call, const json_t *spec, json_t **response,
                    struct error *error);

/* Makes a dry run and prints it. */
bool submit_show_plan(struct invocation *call, const json_t *spec, struct error *error);

/* Starts the job, sets `call->job`, and prints its id unless the output is JSON. */
bool submit_start(struct invocation *call, const json_t *spec, struct error *error);
