/* Posting a signed message to the operator's URL. It is the only connection that the daemon makes.
 */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

struct webhook;

/* Blocks, and must be called before other threads use libcurl. `secret_file` may be NULL. */
struct webhook *webhook_open(const char *url, const char *secret_file, struct error *error);
void webhook_close(struct webhook *webhook);

/* Succeeds if the receiver answers with a status from 200 to 299 in time. It blocks, and gives up
 * soon after `*stop` becomes true. No message has the URL, which may hold a secret. */
bool webhook_post(struct webhook *webhook, const char *body, const atomic_bool *stop,
                  struct error *error);
