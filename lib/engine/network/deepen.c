/* Growing a stack of blocks from one stage to the next, as in progressive stacking. Where the stage
 * before had n blocks, each new block i starts as a copy of block i modulo n, which already works
 * at a similar depth. */
#include <ctype.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "engine/network/network.h"

bool network_deepen(const struct engine *engine, struct tree *inherited, const char *stack,
                    const char *path, struct error *error) {
    const struct param_list *params = &network_of(engine)->graph->params;
    size_t trained = 0, copied = 0;
    while (tree_get(inherited, path_format("%s/%zu", stack, trained).text))
        trained++;
    if (trained == 0) {
        error_set_key(error, path, "deepen", "the stage before has no stack named \"%s\"", stack);
        return fail_hint(error, "name a repeat layer; that of a preset is \"blocks\"");
    }
    for (size_t i = 0; i < params->count; i++) {
        const struct param *param = params->items[i];
        const char *number = text_after(param->name, path_format("%s/", stack).text);
        char *rest = NULL;
        size_t block = number && isdigit((unsigned char)*number) ? strtoul(number, &rest, 10) : 0;
        if (block < trained)
            continue;
        const struct tree *original =
            tree_get(inherited, path_format("%s/%zu%s", stack, block % trained, rest).text);
        if (!original || original->kind != TREE_LEAF ||
            !shape_equal(&original->tensor.shape, &param->shape))
            return fail_key(error, path, "deepen",
                            "no trained block has a parameter like %s, of shape %s", param->name,
                            shape_text(&param->shape).text);
        struct tensor copy = original->tensor;
        copy.name = param->name;
        if (!tree_put(inherited, &copy, TREE_RECORD, error))
            return fail_at(error, path, "deepen");
        copied++;
    }
    return copied > 0 ||
           fail_key(error, path, "deepen", "\"%s\" has no more blocks than the %zu that it had",
                    stack, trained);
}
