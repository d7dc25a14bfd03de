/* Mixed precision for the layers' outputs and their gradients. */
#pragma once

#include "base/precision.h"

struct program;

/* Rewrites a program that is not yet planned, so that those values are rounded to 16 bits when they
 * are written and cross barriers in 16 bits. The batch's fields and what the caller reads stay as
 * they are. */
void precision_apply(struct program *program, enum precision precision);
