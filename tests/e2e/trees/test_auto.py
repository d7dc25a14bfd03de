"""The preset `auto` on tables, and the ensembles that it is made of."""

import gzip

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error

from support.files import bits, final_weights, history, real_data
from support.forests import TARGETS, TEST, TRAIN, answers, assert_onnx_agrees, customer_spec
from support.harness import SANITIZED, patched, until
from support.tables import labels_for, save_csv, table_spec, values_for, warnings_with

QUICK = {"preset": "auto", "effort": "quick"}


def trees(name, rounds, **settings):
    return {"name": name, "steps": rounds, "model": {"trees": {"rounds": rounds} | settings}}


def network(name, outputs=1, steps=60, **optimizer):
    layers = [
        {"type": "dense", "units": 8, "activation": "relu", "inputs": "inputs"},
        {"type": "dropout", "rate": 0.1},
        {"type": "dense", "units": outputs},
    ]
    optimizer = {"learning_rate": 0.02, "average": 0.9} | optimizer
    member = {"name": name, "steps": steps, "batch_size": 32, "optimizer": optimizer}
    return member | {"model": {"layers": layers}}


def ensemble_spec(daemon, target, members, settings=None, **patch):
    model = {"ensemble": {"members": members, "steps": 8} | (settings or {})}
    data = {"eval": {"folds": 3}, "text": "ngrams"}
    return patched(customer_spec(daemon, target, model, data=data), patch)


def small_members(outputs=1):
    return [
        trees("trees", 40, depth=3, learning_rate=0.2, row_fraction=0.8),
        network("net", outputs),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_auto_is_one_job_with_one_onnx_file(shared_daemon, target):
    job = shared_daemon.run(customer_spec(shared_daemon, target, {"preset": "auto"}))
    weights = {member["name"]: member["weight"] for member in job["members"]}
    assert {"symmetric_trees", "leaf_trees", "deep_mlp"} < weights.keys()
    assert sum(weights.values()) == pytest.approx(1)
    assert [fold["examples"] for fold in job["folds"]] == [len(TRAIN) // 5] * 5
    loss = job["best"]["metrics"]["val"]["loss"]
    assert loss <= min(member["metrics"]["loss"] for member in job["members"]) * 1.001
    assert warnings_with(job, "a little optimistic")
    assert_onnx_agrees(shared_daemon, job)


def test_more_effort_is_more_work_and_the_resolved_spec_is_the_same_job(shared_daemon):
    def resolved(effort):
        spec = customer_spec(shared_daemon, "churned", {"preset": "auto", "effort": effort})
        return shared_daemon.dry_run(spec)["spec"]

    specs = [resolved(effort) for effort in ("quick", "normal", "thorough")]
    members = [spec["model"]["ensemble"]["members"] for spec in specs]
    assert len(members[0]) < len(members[1]) < len(members[2])
    assert members[0][0]["steps"] < members[1][0]["steps"] < members[2][0]["steps"]
    assert shared_daemon.dry_run(specs[2])["spec"] == specs[2]


def test_a_file_gives_a_strict_score_and_each_member_its_own(shared_daemon):
    """A member alone is served as it is in the ensemble, since its seed follows its place."""
    data = {"eval": save_csv(shared_daemon, "test.csv", TEST) | {"folds": None}}
    job = shared_daemon.run(ensemble_spec(shared_daemon, "spend", small_members(), data=data))
    alone = shared_daemon.run(ensemble_spec(shared_daemon, "spend", small_members()[:1], data=data))
    truth = [row["spend"] for row in TEST]
    for scores, served in (
        (job["best"]["metrics"]["val"], job),
        (job["members"][0]["metrics"], alone),
    ):
        expected = root_mean_squared_error(truth, answers(shared_daemon, served))
        assert scores["rmse"] == pytest.approx(expected, 1e-4)
    assert job["folds"] == []
    assert not warnings_with(job, "optimistic")


def test_the_mix_finds_the_members_that_see_a_half_each(shared_daemon):
    """The target is a + b. One member is twice a, one twice b, and one is noise."""
    random = np.random.default_rng(0)
    cells = zip(random.choice(list("pqrs"), 400), random.choice(list("pqrs"), 400), strict=True)
    rows = [{"a": a, "b": b, "y": ord(a) + ord(b) + 0.5} for a, b in cells]

    def member(name, column, steps):
        lookup = {"type": "embedding", "inputs": "categories", "columns": [column], "width": 1}
        optimizer = {"type": "sgd", "learning_rate": 0.5}
        return {"name": name, "steps": steps, "model": {"layers": [lookup]}, "optimizer": optimizer}

    members = [member("a", "a", 40), member("b", "b", 40), member("untrained", "a", 1)]
    members[2]["optimizer"] = {"type": "sgd", "learning_rate": 0}
    members[2]["model"]["layers"][0]["deviation"] = 30
    spec = table_spec(shared_daemon, "halves.csv", rows, "y", eval={"folds": 4})
    job = shared_daemon.run(spec | {"model": {"ensemble": {"members": members, "steps": 4}}})
    assert [each["weight"] for each in job["members"]] == pytest.approx([0.5, 0.5, 0], abs=0.1)


@pytest.mark.parametrize("target", ["churned", "tier"])
def test_calibration_mends_a_timid_member(shared_daemon, target):
    data = {"eval": save_csv(shared_daemon, "test.csv", TEST) | {"folds": None}}
    members = [trees("timid", 8, learning_rate=0.05)]
    job = shared_daemon.run(ensemble_spec(shared_daemon, target, members, data=data))
    assert final_weights(shared_daemon, job)["mix/calibration"][0] > 1.5
    chances = answers(shared_daemon, job)
    labels = sorted({row[target] for row in TRAIN})
    loss = log_loss([row[target] for row in TEST], chances, labels=labels)
    assert loss < 0.9 * job["members"][0]["metrics"]["loss"]
    assert_onnx_agrees(shared_daemon, job)


def test_a_member_that_diverges_is_left_out(shared_daemon):
    wild = network("wild", type="sgd", learning_rate=1e30)
    job = shared_daemon.run(ensemble_spec(shared_daemon, "spend", [wild, small_members()[0]]))
    assert [member["weight"] for member in job["members"]] == [0, 1]
    assert_onnx_agrees(shared_daemon, job)
    failed = shared_daemon.run(ensemble_spec(shared_daemon, "spend", [wild]), "failed")
    assert failed["error"]["code"] == "diverged"


def test_the_same_bits_at_any_thread_count(start_daemon):
    daemon = start_daemon(threads=4)
    spec = ensemble_spec(daemon, "tier", small_members(6))
    jobs = [daemon.run(spec | {"threads": threads}) for threads in (1, 2, 4)]
    one, *others = [(bits(final_weights(daemon, job)), history(daemon, job)) for job in jobs]
    assert others == [one, one]


@pytest.mark.threaded
def test_kills_and_pauses_in_any_fold_change_no_bit(daemon):
    """The member `brief` finishes early, so the later saves are without its training state."""
    length = 1 if SANITIZED else 8
    members = [
        trees("trees", 100 * length, depth=3, learning_rate=0.002, row_fraction=0.8),
        network("net", steps=300 * length, learning_rate=1e-4),
        trees("brief", 40, learning_rate=1, l2=0),
    ]
    settings, trainer = {"steps": 40, "patience": 2}, {"eval_every_steps": 1}
    spec = ensemble_spec(daemon, "churned", members, settings, trainer=trainer)
    job = daemon.submit(spec)
    for step in (3, 12, 22):
        daemon.wait_for_step(job, step)
        daemon.kill()
        daemon.start()
    daemon.wait_for_step(job, 26)
    daemon.post(daemon.path(job, "pause")).expect(200)
    until(lambda: daemon.job(job)["state"] == "paused", "the pause")
    daemon.post(daemon.path(job, "resume")).expect(200)
    job, unbroken = daemon.wait(job), daemon.run(spec)
    assert len(daemon.events(job, "train_begin")) >= 4
    assert bits(final_weights(daemon, job)) == bits(final_weights(daemon, unbroken))
    assert (job["members"], job["folds"]) == (unbroken["members"], unbroken["folds"])


def test_neither_trees_nor_an_ensemble_goes_on_with_other_rows(daemon):
    other = {"data": {"train": save_csv(daemon, "other.csv", TRAIN[::-1])}, "if_exists": "resume"}
    for spec in (
        ensemble_spec(daemon, "spend", small_members(), model_dir="ensemble"),
        customer_spec(daemon, "spend", {"preset": "trees", "rounds": 8}, model_dir="trees"),
    ):
        daemon.run(patched(spec, {"trainer": {"train_steps": 2}}))
        assert daemon.run(patched(spec, other), "failed")["error"]["param"] == "data.train"


def rows_in_time():
    x = np.random.default_rng(0).normal(size=500).tolist()
    return [{"t": t, "x": a, "y": a + 5 * (t > 350), "w": int(t < 440)} for t, a in enumerate(x)]


@pytest.mark.parametrize(
    "data",
    [{"eval": {"fraction": 0.1}}, {"eval": {"folds": 0}}, {"evals": {}}, {"weight_column": "w"}],
    ids=["fraction", "folds", "none", "weightless"],
)
def test_a_model_of_rows_in_time_knows_the_late_ones(shared_daemon, data):
    columns = {"t": "numeric", "w": "ignore"} if "weight_column" not in data else {"t": "numeric"}
    spec = table_spec(shared_daemon, "late.csv", rows_in_time(), "y", columns=columns)
    spec["data"] |= data | {"time_column": "t"}
    job = shared_daemon.run(spec | {"model": QUICK})
    assert job["spec"]["model"]["folds"] == 1
    values = values_for(shared_daemon, job, [{"t": 400, "x": -1}, {"t": 400, "x": 1}])
    assert values == pytest.approx([4, 6], abs=0.5)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_a_tiny_table_trains(shared_daemon, count):
    rows = [{"x": i * 1.5, "y": "ab"[i % 2]} for i in range(count)]
    job = shared_daemon.run(
        table_spec(shared_daemon, f"tiny{count}.csv", rows, "y") | {"model": QUICK}
    )
    assert set(labels_for(shared_daemon, job, rows)) <= {"a", "b"}


@pytest.mark.slow
def test_rare_classes_keep_a_chance_and_the_others_are_learnt(shared_daemon):
    x = np.random.default_rng(0).normal(size=300)
    rows = [{"x": a, "y": "high" if a > 0 else "low"} for a in x.tolist()]
    rows += [{"x": 0.3, "y": "once"}] + [{"x": 9 + i / 10, "y": "far"} for i in range(6)]
    job = shared_daemon.run(table_spec(shared_daemon, "rare.csv", rows, "y") | {"model": QUICK})
    assert labels_for(shared_daemon, job, [{"x": -1}, {"x": 1}, {"x": 9.2}]) == [
        "low",
        "high",
        "far",
    ]
    chances = shared_daemon.predict(job, {"rows": [{"x": 0.3}]})[0]["probabilities"]
    assert 1e-5 < chances["once"] < 0.5


@pytest.mark.slow
def test_a_long_tailed_target_is_predicted_near_its_true_mean(shared_daemon):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 2))
    means = np.exp(x[:, 0] + x[:, 1] / 2)
    y = means * random.lognormal(-0.5, 1, 3000)
    rows = [{"a": a, "b": b, "y": c} for (a, b), c in zip(x.tolist(), y.tolist(), strict=True)]
    job = shared_daemon.run(
        table_spec(shared_daemon, "tail.csv", rows[:2000], "y") | {"model": QUICK}
    )
    values = values_for(shared_daemon, job, rows[2000:])
    assert root_mean_squared_error(means[2000:], values) < 0.5 * means.std()


@pytest.mark.slow
@pytest.mark.full
def test_banking77_without_a_pretrained_model(start_daemon):
    root = real_data("banking77")
    daemon = start_daemon(data_roots=[root])
    data = {"train": {"path": "banking77/train.csv.gz"}, "target": "category"}
    job = daemon.run({"data": data, "model": {"preset": "auto"}}, timeout=150)
    test = root / "banking77" / "test.csv.gz"
    labels = [each["label"] for each in daemon.predict(job, gzip.decompress(test.read_bytes()))]
    accuracy = np.mean(labels == pd.read_csv(test)["category"])
    print(f"accuracy {accuracy:.4f} in {job['finished_at'] - job['created_at']:.1f} s")
    assert accuracy >= 0.89


@pytest.mark.parametrize(
    ("members", "param"),
    [
        ([], "members"),
        ([3], "members[0]"),
        ([trees("a", 5), trees("a", 5)], "members[1].name"),
        ([trees("a", 5) | {"steps": 6}], "members[0].model.trees.rounds"),
        ([trees("a", 5) | {"model": {"preset": "trees"}}], "members[0].model.preset"),
        ([trees("a", 5) | {"optimizer": {}}], "members[0].optimizer"),
        ([network("a", outputs=2)], "members[0].model"),
    ],
)
def test_refusals_name_the_member(shared_daemon, members, param):
    error = shared_daemon.refuse(ensemble_spec(shared_daemon, "spend", members))
    assert error["param"].startswith(f"model.ensemble.{param}"), error
