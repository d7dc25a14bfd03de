"""The preset `mlp`, and the parts that it brings: knots, their layer, and the weight average."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from support.files import bits, final_weights, step_file, weights
from support.forests import TARGETS, assert_onnx_agrees, customer_spec
from support.harness import patched, tiny_spec
from support.tables import table_spec


@pytest.mark.parametrize("target", TARGETS)
def test_onnx_runtime_agrees_with_predict(shared_daemon, target):
    model, trainer = {"preset": "mlp", "hidden": [16]}, {"train_steps": 40}
    job = shared_daemon.run(customer_spec(shared_daemon, target, model, trainer=trainer))
    assert_onnx_agrees(shared_daemon, job)


def test_a_number_is_cut_at_its_quantiles_into_linear_segments(shared_daemon):
    """With the values 0 to 96 the knots are the even ones, and four segments take every twelfth.
    What a dense layer reads is the model's embedding."""
    rows = [{"x": x, "y": x * x + 0.5} for x in range(97)]
    spec = table_spec(shared_daemon, "ramp.csv", rows, "y", numbers="knots", evals={})
    spec["data"]["columns"] = {"x": "numeric"}
    layers = [{"type": "piecewise_linear", "bins": 4}, {"type": "dense", "units": 1}]
    job = shared_daemon.run(spec | {"model": {"layers": layers}, "trainer": {"train_steps": 1}})
    x = np.array([-5, 0, 7, 24, 30.5, 48, 71, 96, 500])
    asked = {"rows": [{"x": value} for value in x.tolist()]}
    actual = [each["embedding"] for each in shared_daemon.predict(job, asked, output="embedding")]

    def scaled(values):
        z = (values - 48) / (48 / 1.349)
        return z / np.sqrt(1 + (z / 4) ** 2)

    knots = scaled(np.array([0, 24, 48, 72, 96]))
    expected = np.clip((scaled(x)[:, None] - knots[:-1]) / np.diff(knots), 0, 1) - 0.5
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_segments_need_knots(shared_daemon):
    layers = [{"type": "piecewise_linear"}, {"type": "dense", "units": 3}]
    error = shared_daemon.refuse(tiny_spec(model={"layers": layers}))
    assert (error["param"], "knots" in error["hint"]) == ("model.layers[0].inputs", True)


def test_the_average_follows_its_formula_and_leaves_the_updates_alone(shared_daemon):
    steps, decay = 15, 0.5
    trainer = {"train_steps": steps, "checkpoint_every_steps": 1, "keep_last": steps}
    plain = shared_daemon.run(tiny_spec(trainer=trainer))
    spec = tiny_spec(trainer=trainer | {"eval_every_steps": 4}, optimizer={"average": decay})
    averaged = shared_daemon.run(spec)
    expected = {}
    for index in range(steps):
        updated = weights(shared_daemon.model_dir(plain) / "checkpoints" / step_file(index + 1))
        kept = min(decay, index / (index + 9))
        expected = {k: kept * expected.get(k, 0) + (1 - kept) * v for k, v in updated.items()}
    stored = load_file(shared_daemon.model_dir(averaged) / "checkpoints" / step_file(steps))
    for name, values in final_weights(shared_daemon, averaged).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-6)
        assert stored[f"updated/{name}"].tobytes() == updated[name].tobytes()

    scored = shared_daemon.run({"mode": "eval", "model_dir": averaged["model_dir"]})
    assert scored["metrics"]["val"] == averaged["metrics"]["val"] != plain["metrics"]["val"]
    shared_daemon.run(patched(spec, {"model_dir": "halved", "trainer": {"train_steps": 7}}))
    resumed = shared_daemon.run(spec | {"model_dir": "halved", "if_exists": "resume"})
    assert bits(final_weights(shared_daemon, resumed)) == bits(
        final_weights(shared_daemon, averaged)
    )
