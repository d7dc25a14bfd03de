"""Each optimizer and loss beside optax's, from the fixture that make_optimizers.py writes."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.files import final_weights, metadata, save_npy
from support.harness import REPOSITORY

FIXTURE = REPOSITORY / "tests" / "fixtures" / "optimizers.safetensors"
CASES = metadata(FIXTURE)


@pytest.mark.parametrize("name", sorted(CASES))
def test_twenty_updates_match_optax(shared_daemon, name):
    daemon, tensors, case = shared_daemon, load_file(FIXTURE), json.loads(CASES[name])
    shutil.copy(FIXTURE, daemon.data_root)
    source = save_npy(daemon, name, tensors["inputs"], tensors[case.pop("labels")])
    layers = [{"type": "dense", "name": n, "units": units} for n, units in (("a", 4), ("b", 3))]
    job = daemon.run(
        case
        | {
            "data": {"batch_size": 5, "shuffle": False, "train": source},
            "model": {"layers": layers},
            "trainer": {
                "train_epochs": 1,
                "steps_per_loop": 1,
                "init_from": {"path": FIXTURE.name},
            },
        }
    )
    losses = [row["values"]["loss"] for row in daemon.metrics(job)]
    np.testing.assert_allclose(losses, tensors[f"{name}/losses"], rtol=0, atol=1e-5)
    for param, values in final_weights(daemon, job).items():
        np.testing.assert_allclose(values, tensors[f"{name}/{param}"], rtol=0, atol=1e-5)
