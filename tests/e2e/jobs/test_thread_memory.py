"""A plan counts working memory only for the threads that can work."""

import pytest

from support.files import bits, final_weights
from support.harness import tiny_spec

CONV = {"type": "conv2d", "filters": 32, "kernel": 3, "activation": "relu"}
FLATTEN, HEAD = {"type": "flatten"}, {"type": "dense", "units": 3}
MODELS = {
    "one image, and a head with many tiles": ([128, 128, 3], [CONV, CONV, FLATTEN, HEAD]),
    "a wide layer with one tile": ([16], [{"type": "dense", "units": 500_000}, HEAD]),
}


@pytest.mark.parametrize("kind", MODELS)
def test_idle_threads_take_no_memory(start_daemon, kind):
    shape, layers = MODELS[kind]
    source = {"examples": 2, "shape": shape}
    spec = tiny_spec(
        data={"batch_size": 1, "train": source, "eval": source},
        model={"layers": layers},
        optimizer={"learning_rate": 1e-6},
        trainer={"train_steps": 2},
    )
    daemon = start_daemon(threads=64)
    alone = spec | {"threads": 1}
    least, most = (daemon.dry_run(each)["plan"]["memory_bytes"] for each in (alone, spec))
    assert least <= most <= least + 63 * 200_000  # the scratch of a matrix product for each
    weights = [bits(final_weights(daemon, daemon.run(each))) for each in (alone, spec)]
    assert weights[0] == weights[1]
