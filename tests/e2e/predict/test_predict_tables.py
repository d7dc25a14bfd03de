"""Predictions from the rows of a table, against the job's own metrics and scikit-learn's."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from support.churn import TEST, TRAIN, as_csv, customers
from support.harness import endless_spec, tiny_spec, until

FEATURES = ["plan", "months"]


def train(daemon, target, **data):
    """Returns the job, and the metrics on TEST of its best weights."""
    for split, rows in ("train", TRAIN), ("eval", TEST):
        data[split] = {"path": daemon.upload(f"{split}.csv", as_csv(rows, [*FEATURES, target]))}
    job = daemon.run({"data": data | {"target": target}, "trainer": {"train_steps": 60}})
    scored = {row["step"]: row["values"] for row in daemon.metrics(job, split="val")}
    return job, scored[job["best"]["step"]]


@pytest.fixture(scope="module")
def churn(shared_daemon):
    return train(shared_daemon, "churned")


def test_auc_from_the_answers_is_the_jobs_own(shared_daemon, churn):
    job, metrics = churn
    predictions = shared_daemon.predict(job, as_csv(TEST))
    positive = [each["probabilities"]['Sí, "gone"'] for each in predictions]
    auc = roc_auc_score([row["churned"] != "No" for row in TEST], positive)
    assert auc > 0.8 and auc == pytest.approx(metrics["auc"], abs=1e-5)
    for each in predictions:
        assert each["label"] == max(each["probabilities"], key=each["probabilities"].get)
        assert sum(each["probabilities"].values()) == pytest.approx(1, abs=1e-12)


def test_classes_are_spelled_as_in_the_data(shared_daemon):
    job, metrics = train(shared_daemon, "tier", columns={"tier": "categorical"})
    predictions = shared_daemon.predict(job, {"rows": TEST})
    labels = ["03", "1.0", "2.50"]
    found = [[each["probabilities"][label] for label in labels] for each in predictions]
    loss = log_loss([row["tier"] for row in TEST], found, labels=labels)
    assert loss == pytest.approx(metrics["loss"], abs=1e-5)


def test_values_are_in_the_targets_unit(shared_daemon):
    job, metrics = train(shared_daemon, "spend")
    values = [each["value"] for each in shared_daemon.predict(job, {"rows": TEST})]
    errors = np.subtract(values, [row["spend"] for row in TEST])
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(metrics["rmse"], rel=1e-4)


def test_every_format_of_the_rows_gets_the_same_response(shared_daemon, churn):
    job, _ = churn
    rows = [*TEST, {"plan": "never seen", "months": 1000}, {"plan": None, "months": 3}]
    expected = shared_daemon.predict(job, {"rows": rows})
    sparse = [{k: str(row[k]) for k in FEATURES if row[k] is not None} for row in rows]
    for body in as_csv(rows), as_csv(rows, FEATURES, delimiter=";"), {"rows": sparse}:
        assert shared_daemon.predict(job, body) == expected
    tabs = {"Content-Type": "text/tab-separated-values; charset=utf-8"}
    assert shared_daemon.predict(job, as_csv(rows, delimiter="\t"), headers=tabs) == expected
    for at in 0, 17, len(rows) - 2, len(rows) - 1:
        assert shared_daemon.predict(job, {"rows": [sparse[at]]}) == [expected[at]]
        assert shared_daemon.predict(job, as_csv([rows[at]], FEATURES)) == [expected[at]]
    assert shared_daemon.predict(job, {"rows": []}) == []


def test_a_body_may_be_gzip(shared_daemon, churn):
    job, _ = churn
    text = as_csv(TEST * 10)
    expected = shared_daemon.predict(job, text)
    members = gzip.compress(text[:1000]) + gzip.compress(text[1000:])
    rows = json.dumps({"rows": TEST * 10}).encode()
    for body in gzip.compress(text), members, gzip.compress(rows):
        assert shared_daemon.predict(job, body) == expected
    too_much = gzip.compress(b"a" * (1 << 20)) * 64 + gzip.compress(b"a")
    shared_daemon.post(shared_daemon.path(job, "predict"), too_much).error(413)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"plan\nbasic\n", "months"),
        (b"plan,months\nbasic,3\nbasic,many\n", "line 3"),
        (b"plan,monthsbasic,3", "--data-binary"),
        (gzip.compress(gzip.compress(b"plan,months\nbasic,3\n")), "compressed twice"),
        (gzip.compress(b"plan,months\nbasic,3\n")[:-1], "cut short"),
        (gzip.compress(b"plan,months\nbasic,3\n") + b"more", "damaged"),
        ({"rows": [{}, {"colour": "red"}]}, "none has a column"),
        ({"rows": [{"plan": "pro", "months": 1}, {"plan": "pro", "months": "many"}]}, "rows[1]"),
        ({"rows": [["basic", 3]]}, "rows[0]"),
        ({"inputs": [[1, 2]]}, '{"rows"'),
    ],
    ids=range(10),
)
def test_bad_rows_are_explained(shared_daemon, churn, body, words):
    error = shared_daemon.post(shared_daemon.path(churn[0], "predict"), body).error(422)
    assert words in f"{error['message']} {error['hint']}"


def test_the_cache_is_in_the_state_folder_and_bounded(start_daemon):
    daemon = start_daemon(args=["--cache-limit", "64K"])
    for seed in range(8):
        path = daemon.upload("t.csv", as_csv(customers(600, seed)))
        daemon.dry_run({"data": {"train": {"path": path}, "target": "churned"}})
    sizes = [entry.stat().st_size for entry in (daemon.state_dir / "cache").iterdir()]
    assert 0 < sum(sizes) <= 64 << 10 and len(sizes) < 8


@pytest.mark.slow
def test_slow_plans_hold_up_nothing_else(daemon):
    done, running = daemon.run(tiny_spec()), daemon.submit(endless_spec())
    block = gzip.compress(b"".join(b"%0500d,%d\n" % (i, i % 2) for i in range(10)) * 2000)
    path = daemon.upload("long.csv.gz", gzip.compress(b"a,b\n") + block * 500)  # 5 GB
    spec = {"data": {"train": {"path": path}, "target": "b"}}
    with ThreadPoolExecutor(6) as pool:
        plans = [pool.submit(daemon.post, "/v1/jobs", spec) for _ in range(6)]
        until(lambda: len(list(daemon.state_dir.glob("pins/*"))) >= 2, "the planners to be busy")
        assert daemon.predict(done, {"inputs": [[0] * 16]}) and daemon.export(done)
        daemon.upload("other", b"1")
        daemon.cancel(running)
        daemon.request("DELETE", daemon.path(done), purge="true").expect(200)
        assert not any(plan.done() for plan in plans)
        daemon.stop()
        assert [plan.result().status for plan in plans] == [503] * 6
    assert not list(daemon.state_dir.glob("pins/*"))
