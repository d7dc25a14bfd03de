/* A network's training step. The batch goes through the model in one pass, or in one for each
 * micro-batch, and each worker takes its share of every pass. The gradients go to the optimizer as
 * they are computed. */
#include "base/abandon.h"
#include "base/stop.h"
#include "engine/network/network.h"

void network_enter_pass(struct batch *batch, const struct engine_step *step,
                        const struct partition *partition, size_t pass) {
    const struct slice shard = partition_shard(partition, pass);
    const struct step_rows rows = step->select(step->context, shard);
    batch->feed = rows.feed;
    batch->row_weights = rows.weights;
    batch->first_row = shard.first;
    batch->rows = shard.count;
    batch->shared_rows = partition_pass(partition, pass).count;
}

void network_count_tokens(struct network *network, const struct engine_step *step,
                          struct batch *batch, token_counter *count) {
    const struct partition *partition = &network->plan.partition;
    if (partition_is_whole(partition) || !network->engine.loss->vocabulary)
        return;
    double tokens = 0;
    for (size_t pass = 0; pass < partition->passes && !abandon_is_due(); pass++) {
        network_enter_pass(batch, step, partition, pass);
        tokens += (double)count(network, batch);
    }
    collective_sum(partition->collective, &tokens, 1);
    batch->labels_per_row = (float)tokens / (float)partition->rows;
}

static size_t count_tokens(struct network *network, const struct batch *batch) {
    return model_count_tokens(network->model, batch);
}

/* Returns false if any worker has abandoned a pass. */
static bool run_passes(struct network *network, const struct engine_step *step, struct batch *batch,
                       bool *changed_early) {
    const struct partition *partition = &network->plan.partition;
    for (size_t pass = 0; pass < partition->passes; pass++) {
        network_enter_pass(batch, step, partition, pass);
        frozen_cache_supply(&network->frozen, network->model, batch, step->team);
        const struct batch_result result = model_train(network->model, batch, step->team);
        *changed_early = pass > 0 || result.changed_statistics ||
                         (result.sent_gradients && !optimizer_collects(network->optimizer));
        if (!tally_add(step->tally, &result))
            return false;
        optimizer_end_pass(network->optimizer);
        profile_end_chore(batch->profile, CHORE_METRICS, 1);
    }
    return true;
}

bool network_train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                        struct error *error) {
    struct network *network = network_of(engine);
    struct optimizer *optimizer = network->optimizer;
    struct profile *profile =
        profile_begin_step(model_profile(network->model), team_size(step->team));
    struct batch batch = {
        .loss_weight = optimizer_loss_scale(optimizer) / (float)step->rows,
        .random = step->random,
        .sink = optimizer_begin(optimizer, step->index),
        .collective = network->plan.partition.collective,
        .profile = profile,
    };
    size_t tiles = step->draw(step->context);

    struct abandon_scope scope;
    abandon_scope_begin(&scope, step->stop);
    network_count_tokens(network, step, &batch, count_tokens);
    profile_end_chore(profile, CHORE_DRAW, tiles);
    bool whole = run_passes(network, step, &batch, changed_early);
    if (!abandon_scope_end(&scope) || !whole)
        return fail_stopped(error);
    optimizer_end(optimizer, step->team);
    weight_average_update(&network->average, step->index, step->team);
    profile_end_chore(profile, CHORE_UPDATE, optimizer_end_tiles(optimizer));
    return true;
}
