#include "spec/presets/portfolio.h"

json_t *portfolio_for(const struct draft *draft, enum effort effort, size_t folds) {
    (void)draft, (void)effort, (void)folds;
    return json_pack("[{s:s, s:i, s:{s:{}}}]", "name", "trees", "steps", 2000, "model", "trees");
}
