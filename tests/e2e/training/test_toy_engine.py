"""The trainer, checkpoints, evaluation and prediction with an engine that is no network.

traind-toy is the daemon with the boosted stumps of tests/toy/stumps.c among its engines.
"""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.files import bits, final_weights, history, metadata, save_npy, step_file, weights
from support.harness import Daemon, patched, tiny_spec, until

SHRINKAGE = 0.25
STEPS = 30


@dataclass
class Examples:
    inputs: np.ndarray
    labels: np.ndarray


def make_examples(count, seed, noise=0.3):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 4))
    y = np.sin(2 * x[:, 0]) + (x[:, 1] > 0.5) - x[:, 2] / 2 + noise * random.normal(size=count)
    return Examples(x.astype(np.float32), y.astype(np.float32))


# Neither is a whole number of batches.
TRAIN, VAL = make_examples(301, seed=1), make_examples(101, seed=2)


def squared_error(outputs, labels):
    """The loss of each example, and its gradient."""
    return (outputs - labels) ** 2, 2 * (outputs - labels)


def logistic_loss(outputs, labels):
    return np.logaddexp(0, outputs) - labels * outputs, 1 / (1 + np.exp(-outputs)) - labels


def outputs_of(stumps, inputs, count=None):
    """The sum of the first `count` stumps."""
    above = inputs[:, stumps["features"]] >= stumps["thresholds"]
    return np.where(above, stumps["leaves"][:, 1], stumps["leaves"][:, 0])[:, :count].sum(axis=1)


def mean_loss(stumps, examples, count=None, loss=squared_error):
    return loss(outputs_of(stumps, examples.inputs, count), examples.labels)[0].mean()


def boost(examples, steps, loss=squared_error, row_weights=None):
    """Each round tries every stump, and keeps the one nearest to the negative gradients."""
    x = examples.inputs
    row_weights = np.ones(len(x)) if row_weights is None else row_weights
    splits = [
        (feature, threshold)
        for feature, column in enumerate(x.T.astype(float))
        for threshold in np.linspace(column.min(), column.max(), 17)[1:-1].astype(np.float32)
    ]
    outputs, chosen = np.zeros(len(x)), []
    for _ in range(steps):
        targets, fits = -loss(outputs, examples.labels)[1], []
        for feature, threshold in splits:
            side = (x[:, feature] >= threshold).astype(int)
            means = np.bincount(side, row_weights * targets) / np.bincount(side, row_weights)
            miss = row_weights @ (targets - means[side]) ** 2
            fits.append((miss, feature, threshold, SHRINKAGE * means, side))
        _, feature, threshold, leaves, side = min(fits, key=lambda fit: fit[0])
        outputs += leaves[side]
        chosen.append((feature, threshold, leaves))
    columns = map(np.array, zip(*chosen, strict=True))
    return dict(zip(("features", "thresholds", "leaves"), columns, strict=True))


def assert_stumps(actual, expected):
    assert actual.keys() == expected.keys()
    assert actual["features"].dtype == np.int32
    assert actual["features"].tolist() == expected["features"].tolist()
    for name in ("thresholds", "leaves"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-5, atol=1e-6)


def stumps_spec(daemon, train=TRAIN, **patch):
    spec = {
        "data": {
            "train": save_npy(daemon, f"train-{len(train.labels)}", train.inputs, train.labels),
            "eval": save_npy(daemon, "val", VAL.inputs, VAL.labels),
        },
        "model": {"stumps": {"shrinkage": SHRINKAGE}},
        "loss": "mse",
        "trainer": {"train_steps": STEPS, "eval_every_steps": 10},
    }
    return patched(spec, patch)


def network_spec(daemon, **patch):
    model = {"stumps": None, "layers": [{"type": "dense", "units": 1}]}
    return stumps_spec(daemon, model=model, **patch)


def losses(daemon, job, split):
    return {row["step"]: row["values"]["loss"] for row in daemon.metrics(job, split=split)}


@pytest.fixture(scope="module")
def toy(new_shared_folder):
    daemon = Daemon(new_shared_folder(), program="traind-toy").start()
    yield daemon
    daemon.stop()


@pytest.fixture(scope="module")
def trained(toy):
    return toy.run(stumps_spec(toy))


@pytest.fixture(scope="module")
def expected():
    return boost(TRAIN, STEPS)


def test_weights_and_losses_on_arrays(toy, trained, expected):
    assert_stumps(final_weights(toy, trained), expected)
    # A step is an epoch, and its training loss is from before its update.
    assert losses(toy, trained, "train") == pytest.approx(
        {step + 1: mean_loss(expected, TRAIN, step) for step in range(STEPS)}, rel=1e-5
    )
    assert losses(toy, trained, "val") == pytest.approx(
        {step: mean_loss(expected, VAL, step) for step in (10, 20, 30)}, rel=1e-5
    )
    assert "learning_rate" not in toy.metrics(trained, split="train")[0]["values"]
    assert "optimizer" not in trained["spec"]
    assert trained["spec"]["model"] == {"stumps": {"shrinkage": SHRINKAGE, "max_count": 1000}}


def test_the_weights_grow_from_checkpoint_to_checkpoint(toy, trained, expected):
    for step in (10, 20, 30):
        stored = weights(toy.model_dir(trained) / "checkpoints" / step_file(step))
        assert_stumps(stored, {name: values[:step] for name, values in expected.items()})


def test_predictions(toy, trained, expected):
    for step in (10, 30):
        predictions = toy.predict(trained, {"inputs": VAL.inputs.tolist()}, checkpoint=step)
        values = np.ravel([prediction["value"] for prediction in predictions])
        np.testing.assert_allclose(values, outputs_of(expected, VAL.inputs, step), atol=1e-5)


def test_it_exports_safetensors_and_refuses_onnx(toy, trained, expected, tmp_path):
    (tmp_path / "export").write_bytes(toy.export(trained, checkpoint=STEPS))
    assert_stumps(weights(tmp_path / "export"), expected)
    error = toy.get(toy.path(trained, "export"), format="onnx").error(422)
    assert "a model of stumps has no form in ONNX" in error["message"]


def test_a_table_with_two_classes_and_row_weights(toy):
    row_weights = np.random.default_rng(3).integers(1, 5, len(TRAIN.labels))

    def upload(name, examples, weight_column):
        answers = np.where(examples.labels > 0, "yes", "no")
        rows = zip(*examples.inputs.T.tolist(), weight_column, answers, strict=True)
        text = "a,b,c,d,weight,answer\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
        return {"path": toy.upload(name, text)}

    data = {
        "train": upload("train.csv", TRAIN, row_weights),
        "eval": upload("val.csv", VAL, [1] * len(VAL.labels)),
        "target": "answer",
        "weight_column": "weight",
    }
    trainer = {"train_steps": STEPS, "eval_every_steps": STEPS}
    job = toy.run({"data": data, "model": {"stumps": {"shrinkage": SHRINKAGE}}, "trainer": trainer})
    assert (job["spec"]["loss"], job["spec"].get("optimizer")) == ("sigmoid_cross_entropy", None)

    stored = metadata(toy.model_dir(job) / "exports/model.safetensors")
    features = json.loads(stored["preprocessing"])["table"]["features"]
    center, spread, limit = (
        [each[key] for each in features] for key in ("center", "spread", "limit")
    )

    def encode(examples):
        z = (examples.inputs - np.array(center)) / spread
        return Examples((z / np.sqrt(1 + (z / limit) ** 2)).astype(np.float32), examples.labels > 0)

    expected = boost(encode(TRAIN), STEPS, logistic_loss, row_weights)
    assert_stumps(final_weights(toy, job), expected)
    logits = outputs_of(expected, encode(VAL).inputs)
    [row] = toy.metrics(job, split="val")
    assert row["values"]["loss"] == pytest.approx(
        mean_loss(expected, encode(VAL), loss=logistic_loss), rel=1e-5
    )
    assert row["values"]["accuracy"] == pytest.approx(np.mean((logits > 0) == (VAL.labels > 0)))

    rows = [dict(zip("abcd", inputs, strict=True)) for inputs in VAL.inputs.tolist()]
    chances = [each["probabilities"]["yes"] for each in toy.predict(job, {"rows": rows})]
    np.testing.assert_allclose(chances, 1 / (1 + np.exp(-logits)), atol=1e-5)


@pytest.mark.parametrize("patch", [{"threads": 1}, {"threads": 2}, {"data": {"batch_size": 7}}])
def test_threads_and_batch_size_change_no_bit(toy, trained, patch):
    job = toy.run(stumps_spec(toy, **patch))
    assert bits(final_weights(toy, job)) == bits(final_weights(toy, trained))


def test_a_killed_run_resumes_to_the_same_bits(start_daemon):
    """The run is far too long to end, so the kill is sure to come in the middle of it."""
    daemon = start_daemon(program="traind-toy")
    trainer = {"train_steps": 10**6, "steps_per_epoch": 50, "eval_every_steps": 50}
    spec = stumps_spec(
        daemon, make_examples(2000, seed=4), model={"stumps": {"max_count": 10**6}}, trainer=trainer
    )
    job = daemon.submit(spec)
    saved = until(lambda: daemon.events(job, "checkpoint"), "a checkpoint")[-1]["step"]
    daemon.kill()

    daemon.start()
    until(lambda: len(daemon.events(job, "train_begin")) == 2, "the job to go on")
    resumed = daemon.events(job, "train_begin")[1]["step"]
    assert resumed >= saved > 0
    until(lambda: daemon.events(job, "checkpoint")[-1]["step"] > resumed, "a later checkpoint")
    daemon.cancel(job)

    last = daemon.events(job, "checkpoint")[-1]["step"]
    unbroken = daemon.run(patched(spec, {"trainer": {"train_steps": last}}))
    stored = weights(daemon.model_dir(job) / "checkpoints" / step_file(last))
    assert bits(stored) == bits(final_weights(daemon, unbroken))
    assert [row for row in history(daemon, job) if row[0] <= last] == history(daemon, unbroken)
    assert daemon.events(job, "warning") == []


def test_a_longer_run_a_second_stage_and_a_warm_start_add_to_the_stumps(toy, trained):
    first = toy.run(stumps_spec(toy, trainer={"train_steps": 10}))
    export = toy.upload("first.safetensors", toy.export(first))
    for patch in (
        {"model_dir": first["model_dir"], "if_exists": "resume"},
        {"stages": [{"train_steps": 10}, {"train_steps": 20}]},
        {"trainer": {"train_steps": 20, "init_from": {"path": export}}},
    ):
        job = toy.run(stumps_spec(toy, **patch))
        assert bits(final_weights(toy, job)) == bits(final_weights(toy, trained)), patch


def test_evaluation_jobs(toy, trained):
    scores = losses(toy, trained, "val")
    spec = {"mode": "eval", "model_dir": trained["model_dir"], "trainer": {"checkpoint": 20}}
    assert losses(toy, toy.run(spec), "val") == {20: scores[20]}

    evaluator = toy.submit({"mode": "continuous_eval", "model_dir": "watched"})
    toy.run(stumps_spec(toy, mode="train", model_dir="watched"))
    assert losses(toy, toy.wait(evaluator), "val") == scores


def test_early_stopping_keeps_the_shorter_best_model(toy):
    noisy, patience = make_examples(150, seed=5, noise=2), 3
    expected = boost(noisy, 60)
    curve = {step: mean_loss(expected, VAL, step) for step in range(2, 61, 2)}
    best = 2
    for step in curve:
        best = step if curve[step] < curve[best] else best
        if step - best == 2 * patience:
            break
    assert 2 < best < step < 60

    trainer = {"train_steps": 60, "eval_every_steps": 2, "early_stopping": {"patience": patience}}
    job = toy.run(stumps_spec(toy, noisy, trainer=trainer))
    assert (job["reason"], job["step"]) == ("early_stopped", step)
    stored = weights(toy.model_dir(job) / "exports/best.safetensors")
    assert_stumps(stored, {name: values[:best] for name, values in expected.items()})
    [prediction] = toy.predict(job, {"inputs": VAL.inputs[:1].tolist()})
    assert prediction["value"] == pytest.approx(outputs_of(expected, VAL.inputs, best)[0], abs=1e-5)


@pytest.mark.parametrize(
    ("patch", "param", "words"),
    [
        ({"optimizer": {"type": "sgd"}}, "optimizer", "a model of stumps takes no optimizer"),
        ({"model": {"stumps": {"depth": 2}}}, "model.stumps.depth", "unknown"),
        ({"model": {"stumps": {"max_count": 29}}}, "model.stumps.max_count", "needs more stumps"),
        ({"loss": "softmax_cross_entropy"}, "loss", "one output"),
        ({"trainer": {"micro_batches": 2}}, "trainer.micro_batches", "must be 1"),
        ({"trainer": {"precision": "mixed_bfloat16"}}, "trainer.precision", "float32"),
        ({"data": {"augment": {"mixup": 0.2}}}, "data.augment", "same examples in every step"),
    ],
)
def test_what_stumps_cannot_do_is_refused(toy, patch, param, words):
    error = toy.refuse(stumps_spec(toy, **patch))
    assert (error["param"], words in error["message"]) == (param, True), error


def test_each_engine_refuses_the_checkpoint_of_the_other(toy, trained):
    network = toy.run(network_spec(toy))
    for job, make_spec, words in (
        (trained, network_spec, "is a model of layers, but the checkpoint holds one of stumps"),
        (network, stumps_spec, "is a model of stumps, but the checkpoint holds one of layers"),
    ):
        spec = make_spec(toy, model_dir=job["model_dir"], trainer={"train_steps": 2 * STEPS})
        for patch in ({"if_exists": "resume"}, {"mode": "eval"}):
            error = toy.refuse(spec | patch, 409)
            assert (error["param"], words in error["message"]) == ("model", True), error


@pytest.mark.parametrize(
    ("features", "words"), [([0, 4], "stump 1 reads feature 4"), ([0, 1, 2], "features")]
)
def test_unsafe_weights_are_refused(toy, features, words):
    stumps = {
        "features": np.array(features, np.int32),
        "thresholds": np.zeros(2, np.float32),
        "leaves": np.zeros((2, 2), np.float32),
    }
    save_file(stumps, toy.data_root / "unsafe.safetensors")
    spec = stumps_spec(toy, trainer={"init_from": {"path": "unsafe.safetensors"}})
    response = toy.post("/v1/jobs", spec)  # shapes are checked now, and values by the job
    outcome = toy.wait(response.json, "failed") if response.status == 201 else response.json
    assert words in outcome["error"]["message"]


def test_the_shipped_daemon_has_no_stumps(daemon):
    error = daemon.refuse(tiny_spec(model={"layers": None, "stumps": {}}, optimizer=None))
    assert (error["param"], "unknown" in error["message"]) == ("model.stumps", True), error
