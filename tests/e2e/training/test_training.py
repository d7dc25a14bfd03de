"""What a job computes and what it leaves in its model directory."""

import json

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss

from support.files import (
    bits,
    final_weights,
    metadata,
    names_in,
    save_idx,
    save_npy,
    scalars,
    step_file,
    weights,
)
from support.harness import patched, tiny_spec


def softmax(logits):
    exps = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exps / exps.sum(axis=1, keepdims=True)


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    inputs = random.standard_normal((rows, 16), np.float32)
    return inputs, inputs[:, :3].argmax(axis=1)


def with_data(spec, **sources):
    return spec | {"data": {"batch_size": 8, **sources}}


def test_the_model_directory_is_read_by_safetensors_and_tensorboard(shared_daemon):
    daemon = shared_daemon
    job = daemon.run(tiny_spec(optimizer={"momentum": 0.9}))
    folder = daemon.model_dir(job)
    assert names_in(folder / "checkpoints") == [step_file(50), step_file(100)]
    assert json.loads((folder / "experiment.json").read_text()) == job["spec"]
    assert (folder / "marker.txt").exists()

    last = folder / "checkpoints" / step_file(100)
    shapes = {name: tensor.shape for name, tensor in weights(last).items()}
    assert shapes == {"dense_0/kernel": (16, 3), "dense_0/bias": (3,)}
    assert bits(weights(last)) == bits(final_weights(daemon, job))
    assert json.loads(metadata(last)["spec"]) == job["spec"]

    for split in "train", "val":
        rows, charts = daemon.metrics(job, split=split), scalars(folder / "logs" / split)
        assert set(charts) == set(rows[0]["values"])
        for name, points in charts.items():
            assert points == {row["step"]: np.float32(row["values"][name]) for row in rows}


def test_evaluation_counts_every_example_once_at_any_batch_size(shared_daemon):
    daemon = shared_daemon
    inputs, labels = table(1003)
    source = save_npy(daemon, "odd", inputs, labels)
    layers = [
        {"type": "dense", "name": "a", "units": 2100, "activation": "relu"},
        {"type": "dense", "name": "b", "units": 3},
    ]
    spec = tiny_spec(model={"layers": layers}, optimizer={"learning_rate": 0.002})
    job = daemon.run(with_data(spec, train=source, eval=source))

    w = {name: tensor.astype(np.float64) for name, tensor in final_weights(daemon, job).items()}
    logits = np.maximum(inputs @ w["a/kernel"] + w["a/bias"], 0) @ w["b/kernel"] + w["b/bias"]
    expected = {
        "examples": 1003,
        "loss": pytest.approx(log_loss(labels, softmax(logits)), abs=5e-6),
        "accuracy": pytest.approx(accuracy_score(labels, logits.argmax(axis=1)), abs=5e-6),
    }
    for batch_size in 1, 64, 2048:
        spec = {"mode": "eval", "model_dir": job["model_dir"], "data": {"batch_size": batch_size}}
        assert daemon.run(spec)["metrics"] == {"val": expected}


def test_updates_follow_the_formula_through_batches_that_span_passes(shared_daemon):
    daemon = shared_daemon
    inputs, labels = table(21)
    spec = with_data(tiny_spec(), train=save_npy(daemon, "passes", inputs, labels), shuffle=False)
    spec = patched(spec, {"optimizer": {"momentum": 0.5}, "trainer": {"train_steps": 9}})
    start = daemon.run(patched(spec, {"optimizer": {"learning_rate": 0}}))

    kernel, velocity = final_weights(daemon, start)["dense_0/kernel"], 0
    kernel = np.vstack([kernel, np.zeros(3)])
    for step in range(9):
        rows = np.arange(8 * step, 8 * step + 8) % 21
        x = np.hstack([inputs[rows], np.ones((8, 1))])
        velocity = 0.5 * velocity + x.T @ (softmax(x @ kernel) - np.eye(3)[labels[rows]]) / 8
        kernel = kernel - 0.1 * velocity
    trained = final_weights(daemon, daemon.run(spec))
    np.testing.assert_allclose(trained["dense_0/kernel"], kernel[:-1], atol=1e-6)
    np.testing.assert_allclose(trained["dense_0/bias"], kernel[-1], atol=1e-6)


def test_the_same_images_give_the_same_weights_in_every_format(shared_daemon):
    daemon = shared_daemon
    random = np.random.default_rng(1)
    images, labels = random.integers(256, size=(40, 6, 5), dtype=np.uint8), np.arange(40) % 3
    sources = [
        save_idx(daemon, "plain", images, labels),
        save_idx(daemon, "packed", images, labels, compress=True),
        save_npy(daemon, "bytes", images, labels),
        save_npy(daemon, "channel", np.asfortranarray(images[..., None]), labels.astype(">f8")),
    ]
    layers = [
        {"type": "conv2d", "filters": 2, "kernel": 3},
        {"type": "flatten"},
        {"type": "dense", "units": 3},
    ]
    spec = tiny_spec(model={"layers": layers})
    results = [bits(final_weights(daemon, daemon.run(with_data(spec, train=s)))) for s in sources]
    assert all(result == results[0] for result in results)


def test_named_eval_sets_and_a_held_out_fraction(shared_daemon):
    daemon = shared_daemon
    inputs, labels = table(200)
    evals = {"held": {"fraction": 0.25}, "wrong": save_npy(daemon, "w", inputs, (labels + 1) % 3)}
    spec = with_data(tiny_spec(), train=save_npy(daemon, "r", inputs, labels), evals=evals)
    assert daemon.dry_run(spec)["plan"]["data"]["train"]["examples"] == 150

    job = daemon.run(spec)
    assert job["metrics"]["val_held"]["examples"] == 50
    assert (
        job["metrics"]["val_held"]["accuracy"] > 0.8 > 0.2 > job["metrics"]["val_wrong"]["accuracy"]
    )
    assert job["best"]["metric"] == "val_held/loss"
    assert set(scalars(daemon.model_dir(job) / "logs" / "val_wrong")["loss"]) == {50, 100}
    again = daemon.run({"mode": "eval", "model_dir": job["model_dir"]})
    assert again["metrics"] == {split: job["metrics"][split] for split in ("val_held", "val_wrong")}


def test_train_mode_saves_and_does_not_evaluate(shared_daemon):
    job = shared_daemon.run(tiny_spec(mode="train"))
    assert set(job["metrics"]) == {"train"}
    assert [row["step"] for row in shared_daemon.checkpoints(job)] == [50, 100]


def test_eval_without_a_checkpoint_scores_the_first_weights_and_warns(shared_daemon):
    daemon = shared_daemon
    job = daemon.run(tiny_spec(mode="eval", model_dir="nothing-here"))
    assert "no checkpoint" in json.dumps(job["warnings"])
    untrained = daemon.run(tiny_spec(optimizer={"learning_rate": 0}))
    assert job["metrics"]["val"] == untrained["metrics"]["val"]


def test_retention_keeps_the_newest_and_the_permanent(shared_daemon):
    trainer = {"checkpoint_every_steps": 10, "keep_last": 2, "keep_every_steps": 30}
    job = shared_daemon.run(tiny_spec(trainer=trainer))
    kept = [(row["step"], row["permanent"]) for row in shared_daemon.checkpoints(job)]
    assert kept == [(30, True), (60, True), (90, True), (100, False)]


def test_the_resolved_spec_can_be_submitted_again(shared_daemon):
    daemon = shared_daemon
    first = daemon.run(tiny_spec(data={"batch_size": 7}))
    second = daemon.run(first["spec"])
    assert second["spec"] == first["spec"]
    assert bits(final_weights(daemon, second)) == bits(final_weights(daemon, first))
    other = daemon.run(first["spec"] | {"seed": 1})
    assert bits(final_weights(daemon, other)) != bits(final_weights(daemon, first))


@pytest.mark.parametrize("checkpoint_every", [1, 50])
def test_a_job_that_diverges_fails_and_saves_nothing_of_it(shared_daemon, checkpoint_every):
    daemon = shared_daemon
    layers = [{"type": "dense", "units": 8}, {"type": "dense", "units": 3}]
    spec = tiny_spec(
        model={"layers": layers},
        optimizer={"learning_rate": 1e12},
        trainer={"checkpoint_every_steps": checkpoint_every},
    )
    job = daemon.run(spec, "failed")
    assert job["reason"] == job["error"]["code"] == "diverged"
    assert not (daemon.model_dir(job) / "marker.txt").exists()
    for path in daemon.model_dir(job).rglob("*.safetensors"):
        assert all(np.isfinite(tensor).all() for tensor in weights(path).values())
    daemon.run(tiny_spec())
