"""Gradient accumulation, against the same batches in a single pass."""

import numpy as np
import pytest

from support.files import bits, final_weights, history
from support.harness import patched, tiny_spec
from support.uneven import masked_tokens, weighted_clicks

SOURCE = {"format": "synthetic", "examples": 200, "shape": [8, 8, 2], "classes": 4}
LAYERS = [
    {"type": "conv2d", "filters": 8, "kernel": 3, "activation": "tanh"},
    {"type": "flatten"},
    {"type": "dropout", "rate": 0.3},
    {"type": "dense", "units": 300, "activation": "tanh"},
    {"type": "dense", "units": 4},
]
CNN = {
    "data": {"batch_size": 23, "train": SOURCE, "eval": SOURCE | {"examples": 50}},
    "model": {"layers": LAYERS},
    "optimizer": {"type": "sgd", "learning_rate": 0.02, "momentum": 0.9},
    "trainer": {"train_steps": 8, "steps_per_loop": 4, "eval_batches": 2},
}


def compare(daemon, spec, passes, tolerance=2e-6):
    single = daemon.run(spec)
    cut = daemon.run(patched(spec, {"trainer": {"micro_batches": passes}}))
    got = final_weights(daemon, cut)
    for name, wanted in final_weights(daemon, single).items():
        np.testing.assert_allclose(got[name], wanted, atol=tolerance, rtol=0, err_msg=name)
    for ours, theirs in zip(history(daemon, cut), history(daemon, single), strict=True):
        assert ours[:2] == theirs[:2]
        assert ours[2]["loss"] == pytest.approx(theirs[2]["loss"], abs=5 * tolerance)
        assert ours[2].get("examples") == theirs[2].get("examples")


@pytest.mark.parametrize(
    ("passes", "patch"),
    [
        (2, {}),
        (23, {}),
        (5, {"optimizer": {"clip_norm": 0.3}}),
        (4, {"data": {"augment": {"flip": True, "pad": 2, "mixup": 0.8}}}),
    ],
)
def test_passes_make_the_update_of_the_whole_batch(shared_daemon, passes, patch):
    compare(shared_daemon, patched(CNN, patch), passes)


def test_passes_share_one_loss_scale(shared_daemon):
    """Half precision turns a last bit of float32 into one part in 2,000 now and then."""
    compare(shared_daemon, patched(CNN, {"trainer": {"precision": "mixed_float16"}}), 3, 1e-4)


@pytest.mark.parametrize("sparse", [True, False])
def test_embeddings_and_row_weights(shared_daemon, sparse):
    spec = weighted_clicks(shared_daemon, sparse=sparse, batch_size=30)
    spec["trainer"] = {"train_steps": 8}
    compare(shared_daemon, spec, 4)
    compare(shared_daemon, patched(spec, {"optimizer": {"clip_norm": 0.1}}), 7)


def test_tokens_count_alike_however_the_passes_share_them(shared_daemon):
    source, model = masked_tokens(shared_daemon)
    compare(shared_daemon, CNN | {"data": {"batch_size": 13, "train": source}, "model": model}, 5)


def test_the_bits_do_not_depend_on_the_threads(shared_daemon):
    spec = patched(CNN, {"data": {"batch_size": 150}, "trainer": {"micro_batches": 2}})
    one, two = (shared_daemon.run(spec | {"threads": count}) for count in (1, 2))
    assert bits(final_weights(shared_daemon, one)) == bits(final_weights(shared_daemon, two))


def test_passes_shrink_the_planned_memory(shared_daemon):
    spec = patched(CNN, {"data": {"batch_size": 8192}})
    whole, cut = (
        shared_daemon.dry_run(patched(spec, {"trainer": {"micro_batches": passes}}))["plan"]
        for passes in (1, 8)
    )
    assert cut["memory_bytes"] < whole["memory_bytes"] / 3


def test_passes_that_are_too_small_are_refused(shared_daemon):
    error = shared_daemon.refuse(tiny_spec(trainer={"micro_batches": 9}))
    assert error["param"] == "trainer.micro_batches"
    assert "batch_size is only 8" in error["message"]
    model = {"layers": [{"type": "batch_norm"}, {"type": "dense", "units": 3}]}
    error = shared_daemon.refuse(tiny_spec(trainer={"micro_batches": 5}, model=model))
    assert error["param"] == "trainer.micro_batches"
    assert "a single value for each channel" in error["message"]
