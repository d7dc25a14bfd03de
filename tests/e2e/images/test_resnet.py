"""The ResNet example on Fashion-MNIST, which Debian's dataset-fashion-mnist installs."""

import pytest

from support.files import DATASETS, bits, example, final_weights, real_data
from support.harness import patched


@pytest.fixture
def daemon(start_daemon):
    if not (DATASETS / "fashion-mnist").is_dir():
        pytest.skip("dataset-fashion-mnist is not installed")
    return start_daemon(data_roots=[DATASETS])


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "mixed_float16"])
def test_a_short_run_learns(daemon, precision):
    trainer = {"train_epochs": None, "train_steps": 120, "eval_batches": 20, "precision": precision}
    job = daemon.run(patched(example("resnet"), {"trainer": trainer}))
    assert job["metrics"]["val"]["accuracy"] > 0.8


@pytest.mark.slow
def test_its_frozen_body_serves_for_digits(start_daemon):
    daemon = start_daemon(data_roots=[DATASETS, real_data("mnist")])
    short = {"trainer": {"train_epochs": None, "train_steps": 120, "eval_batches": 20}}
    base, tuned = (daemon.run(patched(example(name), short)) for name in ("resnet", "fine-tune"))
    assert tuned["metrics"]["val"]["accuracy"] > 0.9
    before, after = bits(final_weights(daemon, base)), bits(final_weights(daemon, tuned))
    assert {name for name in after if after[name] != before.get(name)} == {
        "digits/kernel",
        "digits/bias",
    }


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_example_reaches_92_percent(daemon):
    job = daemon.run(example("resnet"), timeout=840)
    assert job["metrics"]["val"]["examples"] == 10000
    assert job["metrics"]["val"]["accuracy"] >= 0.92
