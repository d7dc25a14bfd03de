"""Boosted trees as jobs: what they learn, what they export, and what they refuse."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from sklearn.metrics import log_loss, mean_pinball_loss, roc_auc_score

from support.files import bits, final_weights, metadata, save_npy, step_file, weights
from support.forests import (
    TARGETS,
    TEST,
    answers,
    assert_onnx_agrees,
    customer_spec,
    run_across_a_kill,
)
from support.harness import SANITIZED, patched
from support.onnx_export import Export
from support.tables import save_csv, table_spec, values_for

SAMPLED = {"row_fraction": 0.7, "column_fraction": 0.6, "split_noise": 1}
GROWTHS = [{"growth": "symmetric", "depth": 4}, {"growth": "leaf", "leaves": 9}]


def trees(rounds=30, **settings):
    return {"preset": "trees", "rounds": rounds, "learning_rate": 0.2} | settings


@pytest.mark.parametrize("growth", GROWTHS, ids=lambda growth: growth["growth"])
@pytest.mark.parametrize("target", TARGETS)
def test_onnx_runtime_agrees_with_predict(shared_daemon, target, growth):
    job = shared_daemon.run(customer_spec(shared_daemon, target, trees(**growth)))
    odd = TEST[0] | {"age": None, "plan": "new", "city": "nowhere", "tags": None, "note": "?!"}
    assert_onnx_agrees(shared_daemon, job, [*TEST, odd])


def test_the_metrics_are_those_of_the_predictions(shared_daemon):
    """The later evaluations add only the new trees to scores that they have kept."""
    data = {"eval": save_csv(shared_daemon, "test.csv", TEST), "batch_size": 70}
    spec = customer_spec(shared_daemon, "churned", trees(), data=data)
    job = shared_daemon.run(patched(spec, {"trainer": {"eval_every_steps": 10}}))
    truth = [row["churned"] == "yes" for row in TEST]
    rows = shared_daemon.metrics(job, split="val")
    assert [row["step"] for row in rows] == [10, 20, 30]
    for row in rows:
        predictions = shared_daemon.predict(job, {"rows": TEST}, checkpoint=row["step"])
        chances = [each["probabilities"]["yes"] for each in predictions]
        assert row["values"]["loss"] == pytest.approx(log_loss(truth, chances), rel=1e-5)
        assert row["values"]["auc"] == pytest.approx(roc_auc_score(truth, chances))
    assert rows[-1]["values"]["auc"] > 0.95


def test_the_default_length_stops_early_and_serves_the_best_round(shared_daemon):
    job = shared_daemon.run(customer_spec(shared_daemon, "tier", {"preset": "trees", "depth": 3}))
    assert job["reason"] == "early_stopped"
    best = weights(shared_daemon.model_dir(job) / "exports" / "best.safetensors")
    assert len(best["fold_0/values"]) == job["best"]["step"] < job["step"]


def test_the_best_round_is_that_of_the_weighted_loss(shared_daemon):
    data = {"eval": save_csv(shared_daemon, "test.csv", TEST), "class_weights": {"yes": 9}}
    job = shared_daemon.run(customer_spec(shared_daemon, "churned", trees(400), data=data))
    truth = np.array([row["churned"] == "yes" for row in TEST])
    chances = answers(shared_daemon, job)[:, 1]
    expected = log_loss(truth, chances, sample_weight=np.where(truth, 9, 1))
    curve = [row["values"]["weighted_loss"] for row in shared_daemon.metrics(job, split="val")]
    assert job["best"]["metric"] == "val/weighted_loss"
    assert min(curve) == pytest.approx(expected, rel=1e-5)


def test_a_default_model_is_evaluated_on_a_file(shared_daemon):
    spec = customer_spec(shared_daemon, "churned", trees(), model_dir="folded")
    job = shared_daemon.run(spec)
    patch = {"mode": "eval", "data": {"eval": save_csv(shared_daemon, "test.csv", TEST)}}
    loss = shared_daemon.run(patched(spec, patch))["metrics"]["val"]["loss"]
    truth = [row["churned"] for row in TEST]
    assert loss == pytest.approx(log_loss(truth, answers(shared_daemon, job)), rel=1e-5)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_quantile_has_its_share_of_new_rows_below_it(shared_daemon, share):
    random = np.random.default_rng(1)
    x = random.uniform(1, 5, 3000)
    rows = [{"x": a, "y": b} for a, b in zip(x, x * random.exponential(size=3000), strict=True)]
    spec = table_spec(shared_daemon, "fan.csv", rows[:2000], "y")
    spec["data"]["eval"] = save_csv(shared_daemon, "fan-test.csv", rows[2000:])
    loss = {"type": "quantile", "quantile": share}
    job = shared_daemon.run(spec | {"model": trees(depth=2), "loss": loss})
    values, truth = values_for(shared_daemon, job, rows[2000:]), [row["y"] for row in rows[2000:]]
    assert np.mean(truth < values) == pytest.approx(share, abs=0.03)
    expected = mean_pinball_loss(truth, values, alpha=share)
    assert job["best"]["metrics"]["val"]["loss"] == pytest.approx(expected, rel=1e-5)


def with_ids(count, seed, effect):
    """Each of 400 ids moves the chance of a yes by its own multiple of `effect`."""
    offsets, random = np.random.default_rng(0).normal(size=400), np.random.default_rng(seed)
    x, ids = random.normal(size=count), random.integers(400, size=count)
    says_yes = x + effect * offsets[ids] + random.logistic(size=count) > 0
    cells = zip(x.tolist(), ids, says_yes, strict=True)
    return [{"x": a, "id": f"id{i}", "y": "yes" if y else "no"} for a, i, y in cells]


def losses_with_and_without_ids(daemon, effect):
    """The loss on new rows and on the training rows, with the ids; and on new rows without them."""
    spec = table_spec(daemon, f"ids-{effect}.csv", with_ids(4000, 1, effect), "y")
    spec["data"]["eval"] = save_csv(daemon, f"ids-{effect}-test.csv", with_ids(4000, 2, effect))
    spec["model"] = trees(depth=3)
    given = daemon.run(spec)["metrics"]
    ignored = daemon.run(patched(spec, {"data": {"columns": {"id": "ignore"}}}))["metrics"]
    return given["val"]["loss"], given["train"]["loss"], ignored["val"]["loss"]


def test_a_category_of_pure_noise_gains_nothing(shared_daemon):
    """Means that had each row's own target in them would lower the training loss by a tenth."""
    held_out, trained, without = losses_with_and_without_ids(shared_daemon, 0)
    assert held_out == pytest.approx(without, rel=0.01)
    assert trained > 0.96 * without


def test_a_category_that_matters_gains_much(shared_daemon):
    held_out, _, without = losses_with_and_without_ids(shared_daemon, 2)
    assert held_out < 0.8 * without


def large_spec(daemon, **settings):
    """Enough rows and columns for each part of a round to be shared among threads."""
    random = np.random.default_rng(5)
    x = random.normal(size=(17_000, 4 if SANITIZED else 70)).astype(np.float32)
    y = (np.sin(3 * x[:, 0]) + x[:, 1] * x[:, -1] + random.normal(size=len(x))).astype(np.float32)
    data = {"train": save_npy(daemon, "large", x, y), "batch_size": 512, "eval": {"fraction": 0.01}}
    trainer = {"train_steps": 4, "steps_per_epoch": 4}
    return {"data": data, "model": {"trees": settings}, "loss": "mse", "trainer": trainer}


@pytest.mark.parametrize("growth", GROWTHS, ids=lambda growth: growth["growth"])
def test_the_same_bits_at_any_thread_count(start_daemon, growth):
    daemon = start_daemon(threads=5)
    for spec in (
        large_spec(daemon, **growth, **SAMPLED),
        large_spec(daemon, **growth) | {"loss": "mae"},
        customer_spec(daemon, "tier", trees(5, **growth, **SAMPLED)),
    ):
        jobs = [daemon.run(spec | {"threads": threads}) for threads in (1, 2, 5)]
        one, *others = [bits(final_weights(daemon, job)) for job in jobs]
        assert others == [one, one]


def test_arrays_are_exported_too(shared_daemon):
    job = shared_daemon.run(large_spec(shared_daemon))
    inputs = np.load(shared_daemon.data_root / "large-inputs.npy")[:50]
    values = [each["value"] for each in shared_daemon.predict(job, {"inputs": inputs.tolist()})]
    exported = Export(shared_daemon, job).run({"inputs": inputs})
    np.testing.assert_allclose(exported.ravel(), np.ravel(values), atol=1e-5)


def test_a_killed_run_resumes_to_the_same_bits(daemon):
    """The run is far too long to end, so the kill is sure to come in the middle of it."""
    model = trees(10**5, learning_rate=0.01, depth=2, **SAMPLED)
    trainer = {"train_steps": 10**5, "eval_every_steps": 20}
    spec = customer_spec(daemon, "churned", model, trainer=trainer)
    job, last = run_across_a_kill(daemon, spec)
    unbroken = daemon.run(patched(spec, {"trainer": {"train_steps": last}}))
    stored = weights(daemon.model_dir(job) / "checkpoints" / step_file(last))
    assert bits(stored) == bits(final_weights(daemon, unbroken))


def test_a_run_goes_on_with_more_rounds_and_is_evaluated_as_it_goes(daemon):
    def spec(rounds, **more):
        trainer = {"train_steps": rounds, "eval_every_steps": 10}
        return customer_spec(daemon, "spend", trees(rounds), trainer=trainer, **more)

    daemon.run(spec(10, model_dir="grown"))
    longer = daemon.run(spec(20, model_dir="grown", if_exists="resume"))
    assert bits(final_weights(daemon, longer)) == bits(final_weights(daemon, daemon.run(spec(20))))
    watcher = daemon.run({"mode": "continuous_eval", "model_dir": "grown"})
    assert watcher["metrics"]["val"] == longer["metrics"]["val"]


@pytest.mark.parametrize("name", ["splits/features", "splits/leaves"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_a_split_that_points_nowhere_is_refused(shared_daemon, name, value):
    job = shared_daemon.run(customer_spec(shared_daemon, "spend", trees(2, leaves=4)))
    path = shared_daemon.model_dir(job) / "exports" / "model.safetensors"
    tensors, stored = load_file(path), metadata(path)
    tensors[f"params/fold_1/{name}"][1, 1] = value
    del stored["checksum"]
    save_file(tensors, shared_daemon.data_root / "forged.safetensors", stored)
    init_from = {"path": "forged.safetensors"}
    spec = job["spec"] | {"mode": "eval", "model_dir": None, "trainer": {"init_from": init_from}}
    spec["model_dir"] = f"forged-{name[7:]}{value}"
    assert "tree 1" in shared_daemon.run(spec, "failed")["error"]["message"]


@pytest.mark.parametrize(
    ("patch", "param"),
    [
        ({"model": {"growth": "symmetric", "leaves": 8}}, "model.trees.leaves"),
        ({"model": {"depth": 13}}, "model.trees.depth"),
        ({"model": {"bins": 256}}, "model.bins"),
        ({"model": {"dept": 3}}, "model.dept"),
        ({"trainer": {"train_steps": 31}}, "model.trees.rounds"),
        ({"trainer": {"precision": "mixed_bfloat16"}}, "trainer.precision"),
        ({"trainer": {"init_from": {"path": "none.safetensors"}}}, "trainer.init_from"),
        ({"optimizer": {"type": "sgd"}}, "optimizer"),
        ({"workers": 2}, "workers"),
        ({"stages": [{"train_steps": 30}]}, "stages"),
    ],
)
def test_refusals_name_the_key(shared_daemon, patch, param):
    spec = customer_spec(shared_daemon, "spend", trees())
    assert shared_daemon.refuse(patched(spec, patch))["param"].startswith(param)
