/* Owned by the job's thread. */
#include "train/samples.h"

#include "base/abandon.h"
#include "base/stop.h"

bool samples_plan(struct eval_samples *samples, const struct samples_spec *spec,
                  struct engine *engine, const struct prompt_codec *codec, size_t threads,
                  struct error *error) {
    const json_t *prompts = spec->prompts ? spec->prompts : spec->conversations;
    if (!prompts)
        return true;
    if (!codec || codec->mask != NO_ID || codec->vocabulary > engine->loss->vocabulary)
        return fail_key(error, "trainer", "samples", "is for a model that predicts the next token");
    const struct generating_model model = {codec, shape_size(&engine->fields[FIELD_INPUTS].shape),
                                           engine->loss->vocabulary};
    if (!generation_read(&samples->generation, &spec->settings, &model, prompts, !spec->prompts,
                         "trainer.samples", error))
        return false;
    const struct decoder_size size = generation_decoder_size(&samples->generation, threads);
    samples->decoder = engine->type->new_decoder ? engine->type->new_decoder(engine, &size) : NULL;
    return samples->decoder ||
           fail_key(error, "trainer", "samples",
                    "needs a model on the CPU in which only causal attention mixes the positions");
}

size_t samples_memory_bytes(const struct eval_samples *samples) {
    return samples->decoder ? generation_memory_bytes(&samples->generation, samples->decoder) : 0;
}

bool samples_start(struct eval_samples *samples, struct error *error) {
    return !samples->decoder ||
           arena_init(&samples->memory, samples_memory_bytes(samples), "the samples", error);
}

void samples_done(struct eval_samples *samples) {
    if (samples->decoder)
        samples->decoder->destroy(samples->decoder);
    generation_done(&samples->generation);
    arena_done(&samples->memory);
    json_decref(samples->latest);
    *samples = (struct eval_samples){0};
}

bool samples_take(struct eval_samples *samples, const struct exec_context *exec,
                  struct error *error) {
    if (!samples->decoder)
        return true;
    const atomic_bool *stop = &exec->control->stop;
    const struct generation_means means = {samples->decoder, samples->memory.base, exec->team,
                                           stop};
    json_decref(samples->latest);
    samples->latest = json_array();
    struct abandon_scope scope;
    abandon_scope_begin(&scope, stop);
    while (json_array_size(samples->latest) < samples->generation.count)
        generation_run(samples->latest, &samples->generation, &means);
    const bool whole = check_scope_end(&scope, error) && check_stop(stop, error);
    return collective_agree(exec->collective, whole, error);
}
