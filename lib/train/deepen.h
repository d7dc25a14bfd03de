/* Growing a stack of blocks from one stage to the next. */
#pragma once

#include "params/param.h"
#include "params/tree.h"

/* Where `inherited` has the blocks `stack`/0 to `stack`/n-1 and `params` has more, adds block i
 * modulo n to it as block i. Errors are laid at the key `deepen` of `path`. */
bool deepen(struct tree *inherited, const struct param_list *params, const char *stack,
            const char *path, struct error *error);
