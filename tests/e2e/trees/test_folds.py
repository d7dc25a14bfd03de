"""Cross-validation: which rows a fold holds out, what is reported, and what is served."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from support.files import bits, final_weights, history, step_file, weights
from support.forests import (
    TEST,
    TRAIN,
    answers,
    assert_onnx_agrees,
    customer_spec,
    run_across_a_kill,
)
from support.harness import patched
from support.pretrained import CLASSES, TEXTS, tuning_spec
from support.tables import save_csv, table_spec, values_for, warnings_with

NETWORK = {"preset": "mlp", "hidden": [16], "text_width": 4}
TREES = {"preset": "trees", "rounds": 20, "depth": 3, "learning_rate": 0.3}


def constant_job(daemon, name, rows, folds, **split):
    """No tree can split `x`, so the model of a fold is the mean of its training rows."""
    columns = {name: "ignore" for name in rows[0] if name != "y"} | {"x": "numeric"}
    spec = table_spec(daemon, name, [row | {"x": 1} for row in rows], "y", columns=columns)
    spec["data"]["eval"] = {"folds": folds} | split
    return daemon.run(spec | {"model": {"preset": "trees", "rounds": 1}})


def test_each_row_is_scored_by_the_model_that_did_not_see_it(shared_daemon):
    """With as many folds as rows, that is the mean of all the others."""
    y = np.random.default_rng(0).normal(size=12)
    job = constant_job(shared_daemon, "single.csv", [{"y": value} for value in y.tolist()], 12)
    misses = y - (y.sum() - y) / 11
    assert sorted(fold["mae"] for fold in job["folds"]) == pytest.approx(sorted(abs(misses)), 1e-4)
    assert job["best"]["metrics"]["val"]["rmse"] == pytest.approx(np.sqrt(np.mean(misses**2)), 1e-5)
    assert job["best"]["metrics"]["val"]["examples"] == 12
    assert job["members"] == []


def test_a_group_stays_in_one_fold(shared_daemon):
    """Each of four groups has one target, and its model is the mean of the other three's rows."""
    sizes, targets = np.array([3, 9, 5, 6]), np.array([1.5, 10.5, 100.5, 1000.5])
    rows = [{"g": f"g{g}", "y": targets[g]} for g in np.repeat(range(4), sizes)]
    np.random.default_rng(0).shuffle(rows)
    job = constant_job(shared_daemon, "groups.csv", rows, 4, group_column="g")
    others = (sizes @ targets - sizes * targets) / (sizes.sum() - sizes)
    expected = dict(zip(sizes.tolist(), abs(targets - others), strict=True))
    assert {fold["examples"]: fold["mae"] for fold in job["folds"]} == pytest.approx(expected, 1e-5)
    assert values_for(shared_daemon, job, [{"x": 1}]) == pytest.approx([others.mean()], 1e-5)


def test_by_time_a_model_sees_only_earlier_rows(shared_daemon):
    """The later half is cut into the folds. The target is the time, so a mean tells its rows."""
    rows = [{"t": t, "y": t + 0.5} for t in np.random.default_rng(0).permutation(40).tolist()]
    job = constant_job(shared_daemon, "times.csv", rows, 4, time_column="t")
    expected = [np.mean(np.arange(end, end + 5) + 0.5 - end / 2) for end in (20, 25, 30, 35)]
    assert [fold["mae"] for fold in job["folds"]] == pytest.approx(expected, 1e-5)
    assert job["best"]["metrics"]["val"]["examples"] == 20


def test_each_fold_has_its_share_of_each_class(shared_daemon):
    labels = ["rare"] * 5 + ["some"] * 10 + ["most"] * 35
    job = constant_job(shared_daemon, "classes.csv", [{"y": label} for label in labels], 5)
    shares = {"most": 0.7, "rare": 0.1, "some": 0.2}
    expected = log_loss(labels, [list(shares.values())] * 50)
    assert [(fold["examples"], fold["loss"]) for fold in job["folds"]] == [
        (10, pytest.approx(expected, 1e-5))
    ] * 5


def folded(daemon, model, target="churned", **patch):
    trainer = {} if model is TREES else {"train_steps": 30, "eval_every_steps": 15}
    spec = customer_spec(daemon, target, model, data={"eval": {"folds": 3}}, trainer=trainer)
    return patched(spec, patch)


every_model = pytest.mark.parametrize("model", [NETWORK, TREES], ids=["network", "trees"])


@every_model
def test_onnx_runtime_agrees_and_an_evaluation_finds_the_same_folds(shared_daemon, model):
    job = shared_daemon.run(folded(shared_daemon, model))
    assert_onnx_agrees(shared_daemon, job)
    again = shared_daemon.run({"mode": "eval", "model_dir": job["model_dir"]})
    assert again["metrics"]["val"] == job["metrics"]["val"]
    assert not warnings_with(again, "has trained before")
    assert sum(fold["examples"] for fold in job["folds"]) == len(TRAIN)
    other_seed = shared_daemon.run({"mode": "eval", "model_dir": job["model_dir"], "seed": 7})
    assert warnings_with(other_seed, "has trained before")


def test_other_rows_are_scored_by_the_mean_of_the_folds(shared_daemon):
    evals = {"cv": {"folds": 3}, "test": save_csv(shared_daemon, "test.csv", TEST)}
    job = shared_daemon.run(folded(shared_daemon, TREES, data={"eval": None, "evals": evals}))
    expected = log_loss([row["churned"] for row in TEST], answers(shared_daemon, job))
    assert job["best"]["metrics"]["val_test"]["loss"] == pytest.approx(expected, 1e-5)


@every_model
def test_the_same_bits_at_any_thread_count(start_daemon, model):
    daemon = start_daemon(threads=4)
    jobs = [daemon.run(folded(daemon, model, threads=threads)) for threads in (1, 2, 4)]
    one, *others = [(bits(final_weights(daemon, job)), history(daemon, job)) for job in jobs]
    assert others == [one, one]


def test_a_killed_run_resumes_to_the_same_bits(daemon):
    optimizer = {"type": "adam", "average": 0.9, "schedule": {"type": "constant"}}
    trainer = {"train_steps": 10**9, "eval_every_steps": 25}
    spec = folded(daemon, NETWORK, optimizer=optimizer, trainer=trainer)
    job, last = run_across_a_kill(daemon, spec)
    unbroken = daemon.run(
        patched(job["spec"], {"model_dir": None, "trainer": {"train_steps": last}})
    )
    stored = weights(daemon.model_dir(job) / "checkpoints" / step_file(last))
    assert bits(stored) == bits(final_weights(daemon, unbroken))


def test_every_fold_starts_from_the_pretrained_weights(shared_daemon):
    spec = tuning_spec(shared_daemon, "bert", model={"tune": "head"})
    spec["data"] |= {"eval": {"folds": 2}, "batch_size": 4}
    job = shared_daemon.run(spec)
    assert [fold["examples"] for fold in job["folds"]] == [6, 6]
    (base,) = shared_daemon.model_dir(job).glob("base/*")
    frozen = bits(weights(base))
    assert frozen["fold_0/tokens/embedding"] == frozen["fold_1/tokens/embedding"]
    assert shared_daemon.predict(job, {"rows": [{"text": TEXTS[0]}]})[0]["label"] in CLASSES
    refusal = shared_daemon.get(shared_daemon.path(job, "export"), format="huggingface").error(422)
    assert "folds" in refusal["message"]


def test_the_weighted_loss_counts_each_held_out_row_by_its_weight(shared_daemon):
    random = np.random.default_rng(0)
    y, w = random.normal(size=12), random.integers(4, size=12)
    rows = [{"x": 1, "y": a, "w": b} for a, b in zip(y.tolist(), w.tolist(), strict=True)]
    data = {"columns": {"x": "numeric"}, "weight_column": "w", "eval": {"folds": 12}}
    spec = table_spec(shared_daemon, "weighted.csv", rows, "y", **data)
    job = shared_daemon.run(spec | {"model": {"preset": "trees", "rounds": 1}})
    misses = y - (w @ y - w * y) / (w.sum() - w)
    expected = np.average(misses**2, weights=w)
    assert job["metrics"]["val"]["weighted_loss"] == pytest.approx(expected, 1e-5)


def test_a_warm_start_reaches_every_fold_and_is_warned_of(shared_daemon):
    plain = shared_daemon.run(folded(shared_daemon, NETWORK, data={"eval": {"folds": None}}))
    init_from = {"path": f"run:{plain['model_dir']}/exports/model.safetensors"}
    still = {"type": "sgd", "learning_rate": 0}
    spec = folded(shared_daemon, NETWORK, trainer={"init_from": init_from}, optimizer=still)
    job = shared_daemon.run(spec)
    stored = bits(final_weights(shared_daemon, job))
    for name, values in bits(final_weights(shared_daemon, plain)).items():
        assert [stored[f"fold_{fold}/{name}"] for fold in range(3)] == [values] * 3
    assert warnings_with(job, "has trained before")


@pytest.mark.parametrize(
    ("patch", "param", "words"),
    [
        ({"data": {"eval": {"folds": 21}}}, "data.eval.folds", "20"),
        ({"data": {"eval": {"fraction": 0.1}}}, "data.eval.folds", "keep one"),
        ({"data": {"eval": {"folds": 5, "group_column": "member"}}}, "data.eval.folds", "has 2"),
        ({"data": {"eval": {"time_column": "city"}}}, "data.eval.time_column", ""),
        ({"model": {"folds": 4}}, "data.eval.folds", "the model has 4"),
        ({"trainer": {"eval_batches": 1}}, "trainer.eval_batches", "folds"),
        ({"workers": 2}, "workers", "folds"),
    ],
)
def test_refusals_name_the_key(shared_daemon, patch, param, words):
    error = shared_daemon.refuse(patched(folded(shared_daemon, NETWORK), patch))
    assert (error["param"], words in error["message"]) == (param, True), error


def test_arrays_have_no_folds(shared_daemon):
    source = {"format": "synthetic", "examples": 64, "shape": [4], "classes": 3}
    spec = {
        "data": {"train": source, "eval": {"folds": 2}},
        "model": {"layers": [{"type": "dense", "units": 3}], "folds": 2},
        "trainer": {"train_steps": 1},
    }
    assert "is for tables" in shared_daemon.refuse(spec)["message"]
