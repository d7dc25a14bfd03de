"""Files that a release has written keep working. fixtures/checkpoint-v<N> holds a model directory's
files of each format version, which are never written again. checkpoint-v<N>-table is a table's
model with a column of each kind; its made-up rows are in data/. checkpoint-v2 is a run of LoRA on
a tiny pretrained model, which has a base. checkpoint-v1-ensemble has trees of both growths and a
network in two folds, with knots and n-grams. state-v3 is a state folder with a store of
version 3, as SQLite dumps it, in which a notification waits, and a named model of format 1.
store-v4.sql has a sweep that is paused, with trials that are pruned, failed and yet to come."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support.files import final_weights, metadata, step_file, weights
from support.harness import REPOSITORY, until
from support.production import Receiver, ask_model, put_model
from support.sweeps import trials_of

FIXTURES = sorted((REPOSITORY / "tests" / "fixtures").glob("checkpoint-v*"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def stored(request, daemon):
    for table in request.param.glob("data/*"):
        shutil.copy(table, daemon.data_root)
    return shutil.copytree(request.param, daemon.runs_root / "old")


def test_a_checkpoint_scores_as_it_did(daemon, stored):
    then = json.loads(metadata(stored / "checkpoints" / step_file(10))["progress"])["logs"]["val"]
    now = daemon.run({"mode": "eval", "model_dir": "old"})["metrics"]["val"]
    assert now == pytest.approx(then, abs=1e-5)


def test_a_run_resumes_to_the_weights_that_it_reached_then(daemon, stored):
    reached = weights(stored / "exports" / "model.safetensors")
    bases = list(stored.glob("base/*"))
    spec = json.loads(metadata(stored / "checkpoints" / step_file(10))["spec"])
    job = daemon.run(spec | {"model_dir": "old", "if_exists": "resume"})
    assert daemon.events(job, "train_begin")[0]["step"] == 10
    for name, values in final_weights(daemon, job).items():
        np.testing.assert_allclose(values, reached[name], rtol=0, atol=1e-5)
    assert list(stored.glob("base/*")) == bases


def test_an_export_starts_a_job(daemon, stored):
    export = stored / "exports" / "model.safetensors"
    spec = json.loads(metadata(export)["spec"]) | {"model_dir": "new"}
    if "ensemble" in spec["model"]:  # which can be evaluated from a file, but not trained
        spec["mode"], spec["data"]["eval"] = "eval", spec["data"]["train"]
    spec["trainer"]["init_from"] = {"path": "run:old/exports/model.safetensors"}
    names = [name for file in (export, *stored.glob("base/*")) for name in weights(file)]
    assert sorted(daemon.dry_run(spec)["plan"]["init_from"]["loaded"]) == sorted(names)
    daemon.run(spec)


def test_a_newer_version_is_refused_and_left_alone(daemon, stored):
    path = stored / "checkpoints" / step_file(10)
    save_file(load_file(path), path, metadata(path) | {"traind_format": "99"})
    before, spec = path.read_bytes(), json.loads(metadata(path)["spec"])
    assert "version 99" in daemon.refuse({"mode": "eval", "model_dir": "old"})["message"]
    job = daemon.run(spec | {"model_dir": "old", "if_exists": "resume"}, "failed")
    assert (job["error"]["code"], path.read_bytes()) == ("unsupported", before)


def replace_store(daemon, dump):
    daemon.stop()
    (daemon.state_dir / "traind.db").unlink()
    with closing(sqlite3.connect(daemon.state_dir / "traind.db")) as store:
        store.executescript(dump.read_text())


def test_a_stored_sweep_goes_on_as_a_new_one_would(daemon):
    replace_store(daemon, REPOSITORY / "tests/fixtures/store-v4.sql")
    (sweep,) = daemon.start().rows("/v1/jobs", parent="none")
    assert {job["reason"] for job in trials_of(daemon, sweep)} >= {"pruned", "diverged"}
    daemon.post(daemon.path(sweep, "resume")).expect(200)
    both = daemon.wait(sweep), daemon.run(sweep["spec"])
    stored, new = (
        [(job["parameters"], job["reason"]) for job in trials_of(daemon, each)] for each in both
    )
    assert stored == new and len(new) > sweep["step"] + 1


def test_a_state_folder_with_a_named_model_and_a_notification(start_daemon, tmp_path):
    fixture = REPOSITORY / "tests/fixtures/state-v3"
    with Receiver(tmp_path) as receiver:
        daemon = start_daemon(**receiver.options)
        replace_store(daemon, fixture / "store.sql")
        shutil.copytree(fixture / "models", daemon.state_dir / "models", dirs_exist_ok=True)
        (job,) = daemon.start().rows("/v1/jobs")
        assert until(lambda: receiver.jobs, "the notification")[0]["id"] == job["id"]
    model = daemon.get("/v1/models/tiny").json
    assert (job["published"]["version"], model["versions"][0]["job"]) == (1, job["id"])
    stored = weights(fixture / "models/tiny/1.safetensors")
    (answer,) = ask_model(daemon, "tiny", {"inputs": [[0] * 16]})["predictions"]
    odds = np.exp(stored["head/bias"])
    assert list(answer["probabilities"].values()) == pytest.approx(odds / odds.sum())
    assert put_model(daemon, "tiny", version=1)["version"] == 1
