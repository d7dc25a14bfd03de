/* xxHash, for those who hash megabytes. Where the library has them, XXH3's functions become the
 * ones that use the processor's widest vectors. The values are the same. */
#pragma once

#include <xxhash.h>

#ifdef TRAIND_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#endif
