"""Reports, scoring and named models through trainctl and the Python client."""

import csv
import io
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest

import traind
from support.exports import orders, trees_spec, weights_of
from support.production import scored_bytes, scoring_spec
from support.trainctl import FAILED, REFUSED, USAGE, Trainctl

TRAIN, NEW = orders(600, 1), orders(30, 2).drop(columns=["churned", "spend"])


@pytest.fixture
def jobs(daemon, tmp_path):
    """A weak model, and a better one."""
    TRAIN.to_parquet(daemon.data_root / "train.parquet")
    NEW.to_excel(tmp_path / "new ones.xlsx", index=False)
    return [
        daemon.run(trees_spec("train.parquet", rounds=rounds) | {"name": "churn"})
        for rounds in (1, 20)
    ]


@pytest.fixture
def ctl(daemon, tmp_path):
    return Trainctl(tmp_path, daemon.state_dir)


def rows_under(title, text):
    section = next(part for part in text.split("\n\n") if part.startswith(title))
    return [line.split() for line in section.splitlines()[2:]]


def test_trainctl_prints_the_report(daemon, jobs, ctl):
    report = daemon.get(daemon.path(jobs[1], "report")).expect(200)
    assert ctl.json("report", jobs[1]["id"]) == report
    text = ctl("report", jobs[1]["id"]).stdout
    assert rows_under("Confusion", text) == [
        [label, *map(str, counts)]
        for label, counts in zip(*report["confusion"].values(), strict=True)
    ]
    assert [row[0] for row in rows_under("Importance", text)] == [
        row["column"] for row in report["importance"]
    ]
    assert len(rows_under("Thresholds on p(yes)", text)) == 9
    assert report["worst"][0]["location"] in text
    assert "it has val" in ctl("report", jobs[1]["id"], "--split", "x", status=REFUSED).stderr


def test_train_ends_with_the_report_and_the_version(ctl, tmp_path):
    TRAIN.drop(columns="churned").to_parquet(tmp_path / "t.parquet")
    options = "--effort", "quick", "--set", "publish.model=spend"
    text = ctl("train", "t.parquet", "--target", "spend", *options).stdout
    assert "as version 1 of spend" in text
    assert rows_under("Importance", text)[0][0] == "age" and rows_under("Residuals", text)


def test_trainctl_publishes_scores_and_rolls_back(daemon, jobs, ctl, tmp_path):
    assert "no models" in ctl("models").stderr
    assert ctl("publish", jobs[0]["id"], "churn").stdout == "churn is at version 1\n"
    assert "no version before" in ctl("rollback", "churn", status=REFUSED).stderr
    assert ctl.json("publish", jobs[1]["id"], "churn", "--checkpoint", "latest")["version"] == 2
    assert ctl("models").stdout.splitlines()[1].split()[:3] == ["churn", "2", "2"]
    assert ctl("models", "churn").stdout.splitlines()[2].startswith("2 (current)")

    answers = [daemon.predict(job, NEW.to_csv(index=False), threshold=0.3) for job in jobs]
    for name, expected in zip(("model:churn@1", "model:churn"), answers, strict=True):
        answer = ctl.json("predict", name, "new ones.xlsx", "--threshold", 0.3)
        assert answer["predictions"] == expected
    options = "--keep", "id,postcode", "--threshold", 0.3, "--name", "nightly"
    ctl("score", "model:churn@1", "new ones.xlsx", *options, "-o", "scores.csv")
    text = (tmp_path / "scores.csv").read_text()
    assert [(r["id"], r["postcode"], r["label"]) for r in csv.DictReader(io.StringIO(text))] == [
        (*kept, each["label"]) for *kept, each in zip(NEW.id, NEW.postcode, answers[0], strict=True)
    ]
    assert ctl("predictions", "nightly", "-o", "-").stdout == text

    assert ctl("rollback", "churn").stdout == "churn is at version 1\n"
    ctl("export", "model:churn")
    assert (tmp_path / "churn.safetensors").read_bytes() == daemon.export(jobs[0])
    assert ctl.json("rollback", "churn", 2)["version"] == 2
    ctl("delete", "model:churn@2", status=REFUSED)
    ctl("delete", "model:churn@1")
    assert len(ctl.json("models", "churn")["versions"]) == 1
    ctl("delete", "model:churn")
    assert ctl.json("models") == []


def test_a_rollback_passes_over_what_was_rolled_back(jobs, ctl):
    versions = [
        ctl.json(*words)["version"]
        for words in [
            *[("publish", jobs[0]["id"], "churn")] * 2,
            ("rollback", "churn"),
            *[("publish", jobs[1]["id"], "churn")] * 2,
            *[("rollback", "churn")] * 2,
        ]
    ]
    assert versions == [1, 2, 1, 3, 4, 3, 1]


def test_scoring_leaves_other_files_of_that_name_alone(daemon, jobs, ctl, tmp_path):
    daemon.upload("new.csv", "another user's")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    ctl("score", jobs[0]["id"], "new.csv", "-o", "./new.csv", status=USAGE)
    ctl("score", jobs[0]["id"], "new.csv", "--keep", "id", "--keep", "age", status=USAGE)
    ctl("score", jobs[0]["id"], "new.csv", "-o", "scores.csv")
    assert len(pd.read_csv(tmp_path / "scores.csv")) == len(NEW)
    assert [(each["name"], each["bytes"]) for each in daemon.rows("/v1/uploads")] == [
        ("new.csv", 14)
    ]


def test_a_frame_is_predicted_as_it_was_uploaded(daemon):
    frame = TRAIN.assign(
        ratio=pd.to_timedelta(TRAIN.ratio, "h"),
        tags=[np.arange(2)] * len(TRAIN),
        balance=TRAIN.balance.where(TRAIN.index != 5, np.inf),
    ).set_index("age")
    client = traind.Client(state_dir=daemon.state_dir)
    job = client.wait(client.submit(trees_spec(client.upload(frame, "f"), rounds=20)))
    with pytest.warns(traind.DataWarning, match="inf"):
        answers = client.predict(job, frame)
    assert answers == daemon.predict(job, daemon.get("/v1/uploads/f.parquet").body)


def test_a_failed_scoring_saves_nothing(jobs, ctl, tmp_path):
    rows = pd.concat([NEW] * 200, ignore_index=True).astype({"age": object})
    rows.loc[5000, "age"] = "old"
    rows.to_csv(tmp_path / "bad.csv", index=False)
    done = ctl("score", jobs[0]["id"], "bad.csv", "-o", "scores.csv", status=FAILED)
    assert "line 5002" in done.stdout + done.stderr and not (tmp_path / "scores.csv").exists()
    assert (
        '"nope"' in ctl("score", jobs[0]["id"], "bad.csv", "--keep", "nope", status=REFUSED).stderr
    )
    ctl("score", jobs[0]["id"], "-", status=USAGE)


def test_trainctl_sorts_follows_and_deletes_jobs(daemon, jobs, ctl):
    other = daemon.run(trees_spec("train.parquet", rounds=5))
    ids = [job["id"] for job in (jobs[1], other, jobs[0])]
    assert [job["id"] for job in ctl.json("list", "--sort", "val/loss")] == ids
    assert [job["id"] for job in ctl.json("list", "--name", "churn")] == ids[::2]
    assert sum(other["id"] in line for line in ctl("events").stdout.splitlines()) == 3
    for job, options in (jobs[0], []), (jobs[1], ["--purge"]):
        assert ctl("delete", job["id"], *options).stdout == f"{job['id']} deleted\n"
        assert (daemon.runs_root / job["id"]).exists() == (not options)
    assert [job["id"] for job in daemon.rows("/v1/jobs")] == [other["id"]]


def test_python_from_a_frame_to_a_rollback(daemon, jobs, tmp_path):
    client = traind.Client(state_dir=daemon.state_dir)
    for frame, name in (
        (TRAIN.set_index("id"), None),
        (pl.from_pandas(TRAIN), "p"),
        (TRAIN, "t.csv"),
    ):
        job = client.wait(client.submit(trees_spec(client.upload(frame, name), rounds=20)))
        assert weights_of(daemon, job) == weights_of(daemon, jobs[1])
    assert client.report(job) == daemon.get(daemon.path(job, "report")).json
    assert [each["id"] for each in client.jobs(name="churn", sort="val/loss", limit=1)] == [
        jobs[1]["id"]
    ]
    states = [event["state"] for event in itertools.islice(client.stream(), 4)]
    assert states == ["queued", "running", "succeeded", "queued"]

    answers = [daemon.predict(job, NEW.to_csv(index=False)) for job in jobs]
    assert [client.publish(job, "churn")["version"] for job in jobs] == [1, 2]
    for frame in NEW, pl.from_pandas(NEW):
        assert client.predict("model:churn", frame) == answers[1]
    assert client.predict("model:churn@1", tmp_path / "new ones.xlsx") == answers[0]
    assert {each["label"] for each in client.predict("model:churn", NEW, threshold=0)} == {"yes"}
    scoring = client.wait(client.submit(scoring_spec("churn", client.upload(NEW), "id")))
    assert client.predictions(scoring, tmp_path / "s.csv").read_bytes() == scored_bytes(
        daemon, scoring
    )

    assert client.models() == [client.model("churn")]
    assert client.rollback("churn", 1)["version"] == 1
    saved = client.download("model:churn", tmp_path / "m.onnx", export="onnx")
    assert saved.read_bytes() == daemon.export(jobs[0], "onnx")
    assert len(client.delete_model("churn", version=2)["versions"]) == 1
    client.delete_model("churn")
    assert client.delete(scoring, purge=True)["id"] == scoring["id"]
    assert client.models() == [] and not (daemon.runs_root / scoring["id"]).exists()
