"""The MNIST example, with a continuous evaluator after it and beside it."""

import pytest

from support.files import example, real_data
from support.harness import patched

pytestmark = pytest.mark.slow

EVALUATOR = {"mode": "continuous_eval", "model_dir": "mnist"}


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(data_roots=[real_data("mnist")])


def test_the_example_learns_and_an_evaluator_agrees(daemon):
    job = daemon.run(example("mnist"))
    assert job["metrics"]["train"]["accuracy"] > 0.95
    assert job["metrics"]["val"]["accuracy"] > 0.95
    assert job["metrics"]["val"]["examples"] == 1600

    evaluator = daemon.run(EVALUATOR)
    assert evaluator["metrics"]["val"] == job["metrics"]["val"]
    assert [row["step"] for row in daemon.metrics(evaluator)] == [600, 700, 800, 900, 1000]


def test_an_evaluator_started_first_scores_every_checkpoint_once(daemon):
    evaluator = daemon.submit(EVALUATOR)
    job = daemon.run(patched(example("mnist"), {"trainer": {"keep_last": 10}}))
    rows = daemon.metrics(daemon.wait(evaluator))
    assert [row["step"] for row in rows] == list(range(100, 1001, 100))
    assert [row["values"] for row in rows] == [
        row["values"] for row in daemon.metrics(job, split="val")
    ]
