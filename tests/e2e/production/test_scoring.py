"""Jobs in the mode `predict`."""

import shutil

import numpy as np
import pandas as pd
import pytest

from support.exports import WRITERS, orders, trees_spec
from support.harness import SANITIZED, tiny_spec
from support.images import folder, spec_for
from support.pretrained import tuning_spec
from support.production import put_model, scored_bytes, scored_rows, scoring_spec
from support.tables import answer_for, briefly, warnings_with

TRAIN, NEW = orders(800, 1), orders(5000, 2)
IDS = [
    "007",
    "NA",
    "1e3",
    "12345678901234567890123",
    "1.50",
    'a "b", c',
    "two\nlines",
    "-5",
    "",
    "é",
]


@pytest.fixture(scope="module")
def daemon(shared_daemon):
    TRAIN.to_csv(shared_daemon.data_root / "train.csv", index=False)
    NEW.to_csv(shared_daemon.data_root / "new.csv", index=False)
    return shared_daemon


@pytest.fixture(scope="module")
def model(daemon):
    return daemon.run(trees_spec("train.csv"))


def as_answers(rows):
    def answer(row):
        if "value" in row:
            return {"value": float(row["value"])}
        shares = {name[2:-1]: float(text) for name, text in row.items() if name.startswith("p(")}
        return {"label": row["label"], "probabilities": shares}

    return [answer(row) for row in rows]


@pytest.mark.parametrize(
    "spec",
    [
        trees_spec("train.csv"),
        trees_spec("train.csv", "spend"),
        trees_spec("train.csv", "postcode", eval={"folds": 2}),
        briefly(trees_spec("train.csv")),
    ],
)
def test_it_gives_the_answers_of_the_route_at_any_thread_count(daemon, spec):
    trained = daemon.run(spec)
    job = daemon.run(scoring_spec(trained, "new.csv", "id", "age"))
    assert (job["step"], job["total_steps"], job["warnings"]) == (len(NEW), len(NEW), [])
    rows = scored_rows(daemon, job)
    assert [(row["id"], int(row["age"])) for row in rows] == list(zip(NEW.id, NEW.age, strict=True))
    assert as_answers(rows) == daemon.predict(trained, NEW.to_csv(index=False))
    alone = daemon.run(scoring_spec(trained, "new.csv", "id", "age", threads=1))
    assert scored_bytes(daemon, alone) == scored_bytes(daemon, job)


@pytest.mark.parametrize(
    "name", ["ids.csv", "pyarrow-zstd.parquet", "pandas.jsonl", "xlsxwriter.xlsx"]
)
def test_ids_keep_their_spelling(daemon, model, name):
    frame = NEW[: len(IDS)].assign(id=IDS)
    write = WRITERS.get(name, lambda frame, path: frame.to_csv(path, index=False))
    write(frame, daemon.data_root / name)
    rows = scored_rows(daemon, daemon.run(scoring_spec(model, name, "ID", "postcode")))
    assert list(rows[0]) == ["id", "postcode", "label", "p(no)", "p(yes)"]
    assert [row["id"] for row in rows] == IDS
    assert [row["postcode"] for row in rows] == list(frame.postcode)


def test_typed_ids_and_partitions_are_kept(daemon, model):
    frame = NEW[:4].assign(id=[1, -(2**63), 2**53 + 1, 2**53 - 1], day=["b", "a", "b", "a"])
    frame.to_parquet(daemon.data_root / "days", partition_cols=["day"])
    rows = scored_rows(daemon, daemon.run(scoring_spec(model, "days", "day", "id")))
    ordered = frame.sort_values("day", kind="stable")
    assert [(row["day"], int(row["id"])) for row in rows] == list(
        zip(ordered.day, ordered.id, strict=True)
    )


def test_text_is_not_written_as_a_formula(daemon):
    names = {"yes": "=1+1", "no": "@no"}
    TRAIN.assign(churned=TRAIN.churned.map(names)).to_csv(daemon.data_root / "odd.csv", index=False)
    ids = ["=HYPERLINK(1)", "+a", "-2+3+cmd|x", "@b", "+4930123", "-1.5e3"]
    NEW[:6].assign(id=ids).to_csv(daemon.data_root / "odd-ids.csv", index=False)
    job = daemon.run(scoring_spec(daemon.run(trees_spec("odd.csv")), "odd-ids.csv", "id"))
    rows = scored_rows(daemon, job)
    assert [row["id"] for row in rows] == ["'" + each for each in ids[:4]] + ids[4:]
    assert {row["label"] for row in rows} <= {"'=1+1", "'@no"}
    assert warnings_with(job, '4 kept cells, such as "=HYPERLINK(1)", are written after an apos')


def test_a_threshold_decides_the_label(daemon, model):
    rows = scored_rows(daemon, daemon.run(scoring_spec(model, "new.csv", threshold=0.3)))
    labels = [row["label"] == "yes" for row in rows]
    assert labels == [float(row["p(yes)"]) >= 0.3 for row in rows]
    assert labels != [float(row["p(yes)"]) >= 0.5 for row in rows]


@pytest.mark.parametrize("zipped", [False, True])
def test_a_folder_of_images(daemon, zipped):
    path = folder(daemon, f"pets-{zipped}", counts=(30, 10))
    trained = daemon.run(spec_for(path))
    root = daemon.data_root / path
    files = sorted(each for each in root.rglob("*") if each.is_file())
    expected = {
        str(each.relative_to(root)): daemon.predict(trained, each.read_bytes())[0] for each in files
    }
    (root / "broken.png").write_bytes(files[0].read_bytes()[:60])
    job = daemon.run(
        scoring_spec(trained, shutil.make_archive(root, "zip", root) if zipped else path)
    )
    rows = {row.pop("file_name"): row for row in scored_rows(daemon, job)}
    assert set(rows.pop("broken.png").values()) == {""}
    assert dict(zip(rows, as_answers(rows.values()), strict=True)) == expected
    assert warnings_with(job, "1 of the 41 files cannot be read")


def test_texts_for_a_pretrained_model(daemon):
    trained = daemon.run(tuning_spec(daemon, "bert"))
    frame = pd.DataFrame({"text": ["the cat", "a dog " * 400, "sat"] * 30})
    frame.to_parquet(daemon.data_root / "texts.parquet")
    job = daemon.run(scoring_spec(trained, "texts.parquet"))
    expected = daemon.predict(trained, frame.to_csv(index=False))
    assert as_answers(scored_rows(daemon, job)) == expected
    assert warnings_with(job, "in 30 of 90 rows the text has more than")


def test_what_cannot_work_is_refused_at_submission(daemon, model):
    NEW.drop(columns="age").to_csv(daemon.data_root / "ageless.csv", index=False)
    NEW.assign(label=1, tags=[[1]] * len(NEW)).to_parquet(daemon.data_root / "more.parquet")
    good = scoring_spec(model, "new.csv")
    for spec, param, words in [
        (scoring_spec(model, "ageless.csv"), "data.predict", 'no column "age"'),
        (scoring_spec(model, "new.csv", "idd"), "data.keep_columns", 'the nearest is "id"'),
        (scoring_spec(model, "more.parquet", "label"), "data.keep_columns[0]", "of their own"),
        (scoring_spec(model, "more.parquet", "tags"), "data.predict.path", "nested"),
        (scoring_spec("absent", "new.csv"), "from", 'no model "absent"'),
        (scoring_spec({"id": "absent"}, "new.csv"), "from", "no job absent"),
        (scoring_spec(daemon.run(tiny_spec()), "new.csv"), "from", "neither the rows"),
        (good | {"from": {"job": model["id"], "version": 1}}, "from.version", "cannot go with"),
        (good | {"from": None}, "from", "has to name"),
        (good | {"trainer": {}}, "trainer", "not for the mode"),
        (good | {"mode": "train"}, "from", "needs the mode"),
        (good | {"publish": {"model": "m"}}, "publish", "a mode that trains"),
    ]:
        error = daemon.refuse(spec)
        assert (error["param"], words in error["message"]) == (param, True), error
    daemon.get(daemon.path(model, "predictions")).error(404)


def test_a_bad_cell_fails_the_job_before_any_row_is_scored(daemon, model):
    frame = NEW.astype({"age": object})
    frame.loc[4000, "age"] = "old"
    frame.to_csv(daemon.data_root / "bad.csv", index=False)
    job = daemon.run(scoring_spec(model, "bad.csv"), "failed")
    assert 'bad.csv, line 4002, column "age"' in job["error"]["message"]
    daemon.get(daemon.path(job, "predictions")).error(409)


def slow_model(daemon):
    TRAIN.to_csv(daemon.data_root / "train.csv", index=False)
    pd.concat([NEW] * 12).to_csv(daemon.data_root / "long.csv", index=False)
    return daemon.run(
        briefly(trees_spec("train.csv"), 1) | {"model": {"hidden": [128 if SANITIZED else 768] * 2}}
    )


def pause_midway(daemon, spec):
    job = daemon.submit(spec)
    daemon.wait_for_step(job, 1)
    paused = daemon.post(daemon.path(job, "pause")).expect(200)
    assert paused["state"] == "paused" and 0 < paused["step"] < paused["total_steps"]
    return paused


def test_it_goes_on_where_it_was_with_the_weights_that_it_was_given(start_daemon):
    daemon = start_daemon()
    trained = slow_model(daemon)
    put_model(daemon, "churn", job=trained["id"])
    spec = scoring_spec("churn", "long.csv", "id", threads=1)
    unbroken = daemon.run(spec)
    paused = pause_midway(daemon, spec)
    assert paused["spec"]["from"] == {"model": "churn", "version": 1}
    daemon.request("DELETE", "/v1/models/churn").expect(200)
    daemon.request("DELETE", daemon.path(trained), purge="true").expect(200)
    with next(daemon.model_dir(paused).rglob("partial.csv")).open("a") as file:
        file.write("rows that were written,but never,saved")
    daemon.kill()
    daemon.start()
    daemon.post(daemon.path(paused, "resume")).expect(200)
    job = daemon.wait(paused)
    assert [each["step"] for each in daemon.events(job, "predict_begin")] == [0, paused["step"]]
    assert scored_bytes(daemon, job) == scored_bytes(daemon, unbroken)
    daemon.request("DELETE", daemon.path(job), purge="true").expect(200)
    assert not daemon.model_dir(job).exists()


def test_it_does_not_mix_the_rows_of_two_files(start_daemon):
    daemon = start_daemon()
    paused = pause_midway(daemon, scoring_spec(slow_model(daemon), "long.csv", threads=1))
    pd.concat([NEW[::-1]] * 12).to_csv(daemon.data_root / "long.csv", index=False)
    daemon.post(daemon.path(paused, "resume")).expect(200)
    assert daemon.wait(paused, "failed")["reason"] == "data_changed"


# Drift


@pytest.mark.parametrize("count", [1, 30, 5000])
def test_rows_like_the_training_rows_draw_no_warning(daemon, model, count):
    for seed in range(10, 16):
        assert answer_for(daemon, model, orders(count, seed).to_csv(index=False))["warnings"] == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"plan": "gold"}, '"plan" has a category that is unknown'),
        ({"age": np.nan}, 'in 50 of 50 rows "age" is missing, as it was in none of the training'),
        ({"balance": np.nan}, '"balance" is missing, as it was in only'),
        ({"plan": None}, '"plan" is missing, as it was in only'),
        ({"age": NEW.age * 12}, '"age" is out of the range of the training rows, from 18 to 79'),
        ({"joined": "1970-01-01"}, "the farthest is 1970-01-01"),
    ],
)
def test_drift_is_reported(daemon, model, change, words):
    text = NEW[:50].assign(**change).to_csv(index=False)
    job = daemon.run(scoring_spec(model, daemon.upload("drifted.csv", text)))
    for holder in job, answer_for(daemon, model, text):
        assert len(holder["warnings"]) == 1 and warnings_with(holder, words)
