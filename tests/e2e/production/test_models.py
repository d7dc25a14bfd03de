"""Named models: versions, rollback, and publishing from a spec."""

import threading

import pandas as pd
import pytest
from sklearn.metrics import log_loss

from support.exports import orders, trees_spec
from support.faults import unfinish
from support.harness import diverging_spec, tiny_spec
from support.pretrained import tuning_spec
from support.production import ask_model, put_model
from support.tables import briefly, warnings_with

WEEK_1, WEEK_2 = orders(900, 1), orders(600, 2)
ROWS = orders(3, 3).to_csv(index=False).encode()


@pytest.fixture
def daemon(daemon):
    WEEK_1.to_parquet(daemon.data_root / "week-1.parquet")
    pd.concat([WEEK_1, WEEK_2]).to_parquet(daemon.data_root / "week-2.parquet", index=False)
    return daemon


def publishing(spec, if_better=True):
    return spec | {"publish": {"model": "churn", "if_better": if_better}}


def test_versions_outlive_their_jobs_and_can_be_restored(daemon):
    jobs = [daemon.run(trees_spec("week-1.parquet", rounds=rounds)) for rounds in (2, 20)]
    answers = [daemon.predict(job, ROWS) for job in jobs]
    exported = daemon.export(jobs[0], "onnx")
    for number, job in enumerate(jobs, 1):
        model = put_model(daemon, "churn", job=job["id"])
        assert (model["name"], model["version"], len(model["versions"])) == (
            "churn",
            number,
            number,
        )
        assert model["versions"][-1]["metrics"] == job["best"]["metrics"]
        daemon.request("DELETE", daemon.path(job), purge="true").expect(200)
    daemon.kill()
    daemon.start()

    assert ask_model(daemon, "churn", ROWS)["predictions"] == answers[1]
    assert ask_model(daemon, "churn", ROWS, version=1)["predictions"] == answers[0]
    model = put_model(daemon, "churn", version=1)
    changes = [(each["change"], each["version"]) for each in model["history"]]
    assert changes == [("added", 1), ("added", 2), ("restored", 1)]
    answer = ask_model(daemon, "churn", ROWS)
    assert (answer["version"], answer["predictions"]) == (1, answers[0])
    assert daemon.get("/v1/models/churn/export", format="onnx").body == exported
    assert daemon.rows("/v1/models", limit=1) == [model]

    daemon.request("DELETE", "/v1/models/churn", version=1).error(409)
    assert len(daemon.request("DELETE", "/v1/models/churn", version=2).expect(200)["versions"]) == 1
    assert (
        put_model(daemon, "churn", job=daemon.run(tiny_spec())["id"], checkpoint=50)["version"] == 3
    )
    daemon.request("DELETE", "/v1/models/churn").expect(200)
    assert not list((daemon.state_dir / "models").iterdir())


def test_a_version_has_the_frozen_weights_too(daemon):
    job = daemon.run(publishing(tuning_spec(daemon, "bert", model={"tune": "lora"}), False))
    body = {"rows": [{"text": "the cat"}]}
    expected = daemon.predict(job, body)
    daemon.request("DELETE", daemon.path(job), purge="true").expect(200)
    assert ask_model(daemon.restart(), "churn", body)["predictions"] == expected


def test_bad_requests(daemon):
    job = daemon.run(tiny_spec())["id"]
    put_model(daemon, "m", job=job)
    for status, name, body in [
        (404, "m", {"job": "absent"}),
        (404, "m", {"job": job, "checkpoint": 7}),
        (404, "m", {"version": 2}),
        (404, "absent", {"version": 1}),
        (422, "m", {}),
        (422, "m", {"job": job, "version": 1}),
        (400, "..", {"job": job}),
        (400, "m" * 65, {"job": job}),
    ]:
        put_model(daemon, name, status, **body)
    daemon.post("/v1/models/m/predict", {"inputs": []}, version=2).error(404)
    daemon.post("/v1/models/m/predict", {"inputs": [], "checkpoint": 50}).error(400)
    daemon.request("DELETE", "/v1/models/m", token=daemon.readonly_token).error(403)
    assert (
        ask_model(daemon, "m", {"inputs": [[0] * 16]}, token=daemon.readonly_token)["version"] == 1
    )

    put_model(daemon, "m", job=job)
    first = daemon.state_dir / "models/m/1.safetensors"
    first.write_bytes(first.read_bytes()[:-4] + b"junk")
    put_model(daemon, "m", 422, version=1)
    assert daemon.get("/v1/models/m").json["version"] == 2


def test_no_prediction_fails_while_versions_change(daemon):
    jobs = [daemon.run(trees_spec("week-1.parquet", rounds=rounds)) for rounds in (2, 3)]
    expected = [daemon.predict(job, ROWS) for job in jobs]
    put_model(daemon, "churn", job=jobs[1]["id"])
    responses, is_over = [], threading.Event()

    def ask():
        while not is_over.is_set():
            responses.append(daemon.post("/v1/models/churn/predict", ROWS))

    threads = [threading.Thread(target=ask) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for number in range(2, 30):
            put_model(daemon, "churn", job=jobs[number % 2]["id"])
            daemon.request("DELETE", "/v1/models/churn", version=number - 1).expect(200)
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    answers = [response.expect(200) for response in responses]
    assert all(each["predictions"] == expected[each["version"] % 2] for each in answers)
    assert len({each["version"] for each in answers}) > 2


def loss_on(daemon, job, frame):
    answers = daemon.predict(job, frame.to_csv(index=False))
    return log_loss(frame.churned == "yes", [each["probabilities"]["yes"] for each in answers])


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_if_better_compares_on_rows_that_neither_has_trained_on(daemon, positive):
    """The first model has learnt its rows by heart, and would win on any set that has them."""
    memorising = {"mode": "train", "model": {"preset": "trees", "rounds": 150, "learning_rate": 1}}
    first = daemon.run(publishing(trees_spec("week-1.parquet") | memorising, False))
    assert first["published"] == {
        "model": "churn",
        "version": 1,
        "reason": None,
        "comparison": None,
    }
    (daemon.data_root / "week-1.parquet").unlink()

    seen_by_second, fresh = orders(800, 4), orders(100, 5)
    seen_by_second.to_csv(daemon.data_root / "other.csv", index=False)
    mixed = pd.concat([WEEK_1, seen_by_second[:200], fresh])
    mixed.to_csv(daemon.data_root / "mixed.csv", index=False)
    spec = trees_spec("other.csv", rounds=40, eval={"path": "mixed.csv"}, positive_label=positive)
    second = daemon.run(publishing(spec))
    assert loss_on(daemon, first, mixed) < loss_on(daemon, second, mixed)
    comparison = second["published"]["comparison"]
    assert second["published"]["version"] == 2
    assert comparison["examples"] == len(fresh)
    assert (comparison["metric"], comparison["other_version"]) == ("val/loss", 1)


def test_the_compared_values_are_those_of_the_two_models(daemon):
    WEEK_2.to_csv(daemon.data_root / "test.csv", index=False)
    network = briefly(trees_spec("week-1.parquet", positive_label="no"), 3)
    first = daemon.run(publishing(network, False))
    second = daemon.run(
        publishing(trees_spec("week-1.parquet", rounds=40, eval={"path": "test.csv"}))
    )
    comparison = second["published"]["comparison"]
    assert comparison["examples"] == len(WEEK_2)
    assert [comparison["other_value"], comparison["value"]] == pytest.approx(
        [loss_on(daemon, job, WEEK_2) for job in (first, second)], rel=1e-5
    )


@pytest.mark.parametrize("held_out", [{"fraction": 0.3}, {"folds": 3}])
@pytest.mark.parametrize("target", ["churned", "spend"])
def test_only_a_better_model_is_published(daemon, held_out, target):
    def publish(path, rounds):
        spec = trees_spec(path, target, rounds, eval=held_out)
        spec["model"]["learning_rate"] = 0.05
        return daemon.run(publishing(spec))

    assert publish("week-1.parquet", 8)["published"]["version"] == 1
    for job in publish("week-1.parquet", 8), publish("week-2.parquet", 1):
        assert job["published"]["version"] is None
        assert warnings_with(job, "it is not better than version 1")
    better = publish("week-2.parquet", 60)
    assert better["published"]["version"] == 2, better["published"]
    assert better["published"]["comparison"]["examples"] < better["metrics"]["val"]["examples"]
    assert ask_model(daemon, "churn", ROWS)["predictions"] == daemon.predict(better, ROWS)


def test_what_cannot_be_compared_is_held_back(daemon):
    daemon.run(publishing(trees_spec("week-2.parquet", eval={"folds": 2})))
    WEEK_2.drop(columns="age").to_csv(daemon.data_root / "ageless.csv", index=False)
    for spec, words in [
        (trees_spec("week-1.parquet", rounds=50), "only 0 of the 900 examples"),
        (trees_spec("week-2.parquet", "spend"), "do not predict the same thing"),
        (trees_spec("ageless.csv"), 'no column "age"'),
        (tiny_spec(), "cannot be compared"),
    ]:
        published = daemon.run(publishing(spec))["published"]
        assert published["version"] is None and words in published["reason"]
    daemon.run(publishing(diverging_spec(), False), "failed")
    assert len(daemon.get("/v1/models/churn").json["versions"]) == 1
    assert daemon.refuse(publishing(tiny_spec(data={"eval": None})))["param"] == "publish.if_better"


def test_a_job_that_runs_again_after_publishing_does_not_publish_twice(daemon):
    put_model(daemon, "churn", job=daemon.run(trees_spec("week-1.parquet", rounds=1))["id"])
    job = daemon.run(publishing(trees_spec("week-1.parquet")))
    put_model(daemon, "churn", version=1)
    unfinish(daemon, f"UPDATE jobs SET state = 'succeeded' WHERE id != '{job['id']}'")
    daemon.start()
    again = daemon.wait(job)
    assert again["attempt"] == 2 and again["published"] == job["published"]
    model = daemon.get("/v1/models/churn").json
    assert (model["version"], len(model["versions"])) == (1, 2)


def test_a_version_whose_weights_are_gone_is_not_replaced_unasked(daemon):
    daemon.run(publishing(trees_spec("week-1.parquet")))
    (daemon.state_dir / "models/churn/1.safetensors").unlink()
    published = daemon.run(publishing(trees_spec("week-2.parquet")))["published"]
    assert 'the weights of version 1 of "churn" are missing' in published["reason"]


def test_rows_that_may_have_been_updated_are_pointed_out(daemon):
    pd.concat([WEEK_1.assign(age=WEEK_1.age + 1), WEEK_2]).to_csv(
        daemon.data_root / "older.csv", index=False
    )
    daemon.run(publishing(trees_spec("week-1.parquet", rounds=40)))
    for path, is_in_doubt in ("week-2.parquet", False), ("older.csv", True):
        published = daemon.run(publishing(trees_spec(path, rounds=1)))["published"]
        assert published["comparison"]["other_may_have_trained"] == is_in_doubt
        assert ("with updated cells" in published["reason"]) == is_in_doubt


def test_two_cross_validated_models_both_answer_by_single_folds(daemon):
    """The mean of the folds' models has a lower loss than they have on average."""
    first = daemon.run(publishing(trees_spec("week-1.parquet", rounds=40)))
    comparison = daemon.run(publishing(trees_spec("week-2.parquet")))["published"]["comparison"]
    assert comparison["examples"] == len(WEEK_2)
    assert 1.001 < comparison["other_value"] / loss_on(daemon, first, WEEK_2) < 1.2


@pytest.mark.slow
def test_all_new_rows_of_a_large_table_count(daemon):
    """A model remembers a third of these rows."""
    old, new = (
        orders(rows, rows)[["balance", "ratio", "age", "churned"]].dropna()
        for rows in (220_000, 3000)
    )
    for name, frame in ("old", old), ("grown", pd.concat([old, new])):
        frame.reset_index(drop=True).to_parquet(daemon.data_root / f"{name}.parquet")
    new.to_parquet(daemon.data_root / "new.parquet")
    for path, held_out in ("old", {"path": "new.parquet"}), ("grown", {"folds": 2}):
        spec = trees_spec(f"{path}.parquet", rounds=2, eval=held_out)
        spec["data"]["columns"] = {}
        job = daemon.run(publishing(spec))
    assert len(new) - 50 < job["published"]["comparison"]["examples"] <= len(new)


def test_a_threshold_on_a_guessed_class_is_warned_of(daemon):
    frame = WEEK_1.replace({"churned": {"yes": "left", "no": "stayed"}})
    frame.to_parquet(daemon.data_root / "words.parquet")
    rarer = frame.churned.value_counts().idxmin()
    for data, query, is_warned in [
        ({}, {"threshold": 0.3}, True),
        ({}, {}, False),
        ({"positive_label": rarer}, {"threshold": 0.3}, False),
    ]:
        daemon.run(publishing(trees_spec("words.parquet", **data), False))
        answer = ask_model(daemon, "churn", ROWS, **query)
        assert bool(warnings_with(answer, f'"{rarer}", as the rarer class')) == is_warned
